//! What the target itself does when a table's rows change: triggers, keys, defaults and collations.

use redoferry_apply::target::Table;
use redoferry_common::{Error, Result, TableName, quoted};

use crate::{Bind, Row, Session, privileges};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDelete {
    Cascade,
    SetNull,
}

/// A constraint or unique index that can refuse a change.
pub(super) struct Rule {
    /// Its owner and name.
    pub name: TableName,
    /// The table that it is declared on.
    pub table: TableName,
    pub kind: RuleKind,
    pub at_source: AtSource,
}

/// Whether the source has the same rule. The stream's schema tells that only of a primary key.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AtSource {
    Present,
    Gone,
    Unknown,
}

pub(super) enum RuleKind {
    PrimaryKey(Vec<String>),
    UniqueIndex,
    Other,
}

/// An enabled foreign key from one table to `parent`.
pub(super) struct ForeignKey {
    pub name: String,
    pub parent: TableName,
    pub is_deferrable: bool,
    /// Whether a row can be stored without its parent for a while, with NULL in a column that is not in the key.
    pub may_be_null: bool,
}

#[derive(Default)]
pub(super) struct Constraints {
    /// The table's own, and the foreign keys that refer to it.
    pub rules: Vec<Rule>,
    pub foreign_keys: Vec<ForeignKey>,
    pub has_triggers: bool,
    /// Whether an index makes sure, at each statement, that no two rows share the stream's key.
    pub has_unique_key: bool,
    pub has_deferrable: bool,
    pub parents: Vec<TableName>,
    /// Each enabled foreign key: its parent, and those of its columns that may be NULL here and are not in the key.
    pub references: Vec<(TableName, Vec<u16>)>,
    pub children: Vec<TableName>,
    /// Whether deleting a parent row deletes rows here.
    pub is_cascaded_into: bool,
    /// The children that deleting a row here changes.
    pub cascades: Vec<(TableName, OnDelete)>,
    /// The columns that may be NULL at the source, and get a default for that here.
    pub defaulted_on_null: Vec<u16>,
    /// The columns whose own collation overrides the session's binary one.
    pub collated: Vec<u16>,
}

impl Constraints {
    pub(super) fn read(session: &mut dyn Session, table: &Table) -> Result<Self> {
        let name: [Bind; 2] = [table.target.owner.as_str().into(), table.target.name.as_str().into()];
        let triggers = enabled_triggers(session, &table.target)?;
        if !table.may_have_triggers {
            let triggers = triggers.as_ref().ok_or_else(|| triggers_hidden(table))?;
            triggers.first().map_or(Ok(()), |trigger| Err(trigger_would_fire(table, trigger)))?;
        }
        let query = "SELECT i.INDEX_NAME, k.COLUMN_NAME, i.OWNER FROM ALL_INDEXES i \
                     JOIN ALL_IND_COLUMNS k ON k.INDEX_OWNER = i.OWNER AND k.INDEX_NAME = i.INDEX_NAME \
                     WHERE i.TABLE_OWNER = :1 AND i.TABLE_NAME = :2 AND i.UNIQUENESS = 'UNIQUE' ORDER BY i.INDEX_NAME";
        let indexed = session.rows(query, &name)?;
        // An index passes over rows whose columns are all NULL.
        let is_in_key = |name: &str| {
            table.schema.column_named(name).is_some_and(|it| table.schema.key.contains(&it.id) && !it.nullable)
        };
        let mut indexes = indexed.chunk_by(|a, b| a.text(0) == b.text(0));
        let query = "SELECT c.CONSTRAINT_NAME, k.COLUMN_NAME, c.CONSTRAINT_TYPE, c.DEFERRABLE FROM ALL_CONSTRAINTS c \
                     LEFT JOIN ALL_CONS_COLUMNS k ON k.OWNER = c.OWNER AND k.CONSTRAINT_NAME = c.CONSTRAINT_NAME \
                     WHERE c.OWNER = :1 AND c.TABLE_NAME = :2 AND c.STATUS = 'ENABLED' ORDER BY c.CONSTRAINT_NAME";
        let declared = session.rows(query, &name)?;
        let mut constraints = Self {
            has_triggers: triggers.is_none_or(|triggers| !triggers.is_empty()),
            has_unique_key: indexes.any(|columns| columns.iter().all(|row| is_in_key(row.text(1)))),
            has_deferrable: declared.iter().any(|row| row.text(3) == "DEFERRABLE"),
            rules: own_rules(table, &declared, &indexed),
            ..Self::default()
        };
        for (own, other) in [("c", "p"), ("p", "c")] {
            let query = format!(
                "SELECT {other}.OWNER, {other}.TABLE_NAME, c.DELETE_RULE, c.DEFERRABLE, c.CONSTRAINT_NAME \
                 FROM DBA_CONSTRAINTS c \
                 JOIN DBA_CONSTRAINTS p ON p.OWNER = c.R_OWNER AND p.CONSTRAINT_NAME = c.R_CONSTRAINT_NAME \
                 WHERE {own}.OWNER = :1 AND {own}.TABLE_NAME = :2 AND c.CONSTRAINT_TYPE = 'R' AND c.STATUS = 'ENABLED'"
            );
            // A cascade also reaches the tables that ALL_CONSTRAINTS hides from this user.
            let rows = match rows_if_granted(session, &query, &name)? {
                Some(rows) => rows,
                None => session.rows(&query.replace("DBA_", "ALL_"), &name)?,
            };
            for row in rows {
                let related = TableName::new(row.text(0), row.text(1));
                constraints.has_deferrable |= row.text(3) == "DEFERRABLE";
                if own == "c" {
                    constraints.is_cascaded_into |= row.text(2) == "CASCADE";
                    let nullable = nullable_columns(session, table, row.text(4))?;
                    constraints.foreign_keys.push(ForeignKey {
                        name: row.text(4).to_owned(),
                        parent: related.clone(),
                        is_deferrable: row.text(3) == "DEFERRABLE",
                        may_be_null: !nullable.is_empty(),
                    });
                    constraints.references.push((related.clone(), nullable));
                    constraints.parents.push(related);
                } else {
                    let on_delete = if row.text(2) == "CASCADE" { OnDelete::Cascade } else { OnDelete::SetNull };
                    constraints.cascades.extend((row.text(2) != "NO ACTION").then(|| (related.clone(), on_delete)));
                    let (name, table) = (TableName::new(&related.owner, row.text(4)), related.clone());
                    constraints.rules.push(Rule { name, table, kind: RuleKind::Other, at_source: AtSource::Unknown });
                    constraints.children.push(related);
                }
            }
        }
        constraints.read_columns(session, table, &name)?;
        Ok(constraints)
    }

    fn read_columns(&mut self, session: &mut dyn Session, table: &Table, name: &[Bind]) -> Result<()> {
        if !session.version().has_identity_columns() {
            return Ok(());
        }
        let collation = if session.version().has_collations() { "COLLATION" } else { "'BINARY'" };
        let query = format!(
            "SELECT COLUMN_NAME, DEFAULT_ON_NULL, {collation} FROM ALL_TAB_COLS WHERE OWNER = :1 AND TABLE_NAME = :2"
        );
        for row in session.rows(&query, name)? {
            let Some(column) = table.schema.column_named(row.text(0)) else { continue };
            self.defaulted_on_null.extend((row.text(1) == "YES" && column.nullable).then_some(column.id));
            self.collated.extend((!matches!(row.text(2), "" | "BINARY" | "USING_NLS_COMP")).then_some(column.id));
        }
        Ok(())
    }
}

/// Takes the rows of the table's constraints and of its unique indexes, each with a name and a column.
///
/// Constraints come first, because an index often has the name of the constraint that it enforces.
fn own_rules(table: &Table, declared: &[Row], indexed: &[Row]) -> Vec<Rule> {
    let rule = |name, kind| Rule { name, table: table.target.clone(), kind, at_source: AtSource::Unknown };
    let constraint = |rows: &[Row]| {
        let name = TableName::new(&table.target.owner, rows[0].text(0));
        if rows[0].text(2) != "P" {
            return rule(name, RuleKind::Other);
        }
        let columns = Vec::from_iter(rows.iter().map(|row| row.text(1).to_owned()));
        let ids = columns.iter().map(|name| Some(table.schema.column_named(name)?.id)).collect::<Option<Vec<_>>>();
        let key = &table.schema.key;
        let at_source = match ids.map(|ids| !key.is_empty() && key.iter().all(|id| ids.contains(id))) {
            Some(true) => AtSource::Present,
            // The policy's own `key` hides the source's, and under a filter the duplicate may be another stream's row.
            Some(false) if table.rule.key.is_none() && table.owned_rows.is_empty() => AtSource::Gone,
            _ => AtSource::Unknown,
        };
        Rule { at_source, ..rule(name, RuleKind::PrimaryKey(columns)) }
    };
    let index = |rows: &[Row]| rule(TableName::new(rows[0].text(2), rows[0].text(0)), RuleKind::UniqueIndex);
    let same_name = |a: &Row, b: &Row| a.text(0) == b.text(0);
    declared.chunk_by(same_name).map(constraint).chain(indexed.chunk_by(same_name).map(index)).collect()
}

/// The columns of a constraint that may be NULL at the target, and are not in the stream's key.
fn nullable_columns(session: &mut dyn Session, table: &Table, constraint: &str) -> Result<Vec<u16>> {
    let query = "SELECT k.COLUMN_NAME FROM ALL_CONS_COLUMNS k JOIN ALL_TAB_COLS t \
                 ON t.OWNER = k.OWNER AND t.TABLE_NAME = k.TABLE_NAME AND t.COLUMN_NAME = k.COLUMN_NAME \
                 WHERE k.OWNER = :1 AND k.CONSTRAINT_NAME = :2 AND t.NULLABLE = 'Y' ORDER BY k.POSITION";
    let rows = session.rows(query, &[table.target.owner.as_str().into(), constraint.into()])?;
    let ids = rows.iter().filter_map(|row| table.schema.column_named(row.text(0))).map(|column| column.id);
    Ok(ids.filter(|id| !table.schema.key.contains(id)).collect())
}

fn rows_if_granted(session: &mut dyn Session, query: &str, binds: &[Bind]) -> Result<Option<Vec<Row>>> {
    match session.rows(query, binds) {
        Err(error) if matches!(error.ora(), Some(942 | 1031 | 41900)) => Ok(None),
        rows => rows.map(Some),
    }
}

/// Each with its owner and name, or `None` if the dictionary hides them from this user.
pub(super) fn enabled_triggers(session: &mut dyn Session, table: &TableName) -> Result<Option<Vec<Row>>> {
    let name: [Bind; 2] = [table.owner.as_str().into(), table.name.as_str().into()];
    let query = "SELECT OWNER, TRIGGER_NAME FROM DBA_TRIGGERS \
                 WHERE TABLE_OWNER = :1 AND TABLE_NAME = :2 AND STATUS = 'ENABLED' ORDER BY 1, 2";
    if let Some(rows) = rows_if_granted(session, query, &name)? {
        return Ok(Some(rows));
    }
    // No ANY TABLE privilege is enough for ALL_TRIGGERS.
    let grants = "SELECT PRIVILEGE FROM ALL_TAB_PRIVS WHERE TABLE_SCHEMA = :1 AND TABLE_NAME = :2";
    let is_shown = !session.rows(grants, &name)?.is_empty()
        || privileges::user(session)? == table.owner
        || privileges::held(session)?.contains("CREATE ANY TRIGGER");
    is_shown.then(|| session.rows(&query.replace("DBA_", "ALL_"), &name)).transpose()
}

pub(super) fn triggers_hidden(table: &Table) -> Error {
    Error::failed(format!("this user can't see whether {} has triggers", table.target))
        .fix("GRANT SELECT ON SYS.DBA_TRIGGERS to this user, or grant it any right on that table by name")
}

/// Takes a row of [`enabled_triggers`].
pub(super) fn trigger_would_fire(Table { target, .. }: &Table, trigger: &Row) -> Error {
    let (owner, name) = (trigger.text(0), trigger.text(1));
    let message = format!(
        "the trigger {owner}.{name} on {target} would fire, although triggers have already fired at the source"
    );
    let otherwise = "if it is meant to fire or passes over this user, set `allow_triggers = true` in the policy";
    Error::failed(message).fix(format!("ALTER TRIGGER {}.{} DISABLE; or, {otherwise}", quoted(owner), quoted(name)))
}
