//! Following committed DDL: how it changes a table's layout, and what the streams must be told.

use redoferry_common::{Cell, ColumnType, DataType, TableId, TableName, Value};
use serde::{Deserialize, Serialize};

use super::{Layout, Table, Tables, rules_for};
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
pub(crate) enum Effect {
    /// The table is new, and empty.
    Created(TableId, Layout),
    Reshaped(TableId, Layout),
    /// Every row gets these values.
    Filled(TableId, Vec<Cell>),
    Truncated(TableId),
    Dropped(TableId),
    /// Redo can't say what the table now holds.
    Lost {
        table: TableName,
        cause: String,
    },
    /// It has lost all of its rows or none, and only the table can tell which.
    MayBeEmptied {
        table: TableName,
        statement: String,
    },
}

impl Effect {
    pub(crate) fn table(&self, tables: &Tables) -> Option<TableId> {
        match self {
            Self::Created(id, _)
            | Self::Reshaped(id, _)
            | Self::Filled(id, _)
            | Self::Truncated(id)
            | Self::Dropped(id) => Some(*id),
            Self::Lost { table, .. } | Self::MayBeEmptied { table, .. } => tables.named(&table.owner, &table.name),
        }
    }

    pub(crate) fn changes_layout(&self) -> bool {
        matches!(self, Self::Created(..) | Self::Reshaped(..) | Self::Dropped(_))
    }
}

impl Tables {
    /// `may_adopt` says whether a table of this name could be one of ours, though we don't have it yet.
    pub(crate) fn follow(&mut self, row: DdlRow, scn: u64, may_adopt: &dyn Fn(&TableName) -> bool) -> Vec<Effect> {
        let lost =
            |table: &TableName, cause: &str| vec![Effect::Lost { table: table.clone(), cause: cause.to_owned() }];
        let config = self.config.clone();
        let is_wanted = |name: &TableName| may_adopt(name) && rules_for(&config, name).next().is_some();
        let known = self.named(&row.table.owner, &row.table.name);
        // The catalog that we read already showed what this did to the layout.
        let is_shown = known.is_some_and(|id| scn <= self.get(id).known_from_scn);
        match (known, row.ddl) {
            (Some(_), Ddl::Truncate { cascades: true }) if self.captured().nth(1).is_some() => {
                lost(&row.table, "TRUNCATE … CASCADE emptied it together with tables that it doesn't name")
            }
            (Some(id), Ddl::Truncate { .. }) => vec![Effect::Truncated(id)],
            (Some(id), Ddl::Drop) if is_shown => vec![Effect::Truncated(id)],
            (_, Ddl::Opaque { what }) if known.is_some() || is_wanted(&row.table) => lost(&row.table, &what),
            (Some(_), Ddl::Doubt { what }) => lost(&row.table, &what),
            (Some(_), Ddl::MayEmpty { statement }) => vec![Effect::MayBeEmptied { table: row.table, statement }],
            (Some(id), Ddl::Alter(parts)) if is_shown => {
                row_changes(None, &self.get(id).layout, id, &parts).unwrap_or_else(|cause| lost(&row.table, &cause))
            }
            // The catalog gave us this table under the name that it got later.
            (_, Ddl::Create { .. })
                if self.with_object_id(row.object_id).is_some_and(|id| scn <= self.get(id).known_from_scn) =>
            {
                Vec::new()
            }
            _ if is_shown => Vec::new(),
            (_, Ddl::Create { parts, is_index_organized }) if is_wanted(&row.table) => {
                let mut layout = Layout::empty(row.table.clone(), is_index_organized);
                if let Err(cause) = parts.iter().try_for_each(|part| layout.alter(&without_default(part))) {
                    return lost(&row.table, &cause);
                }
                // An IOT stores its key first.
                layout.unsure_from_place = if is_index_organized { Some(1) } else { layout.unsure_from_place };
                let object_ids = Vec::from_iter((row.object_id != 0).then_some(row.object_id));
                let id = self.register(Table { needs_check: true, ..Table::new(layout, object_ids, 0) });
                vec![Effect::Created(id, self.get(id).layout.clone())]
            }
            (None, Ddl::Rename { to }) if is_wanted(&TableName::new(&row.table.owner, &to)) => lost(
                &TableName::new(&row.table.owner, to),
                &format!("{} took its name, with rows that never travelled", row.table),
            ),
            (None, _) | (_, Ddl::Create { .. } | Ddl::Opaque { .. }) => Vec::new(),
            (Some(id), Ddl::Drop) => {
                self.edit(id, |table| table.is_dropped = true);
                vec![Effect::Dropped(id)]
            }
            (Some(id), Ddl::Rename { to }) => {
                let mut layout = self.get(id).layout.clone();
                layout.name.name = to;
                self.reshape(id, layout, scn).into_iter().collect()
            }
            (Some(id), Ddl::Repartition) => self.edit(id, |table| {
                table.needs_check = true;
                Vec::new()
            }),
            (Some(id), Ddl::Alter(parts)) => {
                self.alter(id, &parts, scn).unwrap_or_else(|cause| lost(&row.table, &cause))
            }
        }
    }

    fn alter(&mut self, id: TableId, parts: &[Alteration], scn: u64) -> Parsed<Vec<Effect>> {
        let before = &self.get(id).layout;
        let mut layout = before.clone();
        parts.iter().try_for_each(|part| layout.alter(part))?;
        let fills = row_changes(Some(before), &layout, id, parts)?;
        Ok(self.reshape(id, layout, scn).into_iter().chain(fills).collect())
    }

    fn reshape(&mut self, id: TableId, layout: Layout, scn: u64) -> Option<Effect> {
        self.edit(id, |table| {
            table.needs_check = true;
            if table.layout == layout {
                return None;
            }
            table.earlier = Some((scn, std::mem::replace(&mut table.layout, layout.clone())));
            Some(Effect::Reshaped(id, layout))
        })
    }

    /// Takes the catalog's word on a table that has had no DDL since it was read: keys, hidden columns and sizes.
    pub(crate) fn confirm(&mut self, id: TableId, mut from_catalog: Layout) -> Option<Effect> {
        self.edit(id, |table| {
            if !from_catalog.agrees_with(&table.layout) {
                let cause = "its columns are not what the DDL in redo made them".to_owned();
                return Some(Effect::Lost { table: table.layout.name.clone(), cause });
            }
            table.needs_check = false;
            from_catalog.take_ids_from(&table.layout);
            (std::mem::replace(&mut table.layout, from_catalog.clone()) != from_catalog)
                .then_some(Effect::Reshaped(id, from_catalog))
        })
    }
}

/// In a new table a default has no rows to fill, and needs no hidden column.
fn without_default(part: &Alteration) -> Alteration {
    match part {
        Alteration::Add(column) => Alteration::Add(ColumnDefinition { default: ColumnDefault::Null, ..column.clone() }),
        other => other.clone(),
    }
}

/// What ALTER TABLE does to the existing rows, for which Oracle writes no redo. `before` may be unknown.
fn row_changes(before: Option<&Layout>, layout: &Layout, id: TableId, parts: &[Alteration]) -> Parsed<Vec<Effect>> {
    let mut cells = Vec::new();
    for part in parts {
        let (Alteration::Add(column) | Alteration::Modify(column)) = part else { continue };
        let Some(column_type) = column.column_type.filter(|_| !column.is_virtual) else { continue };
        let name = &column.name;
        if matches!(part, Alteration::Modify(_)) {
            let old = before.and_then(|before| before.column(before.id_of(name)?));
            if old.is_none_or(|old| old.stored_at.is_some())
                && converts_values(old.map(|old| old.column_type), column_type)
            {
                return Err(format!(
                    "ALTER TABLE padded or converted the values of {name} without writing them to redo"
                ));
            }
        } else if let Some(column_id) = layout.id_of(name) {
            let value = default_value(&column.default, column_type)
                .ok_or_else(|| format!("its new column {name} has a default that only the database can work out"))?;
            cells.extend((!value.is_null()).then(|| Cell::new(column_id, value)));
        }
    }
    Ok(Vec::from_iter((!cells.is_empty()).then_some(Effect::Filled(id, cells))))
}

/// Whether a change of type may alter values. Oracle allows any other only if it keeps them, or if all are NULL.
fn converts_values(old: Option<ColumnType>, new: ColumnType) -> bool {
    let is_time = |kind| {
        matches!(kind, DataType::Date | DataType::Timestamp | DataType::TimestampLocal | DataType::TimestampZoned)
    };
    match (old, new.kind) {
        (None, DataType::Char | DataType::NChar) => new.size != Some(1),
        (None, kind) => matches!(kind, DataType::Date | DataType::TimestampLocal),
        (Some(old), DataType::Char | DataType::NChar) => old.kind.is_text() && old != new,
        (Some(ColumnType { kind: DataType::Date, .. }), DataType::Timestamp) => false,
        (Some(old), kind) => is_time(old.kind) && is_time(kind) && old.kind != kind,
    }
}

/// `None` if it depends on the session or the moment, or if Oracle would round or convert it.
fn default_value(default: &ColumnDefault, column_type: ColumnType) -> Option<Value> {
    let kind = column_type.kind;
    let is_numeric = matches!(kind, DataType::Number | DataType::BinaryFloat | DataType::BinaryDouble);
    let is_plain_integer = |text: &str| text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    match default {
        ColumnDefault::Null => Some(Value::Null),
        ColumnDefault::Text(text) if text.is_empty() => Some(Value::Null),
        // A suffix makes a literal binary, and so rounds it.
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
