//! A stream's work beside live changes: loads, verifications, mends, and rows that a destination asks for.
//!
//! Each step reads tables as of the SCN that the stream has reached, and is saved with the entries that it wrote.

mod catalog;
mod first_sync;
mod given_up;
mod load;
mod mend;
mod narrowing;
mod pace;
mod roster;
mod settling;
mod snapshot;
mod verify;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use redoferry_common::{
    ChunkPurpose, ControlEvent, LogPosition, Result, TableId, TableName, TableSchema, unix_seconds,
};
use redoferry_queue::{Outbox, PassCommit};
use serde::{Deserialize, Serialize};

use crate::release::{View, Writer};
use crate::requests::{LoadProgress, loads_state, mendings_state, unsynced_state, verifications_state};
use crate::store::Store;
pub(crate) use catalog::Relations;
use first_sync::FirstSync;
use given_up::GivenUp;
use load::Load;
use mend::Mend;
pub(crate) use pace::{Receipts, Routing};
use settling::Unsettled;
pub(crate) use snapshot::Snapshot;
use verify::Verifier;
use wanted::Served;

pub(crate) type Views = HashMap<TableId, View>;

/// The kinds of job. Each is tried again on its own, so that trouble with one doesn't hold the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// Loads or compares the tables that were probed.
    FirstSync,
    Load,
    Resend,
    Verify,
    Mend,
    /// Ends the jobs of destinations that were detached.
    Dismiss,
}

impl Duty {
    pub(crate) const ALL: [Self; 6] =
        [Self::Dismiss, Self::FirstSync, Self::Load, Self::Resend, Self::Verify, Self::Mend];

    pub(crate) fn describe(self, policy: &str) -> String {
        match self {
            Self::FirstSync => format!("beginning the first load or comparison of {policy}"),
            Self::Load => format!("loading {policy}"),
            Self::Resend => format!("sending missing rows of {policy}"),
            Self::Verify => format!("verifying {policy}"),
            Self::Mend => format!("mending {policy}"),
            Self::Dismiss => format!("detaching from {policy}"),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Jobs {
    /// Oldest first.
    loads: Vec<Load>,
    /// Tables whose load the destinations await, and which no job has yet.
    owed: BTreeSet<TableId>,
    /// Since when tables have waited for open transactions before their load.
    waiting_since_unix_seconds: Option<i64>,
    newest_chunk_scns: BTreeMap<TableId, LogPosition>,
    unsettled: Vec<Unsettled>,
    verifiers: BTreeMap<String, Verifier>,
    served: BTreeMap<String, Served>,
    mends: BTreeMap<String, Mend>,
    /// The destinations as of the last configuration, once the stream has had one.
    routed: Option<Vec<String>>,
    /// Newcomers whose load has not begun.
    joining: BTreeSet<String>,
    given_up: GivenUp,
    /// Saved under a name of its own.
    #[serde(skip)]
    first_sync: FirstSync,
    #[serde(skip)]
    is_changed: bool,
}

fn state_name(policy: &str) -> String {
    format!("jobs/{policy}")
}

fn first_sync_state(policy: &str) -> String {
    format!("first sync/{policy}")
}

impl Jobs {
    pub(crate) fn load(outbox: &Outbox, policy: &str) -> Result<Self> {
        let first_sync = outbox.state(&first_sync_state(policy))?.unwrap_or_default();
        Ok(Self { first_sync, ..outbox.state(&state_name(policy))?.unwrap_or_default() })
    }

    /// `waiting` are the tables that wait for open transactions before their load.
    pub(crate) fn save(&mut self, policy: &str, waiting: &[&TableName], pass: &mut PassCommit) {
        let mut loads: Vec<_> = self.loads.iter().map(Load::progress).collect();
        self.waiting_since_unix_seconds =
            waiting.first().map(|_| self.waiting_since_unix_seconds.unwrap_or_else(unix_seconds));
        loads.extend(waiting.first().zip(self.waiting_since_unix_seconds).map(|(name, since)| LoadProgress {
            tables_total: waiting.len() as u64,
            current_table: name.to_string(),
            is_waiting: true,
            started_at_unix_seconds: since,
            ..LoadProgress::default()
        }));
        let verifications: Vec<_> = self.verifiers.values().map(Verifier::summary).collect();
        pass.save(loads_state(policy), &loads);
        pass.save(verifications_state(policy), &verifications);
        pass.save(mendings_state(policy), &Vec::from_iter(self.mends.values().map(|mend| &mend.summary)));
        pass.save(unsynced_state(policy), &self.first_sync.summary());
        pass.save(first_sync_state(policy), &self.first_sync);
        pass.save(state_name(policy), self);
        self.is_changed = false;
    }

    pub(crate) fn is_changed(&self) -> bool {
        self.is_changed
    }

    pub(crate) fn has_loads(&self) -> bool {
        !self.loads.is_empty()
    }

    pub(crate) fn owed(&self) -> &BTreeSet<TableId> {
        &self.owed
    }

    /// Whether a row that changes its key in this commit may come from beyond a destination's load frontier.
    pub(crate) fn is_partly_loaded(&self, table: TableId, commit_scn: LogPosition) -> bool {
        self.loads.iter().any(|load| load.is_midway_in(table))
            || self.newest_chunk_scns.get(&table).is_some_and(|scn| commit_scn <= *scn)
    }

    /// Has every destination empty these tables, and skip their changes until a later load fills them.
    pub(crate) fn empty(
        &mut self,
        tables: Vec<(TableId, TableSchema)>,
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        self.make_way(&tables, None, true);
        self.owed.extend(tables.iter().map(|(table, _)| *table));
        writer.add(ControlEvent::LoadBegins { id: writer.newest_entry() + 1, tables, audience: None }.into(), store)
    }

    /// `reaches_all` says whether the audience is every destination.
    pub(crate) fn begin_load(
        &mut self,
        tables: Vec<(TableId, TableSchema)>,
        audience: Option<&str>,
        reaches_all: bool,
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        if reaches_all && audience.is_some() {
            let is_taken = |table: &TableId| tables.iter().any(|(id, _)| id == table);
            self.loads.iter().for_each(|older| self.given_up.add_if_shared(older, is_taken));
        }
        self.make_way(&tables, audience, reaches_all);
        let load = Load::new(writer.newest_entry() + 1, &tables, audience);
        writer.add(load.beginning(tables).into(), store)?;
        self.first_sync.note_entry(audience, writer.newest_entry());
        self.loads.push(load);
        Ok(())
    }

    fn make_way(&mut self, tables: &[(TableId, TableSchema)], audience: Option<&str>, reaches_all: bool) {
        let is_taken = |table: TableId| tables.iter().any(|(id, _)| *id == table);
        for older in self.loads.iter_mut().filter(|older| reaches_all || older.audience.as_deref() == audience) {
            older.give_up(is_taken);
        }
        self.loads.retain(|load| !load.is_done());
        self.owed.retain(|table| !(reaches_all && is_taken(*table)));
        let addressed = self.verifiers.iter_mut().filter(|(name, _)| audience.is_none_or(|only| only == *name));
        addressed.for_each(|(_, verifier)| verifier.make_way_for_load(tables));
        self.first_sync.forget(audience, is_taken);
        for (_, mend) in self.mends.iter_mut().filter(|(name, _)| audience.is_none_or(|only| only == *name)) {
            mend.summary.not_compared.retain(|(name, _)| tables.iter().all(|(_, it)| it.name.to_string() != *name));
        }
        self.is_changed = true;
    }

    /// Takes a table out of every job. If its load was under way, it is loaded should it come back.
    pub(crate) fn forget_table(&mut self, table: TableId) {
        for load in &mut self.loads {
            self.owed.extend(load.give_up(|id| id == table).then_some(table));
        }
        self.loads.retain(|load| !load.is_done());
        self.verifiers.values_mut().for_each(|it| it.pass_over(table, "it has left the source or the policy"));
        self.first_sync.forget(None, |id| id == table);
        self.is_changed = true;
    }

    /// Tells the destinations that a table has left the policy, so that they await neither its load nor its repair.
    pub(crate) fn announce_departure(&mut self, table: TableId, writer: &mut Writer, store: &mut Store) -> Result<()> {
        self.is_changed = true;
        self.owed.remove(&table);
        writer.add(ControlEvent::LoadCancelled { table }.into(), store)
    }

    /// Ranges of the old key mean nothing now.
    pub(crate) fn follow_new_key(&mut self, view: &View, writer: &mut Writer, store: &mut Store) -> Result<()> {
        let reason = "its key changed meanwhile; run `redoferry verify` again";
        self.verifiers.values_mut().for_each(|verifier| verifier.pass_over(view.table, reason));
        self.is_changed = true;
        if !self.loads.iter().any(|load| load.is_midway_in(view.table)) {
            return Ok(());
        }
        // All of them and in order, so that each destination again follows the newest that is meant for it.
        for load in &mut self.loads {
            // A new beginning would empty a table that had rows. One that awaits them goes on asking.
            if load.id == ChunkPurpose::FIRST_LOAD {
                load.give_up(|table| table == view.table);
            } else if load.restart(view.table) {
                writer.add(load.beginning(vec![(view.table, view.schema.clone())]).into(), store)?;
            }
        }
        Ok(())
    }

    /// Takes the place of the destination's last verification.
    pub(crate) fn begin_verifying(&mut self, request: u64, to: &str, tables: &[(TableId, TableName)], repair: bool) {
        self.verifiers.insert(to.to_owned(), Verifier::new(request, to, tables, repair));
        self.first_sync.note_verified(to, |table| tables.iter().any(|(id, _)| *id == table));
        self.is_changed = true;
    }

    /// The loads that no older one stands in front of, and that receipts allow a further burst.
    fn due_loads(&self, receipts: &Receipts) -> Vec<usize> {
        let is_first = |index: usize| !self.loads[..index].iter().any(|older| older.overlaps(&self.loads[index]));
        (0..self.loads.len()).filter(|index| is_first(*index) && self.loads[*index].has_room(receipts)).collect()
    }

    fn is_loading(&self, destination: &str) -> bool {
        self.waiting_since_unix_seconds.is_some() || self.loads.iter().any(|load| load.reaches(destination))
    }

    /// The destinations that a step of `FirstSync`, `Resend`, `Verify` or `Mend` is due for.
    fn due_destinations(&self, duty: Duty, receipts: &Receipts) -> Vec<String> {
        let usable = receipts
            .deliveries
            .iter()
            .filter(|it| !it.is_fork && !it.is_detached() && !self.is_loading(&it.destination));
        let due = usable.filter(|delivery| match duty {
            Duty::FirstSync => self.is_first_sync_due(delivery, receipts),
            Duty::Verify => {
                self.verifiers.get(&delivery.destination).is_some_and(|it| it.is_due(receipts.answered_entry(delivery)))
                    && !self.may_await_first_load(delivery, receipts)
            }
            // A table that isn't live can't be compared.
            Duty::Mend => self.mends.get(&delivery.destination).is_some_and(|mend| {
                !receipts.has_waiting_table && mend.is_due(delivery, self.verifiers.get(&delivery.destination))
            }),
            _ => Served::is_due(self.served.get(&delivery.destination), delivery, receipts.now_unix_millis),
        });
        due.map(|delivery| delivery.destination.clone()).collect()
    }

    pub(crate) fn is_due(&self, duty: Duty, receipts: &Receipts) -> bool {
        match duty {
            Duty::Load => !self.due_loads(receipts).is_empty(),
            Duty::Dismiss => self.serves_a_detached_destination(receipts),
            _ => !self.due_destinations(duty, receipts).is_empty(),
        }
    }

    /// Takes one short step in each job of this kind that is due.
    pub(crate) fn advance(&mut self, duty: Duty, receipts: &Receipts, snapshot: &mut Snapshot) -> Result<()> {
        self.is_changed = true;
        if duty == Duty::Dismiss {
            self.keep_destinations(&|name| receipts.attached(Some(name)).next().is_some());
            return Ok(());
        }
        if duty == Duty::Load {
            for index in self.due_loads(receipts) {
                let load = &mut self.loads[index];
                self.owed.extend(load.tables().filter(|table| !snapshot.views.contains_key(table)));
                let unfinished = load.tables().count();
                let sent = load.send_burst(receipts, snapshot)?;
                self.first_sync.note_entry(load.audience.as_deref(), snapshot.writer.newest_entry());
                if load.tables().count() < unfinished {
                    self.unsettle(snapshot.scn);
                }
                self.newest_chunk_scns.extend(sent.into_iter().map(|table| (table, snapshot.scn)));
            }
            self.loads.retain(|load| !load.is_done());
            return Ok(());
        }
        let (due, now_unix_millis) = (self.due_destinations(duty, receipts), receipts.now_unix_millis);
        for delivery in receipts.deliveries.iter().filter(|delivery| due.contains(&delivery.destination)) {
            if duty == Duty::Resend {
                self.served.insert(delivery.destination.clone(), Served::send(delivery, now_unix_millis, snapshot)?);
            } else if duty == Duty::FirstSync {
                self.advance_first_sync(delivery, snapshot)?;
            } else if duty == Duty::Mend {
                self.advance_mend(delivery, snapshot)?;
            } else if let Some(verifier) = self.verifiers.get_mut(&delivery.destination) {
                self.first_sync.note_report(delivery);
                verifier.advance(delivery, receipts, snapshot)?;
            }
            if snapshot.has_sent_rows {
                self.note_removing_entry(&delivery.destination, snapshot.writer.newest_entry());
            }
        }
        if snapshot.has_sent_rows {
            self.unsettle(snapshot.scn);
        }
        Ok(())
    }
}
