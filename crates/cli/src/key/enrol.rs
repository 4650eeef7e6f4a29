//! Join tokens, user data for cloud-init, seeded keys, and ephemeral minions.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use brine_client::enrol::Enroller;
use brine_daemon::console;
use brine_os::files::About;
use brine_protocol::ca::parse_ttl;
use brine_protocol::enrol::{EnrolRequest, Terms};
use brine_protocol::{MinionId, MinionPublicKey};
use clap::Args;

use super::cloud_init::UserData;
use super::globs::Globs;
use super::options::Options;

#[derive(Debug, Args)]
#[command(next_help_heading = "Tokens and added keys")]
pub(super) struct Enrolling {
    /// How many hosts the token lets in [default: 1]
    #[arg(long, value_name = "N", requires = "token", value_parser = clap::value_parser!(u32).range(1..))]
    uses: Option<u32>,
    /// How long the token lasts, such as 30m or 7d [default: 1h]
    #[arg(long, value_name = "TIME", requires = "token", value_parser = parse_ttl)]
    valid: Option<Duration>,
    /// Let the token, or --add, take an id from the key that is accepted under it
    #[arg(long, requires = "newcomer")]
    replace: bool,
    /// Delete the keys of the token's minions, or of those of --mark-ephemeral, after this absence
    #[arg(long, value_name = "TIME", requires = "transient", value_parser = parse_ttl, conflicts_with = "as_syndic")]
    ephemeral: Option<Duration>,
    #[command(flatten)]
    user_data: UserData,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action<'a> {
    NewToken(&'a Globs),
    CloudInit(&'a Globs),
    ListTokens,
    RevokeToken(&'a str),
    Add(&'a str, &'a Path),
    /// Ephemeral with `--ephemeral`, and otherwise permanent.
    Mark(&'a Globs),
    ListEphemeral,
}

pub(super) async fn run(
    master: &brine_client::Connection,
    action: Action<'_>,
    options: &Options,
) -> anyhow::Result<()> {
    let (enroller, given, style) = (
        Enroller(master, options.branch.as_ref()),
        &options.enrolling,
        options.shared.style,
    );
    let say = |sentence: String| {
        if options.quiet {
            Ok(())
        } else {
            console::print(&(sentence + "\n"))
        }
    };
    match action {
        Action::NewToken(globs) | Action::CloudInit(globs) => {
            let usual = Terms::of(globs.to_vec());
            let terms = Terms {
                uses: given.uses.unwrap_or(usual.uses),
                valid: given.valid.unwrap_or(usual.valid),
                replaces: given.replace,
                is_for_branch: options.as_syndic,
                absence: given.ephemeral,
                ..usual
            };
            let is_user_data = matches!(action, Action::CloudInit(_));
            let config = is_user_data
                .then(|| given.user_data.config(globs))
                .transpose()?;
            let (token, id) = enroller.new_token(terms).await?;
            console::note(&format!(
                "The token has the id {id}. It is shown only this once."
            ));
            match config {
                Some(config) => console::print(&given.user_data.render(config, &token)),
                None if style.is_chosen() => {
                    style.print(&serde_json::json!({"id": id, "token": *token.reveal()}))
                }
                None => console::print(&format!("{}\n", *token.reveal())),
            }
        }
        Action::ListTokens => style.print(&enroller.ask(EnrolRequest::Tokens).await?),
        Action::ListEphemeral => style.print(&enroller.ask(EnrolRequest::Ephemerals).await?),
        Action::RevokeToken(id) => {
            enroller
                .ask(EnrolRequest::RevokeToken(id.to_owned()))
                .await?;
            say(format!("The token {id} is revoked."))
        }
        Action::Add(id, file) => {
            let (id, pem) = (
                id.parse::<MinionId>()?,
                std::fs::read_to_string(file).about("read", file)?,
            );
            let key = MinionPublicKey::from_pem(pem.trim_start_matches('\u{feff}')).with_context(
                || {
                    format!(
                        "{} is not a minion's public key, as in minion.pub",
                        file.display()
                    )
                },
            )?;
            let sentence = format!("The key {} is accepted for {id}.", key.fingerprint());
            enroller
                .ask(EnrolRequest::Seed {
                    id: id.into(),
                    key,
                    replaces: given.replace,
                })
                .await?;
            say(sentence)
        }
        Action::Mark(globs) => style.print(
            &enroller
                .ask(EnrolRequest::MarkEphemeral {
                    globs: globs.to_vec(),
                    absence: given.ephemeral,
                })
                .await?,
        ),
    }
}
