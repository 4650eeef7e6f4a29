//! The console, in Chromium.

use brine_lab::{wait_for, wait_until};
use serde_json::{Value, json};

use super::{Site, USERS};
use crate::Result;
use crate::browser::{Browser, ENTER};
use crate::lab::{Lab, PATIENT, column};
use crate::web::{Reply, curl};

fn start(masters: usize, options: &str, minions: &[&str]) -> Result<Site> {
    let all = "'@runner', '@cluster', '@fileserver', '@audit', '@ca', {'@key': [new_token]}]";
    Site::beside(Lab::start_with(
        masters,
        &(USERS.replace("'@runner']", all) + options),
        minions,
    )?)
}

fn log_in(browser: &Browser, name: &str) -> Result {
    browser.fill("username", name)?;
    browser.fill("password", "sesame")?;
    browser.click("Log in")?;
    browser.wait_for("aside", name)
}

fn run(browser: &Browser, target: &str, call: &str, batch: &str) -> Result {
    browser.click("Jobs")?;
    browser.click("Run a job")?;
    browser.fill("target", target)?;
    browser.fill("call", call)?;
    browser.fill("batch", batch)?;
    browser.click("Review and run")
}

#[test]
fn an_operator_accepts_a_key_runs_jobs_and_rolls_back_and_a_lesser_user_is_refused() -> Result {
    let mut site = start(1, "", &["web1", "web2"])?;
    site.lab.enrol("db1", 0, "minions_pre")?;
    let browser = Browser::start()?;
    browser.open(&site.url(0, "/console"))?;
    browser.fill("username", "ann")?;
    browser.fill("password", "wrong")?;
    browser.click("Log in")?;
    browser.wait_for("[role=alert]", "Could not authenticate")?;
    log_in(&browser, "ann")?;

    browser.wait_for(".matters", "1 key waits")?;
    browser.click("Show")?;
    browser.click("Accept")?;
    let fingerprints = site.lab.masters[0].query("brine-key", &["-f", "db1"]);
    browser.wait_for(
        "dialog .targets",
        &format!(
            "db1 {}",
            fingerprints["minions_pre"]["db1"].as_str().unwrap()
        ),
    )?;
    browser.click("Accept")?;
    browser.wait_for("main", "No key waits")?;
    site.lab.ping(0, &["db1", "web1", "web2"])?;

    // Two return the same, and one a text that would be markup.
    let markup = "<img src=x onerror=alert(1)>";
    let odd = site.lab.minions[2].dir.display();
    let command = format!(
        "cmd.run \"grep -qa '{odd}' /proc/$PPID/cmdline && echo '{markup}' && exit 3; echo same\""
    );
    run(&browser, "*", &command, "")?;
    browser.wait_for("dialog .targets", "db1 web1 web2")?;
    browser.click("Run")?;
    browser.wait_for(
        ".groups",
        &format!("failed with 3 db1 {markup} succeeded 2 minions web1 web2 same"),
    )?;
    assert_eq!(
        browser.evaluate("return document.querySelectorAll('main img').length")?,
        0
    );

    run(
        &browser,
        "web*",
        &format!("cmd.run '{}'", site.lab.held_command("rollout")),
        "1",
    )?;
    browser.click("Run")?;
    site.lab.wait_for_starts("rollout", 1)?;
    browser.wait_for("main", "1 at work 1 not started")?;
    browser.click("Pause")?;
    browser.wait_for("main", "Progress paused")?;
    site.lab.release("rollout")?;
    browser.wait_for("main", "1 passed 1 not started")?;
    assert_eq!(site.lab.starts("rollout"), 1);
    browser.click("Resume")?;
    browser.wait_for("main", "Progress finished 2 passed")?;

    let motd = site.lab.file("motd");
    for greeting in ["hello", "goodbye"] {
        let states = format!(
            "{}: {{file.managed: [contents: {greeting}]}}\nbroken: test.fail_without_changes\n",
            motd.display()
        );
        site.lab.masters[0].serve(&[("salt/motd.sls", &states)])?;
        site.lab.job(0, &[PATIENT, "web1", "state.apply", "motd"])?;
    }
    // By the keyboard alone: to the minions, and into the search.
    browser.press("gm")?;
    browser.wait_for("tbody", "web2")?;
    browser.press(&format!("/G@id:web1{ENTER}"))?;
    browser.wait_for("main", "1–1 of 1")?;
    browser.click("web1")?;
    for words in ["1 failed", "Key accepted", "cpuarch"] {
        browser.wait_for("main", words)?;
    }
    browser.click("state.apply")?;
    browser.wait_for(".state", "failed broken")?;
    assert!(browser.text(".state").starts_with("failed"));
    assert_eq!(
        [".removed", ".added"].map(|kind| browser.text(kind)),
        ["-hello", "+goodbye"]
    );

    browser.click("Revisions")?;
    browser.click("Changes")?;
    browser.wait_for(".added", "goodbye")?;
    browser.click("Revisions")?;
    browser.click("Roll back to this")?;
    browser.wait_for("dialog .targets", "base:motd.sls")?;
    browser.click("Make it current")?;
    browser.wait_for("#toast", "is current")?;
    for (view, words) in [
        ("revisions/drift", "Behind 1"),
        ("keys/ledger", "ann (file)"),
        ("keys/tokens", "No token is in force"),
        ("keys/certificates", "no certificate authority"),
        ("audit?user=ann*&action=cmd.run", "1 failed with 3"),
        ("minions?target=web*+and", "The target is malformed"),
        ("job?jid=20200101000000000000", "There is no job"),
    ] {
        browser.open(&site.url(0, &format!("/console/{view}")))?;
        browser.wait_for("main", words)?;
    }

    browser.click("Log out")?;
    log_in(&browser, "bob")?;
    assert_eq!(browser.text("aside nav"), "Jobs");
    run(&browser, "web1", "cmd.run true", "")?;
    browser.click("Run")?;
    browser.wait_for("dialog [role=alert]", "Permission denied")?;
    browser.click("Close")?;
    run(&browser, "web1", "test.ping", "")?;
    browser.click("Run")?;
    browser.wait_for(".groups", "succeeded web1 true")?;
    browser.click("Jobs")?;
    browser.wait_for("tbody", "test.ping")?;
    assert!(!browser.text("tbody").contains("ann"));
    browser.open(&site.url(0, "/console/keys"))?;
    browser.wait_for("main", "It needs '@key': [list]")?;
    // The page only hides what the master refuses.
    let routes = json!([
        "overview",
        "minions",
        "keys?state=Pending",
        "ledger",
        "tokens",
        "certificates",
        "revisions",
        "audit",
        "drills"
    ]);
    let ask = "fetch('/console/api/' + route, {headers: {'X-Brine-Console': '1'}}).then((reply) => reply.status)";
    assert_eq!(
        browser.evaluate(&format!(
            "return Promise.all({routes}.map((route) => {ask}))"
        ))?,
        json!(vec![403; 9])
    );
    assert_eq!(browser.faults()?, Vec::<Value>::new());
    Ok(())
}

#[test]
fn the_overview_follows_a_rehearsal_and_the_loss_of_the_leader_a_branch_and_the_quorum() -> Result {
    let mut site = start(3, "order_masters: True\n", &["web1"])?;
    let branch = Lab::start(1, &["db1"])?;
    let mut syndics = branch.syndics_below(&site.lab, "eu", "")?;
    syndics[0].start()?;
    site.lab.accept_branch("eu")?;
    let browser = Browser::start()?;
    let ours = (site.lab.leader(0)? + 1) % 3;
    browser.open(&site.url(ours, "/console"))?;
    log_in(&browser, "ann")?;
    browser.wait_for(
        ".picture",
        &format!("1 link eu quorum 1/1 {} leader", branch.address(0)),
    )?;
    browser.wait_for("main", "Minions up 2 of 2")?;

    browser.click("Drills")?;
    browser.click("Start the rehearsal…")?;
    browser.click("Start")?;
    browser.wait_for("tbody", "passed")?;
    let report = browser.evaluate("return document.querySelector('tbody a').href")?;
    browser.open(report.as_str().unwrap())?;
    browser.wait_for("h1", "Drill rehearsal")?;
    browser.open(&site.url(ours, "/console/overview"))?;

    // The leader may have changed, and the console's own master must live.
    let (first, second) = ((ours + 1) % 3, (ours + 2) % 3);
    site.lab.must(
        ours,
        "brine-cluster",
        &["transfer-leader", &site.lab.address(first).to_string()],
    )?;
    browser.wait_for(".picture", &format!("{} leader", site.lab.address(first)))?;
    site.lab.masters[first].kill();
    browser.wait_for(
        ".matters",
        &format!(
            "The master {} of lab does not answer. One more loss",
            site.lab.address(first)
        ),
    )?;
    browser.wait_for(".picture", "lab quorum 2/3")?;
    syndics[0].kill();
    browser.wait_for(".matters", "The branch eu is cut off")?;
    browser.wait_for(".picture", "cut off eu out of sight")?;

    site.lab.masters[second].kill();
    browser.wait_for(".banner", "This master has no quorum")?;
    browser.wait_for(".stale", "Out of date")?;
    site.apis[ours].kill();
    browser.wait_for(".banner", "The connection to brine-api is lost")?;
    site.apis[ours].start()?;
    [first, second]
        .into_iter()
        .try_for_each(|master| site.lab.masters[master].start())?;
    syndics[0].start()?;
    browser.wait_for("main", "Nothing needs attention")?;
    wait_until("the marks to go", || {
        browser.text(".banner, .stale").is_empty()
    })?;
    assert_eq!(browser.faults()?, Vec::<Value>::new());

    // A rehearsal puts all back although its user can no longer do so.
    let token = site.log_in("ann")?;
    let reports = || {
        std::fs::read_dir(
            site.lab.masters[0]
                .dir
                .join("var/cache/brine/master/drills"),
        )
        .map_or(0, Iterator::count)
    };
    let (before, drained) = (reports(), || {
        column(&site.lab.masters[0].status(), "drained")
    });
    wait_for("a rehearsal to start", || {
        ask(&site, &token, "drills", Some("{}"), &[])
            .ok()
            .filter(|reply| reply.status == 200)
    })?;
    wait_until("a drain", || {
        drained().to_string().contains("true") || reports() > before
    })?;
    site.lab.must(0, "brine-cluster", &["log-out", "ann"])?;
    wait_until("its report", || reports() > before)?;
    assert_eq!(drained(), json!([false, false, false]));
    Ok(())
}

/// As the console's page does, unless `more` has other headers.
fn ask(site: &Site, token: &str, route: &str, body: Option<&str>, more: &[&str]) -> Result<Reply> {
    let mut command = site.command(0, "", &format!("/console/api/{route}"), body);
    command.args(["-b", &format!("brine_console={token}")]);
    let own = ["X-Brine-Console: 1"].iter().filter(|_| more.is_empty());
    curl(command.args(own.chain(more).flat_map(|header| ["-H", header])))
}

#[test]
fn another_site_can_do_nothing_and_a_change_is_for_just_what_was_shown() -> Result {
    let mut site = start(
        1,
        "netapi_enable_clients: [local_async, wheel]\n",
        &["web1"],
    )?;
    let token = site.log_in("ann")?;
    let form = json!({"target": "*", "call": "test.ping"});
    let preview = |headers| ask(&site, &token, "preview", Some(&form.to_string()), headers);
    for foreign in [
        &["Origin: https://127.0.0.1:1"][..],
        &["X-Brine-Console: 1", "Sec-Fetch-Site: same-site"],
    ] {
        assert_eq!(preview(foreign)?.status, 403);
    }
    let mut preflight = site.command(0, "", "/console/api/keys", None);
    let preflight = curl(preflight.args([
        "-iX",
        "OPTIONS",
        "-H",
        "Origin: https://127.0.0.1:1",
        "-H",
        "Access-Control-Request-Method: POST",
    ]))?;
    assert!(
        !preflight.body.to_lowercase().contains("access-control-"),
        "{preflight:?}"
    );
    let page = curl(site.command(0, "", "/console/keys", None).arg("-i"))?.body;
    assert!(
        page.contains("default-src 'none'; script-src 'self'")
            && page.contains("frame-ancestors 'none'")
    );
    assert!(
        ask(&site, &token, "audit", None, &[])?
            .body
            .contains("netapi_enable_clients lacks runner")
    );

    let mut shown = form.clone();
    shown["digest"] = preview(&[])?.json()["digest"].take();
    site.lab.enrol("web2", 0, "minions_pre")?;
    let mut pending = ask(&site, &token, "keys?state=Pending", None, &[])?.json()["rows"].take();
    let accept = |keys: &_| {
        ask(
            &site,
            &token,
            "keys",
            Some(&json!({"action": "Accept", "keys": keys}).to_string()),
            &[],
        )
    };
    let fingerprint = std::mem::replace(&mut pending[0]["fingerprint"], "00".repeat(32).into());
    assert_eq!(accept(&pending)?.json()["changed"], 0);
    pending[0]["fingerprint"] = fingerprint;
    assert_eq!(accept(&pending)?.json()["changed"], 1);
    assert_eq!(
        ask(&site, &token, "jobs", Some(&shown.to_string()), &[])?.status,
        409
    );

    site.lab.masters[0].configure("rest_cherrypy: {console: False}\n")?;
    site.apis[0].start()?;
    let off = wait_for("the API", || {
        site.call(0, &token, "/console", None)
            .ok()
            .filter(|reply| reply.status > 0)
    })?;
    assert_eq!(off.status, 404);
    Ok(())
}
