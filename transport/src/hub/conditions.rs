//! Keeps the conditions in the outbox equal to what is wrong now, and logs each change once.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::Result;
use redoferry_queue::{Outbox, Role, Severity};

use crate::bundle::Troubles;

#[derive(Default)]
pub(super) struct Conditions {
    messages: BTreeMap<String, String>,
    is_saved: bool,
}

impl Conditions {
    pub(super) fn show(&mut self, troubles: &Troubles, outbox: &Outbox) {
        let messages = troubles.iter().map(|(subject, (_, error))| (subject.clone(), error.message().to_owned()));
        let messages: BTreeMap<_, _> = messages.collect();
        if messages != self.messages {
            // The log comes first, since the trouble may be that the outbox can't be written.
            self.log_changes(troubles);
            (self.messages, self.is_saved) = (messages, false);
        }
        if !self.is_saved {
            self.is_saved = save(troubles, outbox).inspect_err(|error| tracing::debug!("{error}")).is_ok();
        }
    }

    fn log_changes(&self, troubles: &Troubles) {
        for (subject, (severity, error)) in troubles {
            match severity {
                _ if self.messages.get(subject).is_some_and(|known| known == error.message()) => {}
                Severity::Warning => tracing::warn!("{error}"),
                Severity::Error => tracing::error!("{error}"),
            }
        }
        for subject in self.messages.keys().filter(|subject| !troubles.contains_key(*subject)) {
            tracing::info!("{subject}: cleared");
        }
    }
}

/// This also clears what an earlier process left behind.
fn save(troubles: &Troubles, outbox: &Outbox) -> Result<()> {
    for (subject, (severity, error)) in troubles {
        outbox.raise(Role::Transport, subject, *severity, error)?;
    }
    let own = outbox.alerts()?.into_iter().filter(|condition| condition.role == Role::Transport.to_string());
    let subjects: BTreeSet<_> = own.map(|condition| condition.subject).collect();
    for subject in subjects.iter().filter(|subject| !troubles.contains_key(*subject)) {
        outbox.clear(Role::Transport, subject)?;
    }
    Ok(())
}
