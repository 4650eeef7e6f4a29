//! The API's bodies, tokens and password files.

#![no_main]

use brine_protocol::access::{Login, Token};
use brine_protocol::codec::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    brine_api::fuzz(bytes);
    fuzz::<Login>(bytes);
    drop(Token(String::from_utf8_lossy(bytes).into_owned().into()).open(&[0; 32].into()));
});
