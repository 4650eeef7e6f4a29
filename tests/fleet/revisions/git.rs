//! Files and pillar from Git.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use brine_lab::wait_until;
use serde_json::json;

use super::{WORDS, apply, run};
use crate::Result;
use crate::lab::{Lab, wait_for_warning};

fn git(repository: &Path, line: &str) -> Result<String> {
    let mut git = Command::new("git");
    git.current_dir(repository).args([
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.test",
    ]);
    let output = git.args(line.split(' ')).output()?;
    assert!(output.status.success(), "{output:?}");
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

fn commit(repository: &Path, word: &str) -> Result<String> {
    fs::write(repository.join("states/word"), word)?;
    fs::write(repository.join("data/words.sls"), format!("word: {word}"))?;
    git(repository, "add --all")?;
    git(repository, "commit --message=edit")?;
    git(repository, "rev-parse HEAD")
}

#[test]
fn a_push_is_published_by_whichever_master_lives() -> Result {
    let folder = tempfile::tempdir()?;
    let repository = &folder.path().join("repository");
    for part in ["states", "data"] {
        fs::create_dir_all(repository.join(part))?;
        fs::write(
            repository.join(part).join("top.sls"),
            "base: {'*': [words]}",
        )?;
    }
    fs::write(repository.join("states/words.sls"), WORDS)?;
    symlink("/etc/passwd", repository.join("states/outside"))?;
    symlink("../data/words.sls", repository.join("states/pillar"))?;
    git(repository, "init --initial-branch=main")?;
    let first = commit(repository, "one")?;
    git(repository, "branch dev")?;

    let url = format!("file://{}", repository.display());
    let options = format!(
        "fileserver_backend: [roots, gitfs]\ngitfs_update_interval: 0.5\ngitfs_base: main\n\
         gitfs_remotes: [{{'{url}': [root: states]}}]\n\
         ext_pillar: [git: [{{'main {url}': [root: data, env: base]}}]]\n"
    );
    let mut lab = Lab::start_with(3, &options, &["a"])?;
    run(&lab.masters[1], &["fileserver.update"])?;
    let commits = || {
        let listed = lab.masters[0].query("brine-run", &["fileserver.revisions"]);
        listed
            .as_array()
            .and_then(|all| all.last())
            .map(|last| last["commits"].clone())
    };
    let expected = json!([format!("base {first}"), format!("dev {first}")]);
    wait_until("the first commit", || commits() == Some(expected.clone()))?;
    assert_eq!(apply(&lab, 0, &[])?, json!({"a": "one:one"}));
    assert_eq!(
        run(&lab.masters[1], &["fileserver.envs"])?,
        json!(["base", "dev"])
    );
    assert_eq!(
        run(&lab.masters[1], &["fileserver.file_list", "dev"])?,
        json!(["top.sls", "word", "words.sls"])
    );

    lab.masters[0].kill();
    let second = commit(repository, "two")?;
    wait_until("the second commit", || {
        lab.masters[2]
            .query("brine-run", &["fileserver.revisions"])
            .to_string()
            .contains(&second)
    })?;
    assert_eq!(apply(&lab, 1, &[])?, json!({"a": "two:two"}));

    git(repository, "mv states moved")?;
    git(repository, "commit --message=move")?;
    wait_for_warning(&lab.masters[2], "named as its root")?;
    git(repository, "reset --hard HEAD~")?;
    wait_until("the warning to end", || {
        !lab.masters[1].status().to_string().contains("repository")
    })?;

    fs::rename(repository, folder.path().join("gone"))?;
    wait_for_warning(&lab.masters[1], "cannot use the repository")?;
    assert_eq!(apply(&lab, 1, &[])?, json!({"a": "two:two"}));
    Ok(())
}
