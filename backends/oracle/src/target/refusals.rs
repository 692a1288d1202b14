//! Says what to do when the target refuses a change or a DDL statement.
//!
//! Only the wording is chosen here. An error keeps its kind, whatever its message names.

use redoferry_common::{Error, TableName, quoted};

use super::constraints::{AtSource, Constraints, Rule, RuleKind};

/// Names the constraint that refused a change, and the statement that removes it.
pub(super) fn explain<'a>(error: Error, tables: impl IntoIterator<Item = &'a Constraints>) -> Error {
    let mut rules = tables.into_iter().flat_map(|constraints| &constraints.rules);
    let message = error.message();
    let (found, column) = match error.ora() {
        Some(1 | 2290..=2292) => (rules.find(|rule| message.contains(&format!("({})", rule.name))), None),
        Some(1400 | 1407) => {
            let column = column_named_in(message);
            (rules.find(|rule| column.as_ref().is_some_and(|(table, name)| rule.requires(table, name))), column)
        }
        _ => return error,
    };
    let (what, statement) = match (found, column) {
        (Some(rule), _) if rule.at_source == AtSource::Present => return error,
        (Some(rule), _) => (rule.name.to_string(), rule.removal()),
        (None, Some((table, column))) => (
            format!("NOT NULL on {table}.{column}"),
            format!("ALTER TABLE {} MODIFY ({} NULL)", table.quoted(), quoted(&column)),
        ),
        (None, None) => return error,
    };
    if found.is_some_and(|rule| rule.at_source == AtSource::Gone) {
        let cause =
            format!("the source has dropped or disabled its key, or never had it, and the target still has {what}");
        let fix = format!("the stream goes on by itself after this at the target: {statement}");
        return error.within(cause).replace_fix(fix);
    }
    let otherwise = error.next_step().map(|step| format!("; otherwise {step}")).unwrap_or_default();
    let fix =
        format!("if the source has dropped or disabled that constraint, run at the target: {statement}{otherwise}");
    let cause =
        format!("the target's constraint {what} refuses the change; the source may have dropped or disabled it");
    error.within(cause).replace_fix(fix)
}

/// The table and column in a message that has `("APP"."T"."C")`.
fn column_named_in(message: &str) -> Option<(TableName, String)> {
    let (names, _) = message.split_once("(\"")?.1.split_once("\")")?;
    let [owner, table, column] = Vec::from_iter(names.split("\".\""))[..] else { return None };
    Some((TableName::new(owner, table), column.to_owned()))
}

impl Rule {
    /// Whether this is a primary key that keeps NULL out of this column.
    fn requires(&self, table: &TableName, column: &str) -> bool {
        self.table == *table && matches!(&self.kind, RuleKind::PrimaryKey(key) if key.iter().any(|it| it == column))
    }

    fn removal(&self) -> String {
        match self.kind {
            RuleKind::UniqueIndex => format!("DROP INDEX {}", self.name.quoted()),
            _ => format!("ALTER TABLE {} DISABLE CONSTRAINT {}", self.table.quoted(), quoted(&self.name.name)),
        }
    }
}

/// Words the failure of DDL that the policy lets apply run.
pub(super) fn of_ddl(error: Error, statement: &str) -> Error {
    let fix = format!("the stream goes on by itself after a user who may has run this at the target: {statement}");
    let error = error.within(format!("cannot run {statement}"));
    match error.ora() {
        Some(942 | 1031 | 41900) => {
            error.replace_fix(fix + "; or grant this user the right, as `redoferry check --sql` does")
        }
        _ => error.fix(fix),
    }
}
