//! What a kind of link that carries bundles must implement.

use std::io;
use std::time::Duration;

use redoferry_common::Result;

use super::{Endpoint, SentLog};
use crate::Alerts;

/// This node's end of one link that carries bundles.
pub(crate) trait BundleLink {
    /// Does a little work, adds what is wrong to `alerts`, and returns how long to wait before the next step.
    fn step(&mut self, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Duration>;
}

/// What a sweep does with the newest bundle, which holds the newest receipts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Newest {
    Keep,
    /// Another bundle is about to be written in its place.
    Replace,
}

/// Where the writer leaves bundles until the peer fetches them: a folder, or a queue on a server.
pub(crate) trait BundleStore {
    /// Whether the bundle may still be there, unread.
    fn holds(&self, log: &SentLog, serial: u64) -> bool;

    /// Adds a bundle. The inner error comes from a disk, and the writer may avoid it with smaller bundles.
    fn put(&self, log: &SentLog, serial: u64, bundle: &[u8]) -> Result<io::Result<()>>;

    /// Removes this end's bundles that are out of date, and returns the bytes that count against `capacity`.
    fn sweep(&self, log: &SentLog, newest: Newest) -> u64;

    /// Whether [`Self::sweep`] can take a bundle back.
    fn can_withdraw(&self) -> bool;

    /// Whether unconfirmed bundles are known to be on their way, however old they are.
    fn is_delivering(&self) -> bool {
        false
    }

    /// Whether the store accepts only the batches that the peer needs next.
    fn is_crowded(&self) -> bool {
        false
    }
}
