//! The limits on one transaction, which are a thousand rows in tests. The sources' suites test the rest of publishing.

use redoferry_common::config::{TablePattern, TableRule};
use redoferry_common::{
    Cell, Change, Column, ColumnType, Error, ErrorKind, Op, Result, TableId, TableName, TableSchema, Value,
};

use super::key_updates::KeyUpdates;
use super::reselect::{Reselect, Reselects};
use crate::source::{RowId, TableView};

fn key(id: i64) -> Vec<Cell> {
    vec![Cell::new(0, Value::integer(id))]
}

/// Gives `take` a thousand rows, which must pass, and returns the error for one more.
fn past_the_limit(mut take: impl FnMut(&TableView, i64) -> Result<()>) -> Error {
    let columns = vec![Column { id: 0, name: "ID".into(), column_type: ColumnType::parse("NUMBER"), nullable: false }];
    let schema = TableSchema { name: TableName::new("APP", "T"), columns, key: vec![0] };
    let view =
        TableView::new(TableId(0), &schema, &TableRule::whole(TablePattern::exact(schema.name.clone()))).unwrap();
    (1..=1000).try_for_each(|id| take(&view, id)).unwrap();
    let error = take(&view, 1001).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NeedsResync);
    error
}

#[test]
fn one_transaction_may_change_only_so_many_keys() {
    let mut updates = KeyUpdates::default();
    let error = past_the_limit(|view, id| {
        let change = Change { table: view.table, op: Op::Update, key: key(id), set: key(-id) };
        updates.follow(view, Some(RowId([0; 18])), &change).map(drop)
    });
    assert!(error.message().contains("changes the keys of more than 1000 rows"), "{error}");
}

#[test]
fn one_transaction_may_read_only_so_many_rows_again() {
    let mut reselects = Reselects::new(true);
    let error =
        past_the_limit(|view, id| reselects.ask(view, Reselect { row_id: None, key: key(id), columns: vec![0] }));
    assert!(error.message().contains("1000 rows of this transaction wait for that"), "{error}");
}
