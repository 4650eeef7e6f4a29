//! The settings of a host. Every program that would change this machine is a fake.

mod access;
mod mount;
mod processes;

use serde_json::json;

use super::{Minion, call, load};

fn with_hosts(content: impl AsRef<[u8]>) -> Minion {
    let mut minion = Minion::new();
    let option = format!("\nhosts.file: {}\n", minion.path("hosts").display());
    minion.write("minion", minion.read("minion") + &option);
    minion.write("hosts", content);
    minion.context = load(minion.folder.path());
    minion
}

#[tokio::test]
async fn host_states_move_and_remove_names() {
    let minion = with_hosts("# lan\n10.0.0.1 old web\n10.0.0.2 a b\n");
    assert_eq!(minion.get("hosts.get_ip", json!(["old"])).await, "10.0.0.1");
    let sls = "web: {host.present: [ip: [10.0.0.3, '::3'], clean: true, comment: front]}\n\
               old: {host.absent: [ip: 10.0.0.1]}\n\
               10.0.0.2: {host.only: [hostnames: c]}";
    assert_eq!(
        minion.converge(sls).await["web"]["changes"],
        json!({
            "added": {"10.0.0.3": ["web"], "::3": ["web"]},
            "comment_added": {"10.0.0.3": ["front"], "::3": ["front"]},
            "removed": {"10.0.0.1": ["web"]},
        })
    );
    assert_eq!(
        minion.read("hosts"),
        "# lan\n10.0.0.2\t\tc\n10.0.0.3\t\tweb\t\t# front\n::3\t\tweb\t\t# front\n"
    );
}

#[tokio::test]
async fn host_functions_edit_and_refuse() {
    let minion = with_hosts("10.0.0.1 a # first\n");
    assert_eq!(
        minion.get("hosts.list_hosts", json!([])).await,
        json!({"10.0.0.1": {"aliases": ["a"], "comment": "first"}})
    );
    minion.get("hosts.set_host", json!(["::2", "b c"])).await;
    minion.get("hosts.add_host", json!(["::2", "d"])).await;
    minion.get("hosts.rm_host", json!(["::2", "b"])).await;
    assert_eq!(
        minion.get("hosts.get_alias", json!(["::2"])).await,
        json!(["c", "d"])
    );
    assert_eq!(
        minion
            .get("hosts.has_pair", json!(["::2", ["c", "b"]]))
            .await,
        false
    );
    minion
        .refuses("hosts.add_host", json!(["::2", "e\n::3 f"]), "host name")
        .await;
    minion.write("hosts", b"# caf\xe9\n");
    minion
        .refuses("hosts.add_host", json!(["::2", "e"]), "UTF-8")
        .await;
}

#[tokio::test]
async fn ini_states_edit_options_and_sections() {
    let minion = Minion::new();
    minion.write("app.ini", "top=1\n[a]\nx=1\nempty=\n[b]\n");
    let sls = "set: {ini.options_present: [name: HERE/app.ini, no_spaces: true, sections: {a: {x: true}}]}\n\
               unset: {ini.options_absent: [name: HERE/app.ini, sections: {top: null, a: [empty]}]}\n\
               add: {ini.sections_present: [name: HERE/app.ini, sections: [c]]}\n\
               drop: {ini.sections_absent: [name: HERE/app.ini, sections: [b]]}";
    let states = minion.converge(sls).await;
    assert_eq!(
        states["set"]["changes"],
        json!({"a": {"x": {"before": "1", "after": "True"}}})
    );
    assert_eq!(
        states["unset"]["changes"],
        json!({"top": "1", "a": {"empty": ""}})
    );
    assert_eq!(minion.read("app.ini"), "[a]\nx=True\n\n[c]\n");
}

#[tokio::test]
async fn a_sysctl_is_kept_only_if_the_kernel_takes_it() {
    let minion = Minion::with_programs(&[("sysctl", "echo Invalid argument >&2")]);
    let sls = "kernel.ostype: {sysctl.present: [value: Linux, config: HERE/new/a.conf]}";
    assert_eq!(
        minion.converge(sls).await["kernel.ostype"]["changes"],
        json!({"kernel.ostype": "Linux"})
    );
    let config = minion.path("new/a.conf");
    minion
        .refuses(
            "sysctl.persist",
            json!(["kernel.ostype", "Other", config]),
            "Invalid argument",
        )
        .await;
    minion
        .refuses(
            "sysctl.persist",
            json!(["kernel.no_such", 1, config]),
            "does not exist",
        )
        .await;
    assert_eq!(minion.read("log"), "sysctl -w kernel.ostype=Other\n");
    assert_eq!(
        minion.get("sysctl.show", json!([config])).await,
        json!({"kernel.ostype": "Linux"})
    );
    assert_eq!(
        minion.get("sysctl.get", json!(["kernel/ostype"])).await,
        "Linux"
    );
    minion
        .refuses("sysctl.get", json!(["kernel/../../version"]), "not valid")
        .await;
}

#[tokio::test]
async fn one_kernel_module_fails_alone() {
    let minion = Minion::with_programs(&[("modprobe", "[ $2 = fake_b ]")]);
    let sls = "all: {kmod.present: [mods: [fake_a, fake_b]]}\nfake_c: kmod.absent";
    assert_eq!(minion.apply(sls, true).await["all"]["result"], json!(null));
    let states = minion.apply(sls, false).await;
    assert_eq!(
        json!([states["all"]["result"], states["fake_c"]["result"]]),
        json!([false, true])
    );
    minion
        .refuses("kmod.load", json!(["-r"]), "no dash first")
        .await;
    assert_eq!(
        minion.read("log"),
        "modprobe -- fake_a\nmodprobe -- fake_b\n"
    );
}

#[tokio::test]
async fn alternatives_are_read_from_debian_and_red_hat() {
    let sls = "same: {alternatives.install: [name: ed, link: /bin/ed, path: /a, priority: 5]}\n\
               higher: {alternatives.install: [name: ed, link: /bin/ed, path: /a, priority: 6]}\n\
               chosen: {alternatives.set: [name: ed, path: /a]}\n\
               other: {alternatives.set: [name: ed, path: /ab]}\n\
               gone: {alternatives.remove: [name: ed, path: /]}\n\
               ed: alternatives.auto";
    for shown in [
        "ed - auto mode\n  link currently points to /a\n  link ed is /bin/ed\n/a - priority 5",
        "ed - status is auto.\n link currently points to /a\n/a - family x priority 5",
    ] {
        let minion = Minion::with_programs(&[("update-alternatives", "cat shown")]);
        minion.write("shown", shown);
        minion.apply(sls, false).await;
        assert_eq!(
            minion
                .read("log")
                .replace("update-alternatives --display ed\n", ""),
            "update-alternatives --install /bin/ed ed /a 6\nupdate-alternatives --set ed /ab\n"
        );
    }
}

#[tokio::test]
async fn a_host_goes_down_after_its_return() {
    let minion = Minion::with_programs(&[("shutdown", ""), ("systemd-run", "")]);
    minion.get("system.reboot", json!([])).await;
    minion.get("system.shutdown", json!([5])).await;
    minion.get("system.halt", json!(["3:05"])).await;
    minion
        .refuses("system.poweroff", json!(["-c"]), "number of minutes")
        .await;
    assert_eq!(
        minion.read("log"),
        "systemd-run --quiet --on-active=5s --timer-property=AccuracySec=100ms -- shutdown -r now\n\
         shutdown -h +5\nshutdown -h -H 03:05\n"
    );
}

#[tokio::test]
async fn a_zone_is_a_name_and_not_a_path() {
    let minion = Minion::with_programs(&[]);
    minion
        .refuses("timezone.zone_compare", json!(["../UTC"]), "a time zone")
        .await;
    let states = minion.apply("No/Where: timezone.system", true).await;
    assert_eq!(states["No/Where"]["result"], json!(null));
}

#[tokio::test]
async fn a_locale_is_generated_once() {
    let minion = Minion::with_programs(&[
        ("locale", "cat made; true"),
        ("localedef", "echo xx_XX.utf8@euro > made"),
        ("update-locale", ""),
    ]);
    minion.converge("xx_XX.UTF-8@euro: locale.present").await;
    minion.apply("xx_XX.UTF-8@euro: locale.system", false).await;
    assert_eq!(
        minion.read("log").replace("locale -a\n", ""),
        "localedef -i xx_XX@euro -f UTF-8 -- xx_XX.UTF-8@euro\nupdate-locale LANG=xx_XX.UTF-8@euro\n"
    );
}

#[tokio::test]
async fn debconf_shows_no_password() {
    let minion = Minion::with_programs(&[("debconf-set-selections", "cat >> given")]);
    let sls = "fake: {debconf.set: [data: {fake/a: {type: boolean, value: 'false'}, fake/b: {type: password, value: s3cret}}]}\n\
               bad: {debconf.set: [data: {fake/c: {type: string, value: \"a\\nb\"}}]}";
    for is_test in [true, false] {
        let states = minion.apply(sls, is_test).await;
        assert!(
            states["fake"]["changes"]["fake/b"].is_string()
                && !states.to_string().contains("s3cret"),
            "{states}"
        );
        assert_eq!(states["bad"]["result"], false);
    }
    assert_eq!(
        minion.read("given"),
        "fake fake/a boolean false\nfake fake/b password s3cret\n"
    );
}

#[tokio::test]
async fn subnets_and_times_are_calculated() {
    for (function, args, value) in [
        (
            "network.calc_net",
            json!(["10.1.2.3", "255.255.0.0"]),
            json!("10.1.0.0/16"),
        ),
        (
            "network.calc_net",
            json!(["fd00::1/64"]),
            json!("fd00::/64"),
        ),
        (
            "network.ip_in_subnet",
            json!(["10.1.2.3", "10.0.0.0/16"]),
            json!(false),
        ),
        (
            "network.convert_cidr",
            json!(["10.1.2.3/23"]),
            json!({"network": "10.1.2.0", "netmask": "255.255.254.0", "broadcast": "10.1.3.255"}),
        ),
        ("status.time", json!(["100%%"]), json!("100%")),
    ] {
        assert_eq!(call(function, args, json!({})).await, (value, 0));
    }
    let minion = Minion::new();
    minion
        .refuses(
            "network.calc_net",
            json!(["10.0.0.1", "255.0.255.0"]),
            "is not",
        )
        .await;
    minion.refuses("status.time", json!(["%"]), "ERROR").await;
}
