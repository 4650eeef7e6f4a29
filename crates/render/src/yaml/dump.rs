//! Writes YAML with libyaml's layout, so that a file stays as Salt wrote it.

use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use minijinja::value::ValueKind;

use super::word;
use crate::{Data, Dict, Error, items, python};

/// The most values in one document.
const MAX_VALUES: usize = 2_000_000;

/// Which lists and mappings are written in brackets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Flow {
    All,
    None,
    /// Those that hold no others.
    #[default]
    Innermost,
}

#[derive(Clone, Copy, Default)]
pub struct Layout {
    pub flow: Flow,
    /// Whether characters beyond ASCII stand as they are.
    pub allows_unicode: bool,
    /// `None` sorts the keys of each mapping that does not keep its order.
    pub sorts_keys: Option<bool>,
    /// Whether the text starts with `---`.
    pub marks_start: bool,
    pub indent: Option<i32>,
    pub width: Option<i32>,
}

impl Flow {
    /// Reads PyYAML's `default_flow_style`.
    pub fn of(style: &Data) -> Self {
        match style.is_true() {
            _ if style.is_none() => Self::Innermost,
            true => Self::All,
            false => Self::None,
        }
    }
}

impl Layout {
    /// The document, without the line break at its end.
    pub fn dump(&self, value: &Data) -> Result<String, Error> {
        let mut events = vec![
            Event::stream_start(Encoding::Utf8),
            Event::document_start(None, &[], !self.marks_start),
        ];
        self.describe(value, &mut events)?;
        events.extend([Event::document_end(true), Event::stream_end()]);
        let mut bytes = Vec::new();
        let mut emitter = Emitter::new();
        emitter.set_output_string(&mut bytes);
        emitter.set_unicode(self.allows_unicode);
        emitter.set_indent(self.indent.unwrap_or(2));
        emitter.set_width(self.width.unwrap_or(80));
        for event in events {
            emitter.emit(event).map_err(Error::new)?;
        }
        drop(emitter);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.strip_suffix('\n').unwrap_or(&text);
        Ok(text.strip_suffix("\n...").unwrap_or(text).to_owned())
    }

    fn describe(&self, value: &Data, events: &mut Vec<Event>) -> Result<(), Error> {
        if events.len() > MAX_VALUES {
            return Err(Error::new("the YAML is too large"));
        }
        let is_flow = |members: &[Data]| match self.flow {
            Flow::Innermost => members.iter().all(|member| member.as_object().is_none()),
            flow => flow == Flow::All,
        };
        let (start, members, end) = if let Some(mapping) = Dict::of(value) {
            let mut entries = mapping.entries();
            // Python cannot sort text among numbers, and then leaves the order.
            let is_text = |(key, _): &(Data, Data)| key.kind() == ValueKind::String;
            if self.sorts_keys.unwrap_or(!mapping.keeps_order())
                && (entries.iter().all(is_text) || !entries.iter().any(is_text))
            {
                entries.sort_by(|a, b| a.0.cmp(&b.0));
            }
            let members: Vec<_> = entries.into_iter().flat_map(<[Data; 2]>::from).collect();
            let style = match is_flow(&members) {
                true => MappingStyle::Flow,
                false => MappingStyle::Block,
            };
            let start = Event::mapping_start(None, None, true, style);
            (start, members, Event::mapping_end())
        } else if let Some(members) = items(value) {
            let style = match is_flow(&members) {
                true => SequenceStyle::Flow,
                false => SequenceStyle::Block,
            };
            let start = Event::sequence_start(None, None, true, style);
            (start, members, Event::sequence_end())
        } else {
            events.push(leaf(value)?);
            return Ok(());
        };
        events.push(start);
        for member in &members {
            self.describe(member, events)?;
        }
        events.push(end);
        Ok(())
    }
}

fn leaf(value: &Data) -> Result<Event, Error> {
    let untagged = |text: &str, may_be_plain| {
        Event::scalar(None, None, text, may_be_plain, true, ScalarStyle::Any)
    };
    Ok(match (value.kind(), value.as_str()) {
        (ValueKind::String, Some(text)) => untagged(text, word::is_text(text)),
        (ValueKind::Bytes, _) => {
            let digits = BASE64_STANDARD.encode(value.as_bytes().unwrap_or_default()) + "\n";
            let tag = Some("tag:yaml.org,2002:binary");
            Event::scalar(None, tag, &digits, false, false, ScalarStyle::Literal)
        }
        _ => untagged(&scalar(value)?, true),
    })
}

/// One value that is no list or mapping, on one line. Text gets double quotes.
pub(crate) fn scalar(value: &Data) -> Result<String, Error> {
    Ok(match (value.kind(), python::as_float(value)) {
        (ValueKind::None, _) => "null".to_owned(),
        (ValueKind::Bool, _) => value.is_true().to_string(),
        (ValueKind::String, _) => double_quoted(&value.to_string(), false),
        (_, Some(number)) => match python::float(number) {
            text if !number.is_finite() => text.replace("inf", ".inf").replace("nan", ".nan"),
            text if !text.contains('.') => text.replace('e', ".0e"),
            text => text,
        },
        (ValueKind::Number, _) => value.to_string(),
        (kind, _) => return Err(Error::new(format_args!("this is no YAML scalar: {kind}"))),
    })
}

pub(crate) fn double_quoted(text: &str, allows_unicode: bool) -> String {
    const NAMED: &str = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{a0}\u{2028}\u{2029}";
    const NAMES: &str = "0abtnvfre\"\\N_LP";
    let mut out = String::from('"');
    for c in text.chars() {
        let name = NAMED.chars().zip(NAMES.chars()).find(|pair| pair.0 == c);
        match (name, u32::from(c)) {
            (Some((_, name)), _) => out.extend(['\\', name]),
            (_, 0x20..0x7f) => out.push(c),
            (_, 0xa0..0xfeff) if allows_unicode => out.push(c),
            (_, code @ ..=0xff) => _ = write!(out, "\\x{code:02X}"),
            (_, code @ ..=0xffff) => _ = write!(out, "\\u{code:04X}"),
            (_, code) => _ = write!(out, "\\U{code:08X}"),
        }
    }
    out + "\""
}
