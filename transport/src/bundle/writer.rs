//! Writes the next bundle to a [`BundleStore`], and removes this end's bundles that are no longer needed.
//!
//! The writer takes the lowest entries that are neither in the newest receipt nor in the [`SentLog`]. So an unconfirmed
//! bundle that is dropped from the log is sent again.

use std::io::ErrorKind;
use std::time::Duration;

use redoferry_common::{Backoff, Error, Order, Result};
use redoferry_queue::Severity;

use super::selector::{Overflow, Selection, Selector};
use super::sent_log::{SentBundle, StreamSpan};
use super::{BundleId, BundleStore, Content, Endpoint, Ingested, Newest, SentLog, StreamReceipt, seal};
use crate::{Activity, Alerts};

const BUNDLE_BYTES_USUAL: u64 = 8 << 20;
/// A full disk halves the size of bundles down to this.
const BUNDLE_BYTES_MIN: u64 = 16 << 10;
/// This many small bundles that nobody has fetched are written again as one.
const SMALL_BUNDLES_MAX: usize = 16;
const UNCONFIRMED_BUNDLES_MAX: usize = 16_384;
const PROBE_PAUSE_FIRST: Duration = Duration::from_secs(1);
const PROBE_PAUSE_MAX: Duration = Duration::from_secs(32);
/// Allows for counts and serials that grow by a few bytes.
const SLACK_BYTES: u64 = 32;

/// What one call of [`Writer::write`] works with.
pub(crate) struct WriteContext<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) store: &'a dyn BundleStore,
    pub(crate) oldest_waiting: Option<u64>,
    pub(crate) now: i64,
}

/// What a bundle holds besides its batches.
#[derive(PartialEq)]
struct Control {
    receipts: Vec<StreamReceipt>,
    orders: Vec<Order>,
    seen: BundleId,
    oldest_waiting: Option<u64>,
}

pub(crate) struct Writer {
    capacity_bytes: Option<u64>,
    resend_after: Duration,
    pub(crate) selector: Selector,
    bundle_bytes_max: u64,
    /// The control part of the newest bundle, if that bundle went to the current store.
    last_control: Option<Control>,
    /// Whether the newest bundle wanted a reply. A bundle that replaces it must then want a reply too.
    has_asked: bool,
    must_ask: bool,
    written_at: i64,
    probe_backoff: Backoff,
    probe_pause: Duration,
}

impl Writer {
    pub(crate) fn new(capacity_bytes: Option<u64>, resend_after: Duration) -> Self {
        Self {
            capacity_bytes,
            resend_after,
            selector: Selector::default(),
            bundle_bytes_max: BUNDLE_BYTES_USUAL,
            last_control: None,
            has_asked: false,
            must_ask: true,
            written_at: 0,
            probe_backoff: Backoff::between(2 * PROBE_PAUSE_FIRST, PROBE_PAUSE_MAX),
            probe_pause: PROBE_PAUSE_FIRST,
        }
    }

    pub(crate) fn note_arrival(&mut self, ingested: &Ingested) {
        // The ignored receipt may really be the newest. The reply to the next bundle will prove that.
        self.must_ask |= ingested.had_stale_receipt;
    }

    /// Forgets what was last written, because the next store may be another disk or an emptied server.
    pub(crate) fn start_over(&mut self) {
        (self.last_control, self.must_ask, self.bundle_bytes_max) = (None, true, BUNDLE_BYTES_USUAL);
    }

    /// Writes at most one bundle.
    pub(crate) fn write(&mut self, context: &WriteContext, log: &mut SentLog, alerts: &mut Alerts) -> Result<Activity> {
        let WriteContext { endpoint, store, oldest_waiting, now } = *context;
        let (outgoing, before) = (endpoint.outgoing()?, log.clone());
        log.prune(&outgoing, if store.is_delivering() { Duration::MAX } else { self.resend_after }, now);
        if store.can_withdraw() {
            self.forget_small_bundles(log, store);
        }
        if log.requested.is_none()
            && let Some(request) = endpoint.outbox.next_resend(&endpoint.peer, log.last_request)?
        {
            log.requested = Some(StreamSpan { stream: request.stream, first: request.first, last: request.last });
            log.last_request = request.id;
        }
        log.requested.take_if(|request| outgoing.iter().all(|it| it.stream.id != request.stream));
        if *log != before {
            log.save(endpoint)?;
        }

        let offers = outgoing.iter().map(|it| endpoint.offer(it)).collect::<Result<Vec<_>>>()?;
        let orders: Vec<_> = offers.iter().flat_map(|offer| offer.orders.clone()).collect();
        let control = Control { receipts: endpoint.receipts()?, orders, seen: log.seen, oldest_waiting };
        let is_newest_there = store.holds(log, log.newest.serial);
        let awaits_reply = !log.written.is_empty()
            || !control.orders.is_empty()
            || outgoing.iter().any(|it| it.delivery.applied() < it.delivery.receipt.stored.entry);
        // A probe asks the peer for a reply, because only a reply shows which bundles were lost.
        let is_probe_due = awaits_reply
            && !(is_newest_there && self.has_asked)
            && now.abs_diff(self.written_at) as f64 > self.probe_pause.as_secs_f64().ceil();
        let has_new_orders =
            self.last_control.as_ref().is_none_or(|last| last.orders != control.orders) && !control.orders.is_empty();
        let asks = !offers.is_empty() && (self.must_ask || is_probe_due || has_new_orders);
        let must_send = asks || self.last_control.as_ref() != Some(&control) && !control.receipts.is_empty();
        let has_entries = log.requested.is_some() && !store.is_crowded()
            || outgoing.iter().any(|it| {
                let first = self.selector.unwritten(endpoint, it, log).first().map(|span| span.0);
                first.is_some_and(|first| !store.is_crowded() || first == it.delivery.receipt.stored.entry + 1)
            });
        let used_bytes = store.sweep(log, Newest::Keep);
        if !must_send && !has_entries {
            return Ok(Activity::Idle);
        }

        let mut content = Content {
            id: BundleId { serial: log.newest.serial + 1, ..log.newest },
            wants_reply: asks || self.has_asked && is_newest_there,
            seen: control.seen,
            oldest_waiting: control.oldest_waiting,
            offers,
            receipts: control.receipts.clone(),
        };
        let copies = seal::keys_of(&endpoint.setup, &endpoint.peer)?.len() as u64;
        let bare_bytes = endpoint.seal(&content)?.len() as u64 + SLACK_BYTES * copies;
        // Room is kept for one bundle without batches, so that receipts and orders always get through.
        let capacity = self.capacity_bytes.unwrap_or(u64::MAX);
        let room = capacity.saturating_sub(used_bytes + 2 * bare_bytes) / copies;
        let mut after = log.clone();
        let room = if log.written.len() >= UNCONFIRMED_BUNDLES_MAX { 0 } else { room };
        let selection = match has_entries {
            true => self.selector.select(endpoint, &outgoing, &mut after, &mut content, room, self.bundle_bytes_max)?,
            false => Selection::default(),
        };
        if let Some(overflow) = selection.overflow.filter(|_| selection.spans.is_empty()) {
            let needed = overflow.bytes * copies + 2 * bare_bytes;
            if needed > capacity {
                alerts.insert("full".to_owned(), too_large(overflow.entry, needed));
            } else if make_room(context, log, overflow, alerts)? == Activity::Busy {
                return Ok(Activity::Busy);
            }
        }
        if selection.spans.is_empty() && !must_send {
            *log = after;
            return Ok(Activity::busy_if(selection.has_more));
        }
        content.wants_reply |= !selection.spans.is_empty();
        let bundle = endpoint.seal(&content)?;
        let bytes = bundle.len() as u64;
        if self.capacity_bytes.is_some() && store.sweep(log, Newest::Replace) + bytes > capacity {
            alerts.entry("full".to_owned()).or_insert_with(|| full_warning(&endpoint.peer));
            return Ok(Activity::Idle);
        }

        // The serial is saved first, because a serial that is used again after a crash could confirm the wrong bundle.
        (log.newest, after.newest) = (content.id, content.id);
        log.save(endpoint)?;
        if let Err(cause) = store.put(log, content.id.serial, &bundle)? {
            self.last_control = None;
            return self.on_write_error(&cause, &endpoint.peer, alerts);
        }
        (self.last_control, self.has_asked, self.must_ask, self.written_at) =
            (Some(control), content.wants_reply, false, now);
        if !selection.spans.is_empty() {
            let (serial, is_requested) = (content.id.serial, after.requested != log.requested);
            let (spans, is_full) = (selection.spans, selection.has_more);
            after.written.push(SentBundle { serial, at_unix_seconds: now, bytes, spans, is_requested, is_full });
            self.probe_backoff.reset();
            self.probe_pause = PROBE_PAUSE_FIRST;
        } else if is_probe_due {
            self.probe_pause = self.probe_backoff.delay();
        }
        *log = after;
        log.save(endpoint).map(|()| Activity::busy_if(selection.has_more))
    }

    fn on_write_error(&mut self, cause: &std::io::Error, peer: &str, alerts: &mut Alerts) -> Result<Activity> {
        let error = Error::transient(format!("cannot write to the folder: {cause}"));
        let fix = match cause.kind() {
            ErrorKind::NotFound => return Ok(Activity::Idle),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                self.bundle_bytes_max = (self.bundle_bytes_max / 2).max(BUNDLE_BYTES_MIN);
                format!("take the disk to {peer}, which empties it, or free some space on it")
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied => {
                format!("mount a writable disk to send anything to {peer}; bundles on this disk are still read")
            }
            _ => return Err(error.fix("check the disk; nothing is lost, and writing resumes automatically")),
        };
        alerts.insert("unwritable".to_owned(), (Severity::Warning, error.fix(fix)));
        Ok(Activity::Idle)
    }

    fn forget_small_bundles(&self, log: &mut SentLog, store: &dyn BundleStore) {
        let is_small = |it: &&SentBundle| it.bytes < self.bundle_bytes_max / 32 && !it.is_requested && !it.is_full;
        let small = log.written.iter().filter(is_small).map(|it| it.serial);
        let small: Vec<_> = small.filter(|serial| store.holds(log, *serial)).collect();
        if small.len() >= SMALL_BUNDLES_MAX {
            log.written.retain(|written| !small.contains(&written.serial));
        }
    }
}

fn full_warning(peer: &str) -> (Severity, Error) {
    let error = Error::transient("the folder is filled to its `capacity`, and more entries are waiting");
    (Severity::Warning, error.fix(format!("take the disk to {peer} and back, or mount another disk")))
}

fn too_large(entry: u64, needed: u64) -> (Severity, Error) {
    let error = Error::failed(format!("entry {entry} needs {needed} bytes, more than the link's `capacity`"));
    (Severity::Error, error.fix("raise `capacity` in nodes.toml"))
}

/// Withdraws a bundle that the peer cannot apply before the entry that did not fit, or else reports a full store.
fn make_room(context: &WriteContext, log: &mut SentLog, overflow: Overflow, alerts: &mut Alerts) -> Result<Activity> {
    let is_later = |written: &SentBundle| {
        log.requested.is_none()
            && context.store.holds(log, written.serial)
            && written.spans.iter().all(|it| it.stream == overflow.stream && it.first > overflow.entry)
    };
    let Some(later) = log.written.iter().rposition(is_later) else {
        alerts.insert("full".to_owned(), full_warning(&context.endpoint.peer));
        return Ok(Activity::Idle);
    };
    log.written.remove(later);
    log.save(context.endpoint).map(|()| Activity::Busy)
}
