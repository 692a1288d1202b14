//! A pass while it is being fetched: which mined rows are new, and how far they move the position.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Error, Result, TableName};

use super::logminer::{Filter, Mined};
use super::position::{Addressless, Position};
use super::window::Window;
use crate::journal::Intake;
use crate::row::code;

pub(super) struct Fetch<'a, 'i> {
    pub intake: &'a mut Intake<'i>,
    pub filter: &'a Filter,
    pub held: &'a Position,
    pub next: Position,
    pub end_scn: u64,
    pub rows: usize,
    addressless: BTreeMap<Addressless, u32>,
    pub unknown_id: Option<u64>,
}

impl<'a, 'i> Fetch<'a, 'i> {
    pub(super) fn begin(intake: &'a mut Intake<'i>, filter: &'a Filter, held: &'a Position, window: &Window) -> Self {
        let (addressless, unknown_id, rows) = Default::default();
        let mut fetch =
            Self { intake, filter, held, next: held.clone(), end_scn: window.end_scn, rows, addressless, unknown_id };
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

    pub(super) fn cut_at_scn(&self) -> Option<u64> {
        self.intake.seen.first_reshape_scn.map(|scn| scn.max(self.held.end_scn)).filter(|scn| *scn < self.end_scn)
    }

    pub(super) fn take(&mut self, mut mined: Mined, session_key: u32, foreign_ids: &BTreeSet<u64>) -> Result<()> {
        self.rows += 1;
        let row = &mined.row;
        let is_change = matches!(row.code, code::INSERT | code::UPDATE | code::DELETE);
        let is_filtered_id = self.filter.object_ids.binary_search(&row.object_id).is_ok();
        if !mined.has_address() {
            return self.take_addressless(mined, session_key);
        }
        let mark = self.held.threads.get(&mined.thread).and_then(|own| own.mark.as_deref());
        if row.scn <= self.held.end_scn && mark.is_some_and(|mark| mined.address <= mark) {
            mined.row.may_be_repeated = true;
            return if code::LOCATORS.contains(&mined.row.code) { self.intake.take(mined.row) } else { Ok(()) };
        }
        let Some(own) = self.next.threads.get_mut(&mined.thread) else {
            return Err(Error::passing(format!("redo thread {} came up during the pass", mined.thread))
                .fix("it is tried again by itself"));
        };
        if own.mark.as_deref().is_none_or(|mark| mined.address > mark) {
            mined.address.clone_into(own.mark.get_or_insert_default());
        }
        if !row.continues && (row.code == code::COMMIT || is_change && is_filtered_id) {
            *own.counts.entry(mined.log_sequence().unwrap_or(0)).or_default() += 1;
        }
        if is_change && !is_filtered_id && !row.is_checkpoint() && self.intake.tables.of_row(row).is_none() {
            if !self.filter.by_name.contains(&TableName::new(row.owner, row.table)) {
                self.next.has_passed_orphan = true;
            } else if !foreign_ids.contains(&row.object_id) {
                self.unknown_id = Some(row.object_id);
            }
        }
        self.intake.take(mined.row)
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
            return Err(Error::failed(format!(
                "a change to {}.{} at SCN {} has no place in the log",
                row.owner, row.table, row.scn
            ))
            .fix(crate::RESTART_FIX));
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
                return Err(crate::doubt(name, cause));
            }
        }
        Ok(())
    }
}
