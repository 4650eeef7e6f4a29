//! States for PostgreSQL's users.

mod password;
mod server;

use brine_protocol::{Map, Value};

use self::password::Method;
pub(super) use self::server::{Server, identifier, literal};
use super::{Outcome, Step};
use crate::archive::Items;
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "postgres_user",
    doc: "PostgreSQL's users, through `psql`. Like the other `postgres_` states, these connect to the database\n\
          `maintenance_db` with `db_user`, `db_password`, `db_host` and `db_port`. `psql` runs as `user`, which\n\
          for a local server is `postgres` by default.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Makes a user, with those of the attributes that are given, and adds it to `groups`.
    ///
    /// `password` may be a hash. Otherwise it is hashed as `encrypted` says, by default with
    /// `scram-sha-256`. `default_password` is set only for a new user. `refresh_password` sets the
    /// password each time, for a server that does not show its hashes.
    fn present(step: Step, name: String, role: Role, server: Server) -> Answer<Outcome> {
        let reads_hash = role.password.is_some() && !role.refresh_password;
        let query = format!(
            "SELECT r.*, rolvaliduntil = {}::timestamptz AS has_expiry, ARRAY(SELECT \
             pg_get_userbyid(roleid) FROM pg_auth_members WHERE member = r.oid) AS groups \
             FROM {} r WHERE rolname = {}",
            role.valid_until.as_deref().map_or("NULL".into(), literal),
            if reads_hash { "pg_authid" } else { "pg_roles" },
            literal(&name),
        );
        server.with_row(&step, &query, |found| {
            let (sql, update) = role.plan(&name, found.as_ref())?;
            match found {
                None => server.change(&step, &sql, ("User", "created"), "Present"),
                Some(_) if update.is_empty() => {
                    Ok(Outcome::done(format!("User {name} is already present")))
                }
                Some(_) => server.change(&step, &sql, ("User", "updated"), update),
            }
        })
    }

    /// Removes a user. It fails if the user still owns something.
    fn absent(step: Step, name: String, server: Server) -> Answer<Outcome> {
        let query = format!(
            "SELECT oid FROM pg_roles WHERE rolname = {}",
            literal(&name)
        );
        let sql = format!("DROP ROLE {};", identifier(&name)?);
        server.with_row(&step, &query, |found| match found {
            Some(_) => server.change(&step, &sql, ("User", "removed"), "Absent"),
            None => Ok(Outcome::done(format!("User {name} is not present"))),
        })
    }
);

parameters!(
    struct Role {
        #[keyword]
        createdb: Option<bool>,
        #[keyword]
        createroles: Option<bool>,
        #[keyword]
        superuser: Option<bool>,
        #[keyword]
        replication: Option<bool>,
        #[keyword]
        inherit: Option<bool>,
        #[keyword]
        login: Option<bool>,
        #[keyword]
        password: Option<String>,
        #[keyword]
        default_password: Option<String>,
        #[keyword]
        refresh_password: bool,
        #[keyword]
        encrypted: Method,
        #[keyword]
        valid_until: Option<String>,
        #[keyword]
        groups: Items,
    }
);

impl Role {
    /// The statements that turn the role that was `found` into this one, and what they change.
    fn plan(&self, name: &str, found: Option<&Value>) -> Answer<(String, Map<String, Value>)> {
        let (role, old) = (identifier(name)?, found.unwrap_or(&Value::Null));
        let verb = found.map_or("CREATE", |_| "ALTER");
        let mut sql = format!("BEGIN;\n{verb} USER {role}");
        let mut update = Map::new();
        for (argument, wanted, column, word) in [
            ("createdb", self.createdb, "rolcreatedb", "CREATEDB"),
            (
                "createroles",
                self.createroles,
                "rolcreaterole",
                "CREATEROLE",
            ),
            ("superuser", self.superuser, "rolsuper", "SUPERUSER"),
            (
                "replication",
                self.replication,
                "rolreplication",
                "REPLICATION",
            ),
            ("inherit", self.inherit, "rolinherit", "INHERIT"),
            ("login", self.login, "rolcanlogin", "LOGIN"),
        ] {
            if let Some(is_on) = wanted.filter(|is_on| old[column] != *is_on) {
                sql += &format!(" {}{word}", if is_on { "" } else { "NO" });
                update.insert(argument.into(), is_on.into());
            }
        }
        let first = self.default_password.as_ref().filter(|_| found.is_none());
        if let Some(password) = self
            .password
            .as_ref()
            .or(first)
            .filter(|text| !text.is_empty())
        {
            let stored = old["rolpassword"].as_str().unwrap_or_default();
            if self.refresh_password || !self.encrypted.matches(name, password, stored) {
                sql += &format!(
                    " PASSWORD {}",
                    literal(&self.encrypted.hash(name, password)?)
                );
                update.insert("password".into(), true.into());
            }
        }
        if let Some(time) = self
            .valid_until
            .as_deref()
            .filter(|_| old["has_expiry"] != true)
        {
            sql += &format!(" VALID UNTIL {}", literal(time));
            update.insert("valid_until".into(), time.into());
        }
        let joined = old["groups"].as_array().map_or(&[][..], Vec::as_slice);
        let mut missing = self.groups.0.clone();
        missing.retain(|group| !joined.iter().any(|joined| joined == group));
        for group in &missing {
            sql += &format!(";\nGRANT {} TO {role}", identifier(group)?);
        }
        update.extend((!missing.is_empty()).then(|| ("groups".into(), missing.into())));
        Ok((sql + ";\nCOMMIT;\n", update))
    }
}
