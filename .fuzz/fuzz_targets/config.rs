//! Config files and autosign lists.

#![no_main]

use std::sync::LazyLock;

use brine_config::{MasterConfig, MinionConfig};

static FOLDER: LazyLock<tempfile::TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    brine_master::fuzz_name_list(bytes);
    // An include could name any file of the machine.
    if !bytes.windows(7).any(|word| word == b"include") {
        for name in ["master", "minion", "grains"] {
            std::fs::write(FOLDER.path().join(name), bytes).unwrap();
        }
        drop((
            MasterConfig::load(FOLDER.path()),
            MinionConfig::load(FOLDER.path()),
        ));
    }
});
