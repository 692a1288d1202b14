//! A commit group: as many whole source transactions as fit one transaction at the target.

use std::time::Duration;

use redoferry_common::config::OnError;
use redoferry_common::{
    ChunkPurpose, Class, Commit, ControlEvent, Entry, Error, Failure, Instant, LogPosition, Result, Shutdown,
    shell_word,
};

use crate::books::{Books, Findings};
use crate::change_time::ChangeTime;
use crate::chunks;
use crate::drift::Cause;
use crate::fault::Fault;
use crate::feed::Feed;
use crate::gate::CommitGate;
use crate::parking::{PARKED_FIX, ParkedTransaction, Parking};
use crate::rows::RowWriter;
use crate::target::LogLine;
use crate::target::malformed;
use crate::target::{Checkpoint, Target};

/// Long enough to make the commit's cost vanish, and short enough for locks, receipts and a replay.
const GROUP_TIME_MAX: Duration = Duration::from_secs(1);
const GROUP_ENTRIES_MAX: u64 = 50_000;

pub(crate) struct Plan {
    /// The group goes no further than the end of the transaction that this entry is in.
    pub through: u64,
    /// One change at a time, so that a failure is pinned on its own transaction.
    pub is_strict: bool,
    /// What to do with the first transaction or chunk in place of applying it.
    pub verdict: Option<Verdict>,
    pub gate: CommitGate,
}

#[derive(Clone)]
pub(crate) enum Verdict {
    SetAside(Box<ParkedTransaction>),
    /// For a repair, or a transaction during a mend. The origin's next digest shows what is left to do.
    PassOver(Box<Failure>),
}

impl Verdict {
    pub(crate) fn park(mut failure: Failure) -> Self {
        failure.fix = parked_fix(&failure.fix);
        Self::SetAside(Box::new(ParkedTransaction::parked(failure)))
    }
}

pub(crate) fn parked_fix(fix: &str) -> String {
    format!("{}; {PARKED_FIX}", fix.trim_end_matches("; the stream goes on by itself"))
}

pub(crate) enum Outcome {
    Committed {
        /// Whether a load or repair may have overtaken parked transactions.
        has_replaced_rows: bool,
    },
    /// Rolled back, after changes were gathered. The failure lies somewhere up to this entry.
    Unclear { through: u64 },
    /// Rolled back. What lies up to this entry may be sound, and is to be tried without the rest.
    Replay { through: u64 },
    /// Rolled back: the very first transaction fails. It need not hold the stream if there is a verdict.
    Failed(Box<Failure>, Option<Verdict>),
    /// Rolled back, because a stop was requested in the middle of a transaction.
    Stopped,
}

/// The entries that must be applied together: the parts of one transaction or chunk, or a note.
#[derive(Default)]
struct Unit {
    first_entry: u64,
    commit: Option<Commit>,
    changes: u64,
    is_repair: bool,
    verdict: Option<Verdict>,
}

struct Group<'a> {
    rows: RowWriter<'a>,
    parking: &'a mut Parking,
    findings: &'a mut Findings,
    node: &'a str,
    reached: Checkpoint,
    unit: Unit,
    transactions: u64,
    changes: u64,
    /// Heartbeats alone get no row in the log, or an idle source would fill it.
    is_worth_a_line: bool,
    has_replaced_rows: bool,
}

/// An error is no one entry's fault.
pub(crate) fn apply(
    target: &mut dyn Target,
    books: &mut Books,
    feed: &mut Feed,
    plan: Plan,
    stop: &Shutdown,
) -> Result<Outcome> {
    let start = books.checkpoint.position.entry;
    target.begin(books.checkpoint.position)?;
    let mut group = Group {
        rows: RowWriter::new(target, &mut books.tables, !plan.is_strict),
        parking: &mut books.parking,
        findings: &mut books.findings,
        node: &books.config.node,
        reached: books.checkpoint,
        unit: Unit::default(),
        transactions: 0,
        changes: 0,
        is_worth_a_line: false,
        has_replaced_rows: false,
    };
    let filled = group.fill(feed, plan, stop);
    let (has_gathered, lines) = (group.rows.tally.has_gathered, group.log_lines(start + 1));
    let Group { reached, unit, has_replaced_rows, .. } = group;
    let (fault, sound_through) = match filled {
        Ok(false) => return books.roll_back(target).map(|()| Outcome::Stopped),
        Ok(true) => match target.log(&lines).and_then(|()| books.commit(target, reached)) {
            Ok(()) => return Ok(Outcome::Committed { has_replaced_rows }),
            // A deferred constraint fails the commit without naming the transaction, so halving has to find it.
            Err(error) => (error.into(), start.midpoint(reached.position.entry).min(unit.first_entry - 1)),
        },
        Err(fault) => (fault, unit.first_entry - 1),
    };
    let rolled_back = books.roll_back(target);
    if fault.error.class() != Class::Failed {
        return Err(fault.error);
    }
    rolled_back?;
    if has_gathered {
        return Ok(Outcome::Unclear { through: reached.position.entry });
    }
    if sound_through > start {
        return Ok(Outcome::Replay { through: sound_through });
    }
    let failure = fault.failure(unit.first_entry, unit.commit);
    let is_of_rows = unit.commit.is_some() && fault.is_of_data;
    let is_tolerated = unit.is_repair || is_of_rows && books.tables.mend.is_under_way();
    let parks = is_of_rows && books.tables.policy().on_error == OnError::Park;
    let verdict = match unit.verdict {
        None if is_tolerated => Some(Verdict::PassOver(Box::new(failure.clone()))),
        None if parks => Some(Verdict::park(failure.clone())),
        _ => None,
    };
    Ok(Outcome::Failed(Box::new(failure), verdict))
}

impl Group<'_> {
    /// Says whether it ended between two transactions.
    fn fill(
        &mut self,
        feed: &mut Feed,
        Plan { through, mut verdict, gate, .. }: Plan,
        stop: &Shutdown,
    ) -> Result<bool, Fault> {
        let (started, through) = (Instant::now(), through.min(self.reached.position.entry + GROUP_ENTRIES_MAX));
        loop {
            self.unit =
                Unit { first_entry: self.reached.position.entry + 1, verdict: verdict.take(), ..Unit::default() };
            while self.apply_next_entry(feed)? {
                if stop.is_requested() {
                    return Ok(false);
                }
            }
            self.finish_unit()?;
            let entry = self.reached.position.entry;
            if (entry >= through || started.elapsed() >= GROUP_TIME_MAX) && gate.is_open() {
                return Ok(true);
            }
            while !feed.has_entry_after(entry)? {
                if gate.opens_soon() || stop.is_requested() {
                    return Ok(gate.is_open());
                }
            }
        }
    }

    /// Says whether the unit continues.
    fn apply_next_entry(&mut self, feed: &mut Feed) -> Result<bool, Fault> {
        let (entry, position) = feed.entry_after(self.reached.position)?;
        self.reached.position = position;
        self.rows.time = ChangeTime { log_position: LogPosition::ZERO, entry: self.unit.first_entry };
        match entry {
            Entry::Transaction(part) => self.apply_part(entry, part.commit)?,
            _ if self.unit.commit.is_some() => return Err(malformed("a transaction lacks its last part").into()),
            _ if matches!(self.unit.verdict, Some(Verdict::SetAside(_))) => {
                return Err(Error::failed("only a transaction can be skipped")
                    .fix("run `redoferry reload` at the origin")
                    .into());
            }
            _ if entry.audience().is_some_and(|only| only != self.node) => {}
            Entry::Chunk(_) if self.unit.verdict.is_some() => {}
            Entry::Chunk(chunk) => {
                (self.rows.time.log_position, self.unit.is_repair) =
                    (chunk.as_of, chunk.purpose == ChunkPurpose::Repair);
                chunks::apply(&mut self.rows, chunk, position.entry == self.unit.first_entry)?;
                self.has_replaced_rows |= self.parking.touches(chunk.table);
                self.reach_scn(chunk.as_of);
            }
            Entry::ControlEvent(note) => self.apply_note(note)?,
        }
        self.is_worth_a_line |=
            !matches!(entry, Entry::ControlEvent(note) if matches!(**note, ControlEvent::Heartbeat { .. }));
        Ok(entry.continues())
    }

    fn apply_part(&mut self, part: &Entry, commit: Commit) -> Result<(), Fault> {
        let (unit, rows, number) = (&mut self.unit, &mut self.rows, self.reached.position.entry);
        (unit.commit, rows.time.log_position) = (Some(commit), commit.position);
        unit.changes += part.changes().len() as u64;
        if unit.verdict.is_none()
            && let Some(fault) = self.parking.hindrance(rows.tables, unit.first_entry, part.changes())?
        {
            // Unless nothing of it is written yet, it has to be rolled back first.
            if number > unit.first_entry || rows.tables.policy().on_error != OnError::Park {
                return Err(fault);
            }
            unit.verdict = Some(Verdict::park(fault.failure(number, unit.commit)));
        }
        match &mut unit.verdict {
            Some(Verdict::SetAside(aside)) => Ok(aside.add_part(rows.target, rows.tables, number, part)?),
            Some(Verdict::PassOver(_)) => {
                rows.tables.mend.note_tolerated(number);
                Ok(())
            }
            None => rows.write(part.changes()),
        }
    }

    fn finish_unit(&mut self) -> Result<(), Fault> {
        if self.unit.is_repair && self.rows.tables.mend.is_under_way() {
            self.rows.leave_refused_to_mend()?;
        }
        self.rows.finish()?;
        let (Unit { first_entry, commit, changes, .. }, lines) = (&self.unit, &mut self.rows.tally.lines);
        match (&self.unit.verdict, commit) {
            (Some(Verdict::PassOver(failure)), _) => lines.push(LogLine::about_failure("FAILED", failure)),
            (Some(Verdict::SetAside(aside)), _) => {
                let mut aside = ParkedTransaction::clone(aside);
                aside.failure.commit = *commit;
                lines.push(match &aside.skip {
                    Some(skip) => LogLine::skipped(&aside.failure, &skip.by),
                    None => LogLine::about_failure("PARKED", &aside.failure),
                });
                self.parking.keep(self.rows.target, aside)?;
            }
            (None, Some(commit)) => {
                self.transactions += 1;
                self.changes += changes;
                if self.rows.tables.policy().operations.commit {
                    let line =
                        LogLine::about_transaction("COMMIT", [*first_entry, self.reached.position.entry], *commit);
                    lines.push(LogLine { changes: Some(*changes), ..line });
                }
            }
            (None, None) => {}
        }
        self.reach_scn(self.unit.commit.map_or(LogPosition::ZERO, |commit| commit.position));
        Ok(())
    }

    fn apply_note(&mut self, note: &ControlEvent) -> Result<(), Fault> {
        if let Some(table) = note.probed_table() {
            return chunks::probe(&mut self.rows, table);
        }
        match note {
            ControlEvent::Schema { table, schema } => {
                let outcome = self.rows.tables.announce(self.rows.target, *table, schema);
                outcome.map_err(|error| Fault::in_table(Some(&schema.name), error))?;
            }
            ControlEvent::DefaultFilled { table, set } => {
                let table = self.rows.table(*table)?;
                let set: Vec<_> = set.iter().filter(|cell| !table.excluded.contains(&cell.column)).cloned().collect();
                let outcome = match () {
                    () if set.is_empty() => Ok(()),
                    () if self.parking.touches(table.id) => {
                        Err(Error::failed("a new column's default would miss rows that are parked")
                            .fix(parked_fix("mend what they wait for")))
                    }
                    () => self.rows.target.fill_owned_rows(&table, &set),
                };
                outcome.map_err(|error| Fault::in_table(Some(&table.schema.name), error))?;
            }
            ControlEvent::TableDropped { table } => {
                let outcome = self.rows.tables.remove(self.rows.target, *table);
                outcome.map_err(|error| Fault::in_table(self.rows.tables.name_of(*table), error))?;
            }
            ControlEvent::RedoLost => {
                let error = Error::failed("the origin lost redo here, and this destination was not mended for that");
                return Err(error
                    .fix(format!("run `redoferry mend --to {}` at the origin", shell_word(self.node)))
                    .into());
            }
            ControlEvent::Heartbeat { through: scn } => {
                chunks::settle(&mut self.rows, *scn);
                self.reach_scn(*scn);
            }
            ControlEvent::LoadCancelled { table } => chunks::note_departure(self.rows.tables, *table),
            ControlEvent::RolledBack(commit) => {
                self.rows.tally.lines.push(LogLine::about_transaction("ROLLBACK", [self.unit.first_entry; 2], *commit));
            }
            ControlEvent::LoadBegins { id, tables, .. } => {
                chunks::begin_load(&mut self.rows, *id, tables)?;
                self.has_replaced_rows |= !self.parking.all().is_empty();
            }
            ControlEvent::LoadAborted { newest_id, tables, .. } => {
                chunks::refuse_endless_load(&self.rows, *newest_id, tables, self.node)?;
            }
            ControlEvent::Digests(digests) if digests.is_gap() => {
                self.rows.tables.drifts.suspect(digests.table, Cause::Gap)
            }
            ControlEvent::Digests(digests) => {
                self.findings.update(digests.answered_through, chunks::compare(&mut self.rows, digests)?);
            }
            ControlEvent::MendBegins { tables, .. } => {
                chunks::begin_mend(&mut self.rows, tables)?;
                self.has_replaced_rows |= !self.parking.all().is_empty();
                self.log_event("MENDING");
            }
            ControlEvent::MendEnds { equal_since, .. } => {
                if self.rows.tables.mend.end(*equal_since) {
                    self.log_event("MENDED");
                }
            }
        }
        Ok(())
    }

    fn log_event(&mut self, event: &'static str) {
        self.rows.tally.lines.push(LogLine { event, first_entry: self.unit.first_entry, ..LogLine::default() });
    }

    fn reach_scn(&mut self, scn: LogPosition) {
        self.reached.log_position = self.reached.log_position.max(scn);
    }

    fn log_lines(&mut self, first_entry: u64) -> Vec<LogLine> {
        let tally = std::mem::take(&mut self.rows.tally);
        let counts = [("changes that found no row", tally.missed), ("conflicts overwritten", tally.overwritten)];
        let remarks: Vec<_> =
            counts.iter().filter(|(_, count)| *count > 0).map(|(what, count)| format!("{what}: {count}")).collect();
        let summary = self.is_worth_a_line.then(|| LogLine {
            event: "APPLIED",
            first_entry,
            last_entry: Some(self.reached.position.entry),
            transactions: Some(self.transactions),
            changes: Some(self.changes),
            log_position: Some(self.reached.log_position),
            message: (!remarks.is_empty()).then(|| remarks.join("; ")),
            ..LogLine::default()
        });
        tally.lines.into_iter().chain(summary).collect()
    }
}
