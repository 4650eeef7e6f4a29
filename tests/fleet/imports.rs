//! `import-salt`, `--export` and `key_file`, on folders that have seen some life.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use brine_protocol::MinionKey;
use nix::sys::stat::Mode;
use serde_json::json;

use crate::Result;
use crate::lab::Lab;

fn put(pki: &Path, file: &str, content: &str) -> Result {
    fs::create_dir_all(pki.join("minions"))?;
    fs::create_dir_all(pki.join(file).parent().unwrap())?;
    Ok(fs::write(pki.join(file), content)?)
}

#[test]
fn an_import_names_what_it_leaves_out_and_never_undoes_a_delete() -> Result {
    let mut lab = Lab::start(3, &[])?;
    let (key, other) = (MinionKey::generate(2048)?, MinionKey::generate(2048)?);
    let (pem, other) = (key.public().to_pem(), other.public().to_pem());
    let (a, b) = (lab.file("a"), lab.file("b"));
    for file in [
        "minions/web1",
        "minions_pre/new",
        "minions_rejected/bad",
        "minions/split",
    ] {
        put(&a, file, pem.trim_end())?;
    }
    put(&a, "minions_denied/web1", &other)?;
    put(
        &a,
        "minions/windows",
        &format!("\u{feff}{}", pem.replace('\n', "\r\n")),
    )?;
    put(&a, "minions/.key_cache", "no key")?;
    put(&a, "minions/cut", &pem[..200])?;
    put(&a, "minions/a,b", &pem)?;
    symlink(a.join("minions/web1"), a.join("minions/link"))?;
    nix::unistd::mkfifo(&a.join("minions/pipe"), Mode::S_IRWXU)?;
    put(&b, "minions_pre/web1", &pem)?;
    put(&b, "minions/split", &other)?;
    let folders = [a.to_str().unwrap(), b.to_str().unwrap()];
    let import = |lab: &Lab, flags: &[&str]| {
        lab.masters[1].run(
            "brine-cluster",
            &[&["import-salt"], flags, &folders].concat(),
        )
    };

    let empty = lab.keys(0);
    let tried = import(&lab, &["--dry-run"])?;
    let counts = "To import: 2 accepted, 1 unaccepted, 1 rejected, 1 denied. Unchanged: 0.";
    assert!(tried.stdout.contains(counts), "{tried:?}");
    assert!(
        import(&lab, &[])?
            .stderr
            .contains("ended without an answer")
    );
    assert_eq!(lab.keys(0), empty);

    let done = import(&lab, &["-y", "--out=json"])?;
    assert_eq!(done.code, Some(1));
    let report = done.json();
    let unreadable = report["unreadable"].as_array().unwrap().iter();
    let files: Vec<_> = unreadable.map(|entry| entry["file"].clone()).collect();
    assert_eq!(
        files,
        ["a,b", "cut", "link", "pipe"].map(|name| json!(a.join("minions").join(name)))
    );
    let outcome = |id: &str| {
        let mut cases = report["disagreements"].as_array().unwrap().iter();
        cases.find(|case| case["id"] == id).unwrap()["imported_as"].clone()
    };
    assert_eq!(
        ["split", "web1"].map(outcome),
        [json!(null), json!("accepted")]
    );
    let expected = json!({"minions": ["web1", "windows"], "minions_pre": ["new"], "minions_rejected": ["bad"], "minions_denied": ["web1"]});
    assert_eq!(lab.keys(2), expected);
    let log = lab.masters[0].query("brine-key", &["--log"]);
    assert!(
        import(&lab, &["-y"])?
            .stdout
            .ends_with("Unchanged: 5.\nNothing was changed.\n")
    );
    assert_eq!(lab.masters[0].query("brine-key", &["--log"]), log);

    let key_file = lab.file("minion.pem");
    fs::write(&key_file, key.to_pem()?)?;
    let options = format!(
        "key_file: {}\nacceptance_wait_time: 0.5",
        key_file.display()
    );
    lab.add_minion("web1", 2, &options)?.start()?;
    assert_eq!(
        lab.job(0, &[crate::lab::PATIENT, "web1", "test.ping"])?
            .code,
        Some(0)
    );
    lab.key(0, &["-d", "web1"])?;
    lab.wait_for_state(0, "web1", "minions_pre")?;
    let again = import(&lab, &["-y"])?;
    assert!(
        again
            .stdout
            .contains("web1, accepted in Salt: it was deleted here"),
        "{again:?}"
    );
    assert_eq!(lab.keys(0)["minions"], json!(["windows"]));
    assert_eq!(
        lab.masters[0].run("brine-cluster", &["verify"])?.code,
        Some(0)
    );
    Ok(())
}

#[test]
fn an_export_of_several_ledger_entries_imports_into_another_cluster_as_it_was() -> Result {
    let (first, second) = (Lab::start(1, &[])?, Lab::start(1, &[])?);
    let pem = MinionKey::generate(2048)?.public().to_pem();
    let (salt, export) = (first.file("salt"), first.file("export"));
    for n in 0..2100 {
        let state = [
            "minions",
            "minions_pre",
            "minions_rejected",
            "minions_denied",
        ][n % 4];
        put(&salt, &format!("{state}/host {n}"), &pem)?;
    }
    let import = |lab: &Lab, folder: &Path| {
        lab.masters[0].run(
            "brine-cluster",
            &["import-salt", "-y", folder.to_str().unwrap()],
        )
    };
    assert!(import(&first, &salt)?.stdout.ends_with("Imported: 2100.\n"));
    let exporting = ["--export", export.to_str().unwrap()];
    first.key(0, &exporting)?;
    assert_eq!(import(&second, &export)?.code, Some(0));
    let fingers = |lab: &Lab| {
        let mut all = lab.masters[0].query("brine-key", &["-F"]);
        all["local"].take();
        all
    };
    assert_eq!(
        fingers(&first)["minions_denied"].as_object().unwrap().len(),
        525
    );
    assert_eq!(fingers(&first), fingers(&second));

    let mixed = first.masters[0].run("brine-key", &exporting)?;
    assert!(
        mixed.code == Some(1) && mixed.stderr.contains("is not empty"),
        "{mixed:?}"
    );
    let wrong = import(&first, &salt.join("minions"))?;
    assert!(
        wrong.stderr.contains("has no folder `minions`"),
        "{wrong:?}"
    );
    Ok(())
}

#[test]
fn a_minion_makes_no_key_in_place_of_its_key_file() -> Result {
    let mut lab = Lab::empty()?;
    let minion = lab.add_minion("web1", 0, "key_file: absent.pem")?;
    let ran = minion.run("brine-minion", &[])?;
    assert_eq!(ran.code, Some(1));
    assert!(
        ran.stderr
            .contains("absent.pem, which `key_file` names: there is no such file"),
        "{ran:?}"
    );
    assert!(!minion.dir.join("absent.pem").exists() && !minion.pki_dir().exists());
    let checked = minion.run("brine-minion", &["--check-config"])?;
    assert!(
        checked.stderr.contains("without `master_finger`"),
        "{checked:?}"
    );
    Ok(())
}
