//! Rows that change their owner, where nodes write one table under filters that share no value.
//!
//! The old owner sends the row whole, as the last change of its transaction. The new owner's capture knows apply's
//! transaction by its checkpoint row, and sends the row only to destinations that the old owner doesn't reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use redoferry_common::config::Config;
use redoferry_common::{Cell, Error, Key, Op, Result, StreamName, TableId, TableName};

use super::owners::Owners;
use crate::source::{Author, RowAction, RowChange, RowId, TableView, overlaid};

/// Limits the rows that one transaction hands over.
const WEIGHT_MAX: usize = 512 << 20;

/// A row on its way out. Until the transaction ends, the destinations go on knowing it as it was.
pub(super) struct LeftRow {
    pub table: TableId,
    number: usize,
    row_id: Option<RowId>,
    pub known_as: Vec<Cell>,
    pub now: Vec<Cell>,
}

#[derive(Default)]
pub(super) struct Handovers {
    /// In most fleets no node both sends and receives. Then this is `None`, and nothing here costs anything.
    config: Option<Arc<Config>>,
    policy: String,
    destinations: Vec<String>,
    /// Filled when a table is first changed. A table whose view changes must be taken out.
    pub owners: HashMap<TableId, Owners>,
    /// Who wrote the transaction that is being published.
    pub author: Author,
    /// The rows that have left the filter, by the key that each now has at the source.
    leaving: BTreeMap<(TableId, Key), Vec<LeftRow>>,
    /// The rows that apply has brought into the filter, each with the nodes that have it already.
    pub taken: BTreeMap<(TableId, Key), Vec<String>>,
    /// The number and the weight of the rows that have left.
    count: usize,
    weight: usize,
    /// The tables in which an application has changed rows that another node's stream owns.
    pub foreign_writes: BTreeSet<(StreamName, TableName)>,
}

impl Handovers {
    pub(super) fn new(config: &Arc<Config>, policy: &str, destinations: &[String]) -> Self {
        let is_possible =
            config.routes.iter().any(|it| it.to == config.node || destinations.contains(&it.stream.origin));
        let config = is_possible.then(|| config.clone());
        Self { config, policy: policy.to_owned(), destinations: destinations.to_vec(), ..Self::default() }
    }

    /// Ends a transaction, and returns the rows that left the filter in the order in which they did.
    pub(super) fn take_left_rows(&mut self) -> Vec<LeftRow> {
        let mut rows = Vec::from_iter(std::mem::take(&mut self.leaving).into_values().flatten());
        rows.sort_by_key(|row| row.number);
        (self.count, self.weight) = (0, 0);
        rows
    }

    /// A TRUNCATE also takes the rows that other nodes own.
    pub(super) fn note_emptied(&mut self, view: &TableView) {
        let Some(config) = &self.config else { return };
        let inbound = Owners::of(config, &self.policy, &self.destinations, view).inbound;
        self.foreign_writes.extend(inbound.into_iter().map(|owner| (owner.stream, view.schema.name.clone())));
    }

    /// Gives the change as the stream is to see it, unless nothing of it is to travel now.
    pub(super) fn follow(&mut self, view: &TableView, change: RowChange) -> Result<Option<RowChange>> {
        let Some(config) = &self.config else { return Ok(Some(change)) };
        let find = || Owners::of(config, &self.policy, &self.destinations, view);
        if self.owners.entry(view.table).or_insert_with(find).is_empty() {
            return Ok(Some(change));
        }
        let (before, after) = match change.action {
            RowAction::Apply(Op::Insert) => (None, Some(change.set.clone())),
            RowAction::Apply(Op::Delete) => (Some(change.before.clone()), None),
            RowAction::Apply(Op::Update) => {
                let compared = change.set.iter().filter(|cell| view.compared.contains(&cell.column));
                (Some(change.before.clone()), Some(overlaid(&change.before, &Vec::from_iter(compared.cloned()))))
            }
            _ => (Some(change.before.clone()), Some(change.before.clone())),
        };
        match self.author {
            Author::Apply => Ok((!self.takes_over(view, before, after)?).then_some(change)),
            Author::Application => self.follow_application(view, change, before, after).map(Some),
        }
    }

    /// Returns whether apply's change brings a row into the filter, or is to such a row.
    fn takes_over(&mut self, view: &TableView, before: Option<Vec<Cell>>, after: Option<Vec<Cell>>) -> Result<bool> {
        let owners = &self.owners[&view.table];
        let Some(row) = before.as_ref().or(after.as_ref()).filter(|_| !owners.inbound.is_empty()) else {
            return Ok(false);
        };
        owners.check_echo(view, row, &self.destinations)?;
        let is_passed_on = view.filter.is_empty() || view.admits(row) && owners.owner_of(row).is_some();
        let holders = match (&before, &after) {
            _ if is_passed_on => None,
            (Some(before), _) if view.admits(before) => self.taken.get(&view.identity(before)).map(|_| Vec::new()),
            (_, Some(after)) if view.admits(after) => Some(
                before.as_ref().and_then(|row| owners.owner_of(row)).map(|it| it.nodes.clone()).unwrap_or_default(),
            ),
            _ => None,
        };
        let Some(holders) = holders else { return Ok(false) };
        // The pieces of its LOBs follow the update, and change nothing about who has the row.
        self.taken.entry(view.identity(after.as_ref().unwrap_or(row))).or_insert(holders);
        Ok(true)
    }

    fn follow_application(
        &mut self,
        view: &TableView,
        mut change: RowChange,
        before: Option<Vec<Cell>>,
        after: Option<Vec<Cell>>,
    ) -> Result<RowChange> {
        let known = before.as_ref().and_then(|row| self.take_leaving(view, row, change.row_id));
        let owners = &self.owners[&view.table];
        let leaving = match (known, &before, &after) {
            (Some(known), ..) => known,
            (None, Some(before), Some(after))
                if view.operations.update && view.admits(before) && !view.admits(after) && owners.has_heir(after) =>
            {
                (self.count, self.weight) = (self.count + 1, self.weight + 2 * Cell::weight(before));
                if self.weight > WEIGHT_MAX {
                    let cause = format!("one transaction hands over more than {} MiB of rows", WEIGHT_MAX >> 20);
                    return Err(Error::needs_resync(cause));
                }
                let (number, row_id) = (self.count, change.row_id);
                LeftRow { table: view.table, number, row_id, known_as: before.clone(), now: Vec::new() }
            }
            _ => {
                let foreign = before.iter().chain(&after).filter(|row| !view.admits(row));
                let streams = foreign.filter_map(|row| owners.owner_of(row)).map(|it| it.stream.clone());
                self.foreign_writes.extend(streams.map(|stream| (stream, view.schema.name.clone())));
                return Ok(change);
            }
        };
        change.before.clone_from(&leaving.known_as);
        change.set.retain(|cell| !view.compared.contains(&cell.column));
        if let Some(now) = after {
            self.leaving.entry(view.identity(&now)).or_default().push(LeftRow { now, ..leaving });
        }
        Ok(change)
    }

    fn take_leaving(&mut self, view: &TableView, row: &[Cell], row_id: Option<RowId>) -> Option<LeftRow> {
        let rows = self.leaving.get_mut(&view.identity(row))?;
        // A row that moves to another partition gets another ROWID, and is known by its values.
        let place = rows
            .iter()
            .position(|it| it.row_id == row_id && row_id.is_some() || view.admits(&it.now) == view.admits(row))?;
        Some(rows.remove(place))
    }
}
