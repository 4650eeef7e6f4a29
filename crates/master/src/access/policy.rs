//! What this master does with a key that no operator has judged.

mod name_list;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use brine_config::KeyPolicy;
use brine_ledger::PolicyDecision;
use brine_os::log::Chain;
use brine_os::trust::{self, Untrusted, Writers};
use brine_protocol::ca::Certname;
use brine_protocol::{FleetPath, Timestamp};
use parking_lot::Mutex;

use self::name_list::NameList;

/// A change that leaves a file's size and time as they were is noticed within this time.
const REREAD_AFTER: Duration = Duration::from_secs(1);

const ONE_TIME: &str = "minions_autosign";

pub(crate) struct Policy {
    options: Mutex<Arc<KeyPolicy>>,
    one_time_folder: PathBuf,
    cache: Mutex<Option<Arc<Files>>>,
}

/// Enough of a file's metadata to see that it has changed.
type Stamp = Option<(u64, u64, i64, i64)>;

/// A list that cannot be used is an error.
struct Files {
    read_at: Instant,
    stamps: [Stamp; 4],
    autosign: Result<NameList, String>,
    autoreject: Result<NameList, String>,
    ca_autosign: Result<NameList, String>,
    one_time: Result<HashMap<String, PathBuf>, String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Judgement {
    pub(crate) verdict: PolicyDecision,
    /// What the ledger names as having acted.
    pub(crate) who: &'static str,
}

impl Policy {
    pub(crate) fn new(options: KeyPolicy, pki_dir: &Path) -> Self {
        let policy = Self {
            options: Mutex::new(options.clone().into()),
            one_time_folder: pki_dir.join(ONE_TIME),
            cache: Mutex::default(),
        };
        policy.replace(options);
        policy
    }

    pub(crate) fn replace(&self, options: KeyPolicy) {
        if options.open_mode {
            tracing::error!("{OPEN_MODE}");
        }
        *self.options.lock() = options.into();
        *self.cache.lock() = None;
        // Reading the files now logs what is wrong with them.
        self.files();
    }

    pub(crate) fn options(&self) -> Arc<KeyPolicy> {
        self.options.lock().clone()
    }

    /// A one-time file that is older than the id's last accept is used up, on whichever master that was.
    /// Only `open_mode` accepts a key that `was_deleted`: its minion comes back at once, and would undo the delete.
    pub(crate) fn judge(
        &self,
        id: &FleetPath,
        accepted_at: Option<Timestamp>,
        was_deleted: bool,
    ) -> Judgement {
        let is_unused = |path: &PathBuf| {
            let made = path.metadata().map(|about| {
                about
                    .ctime()
                    .saturating_mul(1_000_000)
                    .saturating_add(about.ctime_nsec() / 1000)
            });
            made.is_ok_and(|made| Some(Timestamp::from_micros(made)) > accepted_at)
        };
        let files = self.files();
        let (verdict, who) = match &files.autoreject {
            // Without the list, any automatic accept could let in a name that it holds.
            Err(_) => (PolicyDecision::Hold, "minion"),
            Ok(list) if list.matches(id) => (PolicyDecision::Reject, "autoreject_file"),
            _ if id.is_branch() => (PolicyDecision::Hold, "syndic"),
            _ if self.options().open_mode => (PolicyDecision::Replace, "open_mode"),
            _ if was_deleted => (PolicyDecision::Hold, "minion"),
            _ if self.options().auto_accept => (PolicyDecision::Accept, "auto_accept"),
            _ if files.autosign.as_ref().is_ok_and(|list| list.matches(id)) => {
                (PolicyDecision::Accept, "autosign_file")
            }
            _ if files.one_time_file(id).is_some_and(is_unused) => {
                (PolicyDecision::Accept, ONE_TIME)
            }
            _ => (PolicyDecision::Hold, "minion"),
        };
        Judgement { verdict, who }
    }

    pub(crate) fn autosigns_certificate(&self, name: &Certname) -> bool {
        let (files, id) = (self.files(), name.as_str().parse());
        matches!((&files.ca_autosign, id), (Ok(list), Ok(id)) if list.matches(&id))
    }

    /// Uses up the id's one-time file, if that is what `judgement` rested on.
    pub(crate) fn consume(&self, id: &FleetPath, judgement: Judgement) {
        if let Some(path) = self
            .files()
            .one_time_file(id)
            .filter(|_| judgement.who == ONE_TIME)
        {
            if let Err(error) = fs::remove_file(path) {
                tracing::error!(
                    "cannot remove {}, so it can be used again: {error}",
                    path.display()
                );
            }
            *self.cache.lock() = None;
        }
    }

    /// The parts that should be alike on all masters.
    pub(crate) fn summary(&self) -> BTreeMap<String, String> {
        let files = self.files();
        let digest =
            |list: &Result<NameList, _>| list.as_ref().map_or("refused".into(), NameList::summary);
        let parts = [
            ("auto_accept", self.options().auto_accept.to_string()),
            ("open_mode", self.options().open_mode.to_string()),
            ("autosign_file", digest(&files.autosign)),
            ("autoreject_file", digest(&files.autoreject)),
            ("ca_autosign_file", digest(&files.ca_autosign)),
        ];
        parts
            .into_iter()
            .map(|(option, value)| (option.to_owned(), value))
            .collect()
    }

    pub(crate) fn troubles(&self) -> Vec<String> {
        let open_mode = self.options().open_mode.then(|| OPEN_MODE.to_owned());
        self.files()
            .troubles()
            .into_iter()
            .chain(open_mode)
            .collect()
    }

    fn files(&self) -> Arc<Files> {
        let KeyPolicy {
            autosign_file,
            autoreject_file,
            ca_autosign_file,
            ..
        } = &*self.options();
        let stamps = [
            autosign_file.as_ref(),
            autoreject_file.as_ref(),
            ca_autosign_file.as_ref(),
            Some(&self.one_time_folder),
        ]
        .map(|path| {
            let about = path?.metadata().ok()?;
            Some((about.ino(), about.size(), about.ctime(), about.ctime_nsec()))
        });
        let mut cache = self.cache.lock();
        if let Some(files) = &*cache
            && files.stamps == stamps
            && files.read_at.elapsed() < REREAD_AFTER
        {
            return files.clone();
        }
        let files = Arc::new(Files {
            read_at: Instant::now(),
            stamps,
            autosign: self
                .read_list(autosign_file.as_deref())
                .map_err(|cause| format!("autosign_file is refused: {cause}")),
            autoreject: self.read_list(autoreject_file.as_deref()).map_err(|cause| {
                format!("autoreject_file is refused, so no key is accepted automatically: {cause}")
            }),
            ca_autosign: self
                .read_list(ca_autosign_file.as_deref())
                .map_err(|cause| format!("ca_autosign_file is refused: {cause}")),
            one_time: self
                .read_one_time()
                .map_err(|cause| format!("{ONE_TIME} is refused: {cause}")),
        });
        let before = cache.replace(files.clone());
        let known = before.map(|files| files.troubles()).unwrap_or_default();
        for trouble in files
            .troubles()
            .iter()
            .filter(|trouble| !known.contains(trouble))
        {
            tracing::error!("{trouble}");
        }
        files
    }

    fn read_list(&self, path: Option<&Path>) -> Result<NameList, String> {
        let Some(path) = path else {
            return Ok(NameList::default());
        };
        let about = path
            .metadata()
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        self.check_writers(path)?;
        if !about.is_file() || about.size() > NameList::MAX_BYTES {
            return Err(format!(
                "{} is not a file of at most {} bytes",
                path.display(),
                NameList::MAX_BYTES
            ));
        }
        let bytes =
            fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        NameList::parse(&bytes).map_err(|cause| format!("{}, {cause}", path.display()))
    }

    /// Lists the folder, so that an id is compared with file names and never becomes a path.
    fn read_one_time(&self) -> Result<HashMap<String, PathBuf>, String> {
        let folder = &self.one_time_folder;
        if !folder.exists() {
            return Ok(HashMap::new());
        }
        self.check_writers(folder)?;
        let mut names = HashMap::new();
        for file in fs::read_dir(folder)
            .map_err(|error| format!("cannot list {}: {error}", folder.display()))?
            .flatten()
        {
            let made = file.metadata().and_then(|about| about.modified());
            let age = made
                .ok()
                .and_then(|made| SystemTime::now().duration_since(made).ok());
            if age
                .zip(self.options().autosign_timeout)
                .is_some_and(|(age, limit)| age > limit)
            {
                if fs::remove_file(file.path()).is_ok() {
                    tracing::warn!(
                        "removed {}, which is older than autosign_timeout",
                        file.path().display()
                    );
                }
            } else if let Ok(name) = file.file_name().into_string() {
                names.insert(name, file.path());
            }
        }
        Ok(names)
    }

    pub(crate) fn check_writers(&self, path: &Path) -> Result<(), String> {
        let writers = match self.options().permissive_pki_access {
            true => Writers::Group,
            false => Writers::Owner,
        };
        trust::check(path, writers).map_err(|cause| match cause {
            Untrusted::Group(_) => format!("{cause}, or set permissive_pki_access"),
            _ => Chain(&cause).to_string(),
        })
    }
}

#[cfg(fuzzing)]
pub fn fuzz(bytes: &[u8]) {
    drop(NameList::parse(bytes).map(|list| list.matches(&"web1".parse().unwrap())));
}

const OPEN_MODE: &str =
    "OPEN MODE: this master accepts ANY key under ANY id, also in place of an accepted one";

impl Files {
    fn one_time_file(&self, id: &FleetPath) -> Option<&PathBuf> {
        self.one_time.as_ref().ok()?.get(id.as_str())
    }

    fn troubles(&self) -> Vec<String> {
        let errors = [
            self.autosign.as_ref().err(),
            self.autoreject.as_ref().err(),
            self.ca_autosign.as_ref().err(),
            self.one_time.as_ref().err(),
        ];
        let lists = [
            ("autosign_file", &self.autosign),
            ("autoreject_file", &self.autoreject),
            ("ca_autosign_file", &self.ca_autosign),
        ];
        let doubts = lists.into_iter().filter_map(|(option, list)| {
            Some(format!("{option}, {}", list.as_ref().ok()?.doubt.as_ref()?))
        });
        errors
            .into_iter()
            .flatten()
            .cloned()
            .chain(doubts)
            .collect()
    }
}
