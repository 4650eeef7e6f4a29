//! What masters send each other and store, but for the ledger.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    brine_raft::fuzz(bytes);
    brine_history::fuzz(bytes);
    brine_master::fuzz(bytes);
});
