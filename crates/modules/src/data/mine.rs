//! The mine of a minion that has only its own files.

use brine_render::{Arguments, Data, Dict, dict, items, python};

use super::entries;
use crate::dispatch;
use crate::function::{Module, functions};
use crate::job::Job;
use crate::reply::{Answer, Live, lacking};

pub(crate) const MODULE: Module = Module {
    name: "mine",
    doc: "What minions share with each other. Masters keep no mine, so this works only with\n\
          `file_client: local`, where a minion is alone in its mine, as in Salt.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// If the target means this minion and `mine_functions` has `fun`, calls that, and returns the
    /// result under the minion's id. `mine_functions` may be an option or in the pillar.
    fn get(
        job: Job,
        tgt: String,
        fun: String,
        #[default("glob")] tgt_type: String,
        exclude_minion: bool,
        #[keyword] expr_form: Option<String>,
    ) -> Answer<Live> {
        let job = job.scoped()?;
        // An empty answer in place of a fleet's would quietly write a config without its peers.
        if job
            .config()
            .written
            .get("file_client")
            .is_none_or(|client| client != "local")
        {
            return Err(lacking("the mine, except with `file_client: local`"));
        }
        let declared = |place: &Data| Dict::of(&Dict::of(place)?.get("mine_functions")?)?.get(&fun);
        let is_meant = job.is_meant(None, &expr_form.unwrap_or(tgt_type), &tgt, ":")?;
        let found = declared(job.options()).or(declared(&job.pillar()?));
        let Some(declaration) = found.filter(|_| is_meant && !exclude_minion) else {
            return Ok(Live(dict::<Data, Data>([])));
        };
        let (mut function, mut arguments) = (fun, Arguments::default());
        for item in items(&declaration).unwrap_or_else(|| vec![declaration]) {
            arguments
                .positional
                .extend(Dict::of(&item).is_none().then(|| item.clone()));
            for (name, value) in entries(Some(&item)) {
                match &*python::str(&name) {
                    "mine_function" => function = python::str(&value),
                    "allow_tgt" | "allow_tgt_type" => {}
                    name => arguments.named.push((name.to_owned(), value)),
                }
            }
        }
        let called = job.deeper(|job| dispatch::call_here(job, &function, arguments));
        // As in Salt, a function that fails has put nothing into the mine.
        let called = called
            .inspect_err(|_| tracing::warn!("the mine function {function:?} has failed"))
            .ok();
        Ok(Live(dict(called.map(|called| {
            (job.context.config.id.as_str(), called.value)
        }))))
    }
);
