//! Finds entries of this cluster's audit log.

use anyhow::Context;
use brine_protocol::audit::{Place, Query};

use super::findings::Findings;
use super::{Audit, Entry};
use crate::cluster::ClusterView;
use crate::cluster::replica::Anchor;

impl Audit {
    async fn entries(&self, anchor: Anchor) -> anyhow::Result<Vec<Entry>> {
        let segment = self.read(anchor).await?;
        let mut entries = tokio::task::block_in_place(|| segment.entries())?;
        entries.iter_mut().zip(1..).for_each(|(entry, place)| {
            entry.id = Place::new(anchor.number, anchor.digest, place).to_string()
        });
        Ok(entries)
    }

    /// The rest of a segment, or else the next. It fails if entries after that place have expired.
    pub(crate) async fn after(&self, place: Option<Place>) -> anyhow::Result<Vec<Entry>> {
        let (number, read) = place.map_or((0, 0), |place| (place.segment, place.entry));
        self.cluster.require_current(false).await?;
        let anchors = self.anchors(number.saturating_sub(1));
        let is_known = |place: Place| {
            anchors.first().is_some_and(|first| {
                first.number > number || place == Place::new(first.number, first.digest, read)
            })
        };
        anyhow::ensure!(
            place.is_none_or(is_known),
            "this audit log has no such id, as after a restore from an older backup; export it from its start"
        );
        for anchor in anchors.into_iter().take(2) {
            anyhow::ensure!(
                place.is_none() || anchor.number <= number.saturating_add(1),
                "the audit log begins with segment {}, so entries after that id have expired",
                anchor.number
            );
            if (anchor.number, Place::PAST_ALL) == (number, read) {
                continue;
            }
            let past = Place::new(anchor.number, anchor.digest, Place::PAST_ALL);
            let entries = self.entries(anchor).await.with_context(|| {
                format!("cannot read on; if that segment is lost for good, give after={past}")
            })?;
            let rest = Vec::from_iter(entries.into_iter().skip(if anchor.number == number {
                read as usize
            } else {
                0
            }));
            if !rest.is_empty() {
                return Ok(rest);
            }
        }
        Ok(Vec::new())
    }

    /// The latest that match, each job with its outcomes, and a sentence on each segment that could not be read.
    pub(crate) async fn search(&self, query: &Query) -> anyhow::Result<(Vec<Entry>, Vec<String>)> {
        let (mut findings, mut gaps) = (Findings::new(query)?, Vec::new());
        for anchor in self.anchors(0).into_iter().rev() {
            if !findings.need(anchor.at) {
                break;
            }
            match self.entries(anchor).await {
                Ok(entries) => findings.add(entries),
                Err(cause) => gaps.push(format!("The search leaves something out: {cause:#}.")),
            }
        }
        Ok((findings.finish(), gaps))
    }
}
