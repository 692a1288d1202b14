//! A pass while it is being fetched: which mined rows are new, and how far they move the position.

use redoferry_capture::source::{doubt, log_lost, restart_fix};
use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Error, Result, TableName};

use super::logminer::{Filter, Mined};
use super::position::{Addressless, Position};
use super::window::Window;
use super::{lapse, survey};
use crate::journal::Intake;
use crate::row::{RedoRow, code};

/// Where a pass must end, because DDL there changes a layout or an object id.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    pub scn: u64,
    /// The DDL's thread is mined first, since another's rows may follow the DDL at the same SCN.
    pub thread: u32,
}

/// A table that DDL creates within a pass. Its first rows can lie in that same pass, however short that is cut.
#[derive(Clone)]
pub(super) struct Created {
    pub name: TableName,
    /// As the DDL's row gives it.
    pub own_id: Option<u64>,
    pub object_ids: Vec<u64>,
    pub is_index_organized: bool,
    scn: u64,
}

/// What the discarded tries of one pass have found in it.
#[derive(Clone, Default)]
pub(super) struct Foreknown {
    pub cut: Option<Cut>,
    pub created: Vec<Created>,
    /// Objects that bear a captured table's name, and for which the catalog has been read again.
    pub looked_up_ids: BTreeSet<u64>,
}

pub(super) struct Fetch<'a, 'i> {
    pub intake: &'a mut Intake<'i>,
    pub filter: &'a Filter,
    pub held: &'a Position,
    pub next: Position,
    pub end_scn: u64,
    pub rows: usize,
    addressless: BTreeMap<Addressless, u32>,
    pub foreknown: Foreknown,
    /// Whether this try has added to `foreknown`, and so was read with a filter or an end that doesn't fit.
    pub is_outdated: bool,
    /// The tables of `foreknown.created` whose DDL this try has yet to read, by their place there.
    uncreated: BTreeSet<usize>,
    /// The first row that could not be given to its table. It counts only if the try isn't outdated.
    pub stray: Option<Error>,
}

impl<'a, 'i> Fetch<'a, 'i> {
    pub(super) fn begin(
        intake: &'a mut Intake<'i>,
        filter: &'a Filter,
        held: &'a Position,
        window: &Window,
        foreknown: Foreknown,
    ) -> Self {
        let mut fetch = Self {
            intake,
            filter,
            held,
            next: held.clone(),
            end_scn: window.end_scn,
            rows: 0,
            addressless: BTreeMap::new(),
            uncreated: (0..foreknown.created.len()).collect(),
            foreknown,
            is_outdated: false,
            stray: None,
        };
        fetch.begin_counts(window);
        fetch
    }

    /// Logs that were partly read over other object ids can't be audited.
    fn begin_counts(&mut self, window: &Window) {
        if self.next.counted_ids == self.filter.object_ids {
            return;
        }
        self.next.counted_ids.clone_from(&self.filter.object_ids);
        for log in window.logs.iter().flatten().filter(|log| log.first_scn <= self.held.end_scn) {
            self.next.threads.entry(log.thread).and_modify(|own| own.uncounted_through = log.sequence);
        }
    }

    pub(super) fn take(&mut self, mut mined: Mined, session_key: u32) -> Result<()> {
        self.rows += 1;
        let row = &mined.row;
        let is_change = matches!(row.code, code::INSERT | code::UPDATE | code::DELETE);
        let is_filtered_id = self.filter.object_ids.binary_search(&row.object_id).is_ok();
        if !mined.has_address() {
            return self.take_addressless(mined, session_key);
        }
        let mark = self.held.threads.get(&mined.thread).and_then(|own| own.mark.as_deref());
        let is_held = row.scn <= self.held.end_scn && mark.is_some_and(|mark| mined.address <= mark);
        self.check_follows_creation(row, is_held);
        if is_held {
            mined.row.may_be_repeated = true;
            return if code::LOCATORS.contains(&mined.row.code) { self.intake.take(mined.row) } else { Ok(()) };
        }
        let Some(own) = self.next.threads.get_mut(&mined.thread) else {
            return Err(Error::transient(format!("redo thread {} came up during the pass", mined.thread))
                .fix("it is tried again by itself"));
        };
        if own.mark.as_deref().is_none_or(|mark| mined.address > mark) {
            mined.address.clone_into(own.mark.get_or_insert_default());
        }
        if !row.continues && (row.code == code::COMMIT || is_change && is_filtered_id) {
            *own.counts.entry(mined.log_sequence().unwrap_or(0)).or_default() += 1;
        }
        if is_change && !is_filtered_id && !row.is_checkpoint() && self.intake.tables.of_row(row).is_none() {
            self.note_unknown_object(row);
        }
        if row.code == code::DDL {
            lapse::check_ddl(row, self.held.beginning)?;
        }
        let (scn, statements_before) = (row.scn, self.intake.seen.tables_with_ddl.len());
        self.intake.take(mined.row)?;
        if self.intake.seen.tables_with_ddl.len() > statements_before {
            self.note_cut(mined.thread, scn);
            for place in statements_before..self.intake.seen.tables_with_ddl.len() {
                self.note_creation(self.intake.seen.tables_with_ddl[place].clone(), scn);
            }
        }
        Ok(())
    }

    /// Follows the commit of any DDL. One that lies before a reshape already read, on another thread, was taken out of
    /// order, and what it does is not yet known.
    fn note_cut(&mut self, thread: u32, commit_scn: u64) {
        // DDL that reaches the log late can lie behind the position, and a pass can't end before that.
        let scn = self.intake.seen.first_reshape_scn.map(|scn| scn.min(commit_scn).max(self.held.end_scn));
        if let Some(scn) = scn.filter(|scn| self.foreknown.cut.is_none_or(|cut| *scn < cut.scn)) {
            (self.foreknown.cut, self.is_outdated) = (Some(Cut { scn, thread }), true);
        }
    }

    /// If the DDL that just committed made this table, gives it all its ids, or has the next try fetch them.
    fn note_creation(&mut self, name: TableName, scn: u64) {
        let tables = &mut *self.intake.tables;
        let Some(table) = tables.named(&name.owner, &name.name).map(|id| tables.get(id)) else { return };
        let (id, own_id, is_index_organized) =
            (table.id, table.object_ids.first().copied(), table.layout.is_index_organized);
        let created = &mut self.foreknown.created;
        match created.iter().position(|it| (it.scn, &it.name, it.own_id) == (scn, &name, own_id)) {
            Some(place) => {
                self.uncreated.remove(&place);
                tables.edit(id, |table| table.object_ids.clone_from(&created[place].object_ids));
            }
            None if own_id.is_none_or(|own| self.filter.object_ids.binary_search(&own).is_err()) => {
                created.push(Created { name, own_id, object_ids: Vec::from_iter(own_id), is_index_organized, scn });
                self.is_outdated = true;
            }
            None => {}
        }
    }

    /// On RAC, one thread can show a new table's row before another shows its DDL, in this pass or an earlier one.
    fn check_follows_creation(&mut self, row: &RedoRow, is_held: bool) {
        let mut created = self.foreknown.created.iter().enumerate().filter(|_| row.is_change());
        let is_early = |place| is_held || self.uncreated.contains(&place);
        if let Some((_, table)) = created
            .rfind(|(_, it)| it.scn <= row.scn && it.object_ids.contains(&row.object_id))
            .filter(|(place, _)| is_early(*place))
        {
            let cause = format!("a change at SCN {} was read before the DDL that made the table", row.scn);
            self.stray.get_or_insert(doubt(&table.name, cause));
        }
    }

    fn note_unknown_object(&mut self, row: &RedoRow) {
        let (name, tables) = (TableName::new(row.owner, row.table), &self.intake.tables);
        if !self.filter.by_name.contains(&name) {
            self.next.has_passed_orphan = true;
        } else if self.foreknown.looked_up_ids.insert(row.object_id) {
            // The next try starts by reading the ids again, and knows this one if it is a new partition's.
            self.is_outdated = true;
        } else if tables.named(row.owner, row.table).is_none_or(|id| tables.get(id).known_from_scn < row.scn) {
            self.stray.get_or_insert_with(|| survey::other_object(&name, row.object_id));
        }
    }

    /// Such rows come back every pass, and a ROLLBACK taken twice would end the slot's next transaction.
    fn take_addressless(&mut self, mined: Mined, session_key: u32) -> Result<()> {
        let row = mined.row;
        let key = (session_key, row.scn, row.xid.segment, row.xid.slot, row.code);
        let met = self.addressless.entry(key).or_default();
        *met += 1;
        if *met <= self.held.addressless.get(&key).copied().unwrap_or(0) {
            return Ok(());
        }
        self.next.addressless.insert(key, *met);
        let is_ours = self.intake.tables.of_row(&row).is_some() && row.code != code::INTERNAL;
        if is_ours || row.code == code::DDL {
            return Err(log_lost(format!(
                "a change to {}.{} at SCN {} has no place in the log",
                row.owner, row.table, row.scn
            ))
            .fix(restart_fix("")));
        }
        // An empty commit of no thread has no START.
        if mined.thread == 0 && row.code == code::COMMIT && !self.intake.journal.knows(row.container, row.xid) {
            return Ok(());
        }
        self.intake.take(row)
    }

    /// A partition that came and went while capture was behind took its rows' names with it.
    pub(super) fn check_partitions(&self) -> Result<()> {
        let tables = &self.intake.tables;
        for (name, scn) in self.intake.seen.repartitioned.iter().filter(|_| self.next.has_passed_orphan) {
            if tables.named(&name.owner, &name.name).is_some_and(|id| tables.get(id).known_from_scn < *scn) {
                let cause = format!(
                    "it was repartitioned at SCN {scn}, and earlier changes may have been to a partition that is gone"
                );
                return Err(doubt(name, cause));
            }
        }
        Ok(())
    }
}
