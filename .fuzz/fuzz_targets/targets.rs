//! Targets, and the names that stand in messages.

#![no_main]

use brine_jobs::Matcher;
use brine_protocol::TargetKind::*;
use brine_protocol::roster::Listing;
use brine_protocol::{Address, Fingerprint, FleetPath, Jid, Target};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    drop((
        text.parse::<Jid>(),
        text.parse::<Fingerprint>(),
        Address::parse(&text, 1),
    ));
    let path = text
        .parse()
        .unwrap_or_else(|_| "eu/web1".parse::<FleetPath>().unwrap());
    let roster = [(
        path,
        Listing::Minion {
            notes: Default::default(),
            since: 1,
            grains: None,
        },
    )];
    for kind in [
        Glob, List, Pcre, Grain, GrainPcre, Ipcidr, Nodegroup, Compound,
    ] {
        drop(
            Matcher::new(&Target::new(kind, &*text), &Default::default())
                .map(|matcher| matcher.resolve(&roster)),
        );
    }
});
