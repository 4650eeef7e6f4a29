//! Gets a scope's pillar from the masters, or compiles it.

use std::sync::atomic::Ordering;
use std::time::Duration;

use brine_config::PillarSource;
use brine_protocol::codec;
use brine_protocol::files::{self, Ask, Pillar, PillarQuery};
use brine_protocol::revision::{PillarCommand, PillarOptions, PillarPart};
use brine_protocol::roster::Grains;
use brine_render::merge::Strategy;
use brine_render::{Data, Dict, copy, dict, portable};
use brine_states::{Faults, pillar, top};
use tokio::process::Command;

use super::Kept;
use super::served::Served;
use super::{Choices, Files, Origin, Scoped, SlsTree};
use crate::Declared;
use crate::function::wait;
use crate::process::{self, Plan};
use crate::reply::Answer;

/// How long a command of `ext_pillar` may take.
const COMMAND_LIMIT: Duration = Duration::from_secs(60);

/// What a minion is told in place of a cause.
pub(super) const HIDDEN: &str = "`brine-run pillar.show_pillar` on a master shows why";

/// Why there is no pillar.
#[derive(Debug, thiserror::Error)]
#[error("Pillar failed to render with the following messages:\n{}", .0.join("\n"))]
pub(crate) struct PillarFaults(pub(crate) Faults);

enum Part<'a> {
    Files(Box<Files>),
    Command(&'a PillarCommand),
}

impl Scoped {
    /// All of it or nothing. Templates share it, so what one changes the next one sees.
    pub(crate) fn pillar(&self) -> Answer<Data> {
        let mut known = self.scope.pillar.lock();
        if known.is_none() {
            let pillar = match (&self.scope.given_pillar, self.tree()?.served()) {
                (Some(given), _) => given.clone(),
                (None, Some(served)) => self.ask_for_pillar(served)?,
                (None, None) => self.compile_pillar()?,
            };
            if self.has_usual_pillar() {
                let declared = Some(Declared::of(&pillar));
                self.context.declared.send_if_modified(|known| {
                    std::mem::replace(known, declared.clone()) != declared
                });
            }
            *known = Some(match &self.scope.overlay {
                Some(overlay) => merge(&self.config().pillar, &pillar, overlay)?,
                None => pillar,
            });
        }
        Ok(known.clone().unwrap_or_default())
    }

    /// Has the pillar compiled anew when it is next needed.
    pub(crate) fn forget_pillar(&self) {
        *self.scope.pillar.lock() = None;
    }

    /// Whether the job has named no environment of its own.
    fn has_usual_pillar(&self) -> bool {
        let (scope, config) = (&self.scope, self.config());
        scope.saltenv == config.saltenv
            && (scope.pillarenv == config.pillarenv
                || (config.pillarenv_from_saltenv && scope.pillarenv == config.saltenv))
    }

    fn ask_for_pillar(&self, served: &Served) -> Answer<Data> {
        if let Some(kept) = self.tree.kept.get().filter(|_| self.has_usual_pillar()) {
            return merge_layers(kept.pillars.clone());
        }
        let query = PillarQuery {
            minion: self.context.config.id.clone().into(),
            grains: Grains::new(&self.context.grains.current()),
            saltenv: self.scope.saltenv.clone(),
            pillarenv: self.scope.pillarenv.clone(),
        };
        match served.line.ask(&Ask::Pillar(served.revisions(), query))? {
            files::Answer::Pillar(rendered) => {
                let kept = Kept {
                    layers: served.revisions(),
                    pillars: rendered.map_err(PillarFaults)?,
                };
                if self.is_in_run
                    && !self.scope.is_test
                    && self.has_usual_pillar()
                    && self.context.keeps_pillar.load(Ordering::Relaxed)
                {
                    kept.write(&self.context.config);
                }
                merge_layers(kept.pillars)
            }
            _ => Err(super::misfit()),
        }
    }

    fn compile_pillar(&self) -> Answer<Data> {
        let config = self.config();
        let (parts, options): (Vec<_>, _) = match &self.context.origin {
            Origin::Master(master) => {
                let parts =
                    master
                        .pillar
                        .parts
                        .iter()
                        .enumerate()
                        .map(|(place, part)| match part {
                            PillarPart::Files(_) => Part::Files(master.files(place).into()),
                            PillarPart::Command(command) => Part::Command(command),
                        });
                (parts.collect(), &master.pillar.options)
            }
            _ => {
                let parts = config.pillar_sources.iter().map(|source| match source {
                    PillarSource::Roots => Ok(Part::Files(
                        Files::on_host(&config.pillar_roots, &config.tree).into(),
                    )),
                    PillarSource::Command(command) => Ok(Part::Command(command)),
                    PillarSource::Git(_) => Err("only a master reads pillar from Git"),
                });
                (parts.collect::<Result<_, _>>()?, &config.pillar)
            }
        };
        let mut all = None::<Data>;
        for part in parts {
            let data = match part {
                Part::Files(files) => self.compile_files(*files, options, all.as_ref())?,
                Part::Command(command) => self.run_for_pillar(command).map_err(|cause| {
                    let cause = if self.hides_causes() {
                        HIDDEN.to_owned()
                    } else {
                        cause.to_string()
                    };
                    PillarFaults(vec![format!("A command of ext_pillar failed: {cause}")])
                })?,
            };
            all = Some(match all {
                Some(before) => merge(options, &before, &data)?,
                None => data,
            });
        }
        Ok(all.unwrap_or_else(empty))
    }

    pub(super) fn hides_causes(&self) -> bool {
        matches!(&self.context.origin, Origin::Master(master) if master.hides_causes)
    }

    /// The templates of pillar see its files, and the pillar of the sources `before`.
    fn compile_files(
        &self,
        files: Files,
        options: &PillarOptions,
        before: Option<&Data>,
    ) -> Answer<Data> {
        let choices = Choices {
            saltenv: self.scope.saltenv.clone(),
            pillarenv: self.scope.pillarenv.clone(),
            ..Choices::default()
        };
        let top_file = files.options.top_file.clone();
        let inner = Self::new(self, Some(files), choices);
        *inner.scope.pillar.lock() = Some(before.map_or_else(empty, copy));
        let options = pillar::Options {
            top: top::Options {
                file: &top_file,
                environment: self.scope.pillarenv.as_deref(),
                keeps_apart: false,
            },
            strategy: options.merge_strategy.parse()?,
            joins_lists: options.merges_lists,
            includes_win: options.includes_override,
        };
        inner.deeper(|inner| {
            let tree = SlsTree::new(inner)?;
            let compiled = pillar::compile(&tree, options);
            tree.finish()?;
            Ok(compiled.map_err(PillarFaults)?)
        })
    }

    fn run_for_pillar(&self, command: &PillarCommand) -> Answer<Data> {
        let (line, renderer) = match command {
            PillarCommand::Yaml(line) => (line, "yaml"),
            PillarCommand::Json(line) => (line, "json"),
        };
        // A minion chooses its id, and `%s` may stand inside any kind of quotes.
        let id = self.context.config.id.as_str();
        let is_plain = |c: char| c.is_alphanumeric() || "_.-@".contains(c);
        if line.contains("%s") && (id.starts_with(['-', '.']) || !id.chars().all(is_plain)) {
            return Err(
                "the minion's id cannot stand for %s in a shell; use \"$BRINE_MINION_ID\"".into(),
            );
        }
        let mut shell = Command::new("/bin/sh");
        shell
            .arg("-c")
            .arg(line.replace("%s", id))
            .env("BRINE_MINION_ID", id);
        let plan = Plan {
            timeout: Some(COMMAND_LIMIT),
            ..Plan::default()
        };
        let ended = wait(process::run(self, shell, plan))?;
        if ended.timed_out || ended.is_cut {
            return Err(format!(
                "it took over {} s, or printed too much",
                COMMAND_LIMIT.as_secs()
            )
            .into());
        } else if ended.retcode != 0 {
            return Err(format!("exit code {}: {}", ended.retcode, ended.stderr.trim()).into());
        }
        // The output is data, even if it starts with a line that would name a renderer.
        let (text, own) = (
            format!("\n{}", ended.stdout),
            Files::on_host(&Vec::new(), &self.config().tree),
        );
        let inner = Self::new(self, Some(own), Choices::default());
        *inner.scope.pillar.lock() = Some(empty());
        match inner.render_data(super::BASE, "its output", &text, renderer, Vec::new())? {
            data if Dict::of(&data).is_some() => Ok(data),
            data if data.is_true() => Err("it printed no mapping".into()),
            _ => Ok(empty()),
        }
    }
}

/// Each is laid over those before it.
pub(crate) fn merge_layers(layers: Vec<Pillar>) -> Answer<Data> {
    let mut layers = layers.into_iter().map(|Pillar(bytes)| -> Answer<Data> {
        Ok(portable::unflatten(codec::decode(&bytes)?)
            .ok_or("cannot read the pillar that the master sent")?)
    });
    let top = layers.next().ok_or("the master sent no pillar")??;
    layers.try_fold(top, |all, layer| {
        Ok(Strategy::Recurse.merge(&all, &layer?, false)?)
    })
}

fn merge(options: &PillarOptions, first: &Data, second: &Data) -> Answer<Data> {
    let strategy: Strategy = options.merge_strategy.parse()?;
    Ok(strategy.merge(first, second, options.merges_lists)?)
}

fn empty() -> Data {
    dict::<Data, Data>([])
}
