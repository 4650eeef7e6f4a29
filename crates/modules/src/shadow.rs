//! Passwords and their ages.

pub(crate) mod crypt;

use std::path::Path;

use brine_protocol::{Map, Value};
use jiff::civil::{Date, date};

use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::job::Job;
use crate::reply::Answer;
use crate::signature::Reading;
use crate::tool::Tool;
use crate::user::{Field, Name, administer};

pub(crate) const MODULE: Module = Module {
    name: "shadow",
    doc: "Passwords and their ages, in `/etc/shadow`. A function that changes something returns `True`,\n\
          or fails with what the program said. A date is `YYYY-MM-DD`, or a number of days since 1970.\n\
          `-1` removes a limit.",
    functions: &[],
    added: &[FUNCTIONS],
};

/// One of the numbers of a line of `/etc/shadow`.
#[derive(Clone, Copy)]
pub(crate) struct Age {
    /// Its key in `shadow.info`.
    key: &'static str,
    /// The argument of `user.present` that sets it.
    pub(crate) argument: &'static str,
    option: &'static str,
}

const DATE: Age = Age::new("lstchg", "date", "-d");
const MIN: Age = Age::new("min", "mindays", "-m");
const MAX: Age = Age::new("max", "maxdays", "-M");
const WARN: Age = Age::new("warn", "warndays", "-W");
const INACTIVE: Age = Age::new("inact", "inactdays", "-I");
const EXPIRE: Age = Age::new("expire", "expire", "-E");

/// In the order of the file.
pub(crate) const AGES: [Age; 6] = [DATE, MIN, MAX, WARN, INACTIVE, EXPIRE];

impl Age {
    const fn new(key: &'static str, argument: &'static str, option: &'static str) -> Self {
        Self {
            key,
            argument,
            option,
        }
    }
}

/// A number of days. A date counts those since 1970.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Days(pub(crate) i64);

impl Parameter for Days {
    const EXPECTED: &'static str = "a number of days, -1, or a date such as 2030-12-31";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let text = String::from_value(value)?;
        let since_1970 = || text.parse::<Date>().ok()?.since(date(1970, 1, 1)).ok();
        let days = (text.parse().ok()).or_else(|| Some(since_1970()?.get_days().into()))?;
        (days >= -1).then_some(Self(days))
    }
}

functions!(
    /// Returns a user's line of `/etc/shadow`, with the hash as `passwd`. Every value is empty if
    /// there is no such line, or if the minion may not read it.
    fn info(name: String) -> Answer<Map<String, Value>> {
        Ok(match Entry::find(&name) {
            Ok(Some(entry)) => entry.describe(&name),
            _ => {
                let keys = Entry::default().describe("").into_iter();
                keys.map(|(key, _)| (key, "".into())).collect()
            }
        })
    }

    /// Sets a user's password to a hash, such as one from `shadow.gen_password`.
    fn set_password(job: Job, name: Name, password: Field, _use_usermod: bool) -> Answer<bool> {
        set_hash(&job, &name, &password.0).map(|()| true)
    }

    /// Makes a user's password empty.
    fn del_password(job: Job, name: Name) -> Answer<bool> {
        set_hash(&job, &name, "").map(|()| true)
    }

    /// Keeps a user from logging in by password.
    fn lock_password(job: Job, name: Name) -> Answer<bool> {
        set_lock(&job, &name, true).map(|()| true)
    }

    /// Undoes `shadow.lock_password`. Returns `False` if the user has no password to unlock.
    fn unlock_password(job: Job, name: Name) -> Answer<bool> {
        set_lock(&job, &name, false)?;
        Ok(Entry::find(&name)?.is_some_and(|entry| !entry.hash.starts_with('!')))
    }

    /// Sets the date on which a password was last changed. `0` has the user change it at the next login.
    fn set_date(job: Job, name: Name, date: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(DATE, date)]).map(|()| true)
    }

    /// Sets how many days must pass between two changes of a password.
    fn set_mindays(job: Job, name: Name, mindays: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(MIN, mindays)]).map(|()| true)
    }

    /// Sets for how many days a password is valid.
    fn set_maxdays(job: Job, name: Name, maxdays: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(MAX, maxdays)]).map(|()| true)
    }

    /// Sets how many days before its password expires a user is warned.
    fn set_warndays(job: Job, name: Name, warndays: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(WARN, warndays)]).map(|()| true)
    }

    /// Sets how many days after its password expires a user is locked out.
    fn set_inactdays(job: Job, name: Name, inactdays: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(INACTIVE, inactdays)]).map(|()| true)
    }

    /// Sets the date on which an account expires.
    fn set_expire(job: Job, name: Name, expire: Days) -> Answer<bool> {
        set_ages(&job, &name, &[(EXPIRE, expire)]).map(|()| true)
    }

    /// Returns the hash of a password, by `sha512` or `sha256`. Without `crypt_salt`, the salt is random.
    fn gen_password(
        password: String,
        crypt_salt: Option<String>,
        #[default("sha512")] algorithm: String,
    ) -> Answer<String> {
        crypt::hash(&password, crypt_salt.as_deref(), &algorithm)
    }
);

/// A line of `/etc/shadow`.
pub(crate) struct Entry {
    pub(crate) hash: String,
    /// In the order of [`AGES`].
    pub(crate) ages: [Days; 6],
}

/// That of a user who has no password and no limits.
impl Default for Entry {
    fn default() -> Self {
        Self {
            hash: "!".into(),
            ages: [Days(-1); 6],
        }
    }
}

impl Entry {
    pub(crate) fn find(name: &str) -> Answer<Option<Self>> {
        let file = brine_os::files::read(Path::new("/etc/shadow"))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&file).lines().find_map(|line| {
            let mut fields = line.split(':');
            fields.next().filter(|first| *first == name)?;
            let hash = fields.next()?.to_owned();
            let mut days = || fields.next().and_then(|days| days.parse().ok());
            let ages = AGES.map(|_| Days(days().unwrap_or(-1)));
            Some(Self { hash, ages })
        }))
    }

    /// In the shape of `shadow.info`.
    pub(crate) fn describe(&self, name: &str) -> Map<String, Value> {
        let texts = [("name", name.into()), ("passwd", self.hash.as_str().into())];
        let ages = AGES.iter().zip(self.ages);
        let ages = ages.map(|(age, Days(days))| (age.key, Value::from(days)));
        let all = texts.into_iter().chain(ages);
        all.map(|(key, value)| (key.to_owned(), value)).collect()
    }
}

/// `hash` must be fit for a [`Field`].
pub(crate) fn set_hash(job: &Job, name: &Name, hash: &str) -> Answer<()> {
    if hash.is_empty() {
        return administer(job, "passwd", &["-d"], name);
    }
    let tool = Tool::new(job, "chpasswd")?.args(["-e"]);
    // It may repeat a hash that it refuses.
    wait(tool.stdin(format!("{name}:{hash}\n")).complete()).map_err(|error| {
        let said = error.to_string();
        said.replace(hash, REDACTED).into()
    })
}

/// Stands for a hash in what a state reports.
pub(crate) const REDACTED: &str = "XXX-REDACTED-XXX";

pub(crate) fn set_lock(job: &Job, name: &Name, is_locked: bool) -> Answer<()> {
    administer(job, "usermod", &[if is_locked { "-L" } else { "-U" }], name)
}

pub(crate) fn set_ages(job: &Job, name: &Name, ages: &[(Age, Days)]) -> Answer<()> {
    let numbers = Vec::from_iter(ages.iter().map(|(_, Days(days))| days.to_string()));
    let options = ages.iter().zip(&numbers);
    let options = options.flat_map(|((age, _), days)| [age.option, days]);
    administer(job, "chage", &Vec::from_iter(options), name)
}
