//! The two queue files as sessions use them, and the clean-up of the outbox.

use std::cell::Cell;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Batch, Instant, Order, Receipt, Result, StreamName};
use redoferry_queue::{Arrival, Delivery, Inbox, OutStream, Outbox, Partial};

use crate::bundle::LinkStatus;
use crate::send_source::SendSource;
use crate::session::SessionStore;
use crate::setup::Setup;

pub(crate) struct Queues {
    pub(super) outbox: Outbox,
    pub(super) inbox: Inbox,
    pub(crate) link_status: LinkStatus,
    inbox_limit_bytes: u64,
    /// Whether a receipt has been recorded since the last clean-up.
    is_purge_wanted: Cell<bool>,
    /// Whether a session has written something that another may have to pass on.
    pub(super) has_stored: Cell<bool>,
    purged_at: Option<Instant>,
}

impl Queues {
    pub(crate) fn open(config: &Config) -> Result<Self> {
        Ok(Self {
            outbox: Outbox::open(&config.state_folder)?,
            inbox: Inbox::open(&config.state_folder)?,
            inbox_limit_bytes: config.queue.inbox_limit_bytes,
            link_status: LinkStatus::default(),
            is_purge_wanted: Cell::new(false),
            has_stored: Cell::new(false),
            purged_at: None,
        })
    }

    pub(crate) fn for_peer<'a>(&'a self, setup: &'a Setup, peer: &'a str) -> impl SessionStore + 'a {
        PeerQueues { queues: self, source: SendSource { setup, outbox: &self.outbox, inbox: &self.inbox, peer } }
    }

    /// Removes what every destination has applied, if it is time to look.
    pub(super) fn purge(&mut self, config: &Config) -> Result<()> {
        const PAUSE_MAX: Duration = Duration::from_secs(60);
        self.outbox.scrub_if_due();
        self.inbox.scrub_if_due();
        if config.routes_out().next().is_none() {
            return Ok(());
        }
        self.is_purge_wanted.set(self.is_purge_wanted.get() | self.link_status.take_purge_request());
        // Giving up the grace a little early keeps capture from pausing for entries that nobody needs.
        let is_full = self.outbox.used_bytes()? >= config.queue.outbox_limit_bytes / 10 * 9;
        let grace = if is_full { Duration::ZERO } else { config.queue.grace };
        // Each purge after a receipt costs a write, and a long grace period needs no precision.
        let pause = if self.is_purge_wanted.get() { grace / 100 } else { (grace / 4).max(Duration::from_secs(1)) };
        if self.purged_at.is_some_and(|at| at.elapsed() < pause.min(PAUSE_MAX)) {
            return Ok(());
        }
        self.purged_at = None;
        let mut may_have_more = false;
        for stream in self.outbox.streams()?.iter().filter(|stream| stream.purged < stream.head.entry) {
            let routes = config.routes_out().filter(|route| route.stream.policy == stream.policy);
            let (one_way, two_way): (Vec<_>, Vec<_>) = routes.partition(|route| config.is_one_way(route));
            let [one_way, two_way] = [one_way, two_way].map(|it| Vec::from_iter(it.iter().map(|it| it.to.as_str())));
            may_have_more |= self.outbox.purge(stream.id, &two_way, &one_way, grace)?.is_changed();
        }
        self.is_purge_wanted.set(false);
        self.purged_at = (!may_have_more).then(Instant::now);
        Ok(())
    }
}

struct PeerQueues<'a> {
    queues: &'a Queues,
    source: SendSource<'a>,
}

impl SessionStore for PeerQueues<'_> {
    fn out_stream(&self, name: &StreamName) -> Result<Option<OutStream>> {
        self.source.stream(name)
    }

    fn batch_holding(&self, stream: &OutStream, entry: u64) -> Result<Option<Batch>> {
        self.source.batch_holding(stream, entry)
    }

    fn is_paused(&self, stream: &OutStream) -> Result<bool> {
        self.source.is_paused(stream)
    }

    fn orders(&self, stream: &OutStream) -> Result<Vec<Order>> {
        self.source.orders(stream)
    }

    fn record_receipt(&self, stream: &OutStream, receipt: &Receipt) -> Result<Delivery> {
        self.queues.is_purge_wanted.set(true);
        self.source.record_receipt(stream, receipt).inspect(|_| self.queues.has_stored.set(true))
    }

    fn receipt(&self, name: &StreamName) -> Result<Receipt> {
        self.queues.inbox.receipt(name)
    }

    fn store(&self, name: &StreamName, batches: &[Batch]) -> Result<Vec<Arrival>> {
        let arrivals = self.queues.inbox.store(name, batches, self.queues.inbox_limit_bytes)?;
        self.queues.has_stored.set(self.queues.has_stored.get() || arrivals.contains(&Arrival::Stored));
        Ok(arrivals)
    }

    fn store_order(&self, name: &StreamName, order: &Order) -> Result<()> {
        self.source.store_order(name, order).inspect(|()| self.queues.has_stored.set(true))
    }

    fn partial(&self, name: &StreamName) -> Result<Option<Partial>> {
        self.queues.inbox.partial(name)
    }

    fn keep_partial(&self, name: &StreamName, partial: &Partial, start: usize) -> Result<()> {
        self.queues.inbox.keep_partial(name, partial, start)
    }

    fn drop_partial(&self, name: &StreamName) -> Result<()> {
        self.queues.inbox.drop_partial(name)
    }
}
