//! Detects rows of an export that come twice or late.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::Store;
use redoferry_common::{Error, Result, Xid};
use serde::{Deserialize, Serialize};

use super::open_file::mix;
use crate::row::{RedoRow, code};

/// The next step when published rows were wrong, or when other rows should have come before them.
pub(super) const START_AGAIN_FIX: &str =
    "start again with a corrected export, as docs/guides/exports.md#starting-again shows";
const STATE: &str = "export order";
const SEGMENT_STATE_PREFIX: &str = "export undo segment/";
/// The most undo slots. An undo segment has up to 48 slots, and a busy database has some thousands of segments.
const SLOTS_MAX: usize = 1_000_000;
const LATEST_ROWS_MAX: usize = 1024;

/// The container, and the undo segment's number.
type SegmentId = (u32, u16);
/// By slot, the sequence number and the SCN of its last START.
type Starts = BTreeMap<u16, (u32, u64)>;

#[derive(Default, Serialize, Deserialize)]
struct LatestRows {
    scn: u64,
    /// Digests of the rows at that SCN. If there are too many rows, only the first and the latest are kept.
    rows: Vec<u64>,
    /// The container of the captured changes, or 0 if the export does not say.
    container: u32,
}

#[derive(Default)]
pub(super) struct OrderCheck {
    latest: LatestRows,
    segments: HashMap<SegmentId, Starts>,
    slots: usize,
    unsaved: HashSet<SegmentId>,
}

/// A row's digest, which does not depend on the JSON formatting or on the file.
pub(super) fn digest_of(row: &RedoRow) -> u64 {
    let Xid { segment, slot, sequence } = row.xid;
    let xid = u64::from(segment) << 48 | u64::from(slot) << 32 | u64::from(sequence);
    let rowid = row.rowid.as_bytes().last_chunk().map_or(0, |tail| u64::from_le_bytes(*tail));
    mix(mix(mix(mix(row.scn, xid), row.code.into()), rowid), crc32fast::hash(&row.sql).into())
}

impl OrderCheck {
    /// `None` at the first start, or if version 1 saved the position.
    pub(super) fn load(store: &Store) -> Result<Option<Self>> {
        let Some(latest) = store.state(STATE)? else { return Ok(None) };
        let segments = HashMap::from_iter(store.states::<(SegmentId, Starts)>(SEGMENT_STATE_PREFIX)?);
        let slots = segments.values().map(BTreeMap::len).sum();
        Ok(Some(Self { latest, segments, slots, ..Self::default() }))
    }

    pub(super) fn after(scn: u64) -> Self {
        Self { latest: LatestRows { scn, ..LatestRows::default() }, ..Self::default() }
    }

    pub(super) fn save(&mut self, store: &mut Store) {
        store.save(STATE, &self.latest);
        for id @ (container, segment) in self.unsaved.drain() {
            store.save(&format!("{SEGMENT_STATE_PREFIX}{container}/{segment}"), &(id, &self.segments[&id]));
        }
    }

    /// The highest SCN read so far.
    pub(super) fn scn(&self) -> u64 {
        self.latest.scn
    }

    /// Checks that a new file begins after every row that was read.
    pub(super) fn check_first_row(&self, row: &RedoRow, digest: u64) -> Result<()> {
        let LatestRows { scn, rows, .. } = &self.latest;
        if row.scn > *scn || row.scn == *scn && !rows.contains(&digest) {
            return Ok(());
        }
        Err(self.late_or_repeated(format!("this file begins at SCN {}", row.scn)))
    }

    /// Records a row. Fails on a START that is not later than the last START in its undo slot, and so is not new.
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
            self.unsaved.insert(id);
        }
        let LatestRows { scn, rows, .. } = &mut self.latest;
        if row.scn > *scn {
            *scn = row.scn;
            rows.clear();
        } else if rows.len() >= LATEST_ROWS_MAX {
            rows.drain(1..LATEST_ROWS_MAX / 2);
        }
        rows.extend((row.scn == *scn).then_some(digest));
        Ok(())
    }

    /// Fails on changes from a second container. Pluggable databases may have tables of the same name.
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
                "if they were read before, take them out, or export from SCN {} instead; if they are new, {START_AGAIN_FIX}",
                scn.saturating_add(1)
            ))
    }
}
