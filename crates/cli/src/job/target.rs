//! Targets on the command line, and what is said of one that gives no job.

use std::process::ExitCode;

use brine_client::Error;
use brine_client::target::of_pillar;
use brine_protocol::operator::TargetFault;
use brine_protocol::{Target, TargetKind};
use clap::Args;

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
    /// Read the target as KEY:GLOB of the pillar, such as role:db
    #[arg(short = 'I', long, group = "kind")]
    pillar: bool,
    /// Read the target as KEY:REGEX of the pillar
    #[arg(short = 'J', long, group = "kind")]
    pillar_pcre: bool,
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
        if self.pillar || self.pillar_pcre {
            let delimiter = self.delimiter.clone();
            return Target {
                delimiter,
                ..of_pillar(&self.target, self.pillar_pcre)
            };
        }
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

/// The cause, the target, and a caret under the fault.
fn with_caret(fault: &TargetFault) -> String {
    let TargetFault {
        expression, offset, ..
    } = fault;
    let line = |text: &str| text::harmless(&text.replace('\t', " "));
    let before = line(&expression.chars().take(*offset).collect::<String>());
    format!(
        "{}\n    {}\n    {}^\n",
        line(&Error::BadTarget(fault.clone()).to_string()),
        line(expression),
        " ".repeat(before.chars().count())
    )
}

/// Shows where a target is malformed, if that is what ended a command. If the command
/// would have published a job, it then ends as if nothing had matched, which scripts expect.
pub(crate) fn explain_target(
    ran: anyhow::Result<ExitCode>,
    is_job: bool,
) -> anyhow::Result<ExitCode> {
    ran.or_else(|error| {
        let Some(Error::BadTarget(fault)) = error.downcast_ref().map(Error::of_last_step) else {
            return Err(error);
        };
        console::note_lines(&with_caret(fault));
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
            with_caret(&fault),
            "The target is malformed: no\n    é\\x0a (\n          ^\n"
        );
    }
}
