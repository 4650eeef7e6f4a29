//! Reaches hosts through the system's OpenSSH, so that its config, agents and jump hosts apply.

mod bootstrap;
mod openssh;
mod program;
mod session;

use std::cell::Cell;

use brine_config::SshLogin;
use brine_protocol::files::{Answer, Ask, MAX_ASK_BYTES};
use brine_protocol::{MinionId, codec};
use brine_remote::message::{ASKS, MAX_REQUEST_BYTES, MAX_RESULT_BYTES, Request, Response, SERVED};
use tokio::io::AsyncReadExt;

pub use self::openssh::{HostKeys, OpenSsh, socket_folder};
pub use self::program::Program;
use self::session::{Session, Tail};

/// The most that is kept of each stream of a raw command. It is the end that stays.
const MAX_RAW_BYTES: usize = 64 << 20;

/// The exit code by which `ssh` reports a failure of its own.
const SSH_FAILED: i32 = 255;

/// Why a host gave no answer.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// It has not got the job.
    #[error("{0}")]
    NotSent(String),
    /// It may have run the job.
    #[error("{0}")]
    Lost(String),
}

pub struct RawOutput {
    pub retcode: i32,
    pub stdout: String,
    pub stderr: String,
}

/// One host of the roster.
pub struct Remote<'a> {
    openssh: &'a OpenSsh,
    id: &'a MinionId,
    login: &'a SshLogin,
    was_sent: Cell<bool>,
}

impl<'a> Remote<'a> {
    pub fn new(openssh: &'a OpenSsh, id: &'a MinionId, login: &'a SshLogin) -> Self {
        let was_sent = Cell::new(false);
        Self {
            openssh,
            id,
            login,
            was_sent,
        }
    }

    pub fn id(&self) -> &'a MinionId {
        self.id
    }

    pub fn login(&self) -> &'a SshLogin {
        self.login
    }

    /// Whether any work may have reached the host, for a caller that stops waiting.
    pub fn was_sent(&self) -> bool {
        self.was_sent.get()
    }

    /// Has `program` serve a request. It travels on standard input, and on no command line.
    pub async fn ask(&self, program: &Program, request: &Request) -> Result<Response, Failure> {
        self.exchange(
            program,
            request,
            None::<fn(Ask) -> std::future::Pending<Answer>>,
        )
        .await
    }

    /// As [`Self::ask`], and `serve` answers what the program asks meanwhile.
    pub async fn ask_and_serve(
        &self,
        program: &Program,
        request: &Request,
        serve: impl AsyncFn(Ask) -> Answer,
    ) -> Result<Response, Failure> {
        self.exchange(program, request, Some(serve)).await
    }

    async fn exchange(
        &self,
        program: &Program,
        request: &Request,
        serve: Option<impl AsyncFn(Ask) -> Answer>,
    ) -> Result<Response, Failure> {
        let request = codec::encode(request);
        if request.len() > MAX_REQUEST_BYTES {
            return Err(Failure::NotSent(format!(
                "the request is over {MAX_REQUEST_BYTES} bytes"
            )));
        }
        let mut session = bootstrap::start(self, program)
            .await
            .map_err(Failure::NotSent)?;
        self.was_sent.set(true);
        let exchange = async {
            let framed = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
            if serve.is_some() {
                session
                    .send(&[&[SERVED], &framed(&request)[..]].concat())
                    .await?;
            } else {
                session.send(&request).await?;
                session.end_input();
            }
            let mut length = session.output.read_u32().await?;
            while let Some(serve) = serve.as_ref().filter(|_| length & ASKS != 0) {
                let mut ask = Vec::new();
                (&mut session.output)
                    .take(u64::from(length & !ASKS).min(MAX_ASK_BYTES as u64))
                    .read_to_end(&mut ask)
                    .await?;
                let answer = serve(codec::decode(&ask).map_err(std::io::Error::other)?).await;
                session
                    .send(&framed(&codec::encode_leveled(&answer)))
                    .await?;
                length = session.output.read_u32().await?;
            }
            let length = length as usize;
            if length > MAX_RESULT_BYTES + (64 << 10) {
                return Err(std::io::Error::other("the answer is too large"));
            }
            let mut response = Vec::new();
            (&mut session.output)
                .take(length as u64)
                .read_to_end(&mut response)
                .await?;
            codec::decode(&response)
                .map_err(|error| std::io::Error::other(format!("cannot read the answer: {error}")))
        };
        match exchange.await {
            Ok(response) => Ok(response),
            Err(error) => Err(Failure::Lost(session.explain(&error).await)),
        }
    }

    /// Runs a command in the login shell, which needs nothing else of the host.
    pub async fn raw(&self, command: &str) -> Result<RawOutput, Failure> {
        let command = match openssh::sudo(self.login) {
            Some(sudo) => format!("{sudo}sh -c {}", openssh::quote(command)),
            None => command.to_owned(),
        };
        let mut session =
            Session::start(self, &command, MAX_RAW_BYTES).map_err(Failure::NotSent)?;
        self.was_sent.set(true);
        session.end_input();
        let stdout = Tail::new(MAX_RAW_BYTES);
        stdout.fill_from(&mut session.output).await;
        let (retcode, stderr) = session.finish().await;
        match (retcode, stdout.text()) {
            (SSH_FAILED, stdout) if stdout.is_empty() => {
                Err(Failure::Lost(session::describe(SSH_FAILED, &stderr)))
            }
            (retcode, stdout) => Ok(RawOutput {
                retcode,
                stdout,
                stderr,
            }),
        }
    }
}
