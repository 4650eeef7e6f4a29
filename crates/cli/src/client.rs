//! What the commands do, for a program that acts for its users: results are values, and nothing is
//! printed.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use brine_config::MasterConfig;
use brine_protocol::access::Token;
use brine_protocol::operator::{Request, Response};
use brine_protocol::{Call, Jid, Target, Value};

pub use crate::arguments::read_list;
use crate::brine::ASYNC_TTL;
use crate::brine::batch::{self, Audience, Batching};
pub use crate::brine::window::Size;
use crate::job::{Feed, Malformed, NoSuchJob, Sender, Shown};
pub use crate::job::{read_target, timeout};
use crate::master::{Master, MasterError, Responses};
use crate::output::Style;
use crate::program::UsageError;
use crate::{console, run};

/// Each with a whole sentence.
#[derive(Debug)]
pub enum Error {
    Denied(String),
    Malformed(String),
    NotFound(String),
    /// The sentence says whether the request may have taken effect.
    Failed(String),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let kind = match error.downcast_ref() {
            Some(MasterError::Refused(_)) => Self::Denied,
            _ if error.is::<UsageError>() || error.is::<Malformed>() => Self::Malformed,
            _ if error.is::<NoSuchJob>() => Self::NotFound,
            _ => Self::Failed,
        };
        kind(format!("{error:#}"))
    }
}

impl From<MasterError> for Error {
    fn from(error: MasterError) -> Self {
        anyhow::Error::new(error).into()
    }
}

#[derive(Clone)]
pub struct Client(Master);

pub struct Job {
    pub target: Target,
    pub call: Call,
    /// `None` for the master's.
    pub timeout: Option<Duration>,
}

/// One target's part in a job.
pub struct Part {
    pub minion: String,
    /// Its return, or a sentence on why there is none.
    pub value: Value,
    /// `None` if it did not return.
    pub retcode: Option<i32>,
    pub jid: Option<Jid>,
}

impl Client {
    /// It has the rights of this process. From here on, the commands' remarks go to the log.
    pub fn new(config: &MasterConfig, config_dir: &Path) -> Self {
        console::send_notes_to_log();
        Self(Master::of(config, config_dir))
    }

    /// It has the rights of the token's user.
    pub fn acting_for(&self, token: Token) -> Self {
        Self(self.0.acting_for(token))
    }

    /// For a request whose answer has an end.
    pub async fn ask(&self, request: Request) -> Result<Vec<Response>, Error> {
        let (mut responses, mut all) = (self.0.ask(&request).await?, Vec::new());
        while let Some(response) = responses.next().await? {
            all.push(response);
        }
        Ok(all)
    }

    fn sender(&self, job: &Job) -> Sender<'_> {
        Sender::new(&self.0, job.timeout, false)
    }

    pub async fn run(&self, job: Job) -> Result<Vec<Part>, Error> {
        let mut parts = Parts::default();
        if let Some((heading, feed)) = self
            .sender(&job)
            .publish(job.target, job.call, true)
            .await?
        {
            let jid = heading.jid;
            let results = feed.gather(heading).await;
            let lost = |error: MasterError| error.and(&format!("Job {jid} was published."));
            parts.add(results.map_err(lost)?, Some(jid))?;
        }
        Ok(parts.0)
    }

    /// The jid and the targets, unless nothing matches. A failure to list them does not hide the jid.
    pub async fn start(&self, job: Job) -> Result<Option<(Jid, Option<Vec<String>>)>, Error> {
        let sender = Sender {
            ttl: ASYNC_TTL,
            ..self.sender(&job)
        };
        let Some((heading, _)) = sender.publish(job.target, job.call, false).await? else {
            return Ok(None);
        };
        let found = Feed::look_up(&self.0, heading.jid, true).await.ok();
        let label = |minion| heading.labels.of(&minion).to_owned();
        let targets = found.map(|(summary, ..)| summary.minions.into_iter().map(label).collect());
        Ok(Some((heading.jid, targets)))
    }

    /// The parts so far come also with a failure.
    pub async fn run_in_batches(
        &self,
        job: Job,
        size: Size,
        wait: Duration,
        failhard: bool,
    ) -> (Vec<Part>, Result<(), Error>) {
        let (sender, mut parts) = (self.sender(&job), Parts::default());
        let run = async {
            if let Some(roll) = sender.call_roll(&job.target).await? {
                let (batching, never) =
                    (Batching::new(size, wait, failhard), std::future::pending());
                batch::run(&batching, size, sender, roll, &job.call, &mut parts, never).await?;
            }
            Ok(())
        };
        let outcome = run.await;
        (parts.0, outcome)
    }

    /// A function of `brine-run` that has an end.
    pub async fn runner(&self, call: Call, timeout: Option<Duration>) -> Result<Value, Error> {
        let missing = Error::Malformed(format!("'{}' is not available.", call.function));
        run::for_client(self.0.clone(), call, timeout)
            .await?
            .ok_or(missing)
    }

    /// No event is missed once this has returned.
    pub async fn listen(&self) -> Result<Listener, Error> {
        let mut responses = self.0.ask(&Request::Events).await?;
        responses.next().await?;
        Ok(Listener(responses))
    }
}

pub struct Listener(Responses);

impl Listener {
    /// Tags and data. That some were missed is an event too.
    pub async fn next(&mut self) -> Result<Vec<(String, Value)>, Error> {
        match self.0.next_or_notice().await? {
            Some(Response::Events(events)) => Ok(events.into_iter().map(run::unpack).collect()),
            Some(Response::Notice(notice)) => Ok(vec![(
                "brine/notice".into(),
                serde_json::json!({ "message": notice }),
            )]),
            _ => Err(MasterError::Unexpected.into()),
        }
    }
}

pub fn to_yaml(value: &Value) -> String {
    Style::yaml().render(value)
}

#[derive(Default)]
struct Parts(Vec<Part>);

impl Audience for Parts {
    fn add(&mut self, results: Vec<Shown>, jid: Option<Jid>) -> anyhow::Result<()> {
        self.0.extend(results.into_iter().map(|shown| Part {
            minion: shown.label,
            value: shown.value,
            retcode: shown.retcode.ok(),
            jid,
        }));
        Ok(())
    }

    fn finish(&mut self) -> anyhow::Result<ExitCode> {
        Ok(u8::from(self.0.iter().any(|part| part.retcode != Some(0))).into())
    }
}
