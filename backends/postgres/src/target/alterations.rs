//! The ALTER TABLE statements that give a target's table the columns and the key of the stream's.

use redoferry_apply::target::Table;
use redoferry_common::config::DdlMode;
use redoferry_common::{Column, ErrorKind, Result, TableSchema, quoted};

use super::dml::listed;
use super::layout::TargetTable;
use super::steps::Step;
use crate::catalog::CatalogColumn;
use crate::names::sql_name;
use crate::session::Session;
use crate::types::{Form, covers, declared, stream_type};

/// `before` is the schema that the stream's rows so far have, if there are any.
pub(super) fn between(
    session: &mut Session,
    before: Option<&TableSchema>,
    table: &Table,
    found: &TargetTable,
) -> Result<Vec<Step>> {
    let alterations = Alterations { table, found, before: before.filter(|_| table.ddl != DdlMode::Ignore) };
    let mut steps = alterations.of_old_columns();
    for column in &table.schema.columns {
        steps.extend(alterations.of_column(session, column)?);
    }
    steps.extend(alterations.of_key());
    Ok(steps)
}

struct Alterations<'a> {
    table: &'a Table,
    found: &'a TargetTable,
    before: Option<&'a TableSchema>,
}

#[derive(PartialEq)]
enum Effect {
    /// It only makes room: for a new column, a longer value or a NULL.
    Extends,
    Alters,
}

impl Alterations<'_> {
    fn step(&self, cause: String, clause: String, effect: Effect) -> Step {
        let (name, ddl) = (self.found.sql_name(), self.table.ddl);
        let is_allowed = ddl == DdlMode::Apply || ddl == DdlMode::Add && effect == Effect::Extends;
        Step { cause: format!("{name}: {cause}"), statement: format!("ALTER TABLE {name} {clause}"), is_allowed }
    }

    /// The target's column that has the values of this column of the stream, under the name that it had before.
    fn under_old_name(&self, id: u16) -> Option<&CatalogColumn> {
        let old = self
            .before?
            .column(id)
            .filter(|old| self.table.schema.column(id).is_none_or(|new| new.name != old.name))?;
        let Some(heir) = self.table.schema.column_named(&old.name) else { return self.found.column(&old.name) };
        // Another column has taken the name. The target may have followed by hand, so the names show what is left to do.
        let is_due = match self.table.schema.column(id) {
            Some(new) => self.found.column(&new.name).is_none(),
            None => self.before?.column(heir.id).is_some_and(|former| {
                self.table.schema.column_named(&former.name).is_none() && self.found.column(&former.name).is_some()
            }),
        };
        self.found.column(&old.name).filter(|_| is_due)
    }

    fn of_old_columns(&self) -> Vec<Step> {
        let mut old_columns = Vec::from_iter(self.before.iter().flat_map(|before| &before.columns));
        // A name must be free before another column takes it.
        old_columns.sort_by_key(|old| self.table.schema.column_named(&old.name).is_none());
        let step = |old: &Column| {
            let name = sql_name(&old.name);
            let (cause, clause) = match self.table.schema.column(old.id).map(|new| sql_name(&new.name)) {
                Some(new) => (format!("{name} was renamed to {new}"), format!("RENAME COLUMN {name} TO {new}")),
                None => (format!("{name} was dropped"), format!("DROP COLUMN {name}")),
            };
            self.step(cause, clause, Effect::Alters)
        };
        old_columns.into_iter().filter(|old| self.under_old_name(old.id).is_some()).map(step).collect()
    }

    /// Whether every value of the column can be read as this type. A transaction must be open.
    fn converts(&self, session: &mut Session, column: &CatalogColumn, type_name: &str) -> Result<bool> {
        let query = format!("SELECT count({}::text::{type_name}) FROM {}", quoted(&column.name), self.found.own_rows());
        match session.undone(|session| session.run(&query)) {
            Err(error) if error.kind() == ErrorKind::BadValue => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Replaces a primary key that would refuse the source's rows. Only `ddl = "apply"` does, since it may never refuse one.
    fn of_key(&self) -> Option<Step> {
        let (before, schema) = (self.before?, &self.table.schema);
        let primary = self.found.unique_keys.iter().find(|key| key.is_primary)?;
        let numbers = |key: &[u16]| {
            let here = |id: &u16| self.under_old_name(*id).or_else(|| self.found.column(&schema.column(*id)?.name));
            key.iter().map(|id| here(id).map(|column| column.number)).collect::<Option<Vec<_>>>()
        };
        let is_outdated = before.key != schema.key && numbers(&before.key).as_ref() == Some(&primary.columns);
        let is_free = self.table.rule.key.is_none() && self.found.role.children.is_empty();
        if !is_outdated || !is_free || self.table.ddl != DdlMode::Apply {
            return None;
        }
        let names = listed(schema.key.iter().filter_map(|id| Some(sql_name(&schema.column(*id)?.name))));
        let added = match numbers(&schema.key) {
            _ if schema.key.is_empty() => String::new(),
            Some(_) => format!(", ADD PRIMARY KEY ({names})"),
            // A new column has no values yet.
            None => format!(", ADD UNIQUE ({names})"),
        };
        Some(self.step(
            "its key was changed".to_owned(),
            format!("DROP CONSTRAINT {}{added}", primary.name),
            Effect::Alters,
        ))
    }

    fn of_column(&self, session: &mut Session, column: &Column) -> Result<Vec<Step>> {
        let (name, new, table) = (sql_name(&column.name), column.column_type, self.table);
        let old = self.before.and_then(|before| before.column(column.id));
        let has_left = |here: &&CatalogColumn| {
            self.before.iter().flat_map(|it| &it.columns).any(|it| self.under_old_name(it.id) == Some(here))
        };
        let Some(here) = self.under_old_name(column.id).or(self.found.column(&column.name).filter(|it| !has_left(it)))
        else {
            // The target may have dropped or renamed it ahead of the stream. Only a change that needs it is held.
            let may_lack = table.ddl == DdlMode::Ignore || old.is_some() && !table.schema.key.is_empty();
            if may_lack && !table.schema.key.contains(&column.id) {
                return Ok(Vec::new());
            }
            let effect = if self.before.is_some() && old.is_none() { Effect::Extends } else { Effect::Alters };
            let clause = format!("ADD COLUMN {name} {}", declared(session, new)?);
            return Ok(vec![self.step(format!("it lacks {name}"), clause, effect)]);
        };
        let (mut steps, own_type) = (Vec::new(), stream_type(here, false));
        let is_changed = old.is_some_and(|old| old.column_type != new);
        if !Form::of(here).can_hold(new) || is_changed && !covers(own_type, new) {
            let type_name = declared(session, new)?;
            let (cause, clause) = (
                format!("{name} is a {}, not a {type_name}", here.type_name),
                format!("ALTER {name} TYPE {type_name}"),
            );
            let is_wider = is_changed && (covers(new, own_type) || old.is_some_and(|old| covers(new, old.column_type)));
            // Values that don't convert were replaced at the source, and the resync that follows brings the new ones.
            let may_be_emptied = is_changed && table.rule.rows.is_empty();
            steps.extend(match () {
                () if type_name == here.type_name => None,
                () if is_wider => Some(self.step(cause, clause, Effect::Extends)),
                () if may_be_emptied && !self.converts(session, here, &type_name)? => {
                    Some(self.step(cause, format!("ALTER {name} DROP NOT NULL, {clause} USING NULL"), Effect::Alters))
                }
                () => Some(self.step(cause, format!("{clause} USING {name}::text::{type_name}"), Effect::Alters)),
            });
        }
        // The key is named if it ever refuses a row.
        let is_in_primary_key =
            self.found.unique_keys.iter().any(|it| it.is_primary && it.columns.contains(&here.number));
        if column.nullable && here.is_required && old.is_some_and(|old| !old.nullable) && !is_in_primary_key {
            steps.push(self.step(
                format!("{name} may now be NULL"),
                format!("ALTER {name} DROP NOT NULL"),
                Effect::Extends,
            ));
        }
        Ok(steps)
    }
}
