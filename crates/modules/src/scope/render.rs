//! Renders templates and SLS files in a scope.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::thread;

use brine_os::log::Chain;
use brine_protocol::{Call, Value};
use brine_render::{Data, Error, Host, Jinja, Pipeline, Syntax, dict, from_json, to_json};
use brine_states::{Tree, path_variables};
use tokio::runtime::Handle;

use super::pillar::HIDDEN;
use super::{Files, Scoped};
use crate::arguments::Parameter;
use crate::reply::{Answer, Failure, lacking};

/// How deeply templates and state runs may call each other through functions.
const MAX_DEPTH: usize = 16;

/// Enough for the deepest templates at that depth. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;

thread_local!(static HAS_LARGE_STACK: Cell<bool> = const { Cell::new(false) });

pub(crate) type Variables = Vec<(Data, Data)>;

/// The value of a `template` argument. Jinja is the only engine.
#[derive(Clone, Copy)]
pub(crate) struct Engine;

impl Parameter for Engine {
    const EXPECTED: &'static str = "jinja, which is the only template engine that Brine has";

    fn from_value(value: Value) -> Option<Self> {
        (value == "jinja").then_some(Self)
    }
}

impl Scoped {
    /// Starts a thread that may block, call functions and render.
    pub(crate) fn spawn<'s, T: Send + 's>(
        threads: &'s thread::Scope<'s, '_>,
        work: impl FnOnce() -> T + Send + 's,
    ) -> Answer<thread::ScopedJoinHandle<'s, T>> {
        let runtime = Handle::current();
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        Ok(builder.spawn_scoped(threads, move || {
            let _entered = runtime.enter();
            HAS_LARGE_STACK.set(true);
            work()
        })?)
    }

    /// Does work that renders, one level further in.
    pub(crate) fn deeper<T: Send>(
        &self,
        work: impl FnOnce(&Self) -> Answer<T> + Send,
    ) -> Answer<T> {
        let mut inner = self.clone();
        inner.job.depth += 1;
        if inner.job.depth > MAX_DEPTH {
            return Err(
                format!("templates and states call each other over {MAX_DEPTH} deep").into(),
            );
        } else if HAS_LARGE_STACK.get() {
            return work(&inner);
        }
        thread::scope(|threads| {
            let ended = Self::spawn(threads, || work(&inner))?.join();
            ended.map_err(|_| "Brine failed inside; its log says where")?
        })
    }

    fn jinja(&self, environment: &str, is_for_sls: bool) -> Answer<Arc<Jinja>> {
        let key = (environment.to_owned(), is_for_sls);
        let mut known = self.scope.jinja.lock();
        if !known.contains_key(&key) {
            let (files, environment) = (self.files()?, environment.to_owned());
            let syntax = Syntax {
                options: files.options.jinja[usize::from(is_for_sls)].clone(),
                allows_undefined: files.options.allows_undefined,
                guard: self.scope.guard.filter(|_| is_for_sls),
            };
            let load =
                move |path: &str| files.text(&environment, path).map_err(|error| said(&error));
            known.insert(key.clone(), Arc::new(Jinja::new(syntax, Arc::new(load))?));
        }
        Ok(known[&key].clone())
    }

    fn variables(&self, environment: &str, more: Variables) -> Answer<Data> {
        let usual = [
            ("grains", self.grains()),
            ("pillar", self.pillar()?),
            ("opts", self.options().clone()),
            ("saltenv", environment.into()),
        ];
        Ok(dict(
            usual
                .map(|(name, value)| (name.into(), value))
                .into_iter()
                .chain(more),
        ))
    }

    /// Renders a template to text. `file` is its path in the tree, or else what errors call it.
    pub(crate) fn render_text(
        &self,
        environment: Option<&str>,
        file: &str,
        text: &str,
        more: Variables,
    ) -> Answer<String> {
        let environment = self.environment(environment);
        self.deeper(|inner| {
            let variables = inner.variables(environment, [path_variables(file), more].concat())?;
            let host: Arc<dyn Host> = Arc::new(inner.clone());
            let jinja = inner.jinja(environment, false)?;
            let may_ask_salt = inner.context.config.salt_fallback.is_some();
            jinja
                .render(&host, file, text, &variables)
                .map_err(
                    |error| match may_ask_salt && error.cause.starts_with("unknown filter") {
                        true => lacking(error.cause),
                        false => error.into(),
                    },
                )
        })
    }

    /// Renders with the renderers that the text's `#!` line names, or else with `default`.
    pub(crate) fn render_data(
        &self,
        environment: &str,
        file: &str,
        text: &str,
        default: &str,
        more: Variables,
    ) -> Answer<Data> {
        let pipeline = Pipeline::of(text, default);
        let pipeline = pipeline.map_err(|name| lacking(format!("the renderer '{name}'")))?;
        self.deeper(|inner| {
            let host: Arc<dyn Host> = Arc::new(inner.clone());
            let (jinja, variables) = (
                inner.jinja(environment, true)?,
                inner.variables(environment, more)?,
            );
            Ok(pipeline.render(&jinja, &host, file, text, &variables)?)
        })
    }

    fn render_sls(
        &self,
        environment: &str,
        path: &str,
        mut more: Variables,
    ) -> Answer<Option<Data>> {
        let files = self.files()?;
        let Some(text) = files.text(environment, path)? else {
            return Ok(None);
        };
        let default = &files.options.renderer;
        more.push(("tplpath".into(), files.shown(environment, path).into()));
        if Pipeline::of(&text, default).is_ok() || self.context.config.salt_fallback.is_none() {
            return self
                .render_data(environment, path, &text, default, more)
                .map(Some);
        } else if self.scope.overlay.is_some() {
            return Err(
                "only Salt has its renderer, and `pillar=` cannot be passed on to that".into(),
            );
        }
        let real = files.find(environment, path)?.unwrap_or_default();
        let mut call = Call::from_list("slsutil.renderer", &[real.to_string_lossy().into()]);
        let sls = more.iter().filter(|(name, _)| name.as_str() == Some("sls"));
        call.kwargs
            .extend(sls.map(|(_, sls)| ("sls".to_owned(), to_json(sls))));
        call.kwargs.insert("saltenv".into(), environment.into());
        call.kwargs
            .insert("default_renderer".into(), default.as_str().into());
        Ok(Some(from_json(&self.ask_salt(&call)?.value)))
    }
}

pub(crate) fn said(failure: &Failure) -> String {
    Chain(&**failure).to_string()
}

/// A scope's files, for the compilers of states and pillar.
pub(crate) struct SlsTree<'a> {
    scoped: &'a Scoped,
    files: Arc<Files>,
    /// The first failure of a method that cannot report one.
    failure: RefCell<Option<Failure>>,
}

impl<'a> SlsTree<'a> {
    pub(crate) fn new(scoped: &'a Scoped) -> Answer<Self> {
        let (files, failure) = (scoped.files()?, RefCell::default());
        Ok(Self {
            scoped,
            files,
            failure,
        })
    }

    /// Fails if a listing or a target could not be read. What was compiled is then not to be used.
    pub(crate) fn finish(self) -> Answer<()> {
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    fn or_default<T: Default>(&self, answer: Answer<T>) -> T {
        answer.unwrap_or_else(|failure| {
            self.failure.borrow_mut().get_or_insert(failure);
            T::default()
        })
    }
}

impl Tree for SlsTree<'_> {
    fn environments(&self) -> Vec<String> {
        self.files.environments()
    }

    fn files(&self, environment: &str) -> Vec<String> {
        self.or_default(self.files.file_names(environment))
    }

    fn render(
        &self,
        environment: &str,
        path: &str,
        variables: Variables,
    ) -> Option<Result<Data, Error>> {
        let rendered = self.scoped.render_sls(environment, path, variables);
        let explain = |failure: Failure| match failure.downcast::<Error>() {
            Ok(error) => *error,
            Err(failure) => Error::new(said(&failure)),
        };
        let hide = |error: Error| match self.scoped.hides_causes() {
            true => Error {
                cause: HIDDEN.into(),
                ..error.without_source()
            },
            false => error,
        };
        rendered.map_err(explain).map_err(hide).transpose()
    }

    fn is_targeted(&self, kind: &str, expression: &str) -> bool {
        self.or_default(self.scoped.is_meant(None, kind, expression, ":"))
    }
}
