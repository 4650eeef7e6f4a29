mod fanout;
mod standby;

use brine_jobs::Fact;
use brine_jobs::{Matcher, Roster};
use brine_ledger::{Action, Command, Origin, PolicyDecision};
use brine_protocol::keys::{KeyAction, KeyRef, KeyState};
use brine_protocol::session::Up;
use brine_protocol::{
    Call, Completion, Epoch, Jid, KdfSalt, MinionPublicKey, RequestId, Secret, Target, TargetKind,
};

use super::*;

fn id(name: &str) -> FleetPath {
    name.parse().unwrap()
}

fn key() -> Fingerprint {
    MinionPublicKey::from_der(vec![1]).fingerprint()
}

fn aes_key(ledger: &Ledger) -> AesKey {
    AesKey {
        identities: Vec::new(),
        epoch: ledger.epoch(),
        key: Secret::random(),
    }
}

/// A dispatcher with its ledger, its clock, and the minions' ends of their sessions.
struct Bench {
    state: DispatchState,
    ledger: Ledger,
    now: Timestamp,
    sessions: HashMap<SessionId, (&'static str, Session)>,
}

impl Bench {
    fn with(minions: &[&'static str]) -> Self {
        let ledger = Ledger::default();
        let state = DispatchState::new(aes_key(&ledger), Duration::from_secs(5));
        let mut bench = Self {
            state,
            ledger,
            now: Timestamp::from_micros(0),
            sessions: HashMap::new(),
        };
        for name in minions {
            bench.accept(name);
            bench.follow_ledger();
            bench.attach(name);
        }
        bench.effects();
        bench
    }

    fn commit(&mut self, action: Action) {
        let origin = Origin {
            request: RequestId::random(),
            at: self.now,
            who: String::new(),
            master: String::new(),
        };
        let record = self
            .ledger
            .decide(&Command {
                origin,
                salt: KdfSalt::random(),
                action,
            })
            .unwrap();
        self.ledger.apply(self.ledger.index() + 1, &record);
    }

    fn accept(&mut self, name: &str) {
        let key = MinionPublicKey::from_der(vec![1]);
        self.commit(Action::Request {
            id: id(name),
            key,
            verdict: PolicyDecision::Accept,
        });
    }

    fn delete(&mut self, name: &str) {
        let fingerprint = key();
        let keys = vec![KeyRef {
            id: id(name),
            state: KeyState::Accepted,
            fingerprint,
        }];
        self.commit(Action::Change {
            action: KeyAction::Delete,
            keys,
        });
    }

    fn follow_ledger(&mut self) -> Vec<FleetPath> {
        self.state
            .follow_ledger(&self.ledger, || aes_key(&self.ledger), self.now)
    }

    fn attach(&mut self, name: &'static str) {
        self.attach_at(name, Level::HIGHEST);
    }

    fn attach_at(&mut self, name: &'static str, level: Level) {
        let since = self
            .ledger
            .keys()
            .find(|(held, _)| held.as_str() == name)
            .unwrap()
            .1
            .since;
        let session = Session::new(SessionId::random(), Secret::random(), level);
        let login = Login {
            minion: id(name),
            key: key(),
            instance: 0,
            level,
        };
        let epoch = self
            .state
            .invite(login, since, session.clone(), self.now)
            .0
            .epoch;
        self.sessions.retain(|_, (held, _)| *held != name);
        self.sessions.insert(session.id(), (name, session));
        self.beat(name, epoch);
    }

    fn beat(&mut self, name: &str, epoch: Epoch) {
        self.say(
            name,
            &Up::Heartbeat {
                sent: Duration::ZERO,
                epoch,
                open: Vec::new(),
                grains: None,
            },
        );
    }

    fn say(&mut self, name: &str, message: &Up) {
        let (_, session) = self
            .sessions
            .values()
            .find(|(held, _)| *held == name)
            .unwrap();
        self.state.receive(
            session.id(),
            &session.seal_up(message),
            &RosterView {
                roster: &Roster::default(),
                revision: 0,
            },
            self.now,
        );
    }

    /// Publishes a job with a ttl of ten seconds.
    fn publish(&mut self, glob: &str, function: &str) -> JobId {
        self.publish_with(glob, function, |_| {})
    }

    fn publish_with(&mut self, glob: &str, function: &str, change: fn(&mut Job)) -> JobId {
        let target = Target::new(TargetKind::Glob, glob);
        let mut job = Job {
            id: JobId::random(),
            jid: Jid::next(self.now, 0, None),
            call: Arc::new(Call {
                function: function.into(),
                args: vec!["large enough for a broadcast ".repeat(20).into()],
                ..Call::default()
            }),
            matched: Matcher::new(&target, &Default::default())
                .unwrap()
                .resolve(&Roster::default().whole(self.ledger.accepted())),
            target,
            slack: None,
            metadata: None,
            lineage: Default::default(),
            plan: None,
            ledger_index: self.ledger.index(),
            ttl: Duration::from_secs(10),
            who: String::new(),
            sudo_user: None,
            allow_stale: false,
            marked_read_only: false,
            needs: Level::ONE,
            revisions: Vec::new(),
        };
        change(&mut job);
        let id = job.id;
        self.state.learn(Arc::new(job), self.now, self.now);
        id
    }

    /// Lets a majority store what is pending, and returns it.
    fn store(&mut self) -> Vec<Fact> {
        let Some(batch) = self.state.take_batch() else {
            return Vec::new();
        };
        for followup in batch.followups {
            self.state.follow_up(followup, self.now);
        }
        batch.facts.into_iter().map(|(_, fact)| fact).collect()
    }

    fn pass(&mut self, seconds: u64) {
        self.now = self.now.plus(Duration::from_secs(seconds));
        self.state.tick(self.now);
    }

    /// All but the pulses, in words.
    fn effects(&mut self) -> Vec<String> {
        let describe = |effect| match effect {
            Effect::Search(_) => Some("search".to_owned()),
            Effect::Mark(mark) => Some(format!("mark {mark}")),
            Effect::Broadcast(_, key) => Some(format!("broadcast in epoch {}", key.epoch)),
            Effect::Send(session, message) => {
                let to = self
                    .sessions
                    .get(&session.id())
                    .map_or("an old session", |(name, _)| name);
                match message {
                    Down::Pulse(_) | Down::Masters(_) | Down::SendGrains => None,
                    Down::Standby(_) => Some(format!("standby to {to}")),
                    Down::Probe => Some(format!("probe to {to}")),
                    Down::ChunkStored(_, index) => Some(format!("chunk {index} stored to {to}")),
                    Down::AesKey(key) => Some(format!("key {} to {to}", key.epoch)),
                    Down::Credit => Some(format!("credit to {to}")),
                    Down::Job(_) => Some(format!("job to {to}")),
                    Down::Part(_) => Some(format!("part to {to}")),
                    Down::PartHeard(_) => Some(format!("part heard to {to}")),
                    Down::Stored(_) => Some(format!("stored to {to}")),
                    Down::Dismissed(why) => Some(format!("{why:?} to {to}")),
                }
            }
        };
        std::iter::from_fn(|| self.state.next_effect())
            .filter_map(describe)
            .collect()
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_job_with_side_effects_is_recorded_before_it_is_sent_and_before_it_is_confirmed() {
    let mut bench = Bench::with(&["a", "b"]);
    let job = bench.publish("a", "cmd.run");
    assert_eq!(bench.effects(), NOTHING);
    assert_eq!(bench.store(), [Fact::Sent(vec![id("a")])]);
    assert_eq!(bench.effects(), ["job to a"]);

    for _ in 0..2 {
        bench.say("a", &Up::Completed(job, Completion::Interrupted));
    }
    assert_eq!(bench.effects(), NOTHING);
    assert_eq!(
        bench.store(),
        [Fact::Heard(vec![(id("a"), Completion::Interrupted.into())])]
    );
    assert_eq!(bench.effects(), ["stored to a"]);
}

#[test]
fn a_job_is_sent_again_until_it_is_answered_or_its_deadline_passes() {
    let mut bench = Bench::with(&["a", "b"]);
    let job = bench.publish("*", "cmd.run");
    bench.store();
    assert_eq!(bench.effects(), ["broadcast in epoch 0"]);
    bench.say("a", &Up::Started(job));
    assert_eq!(bench.state.running(job), [id("a")]);
    bench.pass(1);
    assert_eq!(bench.effects(), ["job to b"]);
    bench.attach("a");
    assert_eq!(
        bench.effects(),
        ["Superseded to an old session", "job to a"]
    );
    bench.pass(9);
    assert_eq!(bench.effects(), NOTHING);
}

#[test]
fn a_small_job_for_all_goes_to_each_and_needs_no_aes_key() {
    let mut bench = Bench::with(&["a", "b", "c"]);
    bench.delete("c");
    bench.follow_ledger();
    bench.publish_with("*", "test.ping", |job| {
        Arc::make_mut(&mut job.call).args.clear()
    });
    assert_eq!(bench.effects(), ["Revoked to c", "job to a", "job to b"]);
}

#[test]
fn a_burst_of_rotations_sends_the_last_key_to_those_who_remain() {
    let mut bench = Bench::with(&["a", "b", "c"]);
    for name in ["b", "c"] {
        bench.delete(name);
        assert_eq!(bench.follow_ledger(), [id(name)]);
    }
    bench.publish("*", "test.ping");
    assert_eq!(bench.ledger.epoch(), Epoch(2));
    assert_eq!(
        bench.effects(),
        [
            "Revoked to b",
            "Revoked to c",
            "key 2 to a",
            "broadcast in epoch 2"
        ]
    );
}

#[test]
fn a_master_that_lags_holds_a_job_until_it_knows_of_the_delete_before_it() {
    let mut bench = Bench::with(&["a", "b"]);
    bench.delete("b");
    bench.publish("*", "test.ping");
    assert_eq!(bench.effects(), NOTHING);
    bench.follow_ledger();
    assert_eq!(
        bench.effects(),
        ["Revoked to b", "key 1 to a", "broadcast in epoch 1"]
    );
}

#[test]
fn a_key_that_is_accepted_again_neither_gets_nor_answers_an_earlier_job() {
    let mut bench = Bench::with(&["a", "b"]);
    let job = bench.publish("*", "cmd.run");
    bench.delete("b");
    bench.accept("b");
    bench.follow_ledger();
    bench.effects();
    bench.attach("b");
    bench.store();
    assert_eq!(bench.effects(), ["job to a"]);
    bench.say("b", &Up::Completed(job, Completion::Interrupted));
    assert_eq!(bench.store(), []);
}

#[test]
fn a_completion_of_an_unknown_job_is_released_only_once_a_majority_lacks_the_job() {
    let (mut bench, job) = (Bench::with(&["a"]), JobId::random());
    for (finding, expected) in [
        (Finding::NoMajority, "search"),
        (Finding::Expired, "search"),
        (Finding::Expired, "stored to a"),
    ] {
        bench.say("a", &Up::Completed(job, Completion::Interrupted));
        assert_eq!(bench.effects(), [expected]);
        bench.state.searched(job, finding, bench.now);
    }
}

#[test]
fn a_silent_minion_is_dropped() {
    let mut bench = Bench::with(&["a"]);
    bench.pass(20);
    assert_eq!(bench.state.attached(), 1);
    bench.pass(1);
    assert_eq!(
        (bench.effects(), bench.state.attached()),
        (vec!["Lost to a".to_owned()], 0)
    );
}

#[test]
fn a_resting_minion_is_woken_by_unfitness_and_kept_for_as_long_as_it_may_stay() {
    let mut bench = Bench::with(&[]);
    bench.accept("a");
    bench.follow_ledger();
    bench.state.rest = Duration::from_secs(20);
    bench.attach("a");
    [false, false]
        .into_iter()
        .for_each(|is_fit| bench.state.set_fitness(is_fit));
    assert_eq!(bench.effects(), ["probe to a"]);
    // The answer to this grants no rest, and may be lost.
    bench.beat("a", Epoch(0));
    bench.pass(35);
    assert_eq!(bench.state.attached(), 1);
    bench.pass(1);
    assert_eq!(bench.effects(), ["Lost to a"]);
}

#[test]
fn a_read_only_job_goes_out_again_if_its_return_found_no_room() {
    let mut bench = Bench::with(&["a", "b"]);
    let job = bench.publish("*", "test.ping");
    let large = brine_protocol::Return::new(&"x".repeat(64 << 20).into(), 0, usize::MAX);
    let delivery = &bench.state.deliveries[&job];
    bench
        .state
        .pending
        .completed(delivery, id("b"), brine_protocol::Outcome::Returned(large));
    ["a", "b"]
        .into_iter()
        .for_each(|name| bench.say(name, &Up::Started(job)));
    bench.say("a", &Up::Completed(job, Completion::Interrupted));
    bench.effects();
    bench.pass(1);
    assert_eq!(bench.effects(), ["job to a"]);
}

#[test]
fn a_chunk_is_stored_once_and_confirmed_only_then() {
    let mut bench = Bench::with(&["a"]);
    let job = bench.publish("a", "cmd.run");
    bench.store();
    bench.effects();
    let chunk = |index, bytes| {
        Up::Chunk(
            job,
            brine_protocol::Chunk {
                index,
                bytes: vec![0; bytes],
            },
        )
    };
    let whole = brine_protocol::CHUNK_BYTES;
    for message in [
        chunk(0, whole),
        chunk(0, whole),
        chunk(1, 1),
        chunk(u32::MAX, whole),
    ] {
        bench.say("a", &message);
    }
    assert!(bench.effects().is_empty());
    assert_eq!(bench.store().len(), 1);
    bench.say("a", &chunk(0, whole));
    assert_eq!(bench.effects(), ["chunk 0 stored to a"; 2]);
    assert!(bench.store().is_empty());
}

#[test]
fn answers_put_a_resend_off_but_never_beyond_half_the_ttl() {
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "silent"];
    let mut bench = Bench::with(&names);
    let job = bench.publish("*", "cmd.run");
    bench.store();
    bench.effects();
    for (index, name) in names[..10].iter().enumerate() {
        assert_eq!(bench.effects(), NOTHING, "after {index} answers");
        bench.now = bench.now.plus(Duration::from_millis(500));
        bench.say(name, &Up::Started(job));
        bench.state.tick(bench.now);
    }
    assert_eq!(bench.effects(), ["job to silent"]);
}

#[test]
fn a_minion_that_completed_elsewhere_is_not_sent_the_job_when_it_moves_here() {
    let mut bench = Bench::with(&[]);
    ["done", "due"]
        .into_iter()
        .for_each(|name| bench.accept(name));
    bench.follow_ledger();
    let job = bench.publish("d*", "test.ping");
    bench.state.heard(job, vec![id("done")]);
    ["done", "due"]
        .into_iter()
        .for_each(|name| bench.attach(name));
    assert_eq!(bench.effects(), ["job to due"]);
}

#[test]
fn large_jobs_and_large_returns_take_turns() {
    let names: Vec<&str> = (0..20).map(|n| &*format!("m{n}").leak()).collect();
    let mut bench = Bench::with(&names);
    let small = bench.publish("*", "test.echo");
    let job = Job {
        id: JobId::random(),
        call: Arc::new(Call::from_list("test.echo", &["x".repeat(1 << 20).into()])),
        ..(*bench.state.deliveries[&small].job).clone()
    };
    let large = job.id;
    bench.effects();
    bench.state.learn(Arc::new(job), bench.now, bench.now);
    let admitted = |bench: &mut Bench| {
        bench.state.admit_bulk(bench.now);
        let mut effects = bench.effects();
        effects.dedup();
        effects
    };
    assert!(
        admitted(&mut bench)
            .iter()
            .all(|effect| effect.starts_with("probe"))
    );
    names[15..]
        .iter()
        .for_each(|name| bench.beat(name, Epoch(0)));
    let first = admitted(&mut bench);
    assert_eq!(first[0], "part to m15", "silent minions take no place");
    assert_eq!(first.len(), 4);
    bench.say(
        first[0].strip_prefix("part to ").unwrap(),
        &Up::Started(large),
    );
    assert_eq!(admitted(&mut bench).len(), 1);

    for name in &names {
        bench.say(name, &Up::WantsCredit(2 << 20));
    }
    assert_eq!(admitted(&mut bench).len(), 2);
    bench.say("m0", &Up::WantsCredit(0));
    assert_eq!(admitted(&mut bench), ["credit to m2"]);
}

#[test]
fn large_arguments_are_let_go_once_every_target_has_completed() {
    let mut bench = Bench::with(&["a", "b"]);
    let small = bench.publish("*", "cmd.run");
    let call = Arc::new(Call::from_list("cmd.run", &["x".repeat(1 << 20).into()]));
    let job = Job {
        id: JobId::random(),
        call: call.clone(),
        ..(*bench.state.deliveries[&small].job).clone()
    };
    let large = job.id;
    bench.state.learn(Arc::new(job), bench.now, bench.now);
    for (minion, holders) in [("a", 2), ("b", 1)] {
        bench.state.heard(large, vec![id(minion)]);
        bench.pass(0);
        assert_eq!(Arc::strong_count(&call), holders);
    }
}

#[test]
fn a_large_job_counts_against_its_user_for_as_long_as_a_branch_may_need_it() {
    let mut bench = Bench::with(&["a"]);
    let jobs = Vec::from_iter((0..250).map(|_| {
        bench.publish_with("*", "cmd.run", |job| {
            job.call = Arc::new(Call::from_list("cmd.run", &["x".repeat(1 << 20).into()]));
            job.matched.targets[0].path = id("eu/a");
        })
    }));
    bench.pass(1);
    let excess = |bench: &Bench, who| bench.state.excess_of(who, false, bench.now);
    assert_eq!(excess(&bench, ""), Some(Excess::OfUser));
    assert_eq!(excess(&bench, "other"), None);
    for job in jobs {
        bench.state.heard(job, vec![id("eu/a")]);
    }
    assert_eq!(excess(&bench, ""), None);
}

#[test]
fn a_job_is_withheld_from_a_minion_below_its_level_until_that_is_upgraded() {
    let mut bench = Bench::with(&["new", "old"]);
    bench.attach_at("old", Level::ONE);
    bench.effects();
    bench.publish_with("*", "cmd.run", |job| job.needs = Level::TWO);
    assert_eq!(
        bench.store(),
        [
            Fact::Outdated(vec![(id("old"), Level::ONE)]),
            Fact::Sent(vec![id("new")])
        ]
    );
    assert_eq!(
        bench.effects(),
        ["job to new"],
        "a broadcast would reach both"
    );

    bench.attach_at("new", Level::ONE);
    bench.attach("old");
    assert_eq!(bench.store(), [Fact::Sent(vec![id("old")])]);
    bench.pass(1);
    let mut jobs = bench.effects();
    jobs.retain(|effect| effect.starts_with("job"));
    assert_eq!(jobs, ["job to old"; 2]);
}

#[test]
fn a_minion_that_keeps_the_return_of_a_read_only_job_is_told_to_let_it_go() {
    let mut bench = Bench::with(&["old"]);
    let job = bench.publish_with("old", "file.stats", |job| job.marked_read_only = true);
    assert_eq!(bench.effects(), ["job to old"]);
    bench.say("old", &Up::Completed(job, Completion::Interrupted));
    assert_eq!(bench.store().len(), 2);
    assert_eq!(bench.effects(), NOTHING);
    bench.say("old", &Up::Completed(job, Completion::Interrupted));
    assert_eq!(bench.effects(), ["stored to old"]);
    assert_eq!(bench.store(), []);
}

#[test]
fn a_second_publication_reaches_a_minion_that_was_accepted_after_the_first() {
    let mut bench = Bench::with(&["b"]);
    let same_job = |job: &mut Job| job.id = JobId([1; 16]);
    bench.publish_with("?", "cmd.run", same_job);
    assert_eq!(bench.store(), [Fact::Sent(vec![id("b")])]);
    bench.accept("a");
    bench.follow_ledger();
    bench.attach("a");
    assert_eq!(bench.store(), []);
    bench.publish_with("?", "cmd.run", same_job);
    assert_eq!(bench.store(), [Fact::Sent(vec![id("a")])]);
}
