//! Capture's place in the redo, and how the first one is chosen.
//!
//! We hold exactly the records whose SCN is at most `end_scn` **and** whose address is at most their thread's mark.
//! One coordinate is not enough: redo reaches the log late and with its original SCN.
//! That holds only for the objects that were fetched, so no pass may be kept that passes a new table's rows by.

use redoferry_capture::source::{log_lost, restart_fix};
use std::collections::BTreeMap;

use redoferry_common::config::Start;
use redoferry_common::{Error, LogPosition, Result};
use redoferry_oracle::Session;
use redoferry_oracle::values::Sql;
use serde::{Deserialize, Serialize};

use super::dictionary;
use super::logs::{self, Log, Logs};
use super::site::Site;
use crate::reader::Beginning;

/// Before a past starting point, this many logs are read for the beginnings of transactions that were open then.
const LOOK_BACK_LOGS: usize = 16;

/// Changes when the database is replaced, or recovered to an earlier time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Incarnation {
    pub dbid: u64,
    pub resetlogs_scn: u64,
}

/// Also gives the current SCN.
pub(super) fn incarnation(session: &mut dyn Session) -> Result<(Incarnation, u64)> {
    let row = session.one_row("SELECT DBID, RESETLOGS_CHANGE#, CURRENT_SCN FROM V$DATABASE", &[])?;
    Ok((Incarnation { dbid: row.number(0)?, resetlogs_scn: row.number(1)? }, row.number(2)?))
}

/// Flashback or recovery of one pluggable database takes its rows back, and shows neither in redo nor in `V$DATABASE`.
pub(super) fn check_pdb_incarnation(session: &mut dyn Session, pdb: u32, beginning: Beginning) -> Result<()> {
    let query = "SELECT INCARNATION_SCN, END_RESETLOGS_SCN FROM V$PDB_INCARNATION \
                 WHERE CON_ID = :1 AND STATUS = 'CURRENT' AND PDB_INCARNATION# > 0 AND END_RESETLOGS_SCN > :2";
    let binds = [u64::from(pdb).into(), beginning.skip_through_scn.into()];
    let Some(row) = dictionary::granted(session, |session| session.rows(query, &binds))?.pop() else { return Ok(()) };
    let (back_to_scn, opened_scn) = (row.text(0), row.text(1));
    Err(log_lost(format!(
        "the pluggable database was taken back to SCN {back_to_scn}, and opened with RESETLOGS at SCN {opened_scn}"
    ))
    .fix(restart_fix("")))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    pub incarnation: Incarnation,
    pub beginning: Beginning,
    pub end_scn: u64,
    pub threads: BTreeMap<u32, ThreadPosition>,
    /// Rows with no address come back every pass. This counts those already taken.
    pub addressless: BTreeMap<Addressless, u32>,
    /// The object ids that the logs' counts were taken over.
    pub counted_ids: Vec<u64>,
    /// A change to a segment that has since vanished was passed over, and may have been to a partition of ours.
    pub has_passed_orphan: bool,
    /// This database cuts SQL_REDO inside characters, so its text can't be fetched as text.
    pub cuts_characters: bool,
}

/// The mining thread, SCN, undo segment, slot and operation code.
pub(crate) type Addressless = (u32, u64, u16, u16, u16);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ThreadPosition {
    /// The oldest log that may still hold something unread.
    pub sequence: u64,
    pub first_scn: u64,
    /// The highest RS_ID fetched, as Oracle wrote it.
    pub mark: Option<String>,
    /// The changes and commits fetched from each unfinished log.
    pub counts: BTreeMap<u64, u64>,
    /// Logs up to this sequence were partly read under another filter, so their counts prove nothing.
    pub uncounted_through: u64,
}

impl ThreadPosition {
    pub(super) fn at(log: &Log) -> Self {
        Self { sequence: log.sequence, first_scn: log.first_scn, ..Self::default() }
    }
}

impl Position {
    pub(super) fn first(session: &mut dyn Session, site: &Site, start: Start) -> Result<Self> {
        // In this order, a transaction that is open at the second SCN is listed or began after the first.
        let (incarnation, before_scn) = incarnation(session)?;
        let oldest_open_scn = if start == Start::Now { oldest_open_scn(session)? } else { None };
        let (_, now_scn) = self::incarnation(session)?;
        let threads = logs::threads(session)?;
        let mut logs = Logs::online(session)?;
        logs.add_archived(session, 0)?;
        let (skip_through_scn, needed_scn) = match start {
            Start::Now => (now_scn, Some(oldest_open_scn.map_or(before_scn, |scn| scn.min(before_scn)))),
            Start::Earliest => (0, None),
            Start::Scn(scn) => (scn, Some(scn)),
            Start::Time(time) => scn_at(session, time).map(|scn| (scn, Some(scn)))?,
        };
        if skip_through_scn > now_scn {
            let message = format!("the starting SCN {skip_through_scn} is beyond the database's, {now_scn}");
            return Err(Error::usage(message).fix("correct `start` under [capture]"));
        }
        let partial_through_scn = if start == Start::Earliest { now_scn } else { 0 };
        let mut position = Self {
            incarnation,
            beginning: Beginning {
                skip_through_scn: LogPosition(skip_through_scn),
                partial_through_scn: LogPosition(partial_through_scn),
            },
            ..Self::default()
        };
        for thread in
            threads.iter().filter(|thread| thread.is_open || needed_scn.is_none_or(|scn| thread.checkpoint_scn > scn))
        {
            let newest_first: Vec<_> = logs.of_thread(thread.number).rev().collect();
            let unbroken =
                newest_first.chunk_by(|newer, older| newer.sequence == older.sequence + 1).next().unwrap_or_default();
            let holding =
                needed_scn.map(|scn| unbroken.iter().position(|log| log.first_scn <= scn.max(thread.enabled_at_scn)));
            let index = match holding {
                Some(Some(index)) => index + if start == Start::Now { 0 } else { LOOK_BACK_LOGS },
                Some(None) => {
                    return Err(too_early(
                        thread.number,
                        needed_scn.unwrap_or(0),
                        unbroken.last().copied(),
                        start,
                        site,
                    ));
                }
                None => usize::MAX,
            };
            position
                .threads
                .extend(unbroken.get(index).or(unbroken.last()).map(|log| (thread.number, ThreadPosition::at(log))));
        }
        let firsts = position.threads.values().map(|thread| thread.first_scn);
        position.end_scn = firsts.clone().min().unwrap_or(now_scn).saturating_sub(1);
        if start == Start::Earliest {
            // Until every thread has redo, some transactions of that time are unknown.
            position.beginning.skip_through_scn = LogPosition(firsts.max().unwrap_or(0).saturating_sub(1));
        }
        Ok(position)
    }
}

fn oldest_open_scn(session: &mut dyn Session) -> Result<Option<u64>> {
    let query = format!("SELECT MIN({}) FROM GV$TRANSACTION", session.version().transaction_start_scn());
    match session.one_row(&query, &[])?.optional(0) {
        Some(0) => {
            Err(Error::transient("an open transaction doesn't tell where it began")
                .fix("capture starts once it has ended"))
        }
        scn => Ok(scn),
    }
}

fn scn_at(session: &mut dyn Session, time: redoferry_common::Timestamp) -> Result<u64> {
    let mut sql = Sql::new("SELECT TIMESTAMP_TO_SCN(");
    sql.value(redoferry_common::ColumnType::parse("TIMESTAMP"), &redoferry_common::Value::Timestamp(time))
        .push(") FROM DUAL");
    match session.one_row(&sql.text, &sql.binds) {
        Err(error) if matches!(error.ora(), Some(8180 | 8186)) => {
            Err(Error::usage(format!("the database knows no SCN for {time}"))
                .fix("give `start` a time of the last few days, or an SCN"))
        }
        row => row?.number(0),
    }
}

fn too_early(thread: u32, scn: u64, oldest: Option<&Log>, start: Start, site: &Site) -> Error {
    let oldest = oldest.map_or("none".to_owned(), |log| format!("SCN {}", log.first_scn));
    let message =
        format!("capture must begin at SCN {scn}, but the oldest unbroken redo of thread {thread} is {oldest}");
    match start {
        Start::Now => {
            Error::transient(message).fix("a transaction has been open since then; capture starts once it has ended")
        }
        _ if site.archives_logs => {
            Error::usage(message).fix("restore the archived logs, or give `start` a later point")
        }
        _ => Error::usage(message).fix("give `start` a later point"),
    }
}
