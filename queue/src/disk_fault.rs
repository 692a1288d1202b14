//! Marks a queue that can't be written with an empty file beside it, because a full disk has no room for an alert.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub(crate) const FIX: &str =
    "free some space on that disk, or check it for faults; nothing is lost, and work resumes by itself";

/// A mark lasts longer than the longest delay between two tries. It then expires, because a write that nobody tries
/// again must not leave a node unhealthy.
const MARK_LASTS: Duration = Duration::from_secs(15);

fn mark_of(queue: &Path) -> PathBuf {
    queue.with_added_extension("unwritable")
}

pub(crate) fn mark(queue: &Path) -> io::Result<()> {
    if since(queue).is_none() {
        let _there_may_be_none = clear(queue);
    }
    File::create(mark_of(queue))?.set_modified(SystemTime::now())
}

pub(crate) fn clear(queue: &Path) -> io::Result<()> {
    fs::remove_file(mark_of(queue))
}

/// When writes began to fail, if they still do.
pub(crate) fn since(queue: &Path) -> Option<SystemTime> {
    let mark = mark_of(queue).metadata().ok()?;
    let renewed = mark.modified().ok()?;
    let age = renewed.elapsed().unwrap_or_else(|ahead| ahead.duration());
    (age < MARK_LASTS).then(|| mark.created().unwrap_or(renewed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_that_is_not_renewed_lapses() {
        let folder = tempfile::tempdir().unwrap();
        let queue = folder.path().join("outbox.db");
        mark(&queue).unwrap();
        assert!(since(&queue).is_some());
        File::open(mark_of(&queue)).unwrap().set_modified(SystemTime::now() - MARK_LASTS).unwrap();
        assert_eq!(since(&queue), None);
    }
}
