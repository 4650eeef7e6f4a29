//! Python's `fnmatch` and `re.escape`.

use glob::Pattern;

/// A pattern of `*`, `?` and `[...]`, in which a slash is a character like any other.
pub struct Wildcard<'a> {
    text: &'a str,
    /// `None` if only the very text matches.
    glob: Option<Pattern>,
}

impl<'a> Wildcard<'a> {
    pub fn new(text: &'a str) -> Self {
        let glob = text.contains(['*', '?', '[']).then(|| {
            // The glob crate keeps `**` for whole folders.
            let mut characters: Vec<_> = text.chars().collect();
            characters.dedup_by(|next, last| *next == '*' && *last == '*');
            Pattern::new(&String::from_iter(characters)).ok()
        });
        let glob = glob.flatten();
        Self { text, glob }
    }

    pub fn is_literal(&self) -> bool {
        self.glob.is_none()
    }

    pub fn matches(&self, text: &str) -> bool {
        match &self.glob {
            Some(glob) => glob.matches(text),
            None => self.text == text,
        }
    }
}

/// A regular expression that matches just this text.
pub fn escape(text: &str) -> String {
    let is_special = |c| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c);
    let escaped = |c| is_special(c).then_some('\\').into_iter().chain([c]);
    text.chars().flat_map(escaped).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_crosses_slashes_and_a_lone_bracket_is_text() {
        for (pattern, text) in [("/etc/*", "/etc/a/b"), ("a**b", "a/xb"), ("a[", "a[")] {
            assert!(Wildcard::new(pattern).matches(text), "{pattern}");
        }
        assert!(!Wildcard::new("web[!1]").matches("web1"));
    }
}
