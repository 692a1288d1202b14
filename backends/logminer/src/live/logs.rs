//! Lists the redo threads and logs, and finds gaps in the logs that a pass needs.

use std::collections::BTreeMap;

use redoferry_capture::source::{log_lost, restart_fix};
use redoferry_common::{Error, Result};
use redoferry_oracle::{Row, Session};

/// One log of one thread, with every copy of the log.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Log {
    pub thread: u32,
    pub sequence: u64,
    pub first_scn: u64,
    /// The first SCN of the next log. `None` while this log is being written.
    pub next_scn: Option<u64>,
    /// For an online log, the size of its file.
    pub bytes: u64,
    /// Archived copies come first, because they cannot be overwritten while they are read.
    pub copies: Vec<LogCopy>,
}

impl Log {
    /// Whether reading up to this SCN leaves nothing in the log.
    pub(super) fn is_finished_at(&self, scn: u64) -> bool {
        self.next_scn.is_some_and(|next| scn >= next.saturating_sub(1))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct LogCopy {
    pub path: String,
    pub is_online: bool,
}

/// A row of `V$THREAD`.
#[derive(Clone, Debug)]
pub(super) struct Thread {
    pub number: u32,
    pub is_open: bool,
    /// The sequence number of the thread's newest log, or 0 if the thread never had a log.
    pub sequence: u64,
    pub enabled_at_scn: u64,
    /// A closed thread has no redo beyond this SCN.
    pub checkpoint_scn: u64,
    /// The SCN of the thread's last written redo. `None` before release 11.
    pub last_redo_scn: Option<u64>,
}

pub(super) fn threads(session: &mut dyn Session) -> Result<Vec<Thread>> {
    let last_redo = if session.version().has_last_redo_scn() { "LAST_REDO_CHANGE#" } else { "NULL" };
    let query =
        format!("SELECT THREAD#, STATUS, SEQUENCE#, ENABLE_CHANGE#, CHECKPOINT_CHANGE#, {last_redo} FROM V$THREAD");
    let thread = |row: &Row| {
        Ok(Thread {
            number: row.number(0)?,
            is_open: row.text(1) == "OPEN",
            sequence: row.optional(2).unwrap_or(0),
            enabled_at_scn: row.optional(3).unwrap_or(0),
            checkpoint_scn: row.optional(4).unwrap_or(0),
            last_redo_scn: row.optional(5),
        })
    };
    let all = session.rows(&query, &[])?.iter().map(thread).collect::<Result<Vec<_>>>()?;
    Ok(all.into_iter().filter(|thread| thread.is_open || thread.sequence > 0).collect())
}

#[derive(Default)]
pub(super) struct Logs(BTreeMap<(u32, u64), Log>);

impl Logs {
    pub(super) fn online(session: &mut dyn Session) -> Result<Self> {
        let query = "SELECT l.THREAD#, l.SEQUENCE#, l.FIRST_CHANGE#, f.MEMBER, l.STATUS, f.STATUS, l.BYTES FROM V$LOG l \
                     JOIN V$LOGFILE f ON f.GROUP# = l.GROUP# WHERE l.STATUS NOT IN ('UNUSED', 'CLEARING') \
                     AND f.TYPE = 'ONLINE' AND (f.STATUS IS NULL OR f.STATUS = 'STALE')";
        let (mut logs, mut closed, members) = (Self::default(), Vec::new(), session.rows(query, &[])?);
        // A stale member may be incomplete, so it is used only if its group has no valid member.
        let is_valid = |member: &Row| member.text(5) != "STALE";
        let has_valid_member = |member: &Row| {
            members.iter().any(|it| is_valid(it) && (it.text(0), it.text(1)) == (member.text(0), member.text(1)))
        };
        for row in members.iter().filter(|member| is_valid(member) || !has_valid_member(member)) {
            let log = logs.add(row, true)?;
            log.bytes = row.optional(6).unwrap_or(0);
            closed.extend((!row.text(4).contains("CURRENT")).then_some((log.thread, log.sequence)));
        }
        // A log ends where the next begins. NEXT_CHANGE# is missing before 11.2, and is a dummy for the current log.
        for (thread, sequence) in logs.0.keys().copied().collect::<Vec<_>>() {
            let next_scn = logs.get(thread, sequence + 1).map(|next| next.first_scn);
            logs.0.entry((thread, sequence)).and_modify(|log| log.next_scn = next_scn);
        }
        // A closed log has no known end if the next log's group was dropped or cleared. Its archive is used instead.
        let newest: BTreeMap<_, _> = logs.0.keys().copied().collect();
        logs.0.retain(|id, log| log.next_scn.is_some() || !closed.contains(id) || newest[&id.0] == id.1);
        Ok(logs)
    }

    /// Adds the archives of this incarnation that end above `scn`.
    ///
    /// Archives are listed after the online logs, so that no log can be missing from both lists. The archive
    /// destination is not checked, because it may be unknown or may have filled up since.
    pub(super) fn add_archived(&mut self, session: &mut dyn Session, scn: u64) -> Result<()> {
        let query = "SELECT a.THREAD#, a.SEQUENCE#, a.FIRST_CHANGE#, a.NAME, a.NEXT_CHANGE#, a.BLOCKS * a.BLOCK_SIZE \
            FROM V$ARCHIVED_LOG a \
            JOIN V$DATABASE d ON d.RESETLOGS_CHANGE# = a.RESETLOGS_CHANGE# AND d.RESETLOGS_TIME = a.RESETLOGS_TIME \
            WHERE a.NAME IS NOT NULL AND a.STATUS = 'A' AND a.STANDBY_DEST = 'NO' AND a.NEXT_CHANGE# >= :1";
        for row in session.rows(query, &[scn.into()])? {
            let log = self.add(&row, false)?;
            (log.next_scn, log.bytes) = (Some(row.number(4)?), row.optional(5).unwrap_or(0));
        }
        Ok(())
    }

    fn add(&mut self, row: &Row, is_online: bool) -> Result<&mut Log> {
        let (thread, sequence, first_scn) = (row.number(0)?, row.number(1)?, row.number(2)?);
        let new = Log { thread, sequence, first_scn, next_scn: None, bytes: 0, copies: Vec::new() };
        let log = self.0.entry((thread, sequence)).or_insert(new);
        log.copies.push(LogCopy { path: row.text(3).to_owned(), is_online });
        log.copies.sort_by(|a, b| (a.is_online, &a.path).cmp(&(b.is_online, &b.path)));
        Ok(log)
    }

    pub(super) fn get(&self, thread: u32, sequence: u64) -> Option<&Log> {
        self.0.get(&(thread, sequence))
    }

    /// A thread's logs, oldest first.
    pub(super) fn of_thread(&self, thread: u32) -> impl DoubleEndedIterator<Item = &Log> {
        self.0.range((thread, 0)..=(thread, u64::MAX)).map(|(_, log)| log)
    }

    /// A thread's logs from the newest backwards, up to the first that is missing.
    pub(super) fn newest_unbroken(&self, thread: u32) -> Vec<&Log> {
        let older = |log: &&Log| self.get(thread, log.sequence.checked_sub(1)?);
        std::iter::successors(self.of_thread(thread).next_back(), older).collect()
    }

    /// The log that holds `scn`, or else the thread's first log after `scn`.
    pub(super) fn reaching(&self, thread: u32, scn: u64) -> Option<&Log> {
        self.of_thread(thread).find(|log| log.next_scn.is_none_or(|next| next > scn))
    }

    /// A thread's logs from `sequence` through `end_scn`, or up to the first that is missing.
    pub(super) fn unbroken(&self, thread: u32, sequence: u64, end_scn: u64) -> Vec<&Log> {
        let mut found = Vec::new();
        for log in (sequence..).map_while(|sequence| self.get(thread, sequence)) {
            found.push(log);
            if log.next_scn.is_none_or(|next| next > end_scn) {
                break;
            }
        }
        found
    }

    /// The error for a needed log that is missing.
    pub(super) fn gap(&self, thread: u32, sequence: u64, from_scn: u64, archives_logs: bool) -> Error {
        let range = match self.of_thread(thread).find(|log| log.sequence > sequence) {
            Some(next) => format!(
                "sequences {sequence} to {}, SCN {from_scn} to {}",
                next.sequence - 1,
                next.first_scn.saturating_sub(1)
            ),
            None => format!("sequence {sequence}, from SCN {from_scn}"),
        };
        if !archives_logs {
            return log_lost(format!("overrun: redo of thread {thread} was overwritten before it was read ({range})"))
                .fix(format!("{}; add or enlarge redo log groups, or use ARCHIVELOG mode", restart_fix("")));
        }
        log_lost(format!("redo of thread {thread} is missing ({range})")).fix(missing_log_fix(thread, sequence))
    }
}

pub(super) fn missing_log_fix(thread: u32, sequence: u64) -> String {
    let restore = format!("RESTORE ARCHIVELOG FROM SEQUENCE {sequence} THREAD {thread}");
    format!(
        "restore it with RMAN ({restore}) and capture goes on by itself; if it is gone for good, {}",
        restart_fix("")
    )
}
