//! The names in `/etc/hosts`.

use std::path::PathBuf;

use brine_edits::hosts;
use brine_protocol::Value;
use serde_json::json;

use crate::config_file;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::Answer;

pub(crate) const MODULE: Module = Module {
    name: "hosts",
    doc: "The names in `/etc/hosts`, or in the file that the minion's option `hosts.file` names. Adding a\n\
          name rewrites the file with one line for each address and no empty lines, as Salt does.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Returns each address with its `aliases`, and its `comment` if it has one.
    fn list_hosts(job: Job) -> Answer<Value> {
        let describe = |host: hosts::Host<'_>| match &*host.comment {
            "" => json!({"aliases": host.aliases}),
            comment => json!({"aliases": host.aliases, "comment": comment}),
        };
        let text = read(&job)?;
        Ok(hosts::parse(&text)
            .into_iter()
            .map(|(ip, host)| (ip, describe(host)))
            .collect())
    }

    /// Returns the first address of a name, or an empty text.
    fn get_ip(job: Job, host: String) -> Answer<String> {
        let text = read(&job)?;
        let found = hosts::parse(&text)
            .into_iter()
            .find(|(_, found)| found.aliases.contains(&&*host));
        Ok(found.map_or("", |(ip, _)| ip).to_owned())
    }

    /// Returns the names of an address.
    fn get_alias(job: Job, ip: String) -> Answer<Value> {
        Ok(hosts::aliases(&read(&job)?, &ip).into())
    }

    /// Returns whether an address has a name, or each of a list of names.
    fn has_pair(job: Job, ip: String, alias: Vec<String>) -> Answer<bool> {
        let text = read(&job)?;
        let found = hosts::aliases(&text, &ip);
        Ok(!found.is_empty() && alias.iter().all(|alias| found.contains(&&**alias)))
    }

    /// Gives an address one more name.
    fn add_host(job: Job, ip: String, alias: String) -> Answer<bool> {
        edit(&job, false, |text| Ok(hosts::add(text, &ip, &alias)?)).map(|_| true)
    }

    /// Takes a name from an address.
    fn rm_host(job: Job, ip: String, alias: String) -> Answer<bool> {
        edit(&job, false, |text| Ok(hosts::remove(text, &ip, &alias))).map(|_| true)
    }

    /// Makes the words of `alias` the only names of an address. With none, removes the address.
    fn set_host(
        job: Job,
        ip: String,
        alias: String,
        #[default("")] comment: String,
    ) -> Answer<bool> {
        let aliases: Vec<_> = alias.split_whitespace().collect();
        edit(&job, false, |text| {
            Ok(hosts::set(text, &ip, &aliases, &comment)?)
        })
        .map(|_| true)
    }
);

fn path(job: &Job) -> PathBuf {
    let option = job.context.config.states.written.get("hosts.file");
    option
        .and_then(Value::as_str)
        .unwrap_or("/etc/hosts")
        .into()
}

fn read(job: &Job) -> Answer<String> {
    config_file::read(&path(job))
}

/// As [`config_file::edit`].
pub(crate) fn edit(
    job: &Job,
    is_test: bool,
    change: impl FnOnce(&str) -> Answer<String>,
) -> Answer<bool> {
    config_file::edit(&path(job), is_test, change)
}
