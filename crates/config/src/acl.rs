//! Salt's access lists. Their patterns stay text here, and the master compiles them.

use brine_protocol::access::{AclEntry, Arguments, Grant};

use crate::ConfigError;
use crate::error::ErrorAt;
use crate::options::Options;
use crate::read;
use crate::yaml::{self, Content, Mapping, Node};

type Reading<T> = Result<T, ConfigError>;

/// `None` unless the option is set.
pub(crate) fn option(options: &mut Options, name: &'static str) -> Reading<Option<Vec<AclEntry>>> {
    let node = options.get(name, |node| Ok(node.clone()))?;
    node.map(|node| entries(mapping(&node, "`user: [grants]` lines")?.iter()))
        .transpose()
}

pub(crate) fn entries<'a>(
    subjects: impl Iterator<Item = (&'a String, &'a Node)>,
) -> Reading<Vec<AclEntry>> {
    let entry = |(subject, node): (&String, &Node)| {
        let mut grants = Vec::new();
        for item in items(node) {
            read_item(item, &mut grants)?;
        }
        Ok(AclEntry {
            subject: subject.clone(),
            grants,
            written: items(node).iter().map(yaml::to_value).collect(),
        })
    };
    subjects.map(entry).collect()
}

pub(crate) fn mapping<'a>(node: &'a Node, expected: &str) -> Reading<&'a Mapping> {
    match &node.content {
        Content::Mapping(mapping) => Ok(mapping),
        _ => Err(node
            .location
            .error(format_args!("expected indented {expected}"))),
    }
}

/// One value stands for a list of one.
pub(crate) fn items(node: &Node) -> &[Node] {
    match &node.content {
        Content::List(items) => items,
        _ if node.is_nothing() => &[],
        _ => std::slice::from_ref(node),
    }
}

fn text(node: &Node) -> Reading<String> {
    read::string(node).map_err(|cause| node.location.error(format_args!("in a grant: {cause}")))
}

fn read_item(item: &Node, grants: &mut Vec<(String, Grant)>) -> Reading<()> {
    let mut add = |node: &Node, grant| grants.push((node.location.to_string(), grant));
    let Content::Mapping(scopes) = &item.content else {
        let function = text(item)?;
        let grant = match function.strip_prefix('@') {
            Some(module) => Grant::Master {
                module: module.to_owned(),
                functions: None,
            },
            None => Grant::Minions {
                target: None,
                function,
                arguments: None,
            },
        };
        add(item, grant);
        return Ok(());
    };
    for (scope, node) in scopes {
        if let Some(module) = scope.strip_prefix('@') {
            let functions = Some(items(node).iter().map(text).collect::<Reading<_>>()?);
            let module = module.to_owned();
            add(node, Grant::Master { module, functions });
            continue;
        }
        // With a mapping below it, this would be a function in the place of a target.
        if matches!(&node.content, Content::Mapping(below) if below.keys().any(|key| key.ends_with("args")))
        {
            let advice =
                "a function with args or kwargs belongs in a list under a target, such as '*'";
            return Err(node.location.error(advice));
        }
        for function in items(node) {
            let grant = |function, arguments| Grant::Minions {
                target: Some(scope.clone()),
                function,
                arguments,
            };
            match &function.content {
                Content::Mapping(functions) => {
                    for (name, limits) in functions {
                        add(limits, grant(name.clone(), Some(arguments(limits)?)));
                    }
                }
                _ => add(function, grant(text(function)?, None)),
            }
        }
    }
    Ok(())
}

fn arguments(limits: &Node) -> Reading<Arguments> {
    let pattern = |node: &Node| (!node.is_nothing()).then(|| text(node)).transpose();
    let mut arguments = Arguments::default();
    for (kind, node) in mapping(limits, "`args:` or `kwargs:`")? {
        match kind.as_str() {
            "args" => arguments.args = items(node).iter().map(pattern).collect::<Reading<_>>()?,
            "kwargs" => {
                for (name, node) in mapping(node, "`name: pattern` lines")? {
                    arguments.kwargs.push((name.clone(), pattern(node)?));
                }
            }
            _ => return Err(node.location.error("expected `args` or `kwargs`")),
        }
    }
    Ok(arguments)
}
