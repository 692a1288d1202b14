//! Going on inside a batch that an earlier session began.
//!
//! The receiver says what it holds, with a hash. The sender skips those bytes only if its own payload starts with them.

use aws_lc_rs::digest::{SHA256, digest};
use redoferry_common::{Batch, Result, StreamName, StreamPosition};
use redoferry_queue::Partial;
use serde::{Deserialize, Serialize};

use super::Store;
use super::frame::violation;

/// Less than this is cheaper to send again than to announce and to write down.
pub(super) const WORTH_KEEPING_BYTES: usize = 2 << 10;

/// A receiver's word on its [`Partial`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub(super) after: StreamPosition,
    pub(super) last: u64,
    length: u64,
    hash: [u8; 32],
}

impl Held {
    fn of(after: StreamPosition, last: u64, bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self { after, last, length: bytes.len() as u64, hash }
    }

    /// How many of the payload's first bytes need no sending.
    pub(super) fn share_of(&self, batch: &Batch) -> usize {
        let start = usize::try_from(self.length).ok().and_then(|length| batch.payload().get(..length));
        start.filter(|start| Self::of(batch.after, batch.end().entry, start) == *self).map_or(0, <[u8]>::len)
    }
}

/// The payload that is arriving, and how much of it the inbox has.
#[derive(Default)]
pub(super) struct Arriving {
    /// Its `last` is 0 unless the sender has announced the batch.
    partial: Partial,
    kept_bytes: usize,
    /// A batch that arrives between two looks is not worth writing twice.
    was_seen: bool,
    /// What an earlier session left, until this one's first batch.
    left: Option<Partial>,
    has_looked_for_left: bool,
    must_drop: bool,
}

impl Arriving {
    pub(super) fn len(&self) -> usize {
        self.partial.bytes.len()
    }

    /// What to tell the sender, once in a session.
    pub(super) fn recall(&mut self, store: &impl Store, name: &StreamName) -> Result<Option<Held>> {
        if self.has_looked_for_left {
            return Ok(None);
        }
        (self.left, self.has_looked_for_left) = (store.partial(name)?, true);
        Ok(self.left.as_ref().map(|left| Held::of(left.after, left.last, &left.bytes)))
    }

    pub(super) fn announce(&mut self, after: StreamPosition, last: u64, skipped_bytes: u64) -> Result<()> {
        if last <= after.entry || last >= i64::MAX as u64 {
            return Err(violation("a batch's numbers are out of range"));
        }
        let fits =
            |left: &mut Partial| (left.after, left.last, left.bytes.len() as u64) == (after, last, skipped_bytes);
        self.partial = match self.left.take_if(fits) {
            Some(left) => left,
            None if skipped_bytes == 0 => Partial { after, last, bytes: Vec::new() },
            None => return Err(violation("a batch goes on from bytes that are not here")),
        };
        self.kept_bytes = self.len();
        Ok(())
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) {
        self.must_drop |= self.left.take().is_some();
        self.partial.bytes.extend_from_slice(bytes);
    }

    /// The inbox drops its pieces when it stores the batch.
    pub(super) fn finish(&mut self) -> Vec<u8> {
        (self.kept_bytes, self.was_seen) = (0, false);
        let mut payload = std::mem::take(&mut self.partial).bytes;
        payload.shrink_to_fit();
        payload
    }

    /// The payload proved unreadable, so nothing of it may be built on.
    pub(super) fn disown(&mut self) {
        self.must_drop = true;
    }

    pub(super) fn keep(&mut self, store: &impl Store, name: &StreamName, is_last_chance: bool) -> Result<()> {
        if self.must_drop {
            store.drop_partial(name)?;
            self.must_drop = false;
        }
        let is_announced = self.partial.last > 0;
        let has_lingered = std::mem::replace(&mut self.was_seen, is_announced) || is_last_chance;
        if is_announced && has_lingered && self.len() - self.kept_bytes >= WORTH_KEEPING_BYTES {
            store.keep_partial(name, &self.partial, self.kept_bytes)?;
            self.kept_bytes = self.len();
        }
        Ok(())
    }
}
