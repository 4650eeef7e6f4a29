//! Keys, pins, a minion's job records, backups and revisions.

#![no_main]

use brine_protocol::codec::fuzz;
use brine_protocol::revision::{Manifest, Page, PillarTree};
use brine_protocol::{MinionKey, MinionPublicKey, VerifyingKey};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    brine_minion::fuzz(bytes);
    drop(brine_backup::check(
        &[b"brine backup\n", bytes].concat()[..],
    ));
    brine_backup::fuzz(bytes);
    fuzz::<Manifest>(bytes);
    fuzz::<Page>(bytes);
    fuzz::<PillarTree>(bytes);
    drop(VerifyingKey::from_spki(bytes));
    let text = String::from_utf8_lossy(bytes);
    for label in ["PUBLIC KEY", "PRIVATE KEY", "RSA PRIVATE KEY"] {
        let pem = format!("-----BEGIN {label}-----\n{text}\n-----END {label}-----\n");
        drop((
            MinionKey::from_pem(&pem),
            MinionPublicKey::from_pem(&pem),
            VerifyingKey::from_pem(&pem),
        ));
    }
});
