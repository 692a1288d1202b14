//! The one error type: a kind for code to decide by, and a message, a cause and a next step for people.

use std::fmt::{self, Display};
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that hold for every database. Code decides by this, never by a message's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The command line or the configuration is wrong.
    Usage,
    /// The database refused the user or password. Trying again could lock the account.
    LoginRefused,
    /// A database, peer or file is out of reach for now. A database session must be opened again.
    Unavailable,
    /// The database can't do this just now, for example because of a lock or a full tablespace.
    Busy,
    /// Another row has this key or unique value.
    DuplicateKey,
    /// A foreign key finds no parent row.
    MissingParent,
    /// A row that is deleted or given another key still has child rows.
    HasChildren,
    /// A value doesn't fit its column, or breaks another constraint.
    BadValue,
    /// The source can no longer show a table as it was at the position asked for.
    SnapshotTooOld,
    /// Changes that capture needs are gone from the source's log for good.
    LogLost,
    /// The source is another database now, or has gone back in time. The destinations may have the only newer rows.
    SourceRewound,
    /// The changes sent can't keep a table exact, so it must be read from the source again.
    NeedsResync,
    /// A table is in doubt, and the policy says to stop there.
    Doubted,
    /// Only a later release can read this format. Whatever holds it must be left as it is.
    NewerFormat,
    Other,
}

impl ErrorKind {
    /// Whether the rows are at fault, and not the database or its tables.
    pub fn is_data(self) -> bool {
        matches!(self, Self::DuplicateKey | Self::MissingParent | Self::HasChildren | Self::BadValue)
    }

    fn class(self) -> Class {
        match self {
            Self::Usage | Self::LoginRefused => Class::Usage,
            Self::Unavailable | Self::Busy => Class::Transient,
            _ => Class::Failed,
        }
    }
}

/// How an error is handled: it decides on retries and on the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The command line or the configuration must be corrected.
    Usage,
    /// Work can't go on until somebody acts.
    Failed,
    /// Trying again later may well succeed.
    Transient,
}

#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Detail>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{}", printable(message), fix.as_ref().map(|fix| format!("\n  fix: {}", printable(fix))).unwrap_or_default())]
struct Detail {
    kind: ErrorKind,
    class: Class,
    message: String,
    fix: Option<String>,
    /// Oracle's own code for the error. Only its backend decides by the code; everything else just shows it.
    ora: Option<u32>,
    /// The same for PostgreSQL.
    sqlstate: Option<String>,
    #[source]
    cause: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Detail {
            kind,
            class: kind.class(),
            message: message.into(),
            fix: None,
            ora: None,
            sqlstate: None,
            cause: None,
        }))
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// The caller may name a lighter next step. The layer that knows the route adds the command for a resync.
    pub fn needs_resync(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NeedsResync, message)
    }

    pub fn transient(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    pub fn newer(what: impl Display) -> Self {
        Self::new(ErrorKind::NewerFormat, format!("{what} is from a newer Redoferry than this one"))
            .fix("upgrade Redoferry on this node")
    }

    /// Names the next step, unless a layer closer to the cause already has.
    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix.get_or_insert_with(|| fix.into());
        self
    }

    /// Names the next step, in place of any that was given before.
    pub fn replace_fix(mut self, fix: impl Into<String>) -> Self {
        self.0.fix = Some(fix.into());
        self
    }

    pub fn with_ora(mut self, code: u32) -> Self {
        self.0.ora = Some(code);
        self
    }

    pub fn with_sqlstate(mut self, code: &str) -> Self {
        self.0.sqlstate = Some(code.to_owned());
        self
    }

    /// Sets the kind, and the class that goes with it.
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        (self.0.kind, self.0.class) = (kind, kind.class());
        self
    }

    /// Has the error handled otherwise than is usual for its kind.
    pub fn with_class(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }

    /// Puts the place or the task in front of the message.
    pub fn within(mut self, place: impl Display) -> Self {
        self.0.message = format!("{place}: {}", self.0.message);
        self
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn class(&self) -> Class {
        self.0.class
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn next_step(&self) -> Option<&str> {
        self.0.fix.as_deref()
    }

    pub fn sqlstate(&self) -> Option<&str> {
        self.0.sqlstate.as_deref()
    }

    pub fn ora(&self) -> Option<u32> {
        self.0.ora
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, out)
    }
}

/// Turns another library's error into ours, behind a few words on what was being done. It is kept as the cause.
pub trait Context<T> {
    fn context<D: Display>(self, task: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn context<D: Display>(self, task: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| {
            let mut error = Error::failed(format!("{}: {cause}", task()));
            error.0.cause = Some(Arc::new(cause));
            error
        })
    }
}

/// Spells out control characters, so that users' text can't forge a log line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_place_cause_and_the_innermost_fix_as_plain_text() {
        let error = Error::failed("bad\u{1b}[2J\nname").fix("rename it").within("APP.T").fix("something vaguer");
        assert_eq!(error.to_string(), "APP.T: bad\\u{1b}[2J\\nname\n  fix: rename it");
    }

    #[test]
    fn another_librarys_error_stays_as_the_cause() {
        let error = "x".parse::<u8>().context(|| "reading the port").unwrap_err().within("nodes.toml");
        assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "invalid digit found in string");
    }
}
