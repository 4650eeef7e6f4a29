//! The chain of renderers that a file asks for in its `#!` line.

use std::sync::Arc;

use crate::data::keep_order;
use crate::{Data, Dict, Error, Host, Jinja, dict, items, json, list, yaml};

const PGP_START: &str = "-----BEGIN PGP MESSAGE-----";
const PGP_END: &str = "-----END PGP MESSAGE-----";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renderer {
    Jinja,
    Yaml,
    Json,
    Text,
    Gpg,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Pipeline(Vec<Renderer>);

impl Pipeline {
    /// The renderers of a text, or the name of the first that Brine lacks.
    pub fn of(text: &str, default: &str) -> Result<Self, String> {
        let names = match shebang(text).map_or(default, |(names, _)| names).trim() {
            "yaml_jinja" => "jinja|yaml",
            "json_jinja" => "jinja|json",
            names => names,
        };
        let renderer = |name: &str| match name.trim() {
            "jinja" => Ok(Renderer::Jinja),
            "yaml" => Ok(Renderer::Yaml),
            "json" => Ok(Renderer::Json),
            "text" => Ok(Renderer::Text),
            "gpg" => Ok(Renderer::Gpg),
            other => Err(other.to_owned()),
        };
        let renderers = names.split('|').map(renderer);
        renderers.collect::<Result<_, _>>().map(Self)
    }

    pub fn render(
        &self,
        jinja: &Jinja,
        host: &Arc<dyn Host>,
        file: &str,
        text: &str,
        variables: &Data,
    ) -> Result<Data, Error> {
        let mut value = Data::from(text.trim_start_matches('\u{feff}'));
        let mut label = file.to_owned();
        let load = if jinja.guard().is_some() {
            yaml::load_guarded
        } else {
            yaml::load
        };
        for renderer in &self.0 {
            let text = value.as_str();
            let text = text.ok_or_else(|| Error::new(format_args!("{renderer:?} needs text")));
            value = match renderer {
                Renderer::Jinja => {
                    let rendered = jinja.render(host, file, text?, variables)?;
                    if Some(&*rendered) != value.as_str() {
                        label = format!("{file} as rendered");
                    }
                    rendered.into()
                }
                Renderer::Yaml => match load(&label, text?)? {
                    nothing if !nothing.is_true() => dict::<Data, Data>([]),
                    loaded => {
                        keep_order(&loaded);
                        loaded
                    }
                },
                Renderer::Json => match without_shebang(text?) {
                    blank if blank.trim().is_empty() => dict::<Data, Data>([]),
                    text => json::load(&label, text)?,
                },
                Renderer::Text => without_shebang(text?).trim_start_matches('\n').into(),
                Renderer::Gpg => decrypt(&value, &**host)?,
            };
        }
        Ok(jinja
            .guard()
            .map(|guard| guard.finish(&value))
            .unwrap_or(value))
    }
}

/// The names in the first line, and the text from that line's end on. `#!/bin/sh` names none.
fn shebang(text: &str) -> Option<(&str, &str)> {
    let line = text.trim_start_matches('\u{feff}').strip_prefix("#!")?;
    (!line.starts_with('/')).then(|| line.split_at(line.find('\n').unwrap_or(line.len())))
}

fn without_shebang(text: &str) -> &str {
    shebang(text).map_or(text, |(_, rest)| rest)
}

/// Replaces each PGP message, in any text of `value`, by what it holds.
fn decrypt(value: &Data, host: &dyn Host) -> Result<Data, Error> {
    if let Some(mapping) = Dict::of(value) {
        let entry = |(key, value)| Ok((key, decrypt(&value, host)?));
        let entries = mapping.entries().into_iter().map(entry);
        return entries.collect::<Result<Vec<_>, _>>().map(dict);
    } else if let Some(items) = items(value) {
        let items = items.iter().map(|item| decrypt(item, host));
        return items.collect::<Result<Vec<_>, _>>().map(list);
    }
    let Some(mut rest) = value.as_str().filter(|text| text.contains(PGP_START)) else {
        return Ok(value.clone());
    };
    let mut plain = Vec::new();
    while let Some((before, message)) = rest.split_once(PGP_START) {
        let cut = message.split_once(PGP_END);
        let (body, after) = cut.ok_or_else(|| Error::new("a PGP message has no end"))?;
        plain.extend(before.bytes());
        let message = format!("{PGP_START}{}{PGP_END}\n", body.replace("\\n", "\n"));
        plain.extend(host.decrypt(&message).map_err(Error::new)?);
        rest = after;
    }
    plain.extend(rest.bytes());
    Ok(match String::from_utf8(plain) {
        Ok(text) => text.into(),
        Err(error) => Data::from_bytes(error.into_bytes()),
    })
}
