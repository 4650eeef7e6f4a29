//! Users, groups, passwords, crontabs and mail aliases. The programs are fakes, so the only account
//! that exists is `root`, and it never changes.

mod ssh;

use serde_json::json;

use crate::Minion;

const QUIET: [&str; 8] = [
    "useradd", "usermod", "userdel", "groupadd", "groupmod", "groupdel", "gpasswd", "chage",
];

/// Keeps root's crontab in the file `tab`.
const CRONTAB: &str = r#"case "$*" in
    *-l) cat tab 2>/dev/null || { echo 'no crontab for root' >&2; exit 1; };;
    *) cat > tab;;
esac"#;

fn minion() -> Minion {
    let mut programs = QUIET.map(|name| (name, "")).to_vec();
    programs.extend([("chpasswd", "cat > stdin"), ("crontab", CRONTAB)]);
    Minion::with_programs(&programs)
}

#[tokio::test]
async fn accounts_are_read_without_a_program() {
    let minion = minion();
    let root = minion.get("user.info", json!(["root"])).await;
    assert_eq!(json!([root["uid"], root["name"]]), json!([0, "root"]));
    assert_eq!(minion.get("user.info", json!(["no-such"])).await, json!({}));
    assert_eq!(minion.get("group.info", json!(["root"])).await["gid"], 0);
    let sls = "a: {user.present: [name: root, uid: 0, gid: root, groups: [root], remove_groups: false, createhome: false]}\n\
               b: {group.present: [name: root, gid: 0, members: null, delusers: [no-such]]}\n\
               c: {user.absent: [name: no-such]}\n\
               d: {group.absent: [name: no-such]}";
    for state in minion.apply(sls, false).await.as_object().unwrap().values() {
        assert!(
            state["result"] == true && state["changes"] == json!({}),
            "{state}"
        );
    }
    assert_eq!(minion.read("log"), "");
}

#[tokio::test]
async fn a_user_is_added_by_one_command() {
    let minion = minion();
    let profile =
        json!({"uid": 2001, "groups": "a,b", "fullname": "Ada", "workphone": 7, "system": true});
    assert_eq!(
        minion.call("user.add", json!(["ada"]), profile).await,
        (json!(true), 0)
    );
    assert_eq!(
        minion.read("log"),
        "useradd -u 2001 -G a,b -c Ada,,7 -m -r -- ada\n"
    );
}

#[tokio::test]
async fn text_becomes_no_option_line_or_field() {
    let minion = minion();
    for (function, args) in [
        ("user.add", json!(["-o"])),
        ("user.chshell", json!(["root", "/bin/sh:x"])),
        ("user.chgroups", json!(["root", ["a\nb"]])),
        ("group.adduser", json!(["root", "a,b"])),
        ("shadow.set_password", json!(["ada", "x\nroot:y"])),
        ("cron.raw_cron", json!(["../x"])),
    ] {
        minion.refuses(function, args, "must be").await;
    }
    minion
        .refuses(
            "user.chfullname",
            json!(["root", "a,b"]),
            "Unsupported char",
        )
        .await;
    assert_eq!(minion.read("log"), "");
}

#[tokio::test]
async fn a_hash_is_on_no_command_line_and_in_no_error() {
    let minion = minion();
    minion
        .get("shadow.set_password", json!(["ada", "$6$a$b"]))
        .await;
    minion
        .get("shadow.set_expire", json!(["ada", "1970-02-01"]))
        .await;
    assert_eq!(minion.read("log"), "chpasswd -e\nchage -E 31 -- ada\n");
    assert_eq!(minion.read("stdin"), "ada:$6$a$b\n");

    minion.script("bin/chpasswd", "read line; echo \"bad $line\"; exit 1");
    let args = json!(["ada", "$6$a$b"]);
    minion
        .refuses("shadow.set_password", args, "bad ada:XXX-REDACTED-XXX")
        .await;
}

#[tokio::test]
async fn hashes_are_those_of_crypt() {
    for (algorithm, hash) in [
        (
            "sha256",
            "$5$saltstring$5B8vYYiY.CVt1RlTTf8KbXBH3hsxY/GNooZaBBGWEc5",
        ),
        (
            "sha512",
            "$6$saltstring$svn8UoSVapNtMuq1ukKS4tPQd8iKwSMHWjl/O817G3uBnIFNjnQJuesI68u4OTLiBFdcbYEdFCoEOfaS35inz1",
        ),
    ] {
        let args = json!(["Hello world!", "saltstring", algorithm]);
        assert_eq!(Minion::new().get("shadow.gen_password", args).await, hash);
    }
}

#[tokio::test]
async fn a_dry_run_needs_no_user_group_or_program() {
    let sls = "a: {user.present: [name: root, gid: later, groups: [later], remove_groups: false]}\n\
               b: {user.present: [name: later, groups: [later]]}\n\
               c: {cron.present: [user: later]}\n\
               d: {ssh_auth.present: [name: QUJD, user: later]}\n\
               e: {group.present: [name: later, members: [later]]}";
    let states = Minion::with_programs(&[]).apply(sls, true).await;
    for state in states.as_object().unwrap().values() {
        assert!(state["result"].is_null(), "{state}");
    }
}

#[tokio::test]
async fn a_change_that_is_not_allowed_or_does_not_take_fails() {
    let minion = minion();
    let sls = "a: {user.present: [name: root, uid: 7]}\n\
               b: {user.present: [name: root, shell: /no/such, createhome: false]}\n\
               c: {group.present: [name: root, addusers: [no-such]]}";
    let states = minion.apply(sls, false).await;
    for (id, cause) in [
        ("a", "allow_uid_change"),
        ("b", "shell: /no/such"),
        ("c", "could not"),
    ] {
        assert_eq!(states[id]["result"], false);
        assert!(
            states[id]["comment"].as_str().unwrap().contains(cause),
            "{states}"
        );
    }
    assert_eq!(
        minion.read("log"),
        "usermod -s /no/such -- root\ngpasswd -a no-such -- root\n"
    );
}

#[tokio::test]
async fn a_crontab_converges_and_is_then_read_once() {
    let minion = minion();
    let sls = "boot: {cron.present: [special: '@reboot']}\n\
               job: {cron.present: [name: run, identifier: job, minute: 5, comment: why]}\n\
               EMPTY: cron.env_present";
    assert_eq!(
        minion.converge(sls).await["job"]["changes"],
        json!({"root": "run"})
    );
    assert_eq!(
        minion.read("tab"),
        "# Lines below here are managed by Salt, do not edit\nEMPTY=\"\"\n\
         # why SALT_CRON_IDENTIFIER:job\n5 * * * * run\n# SALT_CRON_IDENTIFIER:boot\n@reboot boot\n"
    );
    minion.write("log", "");
    minion.apply(sls, false).await;
    assert_eq!(minion.read("log").lines().count(), 1);

    let sls = "job: cron.absent\nEMPTY: cron.env_absent\nboot: {cron.absent: [special: '@reboot']}";
    minion.converge(sls).await;
    assert_eq!(minion.read("tab").lines().count(), 1);

    minion.write("salt/tab", "{{ minute }} * * * * whole");
    minion
        .converge("salt://tab: {cron.file: [template: jinja, context: {minute: 3}]}")
        .await;
    assert_eq!(minion.read("tab"), "3 * * * * whole\n");
}

#[tokio::test]
async fn a_crontab_that_cannot_be_read_is_not_overwritten() {
    let minion = minion();
    let args = json!(["root", "A", "b"]);
    minion.write("tab", b"# caf\xe9\n");
    minion
        .refuses("cron.set_env", args.clone(), "not UTF-8")
        .await;
    minion.script("bin/crontab", "echo 'out of memory' >&2; exit 1");
    minion.refuses("cron.set_env", args, "out of memory").await;
}

#[tokio::test]
async fn aliases_converge_and_are_published() {
    let minion = Minion::with_programs(&[("newaliases", "")]);
    minion.write("pillar/top.sls", "base: {'*': [mail]}");
    minion.write(
        "pillar/mail.sls",
        format!("aliases.file: {}", minion.path("aliases").display()),
    );
    minion.write("aliases", "www: root\n# end\n");
    minion
        .converge("ops: {alias.present: [target: [ada, bob]]}\nwww: alias.absent")
        .await;
    assert_eq!(minion.read("aliases"), "# end\nops: ada, bob\n");
    assert_eq!(minion.read("log").lines().count(), 2);
}
