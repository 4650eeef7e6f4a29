//! What a minion and its master say to each other after a login.

#![no_main]

use brine_protocol::codec::fuzz;
use brine_protocol::files::{Answer, Ask};
use brine_protocol::notes::Notes;
use brine_protocol::parts::Assembly;
use brine_protocol::session::{Announcement, Broadcast, Down, Session, Up};
use brine_protocol::{Address, Completion, SessionId};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    drop(Session::new(SessionId([0; 16]), [0; 32].into(), brine_protocol::Level::HIGHEST).open_up(bytes));
    match fuzz::<Up>(bytes) {
        Some(Up::Completed(_, Completion::Returned(returned))) => drop(returned.value()),
        Some(Up::Grains(grains)) => drop(grains.decode()),
        _ => {}
    }
    fuzz::<Down>(bytes);
    let mut assembly = Assembly::default();
    for message in fuzz::<Vec<Up>>(bytes).into_iter().flatten() {
        if let Up::Part(part) = message {
            drop(assembly.add(part, 1 << 16));
        }
    }
    fuzz::<Broadcast>(bytes);
    fuzz::<Announcement>(bytes).map(|announcement| {
        (
            announcement.order.jid.to_string(),
            announcement.order.call.parts(),
        )
    });
    fuzz::<(Vec<Address>, Vec<Address>)>(bytes);
    fuzz::<Ask>(bytes);
    fuzz::<Answer>(bytes);
    fuzz::<Notes>(bytes).map(|notes| notes.mine.map(|mine| mine.decode()));
    fuzz(bytes).map(brine_render::portable::unflatten);
    brine_bus::fuzz(bytes);
});
