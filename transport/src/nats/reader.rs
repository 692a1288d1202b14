//! Takes the peer's bundles from the server. One stays there until it is stored or rejected.

use std::mem::take;
use std::time::{Duration, Instant};

use async_nats::jetstream::AckKind;
use async_nats::jetstream::message::Acker;
use redoferry_common::{Error, Result};
use redoferry_queue::Severity;

use super::piece::Joiner;
use super::queue::Queue;
use crate::bundle::{Content, Exchange, Leftover, Room, Taken, Troubles};

const REJECTION_SHOWN_FOR: Duration = Duration::from_secs(600);
/// More than a sender leaves unread. Past it a bundle is given up, and sent again later.
const WAITING_PIECES_MAX: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Reader {
    joiner: Joiner,
    joined: Vec<Acker>,
    /// They are passed over, so that orders and missing entries behind them get through.
    waiting: Vec<Waiting>,
    /// The serial of the waiting bundle that is being delivered again.
    recalled: Option<u64>,
    rejection: Option<(Instant, Error)>,
}

struct Waiting {
    leftover: Leftover,
    pieces: Vec<Acker>,
}

impl Reader {
    pub(super) fn start_over(&mut self) {
        *self = Self { rejection: self.rejection.take(), ..Self::default() };
    }

    pub(super) fn oldest_waiting(&self) -> Option<u64> {
        self.waiting.iter().map(|it| it.leftover.serial).chain(self.recalled).min()
    }

    /// Says whether there may be more to read at once.
    pub(super) fn read(
        &mut self,
        queue: &Queue,
        exchange: &Exchange,
        mut on_arrival: impl FnMut(&Content, &Taken) -> Result<()>,
    ) -> Result<bool> {
        let messages = queue.fetch()?;
        if messages.is_empty() {
            return self.recall(queue, exchange);
        }
        for (message, acker) in messages.into_iter().map(|message| message.split()) {
            let joined = self.joiner.add(&message.payload);
            if joined.as_ref().is_ok_and(|it| it.is_fresh_start) {
                // The sender was cut off, and knows it.
                queue.answer(&take(&mut self.joined), AckKind::Ack)?;
            }
            self.joined.push(acker);
            let Some(bundle) = joined.map(|it| it.bundle).transpose() else { continue };
            let pieces = take(&mut self.joined);
            match bundle.and_then(|bundle| Ok((exchange.unseal(&bundle)?, bundle.len() as u64))) {
                Err(error) => self.reject(error),
                Ok((mut content, bytes)) => {
                    let tried_with = Room::measure(exchange)?;
                    let mut taken = exchange.take(&mut content)?;
                    on_arrival(&content, &taken)?;
                    taken.refusals.pop().into_iter().for_each(|refusal| self.reject(refusal));
                    let held: usize = self.waiting.iter().map(|it| it.pieces.len()).sum();
                    if !taken.without_room.is_empty() && held < WAITING_PIECES_MAX {
                        let (serial, afters) = (content.stamp.serial, taken.without_room);
                        let leftover = Leftover { serial, bytes, afters, tried_with };
                        self.waiting.push(Waiting { leftover, pieces });
                        continue;
                    }
                }
            }
            queue.answer(&pieces, AckKind::Ack)?;
        }
        Ok(true)
    }

    /// Asks for the oldest waiting bundle that the inbox would now take, and says whether there is one.
    fn recall(&mut self, queue: &Queue, exchange: &Exchange) -> Result<bool> {
        self.recalled = None;
        if self.waiting.is_empty() {
            return Ok(false);
        }
        let room = Room::measure(exchange)?;
        self.waiting.sort_by_key(|it| it.leftover.serial);
        let Some(place) = self.waiting.iter().position(|it| it.leftover.is_due(&room)) else { return Ok(false) };
        let due = self.waiting.remove(place);
        self.recalled = Some(due.leftover.serial);
        queue.answer(&due.pieces, AckKind::Nak(None)).map(|()| true)
    }

    fn reject(&mut self, mut error: Error) {
        if error.next_step().is_none() {
            error = error.fix("what it held is sent again; if this recurs, find out who else publishes there");
        }
        let error = error.within("rejected a bundle");
        // The hub logs only what is still shown when it next looks.
        if let Some((_, earlier)) = self.rejection.take().filter(|(_, it)| it.message() != error.message()) {
            tracing::warn!("{earlier}");
        }
        self.rejection = Some((Instant::now(), error));
    }

    pub(super) fn report(&self, troubles: &mut Troubles) {
        if let Some((_, error)) = self.rejection.as_ref().filter(|(at, _)| at.elapsed() < REJECTION_SHOWN_FOR) {
            troubles.insert("rejected".to_owned(), (Severity::Warning, error.clone()));
        }
        if self.oldest_waiting().is_some() {
            let error = Error::transient("bundles wait at the server until the inbox has room");
            let error = error.fix("let apply catch up, or raise `inbox_limit`");
            troubles.insert("inbox".to_owned(), (Severity::Warning, error));
        }
    }
}
