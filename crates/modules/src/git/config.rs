//! Git's settings.

use brine_protocol::Value;

use super::{Repository, operand};
use crate::archive::Items;
use crate::file::Absolute;
use crate::function::functions;
use crate::job::Job;
use crate::reply::{Answer, invalid};

functions!(
    /// Returns the value of a setting, or `None`. With `all`, returns the list of its values. It
    /// is that of the repository `cwd`, or with `global` that of the user.
    fn config_get(
        job: Job,
        key: String,
        cwd: Option<Absolute>,
        user: Option<String>,
        #[keyword] global: bool,
        #[keyword] all: bool,
    ) -> Answer<Value> {
        Ok(match Config::new(&job, cwd, user, global)?.get(&key)? {
            values if all && !values.is_empty() => values.into(),
            mut values => values.pop().into(),
        })
    }

    /// Gives a setting one `value`, or the several of `multivar`, and returns its values. With
    /// `add`, it keeps those that it had.
    fn config_set(
        job: Job,
        key: String,
        value: Option<String>,
        multivar: Items,
        cwd: Option<Absolute>,
        user: Option<String>,
        #[keyword] global: bool,
        #[keyword] add: bool,
    ) -> Answer<Vec<String>> {
        let config = Config::new(&job, cwd, user, global)?;
        config.set(&key, &Config::values(value, multivar)?, add)?;
        config.get(&key)
    }

    /// Removes a setting, or its value that matches `value_regex`. It fails if there is none, or if
    /// there are several and `all` is not set.
    fn config_unset(
        job: Job,
        key: String,
        value_regex: Option<String>,
        cwd: Option<Absolute>,
        user: Option<String>,
        #[keyword] global: bool,
        #[keyword] all: bool,
    ) -> Answer<bool> {
        let config = Config::new(&job, cwd, user, global)?;
        config
            .unset(&key, value_regex.as_deref(), all)
            .map(|()| true)
    }
);

/// The settings of one repository, or of one user.
pub(crate) struct Config {
    repository: Repository,
    scope: &'static str,
}

impl Config {
    pub(crate) fn new(
        job: &Job,
        folder: Option<Absolute>,
        user: Option<String>,
        is_global: bool,
    ) -> Answer<Self> {
        let (folder, scope) = match folder {
            _ if is_global => ("/".into(), "--global"),
            Some(folder) => (folder.checked()?, "--local"),
            None => return Err(invalid("name a repository, or set global to True")),
        };
        let repository = Repository::new(job, folder, user.as_deref())?;
        Ok(Self { repository, scope })
    }

    pub(crate) fn values(value: Option<String>, Items(several): Items) -> Answer<Vec<String>> {
        match (value, several.is_empty()) {
            (Some(value), true) => Ok(vec![value]),
            (None, false) => Ok(several),
            _ => Err(invalid("give either value or multivar")),
        }
    }

    fn read(&self, args: &[&str]) -> Answer<Vec<String>> {
        let args = [&["config", self.scope, "--null"], args].concat();
        let said = self.repository.ask(&args)?.unwrap_or_default();
        Ok(said.split_terminator('\0').map(str::to_owned).collect())
    }

    pub(crate) fn get(&self, key: &str) -> Answer<Vec<String>> {
        self.read(&["--get-all", "--", key])
    }

    /// Each key and value that match the two regular expressions.
    pub(crate) fn find(&self, key: &str, value: Option<&str>) -> Answer<Vec<(String, String)>> {
        let found = self.read(&[&["--get-regexp", "--", key], value.as_slice()].concat())?;
        let pair = |entry: &String| {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, ""));
            (key.to_owned(), value.to_owned())
        };
        Ok(found.iter().map(pair).collect())
    }

    pub(crate) fn set(&self, key: &str, values: &[String], keeps_others: bool) -> Answer<()> {
        for (place, value) in values.iter().enumerate() {
            let adds = keeps_others || place > 0;
            let action = if adds { "--add" } else { "--replace-all" };
            self.repository
                .run(["config", self.scope, action, "--", operand(key)?, value])?;
        }
        Ok(())
    }

    pub(crate) fn unset(&self, key: &str, value: Option<&str>, all: bool) -> Answer<()> {
        let action = if all { "--unset-all" } else { "--unset" };
        let args = ["config", self.scope, action, "--", key];
        self.repository.run(args.into_iter().chain(value)).map(drop)
    }
}
