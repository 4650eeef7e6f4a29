//! What the rules make of one connection through a relay. No I/O.

use std::path::{Path, PathBuf};

use super::{Condition, Line, Rules};

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Passage {
    /// The calling host, where a rule names the server.
    pub(super) caller: PathBuf,
    pub(super) line: Line,
    pub(super) holds_requests: bool,
    pub(super) holds_answers: bool,
    pub(super) holds_large: bool,
    pub(super) is_reset: bool,
}

impl Passage {
    /// Holds all bytes until the caller is known, so that none slips through a new cut.
    pub(super) fn undecided() -> Self {
        Self {
            holds_requests: true,
            holds_answers: true,
            ..Self::default()
        }
    }

    pub(super) fn between(caller: &Path, server: &Path, rules: &Rules) -> Self {
        let mut passage = Self {
            caller: caller.to_owned(),
            ..Self::default()
        };
        for rule in rules.values() {
            let has = |hosts: &[PathBuf], host| hosts.iter().any(|one| one == host);
            let outward = has(&rule.near, caller) && has(&rule.far, server);
            let inward = has(&rule.far, caller) && has(&rule.near, server);
            match rule.condition {
                _ if caller == server || !(outward || inward) => {}
                Condition::Slow(line) => passage.lengthen(line),
                Condition::Silence => passage.hold(true, true),
                Condition::OneWay => passage.hold(outward, inward),
                Condition::Firewall => passage.hold(outward, outward),
                Condition::LosesLarge => passage.holds_large = true,
                Condition::Reset => passage.is_reset = true,
            }
        }
        passage
    }

    fn hold(&mut self, requests: bool, answers: bool) {
        self.holds_requests |= requests;
        self.holds_answers |= answers;
    }

    fn lengthen(&mut self, by: Line) {
        let rates = [self.line.kbits_per_second, by.kbits_per_second];
        self.line = Line {
            delay: self.line.delay + by.delay,
            kbits_per_second: rates.into_iter().flatten().min(),
            loss_percent: self.line.loss_percent + by.loss_percent,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rule;

    #[test]
    fn a_one_way_cut_follows_the_bytes_and_a_firewall_the_caller() {
        let held = |condition, caller: &str, server: &str| {
            let rule = Rule {
                near: vec!["a".into()],
                far: vec!["b".into()],
                condition,
            };
            let passage = Passage::between(caller.as_ref(), server.as_ref(), &[(1, rule)].into());
            (passage.holds_requests, passage.holds_answers)
        };
        assert_eq!(held(Condition::Silence, "b", "a"), (true, true));
        assert_eq!(held(Condition::Silence, "c", "a"), (false, false));
        assert_eq!(held(Condition::OneWay, "a", "b"), (true, false));
        assert_eq!(held(Condition::OneWay, "b", "a"), (false, true));
        assert_eq!(held(Condition::Firewall, "a", "b"), (true, true));
        assert_eq!(held(Condition::Firewall, "b", "a"), (false, false));
    }
}
