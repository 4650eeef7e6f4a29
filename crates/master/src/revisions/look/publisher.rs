//! Makes a revision of this master's folders, and publishes it.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use brine_config::FileserverConfig;
use brine_content::{Error, Index, Snapshot, Sources, Survey, Terms};
use brine_ledger::{Action, Activation};
use brine_os::files::{self, Readers};
use brine_protocol::revision::{PillarPart, Publication, RevisionId};
use brine_protocol::{Failure, Level, Leveled, RequestId, codec};
use serde::{Deserialize, Serialize};
use tokio::task::block_in_place;

use super::Folders;
use super::decide::{Known, Seen, Verdict, decide};
use crate::cluster::ClusterView;
use crate::cluster::root::Use;
use crate::revisions::git::Checkouts;
use crate::revisions::sources::{remotes, sources};

/// No job waits for a look that has more than this to read.
const LARGE_BYTES: u64 = 64 << 20;

/// How often a look starts over because files changed under it, or another master published.
const ATTEMPTS: usize = 3;

#[derive(Clone)]
pub(super) enum Standing {
    Empty,
    /// The revision that the folders are.
    Holds(RevisionId),
}

/// What a master keeps of its last look. Without it, it publishes nothing by itself until its
/// folders are current.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    seen: Option<Seen>,
    index: Index,
}

impl Leveled for Memory {
    fn level(&self) -> Level {
        Level::TWO
    }
}

pub(super) struct Publisher<'a> {
    folders: &'a Folders,
    memory: Memory,
    stored: Memory,
    /// What was last fetched. An error says why there is nothing.
    checkouts: Result<Checkouts, String>,
}

struct Reading {
    sources: Sources,
    survey: Survey,
    snapshot: Snapshot,
    seen: Seen,
}

impl<'a> Publisher<'a> {
    pub(super) fn new(folders: &'a Folders) -> Self {
        block_in_place(|| Checkouts::forget(&git_folder(folders)));
        let stored = std::fs::read(memory_file(folders)).ok();
        let memory: Memory = stored
            .and_then(|bytes| codec::decode(&bytes).ok())
            .unwrap_or_default();
        Self {
            folders,
            stored: memory.clone(),
            memory,
            checkouts: Ok(Checkouts::default()),
        }
    }

    /// Publishes the folders if [`decide`] allows it. With `fetches`, it first asks the repositories.
    pub(super) async fn look(
        &mut self,
        config: &FileserverConfig,
        fetches: bool,
    ) -> anyhow::Result<Standing> {
        if fetches
            || self
                .checkouts
                .as_ref()
                .is_ok_and(|known| !known.are_of(&remotes(config)))
        {
            self.fetch(config).await;
        }
        let mut attempts = 1..ATTEMPTS;
        let outcome = loop {
            match self.look_once(config).await {
                Err(error) if is_passing(&error) && attempts.next().is_some() => {}
                outcome => break outcome,
            }
        };
        self.remember();
        outcome
    }

    async fn look_once(&mut self, config: &FileserverConfig) -> anyhow::Result<Standing> {
        let Folders {
            cluster, holdings, ..
        } = self.folders;
        let judge = |now: &Seen, before: Option<&Seen>, current: Option<&Publication>| {
            let (has_peers, ledger) = (!cluster.others().is_empty(), cluster.read());
            let known = match ledger.revisions().get(now.revision) {
                None => Known::No,
                Some(_) if ledger.revisions().is_ahead(now.revision) => Known::Later,
                Some(_) => Known::Earlier,
            };
            decide(now, before, current, known, has_peers)
        };
        let (mut reading, mut replaced) = (self.read(config)?, self.current());
        let mut verdict = judge(&reading.seen, self.memory.seen.as_ref(), replaced.as_ref());
        let is_news =
            verdict == Verdict::Differs && self.memory.seen.as_ref() != Some(&reading.seen);
        if config.publishes_by_itself && (verdict == Verdict::Publish || is_news) {
            ensure!(
                cluster.has_quorum() && cluster.confirm_current().await,
                "there is no quorum"
            );
            replaced = self.current();
            // Fetched after the ledger was read, the commits are no older than those that it names.
            if !remotes(config).is_empty() {
                self.fetch(config).await;
                reading = self.read(config)?;
            }
            verdict = judge(&reading.seen, self.memory.seen.as_ref(), replaced.as_ref());
        }
        match verdict {
            Verdict::Empty => return Ok(Standing::Empty),
            Verdict::Emptied(root) => bail!(
                "{} is missing or has no files; if that is meant, run `brine-run fileserver.update`",
                root.display()
            ),
            Verdict::Publish if config.publishes_by_itself => {
                let mut links = self.memory.seen.iter().flat_map(|before| &before.links);
                if let Some(link) = links.find(|link| link.is_symlink() && !link.exists()) {
                    bail!(
                        "the link {} has lost its target; if that is meant, run `brine-run fileserver.update`",
                        link.display()
                    );
                }
                let activation = Activation::InPlaceOf(replaced.map(|one| one.revision));
                self.publish(&reading, "file_roots", activation).await?;
            }
            Verdict::Current if !holdings.is_whole(reading.seen.revision) => {
                holdings.add(&reading.snapshot).await?
            }
            Verdict::Current | Verdict::Differs | Verdict::Publish => {}
        }
        Ok(Standing::Holds(
            self.memory.seen.insert(reading.seen).revision,
        ))
    }

    fn current(&self) -> Option<Publication> {
        let ledger = self.folders.cluster.read();
        let revisions = ledger.revisions();
        Some(revisions.get(revisions.current()?)?.publication.clone())
    }

    pub(super) async fn update(
        &mut self,
        config: &FileserverConfig,
        who: &str,
        activates: bool,
    ) -> anyhow::Result<RevisionId> {
        let cluster = &self.folders.cluster;
        cluster.require_current(false).await?;
        Failure::unless_cluster_has(Level::TWO, cluster.level())?;
        self.fetch(config).await;
        let reading = self.read(config)?;
        ensure!(
            !reading.seen.is_empty,
            "this master has no files in file_roots or pillar_roots, so nothing was published"
        );
        // The master that has had the folders may give them up.
        let lacks = |seen: &Seen| {
            self.current()
                .is_some_and(|one| seen.lacks_folders_of(&one))
        };
        ensure!(
            !(lacks(&reading.seen) && self.memory.seen.as_ref().is_none_or(lacks)),
            "the current revision has files from another master's folders, and this one has none, so nothing was published; run this there, or copy them here"
        );
        let activation = if activates {
            Activation::Now
        } else {
            Activation::Later
        };
        self.publish(&reading, who, activation).await?;
        Ok(self.memory.seen.insert(reading.seen).revision)
    }

    async fn publish(
        &self,
        reading: &Reading,
        who: &str,
        activation: Activation,
    ) -> anyhow::Result<()> {
        let Folders {
            cluster, holdings, ..
        } = self.folders;
        let Seen {
            revision, folders, ..
        } = reading.seen;
        // On a slow link, spreading it can take longer than an unnamed revision stays.
        let _in_use = holdings.collecting.read().await;
        holdings.add(&reading.snapshot).await?;
        // A tree that is being written to, as by `git pull`, would be half old and half new.
        let again = block_in_place(|| Survey::take(&reading.sources))?;
        if let Some(path) = reading.survey.first_difference(&again) {
            bail!(Error::Changed(path.to_owned()));
        }
        holdings.spread(revision).await?;
        let commits = self
            .checkouts
            .as_ref()
            .map(Checkouts::commits)
            .unwrap_or_default();
        let action = Action::PublishRevision {
            publication: Publication {
                revision,
                folders,
                has_folders: !reading.seen.filled_roots.is_empty(),
                commits,
            },
            activation,
        };
        cluster.propose(RequestId::random(), who, action).await?;
        // The next job takes its revision from the ledger here.
        cluster.confirm_current().await;
        let is_current = cluster.read().revisions().current() == Some(revision);
        ensure!(
            is_current || !matches!(activation, Activation::InPlaceOf(_)),
            Overtaken
        );
        tracing::info!(
            "{} published the revision {}",
            who.escape_debug(),
            revision.short()
        );
        Ok(())
    }

    async fn fetch(&mut self, config: &FileserverConfig) {
        let home = git_folder(self.folders);
        let fetched = Checkouts::fetch(&home, remotes(config)).await;
        if let Ok(checkouts) = &fetched {
            block_in_place(|| checkouts.tidy(&home));
        }
        self.checkouts = fetched.map_err(|error| format!("{error:#}"));
    }

    fn read(&mut self, config: &FileserverConfig) -> anyhow::Result<Reading> {
        if let Some(fault) = &config.states.fault {
            bail!("{fault}");
        }
        let checkouts = self
            .checkouts
            .as_ref()
            .map_err(|cause| anyhow::anyhow!("{cause}"))?;
        let (
            Folders {
                cluster,
                config_dir,
                ..
            },
            has_git,
        ) = (self.folders, !remotes(config).is_empty());
        let seen = self
            .memory
            .seen
            .iter()
            .flat_map(|seen| [seen.revision, seen.folders]);
        let known = Vec::from_iter(seen.chain(cluster.read().revisions().current()));
        let terms = Terms {
            cluster: cluster.identity(),
            tree: &config.states.tree,
            pillar: &config.states.pillar,
            pillar_keys: &cluster.root.keys(Use::Pillar),
            known: &known,
        };
        let take = |checkouts: &Checkouts, index: &Index| {
            let sources = sources(&cluster.config, config_dir, config, checkouts);
            let survey = Survey::take(&sources)?;
            if survey.unread_bytes(index) > LARGE_BYTES {
                self.folders.release_jobs();
            }
            let snapshot = Snapshot::take(&survey, index, &terms)?;
            Ok::<_, Error>((sources, survey, snapshot))
        };
        let (sources, survey, snapshot) = block_in_place(|| take(checkouts, &self.memory.index))?;
        let folders = match has_git {
            true => {
                block_in_place(|| take(&Checkouts::default(), &snapshot.index))?
                    .2
                    .revision
            }
            false => snapshot.revision,
        };
        self.memory.index = snapshot.index.clone();
        let has_command = sources
            .pillar
            .iter()
            .any(|part| matches!(part, PillarPart::Command(_)));
        let seen = Seen {
            revision: snapshot.revision,
            folders,
            is_empty: survey.filled_roots.is_empty() && !has_git && !has_command,
            links: survey.links(),
            filled_roots: survey.filled_roots.clone(),
        };
        Ok(Reading {
            sources,
            survey,
            snapshot,
            seen,
        })
    }

    fn remember(&mut self) {
        if self.memory != self.stored {
            let (path, bytes) = (
                memory_file(self.folders),
                codec::encode_leveled(&self.memory),
            );
            match block_in_place(|| files::replace(&path, &bytes, Readers::Owner)) {
                Ok(()) => self.stored = self.memory.clone(),
                Err(error) => tracing::warn!("{:#}", anyhow::Error::from(error)),
            }
        }
    }
}

fn git_folder(folders: &Folders) -> PathBuf {
    folders.cluster.config.daemon.cachedir.join("git")
}

fn memory_file(folders: &Folders) -> PathBuf {
    crate::revisions::folder(&folders.cluster.config).join("folders")
}

#[derive(Debug, thiserror::Error)]
#[error("another master has published meanwhile")]
struct Overtaken;

fn is_passing(error: &anyhow::Error) -> bool {
    error.is::<Overtaken>() || matches!(error.downcast_ref(), Some(Error::Changed(_)))
}
