//! Destinations that jump ahead in a stream: newcomers, those that are stuck, and those that are mended.

use std::collections::BTreeSet;

use redoferry_common::config::InitialSync;
use redoferry_common::{ControlEvent, Error, Instruction, Result, TableId, TableSchema, shell_word};
use redoferry_oracle::Session;
use redoferry_queue::{Delivery, OutStream, Outbox};

use super::stream::Stream;
use super::{Selection, Streams};
use crate::store::Store;

/// Stands in the sync log where an operator's name would.
pub(super) const INITIAL_SYNC: &str = "initial_sync";

impl Streams {
    /// Mends the selected destinations that are stuck, or with `is_for_all` every one. Returns notes for the operator.
    pub(crate) fn mend(
        &mut self,
        request: u64,
        selection: &Selection,
        is_for_all: bool,
        given_by: &str,
        store: &mut Store,
    ) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for stream in self.streams.iter_mut().filter(|stream| selection.policies.contains(&stream.policy.name)) {
            let receipts = stream.receipts(&store.outbox)?;
            // For a destination that has no route now, or is later restored to before this.
            if is_for_all && selection.to.is_none() {
                stream.writer.add(ControlEvent::RedoLost.into(), store)?;
            }
            for delivery in &receipts.deliveries {
                let (to, policy) = (&delivery.destination, &receipts.stream.policy);
                if selection.to.as_ref().is_some_and(|only| only != to) {
                    continue;
                }
                if receipts.routing.is_one_way(to) {
                    if is_for_all {
                        let how = selection
                            .to
                            .as_ref()
                            .map_or("--from-now".to_owned(), |to| format!("--to {}", shell_word(to)));
                        return Err(Error::usage(format!("what differs at {to} can't come back over a diode"))
                            .fix(format!("run `redoferry reload {how}` instead")));
                    }
                } else if is_for_all || stream.is_stuck(delivery, &receipts.stream) {
                    stream.reset(delivery, &receipts.stream, given_by, store)?;
                    stream.begin_mend(request, to, store)?;
                } else if delivery.heard_at_unix_seconds.is_none() {
                    notes.push(format!("{to} has not been heard from on {policy}; `redoferry status` shows if it needs mending once it is"));
                }
            }
        }
        Ok(notes)
    }
}

impl Stream {
    fn begin_mend(&mut self, request: u64, to: &str, store: &mut Store) -> Result<()> {
        self.jobs.begin_mend(request, to, self.carried_schemas()?, &self.destinations, &mut self.writer, store)
    }

    fn carried_schemas(&self) -> Result<Vec<(TableId, TableSchema)>> {
        let mut schemas = Vec::new();
        for member in self.carried().iter().map(|(table, _)| &self.members[table]) {
            schemas.extend(self.view_of(member)?.map(|view| (member.table, view.schema)));
        }
        Ok(schemas)
    }

    /// Whether the entries that follow would not, by themselves, leave the destination equal to the source.
    fn is_stuck(&self, delivery: &Delivery, stream: &OutStream) -> bool {
        let report = &delivery.receipt.report;
        report.failure.as_ref().is_some_and(|failure| failure.entry > 0)
            || report.is_detached
            || report.is_mending
            || self.jobs.is_mending(&delivery.destination)
            || self.jobs.has_given_up_load_for(delivery)
            || delivery.obstacle(stream).is_some()
    }

    /// Orders a destination to jump to the next entry.
    fn reset(&mut self, delivery: &Delivery, stream: &OutStream, given_by: &str, store: &mut Store) -> Result<()> {
        let reset = Instruction::Reset { to: self.writer.end_batch(store)?, is_over_fork: delivery.is_fork };
        store.pass.order(stream.id, &delivery.destination, reset, given_by);
        self.jobs.forget_recovery_of(&delivery.destination);
        Ok(())
    }

    /// For a reload of every table. Returns a note on each destination that is stuck.
    pub(super) fn reset_stuck(
        &mut self,
        audience: Option<&str>,
        given_by: &str,
        store: &mut Store,
    ) -> Result<Vec<String>> {
        let (receipts, mut notes) = (self.receipts(&store.outbox)?, Vec::new());
        for delivery in receipts.deliveries.iter().filter(|it| audience.is_none_or(|only| only == it.destination)) {
            let (to, policy) = (&delivery.destination, &receipts.stream.policy);
            if delivery.is_detached() && audience.is_none() {
                notes.push(format!("{to} stays detached from {policy}; name it with --to to bring it back"));
            } else if self.is_stuck(delivery, &receipts.stream) {
                self.reset(delivery, &receipts.stream, given_by, store)?;
                notes.push(format!("{to} jumps to the start of this reload of {policy}"));
            }
        }
        Ok(notes)
    }

    pub(super) fn refuse_detached(&self, to: &str, outbox: &Outbox) -> Result<()> {
        let stream = outbox.open_stream(&self.policy.name)?;
        if outbox.delivery(stream.id, to)?.is_detached() {
            return Err(Error::failed(format!(
                "{to} is detached from {}, and lacks changes to every table",
                stream.policy
            ))
            .fix("leave out --table"));
        }
        Ok(())
    }

    /// Gives each destination that joined the running stream its first rows, as soon as every table is live.
    pub(super) fn admit_newcomers(&mut self, session: &mut dyn Session, store: &mut Store) -> Result<()> {
        let is_owed = || self.jobs.owed().iter().any(|table| self.view(*table).is_some());
        if !self.jobs.has_newcomers() || !self.waiting.is_empty() || is_owed() {
            return Ok(());
        }
        let stream = store.outbox.open_stream(&self.policy.name)?;
        let tables: BTreeSet<_> = self.carried().into_iter().map(|(id, _)| id).collect();
        for to in self.jobs.take_newcomers() {
            let delivery = store.outbox.delivery(stream.id, &to)?;
            if delivery.is_detached() || tables.is_empty() {
                continue;
            }
            // A route that was only taken out for a while goes on where it was.
            let has_begun = delivery.applied() > 0;
            match self.policy.initial_sync {
                InitialSync::Always if has_begun && !self.is_stuck(&delivery, &stream) => {}
                InitialSync::Always => {
                    tracing::info!("{to} joins policy {}, and is loaded", stream.policy);
                    self.reset(&delivery, &stream, INITIAL_SYNC, store)?;
                    for note in self.reload(tables.clone(), Some(&to), None, session, store)? {
                        tracing::warn!("loading {to}: {note}");
                    }
                }
                InitialSync::IfEmpty if has_begun => self.jobs.compare_later(&tables, &to, self.writer.newest_entry()),
                InitialSync::IfEmpty => {
                    tracing::info!("{to} joins policy {}, and is loaded or compared", stream.policy);
                    self.reset(&delivery, &stream, INITIAL_SYNC, store)?;
                    // A mend of no rounds gives it the schemas, and leaves each table in doubt until the probe.
                    let begins = ControlEvent::MendBegins { tables: self.carried_schemas()?, audience: to.clone() };
                    self.writer.add(begins.into(), store)?;
                    let ends =
                        ControlEvent::MendEnds { equal_since: self.writer.newest_entry() + 1, audience: to.clone() };
                    self.writer.add(ends.into(), store)?;
                    tables.iter().for_each(|table| self.jobs.note_unloaded(*table, false, std::slice::from_ref(&to)));
                }
                InitialSync::Never if has_begun => {}
                InitialSync::Never => {
                    tables.iter().for_each(|table| self.jobs.note_unloaded(*table, false, std::slice::from_ref(&to)));
                }
            }
        }
        Ok(())
    }
}
