use serde_json::json;

use super::{apt, last};

#[tokio::test]
async fn package_files_are_installed() {
    let minion = apt();
    minion.write("salt/app.deb", "");
    minion.write("next", minion.read("db") + "installed app 1 all\n");
    let kwargs = json!({"sources": [{"app": "salt://app.deb"}]});
    assert_eq!(
        minion
            .call("pkg.install", json!(["vim"]), kwargs.clone())
            .await
            .1,
        1
    );
    let changes = json!({"app": {"old": "", "new": "1"}});
    assert_eq!(
        minion.call("pkg.install", json!([]), kwargs).await,
        (changes, 0)
    );
    assert!(last(&minion, "apt-get").ends_with(".deb"));
}

#[tokio::test]
async fn apt_is_asked_with_salts_arguments() {
    let minion = apt();
    assert_eq!(
        minion.get("pkg.list_pkgs", json!([false, true])).await,
        json!({"old": "3"})
    );
    assert_eq!(
        minion
            .get("pkg.version_cmp", json!(["1:1", "2", true]))
            .await,
        -1
    );
    minion
        .call(
            "pkg.available_version",
            json!(["vim"]),
            json!({"fromrepo": "sid"}),
        )
        .await;
    assert_eq!(
        last(&minion, "apt-cache"),
        "apt-cache policy --target-release=sid vim"
    );
    minion.script(
        "bin/apt-get",
        r"printf 'Err:1 file:/a x InRelease\nRemv b [1]\nRemv a [2]\n'",
    );
    assert_eq!(
        minion.get("pkg.autoremove", json!([true])).await,
        json!(["a", "b"])
    );
    minion
        .refuses("pkg.refresh_db", json!([0, true]), "file:/a")
        .await;
}

#[tokio::test]
async fn dpkg_describes_packages_and_their_files() {
    let minion = apt();
    minion.script(
        "bin/dpkg-query",
        r#"case "$*" in
          -S*) echo 'libc:amd64, libc:i386, vim: /etc' ;;
          '-L vim') echo /etc ;;
          *Homepage*) printf 'vim\0011\001\001\001\001\001\001\001\001\001\001\00160\001an\n editor\002' ;;
          *) echo installed vim 1 amd64 ;;
        esac"#,
    );
    assert_eq!(minion.get("pkg.owner", json!(["/etc"])).await, "libc, vim");
    assert_eq!(
        minion.get("pkg.file_list", json!([])).await["files"],
        json!(["/etc"])
    );
    let vim = json!({"name": "vim", "version": "1", "install_date": "1970-01-01T00:01:00Z", "description": "an\n editor"});
    assert_eq!(
        minion.get("pkg.info_installed", json!(["v*"])).await,
        json!({"vim": vim})
    );
    minion
        .refuses("pkg.info_installed", json!(["git"]), "not installed")
        .await;
}
