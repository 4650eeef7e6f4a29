//! States of the options in INI files.

use std::path::PathBuf;

use brine_edits::ini::Ini;
use brine_protocol::{Map, Value};
use brine_render::{from_json, python};
use serde_json::json;

use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::config_file;
use crate::function::{Module, functions};
use crate::reply::{Answer, invalid, lacking};

pub(super) const MODULE: Module = Module {
    name: "ini",
    doc: "The options in an INI file, which must be UTF-8. `separator` stands between a key and its value.\n\
          A file is written only if an option or a section changes. Its options are then unindented and\n\
          spaced alike; comments and repeated options are kept.",
    functions: &[],
    added: &[FUNCTIONS],
};

type Changes = Map<String, Value>;

parameters!(
    struct File {
        name: PathBuf,
        #[keyword]
        #[default("=")]
        separator: String,
    }
);

functions!(
    /// Sets options, and creates the file if it is missing. `sections` maps each section to its
    /// options; a plain value there is an option before the first section. `strict` removes all other
    /// options and sections. `no_spaces` writes `key=value`.
    fn options_present(
        step: Step,
        file: File,
        sections: Option<Map<String, Value>>,
        strict: bool,
        no_spaces: bool,
    ) -> Answer<Outcome> {
        let wanted = sections.unwrap_or_default();
        let strict = strict && !wanted.is_empty();
        let (sections, top): (Changes, Changes) =
            wanted.into_iter().partition(|(_, body)| body.is_object());
        file.edit(&step, |ini| {
            ini.has_spaces = !no_spaces;
            let mut changes = set_options(ini, None, &top, strict)?;
            let others = ini
                .section_names()
                .filter(|name| strict && !sections.contains_key(*name));
            for name in Vec::from_iter(others.map(str::to_owned)) {
                if let Some(old) = ini.remove_section(&name) {
                    changes.insert(name, change(Value::from_iter(old), ()));
                }
            }
            for (name, body) in sections
                .iter()
                .filter_map(|(name, body)| Some((name, body.as_object()?)))
            {
                let is_new = ini.add_section(name)?;
                let own = set_options(ini, Some(name), body, strict)?;
                if is_new {
                    changes.insert(
                        name.clone(),
                        change((), Value::from_iter(ini.options(Some(name)))),
                    );
                } else if !own.is_empty() {
                    changes.insert(name.clone(), own.into());
                }
            }
            Ok(changes)
        })
    }

    /// Removes options. `sections` maps each section to a list of keys. A name with no list is that of
    /// an option before the first section.
    fn options_absent(
        step: Step,
        file: File,
        sections: Option<Map<String, Value>>,
    ) -> Answer<Outcome> {
        file.edit(&step, |ini| {
            let mut changes = Changes::new();
            for (name, keys) in sections.unwrap_or_default() {
                let keys: Vec<_> = match keys {
                    Value::Array(keys) => keys.iter().map(spell).collect(),
                    Value::Object(options) => options.into_iter().map(|(key, _)| key).collect(),
                    key => {
                        changes.extend(
                            ini.remove(None, &name)
                                .map(|old| (name.clone(), old.into())),
                        );
                        Vec::from_iter(key.as_str().map(str::to_owned))
                    }
                };
                for key in keys {
                    if let Some(old) = ini.remove(Some(&name), &key) {
                        let own = changes.entry(&name).or_insert(json!({})).as_object_mut();
                        own.ok_or_else(|| {
                            invalid(format!("{name} is both an option and a section"))
                        })?
                        .insert(key, old.into());
                    }
                }
            }
            Ok(changes)
        })
    }

    /// Adds the sections of a list that are missing, with no options.
    fn sections_present(step: Step, file: File, sections: Vec<String>) -> Answer<Outcome> {
        file.edit(&step, |ini| {
            let mut changes = Changes::new();
            for name in sections {
                if ini.add_section(&name)? {
                    changes.insert(name, change((), json!({})));
                }
            }
            Ok(changes)
        })
    }

    /// Removes the sections of a list, with all that they hold.
    fn sections_absent(step: Step, file: File, sections: Vec<String>) -> Answer<Outcome> {
        file.edit(&step, |ini| {
            let remove = |name: String| {
                ini.remove_section(&name)
                    .map(|old| (name, Value::from_iter(old)))
            };
            Ok(sections.into_iter().filter_map(remove).collect())
        })
    }
);

impl File {
    fn edit(&self, step: &Step, work: impl FnOnce(&mut Ini) -> Answer<Changes>) -> Answer<Outcome> {
        if !self.name.is_absolute() {
            return Err(invalid(format!(
                "{} is not an absolute path",
                self.name.display()
            )));
        }
        let mut changes = Changes::new();
        config_file::edit(&self.name, step.is_test(), |old| {
            let mut ini = Ini::parse(old, &self.separator);
            changes = work(&mut ini)?;
            Ok(if changes.is_empty() {
                old.to_owned()
            } else {
                ini.to_text()
            })
        })?;
        Ok(if changes.is_empty() {
            Outcome::done("No anomaly detected")
        } else if step.is_test() {
            let names: Vec<_> = changes.keys().map(String::as_str).collect();
            Outcome::pending(format!("These would change: {}", names.join(", ")))
        } else {
            Outcome::done("Changes take effect").with_all(changes)
        })
    }
}

fn set_options(
    ini: &mut Ini,
    section: Option<&str>,
    wanted: &Map<String, Value>,
    strict: bool,
) -> Answer<Changes> {
    let old = ini.options(section);
    let mut changes = Changes::new();
    for key in old
        .keys()
        .filter(|key| strict && !wanted.contains_key(*key))
    {
        changes.insert(key.clone(), change(ini.remove(section, key), ()));
    }
    for (key, value) in wanted {
        if value.is_object() {
            return Err(lacking("sections inside of sections"));
        }
        let value = spell(value);
        if old.get(key) != Some(&value) {
            ini.set(section, key, &value)?;
            changes.insert(key.clone(), change(old.get(key).cloned(), value));
        }
    }
    Ok(changes)
}

/// A value as Salt writes it, without the white space that reading it back would drop.
fn spell(value: &Value) -> String {
    python::str(&from_json(value))
        .trim_start_matches([' ', '\t'])
        .trim_end()
        .to_owned()
}

fn change(before: impl Into<Value>, after: impl Into<Value>) -> Value {
    json!({"before": before.into(), "after": after.into()})
}
