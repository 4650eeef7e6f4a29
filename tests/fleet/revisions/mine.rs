use brine_lab::wait_until;
use serde_json::{Value, json};

use super::run;
use crate::Result;
use crate::lab::{Lab, PATIENT, each};

#[test]
fn the_mine_is_the_same_at_every_master_and_loses_a_deleted_minion() -> Result {
    const MINIONS: [&str; 3] = ["a", "b", "c"];
    let mut lab = Lab::start(3, &MINIONS)?;
    let get = |lab: &Lab, name| -> Result<Value> {
        Ok(lab.job(1, &[PATIENT, "*", "mine.get", "*", name])?.json())
    };
    let send = |more: &[&str]| -> Result {
        let ran = lab.job(
            0,
            &[
                &[PATIENT, "a", "mine.send", "mine_function=test.echo"],
                more,
            ]
            .concat(),
        )?;
        assert_eq!(ran.json(), json!({"a": true}), "{ran:?}");
        Ok(())
    };
    send(&["name=word", "text=one"])?;
    assert_eq!(get(&lab, "word")?, each(&MINIONS, json!({"a": "one"})));
    send(&["name=key", "text=two", "allow_tgt=b"])?;
    assert_eq!(
        get(&lab, "key")?,
        json!({"a": {}, "b": {"a": "two"}, "c": {}})
    );

    let both = json!({"word": {"a": "one"}, "key": {"a": "two"}});
    assert_eq!(get(&lab, "word,key")?["b"], both);

    lab.masters[0].kill();
    assert_eq!(
        run(&lab.masters[2], &["mine.get", "a", "key"])?,
        json!({"a": "two"})
    );

    lab.minions[1].stop()?;
    lab.minions[1].configure("mine_functions: {word: [mine_function: test.echo, three]}")?;
    lab.minions[1].start()?;
    wait_until("the minion's own update", || {
        lab.masters[2].query("brine-run", &["mine.get", "*", "word"])
            == json!({"a": "one", "b": "three"})
    })?;
    let by_pillar = ["mine.get", "role:db", "word", "tgt_type=pillar"];
    let call = |more: &[&str]| lab.minions[1].run("brine-call", &[more, &by_pillar].concat());
    assert_eq!(
        (call(&[])?.code, call(&["--local"])?.code),
        (Some(1), Some(0))
    );
    lab.key(1, &["-d", "a"])?;
    assert_eq!(get(&lab, "word")?, each(&["b", "c"], json!({"b": "three"})));
    Ok(())
}
