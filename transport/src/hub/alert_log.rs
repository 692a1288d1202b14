//! Keeps the alerts in the outbox equal to what is wrong now, and logs each change once.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::Result;
use redoferry_queue::{Outbox, Role, Severity};

use crate::Alerts;

#[derive(Default)]
pub(super) struct AlertLog {
    messages: BTreeMap<String, String>,
    is_saved: bool,
}

impl AlertLog {
    pub(super) fn show(&mut self, alerts: &Alerts, outbox: &Outbox) {
        let messages = alerts.iter().map(|(subject, (_, error))| (subject.clone(), error.message().to_owned()));
        let messages: BTreeMap<_, _> = messages.collect();
        if messages != self.messages {
            // The log comes first, since the trouble may be that the outbox can't be written.
            self.log_changes(alerts);
            (self.messages, self.is_saved) = (messages, false);
        }
        if !self.is_saved {
            self.is_saved = save(alerts, outbox).inspect_err(|error| tracing::debug!("{error}")).is_ok();
        }
    }

    fn log_changes(&self, alerts: &Alerts) {
        for (subject, (severity, error)) in alerts {
            match severity {
                _ if self.messages.get(subject).is_some_and(|known| known == error.message()) => {}
                Severity::Warning => tracing::warn!("{error}"),
                Severity::Error => tracing::error!("{error}"),
            }
        }
        for subject in self.messages.keys().filter(|subject| !alerts.contains_key(*subject)) {
            tracing::info!("{subject}: cleared");
        }
    }
}

/// Writes the alerts to the outbox, and clears all others, including those of an earlier process.
fn save(alerts: &Alerts, outbox: &Outbox) -> Result<()> {
    for (subject, (severity, error)) in alerts {
        outbox.raise(Role::Transport, subject, *severity, error)?;
    }
    let own = outbox.alerts()?.into_iter().filter(|alert| alert.role == Role::Transport.to_string());
    let subjects: BTreeSet<_> = own.map(|alert| alert.subject).collect();
    for subject in subjects.iter().filter(|subject| !alerts.contains_key(*subject)) {
        outbox.clear(Role::Transport, subject)?;
    }
    Ok(())
}
