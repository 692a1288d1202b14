//! Noticing rows that come twice or late.

use std::cell::RefCell;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::Store;
use redoferry_common::{Error, Result, Xid};
use serde::{Deserialize, Serialize};

use super::ANEW_FIX;
use super::reader::mix;
use crate::row::{RedoRow, code};

const STATE: &str = "export order";
const SEGMENT_STATE_PREFIX: &str = "export undo segment/";
/// An undo segment has up to 48 slots, and a busy database some thousands of segments.
const SLOTS_MAX: usize = 1_000_000;
const LATEST_ROWS_MAX: usize = 1024;

/// The container, and the undo segment's number.
type SegmentId = (u32, u16);
/// By slot, the sequence number and the SCN of its last START.
type Starts = BTreeMap<u16, (u32, u64)>;

#[derive(Default, Serialize, Deserialize)]
struct Latest {
    scn: u64,
    /// Digests of the rows at that SCN. If there are too many, those of the first and the last.
    rows: Vec<u64>,
    /// Where the captured changes come from, or 0 if the export doesn't say.
    container: u32,
}

#[derive(Default)]
pub(super) struct Order {
    latest: Latest,
    segments: HashMap<SegmentId, Starts>,
    slots: usize,
    unsaved: RefCell<HashSet<SegmentId>>,
}

/// The same for a row however it was written, and wherever it stands.
pub(super) fn digest_of(row: &RedoRow) -> u64 {
    let Xid { segment, slot, sequence } = row.xid;
    let xid = u64::from(segment) << 48 | u64::from(slot) << 32 | u64::from(sequence);
    let rowid = row.rowid.as_bytes().last_chunk().map_or(0, |tail| u64::from_le_bytes(*tail));
    mix(mix(mix(mix(row.scn, xid), row.code.into()), rowid), crc32fast::hash(&row.sql).into())
}

impl Order {
    /// `None` if version 1 saved the position, or nobody.
    pub(super) fn load(store: &Store) -> Result<Option<Self>> {
        let Some(latest) = store.state(STATE)? else { return Ok(None) };
        let segments = HashMap::from_iter(store.states::<(SegmentId, Starts)>(SEGMENT_STATE_PREFIX)?);
        let slots = segments.values().map(BTreeMap::len).sum();
        Ok(Some(Self { latest, segments, slots, ..Self::default() }))
    }

    pub(super) fn behind(scn: u64) -> Self {
        Self { latest: Latest { scn, ..Latest::default() }, ..Self::default() }
    }

    pub(super) fn save(&self, store: &mut Store) {
        store.save(STATE, &self.latest);
        for id @ (container, segment) in self.unsaved.take() {
            store.save(&format!("{SEGMENT_STATE_PREFIX}{container}/{segment}"), &(id, &self.segments[&id]));
        }
    }

    /// The highest so far.
    pub(super) fn scn(&self) -> u64 {
        self.latest.scn
    }

    /// A new file must begin behind all that has been read.
    pub(super) fn check_first_row(&self, row: &RedoRow, digest: u64) -> Result<()> {
        let Latest { scn, rows, .. } = &self.latest;
        if row.scn > *scn || row.scn == *scn && !rows.contains(&digest) {
            return Ok(());
        }
        Err(self.late_or_repeated(format!("this file begins at SCN {}", row.scn)))
    }

    /// Takes note of a row. An undo slot's transactions start one after another, so a START that doesn't is not new.
    pub(super) fn admit(&mut self, row: &RedoRow, digest: u64) -> Result<()> {
        if row.code == code::START && row.xid != Xid::default() {
            let (id, start) = ((row.container, row.xid.segment), (row.xid.sequence, row.scn));
            match self.segments.entry(id).or_default().insert(row.xid.slot, start) {
                Some(last) if last == start || last.1 > row.scn => {
                    return Err(self.late_or_repeated(format!("transaction {} starts at SCN {}", row.xid, row.scn)));
                }
                Some(_) => {}
                None if self.slots >= SLOTS_MAX => {
                    return Err(Error::failed(format!("the XIDs name more than {SLOTS_MAX} undo slots"))
                        .fix("export XID as Oracle gives it, with RAWTOHEX(XID)"));
                }
                None => self.slots += 1,
            }
            self.unsaved.get_mut().insert(id);
        }
        let Latest { scn, rows, .. } = &mut self.latest;
        if row.scn > *scn {
            *scn = row.scn;
            rows.clear();
        } else if rows.len() >= LATEST_ROWS_MAX {
            rows.drain(1..LATEST_ROWS_MAX / 2);
        }
        rows.extend((row.scn == *scn).then_some(digest));
        Ok(())
    }

    /// Pluggable databases may have tables of the same names, whose rows must not be mixed.
    pub(super) fn check_container(&mut self, row: &RedoRow) -> Result<()> {
        match (self.latest.container, row.container) {
            (0, container) => self.latest.container = container,
            (known, other) if other != known && other != 0 => {
                return Err(Error::failed(format!("this change is of container {other}, and earlier ones of {known}"))
                    .fix("export one pluggable database, by a condition on SRC_CON_ID"));
            }
            _ => {}
        }
        Ok(())
    }

    fn late_or_repeated(&self, what: String) -> Error {
        let scn = self.latest.scn;
        Error::failed(format!("{what}, but the export has been read up to SCN {scn}: its rows come twice, or late"))
            .fix(format!(
                "if they were read before, take them out, or export from SCN {} instead; if they are new, {ANEW_FIX}",
                scn.saturating_add(1)
            ))
    }
}
