//! Every built-in function, by name.

use crate::function::{Function, Module};

/// Modules, sorted by name.
#[derive(Clone, Copy)]
pub(crate) struct Catalog(pub(crate) &'static [Module]);

pub(crate) const FUNCTIONS: Catalog = Catalog(&[
    crate::alternatives::MODULE,
    crate::archive::MODULE,
    crate::schedule::beacons::MODULE,
    crate::cmd::MODULE,
    crate::data::config::MODULE,
    crate::cp::MODULE,
    crate::cron::MODULE,
    crate::data::defaults::MODULE,
    crate::disk::MODULE,
    crate::data::environ::MODULE,
    crate::event::MODULE,
    crate::file::MODULE,
    crate::git::MODULE,
    crate::grains::MODULE,
    crate::group::MODULE,
    crate::data::hashutil::MODULE,
    crate::hosts::MODULE,
    crate::http::MODULE,
    crate::key::MODULE,
    crate::kmod::MODULE,
    crate::data::log::MODULE,
    crate::data::matching::MODULE,
    crate::data::mine::MODULE,
    crate::mount::MODULE,
    crate::network::MODULE,
    crate::data::pillar::MODULE,
    crate::pip::MODULE,
    crate::pkg::MODULE,
    crate::ps::MODULE,
    crate::data::random::MODULE,
    crate::saltutil::MODULE,
    crate::schedule::MODULE,
    crate::service::MODULE,
    crate::shadow::MODULE,
    crate::data::slsutil::MODULE,
    crate::ssh::MODULE,
    crate::state::MODULE,
    crate::status::MODULE,
    crate::sys::MODULE,
    crate::sysctl::MODULE,
    crate::system::MODULE,
    crate::test::MODULE,
    crate::timezone::MODULE,
    crate::user::MODULE,
]);

/// Whether release 0.1.0 has this function.
pub(crate) fn is_released(name: &str) -> bool {
    let has = |(module, name)| {
        let mut released = named(FUNCTIONS.module(module)?.functions);
        released.find(|(found, _)| *found == name)
    };
    name.split_once('.').and_then(has).is_some()
}

impl Catalog {
    pub(crate) fn module(self, name: &str) -> Option<&'static Module> {
        self.0.iter().find(|module| module.name == name)
    }

    pub(crate) fn find(self, name: &str) -> Option<&'static Function> {
        let (module, name) = name.split_once('.')?;
        members(self.module(module)?)
            .find_map(|(found, function)| (found == name).then_some(function))
    }

    /// Sorted by name.
    pub(crate) fn all(self) -> impl Iterator<Item = (String, &'static Function)> {
        self.0.iter().flat_map(sorted)
    }
}

fn sorted(module: &Module) -> Vec<(String, &'static Function)> {
    let named = |(name, function)| (format!("{}.{name}", module.name), function);
    let mut functions: Vec<_> = members(module).map(named).collect();
    functions.sort_by(|(a, _), (b, _)| a.cmp(b));
    functions
}

fn members(module: &Module) -> impl Iterator<Item = (&'static str, &'static Function)> {
    named(module.functions).chain(named(module.added))
}

fn named(
    groups: &'static [&'static [Function]],
) -> impl Iterator<Item = (&'static str, &'static Function)> {
    let functions = groups.iter().copied().flatten();
    functions.map(|function| (function.name.trim_start_matches("r#"), function))
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use brine_protocol::Call;

    use super::*;
    use crate::states::STATES;

    const DOCS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs");
    const MARK: &str = "<!-- The rest is generated from the definitions in crates/modules. -->\n";

    fn reference(catalog: Catalog) -> String {
        let mut page = String::new();
        for module in catalog.0 {
            page += &format!("\n## {}\n\n{}\n", module.name, module.doc);
            for (name, function) in sorted(module) {
                let manual = function.manual(&name).replacen("\n\n", "\n```\n\n", 1);
                page += &format!("\n### {name}\n\n```text\n{manual}\n");
            }
        }
        page
    }

    #[test]
    fn the_references_are_current() {
        for (name, catalog) in [("functions.md", FUNCTIONS), ("state-functions.md", STATES)] {
            let path = format!("{DOCS}/{name}");
            let page = fs::read_to_string(&path).unwrap();
            let (introduction, _) = page.split_once(MARK).expect("the page has lost its mark");
            let wanted = format!("{introduction}{MARK}{}", reference(catalog));
            if env::var_os("BRINE_WRITE_DOCS").is_some() {
                fs::write(&path, &wanted).unwrap();
            }
            assert!(
                fs::read_to_string(&path).unwrap() == wanted,
                "docs/{name} is stale; run `BRINE_WRITE_DOCS=1 cargo test --workspace --lib catalog`"
            );
        }
    }

    #[test]
    fn the_protocol_knows_exactly_the_read_only_functions() {
        let mut read_only = Vec::new();
        for (name, function) in FUNCTIONS.all() {
            let call = Call::from_list(&name, &[]);
            assert_eq!(call.is_read_only(), function.is_read_only, "{name}");
            read_only.extend(function.is_read_only.then_some(name));
        }
        assert_eq!(read_only, Call::READ_ONLY);
    }

    #[test]
    fn names_are_sorted_and_none_is_used_twice() {
        for catalog in [FUNCTIONS, STATES] {
            assert!(catalog.all().is_sorted_by(|(a, _), (b, _)| a < b));
        }
    }
}
