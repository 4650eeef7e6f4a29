//! The Git repositories of `gitfs_remotes` and of `ext_pillar`.

use std::fmt;
use std::path::PathBuf;

use brine_protocol::{Map, Value};

use crate::read::Reading;

/// What Salt takes beside a remote, and what changes nothing here.
const NEEDLESS: [&str; 4] = ["name", "update_interval", "pubkey", "insecure_auth"];

/// The options that stand beside a remote, or for all with `gitfs_` or `git_pillar_` before them.
const SETTINGS: [&str; 12] = [
    "all_saltenvs",
    "base",
    "branch",
    "env",
    "mountpoint",
    "password",
    "privkey",
    "ref_types",
    "root",
    "saltenv_blacklist",
    "saltenv_whitelist",
    "user",
];

#[derive(Clone, PartialEq)]
pub struct GitRemote {
    /// It may hold a password.
    pub url: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub private_key: Option<PathBuf>,
    /// The branch or tag that is the environment `base`.
    pub base: String,
    pub refs: GitRefs,
    /// The folder of the repository that is served, and where it appears.
    pub root: String,
    pub mountpoint: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum GitRefs {
    /// Each is the environment of its name. The lists hold names, globs or regular expressions.
    All {
        has_tags: bool,
        allowed: Vec<String>,
        denied: Vec<String>,
    },
    /// One branch, tag or commit, for that environment or else for all.
    One {
        name: String,
        environment: Option<String>,
    },
}

impl fmt::Debug for GitRemote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown_url())
    }
}

impl GitRemote {
    /// Without any user and password.
    pub fn shown_url(&self) -> String {
        match (self.url.split_once("://"), self.url.rsplit_once('@')) {
            (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
            _ => self.url.clone(),
        }
    }
}

/// Reads a list of remotes. `prefix` is `gitfs` or `git_pillar`, and `written` holds every option.
pub(crate) fn remotes(
    list: &Value,
    prefix: &str,
    written: &Map<String, Value>,
) -> Reading<Vec<GitRemote>> {
    let list = list.as_array().ok_or("expected a list of repositories")?;
    list.iter()
        .map(|item| remote(item, prefix, written))
        .collect()
}

fn remote(item: &Value, prefix: &str, written: &Map<String, Value>) -> Reading<GitRemote> {
    const SHAPE: &str = "expected a URL, perhaps with a colon and a list of options";
    let (line, own) = match item {
        Value::String(line) => (line, &[][..]),
        Value::Object(pair) if pair.len() == 1 => {
            let (line, own) = pair.iter().next().ok_or(SHAPE)?;
            (line, &own.as_array().ok_or(SHAPE)?[..])
        }
        _ => return Err(SHAPE.into()),
    };
    let mut settings = Map::new();
    for pair in own {
        settings.extend(pair.as_object().ok_or(SHAPE)?.clone());
    }
    let is_known =
        |name: &&String| SETTINGS.contains(&name.as_str()) || NEEDLESS.contains(&name.as_str());
    if let Some(name) = settings.keys().find(|name| !is_known(name)) {
        return Err(format!(
            "Brine does not have the option {name:?} of a repository"
        ));
    }
    let get = |name: &str| {
        settings
            .get(name)
            .or_else(|| written.get(&format!("{prefix}_{name}")))
    };
    let text = |name| get(name).and_then(word);
    let words = |name| {
        Vec::from_iter(get(name).into_iter().flat_map(|value| match value {
            Value::Array(items) => items.iter().filter_map(word).collect(),
            one => Vec::from_iter(word(one)),
        }))
    };
    let folder = |name| {
        let path = text(name).unwrap_or_default();
        let path = path.trim_start_matches("salt://").trim_matches('/');
        match path.split('/').any(|part| part == ".." || part == ".") {
            true => Err(format!("{name} must not hold `.` or `..`")),
            false => Ok(path.to_owned()),
        }
    };

    let base = text("base").unwrap_or("master".into());
    let (allowed, denied) = (words("saltenv_whitelist"), words("saltenv_blacklist"));
    let has_tags = match words("ref_types") {
        kinds if kinds.is_empty() => !allowed.is_empty(),
        kinds => kinds.iter().any(|kind| kind == "tag"),
    };
    let all = GitRefs::All {
        has_tags,
        allowed,
        denied,
    };
    let (url, refs) = if prefix == "gitfs" {
        let one = text("all_saltenvs").map(|name| GitRefs::One {
            name,
            environment: None,
        });
        (line.as_str(), one.unwrap_or(all))
    } else {
        let (name, url) = match line.split_once(' ') {
            Some((name, url)) => (name.to_owned(), url),
            None => (text("branch").unwrap_or("master".into()), line.as_str()),
        };
        let usual = if name == base {
            "base".into()
        } else {
            name.clone()
        };
        let environment = Some(text("env").unwrap_or(usual));
        (
            url,
            if name == "__env__" {
                all
            } else {
                GitRefs::One { name, environment }
            },
        )
    };
    Ok(GitRemote {
        url: url.trim().to_owned(),
        user: text("user"),
        password: text("password"),
        private_key: text("privkey").map(PathBuf::from),
        base,
        refs,
        root: folder("root")?,
        mountpoint: folder("mountpoint")?,
    })
}

/// `None` if it is empty, or no scalar.
fn word(value: &Value) -> Option<String> {
    value
        .as_str()
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}
