//! Every error says by its `kind` whether the request may be sent again.

use std::process::Stdio;

use brine_lab::wait_until;
use serde_json::{Value, json};

use super::Site;
use crate::Result;

const PING: &str = "client=local&tgt=web1&fun=test.ping";

fn status_and_kind(body: &Value) -> Value {
    json!([body["status"], body["kind"]])
}

#[test]
fn a_refusal_has_a_kind_and_says_whether_anything_ran_before_it() -> Result {
    let site = Site::start(1, "", &["web1"])?;
    let ann = site.log_in("ann")?;
    let bob = site.log_in("bob")?;
    let large = format!("username={}", "x".repeat(17 << 10));
    let forbidden = "client=local&tgt=web1&fun=cmd.run&arg=true";
    for (token, path, body, expected) in [
        ("", "/", Some(PING), json!([401, "denied"])),
        (&bob, "/", Some(forbidden), json!([401, "denied"])),
        (&ann, "/", Some("{"), json!([400, "invalid"])),
        (
            &ann,
            "/",
            Some("client=local&tgt=[&fun=x"),
            json!([400, "invalid"]),
        ),
        (
            &ann,
            "/",
            Some("client=runner&fun=jobs.active&x=1"),
            json!([400, "invalid"]),
        ),
        (&ann, "/nowhere", None, json!([404, "not_found"])),
        (
            &ann,
            "/jobs/20200101000000000000",
            None,
            json!([404, "not_found"]),
        ),
        ("", "/login", Some(&large), json!([413, "limit"])),
    ] {
        let reply = site.call(0, token, path, body)?;
        assert_eq!(status_and_kind(&reply.json()), expected, "{}", reply.body);
        assert_eq!(expected[0], reply.status);
    }

    let second_is_forbidden = r#"[{"client": "local", "tgt": "web1", "fun": "test.ping"},
        {"client": "local", "tgt": "web1", "fun": "cmd.run", "arg": ["true"]}]"#;
    let partial = site.call(0, &bob, "/", Some(second_is_forbidden))?.json();
    assert_eq!(status_and_kind(&partial), json!([401, "partial"]));
    assert_eq!(partial["return"], json!([{"web1": true}]));

    let mut guesses = (0..100).map(|_| site.try_login("file", "bob", "wrong"));
    let throttled = guesses.find(|reply| !matches!(reply, Ok(reply) if reply.status == 401));
    let throttled = throttled.ok_or("no login was throttled")??.json();
    assert_eq!(status_and_kind(&throttled), json!([429, "limit"]));
    Ok(())
}

#[test]
fn losing_the_masters_is_an_unknown_outcome_then_unavailable_then_no_quorum() -> Result {
    let mut site = Site::start(3, "", &["web1"])?;
    let token = site.log_in("ann")?;
    // The job lasts for as long as its own file does.
    let file = site.lab.file("running");
    let script = format!(
        "touch {0}; while [ -e {0} ]; do sleep 0.1; done",
        file.display()
    );
    let job = json!({"client": "local", "tgt": "web1", "fun": "cmd.run", "arg": [script]});
    let mut caller = site.command(0, &token, "/", Some(&job.to_string()));
    let caller = caller.arg("-s").stdout(Stdio::piped()).spawn()?;
    wait_until("the job to start", || file.exists())?;
    for master in site.lab.masters.iter_mut().rev() {
        master.kill();
    }
    let lost: Value = serde_json::from_slice(&caller.wait_with_output()?.stdout)?;
    std::fs::remove_file(&file)?;
    assert_eq!(
        status_and_kind(&lost),
        json!([503, "outcome_unknown"]),
        "{lost}"
    );

    let ping = |site: &Site| {
        site.call(0, &token, "/", Some(PING))
            .map(|reply| reply.json())
    };
    assert_eq!(status_and_kind(&ping(&site)?), json!([503, "unavailable"]));

    site.lab.masters[0].start()?;
    wait_until("the lone master to answer", || {
        ping(&site).is_ok_and(|body| body["kind"] != "unavailable")
    })?;
    let alone = ping(&site)?;
    assert_eq!(
        status_and_kind(&alone),
        json!([503, "no_quorum"]),
        "{alone}"
    );
    Ok(())
}
