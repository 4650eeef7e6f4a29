//! Any bytes as characters, and back without loss.
//!
//! A UTF-8 sequence is one character. Every other byte is one too: a stand-in from the end of
//! Unicode's private range. So `.` matches a whole `é` in UTF-8 and in Latin-1 alike.

use std::borrow::Cow;

const STAND_IN_BASE: u32 = 0x10_FF00;

/// For a byte from 0x80.
pub(crate) fn stand_in(byte: u8) -> char {
    char::from_u32(STAND_IN_BASE + u32::from(byte)).unwrap_or(char::MAX)
}

fn is_stand_in(character: char) -> bool {
    character >= stand_in(0x80)
}

pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(is_stand_in) => return text.into(),
        _ => {}
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_stand_in(character) {
                text.extend(character.encode_utf8(&mut [0; 4]).bytes().map(stand_in));
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().iter().copied().map(stand_in));
    }
    text.into()
}

pub(crate) fn encode(text: &str, bytes: &mut Vec<u8>) {
    for character in text.chars() {
        if is_stand_in(character) {
            bytes.push((u32::from(character) - STAND_IN_BASE) as u8);
        } else {
            bytes.extend(character.encode_utf8(&mut [0; 4]).bytes());
        }
    }
}
