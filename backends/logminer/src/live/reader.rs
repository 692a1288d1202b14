//! Live capture's passes: makes a fetch when the last is used up, and takes its rows in.

use std::time::Duration;

use redoferry_capture::source::{ReadCost, ReadProgress, Store, restart_fix, source_rewound};
use redoferry_common::config::{CaptureSettings, Config, Start, TableRule};
use redoferry_common::{Error, Instant, LogPosition, Result};
use redoferry_oracle::Session;

use super::{
    CatalogMonitor, CatalogSnapshot, Dictionary, DisabledLogging, Fetch, Fetcher, Filter, LogMiner, Logs, MiningHints,
    PASS_ROWS_MAX, PassAttempt, PassOutcome, Planner, RedoPosition, cost, logs, overrun_alarm, position,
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
    mining_share_percent: u8,
    /// The fetch whose rows the next pass goes on with.
    unfinished: Option<Reading>,
    /// Whether the next restore only discards an attempt at a pass.
    is_discarding: bool,
}

/// A fetch, with what was known when it was made.
struct Reading {
    fetch: Fetch,
    time: Duration,
    warning: Option<Error>,
    current_scn: u64,
    /// The catalog shows DDL that is not among its rows.
    is_stale: bool,
    /// These hold only in the attempts at the pass that has made the fetch, since a later one can't vouch for the present.
    is_current: bool,
    snapshot: Option<CatalogSnapshot>,
    /// Until a pass has reported it.
    cost: Option<ReadCost>,
}

enum Fetched {
    Rows(Box<Reading>),
    /// What the pass returns instead.
    Nothing(Option<PassResult>),
}

impl LiveReader {
    pub(crate) fn new(logminer: LogMiner, settings: &CaptureSettings) -> Self {
        let (position, hints, monitor, disabled, unfinished, is_discarding) = Default::default();
        let CaptureSettings { strict_commit_order, mining_share_percent, .. } = *settings;
        Self {
            logminer,
            strict_commit_order,
            position,
            hints,
            monitor,
            disabled,
            mining_share_percent,
            unfinished,
            is_discarding,
        }
    }

    /// The last fetch, if it has what the next pass needs.
    fn take_unfinished(&mut self, filter: &Filter) -> Option<Reading> {
        let reading = self.unfinished.take()?;
        let Fetch { from, end_scn, starts_one_log_earlier, .. } = &reading.fetch;
        if reading.is_stale || self.hints.starts_one_log_earlier && !starts_one_log_earlier {
            return None;
        }
        if reading.fetch.filter != *filter {
            // Tables may come and go all through this redo, and each time its rest is fetched again.
            if reading.fetch.rows_above(self.position.end_scn) > PASS_ROWS_MAX / 4 {
                self.hints.halve_span(end_scn - self.position.end_scn);
            }
            return None;
        }
        // Planning may have added a thread, and nothing has saved that yet.
        from.threads
            .iter()
            .for_each(|(thread, own)| _ = self.position.threads.entry(*thread).or_insert_with(|| own.clone()));
        Some(reading)
    }

    fn fetch(&mut self, assembler: &mut Assembler, filter: Filter, below_scn: u64) -> Result<Fetched> {
        let snapshot =
            self.monitor.snapshot(self.logminer.dictionary(), assembler.tables, self.position.start_bounds)?;
        let current_scn = self.check_incarnation()?;
        self.check_logging(assembler.store)?;
        let threads = logs::threads(self.logminer.session.as_mut())?;
        let logs = self.list_logs(&threads)?;
        // On RAC the fetch ends below the current SCN. DDL and rows may still come at that SCN, on different threads.
        let last_scn = current_scn - u64::from(threads.len() > 1).min(current_scn);
        let end_scn =
            last_scn.min(self.position.end_scn.saturating_add(self.hints.span)).min(below_scn.saturating_sub(1));
        let (archives_logs, strict_commit_order) = (self.logminer.database.archives_logs, self.strict_commit_order);
        let planner = Planner { threads: &threads, logs: &logs, current_scn, archives_logs, strict_commit_order };
        let plan = planner.plan(&mut self.position, end_scn)?;
        let (is_current, span) = (plan.end_scn >= last_scn, plan.end_scn - self.position.end_scn);
        // A pass that catches up answers `redoferry wait`, so it is read again with the catalog snapshot that is due.
        if is_current && snapshot.is_none() && self.monitor.is_due() {
            self.monitor.was_current = true;
            return Ok(Fetched::Nothing(None));
        }
        let mut fetcher = Fetcher {
            logminer: &mut self.logminer,
            hints: &mut self.hints,
            position: &self.position,
            logs: &logs,
            unfinished_statement_scn: assembler.buffer.unfinished_statement_scn(),
            folder: &assembler.tables.config().state_folder,
        };
        let started = Instant::now();
        let fetch = match fetcher.fetch(plan, filter) {
            Err(error) if redoferry_oracle::is_timeout(&error) && self.hints.note_timeout(span, started.elapsed()) => {
                tracing::warn!("mining {span} SCNs took too long, so fewer are tried: {}", error.message());
                return self.logminer.reconnect().map(|()| Fetched::Nothing(Some(PassResult::default())));
            }
            outcome => outcome?,
        };
        let Some(fetch) = fetch else { return Ok(Fetched::Nothing(None)) };
        // Without archives, a rest could lose redo.
        let (time, share_percent) = (started.elapsed(), if archives_logs { self.mining_share_percent } else { 100 });
        let cost = Some(cost::of_fetch(time, fetch.rows_above(0), share_percent));
        let warning = overrun_alarm(&self.position, &logs).filter(|_| !archives_logs);
        Ok(Fetched::Rows(Box::new(Reading {
            fetch,
            time,
            warning,
            current_scn,
            is_stale: false,
            is_current,
            snapshot,
            cost,
        })))
    }

    /// Takes the next rows of a fetch into the buffer. `None` if the attempt must be discarded.
    fn take_pass(
        &mut self,
        reading: &mut Reading,
        assembler: &mut Assembler,
        below_scn: u64,
    ) -> Result<Option<PassResult>> {
        let (fetch, previous, boundary) = (&reading.fetch, self.position.clone(), self.hints.lookahead.boundary);
        let limit = boundary.map_or(u64::MAX, |boundary| boundary.scn).min(below_scn.saturating_sub(1));
        let end_scn = fetch.end_of_pass(previous.end_scn).min(limit).max(previous.end_scn);
        let is_current = reading.is_current && end_scn >= fetch.end_scn;
        let mut attempt = PassAttempt::begin(assembler, fetch, &previous, end_scn, self.hints.lookahead.clone());
        let mut scans = Vec::from_iter(&fetch.scans);
        scans.sort_by_key(|scan| boundary.is_none_or(|boundary| boundary.thread != scan.key));
        for scan in scans {
            attempt.take_scan(scan)?;
            if attempt.is_outdated {
                self.hints.lookahead = attempt.lookahead;
                return Ok(None);
            }
        }
        if attempt.assembler.stats.has_unsupported && !fetch.starts_one_log_earlier {
            self.hints.starts_one_log_earlier = true;
            return Ok(None);
        }
        attempt.review(is_current);

        let PassAttempt { assembler, mut next, .. } = attempt;
        let progress = ReadProgress {
            through: LogPosition(fetch.safe_scn.min(end_scn)),
            log_end: Some(LogPosition(reading.current_scn)),
            is_current,
            has_moved: true,
            warning: reading.warning.clone(),
            cost: reading.cost,
            ..ReadProgress::default()
        };
        let mut result = PassResult { progress, ..PassResult::default() };
        if self.monitor.compare(&mut self.logminer, reading.snapshot.take(), assembler, &mut result)?
            == PassOutcome::Discard
        {
            reading.is_stale = true;
            return Ok(None);
        }
        // `redoferry wait` must not pass before the comparison that it has asked for.
        result.progress.may_lack_tables |= !is_current && self.monitor.is_due();
        (reading.cost, reading.is_current) = (None, false);
        next.cuts_characters |= self.hints.cuts_characters;
        next.skipped_dropped_segment &= !is_current;
        (self.hints.lookahead, self.hints.starts_one_log_earlier) = Default::default();
        (self.position, self.monitor.was_current) = (next, is_current);
        Ok(Some(result))
    }

    /// Fails if the database was replaced or went back in time. Returns the current SCN.
    fn check_incarnation(&mut self) -> Result<u64> {
        let (found, current_scn) = self.logminer.refresh()?;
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
        // The cure of an error may change what LogMiner shows.
        let is_discarding = std::mem::take(&mut self.is_discarding);
        self.unfinished.take_if(|_| !is_discarding);
        Ok(saved.map(|saved| self.position = saved).is_some())
    }

    fn begin(&mut self, start: Start) -> Result<()> {
        self.logminer.refresh()?;
        DisabledLogging::all_in(&self.logminer.database).map(DisabledLogging::refusal).try_for_each(Err)?;
        self.position = RedoPosition::first(self.logminer.session.as_mut(), &self.logminer.database, start)?;
        (self.hints, self.monitor, self.disabled, self.unfinished) = Default::default();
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
        let filter = Filter::of(assembler.tables, &self.hints.lookahead.created);
        let mut reading = match self.take_unfinished(&filter) {
            Some(reading) => Reading { current_scn: self.check_incarnation()?, ..reading },
            None => match self.fetch(assembler, filter, below_scn)? {
                Fetched::Rows(reading) => *reading,
                Fetched::Nothing(result) => return Ok(result),
            },
        };
        let result = self.take_pass(&mut reading, assembler, below_scn)?;
        self.is_discarding = result.is_none();
        match result.as_ref().filter(|_| self.position.end_scn >= reading.fetch.end_scn) {
            Some(result) => self.hints.note_success(reading.time, result.progress.is_current),
            None => self.unfinished = Some(reading),
        }
        Ok(result)
    }

    fn save(&mut self, store: &mut Store) {
        store.save(POSITION_STATE, &self.position);
        store.save(DISABLED_LOGGING_STATE, &self.disabled);
    }

    fn login_warning(&mut self) -> Result<Option<Error>> {
        redoferry_oracle::password_warning(self.logminer.session.as_mut())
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
