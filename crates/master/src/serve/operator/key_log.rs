//! The ledger's events, for people.

use brine_ledger::{Event, Record};
use brine_protocol::operator::{LogLine, Response};
use brine_protocol::view::MAX_ROWS;
use brine_protocol::{LogIndex, codec};

use super::Operator;
use super::keys::Selection;
use crate::cluster::ClusterView;
use crate::serve::Master;

/// The ledger is read backwards in steps of so many positions.
const STEP: LogIndex = 256;

pub(super) async fn whole(
    master: &Master,
    operator: &Operator,
    globs: Option<Vec<String>>,
    allow_stale: bool,
) -> anyhow::Result<()> {
    let selection = globs.as_deref().map(Selection::new).transpose()?;
    master.cluster.require_current(allow_stale).await?;
    let (mut next, last) = (0, master.cluster.node.applied_index());
    while next <= last {
        let store = master.cluster.node.store().clone();
        let page = tokio::task::spawn_blocking(move || store.records(next..=last)).await??;
        next = page.last().map_or(last, |record| record.index) + 1;
        let mut lines = Vec::new();
        for stored in page {
            lines.extend(describe(
                stored.index,
                &codec::decode(&stored.bytes)?,
                selection.as_ref(),
            ));
        }
        operator.tell_in_pages(lines, Response::Log).await?;
    }
    Ok(())
}

fn describe(index: LogIndex, record: &Record, selection: Option<&Selection>) -> Vec<LogLine> {
    let is_selected = |event: &Event| {
        event
            .minion()
            .is_some_and(|id| selection.is_some_and(|ids| ids.holds(id)))
    };
    if selection.is_some() && !record.events.iter().any(is_selected) {
        return Vec::new();
    }
    let shown = record
        .events
        .iter()
        .filter(|event| !matches!(event, Event::AuditSealed { .. }))
        .filter(|event| selection.is_none() || event.minion().is_none() || is_selected(event));
    let line = |event: &Event| LogLine {
        index,
        at: record.origin.at,
        event: event.name().to_owned(),
        minion: event.minion().cloned(),
        certname: event.certname().cloned(),
        fingerprint: event.fingerprint(),
        epoch: event.epoch(),
        who: record.origin.who.clone(),
        master: event.master().unwrap_or(&record.origin.master).to_owned(),
        level: event.raised_to(),
    };
    shown.map(line).collect()
}

pub(super) async fn latest(
    master: &Master,
    operator: &Operator,
    before: Option<LogIndex>,
    commands: usize,
) -> anyhow::Result<()> {
    master.cluster.require_current(false).await?;
    let mut end = before
        .unwrap_or(LogIndex::MAX)
        .min(master.cluster.node.applied_index() + 1);
    let mut left = commands.min(MAX_ROWS);
    while end > 0 && left > 0 {
        let (store, start) = (
            master.cluster.node.store().clone(),
            end.saturating_sub(STEP),
        );
        let step = tokio::task::spawn_blocking(move || {
            let mut all = store.records(start..=end - 1)?;
            while let Some(next) = all
                .last()
                .map(|last| last.index + 1)
                .filter(|next| *next < end)
                && let more = store.records(next..=end - 1)?
                && !more.is_empty()
            {
                all.extend(more);
            }
            anyhow::Ok(all)
        });
        for stored in step.await??.into_iter().rev() {
            if left > 0
                && let lines = describe(stored.index, &codec::decode(&stored.bytes)?, None)
                && !lines.is_empty()
            {
                operator.tell_in_pages(lines, Response::Log).await?;
                left -= 1;
            }
        }
        end = start;
    }
    Ok(())
}
