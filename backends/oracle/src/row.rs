//! The values that go into a statement and come out of a query.

use std::str::FromStr;

use redoferry_common::{Error, Result};

use crate::lob::Lob;

/// A bind value. NULLs are typed, because a driver takes each array column's type from its first row.
#[derive(Clone, Debug, PartialEq)]
pub enum Bind {
    Text(Option<String>),
    Bytes(Option<Vec<u8>>),
    Integer(u64),
    /// These three are for LOB columns in INSERT and UPDATE. OCI sends temporary LOBs, and the thin driver long values.
    Clob(String),
    NClob(String),
    Blob(Vec<u8>),
}

impl From<&str> for Bind {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.to_owned()))
    }
}

impl From<redoferry_common::LogPosition> for Bind {
    fn from(scn: redoferry_common::LogPosition) -> Self {
        scn.0.into()
    }
}

impl From<u64> for Bind {
    fn from(number: u64) -> Self {
        Self::Integer(number)
    }
}

/// A fetched value. Numbers come as exact text; queries turn dates and the like into text themselves.
pub enum Field {
    Null,
    Text(String),
    Bytes(Vec<u8>),
    /// Valid until the query returns.
    Lob(Lob),
}

pub struct Row(pub Vec<Field>);

impl Row {
    /// NULL is the empty text, as it is to Oracle.
    pub fn text(&self, index: usize) -> &str {
        if let Some(Field::Text(text)) = self.0.get(index) { text } else { "" }
    }

    pub fn bytes(&self, index: usize) -> &[u8] {
        if let Some(Field::Bytes(bytes)) = self.0.get(index) { bytes } else { self.text(index).as_bytes() }
    }

    pub fn optional<T: FromStr>(&self, index: usize) -> Option<T> {
        self.text(index).trim().parse().ok()
    }

    pub fn number<T: FromStr>(&self, index: usize) -> Result<T> {
        self.optional(index).ok_or_else(|| {
            let (text, column) = (self.text(index), index + 1);
            Error::failed(format!("the database gave \"{text}\" in column {column}, which is not a number"))
        })
    }
}
