//! Reading from the table what redo doesn't give.
//!
//! A flashback query shows only a transaction's final values. So the rows are followed through its later changes,
//! and read last.

use std::collections::BTreeMap;

use foldhash::HashMap;
use redoferry_common::{Cell, Change, Column, Error, Key, LogPosition, Op, Result, TableId};
use redoferry_oracle::values::{self, LobPieces};
use redoferry_oracle::{Field, Flow, Row, Select, Session};

use super::fold::overlaid;
use super::view::View;
use crate::row::RowId;

/// About 300 MB of keys.
const ROWS_MAX: usize = if cfg!(test) { 1000 } else { 1_000_000 };

struct Wanted {
    /// Tells rows apart that share a key for a moment, as in `set id = id + 1`.
    rowid: Option<RowId>,
    key: Vec<Cell>,
    columns: Vec<u16>,
}

#[derive(Default)]
pub(super) struct Reselects(BTreeMap<(TableId, Key), Vec<Wanted>>);

fn name(table: TableId, key: &[Cell]) -> (TableId, Key) {
    (table, Key(key.iter().map(|cell| cell.value.clone()).collect()))
}

impl Reselects {
    pub(super) fn ask(
        &mut self,
        view: &View,
        rowid: Option<RowId>,
        key: Vec<Cell>,
        mut columns: Vec<u16>,
        is_required: bool,
        is_possible: bool,
    ) -> Result<()> {
        columns.retain(|id| view.schema.column(*id).is_some());
        let Some(first) = columns.first().and_then(|id| view.schema.column(*id)) else { return Ok(()) };
        if !is_possible || self.0.len() >= ROWS_MAX {
            if !is_required && !is_possible {
                return Ok(());
            }
            let obstacle = if is_possible {
                &format!("{ROWS_MAX} rows of this transaction wait for that already")
            } else {
                "an export has none"
            };
            let (table, row) = (&view.schema.name, view.schema.describe(&key));
            let cause = format!("column {} of row ({row}) can only be read from the table, and {obstacle}", first.name);
            return Err(crate::doubt(table, cause));
        }
        columns.extend(self.take(view.table, rowid, &key).into_iter().flat_map(|wanted| wanted.columns));
        columns.sort_unstable();
        columns.dedup();
        self.0.entry(name(view.table, &key)).or_default().push(Wanted { rowid, key, columns });
        Ok(())
    }

    fn take(&mut self, table: TableId, rowid: Option<RowId>, key: &[Cell]) -> Option<Wanted> {
        let name = name(table, key);
        let rows = self.0.get_mut(&name)?;
        let index = rows.iter().position(|wanted| wanted.rowid.zip(rowid).is_none_or(|(own, other)| own == other))?;
        let wanted = rows.remove(index);
        if rows.is_empty() {
            self.0.remove(&name);
        }
        Some(wanted)
    }

    /// Follows a change to a row, and says whether reading the row makes that change needless.
    pub(super) fn follow(&mut self, view: &View, rowid: Option<RowId>, op: Op, before: &[Cell], set: &[Cell]) -> bool {
        if self.0.is_empty() {
            return false;
        }
        let Some(mut wanted) = self.take(view.table, rowid, &view.key_of(before)) else { return false };
        // A patch needs the old value, which the target doesn't have yet.
        let is_needless = op.is_lob_patch() && set.iter().all(|cell| wanted.columns.contains(&cell.column));
        if op != Op::Delete {
            wanted.key = view.key_of(&overlaid(before, set));
            self.0.entry(name(view.table, &wanted.key)).or_default().push(wanted);
        }
        is_needless
    }

    pub(super) fn run(
        &mut self,
        session: &mut dyn Session,
        commit_scn: LogPosition,
        views: &HashMap<TableId, View>,
        send: &mut dyn FnMut(Change) -> Result<()>,
    ) -> Result<()> {
        for ((table, _), rows) in std::mem::take(&mut self.0) {
            let view = &views[&table];
            for wanted in rows {
                read_again(session, view, &wanted, commit_scn, send).map_err(|error| {
                    let task = format!("cannot read row ({}) as of its commit", view.schema.describe(&wanted.key));
                    crate::doubt_unless_passing(&view.schema.name, task, error)
                })?;
            }
        }
        Ok(())
    }
}

fn select_as_of(view: &View, columns: &[&Column], scn: LogPosition) -> Select {
    let mut select = Select::new(columns.iter().copied(), &view.schema.name.quoted(), Some(scn.0));
    select.clauses.push(" WHERE ");
    select
}

/// The columns of a row that redo never shows unchanged, each read whole.
pub(super) fn large_values(
    session: &mut dyn Session,
    view: &View,
    key: &[Cell],
    scn: LogPosition,
) -> Result<Vec<Cell>> {
    let columns: Vec<_> = view.schema.columns.iter().filter(|column| !column.column_type.is_comparable()).collect();
    let mut cells = Vec::new();
    if !columns.is_empty() {
        let mut select = select_as_of(view, &columns, scn);
        select.clauses.matching(&view.schema, key)?;
        session.select(&select, &mut |row| {
            for (column, field) in columns.iter().zip(row.0) {
                cells.push(Cell::new(column.id, values::read(column, field)?));
            }
            Ok(Flow::Continue)
        })?;
    }
    if cells.len() == columns.len() { Ok(cells) } else { Err(Error::failed("no row matches, or more than one")) }
}

fn read_again(
    session: &mut dyn Session,
    view: &View,
    wanted: &Wanted,
    scn: LogPosition,
    send: &mut dyn FnMut(Change) -> Result<()>,
) -> Result<()> {
    let columns: Vec<_> = wanted.columns.iter().filter_map(|id| view.schema.column(*id)).collect();
    let mut select = select_as_of(view, &columns, scn);
    select.clauses.matching(&view.schema, &wanted.key)?;
    let mut count = 0;
    session.select(&select, &mut |row| {
        count += 1;
        send_row(view, &columns, row, Some(&wanted.key), send).map(|()| Flow::Continue)
    })?;
    // "Not found" must never become NULL.
    if count == 1 { Ok(()) } else { Err(Error::failed(format!("{count} rows match, not one"))) }
}

/// Sends a fetched row as an update of `key`, or else as an insert, followed by the rest of its large LOBs.
pub(crate) fn send_row(
    view: &View,
    columns: &[&Column],
    row: Row,
    key: Option<&[Cell]>,
    send: &mut dyn FnMut(Change) -> Result<()>,
) -> Result<()> {
    let (mut set, mut unfinished) = (Vec::with_capacity(columns.len()), Vec::new());
    for (column, field) in columns.iter().zip(row.0) {
        let kind = column.column_type.kind;
        let value = match field {
            Field::Lob(reader) if kind.is_lob() => {
                let mut pieces = LobPieces::new(kind, reader);
                let first = pieces.next_piece()?;
                unfinished.extend(first.is_some().then_some((column.id, pieces)));
                first.unwrap_or(kind.empty_value())
            }
            field => values::read(column, field)?,
        };
        set.push(Cell::new(column.id, value));
    }
    let new_key =
        if unfinished.is_empty() { Vec::new() } else { view.key_of(&overlaid(key.unwrap_or_default(), &set)) };
    let (table, op) = (view.table, if key.is_some() { Op::Update } else { Op::Insert });
    send(Change { table, op, key: key.unwrap_or_default().to_vec(), set })?;
    for (column, mut pieces) in unfinished {
        while let Some(piece) = pieces.next_piece()? {
            send(Change { table, op: Op::LobAppend, key: new_key.clone(), set: vec![Cell::new(column, piece)] })?;
        }
    }
    Ok(())
}

/// The compared columns of a row as it was when a transaction first changed it.
pub(super) fn identify<'a>(
    session: &mut dyn Session,
    views: impl Iterator<Item = &'a View>,
    rowid: RowId,
    scn: LogPosition,
) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    for view in views {
        let columns: Vec<_> = view.compared.iter().filter_map(|id| view.schema.column(*id)).collect();
        let mut select = select_as_of(view, &columns, scn);
        select.clauses.push("ROWID = ").bind(rowid.as_str());
        let mut row = None;
        session.select(&select, &mut |found| {
            row = Some(found);
            Ok(Flow::Continue)
        })?;
        let row = row.ok_or_else(|| Error::failed("its redo lacks the row's key, and no row had its ROWID then"))?;
        for (column, field) in columns.iter().zip(row.0) {
            cells.push(Cell::new(column.id, values::read(column, field)?));
        }
    }
    Ok(cells)
}
