//! The protocol between two nodes over an ordered, authenticated byte stream, with no socket, clock or database inside.
//!
//! Its driver feeds it bytes, lets it [`Session::settle`] what arrived into a [`Store`], and asks it for bytes to
//! send. It keeps nothing that matters: each session starts from the receivers' receipts.

pub mod frame;
mod merge;
mod receiver;
mod resume;
mod sender;
mod slicing;
#[cfg(test)]
mod tests;

use redoferry_common::config::Mode;
use redoferry_common::{Batch, Error, Order, Receipt, Result, StreamName};
use redoferry_queue::{Arrival, Delivery, OutStream, Partial};

pub use frame::first_frame;
use frame::{Frame, Hello, shortened, violation};
use receiver::Receiver;
use sender::Sender;

/// No batch is begun while this much of its stream is unsettled. A sender shares it out among its streams.
const WINDOW_BYTES: usize = 4 << 20;
const STREAM_WINDOW_BYTES_MIN: usize = 256 << 10;
/// Less room than this is not worth a slice's framing.
const SLICE_BYTES_MIN: usize = 32;
/// Orders of one stream that may be on their way at once.
const ORDERS_MAX: usize = 64;

/// What a batch takes of a window. The floor bounds the number of tiny batches.
fn window_cost(batch: &Batch) -> usize {
    batch.payload().len().max(1024)
}

/// Whether a queue can hold the numbers of a peer's receipt.
pub fn is_in_range(receipt: &Receipt) -> bool {
    let islands = receipt.stored_beyond.iter().flat_map(|(first, last)| [*first, *last]);
    let numbers = [receipt.stored.entry, receipt.report.applied.entry, receipt.last_order];
    islands.chain(numbers).all(|number| number < i64::MAX as u64)
}

/// The queues, as one session sees them.
pub trait Store {
    fn out_stream(&self, name: &StreamName) -> Result<Option<OutStream>>;
    fn batch_holding(&self, stream: &OutStream, entry: u64) -> Result<Option<Batch>>;
    fn is_paused(&self, stream: &OutStream) -> Result<bool>;
    fn orders(&self, stream: &OutStream) -> Result<Vec<Order>>;
    fn record_receipt(&self, stream: &OutStream, receipt: &Receipt) -> Result<Delivery>;

    fn receipt(&self, name: &StreamName) -> Result<Receipt>;
    fn store(&self, name: &StreamName, batches: &[Batch]) -> Result<Vec<Arrival>>;
    fn store_order(&self, name: &StreamName, order: &Order) -> Result<()>;

    fn partial(&self, name: &StreamName) -> Result<Option<Partial>>;
    fn keep_partial(&self, name: &StreamName, partial: &Partial, start: usize) -> Result<()>;
    fn drop_partial(&self, name: &StreamName) -> Result<()>;
}

/// What this node's own routes pass to and from one peer. It holds for a whole session.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub node: String,
    pub peer: String,
    pub sends: Vec<Sending>,
    pub takes: Vec<StreamName>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sending {
    pub name: StreamName,
    pub rank: u8,
    pub mode: Mode,
    /// Whether sessions leave the batches of loads to a folder link.
    pub leaves_loads: bool,
}

pub struct Session {
    plan: Plan,
    has_greeted: bool,
    is_greeted: bool,
    /// The start of a frame whose end has yet to arrive.
    unread: Vec<u8>,
    /// Only for the streams that both ends route.
    senders: Vec<Sender>,
    receivers: Vec<Receiver>,
    disagreement: Option<Error>,
    /// How much of the batches that are on their way out may be kept in memory.
    pub memory_bytes: usize,
}

impl Session {
    pub fn new(plan: Plan) -> Self {
        let (senders, receivers) = (Vec::new(), Vec::new());
        let (unread, memory_bytes) = (Vec::new(), usize::MAX);
        Self {
            plan,
            has_greeted: false,
            is_greeted: false,
            unread,
            senders,
            receivers,
            disagreement: None,
            memory_bytes,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Whether the peer has spoken, which shows that it accepted this node.
    pub fn is_greeted(&self) -> bool {
        self.is_greeted
    }

    /// Takes the next bytes from the peer. An error ends the session.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<()> {
        let mut unread = std::mem::take(&mut self.unread);
        unread.extend_from_slice(bytes);
        let mut rest = unread.as_slice();
        while let Some(frame) = Frame::read(&mut rest)? {
            self.on_frame(frame)?;
        }
        unread.drain(..unread.len() - rest.len());
        self.unread = unread;
        Ok(())
    }

    fn on_frame(&mut self, frame: Frame) -> Result<()> {
        let unrouted = || violation("a frame is about a stream that is not routed between these nodes");
        match frame {
            Frame::Hello(_) if self.is_greeted => return Err(violation("a second greeting")),
            Frame::Hello(hello) => self.on_hello(&hello),
            Frame::FromSender(handle, frame) => {
                let receiver = self.receivers.iter_mut().find(|receiver| receiver.handle == handle);
                receiver.ok_or_else(unrouted)?.on_frame(frame)?;
            }
            Frame::FromReceiver(handle, frame) => {
                self.senders.iter_mut().find(|sender| sender.handle == handle).ok_or_else(unrouted)?.on_frame(frame)?;
            }
            Frame::Unknown => {}
        }
        Ok(())
    }

    fn on_hello(&mut self, hello: &Hello) {
        self.is_greeted = true;
        let Plan { sends, takes, .. } = &self.plan;
        let window_bytes = (WINDOW_BYTES / sends.len().max(1)).max(STREAM_WINDOW_BYTES_MIN);
        for sending in sends {
            let handle = hello.takes.iter().position(|name| *name == sending.name);
            self.senders.extend(handle.map(|handle| Sender::new(handle as u64, sending.clone(), window_bytes)));
        }
        let agreed = (0..).zip(takes).filter(|(_, name)| hello.sends.contains(name));
        self.receivers = agreed.map(|(handle, name)| Receiver::new(handle, name.clone())).collect();
        self.disagreement = disagreement(&self.plan, hello);
    }

    /// The outgoing queue may hold something new, or deserves another try after an error.
    pub fn outbox_changed(&mut self) {
        self.senders.iter_mut().for_each(Sender::outbox_changed);
    }

    /// A receipt may have changed, or there may be room again.
    pub fn inbox_changed(&mut self) {
        self.receivers.iter_mut().for_each(Receiver::inbox_changed);
    }

    /// Writes what has arrived. A store's error holds only its own stream, and shows in [`Self::troubles`].
    pub fn settle(&mut self, store: &impl Store) {
        self.receivers.iter_mut().for_each(|receiver| receiver.settle(store));
        self.senders.iter_mut().for_each(|sender| sender.settle(store));
    }

    /// Writes down what has come of batches that were already arriving at the last call, or of all at the session's end.
    pub fn keep_partials(&mut self, store: &impl Store, is_last_chance: bool) {
        self.receivers.iter_mut().for_each(|receiver| receiver.keep_partial(store, is_last_chance));
    }

    /// The first bytes for the peer, which say what this node routes.
    pub fn greeting(&self) -> Vec<u8> {
        let (sends, mut out) = (self.plan.sends.iter().map(|sending| sending.name.clone()).collect(), Vec::new());
        Frame::Hello(Hello { sends, takes: self.plan.takes.clone() }).write(&mut out);
        out
    }

    /// How the peer's routes differ from this node's.
    pub fn disagreement(&self) -> Option<Error> {
        self.disagreement.clone()
    }

    /// The next bytes for the peer: receipts and orders, then slices by rank until there are about `room` bytes.
    pub fn transmit(&mut self, store: &impl Store, room: usize) -> Vec<u8> {
        let mut out = Vec::new();
        if !std::mem::replace(&mut self.has_greeted, true) {
            out = self.greeting();
        }
        self.receivers.iter_mut().for_each(|receiver| receiver.write_control(store, &mut out));
        self.senders.iter_mut().for_each(|sender| sender.write_control(&mut out));
        while (out.is_empty() || out.len() + SLICE_BYTES_MIN < room) && self.write_slice(store, room, &mut out) {}
        out
    }

    /// Serves the most urgent stream that has something to send, and among equals the one that has sent least.
    fn write_slice(&mut self, store: &impl Store, room: usize, out: &mut Vec<u8>) -> bool {
        self.senders.sort_by_key(|sender| (sender.rank(), sender.share_bytes));
        let memory = self.memory_bytes / self.senders.len().max(1);
        for index in 0..self.senders.len() {
            let (idle, [sender, ..]) = self.senders.split_at_mut(index) else { break };
            let (rank, share_bytes) = (sender.rank(), sender.share_bytes);
            if sender.write_slice(store, room, memory, out) {
                // Having had nothing to send earns no credit.
                idle.iter_mut().filter(|it| it.rank() == rank).for_each(|it| it.share_bytes = share_bytes);
                return true;
            }
        }
        false
    }

    /// Whether a batch has left the queue in mid-flight, or after its refusal. The session must then be replaced.
    pub fn is_cut_short(&self) -> bool {
        self.senders.iter().any(|sender| sender.is_cut_short)
    }

    /// Whether a store's error is waiting for another try.
    pub fn has_store_error(&self) -> bool {
        self.senders.iter().any(Sender::has_store_error) || self.receivers.iter().any(Receiver::has_store_error)
    }

    /// What holds any stream now, each with the subject of its condition.
    pub fn troubles(&self) -> impl Iterator<Item = (String, Error)> {
        let peer = &self.plan.peer;
        let routes = self.disagreement.clone().map(|error| (format!("routes with {peer}"), error));
        let sending = self.senders.iter().filter_map(|sender| sender.trouble(peer));
        routes.into_iter().chain(sending).chain(self.receivers.iter().filter_map(|receiver| receiver.trouble(peer)))
    }
}

/// Both ends work this out from the same two greetings, so a stream that only one routes is never even offered.
fn disagreement(plan: &Plan, hello: &Hello) -> Option<Error> {
    const NAMED_MAX: usize = 5;
    let Plan { node, peer, takes, .. } = plan;
    let sends: Vec<_> = plan.sends.iter().map(|sending| sending.name.clone()).collect();
    let comparisons = [
        (&sends, &hello.takes, peer, peer),
        (&hello.takes, &sends, peer, node),
        (takes, &hello.sends, node, peer),
        (&hello.sends, takes, node, node),
    ];
    let lacks = comparisons.into_iter().flat_map(|(listed, other, to, lacking)| {
        let one_sided = listed.iter().filter(|name| !other.contains(name));
        one_sided.map(move |name| format!("{lacking} has no route for {} to {to}", shortened(&name.to_string())))
    });
    let lacks: Vec<_> = lacks.take(NAMED_MAX).collect();
    (!lacks.is_empty()).then(|| {
        Error::failed(format!("a stream that only one end routes is refused: {}", lacks.join("; ")))
            .fix(format!("give {node} and {peer} the same policy file; the stream then starts by itself"))
    })
}
