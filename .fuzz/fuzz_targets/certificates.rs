//! Certificate requests, and the files of a CA that is imported.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| brine_ca::fuzz(bytes));
