//! `brine-cp`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use brine_lab::wait_until;
use serde_json::json;

use crate::Result;
use crate::batches::press_ctrl_c;
use crate::lab::{Lab, PATIENT, cause, finish};

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[test]
fn files_and_folders_arrive_whole_and_failures_are_named() -> Result {
    let mut lab = Lab::start(1, &["up", "down"])?;
    lab.minions[1].stop()?;
    let (tree, out) = (lab.file("tree"), lab.file("out"));
    fs::create_dir_all(tree.join("hollow"))?;
    let sizes = [("empty", 0), ("even", 1 << 20), ("odd", (2 << 20) + 1)];
    for (name, size) in sizes {
        fs::write(
            tree.join(name),
            (0..size).map(|n| (n % 251) as u8).collect::<Vec<_>>(),
        )?;
    }
    fs::set_permissions(tree.join("odd"), Permissions::from_mode(0o700))?;
    let copy = |args: &[&str]| lab.masters[0].run("brine-cp", &[&["--out=json"], args].concat());

    let ran = copy(&["*", text(&tree), text(&out)])?;
    assert_eq!(
        (ran.code, cause(&ran.json()["down"])),
        (Some(1), Some("offline")),
        "{ran:?}"
    );
    for (name, _) in sizes {
        let arrived = out.join("tree").join(name);
        assert_eq!(ran.json()["up"][text(&arrived)], true, "{ran:?}");
        assert!(fs::read(arrived)? == fs::read(tree.join(name))?, "{name}");
    }
    assert_eq!(
        out.join("tree/odd").metadata()?.permissions().mode() & 0o777,
        0o700
    );
    assert!(out.join("tree/hollow").is_dir());

    let odd = tree.join("odd");
    let ran = copy(&[PATIENT, "up", text(&odd), text(&out)])?;
    assert_eq!(
        (ran.code, ran.json()),
        (Some(0), json!({"up": {text(&out.join("odd")): true}}))
    );

    let mode = || out.join("odd").metadata().unwrap().permissions().mode() & 0o777;
    fs::set_permissions(out.join("odd"), Permissions::from_mode(0o640))?;
    for (more, expected) in [
        (&[][..], 0o640),
        (&["--mode=604"], 0o604),
        (&["--mode=source"], 0o700),
    ] {
        let ran = copy(&[more, &[PATIENT, "up", text(&odd), text(&out)]].concat())?;
        assert_eq!((ran.code, mode()), (Some(0), expected), "{ran:?}");
    }

    let jobs = || {
        lab.masters[0]
            .query("brine-run", &["jobs.list_jobs", "cp.recv_*"])
            .as_object()
            .unwrap()
            .len()
    };
    let (before, nowhere) = (jobs(), lab.file("no/such/folder"));
    let ran = copy(&[PATIENT, "up", text(&odd), text(&nowhere)])?;
    assert!(ran.json()["up"][text(&nowhere)].is_string(), "{ran:?}");
    // After the parcel, one chunk is tried, as the minion may be of a release that has no parcels.
    assert_eq!((ran.code, jobs() - before), (Some(1), 2));
    let ran = copy(&[PATIENT, "up", text(&odd), text(&lab.file("other"))])?;
    assert_eq!((ran.code, jobs() - before), (Some(0), 3));
    Ok(())
}

#[test]
fn a_cancelled_copy_leaves_the_old_file_and_nothing_else() -> Result {
    let lab = Lab::start(1, &["web"])?;
    let (source, out) = (lab.file("huge"), lab.file("out"));
    File::create(&source)?.set_len(1 << 30)?;
    fs::create_dir(&out)?;
    fs::write(out.join("huge"), "old")?;
    let command = lab.masters[0]
        .command("brine-cp", &[PATIENT, "web", text(&source), text(&out)])
        .spawn()?;
    let files = || fs::read_dir(&out).unwrap().count();
    wait_until("the partial file", || files() == 2)?;
    press_ctrl_c(&command)?;
    let ran = finish(command)?;
    assert_eq!((ran.code, files()), (Some(130), 1), "{ran:?}");
    assert_eq!(fs::read_to_string(out.join("huge"))?, "old");
    Ok(())
}
