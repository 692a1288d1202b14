//! Sync jobs whose last step failed. Their trouble is shown and tried again, and never stops the capture of changes.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Backoff, Class, Error, ErrorKind, Instant, Result};
use redoferry_queue::{Outbox, Role, Severity};

use super::JobKind;
use crate::reports::show;

const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);

/// By the job's description, its back-off and the time of its next try.
#[derive(Default)]
pub(crate) struct JobBackoffs(BTreeMap<String, (Backoff, Instant)>);

impl JobBackoffs {
    /// Keeps those of the due jobs that may be tried now, and forgets the trouble of jobs that are no longer due.
    pub(crate) fn filter(&mut self, due: &mut Vec<(String, JobKind)>, outbox: &Outbox) -> Result<()> {
        let is_due = |subject: &String| due.iter().any(|(policy, kind)| kind.describe(policy) == *subject);
        for subject in Vec::from_iter(self.0.keys().filter(|subject| !is_due(subject)).cloned()) {
            self.clear(&subject, outbox)?;
        }
        let now = Instant::now();
        due.retain(|(policy, kind)| self.0.get(&kind.describe(policy)).is_none_or(|(_, retry_at)| *retry_at <= now));
        Ok(())
    }

    pub(crate) fn note_failure(&mut self, subject: String, error: Error, outbox: &Outbox) -> Result<()> {
        let is_transient = error.class() == Class::Transient || error.kind() == ErrorKind::SnapshotTooOld;
        let severity = if is_transient { Severity::Warning } else { Severity::Error };
        show(outbox, &subject, severity, Some(&error.within(&subject)))?;
        let (backoff, retry_at) =
            self.0.entry(subject).or_insert_with(|| (Backoff::up_to(RETRY_PAUSE_MAX), Instant::now()));
        *retry_at = Instant::now() + backoff.delay();
        Ok(())
    }

    pub(crate) fn clear(&mut self, subject: &str, outbox: &Outbox) -> Result<()> {
        self.0.remove(subject);
        outbox.clear(Role::Capture, subject).map(drop)
    }
}
