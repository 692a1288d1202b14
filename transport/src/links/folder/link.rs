//! One end of a folder link: reads all of the peer's bundles, then writes its own.

use std::path::Path;
use std::time::Duration;

use redoferry_common::{Error, Result, unix_seconds};
use redoferry_queue::Severity;

use super::directory::{Directory, Listing};
use super::reader::Reader;
use crate::activity::Activity;
use crate::alerts::Alerts;
use crate::bundle::{BundleLink, BundleStore, Endpoint, SentLog, WriteContext, Writer};
use crate::traffic::Traffic;

const POLL_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct FolderLink {
    directory: Directory,
    pub(super) log: SentLog,
    pub(super) reader: Reader,
    writer: Writer,
}

impl FolderLink {
    pub(crate) fn open(path: &Path, writer: Writer, endpoint: &Endpoint, traffic: Traffic) -> Result<Self> {
        // The key holds the absolute path, because the node's folder may be named differently at each start.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let log = SentLog::load(endpoint, format!("folder/{}/{}", endpoint.peer, absolute.display()))?;
        Ok(Self { directory: Directory { path: path.to_owned(), traffic }, log, reader: Reader::default(), writer })
    }

    /// Reads or writes one bundle. `now` is in Unix seconds.
    pub(super) fn work(&mut self, endpoint: &Endpoint, now: i64, alerts: &mut Alerts) -> Result<Activity> {
        let Self { directory, log, reader, writer } = self;
        let Some(files) = directory.list()? else {
            reader.forget_files();
            writer.start_over();
            if let Some(stream) = writer.waiting_stream(endpoint, log)? {
                let error = Error::transient(format!("the folder is absent, and entries of {stream} are waiting"));
                let error = error.fix("mount the disk there; the entries are then written automatically");
                alerts.insert("absent".to_owned(), (Severity::Warning, error));
            }
            return Ok(Activity::Idle);
        };
        let store = &Listing { directory, files: &files };
        // All bundles are read before one is written, because a reply marks every unconfirmed bundle as lost.
        if let Some(file) = reader.next_due(endpoint, &files, now)? {
            if let Some((content, ingested)) = reader.read(endpoint, directory, file, now)? {
                log.note_arrival(endpoint, &content, |log, serial| store.holds(log, serial))?;
                writer.note_arrival(&ingested);
            }
            return Ok(Activity::busy_if(!reader.has_suspect_file()));
        }
        writer.write(&WriteContext { endpoint, store, oldest_waiting: reader.oldest_waiting(), now }, log, alerts)
    }
}

impl BundleLink for FolderLink {
    fn step(&mut self, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Duration> {
        let now = unix_seconds();
        let activity = self.work(endpoint, now, alerts);
        self.reader.report(now, alerts);
        Ok(if activity? == Activity::Busy { Duration::ZERO } else { POLL_EVERY })
    }
}
