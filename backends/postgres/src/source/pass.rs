//! Chooses the transactions of one pass: those that its snapshot shows.
//!
//! A commit is in the log a moment before other sessions see it, so the snapshot may lack one that lies before others
//! that it has. Such a transaction waits for the next pass. It still held its locks, so none of the others depends on it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use redoferry_common::{LogPosition, Result};
use serde::{Deserialize, Serialize};

use super::pgoutput::{Begin, Message};
use super::slot::{History, LogStream};
use super::snapshot::Snapshot;

/// A pass takes no further transaction past this. The rest of a larger one is read as it is published.
const WEIGHT_MAX: usize = 6 << 20;
const TIME_MAX: Duration = Duration::from_secs(1);
/// How long the server may be silent before it is asked to write out its log.
const SILENCE_MAX: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub history: History,
    /// Every commit that starts before this LSN is published.
    pub resume_at: u64,
    /// So are those that start at these, which overtook a transaction that waits.
    sent_ahead: Vec<u64>,
    /// No later transaction gets a position up to this one. A position is the LSN, or a little more after a wait.
    pub through: LogPosition,
}

impl Position {
    pub(super) fn new(history: History, lsn: u64) -> Self {
        Self { history, resume_at: lsn, sent_ahead: Vec::new(), through: LogPosition(lsn - 1) }
    }
}

#[derive(Default)]
pub(super) struct Pass {
    /// Whole transactions, each with its position. The last may lack its end.
    pub transactions: Vec<(Begin, LogPosition, Vec<Message>)>,
    /// Whether the stream has, after these, all that the snapshot shows.
    pub is_current: bool,
}

/// The log, with the messages that were read from it and put back.
pub(super) struct Log {
    pub stream: LogStream,
    unread: VecDeque<Message>,
    /// The transactions that wait for the next pass.
    waiting: VecDeque<Message>,
}

impl Log {
    pub(super) fn new(stream: LogStream) -> Self {
        Self { stream, unread: VecDeque::new(), waiting: VecDeque::new() }
    }

    /// The next message of a transaction that has begun.
    pub(super) fn next_in_transaction(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = self.unread.pop_front().map_or_else(|| self.stream.next(None), |it| Ok(Some(it)))? {
                return Ok(message);
            }
        }
    }

    /// `write_out` has the server write its log to disk as far as the snapshot's end, since it sends no more than that.
    pub(super) fn read(
        &mut self,
        position: &mut Position,
        snapshot: &Snapshot,
        below: LogPosition,
        write_out: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Pass> {
        self.waiting.drain(..).rev().for_each(|message| self.unread.push_front(message));
        let (floor, end, started) = (position.through.0 + 1, snapshot.log_end, Instant::now());
        let (mut pass, mut weight, mut first_waiting, mut silent_since) = (Pass::default(), 0, None, None);
        let mut passed = position.resume_at;
        while weight < WEIGHT_MAX {
            let message = match self.unread.pop_front() {
                None if self.stream.reached >= end => None,
                None => match self.stream.next(Some(SILENCE_MAX))? {
                    None if started.elapsed() > TIME_MAX => {
                        passed = passed.max(self.stream.reached.min(end));
                        break;
                    }
                    None if silent_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE_MAX => {
                        silent_since = None;
                        write_out().and_then(|()| self.stream.confirm(0))?;
                        continue;
                    }
                    None => continue,
                    message => message,
                },
                message => message,
            };
            let begin = match message {
                Some(Message::Begin(begin)) if begin.lsn < end && begin.lsn.max(floor) < below.0 => begin,
                Some(message @ Message::Begin(Begin { lsn, .. })) => {
                    self.unread.push_front(message);
                    pass.is_current = lsn >= end;
                    break;
                }
                Some(_) => return Err(crate::errors::malformed()),
                None => {
                    pass.is_current = true;
                    break;
                }
            };
            let (is_sent, mut messages) = (position.sent_ahead.contains(&begin.lsn), Vec::new());
            while is_sent || weight < WEIGHT_MAX {
                let message = self.next_in_transaction()?;
                let is_last = matches!(message, Message::Commit { .. });
                if !is_sent {
                    weight += message.weight();
                    messages.push(message);
                }
                if is_last {
                    break;
                }
            }
            (passed, silent_since) = (begin.lsn + 1, None);
            if !is_sent && !snapshot.shows(begin.xid) {
                first_waiting.get_or_insert(begin.lsn);
                self.waiting.extend([Message::Begin(begin)].into_iter().chain(messages));
            } else if !is_sent {
                position.sent_ahead.extend(first_waiting.map(|_| begin.lsn));
                position.through = LogPosition(begin.lsn.max(floor));
                pass.transactions.push((begin, position.through, messages));
            }
        }
        if pass.is_current {
            // A commit that starts at the end is not part of this pass.
            (passed, position.through) =
                (passed.max(end), position.through.max(LogPosition((end - 1).min(below.0 - 1))));
        }
        position.resume_at = first_waiting.unwrap_or(passed);
        position.sent_ahead.retain(|lsn| *lsn >= position.resume_at);
        Ok(pass)
    }
}
