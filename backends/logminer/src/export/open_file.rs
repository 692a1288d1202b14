//! One open file of an export.

use std::fs::File;
use std::os::unix::fs::FileExt;

use encoding_rs_io::DecodeReaderBytes;
use redoferry_common::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folder::{FileEntry, FileStamp, decoded};
use super::format::ExportRow;
use super::spool::{Completeness, Content, SpoolParser};

/// A file that has grown counts as appended to if this many bytes before its former end are unchanged.
const TAIL_BYTES: u64 = 64 << 10;

/// Identifies a file, whatever its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct FirstRow {
    pub scn: u64,
    pub checksum: u32,
}

/// The rows read from a file so far. Rows are counted instead of bytes, so that the encoding does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ReadPrefix {
    pub rows: u64,
    digest: u64,
}

/// Folds a value into an order-sensitive digest. The results are stored, so this function must never change.
pub(super) fn mix(digest: u64, value: u64) -> u64 {
    (digest.rotate_left(23) ^ value).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

pub(super) struct OpenFile {
    /// The file, with its stamp at the time of opening.
    pub entry: FileEntry,
    pub spool: SpoolParser<DecodeReaderBytes<File, Vec<u8>>>,
    pub prefix: ReadPrefix,
    file: File,
    /// The stamp at the last check, and a checksum of the file's end at that time.
    seen: (FileStamp, Option<u32>),
}

impl OpenFile {
    /// `None` if the file was removed after it was listed.
    pub(super) fn open(entry: &FileEntry) -> Result<Option<Self>> {
        let Some(file) = entry.open()? else { return Ok(None) };
        let reading = || format!("cannot read {}", entry.path.display());
        let stamp = FileStamp::of(&file.metadata().context(reading)?);
        let text = decoded(file.try_clone().context(reading)?);
        let spool = SpoolParser::new(text, entry.path.display().to_string(), Content::Rows);
        let seen = (stamp, tail_checksum(&file, stamp.bytes));
        Ok(Some(Self { entry: FileEntry { stamp, ..entry.clone() }, spool, prefix: ReadPrefix::default(), file, seen }))
    }

    /// `None` while the file has no row.
    pub(super) fn first_row(&mut self, end: Completeness) -> Result<Option<FirstRow>> {
        if !self.spool.peek(end)? {
            return Ok(None);
        }
        let row = ExportRow::parse(self.spool.object()).map_err(|error| error.within(self.spool.place()))?;
        Ok(Some(FirstRow { scn: row.scn(), checksum: crc32fast::hash(self.spool.object()) }))
    }

    pub(super) fn consume(&mut self) {
        let checksum = crc32fast::hash(self.spool.object());
        self.prefix = ReadPrefix { rows: self.prefix.rows + 1, digest: mix(self.prefix.digest, checksum.into()) };
        self.spool.consume();
    }

    /// Whether a whole further row has been written so far.
    pub(super) fn has_row_now(&mut self) -> Result<bool> {
        self.spool.peek(Completeness::Growing)
    }

    /// Skips rows until this many have been read, or the file ends.
    pub(super) fn skip_to(&mut self, rows: u64) -> Result<()> {
        while self.prefix.rows < rows && self.has_row_now()? {
            self.consume();
        }
        Ok(())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.seen.0.is_abandoned()
    }

    /// Whether reading can continue. Otherwise the file must be opened again and compared with what was read.
    pub(super) fn is_unchanged_or_longer(&mut self) -> bool {
        let Ok(stamp) = self.file.metadata().map(|file| FileStamp::of(&file)) else { return false };
        let (before, tail) = self.seen;
        if stamp == before {
            return true;
        }
        // A UTF-16 file is always opened again, because its decoder does not resume after the end of the file.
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
