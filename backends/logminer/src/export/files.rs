//! The rows of an export's files, each once, from a place that can be saved.
//!
//! A file is known by its content and not by its name, so it may be renamed, copied or, once read, removed. Files are
//! read in the order of their first SCNs. One that was read is compared again whenever it may have changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::Store;
use redoferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use super::ANEW_FIX;
use super::folder::{self, ENTRIES_MAX, Entry, Stamp, natural_key};
use super::reader::{FirstRow, Prefix, Reader};
use super::spool::{End, cut_short};

const STATE_PREFIX: &str = "export file/";

/// What has been read of one file.
#[derive(Serialize, Deserialize)]
struct Record {
    /// Counts the files in the order of their reading. The highest is the current one.
    number: u64,
    first_row: FirstRow,
    name: String,
    prefix: Prefix,
    /// Of the file when its rows were last compared.
    stamp: Stamp,
    /// Whether it had no further row.
    is_finished: bool,
}

#[derive(Clone, Copy)]
enum Kind {
    NoRedo,
    NoRowYet,
    /// Its first row is begun.
    HalfRow,
    Rows(FirstRow),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Row,
    /// The row is the first of a file that is new.
    FirstRow,
    Nothing,
}

#[derive(Default)]
pub(super) struct Files {
    folder: PathBuf,
    end: End,
    records: BTreeMap<u64, Record>,
    numbers: HashMap<FirstRow, u64>,
    unsaved: RefCell<BTreeSet<u64>>,
    kinds: HashMap<(PathBuf, Stamp), Kind>,
    /// Files that hold nothing but rows that were read.
    settled: HashSet<Stamp>,
    /// The other files, with the next at the end.
    waiting: Vec<(FirstRow, Entry)>,
    half_written: Vec<Entry>,
    /// The current file, or a new one that has given no row yet.
    reader: Option<(FirstRow, Reader)>,
    is_surveyed: bool,
    closed_bytes: u64,
}

impl Files {
    pub(super) fn new(folder: &Path, end: End) -> Self {
        Self { folder: folder.to_owned(), end, ..Self::default() }
    }

    pub(super) fn restore(&mut self, store: &Store) -> Result<()> {
        *self = Self { kinds: std::mem::take(&mut self.kinds), ..Self::new(&self.folder, self.end) };
        for record in store.states::<Record>(STATE_PREFIX)? {
            self.settled.extend(record.is_finished.then_some(record.stamp));
            self.numbers.insert(record.first_row, record.number);
            self.records.insert(record.number, record);
        }
        Ok(())
    }

    pub(super) fn save(&self, store: &mut Store) {
        for number in self.unsaved.take() {
            let name = format!("{STATE_PREFIX}{number:020}");
            match self.records.get(&number) {
                Some(record) => store.save(&name, record),
                None => store.forget(&name),
            }
        }
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.borrow().is_empty()
    }

    /// The current file's name, first SCN and count of rows read.
    pub(super) fn current(&self) -> Option<(&str, u64, u64)> {
        self.records.values().next_back().map(|it| (it.name.as_str(), it.first_row.scn, it.prefix.rows))
    }

    /// The bytes read so far, and an estimate of all.
    pub(super) fn progress(&self) -> (u64, u64) {
        let open = self.reader.as_ref().map_or((0, 0), |(_, it)| (it.spool.read_bytes, it.entry.stamp.bytes));
        let waiting: u64 = self.waiting.iter().map(|(_, entry)| entry.stamp.bytes).sum();
        (self.closed_bytes + open.0.min(open.1), self.closed_bytes + open.1 + waiting)
    }

    /// Takes over from version 1, which read `*.jsonl` in name order and saved only how far it was in the last file.
    pub(super) fn begin_behind(&mut self, name: &str, first_scn: u64, rows: u64) -> Result<()> {
        self.survey()?;
        let last = (first_scn, natural_key(name));
        let mut has_last = false;
        for (first_row, entry) in std::mem::take(&mut self.waiting).into_iter().rev() {
            let own_name = entry.name();
            let is_last = own_name == name && first_row.scn == first_scn && !has_last;
            // A file that sorts lower but begins later, as 10.jsonl does beside 9.jsonl, was passed over.
            let is_earlier = own_name.as_str() < name
                && self.current().is_none_or(|(before, ..)| before < own_name.as_str())
                && own_name.to_lowercase().ends_with(".jsonl")
                && (first_row.scn, natural_key(&own_name)) < last
                && !self.numbers.contains_key(&first_row);
            let Some(mut reader) = Reader::open(&entry)?.filter(|_| is_last || is_earlier) else { continue };
            reader.skip_to(if is_last { rows } else { u64::MAX })?;
            has_last |= is_last && reader.prefix.rows == rows;
            let (prefix, stamp) = (reader.prefix, reader.entry.stamp);
            self.note(Record { number: 0, first_row, name: own_name, prefix, stamp, is_finished: !is_last });
        }
        self.is_surveyed = false;
        let path = self.folder.join(name);
        if has_last || path.metadata().is_ok_and(|file| file.len() == 0) {
            return Ok(());
        }
        Err(Error::failed(format!("{} no longer has the {rows} rows that were read from it", path.display()))
            .fix("put it back as it was; if it was read to its end, an empty file of that name will do"))
    }

    /// Looks for files that are new or have changed.
    pub(super) fn survey(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_surveyed, true) && self.end == End::Final {
            return Ok(());
        }
        let is_stale = |(first_row, reader): &mut (FirstRow, Reader)| {
            !self.numbers.contains_key(first_row) || !reader.is_unchanged_or_longer()
        };
        self.reader.take_if(is_stale);
        let open_inode = self.reader.as_ref().map(|(_, reader)| reader.entry.stamp.inode);
        let (mut kinds, mut settled) = (HashMap::default(), HashSet::default());
        (self.waiting, self.half_written) = Default::default();
        for entry in folder::list(&self.folder, self.end)? {
            if self.settled.contains(&entry.stamp) {
                settled.insert(entry.stamp);
            } else if open_inode != Some(entry.stamp.inode) {
                let key = (entry.path.clone(), entry.stamp);
                let kind = match self.kinds.get(&key) {
                    Some(Kind::NoRowYet | Kind::HalfRow) if entry.stamp.is_abandoned() => self.kind_of(&entry)?,
                    Some(kind) => *kind,
                    None => self.kind_of(&entry)?,
                };
                kinds.insert(key, kind);
                match kind {
                    Kind::Rows(first_row) => self.waiting.push((first_row, entry)),
                    Kind::HalfRow => self.half_written.push(entry),
                    Kind::NoRedo | Kind::NoRowYet => {}
                }
            }
        }
        (self.kinds, self.settled) = (kinds, settled);
        // Files that were read come first, so that a change in one is found before anything new is sent.
        self.waiting.sort_by_cached_key(|(first_row, entry)| {
            let number = self.numbers.get(first_row).copied().unwrap_or(u64::MAX);
            std::cmp::Reverse((number, first_row.scn, entry.is_in_sub_folder, natural_key(&entry.name())))
        });
        Ok(())
    }

    fn kind_of(&self, entry: &Entry) -> Result<Kind> {
        if !entry.holds_rows()? {
            return Ok(Kind::NoRedo);
        }
        let Some(mut reader) = Reader::open(entry)? else { return Ok(Kind::NoRedo) };
        let end = if entry.stamp.is_abandoned() { End::Final } else { self.end };
        Ok(match reader.first_row(end)? {
            Some(first_row) => Kind::Rows(first_row),
            None if end == End::Final => Kind::NoRedo,
            None if reader.spool.is_midway() => Kind::HalfRow,
            None => Kind::NoRowYet,
        })
    }

    /// Says whether the open file has a further row.
    pub(super) fn peek_in_file(&mut self) -> Result<bool> {
        let Some((_, reader)) = &mut self.reader else { return Ok(false) };
        Ok(reader.spool.peek(self.end)? || reader.is_abandoned() && reader.spool.peek(End::Final)?)
    }

    /// Goes on to the next file that has an unread row, once the open one has none.
    pub(super) fn peek_in_next_file(&mut self) -> Result<Next> {
        self.note_place();
        while let Some((first_row, entry)) = self.waiting.pop() {
            let Some(mut reader) = Reader::open(&entry)? else { continue };
            if reader.first_row(self.end)? != Some(first_row) {
                return Err(Error::transient(format!("{} is being replaced", entry.path.display()))
                    .fix("it is read again by itself"));
            }
            match self.numbers.get(&first_row).copied() {
                Some(number) if self.compare(number, &mut reader)? => {
                    self.replace_reader(first_row, reader);
                    if self.peek_in_file()? {
                        return Ok(Next::Row);
                    }
                    self.note_place();
                }
                Some(_) => {}
                // The open file's last rows may have come just before the next was begun.
                None if self.reader.as_mut().map_or(Ok(false), |(_, open)| open.spool.peek(End::Growing))? => {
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

    fn replace_reader(&mut self, first_row: FirstRow, reader: Reader) {
        if let Some((_, closed)) = self.reader.replace((first_row, reader)) {
            self.closed_bytes += closed.entry.stamp.bytes;
        }
    }

    /// Checks that a file still has the rows that were read from it, and says whether to read on in it.
    fn compare(&mut self, number: u64, reader: &mut Reader) -> Result<bool> {
        let is_current = self.records.keys().next_back() == Some(&number);
        let record = self.records.get_mut(&number).expect("each number has its record");
        reader.skip_to(record.prefix.rows)?;
        let (Record { name, prefix, .. }, path) = (&*record, reader.entry.path.display().to_string());
        let as_what =
            if *name == reader.entry.name() { "it".to_owned() } else { format!("{name}, which begins alike") };
        let has_more = reader.prefix == *prefix && reader.spool.peek(End::Growing)?;
        let fault = if reader.prefix.rows < prefix.rows {
            format!("{path} is shorter than the {} rows already read from {as_what}", prefix.rows)
        } else if reader.prefix != *prefix {
            format!("{path} differs from the {} rows already read from {as_what}", prefix.rows)
        } else if has_more && !is_current {
            let message =
                format!("{path} has gained rows behind its first {}, after a later file was read", prefix.rows);
            return Err(Error::failed(message).fix(format!("they can't be applied in order any more: {ANEW_FIX}")));
        } else {
            if is_current && (has_more || self.reader.is_none()) {
                return Ok(true);
            }
            // A copy leaves the record alone, or the two would take turns.
            if !self.settled.contains(&record.stamp) && !is_current {
                (record.stamp, record.name) = (reader.entry.stamp, reader.entry.name());
                self.unsaved.get_mut().insert(number);
            }
            self.settled.insert(reader.entry.stamp);
            return Ok(false);
        };
        Err(Error::failed(fault).fix(format!(
            "if the rows that were read are the right ones, remove this file or put it back as it was; if not, {ANEW_FIX}"
        )))
    }

    /// Checks that nothing of the current file is left behind, before `next` is begun or the end is reported.
    fn check_is_finished(&mut self, next: Option<&Entry>) -> Result<()> {
        if let Some(entry) = next.filter(|entry| entry.is_in_sub_folder) {
            return Err(Error::failed(format!(
                "{} lies in a sub-folder, and would be passed over",
                entry.path.display()
            ))
            .fix("move it up beside tables.json to have it read, or out of the export's folder"));
        }
        let is_before_next = |it: &&Entry| next.is_some_and(|next| natural_key(&it.name()) < natural_key(&next.name()));
        if let Some(entry) = self.half_written.iter().find(is_before_next) {
            return Err(cut_short().within(entry.path.display()));
        }
        match (&mut self.reader, self.records.values().next_back()) {
            (Some((_, reader)), _) if next.is_some() => reader.spool.peek(End::Final).map(drop),
            (None, Some(Record { name, prefix, is_finished: false, .. })) => {
                let path = self.folder.join(name);
                Err(Error::failed(format!(
                    "{} was removed or replaced with only {} rows read",
                    path.display(),
                    prefix.rows
                ))
                .fix(format!("put it back, under any name; if it is lost, {ANEW_FIX}")))
            }
            _ => Ok(()),
        }
    }

    /// The row that was found.
    pub(super) fn row(&self) -> &[u8] {
        self.reader.as_ref().map_or(&[], |(_, reader)| reader.spool.object())
    }

    /// `file:line` of that row.
    pub(super) fn place(&self) -> String {
        self.reader.as_ref().map_or_else(|| self.folder.display().to_string(), |(_, reader)| reader.spool.place())
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.end == End::Final || self.reader.as_ref().is_none_or(|(_, reader)| reader.is_abandoned())
    }

    pub(super) fn consume(&mut self) {
        if let Some((_, reader)) = &mut self.reader {
            reader.consume();
        }
    }

    /// Brings the current file's record up to date.
    pub(super) fn note_place(&mut self) {
        let Some((first_row, reader)) = self.reader.as_mut().filter(|(_, it)| it.prefix.rows > 0) else { return };
        // An error is met again when that row's turn comes.
        let is_finished = matches!(reader.spool.peek(End::Growing), Ok(false)) && !reader.spool.is_midway();
        let (first_row, name, prefix, stamp) = (*first_row, reader.entry.name(), reader.prefix, reader.entry.stamp);
        self.note(Record { number: 0, first_row, name, prefix, stamp, is_finished });
    }

    fn note(&mut self, mut record: Record) {
        let next = self.records.keys().next_back().map_or(1, |last| last + 1);
        record.number = *self.numbers.entry(record.first_row).or_insert(next);
        match record.is_finished {
            true => self.settled.insert(record.stamp),
            false => self.settled.remove(&record.stamp),
        };
        let state = |it: &Record| (it.prefix, it.stamp, it.is_finished);
        if self.records.get(&record.number).map(state) != Some(state(&record)) {
            self.unsaved.get_mut().insert(record.number);
            self.records.insert(record.number, record);
        }
        if self.records.len() > ENTRIES_MAX
            && let Some((number, oldest)) = self.records.pop_first()
        {
            self.numbers.remove(&oldest.first_row);
            self.unsaved.get_mut().insert(number);
        }
    }
}
