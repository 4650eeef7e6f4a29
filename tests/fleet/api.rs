//! The HTTP API, with pepper and curl as its clients.

mod clients;
mod console;
mod kinds;
mod refusals;
mod trust;

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use brine_lab::{Daemon, Ran, wait_until};
use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, each, wait_for_words};
use crate::web::{Reply, curl, output, tool};

/// Every user's password is `sesame`.
const HASH: &str = "$apr1$lab$bpkN8KUGhvGwHLNW4gk72/";

/// `ungranted` has a password, and no entry.
const USERS: &str = "
timeout: 80
external_auth:
  file:
    ^filename: users
    ^filetype: htpasswd
    ann: ['.*', '@wheel', '@runner']
    viewer: ['@cluster']
    bob: [{'web*': [test.ping]}]
";

/// A cluster with the API beside each master.
struct Site {
    apis: Vec<Daemon>,
    lab: Lab,
}

impl Site {
    fn start(masters: usize, options: &str, minions: &[&str]) -> Result<Self> {
        Self::beside(Lab::start_with(
            masters,
            &format!("{USERS}{options}"),
            minions,
        )?)
    }

    fn beside(lab: Lab) -> Result<Self> {
        let mut apis: Vec<_> = lab.masters.iter().map(Daemon::api).collect();
        for api in &mut apis {
            let users =
                ["ann", "bob", "viewer", "ungranted"].map(|name| format!("{name}:{HASH}\n"));
            fs::write(api.dir.join("users"), users.concat())?;
            fs::set_permissions(api.dir.join("users"), PermissionsExt::from_mode(0o600))?;
            api.start()?;
        }
        apis.iter()
            .try_for_each(|api| wait_for_words(api, "serving the API"))?;
        Ok(Self { apis, lab })
    }

    fn certificate(&self, master: usize) -> PathBuf {
        self.lab.masters[master].pki_dir().join("api.crt")
    }

    fn url(&self, master: usize, path: &str) -> String {
        format!("https://{}:8000{path}", self.lab.address(master))
    }

    /// A body that starts like JSON is sent as that, and any other as a form.
    fn command(&self, master: usize, token: &str, path: &str, body: Option<&str>) -> Command {
        let mut command = tool("curl");
        command
            .arg("--cacert")
            .arg(self.certificate(master))
            .arg(self.url(master, path));
        command.args(["-H", &format!("X-Auth-Token: {token}")]);
        if body.is_some_and(|body| body.starts_with(['[', '{'])) {
            command.args(["-H", "Content-Type: application/json"]);
        }
        command.args(
            body.map(|body| ["--data-binary", body])
                .into_iter()
                .flatten(),
        );
        command
    }

    fn call(&self, master: usize, token: &str, path: &str, body: Option<&str>) -> Result<Reply> {
        curl(&mut self.command(master, token, path, body))
    }

    fn try_login(&self, eauth: &str, name: &str, password: &str) -> Result<Reply> {
        self.call(
            0,
            "",
            "/login",
            Some(&format!(
                "eauth={eauth}&username={name}&password={password}"
            )),
        )
    }

    fn log_in(&self, name: &str) -> Result<String> {
        let reply = self.try_login("file", name, "sesame")?;
        Ok(reply.json()["return"][0]["token"]
            .as_str()
            .ok_or(reply.body)?
            .to_owned())
    }

    fn pepper(&self, user: &str, args: &[&str]) -> Result<Ran> {
        let home = std::env::home_dir().unwrap_or_default();
        let cache = std::env::var_os("XDG_CACHE_HOME").map_or(home.join(".cache"), PathBuf::from);
        let mut pepper = tool(cache.join("brine/pepper-0.7.6/bin/pepper"));
        pepper
            .env("HOME", self.lab.file(""))
            .env("SSL_CERT_FILE", self.certificate(0));
        pepper.args([
            "-u",
            &self.url(0, "/"),
            "-a",
            "file",
            "--username",
            user,
            "--password",
            "sesame",
        ]);
        output(pepper.args(args))
    }
}

#[test]
fn pepper_runs_jobs_runners_and_wheels() -> Result {
    let mut site = Site::start(1, "", &["web1", "web2"])?;
    site.lab.enrol("new", 0, "minions_pre")?;
    let pepper = |args: &[&str]| -> Result<Value> {
        let ran = site.pepper("ann", args)?;
        assert_eq!(ran.code, Some(0), "{args:?}: {ran:?}");
        Ok(ran.json()["return"].take())
    };
    let echoed = pepper(&["-L", "web1,web2", "cmd.run", "pwd", "cwd=/usr"])?;
    assert_eq!(
        json!([echoed[0]["web1"]["ret"], echoed[0]["web2"]["retcode"]]),
        json!(["/usr", 0])
    );
    assert_eq!(
        pepper(&["--batch", "1", "*", "test.ping"])?,
        json!([{"web1": true}, {"web2": true}])
    );
    assert_eq!(
        pepper(&["--run-uri", "web1", "test.ping"])?[0]["web1"]["ret"],
        true
    );

    let started = pepper(&["--client", "local_async", "web2", "test.echo", "later"])?;
    assert_eq!(started[0]["minions"], json!(["web2"]));
    let jid = format!("jid={}", started[0]["jid"].as_str().unwrap());
    wait_until("the return", || {
        pepper(&["--client", "runner", "jobs.lookup_jid", &jid])
            .is_ok_and(|found| found[0]["data"]["return"]["web2"] == "later")
    })?;
    let up = pepper(&["--client", "runner", "manage.up"])?;
    assert_eq!(up[0]["data"]["return"], json!(["web1", "web2"]));
    let polled = site.pepper("bob", &["--fail-if-incomplete", "web1", "test.ping"])?;
    assert!(
        polled.code == Some(0) && polled.json() == json!([{"web1": true}]),
        "{polled:?}"
    );
    assert_eq!(
        pepper(&["web1", "test.retcode", "3"])?[0]["web1"]["retcode"],
        3
    );
    assert!(
        site.pepper("bob", &["web1", "cmd.run", "id"])?
            .stderr
            .contains("Authentication denied")
    );

    let accepted = pepper(&["--client", "wheel", "key.accept", "match=n*"])?;
    assert_eq!(accepted[0]["data"]["return"], json!({"minions": ["new"]}));
    assert_eq!(
        site.lab.masters[0].query("brine-key", &["--log", "new"])[1]["who"],
        "ann (file)"
    );
    pepper(&[
        "--client",
        "wheel",
        "key.delete_dict",
        r#"match={"minions": ["new"], "minions_pre": ["web1"]}"#,
    ])?;
    assert_eq!(site.lab.keys(0)["minions"], json!(["web1", "web2"]));
    Ok(())
}

#[test]
fn the_routes_have_salts_shapes_and_a_token_works_and_ends_on_every_master() -> Result {
    let mut site = Site::start(2, "", &["web1", "web2"])?;
    let (token, other) = (site.log_in("ann")?, site.log_in("ann")?);
    let mut listener = site.command(1, "", &format!("/events?token={token}"), None);
    let mut listener = listener
        .args(["-sN", "--max-time", "80"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut events = BufReader::new(listener.stdout.take().unwrap())
        .lines()
        .map_while(|line| line.ok());
    assert_eq!(events.next().unwrap(), "retry: 400");

    let call = |path: &str, body| site.call(1, &token, path, body);
    let started = call("/minions", Some("tgt=web1&fun=test.arg&arg=1&arg=a%3D2"))?;
    let link = started.json()["_links"]["jobs"][0]["href"]
        .as_str()
        .unwrap()
        .to_owned();
    let (jid, expected) = (
        link.trim_start_matches("/jobs/"),
        json!({"args": ["1"], "kwargs": {"a": 2}}),
    );
    assert_eq!(started.status, 202);
    events
        .find(|line| *line == format!("tag: salt/job/{jid}/ret/web1"))
        .unwrap();
    let data: Value = serde_json::from_str(events.next().unwrap().trim_start_matches("data: "))?;
    assert_eq!(data["data"]["return"], expected);
    let job = call(&link, None)?.json();
    assert_eq!(
        json!([job["info"][0]["User"], job["return"]]),
        json!(["ann (file)", [{"web1": expected}]])
    );
    assert_eq!(
        call("/jobs", None)?.json()["return"][0][jid]["Function"],
        "test.arg"
    );
    assert_eq!(call("/jobs/20200101000000000000", None)?.status, 404);
    assert_eq!(
        call("/minions/web2", None)?.json()["return"][0]["web2"]["id"],
        "web2"
    );
    assert_eq!(call("/keys", None)?.json()["return"], site.lab.keys(0));
    assert_eq!(
        call("/keys/web1", None)?.json()["return"],
        site.lab.masters[0].query("brine-key", &["-f", "web1"])
    );
    let two = r#"[{"client": "local", "tgt": "none", "fun": "test.ping"},
        {"client": "local", "tgt": ["web1"], "tgt_type": "list", "fun": ["test.ping", "test.echo"], "arg": [[], ["x"]]}]"#;
    assert_eq!(
        call("/", Some(two))?.json(),
        json!({"return": [{}, {"web1": {"test.ping": true, "test.echo": "x"}}]})
    );
    let run = "eauth=file&username=bob&password=sesame&client=local&tgt=web*&fun=test.ping";
    assert_eq!(
        site.call(0, "", "/run", Some(run))?.json()["return"][0],
        each(&["web1", "web2"], true)
    );
    let mut with_cookie = site.command(0, "", "/keys/none", None);
    with_cookie.args([
        "-b",
        &format!("session_id={token}"),
        "-H",
        "Accept: application/x-yaml",
    ]);
    assert_eq!(curl(&mut with_cookie)?.body, "return: {}\n");

    assert_eq!(site.call(0, &token, "/logout", Some(""))?.status, 200);
    assert_eq!(call("/keys", None)?.status, 401);
    assert!(
        listener.wait()?.success(),
        "the stream of events outlived its token"
    );
    site.lab.masters[1].start()?;
    site.lab.wait_for_keys(1, "minions", 2)?;
    assert_eq!(site.call(1, &token, "/keys", None)?.status, 401);

    site.lab.minions[1].kill();
    let silent = site.call(
        1,
        &other,
        "/",
        Some("client=local&tgt=web2&fun=test.ping&timeout=1"),
    )?;
    assert_eq!(silent.json(), json!({"return": [{"web2": false}]}));
    let logs: String = site
        .apis
        .iter()
        .chain(&site.lab.masters)
        .map(Daemon::console)
        .collect();
    assert!(!logs.contains(&token) && !logs.contains("sesame"));
    Ok(())
}

#[test]
fn pam_checks_the_password_and_the_account_and_groups_count() -> Result {
    let group = nix::unistd::Group::from_gid(nix::unistd::User::from_name("daemon")?.unwrap().gid)?
        .unwrap()
        .name;
    let options = format!(
        "auth.pam.service: brine\nexternal_auth: {{pam: {{{group}%: ['@key'], locked: ['@key']}}}}\n"
    );
    let mut lab = Lab::start_with(1, &options, &[])?;
    let (services, passwords) = (lab.file("pam.d"), lab.file("passwords"));
    let in_folder = |entry: fs::DirEntry| {
        Some(entry.path().join("pam_wrapper/pam_matrix.so")).filter(|path| path.exists())
    };
    let module = fs::read_dir("/usr/lib")?
        .flatten()
        .find_map(in_folder)
        .ok_or("scripts/test installs libpam-wrapper")?;
    let line = |kind| {
        format!(
            "{kind} required {} passdb={}\n",
            module.display(),
            passwords.display()
        )
    };
    fs::create_dir(&services)?;
    fs::write(services.join("brine"), line("auth") + &line("account"))?;
    fs::write(
        &passwords,
        "daemon:sesame:brine\nlocked:sesame:other\nnobody:sesame:brine\n",
    )?;
    lab.masters[0].env = vec![
        ("LD_PRELOAD", "libpam_wrapper.so".into()),
        ("PAM_WRAPPER", "1".into()),
        ("PAM_WRAPPER_SERVICE_DIR", services.into()),
    ];
    let mut site = Site::beside(lab)?;
    let reply = site.try_login("pam", "daemon", "sesame")?;
    assert_eq!(
        reply.json()["return"][0]["perms"],
        json!(["@key"]),
        "{reply:?} {}",
        site.apis[0].console()
    );
    for (name, password) in [
        ("daemon", "wrong"),
        ("daemon", ""),
        ("daemon", "sesame%00x"),
        ("locked", "sesame"),
        ("nobody", "sesame"),
    ] {
        assert_eq!(
            site.try_login("pam", name, password)?.status,
            401,
            "{name} {password}"
        );
    }
    assert_eq!(site.try_login("file", "ann", "sesame")?.status, 401);
    assert!(site.apis[0].stop()?.success());
    Ok(())
}

#[test]
fn a_hook_is_an_event_and_a_listener_resumes_at_another_master() -> Result {
    let site = Site::start(2, "", &[])?;
    let (token, start) = (
        site.log_in("bob")?,
        crate::held::mark(&site.lab.masters[0])?,
    );
    assert_eq!(site.call(0, "", "/hook/ci/done", Some("{}"))?.status, 401);
    assert_eq!(
        site.call(0, &token, "/hook/ci/done", Some(r#"{"build": 7}"#))?
            .json(),
        json!({"success": true})
    );

    let mut listener = site.command(1, &site.log_in("ann")?, "/events", None);
    listener
        .args(["-sN", "--max-time", "80", "-H"])
        .arg(format!(
            "Last-Event-ID: {}",
            start["_cursor"].as_str().ok_or("no cursor")?
        ));
    let mut listener = listener.stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(listener.stdout.take().unwrap())
        .lines()
        .map_while(|line| line.ok());
    let data = lines
        .skip_while(|line| line != "tag: salt/netapi/hook/ci/done")
        .nth(1)
        .ok_or("no event")?;
    listener.kill()?;
    listener.wait()?;
    assert!(!data.contains(&token));
    let data: Value = serde_json::from_str(data.trim_start_matches("data: "))?;
    assert_eq!(data["data"]["post"], json!({"build": 7}));
    assert!(
        data["data"]["user"]
            .as_str()
            .is_some_and(|user| user.starts_with("bob")),
        "{data}"
    );
    Ok(())
}
