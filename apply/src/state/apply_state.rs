//! A stream's checkpoint and records in memory: as of the target's last commit, with the edits for the next.

use std::sync::Arc;

use redoferry_common::config::{Config, Policy};
use redoferry_common::{ApplyReport, ChunkPurpose, Class, Drift, DriftRemedy, Error, Result, TableId};
use serde::{Deserialize, Serialize};

use super::drift::{DriftCause, Findings};
use super::error_queue::ErrorQueue;
use super::records::{Edits, RecordMap};
use super::tables::Tables;
use crate::target::{Checkpoint, RecordKind, Target};

/// Keeps a receipt small.
const DRIFTS_LISTED_MAX: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct Detached {
    pub by: String,
}

pub(crate) struct ApplyState {
    pub config: Arc<Config>,
    pub checkpoint: Checkpoint,
    pub tables: Tables,
    pub error_queue: ErrorQueue,
    pub findings: Findings,
    pub detached: RecordMap<u64, Detached>,
    are_filters_reviewed: bool,
}

impl ApplyState {
    pub(crate) fn load(target: &mut dyn Target, config: Arc<Config>, policy: Policy) -> Result<Self> {
        target.clear_table_cache();
        Ok(Self {
            // The checkpoint comes first, because reading it waits for a commit that is still under way.
            checkpoint: target.checkpoint()?,
            tables: Tables::load(target, config.clone(), policy)?,
            error_queue: ErrorQueue::load(target)?,
            findings: Findings(RecordMap::load(target, RecordKind::Findings)?),
            detached: RecordMap::load(target, RecordKind::Detached)?,
            config,
            are_filters_reviewed: false,
        })
    }

    pub(crate) fn reload(&mut self, target: &mut dyn Target) -> Result<()> {
        *self = Self::load(target, self.config.clone(), self.tables.policy.clone())?;
        Ok(())
    }

    fn record_maps(&mut self) -> impl Iterator<Item = &mut dyn Edits> {
        let own: [&mut dyn Edits; 3] = [&mut self.error_queue.parked, &mut self.findings.0, &mut self.detached];
        self.tables.record_maps().into_iter().chain(own)
    }

    pub(crate) fn save_edits(&mut self, target: &mut dyn Target) -> Result<()> {
        self.record_maps().try_for_each(|map| map.save_edits(target))
    }

    pub(crate) fn commit(&mut self, target: &mut dyn Target, reached: Checkpoint) -> Result<()> {
        self.save_edits(target)?;
        target.commit(reached)?;
        self.record_maps().for_each(|map| map.mark_committed());
        self.checkpoint = reached;
        Ok(())
    }

    pub(crate) fn roll_back(&mut self, target: &mut dyn Target) -> Result<()> {
        target.rollback()?;
        if self.record_maps().any(|map| map.has_edits()) { self.reload(target) } else { Ok(()) }
    }

    /// Rolls back. Returns the error unless it is one that holds the stream, since no other is about an entry.
    pub(crate) fn roll_back_after(&mut self, target: &mut dyn Target, error: &Error) -> Result<()> {
        let rolled_back = self.roll_back(target);
        if error.class() == Class::Failed { rolled_back } else { Err(error.clone()) }
    }

    /// Runs `work` in a transaction that leaves the checkpoint where it is. After an error, the caller rolls back.
    pub(crate) fn transact<E: From<Error>>(
        &mut self,
        target: &mut dyn Target,
        work: impl FnOnce(&mut Self, &mut dyn Target) -> Result<(), E>,
    ) -> Result<(), E> {
        target.begin(self.checkpoint.position)?;
        work(self, target)?;
        Ok(self.commit(target, self.checkpoint)?)
    }

    /// Follows edits of `rows` in this node's own policy, once. Leftovers that can't be deleted yet stay listed.
    pub(crate) fn review_filters(&mut self, target: &mut dyn Target) -> Result<()> {
        if self.are_filters_reviewed {
            return Ok(());
        }
        for id in self.tables.ids() {
            let Ok(table) = self.tables.get(id) else { continue };
            if self.tables.histories.has_only_its_present_filter(&table) {
                continue;
            }
            self.tables.histories.note_filter(&table, &mut self.tables.drifts);
            match self.transact(target, |state, target| state.tables.histories.review_filter(target, &table)) {
                Err(error) if error.class() == Class::Failed => {
                    tracing::warn!("cannot delete the rows of {} that are now outside `rows`: {error}", table.target);
                    self.roll_back(target)?;
                    self.tables.histories.note_filter(&table, &mut self.tables.drifts);
                    self.transact::<Error>(target, |_, _| Ok(()))?;
                }
                outcome => outcome?,
            }
        }
        self.are_filters_reviewed = true;
        Ok(())
    }

    /// Fills the report, except for the failure that holds the stream.
    pub(crate) fn describe(&self, report: &mut ApplyReport) {
        let (parked, by_table) = (self.error_queue.all(), self.tables.watermarks.all());
        let wanted = by_table.iter().flat_map(|(id, watermarks)| watermarks.wanted().map(|key| (*id, key.clone())));
        *report = ApplyReport {
            applied: self.checkpoint.position,
            applied_through: self.checkpoint.log_position,
            failure: report.failure.take(),
            parked_count: parked.len() as u64,
            parked: parked.values().take(ApplyReport::PARKED_MAX).map(|parked| parked.failure.clone()).collect(),
            loading: by_table.values().filter(|watermarks| !watermarks.is_complete()).count() as u64,
            findings: self.findings.newest().to_vec(),
            wanted_count: by_table.values().map(|watermarks| watermarks.wanted().len() as u64).sum(),
            wanted: wanted.take(ApplyReport::WANTED_MAX).collect(),
            is_detached: !self.detached.all().is_empty(),
            is_mending: self.tables.mend.is_under_way(),
        };
        let empty = by_table.iter().filter(|(_, watermarks)| watermarks.awaits_load(ChunkPurpose::FIRST_LOAD));
        report.add_empty_tables(empty.map(|(id, _)| *id));
        if let Some(count) = self.tables.histories.recent_removals() {
            report.add_removals(count);
        }
        // A mend says for itself that rows may differ.
        if !report.is_mending {
            self.describe_drifts(report);
        }
    }

    fn describe_drifts(&self, report: &mut ApplyReport) {
        let tables = &self.tables;
        let named = |id: &TableId| {
            let name = tables.name_of(*id)?;
            Some((name, tables.policy.rule_for(name)?))
        };
        let differing = tables.drifts.0.all().iter().filter_map(|(id, drift)| {
            let (name, rule) = named(id)?;
            let remedy = match drift.cause {
                DriftCause::Uncompared => DriftRemedy::Comparison,
                DriftCause::Incomparable => DriftRemedy::Reload,
                _ if rule.operations.mirrors() => DriftRemedy::Repair,
                _ => DriftRemedy::Reload,
            };
            Some(Drift { message: format!("{name} {}", drift.cause.describe()), remedy })
        });
        let narrowed = tables.histories.0.all().keys().filter(|id| tables.histories.has_leftovers(**id));
        let narrowed = narrowed.filter_map(named).map(|(name, _)| Drift {
            message: format!("{name} still has rows that have left `rows`"),
            remedy: DriftRemedy::SamePolicy,
        });
        let (uncompared, mut drifts): (Vec<_>, Vec<_>) =
            differing.chain(narrowed).partition(|drift| drift.remedy == DriftRemedy::Comparison);
        if drifts.len() > DRIFTS_LISTED_MAX {
            let unlisted = drifts.split_off(DRIFTS_LISTED_MAX - 1);
            drifts
                .push(Drift { message: format!("{} more tables differ", unlisted.len()), remedy: unlisted[0].remedy });
        }
        // Tables that wait for a comparison share one line. It does not change as they pass, which spares the link.
        let message = "tables that had rows already have not been compared yet".to_owned();
        drifts.extend((!uncompared.is_empty()).then_some(Drift { message, remedy: DriftRemedy::Comparison }));
        drifts.into_iter().for_each(|drift| report.add_drift(drift));
    }
}
