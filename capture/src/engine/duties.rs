//! Serving the streams' jobs between passes. Their trouble is shown and tried again, and never stops live capture.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Backoff, Class, Error, ErrorKind, Instant, Result};
use redoferry_oracle::catalog;
use redoferry_queue::{Role, Severity};

use super::{Engine, State};
use crate::jobs::Duty;

const RETRY_PAUSE_MAX: Duration = Duration::from_secs(10);

/// The duties whose last step failed, by subject.
pub(crate) type Setbacks = BTreeMap<String, Setback>;

pub(crate) struct Setback {
    backoff: Backoff,
    retry_at: Instant,
}

impl Engine {
    /// Whether a request or a job asks for a pass before the cycle is over.
    pub(crate) fn has_work(&mut self) -> Result<bool> {
        Ok(self.has_new_request()? || !self.due_duties()?.is_empty())
    }

    /// Whether a mark or a table waits for redo, so that a long cycle would hold it up.
    pub(crate) fn awaits_redo(&self) -> bool {
        !self.marks.is_empty() || self.state.as_ref().is_none_or(|state| state.streams.awaits_redo())
    }

    /// Takes a step in each job that is due. To follow a pass that was current, so that the SCN read from is fresh.
    pub(crate) fn serve(&mut self) -> Result<()> {
        for (policy, duty) in self.due_duties()? {
            let (subject, mut state) = (duty.describe(&policy), self.take_state()?);
            match self.advance(&policy, duty, &mut state).and_then(|()| self.save(state)) {
                Ok(()) => self.forget_setback(&subject)?,
                // A job that costs the session each time must wait its turn too, or those behind it would starve.
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    return self.note_setback(subject, error.clone()).and(Err(error));
                }
                Err(error) => self.note_setback(subject, error)?,
            }
        }
        Ok(())
    }

    fn due_duties(&mut self) -> Result<Vec<(String, Duty)>> {
        if self.source.session().is_none() {
            return Ok(Vec::new());
        }
        let state = self.take_state()?;
        let mut due = self.state.insert(state).streams.due_duties(&self.store.outbox)?;
        let is_due = |subject: &String| due.iter().any(|(policy, duty)| duty.describe(policy) == *subject);
        for subject in self.setbacks.keys().filter(|subject| !is_due(subject)).cloned().collect::<Vec<_>>() {
            self.forget_setback(&subject)?;
        }
        let now = Instant::now();
        due.retain(|(policy, duty)| self.setbacks.get(&duty.describe(policy)).is_none_or(|it| it.retry_at <= now));
        Ok(due)
    }

    fn advance(&mut self, policy: &str, duty: Duty, state: &mut State) -> Result<()> {
        let Some(session) = self.source.session() else { return Ok(()) };
        let character_set = match &mut self.character_set {
            Some(known) => known,
            unknown => unknown.insert(catalog::character_set(session)?),
        };
        state.streams.advance(policy, duty, state.progress.scn, character_set, session, &mut self.store)
    }

    fn note_setback(&mut self, subject: String, error: Error) -> Result<()> {
        let is_passing = error.class() == Class::Transient || matches!(error.ora(), Some(1466 | 1555 | 8181));
        let (severity, error) = (if is_passing { Severity::Warning } else { Severity::Error }, error.within(&subject));
        if self.outbox().raise(Role::Capture, &subject, severity, &error)?.is_changed() {
            tracing::warn!("{error}");
        }
        let first = || Setback { backoff: Backoff::up_to(RETRY_PAUSE_MAX), retry_at: Instant::now() };
        let setback = self.setbacks.entry(subject).or_insert_with(first);
        setback.retry_at = Instant::now() + setback.backoff.delay();
        Ok(())
    }

    fn forget_setback(&mut self, subject: &str) -> Result<()> {
        self.setbacks.remove(subject);
        self.outbox().clear(Role::Capture, subject).map(drop)
    }
}
