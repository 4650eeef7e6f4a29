//! Talks to PostgreSQL through `psql`. SQL goes to its stdin, and the login to its environment.

use brine_protocol::Value;

use crate::arguments::parameters;
use crate::function::wait;
use crate::reply::{Answer, invalid};
use crate::states::{Outcome, Step};
use crate::tool::Tool;

/// PostgreSQL cuts a longer name short, so it would never be found again.
const MAX_NAME_BYTES: usize = 63;

parameters!(
    pub(crate) struct Server {
        #[keyword]
        user: Option<String>,
        #[keyword]
        #[default("postgres")]
        maintenance_db: String,
        #[keyword]
        db_user: Option<String>,
        #[keyword]
        db_password: Option<String>,
        #[keyword]
        db_host: Option<String>,
        #[keyword]
        db_port: Option<String>,
    }
);

impl Server {
    fn psql(&self, step: &Step, sql: &str) -> Answer<String> {
        if sql.contains('\0') {
            return Err(invalid(
                "PostgreSQL allows no NUL character in a name or a value",
            ));
        }
        let is_local = self
            .db_host
            .as_ref()
            .is_none_or(|host| host.starts_with('/'));
        let usual = (is_local && step.runas.is_none()).then_some("postgres");
        let mut psql = Tool::new(step, "psql")?
            .user(self.user.as_deref().or(usual))
            .args([
                "--no-psqlrc",
                "--no-password",
                "--quiet",
                "--no-align",
                "--tuples-only",
            ])
            // A terse error does not quote the statement.
            .args(["--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse"])
            .env("PGCLIENTENCODING", "UTF8")
            .env("PGDATABASE", &self.maintenance_db);
        for (variable, value) in [
            ("PGUSER", &self.db_user),
            ("PGPASSWORD", &self.db_password),
            ("PGHOST", &self.db_host),
            ("PGPORT", &self.db_port),
        ] {
            if let Some(value) = value {
                psql = psql.env(variable, value);
            }
        }
        wait(psql.stdin(sql).output())
    }

    /// Passes the first row of `query`, if it has one, to `decide`. A dry run that cannot ask is
    /// pending, as an earlier state may start the server or make the database.
    pub(crate) fn with_row(
        &self,
        step: &Step,
        query: &str,
        decide: impl FnOnce(Option<Value>) -> Answer<Outcome>,
    ) -> Answer<Outcome> {
        // The owner of a database could otherwise put functions of their own in the query's way.
        let sql = format!(
            "SET search_path = pg_catalog, pg_temp;\nSELECT to_jsonb(found) FROM ({query}) found LIMIT 1;\n"
        );
        match self.psql(step, &sql) {
            Err(error) if step.is_test() => {
                Ok(Outcome::pending(format!("Cannot tell yet: {error}")))
            }
            Err(error) => Err(error),
            Ok(row) if row.is_empty() => decide(None),
            Ok(row) => decide(Some(serde_json::from_str(&row)?)),
        }
    }

    /// Runs `sql`, unless this is a dry run. `what` and `verb` make the comment, and `change` is
    /// reported under the state's name.
    pub(crate) fn change(
        &self,
        step: &Step,
        sql: &str,
        (what, verb): (&str, &str),
        change: impl Into<Value>,
    ) -> Answer<Outcome> {
        let (name, change) = (&step.task.state.name, change.into());
        let would = format!("{what} {name} is set to be {verb}");
        let did = format!("{what} {name} has been {verb}");
        let outcome = step.change(would, did, || self.psql(step, sql).map(drop))?;
        // In a dry run, Salt reports only the details of an update.
        let is_reported = !step.is_test() || change.is_object();
        Ok(outcome.with_all(is_reported.then(|| (name.clone(), change))))
    }
}

pub(crate) fn identifier(name: &str) -> Answer<String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(invalid(format!(
            "the name '{name}' must have 1 to {MAX_NAME_BYTES} bytes"
        )));
    }
    Ok(format!("\"{}\"", name.replace('"', "\"\"")))
}

/// Means the same whatever `standard_conforming_strings` is.
pub(crate) fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
