//! What SaltGUI, Jenkins, Foreman and Rundeck ask for, and the description of the API.

use std::fs;

use brine_lab::wait_for;
use serde_json::{Value, json};

use super::Site;
use crate::Result;
use crate::web::{curl, output, tool};

const OPTIONS: &str = "
rest_cherrypy: {app: gui/index.html, static: gui/static}
saltgui_motd_txt: hello
nodegroups: {web: 'web*'}
";

#[test]
fn salts_other_clients_get_their_files_forms_and_functions() -> Result {
    let site = Site::start(1, OPTIONS, &["web1", "web2"])?;
    let (master, token) = (&site.lab.masters[0], site.log_in("ann")?);
    master.serve(&[
        ("salt/a.sls", ""),
        ("pillar/top.sls", "base: {web1: [p]}"),
        ("pillar/p.sls", "role: web"),
    ])?;
    let low = |token: &str, lowstate: Value| site.call(0, token, "//", Some(&lowstate.to_string()));
    let value = |lowstate| low(&token, lowstate).map(|reply| reply.json()["return"][0].take());

    let options =
        value(json!({"client": "wheel", "fun": "config.values"}))?["data"]["return"].take();
    assert_eq!(
        json!([options["saltgui_motd_txt"], options["nodegroups"]]),
        json!(["hello", {"web": "web*"}])
    );
    assert!(
        options
            .get("cluster_secret")
            .or(options.get("external_auth"))
            .is_none()
    );
    assert_eq!(
        value(json!({"client": "wheel", "fun": "minions.connected"}))?["data"]["return"],
        json!(["web1", "web2"])
    );
    assert_eq!(
        value(json!({"client": "runner", "fun": "fileserver.envs"}))?,
        json!(["base"])
    );
    assert!(value(json!({"client": "runner", "fun": "doc.wheel"}))?["key.accept"].is_string());
    // '@runner' gives neither the files' contents nor pillar.
    for function in ["fileserver.diff", "cache.pillar"] {
        assert_eq!(
            low(&token, json!({"client": "runner", "fun": function}))?.status,
            401
        );
    }
    assert_eq!(
        master.query("brine-run", &["cache.pillar"]),
        json!({"web1": {"role": "web"}, "web2": {}})
    );

    let some =
        value(json!({"client": "local_subset", "tgt": "*", "fun": "test.ping", "sub": "1"}))?;
    assert!(
        [json!({"web1": true}), json!({"web2": true})].contains(&some),
        "{some}"
    );
    let started = value(json!({"client": "runner_async", "fun": "manage.up", "tgt": "web1"}))?;
    assert_eq!(
        started["tag"],
        format!("salt/run/{}", started["jid"].as_str().unwrap())
    );
    assert_eq!(
        value(json!({"client": "runner", "fun": "jobs.attach", "jid": started["jid"]}))?,
        json!({"lab_master": ["web1"]})
    );
    for (user, function, status) in [
        ("bob", "jobs.list_jobs", 401),
        ("ann", "state.orchestrate", 401),
        ("ann", "no.such", 400),
        ("ann", "pillar.show_pillar", 400),
        ("ann", "cache.grains", 400),
    ] {
        assert_eq!(
            low(
                &site.log_in(user)?,
                json!({"client": "runner_async", "fun": function})
            )?
            .status,
            status,
            "{function}"
        );
    }
    let mut yaml = site.command(
        0,
        &token,
        "/",
        Some("- {client: local, tgt: web1, fun: test.echo, kwarg: {text: hi}}"),
    );
    assert_eq!(
        curl(yaml.args(["-H", "Content-Type: application/x-yaml"]))?.json(),
        json!({"return": [{"web1": "hi"}]})
    );

    fs::create_dir_all(master.dir.join("gui/static"))?;
    fs::write(master.dir.join("gui/index.html"), "the app")?;
    fs::write(master.dir.join("gui/static/a.js"), "the script")?;
    let fetch = |path, headers: &[&str]| {
        curl(
            site.command(0, "", path, None)
                .args(["-i", "--path-as-is"])
                .args(headers.iter().flat_map(|one| ["-H", one])),
        )
    };
    let browser = "Accept: text/html,application/xhtml+xml";
    for (path, headers, words) in [
        ("/", &[browser][..], "the app"),
        ("/", &[], "Welcome"),
        ("/app/x", &[], "the app"),
        ("/static/a.js", &[], "text/javascript"),
    ] {
        assert!(fetch(path, headers)?.body.contains(words), "{path}");
    }
    for path in [
        "/static/none.txt",
        "/static/../../users",
        "/static/%2e%2e/%2e%2e/users",
        "/static/..%2f..%2fusers",
    ] {
        assert_eq!(fetch(path, &[])?.status, 404, "{path}");
    }

    // A page of any origin may call with a token, but the browser's cookie counts only for a listed one.
    let (origin, cookie) = (
        "Origin: https://tools.example",
        format!("Cookie: session_id={token}"),
    );
    let with_cookie = |more: &[&str]| {
        curl(
            tool("curl")
                .arg("--cacert")
                .arg(site.certificate(0))
                .args(["-i", &site.url(0, "/stats"), "-H", &cookie])
                .args(more),
        )
    };
    let leave = with_cookie(&[
        "-X",
        "OPTIONS",
        "-H",
        origin,
        "-H",
        "Access-Control-Request-Method: POST",
    ])?
    .body
    .to_lowercase();
    assert!(
        leave.contains("allow-origin: https://tools.example")
            && leave.contains("x-auth-token")
            && !leave.contains("allow-credentials"),
        "{leave}"
    );
    assert_eq!(
        (
            with_cookie(&[])?.status,
            with_cookie(&["-H", origin])?.status
        ),
        (200, 401)
    );
    master.configure("rest_cherrypy: {port: 8001, cors_origin: ['https://tools.example/']}\n")?;
    let mut listing = master.api();
    listing.start()?;
    let elsewhere = |origin| with_cookie(&["--connect-to", ":8000::8001", "-H", origin]);
    let listed = wait_for("the second API", || {
        elsewhere(origin).ok().filter(|reply| reply.status > 0)
    })?;
    assert!(
        listed.status == 200 && listed.body.contains("Allow-Credentials: true"),
        "{listed:?}"
    );
    let other = elsewhere("Origin: https://other.example")?;
    assert!(
        other.status == 401 && !other.body.contains("Allow-Origin"),
        "{other:?}"
    );

    // Release 0.1.0 ignored these.
    master.configure(
        "rest_cherrypy: {cors_origin: tools.example, app: [a], static: a, static_path: '{b}'}\n",
    )?;
    let checked = master.run("brine-master", &["--check-config"])?;
    assert_eq!(
        (
            checked.code,
            (checked.stdout + &checked.stderr)
                .matches("it is not used")
                .count()
        ),
        (Some(0), 3)
    );
    assert_eq!(
        curl(site.command(0, &token, "/logout", None).arg("-I"))?.status,
        404
    );
    assert_eq!(site.call(0, &token, "/%73tats/", None)?.status, 200);
    assert_eq!(
        (
            site.call(0, &token, "/logout", None)?.status,
            site.call(0, &token, "/stats", None)?.status
        ),
        (200, 401)
    );
    Ok(())
}

#[test]
fn the_server_answers_as_its_description_says() -> Result {
    let site = Site::start(
        1,
        "    prober: [test.ping, grains.items, '@runner', {'@key': [list]}]\n",
        &["web1"],
    )?;
    // Its requests are random, so its user may change nothing.
    let users = site.lab.masters[0].dir.join("users");
    fs::write(
        &users,
        fs::read_to_string(&users)?.replace("ungranted", "prober"),
    )?;
    let token = site.log_in("prober")?;
    site.lab.ping(0, &["web1"])?;
    let mut command = tool("schemathesis");
    command
        .current_dir(site.lab.file(""))
        .env("HOME", site.lab.file(""));
    command
        .args([
            "run",
            &site.url(0, "/openapi.yaml"),
            "-H",
            &format!("X-Auth-Token: {token}"),
            "--tls-verify",
        ])
        .arg(site.certificate(0));
    command.args([
        "--seed=1",
        "--max-examples=10",
        "--phases=examples,fuzzing",
        "--suppress-health-check=all",
        "--request-timeout=80",
        "--no-color",
    ]);
    command.arg("--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance");
    // One never ends, and the other ends the token.
    let ran = output(command.args(["--exclude-path=/events", "--exclude-path=/logout"]))?;
    assert!(
        ran.code == Some(0) && ran.stdout.contains("Tested: 17"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    Ok(())
}
