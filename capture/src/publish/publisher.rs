//! All of a node's streams together.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redoferry_common::config::Config;
use redoferry_common::{Commit, Error, Instant, LogPosition, Result, StreamName, TableId, TableName};
use redoferry_queue::Outbox;

use super::admission::{self, Occasion};
use super::stream::{Context, Stream};
use super::table::{Phase, PublishedTable};
use super::{changes, schema_changes};
use crate::source::{Author, LiveTables, RowChange, SchemaChange, Source, Store};
use crate::sync::{JobKind, TableState, TableSync};
use crate::writer::Captured;

pub(crate) struct Publisher {
    pub(super) streams: Vec<Stream>,
}

impl Publisher {
    pub(crate) fn load(config: &Arc<Config>, run: u64, source: &dyn Source, outbox: &Outbox) -> Result<Self> {
        let streams = config.captured_policies().map(|policy| Stream::load(config, policy, run, source, outbox));
        Ok(Self { streams: streams.collect::<Result<_>>()? })
    }

    /// Lets in the tables whose wait is over, and adds all that has changed to the pass's commit.
    pub(crate) fn save(&mut self, context: &mut Context) -> Result<Captured> {
        self.each(|stream| admission::admit_waiting(stream, context))?;
        let mut total = Captured::default();
        self.each(|stream| stream.save(context.store).map(|captured| total += captured)).map(|()| total)
    }

    fn each(&mut self, work: impl FnMut(&mut Stream) -> Result<()>) -> Result<()> {
        self.streams.iter_mut().try_for_each(work)
    }

    /// Makes each stream carry the tables that its policy now names.
    pub(crate) fn follow_policies(&mut self, occasion: Occasion, context: &mut Context) -> Result<()> {
        self.suspend_other_policies(context.store)?;
        self.each(|stream| admission::follow_policy(stream, occasion, context))
    }

    /// Notes that the tables of disabled and removed policies miss changes from here on.
    fn suspend_other_policies(&self, store: &mut Store) -> Result<()> {
        let mut suspended = BTreeMap::<_, Vec<_>>::new();
        for mut table in store.outbox.states::<PublishedTable>("published/")? {
            if table.phase != Phase::Suspended && self.streams.iter().all(|stream| stream.policy.name != table.policy) {
                table.phase = Phase::Suspended;
                store.pass.save(table.state_name(), &table);
                suspended.entry(table.policy).or_default().push(table.id);
            }
        }
        for (policy, tables) in suspended {
            let mut sync = TableSync::load(&store.outbox, &policy)?;
            tables.into_iter().for_each(|table| sync.forget_table(table));
            sync.keep_destinations(|_| false);
            sync.save(&policy, &[], store);
        }
        Ok(())
    }

    pub(crate) fn live_tables(&self) -> LiveTables<'_> {
        LiveTables(self.streams.iter().map(|stream| &stream.views).collect())
    }

    pub(crate) fn begin(&mut self, commit: Commit, author: Author) {
        for stream in &mut self.streams {
            stream.writer.begin_transaction(commit);
            stream.handovers.author = author;
        }
    }

    pub(crate) fn publish_change(&mut self, change: RowChange, context: &mut Context) -> Result<()> {
        let table = change.table;
        let mut takers = self.streams.iter_mut().filter(|stream| stream.views.contains_key(&table));
        let Some(first) = takers.next() else { return Ok(()) };
        takers.try_for_each(|stream| changes::publish(stream, change.clone(), context))?;
        changes::publish(first, change, context)
    }

    pub(crate) fn commit(&mut self, tables: &[TableId], context: &mut Context) -> Result<()> {
        self.each(|stream| changes::commit(stream, tables, context))
    }

    pub(crate) fn roll_back(&mut self, tables: &[TableId], context: &mut Context) -> Result<()> {
        self.each(|stream| changes::roll_back(stream, tables, context))
    }

    pub(crate) fn publish_schema_changes(
        &mut self,
        changes: &[SchemaChange],
        position: LogPosition,
        context: &mut Context,
    ) -> Result<()> {
        changes
            .iter()
            .try_for_each(|change| self.each(|stream| schema_changes::publish(stream, change, position, context)))
    }

    /// To follow a pass that read all the log there was when it `began`, and published it up to `through`.
    pub(crate) fn write_heartbeats(&mut self, began: Instant, through: LogPosition, store: &mut Store) -> Result<()> {
        self.each(|stream| stream.sync.write_heartbeat(began, through, &mut stream.writer, store))
    }

    /// Whether a table waits for the log, either to go live or to be whole after its load.
    pub(crate) fn awaits_log(&self) -> bool {
        self.streams.iter().any(|stream| !stream.waiting.is_empty() || stream.sync.owes_heartbeat())
    }

    /// The policies whose jobs can take a step, each with the kind of job.
    pub(crate) fn due_jobs(&self, outbox: &Outbox) -> Result<Vec<(String, JobKind)>> {
        let mut due = Vec::new();
        for stream in &self.streams {
            let subscribers = stream.subscribers(outbox)?;
            let kinds = JobKind::ALL.into_iter().filter(|kind| kind.is_due(&stream.sync, &subscribers));
            due.extend(kinds.map(|kind| (stream.policy.name.clone(), kind)));
        }
        Ok(due)
    }

    pub(crate) fn advance_job(&mut self, policy: &str, kind: JobKind, context: &mut Context) -> Result<()> {
        let Some(stream) = self.streams.iter_mut().find(|stream| stream.policy.name == policy) else { return Ok(()) };
        let subscribers = stream.subscribers(&context.store.outbox)?;
        let (sync, mut sender) = stream.sender(context)?;
        kind.advance(sync, &subscribers, &mut sender)
    }

    pub(crate) fn table_states(&self) -> Vec<(String, TableName, TableState)> {
        self.streams.iter().flat_map(Stream::states).collect()
    }

    pub(crate) fn warning(&self) -> Option<Error> {
        self.streams.iter().find_map(Stream::warning)
    }

    /// The target tables in which an application has changed another node's rows, each with the stream that owns them.
    pub(crate) fn take_foreign_writes(&mut self) -> BTreeSet<(StreamName, TableName)> {
        self.streams.iter_mut().flat_map(|stream| std::mem::take(&mut stream.handovers.foreign_writes)).collect()
    }

    /// Has a destination compared whenever apply here has passed over its changes, or removed its rows.
    ///
    /// `removals` has apply's count for each inbound stream. Returns whether there is anything to save.
    pub(crate) fn look_for_lost_handovers(
        &mut self,
        removals: &[(StreamName, u16)],
        store: &mut Store,
    ) -> Result<bool> {
        let mut is_changed = false;
        for stream in &mut self.streams {
            let subscribers = stream.subscribers(&store.outbox)?;
            is_changed |= stream.lost_handovers.look(removals, &subscribers, &stream.views, &mut stream.sync, store);
        }
        Ok(is_changed)
    }
}
