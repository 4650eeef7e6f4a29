//! Commands and records, decoded and carried out.

#![no_main]

use brine_ledger::{Command, Ledger, Receipt, Record};
use brine_protocol::codec::fuzz;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fuzz::<(Receipt, Option<brine_protocol::ca::CaRefusal>)>(bytes);
    let mut ledger = Ledger::default();
    for (index, command) in (1..).zip(fuzz::<Vec<Command>>(bytes).unwrap_or_default()) {
        ledger
            .decide(&command)
            .inspect(|record| ledger.apply(index, record));
    }
    for (index, record) in (1..).zip(fuzz::<Vec<Record>>(bytes).unwrap_or_default()) {
        ledger.apply(index, &record);
    }
});
