mod arguments;

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::Minion;

/// A change turns the database into the file `next`, and fails if there is a file `fail`.
const APT_GET: &str = r#"
case "$*" in
  *update) printf 'Hit:1 file:/a x InRelease\nGet:2 file:/b x InRelease [48 kB]\nReading...\n' ;;
  --just-print*) printf 'Inst vim [1] (2 x [amd64])\nConf vim (2 x [amd64])\n' ;;
  *) [ "$DEBIAN_FRONTEND" = noninteractive ] && mv next db && ! cat fail 2>/dev/null ;;
esac"#;

const DNF: &str = r#"
case "$*" in
  *check-update) printf '\nvim.noarch  2:9-2  base\nlong.i686\n  3-1  base\nObsoleting Packages\na.noarch 1-1 base\n'; exit 100 ;;
  *makecache) ;;
  *) mv next db ;;
esac"#;

fn apt() -> Minion {
    let minion = Minion::with_programs(&[
        ("apt-get", APT_GET),
        (
            "apt-cache",
            r"printf 'vim:\n  Installed: 1\n  Candidate: 1:2\n'",
        ),
        ("apt-mark", "[ $1 != showhold ] || echo vim"),
        ("dpkg", "echo amd64"),
        ("dpkg-query", "cat db"),
    ]);
    minion.write(
        "db",
        "installed vim 1 amd64\ninstalled libc 5 i386\nconfig-files old 3 all\n",
    );
    minion
}

fn last(minion: &Minion, program: &str) -> String {
    let log = minion.read("log");
    let line = log
        .lines()
        .rfind(|line| line.starts_with(program))
        .unwrap_or("");
    line.split(' ')
        .filter(|word| !word.starts_with("-o"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn apt_installs_and_reports_what_changed() {
    let minion = apt();
    minion.write(
        "next",
        "installed vim 2 amd64\ninstalled libc 5 i386\ninstalled g++ 4:12 amd64\n",
    );
    let kwargs = json!({"pkgs": ["g++", {"vim": 2}], "fromrepo": "stable"});
    let changes = json!({"g++": {"old": "", "new": "4:12"}, "vim": {"old": "1", "new": "2"}});
    assert_eq!(
        minion.call("pkg.install", json!([]), kwargs).await,
        (changes, 0)
    );
    assert_eq!(
        last(&minion, "apt-get"),
        "apt-get -q -y install --allow-downgrades --target-release=stable g++ vim=2"
    );

    minion.write("next", "installed vim 2 amd64\ninstalled g++ 4:12 amd64\n");
    minion.write("fail", "E: broken");
    let (error, retcode) = minion.call("pkg.upgrade", json!([]), json!({})).await;
    let expected = "ERROR: apt-get failed with exit code 1: E: broken\n\nChanges: {\"libc:i386\":{\"old\":\"5\",\"new\":\"\"}}";
    assert_eq!((error, retcode), (json!(expected), 1));
}

#[tokio::test]
async fn apt_removes_only_what_is_there() {
    let minion = apt();
    assert_eq!(
        minion.get("pkg.remove", json!(["old,vim+"])).await,
        json!({})
    );
    assert_eq!(last(&minion, "apt-get"), "");
    minion.write("next", "installed libc 5 i386\n");
    let changes = json!({"installed": {"vim": {"old": "1", "new": ""}}, "removed": {"old": {"old": "3", "new": ""}}});
    assert_eq!(
        minion.get("pkg.purge", json!(["old,vim,none"])).await,
        changes
    );
    assert_eq!(last(&minion, "apt-get"), "apt-get -q -y purge old vim");
}

#[tokio::test]
async fn apt_answers_questions() {
    let minion = apt();
    for (function, args, expected) in [
        (
            "list_pkgs",
            json!([]),
            json!({"libc:i386": "5", "vim": "1"}),
        ),
        ("version", json!(["old"]), json!("")),
        ("version", json!(["v*"]), json!({"vim": "1"})),
        ("latest_version", json!(["vim"]), json!("1:2")),
        ("list_upgrades", json!([]), json!({"vim": "2"})),
        (
            "refresh_db",
            json!([]),
            json!({"file:/a x InRelease": null, "file:/b x InRelease": true}),
        ),
    ] {
        assert_eq!(
            minion.get(&format!("pkg.{function}"), args).await,
            expected,
            "{function}"
        );
    }
    let held = minion.get("pkg.hold", json!(["git,vim"])).await;
    assert_eq!(
        json!([held["git"]["changes"]["new"], held["vim"]["changes"]]),
        json!(["hold", {}])
    );
    assert_eq!(last(&minion, "apt-mark hold"), "apt-mark hold git");
}

#[tokio::test]
async fn dnf_does_the_same() {
    let minion = Minion::with_programs(&[("dnf", DNF), ("rpm", "cat db")]);
    minion.write("db", "kernel 5-1 noarch\ngpg-pubkey 1-1 (none)\n");
    minion.write("next", "kernel 6-1 noarch\nkernel 5-1 noarch\n");
    let changed = minion
        .call("pkg.install", json!(["kernel"]), json!({"version": "6-1"}))
        .await;
    assert_eq!(
        changed,
        (json!({"kernel": {"old": "5-1", "new": "5-1,6-1"}}), 0)
    );
    assert_eq!(last(&minion, "dnf"), "dnf -y install --best kernel-6-1");
    let upgrades = minion.get("pkg.list_upgrades", json!([])).await;
    assert_eq!(upgrades, json!({"long.i686": "3-1", "vim": "2:9-2"}));
}

#[tokio::test]
async fn the_headings_of_dnf_5_are_no_packages() {
    let table = "Upgrades\\nvim.noarch 2:9-2 base\\nSecurity: kernel-6.1 is running\\n\\n\
                 Obsoleting packages\\na.noarch 1-1 base\\n";
    let minion = Minion::with_programs(&[("dnf", &format!("printf '{table}'; exit 100"))]);
    let upgrades = minion.get("pkg.list_upgrades", json!([false])).await;
    assert_eq!(upgrades, json!({"vim": "2:9-2"}));
}

/// The refusals are those of Debian 12's apt and dpkg.
#[tokio::test]
async fn apt_is_run_again_while_another_process_holds_a_lock() {
    let apt = "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 7 (apt)";
    let dpkg = "dpkg: error: dpkg frontend lock was locked by another process with pid 7";
    for (function, args, program, verb, refusal, runs) in [
        ("refresh_db", json!([]), "apt-get", "update", apt, 2),
        ("install", json!(["vim"]), "apt-get", "install", apt, 2),
        ("hold", json!(["git"]), "apt-mark", "hold", dpkg, 2),
        (
            "refresh_db",
            json!([]),
            "apt-get",
            "update",
            "E: Could not open lock file",
            1,
        ),
    ] {
        let minion = self::apt();
        minion.write("refusal", refusal);
        let script = format!(
            "PATH=/usr/bin:/bin; cd {}; case \" $* \" in *' {verb} '*) echo >> runs; \
             if [ -e refusal ]; then cat refusal >&2; rm refusal; exit 100; fi; esac",
            minion.path("").display()
        );
        minion.script(&format!("bin/{program}"), &script);
        let (value, retcode) = minion
            .call(&format!("pkg.{function}"), args, json!({}))
            .await;
        assert_eq!(
            (minion.read("runs").len(), retcode == 0),
            (runs, runs == 2),
            "{function}: {value}"
        );
    }
}

#[tokio::test]
async fn a_name_is_only_a_name() {
    let minion = apt();
    for name in [
        "-oA=b",
        "a,--purge",
        "a b",
        "a;b",
        "$(a)",
        "vim-",
        "./a.deb",
        "?installed",
        "a*",
        "",
    ] {
        for function in ["pkg.install", "pkg.remove", "pkg.hold"] {
            minion
                .refuses(function, json!([name]), "'name' must be")
                .await;
        }
    }
    for kwargs in [
        json!({"version": "1 -y"}),
        json!({"version": 1.1}),
        json!({"fromrepo": "-x"}),
        json!({"pkgs": [{"-a": 1}]}),
    ] {
        assert_eq!(
            minion.call("pkg.install", json!(["vim"]), kwargs).await.1,
            1
        );
    }
    assert_eq!(minion.read("log"), "");
}

#[tokio::test]
async fn on_debian_the_real_dpkg_is_read() {
    assert!(
        Path::new("/etc/debian_version").exists(),
        "this test needs Debian; `-- --skip on_debian_` leaves all such tests out"
    );
    let minion = Minion::new();
    let asked = Command::new("dpkg-query")
        .args(["-W", "-f${Version}", "dpkg"])
        .output();
    let version = String::from_utf8(asked.unwrap().stdout).unwrap();
    assert_eq!(minion.get("pkg.version", json!(["dpkg"])).await, version);
    assert_eq!(
        minion.get("pkg.list_pkgs", json!([])).await["dpkg"],
        version
    );
    let owners = minion
        .get("pkg.owner", json!(["/usr/bin/dpkg", "/no/such"]))
        .await;
    assert_eq!(owners, json!({"/usr/bin/dpkg": "dpkg", "/no/such": ""}));
    let files = minion.get("pkg.file_list", json!(["dpkg"])).await;
    assert!(
        files["files"]
            .as_array()
            .unwrap()
            .contains(&json!("/usr/bin/dpkg"))
    );
    let unknown = minion
        .call(
            "pkg.latest_version",
            json!(["dpk."]),
            json!({"refresh": false}),
        )
        .await;
    assert_eq!(unknown, (json!(""), 0));
}
