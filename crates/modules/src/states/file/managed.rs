//! States that give a file its whole content.

use std::path::Path;

use brine_protocol::{Map, Value};
use brine_render::merge::{self, Strategy};
use brine_render::{Data, Dict, copy, items, python, to_json};
use serde_json::json;

use super::attributes::{Attributes, Ownership};
use super::content::{Content, FileMode, Placement, outcome};
use super::target::{Target, follow};
use crate::arguments::{Mode, parameters};
use crate::data::entries;
use crate::data::serializer::Serializer;
use crate::function::functions;
use crate::reply::{Answer, invalid, lacking};
use crate::scope::{Engine, Variables, text_of};
use crate::source::{Source, Verification};
use crate::staged;
use crate::states::{Outcome, Step};

parameters!(
    /// How a source is rendered.
    pub(super) struct Templating {
        #[keyword]
        pub(super) template: Option<Engine>,
        #[keyword]
        defaults: Option<Data>,
        #[keyword]
        context: Option<Data>,
    }
);

parameters!(
    /// Content that stands in the state, the pillar or the grains.
    struct Inline {
        #[keyword]
        contents: Option<Data>,
        #[keyword]
        contents_pillar: Vec<String>,
        #[keyword]
        contents_grains: Vec<String>,
        #[keyword]
        #[default("True")]
        contents_newline: bool,
        #[keyword]
        #[default(":")]
        contents_delimiter: String,
        #[keyword]
        #[default("True")]
        allow_empty: bool,
    }
);

functions!(
    /// Gives a file its content, owner and mode. Without any content, a file that exists keeps its own.
    ///
    /// - `source`: a `salt://`, `http://` or `https://` URL, or a path on the host. Of a list, the
    ///   first that exists is used.
    /// - `source_hash`: the digest that a download must have, or the URL of a list of digests, in
    ///   which `source_hash_name` is looked up. A download needs it, or `skip_verify`.
    /// - `contents`: text, or a list of lines. `contents_pillar` and `contents_grains` name keys
    ///   that hold it. A line break is added at its end, unless `contents_newline` is off.
    /// - `template`: `jinja` renders the content, with the entries of `defaults` and `context` as
    ///   variables. A source also sees each argument that the state does not have.
    /// - `mode`: `keep` takes that of the source.
    /// - `replace`: if off, a file that exists keeps its content. With `create` off, none is made.
    /// - `check_cmd`: a command that is given the path of a copy of the new content, in `tmp_dir`
    ///   and ending in `tmp_ext`. If it fails, the file stays as it is.
    /// - `backup`: `minion` keeps the old file under `file_backup` in the minion's `cachedir`.
    /// - `show_changes`: if off, the report has no diff. Use it for secrets.
    /// - `follow_symlinks`: if off, a link is replaced by the file.
    fn managed(
        step: Step,
        name: Target,
        source: Vec<Source>,
        check: Verification,
        inline: Inline,
        templating: Templating,
        ownership: Ownership,
        #[keyword] mode: Option<FileMode>,
        #[keyword]
        #[default("True")]
        replace: bool,
        #[keyword]
        #[default("True")]
        create: bool,
        #[keyword]
        #[default("True")]
        follow_symlinks: bool,
        placement: Placement,
        #[keyword] show_diff: Option<bool>,
        #[keyword] encoding: Option<String>,
        #[keyword] _keep_source: bool,
    ) -> Answer<Outcome> {
        let path = if follow_symlinks {
            name.followed()?
        } else {
            name.entry()?
        };
        let real = if follow_symlinks {
            follow(&path)?
        } else {
            path.clone()
        };
        let (what, exists) = (format!("File {}", path.display()), real.exists());
        if encoding.is_some_and(|name| !matches!(&*name.to_lowercase(), "utf-8" | "utf8")) {
            return Err(lacking("encodings other than UTF-8"));
        } else if !create && !exists {
            return Ok(Outcome::done(format!(
                "{what} is not present and is not set for creation"
            )));
        }
        let mut wanted = ownership
            .clone()
            .resolve(&step, mode.and_then(|mode| mode.given(None)))?;
        let variables = |source: Option<&Source>| {
            templating.variables(&step, &path, source, &ownership, wanted.mode)
        };
        let content = match (inline.gather(&step, !source.is_empty())?, source.is_empty()) {
            _ if exists && !replace => None,
            (Some(bytes), _) if templating.template.is_some() => {
                let text = step.scoped.render_text(
                    None,
                    "the contents",
                    str::from_utf8(&bytes)?,
                    variables(None)?,
                )?;
                Some(Content::Bytes(text.into()))
            }
            (Some(bytes), _) => Some(Content::Bytes(bytes)),
            (None, true) => None,
            (None, false) => {
                let source = match Source::first(&step.scoped, &source) {
                    // An earlier state may be going to make it.
                    Err(_)
                        if step.is_test() && source.iter().all(|one| one.url.starts_with('/')) =>
                    {
                        return Ok(Outcome::pending(format!(
                            "{what} is set to be changed, if its source is there by then"
                        )));
                    }
                    found => found?,
                };
                let variables = templating
                    .template
                    .map(|_| variables(Some(source)))
                    .transpose()?;
                let content = from_source(&step, source, &check, &real, variables)?;
                let of_source = source.mode(&step.scoped)?;
                wanted.mode = mode
                    .and_then(|mode| mode.given(of_source))
                    .or(usual_if(!exists));
                content
            }
        };
        let mut placement = placement;
        placement.show_changes = placement.show_changes.filter(|shows| !shows).or(show_diff);
        placement.dir_mode = placement
            .dir_mode
            .or_else(|| mode.is_none().then(usual_folder_mode));
        Ok(outcome(
            &step,
            what,
            placement.ensure(&step, &real, content.as_ref(), &wanted)?,
        ))
    }

    /// Writes `dataset`, or the pillar at `dataset_pillar`, as `yaml` or `json`. `merge_if_exists`
    /// merges it into what the file holds; a change then drops the file's comments, quotes its dates and
    /// rounds its integers of over 64 bits. `serializer_opts` is a list of options for
    /// [`slsutil.serialize`](functions.md#slsutilserialize). The rest is as for `file.managed`.
    fn serialize(
        step: Step,
        name: Target,
        dataset: Option<Data>,
        dataset_pillar: Option<String>,
        #[keyword] serializer: Option<String>,
        #[keyword] formatter: Option<String>,
        #[keyword] serializer_opts: Option<Data>,
        #[keyword] merge_if_exists: bool,
        ownership: Ownership,
        #[keyword] mode: Option<Mode>,
        #[keyword]
        #[default("True")]
        create: bool,
        placement: Placement,
    ) -> Answer<Outcome> {
        let path = name.followed()?;
        let (real, what) = (follow(&path)?, format!("File {}", path.display()));
        let serializer =
            Serializer::named(&serializer.or(formatter).unwrap_or_else(|| "yaml".into()))?;
        let mut data = match (dataset, dataset_pillar) {
            _ if !create && !real.exists() => {
                return Ok(Outcome::done(format!(
                    "{what} is not present and is not set for creation"
                )));
            }
            (Some(data), None) => data,
            (None, Some(key)) => look_up(&step.scoped.pillar()?, "Pillar", &key, ":")?,
            _ => return Err(invalid("give one of dataset and dataset_pillar")),
        };
        let old = (merge_if_exists && real.exists())
            .then(|| text_of(&real))
            .transpose()?;
        let old = old.filter(|text| !text.trim().is_empty());
        let old = old
            .map(|text| serializer.load(&path.to_string_lossy(), &text))
            .transpose()?;
        if let Some(old) = &old {
            data = Strategy::Recurse.merge(old, &data, false)?;
        }
        let mut options = entries(Some(&brine_render::from_json(&match serializer {
            Serializer::Yaml => json!({"default_flow_style": false}),
            Serializer::Json => json!({"indent": 2, "sort_keys": true}),
        })));
        let given = serializer_opts.as_ref().and_then(items).unwrap_or_default();
        options.extend(given.iter().flat_map(|option| entries(Some(option))));
        let text = serializer.dump(&data, &options)? + "\n";
        let content = (old.as_ref() != Some(&data)).then(|| Content::Bytes(text.into()));
        let mut changes = placement.ensure(
            &step,
            &real,
            content.as_ref(),
            &ownership.resolve(&step, mode)?,
        )?;
        if let Some(old) =
            old.filter(|_| changes.contains_key("diff") && placement.show_changes != Some(false))
        {
            changes["diff"] = differences(Some(&to_json(&old)), Some(&to_json(&data)));
        }
        Ok(outcome(&step, what, changes))
    }
);

/// A new file from a source has its mode reported, as in Salt.
pub(super) fn usual_if(is_new: bool) -> Option<Mode> {
    is_new.then(|| Mode(staged::usual_mode()))
}

fn usual_folder_mode() -> Mode {
    Attributes::default()
        .with_mode(usual_if(true))
        .folder_mode()
        .unwrap_or(Mode(0o755))
}

/// Also gives the file that was fetched. A download is spared where its digest settles the matter.
fn from_source(
    step: &Step,
    source: &Source,
    check: &Verification,
    path: &Path,
    variables: Option<Variables>,
) -> Answer<Option<Content>> {
    let digest = source.digest(&step.scoped, check)?;
    let has_digest = digest
        .as_ref()
        .is_some_and(|digest| digest.is_of(step, path).unwrap_or(false));
    if (has_digest && variables.is_none())
        || (source.is_remote() && step.is_test() && !path.exists())
    {
        return Ok(None);
    }
    let fetched = source.fetch_as(&step.scoped, digest.as_ref(), check)?;
    let content = match variables {
        Some(variables) => Content::Bytes(source.render(&step.scoped, &fetched, variables)?),
        None => Content::File(fetched),
    };
    Ok(Some(content))
}

impl Templating {
    /// The variables of the template for the file at `path`.
    pub(super) fn variables(
        &self,
        step: &Step,
        path: &Path,
        source: Option<&Source>,
        ownership: &Ownership,
        mode: Option<Mode>,
    ) -> Answer<Variables> {
        if [&self.defaults, &self.context]
            .into_iter()
            .flatten()
            .any(|given| Dict::of(given).is_none())
        {
            return Err(invalid("defaults and context must be formed as a dict"));
        }
        let name = path.to_string_lossy();
        let own = json!({
            "name": name, "source": source.map(|source| &source.url),
            "user": ownership.user, "group": ownership.group, "mode": mode.map(|mode| mode.to_string()),
        });
        let mut variables = if source.is_some() {
            step.surplus()
        } else {
            Vec::new()
        };
        variables.extend(entries(Some(&brine_render::from_json(&own))));
        let accumulated = step.accumulated(&name);
        if !accumulated.is_empty() {
            let lists = accumulated
                .into_iter()
                .map(|(name, texts)| (name, brine_render::list(texts)));
            variables.push(("accumulator".into(), brine_render::dict(lists)));
        }
        // Copies, as a template may change them and a retry must see them as they were.
        let given =
            [&self.defaults, &self.context].map(|given| entries(given.as_ref().map(copy).as_ref()));
        Ok([variables, given.concat()].concat())
    }
}

impl Inline {
    fn gather(&self, step: &Step, has_source: bool) -> Answer<Option<Vec<u8>>> {
        let given = [
            has_source,
            self.contents.is_some(),
            !self.contents_pillar.is_empty(),
            !self.contents_grains.is_empty(),
        ];
        if given.into_iter().filter(|is_given| *is_given).count() > 1 {
            return Err(invalid(
                "Only one of 'source', 'contents', 'contents_pillar' and 'contents_grains' is permitted",
            ));
        }
        let mut parts = Vec::from_iter(self.contents.clone());
        for key in &self.contents_pillar {
            parts.push(look_up(
                &step.scoped.pillar()?,
                "Pillar",
                key,
                &self.contents_delimiter,
            )?);
        }
        for key in &self.contents_grains {
            parts.push(look_up(
                &step.scoped.grains(),
                "Grain",
                key,
                &self.contents_delimiter,
            )?);
        }
        if parts.is_empty() {
            return Ok(None);
        } else if let [only] = &parts[..]
            && only.as_str().is_none()
            && let Some(bytes) = only.as_bytes()
        {
            return Ok(Some(bytes.to_vec()));
        }
        let lines: Vec<_> = parts
            .into_iter()
            .flat_map(|part| items(&part).unwrap_or_else(|| vec![part]))
            .collect();
        if lines.iter().any(|line| Dict::of(line).is_some()) {
            return Err(invalid(
                "the contents must be text or a list of lines, not a mapping; is a pair of quotes missing?",
            ));
        }
        let mut text = String::new();
        for (place, line) in lines.iter().map(python::str).enumerate() {
            let needs_end = place + 1 < lines.len()
                || (self.contents_newline && !(line.is_empty() && place == 0));
            text.extend([
                &*line,
                if needs_end && !line.ends_with('\n') {
                    "\n"
                } else {
                    ""
                },
            ]);
        }
        match text.is_empty() && !self.allow_empty {
            true => Err(invalid("the contents are empty, and allow_empty is off")),
            false => Ok(Some(text.into())),
        }
    }
}

fn look_up(data: &Data, kind: &str, key: &str, delimiter: &str) -> Answer<Data> {
    let found = merge::traverse(data, key, delimiter).filter(|value| !value.is_none());
    Ok(found.ok_or_else(|| format!("{kind} {key} does not exist"))?)
}

/// The `old` and `new` value of each key that differs, at any depth.
fn differences(old: Option<&Value>, new: Option<&Value>) -> Value {
    let (Some(Value::Object(before)), Some(Value::Object(after))) = (old, new) else {
        let absent = Value::from("<_null_>");
        return json!({"old": old.unwrap_or(&absent), "new": new.unwrap_or(&absent)});
    };
    let changed = after
        .iter()
        .filter(|(key, value)| before.get(*key) != Some(value));
    Map::from_iter(
        changed.map(|(key, value)| (key.clone(), differences(before.get(key), Some(value)))),
    )
    .into()
}
