//! The `salt` variable, through which a template calls functions.

use std::fmt;
use std::sync::Arc;

use jiff::ZonedDateTime;
use minijinja::State;
use minijinja::value::{Object, ObjectRepr};
use parking_lot::Mutex;

use super::Arguments;
use crate::Data;
use crate::data::own;
use crate::error::{Evaluated, refuse};

/// Holds the same as `salt`, which a template may overwrite.
pub(super) const VARIABLE: &str = "__salt";

/// All that a template can ask of the machine. By default it gets none of it.
pub trait Host: Send + Sync {
    /// Says why the function cannot be called, if it cannot.
    fn find(&self, function: &str) -> Result<(), String> {
        Err(format!("this template cannot call {function}"))
    }

    fn call(&self, function: &str, _: Arguments) -> Result<Data, String> {
        Err(format!("this template cannot call {function}"))
    }

    /// What a PGP message holds.
    fn decrypt(&self, _message: &str) -> Result<Vec<u8>, String> {
        Err("this template cannot decrypt".to_owned())
    }

    fn now(&self) -> Option<ZonedDateTime> {
        None
    }

    fn random(&self) -> Option<u64> {
        None
    }
}

/// A host that gives nothing.
pub struct Isolated;

impl Host for Isolated {}

pub(super) struct Salt {
    host: Arc<dyn Host>,
    /// The last function that was looked for in vain, and why.
    missed: Mutex<Option<(String, String)>>,
}

impl Salt {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        let missed = Mutex::default();
        Self { host, missed }
    }

    /// Why a line failed, if it names a function that is not there. To minijinja that is only an
    /// undefined value.
    pub(super) fn lacking(&self, line: &str) -> Option<String> {
        let (name, cause) = self.missed.lock().take()?;
        line.contains(&name).then_some(cause)
    }

    fn function(&self, name: String) -> Option<Data> {
        if let Err(cause) = self.host.find(&name) {
            *self.missed.lock() = Some((name, cause));
            return None;
        }
        let host = self.host.clone();
        Some(Data::from_object(Function { host, name }))
    }
}

pub(super) fn host(state: &State<'_, '_>) -> Evaluated<Arc<dyn Host>> {
    let salt = state.lookup(VARIABLE);
    let salt = salt.and_then(|salt| salt.downcast_object::<Salt>());
    Ok(salt.ok_or_else(|| refuse("there is no host"))?.host.clone())
}

impl Object for Salt {
    fn get_value(self: &Arc<Self>, key: &Data) -> Option<Data> {
        let name = key.as_str()?.to_owned();
        if name.contains('.') {
            return self.function(name);
        }
        let salt = self.clone();
        Some(Data::from_object(Module { salt, name }))
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }

    fn call_method(
        self: &Arc<Self>,
        _: &mut State<'_, '_>,
        method: &str,
        arguments: &[Data],
    ) -> Evaluated {
        match (method, arguments) {
            ("get", [name, default @ ..]) => Ok(self
                .get_value(name)
                .unwrap_or_else(|| default.first().cloned().into())),
            _ => Err(minijinja::ErrorKind::UnknownMethod.into()),
        }
    }
}

/// The `cmd` of `salt.cmd.run`.
#[derive(Debug)]
struct Module {
    salt: Arc<Salt>,
    name: String,
}

impl Object for Module {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Data) -> Option<Data> {
        self.salt.function(format!("{}.{key}", self.name))
    }
}

struct Function {
    host: Arc<dyn Host>,
    name: String,
}

impl Object for Function {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn call(self: &Arc<Self>, _: &mut State<'_, '_>, values: &[Data]) -> Evaluated {
        let mut arguments = Arguments::split(values);
        let named = arguments.named.iter_mut().map(|(_, value)| value);
        for value in arguments.positional.iter_mut().chain(named) {
            *value = own(value.clone())?;
        }
        let value = self.host.call(&self.name, arguments);
        value.map_err(|cause| refuse(format_args!("{} failed: {cause}", self.name)))
    }
}

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("salt")
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<function {}>", self.name)
    }
}
