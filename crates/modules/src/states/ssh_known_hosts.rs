//! States of known hosts.

use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;
use crate::ssh::known::{Host, Hostname, Trust, describe, known_file};

pub(super) const MODULE: Module = Module {
    name: "ssh_known_hosts",
    doc: "The hosts that SSH knows: for `user`, or without one in `/etc/ssh/ssh_known_hosts`. `config` is\n\
          as for [the functions of `ssh`](functions.md#ssh).",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// The host `name` is known by `key`, whose type is `enc`. Without `key` the host is asked, and
    /// only the key with `fingerprint` is stored; that is in hex with colons, or `SHA256:...` as
    /// `ssh-keygen -l` prints it. With neither, the first answer is trusted, and is never replaced.
    fn present(step: Step, name: Hostname, user: Option<String>, trust: Trust) -> Answer<Outcome> {
        let (file, config) = known_file(user.as_deref(), trust.config.as_deref())?;
        let (old, is_known) = trust.look(&step, &name, &file)?;
        let host = &name.0;
        if is_known {
            return Ok(Outcome::done(format!("{host} already exists in {config}")));
        }
        if step.is_test() {
            let verb = if old.is_empty() {
                "added to"
            } else {
                "updated in"
            };
            return Ok(Outcome::pending(format!(
                "Key for {host} is set to be {verb} {config}"
            )));
        }
        let new = trust.store(&step, &name, &file)?;
        let [old, new] =
            [old, new].map(|entries| describe(&step, &entries, trust.fingerprint_hash_type));
        let outcome = Outcome::done(format!("{host}'s key(s) saved to {config}"));
        Ok(outcome.with("old", old).with("new", new))
    }

    /// No entry names the host.
    fn absent(
        step: Step,
        name: Hostname,
        user: Option<String>,
        config: Option<String>,
        port: Option<u32>,
    ) -> Answer<Outcome> {
        let (file, config) = known_file(user.as_deref(), config.as_deref())?;
        let old = Host::new(&name, port).forget(&file, step.is_test())?;
        let host = &name.0;
        Ok(if old.is_empty() {
            Outcome::done("Host is already absent")
        } else if step.is_test() {
            Outcome::pending(format!("Key for {host} is set to be removed from {config}"))
        } else {
            Outcome::done(format!("Key for {host} was removed from {config}"))
                .with("old", describe(&step, &old, None))
                .with("new", ())
        })
    }
);
