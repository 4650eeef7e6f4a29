//! Reactor files, schedules and cursors.

#![no_main]

use brine_protocol::audit::Place;
use brine_protocol::event::Cursor;
use brine_protocol::{Timestamp, Value};
use brine_schedule::{Schedule, Timetable};

libfuzzer_sys::fuzz_target!(|text: &str| {
    drop(text.parse::<Cursor>());
    if let Ok(place) = text.parse::<Place>() {
        assert_eq!(place.to_string().parse(), Ok(place));
    }
    let Ok(data) = text.parse::<Value>() else {
        return;
    };
    if let Some(written) = data.as_object() {
        let schedule = Schedule::read(written, &|_| Some(jiff::tz::TimeZone::UTC));
        let mut table = Timetable::default();
        for seconds in [1_800_000_000, 1_800_000_100] {
            table.take_due(&schedule, "", Timestamp::from_micros(seconds * 1_000_000));
        }
    }
    brine_master::fuzz_actions(data);
});
