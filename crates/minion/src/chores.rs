//! What a minion does by itself: `startup_states`, and keeping its part of the mine current.

use std::convert::Infallible;
use std::future::pending;

use brine_config::MinionConfig;
use brine_modules::Context;
use brine_protocol::Call;
use brine_upstream::Welcome;
use tokio::sync::watch;
use tokio::time::{Duration, sleep, timeout};

/// How soon an update of the mine is tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

/// With `salt_call_fallback` and without `native_states`, these stay the Salt minion's to do.
pub(crate) async fn run(
    context: &Context,
    config: &MinionConfig,
    mut welcomes: watch::Receiver<Option<Welcome>>,
) -> Infallible {
    let states = &config.states;
    if context.leaves_states_to_salt() || welcomes.wait_for(Option::is_some).await.is_err() {
        return pending().await;
    }
    let mine = async {
        let Some(interval) = states.mine_interval.filter(|_| !states.is_local) else {
            return pending().await;
        };
        // Pillar may name functions too. Most minions have none, and ask no master for nothing.
        let is_declared = states.written.contains_key("mine_functions");
        loop {
            let is_due = |welcome: Option<Welcome>| {
                welcome.is_some_and(|welcome| {
                    !welcome.level.is_one()
                        && (is_declared || welcome.has_revision || context.has_seen_revision())
                })
            };
            if !is_due(*welcomes.borrow_and_update()) {
                _ = timeout(interval, welcomes.changed()).await;
            } else if brine_modules::run(context, &Call::from_list("mine.update", &[]))
                .await
                .retcode
                == 0
            {
                sleep(interval).await;
            } else {
                tracing::warn!("the mine was not updated; `brine-call mine.update` shows why");
                sleep(RETRY_PAUSE.min(interval)).await;
            }
        }
    };
    let startup = async {
        if let Some(names) = &states.startup_states {
            let mut call = Call::from_list("state.apply", &[names.clone().into()]);
            call.kwargs.insert("queue".into(), true.into());
            match brine_modules::run(context, &call).await.retcode {
                0 => tracing::info!("applied the startup_states"),
                retcode => tracing::error!(
                    "the startup_states failed with retcode {retcode}; `brine-call state.apply` shows why"
                ),
            }
        }
    };
    tokio::join!(mine, startup).0
}
