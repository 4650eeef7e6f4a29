//! Classes of characters: `[a-z]`, `\d` and their kin.

use super::spell;
use crate::characters::stand_in;
use crate::escape::{Literal, Rest};
use crate::{Error, Flags};

/// Reads a class, from after its `[`.
pub(super) fn translate(rest: &mut Rest<'_>, flags: Flags) -> Result<String, Error> {
    let opening = if rest.skip("^") { "[^" } else { "[" };
    let mut members = String::new();
    while members.is_empty() || !rest.skip("]") {
        members += &match named(rest, flags)? {
            Some(set) => set,
            None => range(rest)?,
        };
    }
    Ok(format!("{opening}{members}]"))
}

/// Reads `\d` or the like if it is next, from after its backslash.
pub(super) fn set(rest: &mut Rest<'_>, flags: Flags) -> Result<Option<String>, Error> {
    let mut after = *rest;
    let Some(letter) = after.take() else {
        return Ok(None);
    };
    let not = if letter.is_ascii_uppercase() { "^" } else { "" };
    let set = match letter.to_ascii_lowercase() {
        'p' if after.skip("{") => format!("\\{letter}{{{}}}", property(after.until('}')?)?),
        'p' => format!("\\{letter}{}", property(&String::from_iter(after.take()))?),
        'd' | 's' | 'w' if !flags.has(Flags::ASCII) => format!("\\{letter}"),
        'd' => format!("[{not}0-9]"),
        's' => format!(r"[{not}\t-\r ]"),
        'w' => format!("[{not}0-9A-Za-z_]"),
        _ => return Ok(None),
    };
    *rest = after;
    Ok(Some(set))
}

fn property(name: &str) -> Result<&str, Error> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || " _-=:!.".contains(c);
    match !name.is_empty() && name.chars().all(is_allowed) {
        true => Ok(name),
        false => Err(Error::invalid(r"\p needs the name of a property")),
    }
}

/// Reads `\d`, `[:digit:]` or the like if it is next.
fn named(rest: &mut Rest<'_>, flags: Flags) -> Result<Option<String>, Error> {
    let mut after = *rest;
    let found = if after.skip("\\") {
        set(&mut after, flags)?
    } else if after.skip("[:") {
        let is_posix = |name: &&str| {
            let known = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
            known
                .split(' ')
                .any(|known| name.strip_prefix('^').unwrap_or(name) == known)
        };
        let name = after.until(':').ok().filter(is_posix);
        name.filter(|_| after.skip("]"))
            .map(|name| format!("[:{name}:]"))
    } else {
        None
    };
    if found.is_some() {
        *rest = after;
    }
    Ok(found)
}

/// One character is a range too. Bytes above ASCII also match where they are no part of UTF-8.
fn range(rest: &mut Rest<'_>) -> Result<String, Error> {
    let from = member(rest)?;
    let is_range = !rest.0.starts_with("-]") && rest.skip("-");
    let to = if is_range { member(rest)? } else { from };
    let (first, last) = (char::from(from), char::from(to));
    if first > last {
        return Err(Error::invalid(format!(
            "the range {first}-{last} runs backwards"
        )));
    }
    let span = |first, last| format!("{}-{}", spell(first), spell(last));
    Ok(match (u8::try_from(first), to) {
        // Every character above ASCII consists of such bytes.
        (Ok(..=0x80), Literal::Byte(0xff)) => span(first, char::MAX),
        (Ok(low), Literal::Byte(high @ 0x80..)) => {
            span(first, last) + &span(stand_in(low.max(0x80)), stand_in(high))
        }
        _ => span(first, last),
    })
}

fn member(rest: &mut Rest<'_>) -> Result<Literal, Error> {
    match rest.take() {
        None => Err(Error::invalid("a ] is missing")),
        Some('\\') if rest.skip("b") => Ok(Literal::Byte(8)),
        // A class has no back-references, so any number there is octal.
        Some('\\') => match u8::from_str_radix(rest.digits(8, 3), 8) {
            Ok(byte) => Ok(Literal::Byte(byte)),
            Err(_) => rest.literal(),
        },
        Some(character) => Ok(Literal::Character(character)),
    }
}
