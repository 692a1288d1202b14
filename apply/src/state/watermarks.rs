//! How far a table is loaded, and at which log position each chunk was read.
//!
//! A change is *covered* if its row is loaded already, and no chunk shows that row as it was after the change.
//! Only covered changes are applied.

use std::collections::{BTreeMap, VecDeque};

use redoferry_common::{Chunk, Error, Key, KeyRange, LogPosition, Result};
use serde::{Deserialize, Serialize};

use crate::target::ChangeTime;

/// A commit reaches the log seconds late at most, and far fewer chunks than this are read meanwhile.
const CHUNKS_MAX: usize = 256;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SnapshotWatermarks {
    load: Option<Load>,
    /// The position of a load's last chunk or of a repair, until the stream has brought every commit up to there.
    consistent_at: Option<LogPosition>,
    /// The ranges of the newest chunks, each with the position at which it was read.
    chunks: VecDeque<(KeyRange, LogPosition)>,
    newest_chunk_at: LogPosition,
    /// The newest position among the chunks that were dropped from `chunks`.
    forgotten_chunk_at: LogPosition,
    /// When the table was last emptied, or a load or mend of it began. Parked changes from earlier entries no longer apply.
    emptied_at_entry: u64,
    /// Rows that the source has and the target lacks. Counted, since two may share a key for a moment.
    wanted: BTreeMap<Key, u32>,
}

#[derive(Serialize, Deserialize)]
struct Load {
    id: u64,
    /// `None` until the first chunk.
    loaded_through: Option<Key>,
    #[serde(default)]
    into: LoadInto,
}

/// What the table had when its load began.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum LoadInto {
    #[default]
    Empty,
    /// The rows stay until the chunk of their range replaces them.
    OldRows,
}

impl SnapshotWatermarks {
    /// The usual case, which needs no look at a change's key.
    pub(crate) fn covers_all(&self, time: ChangeTime) -> bool {
        self.load.is_none() && !self.is_behind_a_chunk(time) && time.entry > self.emptied_at_entry
    }

    fn is_behind_a_chunk(&self, time: ChangeTime) -> bool {
        !self.chunks.is_empty() && time.log_position <= self.newest_chunk_at
    }

    pub(crate) fn covers(&self, key: &Key, time: ChangeTime) -> Result<bool> {
        let is_loaded =
            self.load.as_ref().is_none_or(|load| load.loaded_through.as_ref().is_some_and(|last| key <= last));
        let is_in_chunk =
            |(range, position): &(KeyRange, LogPosition)| time.log_position <= *position && range.contains(key);
        if !is_loaded || time.entry <= self.emptied_at_entry || self.chunks.iter().any(is_in_chunk) {
            return Ok(false);
        }
        if self.is_behind_a_chunk(time) && time.log_position <= self.forgotten_chunk_at {
            return Err(Error::needs_resync("this change is older than rows that were loaded or repaired since"));
        }
        Ok(true)
    }

    pub(crate) fn is_loading(&self) -> bool {
        self.load.is_some()
    }

    pub(crate) fn is_replacing(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.into == LoadInto::OldRows)
    }

    /// Whether a load under way takes the place of a repair of this range. A single row that the load has passed
    /// must be repaired, because the origin sends it only once.
    pub(crate) fn will_load(&self, range: &KeyRange) -> bool {
        self.load.as_ref().is_some_and(|load| !range.is_single || range.through > load.loaded_through)
    }

    pub(crate) fn awaits_load(&self, id: u64) -> bool {
        self.load.as_ref().is_some_and(|load| load.id == id)
    }

    pub(crate) fn awaits_load_up_to(&self, id: u64) -> bool {
        self.load.as_ref().is_some_and(|load| load.id <= id)
    }

    pub(crate) fn begin_load(&mut self, id: u64, entry: u64, into: LoadInto) {
        *self =
            Self { load: Some(Load { id, loaded_through: None, into }), emptied_at_entry: entry, ..Self::default() };
    }

    /// A chunk with no end to its range is the last.
    pub(crate) fn load_through(&mut self, Chunk { range, as_of: position, .. }: &Chunk) {
        self.consistent_at = range.through.is_none().then_some(*position);
        let unfinished = self.load.take().filter(|_| range.through.is_some());
        self.load = unfinished.map(|load| Load { loaded_through: range.through.clone(), ..load });
    }

    pub(crate) fn note_repair(&mut self, position: LogPosition) {
        self.consistent_at = self.consistent_at.max(Some(position));
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.load.is_none() && self.consistent_at.is_none()
    }

    pub(crate) fn is_consistent_at(&self, position: LogPosition) -> bool {
        self.consistent_at.is_some_and(|unsettled| unsettled <= position)
    }

    pub(crate) fn mark_consistent(&mut self) {
        self.consistent_at = None;
    }

    pub(crate) fn end_load(&mut self) {
        (self.load, self.consistent_at) = (None, None);
    }

    pub(crate) fn note_emptied(&mut self, entry: u64) {
        self.emptied_at_entry = entry;
        self.wanted.clear();
    }

    /// The stored keys mean nothing once the table has another key.
    pub(crate) fn forget_keys(&mut self) {
        self.wanted.clear();
        self.forgotten_chunk_at = self.newest_chunk_at;
        self.chunks.iter_mut().for_each(|(_, position)| *position = LogPosition::ZERO);
    }

    pub(crate) fn add_chunk(&mut self, Chunk { range, as_of: position, .. }: &Chunk) {
        self.wanted.retain(|key, _| !range.contains(key));
        self.newest_chunk_at = self.newest_chunk_at.max(*position);
        match self.chunks.back_mut().filter(|(last, last_position)| last_position == position && !last.is_single) {
            Some((last, _)) if last == range => {}
            Some((last, _)) if last.through.is_some() && last.through == range.after => {
                last.through.clone_from(&range.through);
            }
            _ => self.chunks.push_back((range.clone(), *position)),
        }
        if self.chunks.len() > CHUNKS_MAX
            && let Some((_, position)) = self.chunks.pop_front()
        {
            self.forgotten_chunk_at = self.forgotten_chunk_at.max(position);
        }
    }

    pub(crate) fn wanted(&self) -> impl ExactSizeIterator<Item = &Key> {
        self.wanted.keys()
    }

    pub(crate) fn is_wanted(&self, key: &Key) -> bool {
        self.wanted.contains_key(key)
    }

    pub(crate) fn want(&mut self, key: Key) {
        *self.wanted.entry(key).or_default() += 1;
    }

    pub(crate) fn forget_wanted(&mut self) {
        self.wanted.clear();
    }

    pub(crate) fn stop_wanting(&mut self, key: &Key) {
        match self.wanted.get_mut(key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.wanted.remove(key)),
        }
    }
}
