//! Serves files and pillar to the hosts of a run, in place of a master.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use brine_client::{Connection, ConnectionError, Error, ErrorKind};
use brine_config::{MasterConfig, MinionConfig, PillarSource};
use brine_content::{Ignored, Index, Snapshot, Sources, Store, Survey, Terms, Tree, roots};
use brine_modules::PillarJob;
use brine_protocol::files::{Answer, Ask, PillarQuery};
use brine_protocol::operator::{Request, Response, RevisionRequest};
use brine_protocol::revision::{Digest, Layers, PillarPart, PillarTree};
use brine_protocol::{MinionId, Secret, SigningKey};
use tempfile::TempDir;

use crate::program;

const PIECES_BYTES: usize = 4 << 20;

/// All hosts of a run read the same revisions.
pub(super) struct Server {
    layers: Layers,
    source: Source,
}

enum Source {
    /// The cluster's, through the master that runs here.
    Master(Connection),
    Folders(Box<Folders>),
}

/// The folders that the master's config names, for a host on which no master runs.
struct Folders {
    config: MasterConfig,
    config_dir: std::path::PathBuf,
    store: Store,
    tree: Tree,
    public: HashSet<Digest>,
    pillar: Arc<PillarTree>,
    _scratch: TempDir,
}

impl Server {
    /// `None` if there is no tree here. Each host then reads its own.
    pub(super) async fn open(config_dir: &Path) -> anyhow::Result<Option<Self>> {
        let master = program::connect(config_dir)?;
        match relay(&master, Ask::Current).await {
            Ok(Answer::Current(layers)) if layers.is_empty() => {}
            Ok(Answer::Current(layers)) => {
                return Ok(Some(Self {
                    layers,
                    source: Source::Master(master),
                }));
            }
            Ok(Answer::Refused(cause) | Answer::Unavailable(cause)) => bail!(cause),
            Ok(_) => bail!(Error::Unexpected),
            Err(
                Error::Unavailable(
                    ConnectionError::NotRunning { .. } | ConnectionError::Forbidden(_),
                )
                | Error::Denied(_),
            ) => {}
            Err(error) if error.kind() == ErrorKind::NeedsUpgrade => {}
            Err(error) => bail!(error),
        }
        let folders = Folders::read(config_dir).context("cannot read the files and pillar")?;
        Ok(folders.map(|folders| Self {
            layers: vec![folders.tree.revision],
            source: Source::Folders(folders.into()),
        }))
    }

    /// The host is not trusted. It gets the pillar of `id`, whichever it asks for.
    pub(super) async fn answer(&self, id: &MinionId, ask: Ask) -> Answer {
        let ask = match ask {
            Ask::Current => return Answer::Current(self.layers.clone()),
            Ask::Post(_) => return Answer::Done,
            Ask::Blobs(revision, wanted) if self.layers.contains(&revision) => {
                Ask::Blobs(revision, wanted)
            }
            Ask::Pillar(_, query) => Ask::Pillar(
                self.layers.clone(),
                PillarQuery {
                    minion: id.clone().into(),
                    ..query
                },
            ),
            Ask::Blobs(..)
            | Ask::Mine(_)
            | Ask::Push(_)
            | Ask::Events(_)
            | Ask::Scheduled(_)
            | Ask::Identities(_) => {
                return Answer::Refused(
                    "brine-ssh serves only its tree and the host's pillar".into(),
                );
            }
        };
        let answer = match &self.source {
            Source::Master(master) => relay(master, ask).await.map_err(Into::into),
            Source::Folders(folders) => folders.answer(id, ask).await,
        };
        answer.unwrap_or_else(|error| Answer::Refused(format!("{error:#}")))
    }
}

async fn relay(master: &Connection, ask: Ask) -> Result<Answer, Error> {
    match master
        .ask_one(&Request::Revisions(RevisionRequest::Relay(Box::new(ask))))
        .await?
    {
        Some(Response::Relayed(answer)) => Ok(answer),
        _ => Err(Error::Unexpected),
    }
}

impl Folders {
    fn read(config_dir: &Path) -> anyhow::Result<Option<Self>> {
        let config = MasterConfig::load_for_command(config_dir)?;
        let (served, states) = (&config.fileserver, &config.fileserver.states);
        let of = |folders| {
            let mut all = Vec::new();
            roots::add(&mut all, folders);
            all
        };
        let part = |source: &PillarSource| match source {
            PillarSource::Roots => Some(PillarPart::Files(of(&states.pillar_roots))),
            PillarSource::Command(command) => Some(PillarPart::Command(command.clone())),
            PillarSource::Git(_) => None,
        };
        let pillar = states
            .pillar_sources
            .iter()
            .map(part)
            .collect::<Option<_>>();
        let sources = Sources {
            files: of(&states.file_roots),
            pillar: pillar
                .filter(|_| served.git_remotes.is_empty())
                .context("only a running brine-master reads from Git")?,
            ignored: Ignored {
                regexes: served.ignored_regexes.clone(),
                globs: served.ignored_globs.clone(),
            },
            private: config.private_folders(config_dir),
        };
        let survey = Survey::take(&sources)?;
        if survey.filled_roots.is_empty() {
            return Ok(None);
        } else if let Some(fault) = &states.fault {
            bail!("{fault}");
        }
        // Neither key is kept. A host learns the digest of the sealed pillar, and so must not know its key.
        let (pillar_key, cluster) = (
            Secret::random(),
            SigningKey::from_seed(&Secret::random())
                .public()
                .fingerprint(),
        );
        let terms = Terms {
            cluster,
            tree: &states.tree,
            pillar: &states.pillar,
            pillar_keys: std::slice::from_ref(&pillar_key),
            known: &[],
        };
        let (snapshot, scratch) = (
            Snapshot::take(&survey, &Index::default(), &terms)?,
            tempfile::tempdir()?,
        );
        let store = Store::open(scratch.path().to_owned())?;
        snapshot.link(&store)?;
        let tree = Tree::load(&store, snapshot.revision)?
            .ok()
            .context("its listing is gone")?;
        let sealed = store
            .read(tree.manifest.pillar)?
            .context("its pillar is gone")?;
        Ok(Some(Self {
            config_dir: std::path::absolute(config_dir)?,
            store,
            public: tree.public_blobs().collect(),
            tree,
            pillar: PillarTree::open(&pillar_key, &sealed)?.into(),
            _scratch: scratch,
            config,
        }))
    }

    async fn answer(&self, id: &MinionId, ask: Ask) -> anyhow::Result<Answer> {
        match ask {
            Ask::Blobs(_, mut wanted) => {
                ensure!(
                    wanted.blobs.iter().all(|blob| self.public.contains(blob)),
                    "that is no file of the revision"
                );
                Ok(Answer::Pieces(
                    self.store.pieces(&mut wanted, PIECES_BYTES)?,
                ))
            }
            Ask::Pillar(_, query) => {
                let job = PillarJob {
                    config: MinionConfig::on_master(&self.config, &self.config_dir, id.clone()),
                    query,
                    pillar: self.pillar.clone(),
                    options: self.tree.manifest.options.clone(),
                    is_for_operator: false,
                };
                Ok(Answer::Pillar(
                    job.render()
                        .await
                        .and_then(|pillar| Ok(vec![pillar.encode()?])),
                ))
            }
            _ => bail!(Error::Unexpected),
        }
    }
}
