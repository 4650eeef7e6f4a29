//! `brine-ssh`: runs a function on hosts that have no minion.

mod install;
mod options;
mod targets;
mod tree;

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, bail};
use brine_client::job::{Labels, MinionResult};
use brine_config::{Loaded, SshRoster};
use brine_os::process::{StopSignals, raise_open_file_limit};
use brine_protocol::{Call, FleetPath, TargetKind, Value};
use brine_remote::message::{Request, Response, Task};
use brine_ssh::{Failure, Program, Remote};
use futures_util::{StreamExt, stream};
use serde_json::json;

use self::install::Installer;
use self::options::Options;
use self::tree::Server;
use crate::arguments::WordsOrCommand;
use crate::job::{self, Report};
use crate::{console, program};

pub fn main() -> ExitCode {
    program::command(async |options: Options| {
        let is_job = !options.preview_target;
        job::explain_target(run(options).await, is_job)
    })
}

enum Work<'a> {
    Raw(&'a str),
    Call {
        call: &'a Call,
        wipe: bool,
        tree: Option<Server>,
    },
    Install(Box<Installer>),
}

/// The programs to copy, by the roster's `remote_program`.
type Programs = HashMap<Option<PathBuf>, Program>;

async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let dir = &options.shared.config_dir.path;
    let mut style = options.shared.style;
    let target = options.target.to_target();
    let glob = (target.kind == TargetKind::Glob).then_some(&*target.expression);
    let Loaded {
        config: roster,
        warnings,
    } = SshRoster::load(dir, options.roster_file.as_deref(), &options.login(), glob)?;
    for warning in warnings {
        console::note(&format!("warning: {warning}"));
    }
    let matched = targets::resolve(&roster, &target)?;
    let ids = matched
        .targets
        .iter()
        .map(|brine_protocol::TargetRef { path: id, .. }| id.as_str());
    if options.preview_target {
        return style.print(&ids.collect()).map(|()| ExitCode::SUCCESS);
    } else if matched.targets.is_empty() && matched.unknown.is_empty() {
        return job::no_match();
    }

    let openssh = options.openssh(matched.targets.len());
    let remotes: Vec<_> = ids
        .filter_map(|id| roster.hosts.get_key_value(id))
        .map(|(id, login)| Remote::new(&openssh, id, login))
        .collect();
    let work = match &options.words {
        WordsOrCommand::Command(command) => Work::Raw(command),
        WordsOrCommand::Words(Some(call)) => {
            style = style.for_function(&call.function);
            Work::Call {
                call,
                wipe: options.wipe,
                tree: if call.may_read_revision() {
                    Server::open(dir).await?
                } else {
                    None
                },
            }
        }
        WordsOrCommand::Words(None) => Work::Install(Box::new(Installer::new(&options).await?)),
    };
    let programs = match work {
        Work::Raw(_) => Programs::new(),
        _ => load_programs(&remotes)?,
    };
    raise_open_file_limit()?;

    let mut report = Report::new(options.display, style, false);
    report.expect(remotes.len() + matched.unknown.len());
    let unknown = matched.unknown.iter();
    report.add(
        unknown.map(|id| Labels::default().missing(id, "unknown", "the roster has no such id")),
        None,
    )?;
    let mut open: BTreeMap<_, _> = remotes.iter().map(|remote| (remote.id(), remote)).collect();
    let mut stop = StopSignals::listen()?;
    let mut outcomes = stream::iter(&remotes)
        .map(async |remote| (remote, work.perform(remote, &programs).await))
        .buffer_unordered(options.max_procs.into());
    loop {
        let (remote, outcome) = tokio::select! {
            Some(next) = outcomes.next() => next,
            () = stop.received(), if !open.is_empty() => break,
            else => break,
        };
        open.remove(remote.id());
        report.add([show(remote, outcome)], None)?;
    }
    drop(outcomes);

    let cut_short = open.values().map(|remote| {
        let failure = if remote.was_sent() {
            Failure::Lost
        } else {
            Failure::NotSent
        };
        show(remote, Err(failure("brine-ssh was stopped".into()).into()))
    });
    report.add(cut_short, None)?;
    report.finish()?;
    Ok(if open.is_empty() {
        report.exit_code()
    } else {
        program::CANCELLED.into()
    })
}

fn load_programs(remotes: &[Remote<'_>]) -> anyhow::Result<Programs> {
    let mut programs = Programs::new();
    for remote in remotes {
        if let Entry::Vacant(entry) = programs.entry(remote.login().remote_program.clone()) {
            let own = || env::current_exe().map(|own| own.with_file_name("brine-remote"));
            let path = entry.key().clone().map_or_else(own, Ok)?;
            entry.insert(Program::load(&path)?);
        }
    }
    Ok(programs)
}

impl Work<'_> {
    /// A result and its retcode.
    async fn perform(
        &self,
        remote: &Remote<'_>,
        programs: &Programs,
    ) -> anyhow::Result<(Value, i32)> {
        let program = || {
            programs
                .get(&remote.login().remote_program)
                .context("there is no program for this host")
        };
        match *self {
            Self::Raw(command) => {
                let ran = remote.raw(command).await?;
                let value =
                    json!({"retcode": ran.retcode, "stdout": ran.stdout, "stderr": ran.stderr});
                Ok((value, ran.retcode))
            }
            Self::Install(ref installer) => Ok((installer.run(remote, program()?).await?, 0)),
            Self::Call {
                call,
                wipe,
                ref tree,
            } => {
                let request = Request {
                    id: remote.id().clone(),
                    options: targets::minion_options(remote.login()),
                    wipe,
                    task: Task::Call(call.clone()),
                };
                let program = program()?;
                let response = match tree.as_ref().filter(|_| program.takes_tree()) {
                    Some(tree) => {
                        remote
                            .ask_and_serve(program, &request, async |ask| {
                                tree.answer(remote.id(), ask).await
                            })
                            .await?
                    }
                    None => remote.ask(program, &request).await?,
                };
                match response {
                    Response::Returned(returned) => Ok((
                        returned.value().context("cannot read the return")?,
                        returned.retcode,
                    )),
                    Response::Failed(cause) => bail!(cause),
                    _ => bail!("the host's answer does not fit the request"),
                }
            }
        }
    }
}

fn show(remote: &Remote<'_>, outcome: anyhow::Result<(Value, i32)>) -> MinionResult {
    let minion = FleetPath::from(remote.id().clone());
    let missing = |word, meaning: String| Labels::default().missing(&minion, word, &meaning);
    let (value, retcode) = match outcome.map_err(anyhow::Error::downcast) {
        Ok(returned) => returned,
        Err(Ok(Failure::NotSent(cause))) => {
            return missing("offline", format!("it never got the job: {cause}"));
        }
        Err(Ok(Failure::Lost(cause))) => {
            return missing("unreachable", format!("it may have run the job: {cause}"));
        }
        Err(Err(error)) => (format!("ERROR: {error:#}").into(), 1),
    };
    MinionResult {
        label: minion.to_string(),
        minion,
        value,
        retcode: Ok(retcode),
    }
}
