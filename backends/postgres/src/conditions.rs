//! WHERE conditions: the row with these values, the rows that pass a filter, and those in a key range.

use redoferry_common::{Cell, Error, Key, KeyRange, Result, RowFilter, Value};

use crate::column::JoinedColumn;
use crate::session::literal;
use crate::types::{self, Form};

/// In rising order of id.
pub(crate) struct Columns(pub Vec<JoinedColumn>);

impl Columns {
    pub(crate) fn find(&self, id: u16) -> Option<&JoinedColumn> {
        let at_own_index = self.0.get(usize::from(id)).filter(|column| column.id == id);
        at_own_index.or_else(|| self.0.binary_search_by_key(&id, |column| column.id).ok().map(|at| &self.0[at]))
    }

    pub(crate) fn get(&self, id: u16) -> Result<&JoinedColumn> {
        self.find(id).ok_or_else(|| {
            Error::failed("the table lacks a column by which its rows are found").fix("add that column again")
        })
    }

    /// NULL equals NULL here. The columns of `key` are compared so that an index can serve.
    pub(crate) fn matching(&self, cells: &[Cell], key: &[u16]) -> Result<String> {
        all(cells.iter().map(|cell| equals(self.get(cell.column)?, &cell.value, key.contains(&cell.column))))
    }

    pub(crate) fn passing(&self, filter: &RowFilter) -> Result<String> {
        all(filter.iter().map(|(id, values)| {
            let column = self.get(*id)?;
            // A value that the column can't hold is in none of its rows.
            let terms = values.iter().filter_map(|value| equals(column, value, false).ok());
            Ok(format!("({})", Vec::from_iter(terms.chain(["false".to_owned()])).join(" OR ")))
        }))
    }

    /// The expressions that put rows in the order of [`Key`]. `None` if the server can't do that.
    pub(crate) fn key_order(&self, key: &[u16]) -> Option<Vec<String>> {
        key.iter().map(|id| ordered(self.find(*id)?)).collect()
    }

    /// `None` if the server can't tell which rows are in the range.
    pub(crate) fn within(&self, key: &[u16], range: &KeyRange) -> Option<String> {
        let above = |bound: &Key| self.beyond(key, bound, Side::Above);
        let terms = match (&range.after, &range.through) {
            (_, Some(only)) if range.is_single => {
                let cells = key.iter().zip(&only.0).map(|(id, value)| Cell::new(*id, value.clone()));
                return self.matching(&Vec::from_iter(cells), key).ok();
            }
            (after, through) => {
                [after.as_ref().map(above), through.as_ref().map(|it| self.beyond(key, it, Side::UpTo))]
            }
        };
        all(terms.into_iter().flatten().collect::<Option<Vec<_>>>()?.into_iter().map(Ok)).ok()
    }

    fn beyond(&self, key: &[u16], bound: &Key, side: Side) -> Option<String> {
        let (columns, order) = (Vec::from_iter(key.iter().filter_map(|id| self.find(*id))), self.key_order(key)?);
        let values = columns.iter().zip(&bound.0).map(|(column, value)| bound_of(column, value));
        let values = values.collect::<Option<Vec<_>>>()?;
        if columns.iter().all(|column| column.at_server.is_required) && !bound.0.iter().any(Value::is_null) {
            let operator = if side == Side::Above { ">" } else { "<=" };
            return Some(format!("({}) {operator} ({})", order.join(", "), values.join(", ")));
        }
        // NULL comes last.
        let parts = columns.iter().zip(&order).zip(bound.0.iter().zip(&values)).rev();
        let above = parts.fold("false".to_owned(), |rest, ((column, order), (value, sql))| match value {
            Value::Null => format!("({} IS NULL AND {rest})", column.name),
            _ => format!("({} IS NULL OR {order} > {sql} OR {order} = {sql} AND {rest})", column.name),
        });
        Some(if side == Side::Above { above } else { format!("NOT {above}") })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Above,
    UpTo,
}

fn all(terms: impl Iterator<Item = Result<String>>) -> Result<String> {
    let terms = terms.collect::<Result<Vec<_>>>()?;
    Ok(if terms.is_empty() { "true".to_owned() } else { terms.join(" AND ") })
}

/// The value as the server prints it, which a cast to text doesn't always give. It is empty for NULL.
fn printed(column: &JoinedColumn) -> String {
    format!("concat({}) COLLATE \"C\"", column.name)
}

fn equals(column: &JoinedColumn, value: &Value, is_in_key: bool) -> Result<String> {
    let name = &column.name;
    if value.is_null() {
        // IS NULL would also hold for a composite value whose fields are all NULL.
        return Ok(if column.form == Form::Other {
            format!("num_nulls({name}) = 1")
        } else {
            format!("{name} IS NULL")
        });
    }
    // Some types have no `=`, and under that of others, different values are equal.
    if !is_in_key && matches!(column.form, Form::Other | Form::Interval) {
        let mut text = String::new();
        column.write(&mut text, value)?;
        return Ok(format!("(num_nulls({name}) = 0 AND {} = {})", printed(column), literal(&text)));
    }
    Ok(format!("{name} = {}", column.literal(value)?))
}

fn is_ordered_as_text(column: &JoinedColumn) -> bool {
    // A uuid has the order of its text already.
    let is_uuid = column.at_server.type_id == types::UUID;
    column.stream_type.kind.is_text() && matches!(column.form, Form::Other | Form::Interval) && !is_uuid
}

fn ordered(column: &JoinedColumn) -> Option<String> {
    match column.form {
        _ if is_ordered_as_text(column) => Some(printed(column)),
        form if !form.is_native_for(column.stream_type.kind) => None,
        Form::Text { .. } | Form::Padded { .. } if !column.at_server.is_in_byte_order => {
            Some(format!("{} COLLATE \"C\"", column.name))
        }
        _ => Some(column.name.clone()),
    }
}

fn bound_of(column: &JoinedColumn, value: &Value) -> Option<String> {
    match value {
        Value::Text(text) if is_ordered_as_text(column) => (!text.contains('\0')).then(|| literal(text)),
        // A bare number may be one that the column's type is too small for.
        Value::Number { .. } | Value::WideNumber(_) if column.form == Form::Integer => Some(value.to_string()),
        _ => column.literal(value).ok(),
    }
}
