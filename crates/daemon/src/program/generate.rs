//! Man pages and shell completions, made from a program's own options.

use std::env;

use anyhow::anyhow;
use clap::Command;
use clap_complete::Shell;

use super::{UsageError, VERSION};
use crate::console;

/// Serves `PROGRAM --generate KIND`, which is no part of any program's own syntax.
pub(super) fn if_asked(command: &Command) -> Option<anyhow::Result<()>> {
    let words: Vec<_> = env::args_os().skip(1).collect();
    match words.as_slice() {
        [flag, kind] if flag == "--generate" => {
            Some(print(command.clone(), &kind.to_string_lossy()))
        }
        _ => None,
    }
}

fn print(mut command: Command, kind: &str) -> anyhow::Result<()> {
    let name = command.get_name().to_owned();
    let mut text = Vec::new();
    if kind == "man" {
        man_page(command, &mut text)?;
    } else {
        let unknown = |_| anyhow!(UsageError("--generate takes man, bash, zsh or fish".into()));
        let shell: Shell = kind.parse().map_err(unknown)?;
        clap_complete::generate(shell, &mut command, name, &mut text);
    }
    console::print(&String::from_utf8_lossy(&text))
}

/// One page, with the options of its subcommands too.
fn man_page(command: Command, text: &mut Vec<u8>) -> anyhow::Result<()> {
    let name = command.get_name().to_owned();
    let page = clap_mangen::Man::new(command.clone())
        .title(name.to_uppercase())
        .source(format!("Brine {VERSION}"));
    page.render_title(text)?;
    page.render_name_section(text)?;
    page.render_synopsis_section(text)?;
    page.render_options_section(text)?;
    for subcommand in command.get_subcommands() {
        let page = clap_mangen::Man::new(subcommand.clone().disable_help_flag(true));
        let mut sections = Vec::new();
        page.render_description_section(&mut sections)?;
        page.render_options_section(&mut sections)?;
        text.extend(format!(".SH \"{name} {}\"\n", subcommand.get_name()).bytes());
        let lines = sections.split_inclusive(|byte| *byte == b'\n');
        text.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    }
    text.extend(b".SH \"SEE ALSO\"\nThe manual, in /usr/share/doc/brine\\-*/manual.\n");
    Ok(())
}
