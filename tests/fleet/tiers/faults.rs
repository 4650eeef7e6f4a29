//! Links, syndics and masters that fail.

use nix::sys::signal::Signal;

use super::*;
use crate::lab::{finish, wait_for_words};

#[test]
fn a_cut_branch_works_on_and_its_returns_arrive_when_the_link_heals() -> Result {
    let top = Lab::start_with(1, UPPER, &[])?;
    let eu = Branch::start(&top, "eu", 1, &["a", "b"])?;
    let jid = top.publish(0, &["--ttl=8", "*", "cmd.run", &top.held_command("job")])?;
    top.wait_for_starts("job", 2)?;

    // A stopped syndic drops nothing and resets nothing: the late job waits in its socket.
    eu.syndics[0].signal(Signal::SIGSTOP)?;
    let late = top.job(0, &["-t1", "*", "cmd.run", &top.held_command("late")])?;
    assert!(
        late.code == Some(1) && late.stdout.matches("the branch eu is unreachable").count() == 2,
        "{late:?}"
    );
    wait_until("the cut to show", || {
        cause(&top.look_up(0, &jid)["a"]) == Some("unreachable")
    })?;
    top.release("job")?;
    eu.ping(0, &["a", "b"])?;

    eu.syndics[0].signal(Signal::SIGCONT)?;
    wait_until("the returns", || {
        top.look_up(0, &jid) == each(&["a", "b"], "done")
    })?;
    let jobs = top.masters[0].query("brine-run", &["jobs.list_jobs"]);
    let late = jobs.as_object().unwrap().keys().next_back().unwrap();
    wait_until("the late job's verdict", || {
        cause(&top.look_up(0, late)["b"]) == Some("offline")
    })?;
    assert_eq!((top.starts("job"), top.starts("late")), (2, 0));
    Ok(())
}

#[test]
fn any_one_syndic_or_master_may_die_during_a_job() -> Result {
    const ALL: [&str; 3] = ["a", "b", "c"];
    let mut top = Lab::start_with(3, UPPER, &[])?;
    let mut eu = Branch::start(&top, "eu", 3, &ALL)?;
    for round in 0..3 {
        wait_for_syndics(&top, 0, "eu", 3)?;
        let name = format!("job{round}");
        let waiting = top.spawn_job(0, &[PATIENT, "*", "cmd.run", &top.held_command(&name)])?;
        top.wait_for_starts(&name, 3)?;
        // All three syndics are linked to the first upper master, which the command waits at too.
        let victim = match round {
            0 => &mut eu.syndics[0],
            1 => &mut eu.lab.masters[1],
            _ => &mut top.masters[0],
        };
        victim.kill();
        if round < 2 {
            victim.start()?;
        }
        top.release(&name)?;
        let ran = finish(waiting)?;
        assert_eq!(
            (ran.json(), ran.code, top.starts(&name)),
            (each(&ALL, "done"), Some(0), 3),
            "{ran:?}"
        );
    }
    wait_for_syndics(&top, 1, "eu", 3)
}

#[test]
fn a_minion_behind_two_syndics_runs_a_job_once_though_it_restarts() -> Result {
    let top = Lab::start_with(1, UPPER, &[])?;
    let mut eu = Branch::start(&top, "eu", 2, &["a", "b"])?;
    eu.minions[1].kill();
    let waiting = top.masters[0]
        .command(
            "brine",
            &[PATIENT, "*", "cmd.run", &top.held_command("job")],
        )
        .spawn()?;
    top.wait_for_starts("job", 1)?;
    eu.minions[0].start()?;
    eu.minions[1].start()?;
    top.wait_for_starts("job", 2)?;
    top.release("job")?;
    let said = finish(waiting)?.stdout;
    assert!(
        said.contains("a:\n    Minion did not return. [interrupted")
            && said.contains("b:\n    done")
            && said.lines().count() == 4,
        "{said}"
    );
    assert_eq!(top.starts("job"), 2);
    Ok(())
}

#[test]
fn the_top_remembers_a_branch_that_is_down_across_restart_and_failover() -> Result {
    let mut top = Lab::start_with(3, UPPER, &["hq"])?;
    let mut eu = Branch::start(&top, "eu", 1, &["a", "b"])?;
    (0..3).try_for_each(|master| top.wait_for_roster(master, 3))?;
    eu.syndics[0].kill();
    top.masters[0].kill();
    top.masters[1].start()?;
    top.wait_for_keys(1, "minions", 2)?;

    let ran = top.job(1, &["-t2", "-G", "branch:eu", "cmd.run", "true"])?;
    assert_eq!(
        (causes(&ran), ran.code),
        (each(&["a", "b"], "offline"), Some(1))
    );
    let branch = branch_in(&tree(&top, 2), "eu");
    assert_eq!(
        [
            &branch["link"],
            &branch["minions_up"],
            &branch["minions_total"]
        ],
        [&json!("down"), &json!(null), &json!(2)]
    );

    // It knows the other masters from before, though its config names only the dead one.
    let jid = top.publish(2, &["a", "cmd.run", "echo hi"])?;
    eu.syndics[0].start()?;
    Ok(wait_until("the job", || {
        top.look_up(1, &jid) == json!({ "a": "hi" })
    })?)
}

#[test]
fn a_loop_is_refused_and_shown() -> Result {
    let top = Lab::start_with(1, UPPER, &["hq"])?;
    let eu = Branch::start(&top, "eu", 1, &[])?;
    let rack = Branch::start(&eu, "rack7", 1, &["leaf"])?;
    top.wait_for_roster(0, 2)?;
    let top = Branch::offer(&rack, "top", top, "")?;
    rack.accept_branch("top")?;

    const LOOP: &str = "loop: rack7 -> top -> eu -> rack7";
    wait_for_words(&top.syndics[0], LOOP)?;
    assert!(
        rack.masters[0].status()["warnings"]
            .to_string()
            .contains(LOOP)
    );
    assert_eq!(branch_in(&tree(&rack, 0), "top")["link"], "refused");
    rack.ping(0, &["leaf"])?;
    wait_until("the refusal to reach the top", || {
        top.job(0, &[PATIENT, "*", "test.ping"])
            .is_ok_and(|ran| ran.code == Some(0))
    })?;
    top.ping(0, &["hq", "leaf"])
}

#[test]
fn a_branch_that_has_lost_its_history_calls_nobody_offline() -> Result {
    let top = Lab::start_with(1, UPPER, &[])?;
    let mut eu = Branch::start(&top, "eu", 1, &["a"])?;
    let jid = top.publish(0, &["--ttl=5", "*", "cmd.run", &top.held_command("job")])?;
    top.wait_for_starts("job", 1)?;
    eu.masters[0].kill();
    eu.minions[0].kill();
    std::fs::remove_dir_all(eu.masters[0].dir.join("var/lib/brine/master/jobs"))?;
    wait_until("the deadline", || {
        cause(&top.look_up(0, &jid)["a"]) == Some("unreachable")
    })?;

    eu.masters[0].start()?;
    wait_until("the branch's verdict", || eu.look_up(0, &jid).is_object())?;
    assert_eq!(cause(&eu.look_up(0, &jid)["a"]), Some("unreachable"));
    eu.minions[0].start()?;
    Ok(wait_until("the minion's own word", || {
        cause(&top.look_up(0, &jid)["a"]) == Some("interrupted")
    })?)
}
