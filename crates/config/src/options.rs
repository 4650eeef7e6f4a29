//! The merged options of one daemon's files.

use std::collections::HashSet;
use std::path::Path;

use brine_yaml::Location;

use crate::error::ErrorAt;
use crate::includes::Skips;
use crate::read::Reading;
use crate::salt::{self, Role};
use crate::yaml::{Mapping, Node};
use crate::{ConfigError, Loaded, includes, unknown};

/// An option is known because something asks for it, so no separate list can fall behind.
pub(crate) struct Options {
    set: Mapping,
    known: Vec<&'static str>,
    pub(crate) warnings: Vec<String>,
}

impl Options {
    /// Reads the role's file in `dir`, and those that it includes.
    pub(crate) fn load(dir: &Path, role: Role) -> Result<Self, ConfigError> {
        Self::load_skipping(dir, role, Skips::Missing)
    }

    pub(crate) fn load_skipping(dir: &Path, role: Role, skips: Skips) -> Result<Self, ConfigError> {
        let mut warnings = Vec::new();
        Ok(Self {
            set: includes::gather(dir, role.name(), skips, &mut warnings)?,
            known: vec!["include", "default_include"],
            warnings,
        })
    }

    /// Only the options that locate the master, from the files that this user may read. Others
    /// could lack a part that stands in a forbidden file.
    pub(crate) fn load_readable(dir: &Path, role: Role) -> Result<Self, ConfigError> {
        let mut set =
            includes::gather(dir, role.name(), Skips::MissingOrForbidden, &mut Vec::new())?;
        set.retain(|name, _| ["root_dir", "sock_dir", "timeout"].contains(&name.as_str()));
        Ok(Self {
            set,
            known: Vec::new(),
            warnings: Vec::new(),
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
        let invalid = |cause| node.location.error(format_args!("{name}: {cause}"));
        read(node).map(Some).map_err(invalid)
    }

    /// As [`Self::get`], for a protection that is off if it has no value. Salt's own default for
    /// these is empty, so that cannot be an error.
    pub(crate) fn protection<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&Node) -> Reading<T>,
    ) -> Result<Option<T>, ConfigError> {
        let value = self.get(name, read)?;
        if value.is_none() {
            self.warn(name, "this is empty, so it protects nothing");
        }
        Ok(value)
    }

    /// An option that is off unless set.
    pub(crate) fn flag(&mut self, name: &'static str) -> Result<bool, ConfigError> {
        Ok(self.get(name, crate::read::boolean)?.unwrap_or(false))
    }

    /// Every option that is set, as data.
    pub(crate) fn to_map(&self) -> brine_protocol::Map<String, brine_protocol::Value> {
        crate::yaml::to_map(&self.set)
    }

    /// The options with such names, as data. They count as known from then on.
    pub(crate) fn claim(
        &mut self,
        is_meant: impl Fn(&str) -> bool,
    ) -> brine_protocol::Map<String, brine_protocol::Value> {
        let mut claimed = self.to_map();
        claimed.retain(|name, _| is_meant(name));
        self.set.retain(|name, _| !is_meant(name));
        claimed
    }

    pub(crate) fn to_texts(&self) -> brine_protocol::Map<String, brine_protocol::Value> {
        brine_yaml::to_map(&self.set, brine_yaml::Typing::Text)
    }

    /// Where the option is set.
    pub(crate) fn location(&self, name: &str) -> Option<&Location> {
        self.set.get(name).map(|node| &node.location)
    }

    pub(crate) fn warn(&mut self, name: &str, warning: &str) {
        if let Some(location) = self.location(name) {
            self.warnings.push(format!("{location}: {name}: {warning}"));
        }
    }

    /// Stops at an option that nothing asked for, and that it would be unsafe to ignore.
    pub(crate) fn check_protections(
        &self,
        role: Role,
        knows_cluster: bool,
    ) -> Result<(), ConfigError> {
        for (name, node) in self.unknown() {
            if let Some(danger) = salt::danger(role, name, node, knows_cluster) {
                return Err(node.location.error(format_args!(
                    "{name}: this protection is not supported: {danger}. Remove the option to run \
                     without it"
                )));
            }
        }
        Ok(())
    }

    /// Warns of every option that nothing asked for.
    pub(crate) fn finish<T>(self, config: T) -> Loaded<T> {
        let ignored = self.unknown().into_iter().map(|(name, node)| {
            format!(
                "{}: {}",
                node.location,
                unknown::describe(name, &self.known)
            )
        });
        // A file that is included twice has given its warnings twice.
        let mut seen = HashSet::new();
        let all = self.warnings.iter().cloned().chain(ignored);
        let warnings = all.filter(|said| seen.insert(said.clone())).collect();
        Loaded { config, warnings }
    }

    fn unknown(&self) -> Vec<(&String, &Node)> {
        let mut unknown: Vec<_> = self
            .set
            .iter()
            .filter(|(name, _)| !self.known.contains(&name.as_str()))
            .collect();
        unknown.sort_by_key(|(_, node)| &node.location);
        unknown
    }
}
