//! The formats in which `slsutil.serialize` and `file.serialize` write data.

use brine_render::yaml::Flow;
use brine_render::{Data, items, json, python, yaml};

use crate::reply::{Answer, lacking};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Serializer {
    Yaml,
    Json,
}

impl Serializer {
    pub(crate) fn named(name: &str) -> Answer<Self> {
        match &*name.to_lowercase() {
            "yaml" => Ok(Self::Yaml),
            "json" => Ok(Self::Json),
            _ => Err(lacking(format!("the serializer '{name}'"))),
        }
    }

    /// `file` is only for errors.
    pub(crate) fn load(self, file: &str, text: &str) -> Answer<Data> {
        Ok(match self {
            Self::Yaml => yaml::load_foreign(file, text)?,
            Self::Json => json::load(file, text)?,
        })
    }

    /// `options` are those of Python's `yaml.dump` or `json.dumps`. Of two, the later counts.
    pub(crate) fn dump(self, value: &Data, options: &[(Data, Data)]) -> Answer<String> {
        let (mut yaml, mut json) = (yaml::Layout::default(), json::Layout::default());
        yaml.sorts_keys = Some(true);
        for (name, value) in options {
            let number = value.as_i64().and_then(|number| i32::try_from(number).ok());
            match (self, &*python::str(name), items(value).as_deref()) {
                (Self::Yaml, "default_flow_style", _) => yaml.flow = Flow::of(value),
                (Self::Yaml, "allow_unicode", _) => yaml.allows_unicode = value.is_true(),
                (Self::Yaml, "sort_keys", _) => yaml.sorts_keys = Some(value.is_true()),
                (Self::Yaml, "explicit_start", _) => yaml.marks_start = value.is_true(),
                (Self::Yaml, "indent", _) => yaml.indent = number,
                (Self::Yaml, "width", _) => yaml.width = number,
                (Self::Json, "indent", _) => json.indent = value.as_usize(),
                (Self::Json, "sort_keys", _) => json.sorts_keys = value.is_true(),
                (Self::Json, "ensure_ascii", _) => json.is_ascii = value.is_true(),
                (Self::Json, "separators", Some([comma, colon])) => {
                    json.separators = Some((python::str(comma), python::str(colon)));
                }
                (_, name, _) => return Err(lacking(format!("the serializer option '{name}'"))),
            }
        }
        Ok(match self {
            Self::Yaml => yaml.dump(value)?,
            Self::Json => json.dump(value)?,
        })
    }
}
