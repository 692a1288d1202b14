//! Comparing one destination with the source, and repairing what differs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use redoferry_common::{
    ApplyReport, ChunkPurpose, ControlEvent, DigestResult, DigestRun, Digests, KeyRange, Result, TableId, TableName,
    unix_millis, unix_seconds,
};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::bisect::{Granularity, RangeCount, merged};
use super::pace::Pace;
use super::{SnapshotSender, Subscribers, TableState};
use crate::reports::{Difference, Verification};
use crate::source::TableView;

/// Keeps the destination's scan for one entry short.
const ROWS_PER_ENTRY_MAX: u64 = 256 << 10;
const ATTEMPTS_MAX: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Compare,
    /// Also sends the ranges that differ.
    Repair,
}

/// A range that differs, and its place in the summary's list.
#[derive(Serialize, Deserialize)]
struct BadRange {
    range: KeyRange,
    listed_at: usize,
}

#[derive(Serialize, Deserialize)]
enum Task {
    Compare { ranges: VecDeque<KeyRange>, granularity: Granularity },
    Repair { unsent: VecDeque<KeyRange>, bad_ranges: Vec<BadRange>, attempt: u8 },
    Confirm { bad_ranges: Vec<BadRange>, attempt: u8 },
}

impl Task {
    fn repair(bad_ranges: Vec<BadRange>, attempt: u8) -> Self {
        let unsent = bad_ranges.iter().map(|bad_range| bad_range.range.clone()).collect();
        Self::Repair { unsent, bad_ranges, attempt }
    }
}

/// What the parts of an entry of digests stand for.
#[derive(Serialize, Deserialize)]
enum Question {
    Compared { parts: Vec<RangeCount>, granularity: Granularity },
    Repaired { bad_ranges: Vec<BadRange>, attempt: u8 },
}

#[derive(Serialize, Deserialize)]
struct SentDigests {
    entry: u64,
    table: TableId,
    question: Question,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verifier {
    pub summary: Verification,
    names: BTreeMap<TableId, String>,
    is_estimated: bool,
    /// A task that follows from an answer goes in front, which keeps the list short.
    tasks: VecDeque<(TableId, Task)>,
    unanswered: VecDeque<SentDigests>,
    pace: Pace,
}

impl Verifier {
    pub(super) fn new(request: u64, destination: &str, tables: &[(TableId, TableName)], mode: Mode) -> Self {
        let repair = mode == Mode::Repair;
        let whole = || Task::Compare { ranges: [KeyRange::default()].into(), granularity: Granularity::FIRST };
        Self {
            summary: Verification { request, destination: destination.to_owned(), repair, ..Verification::default() },
            names: tables.iter().map(|(table, name)| (*table, name.to_string())).collect(),
            tasks: tables.iter().map(|(table, _)| (*table, whole())).collect(),
            ..Self::default()
        }
    }

    /// `None` once nothing remains to be done for the table.
    pub(super) fn state_of(&self, table: TableId) -> Option<TableState> {
        let tasks = self.tasks.iter().filter(|(id, _)| *id == table).map(|(_, it)| !matches!(it, Task::Compare { .. }));
        let asked = self.unanswered.iter().filter(|it| it.table == table);
        let is_repairing = tasks.chain(asked.map(|it| matches!(it.question, Question::Repaired { .. }))).max()?;
        Some(if is_repairing { TableState::Repairing } else { TableState::Comparing })
    }

    /// Whether a digest of the table that was read too early has been, or may yet be, taken for a difference.
    pub(super) fn may_misjudge(&self, table: TableId) -> bool {
        self.state_of(table).is_some() || self.summary.unrepaired_count > 0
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
        let before = self.tasks.len() + self.unanswered.len();
        self.tasks.retain(|(id, _)| *id != table);
        self.unanswered.retain(|asked| asked.table != table);
        if self.tasks.len() + self.unanswered.len() < before {
            self.summary.not_compared.extend(self.names.get(&table).map(|name| (name.clone(), reason.to_owned())));
        }
    }

    pub(super) fn is_due(&self, applied_entry: u64) -> bool {
        let has_answer = self.unanswered.front().map_or(self.tasks.is_empty(), |asked| asked.entry <= applied_entry);
        !self.summary.is_finished && (has_answer || self.may_send(applied_entry))
    }

    fn may_send(&self, applied_entry: u64) -> bool {
        match self.tasks.front() {
            None => false,
            // A repair that failed may need another table's repair first, so it waits for all that came before.
            Some((_, Task::Repair { attempt, .. })) => {
                let is_as_late = |asked: &SentDigests| matches!(asked.question, Question::Repaired { attempt: its, .. } if its >= *attempt);
                self.pace.has_room(applied_entry) && (*attempt == 1 || self.unanswered.iter().all(is_as_late))
            }
            Some(_) => self.unanswered.len() < ApplyReport::FINDINGS_MAX,
        }
    }

    pub(super) fn advance(
        &mut self,
        delivery: &Delivery,
        subscribers: &Subscribers,
        sender: &mut SnapshotSender,
    ) -> Result<()> {
        let (views, applied_entry) = (sender.views, subscribers.answered_entry(delivery));
        self.summary.is_unanswered |= subscribers.routing.is_one_way(&delivery.destination);
        for table in self.names.keys().copied().collect::<Vec<_>>() {
            match views.get(&table) {
                None => self.skip_table(table, "it isn't live yet; run `redoferry verify` again later"),
                Some(view) if !view.operations.mirrors() => {
                    self.skip_table(table, "its `operations` leave out insert, update or delete");
                }
                Some(view) if !self.is_estimated => self.summary.rows_estimated += sender.reader.estimate_rows(view)?,
                Some(_) => {}
            }
        }
        self.is_estimated = true;
        while let Some(asked) = self.unanswered.front().filter(|asked| asked.entry <= applied_entry) {
            let finding = delivery.receipt.report.findings.iter().find(|finding| finding.entry == asked.entry);
            if let Some(obstacle) = finding.and_then(|finding| finding.obstacle.as_ref()) {
                self.skip_table(asked.table, obstacle);
            } else if let Some(asked) = self.unanswered.pop_front() {
                self.take_answer(&views[&asked.table], asked.question, finding);
            }
        }
        if self.may_send(applied_entry)
            && let Some((table, task)) = self.tasks.pop_front()
        {
            let budget = self.pace.next_weight(applied_entry, subscribers.now_unix_millis);
            self.send(&views[&table], task, budget, sender)?;
        }
        if self.tasks.is_empty() && self.unanswered.is_empty() {
            self.summary.rows_estimated = self.summary.rows_compared;
            self.finish();
        }
        Ok(())
    }

    fn take_answer(&mut self, view: &TableView, question: Question, finding: Option<&DigestResult>) {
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
                if self.summary.repair {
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
    fn send(&mut self, view: &TableView, task: Task, budget: usize, sender: &mut SnapshotSender) -> Result<()> {
        match task {
            Task::Compare { mut ranges, granularity } => {
                let parts_max = Digests::PARTS_MAX.min((ROWS_PER_ENTRY_MAX / granularity.rows_per_part) as usize);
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
                let question = Question::Compared { parts, granularity };
                sender.write(self.ask(sender.writer.next_entry(), view.table, runs, question))
            }
            Task::Repair { mut unsent, bad_ranges, attempt } => {
                let (audience, may_cut) = (Some(self.summary.destination.as_str()), !sender.references_itself(view)?);
                let mut weight = 0;
                while weight < budget {
                    let Some(range) = unsent.pop_front() else { break };
                    let weight_max = may_cut.then_some(budget - weight);
                    let sent = sender.send_chunk(view, &range, ChunkPurpose::Repair, audience, weight_max)?;
                    weight += sent.weight;
                    sent.rest.into_iter().for_each(|rest| unsent.push_front(rest));
                }
                self.pace.note_burst(sender.writer.newest_entry(), weight, unix_millis());
                let next = match unsent.is_empty() {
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

    /// Notes a question, and returns its digests, which must be written as `entry`.
    fn ask(&mut self, entry: u64, table: TableId, runs: Vec<DigestRun>, question: Question) -> ControlEvent {
        let answered_through = self.unanswered.front().map_or(entry, |oldest| oldest.entry) - 1;
        self.unanswered.push_back(SentDigests { entry, table, question });
        ControlEvent::Digests(Digests { table, audience: self.summary.destination.clone(), answered_through, runs })
    }
}
