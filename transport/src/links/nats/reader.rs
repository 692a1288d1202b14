//! Reads the peer's bundles from the server. A bundle stays there until it is stored or rejected.

use std::mem::take;
use std::time::{Duration, Instant};

use async_nats::jetstream::AckKind;
use async_nats::jetstream::message::Acker;
use redoferry_common::{Error, Result};
use redoferry_queue::Severity;

use super::fragment::Reassembler;
use super::queue::Queue;
use crate::bundle::{Content, DeferredBundle, Endpoint, InboxSpace, Ingested};
use crate::{Activity, Alerts};

const REJECTION_SHOWN_FOR: Duration = Duration::from_secs(600);
/// This is more than a sender leaves unread. Beyond it a bundle is dropped, and the sender writes it again later.
const WAITING_FRAGMENTS_MAX: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Reader {
    reassembler: Reassembler,
    joined: Vec<Acker>,
    /// The deferred bundles. The reader skips them, so that later orders and missing entries get through.
    waiting: Vec<Waiting>,
    /// The serial of the waiting bundle that is being delivered again.
    redelivering: Option<u64>,
    rejection: Option<(Instant, Error)>,
}

struct Waiting {
    deferred: DeferredBundle,
    fragments: Vec<Acker>,
}

impl Reader {
    pub(super) fn start_over(&mut self) {
        *self = Self { rejection: self.rejection.take(), ..Self::default() };
    }

    pub(super) fn oldest_waiting(&self) -> Option<u64> {
        self.waiting.iter().map(|it| it.deferred.serial).chain(self.redelivering).min()
    }

    pub(super) fn read(
        &mut self,
        queue: &Queue,
        endpoint: &Endpoint,
        mut on_arrival: impl FnMut(&Content, &Ingested) -> Result<()>,
    ) -> Result<Activity> {
        let messages = queue.fetch()?;
        if messages.is_empty() {
            return self.redeliver(queue, endpoint);
        }
        for (message, acker) in messages.into_iter().map(|message| message.split()) {
            let joined = self.reassembler.add(&message.payload);
            if joined.as_ref().is_ok_and(|it| it.is_fresh_start) {
                // The sender was interrupted, and will write the unfinished bundle again.
                queue.acknowledge(&take(&mut self.joined), AckKind::Ack)?;
            }
            self.joined.push(acker);
            let Some(bundle) = joined.map(|it| it.bundle).transpose() else { continue };
            let fragments = take(&mut self.joined);
            match bundle.and_then(|bundle| Ok((endpoint.unseal(&bundle)?, bundle.len() as u64))) {
                Err(error) => self.reject(error),
                Ok((mut content, bytes)) => {
                    let (mut ingested, deferred) = DeferredBundle::ingest(endpoint, &mut content, bytes)?;
                    on_arrival(&content, &ingested)?;
                    ingested.refusals.pop().into_iter().for_each(|refusal| self.reject(refusal));
                    let held: usize = self.waiting.iter().map(|it| it.fragments.len()).sum();
                    if let Some(deferred) = deferred.filter(|_| held < WAITING_FRAGMENTS_MAX) {
                        self.waiting.push(Waiting { deferred, fragments });
                        continue;
                    }
                }
            }
            queue.acknowledge(&fragments, AckKind::Ack)?;
        }
        Ok(Activity::Busy)
    }

    /// Asks the server again for the oldest deferred bundle that the inbox would now accept.
    fn redeliver(&mut self, queue: &Queue, endpoint: &Endpoint) -> Result<Activity> {
        self.redelivering = None;
        if self.waiting.is_empty() {
            return Ok(Activity::Idle);
        }
        let space = InboxSpace::measure(endpoint)?;
        self.waiting.sort_by_key(|it| it.deferred.serial);
        let Some(place) = self.waiting.iter().position(|it| it.deferred.is_due(&space)) else {
            return Ok(Activity::Idle);
        };
        let due = self.waiting.remove(place);
        self.redelivering = Some(due.deferred.serial);
        queue.acknowledge(&due.fragments, AckKind::Nak(None)).map(|()| Activity::Busy)
    }

    fn reject(&mut self, error: Error) {
        let fix = "its entries are sent again; if this happens often, find out who else publishes on this subject";
        let error = error.within("rejected a bundle").fix(fix);
        // The rejection is logged here, because the hub logs only the alerts that are still shown.
        if let Some((_, earlier)) = self.rejection.take().filter(|(_, it)| it.message() != error.message()) {
            tracing::warn!("{earlier}");
        }
        self.rejection = Some((Instant::now(), error));
    }

    pub(super) fn report(&self, alerts: &mut Alerts) {
        if let Some((_, error)) = self.rejection.as_ref().filter(|(at, _)| at.elapsed() < REJECTION_SHOWN_FOR) {
            alerts.insert("rejected".to_owned(), (Severity::Warning, error.clone()));
        }
        if self.oldest_waiting().is_some() {
            let error = Error::transient("bundles wait at the server until the inbox has room");
            let error = error.fix("let apply catch up, or raise `inbox_limit`");
            alerts.insert("inbox".to_owned(), (Severity::Warning, error));
        }
    }
}
