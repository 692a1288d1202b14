//! One pass of live capture: choose its end, list the logs, mine each thread, and prove that nothing was missed.

use std::collections::BTreeSet;

use redoferry_common::{Error, Result};
use redoferry_oracle::Flow;
use redoferry_oracle::values::Sql;

use super::fetch::Fetch;
use super::logminer::{Fetched, Filter, LogMiner, explain, in_container};
use super::logs::{self, Log, Logs};
use super::position;
use super::site::{self, Mining};
use super::window::{Rules, Window, overrun_alarm, push_unheld};
use super::{Miner, dictionary};
use crate::journal::Intake;
use crate::row::Joiner;
use crate::source::Reach;

/// A pass that fetches more is discarded, and tried again over half the SCNs.
const PASS_ROWS_MAX: usize = 250_000;
/// At this span the budget is waived: many rows can share one SCN.
const SPAN_MIN: u64 = 4;
const SPAN_MAX: u64 = 1 << 40;

/// What discarded passes have taught. It isn't saved, since it can be learned again.
pub(super) struct Lessons {
    span: u64,
    /// The next pass ends here, at DDL after which the filter must change.
    cut_at_scn: Option<u64>,
    /// The next pass mines from one log earlier, where LogMiner may find the start of a statement.
    reaches_back: bool,
    cuts_characters: bool,
    pub has_fresh_ids: bool,
    /// Objects that bear a captured table's name today, and are not that table.
    foreign_ids: BTreeSet<u64>,
}

impl Default for Lessons {
    fn default() -> Self {
        let (cut_at_scn, reaches_back, cuts_characters, has_fresh_ids, foreign_ids) = Default::default();
        Self { span: SPAN_MAX, cut_at_scn, reaches_back, cuts_characters, has_fresh_ids, foreign_ids }
    }
}

impl Miner {
    pub(super) fn cycle(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>> {
        // Read before the end is chosen, so that any DDL that they show lies within the pass.
        let layouts = match self.was_current {
            true => dictionary::layouts_to_check(self.tables_session().0, intake.tables)?,
            false => Vec::new(),
        };
        let current_scn = self.check_incarnation()?;
        let threads = logs::threads(self.logminer.session.as_mut())?;
        let logs = self.list_logs(&threads)?;
        let limits = [
            self.position.end_scn.saturating_add(self.lessons.span),
            below_scn.saturating_sub(1),
            self.lessons.cut_at_scn.unwrap_or(u64::MAX),
        ];
        let rules =
            Rules { archives_logs: self.site.archives_logs, strict_commit_order: self.settings.strict_commit_order };
        let window =
            Window::plan(&mut self.position, &threads, &logs, limits.into_iter().fold(current_scn, u64::min), &rules)?;

        let filter = Filter::of(intake.tables);
        let held = self.position.clone();
        let mut fetch = Fetch::begin(intake, &filter, &held, &window);
        let sessions: Vec<_> = match self.site.mining {
            Mining::Pluggable => vec![&window.logs[..]],
            // Each thread on its own, or a quiet one's old log would hold the others back.
            Mining::Files(_) => window.logs.chunks(1).collect(),
        };
        for threads in sessions.into_iter().filter(|threads| !threads.is_empty()) {
            if !self.mine(&mut fetch, threads, &logs)? {
                return Ok(None);
            }
        }
        if fetch.intake.seen.has_unsupported && !std::mem::replace(&mut self.lessons.reaches_back, true) {
            return Ok(None);
        }
        fetch.check_partitions()?;

        let Fetch { intake, mut next, rows, .. } = fetch;
        let is_current = window.end_scn >= current_scn;
        (next.end_scn, next.cuts_characters) = (window.end_scn, next.cuts_characters || self.lessons.cuts_characters);
        next.has_passed_orphan &= !is_current;
        self.lessons.has_fresh_ids &= intake.seen.first_reshape_scn.is_none();
        (self.lessons.cut_at_scn, self.lessons.reaches_back) = (None, false);
        if rows < PASS_ROWS_MAX / 4 {
            self.lessons.span = (self.lessons.span * 2).min(SPAN_MAX);
        }
        let is_settled = is_current && intake.journal.held().all(|transaction| transaction.effects.is_empty());
        let confirmable =
            layouts.into_iter().filter(|(_, layout)| is_settled && !intake.seen.tables_with_ddl.contains(&layout.name));
        let effects = confirmable.filter_map(|(id, layout)| intake.tables.confirm(id, layout)).collect();
        let warning = overrun_alarm(&held, &logs).filter(|_| !self.site.archives_logs);
        let warning = warning.or_else(|| (!self.site.forces_logging).then(site::unforced_logging));
        (self.position, self.was_current) = (next, is_current);
        Ok(Some(Reach {
            horizon_scn: window.horizon_scn,
            current_scn: Some(current_scn),
            is_current,
            has_moved: true,
            effects,
            warning,
            ..Reach::default()
        }))
    }

    /// Returns the current SCN.
    fn check_incarnation(&mut self) -> Result<u64> {
        let (found, current_scn) = position::incarnation(self.logminer.session.as_mut())?;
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
            () => return Ok(current_scn),
        };
        Err(Error::failed(change)
            .fix(format!("check `connect`; if the source was restored or replaced, {}", crate::RESTART_FIX)))
    }

    fn list_logs(&mut self, threads: &[logs::Thread]) -> Result<Logs> {
        let session = self.logminer.session.as_mut();
        let mut logs = Logs::online(session)?;
        let is_in_current_log = |thread: &logs::Thread| {
            let own = self.position.threads.get(&thread.number);
            own.and_then(|own| logs.get(thread.number, own.sequence))
                .is_some_and(|log| log.next_scn.is_none() && thread.is_open)
        };
        if self.site.archives_logs && (self.lessons.reaches_back || !threads.iter().all(is_in_current_log)) {
            let firsts = self.position.threads.values().map(|own| own.first_scn);
            logs.add_archived(session, firsts.fold(self.position.end_scn, u64::min))?;
        }
        Ok(logs)
    }

    /// Mines these threads in one LogMiner session. Says whether the pass may be kept.
    fn mine(&mut self, fetch: &mut Fetch, threads: &[Vec<&Log>], all: &Logs) -> Result<bool> {
        let numbers: Vec<_> = threads.iter().map(|logs| logs[0].thread).collect();
        let earlier = threads
            .iter()
            .filter(|_| self.lessons.reaches_back)
            .filter_map(|logs| all.get(logs[0].thread, logs[0].sequence.checked_sub(1)?));
        let logs: Vec<_> = earlier.chain(threads.iter().flatten().copied()).collect();
        // A switch flushes every strand, so late redo is never older than its log.
        let first_scn = |logs: &mut dyn Iterator<Item = &&Log>| logs.map(|log| log.first_scn).min().unwrap_or(0);
        let usual_start_scn = first_scn(&mut threads.iter().flatten());
        self.logminer.start(&self.site, &logs, first_scn(&mut logs.iter()), fetch.end_scn)?;

        let mut condition = Sql::default();
        let statement_scn = fetch.intake.journal.held().filter_map(|it| it.unfinished_statement_scn()).min();
        push_unheld(&mut condition, fetch.held, &numbers, fetch.end_scn, statement_scn);
        fetch.filter.push(condition.push(" AND "), &self.site);
        let character_set = &self.site.encodings.character_set;
        // Only UTF-8 shows when it was cut inside a character. Oracle would convert half of any other without a word.
        let as_bytes = self.lessons.cuts_characters
            || fetch.held.cuts_characters
            || character_set.is_multibyte() && !character_set.is_utf8() && character_set.is_known();
        if as_bytes {
            fetch.intake.text_encoding = character_set.clone();
        }
        let has_budget = fetch.end_scn - fetch.held.end_scn > SPAN_MIN;
        let session_key = if self.site.mining == Mining::Pluggable { 0 } else { numbers[0] };
        let foreign_ids = &self.lessons.foreign_ids;
        let fetched = self.logminer.fetch(&self.site, &condition, as_bytes, &mut |mined| {
            if mined.has_address() || mined.row.scn >= usual_start_scn {
                fetch.take(mined, session_key, foreign_ids)?;
            }
            let must_stop =
                has_budget && fetch.rows > PASS_ROWS_MAX || fetch.unknown_id.is_some() || fetch.cut_at_scn().is_some();
            Ok(if must_stop { Flow::Stop } else { Flow::Continue })
        });
        // An overwritten log gives unpredictable rows, so whatever those caused counts for nothing.
        if !matches!(fetched, Ok(Fetched::CutCharacter)) && !self.are_logs_intact()? {
            return Ok(false);
        }
        match fetched? {
            Fetched::Whole if fetch.intake.joiner.is_midway() => return Err(Joiner::broken_off()),
            Fetched::Whole => return self.finish_logs(fetch, threads, session_key),
            Fetched::CutCharacter => {
                (self.logminer, self.lessons.cuts_characters) = (LogMiner::new((self.connect)()?), true)
            }
            Fetched::Stopped => match (fetch.cut_at_scn(), fetch.unknown_id) {
                (Some(scn), _) => self.lessons.cut_at_scn = Some(scn),
                // The next pass starts by reading the ids again. If this one is ours, it won't be looked up here.
                (_, Some(id)) => drop(self.lessons.foreign_ids.insert(id)),
                _ => self.lessons.span = ((fetch.end_scn - fetch.held.end_scn) / 2).max(SPAN_MIN),
            },
        }
        Ok(false)
    }

    pub(super) fn are_logs_intact(&mut self) -> Result<bool> {
        if self.logminer.online_logs().next().is_none() {
            return Ok(true);
        }
        let now = Logs::online(self.logminer.session.as_mut())?;
        Ok(self.logminer.online_logs().all(|(thread, sequence)| now.get(thread, sequence).is_some()))
    }

    /// Moves past the logs that were closed when listed and that the pass has read to their end, auditing each.
    fn finish_logs(&mut self, fetch: &mut Fetch, threads: &[Vec<&Log>], session_key: u32) -> Result<bool> {
        for log in threads.iter().flatten() {
            let Some(next_scn) = log.next_scn.filter(|next| fetch.end_scn >= next.saturating_sub(1)) else { continue };
            let own = fetch.next.threads.entry(log.thread).or_default();
            let fetched = own.counts.remove(&log.sequence).unwrap_or(0);
            (own.sequence, own.first_scn) = (log.sequence + 1, next_scn);
            if log.sequence <= own.uncounted_through {
                continue;
            }
            let counted = self.count_rows(log, fetch.filter);
            if counted.as_ref().ok() != Some(&fetched) {
                if !self.are_logs_intact()? {
                    return Ok(false);
                }
                let Log { thread, sequence, first_scn, .. } = log;
                return Err(Error::failed(format!(
                    "log {sequence} of thread {thread} (SCN {first_scn} to {}) holds {} changes and commits, but {fetched} were read",
                    next_scn - 1,
                    counted?
                ))
                .fix(crate::RESTART_FIX));
            }
        }
        let starts = threads.iter().filter_map(|logs| fetch.next.threads.get(&logs[0].thread)).map(|own| own.first_scn);
        let next_start_scn = starts.min().unwrap_or(0);
        fetch.next.addressless.retain(|(key, scn, ..), _| *key != session_key || *scn >= next_start_scn);
        Ok(true)
    }

    /// The safety nets can't see a row that was lost in mid-transaction. This count can.
    fn count_rows(&mut self, log: &Log, filter: &Filter) -> Result<u64> {
        let mut sql = Sql::new(format!(
            "SELECT COUNT(*) FROM V$LOGMNR_CONTENTS WHERE {}THREAD# = {} AND RS_ID LIKE ",
            in_container(&self.site),
            log.thread
        ));
        sql.bind(format!("%0x{:06x}.%", log.sequence).as_str());
        filter.push_object_ids(sql.push(" AND CSF = 0 AND OPERATION_CODE IN (1, 2, 3, 7) AND (OPERATION_CODE = 7"));
        sql.push(")");
        self.logminer.session.one_row(&sql.text, &sql.binds).map_err(|error| explain(error, &self.site))?.number(0)
    }
}
