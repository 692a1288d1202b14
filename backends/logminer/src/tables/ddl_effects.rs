//! Follows committed DDL: how it changes a table's layout, and what the streams must be told.

use redoferry_common::{Cell, ColumnType, DataType, TableId, TableName, Value};
use serde::{Deserialize, Serialize};

use super::decode::is_time;
use super::{Layout, Table, TableRegistry};
use crate::sql::Parsed;
use crate::sql::ddl::{Alteration, ColumnDefault, ColumnDefinition, Ddl};

/// A DDL statement that waits for its commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct DdlRow {
    pub table: TableName,
    pub object_id: u64,
    pub ddl: Ddl,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum DdlEffect {
    /// The table is new, and empty.
    Created(TableId, Layout),
    Altered(TableId, Layout),
    /// Every row gets these values.
    DefaultFilled(TableId, Vec<Cell>),
    Truncated(TableId),
    Dropped(TableId),
    /// Redo does not determine what the table now holds.
    Doubted {
        table: TableName,
        cause: String,
    },
    /// The table lost either all of its rows or none. Only a query on the table can tell which.
    MayBeEmptied {
        table: TableName,
        statement: String,
    },
}

impl DdlEffect {
    pub(crate) fn table(&self, tables: &TableRegistry) -> Option<TableId> {
        match self {
            Self::Created(id, _)
            | Self::Altered(id, _)
            | Self::DefaultFilled(id, _)
            | Self::Truncated(id)
            | Self::Dropped(id) => Some(*id),
            Self::Doubted { table, .. } | Self::MayBeEmptied { table, .. } => tables.named(&table.owner, &table.name),
        }
    }

    pub(crate) fn created_table(&self) -> Option<TableId> {
        if let Self::Created(id, _) = self { Some(*id) } else { None }
    }

    pub(crate) fn changes_layout(&self) -> bool {
        matches!(self, Self::Created(..) | Self::Altered(..) | Self::Dropped(_))
    }
}

/// Applies committed DDL to the registry. `may_adopt` says whether a new table of that name may be captured.
pub(crate) fn follow_ddl(
    tables: &mut TableRegistry,
    row: DdlRow,
    scn: u64,
    may_adopt: &dyn Fn(&TableName) -> bool,
) -> Vec<DdlEffect> {
    let doubted =
        |table: &TableName, cause: &str| vec![DdlEffect::Doubted { table: table.clone(), cause: cause.to_owned() }];
    let is_wanted = |name: &TableName| may_adopt(name) && tables.is_wanted(name);
    let known = tables.named(&row.table.owner, &row.table.name);
    // The catalog was read after this DDL, so the layout includes it already.
    let is_in_catalog = known.is_some_and(|id| scn <= tables.get(id).known_from_scn);
    match (known, row.ddl) {
        (Some(_), Ddl::Truncate { cascades: true }) if tables.captured().nth(1).is_some() => {
            doubted(&row.table, "TRUNCATE … CASCADE emptied it together with tables that it doesn't name")
        }
        (Some(id), Ddl::Truncate { .. }) => vec![DdlEffect::Truncated(id)],
        (Some(id), Ddl::Drop) if is_in_catalog => vec![DdlEffect::Truncated(id)],
        (_, Ddl::Opaque { what }) if known.is_some() || is_wanted(&row.table) => doubted(&row.table, &what),
        (Some(_), Ddl::Doubt { what }) => doubted(&row.table, &what),
        (Some(_), Ddl::MayEmpty { statement }) => vec![DdlEffect::MayBeEmptied { table: row.table, statement }],
        (Some(id), Ddl::Alter(parts)) if is_in_catalog => {
            row_changes(None, &tables.get(id).layout, id, &parts).unwrap_or_else(|cause| doubted(&row.table, &cause))
        }
        // The catalog already showed this table, under a name that the table got later.
        (_, Ddl::Create { .. })
            if tables.with_object_id(row.object_id).is_some_and(|id| scn <= tables.get(id).known_from_scn) =>
        {
            Vec::new()
        }
        _ if is_in_catalog => Vec::new(),
        (_, Ddl::Create { parts, is_index_organized }) if is_wanted(&row.table) => {
            let mut layout = Layout::empty(row.table.clone(), is_index_organized);
            if let Err(cause) = parts.iter().try_for_each(|part| layout.alter(&without_default(part))) {
                return doubted(&row.table, &cause);
            }
            // An index-organized table stores its key first, so the order of the stored columns is uncertain.
            layout.uncertain_from_place = if is_index_organized { Some(1) } else { layout.uncertain_from_place };
            let object_ids = Vec::from_iter((row.object_id != 0).then_some(row.object_id));
            let id = tables.register(Table { needs_check: true, ..Table::new(layout, object_ids, 0) });
            vec![DdlEffect::Created(id, tables.get(id).layout.clone())]
        }
        (None, Ddl::Rename { to }) if is_wanted(&TableName::new(&row.table.owner, &to)) => doubted(
            &TableName::new(&row.table.owner, to),
            &format!("{} was renamed to this name, and its rows were never replicated", row.table),
        ),
        (None, _) | (_, Ddl::Create { .. } | Ddl::Opaque { .. }) => Vec::new(),
        (Some(id), Ddl::Drop) => {
            tables.edit(id, |table| table.is_dropped = true);
            vec![DdlEffect::Dropped(id)]
        }
        (Some(id), Ddl::Rename { to }) => {
            let mut layout = tables.get(id).layout.clone();
            layout.name.name = to;
            set_layout(tables, id, layout, scn).into_iter().collect()
        }
        (Some(id), Ddl::Repartition) => tables.edit(id, |table| {
            table.needs_check = true;
            Vec::new()
        }),
        (Some(id), Ddl::Alter(parts)) => {
            alter(tables, id, &parts, scn).unwrap_or_else(|cause| doubted(&row.table, &cause))
        }
    }
}

fn alter(tables: &mut TableRegistry, id: TableId, parts: &[Alteration], scn: u64) -> Parsed<Vec<DdlEffect>> {
    let before = &tables.get(id).layout;
    let mut layout = before.clone();
    parts.iter().try_for_each(|part| layout.alter(part))?;
    let fills = row_changes(Some(before), &layout, id, parts)?;
    Ok(set_layout(tables, id, layout, scn).into_iter().chain(fills).collect())
}

fn set_layout(tables: &mut TableRegistry, id: TableId, layout: Layout, scn: u64) -> Option<DdlEffect> {
    tables.edit(id, |table| {
        table.needs_check = true;
        if table.layout == layout {
            return None;
        }
        table.earlier = Some((scn, std::mem::replace(&mut table.layout, layout.clone())));
        Some(DdlEffect::Altered(id, layout))
    })
}

/// Takes keys, hidden columns and sizes from the catalog, for a table that has had no DDL since the catalog was read.
pub(crate) fn confirm_layout(tables: &mut TableRegistry, id: TableId, mut from_catalog: Layout) -> Option<DdlEffect> {
    tables.edit(id, |table| {
        if !from_catalog.agrees_with(&table.layout) {
            let cause = "its columns in the catalog differ from the result of the DDL in redo".to_owned();
            return Some(DdlEffect::Doubted { table: table.layout.name.clone(), cause });
        }
        table.needs_check = false;
        from_catalog.take_ids_from(&table.layout);
        (std::mem::replace(&mut table.layout, from_catalog.clone()) != from_catalog)
            .then_some(DdlEffect::Altered(id, from_catalog))
    })
}

/// Drops a column's default. In a new table a default has no rows to fill, and needs no hidden column.
fn without_default(part: &Alteration) -> Alteration {
    match part {
        Alteration::Add(column) => Alteration::Add(ColumnDefinition { default: ColumnDefault::Null, ..column.clone() }),
        other => other.clone(),
    }
}

/// What ALTER TABLE does to the existing rows, for which Oracle writes no redo. `before` is the old layout, if known.
fn row_changes(before: Option<&Layout>, layout: &Layout, id: TableId, parts: &[Alteration]) -> Parsed<Vec<DdlEffect>> {
    let mut cells = Vec::new();
    for part in parts {
        let (Alteration::Add(column) | Alteration::Modify(column)) = part else { continue };
        let Some(column_type) = column.column_type.filter(|_| !column.is_virtual) else { continue };
        let name = &column.name;
        if matches!(part, Alteration::Modify(_)) {
            let old = before.and_then(|before| before.column(before.id_of(name)?));
            let is_stored = old.is_none_or(|old| old.stored_at.is_some());
            if is_stored && converts_values(old.map(|old| old.column_type), column_type) {
                let cause =
                    format!("ALTER TABLE padded or converted the values of {name} without writing them to redo");
                return Err(cause);
            }
        } else if let Some(column_id) = layout.id_of(name) {
            let value = default_value(&column.default, column_type)
                .ok_or_else(|| format!("its new column {name} has a default that only the database can compute"))?;
            cells.extend((!value.is_null()).then(|| Cell::new(column_id, value)));
        }
    }
    Ok(Vec::from_iter((!cells.is_empty()).then_some(DdlEffect::DefaultFilled(id, cells))))
}

/// Whether a change of type may alter values. Oracle allows other changes only if they keep every value.
fn converts_values(old: Option<ColumnType>, new: ColumnType) -> bool {
    match (old, new.kind) {
        (None, DataType::Char | DataType::NChar) => new.size != Some(1),
        (None, kind) => matches!(kind, DataType::Date | DataType::TimestampLocal),
        (Some(old), DataType::Char | DataType::NChar) => old.kind.is_text() && old != new,
        (Some(ColumnType { kind: DataType::Date, .. }), DataType::Timestamp) => false,
        (Some(old), kind) => is_time(old.kind) && is_time(kind) && old.kind != kind,
    }
}

/// The value of a default. `None` if it depends on the session or the time, or if Oracle would round or convert it.
fn default_value(default: &ColumnDefault, column_type: ColumnType) -> Option<Value> {
    let kind = column_type.kind;
    let is_numeric = matches!(kind, DataType::Number | DataType::BinaryFloat | DataType::BinaryDouble);
    let is_plain_integer = |text: &str| text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    match default {
        ColumnDefault::Null => Some(Value::Null),
        ColumnDefault::Text(text) if text.is_empty() => Some(Value::Null),
        // The suffixes `f` and `d` make a literal binary floating point, which rounds it.
        ColumnDefault::Number(text) | ColumnDefault::Text(text)
            if is_numeric && !text.ends_with(['f', 'F', 'd', 'D']) =>
        {
            Value::parse(kind, text).filter(|value| match (value, column_type.scale) {
                (Value::Number { scale, .. }, Some(most)) => i32::from(*scale) <= most,
                (Value::WideNumber(_), Some(_)) => false,
                _ => true,
            })
        }
        ColumnDefault::Number(text) if !is_plain_integer(text) => None,
        ColumnDefault::Number(text) | ColumnDefault::Text(text) if matches!(kind, DataType::Char | DataType::NChar) => {
            let width = column_type.size.unwrap_or(1).min(2000) as usize;
            text.is_ascii().then(|| Value::text(format!("{text:width$}")))
        }
        ColumnDefault::Number(text) | ColumnDefault::Text(text) if kind.is_text() && kind != DataType::Xml => {
            Some(Value::text(text.as_str()))
        }
        ColumnDefault::EmptyLob if kind.is_lob() => Some(kind.empty_value()),
        ColumnDefault::Date(day) if matches!(kind, DataType::Date | DataType::Timestamp) => {
            Value::parse(kind, &format!("{day} 00:00:00"))
        }
        ColumnDefault::YearToMonth(text) if kind == DataType::YearToMonth => Value::parse(kind, text),
        _ => None,
    }
}
