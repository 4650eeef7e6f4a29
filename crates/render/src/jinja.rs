//! Jinja with Salt's additions, on minijinja.

mod arguments;
mod filters;
mod functions;
pub(crate) mod guard;
mod methods;
mod predicates;
mod rewrite;
mod salt;
mod strings;
mod syntax;
mod tokens;
mod uses;

use std::borrow::Cow;
use std::error::Error as _;
use std::sync::Arc;
use std::{io, iter};

use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};

pub use self::arguments::Arguments;
pub use self::guard::{Guard, KEYWORD};
use self::rewrite::Role;
use self::salt::Salt;
pub use self::salt::{Host, Isolated};
pub use self::syntax::Syntax;
pub use self::uses::{Use, uses};
use crate::error::refuse;
use crate::{Data, Dict, Error, Place, dict, python};

/// The most that one template may write.
pub const MAX_TEXT_BYTES: usize = 64 << 20;

/// The most work that one template may do with its imports. A step is one instruction, or about 64
/// bytes that it handles.
const MAX_STEPS: u64 = 50_000_000;

/// Ends the name of a template that is imported without context. No path holds it.
const ALONE: char = '\0';

/// Gives the text of a template by its path in the tree, or `None` if there is none.
pub type Loader = Arc<dyn Fn(&str) -> Result<Option<String>, String> + Send + Sync>;

/// Renders the templates of one tree. Each that is imported is compiled once.
pub struct Jinja {
    environment: Environment<'static>,
    syntax: Syntax,
    loader: Loader,
}

impl Jinja {
    pub fn new(syntax: Syntax, loader: Loader) -> Result<Self, Error> {
        let config = syntax.config()?;
        let mut environment = environment();
        environment.set_syntax(config.clone());
        if let Some(guard) = syntax.guard {
            guard.set_up(&mut environment, filters::all());
        }
        if syntax.allows_undefined {
            environment.set_undefined_behavior(UndefinedBehavior::Lenient);
        }
        let load = loader.clone();
        environment.set_loader(move |name| {
            let (path, role) = match name.strip_suffix(ALONE) {
                Some(path) => (path, Role::Alone { path }),
                None => (name, Role::InContext),
            };
            let text = load(path).map_err(refuse)?;
            let text = text
                .as_ref()
                .map(|text| text.trim_start_matches('\u{feff}'));
            Ok(text.map(|text| rewrite::rewrite(text, role, &config)))
        });
        Ok(Self {
            environment,
            syntax,
            loader,
        })
    }

    pub(crate) fn guard(&self) -> Option<Guard> {
        self.syntax.guard
    }

    /// Renders a template that has no variables, imports nothing and calls no function.
    pub fn render_alone(file: &str, text: &str) -> Result<String, Error> {
        let host: Arc<dyn Host> = Arc::new(Isolated);
        Self::new(Syntax::default(), Arc::new(|_| Ok(None)))?.render(&host, file, text, &().into())
    }

    /// `file` is the template's path in the tree, and `variables` a mapping.
    pub fn render(
        &self,
        host: &Arc<dyn Host>,
        file: &str,
        text: &str,
        variables: &Data,
    ) -> Result<String, Error> {
        if let Some((syntax, rest)) = self.syntax.with_header_of(text) {
            return Self::new(syntax, self.loader.clone())?.run(host, file, &rest, variables);
        }
        self.run(host, file, text, variables)
    }

    fn run(
        &self,
        host: &Arc<dyn Host>,
        file: &str,
        text: &str,
        variables: &Data,
    ) -> Result<String, Error> {
        let salt = Arc::new(Salt::new(host.clone()));
        let functions = Data::from_dyn_object(salt.clone());
        let given = Dict::of(variables).map(Dict::entries).unwrap_or_default();
        let globals: Vec<_> = iter::once(("salt".into(), functions.clone()))
            .chain(given)
            .collect();
        let hidden = [
            (salt::VARIABLE.into(), functions),
            (rewrite::GLOBALS.into(), dict(globals.clone())),
        ];
        let context = dict(globals.into_iter().chain(hidden));

        let source = rewrite::rewrite(text, Role::InContext, self.environment.syntax());
        let mut output = Bounded::default();
        let rendered = (self.environment)
            .template_from_named_str(file, &source)
            .and_then(|template| template.render_captured_to(context, &mut output).map(drop));
        rendered.map_err(|error| self.explain(&error, file, text, &salt))?;
        let mut output = String::from_utf8(output.0).map_err(Error::new)?;
        // Jinja drops the last line break of a template, and Salt puts it back.
        if text.ends_with('\n') {
            output.push('\n');
        }
        Ok(output)
    }

    fn explain(&self, outer: &minijinja::Error, file: &str, text: &str, salt: &Salt) -> Error {
        let chain = iter::successors(Some(outer), |error| (*error).source()?.downcast_ref());
        let mut chain: Vec<&minijinja::Error> = chain.collect();
        chain.reverse();
        let place = |error: &&minijinja::Error| {
            let name = error.name()?.trim_end_matches(ALONE);
            let imported = (name != file).then(|| (self.loader)(name).ok().flatten());
            let text = imported.map_or(text.into(), |text| Cow::from(text.unwrap_or_default()));
            Some(Place::new(name, &text, error.line()?))
        };
        let places: Vec<_> = chain.iter().filter_map(place).collect();
        let inner = chain[0];
        let lacking = places.first().and_then(|at| salt.lacking(&at.source));
        let cause = match (lacking, inner.kind(), inner.detail()) {
            (Some(lacking), ..) => lacking,
            (_, ErrorKind::OutOfFuel, _) => format!("the template takes over {MAX_STEPS} steps"),
            (_, ErrorKind::WriteFailure, _) => {
                format!("the template writes over {} MiB", MAX_TEXT_BYTES >> 20)
            }
            (_, ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
            (_, kind, Some(detail)) => format!("{kind}: {}", detail.replace("\\0", "")),
            (_, kind, None) => kind.to_string(),
        };
        Error { cause, places }
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_reload(false);
    // Only then does an error name the variable that is undefined.
    environment.set_debug(true);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_path_join_callback(|name, parent| join(name, parent).into());
    environment.set_unknown_method_callback(methods::call);
    environment.set_formatter(
        |out, state, value| match (state.auto_escape(), value.as_str()) {
            (AutoEscape::None, Some(text)) => Ok(out.write_str(text)?),
            (AutoEscape::None, None) => Ok(out.write_str(&python::printed(value))?),
            _ => minijinja::escape_formatter(out, state, value),
        },
    );
    minijinja_contrib::add_to_environment(&mut environment);
    filters::add(&mut environment);
    functions::add(&mut environment);
    predicates::add(&mut environment);
    environment
}

/// A name that starts with `./` or `../` is relative to the template that asks for it.
fn join(name: &str, parent: &str) -> String {
    let mut parts = Vec::new();
    if name.starts_with("./") || name.starts_with("../") {
        parts.extend(parent.split('/'));
        parts.pop();
    }
    for part in name.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => _ = parts.pop(),
            part => parts.push(part),
        }
    }
    parts.join("/")
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_TEXT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
