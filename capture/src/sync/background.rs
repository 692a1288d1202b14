//! The verification that `verify_every` asks for. It gives way to all other work, and then goes on with the tables left.

use std::collections::BTreeSet;

use redoferry_common::config::OnDrift;
use redoferry_common::{TableId, TableList};
use redoferry_queue::Delivery;

use super::destination::Destination;
use super::{Mode, SnapshotSender, Subscribers, TableSync, Verifier};
use crate::reports::Purpose;

pub(super) fn is_due(sync: &TableSync, delivery: &Delivery, subscribers: &Subscribers) -> bool {
    let (to, now) = (&delivery.destination, subscribers.now_unix_millis);
    let Some((destination, every)) = sync.destination(to).zip(subscribers.routing.verify_every) else { return false };
    let is_time = destination.verified_at_unix_seconds.is_none_or(|at| (now / 1000).abs_diff(at) >= every.as_secs());
    (is_time || !destination.unverified.is_empty())
        && destination.due_count() == 0
        && !destination.is_verifying()
        && destination.may_begin_unasked(now)
        && !sync.is_mending(to)
        && !sync.may_await_first_load(delivery, subscribers)
        && delivery.receipt.report.failure.is_none()
}

pub(super) fn begin(
    destination: &mut Destination,
    delivery: &Delivery,
    subscribers: &Subscribers,
    sender: &SnapshotSender,
) {
    // The first round comes one period after the destination was first seen.
    if destination.verified_at_unix_seconds.replace(subscribers.now_unix_millis / 1000).is_none() {
        return;
    }
    let to = &delivery.destination;
    let accepted = BTreeSet::from_iter(delivery.receipt.report.tables(TableList::Accepted));
    if destination.unverified.is_empty() {
        destination.unverified = BTreeSet::clone(&subscribers.live);
    }
    let is_mirror = |table: &TableId| sender.views.get(table).is_some_and(|view| view.operations.mirrors());
    destination.unverified.retain(|table| is_mirror(table) && !accepted.contains(table));
    let repairs = subscribers.routing.on_drift == OnDrift::Repair && !subscribers.may_hold_handovers.contains(to);
    if !destination.unverified.is_empty() {
        let (tables, mode) =
            (sender.names_of(&destination.unverified), if repairs { Mode::Repair } else { Mode::Compare });
        destination.verifier = Some(Verifier::unasked(Purpose::Background, to, &tables, mode));
    }
}
