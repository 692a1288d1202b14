//! Comparing one destination with the source, and repairing what differs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use redoferry_common::{
    ApplyReport, ChunkPurpose, Class, ControlEvent, DigestResult, DigestRun, Digests, Error, ErrorKind, Instant,
    KeyRange, Result, TableId, TableList, TableName, unix_millis, unix_seconds,
};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::bisect::{Granularity, RangeCount, merged};
use super::pace::Pace;
use super::throttle::Throttle;
use super::verify_tasks::{BadRange, Question, SentDigests, Task};
use super::{SnapshotSender, Subscribers};
use crate::reports::{Difference, Purpose, Verification};
use crate::source::Wanted;
use crate::source::{TableView, Views};

/// Keeps the destination's scan for one entry short.
const ROWS_PER_ENTRY_MAX: u64 = 256 << 10;
const ATTEMPTS_MAX: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Compare,
    /// Also sends the ranges that differ.
    Repair,
    /// Sends every range, and compares afterwards.
    Replace,
}

/// How a verification left one table.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Equal {
        as_of_unix_seconds: i64,
    },
    /// It differs, or could not be compared.
    Unproved,
    /// Only the destination knows.
    Unanswered,
}

/// A table whose comparison has begun.
#[derive(Default, Serialize, Deserialize)]
struct Begun {
    at_unix_seconds: i64,
    unrepaired_count: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verifier {
    pub summary: Verification,
    /// The tables that it is not done with.
    names: BTreeMap<TableId, String>,
    is_estimated: bool,
    /// A task that follows from an answer goes in front, which keeps the list short.
    tasks: VecDeque<(TableId, Task)>,
    unanswered: VecDeque<SentDigests>,
    pub(super) pace: Pace,
    #[serde(default)]
    begun: BTreeMap<TableId, Begun>,
    /// The tables that are only compared, whatever the mode.
    #[serde(default)]
    kept: BTreeSet<TableId>,
    #[serde(skip)]
    throttle: Throttle,
}

impl Verifier {
    pub(super) fn new(request: u64, destination: &str, tables: &[(TableId, TableName)], mode: Mode) -> Self {
        let repair = mode != Mode::Compare;
        let whole = || VecDeque::from([KeyRange::default()]);
        let replace =
            |(table, _): &(_, _)| (*table, Task::Repair { unsent: whole(), bad_ranges: Vec::new(), attempt: 1 });
        let compare =
            |(table, _): &(_, _)| (*table, Task::Compare { ranges: whole(), granularity: Granularity::FIRST });
        Self {
            summary: Verification { request, destination: destination.to_owned(), repair, ..Verification::default() },
            names: tables.iter().map(|(table, name)| (*table, name.to_string())).collect(),
            tasks: tables
                .iter()
                .filter(|_| mode == Mode::Replace)
                .map(replace)
                .chain(tables.iter().map(compare))
                .collect(),
            ..Self::default()
        }
    }

    pub(super) fn unasked(purpose: Purpose, destination: &str, tables: &[(TableId, TableName)], mode: Mode) -> Self {
        let mut verifier = Self::new(0, destination, tables, mode);
        // Counting the rows of a table that has no statistics would delay live changes.
        (verifier.summary.purpose, verifier.is_estimated) = (purpose, purpose == Purpose::Background);
        verifier
    }

    pub(super) fn keeping(self, kept: BTreeSet<TableId>) -> Self {
        Self { kept, ..self }
    }

    pub(super) fn has_work_on(&self, table: TableId) -> bool {
        self.tasks.iter().any(|(id, _)| *id == table) || self.unanswered.iter().any(|asked| asked.table == table)
    }

    /// Whether a digest of the table that was read too early has been, or may yet be, taken for a difference.
    pub(super) fn may_misjudge(&self, table: TableId) -> bool {
        self.begun.contains_key(&table) || self.summary.unrepaired_count > 0 || self.summary.is_unanswered
    }

    pub(super) fn cancel(&mut self) {
        if !self.summary.is_finished {
            self.summary.was_cancelled = true;
            self.finish();
        }
    }

    /// Cancels the verification, and counts the differences in the tables of these names as repaired by their load.
    pub(super) fn make_way_for_load(&mut self, names: &BTreeSet<String>) {
        self.cancel();
        self.summary.differing.iter_mut().for_each(|listed| listed.is_repaired |= names.contains(&listed.table));
        if self.summary.differing.iter().all(|listed| listed.is_repaired) {
            self.summary.unrepaired_count = 0;
        }
    }

    fn finish(&mut self) {
        let summary = std::mem::take(&mut self.summary);
        let summary = Verification { is_finished: true, finished_at_unix_seconds: Some(unix_seconds()), ..summary };
        *self = Self { summary, ..Self::default() };
    }

    /// Gives up what remains to be done for a table.
    pub(super) fn skip_table(&mut self, table: TableId, reason: &str) {
        self.tasks.retain(|(id, _)| *id != table);
        self.unanswered.retain(|asked| asked.table != table);
        self.summary.not_compared.extend(self.names.remove(&table).map(|name| (name, reason.to_owned())));
    }

    pub(super) fn is_due(&self, delivery: &Delivery, subscribers: &Subscribers) -> bool {
        let answered = subscribers.answered_entry(delivery);
        let has_answer = self.unanswered.front().map_or(self.tasks.is_empty(), |asked| asked.entry <= answered);
        !self.summary.is_finished && (has_answer || self.may_send(delivery, subscribers))
    }

    /// Whether the verification must leave the source, the link and the target to live changes most of the time.
    fn is_throttled(&self, subscribers: &Subscribers) -> bool {
        self.summary.purpose == Purpose::Background && !subscribers.routing.is_by_disk(&self.summary.destination)
    }

    fn may_send(&self, delivery: &Delivery, subscribers: &Subscribers) -> bool {
        match self.tasks.front() {
            None => false,
            Some(_) if self.is_throttled(subscribers) => {
                self.unanswered.is_empty()
                    && self.throttle.has_rested()
                    && self.pace.has_room(subscribers.answered_entry(delivery))
            }
            Some((_, Task::Repair { bad_ranges, .. })) if bad_ranges.is_empty() => {
                subscribers.allows_burst(&self.pace, Some(&delivery.destination))
            }
            // A repair that failed may need another table's repair first, so it waits for all that came before.
            Some((_, Task::Repair { attempt, .. })) => {
                let is_as_late = |asked: &SentDigests| matches!(asked.question, Question::Repaired { attempt: its, .. } if its >= *attempt);
                self.pace.has_room(subscribers.answered_entry(delivery))
                    && (*attempt == 1 || self.unanswered.iter().all(is_as_late))
            }
            Some(_) => self.unanswered.len() < ApplyReport::FINDINGS_MAX,
        }
    }

    /// Takes one step, and returns the tables that it is done with.
    pub(super) fn advance(
        &mut self,
        delivery: &Delivery,
        subscribers: &Subscribers,
        sender: &mut SnapshotSender,
    ) -> Result<Vec<(TableId, Outcome)>> {
        self.summary.is_unanswered |= subscribers.routing.is_one_way(&delivery.destination);
        let mut skipped = self.review_tables(sender)?;
        let answered = self.take_answers(delivery, subscribers, sender.views, &mut skipped);
        if self.may_send(delivery, subscribers)
            && let Some((table, task)) = self.tasks.pop_front()
        {
            self.begun.entry(table).or_insert(Begun { at_unix_seconds: unix_seconds(), unrepaired_count: 0 });
            let started = Instant::now();
            match self.send(&sender.views[&table], task, subscribers, delivery, sender) {
                // One table that can't be read must not keep the others waiting.
                Err(error) if self.may_pass_over(&error) && !sender.writer.is_midway => {
                    skipped.push((table, error.message().to_owned()))
                }
                sent => sent?,
            }
            self.throttle.note_step(started.elapsed());
        }
        let mut outcomes = Vec::new();
        for (table, reason) in skipped {
            self.skip_table(table, &reason);
            outcomes.push((table, Outcome::Unproved));
        }
        for table in
            Vec::from_iter(answered.into_iter().filter(|it| self.names.contains_key(it) && !self.has_work_on(*it)))
        {
            self.names.remove(&table);
            outcomes.push((
                table,
                match self.begun.remove(&table) {
                    _ if self.summary.is_unanswered => Outcome::Unanswered,
                    Some(Begun { at_unix_seconds, unrepaired_count: 0 }) => {
                        Outcome::Equal { as_of_unix_seconds: at_unix_seconds }
                    }
                    _ => Outcome::Unproved,
                },
            ));
        }
        if self.tasks.is_empty() && self.unanswered.is_empty() {
            self.summary.rows_estimated = self.summary.rows_compared;
            self.finish();
        }
        Ok(outcomes)
    }

    fn may_pass_over(&self, error: &Error) -> bool {
        self.summary.purpose != Purpose::Asked
            && error.class() == Class::Failed
            && error.kind() != ErrorKind::SnapshotTooOld
    }

    /// Returns the tables that can't be compared, each with the reason.
    fn review_tables(&mut self, sender: &mut SnapshotSender) -> Result<Vec<(TableId, String)>> {
        let mut skipped = Vec::new();
        for &table in self.names.keys() {
            let reason = match sender.views.get(&table) {
                None => "it isn't live yet; run `redoferry verify` again later",
                Some(view) if !view.operations.mirrors() => "its `operations` leave out insert, update or delete",
                Some(_) if self.is_estimated => continue,
                Some(view) => {
                    match sender.reader.estimate_rows(view) {
                        Err(error) if self.may_pass_over(&error) => {}
                        rows => self.summary.rows_estimated += rows?,
                    }
                    continue;
                }
            };
            skipped.push((table, reason.to_owned()));
        }
        self.is_estimated = true;
        skipped.iter().for_each(|(table, reason)| self.skip_table(*table, reason));
        Ok(skipped)
    }

    fn repairs(&self, table: TableId, delivery: &Delivery) -> bool {
        let is_kept =
            self.kept.contains(&table) || delivery.receipt.report.tables(TableList::Kept).any(|it| it == table);
        self.summary.repair && (self.summary.purpose == Purpose::Asked || !is_kept)
    }

    /// Returns the tables that had an answer.
    fn take_answers(
        &mut self,
        delivery: &Delivery,
        subscribers: &Subscribers,
        views: &Views,
        skipped: &mut Vec<(TableId, String)>,
    ) -> BTreeSet<TableId> {
        let (report, mut answered) = (&delivery.receipt.report, BTreeSet::new());
        while let Some(asked) =
            self.unanswered.pop_front_if(|asked| asked.entry <= subscribers.answered_entry(delivery))
        {
            answered.insert(asked.table);
            let repairs = self.repairs(asked.table, delivery);
            match report.findings.iter().find(|finding| finding.entry == asked.entry) {
                Some(DigestResult { obstacle: Some(obstacle), .. }) => {
                    self.skip_table(asked.table, obstacle);
                    skipped.push((asked.table, obstacle.clone()));
                }
                // Silence means a match only from release 0.1.0. Any other destination never compared these digests.
                None if report.knows_doubts() && !self.summary.is_unanswered => {
                    self.tasks.push_front((asked.table, asked.question.into_task()));
                }
                finding => self.take_answer(&views[&asked.table], asked.question, finding, repairs),
            }
        }
        answered
    }

    fn take_answer(&mut self, view: &TableView, question: Question, finding: Option<&DigestResult>, repairs: bool) {
        let differs = |part: usize| finding.is_some_and(|it| it.differing.iter().any(|at| usize::from(*at) == part));
        match question {
            Question::Compared { parts, granularity } => {
                if granularity.is_first {
                    self.summary.rows_compared += parts.iter().map(|part| part.rows).sum::<u64>();
                    self.summary.rows_estimated = self.summary.rows_estimated.max(self.summary.rows_compared);
                }
                let differing: Vec<_> = (0..).zip(parts).filter(|(at, _)| differs(*at)).map(|(_, part)| part).collect();
                if differing.is_empty() {
                    return;
                }
                if let Some(granularity) = granularity.next(&differing, &view.schema) {
                    let ranges = merged(differing).into_iter().map(|part| part.range).collect();
                    return self.tasks.push_front((view.table, Task::Compare { ranges, granularity }));
                }
                let bad_ranges = merged(differing).into_iter().map(|part| self.record(view, part)).collect();
                if repairs {
                    self.tasks.push_front((view.table, Task::repair(bad_ranges, 1)));
                }
            }
            Question::Repaired { bad_ranges, attempt } => {
                let mut failed = Vec::new();
                for (at, bad_range) in bad_ranges.into_iter().enumerate() {
                    if differs(at) {
                        failed.push(bad_range);
                        continue;
                    }
                    self.summary.unrepaired_count -= 1;
                    self.begun
                        .entry(view.table)
                        .and_modify(|it| it.unrepaired_count = it.unrepaired_count.saturating_sub(1));
                    if let Some(listed) = self.summary.differing.get_mut(bad_range.listed_at) {
                        listed.is_repaired = true;
                    }
                }
                if !failed.is_empty() && attempt < ATTEMPTS_MAX {
                    self.tasks.push_back((view.table, Task::repair(failed, attempt + 1)));
                }
            }
        }
    }

    fn record(&mut self, view: &TableView, part: RangeCount) -> BadRange {
        self.begun.entry(view.table).and_modify(|begun| begun.unrepaired_count += 1);
        let summary = &mut self.summary;
        let listed_at = summary.differing.len();
        if listed_at < Verification::LISTED_MAX {
            let (table, range) = (view.schema.name.to_string(), part.range.describe(&view.schema));
            summary.differing.push(Difference { table, range, source_rows: part.rows, is_repaired: false });
        }
        summary.differing_count += 1;
        summary.unrepaired_count += 1;
        BadRange { range: part.range, listed_at }
    }

    /// Writes one entry of digests or one burst of rows, and puts what is to follow in front of the other tasks.
    fn send(
        &mut self,
        view: &TableView,
        task: Task,
        subscribers: &Subscribers,
        delivery: &Delivery,
        sender: &mut SnapshotSender,
    ) -> Result<()> {
        let wanted = if matches!(task, Task::Repair { .. }) { Wanted::Rows } else { Wanted::Digest };
        if !sender.prepare(view, wanted, subscribers)? {
            self.tasks.push_front((view.table, task));
            return Ok(());
        }
        match task {
            Task::Compare { mut ranges, granularity } => {
                let rows_max = if self.is_throttled(subscribers) { self.throttle.rows() } else { ROWS_PER_ENTRY_MAX };
                let parts_max = Digests::PARTS_MAX.min((rows_max / granularity.rows_per_part).max(1) as usize);
                let (mut runs, mut parts) = (Vec::new(), Vec::new());
                while parts.len() < parts_max {
                    let Some(range) = ranges.pop_front() else { break };
                    let (run, rest) =
                        sender.digest(view, &range, Some(granularity.rows_per_part), parts_max - parts.len())?;
                    parts.extend(
                        (0..).zip(&run.parts).map(|(at, it)| RangeCount { range: run.range_of(at), rows: it.count }),
                    );
                    runs.push(run);
                    rest.into_iter().for_each(|rest| ranges.push_front(rest));
                }
                if !ranges.is_empty() {
                    self.tasks.push_front((view.table, Task::Compare { ranges, granularity }));
                }
                // The answer names the first entry of those that are applied together.
                let entry = sender.writer.next_entry();
                let is_close = !granularity.is_first && granularity.rows_per_part <= Digests::PRUNED_ROWS_MAX;
                if is_close
                    && self.summary.purpose == Purpose::Resync
                    && self.repairs(view.table, delivery)
                    && !subscribers.routing.is_shared_with(&delivery.destination, view)
                {
                    sender.allow_pruning(view, &runs, &delivery.destination)?;
                }
                let question = Question::Compared { parts, granularity };
                sender.write(self.ask(entry, view.table, runs, question))
            }
            Task::Repair { mut unsent, bad_ranges, attempt } => {
                let is_unasked = matches!(self.summary.purpose, Purpose::Resync | Purpose::Background);
                let keeps_surplus = is_unasked && subscribers.routing.is_shared_with(&delivery.destination, view);
                let audience = Some(delivery.destination.as_str());
                let may_cut = subscribers.take_orphans(audience) || !sender.references_itself(view)?;
                let reached = if bad_ranges.is_empty() {
                    subscribers.pacing_entry(audience)
                } else {
                    subscribers.answered_entry(delivery)
                };
                let budget = self.pace.next_weight(reached, subscribers.now_unix_millis);
                let mut weight = 0;
                while weight < budget {
                    let Some(range) = unsent.pop_front() else { break };
                    let weight_max = may_cut.then_some(budget - weight);
                    let sent = match keeps_surplus {
                        true => sender.send_single_rows(view, &range, audience)?,
                        false => sender.send_chunk(view, &range, ChunkPurpose::Repair, audience, weight_max)?,
                    };
                    weight += sent.weight;
                    sent.rest.into_iter().for_each(|rest| unsent.push_front(rest));
                }
                self.pace.note_burst(sender.writer.newest_entry(), weight, unix_millis());
                let next = match unsent.is_empty() {
                    true if bad_ranges.is_empty() => return Ok(()),
                    true => Task::Confirm { bad_ranges, attempt },
                    false => Task::Repair { unsent, bad_ranges, attempt },
                };
                self.tasks.push_front((view.table, next));
                Ok(())
            }
            Task::Confirm { bad_ranges, attempt } => {
                let runs = bad_ranges.iter().map(|bad_range| Ok(sender.digest(view, &bad_range.range, None, 1)?.0));
                let runs = runs.collect::<Result<_>>()?;
                let question = Question::Repaired { bad_ranges, attempt };
                sender.write(self.ask(sender.writer.next_entry(), view.table, runs, question))
            }
        }
    }

    /// Notes a question, and returns its digests, which must be written as or right after `entry`.
    fn ask(&mut self, entry: u64, table: TableId, runs: Vec<DigestRun>, question: Question) -> ControlEvent {
        let answered_through = self.unanswered.front().map_or(entry, |oldest| oldest.entry) - 1;
        self.unanswered.push_back(SentDigests { entry, table, question });
        ControlEvent::Digests(Digests { table, audience: self.summary.destination.clone(), answered_through, runs })
    }
}
