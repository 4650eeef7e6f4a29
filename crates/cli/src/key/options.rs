//! The command line of `brine-key`.

use std::path::{Path, PathBuf};

use brine_client::keys::EVERY_STATE;
use brine_protocol::keys::{KeyAction, KeyState};
use brine_protocol::operator::{KeyRequest, Request};
use brine_protocol::{FleetPath, MinionKey, PathError, Timestamp};
use clap::{ArgGroup, Args, Parser};

use super::globs::Globs;
use super::listing::Detail;
use super::selection::{Include, Selection};
use crate::program::Shared;

/// Shows and changes the keys of minions. A GLOB may be several, with commas between them
#[derive(Debug, Parser)]
#[command(name = "brine-key")]
#[command(group = ArgGroup::new("deletion").args(["delete", "delete_all"]))]
#[command(group = ArgGroup::new("token").args(["new_token", "cloud_init"]))]
#[command(group = ArgGroup::new("newcomer").args(["new_token", "cloud_init", "add"]))]
#[command(group = ArgGroup::new("transient").args(["new_token", "cloud_init", "mark_ephemeral"]))]
pub(super) struct Options {
    /// Do not ask before a change
    #[arg(short, long)]
    pub(super) yes: bool,
    /// Print nothing of a change but its question and its errors
    #[arg(short, long)]
    pub(super) quiet: bool,
    /// Read without a quorum, from what this master knows
    #[arg(long, conflicts_with_all = ["accept", "accept_all", "reject", "reject_all", "deletion", "rotate"])]
    pub(super) allow_stale: bool,
    /// Show the keys as they were at this time, such as '2026-01-31 12:00' (UTC) or '2h ago'
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = ["accept", "accept_all", "reject", "reject_all", "deletion", "rotate", "log", "gen_keys"])]
    pub(super) at: Option<Timestamp>,
    /// Mean the keys of branches. Only with this does -a accept one
    #[arg(long, conflicts_with = "accept_all")]
    pub(super) as_syndic: bool,
    /// Work on the keys of a lower cluster, such as eu or eu/rack7
    #[arg(long, value_name = "PATH", value_parser = branch, conflicts_with = "gen_keys")]
    pub(super) branch: Option<FleetPath>,
    #[command(flatten)]
    include: Include,
    /// Where --gen-keys puts the pair
    #[arg(long, value_name = "DIR", default_value = ".")]
    gen_keys_dir: PathBuf,
    /// The size of the key that --gen-keys makes
    #[arg(long, value_name = "BITS", default_value_t = *MinionKey::BITS.start(), value_parser = key_size)]
    keysize: usize,
    #[command(flatten)]
    pub(super) shared: Shared,
    #[command(flatten)]
    actions: Actions,
    #[command(flatten)]
    pub(super) enrolling: super::enrol::Enrolling,
}

#[derive(Debug, Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Actions")]
struct Actions {
    /// List the keys in one state: accepted, denied, unaccepted (or pre), rejected, or all
    #[arg(short, long, value_name = "STATE", value_parser = states)]
    list: Option<&'static [KeyState]>,
    /// List all keys; this is the default
    #[arg(short = 'L', long = "list-all")]
    _list_all: bool,
    /// Accept the unaccepted keys that match
    #[arg(short, long, value_name = "GLOB")]
    accept: Option<Globs>,
    /// Accept all unaccepted keys
    #[arg(short = 'A', long)]
    accept_all: bool,
    /// Reject the unaccepted keys that match
    #[arg(short, long, value_name = "GLOB")]
    reject: Option<Globs>,
    /// Reject all unaccepted keys
    #[arg(short = 'R', long)]
    reject_all: bool,
    /// Delete the keys that match
    #[arg(short, long, value_name = "GLOB")]
    delete: Option<Globs>,
    /// Delete all keys
    #[arg(short = 'D', long)]
    delete_all: bool,
    /// Print the fingerprints of the keys that match
    #[arg(short, long, value_name = "GLOB")]
    finger: Option<Globs>,
    /// Print all fingerprints, and the cluster's as master.pub
    #[arg(short = 'F', long)]
    finger_all: bool,
    /// Print the public keys that match
    #[arg(short, long, value_name = "GLOB")]
    print: Option<Globs>,
    /// Print all public keys
    #[arg(short = 'P', long)]
    print_all: bool,
    /// Show the ledger's events, or those of the minions that match
    #[arg(long, value_name = "GLOB")]
    log: Option<Option<Globs>>,
    /// Rotate the cluster's AES key
    #[arg(long)]
    rotate: bool,
    /// Write all keys into DIR, in the folders of a Salt master
    #[arg(long, value_name = "DIR", conflicts_with = "as_syndic")]
    export: Option<PathBuf>,
    /// Make a minion's key pair, NAME.pem and NAME.pub
    #[arg(long, value_name = "NAME", value_parser = file_name)]
    gen_keys: Option<String>,
    /// Print a join token, with which hosts whose ids match are accepted at their first login
    #[arg(long, value_name = "GLOB")]
    new_token: Option<Globs>,
    /// Make such a token, and print user data with which cloud-init installs and enrols a minion
    #[arg(
        long,
        value_name = "GLOB",
        requires = "master",
        conflicts_with = "as_syndic"
    )]
    cloud_init: Option<Globs>,
    /// List the tokens that can still be used
    #[arg(long)]
    list_tokens: bool,
    /// Revoke the token with this id
    #[arg(long, value_name = "ID")]
    revoke_token: Option<String>,
    /// Accept the public key in FILE, before its minion has offered it
    #[arg(long, num_args = 2, value_names = ["ID", "FILE"], action = clap::ArgAction::Set)]
    add: Vec<String>,
    /// Mark the accepted minions that match as ephemeral
    #[arg(long, value_name = "GLOB", requires = "ephemeral")]
    mark_ephemeral: Option<Globs>,
    /// Take that mark away
    #[arg(long, value_name = "GLOB")]
    mark_permanent: Option<Globs>,
    /// List the ephemeral minions, each with its absence in seconds
    #[arg(long)]
    list_ephemeral: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    List(&'static [KeyState]),
    Show(Detail, Globs),
    Change(Selection),
    Log(Option<&'a Globs>),
    Rotate,
    Export(&'a Path),
    Enrol(super::enrol::Action<'a>),
    Generate {
        name: &'a str,
        folder: &'a Path,
        bits: usize,
    },
}

impl Actions {
    fn enrolment(&self) -> Option<super::enrol::Action<'_>> {
        use super::enrol::Action::*;
        let add = self
            .add
            .split_first()
            .and_then(|(id, rest)| Some(Add(id, Path::new(rest.first()?))));
        let mark = self
            .mark_ephemeral
            .as_ref()
            .or(self.mark_permanent.as_ref());
        [
            self.new_token.as_ref().map(NewToken),
            self.cloud_init.as_ref().map(CloudInit),
            self.list_tokens.then_some(ListTokens),
            self.revoke_token.as_deref().map(RevokeToken),
            add,
            mark.map(Mark),
            self.list_ephemeral.then_some(ListEphemeral),
        ]
        .into_iter()
        .flatten()
        .next()
    }
}

impl Options {
    pub(super) fn address(&self, request: KeyRequest) -> Request {
        Request::Keys {
            branch: self.branch.clone(),
            request,
        }
    }

    pub(super) fn action(&self) -> Action<'_> {
        let given = &self.actions;
        let either =
            |some: &Option<Globs>, all: bool| some.clone().or_else(|| all.then(Globs::all));
        let change = |action, globs| Action::Change(Selection::new(action, globs, self.include));
        if let Some(globs) = either(&given.accept, given.accept_all) {
            change(KeyAction::Accept, globs)
        } else if let Some(globs) = either(&given.reject, given.reject_all) {
            change(KeyAction::Reject, globs)
        } else if let Some(globs) = either(&given.delete, given.delete_all) {
            change(KeyAction::Delete, globs)
        } else if let Some(globs) = either(&given.finger, given.finger_all) {
            Action::Show(Detail::Fingerprint, globs)
        } else if let Some(globs) = either(&given.print, given.print_all) {
            Action::Show(Detail::PublicKey, globs)
        } else if let Some(globs) = &given.log {
            Action::Log(globs.as_ref())
        } else if let Some(action) = given.enrolment() {
            Action::Enrol(action)
        } else if given.rotate {
            Action::Rotate
        } else if let Some(folder) = &given.export {
            Action::Export(folder)
        } else if let Some(name) = &given.gen_keys {
            Action::Generate {
                name,
                folder: &self.gen_keys_dir,
                bits: self.keysize,
            }
        } else {
            Action::List(given.list.unwrap_or(EVERY_STATE))
        }
    }
}

/// As in Salt, only the start of the word counts.
fn states(word: &str) -> Result<&'static [KeyState], &'static str> {
    match word.as_bytes() {
        [b'a', b'c', b'c', ..] => Ok(&[KeyState::Accepted]),
        [b'd', b'e', b'n', ..] => Ok(&[KeyState::Denied]),
        [b'u', b'n', ..] | [b'p', b'r', b'e', ..] => Ok(&[KeyState::Pending]),
        [b'r', b'e', b'j', ..] => Ok(&[KeyState::Rejected]),
        [b'a', b'l', b'l', ..] => Ok(EVERY_STATE),
        _ => Err("expected accepted, denied, unaccepted, rejected or all"),
    }
}

fn branch(path: &str) -> Result<FleetPath, PathError> {
    format!("{}/", path.trim_matches('/')).parse()
}

/// The log shows whole seconds, so a whole second means its end.
fn time(text: &str) -> Result<Timestamp, String> {
    let time = brine_client::moment::parse(text)?;
    Ok(Timestamp::from_micros(
        time.as_microsecond()
            + if time.subsec_microsecond() == 0 {
                999_999
            } else {
                0
            },
    ))
}

fn key_size(text: &str) -> Result<usize, String> {
    let (least, most) = MinionKey::BITS.into_inner();
    let bits = text
        .parse()
        .ok()
        .filter(|bits| MinionKey::BITS.contains(bits));
    bits.ok_or_else(|| format!("expected {least} to {most}"))
}

fn file_name(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.contains('/') {
        return Err("expected a name without a folder, which --gen-keys-dir gives");
    }
    Ok(name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(format!("brine-key {line}").split_whitespace())
    }

    #[test]
    fn flags_name_their_actions() {
        let web = "web*".parse::<Globs>().unwrap();
        let delete_all = Selection::new(KeyAction::Delete, Globs::all(), Include::default());
        for (line, expected) in [
            ("", Action::List(EVERY_STATE)),
            ("-l un", Action::List(&[KeyState::Pending])),
            ("--list=pre", Action::List(&[KeyState::Pending])),
            ("-l accepted", Action::List(&[KeyState::Accepted])),
            ("-yD", Action::Change(delete_all)),
            ("-f web*", Action::Show(Detail::Fingerprint, web.clone())),
            (
                "-P --allow-stale",
                Action::Show(Detail::PublicKey, Globs::all()),
            ),
            ("--log -c conf", Action::Log(None)),
            ("--log web*", Action::Log(Some(&web))),
            (
                "--gen-keys a",
                Action::Generate {
                    name: "a",
                    folder: Path::new("."),
                    bits: 2048,
                },
            ),
        ] {
            assert_eq!(parse(line).unwrap().action(), expected, "{line}");
        }
    }

    #[test]
    fn contradictions_are_refused() {
        let flags = [
            "-A -D",
            "-L -d a",
            "-A --only-denied",
            "--only-denied",
            "-D --allow-stale",
        ];
        let values = [
            "-l nope",
            "--delete=",
            "--gen-keys a/b",
            "--gen-keys a --keysize 1024",
        ];
        for line in flags.into_iter().chain(values) {
            assert!(parse(line).is_err(), "{line}");
        }
        assert!(parse("-d a --only-denied").is_ok());
    }
}
