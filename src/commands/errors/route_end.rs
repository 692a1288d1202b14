//! The failed entries of one route. An origin knows them from receipts, and a destination can read them from its target.

use redoferry_apply::{ParkedTransaction, Skip, TransactionPreview, parked_and_skipped, preview_transaction};
use redoferry_common::config::{Config, Route};
use redoferry_common::{ApplyReport, Error, Failure, Instruction, Order, Result, unix_seconds};
use redoferry_queue::{Inbox, OutStream, Outbox, Role, RoleLock};

use super::transaction;
use crate::backends::target_connector;
use crate::queues::{existing_inbox, existing_outbox};
use crate::selection::operator_name;
use crate::wording::{failure_as_error, time_span};

pub(super) struct RouteEnd<'a> {
    config: &'a Config,
    pub(super) route: &'a Route,
    side: Side,
}

enum Side {
    Origin(Outbox, OutStream),
    Destination(Inbox),
}

pub(super) struct FailedEntries {
    pub(super) listed: Vec<FailedEntry>,
    /// How many more are parked, but are left out of the receipt.
    pub(super) unlisted_count: u64,
    /// Why the target could not be read. In that case only apply's last report is listed.
    pub(super) read_error: Option<Error>,
}

pub(super) struct FailedEntry {
    pub(super) state: State,
    pub(super) failure: Failure,
}

pub(super) enum State {
    Held,
    Parked,
    Skipped(Skip),
}

impl<'a> RouteEnd<'a> {
    /// `None` if the stream has not begun at this node.
    pub(super) fn open(config: &'a Config, route: &'a Route) -> Result<Option<Self>> {
        let side = if route.to == config.node {
            existing_inbox(config)?.map(Side::Destination)
        } else if let Some(outbox) = existing_outbox(config)? {
            outbox.stream(&route.stream.policy)?.map(|stream| Side::Origin(outbox, stream))
        } else {
            None
        };
        Ok(side.map(|side| Self { config, route, side }))
    }

    pub(super) fn report(&self) -> Result<ApplyReport> {
        Ok(match &self.side {
            Side::Origin(outbox, stream) => outbox.delivery(stream.id, &self.route.to)?.receipt.report,
            Side::Destination(inbox) => inbox.receipt(&self.route.stream)?.report,
        })
    }

    pub(super) fn failed_entries(&self) -> Result<FailedEntries> {
        let ApplyReport { failure, parked, parked_count, .. } = self.report()?;
        let held = failure.map(|failure| FailedEntry { state: State::Held, failure });
        let mut found = FailedEntries { listed: held.into_iter().collect(), unlisted_count: 0, read_error: None };
        if matches!(self.side, Side::Destination(_)) {
            match parked_and_skipped(&*target_connector(self.config), self.config, &self.route.stream) {
                Ok(set_aside) => {
                    for ParkedTransaction { failure, skip, .. } in set_aside {
                        found.listed.push(FailedEntry { state: skip.map_or(State::Parked, State::Skipped), failure });
                    }
                    return Ok(found);
                }
                Err(error) => found.read_error = Some(error.within("cannot read what the target has set aside")),
            }
        }
        found.unlisted_count = parked_count.saturating_sub(parked.len() as u64);
        found.listed.extend(parked.into_iter().map(|failure| FailedEntry { state: State::Parked, failure }));
        Ok(found)
    }

    pub(super) fn transaction(&self, entry: u64, changes_max: usize) -> Result<TransactionPreview> {
        let (found, other_end) = match &self.side {
            Side::Origin(outbox, stream) => {
                let is_fork = outbox.delivery(stream.id, &self.route.to)?.is_fork;
                let found = if is_fork { None } else { transaction::in_outbox(outbox, stream, entry, changes_max)? };
                (found, &self.route.to)
            }
            Side::Destination(_) => {
                let target = target_connector(self.config);
                let found = preview_transaction(&*target, self.config, &self.route.stream, entry, changes_max)?;
                (found, &self.route.stream.origin)
            }
        };
        found.ok_or_else(|| {
            Error::failed(format!("this node no longer has the changes of entry {entry}"))
                .fix(format!("run `redoferry errors show {entry}` at {other_end}"))
        })
    }

    pub(super) fn order(&self, instruction: Instruction) -> Result<()> {
        let given_by = operator_name(self.config);
        match &self.side {
            Side::Origin(outbox, stream) => {
                let obstacle = outbox.delivery(stream.id, &self.route.to)?.obstacle(stream);
                obstacle.map_or(Ok(()), Err)?;
                outbox.add_order(stream, &self.route.to, instruction, &given_by)
            }
            Side::Destination(inbox) => {
                let identity = inbox.receipt(&self.route.stream)?.stored.identity;
                inbox.add_local_order(&self.route.stream, &Order { id: 0, identity, instruction, given_by })
            }
        }
    }

    /// Whether the role that takes an order from this node's queue is running.
    pub(super) fn can_deliver(&self) -> bool {
        let role = if matches!(self.side, Side::Origin(..)) { Role::Transport } else { Role::Apply };
        RoleLock::is_held(&self.config.state_folder, role)
    }
}

impl FailedEntry {
    pub(super) fn is_open_at(&self, entry: u64) -> bool {
        self.failure.entry == entry && !matches!(self.state, State::Skipped(_))
    }

    pub(super) fn lines(&self) -> [String; 2] {
        let error = failure_as_error(&self.failure);
        let fix = || format!("fix: {}", error.next_step().unwrap_or_default());
        let (state, detail) = match &self.state {
            State::Held => ("held", fix()),
            State::Parked => ("parked", fix()),
            State::Skipped(Skip { by, at_unix_seconds }) => {
                let seconds = unix_seconds().saturating_sub(*at_unix_seconds).try_into().unwrap_or(0);
                ("skipped", format!("by {by}, {} ago", time_span(seconds)))
            }
        };
        [format!("  {state:9}{}", error.message()), format!("  {:9}{detail}", "")]
    }
}
