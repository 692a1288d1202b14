//! Opens the queues for a command. A command never creates one, because the wrong owner would lock the service out.

use std::time::{Duration, Instant};

use redoferry_common::config::Config;
use redoferry_common::{Error, Result};
use redoferry_queue::{Inbox, Outbox};

const POLL_EVERY: Duration = Duration::from_millis(50);

pub(crate) fn existing_outbox(config: &Config) -> Result<Option<Outbox>> {
    exists(config, "outbox.db")?.then(|| Outbox::open_unconverted(&config.state_folder)).transpose()
}

pub(crate) fn existing_inbox(config: &Config) -> Result<Option<Inbox>> {
    exists(config, "inbox.db")?.then(|| Inbox::open_unconverted(&config.state_folder)).transpose()
}

fn exists(config: &Config, name: &str) -> Result<bool> {
    config.state_folder.join(name).try_exists().map_err(|cause| {
        Error::failed(format!("cannot read the state folder {}: {cause}", config.state_folder.display()))
            .fix("run this as the user who owns the state folder")
    })
}

/// Calls `look` until it gives a value, or until the timeout if there is one.
pub(crate) fn poll<T>(timeout: Option<Duration>, mut look: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        let found = look()?;
        if found.is_some() || timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            return Ok(found);
        }
        std::thread::sleep(POLL_EVERY);
    }
}
