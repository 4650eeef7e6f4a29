//! Runs the host's git in one folder, as one user.

use std::ffi::OsStr;
use std::path::PathBuf;

use indexmap::IndexMap;
use tempfile::TempPath;

use crate::arguments::parameters;
use crate::function::wait;
use crate::http;
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::source::Source;
use crate::tool::Tool;

/// Git asks this for the login, which it finds in the environment.
const CREDENTIAL_HELPER: &str = r#"!f() { test "$1" != get || printf 'username=%s\npassword=%s\n' "$BRINE_GIT_USER" "$BRINE_GIT_PASS"; }; f"#;

parameters!(
    /// How to log in to a remote.
    pub(crate) struct Login {
        #[keyword]
        pub(crate) identity: Vec<PathBuf>,
        #[keyword]
        https_user: Option<String>,
        #[keyword]
        https_pass: Option<String>,
    }
);

pub(crate) struct Repository {
    git: Tool,
    folder: PathBuf,
    /// Copies of SSH keys from the tree, which last as long as this does.
    keys: Vec<TempPath>,
}

impl Repository {
    pub(crate) fn new(job: &Job, folder: impl Into<PathBuf>, user: Option<&str>) -> Answer<Self> {
        let git = Tool::new(job, "git")?.user(user);
        Ok(Self {
            git: git
                .env("GIT_TERMINAL_PROMPT", "0")
                .env("GIT_OPTIONAL_LOCKS", "0"),
            folder: folder.into(),
            keys: Vec::new(),
        })
    }

    /// The password is offered only to the server of `url`, and not to that of a submodule.
    pub(crate) fn log_in(
        mut self,
        job: &Job,
        user: Option<&str>,
        login: &Login,
        url: &str,
    ) -> Answer<Self> {
        let mut ssh = "ssh -o BatchMode=yes -o IdentitiesOnly=yes".to_owned();
        for key in &login.identity {
            let mut path = key.to_string_lossy().into_owned();
            if path.starts_with("salt://") {
                let copy = Source::new(path).lend(job, user)?;
                path = copy.to_string_lossy().into_owned();
                self.keys.push(copy);
            } else if !key.is_absolute() {
                return Err(invalid(format!(
                    "identity '{path}' is not an absolute path"
                )));
            }
            ssh += &format!(" -i {}", shlex::try_quote(&path)?);
        }
        if !login.identity.is_empty() {
            self.git = self.git.env("GIT_SSH_COMMAND", ssh);
        }
        if login.https_user.is_none() && login.https_pass.is_none() {
            return Ok(self);
        }
        let [name, password] =
            [&login.https_user, &login.https_pass].map(|text| text.as_deref().unwrap_or(""));
        if [name, password].concat().contains(['\n', '\r']) {
            return Err(invalid("https_user and https_pass must each be one line"));
        }
        let url = http::shown(url);
        let server = url
            .strip_prefix("https://")
            .and_then(|rest| rest.split('/').next());
        let server = server.filter(|server| !server.contains('='));
        let server = server.ok_or_else(|| invalid("https_user needs an https:// URL"))?;
        let helper = format!("credential.https://{server}.helper");
        // The empty value drops the user's own helpers, which might store the password.
        self.git = (self.git.args(["-c", &format!("{helper}=")]))
            .args(["-c", &format!("{helper}={CREDENTIAL_HELPER}")])
            .env("BRINE_GIT_USER", name)
            .env("BRINE_GIT_PASS", password);
        Ok(self)
    }

    /// For a command that needs no repository.
    pub(crate) fn outside(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Tool {
        self.git.clone().args(args)
    }

    pub(crate) fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Tool {
        self.outside(["-C"]).args([&self.folder]).args(args)
    }

    pub(crate) fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Answer<String> {
        wait(self.command(args).output())
    }

    /// For a command that says "none" by printing nothing and exiting with 1.
    pub(crate) fn ask(&self, args: &[&str]) -> Answer<Option<String>> {
        let said = wait(self.command(args).output_if(|ended| ended.retcode <= 1))?;
        Ok(Some(said).filter(|said| !said.is_empty()))
    }

    /// The full ID of a commit, if the repository has it.
    pub(crate) fn commit(&self, rev: &str) -> Answer<Option<String>> {
        let rev = format!("{}^{{commit}}", operand(rev)?);
        self.ask(&["rev-parse", "--quiet", "--verify", &rev])
    }

    /// `None` if no branch is checked out.
    pub(crate) fn branch(&self) -> Answer<Option<String>> {
        let head = self.ask(&["symbolic-ref", "--quiet", "HEAD"])?;
        Ok(head.and_then(|head| Some(head.strip_prefix("refs/heads/")?.to_owned())))
    }

    /// The ID of each of its refs, by full name.
    pub(crate) fn refs(&self) -> Answer<IndexMap<String, String>> {
        Ok(refs_in(
            &self
                .ask(&["show-ref", "--dereference"])?
                .unwrap_or_default(),
        ))
    }

    /// Makes the repository's folder a clone of `url`.
    pub(crate) fn clone_from(&self, url: &str, options: &[impl AsRef<OsStr>]) -> Answer<()> {
        let clone = self.outside(["clone"]).args(options).args(["--", url]);
        wait(clone.args([&self.folder]).output()).map(drop)
    }
}

/// Reads what `ls-remote` and `show-ref` print.
pub(crate) fn refs_in(listing: &str) -> IndexMap<String, String> {
    let pairs = listing
        .lines()
        .filter_map(|line| line.split_once([' ', '\t']));
    pairs.map(|(id, name)| (name.into(), id.into())).collect()
}

/// Refuses a name that git would take for an option.
pub(crate) fn operand(name: &str) -> Answer<&str> {
    if name.is_empty() || name.starts_with('-') {
        return Err(invalid(format!("'{name}' is not a name that git allows")));
    }
    Ok(name)
}
