//! Applies states, and shows what would be applied.

mod check;
mod compile;
mod conditions;
mod driver;
mod last_run;
mod lock;
mod turn;

use std::sync::atomic::Ordering;

use brine_protocol::Value;
use brine_render::{Data, dict, list, to_json};
use brine_states::{Declarations, Gathered, Plan};

use self::compile::{Selection, Stopped};
pub(crate) use self::turn::COMMON;
use crate::arguments::parameters;
use crate::data::entries;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Reply, invalid};
use crate::scope::{Choices, Scoped, text_of};

pub(crate) const MODULE: Module = Module {
    name: "state",
    doc: "Applies [states](states.md), and shows what would be applied. `mods` is a list of SLS names or\n\
          globs, or one text with commas. These arguments are common:\n\n\
          - `test`: changes nothing, and reports what would change.\n\
          - `queue`: waits for another run on the host to end, rather than fail.\n\
          - `pillar`: a mapping to lay over the pillar.\n\
          - `saltenv`, `pillarenv`: the only environment of states, or of pillar, to use.\n\
          - `exclude`: SLS names, or a list such as `'[{id: restart}, {sls: web}]'`.\n\n\
          The retcode is 2 if a state failed, 1 if the states do not compile or another run is under way,\n\
          and 5 if the pillar does not.",
    functions: &[],
    added: &[FUNCTIONS, check::FUNCTIONS],
};

parameters!(
    struct Options {
        test: Option<bool>,
        #[keyword]
        queue: Option<bool>,
        #[keyword]
        pillar: Option<Data>,
        #[keyword]
        saltenv: Option<String>,
        #[keyword]
        pillarenv: Option<String>,
        #[keyword]
        exclude: Option<Data>,
        #[keyword]
        failhard: Option<bool>,
    }
);

functions!(
    /// Applies the SLS files that are named, or else all that the top file gives the minion.
    fn apply(job: Job, mods: Vec<String>, options: Options) -> Answer<Reply> {
        let selection = if mods.is_empty() {
            Selection::Top
        } else {
            Selection::Named(mods)
        };
        options.apply(&job, selection, None)
    }

    /// Applies all that the top file gives the minion.
    fn highstate(job: Job, options: Options) -> Answer<Reply> {
        options.apply(&job, Selection::Top, None)
    }

    /// Applies the SLS files that are named.
    fn sls(job: Job, mods: Vec<String>, options: Options) -> Answer<Reply> {
        options.apply(&job, named(mods)?, None)
    }

    /// `state.apply` with `test=True`.
    fn test(job: Job, mods: Vec<String>, options: Options) -> Answer<Reply> {
        apply(
            job,
            mods,
            Options {
                test: Some(true),
                ..options
            },
        )
    }

    /// Applies the states of one ID in those files, after the states that they wait for.
    fn sls_id(job: Job, id_: String, mods: Vec<String>, options: Options) -> Answer<Reply> {
        options.apply(&job, named(mods)?, Some(&id_))
    }

    /// Applies one state function, such as `pkg.installed`. Further arguments are the state's.
    fn single(
        job: Job,
        fun: String,
        name: String,
        options: Options,
        #[keywords] arguments: Data,
    ) -> Answer<Reply> {
        if !fun.contains('.') {
            return Err(invalid(
                "fun must be a module and a function, such as pkg.installed",
            ));
        }
        let arguments = entries(Some(&arguments))
            .into_iter()
            .map(|pair| dict([pair]));
        options.apply(
            &job,
            Selection::Given(dict([(name, dict([(fun, list(arguments))]))])),
            None,
        )
    }

    /// Applies data that has the form of a rendered SLS file.
    fn high(job: Job, data: Data, options: Options) -> Answer<Reply> {
        options.apply(&job, Selection::Given(data), None)
    }

    /// Applies an SLS file of this host that is not in the tree.
    fn template(job: Job, tem: crate::file::Absolute, options: Options) -> Answer<Reply> {
        template_str(job, text_of(&tem.checked()?)?, options)
    }

    /// Applies the text of an SLS file.
    fn template_str(job: Job, tem: String, options: Options) -> Answer<Reply> {
        options.apply(&job, Selection::Text(tem), None)
    }

    /// Returns the rendered data of SLS files, with all that they include.
    fn show_sls(job: Job, mods: Vec<String>, options: Options) -> Answer<Reply> {
        options.show(&job, named(mods)?, |gathered| {
            Declarations::check(&gathered).map(|()| gathered.to_data())
        })
    }

    /// Returns the data of all that the top file gives the minion, with `extend` applied.
    fn show_highstate(job: Job, options: Options) -> Answer<Reply> {
        options.show(&job, Selection::Top, |gathered| {
            Ok(Declarations::new(gathered)?.to_data())
        })
    }

    /// Returns the states that the top file gives the minion, in the order of the run.
    fn show_lowstate(job: Job, options: Options) -> Answer<Reply> {
        options.show(&job, Selection::Top, |gathered| {
            Ok(plan(gathered)?.to_data())
        })
    }

    /// As `state.show_lowstate`, for the SLS files that are named.
    fn show_low_sls(job: Job, mods: Vec<String>, options: Options) -> Answer<Reply> {
        options.show(&job, named(mods)?, |gathered| Ok(plan(gathered)?.to_data()))
    }

    /// Returns the names of the SLS files that have states for the minion, in the order of the run.
    fn show_states(job: Job, options: Options) -> Answer<Reply> {
        options.show(&job, Selection::Top, |gathered| {
            Ok(list(indexmap::IndexSet::<_>::from_iter(
                plan(gathered)?.states().map(|state| &state.sls),
            )))
        })
    }

    /// Returns what the top file gives the minion, by environment.
    fn show_top(job: Job, options: Options) -> Answer<Reply> {
        options.scope(&job)?.deeper(|job| {
            Stopped::reply(compile::top(job).map(|matches| Reply::data(Value::from_iter(matches))))
        })
    }

    /// Returns whether the tree has an SLS file of each name.
    fn sls_exists(job: Job, mods: Vec<String>, options: Options) -> Answer<bool> {
        let job = options.scope(&job)?;
        let files = job.files()?;
        let has = |path: String| files.has_file(job.environment(None), &path);
        let mut stems = compile::split(&mods).map(|name| name.replace('.', "/"));
        Ok(stems.all(|stem| has(format!("{stem}.sls")) || has(format!("{stem}/init.sls"))))
    }

    /// Returns a line about the state run that is under way on this host, if there is one.
    fn running(job: Job) -> Answer<Vec<String>> {
        Ok(Vec::from_iter(lock::holder(&job)?))
    }
);

/// The states of an orchestration.
pub(crate) fn declare(
    job: &Scoped,
    mods: Vec<String>,
    exclude: Option<Data>,
) -> Result<Value, brine_states::Faults> {
    match compile::gather(job, Selection::Named(mods), exclude.as_ref()) {
        Ok(gathered) => Ok(Declarations::new(gathered)?.to_json()),
        Err(Stopped::Faults(faults)) => Err(faults),
        Err(Stopped::Failure(failure)) => Err(vec![crate::scope::said(&failure)]),
        Err(Stopped::NoMatch) => Err(vec!["Name an SLS file".into()]),
    }
}

fn named(mods: Vec<String>) -> Answer<Selection> {
    match mods.is_empty() {
        true => Err(invalid("name an SLS file")),
        false => Ok(Selection::Named(mods)),
    }
}

fn plan(gathered: Gathered) -> Result<Plan, brine_states::Faults> {
    Plan::new(Declarations::new(gathered)?)
}

impl Options {
    fn scope(&self, job: &Job) -> Answer<Scoped> {
        job.in_new_scope(Choices {
            saltenv: self.saltenv.clone(),
            pillarenv: self.pillarenv.clone(),
            overlay: self.pillar.clone(),
            is_test: self.test,
            ..Choices::default()
        })
    }

    fn show(
        &self,
        job: &Job,
        selection: Selection,
        view: fn(Gathered) -> Result<Data, brine_states::Faults>,
    ) -> Answer<Reply> {
        self.scope(job)?.deeper(|job| {
            let gathered = compile::gather(job, selection, self.exclude.as_ref());
            Stopped::reply(gathered.and_then(|gathered| Ok(Reply::data(to_json(&view(gathered)?)))))
        })
    }

    /// With `only`, just the states of that ID and what they wait for.
    fn apply(&self, job: &Job, selection: Selection, only: Option<&str>) -> Answer<Reply> {
        let is_highstate = matches!(selection, Selection::Top);
        self.scope(job)?.deeper(|job| {
            // A run that was refused the lock has applied nothing, and neither has a dry one.
            let mut counts = false;
            let run = || {
                // Taken before anything is rendered, so that templates see the host as the last run left it.
                let _alone = lock::take(job, self.queue.unwrap_or(job.config().queues))?;
                counts = !job.is_in_run && !job.scope.is_test;
                let mut inside = Job::clone(job);
                inside.is_in_run = true;
                let job = &job.with_job(inside);
                let mut plan = plan(compile::gather(job, selection, self.exclude.as_ref())?)?;
                if let Some(id) = only.filter(|id| !plan.narrow(id)) {
                    return Err(vec![format!("No matches for ID '{id}' found")].into());
                }
                Ok(driver::run(
                    job,
                    plan,
                    self.failhard
                        .unwrap_or(job.config().tree.fails_hard || job.files()?.options.fails_hard),
                )?)
            };
            let [begun, ended] = &*job.context.state_runs;
            begun.fetch_add(1, Ordering::Relaxed);
            let outcome = run();
            ended.fetch_add(1, Ordering::Relaxed);
            let reply = Stopped::reply(outcome)?;
            if counts {
                last_run::post(job, &reply, is_highstate);
            }
            Ok(reply)
        })
    }
}
