//! One policy's stream: the tables that it carries, and what it makes of each DDL.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoferry_common::config::{Config, Operations, Policy};
use redoferry_common::{
    Chunk, ChunkPurpose, Commit, ControlEvent, DataType, Entry, Error, Result, TableId, TableSchema, unix_millis,
};
use redoferry_queue::Outbox;

use super::Captured;
use super::handover::Handovers;
use super::letter_case::LetterCases;
use super::member::{Member, Phase, Terms, state_prefix};
use super::moves::Moves;
use super::reselect::Reselects;
use super::strays::Strays;
use super::view::View;
use super::writer::Writer;
use crate::jobs::{Jobs, Receipts, Routing, Views};
use crate::requests::schemas_prefix;
use crate::store::Store;
use crate::tables::{Effect, Layout, Tables, rule_in};

pub(super) struct Stream {
    pub policy: Policy,
    pub destinations: Vec<String>,
    pub routing: Routing,
    pub members: BTreeMap<TableId, Member>,
    changed: BTreeSet<TableId>,
    /// The live members.
    pub views: Views,
    pub waiting: BTreeSet<TableId>,
    pub reselects: Reselects,
    pub moves: Moves,
    pub handovers: Handovers,
    pub strays: Strays,
    pub letter_cases: LetterCases,
    stale_exclusions: BTreeMap<TableId, Error>,
    pub jobs: Jobs,
    pub writer: Writer,
}

/// All that the order of keys depends on.
fn key_types(schema: &TableSchema) -> Vec<(u16, Option<DataType>)> {
    schema.key.iter().map(|id| (*id, schema.column(*id).map(|column| column.column_type.kind))).collect()
}

impl Stream {
    pub(super) fn load(
        outbox: &Outbox,
        config: &Arc<Config>,
        policy: &Policy,
        tables: &Tables,
        run: u64,
    ) -> Result<Self> {
        let routes = config.routes_out().filter(|route| route.stream.policy == policy.name);
        let members = outbox.states::<Member>(&state_prefix(&policy.name))?;
        let (mut views, mut stale_exclusions) = (Views::default(), BTreeMap::new());
        let mut letter_cases = LetterCases::load(outbox, &policy.name)?;
        for member in members.iter().filter(|member| member.phase == Phase::Live) {
            if let Some(rule) = rule_in(policy, &member.layout.name) {
                let terms = Terms::of(rule, member.table, &member.layout, tables);
                let view = terms.view(member.table, &member.layout, rule)?;
                stale_exclusions.extend(terms.stale_exclusion(&member.layout, rule).map(|it| (member.table, it)));
                letter_cases.watch(&view);
                views.insert(member.table, view);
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
            handovers: Handovers::new(config.clone(), &policy.name),
            strays: Strays::load(outbox, &policy.name)?,
            letter_cases,
            stale_exclusions,
            jobs: Jobs::load(outbox, &policy.name)?,
            writer: Writer::new(&outbox.open_stream(&policy.name)?, run),
        })
    }

    pub(super) fn view(&self, table: TableId) -> Option<&View> {
        self.views.get(&table)
    }

    /// Also of a table that isn't live yet. `None` if the policy no longer names it.
    pub(super) fn view_of(&self, Member { table, layout, terms, .. }: &Member) -> Result<Option<View>> {
        rule_in(&self.policy, &layout.name).map(|rule| terms.view(*table, layout, rule)).transpose()
    }

    /// The first thing in the policy that is probably not as the operator meant it.
    pub(super) fn warning(&self) -> Option<Error> {
        self.letter_cases.warning(&self.policy, &self.views).or_else(|| self.stale_exclusions.values().next().cloned())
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
            self.stale_exclusions.remove(&table);
        }
        self.handovers.forget_table(table);
        match phase {
            Phase::Waiting(_) => self.waiting.insert(table),
            _ => self.waiting.remove(&table),
        };
        self.changed.insert(table);
        self.members
            .insert(table, Member { policy: self.policy.name.clone(), table, layout: layout.clone(), phase, terms });
    }

    /// Makes a table live with this layout, and tells the destinations if that changes what they see.
    pub(super) fn announce(
        &mut self,
        table: TableId,
        layout: &Layout,
        tables: &Tables,
        store: &mut Store,
    ) -> Result<()> {
        let Some(rule) = rule_in(&self.policy, &layout.name) else {
            let old_name = self.view(table).map_or(&layout.name, |view| &view.schema.name);
            return Err(Error::failed(format!(
                "{old_name} was renamed to {}, which policy {} doesn't name",
                layout.name, self.policy.name
            ))
            .fix(
                "add the new name beside the old, here and at the destinations; or take the old name out of the policy",
            ));
        };
        let terms = Terms::of(rule, table, layout, tables);
        let view = terms.view(table, layout, rule)?;
        self.stale_exclusions.remove(&table);
        self.stale_exclusions.extend(terms.stale_exclusion(layout, rule).map(|warning| (table, warning)));
        self.letter_cases.watch(&view);
        if self.view(table).is_none_or(|old| old.schema != view.schema) {
            self.writer.add(ControlEvent::Schema { table, schema: view.schema.clone() }.into(), store)?;
            store.pass.save(format!("{}{table}", schemas_prefix(&self.policy.name)), &(table, &view.schema));
        }
        if self.view(table).is_some_and(|old| key_types(&old.schema) != key_types(&view.schema)) {
            self.jobs.follow_new_key(&view, &mut self.writer, store)?;
        }
        self.views.insert(table, view);
        self.put(table, layout, terms, Phase::Live);
        Ok(())
    }

    pub(super) fn apply(&mut self, effect: &Effect, commit: Commit, tables: &Tables, store: &mut Store) -> Result<()> {
        match effect {
            Effect::Created(table, layout) if rule_in(&self.policy, &layout.name).is_some() => {
                let had_rows = self.members.contains_key(table);
                self.announce(*table, layout, tables, store)?;
                self.jobs.note_created(*table, &self.destinations);
                if had_rows { self.truncate(*table, commit, store) } else { Ok(()) }
            }
            Effect::Reshaped(table, layout) if self.views.contains_key(table) => {
                self.refuse_revealing_rename(*table, layout, tables)?;
                self.announce(*table, layout, tables, store)
            }
            Effect::Reshaped(table, layout) => {
                if let Some(member) = self.members.get(table).cloned() {
                    self.refuse_revealing_rename(*table, layout, tables)?;
                    let rule = rule_in(&self.policy, &layout.name).filter(|_| member.phase != Phase::Suspended);
                    let terms = rule.map_or(member.terms, |rule| Terms::of(rule, *table, layout, tables));
                    self.put(*table, layout, terms, member.phase);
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
                if set.is_empty() {
                    Ok(())
                } else {
                    self.writer.add(ControlEvent::DefaultFilled { table: *table, set }.into(), store)
                }
            }
            Effect::Truncated(table) => self.truncate(*table, commit, store),
            Effect::Dropped(table) => {
                if self.views.contains_key(table) {
                    self.writer.add(ControlEvent::TableDropped { table: *table }.into(), store)?;
                }
                self.suspend(*table);
                Ok(())
            }
            Effect::Created(..) | Effect::Lost { .. } | Effect::MayBeEmptied { .. } => Ok(()),
        }
    }

    /// A new name may put a table under another block of the policy, such as a wildcard with no exclusions.
    pub(super) fn refuse_revealing_rename(&self, table: TableId, layout: &Layout, tables: &Tables) -> Result<()> {
        let Some(old_name) = self.members.get(&table).map(|member| &member.layout.name) else { return Ok(()) };
        let Some((old, new)) = rule_in(&self.policy, old_name).zip(rule_in(&self.policy, &layout.name)) else {
            return Ok(());
        };
        if !Terms::of(new, table, layout, tables).reveal_more_than(&Terms::of(old, table, layout, tables), layout) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "{old_name} was renamed to {}, and would now send rows or columns that {} holds back",
            layout.name, old.place
        ))
        .fix("give the new name a [[table]] with the same `rows` and `exclude_columns`, here and at the destinations"))
    }

    fn truncate(&mut self, table: TableId, commit: Commit, store: &mut Store) -> Result<()> {
        self.views.get(&table).into_iter().for_each(|view| self.handovers.note_emptied(view));
        if self.view(table).is_none_or(|view| !view.operations.delete) {
            return Ok(());
        }
        let (range, audience, continues, changes) = Default::default();
        let chunk = Chunk {
            table,
            purpose: ChunkPurpose::Truncate,
            as_of: commit.position,
            range,
            audience,
            continues,
            changes,
        };
        self.writer.add(Entry::Chunk(Box::new(chunk)), store)?;
        self.destinations.iter().for_each(|to| self.jobs.note_removing_entry(to, self.writer.newest_entry()));
        Ok(())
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
        self.letter_cases.save(&self.policy.name, &mut store.pass);
        self.writer.save(store)
    }
}
