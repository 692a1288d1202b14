//! One transaction's records: a stack whose top is in memory, and whose older segments are in the outbox.

use redoferry_common::codec::frame;
use redoferry_common::{Commit, Result, TableId, Xid};
use redoferry_queue::SegmentId;
use serde::{Deserialize, Serialize};

use super::lobs::LobState;
use super::marks::Marks;
use super::{Record, Serial, Slot};
use crate::tables::{DdlRow, Effect};
use redoferry_capture::source::Store;

const SEGMENT_BYTES: usize = 1 << 20;
/// A top no larger than this is saved with the transaction, so that a slow one doesn't leave a segment each cycle.
const KEPT_BYTES_MAX: usize = 4 << 10;

/// Stands for apply's checkpoint table among the tables that a transaction has changed.
const CHECKPOINT: TableId = TableId(u32::MAX);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub commit: Commit,
    pub is_rolled_back: bool,
    pub(super) order: (u64, u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OpenTransaction {
    pub serial: Serial,
    pub xid: Xid,
    pub(super) slot: Slot,
    /// `None` if its START was never read.
    pub start_scn: Option<u64>,
    pub(super) ending: Option<Ending>,
    pub(super) displaced_at_scn: Option<u64>,
    segments: Vec<SegmentId>,
    pub(super) top: Vec<Record>,
    pub(super) top_bytes: usize,
    /// Every table that it has changed, even if that was undone.
    pub tables: Vec<TableId>,
    /// Tables with an undo row that matched nothing. Looking further for theirs would be wasted.
    pub(super) unmatched_tables: Vec<TableId>,
    /// Whether some row's WHERE lacks its key, so that release must follow rows by ROWID.
    pub needs_rowids: bool,
    /// The runs of LOB writes that replace the whole value.
    pub whole_runs: Vec<u32>,
    pub(super) lobs: LobState,
    pub(super) ddl: Vec<DdlRow>,
    pub effects: Vec<Effect>,
    #[serde(default)]
    pub(super) marks: Marks,
}

impl OpenTransaction {
    pub(super) fn new(serial: Serial, slot: Slot, xid: Xid, start_scn: Option<u64>) -> Self {
        Self {
            serial,
            xid,
            slot,
            start_scn,
            ending: None,
            displaced_at_scn: None,
            segments: Vec::new(),
            top: Vec::new(),
            top_bytes: 0,
            tables: Vec::new(),
            unmatched_tables: Vec::new(),
            needs_rowids: false,
            whole_runs: Vec::new(),
            lobs: LobState::default(),
            ddl: Vec::new(),
            effects: Vec::new(),
            marks: Marks::default(),
        }
    }

    pub(super) fn mark_as_applied(&mut self) {
        if !self.is_applied() {
            self.tables.push(CHECKPOINT);
        }
    }

    /// Whether apply wrote it, replaying another database's transactions.
    pub(crate) fn is_applied(&self) -> bool {
        self.tables.contains(&CHECKPOINT)
    }

    pub(crate) fn has_records(&self) -> bool {
        !self.top.is_empty() || !self.segments.is_empty()
    }

    /// The SCN of a LOB statement that may have further rows.
    pub(crate) fn unfinished_statement_scn(&self) -> Option<u64> {
        self.lobs.statement_scn().filter(|_| self.ending.is_none())
    }

    pub(super) fn push(&mut self, record: Record) {
        if !self.tables.contains(&record.table) {
            self.tables.push(record.table);
        }
        self.top_bytes += record.weight();
        self.top.push(record);
    }

    /// Keeps the newest record in memory, since the next row may add to it.
    pub(super) fn spill_if_full(&mut self, store: &mut Store) -> Result<()> {
        if self.top_bytes < SEGMENT_BYTES || self.top.len() < 2 {
            return Ok(());
        }
        let newest = self.top.pop();
        self.spill(store)?;
        newest.into_iter().for_each(|record| self.push(record));
        Ok(())
    }

    pub(super) fn shrink_for_saving(&mut self, store: &mut Store) -> Result<()> {
        if self.top_bytes > KEPT_BYTES_MAX { self.spill(store) } else { Ok(()) }
    }

    fn spill(&mut self, store: &mut Store) -> Result<()> {
        if !self.top.is_empty() {
            self.segments.push(store.add_segment(frame::encode_tagged(&std::mem::take(&mut self.top)))?);
        }
        self.top_bytes = 0;
        Ok(())
    }

    /// Brings the newest segment back into memory, and returns how many records that put in front.
    pub(super) fn recall(&mut self, store: &mut Store) -> Result<usize> {
        let Some(id) = self.segments.pop() else { return Ok(0) };
        let records: Vec<Record> = frame::decode_tagged(&store.take_segment(id)?)?;
        let count = records.len();
        self.top_bytes += records.iter().map(Record::weight).sum::<usize>();
        self.top.splice(..0, records);
        Ok(count)
    }

    pub(crate) fn discard_records(&mut self, store: &mut Store) {
        store.drop_segments(self.segments.drain(..));
        (self.top, self.top_bytes) = (Vec::new(), 0);
    }

    /// Takes the records out, oldest first, a segment at a time.
    pub(crate) fn take_oldest(&mut self, store: &mut Store) -> Result<Option<Vec<Record>>> {
        if !self.segments.is_empty() {
            return frame::decode_tagged(&store.take_segment(self.segments.remove(0))?).map(Some);
        }
        Ok(Some(std::mem::take(&mut self.top)).filter(|records| !records.is_empty()))
    }
}
