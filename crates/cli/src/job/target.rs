//! Targets on the command line, and what is said of one that gives no job.

use std::process::ExitCode;

use brine_protocol::operator::TargetFault;
use brine_protocol::{Target, TargetKind, Value};
use clap::Args;

use super::Member;
use crate::console;
use crate::output::text;

const NO_MATCH: u8 = 2;

#[derive(Debug, Args)]
pub(crate) struct Targeting {
    /// A glob of minion ids, such as 'web*', unless an option says otherwise
    target: String,
    /// Read the target as a list of ids, such as web1,db1
    #[arg(short = 'L', long, group = "kind")]
    list: bool,
    /// Read the target as a regular expression
    #[arg(short = 'E', long, group = "kind")]
    pcre: bool,
    /// Read the target as GRAIN:GLOB, such as os:Debian or branch:eu
    #[arg(short = 'G', long, group = "kind")]
    grain: bool,
    /// Read the target as GRAIN:REGEX
    #[arg(short = 'P', long, group = "kind")]
    grain_pcre: bool,
    /// Read the target as an IP address or a subnet
    #[arg(short = 'S', long, group = "kind")]
    ipcidr: bool,
    /// Read the target as one of the master's nodegroups
    #[arg(short = 'N', long, group = "kind")]
    nodegroup: bool,
    /// Read the target as an expression, such as 'G@os:Debian and not db*'
    #[arg(short = 'C', long, group = "kind")]
    compound: bool,
    /// What separates the parts of a grain's name
    #[arg(long, value_name = "TEXT", default_value = ":", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    delimiter: String,
}

impl Targeting {
    pub(crate) fn to_target(&self) -> Target {
        let kinds = [
            (self.list, TargetKind::List),
            (self.pcre, TargetKind::Pcre),
            (self.grain, TargetKind::Grain),
            (self.grain_pcre, TargetKind::GrainPcre),
            (self.ipcidr, TargetKind::Ipcidr),
            (self.nodegroup, TargetKind::Nodegroup),
            (self.compound, TargetKind::Compound),
        ];
        let kind = kinds
            .into_iter()
            .find(|(is_chosen, _)| *is_chosen)
            .map_or(TargetKind::Glob, |(_, kind)| kind);
        Target {
            kind,
            expression: self.target.clone(),
            delimiter: self.delimiter.clone(),
        }
    }
}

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

/// From Salt's `tgt_type` and `tgt`.
pub fn read_target(kind: &str, expression: &Value) -> Result<Target, String> {
    let known = KINDS.into_iter().find(|known| known.name() == kind);
    let kind = known.ok_or_else(|| {
        format!(
            "tgt_type is one of {}, and not {kind:?}",
            KINDS.map(TargetKind::name).join(", ")
        )
    })?;
    let text = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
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

/// A target for these minions and no namesake in another tier.
pub(crate) fn exactly(members: &[Member]) -> Target {
    // Without a comma, a space in an id would part the list.
    let list: String = members
        .iter()
        .map(|brine_protocol::TargetRef { path: minion, .. }| format!("/{minion},"))
        .collect();
    Target::new(TargetKind::List, list)
}

#[derive(Debug, thiserror::Error)]
#[error("The target is malformed: {}", .0.cause)]
pub(crate) struct Malformed(pub(crate) TargetFault);

impl Malformed {
    fn with_caret(&self) -> String {
        let TargetFault {
            expression, offset, ..
        } = &self.0;
        let line = |text: &str| text::harmless(&text.replace('\t', " "));
        let before = line(&expression.chars().take(*offset).collect::<String>());
        format!(
            "{}\n    {}\n    {}^\n",
            line(&self.to_string()),
            line(expression),
            " ".repeat(before.chars().count())
        )
    }
}

/// Shows where a target is malformed, if that is what ended a command. Scripts expect a command
/// that `is_job` to go on as if nothing had matched.
pub(crate) fn explain_target(
    ran: anyhow::Result<ExitCode>,
    is_job: bool,
) -> anyhow::Result<ExitCode> {
    ran.or_else(|error| {
        console::note_lines(&error.downcast::<Malformed>()?.with_caret());
        if is_job {
            no_match()
        } else {
            Ok(ExitCode::from(NO_MATCH))
        }
    })
}

pub(crate) fn no_match() -> anyhow::Result<ExitCode> {
    console::print("No minions matched the target. No command was sent, no jid was assigned.\n")?;
    console::note("ERROR: No return received");
    Ok(ExitCode::from(NO_MATCH))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_caret_allows_for_characters_that_are_spelt_out() {
        let fault = TargetFault {
            cause: "no".into(),
            expression: "é\n\t(".into(),
            offset: 3,
        };
        assert_eq!(
            Malformed(fault).with_caret(),
            "The target is malformed: no\n    é\\x0a (\n          ^\n"
        );
    }
}
