//! The `nats` link: bundles through a JetStream work queue.
//!
//! The same writer as for a folder decides what is sent, and what is sent again.

mod fragment;
mod queue;
mod reader;
mod server;

pub(crate) use server::Servers;

use std::io;
use std::time::{Duration, Instant};

use redoferry_common::config::NatsServer;
use redoferry_common::{Error, Result, unix_seconds};
use redoferry_queue::Severity;

use self::queue::Queue;
use self::reader::Reader;
use self::server::Server;
use crate::bundle::{BundleLink, BundleStore, Endpoint, Newest, SentLog, WriteContext, Writer};
use crate::{Activity, Alerts};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// Makes sure that a peer which never pauses still gets its receipts.
const WRITE_AT_LEAST_EVERY: Duration = Duration::from_secs(1);
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Keeps a silent peer from filling the server. The rest waits in the outbox.
const UNREAD_FRAGMENTS_MAX: u64 = 1024;

pub(crate) fn open(
    servers: &Servers,
    server: &NatsServer,
    resend_after: Duration,
    endpoint: &Endpoint,
) -> Result<Box<dyn BundleLink>> {
    Ok(Box::new(NatsLink {
        server: servers.share(server)?,
        queue: None,
        log: SentLog::load(endpoint, format!("nats/{}/{}", endpoint.peer, server.url))?,
        reader: Reader::default(),
        writer: Writer::new(None, resend_after),
        resend_after,
        stream_created: None,
        lost_at: None,
        unread_at: Instant::now(),
        wrote_at: Instant::now(),
    }))
}

struct NatsLink {
    server: std::sync::Arc<Server>,
    /// The queue is dropped at any error, so that the next step starts from what the server holds.
    queue: Option<Queue>,
    log: SentLog,
    reader: Reader,
    writer: Writer,
    resend_after: Duration,
    stream_created: Option<String>,
    lost_at: Option<Instant>,
    /// When the server was last seen to hold something for the peer.
    unread_at: Instant,
    wrote_at: Instant,
}

impl NatsLink {
    fn attach(&mut self, endpoint: &Endpoint) -> Result<Queue> {
        let queue = Queue::attach(&self.server, endpoint)?;
        let created = queue.stream_created()?;
        if self.stream_created.replace(created.clone()).is_some_and(|earlier| earlier != created) {
            self.lost_at = Some(Instant::now());
        }
        self.reader.start_over();
        self.writer.start_over();
        Ok(queue)
    }

    fn work(&mut self, queue: &Queue, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Activity> {
        let reading = self.reader.read(queue, endpoint, |content, ingested| {
            self.writer.note_arrival(ingested);
            let unread = queue.unread_fragments()?;
            self.log.note_arrival(endpoint, content, |_, _| unread > 0)
        })?;
        if reading == Activity::Busy && self.wrote_at.elapsed() < WRITE_AT_LEAST_EVERY {
            return Ok(Activity::Busy);
        }
        let unread = queue.unread_fragments()?;
        self.wrote_at = Instant::now();
        if unread > 0 {
            self.unread_at = self.wrote_at;
        }
        let is_delivering = unread > 0 || self.unread_at.elapsed() < self.resend_after;
        let store = Outbound { queue, unread, is_delivering };
        let context =
            WriteContext { endpoint, store: &store, oldest_waiting: self.reader.oldest_waiting(), now: unix_seconds() };
        let writing = self.writer.write(&context, &mut self.log, alerts)?;
        Ok(Activity::busy_if([reading, writing].contains(&Activity::Busy)))
    }
}

impl BundleLink for NatsLink {
    fn step(&mut self, endpoint: &Endpoint, alerts: &mut Alerts) -> Result<Duration> {
        self.reader.report(alerts);
        if self.lost_at.is_some_and(|at| at.elapsed() < LOSS_SHOWN_FOR) {
            let error = Error::transient("the server lost its stream, which was created again");
            let fix = "the lost entries are sent again; if this happens often, give JetStream a permanent `store_dir`";
            alerts.insert("lost".to_owned(), (Severity::Warning, error.fix(fix)));
        }
        let queue = self.queue.take().map_or_else(|| self.attach(endpoint), Ok)?;
        let activity = self.work(&queue, endpoint, alerts)?;
        self.queue = Some(queue);
        Ok(if activity == Activity::Busy { Duration::ZERO } else { POLL_EVERY })
    }
}

/// The subject that leads to the peer, as it was last seen.
struct Outbound<'a> {
    queue: &'a Queue,
    unread: u64,
    is_delivering: bool,
}

impl BundleStore for Outbound<'_> {
    fn holds(&self, _: &SentLog, _: u64) -> bool {
        self.unread > 0
    }

    fn put(&self, _: &SentLog, _: u64, bundle: &[u8]) -> Result<io::Result<()>> {
        self.queue.publish(bundle).map(Ok)
    }

    fn sweep(&self, _: &SentLog, _: Newest) -> u64 {
        0
    }

    fn can_withdraw(&self) -> bool {
        false
    }

    fn is_delivering(&self) -> bool {
        self.is_delivering
    }

    fn is_crowded(&self) -> bool {
        self.unread >= UNREAD_FRAGMENTS_MAX
    }
}
