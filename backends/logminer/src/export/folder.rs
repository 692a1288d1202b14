//! The files in an export's folder: which hold redo, and whether one has changed.

use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use redoferry_common::{Context, Error, Result, unix_seconds};
use serde::{Deserialize, Serialize};

use super::client_text::holds_xid;
use super::format::{FACTS_FILE, TABLES_FILE};
use super::spool::End;

pub(super) const ENTRIES_MAX: usize = 100_000;
const DEPTH_MAX: usize = 8;
/// A file that is left half written for this long is no longer waited for.
const PATIENCE_SECONDS: i64 = 600;
/// Room for a script's echo in front of the first row, padded to SQL*Plus's longest line.
const SNIFF_BYTES: u64 = 4 << 20;
const PACKED: [&str; 10] = ["7z", "bz2", "gz", "lz4", "rar", "tar", "tgz", "xz", "zip", "zst"];
const TABULAR: [&str; 5] = ["csv", "dsv", "tsv", "xls", "xlsx"];
/// What programs call a file until they have copied it. So does `rsync`, by a dot in front.
const UNFINISHED: [&str; 5] = ["crdownload", "filepart", "part", "partial", "tmp"];
const REDO_WORDS: [&str; 7] =
    ["operation_code", "sql_redo", "set transaction", "insert into", "update \"", "delete from", "\"scn\""];

/// Differs whenever a file's content may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub inode: u64,
    pub bytes: u64,
    /// Seconds and nanoseconds of its last change. Unlike the time of modification, `cp -p` can't set it back.
    changed: (i64, i64),
}

impl Stamp {
    pub(super) fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), bytes: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        unix_seconds() - self.changed.0 > PATIENCE_SECONDS
    }
}

#[derive(Clone)]
pub(super) struct Entry {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub is_in_sub_folder: bool,
}

impl Entry {
    pub(super) fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn ending(&self) -> String {
        self.path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
    }

    /// Whether it is a file that its writer will rename when it is whole.
    pub(super) fn is_being_copied(&self) -> bool {
        (self.name().starts_with('.') || UNFINISHED.contains(&self.ending().as_str())) && !self.stamp.is_abandoned()
    }

    /// Whether it is to be read. Fails if it may hold redo that would be passed over.
    pub(super) fn holds_rows(&self) -> Result<bool> {
        let (ending, is_hidden) = (self.ending(), self.name().starts_with('.'));
        let fix = match ending.as_str() {
            "jsonl" | "ndjson" if !is_hidden => return Ok(true),
            "json" if !is_hidden => return self.looks_like_redo(),
            ending if PACKED.contains(&ending) && !is_hidden => "unpack it",
            ending if TABULAR.contains(&ending) && !is_hidden => {
                "export it again as JSON, as docs/guides/exports.md shows"
            }
            _ if self.looks_like_redo()? => "give it a name that ends in .jsonl, with no dot in front",
            _ => return Ok(false),
        };
        Err(Error::failed(format!("{} would be passed over", self.path.display()))
            .fix(format!("if it holds redo that is not read yet, {fix}; otherwise move it out of the export's folder")))
    }

    fn looks_like_redo(&self) -> Result<bool> {
        // Closing a SQLite file would give up this process's locks on it, so it must not even be opened.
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

    /// `None` if it has gone since it was listed.
    pub(super) fn open(&self) -> Result<Option<File>> {
        unless_gone(File::open(&self.path), &self.path)
    }
}

/// UTF-8, also from a file that begins with the mark of UTF-16.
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

/// Every file that isn't empty, in sub-folders too, but for the two that describe the export.
pub(super) fn list(folder: &Path, end: End) -> Result<Vec<Entry>> {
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
            return Err(Error::failed(format!("{} is past the limit of {limit}", folder.display()))
                .fix("give the export a folder of its own, and remove the files that have been read"));
        }
        for entry in listed {
            let (path, name) = (entry.path(), entry.file_name());
            let Some(file) = unless_gone(path.metadata(), &path)? else { continue };
            if file.is_dir() && name != "lost+found" && !name.as_encoded_bytes().starts_with(b".") {
                folders.push((path, depth + 1));
            } else if file.is_file() && file.len() > 0 && name != TABLES_FILE && name != FACTS_FILE {
                entries.push(Entry { path, stamp: Stamp::of(&file), is_in_sub_folder: depth > 0 });
            }
        }
    }
    entries.retain(|entry| end == End::Final || !entry.is_being_copied());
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
