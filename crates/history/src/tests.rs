use std::sync::Arc;
use std::time::Duration;

use brine_protocol::Matched;
use brine_protocol::roster::{RosterEntry, RosterVersion};
use brine_protocol::{Chunk, FleetPath, Jid, JobId, Outcome, Target, TargetKind, Timestamp, codec};
use tempfile::TempDir;

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_micros(seconds * 1_000_000)
}

fn eu() -> FleetPath {
    "eu/".parse().unwrap()
}

fn open() -> (History, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (History::open(folder.path()).unwrap(), folder)
}

/// Publishes a job that may start for 10 seconds, and records a delivery.
fn publish(history: &History, seconds: i64) -> Arc<Job> {
    publish_as("root", history, seconds)
}

fn publish_as(who: &str, history: &History, seconds: i64) -> Arc<Job> {
    let job = Arc::new(Job {
        id: JobId::random(),
        jid: Jid::next(at(seconds), 0, None),
        call: Arc::default(),
        target: Target::new(TargetKind::Glob, "*"),
        matched: Matched::default(),
        slack: None,
        metadata: None,
        lineage: Default::default(),
        plan: None,
        ledger_index: 1,
        ttl: Duration::from_secs(10),
        who: who.into(),
        sudo_user: None,
        allow_stale: false,
        marked_read_only: false,
        needs: brine_protocol::Level::ONE,
        revisions: Vec::new(),
    });
    let facts = [Fact::Published(job.clone()), Fact::Sent(vec![eu()])];
    history
        .append(
            facts
                .map(|fact| (Lane::Prompt, Body::Fact(job.id, fact)))
                .into(),
            true,
            at(seconds),
        )
        .unwrap();
    job
}

fn lacking(from: &History, to: &History, lane: Option<Lane>) -> Page {
    let wanted = Wanted {
        cursors: &to.cursors(),
        except: &[],
        lane,
    };
    from.entries_after(&wanted, usize::MAX).unwrap()
}

fn copy(from: &History, to: &History) -> usize {
    let page = lacking(from, to, None);
    to.absorb(page.entries, at(0)).unwrap().len()
}

#[test]
fn a_feed_reaches_a_third_master_through_a_second_and_only_once() {
    let [(a, _a), (b, _b), (c, _c)] = [(); 3].map(|()| open());
    let job = publish(&a, 1);
    let stale = lacking(&a, &c, None);
    assert_eq!([copy(&a, &b), copy(&b, &c), copy(&a, &c)], [2, 2, 0]);
    assert_eq!(c.absorb(stale.entries, at(0)).unwrap(), []);
    assert_eq!(c.job_labelled(job.jid).unwrap(), Some((job.clone(), at(1))));

    let (page, position) = c.entries_of(job.id, 0).unwrap();
    assert_eq!(page.entries.len(), 2);
    assert_eq!(c.entries_of(job.id, position).unwrap().0.entries, []);
}

#[test]
fn a_restart_keeps_the_jobs_and_starts_another_feed() {
    let (history, folder) = open();
    let [_, recent] = [1, 20].map(|seconds| publish(&history, seconds));
    let (feed, cursors) = (history.own_feed(), history.cursors());
    drop(history);

    let history = History::open(folder.path()).unwrap();
    assert_ne!(history.own_feed(), feed);
    assert_eq!(history.cursors(), cursors);
    assert_eq!(history.startable_jobs(at(25)).unwrap(), [(recent, at(20))]);
    assert_eq!(history.startable_jobs(at(19)).unwrap(), []);
}

#[test]
fn jobs_expire_whole_by_age_and_by_size() {
    let (history, _folder) = open();
    let jobs = [1, 100, 200].map(|seconds| publish(&history, seconds));
    let kept = || {
        jobs.each_ref()
            .map(|job| history.job_labelled(job.jid).unwrap().is_some())
    };
    let keep = Duration::from_secs(150);

    history
        .expire(at(200), keep, u64::MAX, |_, _, _| Activity::Ended)
        .unwrap();
    assert_eq!(kept(), [false, true, true]);
    let entries = history.entries_of(jobs[2].id, 0).unwrap().0.entries;
    let one_job = entries
        .iter()
        .map(|entry| codec::encode(entry).len() as u64)
        .sum();
    history
        .expire(at(200), keep, one_job, |_, _, _| Activity::Ended)
        .unwrap();
    assert_eq!(kept(), [false, false, true]);

    let chunk = Chunk {
        index: 3,
        bytes: vec![7],
    };
    let facts = [Fact::Chunk(eu(), chunk.clone()), Fact::Settled(eu())];
    history
        .append(
            facts
                .map(|fact| (Lane::Bulk, Body::Fact(jobs[2].id, fact)))
                .into(),
            false,
            at(201),
        )
        .unwrap();
    assert_eq!(
        [2, 3].map(|index| history.chunk(jobs[2].id, &eu(), index).unwrap()),
        [None, Some(chunk)]
    );

    history
        .expire(at(1000), keep, u64::MAX, |_, _, _| Activity::Ended)
        .unwrap();
    assert_eq!(history.forgotten_until(), Some(at(200)));
    let keys = history
        .disk
        .scan(vec![]..vec![u8::MAX])
        .map(|row| row.unwrap().0.into_vec());
    assert_eq!(keys.collect::<Vec<_>>(), [key::FORMAT_KEY, key::HEADER]);
}

#[test]
fn a_newer_format_is_refused() {
    let (history, folder) = open();
    let format = (
        key::FORMAT_KEY.to_vec(),
        Some(codec::encode(&(key::FORMAT + 1))),
    );
    history.disk.write([format].into(), false).unwrap();
    drop(history);
    assert!(matches!(
        History::open(folder.path()),
        Err(error @ HistoryError::Format(_, 2)) if error.is_newer()
    ));
}

#[test]
fn a_settled_job_stays_settled_in_whichever_order_the_news_comes() {
    let [(a, _a), (b, _b), (c, _c)] = [(); 3].map(|()| open());
    let job = publish(&a, 1);
    b.append(
        vec![(Lane::Prompt, Body::Fact(job.id, Fact::Settled(eu())))],
        false,
        at(2),
    )
    .unwrap();
    assert_eq!(a.unsettled_jobs(&eu()).unwrap(), [job.id]);
    for (from, to) in [(&b, &c), (&a, &c), (&b, &a)] {
        copy(from, to);
        assert_eq!(to.unsettled_jobs(&eu()).unwrap(), []);
    }
}

#[test]
fn two_publications_of_a_job_read_as_the_same_one_everywhere() {
    let [(a, _a), (b, _b)] = [(); 2].map(|()| open());
    let job = publish(&a, 1);
    let again = Arc::new(Job {
        ledger_index: 2,
        ..(*job).clone()
    });
    b.append(
        vec![(Lane::Prompt, Body::Fact(job.id, Fact::Published(again)))],
        false,
        at(2),
    )
    .unwrap();
    copy(&a, &b);
    copy(&b, &a);
    assert_eq!(a.job(job.id).unwrap(), b.job(job.id).unwrap());
    assert_eq!(a.all_jobs().unwrap(), [job.id]);
}

#[test]
fn only_the_newest_note_is_kept_and_it_outlives_the_jobs_of_its_feed() {
    let [(a, _a), (b, _b), (c, _c)] = [(); 3].map(|()| open());
    let roster_entry = |count| RosterEntry {
        path: eu(),
        version: RosterVersion {
            holder_since: 1,
            count,
            writer: 0,
        },
        listing: None,
    };
    a.append(
        [1, 3]
            .map(|count| (Lane::Prompt, Body::Roster(roster_entry(count))))
            .into(),
        false,
        at(1),
    )
    .unwrap();
    b.append(
        vec![(Lane::Prompt, Body::Roster(roster_entry(2)))],
        false,
        at(1),
    )
    .unwrap();
    publish(&a, 1);
    assert_eq!([copy(&b, &a), copy(&a, &b)], [0, 3]);
    assert_eq!(a.cursors(), b.cursors());

    b.expire(at(1_000_000), Duration::ZERO, 0, |_, _, _| Activity::Ended)
        .unwrap();
    copy(&b, &c);
    assert_eq!(c.roster_entries().unwrap(), [roster_entry(3)]);
    assert_eq!(
        c.drop_roster_entries(|_, _| true).unwrap(),
        [roster_entry(3)]
    );
    assert_eq!(copy(&c, &open().0), 0);
}

#[test]
fn a_value_of_a_later_release_is_newer_and_a_damaged_one_is_not() {
    let (history, _folder) = open();
    for (value, is_newer) in [(vec![u8::MAX], true), (vec![0; 8], false)] {
        let row = (key::roster_entry(&eu()), Some(value));
        history.disk.write([row].into(), false).unwrap();
        assert_eq!(history.roster_entries().unwrap_err().is_newer(), is_newer);
    }
}

#[test]
fn a_scan_by_prefix_ends_right_after_a_prefix_of_high_bytes() {
    assert_eq!(key::after_all(b"e\x01\xff\xff"), b"e\x02");
    assert_eq!(key::after_all(b"j"), b"k");
}

#[test]
fn a_job_that_is_dropped_for_its_size_is_forgotten_past_the_time_of_its_ticket() {
    let (history, _folder) = open();
    let job = publish(&history, 100);
    history
        .expire(at(105), Duration::from_secs(3600), 0, |_, _, _| {
            Activity::Ended
        })
        .unwrap();
    assert_eq!(history.job(job.id).unwrap(), None);
    assert!((Some(at(101))..Some(at(200))).contains(&history.forgotten_until()));
}

#[test]
fn the_last_publication_is_the_latest_and_not_the_last_to_arrive() {
    let (history, _folder) = open();
    assert_eq!(history.last_published().unwrap(), None);
    for seconds in [20, 10] {
        publish(&history, seconds);
    }
    assert_eq!(history.last_published().unwrap(), Some(at(20)));
}

#[test]
fn a_lane_is_copied_apart_also_by_way_of_another_master() {
    let [(a, _a), (b, _b), (c, _c)] = [(); 3].map(|()| open());
    let large = JobId::random();
    let bulk = (Lane::Bulk, Body::Fact(large, Fact::Heard(Vec::new())));
    a.append(vec![bulk.clone(), bulk], true, at(1)).unwrap();
    let small = publish(&a, 2);
    copy(&a, &b);
    let counts = Lane::ALL.map(|lane| lacking(&b, &c, Some(lane)).entries.len());
    assert_eq!(counts, [2, 0, 2]);
    let feed = Lane::Bulk.feed(a.own_feed());
    assert_eq!(b.bulk_of(large).unwrap(), [(feed, 2)].into());
    assert_eq!(b.bulk_of(small.id).unwrap(), Cursors::new());
}

#[test]
fn a_flood_pushes_out_only_its_own_users_jobs_and_never_one_that_runs() {
    let (history, _folder) = open();
    let roots = publish(&history, 1);
    let flood: Vec<_> = (2..50)
        .map(|seconds| publish_as("monitor", &history, seconds))
        .collect();
    let is_kept = |job: &Job| history.job(job.id).unwrap().is_some();
    let runs = |job, _, _| match job == flood[0].id {
        true => Activity::Running,
        false => Activity::Ended,
    };

    let limit = history.bytes() / 5;
    history.expire(at(50), Duration::MAX, limit, runs).unwrap();
    assert!(history.bytes() <= limit);
    assert!(is_kept(&roots) && is_kept(&flood[0]) && !is_kept(&flood[1]) && is_kept(&flood[47]));

    assert!(history.overfilled_by().is_empty());

    history.expire(at(5000), Duration::ZERO, 0, runs).unwrap();
    assert_eq!(history.all_jobs().unwrap(), [flood[0].id]);
    assert_eq!(history.overfilled_by(), ["monitor"]);
}

#[test]
fn a_job_that_may_run_unseen_stays_until_its_recipients_are_done() {
    let (history, _folder) = open();
    let job = publish(&history, 1);
    let web: FleetPath = "web".parse().unwrap();
    let heard = |outcome| Fact::Heard(vec![(web.clone(), outcome)]);
    let facts = [
        Fact::Sent(vec![web.clone()]),
        Fact::Settled(eu()),
        heard(Outcome::Unreachable(None)),
        heard(Outcome::Interrupted),
    ];
    let is_kept = facts.map(|fact| {
        let entry = (Lane::Prompt, Body::Fact(job.id, fact));
        history.append(vec![entry], false, at(2)).unwrap();
        let unknown = |_, _, _| Activity::Unknown;
        history
            .expire(at(5000), Duration::ZERO, 0, unknown)
            .unwrap();
        history.job(job.id).unwrap().is_some()
    });
    assert_eq!(is_kept, [true, true, true, false]);
}

#[test]
fn a_log_that_ends_in_zeros_opens_and_one_with_damage_before_its_end_does_not() {
    for is_at_end in [true, false] {
        let (history, folder) = open();
        let jobs = [1, 2].map(|seconds| publish(&history, seconds));
        drop(history);
        let mut files = std::fs::read_dir(&folder)
            .unwrap()
            .map(|file| file.unwrap().path());
        let log = files
            .find(|file| file.extension() == Some("log".as_ref()))
            .unwrap();
        let mut bytes = std::fs::read(&log).unwrap();
        let end = bytes.len();
        bytes[end - 100..].fill(0);
        bytes[100] ^= u8::from(!is_at_end);
        std::fs::write(&log, &bytes).unwrap();

        match History::open(folder.path()) {
            Ok(history) => assert!(is_at_end && history.all_jobs().unwrap() == [jobs[0].id]),
            Err(error) => {
                assert!(!is_at_end && error.is_damage(), "{error:?}");
                assert_eq!(std::fs::read(&log).unwrap(), bytes);
            }
        }
    }
}
