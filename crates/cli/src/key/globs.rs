//! A comma list of globs, as the operator typed it.

use std::str::FromStr;

/// Holds at least one glob.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Globs(String);

impl Globs {
    pub(super) fn all() -> Self {
        Self("*".to_owned())
    }

    fn iter(&self) -> impl Iterator<Item = &str> {
        self.0
            .split(',')
            .map(str::trim)
            .filter(|glob| !glob.is_empty())
    }

    pub(super) fn to_vec(&self) -> Vec<String> {
        self.iter().map(str::to_owned).collect()
    }

    /// Matches a name that is not a minion's id, such as `master.pub`. The master matches the ids.
    pub(super) fn matches(&self, name: &str) -> bool {
        self.iter()
            .flat_map(glob::Pattern::new)
            .any(|pattern| pattern.matches(name))
    }

    /// Says that no key matched. `states` names those that were searched, unless all were.
    pub(super) fn no_match(&self, states: &str) -> String {
        let space = if states.is_empty() { "" } else { " " };
        format!(
            "The key glob '{}' does not match any {states}{space}keys.",
            self.0
        )
    }
}

impl FromStr for Globs {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let globs = Self(text.to_owned());
        if globs.iter().next().is_none() {
            return Err("expected an id or a glob, or several with commas between them");
        }
        Ok(globs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_globs_and_an_empty_list_is_refused() {
        let globs: Globs = "my host, mas*,".parse().unwrap();
        assert_eq!(globs.to_vec(), ["my host", "mas*"]);
        assert!(globs.matches("master.pub") && !globs.matches("my"));
        assert!("".parse::<Globs>().is_err() && " ,".parse::<Globs>().is_err());
    }
}
