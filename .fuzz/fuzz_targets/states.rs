//! Trees of states and of pillar. A run of whatever compiles must end, and report each state once.

#![no_main]

use brine_render::{Data, Error, yaml};
use brine_states::{Declarations, Next, Outcome, Plan, Run, Tree, pillar, top};

const NAMES: [&str; 4] = ["top.sls", "a.sls", "b/init.sls", "b/c.sls"];

/// The input, cut into those files at each form feed.
struct Files<'a>(Vec<&'a str>);

impl Tree for Files<'_> {
    fn environments(&self) -> Vec<String> {
        vec!["base".into()]
    }

    fn files(&self, _: &str) -> Vec<String> {
        NAMES.map(String::from).into()
    }

    fn render(&self, _: &str, path: &str, _: Vec<(Data, Data)>) -> Option<Result<Data, Error>> {
        let place = NAMES.iter().position(|name| *name == path)?;
        Some(yaml::load(path, self.0.get(place)?))
    }

    fn is_targeted(&self, _: &str, _: &str) -> bool {
        true
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    brine_states::needs("a.sls", text, "jinja|yaml", false);
    let tree = Files(text.rsplit('\x0c').collect());
    let top = top::Options {
        file: NAMES[0],
        environment: None,
        keeps_apart: false,
    };
    let options = pillar::Options {
        top,
        strategy: Default::default(),
        joins_lists: true,
        includes_win: false,
    };
    _ = pillar::compile(&tree, options);
    _ = top::states(&tree, top);

    let everything = top::Matches::from([("base".into(), vec!["top".into()])]);
    let plan = brine_states::gather(&tree, &everything)
        .and_then(Declarations::new)
        .and_then(Plan::new);
    let Ok(plan) = plan else {
        return;
    };
    let count = plan.states().count();
    let mut run = Run::new(plan, true, false);
    loop {
        match run.next() {
            Next::Apply(task) => {
                run.finish(task.number, Outcome::pending("").with("changed", true))
            }
            Next::Wait => panic!("the run waits, but nothing is running"),
            Next::Done => break,
        }
    }
    let report = run.into_report();
    assert!((count..=2 * count).contains(&report.len()));
});
