//! What defines a function.

use std::pin::Pin;

use crate::arguments::{ArgumentError, Arguments, Described};
use crate::reply::{Answer, Returned};

pub(crate) struct Module {
    pub(crate) name: &'static str,
    /// The module's introduction in the manual, in Markdown.
    pub(crate) doc: &'static str,
    /// Those of release 0.1.0.
    pub(crate) functions: &'static [&'static [Function]],
    /// Those of later releases. Before them, a call of such a name went to the user's own function
    /// or to Salt, and it still may: see [`crate::dispatch`].
    pub(crate) added: &'static [&'static [Function]],
}

pub(crate) struct Function {
    /// The function's name, without that of its module.
    pub(crate) name: &'static str,
    pub(crate) doc: &'static [&'static str],
    pub(crate) is_read_only: bool,
    pub(crate) describe: fn() -> Vec<Described>,
    /// Takes the arguments that it knows, and does nothing yet: the work starts only if none
    /// is left over, so no function can ignore one.
    pub(crate) bind: fn(&mut Arguments<'_>) -> Result<Work, ArgumentError>,
}

pub(crate) enum Work {
    Async(Pin<Box<dyn Future<Output = Answer<Returned>> + Send>>),
    Blocking(Box<dyn FnOnce() -> Answer<Returned> + Send>),
}

impl Work {
    pub(crate) async fn run(self) -> Answer<Returned> {
        match self {
            Self::Async(work) => work.await,
            Self::Blocking(work) => blocking(work).await,
        }
    }

    /// For a thread that may block.
    pub(crate) fn run_here(self) -> Answer<Returned> {
        match self {
            Self::Async(work) => wait(work),
            Self::Blocking(work) => work(),
        }
    }
}

/// Defines functions, and lists them in `FUNCTIONS`.
///
/// The doc comment is the manual. A plain `fn` runs on a thread that may block; an `async fn`
/// runs beside every other job, and must not. `#[read_only]` marks one that is harmless to run
/// twice, quick, and small in result; `Call::READ_ONLY` must list it too.
///
/// A parameter is an argument of the same name, unless it is the `Job`. One of type `Option`,
/// `bool` or `Vec` may be left out. Its attributes are methods of [`crate::arguments::Slot`].
macro_rules! functions {
    ($(
        $(#[doc = $doc:literal])+
        // A lifetime never stands in either place. It lets the expansion see the word before it.
        $(#[read_only $($read_only:lifetime)?])?
        $(async $($async:lifetime)?)? fn $name:ident(
            $($(#[$mark:ident $(($default:literal))?])* $parameter:ident: $type:ty),* $(,)?
        ) -> $answer:ty $body:block
    )+) => {
        $(
            #[allow(clippy::too_many_arguments)]
            $(async $($async)?)? fn $name($($parameter: $type),*) -> $answer $body
        )+

        pub(crate) const FUNCTIONS: &[$crate::function::Function] = &[$(
            $crate::function::Function {
                name: stringify!($name),
                doc: &[$($doc),+],
                is_read_only: false $(|| true $($read_only)?)?,
                describe: || {
                    let parameters: &[Vec<$crate::arguments::Described>] = &[$(<$type as $crate::arguments::Bind>::describe(
                        $crate::arguments::Slot::new(stringify!($parameter))$(.$mark($($default)?))*
                    )),*];
                    parameters.concat()
                },
                bind: |_arguments| {
                    let values = ($(<$type as $crate::arguments::Bind>::bind(
                        $crate::arguments::Slot::new(stringify!($parameter))$(.$mark($($default)?))*,
                        _arguments,
                    )?,)*);
                    // Made first, as a parameter may have the function's name.
                    let function = $name;
                    let ($($parameter,)*) = values;
                    Ok(functions!(@work $(async $($async)?)? function($($parameter),*)))
                },
            }
        ),+];
    };
    (@work async $call:expr) => {
        $crate::function::Work::Async(Box::pin(async move { $call.await.map(Into::into) }))
    };
    (@work $call:expr) => {
        $crate::function::Work::Blocking(Box::new(move || $call.map(Into::into)))
    };
}
pub(crate) use functions;

/// Keeps work that reads files or computes off the thread that serves other jobs.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Answer<T> + Send + 'static,
) -> Answer<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Lets a plain `fn` call an `async fn`. Never call it from an `async fn`.
pub(crate) fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(work)
}

impl Function {
    /// The work, if the arguments are exactly those that it takes.
    pub(crate) fn prepare(&self, mut arguments: Arguments<'_>) -> Result<Work, ArgumentError> {
        let work = (self.bind)(&mut arguments)?;
        arguments.finish().map(|()| work)
    }

    /// How to call it, and what it does.
    pub(crate) fn manual(&self, name: &str) -> String {
        let mut manual = format!("{}\n\n{}", self.usage(name), self.description());
        if self.is_read_only {
            manual += "\n\nRead-only.";
        }
        manual
    }

    fn usage(&self, name: &str) -> String {
        const WIDTH: usize = 92;
        let mut usage = name.to_owned();
        for Described { usage: word, .. } in (self.describe)() {
            let column = usage.lines().last().map_or(0, str::len);
            usage += if column + word.len() < WIDTH {
                " "
            } else {
                "\n    "
            };
            usage += &word;
        }
        usage
    }

    fn description(&self) -> String {
        let lines = self.doc.iter();
        let lines = lines.map(|line| line.strip_prefix(' ').unwrap_or(line));
        lines.collect::<Vec<_>>().join("\n")
    }
}
