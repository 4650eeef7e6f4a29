//! `reactor` and `schedule`, on a master.

use brine_protocol::{Map, Value};
use brine_yaml::Typing;

use crate::options::Options;
use crate::read::Reading;
use crate::salt::is_off;
use crate::states::Lenient;
use crate::yaml::Node;

/// Release 0.1.0 ignored these options, so a master starts even if they cannot be read.
#[derive(Clone, Default, PartialEq)]
pub struct AutomationConfig {
    /// Each glob of tags, with its files.
    pub reactor: Vec<(String, Vec<String>)>,
    pub schedule: Map<String, Value>,
    /// Why one of them is empty here.
    pub fault: Option<String>,
}

/// It shows nothing, as the arguments of a schedule may hold secrets.
impl std::fmt::Debug for AutomationConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AutomationConfig(..)")
    }
}

impl AutomationConfig {
    pub(crate) fn read(options: &mut Options) -> Self {
        let mut read = Lenient::new(options);
        Self {
            reactor: read.get("reactor", reactor).unwrap_or_default(),
            schedule: read.get("schedule", entries).unwrap_or_default(),
            fault: read.finish("it starts nothing"),
        }
    }
}

fn entries(node: &Node) -> Reading<Map<String, Value>> {
    match is_off(node) {
        true => Ok(Map::new()),
        false => crate::states::mapping(node),
    }
}

fn reactor(node: &Node) -> Reading<Vec<(String, Vec<String>)>> {
    const SHAPE: &str =
        "expected a list such as `- 'salt/minion/*/start': [salt://reactor/start.sls]`";
    let all = |value: Value| match value {
        Value::Array(items) => items,
        one => vec![one],
    };
    let file = |value: Value| match value {
        Value::String(file) if file.starts_with('/') || file.starts_with("salt://") => Ok(file),
        _ => Err("a file starts with / or salt://".to_owned()),
    };
    let mut rules = Vec::new();
    for item in all(node.to_value(Typing::Text))
        .into_iter()
        .filter(|_| !is_off(node))
    {
        let Value::Object(pairs) = item else {
            return Err(SHAPE.into());
        };
        for (tags, files) in pairs {
            rules.push((
                tags,
                all(files).into_iter().map(file).collect::<Reading<_>>()?,
            ));
        }
    }
    Ok(rules)
}
