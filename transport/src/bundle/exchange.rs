//! Between bundles and the queues. Only the streams that this node routes to or from the peer get through.

use std::collections::BTreeSet;
use std::sync::Arc;

use redoferry_common::{Batch, Error, Instruction, Order, ReceiptVersion, Result, StreamName};
use redoferry_queue::{Arrival, Delivery, Inbox, OutStream, Outbox};

use super::haul::{Haul, Hauler, Span};
use super::{Answer, Board, Content, Offer, seal};
use crate::session::is_in_range;
use crate::setup::Setup;
use crate::supply::Supply;

const ORDERS_MAX: usize = 64;
const REFUSALS_MAX: usize = 16;

/// One link's own handles on the queues.
pub struct Exchange {
    pub(crate) setup: Arc<Setup>,
    pub(crate) peer: String,
    pub outbox: Outbox,
    pub inbox: Inbox,
    board: Board,
    hauler: Hauler,
}

/// A stream on its way to the peer.
pub struct Outgoing {
    pub(crate) name: StreamName,
    pub(crate) rank: u8,
    pub stream: OutStream,
    pub delivery: Delivery,
    pub(crate) is_paused: bool,
}

/// What came of a bundle.
#[derive(Default)]
pub struct Taken {
    /// The batches that the inbox had no room for, each as its stream and the entry before it.
    pub(crate) without_room: Vec<(StreamName, u64)>,
    /// A receipt was passed over, since it is or may be older than the one held.
    pub(crate) had_stale_receipt: bool,
    pub refusals: Vec<Error>,
}

impl Taken {
    fn refuse(&mut self, refusal: Error) {
        self.refusals.truncate(REFUSALS_MAX - 1);
        self.refusals.push(refusal);
    }
}

impl Exchange {
    pub fn open(setup: Arc<Setup>, peer: &str, board: Board) -> Result<Self> {
        let state = &setup.config.state_folder;
        let (outbox, inbox) = (Outbox::open(state)?, Inbox::open(state)?);
        Ok(Self { setup, peer: peer.to_owned(), outbox, inbox, board, hauler: Hauler::default() })
    }

    pub(crate) fn supply(&self) -> Supply<'_> {
        Supply { setup: &self.setup, outbox: &self.outbox, inbox: &self.inbox, peer: &self.peer }
    }

    /// The most urgent first.
    pub fn outgoing(&self) -> Result<Vec<Outgoing>> {
        let mut found = Vec::new();
        for sending in self.setup.plan_for(&self.peer).sends {
            if let Some(stream) = self.supply().stream(&sending.name)? {
                let delivery = self.supply().delivery(&stream)?;
                let is_paused = self.supply().is_paused(&stream)?;
                found.push(Outgoing { name: sending.name, rank: sending.rank, stream, delivery, is_paused });
            }
        }
        found.sort_by_key(|outgoing| outgoing.rank);
        Ok(found)
    }

    /// Whether a folder of the pair carries its loads, which its other links then leave out.
    pub(crate) fn has_link_for_loads(&self) -> bool {
        self.setup.config.links_to(&self.peer).any(|link| link.is_for_loads())
    }

    /// Batches from the start of `span` on, of about `bytes_max` in all. See [`Hauler::haul`].
    pub fn haul(&self, stream: &OutStream, span: Span, bytes_max: usize, is_for_loads: bool) -> Result<Haul> {
        let is_divided = self.has_link_for_loads();
        let admits = |batch: &Batch| !is_divided || batch.summary().is_load == is_for_loads;
        self.hauler.haul(self.supply(), stream, span, bytes_max, admits)
    }

    /// All but the batches.
    pub fn offer(&self, Outgoing { name, stream, delivery, .. }: &Outgoing) -> Result<Offer> {
        let mut orders = self.supply().orders(stream)?;
        let config = &self.setup.config;
        // There none is ever confirmed, so the oldest would keep the newest out for good.
        if config.route(name, &self.peer).is_some_and(|route| config.is_one_way(route)) {
            orders.drain(..orders.len().saturating_sub(ORDERS_MAX));
        }
        orders.truncate(ORDERS_MAX);
        let (head, purged, heard) = (stream.head.entry, stream.purged, delivery.receipt_version());
        Ok(Offer { name: name.clone(), head, purged, heard, orders, batches: Vec::new() })
    }

    pub fn answers(&self) -> Result<Vec<Answer>> {
        let answer = |name: StreamName| {
            // In this order, so that the receipt is never older than what it claims to follow.
            let follows = self.outbox.link_state(&self.heard_state(&name))?;
            Ok(Answer { receipt: self.inbox.receipt(&name)?, name, follows })
        };
        self.setup.plan_for(&self.peer).takes.into_iter().map(answer).collect()
    }

    fn heard_state(&self, name: &StreamName) -> String {
        format!("heard/{}/{name}", self.peer)
    }

    /// Lets the hub's clean-up know that a one-way route needs fewer entries.
    pub(crate) fn note_release(&self) {
        self.board.note_news();
    }

    pub(crate) fn seal(&self, content: &Content) -> Result<Vec<u8>> {
        seal::seal(&self.setup, &self.peer, content)
    }

    pub(crate) fn unseal(&self, bundle: &[u8]) -> Result<Content> {
        seal::open(&self.setup, &self.peer, bundle)
    }

    /// Stores what an unsealed bundle holds, and empties its batches. An error is the queues', not the bundle's.
    pub fn take(&self, content: &mut Content) -> Result<Taken> {
        let (plan, mut taken) = (self.setup.plan_for(&self.peer), Taken::default());
        let unrouted = |name: &StreamName, to: &str| {
            Error::failed(format!("{} has no route for {:.128} to {to}", plan.node, name.to_string()))
                .fix(format!("give {} and {} the same policy file", plan.node, self.peer))
        };
        // Each offer and answer costs synced writes, so a stream gets one of each.
        let (mut offered, mut answered) = (BTreeSet::new(), BTreeSet::new());
        let repeated = || malformed("it names a stream twice");
        content.offers.retain(|Offer { name, .. }| {
            match plan.takes.contains(name) {
                true if offered.insert(name.clone()) => return true,
                true => taken.refuse(repeated()),
                false => taken.refuse(unrouted(name, &plan.node)),
            }
            false
        });
        for offer in &mut content.offers {
            self.take_offer(offer, &mut taken)?;
        }
        for Answer { name, receipt, follows } in &content.answers {
            if !plan.sends.iter().any(|sending| sending.name == *name) {
                taken.refuse(unrouted(name, &self.peer));
            } else if !answered.insert(name) {
                taken.refuse(repeated());
            } else if !is_in_range(receipt) {
                taken.refuse(malformed("a receipt's numbers are out of range"));
            } else if let Some(stream) = self.supply().stream(name)? {
                taken.had_stale_receipt |=
                    !self.supply().record_carried_receipt(&stream, receipt, *follows)?.is_changed();
                self.board.note_news();
            }
        }
        Ok(taken)
    }

    fn take_offer(&self, offer: &mut Offer, taken: &mut Taken) -> Result<()> {
        let name = &offer.name;
        let own = self.inbox.receipt(name)?;
        if let Some(heard) = offer.heard {
            self.note_heard(name, heard, own.version())?;
        }
        // An inbox knows which orders it has had, and its successor doesn't: there a replayed one would count again.
        let is_meant = |order: &&Order| match offer.heard {
            Some(heard) => heard.inbox == own.inbox,
            None => !matches!(order.instruction, Instruction::Reset { is_over_fork: true, .. }),
        };
        let new_orders =
            offer.orders.iter().take(ORDERS_MAX).filter(|it| (own.last_order + 1..1 << 62).contains(&it.id));
        for order in new_orders.filter(is_meant) {
            self.supply().store_order(name, order)?;
        }

        let batches = offer.batches.drain(..).map(|it| Batch::from_payload(it.after, it.run, it.payload));
        let batches = match batches.collect::<Result<Vec<_>>>() {
            Ok(batches) if batches.is_empty() => return Ok(()),
            Ok(batches) => batches,
            Err(error) => {
                taken.refuse(error.within(name).fix("check the origin's disk and memory"));
                return Ok(());
            }
        };
        let arrivals = self.inbox.store(name, &batches, self.setup.config.queue.inbox_limit_bytes)?;
        if arrivals.contains(&Arrival::Fork) {
            let message = format!("its batches of {name} don't continue the history here");
            taken.refuse(
                Error::failed(message).fix("unless it is an old one, see \"A fork\" in docs/guides/runbook.md"),
            );
        }
        let without_room = batches.iter().zip(arrivals).filter(|(_, arrival)| *arrival == Arrival::NoRoom);
        taken.without_room.extend(without_room.map(|(batch, _)| (name.clone(), batch.after.entry)));
        Ok(())
    }

    fn note_heard(&self, name: &StreamName, heard: ReceiptVersion, own: ReceiptVersion) -> Result<()> {
        // The origin holds a receipt that this inbox has yet to write, so the inbox was restored.
        if own.precedes(heard) {
            self.inbox.renew_identity()?;
        }
        let state = self.heard_state(name);
        if self.outbox.link_state(&state)? != Some(heard) {
            self.outbox.save_link_state(&state, &heard)?;
        }
        Ok(())
    }
}

fn malformed(what: &str) -> Error {
    Error::failed(what).fix("check the sender's disk and memory")
}
