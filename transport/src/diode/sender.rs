//! The sending end: which bundle goes next, and when its next packet may leave.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Order, Result, random_id};

use super::Terms;
use super::carousel::{Carousel, Due, Reason};
use super::packet::Packets;
use crate::bundle::{Answer, Content, Exchange, Offer, Outgoing, Span, Stamp, gaps};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A late wake-up is made up for by at most this much, which the share of the rate that is left unused pays for.
const CATCH_UP_MAX: Duration = Duration::from_millis(2);
const RATE_SHARE: f64 = 0.98;
/// Every so many bundles a repeat goes first, or a line that is always busy would never fill a hole.
const REPEAT_FIRST_EVERY: u64 = 8;

pub(super) struct Sender {
    terms: Terms,
    /// Tells this link's books from those of another diode to the same node.
    address: String,
    header_bytes: usize,
    stamp: Stamp,
    hauls: u64,
    carousels: BTreeMap<i64, Carousel>,
    /// The operator's request that is being served, and the last entry of it that has gone.
    request: Option<(u64, u64)>,
    /// It overtakes `cargo`, so that a large bundle doesn't pass for silence.
    heartbeat: Option<Packets>,
    cargo: Option<(Packets, Errand)>,
    told: (Vec<Answer>, Vec<Order>),
    told_at: Option<Duration>,
    wake_at: Duration,
}

/// What is to be noted once a bundle has left.
#[derive(Clone, Copy)]
struct Errand {
    stream: i64,
    purpose: Purpose,
    through: u64,
}

#[derive(Clone, Copy)]
enum Purpose {
    Carousel(Reason),
    Request { id: u64, last: u64 },
}

impl Sender {
    pub(super) fn new(terms: Terms, address: &str, header_bytes: usize) -> Result<Self> {
        Ok(Self {
            terms,
            address: address.to_owned(),
            header_bytes,
            stamp: Stamp { author: random_id()?, serial: 0 },
            hauls: 0,
            carousels: BTreeMap::new(),
            request: None,
            heartbeat: None,
            cargo: None,
            told: Default::default(),
            told_at: None,
            wake_at: Duration::ZERO,
        })
    }

    pub(super) fn wake_at(&self) -> Duration {
        self.wake_at
    }

    /// The packet to send now, if any. `now` counts from the Unix epoch, and never goes back.
    pub(super) fn next_packet(&mut self, exchange: &Exchange, now: Duration) -> Result<Option<Vec<u8>>> {
        if now < self.wake_at {
            return Ok(None);
        }
        let mut packet = self.heartbeat.as_mut().and_then(Packets::next);
        if packet.is_none() && self.cargo.is_some() && self.is_heartbeat_due(now) {
            let content = self.content(exchange, &exchange.outgoing()?)?;
            let packets = self.packets(exchange, content, now)?;
            packet = self.heartbeat.insert(packets).next();
        }
        packet = packet.or_else(|| self.cargo.as_mut()?.0.next());
        if let Some(packet) = &packet {
            let time = self.terms.time_for(packet.len() + self.header_bytes).div_f64(RATE_SHARE);
            self.wake_at = self.wake_at.max(now.saturating_sub(CATCH_UP_MAX)) + time;
        } else if let Some((_, errand)) = self.cargo.take() {
            self.note(exchange, errand, now)?;
        } else if !self.begin(exchange, now)? {
            self.wake_at = now + LOOK_EVERY;
        }
        Ok(packet)
    }

    fn is_heartbeat_due(&self, now: Duration) -> bool {
        self.told_at.is_none_or(|at| now >= at + self.terms.heartbeat_every())
    }

    /// Prepares the next bundle, and says whether there was anything to do.
    fn begin(&mut self, exchange: &Exchange, now: Duration) -> Result<bool> {
        let mut outgoing = exchange.outgoing()?;
        outgoing.iter().try_for_each(|it| self.update_carousel(exchange, it, now))?;
        // Streams of one rank take turns.
        for equals in outgoing.chunk_by_mut(|a, b| a.rank == b.rank) {
            equals.rotate_left((self.hauls - self.hauls / REPEAT_FIRST_EVERY) as usize % equals.len());
        }
        let mut content = self.content(exchange, &outgoing)?;
        let Some((index, purpose, span)) = self.choose(exchange, &outgoing, now)? else {
            let has_news =
                news_of(&content) != self.told && self.told_at.is_none_or(|at| now >= at + Duration::from_secs(1));
            if !has_news && !self.is_heartbeat_due(now) {
                return Ok(false);
            }
            self.heartbeat = Some(self.packets(exchange, content, now)?);
            return Ok(true);
        };
        let Outgoing { stream, delivery, .. } = &outgoing[index];
        let retained = (span.0.max(stream.purged + 1), span.1);
        let needed = match purpose {
            Purpose::Request { .. } => Some(retained),
            _ if delivery.is_fork || delivery.is_detached() => None,
            _ => gaps(retained, &delivery.receipt, []).first().copied(),
        };
        // About two seconds of the line, which is how long a more urgent entry may have to wait.
        let bytes_max = (self.terms.bits_per_second / 4).clamp(8 << 10, 256 << 10) as usize;
        let haul = needed.map(|span| exchange.haul(stream, span, bytes_max, false)).transpose()?;
        let errand = Errand { stream: stream.id, purpose, through: haul.as_ref().map_or(span.1, |haul| haul.through) };
        match haul.filter(|haul| !haul.batches.is_empty()) {
            Some(haul) => {
                self.hauls += 1;
                let offer = &mut content.offers[index];
                offer.head = offer.head.max(haul.through);
                offer.batches = haul.batches.into_iter().map(Into::into).collect();
                self.cargo = Some((self.packets(exchange, content, now)?, errand));
            }
            None => self.note(exchange, errand, now)?,
        }
        Ok(true)
    }

    /// The index of a stream, and what to send of it.
    fn choose(
        &mut self,
        exchange: &Exchange,
        outgoing: &[Outgoing],
        now: Duration,
    ) -> Result<Option<(usize, Purpose, Span)>> {
        let served = exchange.outbox.link_state(&self.state_name(exchange, "requests"))?.unwrap_or(0);
        let mut request = exchange.outbox.next_resend(&exchange.peer, served)?;
        while let Some(unrouted) = request.filter(|request| outgoing.iter().all(|it| it.stream.id != request.stream)) {
            request = exchange.outbox.next_resend(&exchange.peer, unrouted.id)?;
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
        let turn = (self.hauls / REPEAT_FIRST_EVERY) as usize % outgoing.len().max(1);
        let new = find(0, &|carousel, it| carousel.new_entries(it.stream.head.entry).filter(|_| !it.is_paused));
        let again = requested.or_else(|| find(turn, &|carousel, _| carousel.repeat(now.as_secs())));
        Ok(if (self.hauls + 1).is_multiple_of(REPEAT_FIRST_EVERY) { again.or(new) } else { new.or(again) })
    }

    fn note(&mut self, exchange: &Exchange, Errand { stream, purpose, through }: Errand, now: Duration) -> Result<()> {
        match purpose {
            Purpose::Request { id, last } if through < last => {
                self.request = Some((id, through));
                Ok(())
            }
            Purpose::Request { id, .. } => exchange.outbox.save_link_state(&self.state_name(exchange, "requests"), &id),
            Purpose::Carousel(reason) => {
                self.change(exchange, stream, |it| it.note_sent(reason, through, now.as_secs()))
            }
        }
    }

    fn update_carousel(&mut self, exchange: &Exchange, outgoing: &Outgoing, now: Duration) -> Result<()> {
        let (Outgoing { stream, delivery, name, .. }, retain) = (outgoing, self.terms.retain);
        if !self.carousels.contains_key(&stream.id) {
            let saved = exchange.outbox.link_state(&self.state_name(exchange, stream.id))?;
            self.carousels.insert(stream.id, saved.unwrap_or_default());
        }
        let config = &exchange.setup.config;
        let hears_back = config.route(name, &exchange.peer).is_some_and(|route| !config.is_one_way(route));
        self.change(exchange, stream.id, |carousel| {
            carousel.release(retain, now.as_secs());
            if hears_back && delivery.obstacle(stream).is_none() {
                carousel.follow_receipt(delivery.receipt.stored.entry);
            }
        })
    }

    fn change(&mut self, exchange: &Exchange, stream: i64, change: impl FnOnce(&mut Carousel)) -> Result<()> {
        let Some(before) = self.carousels.get(&stream) else { return Ok(()) };
        let mut after = before.clone();
        change(&mut after);
        if after.dispatch() != before.dispatch() {
            exchange.outbox.save_send_progress(stream, &exchange.peer, after.dispatch())?;
        }
        if after.dispatch().released > before.dispatch().released {
            exchange.note_release();
        }
        if after != *before {
            exchange.outbox.save_link_state(&self.state_name(exchange, stream), &after)?;
            self.carousels.insert(stream, after);
        }
        Ok(())
    }

    fn state_name(&self, exchange: &Exchange, subject: impl std::fmt::Display) -> String {
        format!("diode/{}/{}/{subject}", exchange.peer, self.address)
    }

    /// Heads name only what has left, so that the receiver never misses what is merely still to come.
    fn content(&self, exchange: &Exchange, outgoing: &[Outgoing]) -> Result<Content> {
        let mut content = Content { answers: exchange.answers()?, ..Content::default() };
        for it in outgoing {
            let head = self.carousels.get(&it.stream.id).map_or(0, |carousel| carousel.dispatch().sent);
            content.offers.push(Offer { head, ..exchange.offer(it)? });
        }
        Ok(content)
    }

    fn packets(&mut self, exchange: &Exchange, mut content: Content, now: Duration) -> Result<Packets> {
        self.stamp.serial += 1;
        content.stamp = self.stamp;
        let bundle = exchange.seal(&content)?;
        (self.told, self.told_at) = (news_of(&content), Some(now));
        Ok(Packets::new(self.stamp.author.wrapping_add(self.stamp.serial), bundle, self.terms.loss))
    }
}

fn news_of(content: &Content) -> (Vec<Answer>, Vec<Order>) {
    let mut orders: Vec<_> = content.offers.iter().flat_map(|offer| offer.orders.clone()).collect();
    orders.sort_by_key(|order| order.id);
    (content.answers.clone(), orders)
}
