//! States for PostgreSQL's extensions.

use super::postgres_user::{Server, identifier, literal};
use super::{Outcome, Step};
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "postgres_extension",
    doc: "The extensions of the PostgreSQL database `maintenance_db`. These states connect as those of\n\
          `postgres_user` do.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Installs an extension, moves it to `schema`, and updates it to `ext_version`.
    fn present(
        step: Step,
        name: String,
        #[keyword] schema: Option<String>,
        #[keyword] ext_version: Option<String>,
        #[keyword] _if_not_exists: bool,
        server: Server,
    ) -> Answer<Outcome> {
        let extension = identifier(&name)?;
        server.with_row(&step, &query(&name), |found| {
            let differs =
                |column, wanted: &String| found.as_ref().is_none_or(|row| row[column] != *wanted);
            let schema = schema.filter(|name| differs("nspname", name));
            let schema = schema.as_deref().map(identifier).transpose()?;
            let version = ext_version.filter(|name| differs("extversion", name));
            let version = version.as_deref().map(literal);
            let clause = |start: &str, value: &Option<String>| {
                value
                    .as_ref()
                    .map_or(String::new(), |value| format!("{start} {value}"))
            };
            if found.is_none() {
                let (schema, version) = (clause(" SCHEMA", &schema), clause(" VERSION", &version));
                let sql = format!("CREATE EXTENSION {extension}{schema}{version};");
                return server.change(&step, &sql, ("Extension", "installed"), "Installed");
            }
            if schema.is_none() && version.is_none() {
                return Ok(Outcome::done(format!(
                    "Extension {name} is already present"
                )));
            }
            let sql = format!(
                "BEGIN; {}; {}; COMMIT;",
                clause(&format!("ALTER EXTENSION {extension} SET SCHEMA"), &schema),
                clause(&format!("ALTER EXTENSION {extension} UPDATE TO"), &version),
            );
            server.change(&step, &sql, ("Extension", "upgraded"), "Upgraded")
        })
    }

    /// Removes an extension, and with `cascade` all that depends on it.
    fn absent(
        step: Step,
        name: String,
        #[keyword] cascade: bool,
        #[keyword] restrict: bool,
        #[keyword] _if_exists: bool,
        server: Server,
    ) -> Answer<Outcome> {
        let reach = if cascade && !restrict {
            "CASCADE"
        } else {
            "RESTRICT"
        };
        let sql = format!("DROP EXTENSION {} {reach};", identifier(&name)?);
        server.with_row(&step, &query(&name), |found| match found {
            Some(_) => server.change(&step, &sql, ("Extension", "removed"), "Absent"),
            None => Ok(Outcome::done(format!("Extension {name} is not present"))),
        })
    }
);

fn query(name: &str) -> String {
    format!(
        "SELECT extversion, nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace \
         WHERE extname = {}",
        literal(name)
    )
}
