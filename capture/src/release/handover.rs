//! Rows that change their owner, where nodes write one table under filters that share no value.
//!
//! The old owner sends the row whole, as the last change of its transaction. The new owner's capture knows apply's
//! transaction by its checkpoint row, and sends the row only to destinations that the old owner doesn't reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use redoferry_common::config::Config;
use redoferry_common::{Cell, Change, Commit, Key, Op, Result, StreamName, TableId, TableName};
use redoferry_oracle::{Session, catalog};

use super::fold::{Step, StepKind, overlaid};
use super::owners::Owners;
use super::stream::Stream;
use super::{View, reselect};
use crate::jobs::Snapshot;
use crate::row::RowId;
use crate::store::Store;

/// Of the rows that one transaction hands over.
const WEIGHT_MAX: usize = 512 << 20;

/// A row on its way out. Until the transaction ends, the destinations go on knowing it as it was.
struct Leaving {
    number: usize,
    rowid: Option<RowId>,
    known_as: Vec<Cell>,
    now: Vec<Cell>,
}

pub(super) struct Handovers {
    config: Arc<Config>,
    policy: String,
    destinations: Vec<String>,
    /// In most fleets no node both sends and receives, and nothing here costs anything.
    is_possible: bool,
    owners: HashMap<TableId, Owners>,
    /// Whether the transaction being released is apply's.
    pub is_applied: bool,
    /// These two by the row's identity at the source, now.
    leaving: BTreeMap<(TableId, Key), Vec<Leaving>>,
    /// Each with the nodes that have it already.
    taken: BTreeMap<(TableId, Key), Vec<String>>,
    count: usize,
    weight: usize,
    /// The tables in which an application has changed rows that another node's stream owns.
    pub trespassed: BTreeSet<(StreamName, TableName)>,
}

fn identity(view: &View, row: &[Cell]) -> (TableId, Key) {
    (view.table, Key(view.key_of(row).into_iter().map(|cell| cell.value).collect()))
}

impl Handovers {
    pub(super) fn new(config: Arc<Config>, policy: &str) -> Self {
        let routes = config.routes_out().filter(|route| route.stream.policy == policy);
        let destinations: Vec<_> = routes.map(|route| route.to.clone()).collect();
        let is_possible =
            config.routes.iter().any(|it| it.to == config.node || destinations.contains(&it.stream.origin));
        let (owners, is_applied, leaving, taken, count, weight, trespassed) = Default::default();
        let policy = policy.to_owned();
        Self {
            config,
            policy,
            destinations,
            is_possible,
            owners,
            is_applied,
            leaving,
            taken,
            count,
            weight,
            trespassed,
        }
    }

    pub(super) fn forget_table(&mut self, table: TableId) {
        self.owners.remove(&table);
    }

    /// A TRUNCATE also takes the rows that other nodes own.
    pub(super) fn note_emptied(&mut self, view: &View) {
        let inbound = Owners::of(&self.config, &self.policy, &self.destinations, view).inbound;
        self.trespassed.extend(inbound.into_iter().map(|owner| (owner.stream, view.schema.name.clone())));
    }

    /// Gives the step as the stream is to see it, unless nothing of it is to travel now.
    pub(super) fn follow(&mut self, view: &View, step: Step) -> Result<Option<Step>> {
        let find = || Owners::of(&self.config, &self.policy, &self.destinations, view);
        if !self.is_possible || self.owners.entry(view.table).or_insert_with(find).is_empty() {
            return Ok(Some(step));
        }
        let (before, after) = match step.kind {
            StepKind::Change(Op::Insert) => (None, Some(step.set.clone())),
            StepKind::Change(Op::Delete) => (Some(step.before.clone()), None),
            StepKind::Change(Op::Update) => {
                let compared = step.set.iter().filter(|cell| view.compared.contains(&cell.column));
                (Some(step.before.clone()), Some(overlaid(&step.before, &Vec::from_iter(compared.cloned()))))
            }
            _ => (Some(step.before.clone()), Some(step.before.clone())),
        };
        match self.is_applied {
            true => Ok((!self.takes_over(view, before, after)?).then_some(step)),
            false => self.follow_application(view, step, before, after).map(Some),
        }
    }

    /// Says whether apply's change brings a row into the filter, or is to such a row.
    fn takes_over(&mut self, view: &View, before: Option<Vec<Cell>>, after: Option<Vec<Cell>>) -> Result<bool> {
        let owners = &self.owners[&view.table];
        let Some(row) = before.as_ref().or(after.as_ref()).filter(|_| !owners.inbound.is_empty()) else {
            return Ok(false);
        };
        owners.check_echo(view, row, &self.destinations)?;
        let is_passed_on = view.filter.is_empty() || view.admits(row) && owners.owner_of(row).is_some();
        let holders = match (&before, &after) {
            _ if is_passed_on => None,
            (Some(before), _) if view.admits(before) => self.taken.get(&identity(view, before)).map(|_| Vec::new()),
            (_, Some(after)) if view.admits(after) => Some(
                before.as_ref().and_then(|row| owners.owner_of(row)).map(|it| it.nodes.clone()).unwrap_or_default(),
            ),
            _ => None,
        };
        let Some(holders) = holders else { return Ok(false) };
        // The pieces of its LOBs follow the update, and change nothing about who has the row.
        self.taken.entry(identity(view, after.as_ref().unwrap_or(row))).or_insert(holders);
        Ok(true)
    }

    fn follow_application(
        &mut self,
        view: &View,
        mut step: Step,
        before: Option<Vec<Cell>>,
        after: Option<Vec<Cell>>,
    ) -> Result<Step> {
        let known = before.as_ref().and_then(|row| self.take_leaving(view, row, step.rowid));
        let owners = &self.owners[&view.table];
        let leaving = match (known, &before, &after) {
            (Some(known), ..) => known,
            (None, Some(before), Some(after))
                if view.operations.update && view.admits(before) && !view.admits(after) && owners.has_heir(after) =>
            {
                (self.count, self.weight) = (self.count + 1, self.weight + 2 * Cell::weight(before));
                if self.weight > WEIGHT_MAX {
                    let cause = format!("one transaction hands over more than {} MiB of rows", WEIGHT_MAX >> 20);
                    return Err(crate::doubt(&view.schema.name, cause));
                }
                Leaving { number: self.count, rowid: step.rowid, known_as: before.clone(), now: Vec::new() }
            }
            _ => {
                let foreign = before.iter().chain(&after).filter(|row| !view.admits(row));
                let streams = foreign.filter_map(|row| owners.owner_of(row)).map(|it| it.stream.clone());
                self.trespassed.extend(streams.map(|stream| (stream, view.schema.name.clone())));
                return Ok(step);
            }
        };
        step.before.clone_from(&leaving.known_as);
        step.set.retain(|cell| !view.compared.contains(&cell.column));
        if let Some(now) = after {
            self.leaving.entry(identity(view, &now)).or_default().push(Leaving { now, ..leaving });
        }
        Ok(step)
    }

    fn take_leaving(&mut self, view: &View, row: &[Cell], rowid: Option<RowId>) -> Option<Leaving> {
        let rows = self.leaving.get_mut(&identity(view, row))?;
        // A row that moves to another partition gets another ROWID, and is known by its values.
        let place = rows
            .iter()
            .position(|it| it.rowid == rowid && rowid.is_some() || view.admits(&it.now) == view.admits(row))?;
        Some(rows.remove(place))
    }
}

impl Stream {
    /// Writes the transaction's last changes: each row that has left, as the transaction leaves it.
    pub(super) fn hand_over(
        &mut self,
        commit: Commit,
        mut session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        let leaving = std::mem::take(&mut self.handovers.leaving).into_iter();
        let mut rows =
            Vec::from_iter(leaving.flat_map(|((table, _), rows)| rows.into_iter().map(move |row| (table, row))));
        rows.sort_by_key(|(_, row)| row.number);
        (self.handovers.count, self.handovers.weight) = (0, 0);
        let may_be_lacking = !rows.is_empty() && self.jobs.may_anybody_lack_rows(&self.receipts(&store.outbox)?);
        for (table, Leaving { known_as, now, .. }) in rows {
            let view = &self.views[&table];
            let key = view.key_of(&known_as);
            if !view.admits(&now) && !self.handovers.owners[&table].has_heir(&now) {
                self.writer.add_change(Change { table, op: Op::Delete, key, set: Vec::new() }, store)?;
                continue;
            }
            let mut set = view.project(now);
            if let Some(session) = session.as_mut().filter(|_| may_be_lacking) {
                let large = reselect::large_values(&mut **session, view, &view.key_of(&set), commit.position);
                let task = "cannot read a row that changes its owner";
                set.extend(large.map_err(|error| crate::doubt_unless_passing(&view.schema.name, task, error))?);
            }
            self.writer.add_change(Change { table, op: Op::Update, key, set }, store)?;
        }
        Ok(())
    }

    /// Sends each row that this node has taken over to the destinations that may lack it.
    pub(super) fn pass_on_taken_rows(
        &mut self,
        commit: Commit,
        session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        let taken = std::mem::take(&mut self.handovers.taken);
        let Some((first, _)) = taken.keys().next() else { return Ok(()) };
        let receipts = self.receipts(&store.outbox)?;
        self.compare_after_takeover(&taken.keys().map(|(table, _)| *table).collect(), &receipts.deliveries, store);
        let lacking = receipts.deliveries.iter().filter(|delivery| !delivery.is_detached()).map(|delivery| {
            // A load or repair that was read before the row came here may have removed it from its old owner.
            let may_be_removed = self.jobs.may_have_removed(delivery, &receipts);
            let lacks = |(_, holders): &(_, &Vec<String>)| may_be_removed || !holders.contains(&delivery.destination);
            (&delivery.destination, Vec::from_iter(taken.iter().filter(lacks).map(|(row, _)| row.clone())))
        });
        let lacking = Vec::from_iter(lacking.filter(|(_, rows)| !rows.is_empty()));
        if lacking.is_empty() {
            return Ok(());
        }
        let name = &self.views[first].schema.name;
        let session =
            session.ok_or_else(|| crate::doubt(name, "a row that was handed over can only be read from the table"))?;
        let character_set = &catalog::character_set(session)?;
        let (views, writer, scn) = (&self.views, &mut self.writer, commit.position);
        let mut snapshot = Snapshot { session, character_set, scn, views, writer, store, has_sent_rows: false };
        lacking.into_iter().try_for_each(|(to, rows)| {
            let sent = self.jobs.send_rows(&rows, to, &mut snapshot);
            sent.map_err(|error| crate::doubt_unless_passing(name, "cannot pass on a row that was handed over", error))
        })
    }
}
