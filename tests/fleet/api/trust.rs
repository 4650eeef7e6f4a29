//! Seeding keys through the API, and ending a user's tokens.

use std::fs;

use brine_lab::wait_until;
use serde_json::json;

use super::Site;
use crate::Result;
use crate::lab::Lab;
use crate::web::{output, tool};

#[test]
fn a_key_from_the_api_lets_a_host_in_and_a_users_tokens_end_at_once() -> Result {
    let users = "external_auth: {file: {^filename: users, ^filetype: htpasswd, ann: [{'@key': [new_token, list]}], bob: ['@wheel']}}\n";
    let mut site = Site::beside(Lab::start_with(1, users, &[])?)?;
    let [ann, again, bob] = [
        site.log_in("ann")?,
        site.log_in("ann")?,
        site.log_in("bob")?,
    ];
    assert_eq!(site.call(0, &bob, "/keys", Some("mid=web"))?.status, 401);
    let (folder, archive) = (
        site.lab.add_minion("web", 0, "")?.pki_dir(),
        site.lab.file("keys.tar"),
    );
    fs::create_dir_all(&folder)?;
    output(
        site.command(0, &ann, "/keys", Some("mid=web"))
            .arg("-o")
            .arg(&archive),
    )?;
    assert_eq!(
        output(tool("tar").arg("-xf").arg(archive).arg("-C").arg(folder))?.code,
        Some(0)
    );
    site.lab.minions[0].start()?;
    site.lab.ping(0, &["web"])?;
    let pair = site
        .call(0, &ann, "/", Some("client=wheel&fun=key.gen_accept&id_=db"))?
        .json();
    assert!(
        pair["return"][0]["data"]["return"]["priv"].is_string(),
        "{pair}"
    );
    assert_eq!(site.lab.keys(0)["minions"], json!(["db", "web"]));

    site.lab
        .must(0, "brine-cluster", &["log-out", "ann (file)"])?;
    let status = |token: &str| site.call(0, token, "/keys", None).map(|reply| reply.status);
    assert_eq!(
        [
            status(&ann)?,
            status(&again)?,
            status(&bob)?,
            status(&site.log_in("ann")?)?
        ],
        [401, 401, 200, 200]
    );
    site.try_login("file", "mallory", "guess")?;
    let count = |args: &[&str]| site.lab.audit(0, args).map_or(0, |found| found.len());
    Ok(wait_until("logins and refusals on record", || {
        [
            count(&["user=ann*", "action=LoggedIn"]),
            count(&["user=bob*", "kind=refusal"]),
            count(&["user=mallory"]),
        ] == [3, 1, 1]
    })?)
}
