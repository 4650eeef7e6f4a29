//! Lines of a key and a value.

use super::{Error, Text, refuse};

pub struct Pairs<'a> {
    /// Each key with its value, and a remark for the diff.
    pub wanted: &'a [(String, String, String)],
    pub separator: &'a str,
    /// How many lines each key may have. Further ones are removed. `None` allows any number.
    pub count: Option<usize>,
    /// The characters that make a line a comment. Such a line is taken over for its key.
    pub comment_marks: &'a str,
    pub ignores_key_case: bool,
    pub ignores_value_case: bool,
    /// Whether a key that is not found is added, and if so whether at the end.
    pub adds_at_end: Option<bool>,
}

impl Pairs<'_> {
    /// Also gives a diff, in Salt's form for this.
    pub fn apply(&self, old: &[u8]) -> Result<(Vec<u8>, String), Error> {
        if self.separator.is_empty()
            || self.wanted.iter().any(|(key, value, _)| {
                [key, value]
                    .iter()
                    .any(|text| text.trim_end().contains('\n'))
            })
        {
            return refuse(
                "the separator must not be empty, and a key or a value must be one line",
            );
        }
        let is_same = |a: &str, b: &str, ignores_case| {
            a == b || (ignores_case && a.to_lowercase() == b.to_lowercase())
        };
        let mut text = Text::new(old);
        let (mut diff, mut found) = (String::new(), vec![0; self.wanted.len()]);
        text.lines.retain_mut(|(bytes, _)| {
            let line = String::from_utf8_lossy(bytes).into_owned();
            let bare = line.trim_start_matches(|c| self.comment_marks.contains(c));
            let Some((key, value)) = bare.split_once(self.separator) else {
                return true;
            };
            let is_its = |(wanted, ..): &(String, String, String)| {
                is_same(wanted, key, self.ignores_key_case)
            };
            let Some(place) = self.wanted.iter().position(is_its) else {
                return true;
            };
            let (_, wanted, remark) = &self.wanted[place];
            let (is_comment, is_surplus) = (
                bare.len() < line.len(),
                self.count.is_some_and(|most| found[place] >= most),
            );
            found[place] += usize::from(!is_surplus);
            if is_surplus && !is_comment {
                diff += &format!("- {line}\n");
                return false;
            } else if !is_surplus
                && (is_comment || !is_same(wanted.trim(), value.trim(), self.ignores_value_case))
            {
                let new = format!("{key}{}{}", self.separator, wanted.trim_end());
                diff += &format!("- {line}\n+ {new}{remark}\n");
                *bytes = new.into();
            }
            true
        });
        let lacking = self
            .wanted
            .iter()
            .zip(found)
            .filter(|(_, count)| *count == 0 && self.count != Some(0));
        let lines: Vec<_> = lacking
            .map(|((key, value, _), _)| format!("{key}{}{}\n", self.separator, value.trim_end()))
            .collect();
        if let Some(at_end) = self.adds_at_end.filter(|_| !lines.is_empty()) {
            text.insert(
                if at_end { text.len() } else { 0 },
                lines.concat().as_bytes(),
            );
            let added = format!("+ {}", lines.join("+ "));
            diff = match at_end {
                true => format!("{diff}- <EOF>\n{added}+ <EOF>\n"),
                false => format!("  <SOF>\n{added}{diff}"),
            };
        }
        Ok((text.into_bytes(), diff))
    }
}
