//! What the package manager says. Each question is asked once, until a state changes something.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use brine_protocol::{Map, Value};
use brine_render::to_json;
use serde_json::json;

use crate::arguments::Parameter;
use crate::function::wait;
use crate::pkg::{Kind, Name, Offer, Packages, System};
use crate::reply::Answer;
use crate::states::Step;

/// The chore of fetching the lists of packages.
const REFRESH: &str = "pkg.refresh";

/// A package, and what its version must be.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) name: Name,
    pub(super) version: Option<String>,
}

impl Request {
    pub(super) fn new(name: &str, version: Option<String>) -> Option<Self> {
        let version = version.filter(|version| !version.is_empty());
        Some(Self {
            name: Name::from_value(name.into())?,
            version,
        })
    }

    pub(super) fn wants_latest(&self) -> bool {
        self.version.as_deref() == Some("latest")
    }

    pub(super) fn accepts(&self, kind: Kind, version: &str) -> bool {
        self.version
            .as_ref()
            .is_none_or(|wanted| kind.satisfies(version, wanted))
    }
}

impl Parameter for Request {
    const EXPECTED: &'static str = "a list of package names, each alone or as `name: version`";

    fn from_value(value: Value) -> Option<Self> {
        match value {
            Value::Object(pair) if pair.len() == 1 => {
                let (name, version) = pair.into_iter().next()?;
                Self::new(&name, Option::from_value(version)?)
            }
            name => Self::new(&String::from_value(name)?, None),
        }
    }
}

pub(super) struct Installed(pub(super) Packages);

/// The packages of which only config files are left.
pub(super) struct Remains(pub(super) Packages);

struct Offers(BTreeMap<String, Offer>);

struct Held(BTreeSet<String>);

pub(super) struct Facts<'a> {
    pub(super) step: &'a Step,
    pub(super) system: System<'a>,
}

impl<'a> Facts<'a> {
    pub(super) fn new(step: &'a Step) -> Answer<Self> {
        Ok(Self {
            step,
            system: wait(System::find(step))?,
        })
    }

    /// The lists of packages name only a foreign architecture.
    pub(super) fn without_native_architecture(&self, mut request: Request) -> Request {
        let grains = self.step.context.grains.current();
        let native = grains
            .get("osarch")
            .and_then(Value::as_str)
            .unwrap_or_default();
        if let Some(name) = request
            .name
            .0
            .strip_suffix(&format!("{}{native}", self.system.pick(':', '.')))
        {
            request.name.0 = name.to_owned();
        }
        request
    }

    pub(super) fn installed(&self) -> Answer<Arc<Installed>> {
        self.step
            .remember(|| wait(self.system.installed()).map(Installed))
    }

    pub(super) fn remains(&self) -> Answer<Arc<Remains>> {
        self.step.remember(|| match self.system.kind {
            Kind::Apt => wait(self.system.dpkg(&["config-files"])).map(Remains),
            Kind::Dnf => Ok(Remains(Packages::new())),
        })
    }

    /// Fetches the lists unless that is forbidden or was done in this run.
    pub(super) fn refresh(&self, is_wanted: Option<bool>) -> Answer<()> {
        if is_wanted == Some(false) || self.step.is_test() || self.step.mark(REFRESH, true) {
            return Ok(());
        }
        self.step.forget_one::<Offers>();
        let refreshed = self.step.call("pkg.refresh_db", json!({}));
        refreshed
            .map(drop)
            .inspect_err(|_| _ = self.step.mark(REFRESH, false))
    }

    /// Without a repository, it asks for the packages of every state of the run at once.
    fn offers(&self, requests: &[Request], repository: Option<&Name>) -> Answer<Arc<Offers>> {
        let ask = |names: Vec<Name>| wait(self.system.offers(&names, repository)).map(Offers);
        if repository.is_some() {
            return ask(requests
                .iter()
                .map(|request| request.name.clone())
                .collect())
            .map(Arc::new);
        }
        self.step.remember(|| {
            let named = self
                .step
                .siblings()
                .flat_map(|state| match state.argument("pkgs") {
                    Some(listed) => Vec::from_value(to_json(listed)).unwrap_or_default(),
                    None => Vec::from_iter(Request::new(&state.name, None)),
                });
            ask(named
                .map(|request| self.without_native_architecture(request).name)
                .collect())
        })
    }

    /// The requests that no installed package meets.
    pub(super) fn unmet(
        &self,
        requests: &[Request],
        repository: Option<&Name>,
    ) -> Answer<Vec<Request>> {
        let (installed, kind) = (self.installed()?, self.system.kind);
        let offers = requests
            .iter()
            .any(Request::wants_latest)
            .then(|| self.offers(requests, repository))
            .transpose()?;
        let is_met = |request: &&Request| {
            let newest = offers
                .as_ref()
                .and_then(|offers| offers.0.get(&request.name.0)?.candidate.as_ref());
            installed
                .0
                .get(&request.name.0)
                .into_iter()
                .flatten()
                .any(|version| match request.wants_latest() {
                    true => newest.is_none_or(|newest| kind.compare(version, newest).is_ge()),
                    false => request.accepts(kind, version),
                })
        };
        Ok(requests
            .iter()
            .filter(|request| !is_met(request))
            .cloned()
            .collect())
    }

    /// The version to install for each, if the repositories have one.
    pub(super) fn choose(
        &self,
        requests: &[Request],
        repository: Option<&Name>,
    ) -> Answer<BTreeMap<String, Option<String>>> {
        let is_needed =
            self.step.is_test() || requests.iter().any(|request| request.version.is_some());
        let offers = is_needed
            .then(|| self.offers(requests, repository))
            .transpose()?;
        let kind = self.system.kind;
        let choose = |request: &Request| {
            let offer = offers.as_ref()?.0.get(&request.name.0)?;
            let candidate = offer
                .candidate
                .iter()
                .find(|version| request.wants_latest() || request.accepts(kind, version));
            let others = offer
                .versions
                .iter()
                .filter(|version| !request.wants_latest() && request.accepts(kind, version));
            candidate
                .or(others.max_by(|a, b| kind.compare(a, b)))
                .cloned()
        };
        Ok(requests
            .iter()
            .map(|request| (request.name.0.clone(), choose(request)))
            .collect())
    }

    /// The changes that installing these versions would make.
    pub(super) fn foresee(
        &self,
        versions: impl IntoIterator<Item = (String, String)>,
    ) -> Answer<Map<String, Value>> {
        let installed = self.installed()?;
        let change = |(name, new): (String, String)| {
            let old = installed
                .0
                .get(&name)
                .map(|versions| versions.join(","))
                .unwrap_or_default();
            (name, json!({"old": old, "new": new}))
        };
        Ok(versions.into_iter().map(change).collect())
    }

    /// Holds or releases packages, unless this is a dry run. Gives the changes.
    pub(super) fn set_held(&self, requests: &[Request], hold: bool) -> Answer<Map<String, Value>> {
        let mut changes = Map::new();
        for Request { name, .. } in requests {
            let held = self.step.remember(|| wait(self.system.held()).map(Held))?;
            if held.0.contains(&name.0) == hold {
                continue;
            } else if !self.step.is_test() {
                self.step.call(
                    if hold { "pkg.hold" } else { "pkg.unhold" },
                    json!({"name": name.0}),
                )?;
                self.step.forget();
            }
            let [old, new] = if hold {
                ["install", "hold"]
            } else {
                ["hold", "install"]
            };
            changes.insert(name.0.clone(), json!({"old": old, "new": new}));
        }
        Ok(changes)
    }
}
