//! Everything about an Oracle target that would hold a stream, found without writing.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_apply::TableRecord;
use redoferry_apply::target::{RecordKind, Table};
use redoferry_common::config::{Config, DdlMode, OracleLogin, Policy, TableRule};
use redoferry_common::{Column, DataType, Error, Result, StreamName, TableId, TableName, TableSchema, quoted};
use redoferry_queue::Severity;

use super::constraints::{self, Constraints, OnDelete};
use super::control_tables::{self, OracleControlTables};
use super::rings::{self, Link};
use super::value_checks::is_unicode;
use super::{differences, schema};
use crate::catalog::{self, CatalogTable};
use crate::{Bind, Session, privileges};

/// What an origin says of its source.
pub struct SourceDescription {
    pub origin: String,
    pub character_set: String,
    /// By policy.
    pub schemas: BTreeMap<String, Vec<TableSchema>>,
}

/// The system privileges that `user` needs to create and alter a policy's tables, if the policy has it do so.
pub fn ddl_privileges(policy: &Policy, user: &str) -> Vec<&'static str> {
    let is_elsewhere = policy.tables.iter().any(|rule| rule.target_of(&rule.pattern.name).owner != user);
    let create = ["CREATE ANY TABLE", "CREATE ANY INDEX"];
    let write = ["SELECT ANY TABLE", "INSERT ANY TABLE", "UPDATE ANY TABLE", "DELETE ANY TABLE"];
    match (policy.ddl == DdlMode::Apply, policy.create_tables, is_elsewhere) {
        (false, false, _) => Vec::new(),
        (_, _, false) => vec!["CREATE TABLE"],
        (false, true, true) => [&create[..], &write].concat(),
        (true, _, true) => [&create[..], &write, &["ALTER ANY TABLE", "DROP ANY TABLE"]].concat(),
    }
}

/// Whether `user` needs a grant to add and widen the columns of this table, as `ddl = "add"` does.
pub fn needs_alter(policy: &Policy, user: &str, table: &TableName) -> bool {
    policy.ddl == DdlMode::Add && table.owner != user
}

/// Fails only if it can't log in.
pub fn check_target(
    config: &Config,
    login: &OracleLogin,
    sources: &[SourceDescription],
) -> Result<Vec<(Severity, Error)>> {
    let mut session = crate::connect_to_tables(login)?;
    let session = session.as_mut();
    let (user, held) = (privileges::user(session)?, privileges::held(session)?);
    let findings = crate::login_warnings(session, login)?.into_iter().map(|it| (Severity::Warning, it)).collect();
    let mut checker = Checker { session, user, held, findings };
    checker.step(Checker::control_tables);
    checker.step(Checker::foreign_key_access);
    for stream in config.routes_in().map(|route| &route.stream) {
        let source = sources.iter().find(|source| source.origin == stream.origin);
        if let Some(policy) = config.policy_named(&stream.policy) {
            checker.step(|checker| checker.stream(stream, policy, source));
        }
    }
    Ok(checker.findings)
}

/// Where a table's columns were learnt. Only the source's can show a difference.
#[derive(PartialEq, Eq)]
enum SchemaFrom {
    Source,
    Target,
}

struct Checker<'a> {
    session: &'a mut dyn Session,
    user: String,
    held: BTreeSet<String>,
    findings: Vec<(Severity, Error)>,
}

impl Checker<'_> {
    /// A step that fails is a finding, and the others go on.
    fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        let failure = step(self).err();
        self.findings.extend(failure.map(|error| (Severity::Error, error)));
    }

    fn note(&mut self, severity: Severity, message: String, fix: impl Into<String>) {
        self.findings.push((severity, Error::usage(message).fix(fix)));
    }

    fn lacks(&mut self, severity: Severity, privileges: &str, purpose: &str) {
        let fix = format!("GRANT {privileges} TO {}; `redoferry check --sql` prints every grant", quoted(&self.user));
        self.note(severity, format!("the login lacks {privileges}{purpose}"), fix);
    }

    fn holds(&self, privilege: &str) -> bool {
        self.held.contains(privilege) || privilege == "CREATE TABLE" && self.held.contains("CREATE ANY TABLE")
    }

    fn control_tables(&mut self) -> Result<()> {
        for (name, _) in control_tables::TABLES {
            if !self.holds("CREATE TABLE") && !privileges::may_query(self.session, name)? {
                self.lacks(Severity::Error, "CREATE TABLE", ", for apply's own tables");
                break;
            }
        }
        if !privileges::has_quota(self.session)? {
            let fix = format!("ALTER USER {} QUOTA UNLIMITED ON its default tablespace", quoted(&self.user));
            self.note(Severity::Error, "the login has no quota, for apply's own tables".to_owned(), fix);
        }
        Ok(())
    }

    fn foreign_key_access(&mut self) -> Result<()> {
        if !privileges::may_query(self.session, "DBA_CONSTRAINTS")? {
            let purpose = ", to notice a cascade into a table that it has no grant on";
            self.lacks(Severity::Warning, "SELECT ON SYS.DBA_CONSTRAINTS", purpose);
        }
        Ok(())
    }

    fn stream(&mut self, stream: &StreamName, policy: &Policy, source: Option<&SourceDescription>) -> Result<()> {
        let described = source.and_then(|source| source.schemas.get(&policy.name));
        let schemas = described.map_or_else(|| self.recorded_schemas(stream), |schemas| Ok(schemas.clone()))?;
        let (mut tables, mut unknown) = (Vec::new(), Vec::new());
        for schema in &schemas {
            self.step(|_| {
                Table::new(TableId(0), schema, policy, &[]).map(|table| tables.push((table, SchemaFrom::Source)))
            });
        }
        for rule in &policy.tables {
            if schemas.iter().any(|schema| policy.rule_for(&schema.name) == Some(rule)) {
                continue;
            }
            unknown.push(rule.pattern.to_string());
            for name in self.expected_names(policy, rule)? {
                let target = rule.target_of(&name);
                match catalog::table(self.session, &target)? {
                    Some(found) => self.step(|_| {
                        Table::new(TableId(0), &schema_from_target(name, found), policy, &[])
                            .map(|table| tables.push((table, SchemaFrom::Target)))
                    }),
                    None if rule.pattern.is_wildcard() || policy.create_tables || policy.ddl == DdlMode::Apply => {}
                    None => self.note(
                        Severity::Error,
                        format!("the target has no table {target}, or this user can't see it"),
                        "create it, set `create_tables` in the policy, or run the script of `redoferry check --sql`",
                    ),
                }
            }
        }
        let mut uncompared = Vec::from_iter(source.is_none().then(|| "the character set".to_owned()));
        uncompared.extend((!unknown.is_empty()).then(|| format!("the schema of {}", unknown.join(", "))));
        if !uncompared.is_empty() {
            let message = format!("{stream}: not compared with the source: {}", uncompared.join(" and "));
            let fix =
                format!("save `redoferry check --describe` at {}, and give it to `--against` here", stream.origin);
            self.note(Severity::Warning, message, fix);
        }
        if let Some(source) = source {
            self.character_set(source, &schemas)?;
        }
        let targets: BTreeSet<_> = tables.iter().map(|(table, _)| table.target.clone()).collect();
        let mut links = Vec::new();
        for (table, from) in tables {
            self.step(|checker| checker.table(table, from, &targets, &mut links));
        }
        self.findings.extend(rings::obstacles(links).into_iter().map(|warning| (Severity::Warning, warning)));
        self.right_to_alter(policy, &targets)?;
        let mut lacking = ddl_privileges(policy, &self.user);
        lacking.retain(|privilege| !self.holds(privilege));
        if !lacking.is_empty() {
            let severity =
                if self.has_all(&targets)? && unknown.is_empty() { Severity::Warning } else { Severity::Error };
            self.lacks(severity, &lacking.join(", "), &format!(", for `create_tables` or `ddl` in {}", policy.name));
        }
        Ok(())
    }

    /// Without the right, the stream only holds when a column is added or widened. So this is a warning.
    fn right_to_alter(&mut self, policy: &Policy, tables: &BTreeSet<TableName>) -> Result<()> {
        let query =
            "SELECT GRANTEE FROM ALL_TAB_PRIVS WHERE TABLE_SCHEMA = :1 AND TABLE_NAME = :2 AND PRIVILEGE = 'ALTER'";
        for table in tables {
            if needs_alter(policy, &self.user, table)
                && !self.holds("ALTER ANY TABLE")
                && self.session.rows(query, &[table.owner.as_str().into(), table.name.as_str().into()])?.is_empty()
                && schema::exists(self.session, table)?
            {
                let purpose = ", so a new or wider column at the source will hold the stream";
                self.lacks(Severity::Warning, &format!("ALTER ON {}", table.quoted()), purpose);
            }
        }
        Ok(())
    }

    fn has_all(&mut self, tables: &BTreeSet<TableName>) -> Result<bool> {
        tables.iter().try_fold(true, |all, table| Ok(all && schema::exists(self.session, table)?))
    }

    fn recorded_schemas(&mut self, stream: &StreamName) -> Result<Vec<TableSchema>> {
        match (OracleControlTables { session: self.session, stream }).records(RecordKind::Table, None) {
            Err(error) if error.ora() == Some(control_tables::NO_SUCH_TABLE) => Ok(Vec::new()),
            records => records?.iter().map(|(id, record)| Ok(TableRecord::decode(*id, record)?.schema)).collect(),
        }
    }

    /// The source's names for a rule's tables, going by what the target has.
    fn expected_names(&mut self, policy: &Policy, rule: &TableRule) -> Result<Vec<TableName>> {
        if !rule.pattern.is_wildcard() {
            return Ok(vec![rule.pattern.name.clone()]);
        }
        let found = catalog::table_names(self.session, &rule.target_of(&rule.pattern.name).owner)?;
        let names = found.into_iter().map(|table| TableName::new(&rule.pattern.name.owner, table.name));
        Ok(names.filter(|name| policy.capturing_rule(name) == Some(rule)).collect())
    }

    fn character_set(&mut self, source: &SourceDescription, schemas: &[TableSchema]) -> Result<()> {
        let (origin, there, here) = (&source.origin, &source.character_set, catalog::character_set(self.session)?);
        let mut types = schemas.iter().flat_map(|schema| &schema.columns).map(|column| column.column_type);
        let differs = format!("the character set is {there} at {origin} and {here} here");
        if *there == here || there == "US7ASCII" {
            return Ok(());
        }
        if !is_unicode(&here) {
            let fix = "use an AL32UTF8 target, or make the columns concerned NVARCHAR2 or NCLOB here";
            self.note(Severity::Warning, format!("{differs}: a character that it lacks will hold the stream"), fix);
        } else if types.any(|it| matches!(it.kind, DataType::Char | DataType::Varchar) && !it.in_characters) {
            let fix = "declare text columns here by characters, like VARCHAR2(40 CHAR)";
            self.note(Severity::Warning, format!("{differs}: text can take more bytes than its column has"), fix);
        }
        Ok(())
    }

    /// Adds the table's foreign keys to `links`.
    fn table(
        &mut self,
        mut table: Table,
        from: SchemaFrom,
        targets: &BTreeSet<TableName>,
        links: &mut Vec<Link>,
    ) -> Result<()> {
        // Reading the layout would stop at the first trigger.
        if !std::mem::replace(&mut table.may_have_triggers, true) && schema::exists(self.session, &table.target)? {
            let triggers = constraints::enabled_triggers(self.session, &table.target)?;
            self.findings.extend(triggers.is_none().then(|| (Severity::Error, constraints::triggers_hidden(&table))));
            for trigger in triggers.unwrap_or_default() {
                self.findings.push((Severity::Error, constraints::trigger_would_fire(&table, &trigger)));
            }
        }
        if let Err(mismatch) = schema::layout(self.session, None, &table) {
            self.findings.extend(mismatch.allowed_ddl.is_empty().then_some((Severity::Error, mismatch.error)));
        }
        let Some(found) = catalog::table(self.session, &table.target)? else { return Ok(()) };
        self.grants(&found)?;
        self.identity(&table, &found)?;
        let constraints = Constraints::read(self.session, &table)?;
        self.relations(&table.target, &constraints, targets);
        links.extend(constraints.foreign_keys.into_iter().map(|key| (table.target.clone(), key)));
        if from == SchemaFrom::Source { self.columns(&table, &found) } else { Ok(()) }
    }

    fn grants(&mut self, table: &CatalogTable) -> Result<()> {
        let name = table.name.quoted();
        let mut lacking = Vec::from_iter((!privileges::may_query(self.session, &name)?).then_some("SELECT"));
        let mut statements = Vec::new();
        if let Some(column) = table.columns.iter().find(|it| it.stored_at.is_some() && !it.is_system && !it.is_identity)
        {
            let column = quoted(&column.name);
            statements.push(("INSERT", format!("INSERT INTO {name} ({column}) VALUES (NULL)")));
            statements.push(("UPDATE", format!("UPDATE {name} SET {column} = NULL")));
        }
        statements.push(("DELETE", format!("DELETE FROM {name}")));
        for (privilege, statement) in statements {
            lacking.extend((!privileges::may_run(self.session, &statement)?).then_some(privilege));
        }
        if !lacking.is_empty() {
            self.lacks(Severity::Error, &format!("{} ON {name}", lacking.join(", ")), "");
        }
        Ok(())
    }

    fn column_names(&mut self, view: &str, condition: &str, table: &TableName) -> Result<Vec<String>> {
        let query = format!("SELECT COLUMN_NAME FROM {view} WHERE OWNER = :1 AND TABLE_NAME = :2 AND {condition}");
        let binds: [Bind; 2] = [table.owner.as_str().into(), table.name.as_str().into()];
        Ok(self.session.rows(&query, &binds)?.iter().map(|row| row.text(0).to_owned()).collect())
    }

    fn identity(&mut self, table: &Table, found: &CatalogTable) -> Result<()> {
        if !found.columns.iter().any(|column| column.is_identity) {
            return Ok(());
        }
        let always = self.column_names("ALL_TAB_IDENTITY_COLS", "GENERATION_TYPE = 'ALWAYS'", &table.target)?;
        for name in always.iter().filter(|name| table.schema.column_named(name).is_some()) {
            let message =
                format!("{name} of {} is GENERATED ALWAYS, and would refuse the source's values", table.target);
            self.note(Severity::Error, message, modify_column(&table.target, name, "GENERATED BY DEFAULT AS IDENTITY"));
        }
        Ok(())
    }

    /// The differences that apply meets only when a row doesn't fit.
    fn columns(&mut self, table: &Table, found: &CatalogTable) -> Result<()> {
        let target = &table.target;
        let defaulted = self.column_names("ALL_TAB_COLS", "DEFAULT_LENGTH > 0", target)?;
        for at_target in found.columns.iter().filter(|column| !column.is_system && column.stored_at.is_some()) {
            let name = &at_target.name;
            let modify = |how: &str| modify_column(target, name, how);
            let Some(at_source) = table.schema.column_named(name) else {
                if !at_target.nullable && !at_target.is_identity && !defaulted.contains(name) {
                    let message = format!("{name} of {target} is NOT NULL with no default, and the stream lacks it");
                    self.note(Severity::Error, message, format!("give it a default, or {}", modify("NULL")));
                }
                continue;
            };
            if differences::is_narrower(at_target.column_type, at_source.column_type) {
                let (here, there) = (at_target.column_type, at_source.column_type);
                let message = format!("{name} of {target} is a {here}, narrower than the source's {there}");
                self.note(Severity::Warning, message, modify(&differences::declared(there)));
            }
            if at_source.nullable && !at_target.nullable {
                let message = format!("{name} of {target} is NOT NULL, and may be NULL at the source");
                self.note(Severity::Warning, message, modify("NULL"));
            }
        }
        Ok(())
    }

    fn relations(&mut self, target: &TableName, constraints: &Constraints, targets: &BTreeSet<TableName>) {
        for (child, on_delete) in &constraints.cascades {
            let effect = match (targets.contains(child), on_delete) {
                (true, OnDelete::Cascade) => "so a row that is missing there goes unnoticed when it is deleted",
                (true, OnDelete::SetNull) => "on top of the source's own updates",
                (false, _) => "which this stream doesn't carry",
            };
            let message = format!("a delete from {target} cascades into {child}, {effect}");
            self.note(Severity::Warning, message, "unless that is meant, make the foreign key anew without ON DELETE");
        }
        for parent in constraints.parents.iter().filter(|parent| !targets.contains(parent)) {
            let message = format!("a foreign key leads from {target} to {parent}, which its stream doesn't carry");
            let fix = "put both tables in one policy, or disable that foreign key; a child without its parent is held";
            self.note(Severity::Warning, message, fix);
        }
    }
}

fn modify_column(table: &TableName, column: &str, how: &str) -> String {
    format!("ALTER TABLE {} MODIFY ({} {how});", table.quoted(), quoted(column))
}

/// The target's own columns, for the checks that need nothing from the source.
fn schema_from_target(name: TableName, table: CatalogTable) -> TableSchema {
    let columns = (0..=u16::MAX).zip(table.columns.into_iter().filter(|column| !column.is_system));
    let columns =
        columns.map(|(id, it)| Column { id, name: it.name, column_type: it.column_type, nullable: it.nullable });
    TableSchema { name, columns: columns.collect(), key: Vec::new() }
}
