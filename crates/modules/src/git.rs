//! Git repositories, through the host's git.

mod config;
mod repository;

use brine_protocol::{Map, Value};
use serde_json::json;

pub(crate) use self::config::Config;
pub(crate) use self::repository::{Login, Repository, operand, refs_in};
use crate::archive::Items;
use crate::arguments::Parameter;
use crate::file::Absolute;
use crate::function::{Module, functions, wait};
use crate::http;
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};
use crate::signature::Reading;

pub(crate) const MODULE: Module = Module {
    name: "git",
    doc: "Git repositories, through the host's `git`, which runs as `user`. `cwd` is the repository, and\n\
          `opts` are more options for the git command.\n\n\
          `identity` is a private SSH key, or a list of them, as a path or a `salt://` URL. `https_user` and\n\
          `https_pass` reach git through its environment: they are on no command line, and are not stored in\n\
          the repository.",
    functions: &[],
    added: &[FUNCTIONS, config::FUNCTIONS],
};

functions!(
    /// Clones `url` into the folder `cwd`, or into the folder `name` in it.
    fn clone(
        job: Job,
        cwd: Absolute,
        url: String,
        name: Option<String>,
        opts: Options,
        #[keyword] user: Option<String>,
        login: Login,
    ) -> Answer<bool> {
        let mut folder = cwd.checked()?;
        folder.extend(name);
        let user = user.as_deref();
        let repository = Repository::new(&job, folder, user)?.log_in(&job, user, &login, &url)?;
        repository.clone_from(&url, &opts.0).map(|()| true)
    }

    /// Fetches from a remote. Returns those of `new branches`, `new tags`, `updated branches` and
    /// `updated tags` that there are.
    fn fetch(
        job: Job,
        cwd: Absolute,
        remote: Option<String>,
        force: bool,
        refspecs: Items,
        opts: Options,
        #[keyword] user: Option<String>,
        login: Login,
    ) -> Answer<Value> {
        let repository = connect(&job, cwd, user, &login, remote.as_deref())?;
        let before = repository.refs()?;
        let fetch = repository
            .command(["fetch"])
            .args(force.then_some("--force"));
        let fetch = fetch.args(opts.0).args(["--"]).args(remote);
        wait(fetch.args(refspecs.0).output())?;
        let mut news = json!({});
        for (name, id) in repository.refs()? {
            let old = before.get(&name);
            if old == Some(&id) || name.ends_with("^{}") || name.ends_with("/HEAD") {
                continue;
            }
            match (&name.splitn(4, '/').collect::<Vec<_>>()[..], old) {
                (["refs", "remotes", _, branch], Some(old)) => {
                    news["updated branches"][branch] =
                        json!({"old": old.get(..7), "new": id.get(..7)});
                }
                (["refs", "remotes", _, branch], None) => push(&mut news["new branches"], branch),
                (["refs", "tags", tag @ ..], Some(_)) => {
                    push(&mut news["updated tags"], &tag.join("/"))
                }
                (["refs", "tags", tag @ ..], None) => push(&mut news["new tags"], &tag.join("/")),
                _ => {}
            }
        }
        Ok(news)
    }

    /// Runs `git pull`, and returns what it prints.
    fn pull(
        job: Job,
        cwd: Absolute,
        opts: Options,
        #[keyword] user: Option<String>,
        login: Login,
    ) -> Answer<String> {
        let repository = connect(&job, cwd, user, &login, None)?;
        wait(repository.command(["pull"]).args(opts.0).output())
    }

    /// Checks out `rev`, and returns what git prints. `force` discards local changes.
    fn checkout(
        job: Job,
        cwd: Absolute,
        rev: Option<String>,
        force: bool,
        opts: Options,
        #[keyword] user: Option<String>,
    ) -> Answer<Reply> {
        if rev.is_none() && opts.0.is_empty() {
            return Err(invalid("give rev, or -b and a branch in opts"));
        }
        let checkout = open(&job, cwd, user)?.command(["checkout"]);
        let checkout = checkout.args(force.then_some("--force")).args(opts.0);
        let ended = wait(
            checkout
                .args(rev.as_deref().map(operand).transpose()?)
                .run(),
        )?;
        let said = format!("{}\n{}", ended.stderr, ended.stdout);
        Ok(Reply::new(said.trim(), ended.retcode))
    }

    /// Returns the ID of `rev`.
    fn revision(
        job: Job,
        cwd: Absolute,
        #[default("HEAD")] rev: String,
        short: bool,
        user: Option<String>,
    ) -> Answer<String> {
        let opts = Options(Vec::from_iter(short.then(|| "--short".into())));
        rev_parse(job, cwd, Some(rev), opts, user)
    }

    /// Runs `git rev-parse`, and returns what it prints.
    fn rev_parse(
        job: Job,
        cwd: Absolute,
        rev: Option<String>,
        opts: Options,
        #[keyword] user: Option<String>,
    ) -> Answer<String> {
        let parse = open(&job, cwd, user)?.command(["rev-parse"]).args(opts.0);
        wait(
            parse
                .args(rev.as_deref().map(operand).transpose()?)
                .output(),
        )
    }

    /// Returns the branch that is checked out, or `HEAD` if none is.
    fn current_branch(job: Job, cwd: Absolute, user: Option<String>) -> Answer<String> {
        Ok(open(&job, cwd, user)?.branch()?.unwrap_or("HEAD".into()))
    }

    /// Names `rev` after the nearest annotated tag, or else by its short ID.
    fn describe(
        job: Job,
        cwd: Absolute,
        #[default("HEAD")] rev: String,
        user: Option<String>,
    ) -> Answer<String> {
        open(&job, cwd, user)?.run(["describe", "--always", operand(&rev)?])
    }

    /// Returns the files that are `modified`, `new`, `deleted` or `untracked`. Any other is listed
    /// under git's letters for its status.
    fn status(job: Job, cwd: Absolute, user: Option<String>) -> Answer<Value> {
        let said = open(&job, cwd, user)?.run(["status", "-z", "--porcelain"])?;
        let mut files = json!({});
        let mut entries = said.split('\0');
        while let Some((letters, file)) = entries.next().and_then(|entry| entry.split_at_checked(3))
        {
            if letters.contains(['R', 'C']) {
                // The name that the file had before.
                entries.next();
            }
            let status = match letters.trim() {
                "M" => "modified",
                "A" => "new",
                "D" => "deleted",
                "??" => "untracked",
                other => other,
            };
            push(&mut files[status], file);
        }
        Ok(files)
    }

    /// Returns the `fetch` and `push` URLs of a remote, without their logins unless `redact_auth` is false.
    fn remote_get(
        job: Job,
        cwd: Absolute,
        #[default("origin")] remote: String,
        user: Option<String>,
        #[keyword]
        #[default("True")]
        redact_auth: bool,
    ) -> Answer<Value> {
        let repository = open(&job, cwd, user)?;
        let url = |direction| -> Answer<String> {
            let url = repository.run(["remote", "get-url", direction, "--", &remote])?;
            Ok(if redact_auth { shown(&url) } else { url })
        };
        Ok(json!({"fetch": url("--no-push")?, "push": url("--push")?}))
    }

    /// Returns the ID of each ref of a remote, or of those that match `ref`. Without `cwd`, `remote`
    /// must be a URL.
    fn ls_remote(
        job: Job,
        #[default("/")] cwd: Absolute,
        #[default("origin")] remote: String,
        r#ref: Option<String>,
        opts: Options,
        #[keyword] user: Option<String>,
        login: Login,
    ) -> Answer<Map<String, Value>> {
        let list = connect(&job, cwd, user, &login, Some(&remote))?;
        let command = list.command(["ls-remote"]).args(opts.0);
        let refs = refs_in(&wait(command.args(["--", &remote]).args(r#ref).output())?);
        Ok(refs
            .into_iter()
            .map(|(name, id)| (name, id.into()))
            .collect())
    }

    /// Returns the version of git, or with `versioninfo` the list of its parts.
    fn version(job: Job, versioninfo: bool) -> Answer<Value> {
        let said = Repository::new(&job, "/", None)?.run(["--version"])?;
        let version = said.split(' ').nth(2).unwrap_or_default();
        let part = |part: &str| part.parse::<u32>().map_or(part.into(), Value::from);
        Ok(match versioninfo {
            true => version.split('.').map(part).collect(),
            false => version.into(),
        })
    }
);

fn open(job: &Job, cwd: Absolute, user: Option<String>) -> Answer<Repository> {
    Repository::new(job, cwd.checked()?, user.as_deref())
}

/// Logs in to `remote`, which is a name or a URL, or else to the usual one.
fn connect(
    job: &Job,
    cwd: Absolute,
    user: Option<String>,
    login: &Login,
    remote: Option<&str>,
) -> Answer<Repository> {
    let repository = open(job, cwd, user.clone())?;
    let url = repository.ask(&[&["ls-remote", "--get-url", "--"], remote.as_slice()].concat())?;
    repository.log_in(job, user.as_deref(), login, &url.unwrap_or_default())
}

fn push(list: &mut Value, name: &str) {
    match list {
        Value::Array(names) => names.push(name.into()),
        _ => *list = json!([name]),
    }
}

/// A remote's URL without its secrets. The user of an SSH URL is none.
pub(crate) fn shown(url: &str) -> String {
    match url.starts_with("http") {
        true => http::shown(url),
        false => url.to_owned(),
    }
}

/// More options for git: a list, or a text that is split as a shell would.
struct Options(Vec<String>);

impl Parameter for Options {
    const EXPECTED: &'static str = "options for git, as a text or a list";
    const READING: Reading = Reading::Texts;

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::String(text) => shlex::split(&text).map(Self),
            list => Vec::from_value(list).map(Self),
        }
    }

    fn absent() -> Option<Self> {
        Some(Self(Vec::new()))
    }
}
