//! One call of a state function.

use brine_render::{Data, dict, list};
use indexmap::IndexMap;

use crate::requisite;

#[derive(Clone)]
pub struct State {
    pub id: String,
    /// What it acts on. It is the ID unless an argument says otherwise.
    pub name: String,
    pub module: String,
    pub function: String,
    pub sls: String,
    pub environment: String,
    /// The files through which its own was included.
    pub included_from: Vec<String>,
    /// All but `name`, with the requisites among them.
    pub arguments: IndexMap<String, Data>,
}

impl State {
    /// The key of its result.
    pub fn tag(&self) -> String {
        let Self {
            module,
            id,
            name,
            function,
            ..
        } = self;
        format!("{module}_|-{id}_|-{name}_|-{function}")
    }

    /// An argument, unless it is left out or `None`.
    pub fn argument(&self, name: &str) -> Option<&Data> {
        self.arguments.get(name).filter(|value| !value.is_none())
    }

    /// Whether an argument only places the state among the others.
    pub fn is_for_planning(argument: &str) -> bool {
        let kind = argument.strip_suffix("_in").unwrap_or(argument);
        requisite::Kind::named(kind).is_some()
            || matches!(kind, "use" | "order" | "failhard" | "parallel" | "names")
    }

    /// As `state.show_lowstate` prints it.
    pub fn to_data(&self) -> Data {
        let fields = [
            ("state", &self.module),
            ("name", &self.name),
            ("__sls__", &self.sls),
            ("__env__", &self.environment),
            ("__id__", &self.id),
            ("fun", &self.function),
        ];
        let fields = fields.map(|(name, value)| (name, Data::from(value)));
        let includers = (!self.included_from.is_empty())
            .then(|| ("__sls_included_from__", list(&self.included_from)));
        let arguments = self.arguments.iter();
        let arguments = arguments.map(|(name, value)| (name.as_str(), value.clone()));
        dict(fields.into_iter().chain(includers).chain(arguments))
    }
}
