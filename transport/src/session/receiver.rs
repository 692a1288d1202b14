//! The receiving end of one stream in one session.
//!
//! A batch that the inbox has no room for waits here, unsettled. That closes the sender's window for this stream
//! alone, and nothing crosses the link twice.

use redoferry_common::codec::BATCH_WEIGHT_MAX;
use redoferry_common::packing::pack;
use redoferry_common::{Batch, Error, Order, Receipt, Result, StreamName, StreamPosition};
use redoferry_queue::Arrival;

use super::frame::{
    BODY_BYTES_MAX, Complaint, Frame, FromReceiver, FromSender, Handle, Progress, shortened, violation,
};
use super::resume::Arriving;
use super::{ORDERS_MAX, Store, WINDOW_BYTES, window_cost};

pub(super) struct Receiver {
    pub(super) handle: Handle,
    name: StreamName,
    /// Where the batch that is arriving belongs, and its run.
    place: Option<(StreamPosition, u64)>,
    arriving: Arriving,
    waiting: Vec<Batch>,
    waiting_cost: usize,
    orders: Vec<Order>,
    must_store: bool,

    /// Batches let go of since the last receipt.
    settled: u64,
    receipt_told: Option<Receipt>,
    must_look: bool,

    refusal: Option<Refusal>,
    refusal_told: Option<Complaint>,
    obstacle: Option<Complaint>,
    write_error: Option<Error>,
    read_error: Option<Error>,
}

struct Refusal {
    error: Error,
    /// It is lifted when the inbox stands elsewhere. Without this it lasts for the session.
    while_stored: Option<StreamPosition>,
}

impl Receiver {
    pub(super) fn new(handle: Handle, name: StreamName) -> Self {
        Self {
            handle,
            name,
            place: None,
            arriving: Arriving::default(),
            waiting: Vec::new(),
            waiting_cost: 0,
            orders: Vec::new(),
            must_store: false,
            settled: 0,
            receipt_told: None,
            must_look: true,
            refusal: None,
            refusal_told: None,
            obstacle: None,
            write_error: None,
            read_error: None,
        }
    }

    pub(super) fn inbox_changed(&mut self) {
        (self.must_store, self.must_look) = (true, true);
    }

    pub(super) fn on_frame(&mut self, frame: FromSender) -> Result<()> {
        match frame {
            FromSender::Place { .. } | FromSender::Announcement { .. } if self.arriving.len() > 0 => {
                return Err(violation("a batch was left unended"));
            }
            FromSender::Place { after, run } => self.place = Some((after, run)),
            FromSender::Announcement { entries, skipped_bytes } => {
                let (after, _) = self.place()?;
                self.arriving.announce(after, after.entry.saturating_add(entries), skipped_bytes)?;
            }
            FromSender::Slice { bytes, is_last } => self.on_slice(bytes, is_last)?,
            FromSender::Order(order) if self.orders.len() >= ORDERS_MAX || order.id >= i64::MAX as u64 => {
                return Err(violation("too many orders"));
            }
            FromSender::Order(order) => {
                self.orders.push(order);
                self.must_store = true;
            }
            FromSender::Obstacle(obstacle) => self.obstacle = obstacle,
        }
        Ok(())
    }

    fn place(&self) -> Result<(StreamPosition, u64)> {
        self.place.ok_or_else(|| violation("a batch without a place"))
    }

    fn on_slice(&mut self, bytes: &[u8], is_last: bool) -> Result<()> {
        let (after, run) = self.place()?;
        if self.waiting_cost >= WINDOW_BYTES || self.arriving.len() + bytes.len() > BATCH_WEIGHT_MAX {
            return Err(violation("more was sent than the window allows"));
        }
        self.arriving.extend(bytes);
        if !is_last {
            return Ok(());
        }
        match Batch::from_payload(after, run, self.arriving.finish()) {
            Ok(batch) => {
                self.place = Some((batch.end(), run));
                if self.refusal.is_none() {
                    self.waiting_cost += window_cost(&batch);
                    self.waiting.push(batch);
                    self.must_store = true;
                    return Ok(());
                }
            }
            // Later batches can't be placed without this one's length, so this refusal is never lifted.
            Err(error) => {
                self.arriving.disown();
                self.refuse(error.fix("check the origin's disk and memory, then restart its transport"), None)
            }
        }
        self.settled += 1;
        self.must_look = true;
        Ok(())
    }

    fn refuse(&mut self, error: Error, while_stored: Option<StreamPosition>) {
        self.refusal = Some(Refusal { error, while_stored });
        self.let_go(self.waiting.len());
    }

    fn let_go(&mut self, count: usize) {
        self.waiting_cost -= self.waiting.drain(..count).map(|batch| window_cost(&batch)).sum::<usize>();
        self.settled += count as u64;
    }

    pub(super) fn settle(&mut self, store: &impl Store) {
        if std::mem::take(&mut self.must_store) {
            self.must_look = true;
            self.write_error = self.store_orders(store).and_then(|()| self.store_batches(store)).err();
        }
    }

    /// A failure costs only a resend, and the batch's own write reports the disk.
    pub(super) fn keep_partial(&mut self, store: &impl Store, is_last_chance: bool) {
        if let Err(error) = self.arriving.keep(store, &self.name, is_last_chance) {
            tracing::debug!("cannot keep part of a batch of {}: {error}", self.name);
        }
    }

    fn store_orders(&mut self, store: &impl Store) -> Result<()> {
        while let Some(order) = self.orders.first() {
            store.store_order(&self.name, order)?;
            self.orders.remove(0);
        }
        Ok(())
    }

    fn store_batches(&mut self, store: &impl Store) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        // Read first: apply may jump at any moment, and a refusal that was tied to where it lands would never lift.
        let before = store.receipt(&self.name)?.stored;
        let arrivals = store.store(&self.name, &self.waiting)?;
        if arrivals.contains(&Arrival::Fork) {
            let message = format!("its batches don't continue the history here, which ends at entry {}", before.entry);
            let origin = &self.name.origin;
            let fix = format!(
                "run `redoferry mend` for this policy and node at {origin}; see \"A fork\" in docs/guides/runbook.md"
            );
            self.refuse(Error::failed(message).fix(fix), Some(before));
            return Ok(());
        }
        let stored = store.receipt(&self.name)?.stored;
        // One that lies beyond a hole must not wait: it would keep the window shut against what fills the hole.
        let must_wait =
            |(batch, arrival): (&Batch, &Arrival)| *arrival == Arrival::NoRoom && batch.after.entry <= stored.entry;
        self.let_go(self.waiting.iter().zip(&arrivals).position(must_wait).unwrap_or(self.waiting.len()));
        Ok(())
    }

    /// The receipt is read only when the link has room for it, which merges the changes since the last one.
    pub(super) fn write_control(&mut self, store: &impl Store, out: &mut Vec<u8>) {
        if !std::mem::take(&mut self.must_look) {
            return;
        }
        let receipt = self.arriving.recall(store, &self.name).and_then(|held| {
            held.into_iter().for_each(|held| Frame::FromReceiver(self.handle, FromReceiver::Held(held)).write(out));
            store.receipt(&self.name)
        });
        self.read_error = receipt.as_ref().err().cloned();
        let Ok(receipt) = receipt.map(fitted_to_a_frame) else { return };

        self.refusal.take_if(|refusal| refusal.while_stored.is_some_and(|stored| stored != receipt.stored));
        let refusal = self.refusal.as_ref().map(|refusal| Complaint::of(&refusal.error));
        if refusal != self.refusal_told {
            self.refusal_told.clone_from(&refusal);
            Frame::FromReceiver(self.handle, FromReceiver::Refusal(refusal)).write(out);
        }
        if self.settled == 0 && self.receipt_told.as_ref() == Some(&receipt) {
            return;
        }
        let settled = std::mem::take(&mut self.settled);
        let frame = match self.receipt_told.as_ref().and_then(|told| Progress::between(told, &receipt)) {
            Some(progress) => FromReceiver::Progress { settled, progress },
            None => FromReceiver::Receipt { settled, receipt: Box::new(receipt.clone()) },
        };
        Frame::FromReceiver(self.handle, frame).write(out);
        self.receipt_told = Some(receipt);
    }

    pub(super) fn has_store_error(&self) -> bool {
        self.write_error.is_some() || self.read_error.is_some()
    }

    pub(super) fn trouble(&self, peer: &str) -> Option<(String, Error)> {
        let own = [self.write_error.as_ref(), self.read_error.as_ref(), self.refusal.as_ref().map(|it| &it.error)];
        let obstacle = || Some(self.obstacle.as_ref()?.to_error(peer).within(format!("{peer} says of this node")));
        let error = own.into_iter().flatten().next().cloned().or_else(obstacle)?;
        Some((format!("receiving {}", self.name), error.within(format!("cannot receive {}", self.name))))
    }
}

/// Gives up detail, but never the fact that something failed or differs.
fn fitted_to_a_frame(mut receipt: Receipt) -> Receipt {
    if pack(&receipt).len() > BODY_BYTES_MAX / 2 {
        let report = &mut receipt.report;
        for failure in report.parked.iter_mut().chain(&mut report.failure) {
            let texts = [&mut failure.message, &mut failure.fix].into_iter();
            texts.chain(&mut failure.key).chain(&mut failure.table).for_each(|text| *text = shortened(text));
        }
        report.wanted.truncate(1);
    }
    receipt
}
