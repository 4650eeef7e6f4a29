//! Replaces the minion's key once it has reached `key_max_age`.

use std::convert::Infallible;
use std::time::Duration;

use brine_config::MinionConfig;
use brine_modules::Context;
use brine_os::files;
use brine_os::minion_key::PRIVATE_FILE;
use brine_protocol::Call;
use tokio::time::sleep;

const LONGEST_PAUSE: Duration = Duration::from_hours(1);

pub(crate) async fn run(context: &Context, config: &MinionConfig) -> Infallible {
    let Some(limit) = config.key_max_age.filter(|_| config.key_file.is_none()) else {
        return std::future::pending().await;
    };
    let age = || files::age(&config.daemon.pki_dir.join(PRIVATE_FILE));
    loop {
        // The lot keeps hosts that were made together from all asking at once.
        sleep(
            (limit / 10)
                .min(LONGEST_PAUSE)
                .mul_f64(rand::random_range(0.5..1.5)),
        )
        .await;
        if age() >= Some(limit) {
            match Box::pin(brine_modules::run(
                context,
                &Call::from_list("key.renew", &[]),
            ))
            .await
            {
                reply if reply.retcode == 0 => {
                    tracing::info!("this minion's key is now {}", reply.value)
                }
                reply => tracing::warn!("the key is past key_max_age, and stays: {}", reply.value),
            }
        }
    }
}
