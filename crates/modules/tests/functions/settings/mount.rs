//! Mounts, with a fake `mount`. `/proc` serves as a file system that is mounted already.

use serde_json::json;

use crate::Minion;

fn minion() -> Minion {
    Minion::with_programs(&[
        ("mount", "echo \"$PASSWD\" > secret"),
        ("umount", ""),
        ("swapon", ""),
    ])
}

fn log(minion: &Minion) -> String {
    minion
        .read("log")
        .replace(&*minion.folder.path().to_string_lossy(), "HERE")
}

#[tokio::test]
async fn a_share_is_mounted_without_its_password_in_sight() {
    let minion = minion();
    let sls = "share: {mount.mounted: [name: HERE/a b/, device: //files/x, fstype: cifs, mkmnt: true, \
               opts: 'ro,password=s3cret', config: HERE/fstab]}";
    assert_eq!(
        minion.apply(sls, true).await["share"]["result"],
        json!(null)
    );
    assert!(!minion.path("a b").exists() && !minion.path("fstab").exists());
    assert_eq!(
        minion.apply(sls, false).await["share"]["changes"],
        json!({"mount": true, "persist": "new"})
    );
    assert_eq!(log(&minion), "mount -o ro -t cifs -- //files/x HERE/a b\n");
    assert_eq!(minion.read("secret"), "s3cret\n");
    assert!(
        minion
            .read("fstab")
            .ends_with("/a\\040b\tcifs\tro,password=s3cret\t0 0\n")
    );
}

#[tokio::test]
async fn a_mount_is_touched_only_if_it_differs() {
    let minion = minion();
    let sls =
        |more| format!("/proc: {{mount.mounted: [fstype: proc, config: HERE/fstab, {more}]}}");
    minion
        .converge(&sls("device: none, opts: [defaults, nofail]"))
        .await;
    let states = minion.apply(&sls("device: HERE/no-such-disk"), false).await;
    assert_eq!(states["/proc"]["result"], false);
    assert_eq!(log(&minion), "");
    assert_eq!(
        minion.apply(&sls("device: proc, opts: sync"), false).await["/proc"]["changes"],
        json!({"umount": "Forced remount because options (sync) changed", "persist": "update"})
    );
    assert_eq!(
        log(&minion),
        "mount -o remount,sync -t proc -- proc /proc\n"
    );
    assert_eq!(
        minion.get("mount.active", json!([true])).await["/proc"]["fstype"],
        "proc"
    );
}

#[tokio::test]
async fn entries_come_and_go() {
    let minion = minion();
    minion.write(
        "fstab",
        "/dev/a /no/a ext4 ro\n/dev/b /no/b ext4 ro\n/no/swap none swap sw\n",
    );
    let sls = "/dev/c: {mount.fstab_present: [fs_file: /no/c, fs_vfstype: xfs, fs_passno: 2, config: HERE/fstab]}\n\
               /dev/a: {mount.fstab_absent: [fs_file: /no/a, config: HERE/fstab]}\n\
               /no/b: {mount.unmounted: [persist: true, config: HERE/fstab]}";
    minion.converge(sls).await;
    minion
        .apply("/no/swap: {mount.swap: [config: HERE/fstab]}", false)
        .await;
    assert_eq!(
        minion.read("fstab"),
        "/no/swap none swap sw\n/dev/c\t\t/no/c\txfs\tdefaults\t0 2\n"
    );
    assert_eq!(
        log(&minion),
        "mount -o defaults -t xfs -- /dev/c /no/c\nswapon -- /no/swap\n"
    );
    let table = minion
        .get("mount.fstab", json!([minion.path("fstab")]))
        .await;
    assert_eq!(table["/no/c"]["pass"], "2");
}
