//! From ended transactions to the entries of each policy's stream.

mod admission;
mod changes;
mod emptied;
mod fold;
mod handover;
mod letter_case;
mod member;
mod moves;
mod owners;
mod recovery;
mod reload;
mod reselect;
mod selection;
mod strays;
mod stream;
mod view;
mod writer;

use std::collections::BTreeSet;
use std::sync::Arc;

use redoferry_common::config::{Config, Start};
use redoferry_common::{Commit, ControlEvent, Error, Instant, LogPosition, Result, StreamName, TableId, TableName};
use redoferry_oracle::Session;
use redoferry_queue::Outbox;

use crate::jobs::{Duty, Snapshot};
use crate::journal::{Ending, Journal, OpenTransaction, Serial};
use crate::store::Store;
use crate::tables::{Effect, Tables};
use fold::{Folder, Step};
pub(crate) use reselect::send_row;
pub(crate) use selection::Selection;
use stream::Stream;
pub(crate) use view::View;
pub(crate) use writer::{PART_WEIGHT, Writer, check_weight};

/// What has gone into the streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Captured {
    pub transactions: u64,
    /// Inserts, updates and deletes.
    pub changes: u64,
}

pub(crate) struct Streams {
    config: Arc<Config>,
    streams: Vec<Stream>,
}

impl Streams {
    pub(crate) fn load(outbox: &Outbox, config: Arc<Config>, tables: &Tables, run: u64) -> Result<Self> {
        let streams = config
            .captured_policies()
            .map(|policy| Stream::load(outbox, &config, policy, tables, run))
            .collect::<Result<_>>()?;
        Ok(Self { config, streams })
    }

    /// Makes each stream carry the tables that its policy now names.
    pub(crate) fn reconcile(
        &mut self,
        tables: &Tables,
        newest: Serial,
        is_under_way: bool,
        mut session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        member::suspend_uncaptured(&self.config, store)?;
        let is_copied = !is_under_way && matches!(self.config.capture.start, Start::Scn(_));
        self.streams.iter_mut().try_for_each(|stream| {
            stream.reconcile(tables, is_under_way.then_some(newest), is_copied, reborrow(&mut session), store)
        })
    }

    /// Lets in the tables whose wait is over, now that everything up to `scn` is released.
    pub(crate) fn admit_waiting(
        &mut self,
        scn: LogPosition,
        journal: &Journal,
        tables: &Tables,
        mut session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        self.streams
            .iter_mut()
            .try_for_each(|stream| stream.admit_waiting(scn, journal, tables, reborrow(&mut session), store))
    }

    pub(crate) fn warning(&self) -> Option<Error> {
        self.streams.iter().find_map(Stream::warning)
    }

    /// The target tables in which an application has changed another node's rows, each with the stream that owns them.
    pub(crate) fn take_trespasses(&mut self) -> BTreeSet<(StreamName, TableName)> {
        self.streams.iter_mut().flat_map(|stream| std::mem::take(&mut stream.handovers.trespassed)).collect()
    }

    /// Whether a table waits for redo, to go live or to be whole after its load.
    pub(crate) fn awaits_redo(&self) -> bool {
        self.streams.iter().any(|stream| !stream.waiting.is_empty() || stream.jobs.is_unsettled())
    }

    pub(crate) fn settle_loads(&mut self, began: Instant, horizon_scn: LogPosition, store: &mut Store) -> Result<()> {
        self.streams.iter_mut().try_for_each(|stream| stream.jobs.settle(began, horizon_scn, &mut stream.writer, store))
    }

    /// The policies whose jobs can take a step, each with the kind of job.
    pub(crate) fn due_duties(&self, outbox: &Outbox) -> Result<Vec<(String, Duty)>> {
        let mut due = Vec::new();
        for stream in &self.streams {
            let receipts = stream.receipts(outbox)?;
            let duties = Duty::ALL.into_iter().filter(|duty| stream.jobs.is_due(*duty, &receipts));
            due.extend(duties.map(|duty| (stream.policy.name.clone(), duty)));
        }
        Ok(due)
    }

    /// Everything up to `scn` must be released, and nothing later.
    pub(crate) fn advance(
        &mut self,
        policy: &str,
        duty: Duty,
        scn: LogPosition,
        character_set: &str,
        session: &mut dyn Session,
        store: &mut Store,
    ) -> Result<()> {
        let Some(stream) = self.streams.iter_mut().find(|stream| stream.policy.name == policy) else { return Ok(()) };
        let receipts = stream.receipts(&store.outbox)?;
        let (views, writer) = (&stream.views, &mut stream.writer);
        let mut snapshot = Snapshot { session, character_set, scn, views, writer, store, has_sent_rows: false };
        stream.jobs.advance(duty, &receipts, &mut snapshot)
    }

    pub(crate) fn release(
        &mut self,
        transaction: &mut OpenTransaction,
        ending: Ending,
        tables: &Tables,
        mut session: Option<&mut dyn Session>,
        store: &mut Store,
    ) -> Result<()> {
        let commit = ending.commit;
        if ending.is_rolled_back {
            for stream in
                self.streams.iter_mut().filter(|it| it.logs(&transaction.tables, |operations| operations.rollback))
            {
                stream.writer.add(ControlEvent::RolledBack(commit).into(), store)?;
            }
            return Ok(());
        }
        if transaction.tables.is_empty() && transaction.effects.is_empty() {
            return Ok(());
        }
        for stream in &mut self.streams {
            stream.writer.begin_transaction(commit);
            stream.handovers.is_applied = transaction.is_applied();
        }
        // What DDL writes to its own table is its way of working, and its effects already say what came of that.
        let under_ddl: Vec<_> = transaction.effects.iter().filter_map(|effect| effect.table(tables)).collect();
        let mut folder = Folder::new(transaction.needs_rowids, std::mem::take(&mut transaction.whole_runs));
        let mut steps = Vec::new();
        while let Some(records) = transaction.take_oldest(store)? {
            for record in records.into_iter().filter(|record| !under_ddl.contains(&record.table)) {
                let Some(view) = self.streams.iter().find_map(|stream| stream.view(record.table)) else { continue };
                let (name, scn) = (&view.schema.name, record.scn);
                let views = self.streams.iter().filter_map(|stream| stream.view(view.table));
                folder
                    .add(record, views, reborrow(&mut session), &mut steps)
                    .map_err(|error| crate::doubt_unless_passing(name, format!("the change at SCN {scn}"), error))?;
                self.deliver(&mut steps, session.is_some(), store)?;
            }
        }
        folder.finish(&mut steps);
        self.deliver(&mut steps, session.is_some(), store)?;
        for stream in &mut self.streams {
            stream.finish_transaction(commit, &transaction.tables, reborrow(&mut session), store)?;
        }
        let effects = std::mem::take(&mut transaction.effects).into_iter();
        let settled =
            effects.filter_map(|effect| emptied::settle(effect, commit.position, reborrow(&mut session)).transpose());
        self.apply(settled.collect::<Result<_>>()?, Some(commit), tables, store)
    }

    fn deliver(&mut self, steps: &mut Vec<Step>, can_reselect: bool, store: &mut Store) -> Result<()> {
        for step in steps.drain(..) {
            let mut takers = self.streams.iter_mut().filter(|stream| stream.view(step.table).is_some());
            let Some(first) = takers.next() else { continue };
            takers.try_for_each(|stream| stream.take(step.clone(), can_reselect, store))?;
            first.take(step, can_reselect, store)?;
        }
        Ok(())
    }

    pub(crate) fn apply(
        &mut self,
        effects: Vec<Effect>,
        commit: Option<Commit>,
        tables: &Tables,
        store: &mut Store,
    ) -> Result<()> {
        // A table that is about to be loaded afresh, from a later catalog, needs nothing from before that.
        let is_superseded = |name: &TableName| {
            let known = tables.named(&name.owner, &name.name).map(|id| tables.get(id));
            let is_carried = |id: TableId| self.streams.iter().any(|stream| stream.view(id).is_some());
            known.is_some_and(|it| {
                commit.is_some_and(|commit| commit.position <= LogPosition(it.known_from_scn)) && !is_carried(it.id)
            })
        };
        let lost = Vec::from_iter(effects.iter().filter_map(|effect| match effect {
            Effect::Lost { table, cause } if !is_superseded(table) => Some((table, cause)),
            _ => None,
        }));
        if let Some((_, cause)) = lost.first() {
            return Err(crate::doubt_all(&lost.iter().map(|(table, _)| *table).collect(), cause));
        }
        let commit = commit.unwrap_or_default();
        effects.iter().try_for_each(|effect| {
            self.streams.iter_mut().try_for_each(|stream| stream.apply(effect, commit, tables, store))
        })
    }

    pub(crate) fn save(&mut self, store: &mut Store) -> Result<Captured> {
        let mut total = Captured::default();
        for stream in &mut self.streams {
            let captured = stream.save(store)?;
            total.transactions += captured.transactions;
            total.changes += captured.changes;
        }
        Ok(total)
    }
}

fn reborrow<'a>(session: &'a mut Option<&mut dyn Session>) -> Option<&'a mut dyn Session> {
    session.as_mut().map(|session| &mut **session as &mut dyn Session)
}
