//! The statements that change one row, or a few at once.

use redoferry_apply::target::Table;
use redoferry_common::{Cell, Change, Op, Result, Value, quoted};

use super::layout::Layout;
use crate::column::{JoinedColumn, altered};
use crate::session::{Session, literal};

pub(super) fn listed<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    Vec::from_iter(items).iter().map(AsRef::as_ref).collect::<Vec<_>>().join(", ")
}

/// Each cell's column and its value as SQL, for the cells that are written.
fn written<'a>(layout: &'a Layout, cells: &[Cell]) -> Result<Vec<(&'a JoinedColumn, String)>> {
    let pair = |cell| layout.written(cell)?.map(|column| Ok((column, column.literal(&cell.value)?))).transpose();
    cells.iter().filter_map(|cell| pair(cell).transpose()).collect()
}

/// `None` if there is nothing to set.
pub(super) fn assignments(layout: &Layout, cells: &[Cell]) -> Result<Option<String>> {
    let pairs = written(layout, cells)?;
    Ok((!pairs.is_empty()).then(|| listed(pairs.iter().map(|(column, value)| format!("{} = {value}", column.name)))))
}

/// Its count of rows is that of the rows that it found.
pub(super) fn statement(layout: &Layout, table: &Table, change: &Change) -> Result<String> {
    change.set.iter().chain(&change.key).try_for_each(|cell| table.index_of(cell.column).map(drop))?;
    if change.op == Op::Insert {
        let given = written(layout, &change.set)?;
        let value =
            |column: &JoinedColumn| given.iter().find(|(it, _)| it.id == column.id).map_or("NULL", |(_, it)| it);
        let (names, values) = (listed(layout.stored().map(|it| &it.name)), listed(layout.stored().map(value)));
        return Ok(format!(
            "INSERT INTO {} ({names}) OVERRIDING SYSTEM VALUE VALUES ({values})",
            layout.found.sql_name()
        ));
    }
    if layout.needs_reinsert(change) && !layout.cascades() {
        return all_at_once(layout, &[change]);
    }
    let (rows, mut condition, mut first) = (layout.found.own_rows(), layout.row(&change.key)?, String::new());
    if table.any_match_will_do(&change.key) {
        first = format!("WITH one AS (SELECT tableoid AS part, ctid AS place FROM {rows} WHERE {condition} LIMIT 1) ");
        "ctid = (SELECT place FROM one) AND tableoid = (SELECT part FROM one)".clone_into(&mut condition);
    }
    Ok(match (change.op, assignments(layout, &change.set)?) {
        (Op::Delete, _) => format!("{first}DELETE FROM {rows} WHERE {condition}"),
        (_, Some(set)) => format!("{first}UPDATE {rows} SET {set} WHERE {condition}"),
        (_, None) => format!("{first}SELECT FROM {rows} WHERE {condition} LIMIT 2"),
    })
}

/// The server checks a unique index at each row. So all the rows are deleted first, and inserted again in the same
/// statement, at whose end the foreign keys are checked.
pub(super) fn all_at_once(layout: &Layout, updates: &[&Change]) -> Result<String> {
    let stored = Vec::from_iter(layout.found.columns.iter().filter(|column| !column.is_generated));
    let (mut deletes, mut counts, mut rows) = (Vec::new(), Vec::new(), Vec::new());
    for (index, update) in updates.iter().enumerate() {
        let (table, condition, given) =
            (layout.found.own_rows(), layout.row(&update.key)?, written(layout, &update.set)?);
        let values = listed(stored.iter().map(|column| {
            let new = given.iter().find(|(it, _)| it.at_server.number == column.number);
            new.map_or_else(|| quoted(&column.name), |(_, value)| value.clone())
        }));
        deletes.push(format!("old{index} AS (DELETE FROM {table} WHERE {condition} RETURNING *)"));
        counts.push(format!("(SELECT count(*) FROM old{index})"));
        rows.push(format!("SELECT {values} FROM old{index} WHERE (SELECT total FROM gone) > 0"));
    }
    Ok(format!(
        "WITH {}, gone AS MATERIALIZED (SELECT {} AS total) INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE {}",
        deletes.join(", "),
        counts.join(" + "),
        layout.found.sql_name(),
        listed(stored.iter().map(|column| quoted(&column.name))),
        rows.join(" UNION ALL "),
    ))
}

/// The values as an array of text.
pub(super) fn array<'a>(column: &JoinedColumn, values: impl Iterator<Item = &'a Value>) -> Result<String> {
    let (mut array, mut text) = ("{".to_owned(), String::new());
    for value in values {
        array.push_str(if array.len() > 1 { "," } else { "" });
        match value {
            Value::Null => array.push_str("NULL"),
            Value::Number { .. } => column.write(&mut array, value)?,
            _ => {
                text.clear();
                column.write(&mut text, value)?;
                array.push('"');
                array.push_str(&text.replace('\\', "\\\\").replace('"', "\\\""));
                array.push('"');
            }
        }
    }
    Ok(format!("{}::text[]", literal(&(array + "}"))))
}

/// Refuses the rows if the server would give back one of their values as another.
pub(super) fn try_values<'a>(
    session: &mut Session,
    layout: &Layout,
    rows: impl Iterator<Item = &'a [Cell]> + Clone,
) -> Result<()> {
    for column in layout.stored().filter(|column| column.needs_trial()) {
        let mut values =
            rows.clone().filter_map(|cells| Cell::find(cells, column.id)).filter(|it| !it.is_null()).peekable();
        if values.peek().is_none() {
            continue;
        }
        let (values, type_name) = (array(column, values)?, &column.at_server.type_name);
        // A decimal may come back with an exponent.
        let differs = match column.stream_type.kind.is_text() || column.at_server.type_name.starts_with("interval") {
            true => format!("concat(sent::{type_name}) <> sent"),
            false => format!("concat(sent::{type_name})::numeric <> sent::numeric"),
        };
        let found = session.rows(&format!("SELECT sent FROM unnest({values}) sent WHERE {differs} LIMIT 1"))?;
        if let Some(value) = found.into_iter().flatten().flatten().next() {
            return Err(altered(&column.name, type_name, &value));
        }
    }
    Ok(())
}
