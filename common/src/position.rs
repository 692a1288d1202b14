//! A place in the source database's own log.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// Orders a source's commits: an SCN in Oracle, an LSN in PostgreSQL. Zero is before everything.
///
/// Users see it as "SCN". It is not a [`crate::StreamPosition`], which numbers the entries that capture makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogPosition(pub u64);

impl LogPosition {
    pub const ZERO: Self = Self(0);
    pub const MAX: Self = Self(u64::MAX);
}

impl Display for LogPosition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}
