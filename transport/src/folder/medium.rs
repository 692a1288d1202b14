//! The files of the folder. The folder itself is never created: where it is missing, no disk is mounted.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use redoferry_common::{Error, Result};

use super::{Ledger, Shelf};
use crate::Traffic;

pub(super) const BUNDLE: &str = "bundle";
pub(super) const UNFINISHED: &str = "part";
pub(super) const REJECTED: &str = "rejected";
const REJECTED_KEPT_MAX: usize = 16;
const FILES_MAX: usize = 100_000;

/// Tells a file from an earlier one of the same name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Look {
    pub(super) bytes: u64,
    modified: Option<SystemTime>,
}

pub(super) type Files = BTreeMap<OsString, Look>;

pub(super) fn has_ending(name: &OsStr, ending: &str) -> bool {
    Path::new(name).extension().is_some_and(|found| found.eq_ignore_ascii_case(ending))
}

pub(super) struct Medium {
    pub(super) path: PathBuf,
    pub(super) traffic: Traffic,
}

impl Medium {
    pub(super) fn new(path: PathBuf, traffic: Traffic) -> Self {
        Self { path, traffic }
    }

    /// The plain files with one of our endings, or `None` if the folder is absent.
    pub(super) fn list(&self) -> Result<Option<Files>> {
        let unreadable =
            |cause| Error::transient(format!("cannot read it: {cause}")).fix("check the disk and its permissions");
        let entries = match self.path.read_dir() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            entries => entries.map_err(unreadable)?,
        };
        let mut files = Files::new();
        for entry in entries {
            let entry = entry.map_err(unreadable)?;
            let name = entry.file_name();
            // macOS leaves a hidden companion beside each file.
            let is_ours = [BUNDLE, UNFINISHED, REJECTED].iter().any(|ending| has_ending(&name, ending))
                && !name.as_encoded_bytes().starts_with(b".");
            if let Some(facts) = is_ours.then(|| entry.metadata().ok()).flatten().filter(fs::Metadata::is_file) {
                files.insert(name, Look { bytes: facts.len(), modified: facts.modified().ok() });
            }
            if files.len() > FILES_MAX {
                return Err(Error::failed(format!("it holds over {FILES_MAX} bundles"))
                    .fix("give each pair of nodes a folder of its own, and remove rejected bundles"));
            }
        }
        Ok(Some(files))
    }

    pub(super) fn read(&self, name: &OsStr, bytes_max: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(self.path.join(name))?.take(bytes_max as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// The file is whole under its name, or not there.
    pub(super) fn write(&self, name: &str, bundle: &[u8]) -> io::Result<()> {
        let path = self.path.join(name);
        let unfinished = path.with_extension(UNFINISHED);
        let mut file = OpenOptions::new().write(true).create_new(true).open(&unfinished)?;
        let written =
            file.write_all(bundle).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&unfinished, &path));
        if written.is_err() {
            // If this fails too, it is swept when the disk is back.
            let _ = fs::remove_file(&unfinished);
        }
        written?;
        self.traffic.count_sent(bundle.len());
        match File::open(&self.path)?.sync_all() {
            // Some network file systems can't sync a folder.
            Err(cause) if matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            synced => synced,
        }
    }

    /// Says whether the file is gone. On read-only media it isn't.
    pub(super) fn remove(&self, name: &OsStr) -> bool {
        fs::remove_file(self.path.join(name)).map_or_else(|cause| cause.kind() == ErrorKind::NotFound, |()| true)
    }

    /// Returns the name that the file has afterwards.
    pub(super) fn set_aside(&self, name: &OsStr) -> OsString {
        let aside = Path::new(name).with_added_extension(REJECTED).into_os_string();
        fs::rename(self.path.join(name), self.path.join(&aside)).map_or_else(|_| name.to_owned(), |()| aside)
    }
}

/// The folder as it was last listed.
pub(super) struct Listed<'a> {
    pub(super) medium: &'a Medium,
    pub(super) files: &'a Files,
}

impl Shelf for Listed<'_> {
    fn holds(&self, ledger: &Ledger, serial: u64) -> bool {
        self.files.contains_key(OsStr::new(&ledger.file_name(serial)))
    }

    fn put(&self, ledger: &Ledger, serial: u64, bundle: &[u8]) -> Result<io::Result<()>> {
        Ok(self.medium.write(&ledger.file_name(serial), bundle))
    }

    fn can_withdraw(&self) -> bool {
        true
    }

    fn sweep(&self, ledger: &Ledger, keeps_newest: bool) -> u64 {
        let Self { medium, files } = self;
        let (mut used_bytes, mut rejected) = (0, 0);
        for (name, look) in files.iter().rev() {
            let Some(serial) = ledger.serial_of(name) else { continue };
            let is_bundle = has_ending(name, BUNDLE);
            rejected += usize::from(has_ending(name, REJECTED));
            let is_needed = is_bundle && ledger.written.binary_search_by_key(&serial, |written| written.serial).is_ok();
            let is_spared = is_bundle && keeps_newest && serial == ledger.newest.serial
                || has_ending(name, REJECTED) && rejected <= REJECTED_KEPT_MAX;
            if is_needed || !is_spared && !medium.remove(name) {
                used_bytes += look.bytes;
            }
        }
        used_bytes
    }
}
