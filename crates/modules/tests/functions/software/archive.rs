use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::json;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::Minion;

async fn pack(minion: &Minion, content: &str) {
    minion.write("src/app/a \"é\"", content);
    fs::create_dir_all(minion.path("salt")).unwrap();
    let args = json!([
        "czf",
        minion.path("salt/app.tgz"),
        "ap*",
        null,
        minion.path("src")
    ]);
    minion.get("archive.tar", args).await;
}

#[tokio::test]
async fn a_tar_file_is_extracted_again_only_when_asked() {
    let minion = Minion::new();
    let sls = |more| {
        format!("a: {{archive.extracted: [name: HERE/out, source: 'salt://app.tgz', {more}]}}")
    };
    pack(&minion, "one").await;
    let states = minion.converge(&sls("")).await;
    assert_eq!(
        states["a"]["changes"]["extracted_files"],
        json!(["app", "app/a \"é\""])
    );

    pack(&minion, "two").await;
    minion.write("out/app/stale", "");
    minion
        .converge(&sls("source_hash_update: true, clean: true"))
        .await;
    assert_eq!(minion.read("out/app/a \"é\""), "two");
    assert!(!minion.path("out/app/stale").exists());
    assert_eq!(fs::read_dir(minion.path("out")).unwrap().count(), 1);

    let wrong_hash = format!("source_hash: {}", "a".repeat(64));
    for refused in [&wrong_hash, "options: --strip 1", "options: -P"] {
        assert_eq!(
            minion.apply(&sls(refused), false).await["a"]["result"],
            false
        );
    }
}

#[tokio::test]
async fn a_link_in_the_target_is_replaced_only_by_force_and_never_followed() {
    let minion = Minion::new();
    pack(&minion, "one").await;
    for folder in ["out", "elsewhere"] {
        fs::create_dir(minion.path(folder)).unwrap();
    }
    symlink("../elsewhere", minion.path("out/app")).unwrap();
    let sls = "a: {archive.extracted: [name: HERE/out, source: 'salt://app.tgz', force: false]}";
    assert_eq!(minion.apply(sls, false).await["a"]["result"], false);
    minion.converge(&sls.replace("false", "true")).await;
    assert_eq!(fs::read_dir(minion.path("elsewhere")).unwrap().count(), 0);
}

#[tokio::test]
async fn no_member_of_a_zip_file_leaves_the_target() {
    let minion = Minion::new();
    let (archive, options) = (minion.path("bad.zip"), SimpleFileOptions::default());
    for (name, cause) in [
        ("../escaped", "outside the target"),
        ("link/escaped", "link"),
    ] {
        let mut zip = ZipWriter::new(File::create(&archive).unwrap());
        zip.add_symlink("link", minion.path("").display(), options)
            .unwrap();
        zip.start_file(name, options).unwrap();
        zip.write_all(b"x").unwrap();
        zip.finish().unwrap();
        minion
            .refuses("archive.unzip", json!([archive, minion.path("out")]), cause)
            .await;
        assert!(!minion.path("escaped").exists());
        assert_eq!(fs::read_dir(minion.path("out")).unwrap().count(), 0);
    }
}

#[tokio::test]
async fn what_is_packed_comes_back() {
    let minion = Minion::new();
    minion.write("src/app/file", "text");
    symlink("file", minion.path("src/app/link")).unwrap();
    let (archive, names) = (
        minion.path("app.zip"),
        json!(["app/", "app/file", "app/link"]),
    );
    let cwd = json!({"cwd": minion.path("src")});
    assert_eq!(
        minion
            .call("archive.zip", json!([archive, "app"]), cwd)
            .await,
        (names.clone(), 0)
    );
    minion.get("archive.gzip", json!([archive])).await;
    minion
        .get("archive.gunzip", json!([minion.path("app.zip.gz")]))
        .await;
    assert_eq!(minion.get("archive.list", json!([archive])).await, names);
    minion
        .get("archive.unzip", json!([archive, minion.path("out")]))
        .await;
    assert_eq!(minion.read("out/app/link"), "text");
}
