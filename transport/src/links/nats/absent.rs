//! Takes the place of the `nats` link in a build without that feature.

use std::time::Duration;

use redoferry_common::config::NatsServer;
use redoferry_common::{Error, Result};

use crate::bundle::{BundleLink, Endpoint};

#[derive(Clone, Default)]
pub(crate) struct Servers {}

pub(crate) fn open(_: &Servers, _: &NatsServer, _: Duration, _: &Endpoint) -> Result<Box<dyn BundleLink>> {
    Err(Error::usage("this redoferry was built without the `nats` feature")
        .fix("build it with `cargo build --release --features nats`, or give the link another `kind`"))
}
