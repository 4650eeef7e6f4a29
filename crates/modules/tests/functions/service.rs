use serde_json::json;

use crate::Minion;

const SYSTEMCTL: &str = r#"
for unit; do :; done
case "$1 $* " in
  *" MainPID -- brine-minion "*) echo "MainPID=$PPID" ;;
  *" MainPID "*) echo MainPID=1 ;;
  *" NeedDaemonReload -- edited "*) echo NeedDaemonReload=yes ;;
  *" ActiveState -- web "*) echo ActiveState=active ;;
  *" LoadState -- web "*) echo LoadState=loaded ;;
  *" LoadState "*) echo LoadState=not-found ;;
  *" Id "*) echo "Id=$unit.service" ;;
  *" --property "*) echo Other=no ;;
  show*) printf 'After=a b\nExecStart={ path=/bin/web ; pid=0 }\nEnvironment=A=1\n' ;;
  is-enabled*) [ "$unit" = web.service ] ;;
  list-unit-files*) printf 'web.service enabled enabled\nwebhook.service disabled -\napt.timer enabled -\n' ;;
  list-units*) printf 'web.service loaded active running Web\nold.service not-found inactive dead old\n' ;;
  *" broken "*) echo "Job for broken.service failed." >&2; exit 1 ;;
esac"#;

fn minion() -> Minion {
    Minion::with_programs(&[("systemctl", SYSTEMCTL), ("systemd-run", "")])
}

fn actions(minion: &Minion) -> Vec<String> {
    let log = minion
        .read("log")
        .replace(" --no-pager --no-ask-password", "");
    log.lines()
        .filter(|line| !line.starts_with("systemctl show"))
        .map(str::to_owned)
        .collect()
}

#[tokio::test]
async fn actions_reach_systemctl_and_its_failure_the_caller() {
    let minion = minion();
    assert_eq!(minion.get("service.restart", json!(["edited"])).await, true);
    minion
        .get("service.stop", json!(["getty@tty1.service", true]))
        .await;
    let expected = [
        "systemctl daemon-reload",
        "systemctl restart -- edited",
        "systemctl stop --no-block -- getty@tty1.service",
    ];
    assert_eq!(actions(&minion), expected);
    minion
        .refuses(
            "service.start",
            json!(["broken"]),
            "Job for broken.service failed.",
        )
        .await;
}

#[tokio::test]
async fn the_minions_own_restart_is_left_to_a_timer() {
    let minion = minion();
    assert_eq!(
        minion.get("service.restart", json!(["brine-minion"])).await,
        true
    );
    let timer = "systemd-run --quiet --on-active=3s --timer-property=AccuracySec=100ms -- systemctl restart -- brine-minion";
    assert_eq!(actions(&minion), [timer]);
}

#[tokio::test]
async fn questions_have_salts_answers() {
    let minion = minion();
    for (function, args, expected) in [
        ("status", json!(["web"]), json!(true)),
        ("status", json!(["db"]), json!(false)),
        (
            "status",
            json!(["web*"]),
            json!({"web": true, "webhook": false}),
        ),
        ("enabled", json!(["web"]), json!(true)),
        ("disabled", json!(["db"]), json!(true)),
        ("available", json!(["web"]), json!(true)),
        ("missing", json!(["db"]), json!(true)),
        ("get_all", json!([]), json!(["apt.timer", "web", "webhook"])),
        ("get_enabled", json!([]), json!(["apt.timer", "web"])),
        ("get_running", json!([]), json!(["web"])),
        (
            "show",
            json!(["web"]),
            json!({"After": ["a", "b"], "ExecStart": {"path": "/bin/web", "pid": "0"}, "Environment": "A=1"}),
        ),
    ] {
        assert_eq!(
            minion.get(&format!("service.{function}"), args).await,
            expected,
            "{function}"
        );
    }
}

#[tokio::test]
async fn a_name_is_only_a_name_and_no_systemd_is_no_answer() {
    let minion = minion();
    for name in ["--force", "-H", "a b", "a;b", "$(a)", "*", "/a", ""] {
        minion
            .refuses("service.stop", json!([name]), "'name' must be")
            .await;
    }
    minion
        .refuses("service.status", json!(["--all"]), "'name' must be")
        .await;
    assert_eq!(minion.read("log"), "");
    let unbooted = Minion::with_programs(&[("systemctl", "echo not booted >&2; exit 1")]);
    unbooted
        .refuses("service.status", json!(["web"]), "not booted")
        .await;
    Minion::with_programs(&[])
        .refuses("service.start", json!(["web"]), "has no systemctl")
        .await;
}

#[tokio::test]
async fn salts_further_arguments_are_taken() {
    let minion = minion();
    minion
        .get("service.start", json!(["web", false, false, true]))
        .await;
    assert_eq!(
        actions(&minion),
        [
            "systemctl unmask --runtime -- web",
            "systemctl start -- web"
        ]
    );
    assert_eq!(
        minion.get("service.status", json!(["web", "webd"])).await,
        true
    );
    assert_eq!(
        minion.get("service.masked", json!(["web", true])).await,
        false
    );
    minion.script(
        "bin/systemctl",
        r"printf 'dbus.service static -\nweb.service enabled -\n'",
    );
    assert_eq!(
        minion.get("service.get_static", json!([])).await,
        json!(["dbus"])
    );
}
