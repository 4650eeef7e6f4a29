//! States for PostgreSQL's databases.

use brine_protocol::Value;

use super::postgres_user::{Server, identifier, literal};
use super::{Outcome, Step};
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::reply::Answer;

pub(super) const MODULE: Module = Module {
    name: "postgres_database",
    doc: "PostgreSQL's databases. These states connect as those of `postgres_user` do.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Makes a database. Of one that exists, it changes the `owner` and the `tablespace`, and fails
    /// if `encoding`, `lc_collate` or `lc_ctype` differs.
    fn present(step: Step, name: String, wanted: Database, server: Server) -> Answer<Outcome> {
        let query = format!(
            "SELECT pg_get_userbyid(datdba) AS owner, spcname, datcollate, datctype, \
             encoding = pg_char_to_encoding({}) AS has_encoding \
             FROM pg_database JOIN pg_tablespace t ON t.oid = dattablespace WHERE datname = {}",
            wanted.encoding.as_deref().map_or("NULL".into(), literal),
            literal(&name),
        );
        let database = identifier(&name)?;
        server.with_row(&step, &query, |found| {
            let Some(found) = found else {
                return server.change(
                    &step,
                    &wanted.create(&database)?,
                    ("Database", "created"),
                    "Present",
                );
            };
            match wanted.alter(&database, &found)?.as_str() {
                "" => Ok(Outcome::done(format!("Database {name} is already present"))),
                sql => server.change(&step, sql, ("Database", "changed"), "Parameters changed"),
            }
        })
    }

    /// Removes a database and all its data.
    fn absent(step: Step, name: String, server: Server) -> Answer<Outcome> {
        let query = format!(
            "SELECT oid FROM pg_database WHERE datname = {}",
            literal(&name)
        );
        let sql = format!("DROP DATABASE {};", identifier(&name)?);
        server.with_row(&step, &query, |found| match found {
            Some(_) => server.change(&step, &sql, ("Database", "removed"), "Absent"),
            None => Ok(Outcome::done(format!("Database {name} is not present"))),
        })
    }
);

parameters!(
    struct Database {
        #[keyword]
        owner: Option<String>,
        #[keyword]
        tablespace: Option<String>,
        #[keyword]
        template: Option<String>,
        #[keyword]
        encoding: Option<String>,
        #[keyword]
        lc_collate: Option<String>,
        #[keyword]
        lc_ctype: Option<String>,
    }
);

impl Database {
    fn create(&self, database: &str) -> Answer<String> {
        let name = |name: &Option<String>| name.as_deref().map(identifier).transpose();
        let text = |text: &Option<String>| text.as_deref().map(literal);
        let options = [
            ("OWNER", name(&self.owner)?),
            ("TABLESPACE", name(&self.tablespace)?),
            ("TEMPLATE", name(&self.template)?),
            ("ENCODING", text(&self.encoding)),
            ("LC_COLLATE", text(&self.lc_collate)),
            ("LC_CTYPE", text(&self.lc_ctype)),
        ];
        let options = options.map(|(word, value)| value.map(|value| format!(" {word} {value}")));
        let options: String = options.into_iter().flatten().collect();
        Ok(format!("CREATE DATABASE {database}{options};"))
    }

    fn alter(&self, database: &str, found: &Value) -> Answer<String> {
        let differing =
            |wanted: &Option<String>, column| wanted.clone().filter(|name| found[column] != *name);
        let locale =
            differing(&self.lc_collate, "datcollate").or(differing(&self.lc_ctype, "datctype"));
        if locale.is_some() || found["has_encoding"] == false {
            return Err(format!(
                "Database {database} has another encoding or locale, which cannot be changed"
            )
            .into());
        }
        let mut sql = String::new();
        for (action, name) in [
            ("OWNER TO", differing(&self.owner, "owner")),
            ("SET TABLESPACE", differing(&self.tablespace, "spcname")),
        ] {
            if let Some(name) = name {
                sql += &format!(
                    "ALTER DATABASE {database} {action} {};\n",
                    identifier(&name)?
                );
            }
        }
        Ok(sql)
    }
}
