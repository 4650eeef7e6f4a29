use std::fs;
use std::time::Duration;

use brine_modules::{Reply, run_job};
use brine_protocol::{Call, Value, codec};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::{LIMIT, Minion, wait_until};

const JID: &str = "20260131120000123400";

async fn start(minion: &Minion, call: Call) -> JoinHandle<Reply> {
    let context = minion.context.clone();
    let job =
        tokio::spawn(
            async move { run_job(&context, &call, JID.parse().unwrap(), Vec::new()).await },
        );
    until(async || minion.get("saltutil.running", json!([])).await != json!([])).await;
    job
}

async fn until(condition: impl AsyncFn() -> bool) {
    let met = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), met)
        .await
        .unwrap();
}

/// Starts a script that writes a pid to the file `pid` when it is ready.
async fn start_script(minion: &Minion, line: &str) -> JoinHandle<Reply> {
    let call = Call::from_list("cmd.run", &[json!(line), json!(minion.path(""))]);
    let job = start(minion, call).await;
    until(async || minion.read("pid").ends_with('\n')).await;
    job
}

async fn assert_ended(job: JoinHandle<Reply>, signal: &str, retcode: i32) {
    let reply = job.await.unwrap();
    let expected = json!(format!("ERROR: the job was ended by {signal}"));
    assert_eq!((reply.value, reply.retcode), (expected, retcode));
}

fn assert_gone(pid: &str) {
    let stat = format!("/proc/{}/stat", pid.trim());
    wait_until(|| fs::read_to_string(&stat).map_or(true, |stat| stat.contains(") Z ")));
}

async fn several(minion: &Minion, parts: &[(&str, Value)]) -> Reply {
    let part = |(name, args): &(&str, Value)| Call::from_list(name, args.as_array().unwrap());
    brine_modules::run(
        &minion.context,
        &Call::several(&Vec::from_iter(parts.iter().map(part))),
    )
    .await
}

#[tokio::test]
async fn work_inside_the_minion_is_listed_and_ended() {
    let minion = Minion::new();
    let job = start(&minion, Call::from_list("test.sleep", &[json!(600)])).await;
    let pid = std::process::id();
    let listed = json!({"jid": JID, "fun": "test.sleep", "arg": [600], "pid": pid});
    assert_eq!(minion.get("saltutil.find_job", json!([JID])).await, listed);
    assert_eq!(
        minion.get("saltutil.is_running", json!(["cmd.*"])).await,
        json!([])
    );
    minion
        .refuses(
            "saltutil.signal_job",
            json!([JID, "usr1"]),
            "runs no command",
        )
        .await;
    assert_eq!(
        minion.get("saltutil.kill_job", json!([JID])).await,
        format!("Signal 9 sent to job {JID} at pid {pid}")
    );
    assert_ended(job, "SIGKILL", -9).await;
    assert_eq!(
        minion.get("saltutil.find_job", json!([JID])).await,
        json!({})
    );
    assert_eq!(minion.get("saltutil.term_job", json!([JID])).await, "");
}

#[tokio::test]
async fn ending_a_job_ends_its_group_and_a_clean_exit_is_still_a_failure() {
    let minion = Minion::new();
    let line = "trap 'touch tidied; exit 0' TERM; sleep 600 & echo $! > pid; wait";
    let job = start_script(&minion, line).await;
    minion.get("saltutil.term_job", json!([JID])).await;
    assert_ended(job, "SIGTERM", -15).await;
    assert!(minion.path("tidied").exists());
    assert_gone(&minion.read("pid"));
}

#[tokio::test]
async fn a_child_that_ignores_the_signal_is_killed_in_the_end() {
    let minion = Minion::new();
    let line = "sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600' & wait";
    let job = start_script(&minion, line).await;
    minion.context.end_all();
    assert_ended(job, "SIGTERM", -15).await;
    assert_gone(&minion.read("pid"));
}

#[tokio::test]
async fn another_signal_is_only_passed_on() {
    let minion = Minion::new();
    let line =
        "trap 'echo got; exit 0' USR1; echo $$ > pid; while :; do sleep 0.05; done 2>/dev/null";
    let job = start_script(&minion, line).await;
    minion
        .get("saltutil.signal_job", json!([JID, "SIGUSR1"]))
        .await;
    let reply = job.await.unwrap();
    assert!(reply.value.as_str().unwrap().ends_with("got") && reply.retcode == 0);
}

#[test]
fn an_ended_or_dropped_job_frees_its_thread_and_starts_no_further_function() {
    let minion = Minion::new();
    let huge = minion.path("huge");
    fs::File::create(&huge).unwrap().set_len(1 << 40).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    runtime.block_on(async {
        let hash = Call::from_list("file.get_hash", &[json!(huge)]);
        let touch = Call::from_list("file.touch", &[json!(minion.path("next"))]);
        let job = start(&minion, Call::several(&[hash.clone(), touch])).await;
        minion.get("saltutil.term_all_jobs", json!([])).await;
        assert_ended(job, "SIGTERM", -15).await;
        start(&minion, hash).await;
        let is_open =
            |fd: fs::DirEntry| fs::read_link(fd.path()).is_ok_and(|path| path.ends_with("huge"));
        until(async || {
            fs::read_dir("/proc/self/fd")
                .unwrap()
                .flatten()
                .any(is_open)
        })
        .await;
    });
    let stopping = std::thread::spawn(move || drop(runtime));
    wait_until(|| stopping.is_finished());
    assert!(!minion.path("next").exists());
}

#[tokio::test]
async fn several_functions_all_run_and_any_failure_counts() {
    let parts = [
        ("test.ping", json!([])),
        ("cmd.run", json!(["echo a; exit 2"])),
        ("no.such", json!([])),
        ("cmd.run", json!(["echo b"])),
    ];
    let reply = several(&Minion::new(), &parts).await;
    let expected = json!({"test.ping": true, "cmd.run": "a", "no.such": "'no.such' is not available.", "cmd.run#4": "b"});
    assert_eq!((reply.value, reply.retcode), (expected, 2));
}

#[tokio::test]
async fn too_many_functions_are_refused() {
    let reply = several(&Minion::new(), &vec![("test.ping", json!([])); 65]).await;
    crate::assert_fails(
        (reply.value, reply.retcode),
        "ERROR: a job calls at most 64",
    );
}

#[tokio::test]
async fn several_large_results_fit_one_return() {
    let minion = Minion::new();
    minion.write("big", vec![0xff; LIMIT]);
    let line = json!(["head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2; exit 6"]);
    let parts = [
        ("cmd.run_stdout", line.clone()),
        ("cmd.run_all", line),
        ("file.read", json!([minion.path("big")])),
    ];
    let reply = several(&minion, &parts).await;
    assert_eq!(reply.retcode, 6);
    assert_eq!(
        reply.value["cmd.run_stdout"].as_str().unwrap().len(),
        3_000_000
    );
    assert!(
        reply.value["file.read"]
            .as_str()
            .unwrap()
            .ends_with("bytes]")
    );
    assert!((LIMIT - 8192..=LIMIT).contains(&codec::encode(&reply.value).len()));
}
