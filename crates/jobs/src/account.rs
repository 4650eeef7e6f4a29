//! Names one outcome for every target of a job. Times count from the job's publication.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use brine_protocol::{FleetPath, Level, Outcome, Return};

#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// The last moment at which the job may start.
    pub deadline: Duration,
    /// Until then, nothing but a completion is reported.
    pub timeout: Duration,
    /// How long a minion that was running the job may be out of sight, to change masters.
    pub grace: Duration,
    /// The longer grace that applies while a master is silent, since its minions take a while to
    /// notice and move. A minion that was sent the job counts as seen running when the account began.
    /// `None` for a read-only job, which has no late returns.
    pub failover: Option<Duration>,
}

/// What the masters knew at one time.
#[derive(Debug)]
pub struct Survey {
    /// When they were asked.
    pub at: Duration,
    pub running: HashSet<FleetPath>,
    /// The branches that are linked and have the job in hand, so that word from them will come.
    pub followed: HashSet<FleetPath>,
    /// Whether the account has been told of every delivery made before `at`. Only then does the
    /// lack of one show that a minion never got the job.
    pub knows_all_deliveries: bool,
    pub heard_every_master: bool,
}

/// The targets that have no final outcome yet.
#[derive(Debug)]
pub struct Account {
    timeouts: Timeouts,
    first_survey: Option<Duration>,
    open: BTreeMap<FleetPath, Open>,
}

#[derive(Debug, Default)]
struct Open {
    sent: bool,
    seen_running: Option<Duration>,
    /// What its branch reported when it lost sight of the minion.
    lost: Option<Outcome>,
    /// What to report in place of `Offline`, as it was withheld the job for its level.
    refusal: Option<Outcome>,
    reported: Option<Outcome>,
}

impl Account {
    pub fn new<'a>(targets: impl Iterator<Item = &'a FleetPath>, timeouts: Timeouts) -> Self {
        let open = targets.map(|id| (id.clone(), Open::default())).collect();
        Self {
            timeouts,
            open,
            first_survey: None,
        }
    }

    /// To a minion, or to a branch for all of its minions.
    pub fn sent(&mut self, to: &FleetPath) {
        self.meant_by(to).for_each(|open| open.sent = true);
    }

    /// A master has withheld the job from a minion or a branch, which `has` less than it `needs`.
    /// That is reported only where the outcome would be `Offline`, since until the deadline an
    /// upgrade lets the job through.
    pub fn outdated(&mut self, who: &FleetPath, has: Level, needs: Level) {
        let cause = if who.is_branch() {
            format!(
                "the job did not run: it needs level {needs}, and the branch {} has level {has}. \
                 Upgrade its masters, and run `brine-cluster upgrade` there",
                who.name()
            )
        } else {
            format!(
                "the job did not run: it needs level {needs}, and this minion has level {has}. \
                 Upgrade brine-minion on it"
            )
        };
        let refusal = Outcome::Returned(Return::failure(&cause, 1));
        self.meant_by(who)
            .for_each(|open| open.refusal = Some(refusal.clone()));
    }

    /// The minion itself, or all that are in the branch.
    fn meant_by<'a>(&'a mut self, path: &'a FleetPath) -> impl Iterator<Item = &'a mut Open> {
        let is_meant = move |id: &FleetPath| {
            id == path || (path.is_branch() && id.as_str().starts_with(path.as_str()))
        };
        let rest = self.open.range_mut::<FleetPath, _>(path..);
        rest.take_while(move |(id, _)| is_meant(id))
            .map(|(_, open)| open)
    }

    /// Takes the word of a minion, or of its branch. Returns the outcome to report now, if any.
    pub fn heard(&mut self, id: &FleetPath, outcome: Outcome) -> Option<Outcome> {
        if outcome.is_final() {
            return self.open.remove(id).map(|_| outcome);
        }
        self.open.get_mut(id)?.lost = Some(outcome);
        None
    }

    /// The outcomes that `survey` changes.
    pub fn review(
        &mut self,
        survey: &Survey,
        is_revoked: impl Fn(&FleetPath) -> bool,
    ) -> Vec<(FleetPath, Outcome)> {
        let Timeouts {
            deadline,
            timeout,
            grace,
            failover,
        } = self.timeouts;
        let grace = failover
            .filter(|_| !survey.heard_every_master)
            .map_or(grace, |failover| failover.max(grace));
        let first_survey = *self.first_survey.get_or_insert(survey.at);
        let mut news = Vec::new();
        self.open.retain(|id, open| {
            let is_running = survey.running.contains(id);
            if is_running {
                open.seen_running = Some(survey.at);
            }
            let branch = id.first_branch();
            let outcome = match open.seen_running {
                _ if survey.at < timeout => return true,
                _ if is_revoked(id) => Outcome::Revoked,
                _ if is_running => Outcome::Running,
                Some(seen) if survey.at < seen.saturating_add(grace) => return true,
                _ if let Some(lost) = &open.lost => lost.clone(),
                _ if survey.followed.contains(id.holder()) => {
                    open.reported
                        .take_if(|reported| *reported != Outcome::Running);
                    return true;
                }
                Some(_) => Outcome::Unreachable(branch),
                None if survey.at < deadline => return true,
                None if open.sent
                    && failover.is_some()
                    && survey.at < first_survey.saturating_add(grace) =>
                {
                    return true;
                }
                None if open.sent || !survey.knows_all_deliveries => Outcome::Unreachable(branch),
                None => open.refusal.take().unwrap_or(Outcome::Offline(branch)),
            };
            let stays_open = !outcome.is_final();
            if open.reported.as_ref() != Some(&outcome) {
                news.push((id.clone(), outcome.clone()));
                open.reported = Some(outcome);
            }
            stays_open
        });
        news
    }

    /// Whether nothing is left to wait for.
    pub fn is_settled(&self) -> bool {
        self.open
            .values()
            .all(|open| matches!(open.reported, Some(Outcome::Unreachable(_))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TIMEOUTS: Timeouts = Timeouts {
        deadline: Duration::from_secs(5),
        timeout: Duration::from_secs(5),
        grace: Duration::from_secs(3),
        failover: None,
    };

    fn id(n: usize) -> FleetPath {
        format!("m{n}").parse().unwrap()
    }

    fn survey(at: u64, running: &[usize]) -> Survey {
        let running = running.iter().copied().map(id).collect();
        Survey {
            at: Duration::from_secs(at),
            running,
            followed: HashSet::new(),
            knows_all_deliveries: true,
            heard_every_master: true,
        }
    }

    #[test]
    fn each_kind_of_silence_has_its_own_name() {
        let mut account = Account::new([id(0), id(1), id(2), id(3)].iter(), TIMEOUTS);
        account.sent(&id(1));
        let is_revoked = |minion: &FleetPath| *minion == id(3);
        assert_eq!(account.review(&survey(4, &[2]), is_revoked), []);
        let expected = [
            Outcome::Offline(None),
            Outcome::Unreachable(None),
            Outcome::Running,
            Outcome::Revoked,
        ];
        let expected: Vec<_> = (0..).map(id).zip(expected).collect();
        assert_eq!(account.review(&survey(5, &[2]), is_revoked), expected);
        assert!(!account.is_settled());
    }

    #[test]
    fn a_running_minion_may_change_masters_and_a_late_return_still_counts() {
        let mut account = Account::new([id(0)].iter(), TIMEOUTS);
        let mut review = |at, running| account.review(&survey(at, running), |_| false);
        assert_eq!(review(4, &[0]), []);
        assert_eq!(review(6, &[]), []);
        assert_eq!(review(7, &[]), [(id(0), Outcome::Unreachable(None))]);
        assert!(account.is_settled());
        assert_eq!(
            account.heard(&id(0), Outcome::Interrupted),
            Some(Outcome::Interrupted)
        );
    }

    #[test]
    fn an_account_that_begins_late_waits_for_the_minions_of_a_silent_master() {
        let mut account = Account::new(
            [id(0)].iter(),
            Timeouts {
                failover: Some(Duration::from_secs(20)),
                ..TIMEOUTS
            },
        );
        account.sent(&id(0));
        let mut review = |at| {
            account.review(
                &Survey {
                    heard_every_master: false,
                    ..survey(at, &[])
                },
                |_| false,
            )
        };
        assert_eq!(
            [review(100), review(119), review(120)],
            [vec![], vec![], vec![(id(0), Outcome::Unreachable(None))]]
        );
    }

    #[test]
    fn a_minion_is_said_to_be_outdated_only_if_it_surely_never_got_the_job() {
        let mut account = Account::new([id(0), id(1)].iter(), TIMEOUTS);
        for minion in [0, 1] {
            account.outdated(&id(minion), Level::ONE, Level::TWO);
        }
        account.sent(&id(1));
        assert_eq!(account.review(&survey(4, &[]), |_| false), []);
        let outcomes = account.review(&survey(5, &[]), |_| false);
        let [(_, Outcome::Returned(refusal)), (_, upgraded)] = &outcomes[..] else {
            panic!("{outcomes:?}");
        };
        assert!(
            refusal
                .value()
                .unwrap()
                .to_string()
                .contains("Upgrade brine-minion")
        );
        assert_eq!(
            (refusal.retcode, upgraded),
            (1, &Outcome::Unreachable(None))
        );
    }

    #[test]
    fn without_a_majority_nobody_is_called_offline() {
        let mut account = Account::new([id(0)].iter(), TIMEOUTS);
        let partial = Survey {
            knows_all_deliveries: false,
            ..survey(5, &[])
        };
        assert_eq!(
            account.review(&partial, |_| false),
            [(id(0), Outcome::Unreachable(None))]
        );
    }

    #[test]
    fn a_linked_branch_is_waited_for_and_a_cut_one_is_the_cause() {
        let [ap, eu, us] = ["ap/", "eu/", "us/"].map(|path| path.parse::<FleetPath>().unwrap());
        let targets = [&ap, &eu, &us].map(|branch| id(0).under(branch).unwrap());
        let mut account = Account::new(targets.iter(), TIMEOUTS);
        account.sent(&eu);
        account.sent(&us);
        let linked = Survey {
            followed: [us].into(),
            ..survey(6, &[])
        };
        let expected = [
            (targets[0].clone(), Outcome::Offline(Some(ap))),
            (targets[1].clone(), Outcome::Unreachable(Some(eu))),
        ];
        assert_eq!(account.review(&linked, |_| false), expected);
        assert!(!account.is_settled());

        assert_eq!(account.heard(&targets[2], Outcome::Unreachable(None)), None);
        assert_eq!(
            account.review(&linked, |_| false),
            [(targets[2].clone(), Outcome::Unreachable(None))]
        );
        assert!(account.is_settled());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_target_ends_with_exactly_one_true_outcome(
            steps in prop::collection::vec((0..3u8, 0..5usize), 0..20),
        ) {
            let targets: Vec<_> = (0..4).map(id).collect();
            let mut account = Account::new(targets.iter(), TIMEOUTS);
            let (mut named, mut got_it) = (HashMap::new(), HashSet::new());
            let last = (100, (2, 4));
            for (at, (kind, n)) in (0..).zip(steps).chain([last]) {
                let news = match kind {
                    0 => { account.sent(&id(n)); Vec::new() }
                    1 => Vec::from_iter(account.heard(&id(n), Outcome::Interrupted).map(|o| (id(n), o))),
                    _ => account.review(&survey(at, &[n]), |_| false),
                };
                got_it.insert(id(n));
                for (minion, outcome) in news {
                    prop_assert!(outcome != Outcome::Offline(None) || (at >= 5 && !got_it.contains(&minion)));
                    let before = named.insert(minion, outcome);
                    prop_assert!(matches!(before, None | Some(Outcome::Running | Outcome::Unreachable(None))));
                }
            }
            prop_assert!(account.is_settled());
            prop_assert_eq!(named.into_keys().collect::<HashSet<_>>(), targets.into_iter().collect());
        }
    }
}
