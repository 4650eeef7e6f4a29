//! Every route, against callers who may not use it.

use std::fs;
use std::process::Stdio;

use brine_lab::wait_until;
use nix::sys::signal::Signal;

use super::Site;
use crate::Result;
use crate::web::{curl, tool};

const READS: [&str; 7] = [
    "/minions",
    "/minions/web1",
    "/jobs",
    "/jobs/JID",
    "/keys",
    "/keys/web1",
    "/events",
];

const LOWSTATES: [&str; 12] = [
    "client=local&tgt=web1&fun=cmd.run&arg=true",
    "client=local_async&tgt=web1&fun=cmd.run&arg=true",
    "client=local_batch&tgt=web1&fun=cmd.run&arg=true&batch=1",
    "client=runner&fun=jobs.list_jobs",
    "client=runner&fun=jobs.active",
    "client=runner&fun=jobs.lookup_jid&jid=JID",
    "client=runner&fun=manage.versions",
    "client=wheel&fun=key.list_all",
    "client=wheel&fun=key.print&match=*",
    "client=wheel&fun=key.accept&match=none",
    "client=wheel&fun=key.reject&match=none",
    "client=wheel&fun=key.delete&match=none",
];

#[test]
fn every_route_refuses_a_caller_without_the_grant() -> Result {
    let site = Site::start(1, "", &["web1"])?;
    let jid = site.lab.publish(0, &["web1", "test.ping"])?;
    let (ann, ended) = (site.log_in("ann")?, site.log_in("ann")?);
    assert_eq!(site.call(0, &ended, "/logout", Some(""))?.status, 200);
    let strangers = [String::new(), "01".repeat(100), ended];
    let callers = [
        &strangers[..],
        &[site.log_in("viewer")?, site.log_in("bob")?],
    ]
    .concat();

    let mut rows: Vec<_> = READS.map(|path| (path, None)).into();
    rows.extend(
        ["/", "/run"]
            .into_iter()
            .flat_map(|path| LOWSTATES.map(|body| (path, Some(body)))),
    );
    rows.push(("/minions", Some("tgt=web1&fun=cmd.run&arg=true")));
    let status = |token: &str, (path, body): (&str, Option<&str>)| -> Result<u16> {
        let body = body.map(|body| format!("{}&token={token}", body.replace("JID", &jid)));
        Ok(site
            .call(0, token, &path.replace("JID", &jid), body.as_deref())?
            .status)
    };
    for token in &callers {
        for row in &rows {
            assert_eq!(status(token, *row)?, 401, "{row:?} with {token:?}");
        }
    }
    for token in &strangers {
        assert_eq!(status(token, ("/logout", Some("")))?, 401);
    }
    let jobs = site.lab.masters[0].query(
        "brine-run",
        &["jobs.list_jobs", "search_function=cmd.*,grains.*"],
    );
    assert_eq!(jobs, serde_json::json!({}));
    for row in rows.into_iter().filter(|(path, _)| *path != "/events") {
        assert!(matches!(status(&ann, row)?, 200 | 202), "{row:?}");
    }
    Ok(())
}

#[test]
fn the_bodies_of_strangers_who_wait_take_little_memory() -> Result {
    const CALLERS: usize = 16;
    let site = Site::start(1, "", &[])?;
    // 260 KB, which take some 35 MB once they are decoded.
    let nested = vec![format!("{}0{}", "[".repeat(32), "]".repeat(32)); 4000].join(",");
    let body = format!(r#"{{"token": "00", "arg": [{nested}]}}"#);
    fs::write(site.lab.file("nested"), body)?;
    let about = format!("/proc/{}", site.apis[0].pid().unwrap());
    let open_files = || fs::read_dir(format!("{about}/fd")).map_or(0, Iterator::count);
    let peak_kib = || -> Result<usize> {
        let status = fs::read_to_string(format!("{about}/status"))?;
        let after = status.split_once("VmHWM:").unwrap().1;
        Ok(after.split_whitespace().next().unwrap().parse()?)
    };
    let call = || {
        let body = format!("@{}", site.lab.file("nested").display());
        let mut command = site.command(0, "", "/run", Some(&body));
        command.args(["-s", "-H", "Content-Type: application/json"]);
        command.stdout(Stdio::null()).spawn()
    };
    let (idle_files, idle_kib) = (open_files(), peak_kib()?);
    call()?.wait()?;
    let one = peak_kib()? - idle_kib;

    // One at a time, and each stays while its token is with a master that does not answer.
    site.lab.masters[0].signal(Signal::SIGSTOP)?;
    let mut callers = Vec::new();
    for count in 1..=CALLERS {
        let caller = callers.push_mut(call()?);
        wait_until("the token to be passed on", || {
            open_files() >= idle_files + 2 * count || matches!(caller.try_wait(), Ok(Some(_)))
        })?;
    }
    let all = peak_kib()? - idle_kib;
    site.lab.masters[0].signal(Signal::SIGCONT)?;
    for mut caller in callers {
        caller.wait()?;
    }
    // The allocator may keep that much for each thread.
    let threads = std::thread::available_parallelism()?.get();
    assert!(all < (threads + 3) * one, "{all} KiB, and {one} for one");
    Ok(())
}

#[test]
fn logins_are_throttled_bodies_are_bounded_and_tls_is_the_default() -> Result {
    let site = Site::start(1, "netapi_enable_clients: [local]\n", &[])?;
    let token = site.log_in("ann")?;
    assert!(
        site.call(0, &token, "/keys", None)?
            .body
            .contains("lacks wheel")
    );
    for body in [
        "client=runner&fun=jobs.active",
        "client=local&tgt=[&fun=x",
        "{",
        "[]",
    ] {
        assert_eq!(site.call(0, &token, "/", Some(body))?.status, 400, "{body}");
    }
    fs::write(site.lab.file("large"), "x".repeat((1 << 20) + 1))?;
    let large = format!("@{}", site.lab.file("large").display());
    for path in ["/", "/run", "/login"] {
        assert_eq!(
            site.call(0, &token, path, Some(&large))?.status,
            413,
            "{path}"
        );
    }
    assert_eq!(
        curl(tool("curl").arg(site.url(0, "/").replace("https", "http")))?.status,
        0
    );

    let wrong = site.try_login("file", "ann", "wrong")?;
    for name in ["nobody", "ungranted"] {
        let reply = site.try_login("file", name, "sesame")?;
        assert_eq!((reply.status, &reply.body), (401, &wrong.body), "{name}");
    }
    let guess = |n| {
        site.try_login("file", "bob", &format!("guess{n}"))
            .map_or(0, |reply| reply.status)
    };
    let allowed = (0..100).position(|n| guess(n) == 429);
    assert!(
        allowed.is_some_and(|count| (7..20).contains(&count)),
        "{allowed:?}"
    );
    assert!(
        site.apis[0]
            .console()
            .contains("refused the login of \"bob\" from 127.")
    );
    assert_eq!(
        site.call(0, &token, "/", Some("client=local&tgt=none&fun=x"))?
            .status,
        200
    );
    Ok(())
}

#[test]
fn the_right_password_without_a_grant_is_answered_and_counted_like_a_wrong_one() -> Result {
    let mut site = Site::start(1, "", &[])?;
    site.lab.masters[0].kill();
    let status = |site: &Site, password| {
        site.try_login("file", "ungranted", password)
            .map_or(0, |reply| reply.status)
    };
    assert_eq!([status(&site, "sesame"), status(&site, "wrong")], [503; 2]);
    site.lab.masters[0].start()?;
    site.lab.wait_for_keys(0, "minions", 0)?;
    assert!((0..100).any(|_| status(&site, "sesame") == 429));
    Ok(())
}

#[test]
fn a_restriction_that_is_emptied_or_looks_like_a_setting_still_restricts() -> Result {
    let users = "    ^ungrant.*: [test.ping]\n    '*': ['.*']\n";
    let mut site = Site::start(1, users, &["web1"])?;
    let token = site.log_in("ungranted")?;
    let status = |site: &Site, function| -> Result<u16> {
        let body = format!("client=local&tgt=web1&fun={function}");
        Ok(site.call(0, &token, "/", Some(&body))?.status)
    };
    assert_eq!(
        [status(&site, "test.ping")?, status(&site, "test.true")?],
        [200, 401]
    );

    site.lab.masters[0].configure("netapi_enable_clients:\n#  - local\n")?;
    site.apis[0].start()?;
    wait_until("the API to refuse the client", || {
        status(&site, "test.ping").is_ok_and(|status| status == 400)
    })?;
    Ok(())
}
