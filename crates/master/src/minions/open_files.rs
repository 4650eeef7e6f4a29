//! Says when the limit on open files is too low for the fleet. The bus inherits that limit, and
//! takes one file for each minion.

use nix::sys::resource::{Resource, getrlimit};

use super::Minions;
use crate::cluster::ClusterView;

/// The files that a master needs for all but its minions.
const SPARE: usize = 256;

impl Minions {
    pub(crate) fn lack_of_open_files(&self) -> Option<String> {
        let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
        let minions = self.cluster.read().count_accepted();
        lack(
            limit.try_into().ok()?,
            minions,
            self.cluster.login_addresses().len(),
        )
    }
}

/// A bare majority of the masters must be able to take every minion.
fn lack(limit: usize, minions: usize, masters: usize) -> Option<String> {
    let needed = minions.div_ceil(masters / 2 + 1) + SPARE;
    (limit < needed).then(|| {
        format!(
            "the limit on open files is {limit}, and its share of {minions} minions can take \
             {needed}; raise the hard limit (systemd: LimitNOFILE), and restart this master"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_must_cover_the_loss_of_a_minority() {
        assert_eq!(lack(5256, 10_000, 3), None);
        assert!(lack(5255, 10_000, 3).unwrap().contains("can take 5256"));
        assert!(lack(10_000, 10_000, 1).is_some());
    }
}
