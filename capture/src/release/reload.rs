//! Beginning loads and verifications of a stream's tables.

use std::collections::BTreeSet;

use redoferry_common::{ControlEvent, Error, LogPosition, Result, TableId, TableName};
use redoferry_oracle::Session;
use redoferry_queue::Outbox;

use super::member::{Phase, Terms, Wait};
use super::stream::Stream;
use super::{Selection, Streams, View};
use crate::jobs::Relations;
use crate::journal::Serial;
use crate::store::Store;
use crate::tables::{Layout, Tables, rule_in};

impl Streams {
    /// Makes tables that were read from the catalog afresh wait for their load, in every stream that has them.
    ///
    /// `newest` is `None` if capture has begun again, when no transaction can be half read.
    pub(crate) fn take_in_again(&mut self, reread: &BTreeSet<TableId>, tables: &Tables, newest: Option<Serial>) {
        for stream in &mut self.streams {
            for (id, _) in stream.carried().into_iter().filter(|(id, _)| tables.get(*id).is_dropped) {
                stream.suspend(id);
            }
            for table in reread.iter().map(|id| tables.get(*id)) {
                let Some(rule) = rule_in(&stream.policy, &table.layout.name) else { continue };
                let scn = if newest.is_some() { table.known_from_scn } else { 0 };
                let wait = Wait { scn: LogPosition(scn), newest_serial: newest.unwrap_or(0), then_load: false };
                stream.put(
                    table.id,
                    &table.layout,
                    Terms::of(rule, table.id, &table.layout, tables),
                    Phase::Waiting(wait),
                );
            }
        }
    }

    /// For a table that the catalog has under another name than the streams.
    pub(crate) fn refuse_revealing_rename(&self, table: TableId, layout: &Layout, tables: &Tables) -> Result<()> {
        self.streams.iter().try_for_each(|stream| stream.refuse_revealing_rename(table, layout, tables))
    }

    /// Reloads what is selected, and the `reread` tables wherever they are. Returns notes for the operator.
    pub(crate) fn reload(
        &mut self,
        selection: &Selection,
        reread: &BTreeSet<TableId>,
        given_by: &str,
        session: &mut dyn Session,
        store: &mut Store,
    ) -> Result<Vec<String>> {
        let (mut notes, mut found) = (Vec::new(), Vec::new());
        for stream in &mut self.streams {
            let is_selected = selection.policies.contains(&stream.policy.name);
            let mut tables = stream.carried();
            tables.retain(|(id, name)| reread.contains(id) || is_selected && selection.takes(name));
            let ids = tables.iter().map(|(id, _)| *id).collect();
            let resets_by = is_selected.then_some(given_by);
            notes.extend(stream.reload(ids, selection.to.as_deref(), resets_by, session, store)?);
            found.extend(tables.into_iter().map(|(_, name)| name));
        }
        selection.check_found(&found).map(|()| notes)
    }

    pub(crate) fn verify(
        &mut self,
        request: u64,
        selection: &Selection,
        repair: bool,
        session: &mut dyn Session,
        outbox: &Outbox,
    ) -> Result<()> {
        let mut found = Vec::new();
        for stream in self.streams.iter_mut().filter(|stream| selection.policies.contains(&stream.policy.name)) {
            let mut tables = stream.carried();
            tables.retain(|(_, name)| selection.takes(name));
            let ordered = Relations::read(session, &tables)?.parents_first(&tables.iter().map(|(id, _)| *id).collect());
            let tables: Vec<_> = ordered.into_iter().map(|id| (id, stream.members[&id].layout.name.clone())).collect();
            let is_addressed =
                |name: &&String| !tables.is_empty() && selection.to.as_ref().is_none_or(|to| to == *name);
            let deliveries = stream.receipts(outbox)?.deliveries;
            for destination in deliveries.iter().filter(|it| !it.is_detached()).map(|it| &it.destination) {
                // A mend has comparisons of its own under way.
                if is_addressed(&destination) && !stream.jobs.is_mending(destination) {
                    stream.jobs.begin_verifying(request, destination, &tables, repair);
                }
            }
            found.extend(tables.into_iter().map(|(_, name)| name));
        }
        selection.check_found(&found)
    }
}

impl Stream {
    /// The tables that are live or about to be.
    pub(super) fn carried(&self) -> Vec<(TableId, TableName)> {
        let carried = self.members.values().filter(|member| member.phase != Phase::Suspended);
        carried.map(|member| (member.table, member.layout.name.clone())).collect()
    }

    /// Loads tables that have just gone live, without their descendants.
    pub(super) fn load_new(
        &mut self,
        ids: &BTreeSet<TableId>,
        session: &mut dyn Session,
        store: &mut Store,
    ) -> Result<()> {
        let schemas = Relations::schemas_in_order(session, &self.views, ids)?;
        self.jobs.begin_load(schemas, None, true, &mut self.writer, store)
    }

    /// Loads tables again, with their descendants. If one has to wait, all are emptied now and loaded with it.
    ///
    /// With `resets_by`, a reload of every table also gets destinations past what holds them.
    pub(super) fn reload(
        &mut self,
        mut ids: BTreeSet<TableId>,
        audience: Option<&str>,
        resets_by: Option<&str>,
        session: &mut dyn Session,
        store: &mut Store,
    ) -> Result<Vec<String>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (carried, named) = (self.carried(), ids.clone());
        let relations = Relations::read(session, &carried)?;
        relations.add_descendants(&mut ids);
        let (mut notes, mut tables, mut left_out) = (Vec::new(), Vec::new(), Vec::new());
        for member in relations.parents_first(&ids).iter().map(|id| &self.members[id]) {
            let Some(View { table, schema, operations, .. }) = self.view_of(member)? else { continue };
            if schema.key.is_empty() && !operations.delete {
                notes.push(format!("{} is left out: with no key and no `delete`, its rows would double", schema.name));
                left_out.push((table, schema));
                continue;
            }
            if !named.contains(&table) {
                notes.push(format!("{} is reloaded too, because of its foreign key", schema.name));
            }
            tables.push((table, schema));
        }
        let waiting = tables.iter().find(|(id, _)| self.view(*id).is_none() || self.jobs.owed().contains(id));
        if let (Some((_, schema)), Some(_)) = (waiting, audience) {
            return Err(Error::failed(format!("{} still waits for open transactions to end", schema.name))
                .fix("try again once they have, or leave out --to"));
        }
        let must_wait = waiting.is_some();
        if let Some(to) = audience.filter(|_| ids.len() < carried.len()) {
            self.refuse_detached(to, &store.outbox)?;
        }
        let resets = match resets_by.filter(|_| ids.len() == carried.len()) {
            Some(given_by) => self.reset_stuck(audience, given_by, store)?,
            None => Vec::new(),
        };
        if must_wait {
            tables.iter().for_each(|(table, _)| self.load_after_wait(*table));
            self.jobs.empty(tables, &mut self.writer, store)?;
        } else if !tables.is_empty() {
            let reaches_all = audience.is_none() || self.destinations.len() == 1;
            self.jobs.begin_load(tables, audience, reaches_all, &mut self.writer, store)?;
        }
        // A destination that jumps learns the other tables' schemas from the load.
        for (table, schema) in left_out.into_iter().filter(|_| !resets.is_empty()) {
            self.writer.add(ControlEvent::Schema { table, schema }.into(), store)?;
        }
        Ok([notes, resets].concat())
    }

    fn load_after_wait(&mut self, table: TableId) {
        if let Some(member) = self.members.get(&table).cloned()
            && let Phase::Waiting(wait) = member.phase
        {
            self.put(table, &member.layout, member.terms, Phase::Waiting(Wait { then_load: true, ..wait }));
        }
    }
}
