//! Config files, rosters and autosign lists.

#![no_main]

use std::sync::LazyLock;

use brine_config::{MasterConfig, MinionConfig, SshLogin, SshRoster};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    brine_master::fuzz_name_list(bytes);
    // These two could name any file of the machine.
    if !bytes
        .windows(7)
        .any(|word| word == b"include" || word == b"roster_")
    {
        for name in ["master", "minion", "grains", "roster"] {
            std::fs::write(FOLDER.path().join(name), bytes).unwrap();
        }
        drop((
            MinionConfig::load(FOLDER.path()),
            SshRoster::load(FOLDER.path(), None, &SshLogin::default(), Some("a@b")),
        ));
        if let Ok(brine_config::Loaded { config, .. }) = MasterConfig::load(FOLDER.path()) {
            drop(brine_access::Acl::new(
                &config.access.publisher_acl,
                &config.nodegroups,
            ));
        }
    }
});
