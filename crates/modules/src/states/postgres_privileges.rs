//! States for PostgreSQL's privileges.

use super::postgres_user::{Server, identifier, literal};
use super::{Outcome, Step};
use crate::archive::Items;
use crate::arguments::parameters;
use crate::function::{Module, functions};
use crate::reply::{Answer, invalid, lacking};

pub(super) const MODULE: Module = Module {
    name: "postgres_privileges",
    doc: "The privileges of the PostgreSQL role `name`. `object_type` is `table`, `sequence`, `schema`,\n\
          `database`, `tablespace`, `language` or `group`. A table or a sequence is in the schema `prepend` of\n\
          `maintenance_db`, and `object_name: ALL` means every one there. These states connect as those of\n\
          `postgres_user` do.",
    functions: &[],
    added: &[FUNCTIONS],
};

functions!(
    /// Grants `privileges`, such as `SELECT` or `ALL`, or the membership of a group. With
    /// `grant_option` the role may pass them on. Its other privileges stay.
    fn present(
        step: Step,
        name: String,
        object: Object,
        #[keyword] grant_option: bool,
        server: Server,
    ) -> Answer<Outcome> {
        let grant = object.grant(&name)?;
        let query = format!(
            "SELECT count(*) > 0 AND bool_and(held IS NOT NULL AND (held OR NOT {grant_option})) AS is_met, \
             count(*) AS count FROM ({}) grants",
            grant.query
        );
        let option = if grant_option { grant.option } else { "" };
        let sql = format!("GRANT {} TO {}{option};", grant.what, identifier(&name)?);
        server.with_row(&step, &query, |found| {
            match found
                .is_some_and(|row| row["is_met"] == true || (row["count"] == 0 && object.is_all()))
            {
                true => Ok(Outcome::done("The requested privilege(s) are already set")),
                false => server.change(&step, &sql, ("Role", "granted the privileges"), "Present"),
            }
        })
    }

    /// Revokes `privileges`, or the membership of a group.
    fn absent(step: Step, name: String, object: Object, server: Server) -> Answer<Outcome> {
        let grant = object.grant(&name)?;
        let query = format!(
            "SELECT held FROM ({}) grants WHERE held IS NOT NULL",
            grant.query
        );
        let sql = format!("REVOKE {} FROM {};", grant.what, identifier(&name)?);
        server.with_row(&step, &query, |found| match found {
            Some(_) => server.change(&step, &sql, ("Role", "denied the privileges"), "Absent"),
            None => Ok(Outcome::done("The requested privilege(s) are not set")),
        })
    }
);

parameters!(
    struct Object {
        object_name: String,
        object_type: String,
        privileges: Items,
        #[keyword]
        #[default("public")]
        prepend: String,
    }
);

/// For each type: the privileges that `ALL` means, and a query for each object's name, ACL and schema.
const TYPES: [(&str, &str, &str); 6] = [
    (
        "table",
        "SELECT INSERT UPDATE DELETE TRUNCATE REFERENCES TRIGGER",
        "relname, coalesce(relacl, acldefault('r', relowner)), relnamespace FROM pg_class \
         WHERE relkind IN ('r', 'p', 'v', 'm', 'f')",
    ),
    (
        "sequence",
        "USAGE SELECT UPDATE",
        "relname, coalesce(relacl, acldefault('s', relowner)), relnamespace FROM pg_class WHERE relkind = 'S'",
    ),
    (
        "schema",
        "CREATE USAGE",
        "nspname, coalesce(nspacl, acldefault('n', nspowner)), 0 FROM pg_namespace",
    ),
    (
        "database",
        "CREATE CONNECT TEMPORARY",
        "datname, coalesce(datacl, acldefault('d', datdba)), 0 FROM pg_database",
    ),
    (
        "tablespace",
        "CREATE",
        "spcname, coalesce(spcacl, acldefault('t', spcowner)), 0 FROM pg_tablespace",
    ),
    (
        "language",
        "USAGE",
        "lanname, coalesce(lanacl, acldefault('l', lanowner)), 0 FROM pg_language",
    ),
];

struct Grant {
    /// What stands between `GRANT` and `TO`.
    what: String,
    /// The clause that lets the role pass it on.
    option: &'static str,
    /// Has a row for each object and privilege. `held` is null if the role lacks it, and true if
    /// it may pass it on.
    query: String,
}

impl Object {
    fn is_in_schema(&self) -> bool {
        matches!(self.object_type.as_str(), "table" | "sequence")
    }

    fn is_all(&self) -> bool {
        self.is_in_schema() && self.object_name == "ALL"
    }

    fn grant(&self, role: &str) -> Answer<Grant> {
        let role_id = |name| {
            format!(
                "(SELECT oid FROM pg_roles WHERE rolname = {})",
                literal(name)
            )
        };
        let grantee = if role == "public" {
            "0".into()
        } else {
            role_id(role)
        };
        let (kind, object) = (self.object_type.as_str(), identifier(&self.object_name)?);
        if kind == "group" {
            let group = role_id(&self.object_name);
            return Ok(Grant {
                what: object,
                option: " WITH ADMIN OPTION",
                query: format!(
                    "SELECT bool_or(admin_option) AS held FROM pg_auth_members \
                     WHERE roleid = {group} AND member = {grantee}"
                ),
            });
        }
        let known = TYPES.iter().find(|(name, ..)| *name == kind);
        let (_, all, objects) = known.ok_or_else(|| lacking(format!("privileges on a {kind}")))?;
        let privileges = self.privileges_of(all)?;
        let schema = identifier(&self.prepend)?;
        let in_schema = format!(
            "space = (SELECT oid FROM pg_namespace WHERE nspname = {})",
            literal(&self.prepend)
        );
        let named = format!("name = {}", literal(&self.object_name));
        let (target, filter) = match (self.is_all(), self.is_in_schema()) {
            (true, _) => (format!("ALL {kind}s IN SCHEMA {schema}"), in_schema),
            (_, true) => (
                format!("{kind} {schema}.{object}"),
                format!("{named} AND {in_schema}"),
            ),
            _ => (format!("{kind} {object}"), named),
        };
        let list = privileges.join(",");
        Ok(Grant {
            what: format!("{list} ON {target}"),
            option: " WITH GRANT OPTION",
            query: format!(
                "SELECT (SELECT bool_or(is_grantable) FROM aclexplode(acl) \
                 WHERE grantee = {grantee} AND privilege_type = wanted) AS held \
                 FROM (SELECT {objects}) objects (name, acl, space), unnest('{{{list}}}'::text[]) wanted \
                 WHERE {filter}"
            ),
        })
    }

    /// Only words of `all` are returned, so they need no quoting.
    fn privileges_of(&self, all: &'static str) -> Answer<Vec<&'static str>> {
        let mut privileges = Vec::new();
        for given in &self.privileges.0 {
            let given = given.to_uppercase();
            let is_meant = |word: &&str| {
                given == "ALL" || given == *word || (given == "TEMP" && *word == "TEMPORARY")
            };
            let before = privileges.len();
            privileges.extend(all.split(' ').filter(is_meant));
            if privileges.len() == before {
                return Err(invalid(format!(
                    "a {} has no privilege {given}",
                    self.object_type
                )));
            }
        }
        if privileges.is_empty() {
            return Err(invalid("give the privileges"));
        }
        Ok(privileges)
    }
}
