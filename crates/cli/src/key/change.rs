//! Accepts, rejects and deletes keys, and rotates the AES key.

use std::collections::HashSet;
use std::process::ExitCode;

use brine_client::keys::{self, Changed, Chosen};
use brine_client::{Connection, Error};
use brine_protocol::RequestId;
use brine_protocol::keys::{ImportedKey, KeyAction, KeyRef};
use brine_protocol::operator::{KeyRequest, MAX_KEYS_PER_CHANGE, Request};

use super::elsewhere;
use super::listing::Listing;
use super::options::Options;
use super::selection::{Selection, state_name};
use crate::console::{self, Answer};
use crate::output::text::harmless;

const NOT_SENT: &str = "The change was not sent, and will not take effect.";
const UNKNOWN: &str = "The change may still take effect; `brine-key --log` shows whether it did.";

pub(super) async fn run(
    master: &Connection,
    selection: &Selection,
    options: &Options,
) -> anyhow::Result<ExitCode> {
    let Selection { globs, filter } = selection;
    let listed = super::fetch(master, globs, false, options).await;
    let (_, entries) = listed.map_err(|error| error.and(NOT_SENT))?;
    let mut matching: Vec<_> = entries.into_iter().map(|entry| entry.key).collect();
    let mut missed = Vec::new();
    if !options.as_syndic {
        missed = elsewhere::missed(
            master,
            filter.action(),
            globs,
            &matching,
            options.branch.as_ref(),
        )
        .await;
        for branch in filter.take_unmeant_branches(&mut matching, |path| globs.matches(path)) {
            console::note(&match filter.action() {
                KeyAction::Accept => super::branch_hint(&branch),
                _ => format!(
                    "The branch {} is left as it is, as a minion has its name; --as-syndic means the branch.",
                    branch.name()
                ),
            });
        }
    }
    let Chosen { keys, passed_over } = filter.choose(matching);
    for id in passed_over {
        console::note(&format!(
            "The denied key of {id} is left as it is, as the key that holds the id matched too."
        ));
    }
    let code = if keys.is_empty() {
        say(&(harmless(&selection.no_match()) + "\n"), options)?;
        ExitCode::SUCCESS
    } else {
        match confirm(filter.action(), &keys, options)? {
            Answer::Yes => apply(master, filter.action(), &keys, options).await?,
            Answer::No => ExitCode::SUCCESS,
        }
    };
    missed.iter().for_each(|sentence| console::note(sentence));
    Ok(if missed.is_empty() {
        code
    } else {
        ExitCode::FAILURE
    })
}

fn confirm(action: KeyAction, keys: &[KeyRef], options: &Options) -> anyhow::Result<Answer> {
    let listing = Listing::of_change(keys).render(options.shared.style);
    let preview = format!(
        "The following keys are going to be {}:\n{listing}",
        done(action)
    );
    if options.yes {
        return say(&preview, options).map(|()| Answer::Yes);
    }
    console::print(&preview)?;
    console::confirm(if action == KeyAction::Delete {
        Answer::No
    } else {
        Answer::Yes
    })
}

/// Sends the very keys that the operator saw, so one that has changed since is refused.
async fn apply(
    master: &Connection,
    action: KeyAction,
    keys: &[KeyRef],
    options: &Options,
) -> anyhow::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    let mut unsent = keys.len();
    for chunk in keys.chunks(MAX_KEYS_PER_CHANGE) {
        unsent -= chunk.len();
        let request = options.address(KeyRequest::Change {
            request: RequestId::random(),
            action,
            keys: chunk.to_vec(),
        });
        let changed = submit(master, &request).await.inspect_err(|_| {
            if unsent > 0 {
                console::note(&format!(
                    "The last {unsent} keys were not sent, and stay as they are."
                ));
            }
        })?;
        say(&successes(action, chunk, &changed.refused), options)?;
        for (key, reason) in &changed.refused {
            console::note(&refusal(action, key, reason));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

pub(super) async fn rotate(master: &Connection, options: &Options) -> anyhow::Result<()> {
    let changed = submit(
        master,
        &options.address(KeyRequest::Rotate {
            request: RequestId::random(),
        }),
    )
    .await?;
    let epoch = changed
        .rotated
        .ok_or_else(|| Error::Unexpected.with_unknown_outcome(UNKNOWN))?;
    let style = options.shared.style;
    let report = if style.is_chosen() {
        style.render_under("aes_epoch", epoch.0.into())
    } else {
        format!("The AES key was rotated. The new epoch is {epoch}.\n")
    };
    say(&report, options)
}

/// Records keys with these states, and returns those that the ledger refuses.
pub(crate) async fn import(
    master: &Connection,
    keys: Vec<ImportedKey>,
) -> anyhow::Result<Vec<(KeyRef, String)>> {
    let request = KeyRequest::Import {
        request: RequestId::random(),
        keys,
    };
    let request = Request::Keys {
        branch: None,
        request,
    };
    Ok(submit(master, &request).await?.refused)
}

/// Each error says whether the change may still take effect. The master's own say so already.
async fn submit(master: &Connection, request: &Request) -> Result<Changed, Error> {
    keys::change(master, request)
        .await
        .map_err(|error| match error {
            Error::Unavailable(_) => error.and(NOT_SENT),
            _ => error.if_unanswered(UNKNOWN),
        })
}

fn say(text: &str, options: &Options) -> anyhow::Result<()> {
    if options.quiet {
        Ok(())
    } else {
        console::print(text)
    }
}

fn successes(action: KeyAction, sent: &[KeyRef], refused: &[(KeyRef, String)]) -> String {
    let refused: HashSet<_> = refused
        .iter()
        .map(|(key, _)| (&key.id, key.state))
        .collect();
    let changed = sent
        .iter()
        .filter(|key| !refused.contains(&(&key.id, key.state)));
    changed
        .map(|key| {
            format!(
                "Key for {} {} {}.\n",
                if key.id.is_branch() {
                    "branch"
                } else {
                    "minion"
                },
                key.id.name(),
                done(action)
            )
        })
        .collect()
}

fn refusal(action: KeyAction, key: &KeyRef, reason: &str) -> String {
    let state = state_name(key.state);
    let id = &key.id;
    format!("The {state} key of {id} was not {}: {reason}", done(action))
}

fn done(action: KeyAction) -> &'static str {
    match action {
        KeyAction::Accept => "accepted",
        KeyAction::Reject => "rejected",
        KeyAction::Delete => "deleted",
    }
}

#[cfg(test)]
mod tests {
    use brine_protocol::keys::KeyState::{Accepted, Denied, Pending};

    use super::*;
    use crate::key::selection::tests::key;

    #[test]
    fn a_refused_key_is_not_reported_as_changed() {
        let sent = [key("a", Accepted), key("a", Denied), key("b", Pending)];
        let refused = [&sent[1], &sent[2]].map(|key| (key.clone(), "it changed".to_owned()));
        assert_eq!(
            successes(KeyAction::Reject, &sent, &refused),
            "Key for minion a rejected.\n"
        );
        assert_eq!(
            refusal(KeyAction::Reject, &sent[2], "it changed"),
            "The unaccepted key of b was not rejected: it changed"
        );
    }
}
