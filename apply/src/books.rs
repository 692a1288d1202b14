//! A stream's records in memory, as of the target's last commit or on the way to the next.

use std::sync::Arc;

use redoferry_common::config::{Config, Policy};
use redoferry_common::{ApplyReport, ChunkPurpose, DigestResult, Drift, DriftRemedy, Result, TableId};
use serde::{Deserialize, Serialize};

use crate::drift::Cause;
use crate::parking::Parking;
use crate::records;
use crate::tables::Tables;
use crate::target::RecordKind;
use crate::target::{Checkpoint, Target};

/// Keeps a receipt small.
const DRIFTS_LISTED_MAX: usize = 8;

pub(crate) struct Books {
    pub config: Arc<Config>,
    pub checkpoint: Checkpoint,
    pub tables: Tables,
    pub parking: Parking,
    pub findings: Findings,
    pub is_detached: bool,
    /// Whether the tables' filters have been held against this configuration's.
    pub is_reviewed: bool,
}

/// Who detached the stream.
#[derive(Serialize, Deserialize)]
pub(crate) struct Detached {
    pub by: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Findings {
    newest: Vec<DigestResult>,
    #[serde(skip)]
    has_changed: bool,
}

impl Findings {
    pub(crate) fn update(&mut self, answered_through: u64, new: Option<DigestResult>) {
        self.has_changed |= new.is_some() || !self.newest.is_empty();
        self.newest.retain(|finding| finding.entry > answered_through);
        self.newest.extend(new);
        self.newest.drain(..self.newest.len().saturating_sub(ApplyReport::FINDINGS_MAX));
    }
}

impl Books {
    pub(crate) fn load(target: &mut dyn Target, config: Arc<Config>, policy: Policy) -> Result<Self> {
        // First, since it waits out a commit that is still under way.
        let checkpoint = target.checkpoint()?;
        let findings =
            records::load(target, RecordKind::Findings)?.pop().map(|(_, findings)| findings).unwrap_or_default();
        let (tables, parking) = (Tables::load(target, config.clone(), policy)?, Parking::load(target)?);
        let is_detached = !records::load::<Detached>(target, RecordKind::Detached)?.is_empty();
        Ok(Self { config, checkpoint, tables, parking, findings, is_detached, is_reviewed: false })
    }

    pub(crate) fn commit(&mut self, target: &mut dyn Target, reached: Checkpoint) -> Result<()> {
        self.tables.save(target)?;
        if self.findings.has_changed {
            records::save(target, RecordKind::Findings, 0, Some(&self.findings))?;
        }
        target.commit(reached)?;
        self.tables.committed();
        (self.checkpoint, self.parking.has_changed, self.findings.has_changed) = (reached, false, false);
        Ok(())
    }

    pub(crate) fn roll_back(&mut self, target: &mut dyn Target) -> Result<()> {
        target.rollback()?;
        if self.tables.has_changed() || self.parking.has_changed || self.findings.has_changed {
            self.reload(target)?;
        }
        Ok(())
    }

    pub(crate) fn reload(&mut self, target: &mut dyn Target) -> Result<()> {
        target.clear_table_cache();
        *self = Self::load(target, self.config.clone(), self.tables.policy().clone())?;
        Ok(())
    }

    /// Everything but the failure that holds the stream.
    pub(crate) fn describe(&self, report: &mut ApplyReport) {
        let (parked, coverages) = (self.parking.all(), self.tables.coverages());
        let wanted = coverages.iter().flat_map(|(id, coverage)| coverage.wanted().map(|key| (*id, key.clone())));
        *report = ApplyReport {
            applied: self.checkpoint.position,
            applied_through: self.checkpoint.log_position,
            failure: report.failure.take(),
            parked_count: parked.len() as u64,
            parked: parked.values().take(ApplyReport::PARKED_MAX).map(|aside| aside.failure.clone()).collect(),
            loading: coverages.values().filter(|coverage| !coverage.is_whole()).count() as u64,
            findings: self.findings.newest.clone(),
            wanted_count: coverages.values().map(|coverage| coverage.wanted().len() as u64).sum(),
            wanted: wanted.take(ApplyReport::WANTED_MAX).collect(),
            is_detached: self.is_detached,
            is_mending: self.tables.mend.is_under_way(),
        };
        let empty = coverages.iter().filter(|(_, coverage)| coverage.awaits_load(ChunkPurpose::FIRST_LOAD));
        report.add_empty_tables(empty.map(|(id, _)| *id));
        if let Some(count) = self.tables.recent_removals() {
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
            Some((name, tables.policy().rule_for(name)?))
        };
        let differing = tables.drifts.all().iter().filter_map(|(id, drift)| {
            let (name, rule) = named(id)?;
            let remedy = match drift.cause {
                Cause::Uncompared => DriftRemedy::Comparison,
                Cause::Incomparable => DriftRemedy::Reload,
                _ if rule.operations.mirrors() => DriftRemedy::Repair,
                _ => DriftRemedy::Reload,
            };
            Some(Drift { message: format!("{name} {}", drift.cause.describe()), remedy })
        });
        let narrowed = tables.histories.all().iter().filter(|(_, history)| history.has_leftovers());
        let narrowed = narrowed.filter_map(|(id, _)| {
            Some(Drift {
                message: format!("{} still has rows that have left `rows`", named(id)?.0),
                remedy: DriftRemedy::SamePolicy,
            })
        });
        let (uncompared, mut drifts): (Vec<_>, Vec<_>) =
            differing.chain(narrowed).partition(|drift| drift.remedy == DriftRemedy::Comparison);
        if drifts.len() > DRIFTS_LISTED_MAX {
            let unlisted = drifts.split_off(DRIFTS_LISTED_MAX - 1);
            drifts
                .push(Drift { message: format!("{} more tables differ", unlisted.len()), remedy: unlisted[0].remedy });
        }
        // Those that only wait their turn share one line, which stays the same as they pass, and so costs the link little.
        let message = "tables that had rows already have not been compared yet".to_owned();
        drifts.extend((!uncompared.is_empty()).then_some(Drift { message, remedy: DriftRemedy::Comparison }));
        drifts.into_iter().for_each(|drift| report.add_drift(drift));
    }
}
