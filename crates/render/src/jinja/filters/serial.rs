//! Filters that read and write YAML and JSON.

use crate::error::{Evaluated, refuse};
use crate::jinja::arguments::{Argument, table};
use crate::yaml::Flow;
use crate::{Data, dict, json, list, python, yaml};

table!(
    fn yaml(value, flow_style) {
        to_yaml(value.defined()?, &flow_style.or(true))
    }

    fn dict_to_sls_yaml_params(value, flow_style) {
        let entries = value.mapping()?.entries().into_iter();
        to_yaml(&list(entries.map(|entry| dict([entry]))), &flow_style.or(false))
    }

    fn yaml_encode(data) {
        yaml::scalar(&data).map_err(refuse)
    }

    fn yaml_dquote(text) {
        Ok(yaml::double_quoted(&text.text()?, false))
    }

    /// Inside single quotes, a lone line break would be read as a space.
    fn yaml_squote(text) {
        let mut quoted = String::from('\'');
        for c in text.text()?.chars() {
            let is_doubled = c == '\'' || (c == '\n' && !quoted.ends_with('\n'));
            quoted.extend(is_doubled.then_some(c).into_iter().chain([c]));
        }
        Ok(quoted + "'")
    }

    fn json(value, sort_keys, indent) {
        let layout = json::Layout {
            indent: indent.as_usize(),
            sorts_keys: sort_keys.or(true).is_true(),
            ..json::Layout::default()
        };
        layout.dump(value.defined()?).map_err(refuse)
    }

    fn tojson(val, indent, sort_keys, ensure_ascii, separators) {
        let separators = match separators.given().map(Argument::each).transpose()?.as_deref() {
            Some([comma, colon]) => Some((comma.text()?, colon.text()?)),
            _ => None,
        };
        let layout = json::Layout {
            indent: indent.as_usize(),
            sorts_keys: sort_keys.is_true(),
            is_ascii: ensure_ascii.or(true).is_true(),
            separators,
        };
        let text = layout.dump(val.defined()?).map_err(refuse)?;
        let escape = |text: String, c: char| text.replace(c, &format!("\\u{:04x}", u32::from(c)));
        Ok("<>&'".chars().fold(text, escape))
    }

    fn python(value) {
        Ok(python::repr(&sorted(value.defined()?)))
    }

    fn pprint(value) {
        Ok(python::repr(&sorted(value.defined()?)))
    }

    fn load_yaml(value) {
        yaml::load("the text that is loaded", &value.text()?).map_err(refuse)
    }

    fn load_json(value) {
        json::load("the text that is loaded", &value.text()?).map_err(refuse)
    }

    fn load_text(value) {
        value.text()
    }
);

pub(super) fn unchanged(_: &mut minijinja::State<'_, '_>, values: &[Data]) -> Evaluated {
    Ok(values.first().cloned().unwrap_or_default())
}

fn to_yaml(value: &Data, flow_style: &Data) -> Evaluated<String> {
    let layout = yaml::Layout {
        flow: Flow::of(flow_style),
        allows_unicode: true,
        ..yaml::Layout::default()
    };
    layout.dump(value).map_err(refuse)
}

/// With the keys of every mapping in order.
fn sorted(value: &Data) -> Data {
    if let Ok(mapping) = value.mapping() {
        let mut entries = mapping.entries();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        dict(
            entries
                .into_iter()
                .map(|(key, value)| (key, sorted(&value))),
        )
    } else if let Some(items) = crate::List::of(value) {
        list(items.items().iter().map(sorted))
    } else {
        value.clone()
    }
}
