//! Short ways to write the entries of a stream.

use redoferry_common::{
    Cell, Change, Chunk, ChunkPurpose, Column, ColumnType, Commit, ControlEvent, DataType, DigestRun, Digests, Entry,
    Key, KeyRange, LogPosition, Op, RowHasher, RowsDigest, TableId, TableName, TableSchema, Transaction, Value, Xid,
};

/// Columns are written `NAME TYPE` and numbered by place. An empty one stands for an id that was dropped.
pub(crate) fn schema(table: u32, name: &str, columns: &[&str], key: &[u16]) -> Entry {
    let (owner, name) = name.split_once('.').unwrap();
    let column = |(id, declared): (u16, &&str)| {
        let (name, declared) = declared.split_once(' ')?;
        let (name, column_type) = (name.to_owned(), ColumnType::parse(declared));
        Some(Column { id, name, column_type, nullable: !key.contains(&id) })
    };
    let columns = (0..).zip(columns).filter_map(column).collect();
    let schema = TableSchema { name: TableName::new(owner, name), columns, key: key.to_vec() };
    ControlEvent::Schema { table: TableId(table), schema }.into()
}

/// Table 1 as `APP.T`.
pub(crate) fn table_t(columns: &[&str], key: &[u16]) -> Entry {
    schema(1, "APP.T", columns, key)
}

/// Table 1, as most tests have it.
pub(crate) fn stock() -> Entry {
    schema(1, "APP.STOCK", &PLAIN, &[0])
}

pub(crate) fn commit(scn: u64) -> Commit {
    Commit { xid: Xid { segment: 1, slot: 2, sequence: scn as u32 }, position: LogPosition(scn), ..Commit::default() }
}

pub(crate) fn transaction(scn: u64, changes: impl IntoIterator<Item = Change>) -> Entry {
    Entry::Transaction(Transaction {
        commit: commit(scn),
        continues: false,
        changes: Vec::from_iter(changes),
        doubts: Vec::new(),
    })
}

pub(crate) fn part(scn: u64, changes: impl IntoIterator<Item = Change>) -> Entry {
    Entry::Transaction(Transaction {
        commit: commit(scn),
        continues: true,
        changes: Vec::from_iter(changes),
        doubts: Vec::new(),
    })
}

pub(crate) fn chunk(purpose: ChunkPurpose) -> Entry {
    rows_of(purpose, 50, (None, None), [])
}

pub(crate) fn number(column: u16, value: i64) -> Cell {
    Cell::new(column, Value::integer(value))
}

pub(crate) fn text(column: u16, value: &str) -> Cell {
    Cell::new(column, Value::text(value))
}

pub(crate) fn change(op: Op, key: &[Cell], set: &[Cell]) -> Change {
    Change { table: TableId(1), op, key: key.to_vec(), set: set.to_vec() }
}

pub(crate) fn insert(id: i64, name: &str) -> Change {
    change(Op::Insert, &[], &[number(0, id), text(1, name)])
}

pub(crate) fn update(id: i64, name: &str) -> Change {
    change(Op::Update, &[number(0, id)], &[text(1, name)])
}

pub(crate) fn delete(id: i64) -> Change {
    change(Op::Delete, &[number(0, id)], &[])
}

pub(crate) fn moved(id: i64, to: i64) -> Change {
    change(Op::Update, &[number(0, id)], &[number(0, to)])
}

/// What capture sends before the last row to have moved onto a key moves again or is deleted.
pub(crate) fn touch(id: i64) -> Change {
    change(Op::Update, &[number(0, id)], &[])
}

pub(crate) fn key(id: i64) -> Key {
    Key(vec![Value::integer(id)])
}

pub(crate) fn begin_load(id: u64) -> Entry {
    load_of(id, stock())
}

pub(crate) fn load_of(id: u64, schema: Entry) -> Entry {
    let Entry::ControlEvent(note) = schema else { panic!("no schema") };
    let ControlEvent::Schema { table, schema } = *note else { panic!("no schema") };
    ControlEvent::LoadBegins { id, tables: vec![(table, schema)], audience: None }.into()
}

pub(crate) fn rows_of(
    purpose: ChunkPurpose,
    scn: u64,
    (after, through): (Option<i64>, Option<i64>),
    rows: impl IntoIterator<Item = Change>,
) -> Entry {
    let (range, changes) = (KeyRange::new(after.map(key), through.map(key)), Vec::from_iter(rows));
    let (table, as_of) = (TableId(1), LogPosition(scn));
    Entry::Chunk(Box::new(Chunk { table, purpose, as_of, range, audience: None, continues: false, changes }))
}

pub(crate) fn decimal(column: u16, text: &str) -> Cell {
    Cell::new(column, Value::parse(DataType::Number, text).unwrap())
}

pub(crate) fn inserts(rows: &[Vec<Cell>]) -> Vec<Change> {
    rows.iter().map(|row| change(Op::Insert, &[], row)).collect()
}

/// One range for each row. The rows are in the order of their `key`.
pub(crate) fn digests_of(rows: &[Vec<Cell>], key: &[u16]) -> Entry {
    let bound = |at: usize| rows.get(at).filter(|_| at + 1 < rows.len()).map(|row| Key::of(key, row));
    let run = |at: usize| {
        let mut part = RowsDigest::default();
        part.add_row(RowHasher::of(rows[at].iter().map(|cell| &cell.value)));
        DigestRun { range: KeyRange::new(bound(at.wrapping_sub(1)), bound(at)), splits: Vec::new(), parts: vec![part] }
    };
    let runs = (0..rows.len()).map(run).collect();
    ControlEvent::Digests(Digests { table: TableId(1), audience: "ship".to_owned(), answered_through: 0, runs }).into()
}

pub(crate) const PLAIN: [&str; 2] = ["ID NUMBER(9)", "NAME VARCHAR2(20)"];
