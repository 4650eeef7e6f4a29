//! A branch's part in rotations of a root key: it follows the identity of the tier above, and after one of its own replaces its key there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use brine_ledger::Action;
use brine_ledger::root::Step;
use brine_protocol::branch::UplinkKey;
use brine_protocol::enrol::Succession;
use brine_protocol::files::{Answer, Ask};
use brine_protocol::{MinionKey, RequestId};

use super::Automation;
use crate::cluster::root::Use;
use crate::revisions::open_branch_key;

const ASK_EVERY: Duration = Duration::from_secs(2);

impl Automation {
    pub(super) async fn tend_branch_keys(self: Arc<Self>) -> anyhow::Result<Infallible> {
        let (cluster, above) = (&self.cluster, &self.revisions.above);
        loop {
            tokio::time::sleep(ASK_EVERY).await;
            if above.options().is_none() {
                continue;
            }
            let (rotation, sealed) = {
                let ledger = cluster.read();
                (ledger.rotation().clone(), ledger.uplink_key().cloned())
            };
            // An answer also shows that the tier above has recorded this key, and can record the next.
            let Ok(Answer::Identities(live)) = above
                .ask(&Ask::Identities(rotation.uplink_pins.live.get(1).copied()))
                .await
            else {
                continue;
            };
            let step = match sealed {
                _ if !live.is_empty() && live != rotation.uplink_pins.live => {
                    Step::UplinkPinsLearnt(live.into_iter().take(2).collect())
                }
                Some(sealed) if rotation.is_uplink_key_stale => {
                    let new = tokio::task::spawn_blocking(|| {
                        MinionKey::generate(*MinionKey::BITS.start())
                    })
                    .await??;
                    let succession =
                        Succession::new(&open_branch_key(cluster, &sealed)?, new.public())?;
                    Step::UplinkKeyReplaced(
                        UplinkKey(new.to_pem()?).seal(&cluster.root.key(Use::Ledger)),
                        succession,
                    )
                }
                _ => continue,
            };
            cluster
                .propose(
                    RequestId::random(),
                    "syndic_master",
                    Action::Root {
                        step: step.into(),
                        since: rotation.since,
                    },
                )
                .await?;
        }
    }
}
