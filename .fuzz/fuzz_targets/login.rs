//! What comes before a login, from anyone.

#![no_main]

use brine_protocol::codec::fuzz;
use brine_protocol::enrol::JoinToken;
use brine_protocol::login::{Hello, Reply};
use brine_protocol::ticket::{Sealed, Terms};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(fuzz::<Hello>(bytes).map(|hello| hello.verify(&[0; 32])));
    fuzz::<Reply>(bytes);
    drop(str::from_utf8(bytes).map(str::parse::<JoinToken>));
    fuzz::<Terms>(bytes);
    drop(fuzz::<Sealed>(bytes).map(|ticket| ticket.open(&[0; 32].into())));
});
