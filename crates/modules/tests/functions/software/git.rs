use std::process::Command;

use serde_json::json;

use crate::Minion;

/// Runs shell commands in the repository `origin`, and then commits `content` as `file`.
fn commit(minion: &Minion, first: &str, content: &str) {
    minion.write("origin/file", content);
    let script =
        format!("{first} && git add file && git -c user.name=a -c user.email=a@b commit -qm m");
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &script])
        .current_dir(minion.path("origin"));
    shell
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env_remove("GIT_DIR")
        .env_remove("GIT_INDEX_FILE");
    assert!(shell.status().unwrap().success());
}

fn latest(more: &str) -> String {
    format!("a: {{git.latest: [name: 'file://HERE/origin', target: HERE/clone, {more}]}}")
}

#[tokio::test]
async fn a_clone_follows_its_remote_and_loses_work_only_by_force() {
    let minion = Minion::new();
    commit(&minion, "git init -qb main", "one");
    minion.converge(&latest("rev: main")).await;
    commit(&minion, "git tag v1", "two");
    let states = minion.converge(&latest("rev: main")).await;
    assert_eq!(states["a"]["changes"]["new_tags"], json!(["v1"]));
    assert_eq!(minion.read("clone/file"), "two");

    commit(&minion, "true", "three");
    minion.write("clone/file", "mine");
    assert_eq!(minion.apply(&latest(""), false).await["a"]["result"], false);
    let status = minion
        .get("git.status", json!([minion.path("clone")]))
        .await;
    assert_eq!(status, json!({"modified": ["file"]}));
    minion.converge(&latest("force_reset: true")).await;

    assert_eq!(
        minion.apply(&latest("rev: v1"), false).await["a"]["result"],
        false
    );
    let states = minion.converge(&latest("rev: v1, force_reset: true")).await;
    assert_eq!(states["a"]["changes"]["forced update"], true);
    assert_eq!(minion.read("clone/file"), "one");
}

#[tokio::test]
async fn the_functions_report_on_a_clone() {
    let minion = Minion::new();
    let (origin, clone) = (minion.path("origin"), minion.path("clone"));
    commit(&minion, "git init -qb main", "one");
    minion.get("git.clone", json!([clone, origin])).await;
    commit(&minion, "git branch dev", "two");
    let news = minion.get("git.fetch", json!([clone])).await;
    assert_eq!(news["new branches"], json!(["dev"]));
    minion.get("git.pull", json!([clone, "--ff-only"])).await;
    let described = minion.get("git.describe", json!([clone])).await;
    assert_eq!(news["updated branches"]["main"]["new"], described);
    let refs = minion.get("git.ls_remote", json!([clone])).await;
    assert_eq!(
        refs["HEAD"],
        minion.get("git.revision", json!([clone])).await
    );
    minion.get("git.checkout", json!([clone, "dev"])).await;
    assert_eq!(
        minion.get("git.current_branch", json!([clone])).await,
        "dev"
    );
    let urls = minion.get("git.remote_get", json!([clone])).await;
    assert_eq!(urls, json!({"fetch": origin, "push": origin}));
    minion
        .refuses("git.checkout", json!([clone, "--orphan=x"]), "not a name")
        .await;
}

#[tokio::test]
async fn settings_are_set_and_unset() {
    let minion = Minion::new();
    let sls = "HERE/repo: git.present\na.b: {git.config_set: [multivar: [-x, z], repo: HERE/repo]}";
    minion.converge(sls).await;
    assert_eq!(
        minion
            .get("git.config_get", json!(["a.b", minion.path("repo")]))
            .await,
        "z"
    );
    let states = minion
        .converge("a.*: {git.config_unset: [repo: HERE/repo, all: true]}")
        .await;
    assert_eq!(states["a.*"]["changes"], json!({"a.b": ["-x", "z"]}));
}

#[tokio::test]
async fn a_password_is_offered_to_one_server_and_is_on_no_command_line() {
    // In place of a clone, the real git is asked which login it would send.
    let ask = r#"for host in git.invalid other.invalid; do
        echo url=https://$host/r | git "$1" "$2" "$3" "$4" credential fill > $host; done; true"#;
    let minion = Minion::with_programs(&[("git", ask)]);
    let args = json!([minion.path("clone"), "https://git.invalid/r"]);
    let login = json!({"https_user": "ada", "https_pass": "se'cret"});
    assert_eq!(
        minion.call("git.clone", args, login).await,
        (json!(true), 0)
    );
    assert!(
        minion
            .read("git.invalid")
            .contains("username=ada\npassword=se'cret\n")
    );
    assert!(!(minion.read("other.invalid") + &minion.read("log")).contains("cret"));
}
