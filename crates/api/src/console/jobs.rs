//! Lists, starts and controls jobs.

mod returns;
mod states;
mod watch;

use std::collections::HashSet;

use brine_client::arguments::read_words;
use brine_client::job::{ASYNC_TTL, OutcomeStream, Sender};
use brine_client::work;
use brine_http::Body;
use brine_protocol::revision::Digest;
use brine_protocol::view::{JobQuery, ViewRequest};
use brine_protocol::work::{Gates, WorkRequest};
use brine_protocol::{Call, FleetPath, Jid, Matched, Target, TargetKind, codec};
use serde::Deserialize;
use serde_json::json;

pub(super) use self::watch::watch;
use super::{Answer, ROWS, Refusal, User};

const JOBS: usize = ROWS / 2;

fn read_jid(text: &str) -> Answer<Jid> {
    text.parse().map_err(Refusal::invalid)
}

#[derive(Deserialize)]
struct Search {
    before: Option<String>,
    minion: Option<FleetPath>,
    #[serde(default)]
    text: String,
    #[serde(default)]
    records: bool,
    rows: Option<usize>,
}

pub(super) async fn list(user: User) -> Answer {
    let Search {
        before,
        minion,
        text,
        records,
        rows,
    } = user.query()?;
    let query = JobQuery {
        before: before.as_deref().map(read_jid).transpose()?,
        minion,
        text,
        only_records: records,
        rows: rows.unwrap_or(JOBS),
    };
    Ok(user
        .master("runner")?
        .view(ViewRequest::Jobs(query.into()))
        .await?
        .into())
}

#[derive(Deserialize)]
struct Named {
    /// Several have commas between them.
    jid: String,
}

/// It reads every return, so a list is shown before these counts come.
pub(super) async fn outcomes(user: User) -> Answer {
    let jids = user
        .query::<Named>()?
        .jid
        .split(',')
        .take(JOBS)
        .map(read_jid)
        .collect::<Answer<_>>()?;
    Ok(user
        .master("runner")?
        .document(WorkRequest::Outcomes(jids))
        .await?
        .into())
}

/// The targets that a cancel would be for.
pub(super) async fn unfinished(user: User) -> Answer {
    let jid = read_jid(&user.query::<Named>()?.jid)?;
    let (mut summary, _, mut stream) =
        OutcomeStream::look_up(user.master("runner")?, jid, false).await?;
    let mut finished = HashSet::new();
    while let Some(outcomes) = stream.next().await? {
        finished.extend(
            outcomes
                .into_iter()
                .filter(|(_, outcome)| outcome.is_final())
                .map(|(minion, _)| minion),
        );
    }
    summary.minions.retain(|minion| !finished.contains(minion));
    Ok(json!(summary.minions).into())
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Pause,
    Resume,
    Cancel,
    Kill,
}

#[derive(Deserialize)]
struct Control {
    jid: String,
    action: Action,
}

pub(super) async fn control(user: User, body: Body) -> Answer {
    let Control { jid, action } = user.read(body).await?;
    let jid = read_jid(&jid)?;
    let request = match action {
        Action::Pause => WorkRequest::Pause {
            jid,
            is_paused: true,
        },
        Action::Resume => WorkRequest::Pause {
            jid,
            is_paused: false,
        },
        Action::Cancel => WorkRequest::Cancel { jid, kills: false },
        Action::Kill => WorkRequest::Cancel { jid, kills: true },
    };
    work::control(user.master("runner")?, jid, request).await?;
    Ok(json!({}).into())
}

/// The fields of the form, as they were typed.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    target: String,
    /// The function and its arguments, as in a shell.
    call: String,
    batch: String,
    canaries: String,
    max_failures: String,
    /// Of the targets that the preview has shown.
    digest: String,
}

struct Order {
    target: Target,
    call: Call,
    gates: Option<Gates>,
    /// What does the same in a shell.
    command: String,
}

impl Form {
    fn read(&self) -> Result<Order, String> {
        let words = shlex::split(&self.call)
            .ok_or("the function's arguments have a quote that is not closed")?;
        let (function, arguments) = words
            .split_first()
            .ok_or("name a function, such as test.ping")?;
        let number = |name, text: &str| {
            let given = Some(text.trim()).filter(|text| !text.is_empty());
            given
                .map(|text| {
                    text.parse()
                        .ok()
                        .filter(|number| *number > 0)
                        .ok_or(format!("{name} is a number above 0"))
                })
                .transpose()
        };
        let (canaries, max_failures) = (
            number("canaries", &self.canaries)?,
            number("the limit of failures", &self.max_failures)?,
        );
        let mut line = vec!["brine".to_owned(), "--async".into()];
        let gates = match self.batch.trim() {
            _ if function.contains(',') => {
                return Err("the console runs one function at a time".into());
            }
            "" if canaries.or(max_failures).is_some() => {
                return Err("a rollout needs to know how many may run at once".into());
            }
            "" => None,
            size => {
                line.extend(["-b".into(), size.into()]);
                line.extend(
                    canaries
                        .into_iter()
                        .flat_map(|count: usize| ["--canary".into(), count.to_string()]),
                );
                line.extend(
                    max_failures
                        .into_iter()
                        .flat_map(|count| ["--max-failures".into(), count.to_string()]),
                );
                Some(Gates {
                    canaries: canaries.unwrap_or(0),
                    max_failures,
                    ..Gates::of_size(size.parse()?)
                })
            }
        };
        let target = Target::new(TargetKind::Compound, self.target.trim());
        line.push("-C".into());
        let all = || [&target.expression].into_iter().chain(&words);
        line.extend(all().any(|word| word.starts_with('-')).then(|| "--".into()));
        let command = shlex::try_join(line.iter().chain(all()).map(String::as_str))
            .map_err(|error| error.to_string())?;
        Ok(Order {
            call: read_words(function, arguments.iter().map(String::as_str), |_| false),
            target,
            gates,
            command,
        })
    }
}

/// It covers the acceptance of each key, so a host that has taken over an id changes it.
fn digest(matched: &Matched) -> String {
    Digest::of(&codec::encode(&matched.targets)).to_string()
}

pub(super) async fn preview(user: User, body: Body) -> Answer {
    let form: Form = user.read(body).await?;
    let target = Target::new(TargetKind::Compound, form.target.trim());
    let matched = Sender::new(user.master("local_async")?, None, false)
        .resolve(&target)
        .await?;
    let (command, fault) = form.read().map_or_else(
        |fault| (None, Some(fault)),
        |order| (Some(order.command), None),
    );
    let paths = Vec::from_iter(matched.targets.iter().map(|target| &target.path));
    Ok(json!({"targets": paths, "unknown": matched.unknown, "digest": digest(&matched), "command": command, "fault": fault}).into())
}

pub(super) async fn start(user: User, body: Body) -> Answer {
    let form: Form = user.read(body).await?;
    let Order {
        target,
        call,
        gates,
        ..
    } = form.read().map_err(Refusal::invalid)?;
    let master = user.master(if gates.is_some() {
        "local_batch"
    } else {
        "local_async"
    })?;
    let sender = Sender {
        ttl: ASYNC_TTL,
        ..Sender::new(master, None, false)
    };
    if digest(&sender.resolve(&target).await?) != form.digest {
        return Err(Refusal::conflict(
            "the target means other minions than the preview has shown. Nothing was sent; look at it again",
        ));
    }
    let jid = match gates {
        Some(gates) => work::start_rollout(sender, target, call, gates).await?,
        None => sender
            .publish(target, call, false)
            .await?
            .map(|(heading, _)| heading.jid),
    };
    Ok(json!({"jid": jid.ok_or_else(|| Refusal::conflict("no minion matches the target"))?.to_string()}).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(call: &str) -> Form {
        Form {
            target: " web* and G@os:Debian ".into(),
            call: call.into(),
            ..Form::default()
        }
    }

    #[test]
    fn the_form_is_read_as_the_command_that_it_shows() {
        let order = Form {
            batch: "10%".into(),
            max_failures: " 2".into(),
            ..form("test.arg 1 'a b' -x n=[2]")
        }
        .read()
        .unwrap();
        assert_eq!(
            json!([order.call.args, order.call.kwargs]),
            json!([[1, "a b", "-x"], {"n": [2]}])
        );
        let words = [
            "brine",
            "--async",
            "-b",
            "10%",
            "--max-failures",
            "2",
            "-C",
            "--",
            "web* and G@os:Debian",
            "test.arg",
            "1",
            "a b",
            "-x",
            "n=[2]",
        ];
        assert_eq!(shlex::split(&order.command).unwrap(), words);
        assert_eq!(order.gates.unwrap().max_failures, Some(2));
    }

    #[test]
    fn a_gate_is_never_passed_over() {
        for bad in [
            Form {
                canaries: "1".into(),
                ..form("f")
            },
            Form {
                batch: "x".into(),
                ..form("f")
            },
            Form {
                batch: "1".into(),
                max_failures: "0".into(),
                ..form("f")
            },
            form(""),
            form("f 'a"),
            form("f,g"),
        ] {
            assert!(bad.read().is_err());
        }
    }
}
