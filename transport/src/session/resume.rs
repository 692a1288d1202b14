//! Resumes a batch that an earlier session started.
//!
//! The receiver sends a hash of the bytes that it kept. The sender skips them only if its payload starts with them.

use redoferry_common::{Result, StreamName, StreamPosition};
use redoferry_queue::Partial;

use super::SessionStore;
use super::frame::{PartialBatch, protocol_error};

/// Fewer bytes than this are cheaper to send again than to announce and save.
pub(super) const WORTH_KEEPING_BYTES: usize = 2 << 10;

/// Which partly received batches to write to the inbox.
#[derive(Clone, Copy, PartialEq)]
pub enum KeepPartials {
    /// Those that were already arriving at the last call. A batch that arrives faster is not worth writing twice.
    Slow,
    /// All of them, because the session is ending.
    All,
}

/// The payload that is arriving, and how much of it the inbox has.
#[derive(Default)]
pub(super) struct IncomingBatch {
    /// Its `last` is 0 unless the sender has announced the batch.
    partial: Partial,
    kept_bytes: usize,
    /// Whether this batch was already arriving at the last call of [`Self::keep`].
    was_seen: bool,
    /// The part that an earlier session saved. It is kept until this session's first batch starts.
    saved: Option<Partial>,
    has_loaded_saved: bool,
    must_drop: bool,
}

impl IncomingBatch {
    pub(super) fn len(&self) -> usize {
        self.partial.bytes.len()
    }

    /// Loads the saved part and describes it for the sender. Later calls return `None`.
    pub(super) fn load_saved(&mut self, store: &impl SessionStore, name: &StreamName) -> Result<Option<PartialBatch>> {
        if self.has_loaded_saved {
            return Ok(None);
        }
        (self.saved, self.has_loaded_saved) = (store.partial(name)?, true);
        Ok(self.saved.as_ref().map(|saved| PartialBatch::of(saved.after, saved.last, &saved.bytes)))
    }

    pub(super) fn announce(&mut self, after: StreamPosition, last: u64, skipped_bytes: u64) -> Result<()> {
        if last <= after.entry || last >= i64::MAX as u64 {
            return Err(protocol_error("a batch's numbers are out of range"));
        }
        let fits =
            |saved: &mut Partial| (saved.after, saved.last, saved.bytes.len() as u64) == (after, last, skipped_bytes);
        self.partial = match self.saved.take_if(fits) {
            Some(saved) => saved,
            None if skipped_bytes == 0 => Partial { after, last, bytes: Vec::new() },
            None => return Err(protocol_error("a resumed batch skips bytes that this node does not have")),
        };
        self.kept_bytes = self.len();
        Ok(())
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.must_drop |= self.saved.take().is_some();
        self.partial.bytes.extend_from_slice(bytes);
    }

    /// Returns the whole payload. The inbox drops the saved part when it stores the batch.
    pub(super) fn finish(&mut self) -> Vec<u8> {
        (self.kept_bytes, self.was_seen) = (0, false);
        let mut payload = std::mem::take(&mut self.partial).bytes;
        payload.shrink_to_fit();
        payload
    }

    /// Drops the saved part, because the payload turned out to be unreadable.
    pub(super) fn discard(&mut self) {
        self.must_drop = true;
    }

    pub(super) fn keep(&mut self, store: &impl SessionStore, name: &StreamName, which: KeepPartials) -> Result<()> {
        if self.must_drop {
            store.drop_partial(name)?;
            self.must_drop = false;
        }
        let is_announced = self.partial.last > 0;
        let has_lingered = std::mem::replace(&mut self.was_seen, is_announced) || which == KeepPartials::All;
        if is_announced && has_lingered && self.len() - self.kept_bytes >= WORTH_KEEPING_BYTES {
            store.keep_partial(name, &self.partial, self.kept_bytes)?;
            self.kept_bytes = self.len();
        }
        Ok(())
    }
}
