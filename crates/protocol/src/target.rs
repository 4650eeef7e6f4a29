use serde::{Deserialize, Serialize};

/// Which minions a job is for, as the operator typed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub kind: TargetKind,
    pub expression: String,
    /// What separates the parts of a grain's name.
    pub delimiter: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TargetKind {
    Glob,
    List,
    Pcre,
    Grain,
    GrainPcre,
    Ipcidr,
    Nodegroup,
    Compound,
}

impl Target {
    pub fn new(kind: TargetKind, expression: impl Into<String>) -> Self {
        Self {
            kind,
            expression: expression.into(),
            delimiter: ":".into(),
        }
    }

    /// The entries of a list: separated by commas or, if it has none, by spaces.
    pub fn entries(list: &str) -> impl Iterator<Item = &str> {
        let separators = if list.contains(',') {
            &[','][..]
        } else {
            &[' ', '\t', '\n']
        };
        list.split(separators)
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
    }
}

impl TargetKind {
    /// Salt's `tgt_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Glob => "glob",
            Self::List => "list",
            Self::Pcre => "pcre",
            Self::Grain => "grain",
            Self::GrainPcre => "grain_pcre",
            Self::Ipcidr => "ipcidr",
            Self::Nodegroup => "nodegroup",
            Self::Compound => "compound",
        }
    }
}
