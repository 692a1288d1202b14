//! The log of bundles that were written and are not yet confirmed. The outbox keeps the log, so it survives a restart.

use std::time::Duration;

use redoferry_common::{Receipt, Result, random_id};
use serde::{Deserialize, Serialize};

use super::{BundleId, Content, Endpoint, Outgoing, Span, gaps};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentLog {
    /// The key under which the outbox keeps this log.
    #[serde(skip)]
    key: String,
    /// The start of the names of this end's files, if the link is a folder.
    pub(crate) file_prefix: String,
    pub(crate) newest: BundleId,
    pub(super) seen: BundleId,
    /// The bundles with batches, oldest first.
    pub(crate) written: Vec<SentBundle>,
    /// The rest of an operator's resend request. These entries are written whatever the receipts say.
    pub(super) requested: Option<StreamSpan>,
    pub(super) last_request: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentBundle {
    pub(crate) serial: u64,
    pub(super) at_unix_seconds: i64,
    pub(super) bytes: u64,
    pub(super) spans: Vec<StreamSpan>,
    /// An operator asked for this bundle, so it stays until the peer has read it, even if receipts cover its entries.
    pub(super) is_requested: bool,
    /// The bundle was full, so merging it with others would gain nothing.
    pub(super) is_full: bool,
}

/// The entries `first` to `last` of one stream.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct StreamSpan {
    pub(super) stream: i64,
    pub(super) first: u64,
    pub(super) last: u64,
}

impl StreamSpan {
    pub(super) fn span(&self) -> Span {
        (self.first, self.last)
    }

    /// Returns the first range of this span that the peer has not confirmed, with the receipt that shows it.
    fn first_gap<'a>(&self, outgoing: &'a [Outgoing]) -> Option<(Span, &'a Receipt)> {
        let receipt = &outgoing.iter().find(|it| it.stream.id == self.stream)?.delivery.receipt;
        Some((*gaps(self.span(), receipt, []).first()?, receipt))
    }
}

impl SentLog {
    pub(crate) fn load(endpoint: &Endpoint, key: String) -> Result<Self> {
        if let Some(log) = endpoint.outbox.link_state(&key)? {
            return Ok(Self { key, ..log });
        }
        let plain = |node: &str| node.chars().filter(char::is_ascii_alphanumeric).take(32).collect::<String>();
        let author = random_id()?;
        let file_prefix = format!("{}-to-{}-{author:016x}-", plain(&endpoint.setup.config.node), plain(&endpoint.peer));
        Ok(Self { key, file_prefix, newest: BundleId { author, serial: 0 }, ..Self::default() })
    }

    pub(super) fn save(&self, endpoint: &Endpoint) -> Result<()> {
        endpoint.outbox.save_link_state(&self.key, self)
    }

    pub(super) fn spans_of(&self, stream: i64) -> impl Iterator<Item = Span> {
        self.written.iter().flat_map(|it| &it.spans).filter(move |it| it.stream == stream).map(StreamSpan::span)
    }

    /// Notes a bundle from the peer, and forgets the bundles that it shows to be lost, so that their entries are sent
    /// again. `is_unread` says whether a serial may still wait in the store.
    pub(crate) fn note_arrival(
        &mut self,
        endpoint: &Endpoint,
        content: &Content,
        is_unread: impl Fn(&Self, u64) -> bool,
    ) -> Result<()> {
        let before = self.clone();
        if content.wants_reply && self.seen.is_superseded_by(content.id) {
            self.seen = content.id;
        }
        if content.seen.author == self.newest.author {
            // A restored outbox must not use a serial twice.
            self.newest.serial = self.newest.serial.max(content.seen.serial.min(1 << 62));
            let mut answered = endpoint.outgoing()?;
            answered.retain(|outgoing| content.receipts.iter().any(|answer| answer.name == outgoing.name));
            let is_lacking = |sent: &StreamSpan| sent.first_gap(&answered).is_some_and(is_certain);
            self.written.retain_mut(|written| {
                let may_wait = content.oldest_waiting.is_some_and(|oldest| oldest <= written.serial)
                    && is_unread(&before, written.serial);
                let is_past = written.serial <= content.seen.serial && !may_wait;
                written.is_requested &= !is_past;
                !(is_past && written.spans.iter().any(is_lacking))
            });
        }
        if *self != before { self.save(endpoint) } else { Ok(()) }
    }

    /// Forgets the bundles that are confirmed, and those that have gone unconfirmed for too long.
    pub(super) fn prune(&mut self, outgoing: &[Outgoing], resend_after: Duration, now: i64) {
        let is_unconfirmed = |sent: &StreamSpan| sent.first_gap(outgoing).is_some();
        self.written.retain(|written| {
            // The difference is absolute, so that a clock that was set back does not delay the resend.
            let is_overdue = now.abs_diff(written.at_unix_seconds) > resend_after.as_secs();
            !is_overdue && (written.is_requested || written.spans.iter().any(is_unconfirmed))
        });
    }
}

/// A receipt lists only so many spans, so a gap beyond the last of them may not be real.
fn is_certain((gap, receipt): (Span, &Receipt)) -> bool {
    receipt.stored_beyond.get(Receipt::SPANS_BEYOND_MAX - 1).is_none_or(|last| gap.0 <= last.1)
}
