//! How tables come into a stream when its policy names them, and go live.

use std::collections::BTreeSet;

use redoferry_common::config::InitialSync;
use redoferry_common::{ControlEvent, Digests, LogPosition, Result};
use redoferry_oracle::Session;

use super::member::{Member, Phase, Terms, Wait};
use super::recovery::INITIAL_SYNC;
use super::stream::Stream;
use crate::journal::{Journal, Serial};
use crate::store::Store;
use crate::tables::{Tables, rule_in};

impl Stream {
    /// `newest` is `None` at the very start, when no transaction can be half read.
    ///
    /// `is_copied` says that the destinations begin with a copy of the tables, and need no load.
    pub(super) fn reconcile(
        &mut self,
        tables: &Tables,
        newest: Option<Serial>,
        is_copied: bool,
        session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        // An export has no table to load or compare.
        let initial_sync = if session.is_some() { self.policy.initial_sync } else { InitialSync::Never };
        self.jobs.follow_routes(&self.destinations, session.is_some());
        let is_unnamed = |it: &&Member| {
            let is_in_use = it.phase != Phase::Suspended || self.jobs.owed().contains(&it.table);
            // It may have been dropped while its policy was disabled, with its load unfinished.
            let is_gone = it.phase == Phase::Suspended && tables.get(it.table).is_dropped;
            is_in_use && (is_gone || rule_in(&self.policy, &it.layout.name).is_none())
        };
        for table in self.members.values().filter(is_unnamed).map(|member| member.table).collect::<Vec<_>>() {
            self.suspend(table);
            self.jobs.announce_departure(table, &mut self.writer, store)?;
        }
        let live = self.members.values().filter(|it| it.phase != Phase::Suspended && !it.waits_for_load());
        self.jobs.follow_initial_sync(initial_sync, &live.map(|it| it.table).collect(), &self.destinations);
        let mut stale = BTreeSet::new();
        for table in tables.captured() {
            let known = self.members.get(&table.id).cloned();
            let layout =
                known.as_ref().filter(|it| it.phase != Phase::Suspended).map_or(&table.layout, |it| &it.layout);
            let Some(rule) = rule_in(&self.policy, &layout.name) else { continue };
            let (terms, newest_serial) = (Terms::of(rule, table.id, layout, tables), newest.unwrap_or(0));
            terms.view(table.id, layout, rule)?;
            let asks_more = |older: &Terms| {
                terms.ask_more_than(older, layout) && (session.is_some() || !terms.only_narrow(older, layout))
            };
            let scn = if newest.is_some() { table.known_from_scn } else { 0 };
            let phase = match &known {
                None => {
                    let then_load = initial_sync == InitialSync::Always && !is_copied;
                    if !then_load {
                        self.jobs.note_unloaded(table.id, is_copied, &self.destinations);
                    }
                    Phase::Waiting(Wait { scn: LogPosition(scn), newest_serial, then_load })
                }
                Some(known) if known.phase == Phase::Suspended || asks_more(&known.terms) => {
                    stale.insert(table.id);
                    Phase::Waiting(Wait { scn: LogPosition(scn), newest_serial, then_load: known.waits_for_load() })
                }
                Some(known) if known.terms == terms => continue,
                // Its schema is to be announced anew, with nothing to wait for.
                Some(known) if known.phase == Phase::Live => {
                    Phase::Waiting(Wait { scn: LogPosition::ZERO, newest_serial: 0, then_load: false })
                }
                Some(known) => known.phase.clone(),
            };
            self.put(table.id, layout, terms, phase);
        }
        let Some(session) = session else {
            let gaps = stale.iter().flat_map(|table| self.destinations.iter().map(|to| Digests::gap(*table, to)));
            return gaps.into_iter().try_for_each(|gap| self.writer.add(ControlEvent::Digests(gap).into(), store));
        };
        for note in self.reload(stale, None, None, session, store)? {
            tracing::warn!("policy {} is reloading tables after an edit; {note}", self.policy.name);
        }
        Ok(())
    }

    /// Tables that wait for a load go live together, so that it can put parents first.
    pub(super) fn admit_waiting(
        &mut self,
        scn: LogPosition,
        journal: &Journal,
        tables: &Tables,
        session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        let is_over = |member: &Member| matches!(&member.phase, Phase::Waiting(wait) if wait.is_over(scn, journal));
        let waiting = || self.waiting.iter().map(|table| &self.members[table]);
        let may_load = waiting().filter(|member| member.waits_for_load()).all(is_over);
        let admitted: Vec<_> =
            waiting().filter(|it| is_over(it) && (may_load || !it.waits_for_load())).cloned().collect();
        for member in &admitted {
            self.announce(member.table, &member.layout, tables, store)?;
        }
        let new = admitted.iter().filter(|member| member.waits_for_load()).map(|member| member.table);
        let owed = self.jobs.owed().iter().copied().filter(|table| may_load && self.view(*table).is_some());
        let due: BTreeSet<_> = new.chain(owed).collect();
        let Some(session) = session else { return Ok(()) };
        if !due.is_empty() {
            self.load_new(&due, session, store)?;
        }
        // Newcomers come later, since only a probe ends their doubt about a table that can't be compared.
        self.jobs.pass_over_empty_tables(&self.views, scn, session)?;
        self.admit_newcomers(session, store)?;
        self.begin_first_syncs(session, store)?;
        self.letter_cases.survey(&self.views, session)
    }

    /// Probes the tables that have gone live, ahead of their first change, and loads those that an edit asks for.
    fn begin_first_syncs(&mut self, session: &mut dyn Session, store: &mut Store) -> Result<()> {
        if !self.jobs.has_first_syncs() {
            return Ok(());
        }
        self.jobs.write_probes(&self.views, &self.routing, &self.destinations, session, &mut self.writer, store)?;
        if self.waiting.is_empty() && self.jobs.owed().iter().all(|table| self.view(*table).is_none()) {
            let stream = store.outbox.open_stream(&self.policy.name)?;
            for (audience, tables) in self.jobs.take_due_first_loads(&self.destinations) {
                if audience
                    .as_ref()
                    .map(|to| store.outbox.delivery(stream.id, to))
                    .transpose()?
                    .is_some_and(|it| it.is_detached())
                {
                    continue;
                }
                for note in self.reload(tables, audience.as_deref(), Some(INITIAL_SYNC), session, store)? {
                    tracing::warn!("loading policy {}: {note}", self.policy.name);
                }
            }
        }
        Ok(())
    }
}
