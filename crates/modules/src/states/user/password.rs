//! What `user.present` does to `/etc/shadow`.

use brine_protocol::{Map, Value};

use crate::arguments::{Parameter, parameters};
use crate::job::Job;
use crate::reply::{Answer, invalid};
use crate::shadow::{self, AGES, Age, Days, Entry, REDACTED, crypt};
use crate::user::{Field, Name};

parameters!(
    pub(super) struct Password {
        password: Option<String>,
        hash_password: bool,
        #[default("True")]
        enforce_password: bool,
        empty_password: bool,
        password_lock: Option<bool>,
        date: Option<Days>,
        mindays: Option<Days>,
        maxdays: Option<Days>,
        warndays: Option<Days>,
        inactdays: Option<Days>,
        expire: Option<Days>,
    }
);

/// What is to be done to a user's line.
pub(super) struct Edits {
    hash: Option<String>,
    lock: Option<bool>,
    ages: Vec<(Age, Days)>,
}

impl Password {
    fn text(&self) -> Option<&str> {
        self.password.as_deref().filter(|text| !text.is_empty())
    }

    /// In the order of [`AGES`]. As in Salt, an `expire` of 0 is none.
    fn ages(&self) -> [Option<Days>; 6] {
        let expire = self.expire.filter(|days| *days != Days(0));
        [
            self.date,
            self.mindays,
            self.maxdays,
            self.warndays,
            self.inactdays,
            expire,
        ]
    }

    pub(super) fn check(&self) -> Answer<()> {
        match self.text().filter(|_| !self.hash_password) {
            Some(hash) if Field::from_value(hash.into()).is_none() => Err(invalid(
                "`password` must be a hash, with no colon or line break; or set `hash_password`",
            )),
            _ => Ok(()),
        }
    }

    /// The user's line. The file is read only if the state says something about it.
    pub(super) fn look(&self, name: &str) -> Answer<Entry> {
        let has_say = self.text().is_some()
            || self.empty_password
            || self.password_lock.is_some()
            || self.ages().iter().any(Option::is_some);
        let entry = if has_say { Entry::find(name)? } else { None };
        Ok(entry.unwrap_or_default())
    }

    /// The hash that must take the place of `stored`.
    fn new_hash(&self, stored: &str) -> Answer<Option<String>> {
        let bare = stored.trim_start_matches('!');
        // A lock that the state manages is not a different password.
        let seen = if self.password_lock.is_some() {
            bare
        } else {
            stored
        };
        let is_unset = bare.is_empty() && !stored.is_empty();
        let is_given = |hash: &str| match self.password_lock {
            Some(_) => hash.trim_start_matches('!') == bare,
            None => hash == stored,
        };
        Ok(match self.text() {
            _ if self.empty_password => {
                let is_locked_empty = is_unset && self.password_lock == Some(true);
                (!stored.is_empty() && !is_locked_empty).then(String::new)
            }
            None => None,
            Some(_) if !self.enforce_password && !is_unset => None,
            Some(hash) if !self.hash_password => (!is_given(hash)).then(|| hash.to_owned()),
            Some(password) if crypt::is_hash_of(seen, password) => None,
            Some(password) => Some(crypt::hash(password, None, "sha512")?),
        })
    }

    pub(super) fn edits(&self, entry: &Entry) -> Answer<Edits> {
        let mut hash = self.new_hash(&entry.hash)?;
        // A locked account must not be open between two commands.
        if let Some(hash) = hash.as_mut().filter(|hash| !hash.starts_with('!'))
            && self.password_lock == Some(true)
        {
            hash.insert(0, '!');
        }
        let next = hash.as_ref().unwrap_or(&entry.hash);
        // To unlock an account that has no password would let anyone in.
        let lock = self.password_lock.filter(|locks| {
            *locks != next.starts_with('!') && (*locks || !next.trim_start_matches('!').is_empty())
        });
        let ages = AGES.into_iter().zip(self.ages()).zip(entry.ages);
        let ages = ages.filter_map(|((age, wanted), old)| {
            // A new hash sets the date of the last change.
            let is_reset = hash.is_some() && age.argument == "date";
            Some((age, wanted.filter(|wanted| *wanted != old || is_reset)?))
        });
        let ages = ages.collect();
        Ok(Edits { hash, lock, ages })
    }

    /// What is reported for a new user.
    pub(super) fn given(&self) -> Map<String, Value> {
        let mut given = Map::new();
        if self.empty_password || self.text().is_some() {
            let shown = if self.empty_password { "" } else { REDACTED };
            given.insert("password".into(), shown.into());
        }
        for (Age { argument, .. }, days) in AGES.into_iter().zip(self.ages()) {
            if let Some(Days(days)) = days.filter(|days| days.0 != 0 || argument == "date") {
                given.insert(argument.into(), days.into());
            }
        }
        given
    }
}

impl Edits {
    pub(super) fn lines(&self) -> impl Iterator<Item = String> {
        let hash = self.hash.as_ref().map(|_| format!("passwd: {REDACTED}"));
        let lock = self.lock.map(|locks| format!("password_lock: {locks}"));
        let ages = self.ages.iter();
        let ages = ages.map(|(age, Days(days))| format!("{}: {days}", age.argument));
        hash.into_iter().chain(lock).chain(ages)
    }

    pub(super) fn apply(&self, job: &Job, name: &Name) -> Answer<()> {
        if let Some(hash) = &self.hash {
            shadow::set_hash(job, name, hash)?;
        }
        if let Some(is_locked) = self.lock {
            shadow::set_lock(job, name, is_locked)?;
        }
        if !self.ages.is_empty() {
            shadow::set_ages(job, name, &self.ages)?;
        }
        Ok(())
    }
}
