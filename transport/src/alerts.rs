//! How every part of transport says what is wrong.

use std::collections::BTreeMap;

use redoferry_common::Error;
use redoferry_queue::Severity;

/// What is wrong now, by subject. The hub shows these in `redoferry status`.
pub(crate) type Alerts = BTreeMap<String, (Severity, Error)>;
