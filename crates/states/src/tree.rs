//! The files of states or of pillar, and how they are named.

use brine_pattern::Wildcard;
use brine_render::{Data, Error};

/// The most files that may stand in one chain of includes.
pub(crate) const MAX_INCLUDE_DEPTH: usize = 100;

/// A tree as one minion sees it.
pub trait Tree {
    /// Those that are configured by name, in order.
    fn environments(&self) -> Vec<String>;

    /// The path of every file.
    fn files(&self, environment: &str) -> Vec<String>;

    /// `None` if there is no such file. `variables` are added to those that every template has.
    fn render(
        &self,
        environment: &str,
        path: &str,
        variables: Vec<(Data, Data)>,
    ) -> Option<Result<Data, Error>>;

    /// Whether the minion is meant by a target. `kind` is `glob`, `compound` or the like.
    fn is_targeted(&self, kind: &str, expression: &str) -> bool;
}

pub(crate) struct Rendered {
    pub(crate) data: Result<Data, Error>,
    /// Whether it is the `init.sls` of a folder.
    pub(crate) is_init: bool,
}

/// The name by which a file is applied or included, if it has one.
pub fn sls_name(path: &str) -> Option<String> {
    let stem = path.strip_suffix(".sls")?;
    Some(stem.strip_suffix("/init").unwrap_or(stem).replace('/', "."))
}

/// The names that a glob matches, sorted. Without any, the glob is taken for a name.
pub(crate) fn expand(tree: &dyn Tree, environment: &str, glob: &str) -> Vec<String> {
    let wildcard = Wildcard::new(glob);
    let mut names = Vec::new();
    if !wildcard.is_literal() {
        let files = tree.files(environment);
        names.extend(files.iter().filter_map(|path| sls_name(path)));
        names.retain(|name| wildcard.matches(name));
        names.sort();
        names.dedup();
    }
    if names.is_empty() {
        names.push(glob.to_owned());
    }
    names
}

pub(crate) fn render(
    tree: &dyn Tree,
    environment: &str,
    sls: &str,
    more: &[(Data, Data)],
) -> Option<Rendered> {
    let stem = sls.replace('.', "/");
    let stem = stem.trim_end_matches('/');
    [(".sls", false), ("/init.sls", true)]
        .into_iter()
        .find_map(|(ending, is_init)| {
            let path = format!("{stem}{ending}");
            let mut variables = path_variables(&path);
            variables.push(("sls".into(), sls.into()));
            variables.extend_from_slice(more);
            let data = tree.render(environment, &path, variables)?;
            Some(Rendered { data, is_init })
        })
}

/// The variables that tell a template where it is.
pub fn path_variables(path: &str) -> Vec<(Data, Data)> {
    let folder = path.rsplit_once('/').map_or("", |(folder, _)| folder);
    let variables = [
        ("tplfile", path.to_owned()),
        (
            "tpldir",
            if folder.is_empty() { "." } else { folder }.into(),
        ),
        ("tpldot", folder.replace('/', ".")),
        ("slspath", folder.to_owned()),
        ("slsdotpath", folder.replace('/', ".")),
        ("slscolonpath", folder.replace('/', ":")),
        ("sls_path", folder.replace('/', "_")),
    ];
    let variable = |(name, value): (&str, String)| (name.into(), value.into());
    variables.map(variable).into()
}

/// Reads an include such as `..common`, of which each dot at the start goes up one level. `None` if
/// that leaves the tree.
pub(crate) fn resolve(include: &str, sls: &str, is_init: bool) -> Option<String> {
    let name = include.trim_start_matches('.');
    let levels = include.len() - name.len();
    if levels == 0 {
        return Some(name.to_owned());
    }
    let mut parts: Vec<_> = sls.split(['.', '/']).collect();
    parts.truncate((parts.len() + usize::from(is_init)).checked_sub(levels)?);
    parts.extend((!name.is_empty()).then_some(name));
    Some(parts.join("."))
}
