//! The jobs that run between passes: which are due, and one short step of each.

use redoferry_common::Result;
use redoferry_queue::Delivery;

use super::row_requests::AnsweredRequest;
use super::{SnapshotSender, Subscribers, TableEvent, TableSync, background, first_sync, resync};

/// Each kind of job is tried again on its own, so that trouble with one doesn't hold the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobKind {
    /// Ends the jobs of destinations that were detached.
    Dismiss,
    /// Loads or compares the tables that were probed.
    FirstSync,
    Load,
    /// Begins the resync of tables in doubt, which `Verify` then carries out.
    Resync,
    /// The same for the verification in the background.
    Background,
    /// Sends the rows that a destination asks for.
    Resend,
    Verify,
    Mend,
}

impl JobKind {
    pub(crate) const ALL: [Self; 8] = [
        Self::Dismiss,
        Self::FirstSync,
        Self::Load,
        Self::Resync,
        Self::Background,
        Self::Resend,
        Self::Verify,
        Self::Mend,
    ];

    pub(crate) fn describe(self, policy: &str) -> String {
        match self {
            Self::Dismiss => format!("detaching from {policy}"),
            Self::FirstSync => format!("beginning the first load or comparison of {policy}"),
            Self::Load => format!("loading {policy}"),
            Self::Resync => format!("beginning a resync of {policy}"),
            Self::Background => format!("beginning the background verification of {policy}"),
            Self::Resend => format!("sending missing rows of {policy}"),
            Self::Verify => format!("verifying {policy}"),
            Self::Mend => format!("mending {policy}"),
        }
    }

    pub(crate) fn is_due(self, sync: &TableSync, subscribers: &Subscribers) -> bool {
        match self {
            Self::Load => !sync.loads.due(subscribers).is_empty(),
            _ => subscribers.deliveries.iter().any(|delivery| self.is_due_for(delivery, sync, subscribers)),
        }
    }

    fn is_due_for(self, delivery: &Delivery, sync: &TableSync, subscribers: &Subscribers) -> bool {
        let to = &delivery.destination;
        let destination = sync.destination(to);
        match self {
            Self::Dismiss => {
                let has_load = sync.loads.running.iter().any(|load| load.audience.as_ref() == Some(to));
                delivery.is_detached()
                    && (has_load || destination.is_some_and(|it| it.mend.is_some() || it.is_verifying()))
            }
            Self::Load => false,
            _ if delivery.is_fork || delivery.is_detached() || sync.loads.is_loading(to) => false,
            Self::FirstSync => first_sync::is_due(sync, delivery, subscribers),
            Self::Resync => resync::is_due(sync, delivery, subscribers),
            Self::Background => background::is_due(sync, delivery, subscribers),
            Self::Resend => {
                let last = destination.and_then(|it| it.answered_request.as_ref());
                AnsweredRequest::is_due(last, delivery, subscribers.now_unix_millis)
            }
            Self::Verify => {
                let verifier = destination.and_then(|it| it.verifier.as_ref());
                verifier.is_some_and(|it| it.is_due(delivery, subscribers))
                    && !sync.may_await_first_load(delivery, subscribers)
            }
            // A table that isn't live can't be compared.
            Self::Mend if subscribers.has_waiting_table => false,
            Self::Mend => destination
                .is_some_and(|it| it.mend.as_ref().is_some_and(|mend| mend.is_due(delivery, it.verification()))),
        }
    }

    /// Takes one short step in each job of this kind that is due.
    pub(crate) fn advance(
        self,
        sync: &mut TableSync,
        subscribers: &Subscribers,
        sender: &mut SnapshotSender,
    ) -> Result<()> {
        sync.is_changed = true;
        if self == Self::Load {
            return advance_loads(sync, subscribers, sender);
        }
        if self == Self::Verify {
            sync.newest_digests_at = sender.reader.position();
        }
        let due = Vec::from_iter(subscribers.deliveries.iter().filter(|it| self.is_due_for(it, sync, subscribers)));
        for delivery in due {
            let destination = sync.destination_mut(&delivery.destination);
            match (self, &mut destination.mend, &mut destination.verifier) {
                (Self::Dismiss, ..) => sync.keep_destinations(|name| subscribers.attached(Some(name)).next().is_some()),
                (Self::FirstSync, ..) => first_sync::advance(sync, delivery, sender)?,
                (Self::Resync, ..) => resync::begin(sync, delivery, subscribers, sender)?,
                (Self::Background, ..) => background::begin(destination, delivery, subscribers, sender),
                (Self::Resend, ..) => {
                    destination.answered_request =
                        Some(AnsweredRequest::send(delivery, subscribers.now_unix_millis, sender)?);
                }
                (Self::Verify, _, Some(verifier)) => {
                    for (table, outcome) in verifier.advance(delivery, subscribers, sender)? {
                        destination.conclude(table, outcome, subscribers.now_unix_millis / 1000);
                    }
                }
                (Self::Mend, Some(mend), verifier) => mend.advance(delivery, verifier, sender)?,
                (Self::Load | Self::Verify | Self::Mend, ..) => {}
            }
            if sender.has_sent_rows {
                sync.note_removing_entry(&delivery.destination, sender.writer.newest_entry());
            }
        }
        if sender.has_sent_rows {
            sync.heartbeats.owe(sender.reader.position());
        }
        Ok(())
    }
}

fn advance_loads(sync: &mut TableSync, subscribers: &Subscribers, sender: &mut SnapshotSender) -> Result<()> {
    let (queue, position, mut unconfirmed) = (&mut sync.loads, sender.reader.position(), Vec::new());
    for index in queue.due(subscribers) {
        let load = &mut queue.running[index];
        queue.owed.extend(load.tables().filter(|table| !sender.views.contains_key(table)));
        let unfinished = load.tables().count();
        let sent = load.send_burst(subscribers, sender)?;
        sync.newest_entries.set(load.audience.as_deref(), sender.writer.newest_entry());
        if load.tables().count() < unfinished {
            sync.heartbeats.owe(position);
        }
        // A destination that can't answer needs digests, to end the doubts that a foreign key gave it during the load.
        let one_way = subscribers.attached(load.audience.as_deref()).map(|it| &it.destination);
        unconfirmed.extend(one_way.filter(|to| subscribers.routing.is_one_way(to)).map(|to| (to, sent.clone())));
        queue.newest_chunks.extend(sent.into_iter().map(|table| (table, position)));
    }
    queue.running.retain(|load| !load.is_done());
    unconfirmed.into_iter().for_each(|(to, tables)| sync.apply(to, TableEvent::Suspected, tables));
    Ok(())
}
