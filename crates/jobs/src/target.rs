//! Which minions a target means.

mod compound;
mod grain;
mod index;
mod pattern;

use std::cell::{Cell, LazyCell};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use brine_protocol::operator::TargetFault;
use brine_protocol::roster::{BranchListing, Grains, Listing};
use brine_protocol::{FleetPath, Map, Target, TargetKind, Value};
use brine_protocol::{Matched, TargetRef};
use ipnet::IpNet;

use self::grain::GrainTest;
pub use self::index::RosterIndex;
pub use self::pattern::Glob;
use self::pattern::{Budget, Pattern};

const ADDRESS_GRAINS: [&str; 2] = ["ipv4", "ipv6"];

/// Each nodegroup's expression, as words.
pub type Nodegroups = BTreeMap<String, Vec<String>>;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}, at character {} of {:?}", self.offset + 1, self.expression)]
pub struct TargetError {
    expression: String,
    /// In characters.
    offset: usize,
    cause: String,
}

impl TargetError {
    fn new(expression: &str, offset: usize, cause: impl ToString) -> Self {
        Self {
            expression: expression.chars().take(Glob::MAX_BYTES).collect(),
            offset,
            cause: cause.to_string(),
        }
    }

    /// Turns an error in a part of the expression, which starts at `start`, into one in the whole.
    fn within(self, whole: &str, start: usize) -> Self {
        Self::new(whole, start + self.offset, self.cause)
    }
}

impl From<TargetError> for TargetFault {
    fn from(
        TargetError {
            expression,
            offset,
            cause,
        }: TargetError,
    ) -> Self {
        Self {
            cause,
            expression,
            offset,
        }
    }
}

#[derive(Debug)]
enum Test {
    /// With a slash in it, a pattern is for the whole path, and otherwise for the id.
    Id(Pattern),
    Path(Pattern),
    List(List),
    Grain(GrainTest),
    Pillar(GrainTest),
    Subnet(IpNet),
    Not(Box<Test>),
    All(Vec<Test>),
    Any(Vec<Test>),
}

#[derive(Debug, Default)]
struct List {
    ids: HashSet<FleetPath>,
    paths: HashSet<FleetPath>,
}

type LazyGrains<'a> = LazyCell<Map<String, Value>, &'a dyn Fn() -> Map<String, Value>>;

/// A minion's pillar if that is known, and whether a test has needed it in vain.
struct PillarView<'a> {
    known: Option<&'a Map<String, Value>>,
    was_missed: Cell<bool>,
}

impl<'a> PillarView<'a> {
    fn of(known: Option<&'a Map<String, Value>>) -> Self {
        Self {
            known,
            was_missed: false.into(),
        }
    }
}

impl Test {
    fn of_pillar(
        text: &str,
        delimiter: &str,
        is_regex: bool,
        budget: &Budget,
    ) -> Result<Self, TargetError> {
        let pattern = |value: &str| match is_regex {
            true => Pattern::regex_of_any_case(value, budget),
            false => Pattern::glob_of_any_case(value, budget),
        };
        GrainTest::new(text, delimiter, pattern).map(Self::Pillar)
    }

    fn new(
        kind: TargetKind,
        text: &str,
        delimiter: &str,
        budget: &Budget,
    ) -> Result<Self, TargetError> {
        let name = |pattern: fn(&str, &Budget) -> Result<Pattern, TargetError>| match text
            .strip_prefix('/')
        {
            Some(path) => pattern(path, budget)
                .map(Self::Path)
                .map_err(|error| error.within(text, 1)),
            None if text.contains('/') => pattern(text, budget).map(Self::Path),
            None => pattern(text, budget).map(Self::Id),
        };
        match kind {
            TargetKind::Glob | TargetKind::Nodegroup | TargetKind::Compound => name(Pattern::glob),
            TargetKind::Pcre => name(Pattern::regex),
            TargetKind::List => List::new(text).map(Self::List),
            TargetKind::Grain => GrainTest::new(text, delimiter, |value| {
                Pattern::glob_of_any_case(value, budget)
            })
            .map(Self::Grain),
            TargetKind::GrainPcre => GrainTest::new(text, delimiter, |value| {
                Pattern::regex_of_any_case(value, budget)
            })
            .map(Self::Grain),
            TargetKind::Ipcidr => subnet(text).map(Self::Subnet).ok_or_else(|| {
                TargetError::new(
                    text,
                    0,
                    "expected an IP address or a subnet, such as 10.0.0.0/8",
                )
            }),
        }
    }

    fn holds(&self, path: &FleetPath, grains: &LazyGrains<'_>, pillar: &PillarView<'_>) -> bool {
        match self {
            Self::Id(pattern) => pattern.matches(path.name()),
            Self::Path(pattern) => pattern.matches(path.as_str()),
            Self::List(list) => list.ids.contains(path.name()) || list.paths.contains(path),
            Self::Grain(test) if test.is_built_in() => test.holds(&grain::built_in(path)),
            Self::Grain(test) => test.holds(grains),
            Self::Pillar(test) => {
                pillar.was_missed.set(pillar.known.is_none());
                pillar.known.is_some_and(|known| test.holds(known))
            }
            Self::Subnet(subnet) => {
                let addresses = ADDRESS_GRAINS
                    .iter()
                    .filter_map(|name| grains.get(*name)?.as_array())
                    .flatten();
                addresses
                    .filter_map(|address| address.as_str()?.parse::<IpAddr>().ok())
                    .any(|address| subnet.contains(&address))
            }
            Self::Not(test) => !test.holds(path, grains, pillar),
            Self::All(tests) => tests.iter().all(|test| test.holds(path, grains, pillar)),
            Self::Any(tests) => tests.iter().any(|test| test.holds(path, grains, pillar)),
        }
    }

    /// Whether it holds for the minions of a branch of which nothing is known, if that can be told.
    /// An exact id counts as not being in that branch. Otherwise one such branch would fail every job.
    fn holds_in(&self, branch: &FleetPath) -> Option<bool> {
        let settled_by = |tests: &[Self], decisive: bool| {
            let each: Vec<_> = tests.iter().map(|test| test.holds_in(branch)).collect();
            if each.contains(&Some(decisive)) {
                Some(decisive)
            } else {
                (!each.contains(&None)).then_some(!decisive)
            }
        };
        match self {
            Self::List(_) => Some(false),
            Self::Id(pattern) => pattern.is_literal().then_some(false),
            Self::Path(pattern) => {
                (pattern.is_literal() || !pattern.may_start_with(branch.as_str())).then_some(false)
            }
            Self::Grain(test) => test.holds_in(branch),
            Self::Subnet(_) | Self::Pillar(_) => None,
            Self::Not(test) => test.holds_in(branch).map(|holds| !holds),
            Self::All(tests) => settled_by(tests, false),
            Self::Any(tests) => settled_by(tests, true),
        }
    }

    fn needs_pillar(&self) -> bool {
        match self {
            Self::Id(_) | Self::Path(_) | Self::List(_) | Self::Grain(_) | Self::Subnet(_) => false,
            Self::Pillar(_) => true,
            Self::Not(test) => test.needs_pillar(),
            Self::All(tests) | Self::Any(tests) => tests.iter().any(Self::needs_pillar),
        }
    }

    /// See [`GrainTest::names`].
    fn grain_names(&self) -> Vec<&str> {
        match self {
            Self::Id(_) | Self::Path(_) | Self::List(_) | Self::Pillar(_) => Vec::new(),
            Self::Grain(test) => test.names().collect(),
            Self::Subnet(_) => ADDRESS_GRAINS.to_vec(),
            Self::Not(test) => test.grain_names(),
            Self::All(tests) | Self::Any(tests) => {
                tests.iter().flat_map(Self::grain_names).collect()
            }
        }
    }

    fn needs_grains(&self) -> bool {
        match self {
            Self::Id(_) | Self::Path(_) | Self::List(_) => false,
            Self::Grain(test) => !test.is_built_in(),
            Self::Subnet(_) | Self::Pillar(_) => true,
            Self::Not(test) => test.needs_grains(),
            Self::All(tests) | Self::Any(tests) => tests.iter().any(Self::needs_grains),
        }
    }
}

/// Reads an address, `10.0.0.0/8` or `10.0.0.0/255.0.0.0`.
fn subnet(text: &str) -> Option<IpNet> {
    let Some((address, mask)) = text.split_once('/') else {
        return text.parse::<IpAddr>().ok().map(IpNet::from);
    };
    let with_netmask = || {
        IpNet::with_netmask(address.parse().ok()?, IpAddr::V4(mask.parse().ok()?))
            .ok()
            .filter(|net| net.addr().is_ipv4())
    };
    text.parse().ok().or_else(with_netmask)
}

impl List {
    fn new(text: &str) -> Result<Self, TargetError> {
        let mut list = Self::default();
        for entry in Target::entries(text) {
            let path: FleetPath =
                entry
                    .strip_prefix('/')
                    .unwrap_or(entry)
                    .parse()
                    .map_err(|error| {
                        TargetError::new(entry, 0, format!("a list takes exact ids: {error}"))
                    })?;
            if path.is_branch() {
                return Err(TargetError::new(
                    entry,
                    0,
                    "a branch is never a target; write BRANCH/* as a glob for its minions",
                ));
            }
            if entry.contains('/') {
                &mut list.paths
            } else {
                &mut list.ids
            }
            .insert(path);
        }
        if list.ids.is_empty() && list.paths.is_empty() {
            return Err(TargetError::new(text, 0, "a list needs at least one id"));
        }
        Ok(list)
    }

    fn missing_from(&self, found: &[TargetRef]) -> Vec<FleetPath> {
        let (ids, paths): (HashSet<_>, HashSet<_>) = found
            .iter()
            .map(|target| (target.path.name(), target.path.as_str()))
            .unzip();
        let ids = self.ids.iter().filter(|id| !ids.contains(id.as_str()));
        ids.chain(
            self.paths
                .iter()
                .filter(|path| !paths.contains(path.as_str())),
        )
        .cloned()
        .collect()
    }
}

/// The value of a grain such as `rack` or `location:row`, as text. The grain `branch` is known of every minion.
pub fn group_of(minion: &FleetPath, grains: Option<&Grains>, grain: &str) -> Option<String> {
    let mut all = grains.map(Grains::decode).unwrap_or_default();
    all.extend(grain::built_in(minion));
    let all = Value::from(all);
    match grain
        .split(':')
        .try_fold(&all, |value, name| value.get(name))?
    {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// What a minion knows of itself, for the targets of top files.
pub struct Own<'a> {
    pub id: &'a FleetPath,
    pub grains: &'a Map<String, Value>,
    pub pillar: &'a Map<String, Value>,
    pub nodegroups: &'a Nodegroups,
}

impl Own<'_> {
    /// `kind` is the value of `match` in a top file.
    pub fn is_meant(&self, kind: &str, text: &str, delimiter: &str) -> Result<bool, TargetError> {
        let simple = |kind| Test::new(kind, text, delimiter, &Budget::default());
        let compound = |text: &str| compound::parse(text, ":", self.nodegroups, true);
        let test = match kind {
            "glob" => simple(TargetKind::Glob),
            "pcre" => simple(TargetKind::Pcre),
            "list" => simple(TargetKind::List),
            "grain" => simple(TargetKind::Grain),
            "grain_pcre" => simple(TargetKind::GrainPcre),
            "ipcidr" => simple(TargetKind::Ipcidr),
            "compound" => compound(text),
            "nodegroup" => compound(&format!("N@{text}")),
            "pillar" | "pillar_pcre" => {
                Test::of_pillar(text, delimiter, kind == "pillar_pcre", &Budget::default())
            }
            _ => Err(TargetError::new(kind, 0, "there is no such kind of target")),
        }?;
        let grains = || self.grains.clone();
        Ok(test.holds(
            self.id,
            &LazyCell::new(&grains),
            &PillarView::of(Some(self.pillar)),
        ))
    }
}

/// A target that is well formed.
#[derive(Debug)]
pub struct Matcher {
    test: Test,
    /// Only these of each minion's grains are decoded.
    grain_names: BTreeSet<String>,
}

impl Matcher {
    /// It refuses a target that rests on pillar.
    pub fn new(target: &Target, nodegroups: &Nodegroups) -> Result<Self, TargetError> {
        Self::read(target, nodegroups, false)
    }

    /// See [`Self::decide`].
    pub fn with_pillar(target: &Target, nodegroups: &Nodegroups) -> Result<Self, TargetError> {
        Self::read(target, nodegroups, true)
    }

    fn read(
        target: &Target,
        nodegroups: &Nodegroups,
        takes_pillar: bool,
    ) -> Result<Self, TargetError> {
        let Target {
            kind,
            expression,
            delimiter,
        } = target;
        match kind {
            TargetKind::Compound => {
                compound::parse(expression, delimiter, nodegroups, takes_pillar)
            }
            TargetKind::Nodegroup => {
                compound::nodegroup(expression, delimiter, nodegroups, takes_pillar)
            }
            _ => Test::new(*kind, expression, delimiter, &Budget::default()),
        }
        .map(|test| Self {
            grain_names: test.grain_names().into_iter().map(str::to_owned).collect(),
            test,
        })
    }

    /// Whether it rests on what minions report of themselves.
    pub fn needs_grains(&self) -> bool {
        self.test.needs_grains()
    }

    pub fn matches(&self, minion: &FleetPath, grains: Option<&Grains>) -> bool {
        self.decide(minion, grains, None) == Some(true)
    }

    pub fn needs_pillar(&self) -> bool {
        self.test.needs_pillar()
    }

    /// `None` if it cannot tell without the minion's pillar.
    pub fn decide(
        &self,
        minion: &FleetPath,
        grains: Option<&Grains>,
        pillar: Option<&Map<String, Value>>,
    ) -> Option<bool> {
        let takes_all = self.grain_names.contains("*");
        let is_wanted = |name: &str| takes_all || self.grain_names.contains(name);
        let (decode, pillar) = (
            || {
                grains
                    .map(|grains| grains.decode_some(is_wanted))
                    .unwrap_or_default()
            },
            PillarView::of(pillar),
        );
        let holds = self.test.holds(minion, &LazyCell::new(&decode), &pillar);
        (!pillar.was_missed.get()).then_some(holds)
    }

    pub fn resolve(&self, roster: &[(FleetPath, Listing)]) -> Matched {
        self.resolve_with(roster, &HashSet::new())
    }

    /// `by_pillar` holds the minions that are meant, of those for which that took their pillar.
    pub fn resolve_with(
        &self,
        roster: &[(FleetPath, Listing)],
        by_pillar: &HashSet<FleetPath>,
    ) -> Matched {
        let mut matched = Matched::default();
        for (path, listing) in roster {
            match listing {
                Listing::Minion { since, grains, .. } => {
                    if by_pillar.contains(path) || self.matches(path, grains.as_ref()) {
                        matched.targets.push((path.clone(), *since).into());
                    }
                }
                Listing::Branch(BranchListing::Unheard)
                    if self.test.holds_in(path) != Some(false) =>
                {
                    matched.unknown.push(path.clone())
                }
                Listing::Branch(_) => {}
            }
        }
        if let Test::List(list) = &self.test {
            matched.unknown = list.missing_from(&matched.targets);
        }
        matched.targets.sort();
        matched.unknown.sort();
        matched.unknown.dedup();
        matched.shared_ids = Self::shared_ids(&matched.targets, roster);
        // A listed path that was not found is shown in full, so any target with the same id must be too.
        matched.shared_ids.extend(
            matched
                .unknown
                .iter()
                .filter(|path| !path.is_branch())
                .map(|path| path.name().to_owned()),
        );
        matched.shared_ids.sort();
        matched.shared_ids.dedup();
        matched
    }

    /// The ids of `targets` that stand more than once on the roster.
    pub fn shared_ids(targets: &[TargetRef], roster: &[(FleetPath, Listing)]) -> Vec<String> {
        let lower = targets.iter().filter(|target| !target.path.is_local());
        let mut counts: HashMap<_, _> = lower.map(|target| (target.path.name(), 0)).collect();
        for (path, _) in roster.iter().filter(|(path, _)| !path.is_branch()) {
            counts.entry(path.name()).and_modify(|count| *count += 1);
        }
        // A target that is not on the roster any more may share its id with one that is.
        let mut seen = HashSet::new();
        let repeated = targets
            .iter()
            .map(|target| target.path.name())
            .filter(|id| !seen.insert(*id));
        let mut shared: Vec<_> = counts
            .into_iter()
            .filter(|(_, count)| *count > 1)
            .map(|(id, _)| id)
            .chain(repeated)
            .map(str::to_owned)
            .collect();
        shared.sort();
        shared.dedup();
        shared
    }
}

#[cfg(test)]
mod tests;
