//! Gets files and pillar from whichever master can serve them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_content::{Intake, Store};
use brine_os::log::Chain;
use brine_protocol::files::{
    self, Answer, Ask, KEEPALIVE, MAX_ASK_BYTES, MAX_PILLAR_BYTES, MAX_WANTED, Wanted,
};
use brine_protocol::revision::{Digest, RevisionId};
use brine_wire::WireError;
use brine_wire::tls::{self, QUEUE_LIMIT, TlsChannel};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::login::Purpose;
use crate::masters::Masters;
use crate::{LoginError, Settings, backoff, race};

/// A master that is silent for this long is hung, or cut off.
const SILENCE_LIMIT: Duration = KEEPALIVE.saturating_mul(5);

/// Between two rounds through all masters.
const PAUSE: Duration = Duration::from_secs(1);

/// Blobs that have come are put into the store after this many bytes, so that others can use them.
const COMMIT_BYTES: usize = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error("no master serves files and pillar now: {}", .0.escape_debug())]
    Unavailable(String),
    #[error("the master refuses: {}", .0.escape_debug())]
    Refused(String),
    #[error(transparent)]
    Store(#[from] brine_content::Error),
}

/// The masters of a minion or a branch, and who it is to them.
pub struct FileMasters {
    settings: Settings,
    /// The one that it was last served by.
    favourite: Mutex<Option<SocketAddr>>,
}

impl FileMasters {
    pub fn new(settings: Settings) -> Arc<Self> {
        let favourite = Mutex::default();
        Arc::new(Self {
            settings,
            favourite,
        })
    }

    pub(crate) fn prefer(&self, master: SocketAddr) {
        *self.favourite.lock() = Some(master);
    }

    /// It tries every master once, and then again for as long as `patience`.
    pub fn client(self: &Arc<Self>, patience: Duration) -> FileClient {
        FileClient {
            masters: self.clone(),
            patience,
            idle: None,
            round: None,
        }
    }
}

/// Keeps one connection between its calls, and goes on at another master if that fails.
pub struct FileClient {
    masters: Arc<FileMasters>,
    patience: Duration,
    idle: Option<Line>,
    /// `None` while all is well.
    round: Option<Round>,
}

struct Line {
    master: SocketAddr,
    channel: TlsChannel,
}

/// The search for a master.
struct Round {
    since: Instant,
    untried: Vec<SocketAddr>,
    causes: Vec<String>,
}

impl FileClient {
    /// Brings blobs of a revision into the store, in their order. It must be polled where
    /// [`block_in_place`] is allowed.
    pub async fn fetch(
        &mut self,
        revision: RevisionId,
        blobs: &[Digest],
        store: &Store,
    ) -> Result<(), FilesError> {
        self.round = None;
        let mut intake = store.intake();
        for part in blobs.chunks(MAX_WANTED) {
            let mut wanted = Wanted::all(part.iter().copied());
            while !wanted.blobs.is_empty() {
                let (line, first) = self
                    .ask(&Ask::Blobs(revision, wanted.clone()), self.patience)
                    .await?;
                self.stream(line, first, &mut wanted, &mut intake).await?;
            }
        }
        Ok(block_in_place(|| intake.commit())?)
    }

    /// Takes pieces until nothing is wanted, or that master has failed.
    async fn stream(
        &mut self,
        mut line: Line,
        first: Answer,
        wanted: &mut Wanted,
        intake: &mut Intake,
    ) -> Result<(), FilesError> {
        let (mut answer, mut bytes) = (Ok(first), 0);
        let cause = loop {
            let pieces = match answer {
                Ok(Answer::Pieces(pieces)) => pieces,
                Ok(_) => break WireError::Protocol.to_string(),
                Err(cause) => break cause,
            };
            match block_in_place(|| intake.take_wanted(&pieces, wanted)) {
                Err(damaged @ brine_content::Error::Damaged(_)) => break damaged.to_string(),
                taken => taken?,
            }
            // Only a whole blob is progress: a damaged one would be fetched for ever.
            if pieces.iter().any(|piece| piece.is_last) {
                self.round = None;
            }
            bytes += pieces.iter().map(|piece| piece.bytes.len()).sum::<usize>();
            if wanted.blobs.is_empty() {
                self.keep(line);
                return Ok(());
            } else if bytes > COMMIT_BYTES {
                bytes = 0;
                block_in_place(|| intake.commit())?;
            }
            answer = line.receive().await;
        };
        self.note(line.master, cause).await;
        Ok(())
    }

    /// For an ask that has one answer. That is never a refusal or a sign of life.
    pub async fn ask_one(&mut self, ask: &Ask) -> Result<Answer, FilesError> {
        self.ask_within(ask, self.patience).await
    }

    /// As [`Self::ask_one`], but it tries each master only once.
    pub async fn ask_briefly(&mut self, ask: &Ask) -> Result<Answer, FilesError> {
        self.ask_within(ask, Duration::ZERO).await
    }

    async fn ask_within(&mut self, ask: &Ask, patience: Duration) -> Result<Answer, FilesError> {
        self.round = None;
        let (line, answer) = self.ask(ask, patience).await?;
        self.keep(line);
        Ok(answer)
    }

    fn keep(&mut self, line: Line) {
        self.masters.prefer(line.master);
        self.idle = Some(line);
    }

    /// Gives the first answer that has content.
    async fn ask(&mut self, ask: &Ask, patience: Duration) -> Result<(Line, Answer), FilesError> {
        loop {
            let (mut line, is_fresh) = match self.idle.take() {
                Some(line) => (line, false),
                None => (Box::pin(self.connect(patience)).await?, true),
            };
            let answer = match line.channel.send_unless_stalled(ask, SILENCE_LIMIT).await {
                Ok(()) => line.receive().await,
                Err(error) => Err(Chain(&error).to_string()),
            };
            match answer {
                Ok(Answer::Refused(cause)) => return Err(FilesError::Refused(cause)),
                Ok(answer) => return Ok((line, answer)),
                Err(cause) if is_fresh => self.note(line.master, cause).await,
                // A master hangs up on a connection that has been idle.
                Err(_) => {}
            }
        }
    }

    async fn note(&mut self, master: SocketAddr, cause: String) {
        let round = self.round().await;
        round.untried.retain(|other| *other != master);
        round.causes.push(format!("{master}: {cause}"));
    }

    async fn round(&mut self) -> &mut Round {
        let round = match self.round.take() {
            Some(round) => round,
            None => self.new_round(Instant::now()).await,
        };
        self.round.insert(round)
    }

    async fn new_round(&self, since: Instant) -> Round {
        let settings = &self.masters.settings;
        let known = Masters::load(settings.masters.clone(), settings.masters_file.clone());
        let (mut untried, causes) = known.resolve(Purpose::Return, None).await;
        let favourite = *self.masters.favourite.lock();
        untried.sort_by_key(|master| Some(*master) != favourite);
        Round {
            since,
            untried,
            causes,
        }
    }

    async fn connect(&mut self, patience: Duration) -> Result<Line, FilesError> {
        loop {
            let Round {
                since,
                untried,
                causes,
            } = self.round().await;
            let since = *since;
            let Some((master, stream)) = race::connect(untried, causes).await else {
                causes.sort();
                let causes = causes.join("; ");
                if since.elapsed() >= patience {
                    return Err(FilesError::Unavailable(causes));
                }
                sleep(backoff::around(PAUSE)).await;
                self.round = Some(self.new_round(since).await);
                continue;
            };
            // Two silent masters are more likely busy than hung.
            let patience = if since.elapsed() < SILENCE_LIMIT {
                SILENCE_LIMIT
            } else {
                QUEUE_LIMIT
            };
            match open(stream, &self.masters.settings, patience).await {
                Ok(channel) => return Ok(Line { master, channel }),
                Err(error) => self.note(master, Chain(&error).to_string()).await,
            }
        }
    }
}

impl Line {
    /// An error says why this master is of no more use.
    async fn receive(&mut self) -> Result<Answer, String> {
        loop {
            match self.channel.receive_unless_stalled(SILENCE_LIMIT).await {
                Ok(Answer::Working) => {}
                Ok(Answer::Unavailable(cause)) => return Err(cause),
                answer => return answer.map_err(|error| Chain(&error).to_string()),
            }
        }
    }
}

async fn open(
    stream: TcpStream,
    settings: &Settings,
    patience: Duration,
) -> Result<TlsChannel, LoginError> {
    let trust = |key| settings.trust.check(key).map_err(LoginError::Pin);
    let (mut channel, binding, _) =
        tls::connect_to_log_in(stream, files::PROTOCOL, patience, trust).await?;
    let hello = settings.hello(&binding, false, 0)?;
    WireError::within(SILENCE_LIMIT, channel.send(&hello)).await?;
    channel.set_limit(MAX_PILLAR_BYTES + MAX_ASK_BYTES);
    Ok(channel)
}
