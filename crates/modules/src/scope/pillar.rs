//! Compiles a scope's pillar from `pillar_roots`.

use brine_render::{Data, dict};
use brine_states::{Faults, pillar, top};

use super::{Choices, Files, Scoped, SlsTree};
use crate::reply::Answer;

/// Why there is no pillar.
#[derive(Debug, thiserror::Error)]
#[error("Pillar failed to render with the following messages:\n{}", .0.join("\n"))]
pub(crate) struct PillarFaults(pub(crate) Faults);

impl Scoped {
    /// All of it or nothing. Templates share it, so what one changes the next one sees.
    pub(crate) fn pillar(&self) -> Answer<Data> {
        let mut known = self.scope.pillar.lock();
        if known.is_none() {
            *known = Some(self.compile_pillar()?);
        }
        Ok(known.clone().unwrap_or_default())
    }

    /// Has the pillar compiled anew when it is next needed.
    pub(crate) fn forget_pillar(&self) {
        *self.scope.pillar.lock() = None;
    }

    fn compile_pillar(&self) -> Answer<Data> {
        let config = self.config();
        let choices = Choices {
            saltenv: self.scope.saltenv.clone(),
            pillarenv: self.scope.pillarenv.clone(),
            ..Choices::default()
        };
        // The templates of pillar see its files, and an empty pillar.
        let inner = Self::new(self, Files::new(&config.pillar_roots), choices);
        *inner.scope.pillar.lock() = Some(dict::<Data, Data>([]));
        let options = pillar::Options {
            top: top::Options {
                file: &config.top_file,
                environment: self.scope.pillarenv.as_deref(),
                keeps_apart: false,
            },
            strategy: config.merge_strategy.parse()?,
            joins_lists: config.merges_lists,
            includes_win: config.includes_override,
        };
        let compiled = inner.deeper(|inner| {
            let tree = SlsTree::new(inner);
            let compiled = pillar::compile(&tree, options);
            tree.finish()?;
            Ok(compiled.map_err(PillarFaults)?)
        })?;
        match &self.scope.overlay {
            Some(overlay) => Ok(options
                .strategy
                .merge(&compiled, overlay, options.joins_lists)?),
            None => Ok(compiled),
        }
    }
}
