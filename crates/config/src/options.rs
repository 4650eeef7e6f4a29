//! The merged options of one daemon's files.

use std::path::Path;

use crate::error::Place;
use crate::read::Reading;
use crate::yaml::{self, Content, Mapping, Node};
use crate::{ConfigError, Loaded, files};

/// An option is known because something asks for it, so no separate list can fall behind.
pub(crate) struct Options {
    set: Mapping,
    known: Vec<&'static str>,
    pub(crate) warnings: Vec<String>,
}

impl Options {
    /// Reads `dir/role` and `dir/role.d/*.conf`.
    ///
    /// As in Salt, the drop-ins merge with each other, and the result replaces whole options of
    /// the main file.
    pub(crate) fn load(dir: &Path, role: &str) -> Result<Self, ConfigError> {
        let mut warnings = Vec::new();
        let mut set = yaml::read_mapping(&dir.join(role), &mut warnings)?;
        let mut drop_ins = Mapping::new();
        for path in files::drop_ins(&dir.join(format!("{role}.d")))? {
            yaml::merge(&mut drop_ins, yaml::read_mapping(&path, &mut warnings)?);
        }
        for (name, node) in drop_ins {
            match set.get(&name) {
                Some(_) if node.is_blank() => continue,
                Some(Node {
                    place,
                    content: Content::Mapping(_),
                }) => warnings.push(format!(
                    "{}: this replaces the whole mapping at {place}; to merge them, move that one \
                     into {role}.d too",
                    node.place
                )),
                _ => {}
            }
            set.insert(name, node);
        }
        let known = Vec::new();
        Ok(Self {
            set,
            known,
            warnings,
        })
    }

    /// The option's value, unless it is missing, empty or null.
    pub(crate) fn get<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Result<Option<T>, ConfigError> {
        let value = self.get_verbatim(name, |node| match node.scalar() {
            Some(scalar) if scalar.is_null() => Ok(None),
            _ => read(node).map(Some),
        });
        value.map(Option::flatten)
    }

    /// As [`Self::get`], for an option to which `null` is a word like any other.
    pub(crate) fn get_verbatim<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.known.push(name);
        let has_value = |node: &&Node| node.scalar().is_none_or(|scalar| !scalar.text().is_empty());
        let Some(node) = self.set.get(name).filter(has_value) else {
            return Ok(None);
        };
        let invalid = |cause| node.place.error(format_args!("{name}: {cause}"));
        read(node).map(Some).map_err(invalid)
    }

    /// An option that is off unless set.
    pub(crate) fn flag(&mut self, name: &'static str) -> Result<bool, ConfigError> {
        Ok(self.get(name, crate::read::boolean)?.unwrap_or(false))
    }

    /// Where the option is set.
    pub(crate) fn place(&self, name: &str) -> Option<&Place> {
        self.set.get(name).map(|node| &node.place)
    }

    pub(crate) fn warn(&mut self, name: &str, warning: &str) {
        if let Some(place) = self.place(name) {
            self.warnings.push(format!("{place}: {name}: {warning}"));
        }
    }

    /// Warns of every option that nothing asked for.
    pub(crate) fn finish<T>(mut self, config: T) -> Loaded<T> {
        let mut unknown: Vec<_> = self
            .set
            .iter()
            .filter(|(name, _)| !self.known.contains(&name.as_str()))
            .collect();
        unknown.sort_by_key(|(_, node)| &node.place);
        for (name, node) in unknown {
            self.warnings.push(format!(
                "{}: {}",
                node.place,
                describe_unknown(name, &self.known)
            ));
        }
        let warnings = self.warnings;
        Loaded { config, warnings }
    }
}

fn describe_unknown(name: &str, known: &[&str]) -> String {
    const MAX_NAME_BYTES: usize = 64;
    // Anything else is a mangled line, which may hold a secret.
    let is_word = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if !is_word || name.len() > MAX_NAME_BYTES {
        return "this line names no option, and is ignored".to_owned();
    }
    let lower = name.to_ascii_lowercase();
    let most_edits = if name.len() > 5 { 2 } else { 1 };
    let nearest = known
        .iter()
        .map(|known| (strsim::osa_distance(&lower, known), known))
        .min();
    match nearest {
        Some((edits, near)) if edits <= most_edits => {
            format!("unknown option `{name}` is ignored; did you mean `{near}`?")
        }
        _ => format!("unknown option `{name}` is ignored"),
    }
}
