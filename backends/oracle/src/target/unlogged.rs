//! Repeats at the target what the source's DDL did to existing rows, where the target's own DDL has not done it.

use redoferry_apply::target::RowSet;
use redoferry_common::{Column, DataType, Result, TableSchema, quoted};

use super::dml::TableDml;
use crate::values::Sql;

/// `before` is the stream's schema until now.
pub(super) fn follow(dml: &mut TableDml, before: &TableSchema) -> Result<()> {
    let newest = before.columns.last().map(|column| column.id);
    for at_target in &dml.layout.written {
        let (name, new) = (quoted(&at_target.name), dml.table.column(at_target.id)?);
        let (value, condition) = match before.column(new.id) {
            // A target that had the column first may have filled it. The source's values follow in the stream.
            None if Some(new.id) > newest && new.nullable && at_target.nullable => {
                ("NULL".to_owned(), format!("{name} IS NOT NULL"))
            }
            Some(old) if old.column_type != new.column_type && needs_padding(new, at_target) => {
                let length = match new.column_type.kind {
                    DataType::Char if new.column_type.in_characters => format!("LENGTH({name})"),
                    DataType::Char => format!("LENGTHB({name})"),
                    _ => format!("LENGTH2({name})"),
                };
                let size = new.column_type.size.unwrap_or(1);
                (format!("{name} || RPAD(' ', {size} - {length})"), format!("{length} < {size}"))
            }
            _ => continue,
        };
        let update = Sql::new(format!("UPDATE {} SET {name} = {value}", dml.table.target.quoted()));
        let mut update = dml.on_rows(update, RowSet::owned(dml.table));
        dml.execute(update.push(" AND ").push(&condition))?;
    }
    Ok(())
}

/// Oracle pads the values of a CHAR by itself.
fn needs_padding(at_source: &Column, at_target: &Column) -> bool {
    at_source.column_type.is_padded() && matches!(at_target.column_type.kind, DataType::Varchar | DataType::NVarchar)
}
