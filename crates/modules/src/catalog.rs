//! Every built-in function, by name.

use crate::function::{Function, Module};

const MODULES: &[Module] = &[
    crate::cmd::MODULE,
    crate::cp::MODULE,
    crate::disk::MODULE,
    crate::file::MODULE,
    crate::grains::MODULE,
    crate::key::MODULE,
    crate::network::MODULE,
    crate::pkg::MODULE,
    crate::saltutil::MODULE,
    crate::service::MODULE,
    crate::status::MODULE,
    crate::sys::MODULE,
    crate::test::MODULE,
];

pub(crate) fn module(name: &str) -> Option<&'static Module> {
    MODULES.iter().find(|module| module.name == name)
}

pub(crate) fn find(name: &str) -> Option<&'static Function> {
    let (module_name, name) = name.split_once('.')?;
    members(module(module_name)?).find_map(|(found, function)| (found == name).then_some(function))
}

/// Sorted by name.
pub(crate) fn all() -> impl Iterator<Item = (String, &'static Function)> {
    MODULES.iter().flat_map(sorted)
}

fn sorted(module: &Module) -> Vec<(String, &'static Function)> {
    let named = |(name, function)| (format!("{}.{name}", module.name), function);
    let mut functions: Vec<_> = members(module).map(named).collect();
    functions.sort_by(|(a, _), (b, _)| a.cmp(b));
    functions
}

fn members(module: &Module) -> impl Iterator<Item = (&'static str, &'static Function)> {
    let functions = module.functions.iter().copied().flatten();
    functions.map(|function| (function.name.trim_start_matches("r#"), function))
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use brine_protocol::Call;

    use super::*;

    const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md");
    const MARK: &str = "<!-- The rest is generated from the definitions in crates/modules. -->\n";

    fn reference() -> String {
        let mut page = String::new();
        for module in MODULES {
            page += &format!("\n## {}\n\n{}\n", module.name, module.doc);
            for (name, function) in sorted(module) {
                let manual = function.manual(&name).replacen("\n\n", "\n```\n\n", 1);
                page += &format!("\n### {name}\n\n```text\n{manual}\n");
            }
        }
        page
    }

    #[test]
    fn the_reference_is_current() {
        let page = fs::read_to_string(PAGE).unwrap();
        let (introduction, _) = page.split_once(MARK).expect("the page has lost its mark");
        let wanted = format!("{introduction}{MARK}{}", reference());
        if env::var_os("BRINE_WRITE_DOCS").is_some() {
            fs::write(PAGE, &wanted).unwrap();
        }
        assert!(
            fs::read_to_string(PAGE).unwrap() == wanted,
            "docs/functions.md is stale; run `BRINE_WRITE_DOCS=1 cargo test -p brine-modules --lib`"
        );
    }

    #[test]
    fn the_protocol_knows_exactly_the_read_only_functions() {
        let mut read_only = Vec::new();
        for (name, function) in all() {
            let call = Call::from_list(&name, &[]);
            assert_eq!(call.is_read_only(), function.is_read_only, "{name}");
            read_only.extend(function.is_read_only.then_some(name));
        }
        assert_eq!(read_only, Call::READ_ONLY);
    }

    #[test]
    fn names_are_sorted_and_none_is_used_twice() {
        assert!(all().is_sorted_by(|(a, _), (b, _)| a < b));
    }
}
