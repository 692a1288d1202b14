//! Turning the transactions that have ended into events, behind the checks that show missed or late redo.

use std::collections::VecDeque;

use redoferry_capture::source::{Author, Doubt, Event, LiveTables, SchemaChange, Store, log_lost, restart_fix};
use redoferry_common::config::CaptureSettings;
use redoferry_common::{Class, Commit, Error, LogPosition, Result, TableId, TableName};
use redoferry_oracle::Session;

use crate::coalescer::LobCoalescer;
use crate::journal::{Ending, Journal, OpenTransaction, Record};
use crate::reader::{Reach, RedoReader};
use crate::tables::{Effect, Tables};

const STATE: &str = "newest commit";

/// The transaction whose changes are being yielded.
struct Current {
    transaction: OpenTransaction,
    commit: Commit,
    coalescer: LobCoalescer,
    /// What DDL writes to its own table is its way of working, and its effects already say what came of that.
    under_ddl: Vec<TableId>,
}

#[derive(Default)]
pub(crate) struct Delivery {
    /// The highest commit with changes that was yielded so far.
    newest_commit: LogPosition,
    /// The SCN up to which the last read may be yielded, and what follows its transactions.
    unfinished: Option<(LogPosition, Reach)>,
    current: Option<Current>,
    ready: VecDeque<Result<Event>>,
}

impl Delivery {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        Ok(Self { newest_commit: store.state(STATE)?.unwrap_or_default(), ..Self::default() })
    }

    pub(crate) fn save(&self, store: &mut Store) {
        store.save(STATE, &self.newest_commit);
    }

    pub(crate) fn begin(&mut self, through: LogPosition, reach: Reach) {
        self.unfinished = Some((through, reach));
    }

    pub(crate) fn next_event(
        &mut self,
        journal: &mut Journal,
        tables: &mut Tables,
        reader: &mut dyn RedoReader,
        live: &LiveTables,
        store: &mut Store,
    ) -> Result<Option<Event>> {
        while self.ready.is_empty() {
            let Some((through, reach)) = &mut self.unfinished else { return Ok(None) };
            if let Some(mut current) = self.current.take() {
                match current.transaction.take_oldest(store)? {
                    Some(records) => self.yield_changes(current, records, reader, live)?,
                    None => self.yield_commit(current, tables, reader, live)?,
                }
            } else if let Some((transaction, ending)) = journal.take_ended(through.0) {
                self.open(transaction, ending, tables, reader, store);
            } else if !reach.effects.is_empty() {
                let effects = std::mem::take(&mut reach.effects);
                let changes = self.schema_changes(effects, None, tables, reader, live)?;
                self.ready.push_back(Ok(Event::SchemaChanges(changes)));
            } else {
                let names = Vec::from_iter(reach.newcomers.iter().map(|table| table.layout.name.clone()));
                reach.newcomers.drain(..).for_each(|table| _ = tables.register(table));
                self.ready.extend((!names.is_empty()).then_some(Ok(Event::TablesAppeared(names))));
                self.unfinished = None;
            }
        }
        self.ready.pop_front().transpose()
    }

    fn open(
        &mut self,
        mut transaction: OpenTransaction,
        ending: Ending,
        tables: &Tables,
        reader: &dyn RedoReader,
        store: &mut Store,
    ) {
        let commit = ending.commit;
        let begin =
            Event::Begin { commit, author: if transaction.is_applied() { Author::Apply } else { Author::Application } };
        match self.is_due(&transaction, ending, reader, &tables.config().capture) {
            // The error belongs to this transaction, so that those before it are still published.
            Err(error) => self.ready.extend([Ok(begin), Err(error)]),
            Ok(false) => transaction.discard_records(store),
            Ok(true) if transaction.tables.is_empty() && transaction.effects.is_empty() => {}
            Ok(true) if ending.is_rolled_back => {
                self.ready.extend([Ok(begin), Ok(Event::Rollback { tables: transaction.tables })]);
            }
            Ok(true) => {
                let under_ddl = transaction.effects.iter().filter_map(|effect| effect.table(tables)).collect();
                let coalescer = LobCoalescer::new(&mut transaction);
                self.current = Some(Current { transaction, commit, coalescer, under_ddl });
                self.ready.push_back(Ok(begin));
            }
        }
    }

    /// Whether a transaction is to be yielded. These checks don't rely on the position, so they catch its faults.
    fn is_due(
        &mut self,
        transaction: &OpenTransaction,
        ending: Ending,
        reader: &dyn RedoReader,
        settings: &CaptureSettings,
    ) -> Result<bool> {
        let (beginning, scn) = (reader.beginning(), ending.commit.position);
        let has_work = transaction.has_records() || !transaction.effects.is_empty();
        if scn <= beginning.skip_through_scn && beginning.skip_through_scn > LogPosition::ZERO {
            return Ok(false);
        }
        if ending.is_rolled_back {
            return Ok(true);
        }
        if transaction.start_scn.is_none() {
            let error = log_lost("its START was never read, so its changes may be incomplete");
            if scn > beginning.partial_through_scn && (has_work || !settings.allow_missing_start) {
                let for_rowless =
                    "if this database leaves out STARTs, set `allow_missing_start` under [capture]; otherwise ";
                return Err(error.fix(restart_fix(if has_work { "" } else { for_rowless })));
            }
            if has_work || scn > beginning.partial_through_scn {
                let error = error.within(format!("transaction {} at SCN {scn}", transaction.xid));
                let warning =
                    Event::Warning { subject: "missing START", error: error.fix("run `redoferry verify --repair`") };
                self.ready.push_back(Ok(warning));
            }
            return Ok(false);
        }
        if has_work
            && scn < self.newest_commit
            && reader.needs_strict_order()
            && settings.accept_late_commit != Some(scn.0)
        {
            let message = format!(
                "it commits below SCN {}, which is already released: a redo thread was late",
                self.newest_commit
            );
            return Err(Error::failed(message).fix(format!(
                "nothing is lost; set `accept_late_commit = {scn}` under [capture] and restart to send it out of order, \
                 and `strict_commit_order = true` to rule this out"
            )));
        }
        if has_work {
            self.newest_commit = self.newest_commit.max(scn);
        }
        Ok(true)
    }

    fn yield_changes(
        &mut self,
        mut current: Current,
        records: Vec<Record>,
        reader: &mut dyn RedoReader,
        live: &LiveTables,
    ) -> Result<()> {
        let mut changes = Vec::with_capacity(records.len());
        for record in records.into_iter().filter(|record| !current.under_ddl.contains(&record.table)) {
            let (views, scn) = (live.views_of(record.table), record.scn);
            let Some(table) = views.clone().next().map(|view| &view.schema.name) else { continue };
            let added = current.coalescer.add(record, views, reader, &mut changes);
            match added.map_err(|error| error.within(format!("the change at SCN {scn}"))) {
                Ok(()) => {}
                Err(error) if error.class() == Class::Transient => return Err(error.within(table)),
                Err(error) => self.ready.push_back(Ok(Event::Doubt(Doubt::of(table, error.message())))),
            }
            if !self.ready.is_empty() {
                break;
            }
        }
        if !current.transaction.has_records() {
            current.coalescer.finish(&mut changes);
        }
        self.ready.push_front(Ok(Event::Changes(changes)));
        self.current = Some(current);
        Ok(())
    }

    fn yield_commit(
        &mut self,
        current: Current,
        tables: &Tables,
        reader: &mut dyn RedoReader,
        live: &LiveTables,
    ) -> Result<()> {
        let Current { transaction, commit, .. } = current;
        let schema_changes = self.schema_changes(transaction.effects, Some(commit.position), tables, reader, live)?;
        self.ready.push_back(Ok(Event::Commit { tables: transaction.tables, schema_changes }));
        Ok(())
    }

    /// Returns the effects that can be published, and yields one doubt for the tables of all others.
    fn schema_changes(
        &mut self,
        effects: Vec<Effect>,
        commit_scn: Option<LogPosition>,
        tables: &Tables,
        reader: &mut dyn RedoReader,
        live: &LiveTables,
    ) -> Result<Vec<SchemaChange>> {
        // A table that is about to be loaded again, from a later catalog, needs nothing from before that.
        let is_superseded = |name: &TableName| {
            let known = tables.named(&name.owner, &name.name).map(|id| tables.get(id)).zip(commit_scn);
            known.is_some_and(|(table, scn)| scn.0 <= table.known_from_scn && live.views_of(table.id).next().is_none())
        };
        let (mut changes, mut doubt) = (Vec::new(), None);
        let mut lose = |table: TableName, cause: String| {
            if !is_superseded(&table) {
                doubt.get_or_insert(Doubt::of(&table, cause)).tables.insert(table);
            }
        };
        for effect in effects {
            match effect {
                Effect::Created(id, layout) => changes.push(SchemaChange::Created(id, layout.schema())),
                Effect::Reshaped(id, layout) => changes.push(SchemaChange::Altered(id, layout.schema())),
                Effect::Filled(id, cells) => changes.push(SchemaChange::DefaultFilled(id, cells)),
                Effect::Truncated(id) => changes.push(SchemaChange::Truncated(id)),
                Effect::Dropped(id) => changes.push(SchemaChange::Dropped(id)),
                Effect::Lost { table, cause } => lose(table, cause),
                Effect::MayBeEmptied { table, statement } => {
                    if !had_row(reader.session().map(|(session, _)| session), &table, commit_scn.unwrap_or_default())? {
                        lose(table, format!("{statement} may have removed its rows"));
                    }
                }
            }
        }
        self.ready.extend(doubt.map(|doubt| Ok(Event::Doubt(doubt))));
        Ok(changes)
    }
}

/// Whether a table is known to have had a row at an SCN. That clears it after a statement such as TRUNCATE CLUSTER,
/// whose redo doesn't name the tables that it emptied.
pub(crate) fn had_row(session: Option<&mut dyn Session>, table: &TableName, scn: LogPosition) -> Result<bool> {
    let query = format!("SELECT 1 FROM {} AS OF SCN :1 WHERE ROWNUM = 1", table.quoted());
    match session.map(|session| session.rows(&query, &[scn.into()])) {
        Some(Err(error)) if error.class() == Class::Transient => Err(error),
        found => Ok(found.is_some_and(|rows| rows.is_ok_and(|rows| !rows.is_empty()))),
    }
}
