//! What this node has for one peer: its own streams from the outbox, and the lanes that it relays from the inbox.
//!
//! Every kind of link reads batches here, so none can send a destination what is addressed to another.

use redoferry_common::config::Route;
use redoferry_common::{Batch, Error, Order, Receipt, ReceiptVersion, Result, StreamName};
use redoferry_queue::{Delivery, Inbox, OutStream, Outbox, WriteOutcome};

use crate::setup::Setup;

#[derive(Clone, Copy)]
pub(crate) struct Supply<'a> {
    pub(crate) setup: &'a Setup,
    pub(crate) outbox: &'a Outbox,
    pub(crate) inbox: &'a Inbox,
    pub(crate) peer: &'a str,
}

enum Source {
    /// A stream of the outbox, by its id there.
    Own(i64),
    /// A lane of the inbox.
    Passing(StreamName),
}

impl Supply<'_> {
    /// `name` is one that the plan for the peer sends. A relayed route's stream has its lane's id, which is negative.
    pub(crate) fn stream(&self, name: &StreamName) -> Result<Option<OutStream>> {
        let Some((id, route)) = self.setup.lane_sent_as(name, self.peer) else {
            return self.outbox.stream(&name.policy);
        };
        self.lane(id, route)
    }

    /// The stream as it is now.
    pub(crate) fn again(&self, stream: &OutStream) -> Result<Option<OutStream>> {
        match self.setup.lane(stream.id) {
            Some(route) => self.lane(stream.id, route),
            None => self.outbox.stream(&stream.policy),
        }
    }

    fn lane(&self, id: i64, route: &Route) -> Result<Option<OutStream>> {
        if route.stream.origin != self.setup.config.node {
            return self.inbox.lane(&route.lane(), id).map(Some);
        }
        Ok(self.outbox.stream(&route.stream.policy)?.map(|own| OutStream { id, ..own }))
    }

    /// Where the stream is kept, and the node at which it ends.
    fn source(&self, stream: &OutStream) -> Result<(Source, &str)> {
        if stream.id >= 0 {
            return Ok((Source::Own(stream.id), self.peer));
        }
        let gone = || Error::transient("its route was edited").fix("nothing: it starts again by the new route");
        let route = self.setup.lane(stream.id).ok_or_else(gone)?;
        let source = match route.stream.origin == self.setup.config.node {
            true => Source::Own(self.outbox.stream(&route.stream.policy)?.ok_or_else(gone)?.id),
            false => Source::Passing(route.lane()),
        };
        Ok((source, &route.to))
    }

    pub(crate) fn batch_holding(&self, stream: &OutStream, entry: u64) -> Result<Option<Batch>> {
        match self.source(stream)? {
            (Source::Own(id), to) => self.outbox.batch_holding(id, entry)?.map(|batch| batch.only_for(to)).transpose(),
            (Source::Passing(lane), _) => self.inbox.batch_holding(&lane, entry),
        }
    }

    /// Whether an operator holds back new entries. Orders and receipts still pass.
    pub(crate) fn is_paused(&self, stream: &OutStream) -> Result<bool> {
        let (Source::Own(_), to) = self.source(stream)? else { return Ok(false) };
        let name = StreamName { origin: self.setup.config.node.clone(), policy: stream.policy.clone() };
        Ok(self.outbox.pause_of(&name, to)?.is_some())
    }

    pub(crate) fn orders(&self, stream: &OutStream) -> Result<Vec<Order>> {
        match self.source(stream)? {
            (Source::Own(id), to) => self.outbox.orders(id, to),
            (Source::Passing(lane), _) => self.inbox.relayed_orders(&lane),
        }
    }

    pub(crate) fn delivery(&self, stream: &OutStream) -> Result<Delivery> {
        match self.source(stream)? {
            (Source::Own(id), to) => self.outbox.delivery(id, to),
            (Source::Passing(lane), _) => self.inbox.onward(&lane),
        }
    }

    pub(crate) fn record_receipt(&self, stream: &OutStream, receipt: &Receipt) -> Result<Delivery> {
        match self.source(stream)? {
            (Source::Own(id), to) => self.outbox.record_receipt(id, to, receipt),
            (Source::Passing(lane), _) => self.inbox.record_onward_receipt(&lane, receipt),
        }
    }

    pub(crate) fn record_carried_receipt(
        &self,
        stream: &OutStream,
        receipt: &Receipt,
        follows: Option<ReceiptVersion>,
    ) -> Result<WriteOutcome> {
        match self.source(stream)? {
            (Source::Own(id), to) => self.outbox.record_carried_receipt(id, to, receipt, follows),
            (Source::Passing(lane), _) => self.inbox.record_carried_onward_receipt(&lane, receipt, follows),
        }
    }

    /// Keeps an order from the peer for apply, or on a lane for the next hop.
    pub(crate) fn store_order(&self, name: &StreamName, order: &Order) -> Result<()> {
        match self.setup.config.routes_through().any(|route| route.lane() == *name) {
            true => self.inbox.store_relayed_order(name, order),
            false => self.inbox.store_order(name, order),
        }
    }
}
