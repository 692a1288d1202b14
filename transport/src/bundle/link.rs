//! What a kind of link that carries bundles must implement.

use std::time::Duration;

use redoferry_common::Result;

use super::endpoint::Endpoint;
use crate::alerts::Alerts;

/// This node's end of one link that carries bundles.
pub(crate) trait BundleLink {
    /// Does a little work, adds what is wrong to `alerts`, and returns how long to wait before the next step.
    fn step(&mut self, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Duration>;
}
