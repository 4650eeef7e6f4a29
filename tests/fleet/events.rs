//! `brine-run state.event`.

use std::io::{BufRead, BufReader};
use std::process::Child;

use serde_json::{Value, json};

use crate::Result;
use crate::lab::{Lab, PATIENT, finish};

/// Returns once the master will miss no event.
fn listen(lab: &Lab, master: usize, args: &[&str]) -> Result<Child> {
    let mut command = lab.masters[master]
        .command("brine-run", &[&["-linfo", "state.event"], args].concat())
        .spawn()?;
    let mut said = BufReader::new(command.stderr.as_mut().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("listening")));
    Ok(command)
}

fn events(listener: Child) -> Result<Vec<(String, Value)>> {
    let ran = finish(listener)?;
    assert_eq!(ran.code, Some(0), "{ran:?}");
    let lines = ran
        .stdout
        .lines()
        .map(|line| line.split_once('\t').unwrap());
    lines
        .map(|(tag, data)| Ok((tag.to_owned(), serde_json::from_str(data)?)))
        .collect()
}

#[test]
fn any_master_shows_the_events_of_the_whole_cluster_once() -> Result {
    let mut lab = Lab::start(3, &[])?;
    let listener = listen(&lab, 2, &["salt/[ajk]*", "count=7"])?;
    let of_keys = listen(&lab, 1, &["salt/k*", "count=2"])?;
    lab.enrol("web", 0, "minions_pre")?;
    lab.key(1, &["-a", "web"])?;
    lab.job(1, &[PATIENT, "web", "cmd.run", "echo hi; exit 3"])?;
    lab.job(2, &[PATIENT, "web", "cmd.run", "yes | head -c 600000"])?;
    lab.key(2, &["-d", "web"])?;

    let seen = events(listener)?;
    let (tags, data): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    let job = |place: usize, end: &str| {
        format!(
            "salt/job/{}/{end}",
            data[place]["jid"].as_str().unwrap_or_default()
        )
    };
    assert_eq!(
        tags,
        [
            "salt/auth",
            "salt/key",
            &job(2, "new"),
            &job(2, "ret/web"),
            &job(4, "new"),
            &job(4, "ret/web"),
            "salt/key"
        ]
    );
    let fields = |place: usize, names: &[&str]| -> Value {
        names.iter().map(|name| data[place][name].clone()).collect()
    };
    assert_eq!(fields(0, &["act", "id"]), json!(["pend", "web"]));
    assert_eq!(
        fields(2, &["fun", "minions", "tgt_type"]),
        json!(["cmd.run", ["web"], "glob"])
    );
    assert_eq!(
        fields(3, &["return", "retcode", "success"]),
        json!(["hi", 3, false])
    );
    assert_eq!(data[5]["return"], "VALUE_TRIMMED");
    let acts: Vec<_> = events(of_keys)?
        .into_iter()
        .map(|(_, data)| data["act"].clone())
        .collect();
    assert_eq!(acts, ["accept", "delete"]);
    Ok(())
}

#[test]
fn a_listener_ends_with_its_pipe_or_its_master() -> Result {
    let mut lab = Lab::start(1, &["web"])?;
    let (mut unread, idle) = (listen(&lab, 0, &[])?, listen(&lab, 0, &["nothing"])?);
    drop(unread.stdout.take());
    lab.ping(0, &["web"])?;
    assert_eq!(finish(unread)?.code, Some(0));
    assert!(lab.masters[0].stop()?.success());
    assert_eq!(finish(idle)?.code, Some(1));
    Ok(())
}
