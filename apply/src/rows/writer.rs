//! Takes a transaction's changes in order, and decides for each whether it is due, and whether it can be batched.

use std::borrow::Cow;
use std::rc::Rc;

use redoferry_common::{Cell, Change, Error, ErrorKind, Key, LOB_PIECE_BYTES, Op, admits};

use super::applier::RowApplier;
use super::retry_queue::RetryQueue;
use crate::apply_error::{ApplyError, ApplyResult};
use crate::state::Tables;
use crate::target::{RowError, Support, Table, Target, malformed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WriteMode {
    /// The target may enqueue changes, so a failure doesn't say which change caused it.
    Batched,
    /// One change at a time, so that a failure is pinned on its own transaction.
    RowByRow,
}

pub(crate) struct RowWriter<'a> {
    pub applier: RowApplier<'a>,
    mode: WriteMode,
    retries: RetryQueue,
    /// An insert into a keyless table that has an equal row already. An append could not tell the two rows apart, so
    /// the new row's LOBs are completed in memory first.
    held_insert: Option<(Rc<Table>, Change)>,
    /// The change that is being written is to the older of two rows that share a key for a moment.
    is_to_older_row: bool,
}

impl<'a> RowWriter<'a> {
    pub(crate) fn new(target: &'a mut dyn Target, tables: &'a mut Tables, mode: WriteMode) -> Self {
        Self {
            applier: RowApplier::new(target, tables),
            mode,
            retries: RetryQueue::default(),
            held_insert: None,
            is_to_older_row: false,
        }
    }

    /// Writes a transaction's changes, as far as their tables' watermarks cover them.
    pub(crate) fn write(&mut self, changes: &[Change]) -> ApplyResult {
        for run in changes.chunk_by(|a, b| a.table == b.table) {
            let table = self.applier.table(run[0].table)?;
            let covers_all =
                self.applier.tables.watermarks.get(table.id).is_none_or(|it| it.covers_all(self.applier.time));
            for change in run.iter().filter_map(|change| table.without_excluded(change)) {
                let older = change.to_older_row(&table.schema);
                self.is_to_older_row = older.is_some();
                let change = older.map_or(change, Cow::Owned);
                match () {
                    () if table.is_handover(&change) => self.hand_over(&table, &change),
                    () if covers_all => self.put(&table, &change),
                    () => self.put_covered_part(&table, &change),
                }?;
            }
        }
        Ok(())
    }

    fn covers(&self, table: &Table, change: &Change, key: &Key) -> ApplyResult<bool> {
        let covered =
            self.applier.tables.watermarks.get(table.id).map_or(Ok(true), |it| it.covers(key, self.applier.time));
        covered.map_err(|error| ApplyError::in_row(table, change, error.into()))
    }

    fn put_covered_part(&mut self, table: &Rc<Table>, change: &Change) -> ApplyResult {
        let after = table.key_after(change);
        match (self.covers(table, change, &table.key_before(change))?, self.covers(table, change, &after)?) {
            (true, true) => self.put(table, change)?,
            (true, false) => self.put(table, &table.deletion(change.key.clone()))?,
            // During a load the whole row follows at the transaction's end. Otherwise the origin is asked for it.
            (false, true) => self.applier.want(table, after),
            (false, false) => {}
        }
        Ok(())
    }

    /// Applies an update by which the origin gives a row to another node.
    ///
    /// The row stays if this node is its new owner, or gets the new owner's rows. Anywhere else it is deleted.
    fn hand_over(&mut self, table: &Rc<Table>, update: &Change) -> ApplyResult {
        let stays = table.owners.iter().any(|owner| admits(owner, &update.set));
        let is_covered = self.covers(table, update, &table.key_before(update))?;
        // This may be the row's only copy, so it is inserted even where the target has never had the row.
        let is_missing = is_covered
            && stays
            && table.whole_row(update).is_some()
            && !self.applier.has_row(table, update.key.clone())?;
        match (is_covered && !is_missing, stays) {
            (true, true) => self.put(table, update),
            (true, false) => self.put(table, &table.deletion(update.key.clone())),
            // A load was to bring the row, and won't now that the row has left the filter.
            (false, true) => {
                let in_row = |error| ApplyError::in_row(table, update, error);
                let no_lobs = Error::failed("this row changes its owner, and its LOBs have not reached the target")
                    .fix("copy the row from the origin, and then give up this change with `redoferry errors skip`");
                let insert = table.whole_row(update).ok_or_else(|| in_row(no_lobs.into()))?;
                // A load that replaces older rows may have left one here.
                match self.applier.target.apply(table, &table.replacement(&insert)) {
                    Err(RowError::NoRow) => self.applier.target.apply(table, &insert).map_err(in_row),
                    outcome => outcome.map_err(in_row),
                }
            }
            (false, false) => Ok(()),
        }
    }

    /// Writes one change, whatever the watermarks say. Its excluded columns are already gone.
    pub(crate) fn put(&mut self, table: &Rc<Table>, change: &Change) -> ApplyResult {
        let in_row = |error: Error| ApplyError::in_row(table, change, error.into());
        if change.op != Op::Insert && table.schema.key.iter().any(|id| Cell::find(&change.key, *id).is_none()) {
            return Err(in_row(malformed("a change lacks part of its row's key")));
        }
        table.check_owner(change).map_err(in_row)?;
        self.update_held_insert(table, change)?;
        if self.held_insert.is_some() {
            return Ok(());
        }
        let applier = &mut self.applier;
        applier.tables.deferred.follow(table, change);
        if change.moves_row(&table.schema) {
            applier.tables.drifts.follow_move(table.id, &table.key_before(change), table.key_after(change));
        }
        if !applier.lobs.is_continued_by(change) {
            applier.lobs.flush(applier.target)?;
        }
        let is_to_older_row = std::mem::take(&mut self.is_to_older_row);
        if change.op == Op::Insert
            && applier.is_unenforced_duplicate(table, change, self.mode == WriteMode::RowByRow).map_err(in_row)?
        {
            let error = Error::new(ErrorKind::DuplicateKey, "another row has this key");
            let resolved = applier.resolve_duplicate(table, change, error);
            return resolved.or_else(|error| self.retries.add(applier, table, change, error));
        }
        applier.doubt_replaced(table, change);
        if self.retries.has_insert_for(table, change) {
            if is_to_older_row {
                return self.retries.apply_to_older_row(applier, table, change);
            } else if self.retries.amend_insert(table, change) {
                return Ok(());
            }
        } else if is_to_older_row
            && self.mode == WriteMode::Batched
            && !applier.target.enforces_key(table).map_err(in_row)?
        {
            // The target has both rows, and can't tell them apart. Row by row, the newer one waits.
            applier.stats.has_enqueued = true;
            return Err(in_row(Error::failed("two rows share this key")));
        }
        if !self.retries.is_empty() {
            self.retries.apply_blockers(applier, table, change)?;
        } else if self.may_enqueue(table, change)
            && self.applier.target.enqueue(table, change).map_err(in_row)? == Support::Taken
        {
            self.applier.stats.has_enqueued = true;
            return Ok(());
        }
        match self.applier.apply(table, change) {
            Ok(()) => self.retries.retry_unblocked(&mut self.applier, table, change),
            Err(error) => self.retries.add(&mut self.applier, table, change, error),
        }
    }

    /// Whether the change is expected to change one row, with nothing for apply to resolve.
    fn may_enqueue(&self, table: &Table, change: &Change) -> bool {
        self.mode == WriteMode::Batched
            && !change.op.is_lob_patch()
            && !change.moves_row(&table.schema)
            && (change.op == Op::Insert || table.rule.operations.insert && !self.applier.is_wanted(table, change))
    }

    /// Afterwards there is a held insert only if this change has become, or become part of, that insert.
    fn update_held_insert(&mut self, table: &Rc<Table>, change: &Change) -> ApplyResult {
        if let (Some((_, row)), Op::LobAppend, [piece]) = (&mut self.held_insert, change.op, &change.set[..])
            && (row.table, &table.identity_after(row)) == (table.id, &change.key)
            && row.set.iter_mut().any(|cell| cell.column == piece.column && cell.value.append(&piece.value))
        {
            return Ok(());
        }
        self.flush_held_insert()?;
        let may_grow = change.op == Op::Insert && table.schema.key.is_empty() && change.weight() >= LOB_PIECE_BYTES;
        if may_grow && self.applier.has_row(table, table.identity_after(change))? {
            self.applier.lobs.flush(self.applier.target)?;
            self.held_insert = Some((table.clone(), change.clone()));
        }
        Ok(())
    }

    fn flush_held_insert(&mut self) -> ApplyResult {
        let Some((table, row)) = self.held_insert.take() else { return Ok(()) };
        self.applier.target.apply(&table, &row).map_err(|error| ApplyError::in_row(&table, &row, error))
    }

    /// Writes what is still held back. Each source transaction ends with this, so that a failure is pinned on it.
    pub(crate) fn finish_transaction(&mut self) -> ApplyResult {
        self.is_to_older_row = false;
        self.flush_held_insert()?;
        self.applier.lobs.flush(self.applier.target)?;
        self.retries.drain(&mut self.applier)?;
        self.applier.finish_transaction()
    }
}
