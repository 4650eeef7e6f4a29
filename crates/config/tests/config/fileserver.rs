use brine_config::{GitRefs, PillarSource};

use crate::{Folder, master};

#[test]
fn a_remote_takes_its_own_options_before_those_for_all() {
    let config = master(
        "fileserver_backend: [gitfs]\ngitfs_base: main\ngitfs_root: salt\ngitfs_remotes:\n\
         - https://ann:hunter2@example.com/a.git\n\
         - https://example.com/b.git:\n  - root: /b/\n  - mountpoint: salt://x/y\n  - all_saltenvs: 1.10\n\
         ext_pillar:\n- git:\n  - dev git@example.com:p.git\n",
    );
    let config = config.unwrap().fileserver;
    let [a, b] = &config.git_remotes[..] else {
        panic!("{config:?}");
    };
    assert_eq!((&*a.base, &*a.root), ("main", "salt"));
    assert_eq!(format!("{a:?}"), "https://example.com/a.git");
    assert_eq!((&*b.root, &*b.mountpoint), ("b", "x/y"));
    assert_eq!(
        b.refs,
        GitRefs::One {
            name: "1.10".into(),
            environment: None
        }
    );
    let [PillarSource::Roots, PillarSource::Git(pillar)] = &config.states.pillar_sources[..] else {
        panic!("{config:?}");
    };
    assert_eq!(
        pillar[0].refs,
        GitRefs::One {
            name: "dev".into(),
            environment: Some("dev".into())
        }
    );
}

#[test]
fn a_source_that_brine_lacks_lets_the_master_start_and_publish_nothing() {
    for (text, cause) in [
        ("fileserver_backend: [roots, s3fs]", "s3fs"),
        ("ext_pillar: [vault: secret/x]", "vault"),
        ("master_tops: {ext_nodes: x}", "master_tops"),
        ("gitfs_saltenv: [dev: [ref: x]]", "gitfs_saltenv"),
        ("gitfs_remotes: [x: [root: ../y]]", "must not hold"),
        ("gitfs_remotes: [x: [ssl_verify: False]]", "ssl_verify"),
    ] {
        let loaded = Folder::new().with("master", text).master().unwrap();
        let fault = loaded.config.fileserver.states.fault.clone();
        assert!(fault.is_some_and(|fault| fault.contains(cause)), "{text}");
        assert!(loaded.warnings.concat().contains("publishes no"), "{text}");
    }
}

#[test]
fn a_root_may_be_a_glob() {
    let folder = Folder::new().with("master", "file_roots: {base: [salt, 'formulas/*']}");
    let folder = folder
        .with("formulas/b/init.sls", "")
        .with("formulas/a/init.sls", "")
        .with("formulas/README", "");
    let config = folder.master().unwrap().config;
    let expected = ["salt", "formulas/a", "formulas/b"].map(|path| folder.path().join(path));
    assert_eq!(config.fileserver.states.file_roots[0].1, expected);
}
