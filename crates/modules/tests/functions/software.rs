//! Archives, git, Python packages, package repositories, Apache and PostgreSQL.

mod archive;
mod git;
mod pkgrepo;

use serde_json::json;

use super::Minion;

/// Keeps what it has installed in the file `installed`, as pip would list it.
const PIP: &str = r#"case "$*" in
    *list*) cat installed 2>/dev/null || echo '[]' ;;
    *freeze*) ! test -e installed || echo my-app==1.0 ;;
    *--dry-run*) test -e installed || echo Would install ;;
    *uninstall*) rm installed ;;
    *install*) echo "$PIP_INDEX_URL" > index
       echo '[{"name": "My_App", "version": "1.0"}, {"name": "six", "version": "2"}]' > installed ;;
    -V) echo Python 3 ;;
esac"#;

#[tokio::test]
async fn pip_installs_once_and_hides_the_index_password() {
    let minion = Minion::with_programs(&[("pip3", PIP)]);
    let sls = "my.app>=1,<2: {pip.installed: [index_url: 'https://a:secret@index.invalid']}";
    let states = minion.converge(sls).await;
    assert_eq!(
        states["my.app>=1,<2"]["changes"],
        json!({"my-app==1.0": "Installed"})
    );
    assert!(minion.read("index").contains("secret") && !minion.read("log").contains("secret"));

    minion.write("log", "");
    minion
        .apply("six: pip.installed\nMy-App==1.0: pip.installed", false)
        .await;
    assert_eq!(minion.read("log"), "pip3 list --format=json\n");
    assert_eq!(
        minion.get("pip.list", json!(["my"])).await,
        json!({"my-app": "1.0"})
    );

    let states = minion.converge("my_app: pip.removed").await;
    assert_eq!(states["my_app"]["changes"], json!({"my_app": "Removed"}));
}

#[tokio::test]
async fn pip_installs_into_a_target_once() {
    let minion = Minion::with_programs(&[("pip3", PIP)]);
    minion
        .converge("my-app>=1: {pip.installed: [target: /opt/lib]}")
        .await;
    let log = minion.read("log");
    assert!(log.contains("list --format=json --path=/opt/lib"), "{log}");
    assert_eq!(log.matches("--target=/opt/lib").count(), 1, "{log}");
}

#[tokio::test]
async fn a_virtualenv_is_made_and_filled() {
    let make = "mkdir -p env/bin; ln -s ../../bin/pip3 env/bin/python";
    let minion = Minion::with_programs(&[("python3", make), ("pip3", PIP)]);
    minion.write("salt/requirements.txt", "my-app");
    let sls =
        "env: {virtualenv.managed: [name: HERE/env, requirements: 'salt://requirements.txt']}";
    assert_eq!(
        minion.converge(sls).await["env"]["changes"],
        json!({"new": "Python 3", "packages": {"new": ["my-app==1.0"], "old": ""}})
    );
}

#[tokio::test]
async fn apache_parts_are_enabled_by_plain_name_only() {
    let minion = Minion::with_programs(&[("a2ensite", ""), ("a2enmod", "")]);
    let sls = "brine-test.conf: apache_site.enabled\n'*': apache_module.enabled\n\
               brine-test: apache_conf.disabled";
    let states = minion.apply(sls, false).await;
    assert_eq!(
        states["brine-test.conf"]["changes"],
        json!({"old": null, "new": "brine-test.conf"})
    );
    assert_eq!(states["*"]["result"], false);
    assert_eq!(states["brine-test"]["result"], true);
    assert_eq!(minion.read("log"), "a2ensite brine-test\n");
}

#[tokio::test]
async fn postgres_gets_quoted_names_and_only_the_hash_of_a_password() {
    let minion = Minion::with_programs(&[("psql", "cat >> sql")]);
    let sls = r#"role: {postgres_user.present:
      [name: "o'\"; x", password: secret, db_password: secret, db_host: db.invalid, createdb: true]}"#;
    assert_eq!(
        minion.apply(sls, false).await["role"]["changes"],
        json!({"o'\"; x": "Present"})
    );
    let sql = minion.read("sql");
    assert!(sql.contains(r#"rolname = E'o''"; x'"#), "{sql}");
    assert!(
        sql.contains(r#"CREATE USER "o'""; x" CREATEDB PASSWORD E'SCRAM-SHA-256$4096:"#),
        "{sql}"
    );
    assert!(!(sql + &minion.read("log")).contains("secret"));
}
