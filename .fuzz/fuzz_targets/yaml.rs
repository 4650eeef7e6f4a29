//! YAML as a file and as an argument. Whatever is read must read the same after it was written.

#![no_main]

use std::path::Path;

use brine_yaml::{Emitter, Quoting, Typing, read_argument, read_file, to_map};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = brine_protocol::text::decode(bytes).text;
    let file = read_file(Path::new("fuzz"), &text).ok();
    let file = file.map(|file| to_map(&file.mapping, Typing::Config).into());
    for value in [file, read_argument(&text, Typing::Salt)]
        .into_iter()
        .flatten()
    {
        for emitter in [
            Emitter::for_people(Some(2)),
            Emitter::for_people(None),
            Emitter::one_line(Quoting::Double),
            Emitter::one_line(Quoting::Ascii),
        ] {
            let written = emitter.display(&value).to_string();
            assert_eq!(
                read_argument(&written, Typing::Salt).as_ref(),
                Some(&value),
                "{written}"
            );
        }
    }
});
