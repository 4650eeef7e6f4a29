//! Tokens, the audit log and root keys, across tiers.

use brine_lab::{wait_for, wait_until};
use serde_json::json;

use super::{Branch, UPPER};
use crate::Result;
use crate::lab::{Lab, PATIENT, QUICK_MINION};

#[test]
fn a_branch_joins_by_token_enrols_from_the_top_and_follows_both_root_keys() -> Result {
    let top = Lab::start_with(1, UPPER, &["hq"])?;
    let options = format!(
        "syndic_manage_keys: True\nsyndic_join_token: {}\n",
        top.token(&["eu", "--as-syndic"])?
    );
    let mut eu = Branch::offer(&top, "eu", Lab::start(1, &[])?, &options)?;
    super::wait_for_syndics(&top, 0, "eu", 1)?;
    let token = top.token(&["web", "--branch=eu"])?;
    eu.add_minion("web", 0, &format!("{QUICK_MINION}join_token: {token}\n"))?
        .start()?;
    top.wait_for_roster(0, 2)?;
    top.ping(0, &["hq", "web"])?;
    eu.job(0, &[PATIENT, "web", "test.echo", "below"])?;
    let jobs = top.audit(0, &["minion=web", "kind=job"])?;
    let seen = Vec::from_iter(
        jobs.iter()
            .map(|job| json!([job["action"], job["branch"], job["outcomes"]["succeeded"]])),
    );
    assert_eq!(
        seen,
        [
            json!(["test.ping", null, ["eu/web"]]),
            json!(["test.echo", "eu", ["eu/web"]])
        ]
    );

    let key =
        || top.masters[0].query("brine-key", &["--as-syndic", "-f", "eu"])["minions"]["eu"].take();
    let old = wait_for("the branch's key", || {
        Some(key()).filter(|key| key.is_string())
    })?;
    for lab in [&top, &eu.lab] {
        lab.rotate_root(0, &["prepare"])?;
        lab.wait_until_learnt(&[])?;
        lab.rotate_root(0, &["switch"])?;
        lab.rotate_root(0, &["finish"])?;
    }
    wait_until(
        "the branch's new key",
        || matches!(key(), new if new.is_string() && new != old),
    )?;
    eu.syndics[0].start()?;
    top.ping(0, &["hq", "web"])
}
