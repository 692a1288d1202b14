//! Planning a pass: where it ends, which logs it needs, and the condition that picks the rows not yet held.

use redoferry_common::{Error, Result};
use redoferry_oracle::values::Sql;

use super::logminer::{ZERO_ADDRESS, push_object_ids};
use super::logs::{Log, Logs, Thread};
use super::position::{Position, ThreadPosition};
use crate::row::code;

/// Keeps one pass short while catching up.
const LOGS_PER_PASS_MAX: usize = 4;

/// What one pass reads.
pub(super) struct Window<'a> {
    pub end_scn: u64,
    /// Commits up to here can't be overtaken by one that is yet to be read.
    pub horizon_scn: u64,
    /// Each thread's logs, from its oldest unfinished one. None of the lists is empty.
    pub logs: Vec<Vec<&'a Log>>,
}

pub(super) struct Rules {
    pub archives_logs: bool,
    pub strict_commit_order: bool,
}

impl<'a> Window<'a> {
    /// Lowers `end_scn` to what the logs can serve, and fails if that leaves a hole in the way.
    pub(super) fn plan(
        position: &mut Position,
        threads: &[Thread],
        logs: &'a Logs,
        mut end_scn: u64,
        current_scn: u64,
        rules: &Rules,
    ) -> Result<Self> {
        let mut gap = None;
        for thread in threads {
            let Some(own) = Self::position_of(position, thread, logs, rules)? else { continue };
            let unbroken = logs.unbroken(thread.number, own.sequence, end_scn);
            let Some(last) = unbroken.iter().take(LOGS_PER_PASS_MAX).next_back() else {
                if thread.is_open || own.sequence <= thread.sequence && own.first_scn < thread.checkpoint_scn {
                    gap = Some(logs.gap(thread.number, own.sequence, own.first_scn, rules.archives_logs));
                }
                continue;
            };
            // Oracle would quietly lower an end beyond the added logs.
            if let Some(next_scn) = last.next_scn.filter(|_| thread.is_open || last.sequence < thread.sequence) {
                end_scn = end_scn.min(next_scn.saturating_sub(1));
            }
        }
        if let Some(gap) = gap {
            return Err(gap);
        }
        let end_scn = end_scn.max(position.end_scn);
        let mut window = Self { end_scn, horizon_scn: end_scn, logs: Vec::new() };
        for (thread, own) in threads.iter().filter_map(|thread| Some((thread, position.threads.get(&thread.number)?))) {
            let needed = logs.unbroken(thread.number, own.sequence, end_scn);
            if threads.len() > 1 && thread.is_open {
                let current_log_scn = logs.of_thread(thread.number).next_back().map_or(0, |log| log.first_scn);
                let barrier = thread.last_redo_scn.filter(|_| !rules.strict_commit_order).unwrap_or(current_log_scn);
                window.horizon_scn = window.horizon_scn.min(barrier.saturating_sub(1));
            }
            match needed.first() {
                Some(first) if first.first_scn <= end_scn && first.first_scn < current_scn => window.logs.push(needed),
                // LogMiner refuses an empty range. Rows at the current SCN lie above the mark, so they come later.
                Some(first) => window.horizon_scn = window.horizon_scn.min(first.first_scn.saturating_sub(1)),
                None => {}
            }
        }
        Ok(window)
    }

    /// A thread that has come up since capture began starts at its first log beyond the position.
    fn position_of<'p>(
        position: &'p mut Position,
        thread: &Thread,
        logs: &Logs,
        rules: &Rules,
    ) -> Result<Option<&'p ThreadPosition>> {
        let held_scn = position.end_scn.max(position.beginning.skip_through_scn.0);
        if !position.threads.contains_key(&thread.number) && (thread.is_open || thread.checkpoint_scn > held_scn) {
            let from_scn = held_scn.max(thread.enabled_at_scn);
            let first = logs.reaching(thread.number, from_scn);
            let is_complete = |log: &&Log| {
                log.first_scn <= from_scn || log.sequence == 1 || logs.get(log.thread, log.sequence - 1).is_some()
            };
            let gap = || {
                logs.gap(
                    thread.number,
                    first.map_or(thread.sequence, |log| log.sequence - 1),
                    from_scn,
                    rules.archives_logs,
                )
            };
            position.threads.insert(thread.number, ThreadPosition::at(first.filter(is_complete).ok_or_else(gap)?));
        }
        Ok(position.threads.get(&thread.number))
    }
}

/// Adds the condition for the rows of these threads that `position` doesn't hold, up to `end_scn`.
///
/// A LOB's locator row borrows its statement's address, so it can surface behind the mark. Those from
/// `statement_scn` on are fetched again. So is every row of the `new_objects`, which no earlier pass asked for.
pub(super) fn push_unheld(
    sql: &mut Sql,
    position: &Position,
    threads: &[u32],
    end_scn: u64,
    statement_scn: Option<u64>,
    new_objects: &[u64],
) {
    sql.push("SCN <= ").bind(end_scn).push(" AND (SCN > ").bind(position.end_scn);
    for thread in threads {
        sql.push(&format!(" OR (THREAD# = {thread}"));
        if let Some(mark) = position.threads.get(thread).and_then(|own| own.mark.as_deref()) {
            sql.push(" AND RS_ID > ").bind(mark);
        }
        sql.push(")");
    }
    sql.push(&format!(" OR RS_ID LIKE '%{ZERO_ADDRESS}%' OR THREAD# = 0"));
    if let Some(scn) = statement_scn {
        let [lob, xml, string] = code::LOCATORS;
        sql.push(&format!(" OR (OPERATION_CODE IN ({lob}, {xml}, {string}) AND SCN >= ")).bind(scn).push(")");
    }
    push_object_ids(sql, new_objects);
    sql.push(")");
}

/// In NOARCHIVELOG mode, the alarm that a thread's next switch would overwrite unread redo.
pub(super) fn overrun_alarm(position: &Position, logs: &Logs) -> Option<Error> {
    position.threads.iter().find_map(|(thread, own)| {
        let online = logs.of_thread(*thread).count();
        let switches_left = 1 + logs.of_thread(*thread).filter(|log| log.sequence < own.sequence).count();
        (switches_left == 1 && online > 1).then(|| {
            Error::transient(format!(
                "one more log switch of thread {thread} would overwrite redo that capture still needs"
            ))
            .fix("add or enlarge redo log groups, or use ARCHIVELOG mode")
        })
    })
}
