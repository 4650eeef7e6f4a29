//! Puts equal returns together, so that the odd ones stand out. No I/O.

use std::collections::{BTreeSet, HashSet};

use brine_client::job::MinionResult;
use brine_protocol::revision::Digest;
use brine_protocol::{FleetPath, Value};
use indexmap::IndexMap;
use serde_json::json;

use super::states;
use crate::console::clip;

/// What is kept of one text, of the states of one run, and of all returns together.
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_STATES: usize = 100;
const MAX_KEPT_BYTES: usize = 16 << 20;

/// How many minions a group names, if it has failed and if it has not.
const MAX_FAILED_NAMED: usize = 1000;
const MAX_NAMED: usize = 24;

struct Group {
    /// The retcode, or the word for why there is no return.
    retcode: Result<i32, &'static str>,
    minions: Vec<FleetPath>,
    /// `None` if there was no room for it.
    content: Option<Value>,
}

#[derive(Default)]
pub(super) struct Returns {
    groups: IndexMap<Digest, Group>,
    /// Of the returns that have failed, and of the others. So the others leave room for those.
    kept_bytes: [usize; 2],
    /// The groups whose content the page has.
    sent: HashSet<usize>,
}

impl Returns {
    pub(super) fn add(
        &mut self,
        MinionResult {
            minion,
            value,
            retcode,
            ..
        }: MinionResult,
    ) {
        let mut run = states::read(&value);
        let whole = match &run {
            Some(run) => serde_json::to_vec(&(retcode, run)),
            None => serde_json::to_vec(&(retcode, &value)),
        };
        let group = self
            .groups
            .entry(Digest::of(&whole.unwrap_or_default()))
            .or_insert_with(|| {
                let kept = &mut self.kept_bytes[usize::from(retcode == Ok(0))];
                let content = (*kept < MAX_KEPT_BYTES).then(|| match &mut run {
                    Some(run) => {
                        let left_out = run.states.drain(run.states.len().min(MAX_STATES)..).count();
                        for text in run.states.iter_mut().flat_map(|state| {
                            [&mut state.comment, &mut state.diff, &mut state.changes]
                        }) {
                            *text = clip(text, MAX_TEXT_BYTES);
                        }
                        json!({"run": run, "left_out": left_out})
                    }
                    None => json!({"text": clip(&states::as_text(&value), MAX_TEXT_BYTES)}),
                });
                *kept += content
                    .as_ref()
                    .map_or(0, |content| content.to_string().len());
                Group {
                    retcode,
                    minions: Vec::new(),
                    content,
                }
            });
        group.minions.push(minion);
    }

    /// A job that an expected reboot has cut off has succeeded.
    pub(super) fn excuse(&mut self, rebooted: &BTreeSet<FleetPath>) {
        let failed = self
            .groups
            .values_mut()
            .filter(|group| group.retcode != Ok(0));
        let excused = Vec::from_iter(failed.flat_map(|group| {
            group
                .minions
                .extract_if(.., |minion| rebooted.contains(minion))
        }));
        for minion in excused {
            self.add(MinionResult {
                minion,
                label: String::new(),
                value: brine_client::work::REBOOTED.into(),
                retcode: Ok(0),
            });
        }
    }

    /// Failures come first, and the smallest groups before the larger. The largest is never left out.
    pub(super) fn show(&mut self, most: usize) -> Value {
        let count = |is_meant: fn(&Result<i32, &str>) -> bool| {
            self.groups
                .values()
                .filter(|group| is_meant(&group.retcode))
                .map(|group| group.minions.len())
                .sum::<usize>()
        };
        let counts = json!({"succeeded": count(|code| *code == Ok(0)), "failed": count(|code| code.is_ok_and(|code| code != 0)), "missing": count(|code| code.is_err())});
        let mut order = Vec::from_iter(
            self.groups
                .values_mut()
                .enumerate()
                .filter(|(_, group)| !group.minions.is_empty()),
        );
        order.sort_by_key(|(_, group)| {
            (
                group.retcode == Ok(0),
                group.retcode.is_err(),
                group.minions.len(),
            )
        });
        let total = order.len();
        let largest = (most..total)
            .max_by_key(|place| order[*place].1.minions.len())
            .filter(|place| order[*place].1.minions.len() > 1);
        let shown = order
            .into_iter()
            .enumerate()
            .filter(|(place, _)| *place < most || Some(*place) == largest)
            .map(|(_, (id, group))| {
                group.minions.sort();
                let named = if group.retcode == Ok(0) {
                    MAX_NAMED
                } else {
                    MAX_FAILED_NAMED
                };
                json!({
                    "id": id,
                    "retcode": group.retcode.ok(),
                    "cause": group.retcode.err(),
                    "count": group.minions.len(),
                    "minions": group.minions[..group.minions.len().min(named)],
                    "content": group.content.as_ref().filter(|_| self.sent.insert(id)),
                })
            });
        json!({"groups": Value::from_iter(shown), "group_count": total, "counts": counts})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(number: usize, value: Value, retcode: Result<i32, &'static str>) -> MinionResult {
        MinionResult {
            minion: format!("web{number}").parse().unwrap(),
            label: String::new(),
            value,
            retcode,
        }
    }

    fn column(shown: &Value, name: &str) -> Value {
        shown["groups"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| group[name].clone())
            .collect()
    }

    #[test]
    fn the_odd_ones_come_first_and_a_content_is_sent_once() {
        let mut returns = Returns::default();
        for number in 0..1000 {
            returns.add(match number {
                7 | 8 => result(number, "6.1".into(), Ok(0)),
                500 => result(number, "6.12".into(), Ok(1)),
                900 => result(number, "gone".into(), Err("offline")),
                _ => result(number, "6.12".into(), Ok(0)),
            });
        }
        let shown = returns.show(50);
        assert_eq!(
            json!([column(&shown, "count"), column(&shown, "retcode")]),
            json!([[1, 1, 2, 996], [1, null, 0, 0]])
        );
        assert_eq!(
            json!([shown["groups"][2]["minions"], shown["groups"][2]["content"]]),
            json!([["web7", "web8"], {"text": "6.1"}])
        );
        assert_eq!(
            shown["counts"],
            json!({"succeeded": 998, "failed": 1, "missing": 1})
        );
        let again = returns.show(1);
        assert_eq!(
            json!([column(&again, "count"), column(&again, "content")]),
            json!([[1, 996], [null, null]])
        );
        returns.excuse(&["web900".parse().unwrap()].into());
        assert_eq!(
            returns.show(50)["counts"],
            json!({"succeeded": 999, "failed": 1, "missing": 0})
        );
    }

    #[test]
    fn state_runs_are_alike_whatever_their_times_and_show_failures_first() {
        let run = |number: usize| {
            json!({
                "file_|-motd_|-/etc/motd_|-managed": {"result": true, "changes": {"diff": "-a\n+b"}, "__run_num__": 0, "duration": number},
                "pkg_|-vim_|-vim_|-installed": {"result": true, "changes": {}, "__run_num__": 1, "start_time": number},
                "cmd_|-check_|-false_|-run": {"result": false, "comment": "it failed", "changes": {"pid": number, "retcode": 1}, "__run_num__": 2},
            })
        };
        let mut returns = Returns::default();
        (1..=2).for_each(|number| returns.add(result(number, run(number), Ok(2))));
        let shown = returns.show(50);
        let run = &shown["groups"][0]["content"]["run"];
        assert_eq!(
            json!([
                column(&shown, "count"),
                run["total"],
                run["failed"],
                run["changed"]
            ]),
            json!([[2], 3, 1, 2])
        );
        assert_eq!(
            json!([
                run["states"][0]["function"],
                run["states"][0]["changes"],
                run["states"][1]["diff"],
                run["states"][2]
            ]),
            json!(["cmd.run", "retcode: 1", "-a\n+b", null])
        );
    }

    #[test]
    fn large_returns_leave_room_for_a_failure() {
        let mut returns = Returns::default();
        (0..600).for_each(|number| {
            returns.add(result(number, format!("{number:40000}").into(), Ok(0)))
        });
        returns.add(result(600, "no".into(), Ok(1)));
        assert!(returns.kept_bytes[1] < MAX_KEPT_BYTES + 2 * MAX_TEXT_BYTES);
        assert_eq!(
            returns.show(1)["groups"][0]["content"],
            json!({"text": "no"})
        );
    }
}
