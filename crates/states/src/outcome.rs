//! How one state ended.

use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// `None` if it would have changed something, but for `test=True`.
    pub result: Option<bool>,
    pub comment: String,
    pub changes: Map<String, Value>,
    pub warnings: Vec<String>,
}

impl Outcome {
    /// It succeeded. It changed something only if it is given changes.
    pub fn done(comment: impl Into<String>) -> Self {
        Self::new(Some(true), comment)
    }

    pub fn failed(comment: impl Into<String>) -> Self {
        Self::new(Some(false), comment)
    }

    /// A dry run found something to do.
    pub fn pending(comment: impl Into<String>) -> Self {
        Self::new(None, comment)
    }

    pub fn new(result: Option<bool>, comment: impl Into<String>) -> Self {
        Self {
            result,
            comment: comment.into(),
            ..Self::default()
        }
    }

    pub fn with(mut self, name: impl Into<String>, change: impl Into<Value>) -> Self {
        self.changes.insert(name.into(), change.into());
        self
    }

    pub fn with_all(mut self, changes: impl IntoIterator<Item = (String, Value)>) -> Self {
        self.changes.extend(changes);
        self
    }

    pub fn has_failed(&self) -> bool {
        self.result == Some(false)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }
}

/// In the shape that a state function returns.
impl From<Outcome> for Value {
    fn from(outcome: Outcome) -> Self {
        let warnings =
            (!outcome.warnings.is_empty()).then(|| ("warnings", outcome.warnings.into()));
        let fields = [
            ("changes", Self::from(outcome.changes)),
            ("result", outcome.result.into()),
            ("comment", outcome.comment.into()),
        ];
        fields.into_iter().chain(warnings).collect()
    }
}

impl TryFrom<Value> for Outcome {
    type Error = &'static str;

    fn try_from(mut value: Value) -> Result<Self, Self::Error> {
        let mut field = |name| value.get_mut(name).map(Value::take);
        let lines = |value: Option<Value>| match value {
            Some(Value::Array(lines)) => lines,
            other => Vec::from_iter(other.filter(|one| !one.is_null())),
        };
        let text = |line: Value| {
            line.as_str()
                .map_or_else(|| line.to_string(), str::to_owned)
        };
        Ok(Self {
            result: match field("result") {
                Some(Value::Bool(result)) => Some(result),
                Some(Value::Null) => None,
                _ => return Err("its `result` must be true, false or null"),
            },
            changes: match field("changes") {
                Some(Value::Object(changes)) => changes,
                None => Map::new(),
                Some(_) => return Err("its `changes` must be a mapping"),
            },
            comment: Vec::from_iter(lines(field("comment")).into_iter().map(text)).join("\n"),
            warnings: lines(field("warnings")).into_iter().map(text).collect(),
        })
    }
}
