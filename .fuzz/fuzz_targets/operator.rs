//! What commands, masters, branches and hosts over SSH say to each other.

#![no_main]

use brine_protocol::codec::fuzz;
use brine_protocol::{branch, operator};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::<operator::Request>(bytes);
    fuzz::<operator::Response>(bytes);
    fuzz::<branch::Up>(bytes);
    fuzz::<branch::Down>(bytes);
    fuzz::<brine_remote::message::Request>(bytes);
    fuzz::<brine_remote::message::Response>(bytes);
});
