//! Carrying out what an operator ordered for parked transactions, detaching, and resets.

use redoferry_common::{Class, LogPosition, Result, Shutdown, StreamPosition, TableName};

use crate::books::{Books, Detached};
use crate::change_time::ChangeTime;
use crate::drift::Cause;
use crate::fault::Fault;
use crate::group::parked_fix;
use crate::history::History;
use crate::parking::ParkedTransaction;
use crate::records;
use crate::rows::RowWriter;
use crate::target::LogLine;
use crate::target::RecordKind;
use crate::target::{Checkpoint, Target};

/// Tries each parked transaction again, oldest first and each in a commit of its own.
pub(crate) fn retry_parked(target: &mut dyn Target, books: &mut Books, stop: &Shutdown) -> Result<()> {
    target.clear_table_cache();
    let known: Vec<_> = books.parking.all().values().map(|aside| aside.failure.clone()).collect();
    for before in known.into_iter().take_while(|_| !stop.is_requested()) {
        let Err(fault) = apply_parked(target, books, before.entry) else { continue };
        let rolled_back = books.roll_back(target);
        if fault.error.class() != Class::Failed {
            return Err(fault.error);
        }
        rolled_back?;
        let mut failure = fault.failure(before.entry, before.commit);
        failure.fix = parked_fix(&failure.fix);
        if failure != before {
            target.begin(books.checkpoint.position)?;
            target.log(&[LogLine::about_failure("PARKED", &failure)])?;
            books.parking.restate(target, failure)?;
            books.commit(target, books.checkpoint)?;
        }
    }
    Ok(())
}

fn apply_parked(target: &mut dyn Target, books: &mut Books, first: u64) -> Result<(), Fault> {
    let Some(aside) = books.parking.all().get(&first) else { return Ok(()) };
    let (last, commit) = (aside.last_entry, aside.failure.commit.unwrap_or_default());
    target.begin(books.checkpoint.position)?;
    let mut rows = RowWriter::new(target, &mut books.tables, false);
    rows.time = ChangeTime { log_position: commit.position, entry: first };
    for number in first..=last {
        let part = ParkedTransaction::part(rows.target, number)?;
        if let Some(fault) = books.parking.hindrance(rows.tables, first, part.changes())? {
            return Err(fault);
        }
        rows.write(part.changes())?;
        rows.target.save_record(RecordKind::Entry, number, None)?;
    }
    rows.finish()?;
    let mut lines = rows.tally.lines;
    lines.push(LogLine::about_transaction("RETRIED", [first, last], commit));
    target.log(&lines)?;
    books.parking.take(target, first)?;
    Ok(books.commit(target, books.checkpoint)?)
}

pub(crate) fn skip_parked(target: &mut dyn Target, books: &mut Books, entry: u64, by: &str) -> Result<()> {
    target.begin(books.checkpoint.position)?;
    give_up(target, books, entry, by)?;
    books.commit(target, books.checkpoint)
}

fn give_up(target: &mut dyn Target, books: &mut Books, entry: u64, by: &str) -> Result<()> {
    let Some(aside) = books.parking.take(target, entry)? else { return Ok(()) };
    target.log(&[LogLine::skipped(&aside.failure, by)])?;
    aside.tables.iter().for_each(|table| books.tables.note_passed_over(*table, Cause::Skipped { entry }));
    books.parking.keep(target, aside.skipped(by))
}

/// Takes the tables as they are.
pub(crate) fn accept(target: &mut dyn Target, books: &mut Books, by: &str) -> Result<()> {
    let (first_entry, message) = (books.checkpoint.position.entry, Some(format!("differences accepted by {by}")));
    target.begin(books.checkpoint.position)?;
    for id in books.tables.ids() {
        books.tables.drifts.remove(id);
        if books.tables.histories.get(id).is_some_and(History::has_leftovers)
            && let Ok(table) = books.tables.get(id)
        {
            books.tables.forget_leftovers(&table);
        }
    }
    target.log(&[LogLine { event: "ACCEPTED", first_entry, message, ..LogLine::default() }])?;
    books.commit(target, books.checkpoint)
}

pub(crate) fn suspect(target: &mut dyn Target, books: &mut Books, table: &TableName) -> Result<()> {
    let Some(id) = books.tables.with_target(table) else { return Ok(()) };
    target.begin(books.checkpoint.position)?;
    books.tables.drifts.suspect(id, Cause::LocalWrite);
    books.commit(target, books.checkpoint)
}

pub(crate) fn detach(target: &mut dyn Target, books: &mut Books, by: &str) -> Result<()> {
    let (first_entry, message) = (books.checkpoint.position.entry, Some(format!("detached by {by}")));
    target.begin(books.checkpoint.position)?;
    records::save(target, RecordKind::Detached, 0, Some(&Detached { by: by.to_owned() }))?;
    target.log(&[LogLine { event: "DETACHED", first_entry, message, ..LogLine::default() }])?;
    target.commit(books.checkpoint)?;
    books.reload(target)
}

pub(crate) fn reset(
    target: &mut dyn Target,
    books: &mut Books,
    to: StreamPosition,
    is_over_fork: bool,
    by: &str,
) -> Result<()> {
    let from = books.checkpoint.position;
    // The origin may have given the order before it heard of the fork.
    let is_over_fork = is_over_fork || from.entry > 0 && from.identity != to.identity;
    // It got past the trouble by itself, or the order has come twice.
    let is_past = !is_over_fork && from.identity == to.identity && from.entry > to.entry;
    target.begin(from)?;
    records::remove_all(target, RecordKind::Detached)?;
    if is_past {
        target.commit(books.checkpoint)?;
        return books.reload(target);
    }
    books
        .parking
        .all()
        .keys()
        .copied()
        .collect::<Vec<_>>()
        .into_iter()
        .try_for_each(|it| give_up(target, books, it, by))?;
    let mut stale = vec![RecordKind::Watermarks, RecordKind::Findings];
    if is_over_fork {
        // These go by table ids and entry numbers, which the new history uses for other things.
        stale.extend([
            RecordKind::Table,
            RecordKind::Skipped,
            RecordKind::Entry,
            RecordKind::Drift,
            RecordKind::History,
        ]);
    }
    books.tables.ids().into_iter().for_each(|id| books.tables.note_passed_over(id, Cause::Gap));
    books.tables.histories.save(target)?;
    books.tables.drifts.save(target)?;
    stale.into_iter().try_for_each(|kind| records::remove_all(target, kind))?;
    // Its rows have a gap now. Should the origin forget why, as a restored outbox does, they must not pass for whole.
    books.tables.mend.begin(to.entry + 1);
    books.tables.mend.save(target)?;
    let message = Some(format!("reset by {by} from entry {}", from.entry));
    target.log(&[LogLine { event: "RESET", first_entry: to.entry, message, ..LogLine::default() }])?;
    target.commit(Checkpoint { position: to, log_position: LogPosition::ZERO })?;
    books.reload(target)
}
