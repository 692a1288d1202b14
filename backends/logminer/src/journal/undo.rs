//! Undo rows: a savepoint rollback or a failed statement, in a transaction that may still commit.

use redoferry_common::{Result, TableId};

use super::parts::{Part, Reach, Verdict};
use super::{Action, Link, OpenTransaction, Record};
use crate::row::RowId;
use crate::sql::RowOp;
use crate::tables::Decoder;
use redoferry_capture::source::Store;

/// Undo comes newest first, apart from the up to 255 rows of one array operation. This is how far back we look.
const SEARCH_BYTES_MAX: usize = 16 << 20;

pub(super) struct Undo<'a> {
    pub table: TableId,
    pub scn: u64,
    pub rowid: Option<RowId>,
    /// The operation that it cancels.
    pub cancels: RowOp,
    /// The columns that it sets back, where its text could be read.
    pub restored: Vec<u16>,
    /// Whether the source is known to give the INTERNAL rows that end statements.
    pub knows_ends: bool,
    pub decoder: &'a Decoder,
}

impl Undo<'_> {
    pub(super) fn is_large(&self, column: u16) -> bool {
        self.decoder.kind_of(column).is_some_and(|column_type| !column_type.is_comparable())
    }

    fn may_be_about(&self, record: &Record) -> bool {
        record.table == self.table && record.rowid.is_none_or(|own| Some(own) == self.rowid)
    }

    /// Judged by a statement's last record. A dummy ROWID can only be taken on trust, and only at the very top.
    fn fits(&self, last: &Record, is_top: bool) -> bool {
        let same_row = match (last.rowid, self.rowid) {
            (Some(own), Some(undone)) => own == undone,
            _ => is_top,
        };
        // An UNSUPPORTED row doesn't say what it did.
        let is_unknown = matches!(last.action, Action::Unreadable { .. }) && last.rowid.is_some();
        let same_op = last.statement_op == Some(self.cancels) || self.cancels_part_of(last) || is_unknown;
        let restores_only_lobs = !self.restored.is_empty() && self.restored.iter().all(|column| self.is_large(*column));
        let changed_no_lob = last.action == Action::Row(RowOp::Update)
            && !last.set.is_empty()
            && !last.set.iter().any(|cell| self.is_large(cell.column));
        last.table == self.table && same_row && same_op && !(restores_only_lobs && changed_no_lob)
    }

    /// What looked like the end of an insert was an update of its own.
    fn cancels_part_of(&self, last: &Record) -> bool {
        self.cancels == RowOp::Update && last.statement_op == Some(RowOp::Insert) && last.link != Link::StartsStatement
    }
}

impl OpenTransaction {
    pub(super) fn undo(&mut self, undo: &Undo, store: &mut Store) -> Result<()> {
        // Spare undo rows are of the row whose cancelled statement left the re-select on top.
        let is_same_row = self.top.last().is_some_and(|last| undo.has_asked_for(last));
        let spare_undos = self.lobs.end_statement() * usize::from(is_same_row);
        if self.unmatched_tables.contains(&undo.table) {
            return Ok(());
        }
        let found = self.find_undone(undo, store)?;
        // The undo of an XML document has no text, and is never that of a statement without one.
        let is_spare = |last: &usize| {
            let is_plain =
                self.top[*last].link == Link::StartsStatement && matches!(self.top[*last].action, Action::Row(_));
            spare_undos > 0 && undo.cancels == RowOp::Update && undo.restored.is_empty() && is_plain
        };
        match found.filter(|last| !is_spare(last)) {
            Some(last) => self.cancel(last, undo, store),
            // What we took for one statement on several LOBs was several, and all are cancelled already.
            None if spare_undos > 0 && undo.cancels == RowOp::Update => {
                self.lobs.spare_undos = spare_undos - 1;
                self.take_reselects(0, undo);
                if spare_undos > 1 {
                    // It reads nothing, and only keeps the row on top for the next spare one.
                    self.push(undo.note(Action::Reselect { columns: Vec::new(), is_required: false }, Vec::new()));
                }
                Ok(())
            }
            None => {
                self.unmatched_tables.push(undo.table);
                let cause = if self.top_bytes < SEARCH_BYTES_MAX {
                    "an undo row matches no change that was read, so redo was missed".to_owned()
                } else {
                    format!("an undo row matches no change in the last {} MiB", SEARCH_BYTES_MAX >> 20)
                };
                self.push(undo.note(Action::Unreadable { cause }, Vec::new()));
                Ok(())
            }
        }
    }

    /// The index of the last record of the newest statement that fits.
    fn find_undone(&mut self, undo: &Undo, store: &mut Store) -> Result<Option<usize>> {
        let (mut index, mut is_last, mut is_top) = (self.top.len(), true, true);
        loop {
            if index == 0 {
                index = if self.top_bytes < SEARCH_BYTES_MAX { self.recall(store)? } else { 0 };
            }
            let Some(previous) = index.checked_sub(1) else { return Ok(None) };
            index = previous;
            let record = &self.top[index];
            if record.statement_op.is_none() {
                continue;
            }
            if is_last && undo.fits(record, is_top) {
                return Ok(Some(index));
            }
            // An insert's follow-up update goes with it, and other tables' rows may be cancelled by rows we don't read.
            is_top &= record.table != undo.table
                || undo.cancels == RowOp::Insert && record.statement_op == Some(RowOp::Update);
            is_last = record.link == Link::StartsStatement;
        }
    }

    fn cancel(&mut self, last: usize, undo: &Undo, store: &mut Store) -> Result<()> {
        let is_in_insert = undo.cancels_part_of(&self.top[last]);
        let (mut parts, mut index) = self.parts_through(last, store)?;
        let mut verdict = match undo.cancels {
            RowOp::Update => undo.judge(&parts, is_in_insert),
            _ => Verdict { kept_parts: 0, is_doubtful: false, spare_undos: 0 },
        };
        let mut cancelled = parts.split_off(verdict.kept_parts);
        index += parts.iter().map(|part| part.records).sum::<usize>();
        self.remove_records(index, &cancelled);
        if undo.cancels == RowOp::Update && parts.is_empty() {
            index += if index == 0 { self.recall(store)? } else { 0 };
            let is_own = |it: &Record| it.statement_op == Some(RowOp::Update) && undo.may_be_about(it);
            if self.top[..index].last().is_some_and(is_own) && undo.decoder.has_large_columns {
                let count = self.top.len();
                let (earlier, start) = self.parts_through(index - 1, store)?;
                index += self.top.len() - count;
                match undo.reach(&cancelled, &earlier) {
                    Reach::Cancels => {
                        self.remove_records(start, &earlier);
                        index = start;
                        cancelled.splice(..0, earlier);
                    }
                    Reach::Unknown => verdict.is_doubtful = true,
                    Reach::Unlikely => parts = earlier,
                }
            }
        }
        // If an earlier undo row left it open where a statement ended, it is open too what this one cancels.
        let is_required = |it: &Record| matches!(it.action, Action::Reselect { is_required: true, .. });
        verdict.is_doubtful |= self.top[index..].iter().any(|it| undo.has_asked_for(it) && is_required(it));
        let had_reselect = self.take_reselects(index, undo);
        if undo.cancels == RowOp::Insert {
            self.cancel_later_changes(index, undo);
        }
        // Redo shows neither where one DBMS_LOB call ends and the next begins, nor which LOBs an undo restores.
        let has_calls = cancelled.iter().any(|part| part.is_calls) || parts.last().is_some_and(|part| part.is_calls);
        if undo.cancels == RowOp::Update && (had_reselect || has_calls || verdict.is_doubtful) {
            self.lobs.spare_undos = verdict.spare_undos;
            let columns = undo.decoder.carried().map(|column| column.id).filter(|id| undo.is_large(*id)).collect();
            let before = cancelled.into_iter().next().map(|part| part.before).unwrap_or_default();
            self.push(undo.note(Action::Reselect { columns, is_required: verdict.is_doubtful }, before));
        }
        Ok(())
    }

    /// The parts of the statement that ends at `last`, and the index of its first record.
    fn parts_through(&mut self, last: usize, store: &mut Store) -> Result<(Vec<Part>, usize)> {
        let (mut first, mut count) = (last, 1);
        while self.top[first].link != Link::StartsStatement {
            first += if first == 0 { self.recall(store)? } else { 0 };
            let Some(previous) = first.checked_sub(1) else { break };
            (first, count) = (previous, count + 1);
        }
        let records = &self.top[first..first + count];
        Ok((records.chunk_by(|_, next| next.link == Link::Continues).map(Part::of).collect(), first))
    }

    fn remove_records(&mut self, from: usize, parts: &[Part]) {
        let count: usize = parts.iter().map(|part| part.records).sum();
        let removed: usize = self.top.drain(from..from + count).map(|record| record.weight()).sum();
        self.top_bytes = self.top_bytes.saturating_sub(removed);
    }

    /// Removes the re-selects that earlier undo rows of this row asked for, since they name it as it no longer is.
    fn take_reselects(&mut self, from: usize, undo: &Undo) -> bool {
        self.remove_where(from, |it| undo.has_asked_for(it))
    }

    /// A row that was never inserted can't have been changed.
    fn cancel_later_changes(&mut self, from: usize, undo: &Undo) {
        self.remove_where(from, |it| {
            let same_row = it.rowid == undo.rowid || it.rowid.is_none();
            it.table == undo.table && same_row && it.statement_op == Some(RowOp::Update)
        });
    }

    fn remove_where(&mut self, from: usize, mut is_removed: impl FnMut(&Record) -> bool) -> bool {
        let removed: usize =
            self.top.extract_if(from.., |record| is_removed(record)).map(|record| record.weight()).sum();
        self.top_bytes = self.top_bytes.saturating_sub(removed);
        removed > 0
    }
}

impl Undo<'_> {
    /// Whether this is a re-select that an earlier undo row of the same row left.
    fn has_asked_for(&self, record: &Record) -> bool {
        let is_note = record.statement_op.is_none() && matches!(record.action, Action::Reselect { .. });
        is_note && record.table == self.table && record.rowid == self.rowid
    }

    /// A record that no further undo row can match.
    fn note(&self, action: Action, before: Vec<redoferry_common::Cell>) -> Record {
        let Self { table, scn, rowid, .. } = *self;
        Record { table, scn, rowid, statement_op: None, link: Link::StartsStatement, action, before, set: Vec::new() }
    }
}
