//! Plans a fetch: where it ends, and which logs it needs.

use redoferry_common::{Error, Result};

use super::{Log, Logs, RedoPosition, Thread, ThreadPosition};

/// The most logs of one thread in a fetch.
const LOGS_MAX: usize = 4;
/// A fetch takes no further log after this much redo, so that capture saves as it catches up. Not so on RAC, where the
/// end of a fetch lies inside the other threads' logs, which are then scanned again.
const BYTES_MAX: u64 = 200 << 20;

/// What one fetch reads.
pub(super) struct FetchPlan {
    pub end_scn: u64,
    /// Commits up to this SCN may be published, because no unread commit can lie below them.
    pub safe_scn: u64,
    /// Each thread's logs, from its oldest unfinished log. None of the lists is empty.
    pub logs: Vec<Vec<Log>>,
}

/// What the database shows before a pass.
pub(super) struct Planner<'a> {
    pub threads: &'a [Thread],
    pub logs: &'a Logs,
    pub current_scn: u64,
    pub archives_logs: bool,
    pub strict_commit_order: bool,
}

impl Planner<'_> {
    /// Lowers `end_scn` to what the logs cover. Fails if a thread's next log is missing.
    pub(super) fn plan(&self, position: &mut RedoPosition, mut end_scn: u64) -> Result<FetchPlan> {
        let Self { threads, logs, current_scn, archives_logs, strict_commit_order } = *self;
        let mut gap = None;
        for thread in threads {
            let Some(own) = self.position_of(position, thread)? else { continue };
            let unbroken = logs.unbroken(thread.number, own.sequence, end_scn);
            let mut bytes = 0;
            let has_room = |log: &&&Log| {
                bytes += log.bytes;
                bytes - log.bytes < BYTES_MAX || threads.len() > 1
            };
            let Some(last) = unbroken.iter().take(LOGS_MAX).take_while(has_room).last() else {
                if thread.is_open || own.sequence <= thread.sequence && own.first_scn < thread.checkpoint_scn {
                    gap = Some(logs.gap(thread.number, own.sequence, own.first_scn, archives_logs));
                }
                continue;
            };
            // The end is lowered here, because Oracle would silently lower an end that lies beyond the added logs.
            if let Some(next_scn) = last.next_scn.filter(|_| thread.is_open || last.sequence < thread.sequence) {
                end_scn = end_scn.min(next_scn.saturating_sub(1));
            }
        }
        if let Some(gap) = gap {
            return Err(gap);
        }
        let end_scn = end_scn.max(position.end_scn);
        let mut plan = FetchPlan { end_scn, safe_scn: end_scn, logs: Vec::new() };
        for (thread, own) in threads.iter().filter_map(|thread| Some((thread, position.threads.get(&thread.number)?))) {
            let needed = logs.unbroken(thread.number, own.sequence, end_scn);
            if threads.len() > 1 && thread.is_open {
                let current_log_scn = logs.of_thread(thread.number).next_back().map_or(0, |log| log.first_scn);
                let barrier = thread.last_redo_scn.filter(|_| !strict_commit_order).unwrap_or(current_log_scn);
                plan.safe_scn = plan.safe_scn.min(barrier.saturating_sub(1));
            }
            match needed.first() {
                Some(first) if first.first_scn <= end_scn && first.first_scn < current_scn => {
                    plan.logs.push(needed.into_iter().cloned().collect())
                }
                // LogMiner refuses an empty range. This thread's rows lie above the mark, so a later pass reads them.
                Some(first) => plan.safe_scn = plan.safe_scn.min(first.first_scn.saturating_sub(1)),
                None => {}
            }
        }
        Ok(plan)
    }

    /// A thread's position. A thread that came up after capture began starts at its first log beyond the position.
    fn position_of<'p>(&self, position: &'p mut RedoPosition, thread: &Thread) -> Result<Option<&'p ThreadPosition>> {
        let Self { logs, archives_logs, .. } = *self;
        let read_scn = position.end_scn.max(position.start_bounds.skip_through_scn.0);
        if !position.threads.contains_key(&thread.number) && (thread.is_open || thread.checkpoint_scn > read_scn) {
            let from_scn = read_scn.max(thread.enabled_at_scn);
            let first = logs.reaching(thread.number, from_scn);
            let is_complete = |log: &&Log| {
                log.first_scn <= from_scn || log.sequence == 1 || logs.get(log.thread, log.sequence - 1).is_some()
            };
            let missing = first.map_or(thread.sequence, |log| log.sequence.saturating_sub(1));
            let gap = || logs.gap(thread.number, missing, from_scn, archives_logs);
            position.threads.insert(thread.number, ThreadPosition::at(first.filter(is_complete).ok_or_else(gap)?));
        }
        Ok(position.threads.get(&thread.number))
    }
}

/// In NOARCHIVELOG mode, the warning that a thread's next log switch would overwrite unread redo.
pub(super) fn overrun_alarm(position: &RedoPosition, logs: &Logs) -> Option<Error> {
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
