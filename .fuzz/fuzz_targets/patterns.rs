//! A regular expression, a replacement and a text, with a zero byte after each of the first two.

#![no_main]

use brine_pattern::{Flags, Regexp};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(3, |byte| *byte == 0);
    let mut next = || parts.next().unwrap_or_default();
    let Ok(regexp) = Regexp::new(&String::from_utf8_lossy(next()), Flags::MULTILINE) else {
        return;
    };
    let replacement = regexp.replacement(&String::from_utf8_lossy(next()));
    let text = next();
    if let Ok(replacement) = replacement {
        drop(regexp.replace(text, &replacement, 0));
    }
    if let Ok(result) = regexp.replace(text, &regexp.replacement(r"\g<0>").unwrap(), 0) {
        assert_eq!(result, text);
    }
});
