use std::fs;

use serde_json::json;

use crate::Minion;

#[tokio::test]
async fn an_apt_source_comes_with_its_key_and_goes_with_its_file() {
    let minion = Minion::with_programs(&[("apt-get", "")]);
    minion.write(
        "salt/key",
        "-----BEGIN PGP PUBLIC KEY BLOCK-----\nVersion: 1\n\nmQEC\n=AAAA\n-----END",
    );
    let source =
        "name: 'deb [signed-by=HERE/keys/a.gpg] http://apt.invalid s main', file: HERE/a.list";
    let managed =
        |more| format!("a: {{pkgrepo.managed: [{source}, key_url: 'salt://key', {more}]}}");
    minion.converge(&managed("")).await;
    assert_eq!(fs::read(minion.path("keys/a.gpg")).unwrap(), [0x99, 1, 2]);
    assert_eq!(minion.read("log").matches("update").count(), 1);

    let states = minion
        .converge(&managed("comps: 'main,extra', refresh: false"))
        .await;
    assert_eq!(
        states["a"]["changes"]["comps"],
        json!({"old": ["main"], "new": ["main", "extra"]})
    );
    assert_eq!(minion.read("log").matches("update").count(), 1);
    let states = minion
        .apply(&managed(r#"dist: "s\ndeb http://other.invalid s""#), false)
        .await;
    assert_eq!(states["a"]["result"], false);

    let absent = format!("a: {{pkgrepo.absent: [{source}]}}");
    minion.converge(&absent).await;
    assert!(minion.read("a.list").ends_with("apt.invalid s extra\n"));
    minion.converge(&absent.replace("main", "extra")).await;
    assert!(!minion.path("a.list").exists());
}

#[tokio::test]
async fn a_dnf_repository_takes_any_option() {
    let minion = Minion::with_programs(&[("dnf", "")]);
    let managed =
        |more| format!("app: {{pkgrepo.managed: [basedir: HERE, humanname: App, {more}]}}");
    minion
        .converge(&managed("baseurl: 'http://a.invalid', gpgcheck: true"))
        .await;
    let states = minion
        .converge(&managed("mirrorlist: 'http://b.invalid', password: secret"))
        .await;
    assert!(!states.to_string().contains("secret"));
    assert_eq!(
        minion.read("app.repo"),
        "[app]\nname=App\ngpgcheck=1\nenabled=1\nmirrorlist=http://b.invalid\npassword=secret\n"
    );
    minion
        .converge("app: {pkgrepo.absent: [basedir: HERE]}")
        .await;
    assert!(!minion.path("app.repo").exists());
}

#[tokio::test]
async fn a_key_goes_with_its_last_source_if_it_has_the_id() {
    let gpg = r"printf 'pub:-:255\nfpr:::::::::0123456789ABCDEF:\n'";
    let minion = Minion::with_programs(&[("apt-get", ""), ("gpg", gpg)]);
    let line = |suite, key| {
        let key = minion.path(key);
        format!(
            "deb [signed-by={}] http://apt.invalid {suite} main\n",
            key.display()
        )
    };
    minion.write(
        "a.list",
        line("a", "shared") + &line("b", "shared") + &line("c", "own"),
    );
    for (suite, key, id, stays) in [
        ("a", "shared", "89ABCDEF", true),
        ("b", "shared", "0x89abcdef", false),
        ("c", "own", "AAAAAAAA", true),
    ] {
        minion.write(key, "key");
        let source = format!("name: 'deb http://apt.invalid {suite} main', file: HERE/a.list");
        let sls = format!("a: {{pkgrepo.absent: [{source}, keyid: '{id}']}}");
        let states = minion.converge(&sls).await;
        assert_eq!(minion.path(key).exists(), stays, "{suite}");
        assert_eq!(states["a"]["changes"]["keyid"].is_null(), stays);
    }
}
