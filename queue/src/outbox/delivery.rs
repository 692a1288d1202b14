//! How far a destination has come in a stream, and what follows from that.

use redoferry_common::{Error, Receipt, ReceiptVersion, route_command};

use super::streams::OutStream;

/// Whether a destination follows its stream, is detached from it, or is ordered to jump ahead in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Attachment {
    #[default]
    Attached,
    /// The destination gets nothing, and nothing is kept for it.
    Detached { by: String },
    /// The destination is ordered to skip the entries up to `to`, and no receipt has shown the jump yet.
    Resetting { to: u64 },
}

/// How far a stream has been sent over a diode, from which no receipt comes back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendProgress {
    pub sent: u64,
    /// Entries up to here were first sent longer ago than the link retains them.
    pub released: u64,
}

/// How a receipt arrived. A session brings the newest receipt, but a bundle may be of any age.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Via {
    Session,
    Bundle,
}

/// How far one destination has come in one stream, according to its last receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    pub destination: String,
    pub receipt: Receipt,
    /// The destination holds entries that this outbox never wrote.
    pub is_fork: bool,
    pub heard_at_unix_seconds: Option<i64>,
    pub attachment: Attachment,
}

impl Delivery {
    /// The last entry of this outbox's history that the destination has applied.
    pub fn applied(&self) -> u64 {
        if self.is_fork { 0 } else { self.receipt.report.applied.entry }
    }

    /// The version of the last receipt, if any has arrived.
    pub fn receipt_version(&self) -> Option<ReceiptVersion> {
        self.heard_at_unix_seconds.map(|_| self.receipt.version())
    }

    /// Whether a receipt from a bundle, which may be of any age, is at least as new as this one.
    ///
    /// `follows` is the version that the destination last knew this node to hold. A receipt from another inbox counts
    /// only if this node still holds that version, which proves that the receipt was written later.
    pub(crate) fn is_superseded_by(&self, receipt: &Receipt, follows: Option<ReceiptVersion>) -> bool {
        self.receipt_version().is_none_or(|held| {
            if held.inbox == receipt.inbox { !receipt.version().precedes(held) } else { follows == Some(held) }
        })
    }

    pub fn is_detached(&self) -> bool {
        matches!(self.attachment, Attachment::Detached { .. })
    }

    /// The last entry that the outbox need not keep for this destination, which has come as far as `reached`.
    pub fn not_needed_through(&self, stream: &OutStream, reached: u64) -> u64 {
        match self.attachment {
            Attachment::Attached => reached,
            Attachment::Detached { .. } => stream.head.entry,
            Attachment::Resetting { to } => to.max(reached),
        }
    }

    /// Why nothing can be sent to this destination, however good the link.
    pub fn obstacle(&self, stream: &OutStream) -> Option<Error> {
        let stored = self.receipt.stored.entry;
        let [mend, reload] = ["mend", "reload"].map(|action| route_command(action, &stream.policy, &self.destination));
        let fix = |section| {
            format!(
                "run `{mend}` at the origin, or `{reload}` to send every row; see \"{section}\" in docs/guides/runbook.md"
            )
        };
        let (message, fix) = match &self.attachment {
            Attachment::Detached { by } => (format!("it was detached by {by}, and gets nothing"), fix("Detaching")),
            _ if !self.is_fork && stored >= stream.purged => return None,
            Attachment::Resetting { to } => (
                format!("it is to jump to entry {}, and has not confirmed that yet", to + 1),
                format!(
                    "it does so once its link is up and its apply runs; if both are so, run `{mend}` at the origin"
                ),
            ),
            Attachment::Attached if self.is_fork => (
                format!("its history up to entry {stored} is not this outbox's, which was rebuilt or restored"),
                fix("A fork"),
            ),
            Attachment::Attached => (
                format!("it needs entries {} to {}, which are already cleaned up", stored + 1, stream.purged),
                fix("A destination that is too far behind"),
            ),
        };
        Some(Error::failed(message).fix(fix))
    }
}
