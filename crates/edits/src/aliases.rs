//! The mail aliases of `/etc/aliases`.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "an alias and its target must make one line, `name: target`, with no comment and neither empty"
)]
pub struct AliasError;

/// Each line, together with the indented lines that continue it.
fn records(file: &str) -> Vec<String> {
    let mut records: Vec<String> = Vec::new();
    for line in file.split_inclusive('\n') {
        let continues = line.starts_with([' ', '\t']) && !split_comment(line).0.trim().is_empty();
        match records.last_mut() {
            Some(last) if continues && name_of(last).is_some() => *last += line,
            _ => records.push(line.to_owned()),
        }
    }
    records
}

/// A comment starts at a `#` that begins a word outside quotes. It includes the space before it.
fn split_comment(line: &str) -> (&str, &str) {
    let line = line.trim_end();
    let mut is_quoted = false;
    for (at, c) in line.char_indices() {
        is_quoted ^= c == '"';
        if c == '#' && !is_quoted && (at == 0 || line[..at].ends_with([' ', '\t'])) {
            return line.split_at(line[..at].trim_end().len());
        }
    }
    (line, "")
}

fn name_of(record: &str) -> Option<&str> {
    let (name, _) = split_comment(record.lines().next()?).0.split_once(':')?;
    Some(name.trim())
}

fn target_of(record: &str) -> Option<String> {
    let lines: Vec<_> = record
        .lines()
        .map(|line| split_comment(line).0.trim())
        .collect();
    Some(lines.join(" ").split_once(':')?.1.trim().to_owned())
}

/// Makes `target` the only definition of an alias. A comment on its line stays.
pub fn set(file: &str, name: &str, target: &str) -> Result<String, AliasError> {
    let line = format!("{name}: {target}");
    let has_target = |record: &str| target_of(record).as_deref() == Some(target);
    let reads_back = name_of(&line) == Some(name) && has_target(&line);
    if name.is_empty() || target.is_empty() || line.contains(char::is_control) || !reads_back {
        return Err(AliasError);
    }
    let mut edited = String::new();
    let mut is_found = false;
    for record in records(file) {
        if name_of(&record) != Some(name) {
            edited += &record;
        } else if !std::mem::replace(&mut is_found, true) {
            let (_, comment) = split_comment(record.lines().next().unwrap_or_default());
            let replaced = format!("{line}{comment}\n");
            edited += if has_target(&record) {
                &record
            } else {
                &replaced
            };
        }
    }
    if !is_found {
        if !edited.is_empty() && !edited.ends_with('\n') {
            edited.push('\n');
        }
        edited += &format!("{line}\n");
    }
    Ok(edited)
}

pub fn remove(file: &str, name: &str) -> String {
    let records = records(file).into_iter();
    records
        .filter(|record| name_of(record) != Some(name))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FILE: &str = "# ops: old\r\nops:  ada,\n\tbob\nroot: ada # boss\nroot: twice\nwww: root";

    #[test]
    fn a_continued_alias_is_one() {
        assert_eq!(set(FILE, "ops", "ada, bob").unwrap(), FILE);
        assert_eq!(remove(FILE, "ops"), FILE.replace("ops:  ada,\n\tbob\n", ""));
    }

    #[test]
    fn a_new_target_keeps_the_comment_and_drops_duplicates() {
        let expected = FILE.replace("ada # boss\nroot: twice", "cyd # boss");
        assert_eq!(set(FILE, "root", "cyd").unwrap(), expected);
    }

    #[test]
    fn nothing_becomes_another_alias() {
        for (name, target) in [("a", "b\nroot: c"), ("a:b", "c"), ("#a", "b"), ("a", "")] {
            assert_eq!(set("", name, target), Err(AliasError));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn setting_an_alias_settles(file in "(a:|b:|[é #\"\t\r\n]){0,20}") {
            prop_assert_eq!(&remove(&file, "other"), &file);
            let edited = set(&file, "a", "x, y").unwrap();
            prop_assert_eq!(set(&edited, "a", "x, y").unwrap(), edited);
        }
    }
}
