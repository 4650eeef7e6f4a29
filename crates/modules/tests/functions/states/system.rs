//! Packages and services, against programs that keep their state in files.

use serde_json::json;

use crate::Minion;

const APT_GET: &str = r#"for word; do case $word in
    install | remove) verb=$word ;;
    -* | update) ;;
    *) name=${word%=*}; grep -v " $name " db > new; mv new db
       [ $verb = remove ] || echo "installed $name $(echo "$word=2.0" | cut -d= -f2) all" >> db ;;
esac; done"#;

const APT_CACHE: &str = r#"shift 2; for name; do
    printf '%s:\n  Installed: (none)\n  Candidate: 2.0\n  Version table:\n     2.0 500\n        500 file:/r ./ Packages\n *** 1.10 500\n     1.9 500\n' $name
done"#;

const SYSTEMCTL: &str = r#"verb=$1; all="$*"; units=${all#* -- }; for unit in $units; do case $verb in
    show) case $all in *LoadState,*)
        printf 'LoadState=loaded\nActiveState=%s\nUnitFileState=%s\n\n' $(cat $unit.active || echo inactive) $(cat $unit.file || echo disabled) ;;
    esac ;;
    start) [ $unit = crashes ] || echo active > $unit.active ;;
    stop) rm $unit.active ;;
    enable) echo enabled > $unit.file ;;
esac; done"#;

fn count(minion: &Minion, words: &str) -> usize {
    minion
        .read("log")
        .lines()
        .filter(|line| line.contains(words))
        .count()
}

#[tokio::test]
async fn packages_converge_and_a_run_without_changes_asks_once() {
    let programs = [
        ("apt-get", APT_GET),
        ("apt-cache", APT_CACHE),
        ("dpkg", "echo amd64"),
        ("dpkg-query", "cat db"),
    ];
    let minion = Minion::with_programs(&programs);
    minion.write(
        "db",
        "installed stale 1.9 all\ninstalled unwanted 1 all\ninstalled content 1.9 all\n",
    );
    let sls = "plain: pkg.installed\nstale: pkg.latest\nunwanted: pkg.removed\nfresh: pkg.latest\n\
               some: {pkg.installed: [pkgs: [content, ranged: '>=1.9, <2']]}";
    let states = minion.converge(sls).await;
    assert_eq!(
        states["some"]["changes"],
        json!({"ranged": {"old": "", "new": "1.10"}})
    );
    assert_eq!(
        states["stale"]["changes"],
        json!({"stale": {"old": "1.9", "new": "2.0"}})
    );
    minion.write("log", "");
    minion.apply(sls, false).await;
    assert_eq!(
        ["update", "apt-cache", "install"].map(|words| count(&minion, words)),
        [1, 1, 0]
    );
    assert_eq!(count(&minion, "dpkg-query"), 1);
    let states = minion
        .apply("a: {pkg.installed: [version: '9']}", false)
        .await;
    assert_eq!(
        states["a"]["comment"],
        "No version of a that is available matches '9'"
    );
}

#[tokio::test]
async fn services_converge_react_to_what_they_watch_and_are_asked_for_once() {
    let minion = Minion::with_programs(&[("systemctl", SYSTEMCTL)]);
    minion.write("old.active", "active");
    let sls = |word| {
        format!(
            "HERE/conf: {{file.managed: [contents: {word}]}}\nold: service.dead\n\
             web: {{service.running: [enable: true, reload: true, watch: [file: HERE/conf]]}}"
        )
    };
    minion.converge(&sls("one")).await;
    assert_eq!(
        ["start", "enable", "stop", "reload"]
            .map(|verb| count(&minion, &format!("systemctl {verb}"))),
        [1, 1, 1, 0]
    );
    minion.write("log", "");
    minion.apply(&sls("one"), false).await;
    assert_eq!(count(&minion, "systemctl"), 1);
    assert_eq!(
        minion.apply(&sls("two"), false).await["web"]["comment"],
        "Service web was reloaded"
    );
    assert_eq!(
        minion.apply("crashes: service.running", false).await["crashes"]["result"],
        false
    );
}

#[tokio::test]
async fn grains_converge() {
    let minion = Minion::new();
    minion.converge("team:lead: {grains.present: [value: ann]}\ntags: {grains.list_present: [value: [a, b]]}").await;
    assert_eq!(
        minion.get("grains.item", json!(["team", "tags"])).await,
        json!({"team": {"lead": "ann"}, "tags": ["a", "b"]})
    );
}
