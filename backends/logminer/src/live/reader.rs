//! One pass of live capture: chooses its end, lists the logs, mines each thread, and checks that nothing was missed.

use redoferry_capture::source::{ReadProgress, Store, restart_fix, source_rewound};
use redoferry_common::config::{CaptureSettings, Config, Start, TableRule};
use redoferry_common::{LogPosition, Result};
use redoferry_oracle::Session;

use super::{
    CatalogMonitor, Dictionary, DisabledLogging, Filter, LogMiner, Logs, MiningHints, MiningMode, PASS_ROWS_MAX,
    PassAttempt, PassOutcome, Planner, RedoPosition, SPAN_MAX, logs, mine, overrun_alarm, position,
};
use crate::buffer::Assembler;
use crate::reader::{PassResult, RedoReader, StartBounds};
use crate::tables::{Encodings, Table};

const POSITION_STATE: &str = "redo position";
const DISABLED_LOGGING_STATE: &str = "logging lapse";

pub(crate) struct LiveReader {
    logminer: LogMiner,
    strict_commit_order: bool,
    position: RedoPosition,
    hints: MiningHints,
    monitor: CatalogMonitor,
    /// The logging that was found switched off since capture began.
    disabled: Option<DisabledLogging>,
}

impl LiveReader {
    pub(crate) fn new(logminer: LogMiner, settings: &CaptureSettings) -> Self {
        let (position, hints, monitor, disabled) = Default::default();
        Self { logminer, strict_commit_order: settings.strict_commit_order, position, hints, monitor, disabled }
    }

    /// Fails if the database was replaced or went back in time. Returns the current SCN.
    fn check_incarnation(&mut self) -> Result<u64> {
        let (found, current_scn) = self.logminer.database.refresh(self.logminer.session.as_mut())?;
        let (own, end_scn) = (self.position.incarnation, self.position.end_scn);
        let change = match () {
            () if found.dbid != own.dbid => {
                format!("this is database {}, not {} from which capture began", found.dbid, own.dbid)
            }
            () if found != own => format!(
                "the database was opened with RESETLOGS at SCN {}, and capture had reached SCN {end_scn}",
                found.resetlogs_scn
            ),
            () if current_scn < end_scn => {
                format!("the database is at SCN {current_scn}, below the SCN {end_scn} that capture had reached")
            }
            () => {
                let start_bounds = self.position.start_bounds;
                let Dictionary { session, database } = self.logminer.dictionary();
                database.pdb.map_or(Ok(()), |pdb| position::check_pdb_incarnation(session, pdb, start_bounds))?;
                return Ok(current_scn);
            }
        };
        Err(source_rewound(change).fix(restart_fix("check `connect`; if the source was restored or replaced, ")))
    }

    fn list_logs(&mut self, threads: &[logs::Thread]) -> Result<Logs> {
        let session = self.logminer.session.as_mut();
        let mut logs = Logs::online(session)?;
        let is_in_current_log = |thread: &logs::Thread| {
            let own = self.position.threads.get(&thread.number);
            own.and_then(|own| logs.get(thread.number, own.sequence))
                .is_some_and(|log| log.next_scn.is_none() && thread.is_open)
        };
        if self.logminer.database.archives_logs
            && (self.hints.starts_one_log_earlier || !threads.iter().all(is_in_current_log))
        {
            let firsts = self.position.threads.values().map(|own| own.first_scn);
            logs.add_archived(session, firsts.fold(self.position.end_scn, u64::min))?;
        }
        Ok(logs)
    }

    /// Stops capture if logging is or was off. The finding is saved at once, because a failed pass saves nothing.
    fn check_logging(&mut self, store: &Store) -> Result<()> {
        let found = DisabledLogging::all_in(&self.logminer.database).next();
        if found.is_some() && self.disabled.is_none() {
            store.save_at_once(DISABLED_LOGGING_STATE, &found)?;
            self.disabled = found;
        }
        self.disabled.map_or(Ok(()), |disabled| Err(disabled.stop()))
    }
}

impl RedoReader for LiveReader {
    fn encodings(&self) -> Encodings {
        self.logminer.database.encodings.clone()
    }

    fn restore(&mut self, store: &Store) -> Result<bool> {
        let saved: Option<RedoPosition> = store.state(POSITION_STATE)?;
        (self.disabled, self.hints.has_fresh_ids) = (store.state(DISABLED_LOGGING_STATE)?.flatten(), false);
        self.monitor.make_due();
        Ok(saved.map(|saved| self.position = saved).is_some())
    }

    fn begin(&mut self, start: Start) -> Result<()> {
        self.logminer.database.refresh(self.logminer.session.as_mut())?;
        DisabledLogging::all_in(&self.logminer.database).map(DisabledLogging::refusal).try_for_each(Err)?;
        self.position = RedoPosition::first(self.logminer.session.as_mut(), &self.logminer.database, start)?;
        (self.hints, self.monitor, self.disabled) = Default::default();
        Ok(())
    }

    fn start_bounds(&self) -> StartBounds {
        self.position.start_bounds
    }

    fn find_tables(&mut self, rule: &TableRule, config: &Config) -> Result<Vec<Table>> {
        let mut tables = self.logminer.dictionary().find_tables(rule, config)?;
        self.logminer.set_known_from(&mut tables)?;
        self.monitor.make_due();
        tables.iter_mut().for_each(|table| table.is_backdated = config.capture.start != Start::Now);
        Ok(tables)
    }

    fn recheck(&mut self) {
        self.monitor.make_due();
    }

    fn read_pass(&mut self, assembler: &mut Assembler, below_scn: u64) -> Result<Option<PassResult>> {
        if !self.hints.has_fresh_ids {
            self.logminer.dictionary().refresh_object_ids(assembler.tables, &mut self.hints.lookahead.created)?;
            self.hints.has_fresh_ids = true;
        }
        let snapshot =
            self.monitor.snapshot(self.logminer.dictionary(), assembler.tables, self.position.start_bounds)?;
        let current_scn = self.check_incarnation()?;
        self.check_logging(assembler.store)?;
        let threads = logs::threads(self.logminer.session.as_mut())?;
        let logs = self.list_logs(&threads)?;
        // On RAC the pass ends below the current SCN. DDL and rows may still come at that SCN, on different threads.
        let last_scn = current_scn - u64::from(threads.len() > 1).min(current_scn);
        let boundary = self.hints.lookahead.boundary;
        let limits = [
            self.position.end_scn.saturating_add(self.hints.span),
            below_scn.saturating_sub(1),
            boundary.map_or(u64::MAX, |boundary| boundary.scn),
        ];
        let (archives_logs, strict_commit_order) = (self.logminer.database.archives_logs, self.strict_commit_order);
        let planner = Planner { threads: &threads, logs: &logs, current_scn, archives_logs, strict_commit_order };
        let mut plan = planner.plan(&mut self.position, limits.into_iter().fold(last_scn, u64::min))?;
        plan.logs.sort_by_key(|logs| boundary.is_none_or(|boundary| boundary.thread != logs[0].thread));
        let is_current = plan.end_scn >= last_scn;
        // A pass that catches up answers `redoferry wait`, so it is read again with the catalog snapshot that is due.
        if is_current && snapshot.is_none() && self.monitor.is_due() {
            self.monitor.was_current = true;
            return Ok(None);
        }

        let filter = Filter::of(assembler.tables, &self.hints.lookahead.created);
        let previous = self.position.clone();
        let mut attempt = PassAttempt::begin(assembler, &filter, &previous, &plan, self.hints.lookahead.clone());
        let groups: Vec<_> = match self.logminer.database.mining {
            MiningMode::Pluggable => vec![&plan.logs[..]],
            // Each thread has its own LogMiner session, so that the old log of a quiet thread does not slow the others.
            MiningMode::Files(_) => plan.logs.chunks(1).collect(),
        };
        for threads in groups.into_iter().filter(|threads| !threads.is_empty()) {
            if mine(&mut self.logminer, &mut self.hints, &mut attempt, threads, &logs)? == PassOutcome::Discard {
                return Ok(None);
            }
        }
        if attempt.assembler.stats.has_unsupported && !std::mem::replace(&mut self.hints.starts_one_log_earlier, true) {
            return Ok(None);
        }
        attempt.review(is_current);

        let PassAttempt { assembler, mut next, rows, .. } = attempt;
        let progress = ReadProgress {
            through: LogPosition(plan.safe_scn),
            log_end: Some(LogPosition(current_scn)),
            is_current,
            has_moved: true,
            warning: overrun_alarm(&previous, &logs).filter(|_| !archives_logs),
            ..ReadProgress::default()
        };
        let mut result = PassResult { progress, ..PassResult::default() };
        if self.monitor.compare(&mut self.logminer, snapshot, assembler, &mut result)? == PassOutcome::Discard {
            return Ok(None);
        }
        (next.end_scn, next.cuts_characters) = (plan.end_scn, next.cuts_characters || self.hints.cuts_characters);
        next.skipped_dropped_segment &= !is_current;
        (self.hints.lookahead, self.hints.starts_one_log_earlier) = Default::default();
        if rows < PASS_ROWS_MAX / 4 {
            self.hints.span = (self.hints.span * 2).min(SPAN_MAX);
        }
        (self.position, self.monitor.was_current) = (next, is_current);
        Ok(Some(result))
    }

    fn save(&mut self, store: &mut Store) {
        store.save(POSITION_STATE, &self.position);
        store.save(DISABLED_LOGGING_STATE, &self.disabled);
    }

    fn needed_logs(&self) -> Vec<(u32, u64)> {
        self.position.threads.iter().map(|(thread, position)| (*thread, position.sequence)).collect()
    }

    fn has_session(&self) -> bool {
        true
    }

    fn session(&mut self) -> Option<(&mut dyn Session, &str)> {
        let Dictionary { session, database } = self.logminer.dictionary();
        Some((session, &database.encodings.character_set.0))
    }

    /// Order matters only on RAC. On one thread, write-ahead logging puts a transaction before any that depends on it.
    fn needs_strict_order(&self) -> bool {
        self.position.threads.len() > 1
    }
}
