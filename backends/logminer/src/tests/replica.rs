//! A destination in memory, for the table `T (ID, V)`: it applies chunks, compares digests and writes receipts.

use std::collections::BTreeMap;

use redoferry_common::{
    ApplyReport, Cell, ControlEvent, DataType, DigestResult, Digests, Entry, Key, Receipt, RowHasher, RowsDigest,
    StreamPosition, Value,
};
use redoferry_queue::Outbox;

pub(super) fn key(id: u64) -> Key {
    Key(vec![Value::parse(DataType::Number, &id.to_string()).unwrap()])
}

#[derive(Default)]
pub(super) struct Replica {
    pub rows: BTreeMap<Key, Value>,
    pub report: ApplyReport,
    pub bytes_received: usize,
    /// How many more chunks it passes over, as it would if they failed.
    pub chunks_to_fail: usize,
    /// The first of the entries that are applied together, until the last has come.
    unit_begun_at: Option<u64>,
}

impl Replica {
    /// Applies all that is in the outbox, and says whether there was anything.
    pub(super) fn catch_up(&mut self, outbox: &Outbox) -> bool {
        let (stream, before) = (outbox.stream("p").unwrap().unwrap(), self.report.applied);
        while let Some(batch) = outbox.batch_holding(stream.id, self.report.applied.entry + 1).unwrap() {
            assert_eq!(batch.after.entry, self.report.applied.entry);
            for (number, entry) in (batch.after.entry + 1..).zip(batch.decode().unwrap()) {
                let first = self.unit_begun_at.take().unwrap_or(number);
                self.unit_begun_at = entry.continues().then_some(first);
                self.apply(first, entry);
            }
            self.bytes_received += batch.payload().len();
            self.report.applied = batch.end();
        }
        self.confirm(outbox);
        self.report.applied != before
    }

    pub(super) fn confirm(&self, outbox: &Outbox) {
        let receipt = Receipt { stored: self.report.applied, report: self.report.clone(), ..Receipt::default() };
        outbox.record_receipt(outbox.stream("p").unwrap().unwrap().id, "b", &receipt).unwrap();
    }

    pub(super) fn jump_to(&mut self, applied: StreamPosition) {
        self.report = ApplyReport { applied, ..ApplyReport::default() };
    }

    fn apply(&mut self, number: u64, entry: Entry) {
        match entry {
            Entry::Chunk(_) if self.chunks_to_fail > 0 => self.chunks_to_fail -= 1,
            Entry::Chunk(chunk) => {
                self.rows.retain(|key, _| !chunk.range.contains(key));
                for change in chunk.changes {
                    let key = Key::of(&[0], &change.set);
                    assert!(chunk.range.contains(&key), "{key:?} lies outside {:?}", chunk.range);
                    self.rows.insert(key, Cell::find(&change.set, 1).unwrap().clone());
                }
            }
            Entry::ControlEvent(note) => match *note {
                ControlEvent::LoadBegins { .. } => self.rows.clear(),
                ControlEvent::Digests(digests) if !digests.runs.is_empty() => self.compare(number, &digests),
                _ => {}
            },
            Entry::Transaction(_) => {}
        }
    }

    fn compare(&mut self, entry: u64, digests: &Digests) {
        let mut matches = Vec::new();
        for run in &digests.runs {
            let mut parts = vec![RowsDigest::default(); run.parts.len()];
            for (key, value) in self.rows.iter().filter(|(key, _)| run.range.contains(key)) {
                parts[run.part_holding(key)].add_row(RowHasher::of([&key.0[0], value]));
            }
            matches.extend(parts.iter().zip(&run.parts).map(|(own, other)| own == other));
        }
        let differing: Vec<_> = (0..).zip(&matches).filter(|(_, is_same)| !**is_same).map(|(at, _)| at).collect();
        self.report.findings.retain(|finding| finding.entry > digests.answered_through);
        self.report.findings.extend((!differing.is_empty()).then_some(DigestResult {
            entry,
            differing,
            obstacle: None,
        }));
        assert!(matches.len() <= Digests::PARTS_MAX && self.report.findings.len() <= ApplyReport::FINDINGS_MAX);
    }
}
