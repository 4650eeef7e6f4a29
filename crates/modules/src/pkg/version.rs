//! Compares versions as dpkg and rpm do, and reads what a state asks of one.

use std::cmp::Ordering;

use brine_pattern::Wildcard;

use super::system::Kind;

impl Kind {
    /// If one of the two has no release, the releases are not compared under rpm.
    pub(crate) fn compare(self, a: &str, b: &str) -> Ordering {
        let [(epoch_a, a), (epoch_b, b)] =
            [a, b].map(|version| version.split_once(':').unwrap_or(("0", version)));
        let [(a, release_a), (b, release_b)] =
            [a, b].map(|version| version.rsplit_once('-').unwrap_or((version, "")));
        let part = if self == Self::Apt {
            dpkg_part
        } else {
            rpm_part
        };
        let skips_release = self == Self::Dnf && (release_a.is_empty() || release_b.is_empty());
        let releases = if skips_release {
            Ordering::Equal
        } else {
            part(release_a, release_b)
        };
        numbers(epoch_a, epoch_b).then(part(a, b)).then(releases)
    }

    /// `wanted` is a version, a glob, or conditions such as `>=1.2, <2`. Without an epoch of its own,
    /// a condition ignores that of `version`.
    pub(crate) fn satisfies(self, version: &str, wanted: &str) -> bool {
        wanted.split(',').map(str::trim).all(|condition| {
            let bound = condition.trim_start_matches(['<', '>', '=', '!']);
            let (operator, bound) = (&condition[..condition.len() - bound.len()], bound.trim());
            let bare = version.split_once(':').filter(|_| !bound.contains(':'));
            let version = bare.map_or(version, |(_, bare)| bare);
            let order = match Wildcard::new(bound).matches(version) {
                true => Ordering::Equal,
                false => self.compare(version, bound),
            };
            match operator {
                "" | "=" | "==" => order.is_eq(),
                "!=" => order.is_ne(),
                ">=" => order.is_ge(),
                "<=" => order.is_le(),
                ">" | ">>" => order.is_gt(),
                "<" | "<<" => order.is_lt(),
                _ => false,
            }
        })
    }
}

/// Of any length.
fn numbers(a: &str, b: &str) -> Ordering {
    let [a, b] = [a, b].map(|digits| digits.trim_start_matches('0'));
    a.len().cmp(&b.len()).then(a.cmp(b))
}

fn take<'a>(text: &mut &'a str, is_wanted: impl Fn(char) -> bool) -> &'a str {
    let (taken, rest) = text.split_at(text.find(|c| !is_wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}

/// Takes turns between what is no digit and what is. `~` comes before the end, and letters before
/// other marks.
fn dpkg_part(a: &str, b: &str) -> Ordering {
    let (mut a, mut b) = (a, b);
    let weights = |text: &str| {
        let weight = |c: char| match c {
            '~' => -1,
            _ if c.is_ascii_alphabetic() => c as i32,
            _ => c as i32 + 256,
        };
        Vec::from_iter(text.chars().map(weight).chain([0]))
    };
    while !a.is_empty() || !b.is_empty() {
        let [marks_a, marks_b] =
            [&mut a, &mut b].map(|text| weights(take(text, |c| !c.is_ascii_digit())));
        let [digits_a, digits_b] = [&mut a, &mut b].map(|text| take(text, |c| c.is_ascii_digit()));
        let order = marks_a.cmp(&marks_b).then(numbers(digits_a, digits_b));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Compares runs of digits and of letters. Other marks only part them, except `~` and `^`.
fn rpm_part(mut a: &str, mut b: &str) -> Ordering {
    fn next<'a>(text: &mut &'a str) -> (u8, &'a str) {
        take(text, |c| !c.is_ascii_alphanumeric() && c != '~' && c != '^');
        match text.chars().next() {
            Some(mark @ ('~' | '^')) => {
                *text = &text[1..];
                (if mark == '~' { 0 } else { 2 }, "")
            }
            None => (1, ""),
            Some('0'..='9') => (4, take(text, |c| c.is_ascii_digit())),
            Some(_) => (3, take(text, |c| c.is_ascii_alphabetic())),
        }
    }
    loop {
        let order = match (next(&mut a), next(&mut b)) {
            ((1, _), (1, _)) => return Ordering::Equal,
            ((4, a), (4, b)) => numbers(a, b),
            (a, b) => a.cmp(&b),
        };
        if order.is_ne() {
            return order;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_in_the_order_of_dpkg_and_of_rpm() {
        let rising = [
            (
                Kind::Apt,
                "1.0~~ 1.0~rc1 1.0 1.0-1 1.0-1+b1 1.0a 1.0+dfsg 1.9 1.10 1:0.1",
            ),
            (
                Kind::Dnf,
                "1.0~rc1-1 1.0-1 1.0-1.el9 1.0-2 1.0^git1-1 1.0a-1 1.0.1-1 1.10-1 1:0.1-1",
            ),
        ];
        for (kind, versions) in rising {
            let versions: Vec<_> = versions.split(' ').collect();
            for (place, a) in versions.iter().enumerate() {
                for (other, b) in versions.iter().enumerate() {
                    assert_eq!(kind.compare(a, b), place.cmp(&other), "{a} {b}");
                }
            }
        }
    }

    #[test]
    fn a_state_may_ask_for_a_range_or_a_glob() {
        for (wanted, holds) in [
            ("1.10-2", true),
            ("1.1*", true),
            (">=1.9, <2", true),
            ("2:1.10-2", false),
            ("1.1", false),
            ("!=1.10-2", false),
        ] {
            assert_eq!(Kind::Apt.satisfies("1:1.10-2", wanted), holds, "{wanted}");
        }
        assert!(Kind::Dnf.satisfies("1.10-2.el9", "1.10"));
    }
}
