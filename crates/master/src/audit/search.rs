//! Finds entries of this cluster's audit log.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Context;
use brine_jobs::Glob;
use brine_protocol::audit::{KINDS, Place, Query};

use super::entries::time_text;
use super::{Audit, Entry};
use crate::cluster::ClusterView;
use crate::cluster::replica::Anchor;

/// What is said of a target whose outcome is not on record.
const NO_RETURN: &str = "no return";

fn any_of(globs: &[String]) -> anyhow::Result<impl Fn(&str) -> bool + use<>> {
    let globs = globs
        .iter()
        .map(|glob| Glob::new(glob))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(move |text: &str| globs.is_empty() || globs.iter().any(|glob| glob.matches(text)))
}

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
        let [has_minion, has_user, has_action, has_kind, has_jid] = [
            &query.minions,
            &query.users,
            &query.actions,
            &query.kinds,
            &query.jids,
        ]
        .map(|globs| any_of(globs));
        let (has_minion, has_user, has_action, has_kind, has_jid) =
            (has_minion?, has_user?, has_action?, has_kind?, has_jid?);
        anyhow::ensure!(
            KINDS.into_iter().any(&has_kind),
            "kind is one of {}",
            KINDS.join(", ")
        );
        let path = |minion: &String| format!("{}{minion}", query.within);
        let is_meant = |path: &String| {
            has_minion(path)
                || has_minion(&format!("/{path}"))
                || path
                    .trim_end_matches('/')
                    .rsplit('/')
                    .next()
                    .is_some_and(&has_minion)
        };
        let (since, until) = (query.since.map(time_text), query.until.map(time_text));
        // The tier above has those jobs itself.
        let is_wanted = |entry: &Entry| {
            has_user(&entry.user)
                && has_action(&entry.action)
                && has_jid(entry.jid.as_deref().unwrap_or_default())
                && (query.within.is_empty() || entry.jid.is_none() || entry.via != "above")
        };
        let (mut found, mut gaps, mut outcomes, mut listed) = (
            Vec::new(),
            Vec::new(),
            HashMap::<_, BTreeMap<String, String>>::new(),
            HashSet::new(),
        );
        for anchor in self.anchors(0).into_iter().rev() {
            if found.len() >= query.limit || Some(anchor.at) < query.since {
                break;
            }
            let entries = self
                .entries(anchor)
                .await
                .map_err(|cause| gaps.push(format!("The search leaves something out: {cause:#}.")));
            let (later, entries): (Vec<_>, Vec<_>) = entries
                .unwrap_or_default()
                .into_iter()
                .filter(is_wanted)
                .partition(|entry| entry.kind == "outcome");
            for Entry {
                jid,
                outcomes: by_word,
                ..
            } in later
            {
                for (word, minions) in by_word {
                    outcomes.entry(jid.clone()).or_default().extend(
                        minions
                            .iter()
                            .map(path)
                            .filter(is_meant)
                            .map(|minion| (minion, word.clone())),
                    );
                }
            }
            for mut entry in entries.into_iter().rev() {
                entry.minions = entry.minions.iter().map(path).filter(is_meant).collect();
                if entry.kind == "job" {
                    let mut known = outcomes.remove(&entry.jid).unwrap_or_default();
                    for minion in &entry.minions {
                        entry
                            .outcomes
                            .entry(known.remove(minion).unwrap_or(NO_RETURN.into()))
                            .or_default()
                            .push(minion.clone());
                    }
                }
                let is_in_time = Some(&entry.time) >= since.as_ref()
                    && until.as_ref().is_none_or(|until| entry.time <= *until);
                // Two masters may have published one job.
                let mut is_new = || {
                    entry.kind != "job" || listed.insert((entry.jid.clone(), entry.minions.clone()))
                };
                if is_in_time
                    && has_kind(&entry.kind)
                    && (query.minions.is_empty() || !entry.minions.is_empty())
                    && found.len() < query.limit
                    && is_new()
                {
                    entry.more.extend((!query.within.is_empty()).then(|| {
                        (
                            "branch".to_owned(),
                            query.within.trim_end_matches('/').into(),
                        )
                    }));
                    found.push(entry);
                }
            }
        }
        found.reverse();
        Ok((found, gaps))
    }
}
