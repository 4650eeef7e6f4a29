//! Fetches Git repositories with the system's `git`, and unpacks the commits that are served.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use brine_config::{GitRefs, GitRemote};
use brine_os::files::{self, About};
use brine_pattern::{Flags, Regexp, Wildcard};
use brine_protocol::revision::Digest;
use tokio::process::Command;
use tokio::task::block_in_place;
use tokio::time::timeout;

/// How long one `git` may take. A transfer that stands still for 30 s ends sooner.
const TIME_LIMIT: Duration = Duration::from_mins(30);

/// The most branches and tags of one repository that are served.
const MAX_REFS: usize = 1000;

/// Files keep the bytes that were committed, whatever the repository's attributes say.
const ATTRIBUTES: &str = "* -text -filter -ident -working-tree-encoding\n";

#[derive(Default)]
pub(super) struct Checkouts(Vec<(GitRemote, Vec<Checkout>)>);

pub(super) struct Checkout {
    /// `None` for all.
    pub(super) environment: Option<String>,
    pub(super) folder: PathBuf,
    pub(super) mountpoint: String,
    commit: String,
}

impl Checkouts {
    /// For a master that starts. Unpacked files are not synced, so a power cut may have emptied some.
    pub(super) fn forget(home: &Path) {
        drop(fs::remove_dir_all(home.join("commits")));
    }

    /// Fails unless every repository answers: one that is behind could roll the cluster back.
    pub(super) async fn fetch(home: &Path, remotes: Vec<&GitRemote>) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for remote in remotes {
            let mirror = Mirror {
                remote,
                folder: home.join(Digest::of(remote.shown_url().as_bytes()).short()),
                home,
            };
            let checkouts = mirror
                .update()
                .await
                .with_context(|| format!("cannot use the repository {}", remote.shown_url()))?;
            all.push((remote.clone(), checkouts));
        }
        Ok(Self(all))
    }

    pub(super) fn are_of(&self, remotes: &[&GitRemote]) -> bool {
        self.0
            .iter()
            .map(|(known, _)| known)
            .eq(remotes.iter().copied())
    }

    pub(super) fn of(&self, remote: &GitRemote) -> &[Checkout] {
        let found = self.0.iter().find(|(known, _)| known == remote);
        found.map_or(&[], |(_, checkouts)| checkouts)
    }

    fn all(&self) -> impl Iterator<Item = &Checkout> {
        self.0.iter().flat_map(|(_, checkouts)| checkouts)
    }

    /// Each after its environment.
    pub(super) fn commits(&self) -> Vec<(String, String)> {
        let named = |one: &Checkout| {
            (
                one.environment.clone().unwrap_or("*".into()),
                one.commit.clone(),
            )
        };
        BTreeSet::from_iter(self.all().map(named))
            .into_iter()
            .collect()
    }

    /// Removes every other commit that was unpacked. It blocks.
    pub(super) fn tidy(&self, home: &Path) {
        for child in fs::read_dir(home.join("commits"))
            .into_iter()
            .flatten()
            .flatten()
        {
            if self
                .all()
                .all(|checkout| child.file_name() != *checkout.commit)
            {
                drop(fs::remove_dir_all(child.path()));
            }
        }
    }
}

struct Mirror<'a> {
    remote: &'a GitRemote,
    folder: PathBuf,
    home: &'a Path,
}

impl Mirror<'_> {
    async fn update(&self) -> anyhow::Result<Vec<Checkout>> {
        let attributes = self.folder.join("info/attributes");
        if !attributes.exists() {
            files::closed_folder(self.home)?;
            self.git(&["init", "--quiet", "--bare", "--template="])
                .await?;
            files::private_folder(&self.folder.join("info"))?;
            fs::write(&attributes, ATTRIBUTES).about("write", &attributes)?;
        }
        let specs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"];
        self.git(&[&["fetch", "--quiet", "--prune", "origin"], &specs[..]].concat())
            .await?;
        let chosen = self.choose().await?;
        ensure!(
            chosen.len() <= MAX_REFS,
            "it has over {MAX_REFS} branches; choose some with gitfs_saltenv_whitelist"
        );
        let mut checkouts = Vec::new();
        for (environment, commit) in chosen {
            let top = self.unpack(&commit).await?;
            // The root could be a link of the repository's that leads anywhere.
            let folder = top.join(&self.remote.root);
            ensure!(
                folder
                    .canonicalize()
                    .ok()
                    .is_none_or(|real| top.canonicalize().is_ok_and(|top| real.starts_with(top))),
                "its root leads out of the commit {commit}"
            );
            // A branch other than the first, which is `base`, need not have it.
            ensure!(
                folder.is_dir() || !checkouts.is_empty(),
                "the commit {commit} has no folder {:?}, which is named as its root",
                self.remote.root
            );
            checkouts.push(Checkout {
                environment,
                folder,
                mountpoint: self.remote.mountpoint.clone(),
                commit,
            });
        }
        Ok(checkouts)
    }

    /// Each environment with its commit.
    async fn choose(&self) -> anyhow::Result<Vec<(Option<String>, String)>> {
        let (has_tags, allowed, denied) = match &self.remote.refs {
            GitRefs::One { name, environment } => {
                let commit = self
                    .git(&[
                        "rev-parse",
                        "--verify",
                        "--end-of-options",
                        &format!("{name}^{{commit}}"),
                    ])
                    .await;
                let commit =
                    commit.map_err(|_| anyhow!("it has no branch, tag or commit {name:?}"))?;
                return Ok(vec![(environment.clone(), commit.trim().to_owned())]);
            }
            GitRefs::All {
                has_tags,
                allowed,
                denied,
            } => (*has_tags, allowed, denied),
        };
        // A tag's own object comes first, and the commit behind it last.
        let mut list = vec![
            "for-each-ref",
            "--format=%(refname:lstrip=2) %(objectname) %(*objectname)",
            "refs/heads",
        ];
        list.extend(has_tags.then_some("refs/tags"));
        let (mut chosen, mut has_base) = (Vec::<(Option<String>, String)>::new(), false);
        for line in self.git(&list).await?.lines() {
            let (Some(name), Some(commit)) =
                (line.split(' ').next(), line.split_whitespace().last())
            else {
                continue;
            };
            has_base |= name == self.remote.base;
            // A branch that is called `base` must not pose as the one that is.
            let environment = match name {
                _ if name == self.remote.base => "base",
                "base" | "__env__" => continue,
                name => name,
            };
            let is_new = chosen
                .iter()
                .all(|(known, _)| known.as_deref() != Some(environment));
            if is_new
                && (allowed.is_empty() || is_among(allowed, environment))
                && !is_among(denied, environment)
            {
                chosen.push((Some(environment.to_owned()), commit.to_owned()));
            }
        }
        ensure!(
            has_base
                || (!allowed.is_empty() && !is_among(allowed, "base"))
                || is_among(denied, "base"),
            "it has no branch {:?}; name the branch of the environment `base` in its option `base`",
            self.remote.base
        );
        chosen.sort_by_key(|(environment, _)| environment.as_deref() != Some("base"));
        Ok(chosen)
    }

    async fn unpack(&self, commit: &str) -> anyhow::Result<PathBuf> {
        let (folder, staging) = (
            self.home.join("commits").join(commit),
            self.home.join("commits/unpacking"),
        );
        if !folder.exists() {
            drop(block_in_place(|| fs::remove_dir_all(&staging)));
            files::private_folder(&staging)?;
            drop(fs::remove_file(self.folder.join("index.lock")));
            self.git(&["read-tree", commit]).await?;
            self.git(&[
                "--work-tree",
                &staging.to_string_lossy(),
                "checkout-index",
                "--all",
                "--force",
            ])
            .await?;
            fs::rename(&staging, &folder).about("make", &folder)?;
        }
        Ok(folder)
    }

    /// The URL and the password go by the environment, which other users cannot read.
    async fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let remote = self.remote;
        let mut settings = vec![
            ("remote.origin.url", remote.url.as_str()),
            ("http.lowSpeedLimit", "1"),
            ("http.lowSpeedTime", "30"),
            ("gc.autoDetach", "false"),
        ];
        // A file's mode must not depend on the master's umask.
        let mut git = Command::new("/bin/sh");
        git.args(["-c", r#"umask 022 && exec git "$@""#, "git"])
            .args(arguments);
        git.env("GIT_DIR", &self.folder)
            .env("GIT_TERMINAL_PROMPT", "0");
        if let (Some(user), Some(password)) = (&remote.user, &remote.password) {
            settings.push(("credential.helper", r#"!printf 'username=%s\npassword=%s\n' "$BRINE_GIT_USER" "$BRINE_GIT_PASSWORD"; :"#));
            git.env("BRINE_GIT_USER", user)
                .env("BRINE_GIT_PASSWORD", password);
        }
        if std::env::var_os("GIT_SSH_COMMAND").is_none() {
            let ssh = r#"ssh -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval=10 ${BRINE_GIT_KEY:+-o IdentitiesOnly=yes -i "$BRINE_GIT_KEY"}"#;
            git.env("GIT_SSH_COMMAND", ssh)
                .env("GIT_SSH_VARIANT", "ssh");
            git.env(
                "BRINE_GIT_KEY",
                remote.private_key.clone().unwrap_or_default(),
            );
        }
        git.env("GIT_CONFIG_COUNT", settings.len().to_string());
        for (number, (key, value)) in settings.into_iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        let output = git.stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(TIME_LIMIT, output)
            .await
            .context("git took too long")??;
        let said =
            String::from_utf8_lossy(&output.stderr).replace(&remote.url, &remote.shown_url());
        ensure!(
            output.status.success(),
            "{}",
            said.trim().replace('\n', " ")
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Each of `patterns` is a name, a glob or a regular expression.
fn is_among(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| {
        let regex = || {
            Regexp::new(&format!(r"(?:{pattern})\Z"), Flags::default())?
                .matches_start(name.as_bytes())
        };
        Wildcard::new(pattern).matches(name) || regex().unwrap_or(false)
    })
}
