//! One policy's stream: the tables that it carries, and what it makes of each change and each DDL.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::config::{Config, Operations, Policy};
use redoferry_common::{
    Change, Chunk, ChunkPurpose, Commit, Entry, Error, Kind, Note, Op, Result, Shape, TableId, unix_millis,
};
use redoferry_oracle::Session;
use redoferry_queue::Outbox;

use super::Captured;
use super::fold::{Step, StepKind, overlaid};
use super::member::{Member, Phase, Terms, state_prefix};
use super::moves::Moves;
use super::reselect::Reselects;
use super::view::View;
use super::writer::Writer;
use crate::jobs::{Jobs, Receipts, Routing, Views};
use crate::requests::shapes_prefix;
use crate::sql::RowOp;
use crate::store::Store;
use crate::tables::{Effect, Layout, rule_in};

pub(super) struct Stream {
    pub policy: Policy,
    pub destinations: Vec<String>,
    routing: Routing,
    pub members: BTreeMap<TableId, Member>,
    changed: BTreeSet<TableId>,
    /// The live members.
    pub views: Views,
    pub waiting: BTreeSet<TableId>,
    reselects: Reselects,
    moves: Moves,
    pub jobs: Jobs,
    pub writer: Writer,
}

/// All that the order of keys depends on.
fn key_types(shape: &Shape) -> Vec<(u16, Option<Kind>)> {
    shape.key.iter().map(|id| (*id, shape.column(*id).map(|column| column.of_type.kind))).collect()
}

impl Stream {
    pub(super) fn load(outbox: &Outbox, config: &Config, policy: &Policy, run: u64) -> Result<Self> {
        let routes = config.routes_out().filter(|route| route.stream.policy == policy.name);
        let members = outbox.states::<Member>(&state_prefix(&policy.name))?;
        let mut views = Views::default();
        for member in members.iter().filter(|member| member.phase == Phase::Live) {
            if let Some(rule) = rule_in(policy, &member.layout.name) {
                views.insert(member.table, View::new(member.table, &member.layout, rule)?);
            }
        }
        Ok(Self {
            policy: policy.clone(),
            destinations: routes.map(|route| route.to.clone()).collect(),
            routing: Routing::new(config, &policy.name),
            waiting: members.iter().filter(|it| matches!(it.phase, Phase::Waiting(_))).map(|it| it.table).collect(),
            members: members.into_iter().map(|member| (member.table, member)).collect(),
            changed: BTreeSet::new(),
            views,
            reselects: Reselects::default(),
            moves: Moves::default(),
            jobs: Jobs::load(outbox, &policy.name)?,
            writer: Writer::new(&outbox.open_stream(&policy.name)?, run),
        })
    }

    pub(super) fn view(&self, table: TableId) -> Option<&View> {
        self.views.get(&table)
    }

    /// Whether the sync log is to get a line for a transaction on these tables.
    pub(super) fn logs(&self, tables: &[TableId], wants: fn(Operations) -> bool) -> bool {
        tables.iter().any(|table| self.view(*table).is_some_and(|view| wants(view.operations)))
    }

    pub(super) fn receipts(&self, outbox: &Outbox) -> Result<Receipts> {
        let stream = outbox.open_stream(&self.policy.name)?;
        let deliveries: Vec<_> =
            self.destinations.iter().map(|name| outbox.delivery(stream.id, name)).collect::<Result<_>>()?;
        let backed_up = match self.jobs.has_loads() {
            true => self.routing.backed_up(outbox, &stream, &deliveries)?,
            false => Vec::new(),
        };
        Ok(Receipts {
            stream,
            deliveries,
            routing: self.routing.clone(),
            backed_up,
            has_waiting_table: !self.waiting.is_empty(),
            now_unix_millis: unix_millis(),
        })
    }

    pub(super) fn suspend(&mut self, table: TableId) {
        if let Some(member) = self.members.get(&table).cloned() {
            self.put(table, &member.layout, member.terms, Phase::Suspended);
            self.jobs.forget_table(table);
        }
    }

    pub(super) fn put(&mut self, table: TableId, layout: &Layout, terms: Terms, phase: Phase) {
        if phase != Phase::Live {
            self.views.remove(&table);
        }
        match phase {
            Phase::Waiting(_) => self.waiting.insert(table),
            _ => self.waiting.remove(&table),
        };
        self.changed.insert(table);
        self.members
            .insert(table, Member { policy: self.policy.name.clone(), table, layout: layout.clone(), phase, terms });
    }

    /// Makes a table live with this layout, and tells the destinations if that changes what they see.
    pub(super) fn announce(&mut self, table: TableId, layout: &Layout, store: &mut Store) -> Result<()> {
        let Some(rule) = rule_in(&self.policy, &layout.name) else {
            let old_name = self.view(table).map_or(&layout.name, |view| &view.shape.name);
            return Err(Error::failed(format!(
                "{old_name} was renamed to {}, which policy {} doesn't name",
                layout.name, self.policy.name
            ))
            .fix(
                "add the new name beside the old, here and at the destinations; or take the old name out of the policy",
            ));
        };
        let (view, terms) = (View::new(table, layout, rule)?, Terms::of(rule, layout));
        if self.view(table).is_none_or(|old| old.shape != view.shape) {
            self.writer.add(Note::Shape { table, shape: view.shape.clone() }.into(), store)?;
            store.pass.save(format!("{}{table}", shapes_prefix(&self.policy.name)), &(table, &view.shape));
        }
        if self.view(table).is_some_and(|old| key_types(&old.shape) != key_types(&view.shape)) {
            self.jobs.follow_new_key(&view, &mut self.writer, store)?;
        }
        self.views.insert(table, view);
        self.put(table, layout, terms, Phase::Live);
        Ok(())
    }

    pub(super) fn apply(&mut self, effect: &Effect, commit: Commit, store: &mut Store) -> Result<()> {
        match effect {
            Effect::Created(table, layout) if rule_in(&self.policy, &layout.name).is_some() => {
                let had_rows = self.members.contains_key(table);
                self.announce(*table, layout, store)?;
                if had_rows { self.truncate(*table, commit, store) } else { Ok(()) }
            }
            Effect::Reshaped(table, layout) if self.views.contains_key(table) => self.announce(*table, layout, store),
            Effect::Reshaped(table, layout) => {
                if let Some(member) = self.members.get(table).cloned() {
                    self.put(*table, layout, member.terms, member.phase);
                } else if rule_in(&self.policy, &layout.name).is_some() {
                    let policy = &self.policy.name;
                    return Err(crate::doubt(
                        &layout.name,
                        format!("a table was renamed to that, with rows that never travelled in policy {policy}"),
                    ));
                }
                Ok(())
            }
            Effect::Filled(table, cells) => {
                let set = self.view(*table).map(|view| view.project(cells.clone())).unwrap_or_default();
                if set.is_empty() { Ok(()) } else { self.writer.add(Note::Filled { table: *table, set }.into(), store) }
            }
            Effect::Truncated(table) => self.truncate(*table, commit, store),
            Effect::Dropped(table) => {
                if self.views.contains_key(table) {
                    self.writer.add(Note::Dropped { table: *table }.into(), store)?;
                }
                self.suspend(*table);
                Ok(())
            }
            Effect::Created(..) | Effect::Lost { .. } | Effect::MayBeEmptied { .. } => Ok(()),
        }
    }

    fn truncate(&mut self, table: TableId, commit: Commit, store: &mut Store) -> Result<()> {
        if self.view(table).is_none_or(|view| !view.operations.delete) {
            return Ok(());
        }
        let (range, audience, continues, changes) = Default::default();
        let chunk =
            Chunk { table, purpose: ChunkPurpose::Truncate, scn: commit.scn, range, audience, continues, changes };
        self.writer.add(Entry::Chunk(Box::new(chunk)), store)
    }

    pub(super) fn take(&mut self, step: Step, can_reselect: bool, store: &mut Store) -> Result<()> {
        let Step { table, rowid, statement_op, kind, before, set } = step;
        let Some(view) = self.views.get(&table) else { return Ok(()) };
        let is_wanted = match statement_op {
            RowOp::Insert => view.operations.insert,
            RowOp::Update => view.operations.update,
            RowOp::Delete => view.operations.delete,
        };
        let commit_scn = self.writer.commit_scn();
        let mut send = |op, key, set| {
            let change = Change { table, op, key, set };
            if let Some(touch) = self.moves.follow(view, rowid, &change)? {
                self.writer.add_change(touch, store)?;
            }
            self.writer.add_change(change, store)
        };
        let op = match kind {
            StepKind::Change(op) => op,
            StepKind::Reselect { .. } if !is_wanted || !view.admits(&before) => return Ok(()),
            StepKind::Reselect { columns, is_required } => {
                return self.reselects.ask(view, rowid, view.key_from(before), columns, is_required, can_reselect);
            }
        };
        if op == Op::Insert {
            if !is_wanted || !view.admits(&set) {
                return Ok(());
            }
            let mut set = view.project(set);
            view.fill_required_lobs(&mut set);
            return send(op, Vec::new(), set);
        }
        let after = (op == Op::Update && !view.filter.is_empty()).then(|| overlaid(&before, &set));
        let (was_in, is_in) = (view.admits(&before), view.admits(after.as_ref().unwrap_or(&before)));
        let op = if was_in && !is_in { Op::Delete } else { op };
        let is_replaced = was_in && self.reselects.follow(view, rowid, op, &before, &set);
        match (op, after) {
            _ if is_replaced || !is_wanted || !was_in && !is_in => Ok(()),
            (Op::Delete, _) => send(op, view.key_from(before), Vec::new()),
            (_, Some(after)) if !was_in => {
                let (key, mut row) = (view.key_of(&after), view.project(after));
                let absent = view
                    .shape
                    .columns
                    .iter()
                    .map(|column| column.id)
                    .filter(|id| row.iter().all(|it| it.column != *id));
                self.reselects.ask(view, rowid, key, absent.collect(), true, can_reselect)?;
                view.fill_required_lobs(&mut row);
                send(Op::Insert, Vec::new(), row)
            }
            _ => match view.project(set) {
                set if set.is_empty() => Ok(()),
                set => {
                    let change = Change { table, op, key: view.key_from(before), set };
                    // The destination may lack the row, if it comes from beyond the load frontier.
                    if change.moves_row(&view.shape) && self.jobs.is_partly_loaded(table, commit_scn) {
                        let key = view.key_of(&overlaid(&change.key, &change.set));
                        let columns = view.shape.columns.iter().map(|column| column.id).collect();
                        self.reselects.ask(view, rowid, key, columns, true, can_reselect)?;
                    }
                    send(op, change.key, change.set)
                }
            },
        }
    }

    pub(super) fn finish_transaction(
        &mut self,
        commit: Commit,
        tables: &[TableId],
        session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        if let Some(session) = session {
            self.reselects
                .run(session, commit.scn, &self.views, &mut |change| self.writer.add_change(change, store))?;
        }
        self.moves = Moves::default();
        self.writer.end_transaction(self.logs(tables, |operations| operations.commit), store)
    }

    pub(super) fn save(&mut self, store: &mut Store) -> Result<Captured> {
        self.jobs.write_given_up(&mut self.writer, store)?;
        if self.jobs.is_changed() || !self.changed.is_empty() {
            let waiting = self.waiting.iter().map(|table| &self.members[table]).filter(|it| it.waits_for_load());
            let names: Vec<_> = waiting.map(|member| &member.layout.name).collect();
            self.jobs.save(&self.policy.name, &names, &mut store.pass);
        }
        for member in std::mem::take(&mut self.changed).iter().map(|table| &self.members[table]) {
            store.pass.save(member.state_name(), member);
        }
        self.writer.save(store)
    }
}
