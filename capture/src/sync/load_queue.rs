//! A stream's loads, from their beginning to their last chunk.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{ChunkPurpose, ControlEvent, LogPosition, TableId, TableName, unix_seconds};
use serde::{Deserialize, Serialize};

use super::aborted_loads::AbortedLoads;
use super::load::Load;
use super::subscribers::Subscribers;
use crate::reports::LoadProgress;
use crate::source::TableView;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LoadQueue {
    /// The oldest comes first.
    pub running: Vec<Load>,
    /// The tables that the destinations wait to be loaded, and that no running load has.
    pub owed: BTreeSet<TableId>,
    /// Since when tables have waited for open transactions before their load.
    waiting_since_unix_seconds: Option<i64>,
    /// The position at which each table's newest chunk was read.
    pub(super) newest_chunks: BTreeMap<TableId, LogPosition>,
    pub aborted: AbortedLoads,
}

impl LoadQueue {
    /// Whether a load has sent any of the table, or is to.
    pub(super) fn knows(&self, table: TableId) -> bool {
        self.newest_chunks.contains_key(&table)
            || self.owed.contains(&table)
            || self.running.iter().any(|it| it.has(table))
    }

    pub(super) fn is_loading(&self, destination: &str) -> bool {
        self.waiting_since_unix_seconds.is_some() || self.running.iter().any(|load| load.reaches(destination))
    }

    /// Whether a row that changes its key in this commit may come from a range that the destinations don't have yet.
    pub(crate) fn is_partly_loaded(&self, table: TableId, commit: LogPosition) -> bool {
        self.running.iter().any(|load| load.is_midway_in(table))
            || self.newest_chunks.get(&table).is_some_and(|read_at| commit <= *read_at)
    }

    /// The places of the loads that wait for no older one, and to which the receipts allow a further burst.
    pub(super) fn due(&self, subscribers: &Subscribers) -> Vec<usize> {
        let is_due = |(index, load): &(usize, &Load)| {
            !self.running[..*index].iter().any(|older| older.overlaps(load))
                && subscribers.allows_burst(&load.pace, load.audience.as_deref())
        };
        self.running.iter().enumerate().filter(is_due).map(|(index, _)| index).collect()
    }

    /// Takes a table out of every load. If one was sending it, the table is loaded again should it come back.
    pub(super) fn interrupt(&mut self, table: TableId) {
        self.owed.extend(self.running.iter().any(|load| load.has(table)).then_some(table));
        self.remove_tables(|_| true, |id| id == table);
    }

    pub(super) fn remove_tables(&mut self, of_load: impl Fn(&Load) -> bool, is_meant: impl Fn(TableId) -> bool) {
        self.running.iter_mut().filter(|load| of_load(load)).for_each(|load| load.remove_tables(&is_meant));
        self.running.retain(|load| !load.is_done());
    }

    /// Begins a table again in each load, because the ranges of its old key mean nothing now.
    pub(super) fn follow_new_key(&mut self, view: &TableView) -> Vec<ControlEvent> {
        let (is_midway, mut beginnings) = (self.running.iter().any(|load| load.is_midway_in(view.table)), Vec::new());
        // All loads begin again, in order, so that each destination still follows the newest that is meant for it.
        for load in self.running.iter_mut().filter(|load| is_midway && load.has(view.table)) {
            // A new beginning would overwrite a table that had rows. A destination that awaits the rows goes on asking.
            if load.id == ChunkPurpose::FIRST_LOAD {
                load.remove_tables(|table| table == view.table);
            } else {
                load.restart(view.table);
                beginnings.push(load.beginning(vec![(view.table, view.schema.clone())]));
            }
        }
        beginnings
    }

    /// Reports each load. `waiting` are the tables that wait for open transactions before theirs can begin.
    pub(super) fn progress(&mut self, waiting: &[&TableName]) -> Vec<LoadProgress> {
        self.waiting_since_unix_seconds =
            waiting.first().map(|_| self.waiting_since_unix_seconds.unwrap_or_else(unix_seconds));
        let waiting = waiting.first().zip(self.waiting_since_unix_seconds).map(|(name, since)| LoadProgress {
            tables_total: waiting.len() as u64,
            current_table: name.to_string(),
            is_waiting: true,
            started_at_unix_seconds: since,
            ..LoadProgress::default()
        });
        self.running.iter().map(Load::progress).chain(waiting).collect()
    }
}
