//! The `.repo` files of dnf.

use std::ops::Range;

use indexmap::IndexMap;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} cannot be the name of a repository or of one of its options")]
pub struct BadName(String);

/// The options of a repository, if the file has it. The lines of a value are joined by `\n`.
pub fn options(file: &str, id: &str) -> Option<IndexMap<String, String>> {
    let lines = lines(file);
    let section = section(&lines, id)?;
    let fields = fields(&lines, section).into_iter();
    Some(
        fields
            .map(|field| (field.key.into(), field.value))
            .collect(),
    )
}

/// A value as [`options`] returns it once it is written.
pub fn normalize(value: &str) -> String {
    let lines = value.split(['\n', '\r']).map(str::trim);
    let lines: Vec<_> = lines.filter(|line| !is_blank(line)).collect();
    lines.join("\n")
}

/// Sets an option, or removes it if the value is empty. A repository that the file lacks is added.
pub fn set(file: &str, id: &str, key: &str, value: &str) -> Result<String, BadName> {
    for name in [id, key] {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
        if name.is_empty() || !name.chars().all(is_allowed) {
            return Err(BadName(name.into()));
        }
    }
    let is_crlf = file.contains("\r\n") || file.ends_with('\r');
    let ending = if is_crlf { "\r\n" } else { "\n" };
    let value = normalize(value).replace('\n', &format!("{ending} "));
    let line = match value.is_empty() {
        true => String::new(),
        false => format!("{key}={value}{ending}"),
    };
    let mut file = file.to_owned();
    if !file.is_empty() && !file.ends_with('\n') {
        file += ending;
    }
    let mut lines = lines(&file);
    let Some(section) = section(&lines, id) else {
        let gap = if file.is_empty() { "" } else { ending };
        return Ok(format!("{file}{gap}[{id}]{ending}{line}"));
    };
    let fields = fields(&lines, section.clone());
    let mut place = fields
        .last()
        .map_or(section.start + 1, |last| last.lines.end);
    for field in fields.iter().filter(|field| field.key == key) {
        let own = lines[field.lines.clone()].iter_mut();
        own.filter(|line| !is_blank(line))
            .for_each(|line| *line = "");
        place = field.lines.start;
    }
    lines.insert(place, &line);
    Ok(lines.concat())
}

/// The comments after its last option stay, as they may be about the next repository.
pub fn remove(file: &str, id: &str) -> String {
    let mut lines = lines(file);
    while let Some(section) = section(&lines, id) {
        let last = fields(&lines, section.clone()).pop();
        lines.drain(section.start..last.map_or(section.start + 1, |last| last.lines.end));
    }
    lines.concat()
}

/// Whether it holds nothing but comments.
pub fn is_empty(file: &str) -> bool {
    file.lines().all(is_blank)
}

fn lines(file: &str) -> Vec<&str> {
    file.split_inclusive('\n').collect()
}

fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with(['#', ';'])
}

fn header(line: &str) -> Option<&str> {
    Some(line.strip_prefix('[')?.split_once(']')?.0)
}

/// Its lines, starting with its header.
fn section(lines: &[&str], id: &str) -> Option<Range<usize>> {
    let start = lines.iter().position(|line| header(line) == Some(id))?;
    let next = (start + 1..lines.len()).find(|place| header(lines[*place]).is_some());
    Some(start..next.unwrap_or(lines.len()))
}

struct Field<'a> {
    key: &'a str,
    value: String,
    lines: Range<usize>,
}

fn fields<'a>(lines: &[&'a str], section: Range<usize>) -> Vec<Field<'a>> {
    let mut fields: Vec<Field<'a>> = Vec::new();
    for place in section.skip(1).filter(|place| !is_blank(lines[*place])) {
        let line = lines[place];
        match fields.last_mut() {
            Some(last) if line.starts_with([' ', '\t']) => {
                if !last.value.is_empty() {
                    last.value.push('\n');
                }
                last.value += line.trim();
                last.lines.end = place + 1;
            }
            _ => {
                let (key, value) = line.split_once('=').unwrap_or((line, ""));
                fields.push(Field {
                    key: key.trim(),
                    value: value.trim().into(),
                    lines: place..place + 1,
                });
            }
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = "# top\n[a]\nname = A\ngpgkey=one\n  two\n\n# about b\n[b]\nname=B";

    #[test]
    fn an_edit_keeps_comments_and_other_repositories() {
        assert_eq!(options(FILE, "a").unwrap()["gpgkey"], "one\ntwo");
        assert_eq!(
            set(FILE, "a", "gpgkey", "three").unwrap(),
            "# top\n[a]\nname = A\ngpgkey=three\n\n# about b\n[b]\nname=B\n"
        );
        assert_eq!(remove(FILE, "a"), "# top\n\n# about b\n[b]\nname=B");
        assert!(is_empty(&remove(&remove(FILE, "a"), "b")));
    }

    #[test]
    fn a_name_cannot_start_another_line_or_leave_the_folder() {
        assert!(set("", "../a", "name", "x").is_err());
        assert!(set("", "a", "name=x\ngpgcheck", "0").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_value_reads_back_and_touches_no_other_repository(
            file in "(\\[a\\]\n|\\[b\\]\n|k=é|j=2|[ #=\r\n]|\n){0,14}",
            value in "(x|\\[b\\]|k=|[ #\r\n]){0,6}",
        ) {
            let edited = set(&file, "a", "k", &value).unwrap();
            let found = options(&edited, "a").unwrap().shift_remove("k");
            prop_assert_eq!(found.unwrap_or_default(), normalize(&value));
            prop_assert_eq!(options(&edited, "b"), options(&file, "b"));
            prop_assert_eq!(options(&remove(&edited, "a"), "a"), None);
        }
    }
}
