//! Statements on many rows in SQLite: those of a [`RowSet`], and those of a key range.

use redoferry_apply::target::{RowSet, ScanMode, Table};
use redoferry_common::{Cell, DataType, Key, KeyRange, Result, RowHasher, TableSchema, Value, quoted};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement};

use crate::errors::to_error;
use crate::number;
use crate::schema::{self, sql_name};
use crate::statements::{bind_all, filter_condition, owned_rows, owned_values};

/// Prepares and binds `verb FROM table WHERE …` for these rows.
pub(crate) fn prepare<'a>(sql: &'a Connection, verb: &str, table: &Table, rows: RowSet) -> Result<Statement<'a>> {
    schema::check(sql, table)?;
    let (name, within) = (sql_name(&table.target), filter_condition(table, rows.within)?);
    // CASE, since NOT would leave out a row with a NULL, and a chain of ANDs may be only 1,000 long.
    let mut text = format!("{verb} FROM {name} WHERE {within} AND CASE WHEN 0 THEN 0");
    for filter in rows.except {
        text += &format!(" WHEN {} THEN 0", filter_condition(table, filter)?);
    }
    let mut statement = sql.prepare(&(text + " ELSE 1 END")).map_err(to_error)?;
    let values = [rows.within].into_iter().chain(rows.except).flatten().flat_map(|(_, values)| values);
    bind_all(&mut statement, values)?;
    Ok(statement)
}

/// SQLite's own order is not ours, since it keeps times and the widest numbers as text. So the query only narrows the
/// rows down, by the key's index, and each is then judged by its typed key.
pub(crate) fn scan(
    sql: &Connection,
    table: &Table,
    range: &KeyRange,
    mode: ScanMode,
    each: &mut dyn FnMut(Key, u64),
) -> Result<()> {
    schema::check(sql, table)?;
    let schema = mode.columns_of(&table.schema);
    let names: Vec<_> = schema.columns.iter().map(|column| quoted(&column.name)).collect();
    let select = format!("SELECT {} FROM {} WHERE {}", names.join(", "), sql_name(&table.target), owned_rows(table)?);
    for (condition, bounds) in candidates(&schema, range) {
        let mut query = sql.prepare_cached(&format!("{select}{condition}")).map_err(to_error)?;
        bind_all(&mut query, owned_values(table).chain(bounds))?;
        let mut rows = query.raw_query();
        while let Some(row) = rows.next().map_err(to_error)? {
            let cell = |(place, column): (usize, &redoferry_common::Column)| {
                Ok(Cell::new(column.id, typed(column.column_type.kind, row.get_ref(place).map_err(to_error)?)))
            };
            let cells = schema.columns.iter().enumerate().map(cell).collect::<Result<Vec<_>>>()?;
            let key = Key::of(&schema.key, &cells);
            if range.contains(&key) {
                each(key, RowHasher::of(cells.iter().map(|cell| &cell.value)));
            }
        }
    }
    Ok(())
}

/// Conditions that share no row, and between them take in the whole range.
fn candidates<'a>(schema: &TableSchema, range: &'a KeyRange) -> Vec<(String, Vec<&'a Value>)> {
    let lower = if range.is_single { &range.through } else { &range.after };
    let (mut shared, mut values) = (String::new(), Vec::new());
    for (place, column) in schema.key.iter().filter_map(|id| schema.column(*id)).enumerate() {
        let name = quoted(&column.name);
        let [low, high] = [lower, &range.through].map(|bound| bound.as_ref().and_then(|key| key.0.get(place)));
        if low.is_some() && low == high {
            shared += &format!(" AND {name} IS ?");
            values.extend(low);
            continue;
        }
        // The stored values that sort as ours do, and the others.
        let (in_order, others) = match column.column_type.kind {
            DataType::Number | DataType::DecimalFloat => ("< ''", Some(">= ''")),
            DataType::Date | DataType::Timestamp | DataType::TimestampLocal => (">= '0'", Some("< '0'")),
            kind if kind.is_text() || kind.is_binary() => ("IS NOT NULL", None),
            _ => break,
        };
        let (mut narrowed, mut bounds) = (format!("{shared} AND {name} {in_order}"), values.clone());
        for (bound, operator) in [(low, ">="), (high, "<=")] {
            if let Some(bound) = bound.filter(|bound| sorts_as_ours(bound)) {
                // In front, since SQLite seeks by the first bound that it meets on each side.
                narrowed = format!("{shared} AND {name} {operator} ?{}", &narrowed[shared.len()..]);
                bounds.insert(values.len(), bound);
            }
        }
        let rest =
            others.into_iter().chain(["IS NULL"]).map(|test| (format!("{shared} AND {name} {test}"), values.clone()));
        return rest.chain([(narrowed, bounds)]).collect();
    }
    vec![(shared, values)]
}

fn sorts_as_ours(value: &Value) -> bool {
    match value {
        Value::Number { scale: 0, .. } | Value::Text(_) | Value::Bytes(_) => true,
        Value::Timestamp(moment) => !moment.to_string().starts_with('-'),
        other => number::as_real(other).is_some(),
    }
}

/// What somebody wrote by hand may be no value of the column's type. It stays what it is, and so differs.
fn typed(kind: DataType, stored: ValueRef) -> Value {
    match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => Value::integer(integer),
        ValueRef::Real(real) if number::is_decimal(kind) => number::from_real(real).unwrap_or(Value::float(real)),
        ValueRef::Real(real) => Value::float(real),
        ValueRef::Blob(bytes) => Value::Bytes(bytes.into()),
        ValueRef::Text(bytes) => {
            let text = String::from_utf8_lossy(bytes);
            let is_stored_so = |value: &Value| {
                let has_other_form = matches!(value, Value::Number { scale: 0, .. } | Value::Bytes(_))
                    || number::as_real(value).is_some();
                kind.is_text() || !has_other_form && value.to_string() == text
            };
            Value::parse(kind, &text).filter(is_stored_so).unwrap_or_else(|| Value::text(text))
        }
    }
}
