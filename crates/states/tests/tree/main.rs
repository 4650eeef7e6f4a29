//! Compiles and runs trees that are held in memory.

mod compile;
mod requisites;

use brine_render::{Data, Error, yaml};
use brine_states::top::Matches;
use brine_states::{Declarations, Faults, Plan, Tree};

/// Each file as `ENVIRONMENT:PATH`, or a path in `base`, with its YAML. A target means the minion
/// unless it is `nobody`.
struct Files<'a>(&'a [(&'a str, &'a str)]);

impl Files<'_> {
    fn all(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.0.iter().map(|(name, text)| {
            let (environment, path) = name.split_once(':').unwrap_or(("base", name));
            (environment, path, *text)
        })
    }

    /// The plan of `main`.
    fn plan(&self) -> Result<Plan, Faults> {
        let matches = Matches::from([("base".into(), vec!["main".into()])]);
        Plan::new(Declarations::new(brine_states::gather(self, &matches)?)?)
    }

    /// The names of its states, in the order of the run.
    fn order(&self) -> String {
        Vec::from_iter(self.plan().unwrap().states().map(|state| &*state.name)).join(" ")
    }
}

impl Tree for Files<'_> {
    fn environments(&self) -> Vec<String> {
        let mut names: Vec<_> = self.all().map(|(name, ..)| name.to_owned()).collect();
        names.dedup();
        names
    }

    fn files(&self, environment: &str) -> Vec<String> {
        let files = self.all().filter(|(name, ..)| *name == environment);
        files.map(|(_, path, _)| path.to_owned()).collect()
    }

    fn render(
        &self,
        environment: &str,
        path: &str,
        _: Vec<(Data, Data)>,
    ) -> Option<Result<Data, Error>> {
        let (.., text) = self
            .all()
            .find(|file| (file.0, file.1) == (environment, path))?;
        Some(yaml::load(path, text))
    }

    fn is_targeted(&self, _: &str, expression: &str) -> bool {
        expression != "nobody"
    }
}
