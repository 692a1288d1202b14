//! One open file of an export.

use std::fs::File;
use std::os::unix::fs::FileExt;

use encoding_rs_io::DecodeReaderBytes;
use redoferry_common::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folder::{Entry, Stamp, decoded};
use super::format::ExportRow;
use super::spool::{Content, End, Spool};

/// A file that has grown is taken for the same while this much of its former end is.
const TAIL_BYTES: u64 = 64 << 10;

/// What a file is known by, whatever its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FirstRow {
    pub scn: u64,
    pub checksum: u32,
}

/// The first rows of a file. Rows are counted, not bytes, so that it is the same in any encoding.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Prefix {
    pub rows: u64,
    digest: u64,
}

/// Folds a value into a digest, in which order matters. Its results are stored, so it must never change.
pub(super) fn mix(digest: u64, value: u64) -> u64 {
    (digest.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub(super) struct Reader {
    /// Its stamp is as of the opening.
    pub entry: Entry,
    pub spool: Spool<DecodeReaderBytes<File, Vec<u8>>>,
    pub prefix: Prefix,
    file: File,
    /// The stamp at the last look, and a checksum of what was then the file's end.
    seen: (Stamp, Option<u32>),
}

impl Reader {
    /// `None` if the file has gone since it was listed.
    pub(super) fn open(entry: &Entry) -> Result<Option<Self>> {
        let Some(file) = entry.open()? else { return Ok(None) };
        let reading = || format!("cannot read {}", entry.path.display());
        let stamp = Stamp::of(&file.metadata().context(reading)?);
        let spool =
            Spool::new(decoded(file.try_clone().context(reading)?), entry.path.display().to_string(), Content::Rows);
        let seen = (stamp, tail_checksum(&file, stamp.bytes));
        Ok(Some(Self { entry: Entry { stamp, ..entry.clone() }, spool, prefix: Prefix::default(), file, seen }))
    }

    /// `None` while it has no row.
    pub(super) fn first_row(&mut self, end: End) -> Result<Option<FirstRow>> {
        if !self.spool.peek(end)? {
            return Ok(None);
        }
        let row = ExportRow::parse(self.spool.object()).map_err(|error| error.within(self.spool.place()))?;
        Ok(Some(FirstRow { scn: row.scn(), checksum: crc32fast::hash(self.spool.object()) }))
    }

    pub(super) fn consume(&mut self) {
        let checksum = crc32fast::hash(self.spool.object());
        self.prefix = Prefix { rows: self.prefix.rows + 1, digest: mix(self.prefix.digest, checksum.into()) };
        self.spool.consume();
    }

    /// Passes over rows until it has had this many, or all.
    pub(super) fn skip_to(&mut self, rows: u64) -> Result<()> {
        while self.prefix.rows < rows && self.spool.peek(End::Growing)? {
            self.consume();
        }
        Ok(())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.seen.0.is_abandoned()
    }

    /// Whether it can simply be read on. If not, it must be opened again and compared with what was read.
    pub(super) fn is_unchanged_or_longer(&mut self) -> bool {
        let Ok(stamp) = self.file.metadata().map(|file| Stamp::of(&file)) else { return false };
        let (before, tail) = self.seen;
        if stamp == before {
            return true;
        }
        // The decoder of UTF-16 doesn't go on once it has met the end.
        let mut mark = [0];
        let is_utf16 = self.file.read_exact_at(&mut mark, 0).is_ok() && mark[0] >= 0xfe;
        self.seen = (stamp, tail_checksum(&self.file, stamp.bytes));
        stamp.bytes > before.bytes && !is_utf16 && tail.is_some() && tail_checksum(&self.file, before.bytes) == tail
    }
}

fn tail_checksum(file: &File, end: u64) -> Option<u32> {
    let mut tail = vec![0; end.min(TAIL_BYTES) as usize];
    file.read_exact_at(&mut tail, end.saturating_sub(TAIL_BYTES)).ok()?;
    Some(crc32fast::hash(&tail))
}
