//! The firewall, SELinux and ACLs. A fake program prints the file `before` until it is asked for a
//! change, and `after` from then on.

use serde_json::json;

use crate::Minion;

/// `question` is the pattern of the command lines that change nothing.
fn with_fake(program: &str, question: &str, before: &str, after: &str) -> Minion {
    let body = format!(
        "case \"$*\" in *--locallist*) ;; *bogus*) echo INVALID >&2; exit 1 ;;\n\
         {question}) cat before ;; *) cp after before; cat said ;; esac"
    );
    let minion = Minion::with_programs(&[
        (program, &body),
        ("setsebool", "cp after before"),
        ("getfacl", r"printf 'user::rw-\nuser:0:r--\n'"),
    ]);
    minion.write("before", before);
    minion.write("after", after);
    minion.write("said", "");
    minion
}

/// The calls that are not questions.
fn orders(minion: &Minion) -> Vec<String> {
    let log = minion.read("log");
    let orders = log.lines().filter(|line| !line.contains("--list"));
    orders
        .map(|line| line.replace("firewall-cmd --permanent --zone=public ", ""))
        .collect()
}

const ZONE: &str = "public (default, active)\n  target: default\n  interfaces: eth0\n  sources: \n  \
    services: cockpit ssh\n  ports: 8000-9000/tcp\n  masquerade: no\n  forward-ports: \n  rich rules: \n";

#[tokio::test]
async fn a_zone_gains_entries_before_it_loses_any() {
    let after = "public (default)\n  services: http ssh\n  ports: 8080/tcp\n  masquerade: yes\n  \
        forward-ports: \n\tport=80:proto=tcp:toport=81:toaddr=fd00::1\n  rich rules: \n\
        \trule family=\"ipv4\" source NOT address=\"10.0.0.0/8\" log prefix=\"a b\" drop\n";
    let minion = with_fake("firewall-cmd", "*--list*", ZONE, after);
    let rule = "rule source not address=10.0.0.0/8 family=ipv4 drop log prefix='a b'";
    let sls = format!(
        "public: {{firewalld.present: [default: true, masquerade: true, services: [ssh, http], \
         prune_services: true, ports: [8080/tcp], prune_ports: true, \
         port_fwd: ['80:81:tcp:fd00::1'], rich_rules: [\"{rule}\"], prune_rich_rules: true]}}"
    );
    let changes = &minion.converge(&sls).await["public"]["changes"];
    assert_eq!(
        changes["services"],
        json!({"old": ["cockpit", "ssh"], "new": ["ssh", "http"]})
    );
    assert_eq!(
        changes["port_fwd"]["new"][0]["Destination address"],
        "fd00::1"
    );
    assert_eq!(
        orders(&minion),
        [
            "--add-masquerade",
            "--add-port=8080/tcp",
            "--remove-port=8000-9000/tcp",
            "--add-port=8080/tcp",
            "--add-forward-port=port=80:proto=tcp:toport=81:toaddr=fd00::1",
            "--add-service=http",
            "--remove-service=cockpit",
            &format!("--add-rich-rule={rule}"),
            "firewall-cmd --reload",
        ]
    );
}

#[tokio::test]
async fn settled_zones_cost_one_question_and_a_bad_entry_prunes_nothing() {
    let minion = with_fake("firewall-cmd", "*--list*", ZONE, ZONE);
    let sls = "a: {firewalld.present: [name: public, ports: [8080/tcp], default: true]}\n\
               b: {firewalld.present: [name: public, interfaces: [eth0]]}";
    minion.apply(sls, false).await;
    assert_eq!(
        minion.read("log"),
        "firewall-cmd --permanent --list-all-zones\n"
    );
    let sls = "public: {firewalld.present: [services: [bogus], prune_services: true]}";
    assert_eq!(minion.apply(sls, false).await["public"]["result"], false);
    assert_eq!(
        orders(&minion),
        ["--add-service=bogus", "firewall-cmd --reload"]
    );
}

#[tokio::test]
async fn file_contexts_are_added_modified_and_removed() {
    let rule = |kind| format!("/srv(/.*)?     all files     system_u:object_r:{kind}:s0 \n");
    let other = "/srv(/.*)?     directory     system_u:object_r:b_t:s0 \n";
    let minion = with_fake("semanage", "*--list*", other, &rule("a_t"));
    let sls = |state| format!("a: {{selinux.fcontext_policy_{state}, name: '/srv(/.*)?']}}");
    minion.converge(&sls("present: [sel_type: a_t")).await;
    minion.write("after", rule("b_t"));
    assert_eq!(
        minion.converge(&sls("present: [sel_type: b_t")).await["a"]["changes"],
        json!({"old": {"/srv(/.*)?": {"sel_type": "a_t"}}, "new": {"/srv(/.*)?": {"sel_type": "b_t"}}})
    );
    minion.write("after", other);
    minion.apply(&sls("absent: [sel_type: a_t"), false).await;
    minion.converge(&sls("absent: [sel_type: b_t")).await;
    assert_eq!(
        orders(&minion),
        [
            "semanage fcontext --add --ftype=a --type=a_t /srv(/.*)?",
            "semanage fcontext --modify --ftype=a --type=b_t /srv(/.*)?",
            "semanage fcontext --delete --ftype=a /srv(/.*)?",
        ]
    );
}

#[tokio::test]
async fn files_are_relabelled_unless_an_admin_chose_their_label() {
    let change = "/a to b from u:object_r:var_t:s0 to u:object_r:web_t:s0\n";
    let kept = "/c not reset as customized by admin to u:object_r:container_file_t:s0\n";
    let minion = with_fake(
        "restorecon",
        "-n*",
        &format!("Would relabel {change}"),
        kept,
    );
    minion.write("said", format!("Relabeled {change}"));
    let sls = "a: {selinux.fcontext_policy_applied: [name: HERE, recursive: true]}";
    assert_eq!(
        minion.converge(sls).await["a"]["changes"],
        json!({"/a to b": {"old": {"sel_type": "var_t"}, "new": {"sel_type": "web_t"}}})
    );
}

#[tokio::test]
async fn booleans_and_ports_are_set() {
    let (before, after) = ("web   (on   ,  off)  A (b)", "web   (on   ,   on)  A (b)");
    let minion = with_fake("semanage", "*--list*", before, after);
    let sls = "web: {selinux.boolean: [value: true, persist: true]}";
    assert_eq!(
        minion.converge(sls).await["web"]["changes"],
        json!({"web": {"old": ["on", "off"], "new": ["on", "on"]}})
    );
    minion.write("before", "ssh_port_t    tcp    22\nother_t    udp    2222");
    minion.write("after", "ssh_port_t    tcp    2222, 22");
    let sls = "a: {selinux.port_policy_present: [sel_type: ssh_port_t, protocol: tcp, port: 2222]}";
    assert_eq!(
        minion.converge(sls).await["a"]["changes"],
        json!({"old": null, "new": {"sel_type": "ssh_port_t", "protocol": "tcp", "port": "2222, 22"}})
    );
    assert_eq!(
        orders(&minion),
        [
            "setsebool -P web=on",
            "semanage port --add --proto=tcp --type=ssh_port_t 2222"
        ]
    );
}

#[tokio::test]
async fn an_acl_entry_is_set_and_removed_and_names_only_one_user() {
    let due = "/a: u::rw-,g::r--,o::r--,*";
    let minion = with_fake("setfacl", "*--test*", due, "/a\nb: *,*");
    let sls = |state, user| {
        format!("a: {{acl.{state}: [name: HERE, acl_type: user, acl_name: '{user}', perms: rw]}}")
    };
    let changes = &minion.converge(&sls("present", "root")).await["a"]["changes"];
    assert_eq!(
        [&changes["old"]["perms"], &changes["new"]["perms"]],
        ["r--", "rw"]
    );
    minion.write("before", due);
    minion.converge(&sls("absent", "root")).await;
    let log = minion.read("log");
    assert!(
        log.contains("--physical --modify=user:root:rw -- /"),
        "{log}"
    );
    assert!(log.contains("--physical --remove=user:root -- /"), "{log}");
    let states = minion.apply(&sls("present", "root:r,o:"), false).await;
    assert_eq!(states["a"]["result"], false);
    assert_eq!(minion.read("log"), log);
}
