//! Mines the logs of a pass in one LogMiner session, and audits the logs that the pass has finished.

use redoferry_common::Result;
use redoferry_oracle::Flow;
use redoferry_oracle::values::Sql;

use super::{
    FetchEnd, Filter, Log, LogMiner, Logs, MiningHints, MiningMode, PASS_ROWS_MAX, PassAttempt, PassOutcome, SPAN_MIN,
    TextForm, explain, in_container, push_object_ids,
};
use crate::buffer::Gap;
use crate::row::CsfJoiner;

/// Mines these threads in one LogMiner session.
pub(super) fn mine(
    logminer: &mut LogMiner,
    hints: &mut MiningHints,
    attempt: &mut PassAttempt,
    threads: &[Vec<&Log>],
    all: &Logs,
) -> Result<PassOutcome> {
    let log_before = |logs: &Vec<&Log>| all.get(logs[0].thread, logs[0].sequence.checked_sub(1)?);
    let earlier = threads.iter().filter(|_| hints.starts_one_log_earlier).filter_map(log_before);
    let logs: Vec<_> = earlier.chain(threads.iter().flatten().copied()).collect();
    // Mining starts at the log's first SCN. A log switch flushes every strand, so late redo is never older than that.
    let first_scn = |logs: &mut dyn Iterator<Item = &&Log>| logs.map(|log| log.first_scn).min().unwrap_or(0);
    let usual_start_scn = first_scn(&mut threads.iter().flatten());
    // LogMiner refuses an empty range, so the end may be raised. The condition still excludes rows beyond the pass.
    let start_scn = first_scn(&mut logs.iter());
    logminer.start(&logs, start_scn, attempt.end_scn.max(start_scn + 1))?;

    let mut condition = attempt.unread_condition(threads);
    attempt.filter.push(condition.push(" AND "), &logminer.database);
    let character_set = &logminer.database.encodings.character_set;
    // Other multibyte sets are always fetched as bytes, because Oracle silently converts half of a cut character.
    let as_bytes = hints.cuts_characters
        || attempt.previous.cuts_characters
        || character_set.is_multibyte() && !character_set.is_utf8() && character_set.is_known();
    if as_bytes {
        attempt.assembler.text_encoding = character_set.clone();
    }
    let form = if as_bytes { TextForm::DatabaseBytes } else { TextForm::Utf8 };
    let has_budget = attempt.end_scn - attempt.previous.end_scn > SPAN_MIN;
    let session_key = if logminer.database.mining == MiningMode::Pluggable { 0 } else { threads[0][0].thread };
    let fetched = logminer.fetch(&condition, form, &mut |mined| {
        if mined.has_address() || mined.row.scn >= usual_start_scn {
            attempt.take(mined, session_key)?;
        }
        let must_stop = attempt.is_outdated || has_budget && attempt.rows > PASS_ROWS_MAX;
        Ok(if must_stop { Flow::Stop } else { Flow::Continue })
    });
    // An overwritten log gives unpredictable rows, so the pass is discarded together with any error.
    let is_intact = if matches!(fetched, Ok(FetchEnd::CutCharacter)) { Ok(true) } else { logminer.are_logs_intact() };
    match (is_intact, &fetched) {
        (Ok(false), _) => return Ok(PassOutcome::Discard),
        // An ORA error during the fetch ends the session. That error is reported, and not the lost session.
        (Err(error), fetched) if !fetched.as_ref().is_err_and(|own| own.ora().is_some()) => return Err(error),
        _ => {}
    }
    match fetched? {
        FetchEnd::Complete if attempt.assembler.joiner.is_midway() => return Err(CsfJoiner::incomplete()),
        FetchEnd::Complete => return finish_logs(logminer, attempt, threads, session_key),
        FetchEnd::CutCharacter => {
            logminer.reconnect()?;
            hints.cuts_characters = true;
        }
        FetchEnd::Stopped if attempt.is_outdated => hints.lookahead = std::mem::take(&mut attempt.lookahead),
        FetchEnd::Stopped => hints.span = ((attempt.end_scn - attempt.previous.end_scn) / 2).max(SPAN_MIN),
    }
    Ok(PassOutcome::Discard)
}

/// Moves the position past the closed logs that the pass read to their end, and audits the row count of each.
fn finish_logs(
    logminer: &mut LogMiner,
    attempt: &mut PassAttempt,
    threads: &[Vec<&Log>],
    session_key: u32,
) -> Result<PassOutcome> {
    for log in threads.iter().flatten() {
        let Some(next_scn) = log.next_scn.filter(|next| attempt.end_scn >= next.saturating_sub(1)) else { continue };
        let own = attempt.next.threads.entry(log.thread).or_default();
        let fetched = own.counts.remove(&log.sequence).unwrap_or(0);
        (own.sequence, own.first_scn) = (log.sequence + 1, next_scn);
        if log.sequence <= own.uncounted_through {
            continue;
        }
        let counted = count_rows(logminer, log, attempt.filter);
        if counted.as_ref().ok() != Some(&fetched) {
            if !logminer.are_logs_intact()? {
                return Ok(PassOutcome::Discard);
            }
            let Log { thread, sequence, first_scn, .. } = log;
            let (last_scn, counted) = (next_scn - 1, counted?);
            let cause = format!(
                "log {sequence} of thread {thread} (SCN {first_scn} to {last_scn}) holds {counted} changes and \
                 commits, but {fetched} were read"
            );
            attempt.assembler.doubt_pass(Gap { table: None, cause });
        }
    }
    let starts = threads.iter().filter_map(|logs| attempt.next.threads.get(&logs[0].thread)).map(|own| own.first_scn);
    let next_start_scn = starts.min().unwrap_or(0);
    attempt.next.addressless.retain(|(key, scn, ..), _| *key != session_key || *scn >= next_start_scn);
    Ok(PassOutcome::Keep)
}

/// Counts a log's changes and commits. This audit is the only check that detects a row lost in mid-transaction.
fn count_rows(logminer: &mut LogMiner, log: &Log, filter: &Filter) -> Result<u64> {
    let (container, thread) = (in_container(&logminer.database), log.thread);
    let mut sql = Sql::new(format!("SELECT COUNT(*) FROM V$LOGMNR_CONTENTS WHERE {container}THREAD# = {thread}"));
    sql.push(" AND RS_ID LIKE ").bind(format!("%0x{:06x}.%", log.sequence).as_str());
    sql.push(" AND CSF = 0 AND OPERATION_CODE IN (1, 2, 3, 7) AND (OPERATION_CODE = 7");
    push_object_ids(&mut sql, &filter.object_ids);
    sql.push(")");
    let counted = logminer.session.one_row(&sql.text, &sql.binds);
    counted.map_err(|error| explain(error, &logminer.database))?.number(0)
}
