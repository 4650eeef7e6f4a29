//! Prints outcomes, and sums them up.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::process::ExitCode;

use brine_client::job::MinionResult;
use brine_protocol::{Jid, Map, Value};
use clap::Args;

use crate::console;
use crate::output::{Style, text};

const RULE: &str = "-------------------------------------------";
const BAR_WIDTH: usize = 30;

/// What is printed of a job, and when.
#[derive(Clone, Copy, Debug, Default, Args)]
pub(crate) struct Display {
    /// Print all returns as one document, at the end
    #[arg(short = 's', long = "static")]
    pub(crate) gather: bool,
    /// Print counts of the outcomes at the end
    #[arg(long)]
    summary: bool,
    /// Print the jid first, and name the minions that failed in --summary
    #[arg(short, long)]
    verbose: bool,
    /// Print the jid first
    #[arg(long)]
    show_jid: bool,
    /// Leave out the minions that did not return; the exit code still fails
    #[arg(long, overrides_with = "show_timeout")]
    hide_timeout: bool,
    /// Print the minions that did not return, which is the default
    #[arg(long)]
    show_timeout: bool,
    /// Show the progress bar even if stdout is no terminal; stderr must be one
    #[arg(short, long)]
    progress: bool,
}

pub(crate) struct Report {
    display: Display,
    style: Style,
    targets: usize,
    shows_bar: bool,
    /// Of `--doc`: every manual that came, to be printed once.
    manuals: Option<BTreeMap<String, Value>>,
    gathered: Vec<MinionResult>,
    succeeded: usize,
    failed: Vec<String>,
    /// The minions without a return, by the word for why.
    missing: BTreeMap<&'static str, Vec<String>>,
}

impl Report {
    pub(crate) fn new(display: Display, style: Style, merges_manuals: bool) -> Self {
        Self {
            display,
            style,
            targets: 0,
            shows_bar: io::stderr().is_terminal()
                && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
                && (display.progress || io::stdout().is_terminal()),
            manuals: merges_manuals.then(BTreeMap::new),
            gathered: Vec::new(),
            succeeded: 0,
            failed: Vec::new(),
            missing: BTreeMap::new(),
        }
    }

    pub(crate) fn expect(&mut self, targets: usize) {
        self.targets = targets;
        self.draw_bar();
    }

    pub(crate) fn announce(&self, jid: Jid) -> anyhow::Result<()> {
        if self.display.verbose {
            let line = format!("Executing job with jid {jid}");
            self.remark(&format!("{line}\n{}\n\n", "-".repeat(line.len())))
        } else if self.display.show_jid {
            self.remark(&format!("jid: {jid}\n"))
        } else {
            Ok(())
        }
    }

    /// Prints lines for people. They keep out of output that a program will parse.
    pub(crate) fn remark(&self, lines: &str) -> anyhow::Result<()> {
        if self.style.is_data() {
            console::note_lines(lines);
        } else {
            console::print(
                &lines
                    .lines()
                    .map(|line| text::harmless(line) + "\n")
                    .collect::<String>(),
            )?;
        }
        self.draw_bar();
        Ok(())
    }

    pub(crate) fn has_missing(&self) -> bool {
        !self.missing.is_empty()
    }

    pub(crate) fn is_streamed(&self) -> bool {
        !self.display.gather
    }

    /// With `batch_jid`, a return is printed beside that and its retcode, as in Salt's batches.
    pub(crate) fn add(
        &mut self,
        results: impl IntoIterator<Item = MinionResult>,
        batch_jid: Option<Jid>,
    ) -> anyhow::Result<()> {
        let mut streamed = Vec::new();
        for result in results {
            match result.retcode {
                Ok(0) => self.succeeded += 1,
                Ok(_) => self.failed.push(result.label.clone()),
                Err(word) => self
                    .missing
                    .entry(word)
                    .or_default()
                    .push(result.label.clone()),
            }
            let style = self.style.failed(!result.succeeded());
            match (result.retcode, batch_jid, &mut self.manuals, &result.value) {
                (Err(_), ..) if self.display.hide_timeout => {}
                (Ok(0), _, Some(manuals), Value::Object(more)) => manuals.extend(more.clone()),
                _ if self.display.gather => self.gathered.push(result),
                (Ok(retcode), Some(jid), ..) => {
                    let mut document = Map::from_iter([(result.label, result.value)]);
                    document.entry("retcode").or_insert(retcode.into());
                    document.entry("jid").or_insert(jid.to_string().into());
                    style.print(&document.into())?;
                }
                _ => streamed.push((style, result.label, result.value)),
            }
        }
        if !streamed.is_empty() {
            Style::print_each(streamed.into_iter())?;
        }
        self.draw_bar();
        Ok(())
    }

    fn draw_bar(&self) {
        let done =
            self.succeeded + self.failed.len() + self.missing.values().map(Vec::len).sum::<usize>();
        if self.shows_bar && done < self.targets && (self.targets > 1 || self.display.progress) {
            let bar = "#".repeat(done * BAR_WIDTH / self.targets);
            console::status(&format!("[{bar:BAR_WIDTH$}] {done}/{}", self.targets));
        }
    }

    /// Prints what was held back.
    pub(crate) fn finish(&mut self) -> anyhow::Result<()> {
        self.shows_bar = false;
        console::clear_status();
        if let Some(manuals) = &self.manuals {
            let spaced = |manual: &Value| match manual {
                Value::String(manual) if !self.style.is_chosen() => format!("{manual}\n\n").into(),
                other => other.clone(),
            };
            if !manuals.is_empty() {
                self.style.print(
                    &manuals
                        .iter()
                        .map(|(name, manual)| (name, spaced(manual)))
                        .collect(),
                )?;
            }
            anyhow::ensure!(
                !manuals.is_empty() || self.succeeded == 0,
                "there is no such module or function"
            );
        }
        if self.display.gather && (self.manuals.is_none() || !self.gathered.is_empty()) {
            self.gathered.sort_unstable_by(|a, b| a.label.cmp(&b.label));
            self.style.print(
                &self
                    .gathered
                    .drain(..)
                    .map(|result| (result.label, result.value))
                    .collect(),
            )?;
        }
        if self.display.summary {
            self.remark(&self.summary())?;
        }
        Ok(())
    }

    fn summary(&self) -> String {
        let returned = self.succeeded + self.failed.len();
        let mut lines = format!(
            "\n\n{RULE}\nSummary\n{RULE}\n# of minions targeted: {}\n# of minions returned: {returned}\n\
             # of minions that did not return: {}\n# of minions with errors: {}\n",
            self.targets,
            self.targets.saturating_sub(returned),
            self.failed.len()
        );
        let missing = self.missing.iter().map(|(word, labels)| (*word, labels));
        for (what, labels) in missing.chain([("with failures", &self.failed)]) {
            if self.display.verbose && !labels.is_empty() {
                lines += &format!("Minions {what}: {}\n", labels.join(" "));
            }
        }
        lines + RULE + "\n"
    }

    /// Success only if every target returned with retcode 0.
    pub(crate) fn exit_code(&self) -> ExitCode {
        if self.succeeded == self.targets && self.failed.is_empty() && self.missing.is_empty() {
            return ExitCode::SUCCESS;
        }
        console::note("ERROR: Minions returned with non-zero exit code");
        ExitCode::FAILURE
    }
}
