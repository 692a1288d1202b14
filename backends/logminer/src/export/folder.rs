//! Lists the files in an export's folder, and tells which hold redo and which have changed.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use redoferry_common::{Context, Error, Result, unix_seconds};
use serde::{Deserialize, Serialize};

use super::client_text::holds_xid;
use super::format::{FACTS_FILE, TABLES_FILE};
use super::spool::Completeness;

pub(super) const ENTRIES_MAX: usize = 100_000;
const DEPTH_MAX: usize = 8;
/// How long capture waits for a half-written file to be completed.
const ABANDONED_AFTER_SECONDS: i64 = 600;
/// How much of a file is searched for redo. It allows for a script's echo, padded to the longest line of SQL*Plus.
const SNIFF_BYTES: u64 = 4 << 20;
const ARCHIVE_ENDINGS: [&str; 10] = ["7z", "bz2", "gz", "lz4", "rar", "tar", "tgz", "xz", "zip", "zst"];
const TABLE_ENDINGS: [&str; 5] = ["csv", "dsv", "tsv", "xls", "xlsx"];
/// The endings that programs give a file while they copy it. `rsync` uses a leading dot instead.
const PARTIAL_ENDINGS: [&str; 5] = ["crdownload", "filepart", "part", "partial", "tmp"];
const REDO_WORDS: [&str; 7] =
    ["operation_code", "sql_redo", "set transaction", "insert into", "update \"", "delete from", "\"scn\""];

/// File metadata that changes whenever the content may have changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileStamp {
    pub inode: u64,
    pub bytes: u64,
    /// The ctime, in seconds and nanoseconds. Unlike the mtime, `cp -p` cannot set it back.
    changed: (i64, i64),
}

impl FileStamp {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        unix_seconds() - self.changed.0 > ABANDONED_AFTER_SECONDS
    }
}

#[derive(Clone)]
pub(super) struct FileEntry {
    pub path: PathBuf,
    pub stamp: FileStamp,
    pub is_in_sub_folder: bool,
}

impl FileEntry {
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn ending(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    /// Whether the file's writer will rename it when it is complete.
    pub(super) fn is_being_copied(&self) -> bool {
        (self.name().starts_with('.') || PARTIAL_ENDINGS.contains(&self.ending().as_str()))
            && !self.stamp.is_abandoned()
    }

    /// Whether capture reads the file. Fails for a file that capture does not read, but that may hold redo.
    pub(super) fn holds_rows(&self) -> Result<bool> {
        let (ending, is_hidden) = (self.ending(), self.name().starts_with('.'));
        let fix = match ending.as_str() {
            "jsonl" | "ndjson" if !is_hidden => return Ok(true),
            "json" if !is_hidden => return self.looks_like_redo(),
            ending if ARCHIVE_ENDINGS.contains(&ending) && !is_hidden => "unpack it",
            ending if TABLE_ENDINGS.contains(&ending) && !is_hidden => {
                "export it again as JSON, as docs/guides/exports.md shows"
            }
            _ if self.looks_like_redo()? => "give it a name that ends in .jsonl, with no dot in front",
            _ => return Ok(false),
        };
        Err(Error::failed(format!("{} would be skipped", self.path.display()))
            .fix(format!("if it holds redo that is not read yet, {fix}; otherwise move it out of the export's folder")))
    }

    fn looks_like_redo(&self) -> Result<bool> {
        // A SQLite file is never opened, because closing it would release this process's locks on it.
        let is_database = self.ending().starts_with("db") || self.ending().starts_with("sqlite");
        if is_database || self.ending() == "lock" {
            return Ok(false);
        }
        let Some(file) = self.open()? else { return Ok(false) };
        let mut head = Vec::new();
        let read = decoded(file).take(SNIFF_BYTES).read_to_end(&mut head);
        read.context(|| format!("cannot read {}", self.path.display()))?;
        head.make_ascii_lowercase();
        let has_word = |word: &&str| memchr::memmem::find(&head, word.as_bytes()).is_some();
        Ok(!head.contains(&0) && REDO_WORDS.iter().any(has_word) && holds_xid(&head))
    }

    /// `None` if the file was removed after it was listed.
    pub(super) fn open(&self) -> Result<Option<File>> {
        unless_gone(File::open(&self.path), &self.path)
    }
}

/// Reads a file as UTF-8. A byte-order mark is removed, and one of UTF-16 selects that encoding.
pub(super) fn decoded(file: File) -> DecodeReaderBytes<File, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

fn unless_gone<T>(outcome: std::io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        outcome => outcome.map(Some).map_err(|cause| {
            Error::failed(format!("cannot read {}: {cause}", path.display()))
                .fix("let this user read it, or move it out of the export's folder")
        }),
    }
}

/// Lists every non-empty file, also in subfolders, except `tables.json` and `source.json`.
pub(super) fn list(folder: &Path, end: Completeness) -> Result<Vec<FileEntry>> {
    let (mut entries, mut folders, mut count) = (Vec::new(), vec![(folder.to_owned(), 0)], 0);
    while let Some((place, depth)) = folders.pop() {
        let listed = place.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let listed = match depth {
            0 => listed.context(|| format!("cannot read {}", place.display())).map_err(|it| it.fix("put it back"))?,
            _ => unless_gone(listed, &place)?.unwrap_or_default(),
        };
        count += listed.len();
        if count > ENTRIES_MAX || depth > DEPTH_MAX {
            let limit = format!("{ENTRIES_MAX} files, {DEPTH_MAX} folders deep");
            return Err(Error::failed(format!("{} exceeds the limit of {limit}", folder.display()))
                .fix("give the export a folder of its own, and remove the files that have been read"));
        }
        for entry in listed {
            let (path, name) = (entry.path(), entry.file_name());
            let Some(file) = unless_gone(path.metadata(), &path)? else { continue };
            if file.is_dir() && name != "lost+found" && !name.as_encoded_bytes().starts_with(b".") {
                folders.push((path, depth + 1));
            } else if file.is_file() && file.len() > 0 && name != TABLES_FILE && name != FACTS_FILE {
                entries.push(FileEntry { path, stamp: FileStamp::of(&file), is_in_sub_folder: depth > 0 });
            }
        }
    }
    entries.retain(|entry| end == Completeness::Complete || !entry.is_being_copied());
    Ok(entries)
}

/// Sorts `9.jsonl` before `10.jsonl`.
pub(super) fn natural_key(name: &str) -> Vec<(usize, Vec<u8>)> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let key = |run: &[u8]| {
        let digits: Vec<_> = run.iter().copied().skip_while(|byte| *byte == b'0').collect();
        if run[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, run.to_ascii_lowercase()) }
    };
    runs.map(key).collect()
}
