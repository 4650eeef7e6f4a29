//! The daemon that links a cluster to the tier above.
//!
//! It logs in above with its cluster's key, and then passes messages between that master and the
//! one beside it, one at a time. It stores nothing, so any of a branch's syndics can die at any
//! moment: jobs and returns are in the histories of the two clusters.

mod lower;
mod pipe;

use std::convert::Infallible;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use brine_config::{Loaded, LogLevel, MasterConfig, SyndicConfig};
use brine_os::log::{self, Repeats};
use brine_os::process::{self, StopSignals};
use brine_protocol::FleetPath;
use brine_protocol::MinionKey;
use brine_upstream::{Admission, Conversation, Dialer, Settings, Trust};
use tokio::time::sleep;

use self::lower::Lower;
use self::pipe::Ended;
use crate::lower::Credentials;

/// There are few syndics, so they can ask more often than minions do.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

const LOWER_RETRY: Duration = Duration::from_millis(200);

/// Runs until it is told to stop.
pub fn run(config_dir: &Path, log_level: Option<LogLevel>) -> anyhow::Result<ExitCode> {
    let Loaded { config, warnings } = MasterConfig::load(config_dir)?;
    let Some(syndic) = &config.syndic else {
        bail!(
            "{} does not set `syndic_master`, the masters of the tier above",
            config_dir.join("master").display()
        );
    };
    let daemon = &config.daemon;
    let log_file = log::open(&syndic.log_file)?;
    process::settle(daemon.user.as_deref(), &[&daemon.cachedir])?;
    log::start(daemon, log_level, log_file, &warnings);

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        log::on_hang_up(|| ())?;
        let mut stop = StopSignals::listen()?;
        tokio::select! {
            never = serve(&config, syndic) => match never {},
            () = stop.received() => Ok(ExitCode::SUCCESS),
        }
    })
}

async fn serve(config: &MasterConfig, syndic: &SyndicConfig) -> Infallible {
    let lower = Lower::new(config);
    let credentials = async || {
        let mut repeats = Repeats::default();
        loop {
            match lower.credentials().await {
                Ok(credentials) => break settings(config, syndic, credentials),
                Err(error) if repeats.is_new(&format!("{error:#}")) => {
                    tracing::warn!("waiting for the master beside this syndic: {error:#}")
                }
                Err(_) => {}
            }
            sleep(LOWER_RETRY).await;
        }
    };
    let mut dialer = Dialer::new(credentials().await);

    let mut next = None;
    loop {
        let Some(conversation) = next.take() else {
            // Another syndic may have pinned the cluster above meanwhile.
            dialer.settings = credentials().await;
            next = dialer.reach().await;
            continue;
        };
        let at = conversation.address();
        match attend(&mut dialer, conversation, &lower, syndic).await {
            Ok(Ended::Moved(to)) => {
                tracing::warn!(
                    "the master at {at} has no quorum or is draining; moving to {}",
                    to.address()
                );
                next = Some(*to);
                continue;
            }
            Ok(Ended::Refused(cause)) => {
                dialer.report(format!("the master at {at} says: {}", cause.escape_debug()))
            }
            Err(error) => {
                dialer.report(format!("the link to {at} is down: {error:#}"));
                dialer.avoid(at);
            }
        }
        dialer.pause().await;
    }
}

fn settings(config: &MasterConfig, syndic: &SyndicConfig, credentials: Credentials) -> Settings {
    let Credentials {
        key,
        pem,
        succession,
        pin,
        pins,
    } = credentials;
    let first = syndic
        .join_token
        .as_ref()
        .filter(|_| pin.is_none())
        .map(|token| token.cluster);
    Settings {
        id: FleetPath::of_branch(&syndic.id),
        key,
        renewed: Arc::new(move || {
            succession
                .clone()
                .and_then(|word| Some((MinionKey::from_pem(&pem.0).ok()?, word)))
        }),
        join_token: syndic.join_token.clone(),
        trust: Trust::Given {
            pin,
            pins,
            finger: syndic.finger.or(first),
        },
        masters: syndic.masters.clone(),
        publish_port: None,
        masters_file: Some(config.upper_masters_file()),
        longest_pause: LONGEST_PAUSE,
        rejected_retry: true,
    }
}

async fn attend(
    dialer: &mut Dialer,
    conversation: Conversation,
    lower: &Lower,
    syndic: &SyndicConfig,
) -> anyhow::Result<Ended> {
    let (at, key) = (conversation.address(), conversation.cluster_key());
    if !matches!(&dialer.settings.trust, Trust::Given { pin: Some(pin), pins, .. } if *pin == key || pins.live.contains(&key))
    {
        let pin = lower
            .pin(key, syndic.finger.is_some())
            .await
            .context("cannot pin the cluster above")?;
        dialer.settings.trust = Trust::Given {
            pin,
            pins: Default::default(),
            finger: syndic.finger,
        };
        ensure!(
            pin == Some(key),
            "another syndic of this branch has pinned another cluster"
        );
    }
    let Admission::Link(upper) = dialer.wait_for_admission(conversation).await? else {
        bail!("the master took this syndic for a minion");
    };
    let lower = lower.link(syndic.manage_keys).await?;
    let (ended, was_up) = pipe::run(*upper, lower, dialer, at).await;
    if was_up {
        dialer.succeeded();
    }
    ended
}
