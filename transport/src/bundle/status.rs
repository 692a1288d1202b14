//! What the threads of bundle links share with the hub.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::alerts::Alerts;

/// The alerts and purge requests of all bundle links. The hub shows the alerts and purges the outbox.
#[derive(Clone, Default)]
pub struct LinkStatus(Arc<Shared>);

#[derive(Default)]
struct Shared {
    alerts: Mutex<BTreeMap<String, Alerts>>,
    is_purge_wanted: AtomicBool,
}

impl LinkStatus {
    pub(crate) fn alerts(&self) -> Alerts {
        let mut all = Alerts::new();
        for (link, alerts) in self.by_link().iter() {
            for (subject, (severity, error)) in alerts {
                all.insert(format!("{link}: {subject}"), (*severity, error.clone().within(link)));
            }
        }
        all
    }

    /// Whether a receipt has been recorded, or entries released, since the last call.
    pub(crate) fn take_purge_request(&self) -> bool {
        self.0.is_purge_wanted.swap(false, Relaxed)
    }

    pub(super) fn request_purge(&self) {
        self.0.is_purge_wanted.store(true, Relaxed);
    }

    pub(crate) fn by_link(&self) -> MutexGuard<'_, BTreeMap<String, Alerts>> {
        self.0.alerts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
