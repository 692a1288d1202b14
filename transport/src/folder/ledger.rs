//! What was written to a folder and is not yet confirmed. It is kept in the outbox, and so outlives a restart.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use redoferry_common::{Receipt, Result, random_id};
use serde::{Deserialize, Serialize};

use super::Shelf;
use super::medium::BUNDLE;
use crate::bundle::{Content, Exchange, Outgoing, Span, Stamp, gaps};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    name: String,
    /// How the names of this end's files start.
    prefix: String,
    pub(super) newest: Stamp,
    pub(super) seen: Stamp,
    /// The bundles with batches, oldest first.
    pub(super) written: Vec<Written>,
    /// What an operator asked for and is still to be written, whatever the receipts say, with its stream.
    pub(super) requested: Vec<(i64, Span)>,
    pub(super) last_request: u64,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Written {
    pub(super) serial: u64,
    pub(super) at_unix_seconds: i64,
    pub(super) bytes: u64,
    pub(super) spans: Vec<(i64, Span)>,
    /// It stays until it has been read, even if the receipts say that it isn't needed.
    pub(super) is_requested: bool,
    /// More was waiting, so writing it again would take in nothing further.
    pub(super) is_full: bool,
}

impl Ledger {
    pub(super) fn load(exchange: &Exchange, path: &Path) -> Result<Self> {
        // The node's folder may be named in another way at each start.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self::load_named(exchange, format!("folder/{}/{}", exchange.peer, path.display()))
    }

    pub(crate) fn load_named(exchange: &Exchange, name: String) -> Result<Self> {
        if let Some(ledger) = exchange.outbox.link_state(&name)? {
            return Ok(ledger);
        }
        let plain = |node: &str| node.chars().filter(char::is_ascii_alphanumeric).take(32).collect::<String>();
        let author = random_id()?;
        let prefix = format!("{}-to-{}-{author:016x}-", plain(&exchange.setup.config.node), plain(&exchange.peer));
        Ok(Self { name, prefix, newest: Stamp { author, serial: 0 }, ..Self::default() })
    }

    pub(super) fn save(&self, exchange: &Exchange) -> Result<()> {
        exchange.outbox.save_link_state(&self.name, self)
    }

    pub(super) fn file_name(&self, serial: u64) -> String {
        format!("{}{serial:010}.{BUNDLE}", self.prefix)
    }

    /// The serial of a file that this end wrote, whatever its ending.
    pub(super) fn serial_of(&self, name: &OsStr) -> Option<u64> {
        name.to_str()?.strip_prefix(&self.prefix)?.split('.').next()?.parse().ok()
    }

    pub(super) fn spans_of(&self, stream: i64) -> impl Iterator<Item = Span> {
        self.written.iter().flat_map(|it| &it.spans).filter(move |(id, _)| *id == stream).map(|(_, span)| *span)
    }

    /// Forgets the bundles that the peer would have confirmed by now, had they arrived.
    pub(crate) fn note_arrival(&mut self, exchange: &Exchange, content: &Content, shelf: &dyn Shelf) -> Result<()> {
        let before = self.clone();
        if content.wants_answer {
            self.seen.advance_to(content.stamp);
        }
        if content.seen.author == self.newest.author {
            // A restored outbox must not use a serial twice.
            self.newest.serial = self.newest.serial.max(content.seen.serial.min(1 << 62));
            let mut answered = exchange.outgoing()?;
            answered.retain(|outgoing| content.answers.iter().any(|answer| answer.name == outgoing.name));
            let is_lacking = |(stream, span): &(i64, Span)| {
                answered.iter().any(|it| it.stream.id == *stream && is_known_to_lack(&it.delivery.receipt, *span))
            };
            self.written.retain_mut(|written| {
                let may_wait = content.oldest_waiting.is_some_and(|oldest| oldest <= written.serial)
                    && shelf.holds(&before, written.serial);
                let is_past = written.serial <= content.seen.serial && !may_wait;
                written.is_requested &= !is_past;
                !(is_past && written.spans.iter().any(is_lacking))
            });
        }
        if *self != before { self.save(exchange) } else { Ok(()) }
    }

    /// Forgets the bundles that are confirmed, and those that have gone unconfirmed for too long.
    pub(super) fn settle(&mut self, outgoing: &[Outgoing], resend_after: Duration, now: i64) {
        let is_unconfirmed = |(stream, span): &(i64, Span)| {
            outgoing.iter().any(|it| it.stream.id == *stream && !gaps(*span, &it.delivery.receipt, []).is_empty())
        };
        self.written.retain(|written| {
            // A clock that was set back must not put off the resend either.
            let is_overdue = now.abs_diff(written.at_unix_seconds) > resend_after.as_secs();
            !is_overdue && (written.is_requested || written.spans.iter().any(is_unconfirmed))
        });
    }
}

fn is_known_to_lack(receipt: &Receipt, span: Span) -> bool {
    let known_through = receipt.stored_beyond.get(Receipt::SPANS_BEYOND_MAX - 1).map_or(u64::MAX, |island| island.1);
    gaps(span, receipt, []).first().is_some_and(|gap| gap.0 <= known_through)
}
