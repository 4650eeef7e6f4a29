//! Files and pillar that exist only at the top.

use brine_lab::wait_until;
use serde_json::json;

use super::{Branch, UPPER};
use crate::Result;
use crate::lab::{Lab, PATIENT, each, wait_for_warning};
use crate::revisions::{apply, last_names, run, write, write_words};

#[test]
fn a_tree_at_the_top_is_applied_two_tiers_down_and_also_while_the_top_is_gone() -> Result {
    let mut top = Lab::start_with(1, UPPER, &["a"])?;
    let eu = Branch::start(&top, "eu", 3, &["b"])?;
    let rack = Branch::start(&eu, "rack", 1, &["c"])?;
    wait_until("the lowest minion at the top", || {
        top.job(0, &["c", "--preview-target"])
            .is_ok_and(|ran| ran.json() == json!(["c"]))
    })?;

    write_words(&top.masters[0], "one")?;
    assert_eq!(apply(&top, 0, &[])?, each(&["a", "b", "c"], "one:one"));
    write(
        &top.masters[0],
        &[
            (
                "pillar/words.sls",
                "word: {{ grains.branch }}/{{ grains.id }}",
            ),
            ("salt/run.sh", "echo ran"),
        ],
    )?;
    let expected = json!({"a": "one:/a", "b": "one:eu/b", "c": "one:eu/rack/c"});
    assert_eq!(apply(&top, 0, &[])?, expected);
    let script = top.job(0, &[PATIENT, "c", "cmd.script", "salt://run.sh"])?;
    assert_eq!(script.json()["c"]["stdout"], "ran", "{script:?}");

    let function = json!({"own": {"file.managed": [
        {"name": rack.minions[0].dir.join("functions/site.run")}, {"source": "salt://function"}, {"mode": "0755"}, {"makedirs": true},
    ]}});
    write(
        &top.masters[0],
        &[
            ("salt/own.sls", &function.to_string()),
            ("salt/function", "#!/bin/sh\necho 42"),
        ],
    )?;
    top.job(0, &[PATIENT, "c", "state.apply", "own"])?;
    assert_eq!(
        top.job(0, &[PATIENT, "c", "site.run"])?.json(),
        json!({"c": 42})
    );

    // A branch's own files come first.
    write(&rack.masters[0], &[("salt/word", "own")])?;
    assert_eq!(apply(&top, 0, &[])?["c"], "own:eu/rack/c");

    let current = top.masters[0].status()["revisions"][0].clone();
    wait_until("the lowest tier to inherit", || {
        rack.masters[0].status()["revisions"][1] == current
    })?;
    assert_eq!(
        run(&rack.masters[0], &["fileserver.file_list"])?,
        json!([
            "function",
            "own.sls",
            "run.sh",
            "top.sls",
            "word",
            "words.sls"
        ])
    );
    assert_eq!(
        run(&rack.masters[0], &["pillar.show_pillar", "c"])?,
        json!({"word": "eu/rack/c"})
    );
    let in_eu = json!({"b": "one:eu/b", "c": "own:eu/rack/c"});
    assert_eq!(apply(&eu, 1, &[])?, in_eu);

    top.masters[0].kill();
    wait_for_warning(&eu.masters[0], "last had from the tier above")?;
    assert_eq!(apply(&eu, 2, &[])?, in_eu);
    let called = rack.minions[0].run("brine-call", &["state.apply", "--out=json"])?;
    assert_eq!(last_names(&called), json!({"local": "own:eu/rack/c"}));

    assert_eq!(
        run(&eu.masters[0], &["fileserver.drop_inherited"])?,
        json!([current])
    );
    assert_eq!(eu.masters[0].status()["revisions"], json!([]));
    Ok(())
}

#[test]
fn the_mine_crosses_a_link_only_where_both_clusters_allow_it() -> Result {
    let top = Lab::start_with(1, &format!("{UPPER}mine_for_branches: True\n"), &["a"])?;
    let mut branches = Vec::new();
    for (name, minion, options) in [
        (
            "open",
            "b",
            "syndic_share_mine: True\nsyndic_read_mine: True\n",
        ),
        ("shut", "c", ""),
    ] {
        branches.push(Branch::offer(
            &top,
            name,
            Lab::start(1, &[minion])?,
            options,
        )?);
        top.accept_branch(name)?;
    }
    top.wait_for_roster(0, 3)?;
    let send = [
        PATIENT,
        "*",
        "mine.send",
        "id",
        "mine_function=grains.get",
        "key=id",
    ];
    assert_eq!(top.job(0, &send)?.json(), each(&["a", "b", "c"], true));
    let shared = json!({"a": "a", "b": "b"});
    wait_until("the branch's entry at the top", || {
        top.job(0, &[PATIENT, "*", "mine.get", "*", "id"])
            .is_ok_and(|ran| ran.json() == json!({"a": shared, "b": shared, "c": {"c": "c"}}))
    })?;

    // A run in a branch shows at the top.
    write_words(&top.masters[0], "one")?;
    top.job(0, &[PATIENT, "c", "state.apply"])?;
    wait_until("the run at the top", || {
        top.masters[0].query("brine-run", &["state.drift"])["shut/c"]["current"] == true
    })?;
    Ok(())
}

#[test]
fn a_branch_has_the_pillar_of_a_revision_as_soon_as_it_takes_that_over() -> Result {
    let mut top = Lab::start_with(1, UPPER, &[])?;
    let eu = Branch::start(&top, "eu", 1, &["b"])?;
    top.wait_for_roster(0, 1)?;
    write_words(&top.masters[0], "one")?;
    assert_eq!(apply(&top, 0, &[])?, json!({"b": "one:one"}));
    write_words(&top.masters[0], "two")?;
    let second = run(&top.masters[0], &["fileserver.update"])?["revision"].clone();
    wait_until("the branch to inherit", || {
        eu.masters[0].status()["revisions"][0] == second
    })?;
    top.masters[0].kill();
    assert_eq!(apply(&eu, 0, &[])?, json!({"b": "two:two"}));
    let ping = eu.job(0, &[PATIENT, "-I", "word:two", "test.ping"])?;
    assert_eq!(ping.json(), json!({"b": true}), "{ping:?}");
    Ok(())
}
