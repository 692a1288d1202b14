//! One pass of live capture: choose its end, list the logs, mine each thread, and prove that nothing was missed.

use redoferry_capture::source::{ReadProgress, log_lost, restart_fix};
use redoferry_common::{LogPosition, Result};
use redoferry_oracle::Flow;
use redoferry_oracle::values::Sql;

use super::Miner;
use super::fetch::{Fetch, Foreknown};
use super::logminer::{Fetched, Filter, LogMiner, explain, in_container, push_object_ids};
use super::logs::{self, Log, Logs};
use super::position;
use super::site::Mining;
use super::window::{Rules, Window, overrun_alarm, push_unheld};
use crate::journal::Intake;
use crate::reader::Reach;
use crate::row::Joiner;

/// A pass that fetches more is discarded, and tried again over half the SCNs.
const PASS_ROWS_MAX: usize = 250_000;
/// At this span the budget is waived: many rows can share one SCN.
const SPAN_MIN: u64 = 4;
const SPAN_MAX: u64 = 1 << 40;

/// What discarded passes have taught. It isn't saved, since it can be learned again.
pub(super) struct Lessons {
    span: u64,
    pub foreknown: Foreknown,
    /// The next pass mines from one log earlier, where LogMiner may find the start of a statement.
    reaches_back: bool,
    cuts_characters: bool,
    pub has_fresh_ids: bool,
}

impl Default for Lessons {
    fn default() -> Self {
        let (foreknown, reaches_back, cuts_characters, has_fresh_ids) = Default::default();
        Self { span: SPAN_MAX, foreknown, reaches_back, cuts_characters, has_fresh_ids }
    }
}

impl Miner {
    pub(super) fn cycle(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>> {
        let survey = self.survey(intake.tables)?;
        let current_scn = self.check_incarnation()?;
        self.check_logging(intake.store)?;
        let threads = logs::threads(self.logminer.session.as_mut())?;
        let logs = self.list_logs(&threads)?;
        // Rows at the current SCN may yet be made, after DDL that their thread is mined too early or too late to see.
        let last_scn = current_scn - u64::from(threads.len() > 1).min(current_scn);
        let cut = self.lessons.foreknown.cut;
        let limits = [
            self.position.end_scn.saturating_add(self.lessons.span),
            below_scn.saturating_sub(1),
            cut.map_or(u64::MAX, |cut| cut.scn),
        ];
        let rules =
            Rules { archives_logs: self.site.archives_logs, strict_commit_order: self.settings.strict_commit_order };
        let end_scn = limits.into_iter().fold(last_scn, u64::min);
        let mut window = Window::plan(&mut self.position, &threads, &logs, end_scn, current_scn, &rules)?;
        window.logs.sort_by_key(|logs| cut.is_none_or(|cut| cut.thread != logs[0].thread));
        let is_current = window.end_scn >= last_scn;
        // A pass that catches up answers `redoferry wait`, so it must not go without a survey that is due.
        if is_current && survey.is_none() && self.watch.is_due() {
            self.was_current = true;
            return Ok(None);
        }

        let filter = Filter::of(intake.tables, &self.lessons.foreknown.created);
        let held = self.position.clone();
        let mut fetch = Fetch::begin(intake, &filter, &held, &window, self.lessons.foreknown.clone());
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
        fetch.stray.take().map_or(Ok(()), Err)?;
        fetch.check_partitions()?;

        let Fetch { intake, mut next, rows, .. } = fetch;
        let progress = ReadProgress {
            through: LogPosition(window.horizon_scn),
            log_end: Some(LogPosition(current_scn)),
            is_current,
            has_moved: true,
            warning: overrun_alarm(&held, &logs).filter(|_| !self.site.archives_logs),
            ..ReadProgress::default()
        };
        let mut reach = Reach { progress, ..Reach::default() };
        if !self.compare(survey, intake, &mut reach)? {
            return Ok(None);
        }
        (next.end_scn, next.cuts_characters) = (window.end_scn, next.cuts_characters || self.lessons.cuts_characters);
        next.has_passed_orphan &= !is_current;
        (self.lessons.foreknown, self.lessons.reaches_back) = Default::default();
        if rows < PASS_ROWS_MAX / 4 {
            self.lessons.span = (self.lessons.span * 2).min(SPAN_MAX);
        }
        (self.position, self.was_current) = (next, is_current);
        Ok(Some(reach))
    }

    /// Returns the current SCN.
    fn check_incarnation(&mut self) -> Result<u64> {
        let (found, current_scn) = self.site.refresh(self.logminer.session.as_mut())?;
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
                let beginning = self.position.beginning;
                let (session, site) = self.tables_session();
                site.pdb.map_or(Ok(()), |pdb| position::check_pdb_incarnation(session, pdb, beginning))?;
                return Ok(current_scn);
            }
        };
        Err(log_lost(change).fix(restart_fix("check `connect`; if the source was restored or replaced, ")))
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
        // LogMiner refuses an empty range. The condition keeps out what lies beyond the pass.
        let start_scn = first_scn(&mut logs.iter());
        self.logminer.start(&self.site, &logs, start_scn, fetch.end_scn.max(start_scn + 1))?;

        let mut condition = Sql::default();
        let statement_scn = fetch.intake.journal.held().filter_map(|it| it.unfinished_statement_scn()).min();
        let new_objects: Vec<_> = fetch.foreknown.created.iter().flat_map(|it| &it.object_ids).copied().collect();
        push_unheld(&mut condition, fetch.held, &numbers, fetch.end_scn, statement_scn, &new_objects);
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
        let fetched = self.logminer.fetch(&self.site, &condition, as_bytes, &mut |mined| {
            if mined.has_address() || mined.row.scn >= usual_start_scn {
                fetch.take(mined, session_key)?;
            }
            let must_stop = fetch.is_outdated || has_budget && fetch.rows > PASS_ROWS_MAX;
            Ok(if must_stop { Flow::Stop } else { Flow::Continue })
        });
        // An overwritten log gives unpredictable rows, so whatever those caused counts for nothing.
        let is_intact = if matches!(fetched, Ok(Fetched::CutCharacter)) { Ok(true) } else { self.are_logs_intact() };
        match (is_intact, &fetched) {
            (Ok(false), _) => return Ok(false),
            // An error in mid-reply costs the session, and says more than the loss of that.
            (Err(error), fetched) if !fetched.as_ref().is_err_and(|own| own.ora().is_some()) => return Err(error),
            _ => {}
        }
        match fetched? {
            Fetched::Whole if fetch.intake.joiner.is_midway() => return Err(Joiner::broken_off()),
            Fetched::Whole => return self.finish_logs(fetch, threads, session_key),
            Fetched::CutCharacter => {
                (self.logminer, self.lessons.cuts_characters) = (LogMiner::new((self.connect)()?), true)
            }
            Fetched::Stopped if fetch.is_outdated => self.lessons.foreknown = std::mem::take(&mut fetch.foreknown),
            Fetched::Stopped => self.lessons.span = ((fetch.end_scn - fetch.held.end_scn) / 2).max(SPAN_MIN),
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
                return Err(log_lost(format!(
                    "log {sequence} of thread {thread} (SCN {first_scn} to {}) holds {} changes and commits, but {fetched} were read",
                    next_scn - 1,
                    counted?
                ))
                .fix(restart_fix("")));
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
        sql.push(" AND CSF = 0 AND OPERATION_CODE IN (1, 2, 3, 7) AND (OPERATION_CODE = 7");
        push_object_ids(&mut sql, &filter.object_ids);
        sql.push(")");
        self.logminer.session.one_row(&sql.text, &sql.binds).map_err(|error| explain(error, &self.site))?.number(0)
    }
}
