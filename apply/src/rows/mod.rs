//! Changes to rows, as far as they are the same for every target: which are due, and what a refusal means.

mod handover;
mod patches;
mod postponed;

use std::rc::Rc;

use foldhash::HashSet;
use redoferry_common::config::OnError;
use redoferry_common::{Cell, Change, Error, ErrorKind, Key, Op, Result, TableId};

use crate::change_time::ChangeTime;
use crate::fault::Fault;
use crate::tables::Tables;
use crate::target::LogLine;
use crate::target::{RowError, Support, Target};
use crate::target::{Table, malformed};
use patches::OpenLob;
use postponed::Postponed;

/// In one table. Past this, a reload is cheaper than asking for each.
const WANTED_ROWS_MAX: usize = 10_000;
/// In one commit. The rest are only counted.
const OVERWRITTEN_LINES_MAX: u64 = 100;

/// What became of the changes of one commit at the target.
#[derive(Default)]
pub(crate) struct Tally {
    /// Changes that found no row, under a policy that sends no inserts.
    pub missed: u64,
    pub overwritten: u64,
    pub lines: Vec<LogLine>,
    /// If so, a failure may be any earlier change's.
    pub has_gathered: bool,
}

pub(crate) struct RowWriter<'a> {
    pub target: &'a mut dyn Target,
    pub tables: &'a mut Tables,
    pub tally: Tally,
    /// Of the transaction or chunk that is being written.
    pub time: ChangeTime,
    may_gather: bool,
    open: Option<OpenLob>,
    twin: Option<(Rc<Table>, Change)>,
    postponed: Postponed,
    /// The tables that have come to want a row in this transaction.
    wanting: Vec<Rc<Table>>,
    /// The rows that this transaction's inserts have overwritten, and the keys that are in doubt for that.
    replaced: HashSet<(TableId, Key)>,
    doubted: Vec<(Rc<Table>, Key)>,
}

impl<'a> RowWriter<'a> {
    pub(crate) fn new(target: &'a mut dyn Target, tables: &'a mut Tables, may_gather: bool) -> Self {
        let (tally, time, open, twin, postponed, wanting, replaced, doubted) = Default::default();
        Self { target, tables, tally, time, may_gather, open, twin, postponed, wanting, replaced, doubted }
    }

    pub(crate) fn table(&mut self, id: TableId) -> Result<Rc<Table>, Fault> {
        self.tables.get_for_writing(self.target, id).map_err(|error| Fault::in_table(self.tables.name_of(id), error))
    }

    /// Writes a transaction's changes, as far as their tables' coverage takes them.
    pub(crate) fn write(&mut self, changes: &[Change]) -> Result<(), Fault> {
        for run in changes.chunk_by(|a, b| a.table == b.table) {
            let table = self.table(run[0].table)?;
            let takes_all = self.tables.coverage(table.id).is_none_or(|coverage| coverage.takes_all(self.time));
            for change in run.iter().filter_map(|change| table.without_excluded(change)) {
                match () {
                    () if table.is_handover(&change) => self.hand_over(&table, &change),
                    () if takes_all => self.put(&table, &change),
                    () => self.put_covered_part(&table, &change),
                }?;
            }
        }
        Ok(())
    }

    fn covers(&self, table: &Table, change: &Change, key: &Key) -> Result<bool, Fault> {
        let taken = self.tables.coverage(table.id).map_or(Ok(true), |coverage| coverage.takes(key, self.time));
        taken.map_err(|error| Fault::in_row(table, change, error.into()))
    }

    fn put_covered_part(&mut self, table: &Rc<Table>, change: &Change) -> Result<(), Fault> {
        let after = table.key_after(change);
        match (self.covers(table, change, &table.key_before(change))?, self.covers(table, change, &after)?) {
            (true, true) => self.put(table, change),
            (true, false) => self.put(table, &table.deletion(change.key.clone())),
            // During a load the whole row follows at the transaction's end. Otherwise the origin is asked for it.
            (false, true) => {
                self.want(table, after);
                Ok(())
            }
            (false, false) => Ok(()),
        }
    }

    /// Writes one change, whatever the coverage. Its excluded columns are already gone.
    pub(crate) fn put(&mut self, table: &Rc<Table>, change: &Change) -> Result<(), Fault> {
        let fault = |error: Error| Fault::in_row(table, change, error.into());
        if change.op != Op::Insert && table.schema.key.iter().any(|id| Cell::find(&change.key, *id).is_none()) {
            return Err(fault(malformed("a change lacks part of its row's key")));
        }
        table.check_owner(change).map_err(fault)?;
        if self.hold_back_twin(table, change)? {
            return Ok(());
        }
        if !self.continues_open_lob(change) {
            self.close_lob()?;
        }
        if change.op == Op::Insert && self.is_unseen_duplicate(table, change).map_err(fault)? {
            let error = Error::new(ErrorKind::DuplicateKey, "another row has this key");
            return self.excuse_duplicate(table, change, error).map_err(|why| Fault::in_row(table, change, why));
        }
        self.doubt_replaced(table, change);
        if !self.postponed.is_empty() {
            self.make_way_for(table, change)?;
        } else if self.is_routine(table, change) && self.target.enqueue(table, change).map_err(fault)? == Support::Taken
        {
            self.tally.has_gathered = true;
            return Ok(());
        }
        match self.attempt(table, change) {
            Ok(()) => self.wake_behind(table, change),
            Err(refusal) => self.postpone(table, change, refusal),
        }
    }

    /// Writes what is still held back. Due at the end of each source transaction, so that a failure is that one's.
    pub(crate) fn finish(&mut self) -> Result<(), Fault> {
        self.insert_twin()?;
        self.close_lob()?;
        self.settle()?;
        self.replaced.clear();
        std::mem::take(&mut self.doubted).into_iter().for_each(|(table, key)| self.want(&table, key));
        for table in std::mem::take(&mut self.wanting) {
            if self.tables.coverage(table.id).is_some_and(|coverage| coverage.wanted().len() > WANTED_ROWS_MAX) {
                let error = Error::failed(format!("the target lacks more than {WANTED_ROWS_MAX} of its rows"));
                return Err(Fault::in_table(
                    Some(&table.schema.name),
                    error.fix("run `redoferry reload` at the origin"),
                ));
            }
        }
        Ok(())
    }

    fn may_replace(&self, table: &Table) -> bool {
        !table.schema.key.is_empty() && (!table.rule.operations.delete || self.overwrites())
    }

    /// Whether an insert is to replace a row, which the target would take beside it.
    fn is_unseen_duplicate(&mut self, table: &Table, insert: &Change) -> Result<bool> {
        Ok(self.may_replace(table)
            && !self.target.enforces_key(table)?
            && self.has_row(table, table.identity_after(insert))?)
    }

    /// Under a deferred key, the row that an insert replaced may be the source's own, and the one to leave now.
    /// Only the origin can say what those keys hold in the end.
    fn doubt_replaced(&mut self, table: &Rc<Table>, change: &Change) {
        let leaves = !self.replaced.is_empty() && (change.op == Op::Delete || change.moves_row(&table.schema));
        if leaves && self.replaced.contains(&(table.id, table.key_before(change))) {
            self.doubted.extend([table.key_before(change), table.key_after(change)].map(|key| (table.clone(), key)));
        }
    }

    /// Whether nothing but one row changed is to be expected of it.
    fn is_routine(&self, table: &Table, change: &Change) -> bool {
        self.may_gather
            && !change.op.is_lob_patch()
            && !change.moves_row(&table.schema)
            && (change.op == Op::Insert || table.rule.operations.insert && !self.is_wanted(table, change))
    }

    fn is_wanted(&self, table: &Table, change: &Change) -> bool {
        let coverage = self.tables.coverage(table.id);
        coverage.is_some_and(|it| it.wanted().len() > 0 && it.is_wanted(&table.key_before(change)))
    }

    /// Says whether a mend will compare this table, and so find whatever a change to it has missed.
    fn leave_to_mend(&mut self, table: &Table) -> bool {
        let is_compared = self.tables.mend.is_under_way() && table.rule.operations.mirrors();
        if is_compared {
            self.tables.mend.note_tolerated(self.time.entry);
        }
        is_compared
    }

    fn want(&mut self, table: &Rc<Table>, key: Key) {
        if self.leave_to_mend(table) {
            return;
        }
        self.tables.edit_coverage(table.id).want(key);
        if self.wanting.iter().all(|known| known.id != table.id) {
            self.wanting.push(table.clone());
        }
    }

    fn has_row(&mut self, table: &Table, key: Vec<Cell>) -> Result<bool> {
        match self.target.apply(table, &Change { table: table.id, op: Op::Update, key, set: Vec::new() }) {
            Ok(()) | Err(RowError::ManyRows) => Ok(true),
            Err(RowError::NoRow) => Ok(false),
            Err(RowError::Error(error)) => Err(error),
        }
    }

    fn attempt(&mut self, table: &Rc<Table>, change: &Change) -> Result<(), RowError> {
        let outcome = if change.op.is_lob_patch() {
            self.patch(table, change)
        } else if change.moves_row(&table.schema) {
            self.move_row(table, change)
        } else {
            self.target.apply(table, change)
        };
        match outcome {
            Err(RowError::NoRow) if change.op != Op::Insert => self.excuse_missing_row(table, change),
            Err(RowError::Error(error)) if change.op == Op::Insert && error.kind() == ErrorKind::DuplicateKey => {
                self.excuse_duplicate(table, change, error)
            }
            other => other,
        }
    }

    /// Looks first: a deferred key would let two rows share it, and the next change would find both.
    fn move_row(&mut self, table: &Table, change: &Change) -> Result<(), RowError> {
        let key = table.key_after(change);
        let is_wanted = self.tables.coverage(table.id).is_some_and(|coverage| coverage.is_wanted(&key));
        if !is_wanted && !self.has_row(table, table.key_cells(&key))? {
            return self.target.apply(table, change);
        }
        if !self.has_row(table, change.key.clone())? {
            return Err(RowError::NoRow);
        }
        let place = table.schema.describe(&table.key_cells(&key));
        Err(Error::new(
            ErrorKind::DuplicateKey,
            format!("unique constraint violated: another row has its new key ({place})"),
        )
        .fix("remove or correct the row at the target that has that key; the stream goes on by itself")
        .into())
    }

    /// A policy without `insert` or `delete` makes the target differ on purpose, and `overwrite` lets the source win.
    fn excuse_missing_row(&mut self, table: &Rc<Table>, change: &Change) -> Result<(), RowError> {
        let is_known = self.is_wanted(table, change);
        let whole = table.whole_row(change).filter(|_| !change.moves_row(&table.schema));
        let can_be_had = change.op == Op::Delete || whole.is_some() || table.schema.is_ranged();
        if is_known {
            self.tables.edit_coverage(table.id).stop_wanting(&table.key_before(change));
        } else if !table.rule.operations.insert {
            self.tally.missed += 1;
            return Ok(());
        } else if self.overwrites() && can_be_had {
            self.note_overwritten(table, change, RowError::NoRow);
        } else {
            return Err(RowError::NoRow);
        }
        match whole {
            // It stays wanted if it has to be postponed.
            Some(insert) => self.target.apply(table, &insert).inspect_err(|_| {
                if is_known {
                    self.want(table, table.key_before(change));
                }
            }),
            None if change.op == Op::Delete => Ok(()),
            None => {
                self.want(table, table.key_after(change));
                Ok(())
            }
        }
    }

    fn excuse_duplicate(&mut self, table: &Table, insert: &Change, error: Error) -> Result<(), RowError> {
        if !self.may_replace(table) {
            return Err(error.into());
        }
        match self.target.apply(table, &table.replacement(insert)) {
            // The duplicate is in another unique column than the key.
            Err(RowError::NoRow) => Err(error.into()),
            Ok(()) if table.rule.operations.delete => {
                self.replaced.insert((table.id, table.key_before(insert)));
                self.note_overwritten(table, insert, error.into());
                Ok(())
            }
            other => other,
        }
    }

    fn overwrites(&self) -> bool {
        self.tables.policy().on_error == OnError::Overwrite || self.tables.mend.is_under_way()
    }

    fn note_overwritten(&mut self, table: &Table, change: &Change, refusal: RowError) {
        self.leave_to_mend(table);
        self.tally.overwritten += 1;
        if self.tally.overwritten <= OVERWRITTEN_LINES_MAX {
            let failure = Fault::in_row(table, change, refusal).failure(self.time.entry, None);
            self.tally.lines.push(LogLine::overwritten(&failure, self.time.log_position));
        }
    }
}
