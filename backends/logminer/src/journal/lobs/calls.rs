//! Writes, trims and erases of a LOB, and the statement that each belongs to.

use redoferry_common::LOB_PIECE_BYTES;
use redoferry_common::{Cell, DataType, Result, Value};

use super::{Context, Statement};
use crate::journal::{Action, Link, OpenTransaction};
use crate::sql::lob::{self, Call};
use crate::sql::{Parsed, RowOp};
use redoferry_capture::source::Store;

impl OpenTransaction {
    /// A write, trim or erase row.
    pub(in crate::journal) fn add_lob_calls(
        &mut self,
        row: Context,
        text: &str,
        store: &mut Store,
    ) -> Result<Parsed<()>> {
        let block = match lob::parse_block(text) {
            Ok(block) if !block.calls.is_empty() => block,
            other => return Ok(other.and(Err("a LOB row holds no call".to_owned()))),
        };
        if block.locator.is_none() && self.begins_another_value(&block.calls[0]) {
            self.lobs.end_statement();
        }
        match block.locator.map(|locator| row.target(locator)).transpose() {
            Ok(target) => self.lobs.target = target.or(self.lobs.target.take()),
            Err(cause) => return Ok(Err(cause)),
        }
        for call in block.calls {
            let Some(target) = self.lobs.target.clone().filter(|target| target.table == row.table) else {
                self.add_early_write(row, call);
                continue;
            };
            let Some((column, column_type)) = target.column.and_then(|id| Some((id, row.decoder.kind_of(id)?))) else {
                if target.is_hidden {
                    self.reselect_xml(row, target.before);
                }
                continue;
            };
            let (action, value) = match call {
                Call::Write { amount, offset: offset @ 1.., .. } if !row.decoder.carries(column) => {
                    (Action::Write { offset: offset - 1, length: amount, run: 0 }, Value::Null)
                }
                Call::Write { amount, offset: offset @ 1.., data } => {
                    match row.decoder.lob_data(column_type.kind, data, amount) {
                        Some(value) if !column_type.kind.is_lob() => {
                            self.add_to_document(row, target, value.content().map(<[u8]>::to_vec), store)?;
                            continue;
                        }
                        Some(value) => {
                            (Action::Write { offset: offset - 1, length: value.lob_length(), run: 0 }, value)
                        }
                        None => (Action::Reselect { columns: vec![column], is_required: true }, Value::Null),
                    }
                }
                Call::Trim { length } if column_type.kind.is_lob() => (Action::Trim { length }, Value::Null),
                Call::Erase { amount, offset: offset @ 1.. } if column_type.kind.is_lob() => {
                    (Action::Erase { offset: offset - 1, length: amount }, Value::Null)
                }
                _ => return Ok(Err("a LOB call has an offset of 0, or is on a column that is no LOB".to_owned())),
            };
            self.add_call(row, target.before, Cell::new(column, value), action);
        }
        Ok(Ok(()))
    }

    /// A statement writes a LOB from its start only once, so a second such write with no locator is a later row's.
    fn begins_another_value(&self, call: &Call) -> bool {
        let column = self.lobs.target.as_ref().and_then(|target| target.column);
        let statement = self.lobs.statement.as_ref();
        let has_written =
            statement.is_some_and(|open| !open.is_call && open.current == column && open.last_write.is_some());
        has_written && self.lobs.new_locator.is_none() && matches!(call, Call::Write { offset: 1, .. })
    }

    fn reselect_xml(&mut self, row: Context, before: Vec<Cell>) {
        let xml = row.decoder.large_columns().filter(|column| column.column_type.kind == DataType::Xml);
        let mut columns: Vec<_> = xml.map(|column| column.id).collect();
        columns.sort_by_key(|id| !row.decoder.carries(*id));
        if let Some(&first) = columns.first() {
            self.add_call(row, before, Cell::new(first, Value::Null), Action::Reselect { columns, is_required: true });
        }
    }

    /// Decides whether a call belongs to the open statement, and opens a statement of its own if not.
    pub(super) fn link_call(
        &mut self,
        row: Context,
        before: &[Cell],
        column: u16,
        action: &Action,
    ) -> (&mut Statement, Link) {
        let new_locator = self.lobs.new_locator.take();
        self.lobs.spare_undos = 0;
        // A locator with a real ROWID is a DBMS_LOB call, and so a statement of its own.
        let open = self
            .lobs
            .statement
            .take()
            .filter(|open| open.is_on(row.table, before) && new_locator.and_then(|it| it.rowid).is_none());
        let mut call_rowid =
            open.as_ref().filter(|open| open.is_call && new_locator.is_none()).and_then(|open| open.rowid);
        let link = match &open {
            Some(open) if open.current == Some(column) && open.is_continued_by(action, new_locator.is_some()) => {
                Link::Continues
            }
            Some(open) if open.unfilled.contains(&column) && (open.rowid.is_none() || open.op == RowOp::Insert) => {
                Link::StartsPart
            }
            _ => Link::StartsStatement,
        };
        let mut begin = || {
            let rowid = new_locator.and_then(|it| it.rowid).or(row.rowid).or(call_rowid.take());
            Statement {
                is_call: rowid.is_some(),
                ..Statement::new(Context { rowid, ..row }, RowOp::Update, before, &[])
            }
        };
        let statement =
            self.lobs.statement.insert(open.filter(|_| link != Link::StartsStatement).unwrap_or_else(&mut begin));
        if link != Link::Continues {
            statement.unfilled.retain(|unfilled| *unfilled != column);
            (statement.current, statement.run, statement.last_write) = (Some(column), None, None);
        }
        (statement, link)
    }

    fn add_call(&mut self, row: Context, before: Vec<Cell>, cell: Cell, mut action: Action) {
        let next_run = self.lobs.runs.wrapping_add(1);
        let (statement, link) = self.link_call(row, &before, cell.column, &action);
        if let Action::Write { offset, length, .. } = action {
            statement.last_write = Some((offset + length, length));
        }
        let (op, rowid, run) = (statement.op, statement.rowid, statement.run.take());
        match (&mut action, run) {
            (Action::Write { offset: 0, length, run }, _) if link != Link::Continues => {
                (*run, statement.run) = (next_run, Some((*length, next_run)));
                self.lobs.runs = next_run;
            }
            (Action::Write { offset, length, .. }, Some((written, run))) if *offset == written => {
                statement.run = Some((written + *length, run));
            }
            (Action::Trim { length }, Some((written, run))) if *length == written => self.whole_runs.push(run),
            _ => {}
        }
        // LogMiner cuts a LOB into writes of about 1 KB.
        if let (Link::Continues, Action::Write { offset, length, .. }, Some(last)) =
            (link, &action, self.top.last_mut())
            && let (Action::Write { offset: begun, length: so_far, .. }, [held]) = (&mut last.action, &mut last.set[..])
            && *begun + *so_far == *offset
            && held.value.heap_bytes() < LOB_PIECE_BYTES
            && held.value.append(&cell.value)
        {
            *so_far += length;
            self.top_bytes += cell.value.heap_bytes();
            return;
        }
        if link == Link::Continues && matches!(action, Action::Write { .. }) && !row.decoder.carries(cell.column) {
            return;
        }
        self.needs_rowids |= before.len() < row.decoder.compared.len();
        self.push(Context { rowid, ..row }.call_record(op, link, action, before, cell));
    }
}
