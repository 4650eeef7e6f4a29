//! One grant of functions on minions.

use brine_jobs::Matcher;
use brine_protocol::access::Arguments;
use brine_protocol::roster::Listing;
use brine_protocol::{Call, FleetPath, Value};
use regex::Regex;

/// A regular expression that must match a whole text.
#[derive(Debug)]
pub(crate) struct Whole(Regex);

impl Whole {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        // The expression is compiled alone first, since `a)|(b` would break out of the anchors.
        let compiled = Regex::new(text).and_then(|_| Regex::new(&format!(r"\A(?:{text})\z")));
        compiled.map(Self).map_err(|_| {
            format!("{text:?} is not a valid regular expression; `.*` matches anything")
        })
    }

    /// `sys.*` is how everyone grants the manual. As an expression it would match `system.reboot` too.
    pub(crate) fn of_function(text: &str) -> Result<Self, String> {
        Self::new(if text == "sys.*" { r"sys\..*" } else { text })
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

#[derive(Debug)]
pub(crate) struct Rule {
    /// `None` for every minion.
    pub(crate) target: Option<Matcher>,
    pub(crate) function: Whole,
    pub(crate) limits: Option<Limits>,
}

impl Rule {
    /// For the call of one function.
    pub(crate) fn allows(&self, call: &Call) -> bool {
        self.function.matches(&call.function)
            && self.limits.as_ref().is_none_or(|limits| limits.allow(call))
    }

    pub(crate) fn needs_grains(&self) -> bool {
        self.target.as_ref().is_some_and(Matcher::needs_grains)
    }

    /// A target that needs grains covers no minion whose grains are unknown. Otherwise
    /// `not G@role:db` would cover a database host that has not reported yet.
    pub(crate) fn covers(&self, minion: &FleetPath, listing: Option<&Listing>) -> bool {
        let grains = match listing {
            Some(Listing::Minion { grains, .. }) => grains.as_ref(),
            _ => None,
        };
        (grains.is_some() || !self.needs_grains())
            && (self.target.as_ref()).is_none_or(|target| target.matches(minion, grains))
    }
}

#[derive(Debug)]
pub(crate) struct Limits {
    args: Vec<Option<Whole>>,
    kwargs: Vec<(String, Option<Whole>)>,
}

impl Limits {
    pub(crate) fn new(Arguments { args, kwargs }: &Arguments) -> Result<Self, String> {
        let compile = |text: &Option<String>| text.as_deref().map(Whole::new).transpose();
        Ok(Self {
            args: args.iter().map(compile).collect::<Result<_, _>>()?,
            kwargs: (kwargs.iter())
                .map(|(name, text)| Ok((name.clone(), compile(text)?)))
                .collect::<Result<_, String>>()?,
        })
    }

    /// An argument that is not listed is refused: `shell=` or `env=` would undo a limit on a command.
    fn allow(&self, call: &Call) -> bool {
        let is_listed = |name| self.kwargs.iter().any(|(listed, _)| listed == name);
        call.args.len() <= self.args.len()
            && call.kwargs.keys().all(is_listed)
            && (self.args.iter().enumerate()).all(|(at, limit)| fits(limit, call.args.get(at)))
            && (self.kwargs.iter()).all(|(name, limit)| fits(limit, call.kwargs.get(name)))
    }
}

fn fits(limit: &Option<Whole>, value: Option<&Value>) -> bool {
    limit.as_ref().is_none_or(|limit| match value {
        Some(Value::String(text)) => limit.matches(text),
        Some(Value::Number(number)) => limit.matches(&number.to_string()),
        Some(Value::Bool(true)) => limit.matches("True") || limit.matches("true"),
        Some(Value::Bool(false)) => limit.matches("False") || limit.matches("false"),
        // A list or a map matches no pattern: a function reads its parts, which a pattern cannot check.
        Some(Value::Null | Value::Array(_) | Value::Object(_)) | None => false,
    })
}
