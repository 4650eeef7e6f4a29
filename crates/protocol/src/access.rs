//! Who an operator is, what a config grants them, and the tokens of those who log in.

use std::fmt;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::seal::{self, Purpose};
use crate::{OpenError, Secret, Timestamp, TokenId, Value};

/// Ends the name of an operator of a higher tier, which thus never passes for a local one.
pub const FROM_ABOVE: &str = " from above";

/// An operator, as whoever vouches for them has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub realm: Realm,
    pub name: String,
    pub groups: Vec<String>,
    /// The person who has become the owner through sudo. It is only recorded: grants go by `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sudo_user: Option<String>,
}

/// The name, if it can be that of a user.
pub fn valid_sudo_user(name: &str) -> Option<String> {
    ((1..=128).contains(&name.len()) && !name.contains(char::is_control)).then(|| name.to_owned())
}

/// How an operator is shown: `root` as Salt's `sudo_ann`, and `root@us` as `sudo_ann@us`.
pub fn shown_name(who: &str, sudo_user: Option<&str>) -> String {
    match sudo_user {
        Some(person) => format!("sudo_{person}{}", who.find('@').map_or("", |at| &who[at..])),
        None => who.to_owned(),
    }
}

/// Who vouches for an operator. It decides which list their grants come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Realm {
    /// Root, or the master's own user.
    Owner,
    /// Another user of the master's host.
    Local,
    External(Backend),
    Above,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Backend {
    File,
    Pam,
}

impl Backend {
    pub const ALL: [Self; 2] = [Self::File, Self::Pam];

    /// A user's own name, also from the form `ann (pam)` in which jobs and logs show it.
    pub fn strip(shown: &str) -> &str {
        let strip = |backend: Self| shown.strip_suffix(&format!(" ({})", backend.name()));
        Self::ALL.into_iter().find_map(strip).unwrap_or(shown)
    }

    /// Salt's `eauth`.
    pub fn name(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Pam => "pam",
        }
    }
}

impl Identity {
    pub fn new(realm: Realm, name: String, groups: Vec<String>) -> Self {
        Self {
            realm,
            name,
            groups,
            sudo_user: None,
        }
    }

    pub fn backend(&self) -> Option<Backend> {
        match self.realm {
            Realm::External(backend) => Some(backend),
            _ => None,
        }
    }
}

/// As jobs and the ledger record it. Namesakes in two realms differ.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.realm {
            Realm::Owner | Realm::Local => f.write_str(&self.name),
            Realm::External(backend) => write!(f, "{} ({})", self.name, backend.name()),
            Realm::Above => write!(f, "{}{FROM_ABOVE}", self.name),
        }
    }
}

/// What a config grants to the operators that `subject` means.
#[derive(Clone, Debug, PartialEq)]
pub struct AclEntry {
    /// A name, a pattern of names, or a group's name and `%`.
    pub subject: String,
    /// Each with its file and line.
    pub grants: Vec<(String, Grant)>,
    /// The grants as they were typed, which a login reports.
    pub written: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Grant {
    /// Functions on the minions of a compound target, or on all.
    Minions {
        target: Option<String>,
        function: String,
        /// `None` allows any.
        arguments: Option<Arguments>,
    },
    /// `@module`: all that it offers on the master, or only some `functions`.
    Master {
        module: String,
        functions: Option<Vec<String>>,
    },
}

/// A regular expression for each argument that a call has. `None` allows any value, or none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arguments {
    pub args: Vec<Option<String>>,
    pub kwargs: Vec<(String, Option<String>)>,
}

/// Why a master will not do what it is asked, with a whole sentence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("permission denied: {0}")]
pub struct Denial(pub String);

/// Proves a login to any master of one cluster.
#[derive(Clone, Serialize, Deserialize)]
pub struct Token(pub Zeroizing<String>);

/// What a token says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Login {
    pub id: TokenId,
    pub identity: Identity,
    pub start: Timestamp,
    pub expires: Timestamp,
    /// How far the ledger had come. A later logout of all the user's tokens ends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<crate::LogIndex>,
}

impl Login {
    pub fn seal(&self, key: &Secret) -> Token {
        Token(hex::encode(seal::seal(key, Purpose::Token, self)).into())
    }
}

impl Token {
    pub fn open(&self, key: &Secret) -> Result<Login, OpenError> {
        let sealed = hex::decode(self.0.as_str()).map_err(|_| OpenError::Forged)?;
        seal::open(key, Purpose::Token, &sealed)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
