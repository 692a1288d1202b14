//! Updates to several rows as one statement, at whose end Oracle checks uniqueness.

use std::cmp::Ordering;

use redoferry_apply::target::RowError;
use redoferry_common::{Cell, Change, DataType, Result, quoted};

use super::dml::TableDml;
use crate::values::{self, Sql};

/// Older releases take 255 arguments in a CASE. A branch counts as two, and ELSE as one.
const BRANCHES_MAX: usize = 127;

pub(super) fn apply(dml: &mut TableDml, updates: &[&Change]) -> Result<(), RowError> {
    let (large, small): (Vec<_>, Vec<_>) = dml.layout.written.iter().partition(|it| it.column_type.kind.is_large());
    for update in updates {
        dml.check_values(&update.set)?;
        // No CASE can choose between a bind and a LOB, and no unique key holds one.
        let is_large = |cell: &&Cell| large.iter().any(|column| column.id == cell.column);
        let set: Vec<_> = update.set.iter().filter(is_large).cloned().collect();
        if !set.is_empty() {
            dml.apply(&Change { table: update.table, op: update.op, key: update.key.clone(), set })?;
        }
    }
    let mut sql = Sql::new(format!("UPDATE {} SET ", dml.table.target.quoted()));
    let mut separator = "";
    for column in small {
        let (name, column_type) = (quoted(&column.name), column.column_type);
        let branches: Vec<_> =
            updates.iter().filter_map(|it| Some((&it.key, Cell::find(&it.set, column.id)?))).collect();
        if branches.is_empty() {
            continue;
        }
        sql.push(std::mem::replace(&mut separator, ", ")).push(&name).push(" = ");
        let unchanged = if column_type.is_rowid() { values::selected(column) } else { name };
        push_case(&mut sql, &branches, &unchanged, |sql, (key, value)| {
            let value = &dml.layout.stored(column.id, value);
            dml.push_match(sql.push(" WHEN "), key)?;
            // All results must be of one type, and only this type is bound as another.
            match column_type.kind {
                DataType::TimestampLocal => {
                    sql.push(" THEN CAST(").value(column_type, value).push(&format!(" AS {column_type})"))
                }
                _ => sql.push(" THEN ").value(column_type, value),
            };
            Ok(())
        })?;
    }
    for (index, update) in updates.iter().enumerate() {
        dml.push_match(sql.push(if index == 0 { " WHERE (" } else { " OR " }), &update.key)?;
    }
    dml.push_is_owned(sql.push(") AND "));
    match dml.execute(&sql)?.cmp(&(updates.len() as u64)) {
        Ordering::Less => Err(RowError::NoRow),
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(RowError::ManyRows),
    }
}

fn push_case<T>(
    sql: &mut Sql,
    branches: &[T],
    otherwise: &str,
    push_branch: impl Fn(&mut Sql, &T) -> Result<()>,
) -> Result<()> {
    for some in branches.chunks(BRANCHES_MAX) {
        sql.push("CASE");
        some.iter().try_for_each(|branch| push_branch(sql, branch))?;
        sql.push(" ELSE ");
    }
    sql.push(otherwise).push(&" END".repeat(branches.len().div_ceil(BRANCHES_MAX)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_case_has_more_than_255_arguments() {
        let mut sql = Sql::default();
        let push_branch = |sql: &mut Sql, _: &u8| {
            sql.push(" WHEN");
            Ok(())
        };
        push_case(&mut sql, &[0; 300], "A", push_branch).unwrap();
        let arguments = sql.text.split("CASE").skip(1).map(|case| 2 * case.matches("WHEN").count() + 1);
        assert_eq!(Vec::from_iter(arguments), [255, 255, 93]);
        assert!(sql.text.ends_with("WHEN ELSE A END END END"));
    }
}
