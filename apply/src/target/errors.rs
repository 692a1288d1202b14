//! The errors that every target reports in the same words.

use redoferry_common::{Error, ErrorKind};

/// Why a change did not change exactly one row.
#[derive(Clone)]
pub enum RowError {
    NoRow,
    ManyRows,
    Error(Error),
}

impl RowError {
    pub fn unless_one_row(count: u64) -> Result<(), Self> {
        match count {
            0 => Err(Self::NoRow),
            1 => Ok(()),
            _ => Err(Self::ManyRows),
        }
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        if let Self::Error(error) = self { error.kind() } else { ErrorKind::Other }
    }
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

pub fn checkpoint_moved() -> Error {
    Error::transient("the checkpoint in the target is not where this node left it").fix(
        "after a restore of the target, do nothing; if this error comes back, stop the other node that applies this \
         stream to the same database",
    )
}

const COPY_LOB: &str = "copy this row's LOB from the source; the stream goes on by itself";

pub fn lob_is_null() -> Error {
    Error::failed("the source changed part of a LOB that is NULL at the target").fix(COPY_LOB)
}

pub fn lob_type_mismatch() -> Error {
    Error::failed("the source changed part of a LOB, and the target holds another type of value there").fix(COPY_LOB)
}

/// An entry that no capture of this version writes.
pub(crate) fn malformed(what: impl Into<String>) -> Error {
    Error::failed(what).fix("run the same Redoferry here as at the origin; if you do, report this as a defect")
}
