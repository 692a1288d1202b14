//! Reads each row of an export's files once, from a position that can be saved.
//!
//! A file is identified by its content and not by its name, so it may be renamed, copied or, once read, removed. Files
//! are read in the order of their first SCNs. A file that was read is compared again whenever it may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::Store;
use redoferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::folder::{self, ENTRIES_MAX, FileEntry, FileStamp, natural_key};
use super::open_file::{FirstRow, OpenFile, ReadPrefix};
use super::order::START_AGAIN_FIX;
use super::spool::{Completeness, cut_short};

const STATE_PREFIX: &str = "export file/";

/// What has been read of one file.
#[derive(Serialize, Deserialize)]
struct FileProgress {
    /// Numbers the files in the order in which they were read. The current file has the highest number.
    number: u64,
    first_row: FirstRow,
    name: String,
    prefix: ReadPrefix,
    /// The file's stamp when its rows were last compared.
    stamp: FileStamp,
    /// Whether the file had no further row.
    is_finished: bool,
}

#[derive(Clone, Copy)]
enum FileContent {
    NoRedo,
    NoRowYet,
    /// The file ends in the middle of its first row.
    HalfRow,
    Rows(FirstRow),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Row,
    /// The row is the first of a new file.
    FirstRow,
    Nothing,
}

#[derive(PartialEq)]
enum KnownFile {
    ReadOn,
    FullyRead,
}

#[derive(Default)]
pub(super) struct ExportFiles {
    pub folder: PathBuf,
    pub end: Completeness,
    records: BTreeMap<u64, FileProgress>,
    numbers: HashMap<FirstRow, u64>,
    unsaved: BTreeSet<u64>,
    contents: HashMap<(PathBuf, FileStamp), FileContent>,
    /// The files whose rows have all been read.
    fully_read: HashSet<FileStamp>,
    /// The other files, in reverse order of reading.
    waiting: Vec<(FirstRow, FileEntry)>,
    half_written: Vec<FileEntry>,
    /// The current file, or a new file that has given no row yet.
    reader: Option<(FirstRow, OpenFile)>,
    is_scanned: bool,
    closed_bytes: u64,
}

impl ExportFiles {
    pub(super) fn new(folder: &Path, end: Completeness) -> Self {
        Self { folder: folder.to_owned(), end, ..Self::default() }
    }

    pub(super) fn restore(&mut self, store: &Store) -> Result<()> {
        *self = Self { contents: std::mem::take(&mut self.contents), ..Self::new(&self.folder, self.end) };
        for record in store.states::<FileProgress>(STATE_PREFIX)? {
            self.fully_read.extend(record.is_finished.then_some(record.stamp));
            self.numbers.insert(record.first_row, record.number);
            self.records.insert(record.number, record);
        }
        Ok(())
    }

    pub(super) fn save(&mut self, store: &mut Store) {
        for number in std::mem::take(&mut self.unsaved) {
            let name = format!("{STATE_PREFIX}{number:020}");
            match self.records.get(&number) {
                Some(record) => store.save(&name, record),
                None => store.forget(&name),
            }
        }
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// The current file's name, its first SCN, and the number of its rows that were read.
    pub(super) fn current(&self) -> Option<(&str, u64, u64)> {
        self.records.values().next_back().map(|it| (it.name.as_str(), it.first_row.scn, it.prefix.rows))
    }

    /// The bytes read so far, and an estimate of the total.
    pub(super) fn progress(&self) -> (u64, u64) {
        let open = self.reader.as_ref().map_or((0, 0), |(_, it)| (it.spool.read_bytes, it.entry.stamp.bytes));
        let waiting: u64 = self.waiting.iter().map(|(_, entry)| entry.stamp.bytes).sum();
        (self.closed_bytes + open.0.min(open.1), self.closed_bytes + open.1 + waiting)
    }

    /// Resumes from a position of version 1, which read `*.jsonl` in name order and saved only the last file's row
    /// count.
    pub(super) fn resume_version_1(&mut self, name: &str, first_scn: u64, rows: u64) -> Result<()> {
        self.scan_folder()?;
        let last = (first_scn, natural_key(name));
        let mut has_last = false;
        for (first_row, entry) in std::mem::take(&mut self.waiting).into_iter().rev() {
            let own_name = entry.name();
            let is_last = own_name == name && first_row.scn == first_scn && !has_last;
            // Version 1 skipped a file that sorts lower but begins later, as 10.jsonl does beside 9.jsonl.
            let is_earlier = own_name.as_str() < name
                && self.current().is_none_or(|(before, ..)| before < own_name.as_str())
                && own_name.to_lowercase().ends_with(".jsonl")
                && (first_row.scn, natural_key(&own_name)) < last
                && !self.numbers.contains_key(&first_row);
            let Some(mut reader) = OpenFile::open(&entry)?.filter(|_| is_last || is_earlier) else { continue };
            reader.skip_to(if is_last { rows } else { u64::MAX })?;
            has_last |= is_last && reader.prefix.rows == rows;
            let (prefix, stamp) = (reader.prefix, reader.entry.stamp);
            self.note(FileProgress { number: 0, first_row, name: own_name, prefix, stamp, is_finished: !is_last });
        }
        self.is_scanned = false;
        let path = self.folder.join(name);
        if has_last || path.metadata().is_ok_and(|file| file.len() == 0) {
            return Ok(());
        }
        Err(Error::failed(format!("{} no longer has the {rows} rows that were read from it", path.display()))
            .fix("put it back as it was; if it was read to its end, an empty file of that name will do"))
    }

    /// Looks for files that are new or have changed.
    pub(super) fn scan_folder(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_scanned, true) && self.end == Completeness::Complete {
            return Ok(());
        }
        let is_stale = |(first_row, reader): &mut (FirstRow, OpenFile)| {
            !self.numbers.contains_key(first_row) || !reader.is_unchanged_or_longer()
        };
        self.reader.take_if(is_stale);
        let open_inode = self.reader.as_ref().map(|(_, reader)| reader.entry.stamp.inode);
        let (mut contents, mut fully_read) = (HashMap::default(), HashSet::default());
        (self.waiting, self.half_written) = Default::default();
        for entry in folder::list(&self.folder, self.end)? {
            if self.fully_read.contains(&entry.stamp) {
                fully_read.insert(entry.stamp);
            } else if open_inode != Some(entry.stamp.inode) {
                let key = (entry.path.clone(), entry.stamp);
                let content = match self.contents.get(&key) {
                    Some(content @ (FileContent::NoRedo | FileContent::Rows(_))) => *content,
                    Some(unfinished) if !entry.stamp.is_abandoned() => *unfinished,
                    _ => self.content_of(&entry)?,
                };
                contents.insert(key, content);
                match content {
                    FileContent::Rows(first_row) => self.waiting.push((first_row, entry)),
                    FileContent::HalfRow => self.half_written.push(entry),
                    FileContent::NoRedo | FileContent::NoRowYet => {}
                }
            }
        }
        (self.contents, self.fully_read) = (contents, fully_read);
        // Files that were read come first, so that a change in one is found before anything new is sent.
        self.waiting.sort_by_cached_key(|(first_row, entry)| {
            let number = self.numbers.get(first_row).copied().unwrap_or(u64::MAX);
            std::cmp::Reverse((number, first_row.scn, entry.is_in_sub_folder, natural_key(&entry.name())))
        });
        Ok(())
    }

    fn content_of(&self, entry: &FileEntry) -> Result<FileContent> {
        if !entry.holds_rows()? {
            return Ok(FileContent::NoRedo);
        }
        let Some(mut reader) = OpenFile::open(entry)? else { return Ok(FileContent::NoRedo) };
        let end = if entry.stamp.is_abandoned() { Completeness::Complete } else { self.end };
        Ok(match reader.first_row(end)? {
            Some(first_row) => FileContent::Rows(first_row),
            None if end == Completeness::Complete => FileContent::NoRedo,
            None if reader.spool.is_midway() => FileContent::HalfRow,
            None => FileContent::NoRowYet,
        })
    }

    /// Whether the open file has a further row.
    pub(super) fn peek_in_file(&mut self) -> Result<bool> {
        let Some((_, reader)) = &mut self.reader else { return Ok(false) };
        Ok(reader.spool.peek(self.end)? || reader.is_abandoned() && reader.spool.peek(Completeness::Complete)?)
    }

    /// Moves to the next file that has an unread row. The open file must have no further row.
    pub(super) fn peek_in_next_file(&mut self) -> Result<Next> {
        self.update_progress();
        while let Some((first_row, entry)) = self.waiting.pop() {
            let Some(mut reader) = OpenFile::open(&entry)? else { continue };
            if reader.first_row(self.end)? != Some(first_row) {
                return Err(Error::transient(format!("{} is being replaced", entry.path.display()))
                    .fix("it is read again by itself"));
            }
            match self.numbers.get(&first_row).copied() {
                Some(number) if self.compare(number, &mut reader)? == KnownFile::ReadOn => {
                    self.replace_reader(first_row, reader);
                    if self.peek_in_file()? {
                        return Ok(Next::Row);
                    }
                    self.update_progress();
                }
                Some(_) => {}
                // The open file may have gained its last rows just before the next file was created.
                None if self.reader.as_mut().map_or(Ok(false), |(_, open)| open.has_row_now())? => {
                    self.waiting.push((first_row, entry));
                    return Ok(Next::Row);
                }
                None => {
                    self.check_is_finished(Some(&entry))?;
                    self.replace_reader(first_row, reader);
                    return Ok(Next::FirstRow);
                }
            }
        }
        self.check_is_finished(None).map(|()| Next::Nothing)
    }

    fn replace_reader(&mut self, first_row: FirstRow, reader: OpenFile) {
        if let Some((_, closed)) = self.reader.replace((first_row, reader)) {
            self.closed_bytes += closed.entry.stamp.bytes;
        }
    }

    /// Checks that a file still has the rows that were read from it.
    fn compare(&mut self, number: u64, reader: &mut OpenFile) -> Result<KnownFile> {
        let is_current = self.records.keys().next_back() == Some(&number);
        let record = self.records.get_mut(&number).expect("each number has its record");
        reader.skip_to(record.prefix.rows)?;
        let (FileProgress { name, prefix, .. }, path) = (&*record, reader.entry.path.display().to_string());
        let is_renamed = *name != reader.entry.name();
        let as_what = if is_renamed { format!("{name}, which has the same first row") } else { "it".to_owned() };
        let has_more = reader.prefix == *prefix && reader.has_row_now()?;
        let fault = if reader.prefix.rows < prefix.rows {
            format!("{path} is shorter than the {} rows already read from {as_what}", prefix.rows)
        } else if reader.prefix != *prefix {
            format!("{path} differs from the {} rows already read from {as_what}", prefix.rows)
        } else if has_more && !is_current {
            let message =
                format!("{path} has gained rows after its first {}, but a later file was already read", prefix.rows);
            return Err(
                Error::failed(message).fix(format!("they can't be applied in order any more: {START_AGAIN_FIX}"))
            );
        } else {
            if is_current && (has_more || self.reader.is_none()) {
                return Ok(KnownFile::ReadOn);
            }
            // A copy does not update the progress, or the copy and the original would take turns at every scan.
            if !self.fully_read.contains(&record.stamp) && !is_current {
                (record.stamp, record.name) = (reader.entry.stamp, reader.entry.name());
                self.unsaved.insert(number);
            }
            self.fully_read.insert(reader.entry.stamp);
            return Ok(KnownFile::FullyRead);
        };
        Err(Error::failed(fault).fix(format!(
            "if the rows that were read are the right ones, remove this file or put it back as it was; if not, {START_AGAIN_FIX}"
        )))
    }

    /// Checks that no row would be skipped, before `next` is opened or the end is reported.
    fn check_is_finished(&mut self, next: Option<&FileEntry>) -> Result<()> {
        if let Some(entry) = next.filter(|entry| entry.is_in_sub_folder) {
            return Err(Error::failed(format!("{} is in a subfolder, and would be skipped", entry.path.display()))
                .fix("move it up beside tables.json to have it read, or out of the export's folder"));
        }
        let is_before_next =
            |it: &&FileEntry| next.is_some_and(|next| natural_key(&it.name()) < natural_key(&next.name()));
        if let Some(entry) = self.half_written.iter().find(is_before_next) {
            return Err(cut_short().within(entry.path.display()));
        }
        match (&mut self.reader, self.records.values().next_back()) {
            (Some((_, reader)), _) if next.is_some() => reader.spool.peek(Completeness::Complete).map(drop),
            (None, Some(FileProgress { name, prefix, is_finished: false, .. })) => {
                let path = self.folder.join(name);
                let message = format!("{} was removed or replaced with only {} rows read", path.display(), prefix.rows);
                Err(Error::failed(message)
                    .fix(format!("put it back, under any name; if it is lost, {START_AGAIN_FIX}")))
            }
            _ => Ok(()),
        }
    }

    /// The row that the last peek found.
    pub(super) fn row(&self) -> &[u8] {
        self.reader.as_ref().map_or(&[], |(_, reader)| reader.spool.object())
    }

    /// `file:line` of that row.
    pub(super) fn place(&self) -> String {
        self.reader.as_ref().map_or_else(|| self.folder.display().to_string(), |(_, reader)| reader.spool.place())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.end == Completeness::Complete || self.reader.as_ref().is_none_or(|(_, reader)| reader.is_abandoned())
    }

    pub(super) fn consume(&mut self) {
        if let Some((_, reader)) = &mut self.reader {
            reader.consume();
        }
    }

    /// Updates the saved progress of the current file.
    pub(super) fn update_progress(&mut self) {
        let Some((first_row, reader)) = self.reader.as_mut().filter(|(_, it)| it.prefix.rows > 0) else { return };
        // An error is ignored here, because it comes again when that row is read.
        let is_finished = matches!(reader.has_row_now(), Ok(false)) && !reader.spool.is_midway();
        let (first_row, name, prefix, stamp) = (*first_row, reader.entry.name(), reader.prefix, reader.entry.stamp);
        self.note(FileProgress { number: 0, first_row, name, prefix, stamp, is_finished });
    }

    fn note(&mut self, mut record: FileProgress) {
        let next = self.records.keys().next_back().map_or(1, |last| last + 1);
        record.number = *self.numbers.entry(record.first_row).or_insert(next);
        match record.is_finished {
            true => self.fully_read.insert(record.stamp),
            false => self.fully_read.remove(&record.stamp),
        };
        let state = |it: &FileProgress| (it.prefix, it.stamp, it.is_finished);
        if self.records.get(&record.number).map(state) != Some(state(&record)) {
            self.unsaved.insert(record.number);
            self.records.insert(record.number, record);
        }
        if self.records.len() > ENTRIES_MAX
            && let Some((number, oldest)) = self.records.pop_first()
        {
            self.numbers.remove(&oldest.first_row);
            self.unsaved.insert(number);
        }
    }
}
