//! Writes the next bundle to a shelf, and removes this end's bundles that are of no more use.
//!
//! It writes the lowest entries that are neither in the newest receipt nor in the ledger. So whatever leaves the
//! ledger unconfirmed is sent again.

mod cargo;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use redoferry_common::{Error, Order, Result};
use redoferry_queue::Severity;

use super::Shelf;
use super::ledger::{Ledger, Written};
use crate::bundle::{Answer, Content, Exchange, Span, Stamp, Taken, Troubles, seal};
use cargo::{Cargo, full, make_room};

const BUNDLE_BYTES_USUAL: u64 = 8 << 20;
/// A full disk halves the size of bundles down to this.
const BUNDLE_BYTES_MIN: u64 = 16 << 10;
/// This many small bundles that nobody has fetched are written again as one.
const SMALL_BUNDLES_MAX: usize = 16;
const UNCONFIRMED_BUNDLES_MAX: usize = 16_384;
const PROBE_PAUSE_SECONDS_MAX: u64 = 32;
/// Allows for counts and serials that grow by a few bytes.
const SLACK_BYTES: u64 = 32;

/// One look at the shelf.
pub(crate) struct Visit<'a> {
    pub(crate) exchange: &'a Exchange,
    pub(crate) shelf: &'a dyn Shelf,
    pub(crate) oldest_waiting: Option<u64>,
    pub(crate) now: i64,
}

/// What a bundle says besides its batches.
#[derive(PartialEq)]
struct News {
    answers: Vec<Answer>,
    orders: Vec<Order>,
    seen: Stamp,
    oldest_waiting: Option<u64>,
}

pub(crate) struct Writer {
    capacity_bytes: Option<u64>,
    resend_after: Duration,
    is_for_loads: bool,
    bundle_bytes_max: u64,
    /// What the newest bundle said, if that went to the disk which is in now.
    told: Option<News>,
    /// Whether the newest bundle wanted an answer, which a bundle that replaces it must then want too.
    has_asked: bool,
    must_ask: bool,
    written_at: i64,
    probe_pause_seconds: u64,
    /// By stream, what belongs to the pair's other links.
    passed_over: BTreeMap<i64, Vec<Span>>,
    is_divided: bool,
}

impl Writer {
    pub(crate) fn new(capacity_bytes: Option<u64>, resend_after: Duration, is_for_loads: bool) -> Self {
        Self {
            capacity_bytes,
            resend_after,
            is_for_loads,
            bundle_bytes_max: BUNDLE_BYTES_USUAL,
            told: None,
            has_asked: false,
            must_ask: true,
            written_at: 0,
            probe_pause_seconds: 1,
            passed_over: BTreeMap::new(),
            is_divided: false,
        }
    }

    pub(crate) fn note_arrival(&mut self, taken: &Taken) {
        // If it was in truth the newest, the answer to the next bundle will prove that.
        self.must_ask |= taken.had_stale_receipt;
    }

    /// The next shelf may hold nothing of what was written.
    pub(crate) fn start_over(&mut self) {
        (self.told, self.must_ask, self.bundle_bytes_max) = (None, true, BUNDLE_BYTES_USUAL);
    }

    pub(super) fn await_medium(&mut self, exchange: &Exchange, ledger: &Ledger, troubles: &mut Troubles) -> Result<()> {
        self.start_over();
        for outgoing in exchange.outgoing()? {
            while let Some(span) = self.unwritten(exchange, &outgoing, ledger).first().copied() {
                let batch = exchange.supply().batch_holding(&outgoing.stream, span.0)?;
                let Some(batch) = batch else { break };
                if !self.is_divided || batch.summary().is_load == self.is_for_loads {
                    let error = Error::transient(format!("it is absent, and entries of {} wait for it", outgoing.name));
                    let error = error.fix("mount the disk there; they are then written by themselves");
                    troubles.insert("absent".to_owned(), (Severity::Warning, error));
                    return Ok(());
                }
                self.pass_over(outgoing.stream.id, (span.0, batch.end().entry));
            }
        }
        Ok(())
    }

    /// Says whether there is more to write at once.
    pub(crate) fn write(&mut self, visit: &Visit, ledger: &mut Ledger, troubles: &mut Troubles) -> Result<bool> {
        let Visit { exchange, shelf, now, .. } = *visit;
        let (outgoing, before) = (exchange.outgoing()?, ledger.clone());
        ledger.settle(&outgoing, if shelf.is_delivering() { Duration::MAX } else { self.resend_after }, now);
        if shelf.can_withdraw() {
            self.forget_small_bundles(ledger, shelf);
        }
        if ledger.requested.is_empty()
            && let Some(request) = exchange.outbox.next_resend(&exchange.peer, ledger.last_request)?
        {
            ledger.requested.push((request.stream, (request.first, request.last)));
            ledger.last_request = request.id;
        }
        ledger.requested.retain(|(stream, _)| outgoing.iter().any(|it| it.stream.id == *stream));
        if *ledger != before {
            ledger.save(exchange)?;
        }

        let offers = outgoing.iter().map(|it| exchange.offer(it)).collect::<Result<Vec<_>>>()?;
        let orders: Vec<_> = offers.iter().flat_map(|offer| offer.orders.clone()).collect();
        let news =
            News { answers: exchange.answers()?, orders, seen: ledger.seen, oldest_waiting: visit.oldest_waiting };
        let is_newest_there = shelf.holds(ledger, ledger.newest.serial);
        let awaits_word = !ledger.written.is_empty()
            || !news.orders.is_empty()
            || outgoing.iter().any(|it| it.delivery.applied() < it.delivery.receipt.stored.entry);
        // Only an answer shows what was lost, and only a bundle that arrives is answered.
        let is_probe_due = awaits_word
            && !(is_newest_there && self.has_asked)
            && now.abs_diff(self.written_at) > self.probe_pause_seconds;
        let has_new_orders =
            self.told.as_ref().is_none_or(|told| told.orders != news.orders) && !news.orders.is_empty();
        let asks = !offers.is_empty() && (self.must_ask || is_probe_due || has_new_orders);
        let must_tell = asks || self.told.as_ref() != Some(&news) && !news.answers.is_empty();
        let has_entries = !ledger.requested.is_empty() && !shelf.is_crowded()
            || outgoing.iter().any(|it| {
                let first = self.unwritten(exchange, it, ledger).first().map(|span| span.0);
                first.is_some_and(|first| !shelf.is_crowded() || first == it.delivery.receipt.stored.entry + 1)
            });
        let used_bytes = shelf.sweep(ledger, true);
        if !must_tell && !has_entries {
            return Ok(false);
        }

        let mut content = Content {
            stamp: Stamp { serial: ledger.newest.serial + 1, ..ledger.newest },
            wants_answer: asks || self.has_asked && is_newest_there,
            seen: news.seen,
            oldest_waiting: news.oldest_waiting,
            offers,
            answers: news.answers.clone(),
        };
        let copies = seal::keys_of(&exchange.setup, &exchange.peer)?.len() as u64;
        let bare_bytes = exchange.seal(&content)?.len() as u64 + SLACK_BYTES * copies;
        // Room is kept for one bundle without batches, so that receipts and orders always get through.
        let capacity = self.capacity_bytes.unwrap_or(u64::MAX);
        let room = capacity.saturating_sub(used_bytes + 2 * bare_bytes) / copies;
        let is_ledger_full = ledger.written.len() >= UNCONFIRMED_BUNDLES_MAX;
        let mut after = ledger.clone();
        let room = if is_ledger_full { 0 } else { room };
        let cargo = match has_entries {
            true => self.load(exchange, &outgoing, &mut after, &mut content, room)?,
            false => Cargo::default(),
        };
        if let Some(left) = cargo.left.filter(|_| cargo.spans.is_empty()) {
            let needed = left.2 * copies + 2 * bare_bytes;
            if make_room(visit, ledger, left, needed, capacity, troubles)? {
                return Ok(true);
            }
        }
        if cargo.spans.is_empty() && !must_tell {
            *ledger = after;
            return Ok(cargo.has_more);
        }
        content.wants_answer |= !cargo.spans.is_empty();
        let bundle = exchange.seal(&content)?;
        let bytes = bundle.len() as u64;
        if self.capacity_bytes.is_some() && shelf.sweep(ledger, false) + bytes > capacity {
            troubles.entry("full".to_owned()).or_insert_with(|| full(&exchange.peer));
            return Ok(false);
        }

        // The serial is spent first: after a crash, one that was used twice could confirm the wrong bundle.
        (ledger.newest, after.newest) = (content.stamp, content.stamp);
        ledger.save(exchange)?;
        if let Err(cause) = shelf.put(ledger, content.stamp.serial, &bundle)? {
            self.told = None;
            return self.on_write_error(&cause, &exchange.peer, troubles);
        }
        (self.told, self.has_asked, self.must_ask, self.written_at) = (Some(news), content.wants_answer, false, now);
        if cargo.spans.is_empty() {
            self.probe_pause_seconds =
                (self.probe_pause_seconds << u8::from(is_probe_due)).min(PROBE_PAUSE_SECONDS_MAX);
        } else {
            let (serial, is_requested) = (content.stamp.serial, after.requested != ledger.requested);
            let (spans, is_full) = (cargo.spans, cargo.has_more);
            after.written.push(Written { serial, at_unix_seconds: now, bytes, spans, is_requested, is_full });
            self.probe_pause_seconds = 1;
        }
        *ledger = after;
        ledger.save(exchange).map(|()| cargo.has_more)
    }

    fn on_write_error(&mut self, cause: &std::io::Error, peer: &str, troubles: &mut Troubles) -> Result<bool> {
        let error = Error::transient(format!("cannot write to it: {cause}"));
        let fix = match cause.kind() {
            ErrorKind::NotFound => return Ok(false),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                self.bundle_bytes_max = (self.bundle_bytes_max / 2).max(BUNDLE_BYTES_MIN);
                format!("take the disk to {peer}, which empties it, or free some space on it")
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
                format!("bundles on it are still read; to send anything to {peer}, mount a disk that can be written")
            }
            _ => return Err(error.fix("check the disk; nothing is lost, and writing resumes by itself")),
        };
        troubles.insert("unwritable".to_owned(), (Severity::Warning, error.fix(fix)));
        Ok(false)
    }

    fn forget_small_bundles(&self, ledger: &mut Ledger, shelf: &dyn Shelf) {
        let is_small = |it: &&Written| it.bytes < self.bundle_bytes_max / 32 && !it.is_requested && !it.is_full;
        let small = ledger.written.iter().filter(is_small).map(|it| it.serial);
        let small: Vec<_> = small.filter(|serial| shelf.holds(ledger, *serial)).collect();
        if small.len() >= SMALL_BUNDLES_MAX {
            ledger.written.retain(|written| !small.contains(&written.serial));
        }
    }
}
