//! The sending end of one stream in one session.
//!
//! The sender sends the lowest entry that is neither in the newest receipt nor in flight. That one rule starts a
//! session, fills gaps, and sends entries again after a receipt that went backwards.

use std::collections::VecDeque;

use redoferry_common::config::Mode;
use redoferry_common::{Batch, Error, Order, Receipt, Result, StreamPosition};
use redoferry_queue::{Delivery, OutStream};

use super::frame::{
    Frame, FromReceiver, FromSender, Handle, ORDERS_MAX, PartialBatch, RemoteError, protocol_error, window_cost,
};
use super::outgoing::{OutgoingBatch, merge_backlog};
use super::resume::WORTH_KEEPING_BYTES;
use super::{OutboundStream, SessionStore, is_in_range};
use crate::Activity;

/// A more urgent stream waits for at most one slice of this size.
const SLICE_BYTES_MAX: usize = 16 << 10;
const SLICE_FRAMING_BYTES: usize = 4;

#[derive(Default)]
pub(super) struct Sender {
    pub(super) handle: Handle,
    pub(super) outbound: OutboundStream,
    /// The bytes that were sent, for sharing the link fairly with the other streams of this rank.
    pub(super) share_bytes: u64,
    stream: Option<OutStream>,
    /// The newest receipt, and what the outbox recorded for it. No batch is started until it is recorded.
    receipt: Option<Receipt>,
    delivery: Option<Delivery>,
    /// The queue must be read again before a batch is started.
    pub(super) needs_refresh: bool,
    is_paused: bool,

    unsettled: VecDeque<InFlight>,
    free_window_bytes: isize,
    /// Entries up to here need no sending, nor do the spans in `covered_beyond`, of which the lowest is last.
    covered: u64,
    covered_beyond: Vec<(u64, u64)>,
    /// The span from the first load batch that was left to another link, up to the newest entry that was sent or
    /// skipped.
    ///
    /// Until that gap is filled, no later entry is sent twice, even if the inbox had no room for the entry.
    skipped: Option<(u64, u64)>,
    peer_partial: Option<PartialBatch>,
    current: Option<OutgoingBatch>,
    /// A batch that was being sent, or was refused, has left the queue, so only a new session can continue.
    pub(super) needs_restart: bool,
    /// The position at which the receiver expects the next batch.
    expected_after: Option<StreamPosition>,
    /// In sync mode, the head when the present round began.
    round_end: u64,
    awaits_apply: bool,

    due_orders: Vec<Order>,
    last_order_sent: u64,
    obstacle: Option<Error>,
    obstacle_sent: Option<RemoteError>,
    refusal: Option<RemoteError>,
    pub(super) store_error: Option<Error>,
}

struct InFlight {
    span: (u64, u64),
    cost: isize,
}

impl Sender {
    pub(super) fn new(handle: Handle, outbound: OutboundStream, window_bytes: usize) -> Self {
        Self { handle, outbound, free_window_bytes: window_bytes as isize, ..Self::default() }
    }

    pub(super) fn on_frame(&mut self, frame: FromReceiver) -> Result<()> {
        let (settled, receipt) = match frame {
            FromReceiver::Receipt { settled, receipt } => (settled, *receipt),
            FromReceiver::Progress { settled, progress } => {
                let receipt = self.receipt.as_ref().and_then(|receipt| progress.added_to(receipt));
                (settled, receipt.ok_or_else(|| protocol_error("a progress frame does not match the last receipt"))?)
            }
            FromReceiver::PartialBatch(peer_partial) => {
                self.peer_partial = Some(peer_partial);
                return Ok(());
            }
            FromReceiver::Refusal(refusal) => {
                (self.refusal, self.needs_refresh) = (refusal, true);
                return Ok(());
            }
        };
        if settled > (self.unsettled.len() - usize::from(self.current.is_some())) as u64 {
            return Err(protocol_error("a receipt for batches that were not sent"));
        }
        if !is_in_range(&receipt) {
            return Err(protocol_error("a receipt's numbers are out of range"));
        }
        self.free_window_bytes += self.unsettled.drain(..settled as usize).map(|flight| flight.cost).sum::<isize>();
        if self.receipt.as_ref() != Some(&receipt) {
            (self.receipt, self.delivery, self.awaits_apply) = (Some(receipt), None, false);
        }
        self.needs_refresh = true;
        Ok(())
    }

    pub(super) fn sync_queues(&mut self, store: &impl SessionStore) {
        if std::mem::take(&mut self.needs_refresh) {
            self.store_error = self.refresh(store).err();
        }
    }

    fn refresh(&mut self, store: &impl SessionStore) -> Result<()> {
        let Some(receipt) = &self.receipt else { return Ok(()) };
        self.stream = store.out_stream(&self.outbound.name)?;
        // Until capture has created the stream there is nothing to send, and nowhere to keep a receipt.
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let delivery = match self.delivery.take() {
            Some(delivery) => delivery,
            None => {
                let delivery = store.record_receipt(stream, receipt)?;
                // At a relay a receipt moves both ends of what there is to send.
                *stream = store.out_stream(&self.outbound.name)?.unwrap_or_else(|| stream.clone());
                delivery
            }
        };
        self.obstacle = delivery.obstacle(stream);
        self.delivery = Some(delivery);
        self.is_paused = store.is_paused(stream)?;
        // A relay may have sent batches of an earlier history, whose refusal would also stop their replacements.
        if let Some(sent) = self.expected_after.filter(|_| self.refusal.is_some()) {
            let kept = store.batch_holding(stream, sent.entry)?;
            self.needs_restart |= kept.is_none_or(|batch| batch.position_at(sent.entry) != sent);
        }

        self.covered = receipt.stored.entry;
        self.covered_beyond.clone_from(&receipt.stored_beyond);
        self.covered_beyond.extend(self.unsettled.iter().map(|flight| flight.span));
        self.skipped.take_if(|(first, _)| *first <= receipt.stored.entry);
        self.covered_beyond.extend(self.skipped);
        self.covered_beyond.sort_unstable_by(|a, b| b.cmp(a));

        let unconfirmed = store.orders(stream)?.into_iter().take(ORDERS_MAX);
        self.due_orders = unconfirmed.filter(|order| order.id > self.last_order_sent).collect();
        Ok(())
    }

    pub(super) fn write_control(&mut self, out: &mut Vec<u8>) {
        for order in std::mem::take(&mut self.due_orders) {
            self.last_order_sent = order.id;
            self.write(FromSender::Order(order), out);
        }
        let obstacle = self.obstacle.as_ref().map(RemoteError::of);
        if obstacle != self.obstacle_sent {
            self.obstacle_sent.clone_from(&obstacle);
            self.write(FromSender::Obstacle(obstacle), out);
        }
    }

    /// Writes one slice if there is one, so that `out` grows to about `room` bytes at most.
    pub(super) fn write_slice(
        &mut self,
        store: &impl SessionStore,
        room: usize,
        memory: usize,
        out: &mut Vec<u8>,
    ) -> Activity {
        if let Err(error) = self.fill(store, memory, out) {
            self.store_error = Some(error);
        }
        let Some(mut current) = self.current.take_if(|current| !current.needs_refill()) else { return Activity::Idle };
        let most = room.saturating_sub(out.len() + SLICE_FRAMING_BYTES).clamp(1, SLICE_BYTES_MAX);
        let unsent_bytes = current.unsent_bytes();
        let bytes = current.next_slice(most);
        let is_last = bytes.len() == unsent_bytes;
        self.write(FromSender::Slice { bytes, is_last }, out);
        self.share_bytes += bytes.len() as u64;
        self.current = (!is_last).then_some(current);
        Activity::Busy
    }

    /// Starts the next batch, or reads more of the current one. About `memory` bytes are kept at most.
    fn fill(&mut self, store: &impl SessionStore, memory: usize, out: &mut Vec<u8>) -> Result<()> {
        let Some(current) = &self.current else {
            if let Some(batch) = self.next_batch(store)? {
                self.begin(batch, memory, out);
            }
            return Ok(());
        };
        if current.needs_refill() && self.store_error.is_none() && !self.needs_restart {
            let batch = self.stream.as_ref().map_or(Ok(None), |it| store.batch_holding(it, current.end.entry))?;
            match batch.and_then(|batch| current.refilled(&batch, memory)) {
                Some(refilled) => self.current = Some(refilled),
                None => self.needs_restart = true,
            }
        }
        Ok(())
    }

    fn next_batch(&mut self, store: &impl SessionStore) -> Result<Option<Batch>> {
        while let Some(batch) = self.lowest_uncovered(store)? {
            if !(self.outbound.skips_loads && batch.summary().is_load) {
                return self.merged(store, batch).map(Some);
            }
            let entry = self.covered + 1;
            self.skipped = Some(self.skipped.map_or((entry, entry), |(first, last)| (first.min(entry), last)));
            self.cover(&batch);
        }
        Ok(None)
    }

    fn cover(&mut self, batch: &Batch) {
        self.covered = batch.end().entry;
        if let Some((_, last)) = &mut self.skipped {
            *last = self.covered.max(*last);
        }
    }

    /// Merges `first` with the batches that wait behind it. A link that keeps up has none waiting, and merges nothing.
    fn merged(&self, store: &impl SessionStore, first: Batch) -> Result<Batch> {
        let Some(stream) = &self.stream else { return Ok(first) };
        let limits = [
            (self.outbound.mode == Mode::Sync).then_some(self.round_end),
            self.covered_beyond.last().map(|(first, _)| first.saturating_sub(1)),
            self.peer_partial.as_ref().filter(|it| it.after == first.after).map(|it| it.last),
        ];
        merge_backlog(store, stream, first, limits.into_iter().flatten().fold(stream.head.entry, u64::min))
    }

    fn lowest_uncovered(&mut self, store: &impl SessionStore) -> Result<Option<Batch>> {
        let (Some(stream), Some(delivery)) = (&self.stream, &self.delivery) else { return Ok(None) };
        let is_held = self.obstacle.is_some() || self.refusal.is_some() || self.store_error.is_some();
        if is_held || self.is_paused || self.needs_refresh || self.free_window_bytes <= 0 {
            return Ok(None);
        }
        while let Some((_, last)) = self.covered_beyond.pop_if(|(first, _)| first.saturating_sub(1) <= self.covered) {
            self.covered = self.covered.max(last);
        }
        if self.covered >= stream.head.entry {
            return Ok(None);
        }
        if self.outbound.mode == Mode::Sync && self.covered >= self.round_end {
            if self.awaits_apply || !self.unsettled.is_empty() {
                return Ok(None);
            }
            self.awaits_apply = has_whole_transaction_to_apply(store, stream, &delivery.receipt)?;
            if self.awaits_apply {
                return Ok(None);
            }
            self.round_end = stream.head.entry;
        }
        let entry = self.covered + 1;
        let missing = || {
            Error::failed(format!("entry {entry} is missing from the outbox"))
                .fix("see \"A damaged queue\" in docs/guides/runbook.md")
        };
        store.batch_holding(stream, entry)?.ok_or_else(missing).map(Some)
    }

    fn begin(&mut self, batch: Batch, memory: usize, out: &mut Vec<u8>) {
        if self.expected_after != Some(batch.after) || batch.run != batch.after.run {
            self.write(FromSender::Position { after: batch.after, run: batch.run }, out);
        }
        let skipped_bytes = self.peer_partial.take().map_or(0, |peer_partial| peer_partial.shared_bytes(&batch));
        if skipped_bytes > 0 || batch.payload().len() > 2 * WORTH_KEEPING_BYTES {
            let entries = batch.summary().entries;
            self.write(FromSender::Announcement { entries, skipped_bytes: skipped_bytes as u64 }, out);
        }
        let flight = InFlight { span: (batch.after.entry + 1, batch.end().entry), cost: window_cost(&batch) as isize };
        self.free_window_bytes -= flight.cost;
        self.unsettled.push_back(flight);
        self.cover(&batch);
        self.expected_after = Some(batch.end());
        self.current = Some(OutgoingBatch::new(&batch, skipped_bytes, memory));
    }

    fn write(&self, frame: FromSender, out: &mut Vec<u8>) {
        Frame::FromSender(self.handle, frame).write(out);
    }

    pub(super) fn alert(&self, peer: &str) -> Option<(String, Error)> {
        let refusal = || self.refusal.as_ref().map(|it| it.to_error(peer).within("the peer refuses the stream"));
        let error = self.store_error.clone().or_else(|| self.obstacle.clone()).or_else(refusal)?;
        let name = &self.outbound.name;
        Some((format!("sending {name} to {peer}"), error.within(format!("cannot send {name} to {peer}"))))
    }
}

/// Whether the destination has stored a whole transaction that it has not applied. Sync mode waits only for such a
/// transaction, because the parts of an unfinished one cannot be applied.
fn has_whole_transaction_to_apply(store: &impl SessionStore, stream: &OutStream, receipt: &Receipt) -> Result<bool> {
    let (mut entry, applied) = (receipt.stored.entry, receipt.report.applied.entry);
    while entry > applied {
        let Some(batch) = store.batch_holding(stream, entry)? else { break };
        let whole = batch.end().entry - batch.summary().unfinished;
        if whole > batch.after.entry && whole <= entry {
            return Ok(whole > applied);
        }
        entry = batch.after.entry;
    }
    Ok(false)
}
