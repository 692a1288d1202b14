//! The sending end: which bundle goes next, and when its next packet may leave.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Order, Result, random_id};
use serde::{Deserialize, Serialize};

use super::DiodeSettings;
use super::carousel::{Carousel, Due, Reason};
use super::packet::Packets;
use crate::Activity;
use crate::bundle::{BundleId, Content, Endpoint, Outgoing, Span, StreamOffer, StreamReceipt, gaps};

const POLL_EVERY: Duration = Duration::from_millis(50);
/// The most that the sender catches up after waking late. The unused share of the rate pays for it.
const CATCH_UP_MAX: Duration = Duration::from_millis(2);
const RATE_SHARE: f64 = 0.98;
/// In one of this many bundles a repeat goes first, or a link that is always busy would never fill a gap.
const REPEAT_FIRST_EVERY: u64 = 8;

#[derive(Default)]
pub(super) struct Sender {
    settings: DiodeSettings,
    /// Keeps this link's stored state apart from that of another diode to the same node.
    address: String,
    header_bytes: usize,
    id: BundleId,
    data_bundles: u64,
    carousels: BTreeMap<i64, Carousel>,
    /// The operator's request that is being served, and the last entry of it that has gone.
    request: Option<(u64, u64)>,
    /// A heartbeat overtakes the bundle in progress, so that the receiver does not take a large bundle for silence.
    heartbeat: Option<Packets>,
    in_progress: Option<(Packets, PendingSend)>,
    last_control: (Vec<StreamReceipt>, Vec<Order>),
    last_sent_at: Option<Duration>,
    pub(super) wake_at: Duration,
}

/// The stored id of the last resend request that this link has served in full.
#[derive(Default, Serialize, Deserialize)]
struct ServedRequests {
    last_request: u64,
}

/// What to record once a bundle has left.
#[derive(Clone, Copy)]
struct PendingSend {
    stream: i64,
    purpose: Purpose,
    through: u64,
}

#[derive(Clone, Copy)]
enum Purpose {
    Carousel(Reason),
    Request { id: u64, last: u64 },
}

/// The index of a stream among the outgoing ones, and what to send of that stream.
type Choice = (usize, Purpose, Span);

impl Sender {
    pub(super) fn new(settings: DiodeSettings, address: &str, header_bytes: usize) -> Result<Self> {
        let id = BundleId { author: random_id()?, serial: 0 };
        Ok(Self { settings, address: address.to_owned(), header_bytes, id, ..Self::default() })
    }

    /// The packet to send now, if any. `now` counts from the Unix epoch, and never goes back.
    pub(super) fn next_packet(&mut self, endpoint: &Endpoint, now: Duration) -> Result<Option<Vec<u8>>> {
        if now < self.wake_at {
            return Ok(None);
        }
        let mut packet = self.heartbeat.as_mut().and_then(Packets::next);
        if packet.is_none() && self.in_progress.is_some() && self.is_heartbeat_due(now) {
            let content = self.content(endpoint, &endpoint.outgoing()?)?;
            let packets = self.packets(endpoint, content, now)?;
            packet = self.heartbeat.insert(packets).next();
        }
        packet = packet.or_else(|| self.in_progress.as_mut()?.0.next());
        if let Some(packet) = &packet {
            let time = self.settings.time_for(packet.len() + self.header_bytes).div_f64(RATE_SHARE);
            self.wake_at = self.wake_at.max(now.saturating_sub(CATCH_UP_MAX)) + time;
        } else if let Some((_, pending)) = self.in_progress.take() {
            self.record_sent(endpoint, pending, now)?;
        } else if self.begin(endpoint, now)? == Activity::Idle {
            self.wake_at = now + POLL_EVERY;
        }
        Ok(packet)
    }

    fn is_heartbeat_due(&self, now: Duration) -> bool {
        self.last_sent_at.is_none_or(|at| now >= at + self.settings.heartbeat_every())
    }

    /// Prepares the next bundle, if one is due.
    fn begin(&mut self, endpoint: &Endpoint, now: Duration) -> Result<Activity> {
        let mut outgoing = endpoint.outgoing()?;
        outgoing.iter().try_for_each(|it| self.update_carousel(endpoint, it, now))?;
        // Streams of one rank take turns.
        for equals in outgoing.chunk_by_mut(|a, b| a.rank == b.rank) {
            equals.rotate_left((self.data_bundles - self.data_bundles / REPEAT_FIRST_EVERY) as usize % equals.len());
        }
        let mut content = self.content(endpoint, &outgoing)?;
        let Some((index, purpose, span)) = self.choose(endpoint, &outgoing, now)? else {
            let has_changed = control_of(&content) != self.last_control
                && self.last_sent_at.is_none_or(|at| now >= at + Duration::from_secs(1));
            if !has_changed && !self.is_heartbeat_due(now) {
                return Ok(Activity::Idle);
            }
            self.heartbeat = Some(self.packets(endpoint, content, now)?);
            return Ok(Activity::Busy);
        };
        let Outgoing { stream, delivery, .. } = &outgoing[index];
        let retained = (span.0.max(stream.purged + 1), span.1);
        let needed = match purpose {
            Purpose::Request { .. } => Some(retained),
            _ if delivery.is_fork || delivery.is_detached() => None,
            _ => gaps(retained, &delivery.receipt, []).first().copied(),
        };
        // About two seconds of the line, which is how long a more urgent entry may have to wait.
        let bytes_max = (self.settings.bits_per_second / 4).clamp(8 << 10, 256 << 10) as usize;
        let read = needed.map(|span| endpoint.read_batches(stream, span, bytes_max)).transpose()?;
        let pending =
            PendingSend { stream: stream.id, purpose, through: read.as_ref().map_or(span.1, |read| read.through) };
        match read.filter(|read| !read.batches.is_empty()) {
            Some(read) => {
                self.data_bundles += 1;
                let offer = &mut content.offers[index];
                offer.head = offer.head.max(read.through);
                offer.batches = read.batches.into_iter().map(Into::into).collect();
                self.in_progress = Some((self.packets(endpoint, content, now)?, pending));
            }
            None => self.record_sent(endpoint, pending, now)?,
        }
        Ok(Activity::Busy)
    }

    fn choose(&self, endpoint: &Endpoint, outgoing: &[Outgoing], now: Duration) -> Result<Option<Choice>> {
        let served: ServedRequests =
            endpoint.outbox.link_state(&self.state_key(endpoint, "requests"))?.unwrap_or_default();
        let mut request = endpoint.outbox.next_resend(&endpoint.peer, served.last_request)?;
        while let Some(unrouted) = request.filter(|request| outgoing.iter().all(|it| it.stream.id != request.stream)) {
            request = endpoint.outbox.next_resend(&endpoint.peer, unrouted.id)?;
        }
        let requested = request.and_then(|it| {
            let gone = self.request.filter(|(id, _)| *id == it.id).map_or(0, |(_, through)| through);
            let index = outgoing.iter().position(|outgoing| outgoing.stream.id == it.stream)?;
            Some((index, Purpose::Request { id: it.id, last: it.last }, (it.first.max(gone + 1), it.last)))
        });
        let find = |first: usize, due: &dyn Fn(&Carousel, &Outgoing) -> Due| {
            outgoing.iter().enumerate().cycle().skip(first).take(outgoing.len()).find_map(|(index, it)| {
                let (reason, span) = due(self.carousels.get(&it.stream.id)?, it)?;
                Some((index, Purpose::Carousel(reason), span))
            })
        };
        // New entries go by rank, and repeats by turns.
        let turn = (self.data_bundles / REPEAT_FIRST_EVERY) as usize % outgoing.len().max(1);
        let new = find(0, &|carousel, it| carousel.new_entries(it.stream.head.entry).filter(|_| !it.is_paused));
        let again = requested.or_else(|| find(turn, &|carousel, _| carousel.repeat(now.as_secs())));
        Ok(if (self.data_bundles + 1).is_multiple_of(REPEAT_FIRST_EVERY) { again.or(new) } else { new.or(again) })
    }

    fn record_sent(&mut self, endpoint: &Endpoint, sent: PendingSend, now: Duration) -> Result<()> {
        let PendingSend { stream, purpose, through } = sent;
        match purpose {
            Purpose::Request { id, last } if through < last => self.request = Some((id, through)),
            Purpose::Request { id, .. } => {
                let key = self.state_key(endpoint, "requests");
                endpoint.outbox.save_link_state(&key, &ServedRequests { last_request: id })?;
            }
            Purpose::Carousel(why) => self.change(endpoint, stream, |it| it.note_sent(why, through, now.as_secs()))?,
        }
        Ok(())
    }

    fn update_carousel(&mut self, endpoint: &Endpoint, outgoing: &Outgoing, now: Duration) -> Result<()> {
        let (Outgoing { stream, delivery, name, .. }, retain) = (outgoing, self.settings.retain);
        if !self.carousels.contains_key(&stream.id) {
            let saved = endpoint.outbox.link_state(&self.state_key(endpoint, stream.id))?;
            self.carousels.insert(stream.id, saved.unwrap_or_default());
        }
        let config = &endpoint.setup.config;
        let hears_back = config.route(name, &endpoint.peer).is_some_and(|route| !config.is_one_way(route));
        self.change(endpoint, stream.id, |carousel| {
            carousel.release(retain, now.as_secs());
            if hears_back && delivery.obstacle(stream).is_none() {
                carousel.follow_receipt(delivery.receipt.stored.entry);
            }
        })
    }

    fn change(&mut self, endpoint: &Endpoint, stream: i64, change: impl FnOnce(&mut Carousel)) -> Result<()> {
        let Some(before) = self.carousels.get(&stream) else { return Ok(()) };
        let mut after = before.clone();
        change(&mut after);
        if after.progress() != before.progress() {
            endpoint.outbox.save_send_progress(stream, &endpoint.peer, after.progress())?;
        }
        if after.progress().released > before.progress().released {
            endpoint.status.purge_wanted.raise();
        }
        if after != *before {
            endpoint.outbox.save_link_state(&self.state_key(endpoint, stream), &after)?;
            self.carousels.insert(stream, after);
        }
        Ok(())
    }

    fn state_key(&self, endpoint: &Endpoint, subject: impl std::fmt::Display) -> String {
        format!("diode/{}/{}/{subject}", endpoint.peer, self.address)
    }

    /// Returns a bundle without batches. Its heads name only entries that have left, so that the receiver does not
    /// report entries as missing that are still to come.
    fn content(&self, endpoint: &Endpoint, outgoing: &[Outgoing]) -> Result<Content> {
        let mut content = Content { receipts: endpoint.receipts()?, ..Content::default() };
        for it in outgoing {
            let head = self.carousels.get(&it.stream.id).map_or(0, |carousel| carousel.progress().sent);
            content.offers.push(StreamOffer { head, ..endpoint.offer(it)? });
        }
        Ok(content)
    }

    fn packets(&mut self, endpoint: &Endpoint, mut content: Content, now: Duration) -> Result<Packets> {
        self.id.serial += 1;
        content.id = self.id;
        let bundle = endpoint.seal(&content)?;
        (self.last_control, self.last_sent_at) = (control_of(&content), Some(now));
        Ok(Packets::new(self.id.author.wrapping_add(self.id.serial), bundle, self.settings.loss))
    }
}

fn control_of(content: &Content) -> (Vec<StreamReceipt>, Vec<Order>) {
    let mut orders: Vec<_> = content.offers.iter().flat_map(|offer| offer.orders.clone()).collect();
    orders.sort_by_key(|order| order.id);
    (content.receipts.clone(), orders)
}
