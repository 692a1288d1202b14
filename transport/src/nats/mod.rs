//! The `nats` link: bundles through a JetStream work queue. What is sent, and sent again, is decided as for a folder.

mod piece;
mod queue;
mod reader;
mod server;

use std::io;
use std::time::{Duration, Instant};

use redoferry_common::config::NatsServer;
use redoferry_common::{Error, Result, unix_seconds};
use redoferry_queue::Severity;

use crate::Traffic;
use crate::bundle::{Carrier, Exchange, Troubles};
use crate::folder::{Ledger, Shelf, Visit, Writer};
use queue::Queue;
use reader::Reader;
use server::Server;
pub(crate) use server::Servers;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A peer that never pauses still gets its receipts.
const WRITE_AT_LEAST_EVERY: Duration = Duration::from_secs(1);
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Keeps a silent peer from filling the server. The rest waits in the outbox.
const UNREAD_PIECES_MAX: u64 = 1024;

pub(crate) fn open(
    servers: &Servers,
    server: &NatsServer,
    resend_after: Duration,
    exchange: &Exchange,
    traffic: Traffic,
) -> Result<Box<dyn Carrier>> {
    Ok(Box::new(Nats {
        server: servers.share(server)?,
        queue: None,
        ledger: Ledger::load_named(exchange, format!("nats/{}/{}", exchange.peer, server.url))?,
        reader: Reader::default(),
        writer: Writer::new(None, resend_after, false),
        resend_after,
        traffic,
        stream_created: None,
        lost_at: None,
        unread_at: Instant::now(),
        wrote_at: Instant::now(),
    }))
}

struct Nats {
    server: std::sync::Arc<Server>,
    /// Given up at any error, so that the next turn starts from what the server holds.
    queue: Option<Queue>,
    ledger: Ledger,
    reader: Reader,
    writer: Writer,
    resend_after: Duration,
    traffic: Traffic,
    stream_created: Option<String>,
    lost_at: Option<Instant>,
    /// When the server was last seen to hold something for the peer.
    unread_at: Instant,
    wrote_at: Instant,
}

impl Nats {
    fn attach(&mut self, exchange: &Exchange) -> Result<Queue> {
        let queue = Queue::attach(&self.server, &exchange.setup.config.node, &exchange.peer, self.traffic.clone())?;
        let created = queue.stream_created()?;
        if self.stream_created.replace(created.clone()).is_some_and(|earlier| earlier != created) {
            self.lost_at = Some(Instant::now());
        }
        self.reader.start_over();
        self.writer.start_over();
        Ok(queue)
    }

    /// Says whether there is more to do at once.
    fn work(&mut self, queue: &Queue, exchange: &Exchange, troubles: &mut Troubles) -> Result<bool> {
        let has_read = self.reader.read(queue, exchange, |content, taken| {
            self.writer.note_arrival(taken);
            let unread = queue.unread_pieces()?;
            self.ledger.note_arrival(exchange, content, &Outbound { queue, unread, is_delivering: false })
        })?;
        if has_read && self.wrote_at.elapsed() < WRITE_AT_LEAST_EVERY {
            return Ok(true);
        }
        let unread = queue.unread_pieces()?;
        self.wrote_at = Instant::now();
        if unread > 0 {
            self.unread_at = self.wrote_at;
        }
        let is_delivering = unread > 0 || self.unread_at.elapsed() < self.resend_after;
        let shelf = Outbound { queue, unread, is_delivering };
        let visit =
            Visit { exchange, shelf: &shelf, oldest_waiting: self.reader.oldest_waiting(), now: unix_seconds() };
        Ok(self.writer.write(&visit, &mut self.ledger, troubles)? || has_read)
    }
}

impl Carrier for Nats {
    fn turn(&mut self, exchange: &Exchange, troubles: &mut Troubles) -> Result<Duration> {
        self.reader.report(troubles);
        if self.lost_at.is_some_and(|at| at.elapsed() < LOSS_SHOWN_FOR) {
            let error = Error::transient("the server lost its stream, which was created anew");
            let fix = "what it held is sent again; if this recurs, give JetStream a `store_dir` that lasts";
            troubles.insert("lost".to_owned(), (Severity::Warning, error.fix(fix)));
        }
        let queue = self.queue.take().map_or_else(|| self.attach(exchange), Ok)?;
        let has_more = self.work(&queue, exchange, troubles)?;
        self.queue = Some(queue);
        Ok(if has_more { Duration::ZERO } else { LOOK_EVERY })
    }
}

/// One look at the subject that leads to the peer.
struct Outbound<'a> {
    queue: &'a Queue,
    unread: u64,
    is_delivering: bool,
}

impl Shelf for Outbound<'_> {
    fn holds(&self, _: &Ledger, _: u64) -> bool {
        self.unread > 0
    }

    fn put(&self, _: &Ledger, _: u64, bundle: &[u8]) -> Result<io::Result<()>> {
        self.queue.publish(bundle).map(Ok)
    }

    fn sweep(&self, _: &Ledger, _: bool) -> u64 {
        0
    }

    fn can_withdraw(&self) -> bool {
        false
    }

    fn is_delivering(&self) -> bool {
        self.is_delivering
    }

    fn is_crowded(&self) -> bool {
        self.unread >= UNREAD_PIECES_MAX
    }
}
