//! Who publishes a job, and whether they may.

use brine_access::Rights;
use brine_protocol::access::{Denial, Identity, Realm};
use brine_protocol::roster::Listing;
use brine_protocol::{Call, FleetPath, TargetRef};

pub trait Publisher: Send + Sync + 'static {
    fn identity(&self) -> &Identity;

    fn rights(&self) -> &Rights;

    /// Logs the refusal, and returns it.
    fn deny(&self, why: &str) -> Denial;

    /// As jobs and the ledger record it.
    fn name(&self) -> String {
        self.identity().to_string()
    }

    /// Whether this is root, or the master's own user.
    fn is_owner(&self) -> bool {
        self.identity().realm == Realm::Owner
    }

    fn check_call(&self, call: &Call) -> Result<(), Denial> {
        if self.rights().may_call(call) {
            Ok(())
        } else if self.rights().is_empty() {
            Err(self.deny("no grant allows this user anything"))
        } else {
            Err(self.deny(&format!(
                "no grant allows {} with these arguments",
                call.function
            )))
        }
    }

    /// Allows all targets or none. The refusal names no minion, as the operator may not know of them.
    fn check_targets(
        &self,
        call: Option<&Call>,
        targets: &[TargetRef],
        roster: &[(FleetPath, Listing)],
    ) -> Result<(), Denial> {
        call.map_or(Ok(()), |call| self.check_call(call))?;
        match self.rights().beyond(call, targets, roster).len() {
            0 => Ok(()),
            count => Err(self.deny(&format!(
                "no grant allows {} on {count} of the {} minions that match; nothing was sent",
                call.map_or("any function", |call| &call.function),
                targets.len()
            ))),
        }
    }
}
