//! Changes grains in the text of a grains file, and leaves the rest as its author wrote it.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use brine_config::read_grains;
use brine_os::files::{self, About, Readers};
use brine_protocol::{Value, text};
use tempfile::NamedTempFile;

use super::Grains;
use crate::reply::Answer;
use crate::staged;

/// A grain's name, and its new value unless it is to go.
pub(super) type Change<'a> = (&'a str, Option<&'a Value>);

/// Replaces the file only with a text that reads back as exactly the grains that are wanted.
pub(super) fn write(path: &Path, changes: &[Change<'_>]) -> Answer<()> {
    let mut wanted = read_grains(path)?;
    let old = files::read(path)?.unwrap_or_default();
    // Only UTF-8 is edited line by line. Any other file is written anew.
    let decoded = text::decode(&old);
    let mut text = (decoded.is_utf8 && !decoded.has_errors).then(|| decoded.text.to_string());
    let byte_order_mark = old
        .strip_suffix(decoded.text.as_bytes())
        .unwrap_or_default();
    for &(name, value) in changes {
        text = text.map(|text| edit(&text, name, value));
        match value {
            Some(value) => wanted.insert(name.to_owned(), value.clone()),
            None => wanted.remove(name),
        };
    }
    let reads_back =
        |file: &NamedTempFile| read_grains(file.path()).is_ok_and(|read| read == wanted);
    let target = staged::resolve(path).about("write", path)?;
    let edited = text
        .map(|text| stage(&target, &[byte_order_mark, text.as_bytes()].concat()))
        .transpose()?;
    let file = match edited.filter(reads_back) {
        Some(file) => file,
        None => {
            let file = Some(stage(&target, whole(&wanted).as_bytes())?).filter(reads_back);
            let file = file.ok_or("the grains would be too large or too deep for a grains file, or not read back the same")?;
            files::replace(&path.with_extension("bak"), &old, Readers::Owner)?;
            file
        }
    };
    Ok(staged::commit(file, &target).about("write", path)?)
}

/// Puts back what [`files::read`] gave.
pub(super) fn restore(path: &Path, content: Option<Vec<u8>>) -> Answer<()> {
    let target = staged::resolve(path).about("write", path)?;
    let restored = match content {
        Some(content) => staged::commit(stage(&target, &content)?, &target),
        None => std::fs::remove_file(&target),
    };
    Ok(restored.about("write", path)?)
}

fn stage(target: &Path, content: &[u8]) -> Answer<NamedTempFile> {
    let old = target.metadata().ok();
    let staged = staged::beside(target).and_then(|mut file| {
        file.write_all(content)?;
        staged::dress(
            file.as_file(),
            old.as_ref(),
            old.as_ref().map_or(0o644, MetadataExt::mode),
        )?;
        Ok(file)
    });
    Ok(staged.about("write", target)?)
}

fn whole(grains: &Grains) -> String {
    grains
        .iter()
        .map(|(name, value)| entry(name, value) + "\n")
        .collect()
}

/// JSON is YAML, and its quotes keep text such as `no` or `010` from being typed.
fn entry(name: &str, value: &Value) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_plain {
        format!("{name}: {value}")
    } else {
        format!("{}: {value}", Value::from(name))
    }
}

fn edit(text: &str, name: &str, value: Option<&Value>) -> String {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
    let spellings = [
        name.to_owned(),
        format!("'{name}'"),
        Value::from(name).to_string(),
    ];
    let starts_it = |line: &String| {
        let mut rests = spellings
            .iter()
            .filter_map(|name| line.strip_prefix(name.as_str()));
        rests.any(|rest| rest.trim_end() == ":" || rest.trim_start().starts_with(": "))
    };
    let is_remark = |line: &String| line.trim().is_empty() || line.trim_start().starts_with('#');
    let goes_on = |line: &&String| {
        is_remark(line) || line.starts_with(' ') || line.starts_with("- ") || *line == "-"
    };

    let start = lines.iter().position(starts_it).unwrap_or(lines.len());
    let mut end = lines.len().min(start + 1);
    end += lines[end..].iter().take_while(goes_on).count();
    // Comments and blank lines after the grain's last value belong to the next grain.
    end -= lines[start..end]
        .iter()
        .rev()
        .take_while(|line| is_remark(line))
        .count();
    lines.splice(start..end, value.map(|value| entry(name, value)));
    lines
        .iter()
        .fold(String::new(), |text, line| text + line + newline)
}
