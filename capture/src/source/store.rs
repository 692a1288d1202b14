//! The outbox as one pass sees it: what is committed, and what the pass has written since.

use redoferry_common::{Batch, Result};
use redoferry_queue::{Outbox, PassCommit, SegmentId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::whole_tables::WholeTables;

/// Past this, what a pass has written is staged on disk.
const UNSTAGED_BYTES_MAX: usize = 4 << 20;

/// A source sees only its own named state, and the segments into which it spills large transactions.
pub struct Store {
    pub(crate) outbox: Outbox,
    pub(crate) pass: PassCommit,
    unstaged_bytes: usize,
    pub(crate) whole_tables: WholeTables,
}

fn source_state(name: &str) -> String {
    format!("source/{name}")
}

impl Store {
    pub fn new(outbox: Outbox) -> Self {
        Self { outbox, pass: PassCommit::default(), unstaged_bytes: 0, whole_tables: WholeTables::default() }
    }

    /// Goes back to the last commit.
    pub fn discard(&mut self) -> Result<()> {
        (self.pass, self.unstaged_bytes) = (PassCommit::default(), 0);
        self.whole_tables.discard();
        self.pass.last_segment = self.outbox.discard_staged()?;
        Ok(())
    }

    /// Only capture calls this, never a source.
    pub fn commit(&mut self) -> Result<()> {
        self.outbox.commit_pass(&self.pass)?;
        self.whole_tables.commit();
        let last_segment = std::mem::take(&mut self.pass).last_segment;
        (self.pass.last_segment, self.unstaged_bytes) = (last_segment, 0);
        Ok(())
    }

    /// A piece of the source's state, as of the last commit.
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.outbox.state(&source_state(name))
    }

    /// Every piece of the source's state whose name starts with `prefix`, in name order.
    pub fn states<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        self.outbox.states(&source_state(prefix))
    }

    pub fn save(&mut self, name: &str, state: &impl Serialize) {
        self.pass.save(source_state(name), state);
    }

    pub fn forget(&mut self, name: &str) {
        self.pass.forget(source_state(name));
    }

    /// Commits one piece of state by itself, for a fact that must outlast a pass that fails.
    pub fn save_at_once(&self, name: &str, state: &impl Serialize) -> Result<()> {
        self.commit_state(&source_state(name), state)
    }

    pub(crate) fn commit_state(&self, name: &str, state: &impl Serialize) -> Result<()> {
        let mut pass = PassCommit::default();
        pass.save(name, state);
        self.outbox.commit_pass(&pass)
    }

    pub fn add_segment(&mut self, content: Vec<u8>) -> Result<SegmentId> {
        self.pass.last_segment += 1;
        let (id, bytes) = (self.pass.last_segment, content.len());
        self.pass.segments.push((id, content));
        self.stage_if_full(bytes).map(|()| id)
    }

    /// Reads a segment for the last time. The commit removes it.
    pub fn take_segment(&mut self, id: SegmentId) -> Result<Vec<u8>> {
        if let Ok(index) = self.pass.segments.binary_search_by_key(&id, |(id, _)| *id) {
            return Ok(self.pass.segments.remove(index).1);
        }
        self.pass.spent_segments.push(id);
        self.outbox.segment(id)
    }

    pub fn drop_segments(&mut self, ids: impl IntoIterator<Item = SegmentId>) {
        self.pass.spent_segments.extend(ids);
    }

    pub(crate) fn add_batch(&mut self, stream: i64, batch: Batch) -> Result<()> {
        let bytes = batch.payload().len();
        self.pass.batches.push((stream, batch));
        self.stage_if_full(bytes)
    }

    fn stage_if_full(&mut self, added_bytes: usize) -> Result<()> {
        self.unstaged_bytes += added_bytes;
        if self.unstaged_bytes > UNSTAGED_BYTES_MAX {
            self.outbox.stage(&mut self.pass)?;
            self.unstaged_bytes = 0;
        }
        Ok(())
    }
}
