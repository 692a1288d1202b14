//! Comparing one destination with the source, and repairing what differs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use redoferry_common::{
    ApplyReport, ChunkPurpose, ControlEvent, DigestResult, DigestRun, Digests, KeyRange, Result, TableId, TableName,
    TableSchema, unix_millis, unix_seconds,
};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::narrowing::{Part, Reading, merged};
use super::pace::Pace;
use super::{Receipts, Snapshot};
use crate::release::View;
use crate::requests::{Difference, Verification};

/// Keeps the destination's scan for one entry short.
const ROWS_PER_ENTRY_MAX: u64 = 256 << 10;
const ATTEMPTS_MAX: u8 = 3;

/// A range that differs, and its place in the summary's list.
#[derive(Serialize, Deserialize)]
struct Fault {
    range: KeyRange,
    listed_at: usize,
}

#[derive(Serialize, Deserialize)]
enum Task {
    Compare { ranges: VecDeque<KeyRange>, reading: Reading },
    Repair { unsent: VecDeque<KeyRange>, faults: Vec<Fault>, attempt: u8 },
    Confirm { faults: Vec<Fault>, attempt: u8 },
}

impl Task {
    fn repair(faults: Vec<Fault>, attempt: u8) -> Self {
        Self::Repair { unsent: faults.iter().map(|fault| fault.range.clone()).collect(), faults, attempt }
    }
}

/// What the parts of an entry of digests stand for.
#[derive(Serialize, Deserialize)]
enum Question {
    Compared { parts: Vec<Part>, reading: Reading },
    Repaired { faults: Vec<Fault>, attempt: u8 },
}

#[derive(Serialize, Deserialize)]
struct Asked {
    entry: u64,
    table: TableId,
    question: Question,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Verifier {
    summary: Verification,
    names: BTreeMap<TableId, String>,
    is_estimated: bool,
    /// What follows from an answer goes in front, which keeps this short.
    tasks: VecDeque<(TableId, Task)>,
    unanswered: VecDeque<Asked>,
    pace: Pace,
}

impl Verifier {
    pub(super) fn new(request: u64, destination: &str, tables: &[(TableId, TableName)], repair: bool) -> Self {
        let whole = || Task::Compare { ranges: [KeyRange::default()].into(), reading: Reading::FIRST };
        Self {
            summary: Verification { request, destination: destination.to_owned(), repair, ..Verification::default() },
            names: tables.iter().map(|(table, name)| (*table, name.to_string())).collect(),
            tasks: tables.iter().map(|(table, _)| (*table, whole())).collect(),
            ..Self::default()
        }
    }

    pub(super) fn summary(&self) -> &Verification {
        &self.summary
    }

    pub(super) fn cancel(&mut self) {
        if !self.summary.is_finished {
            self.summary.was_cancelled = true;
            self.finish();
        }
    }

    /// Gives up what remains to be done, and the differences that the load will remove.
    pub(super) fn make_way_for_load(&mut self, tables: &[(TableId, TableSchema)]) {
        self.cancel();
        let names = BTreeSet::from_iter(tables.iter().map(|(_, schema)| schema.name.to_string()));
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
    pub(super) fn pass_over(&mut self, table: TableId, reason: &str) {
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
                let is_as_late = |asked: &Asked| matches!(asked.question, Question::Repaired { attempt: its, .. } if its >= *attempt);
                self.pace.has_room(applied_entry) && (*attempt == 1 || self.unanswered.iter().all(is_as_late))
            }
            Some(_) => self.unanswered.len() < ApplyReport::FINDINGS_MAX,
        }
    }

    pub(super) fn advance(&mut self, delivery: &Delivery, receipts: &Receipts, snapshot: &mut Snapshot) -> Result<()> {
        let (views, applied_entry) = (snapshot.views, receipts.answered_entry(delivery));
        self.summary.is_unanswered |= receipts.routing.one_way.contains(&delivery.destination);
        for table in self.names.keys().copied().collect::<Vec<_>>() {
            match views.get(&table) {
                None => self.pass_over(table, "it isn't live yet; run `redoferry verify` again later"),
                Some(view) if !view.operations.mirrors() => {
                    self.pass_over(table, "its `operations` leave out insert, update or delete");
                }
                Some(view) if !self.is_estimated => self.summary.rows_estimated += snapshot.estimate_rows(view)?,
                Some(_) => {}
            }
        }
        self.is_estimated = true;
        while let Some(asked) = self.unanswered.front().filter(|asked| asked.entry <= applied_entry) {
            let finding = delivery.receipt.report.findings.iter().find(|finding| finding.entry == asked.entry);
            if let Some(obstacle) = finding.and_then(|finding| finding.obstacle.as_ref()) {
                self.pass_over(asked.table, obstacle);
            } else if let Some(asked) = self.unanswered.pop_front() {
                self.take_answer(&views[&asked.table], asked.question, finding);
            }
        }
        if self.may_send(applied_entry)
            && let Some((table, task)) = self.tasks.pop_front()
        {
            let budget = self.pace.next_weight(applied_entry, receipts.now_unix_millis);
            let rest = self.send(&views[&table], task, budget, snapshot)?;
            rest.into_iter().for_each(|task| self.tasks.push_front((table, task)));
        }
        if self.tasks.is_empty() && self.unanswered.is_empty() {
            self.summary.rows_estimated = self.summary.rows_compared;
            self.finish();
        }
        Ok(())
    }

    fn take_answer(&mut self, view: &View, question: Question, finding: Option<&DigestResult>) {
        let differs = |part: usize| finding.is_some_and(|it| it.differing.iter().any(|at| usize::from(*at) == part));
        match question {
            Question::Compared { parts, reading } => {
                if reading.is_first {
                    self.summary.rows_compared += parts.iter().map(|part| part.rows).sum::<u64>();
                    self.summary.rows_estimated = self.summary.rows_estimated.max(self.summary.rows_compared);
                }
                let differing: Vec<_> = (0..).zip(parts).filter(|(at, _)| differs(*at)).map(|(_, part)| part).collect();
                if differing.is_empty() {
                    return;
                }
                if let Some(reading) = reading.next(&differing, view.schema.is_ranged()) {
                    let ranges = merged(differing).into_iter().map(|part| part.range).collect();
                    return self.tasks.push_front((view.table, Task::Compare { ranges, reading }));
                }
                let faults = merged(differing).into_iter().map(|part| self.record(view, part)).collect();
                if self.summary.repair {
                    self.tasks.push_front((view.table, Task::repair(faults, 1)));
                }
            }
            Question::Repaired { faults, attempt } => {
                let mut failed = Vec::new();
                for (at, fault) in faults.into_iter().enumerate() {
                    if differs(at) {
                        failed.push(fault);
                        continue;
                    }
                    self.summary.unrepaired_count -= 1;
                    if let Some(listed) = self.summary.differing.get_mut(fault.listed_at) {
                        listed.is_repaired = true;
                    }
                }
                if !failed.is_empty() && attempt < ATTEMPTS_MAX {
                    self.tasks.push_back((view.table, Task::repair(failed, attempt + 1)));
                }
            }
        }
    }

    fn record(&mut self, view: &View, part: Part) -> Fault {
        let summary = &mut self.summary;
        let listed_at = summary.differing.len();
        if listed_at < Verification::LISTED_MAX {
            let (table, range) = (view.schema.name.to_string(), part.range.describe(&view.schema));
            summary.differing.push(Difference { table, range, source_rows: part.rows, is_repaired: false });
        }
        summary.differing_count += 1;
        summary.unrepaired_count += 1;
        Fault { range: part.range, listed_at }
    }

    /// Writes one entry of digests or one burst of rows, and returns what is to follow at once.
    fn send(&mut self, view: &View, task: Task, budget: usize, snapshot: &mut Snapshot) -> Result<Option<Task>> {
        match task {
            Task::Compare { mut ranges, reading } => {
                let parts_max = Digests::PARTS_MAX.min((ROWS_PER_ENTRY_MAX / reading.rows_per_part) as usize);
                let (mut runs, mut parts) = (Vec::new(), Vec::new());
                while parts.len() < parts_max {
                    let Some(range) = ranges.pop_front() else { break };
                    let (run, rest) =
                        snapshot.digest(view, &range, Some(reading.rows_per_part), parts_max - parts.len())?;
                    parts
                        .extend((0..).zip(&run.parts).map(|(at, it)| Part { range: run.range_of(at), rows: it.count }));
                    runs.push(run);
                    rest.into_iter().for_each(|rest| ranges.push_front(rest));
                }
                self.ask(view.table, runs, Question::Compared { parts, reading }, snapshot)?;
                Ok((!ranges.is_empty()).then_some(Task::Compare { ranges, reading }))
            }
            Task::Repair { mut unsent, faults, attempt } => {
                let (audience, may_cut) = (Some(self.summary.destination.as_str()), !snapshot.references_itself(view)?);
                let mut weight = 0;
                while weight < budget {
                    let Some(range) = unsent.pop_front() else { break };
                    let weight_max = may_cut.then_some(budget - weight);
                    let sent = snapshot.send_chunk(view, &range, ChunkPurpose::Repair, audience, weight_max)?;
                    weight += sent.weight;
                    sent.rest.into_iter().for_each(|rest| unsent.push_front(rest));
                }
                self.pace.note_burst(snapshot.writer.newest_entry(), weight, unix_millis());
                Ok(Some(match unsent.is_empty() {
                    true => Task::Confirm { faults, attempt },
                    false => Task::Repair { unsent, faults, attempt },
                }))
            }
            Task::Confirm { faults, attempt } => {
                let runs = faults.iter().map(|fault| Ok(snapshot.digest(view, &fault.range, None, 1)?.0));
                let runs = runs.collect::<Result<_>>()?;
                self.ask(view.table, runs, Question::Repaired { faults, attempt }, snapshot).map(|()| None)
            }
        }
    }

    fn ask(&mut self, table: TableId, runs: Vec<DigestRun>, question: Question, snapshot: &mut Snapshot) -> Result<()> {
        let entry = snapshot.writer.newest_entry() + 1;
        let answered_through = self.unanswered.front().map_or(entry, |oldest| oldest.entry) - 1;
        self.unanswered.push_back(Asked { entry, table, question });
        let digests = Digests { table, audience: self.summary.destination.clone(), answered_through, runs };
        snapshot.writer.add(ControlEvent::Digests(digests).into(), snapshot.store)
    }
}
