//! Whatever an emitter writes reads back as the same value. A failure names its seed.

use std::path::Path;

use brine_yaml::{Emitter, Quoting, Typing, read_argument, read_file, to_map};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

const SEEDS: u64 = 1000;

/// Strings are made of these, so that many look like syntax or like another type.
const PIECES: &str = "a|é|日|😀|0|7|08|0x|0b|1F|e|E|+|-|.|_|:| |#|,|?|[|]|{|}|'|\"|\\|&|*|!|>|%|@|`|~|=|\
                      null|yes|No|---|...|\n|\r|\t|\0|\x1b|\x7f|\u{85}|\u{a0}|\u{2028}|\u{feff}";

fn text(rng: &mut StdRng) -> String {
    let pieces: Vec<_> = PIECES.split('|').chain(["|"]).collect();
    let count = if rng.random_ratio(1, 200) {
        900
    } else {
        rng.random_range(0..5)
    };
    (0..count).map(|_| *pieces.choose(rng).unwrap()).collect()
}

fn value(rng: &mut StdRng, depth: usize) -> Value {
    let members = 0..rng.random_range(0..4);
    match rng.random_range(0..if depth == 0 { 8 } else { 14 }) {
        0 => Value::Null,
        1 => rng.random::<bool>().into(),
        2 => (rng.random::<i64>() >> rng.random_range(0..64)).into(),
        3 => rng.random::<u64>().into(),
        4 => f64::from_bits(rng.random()).into(),
        5..8 => text(rng).into(),
        8..11 => members.map(|_| value(rng, depth - 1)).collect(),
        _ => members
            .map(|_| {
                // A file refuses a name that starts with a no-break space, as a slip.
                let name = text(rng).replace(['\u{85}', '\u{a0}', '\u{2028}'], "x\u{a0}");
                (name, value(rng, depth - 1))
            })
            .collect(),
    }
}

#[test]
fn every_emitter_reads_back_as_a_file_and_as_an_argument() {
    let emitters = [
        Emitter::for_people(Some(2)),
        Emitter::for_people(Some(5)),
        Emitter::for_people(None),
        Emitter::one_line(Quoting::Double),
        Emitter::one_line(Quoting::Ascii),
    ];
    for seed in 0..SEEDS {
        let original = json!({"root": value(&mut StdRng::seed_from_u64(seed), 4)});
        for emitter in emitters {
            let written = emitter.display(&original).to_string();
            let case = format!("seed {seed}, {emitter:?}:\n{written}");
            assert_eq!(
                read_argument(&written, Typing::Salt).as_ref(),
                Some(&original),
                "{case}"
            );
            let file = read_file(Path::new("file"), &written).expect(&case);
            for typing in [Typing::Salt, Typing::Config] {
                assert_eq!(
                    Value::from(to_map(&file.mapping, typing)),
                    original,
                    "{case}"
                );
            }
        }
    }
}
