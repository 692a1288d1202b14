//! The sending end of one stream in one session.
//!
//! It sends the lowest entry that is neither in the newest receipt nor on its way. That one rule starts a session,
//! fills holes, and sends again after a receipt that went lower.

use std::collections::VecDeque;

use redoferry_common::config::Mode;
use redoferry_common::{Batch, Error, Order, Receipt, Result, StreamPosition};
use redoferry_queue::{Delivery, OutStream};

use super::frame::{Complaint, Frame, FromReceiver, FromSender, Handle, violation};
use super::resume::{Held, WORTH_KEEPING_BYTES};
use super::slicing::Slicing;
use super::{ORDERS_MAX, Sending, Store, is_in_range, merge, window_cost};

/// The longest that a more urgent stream waits for its turn.
const SLICE_BYTES_MAX: usize = 16 << 10;
const SLICE_FRAMING_BYTES: usize = 4;

pub(super) struct Sender {
    pub(super) handle: Handle,
    sending: Sending,
    /// Bytes sent, as weighed against the other streams of its rank.
    pub(super) share_bytes: u64,
    stream: Option<OutStream>,
    /// The newest receipt, and what the outbox made of it. Nothing is begun until it has been checked there.
    receipt: Option<Receipt>,
    delivery: Option<Delivery>,
    must_look: bool,
    is_paused: bool,

    unsettled: VecDeque<Flight>,
    free_window_bytes: isize,
    /// Entries up to here need no sending, nor do the spans in `covered_beyond`, of which the lowest is last.
    covered: u64,
    covered_beyond: Vec<(u64, u64)>,
    /// From the first load that was left to another link, up to the newest entry that was sent or left since.
    ///
    /// Until that hole is filled nothing behind it is sent twice, though the inbox may have had no room for it.
    passed: Option<(u64, u64)>,
    held: Option<Held>,
    current: Option<Slicing>,
    /// A batch that was being sliced, or was refused, has left the queue, so only a new session can go on.
    pub(super) is_cut_short: bool,
    /// Where the receiver takes the next batch to start.
    expected_after: Option<StreamPosition>,
    /// In sync mode, the head when the present round began.
    round_end: u64,
    awaits_apply: bool,

    due_orders: Vec<Order>,
    last_order_sent: u64,
    obstacle: Option<Error>,
    obstacle_told: Option<Complaint>,
    refusal: Option<Complaint>,
    store_error: Option<Error>,
}

struct Flight {
    span: (u64, u64),
    cost: isize,
}

impl Sender {
    pub(super) fn new(handle: Handle, sending: Sending, window_bytes: usize) -> Self {
        Self {
            handle,
            sending,
            share_bytes: 0,
            stream: None,
            receipt: None,
            delivery: None,
            must_look: false,
            is_paused: false,
            unsettled: VecDeque::new(),
            free_window_bytes: window_bytes as isize,
            covered: 0,
            covered_beyond: Vec::new(),
            passed: None,
            held: None,
            current: None,
            is_cut_short: false,
            expected_after: None,
            round_end: 0,
            awaits_apply: false,
            due_orders: Vec::new(),
            last_order_sent: 0,
            obstacle: None,
            obstacle_told: None,
            refusal: None,
            store_error: None,
        }
    }

    pub(super) fn rank(&self) -> u8 {
        self.sending.rank
    }

    pub(super) fn outbox_changed(&mut self) {
        self.must_look = true;
    }

    pub(super) fn on_frame(&mut self, frame: FromReceiver) -> Result<()> {
        let (settled, receipt) = match frame {
            FromReceiver::Receipt { settled, receipt } => (settled, *receipt),
            FromReceiver::Progress { settled, progress } => {
                let receipt = self.receipt.as_ref().and_then(|receipt| progress.added_to(receipt));
                (settled, receipt.ok_or_else(|| violation("progress that fits no receipt"))?)
            }
            FromReceiver::Held(held) => {
                self.held = Some(held);
                return Ok(());
            }
            FromReceiver::Refusal(refusal) => {
                (self.refusal, self.must_look) = (refusal, true);
                return Ok(());
            }
        };
        if settled > (self.unsettled.len() - usize::from(self.current.is_some())) as u64 {
            return Err(violation("a receipt for batches that were not sent"));
        }
        if !is_in_range(&receipt) {
            return Err(violation("a receipt's numbers are out of range"));
        }
        self.free_window_bytes += self.unsettled.drain(..settled as usize).map(|flight| flight.cost).sum::<isize>();
        if self.receipt.as_ref() != Some(&receipt) {
            (self.receipt, self.delivery, self.awaits_apply) = (Some(receipt), None, false);
        }
        self.must_look = true;
        Ok(())
    }

    pub(super) fn settle(&mut self, store: &impl Store) {
        if std::mem::take(&mut self.must_look) {
            self.store_error = self.look(store).err();
        }
    }

    fn look(&mut self, store: &impl Store) -> Result<()> {
        let Some(receipt) = &self.receipt else { return Ok(()) };
        self.stream = store.out_stream(&self.sending.name)?;
        // Until capture has created the stream there is nothing to send, and nowhere to keep a receipt.
        let Some(stream) = &mut self.stream else { return Ok(()) };
        let delivery = match self.delivery.take() {
            Some(delivery) => delivery,
            None => {
                let delivery = store.record_receipt(stream, receipt)?;
                // At a relay a receipt moves both ends of what there is to send.
                *stream = store.out_stream(&self.sending.name)?.unwrap_or_else(|| stream.clone());
                delivery
            }
        };
        self.obstacle = delivery.obstacle(stream);
        self.delivery = Some(delivery);
        self.is_paused = store.is_paused(stream)?;
        // A relay may have sent a former history's batches, whose refusal would hold those that have replaced them.
        if let Some(sent) = self.expected_after.filter(|_| self.refusal.is_some()) {
            let kept = store.batch_holding(stream, sent.entry)?;
            self.is_cut_short |= kept.is_none_or(|batch| batch.position_at(sent.entry) != sent);
        }

        self.covered = receipt.stored.entry;
        self.covered_beyond.clone_from(&receipt.stored_beyond);
        self.covered_beyond.extend(self.unsettled.iter().map(|flight| flight.span));
        self.passed.take_if(|(first, _)| *first <= receipt.stored.entry);
        self.covered_beyond.extend(self.passed);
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
        let obstacle = self.obstacle.as_ref().map(Complaint::of);
        if obstacle != self.obstacle_told {
            self.obstacle_told.clone_from(&obstacle);
            self.write(FromSender::Obstacle(obstacle), out);
        }
    }

    /// Writes one slice, which fills `out` to about `room` bytes at most, and says whether there was one.
    pub(super) fn write_slice(&mut self, store: &impl Store, room: usize, memory: usize, out: &mut Vec<u8>) -> bool {
        if let Err(error) = self.fill(store, memory, out) {
            self.store_error = Some(error);
        }
        let Some(mut current) = self.current.take_if(|current| !current.is_dry()) else { return false };
        let most = room.saturating_sub(out.len() + SLICE_FRAMING_BYTES).clamp(1, SLICE_BYTES_MAX);
        let (bytes, is_last) = current.next_slice(most);
        self.write(FromSender::Slice { bytes, is_last }, out);
        self.share_bytes += bytes.len() as u64;
        self.current = (!is_last).then_some(current);
        true
    }

    /// Begins the next batch, or reads on in the present one, keeping about `memory` bytes at most.
    fn fill(&mut self, store: &impl Store, memory: usize, out: &mut Vec<u8>) -> Result<()> {
        let Some(current) = &self.current else {
            if let Some(batch) = self.next_batch(store)? {
                self.begin(batch, memory, out);
            }
            return Ok(());
        };
        if current.is_dry() && self.store_error.is_none() && !self.is_cut_short {
            let batch = self.stream.as_ref().map_or(Ok(None), |it| store.batch_holding(it, current.end.entry))?;
            match batch.and_then(|batch| current.refilled(&batch, memory)) {
                Some(refilled) => self.current = Some(refilled),
                None => self.is_cut_short = true,
            }
        }
        Ok(())
    }

    fn next_batch(&mut self, store: &impl Store) -> Result<Option<Batch>> {
        while let Some(batch) = self.lowest_uncovered(store)? {
            if !(self.sending.leaves_loads && batch.summary().is_load) {
                return self.merged(store, batch).map(Some);
            }
            let entry = self.covered + 1;
            self.passed = Some(self.passed.map_or((entry, entry), |(first, last)| (first.min(entry), last)));
            self.cover(&batch);
        }
        Ok(None)
    }

    fn cover(&mut self, batch: &Batch) {
        self.covered = batch.end().entry;
        if let Some((_, last)) = &mut self.passed {
            *last = self.covered.max(*last);
        }
    }

    /// A link that keeps up never finds a second batch waiting, and so merges nothing.
    fn merged(&self, store: &impl Store, first: Batch) -> Result<Batch> {
        let Some(stream) = &self.stream else { return Ok(first) };
        let limits = [
            (self.sending.mode == Mode::Sync).then_some(self.round_end),
            self.covered_beyond.last().map(|(first, _)| first.saturating_sub(1)),
            self.held.as_ref().filter(|held| held.after == first.after).map(|held| held.last),
        ];
        merge::with_followers(store, stream, first, limits.into_iter().flatten().fold(stream.head.entry, u64::min))
    }

    fn lowest_uncovered(&mut self, store: &impl Store) -> Result<Option<Batch>> {
        let (Some(stream), Some(delivery)) = (&self.stream, &self.delivery) else { return Ok(None) };
        let is_held = self.obstacle.is_some() || self.refusal.is_some() || self.store_error.is_some();
        if is_held || self.is_paused || self.must_look || self.free_window_bytes <= 0 {
            return Ok(None);
        }
        while let Some((_, last)) = self.covered_beyond.pop_if(|(first, _)| first.saturating_sub(1) <= self.covered) {
            self.covered = self.covered.max(last);
        }
        if self.covered >= stream.head.entry {
            return Ok(None);
        }
        if self.sending.mode == Mode::Sync && self.covered >= self.round_end {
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
            self.write(FromSender::Place { after: batch.after, run: batch.run }, out);
        }
        let skipped_bytes = self.held.take().map_or(0, |held| held.share_of(&batch));
        if skipped_bytes > 0 || batch.payload().len() > 2 * WORTH_KEEPING_BYTES {
            let entries = batch.summary().entries;
            self.write(FromSender::Announcement { entries, skipped_bytes: skipped_bytes as u64 }, out);
        }
        let flight = Flight { span: (batch.after.entry + 1, batch.end().entry), cost: window_cost(&batch) as isize };
        self.free_window_bytes -= flight.cost;
        self.unsettled.push_back(flight);
        self.cover(&batch);
        self.expected_after = Some(batch.end());
        self.current = Some(Slicing::new(&batch, skipped_bytes, memory));
    }

    fn write(&self, frame: FromSender, out: &mut Vec<u8>) {
        Frame::FromSender(self.handle, frame).write(out);
    }

    pub(super) fn has_store_error(&self) -> bool {
        self.store_error.is_some()
    }

    pub(super) fn trouble(&self, peer: &str) -> Option<(String, Error)> {
        let refusal = || self.refusal.as_ref().map(|refusal| refusal.to_error(peer).within("it is refused there"));
        let error = self.store_error.clone().or_else(|| self.obstacle.clone()).or_else(refusal)?;
        let name = &self.sending.name;
        Some((format!("sending {name} to {peer}"), error.within(format!("cannot send {name} to {peer}"))))
    }
}

/// Waiting for the parts of an unfinished transaction to be applied would be waiting for ever.
fn has_whole_transaction_to_apply(store: &impl Store, stream: &OutStream, receipt: &Receipt) -> Result<bool> {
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
