//! Makes targets.

use brine_protocol::{Target, TargetKind, Value};

use crate::arguments::text;

const KINDS: [TargetKind; 8] = [
    TargetKind::Glob,
    TargetKind::List,
    TargetKind::Pcre,
    TargetKind::Grain,
    TargetKind::GrainPcre,
    TargetKind::Ipcidr,
    TargetKind::Nodegroup,
    TargetKind::Compound,
];

/// Reads Salt's `tgt_type` and `tgt`.
pub fn read_target(kind: &str, expression: &Value) -> Result<Target, String> {
    if let (Some(is_regex), Value::String(text)) = (
        ["pillar", "pillar_pcre"]
            .iter()
            .position(|name| *name == kind),
        expression,
    ) {
        return Ok(of_pillar(text, is_regex == 1));
    }
    let known = KINDS.into_iter().find(|known| known.name() == kind);
    let kind = known.ok_or_else(|| {
        format!(
            "tgt_type is one of {}, pillar, pillar_pcre, and not {kind:?}",
            KINDS.map(TargetKind::name).join(", ")
        )
    })?;
    match expression {
        Value::Array(ids) if kind == TargetKind::List => Ok(Target::new(
            kind,
            String::from_iter(ids.iter().map(|id| text(id) + ",")),
        )),
        Value::Array(_) | Value::Object(_) => {
            Err("tgt is text, or a list of ids if tgt_type is list".into())
        }
        one => Ok(Target::new(kind, text(one))),
    }
}

/// It is a compound target, which every release can list. That has no spaces in a word.
pub fn of_pillar(text: &str, is_regex: bool) -> Target {
    let (letter, space) = if is_regex { ('J', r"\s") } else { ('I', "?") };
    Target::new(
        TargetKind::Compound,
        format!("{letter}@{}", text.replace(char::is_whitespace, space)),
    )
}
