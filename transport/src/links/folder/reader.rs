//! Reads the peer's bundles from the folder, and remembers the state of the files that stay there.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;

use redoferry_common::config::LinkKind;
use redoferry_common::{Error, ErrorKind, Result};
use redoferry_queue::Severity;

use super::directory::{BUNDLE, Directory, FileStamp, Files, has_extension};
use crate::Alerts;
use crate::bundle::seal::{BUNDLE_BYTES_MAX, HEADER_BYTES_MAX, Header};
use crate::bundle::{Content, DeferredBundle, Endpoint, InboxSpace, Ingested};

/// Every rejection is logged. The newest few also show in `redoferry status`, for a day at most.
const REJECTIONS_SHOWN_MAX: usize = 16;
const REJECTION_SHOWN_SECONDS: u64 = 86_400;
/// A bundle for another node is reported only after this time, because several pairs may share the folder.
const FOREIGN_AFTER_SECONDS: u64 = 3;

type File<'a> = (&'a OsStr, FileStamp);

#[derive(Default)]
pub(super) struct Reader {
    known: BTreeMap<OsString, (FileStamp, FileState)>,
    rejections: VecDeque<Rejection>,
}

enum FileState {
    /// The bundle is stored or rejected but could not be removed, or it belongs to another link.
    Done,
    /// Reading the file failed once, perhaps because the file is still being copied.
    Suspect,
    Foreign {
        from: String,
        to: String,
        since: i64,
    },
    Waiting(DeferredBundle),
}

struct Rejection {
    /// The rejection is shown until somebody removes this file.
    file: OsString,
    error: Error,
    at: i64,
}

impl Reader {
    /// Forgets all files, because the next disk may hold other files under the same names.
    pub(super) fn forget_files(&mut self) {
        self.known.clear();
    }

    pub(super) fn next_due<'a>(&mut self, endpoint: &Endpoint, files: &'a Files, now: i64) -> Result<Option<File<'a>>> {
        self.known.retain(|name, (stamp, _)| files.get(name) == Some(stamp));
        self.rejections.retain(|it| files.contains_key(&it.file) && now.abs_diff(it.at) < REJECTION_SHOWN_SECONDS);
        let space = InboxSpace::measure(endpoint)?;
        for (name, stamp) in files.iter().filter(|(name, _)| has_extension(name, BUNDLE)) {
            let is_due = match self.known.get(name) {
                None | Some((_, FileState::Suspect)) => true,
                Some((_, FileState::Waiting(deferred))) => deferred.is_due(&space),
                Some(_) => false,
            };
            if is_due {
                return Ok(Some((name, *stamp)));
            }
        }
        Ok(None)
    }

    /// Whether a file failed once, and should be read again after a pause.
    pub(super) fn has_suspect_file(&self) -> bool {
        self.known.values().any(|(_, state)| matches!(state, FileState::Suspect))
    }

    pub(super) fn oldest_waiting(&self) -> Option<u64> {
        let serial = |(_, state): &(FileStamp, FileState)| match state {
            FileState::Waiting(deferred) => Some(deferred.serial),
            _ => None,
        };
        self.known.values().filter_map(serial).min()
    }

    /// Stores the file's content and returns it, if the file is a bundle from the peer.
    pub(super) fn read(
        &mut self,
        endpoint: &Endpoint,
        directory: &Directory,
        (name, stamp): File,
        now: i64,
    ) -> Result<Option<(Content, Ingested)>> {
        let (state, arrival) = match open(endpoint, directory, (name, stamp), now) {
            Ok(Ok(mut content)) => {
                let (mut ingested, deferred) = DeferredBundle::ingest(endpoint, &mut content, stamp.bytes)?;
                if !self.known.contains_key(name) {
                    directory.traffic.count_received(stamp.bytes as usize);
                }
                let state = match (deferred, ingested.refusals.pop()) {
                    (Some(deferred), _) => Some(FileState::Waiting(deferred)),
                    (None, Some(refusal)) => Some(self.reject(directory, name, refusal, now)),
                    (None, None) => directory.remove(name).is_err().then_some(FileState::Done),
                };
                (state, Some((content, ingested)))
            }
            Ok(Err(state)) => (Some(state), None),
            Err(_) if !self.known.contains_key(name) => (Some(FileState::Suspect), None),
            Err(error) => (Some(self.reject(directory, name, error, now)), None),
        };
        match state {
            Some(state) => self.known.insert(name.to_owned(), (stamp, state)),
            None => self.known.remove(name),
        };
        Ok(arrival)
    }

    fn reject(&mut self, directory: &Directory, name: &OsStr, error: Error, now: i64) -> FileState {
        // A bundle in a newer format keeps its name, so that it is read after the upgrade.
        let file = if error.kind() == ErrorKind::NewerFormat { name.to_owned() } else { directory.set_aside(name) };
        let error = error.within(format!("rejected {}", file.display()));
        let error = error.fix("remove that file; its entries are sent again. If this happens often, check the disk");
        if self.rejections.len() == REJECTIONS_SHOWN_MAX {
            // The rejection is logged here, because the hub logs only the alerts that are still shown.
            self.rejections.pop_front().into_iter().for_each(|oldest| tracing::warn!("{}", oldest.error));
        }
        self.rejections.push_back(Rejection { file, error, at: now });
        FileState::Done
    }

    pub(super) fn report(&self, now: i64, alerts: &mut Alerts) {
        let mut warn = |subject: String, error: Error| alerts.entry(subject).or_insert((Severity::Warning, error)).0;
        for Rejection { file, error, .. } in &self.rejections {
            warn(file.display().to_string(), error.clone());
        }
        let foreign = self.known.iter().filter_map(|(name, (_, state))| match state {
            FileState::Foreign { from, to, since } if now.abs_diff(*since) >= FOREIGN_AFTER_SECONDS => {
                Some((name, from, to))
            }
            _ => None,
        });
        for (name, from, to) in foreign.take(REJECTIONS_SHOWN_MAX) {
            let message = format!("{} is meant for another node or link, from {from:.64} to {to:.64}", name.display());
            let fix = format!("take the disk to {to:.64}, unless that node shares this folder; the file is kept");
            warn(format!("from {from:.64} to {to:.64}"), Error::failed(message).fix(fix));
        }
        if self.oldest_waiting().is_some() {
            let error = Error::transient("bundles wait in the folder until the inbox has room");
            warn("inbox".to_owned(), error.fix("keep the disk mounted while apply catches up, or raise `inbox_limit`"));
        }
    }
}

/// Reads and decrypts a file. The outer error rejects the file, and the inner one leaves the file where it is.
fn open(endpoint: &Endpoint, directory: &Directory, file: File, now: i64) -> Result<Result<Content, FileState>> {
    let (name, stamp) = file;
    let read = |bytes_max| match directory.read(name, bytes_max) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(|cause| Error::failed(format!("cannot read the file: {cause}"))),
    };
    let Some(start) = read(HEADER_BYTES_MAX)? else { return Ok(Err(FileState::Done)) };
    let (Header { from, to, .. }, _) = Header::read(&start)?;
    let config = &endpoint.setup.config;
    if (&from, &to) != (&endpoint.peer, &config.node) {
        let is_here = |kind: &LinkKind| matches!(kind, LinkKind::Folder { path, .. } if *path == directory.path);
        let is_own = from == config.node || to == config.node && config.links_to(&from).any(|link| is_here(&link.kind));
        return Ok(Err(if is_own { FileState::Done } else { FileState::Foreign { from, to, since: now } }));
    }
    if stamp.bytes > BUNDLE_BYTES_MAX as u64 {
        return Err(Error::failed(format!("it is larger than the limit of {} MiB", BUNDLE_BYTES_MAX >> 20)));
    }
    read(BUNDLE_BYTES_MAX)?.map_or(Ok(Err(FileState::Done)), |bundle| endpoint.unseal(&bundle).map(Ok))
}
