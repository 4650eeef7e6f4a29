//! The modules that templates use to look up and combine data.

pub(crate) mod config;
pub(crate) mod defaults;
pub(crate) mod environ;
pub(crate) mod hashutil;
pub(crate) mod log;
pub(crate) mod matching;
pub(crate) mod mine;
pub(crate) mod pillar;
pub(crate) mod random;
pub(crate) mod serializer;
pub(crate) mod slsutil;

use brine_render::{Data, Dict, items, python};

use crate::arguments::{Given, Parameter};

/// A key such as `a:b`. A template may also give a number, or the list of its steps.
pub(crate) struct Key(Vec<String>);

impl Key {
    pub(crate) fn look_up(&self, data: &Data, delimiter: &str) -> Option<Data> {
        brine_render::merge::traverse(data, &self.0.join(delimiter), delimiter)
    }

    pub(crate) fn text(&self) -> String {
        self.0.join(":")
    }
}

impl Parameter for Key {
    const EXPECTED: &'static str = "a key, such as app:port";
    const READING: crate::Reading = crate::Reading::Text;

    fn from_value(value: brine_protocol::Value) -> Option<Self> {
        Self::from_given(&Given::Json(&value))
    }

    fn from_given(given: &Given<'_>) -> Option<Self> {
        let key =
            Some(given.to_data()).filter(|key| !key.is_undefined() && Dict::of(key).is_none())?;
        Some(Self(
            items(&key)
                .unwrap_or_else(|| vec![key])
                .iter()
                .map(python::str)
                .collect(),
        ))
    }
}

/// The entries of a mapping that may have been left out.
pub(crate) fn entries(mapping: Option<&Data>) -> Vec<(Data, Data)> {
    mapping
        .and_then(Dict::of)
        .map(Dict::entries)
        .unwrap_or_default()
}
