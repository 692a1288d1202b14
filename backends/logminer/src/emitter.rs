//! Turns ended transactions into events, after the checks that detect missed or late redo.

use std::collections::VecDeque;

use redoferry_capture::source::{Author, Doubt, Event, LiveTables, SchemaChange, Store, log_lost, restart_fix};
use redoferry_common::{Class, Commit, Error, LogPosition, Result, TableId, TableName};
use redoferry_oracle::Session;

use crate::buffer::{OpenTransaction, Record, TransactionBuffer, TransactionEnd};
use crate::coalescer::LobCoalescer;
use crate::reader::{PassResult, RedoReader};
use crate::tables::{DdlEffect, TableRegistry};

const STATE: &str = "newest commit";

/// The transaction whose changes are being yielded.
struct Yielding {
    transaction: OpenTransaction,
    commit: Commit,
    coalescer: LobCoalescer,
    /// The tables that this transaction's DDL changed. Their rows are Oracle's internal work, and are skipped.
    under_ddl: Vec<TableId>,
}

/// The other parts of the source, and the tables that the streams publish.
pub(crate) struct Context<'a> {
    pub buffer: &'a mut TransactionBuffer,
    pub tables: &'a mut TableRegistry,
    pub reader: &'a mut dyn RedoReader,
    pub live: &'a LiveTables<'a>,
    pub store: &'a mut Store,
}

#[derive(Default)]
pub(crate) struct Emitter {
    /// The highest commit SCN among the yielded transactions that had changes.
    newest_commit: LogPosition,
    /// The last pass, until all of its events are yielded, with the highest commit SCN that may be yielded.
    pass: Option<(LogPosition, PassResult)>,
    yielding: Option<Yielding>,
    ready: VecDeque<Result<Event>>,
}

impl Emitter {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        Ok(Self { newest_commit: store.state(STATE)?.unwrap_or_default(), ..Self::default() })
    }

    pub(crate) fn save(&self, store: &mut Store) {
        store.save(STATE, &self.newest_commit);
    }

    pub(crate) fn begin(&mut self, through: LogPosition, result: PassResult) {
        self.pass = Some((through, result));
    }

    pub(crate) fn next_event(&mut self, context: &mut Context) -> Result<Option<Event>> {
        while self.ready.is_empty() {
            let Some((through, result)) = &mut self.pass else { return Ok(None) };
            if let Some(mut yielding) = self.yielding.take() {
                match yielding.transaction.take_oldest(context.store)? {
                    Some(records) => self.yield_changes(yielding, records, context)?,
                    None => {
                        let Yielding { transaction: OpenTransaction { tables, effects, .. }, commit, .. } = yielding;
                        let schema_changes = self.schema_changes(effects, Some(commit.position), context)?;
                        self.ready.push_back(Ok(Event::Commit { tables, schema_changes }));
                    }
                }
            } else if let Some((transaction, ending)) = context.buffer.take_ended(through.0) {
                self.open(transaction, ending, context);
            } else if !result.effects.is_empty() {
                let effects = std::mem::take(&mut result.effects);
                let changes = self.schema_changes(effects, None, context)?;
                self.ready.push_back(Ok(Event::SchemaChanges(changes)));
            } else {
                let names = Vec::from_iter(result.new_tables.iter().map(|table| table.layout.name.clone()));
                result.new_tables.drain(..).for_each(|table| _ = context.tables.register(table));
                self.ready.extend((!names.is_empty()).then_some(Ok(Event::TablesAppeared(names))));
                self.pass = None;
            }
        }
        self.ready.pop_front().transpose()
    }

    fn open(&mut self, mut transaction: OpenTransaction, ending: TransactionEnd, context: &mut Context) {
        let commit = ending.commit;
        let begin =
            Event::Begin { commit, author: if transaction.is_applied() { Author::Apply } else { Author::Application } };
        match self.should_yield(&transaction, ending, context) {
            // The error follows a `Begin`, so that the engine still publishes the earlier transactions.
            Err(error) => self.ready.extend([Ok(begin), Err(error)]),
            Ok(false) => transaction.discard_records(context.store),
            Ok(true) if transaction.tables.is_empty() && transaction.effects.is_empty() => {}
            Ok(true) if ending.is_rolled_back => {
                self.ready.extend([Ok(begin), Ok(Event::Rollback { tables: transaction.tables })]);
            }
            Ok(true) => {
                let under_ddl = transaction.effects.iter().filter_map(|effect| effect.table(context.tables)).collect();
                let coalescer = LobCoalescer::new(&mut transaction);
                self.yielding = Some(Yielding { transaction, commit, coalescer, under_ddl });
                self.ready.push_back(Ok(begin));
            }
        }
    }

    /// Checks a transaction's START and commit order. The checks do not use the redo position, so they catch its bugs.
    fn should_yield(&mut self, transaction: &OpenTransaction, end: TransactionEnd, context: &Context) -> Result<bool> {
        let (reader, settings) = (&context.reader, &context.tables.config().capture);
        let (start_bounds, scn) = (reader.start_bounds(), end.commit.position);
        let has_work = transaction.has_records() || !transaction.effects.is_empty();
        if scn <= start_bounds.skip_through_scn && start_bounds.skip_through_scn > LogPosition::ZERO {
            return Ok(false);
        }
        if end.is_rolled_back {
            return Ok(true);
        }
        if transaction.start_scn.is_none() {
            let error = log_lost("its START was never read, so its changes may be incomplete");
            if scn > start_bounds.partial_through_scn && (has_work || !settings.allow_missing_start) {
                let for_rowless =
                    "if this database leaves out STARTs, set `allow_missing_start` under [capture]; otherwise ";
                return Err(error.fix(restart_fix(if has_work { "" } else { for_rowless })));
            }
            if has_work || scn > start_bounds.partial_through_scn {
                let error = error.within(format!("transaction {} at SCN {scn}", transaction.xid));
                let warning =
                    Event::Warning { subject: "missing START", error: error.fix("run `redoferry verify --repair`") };
                self.ready.push_back(Ok(warning));
            }
            return Ok(false);
        }
        let newest = self.newest_commit;
        if has_work && scn < newest && reader.needs_strict_order() && settings.accept_late_commit != Some(scn.0) {
            let message = format!("it commits below SCN {newest}, which is already published: a redo thread was late");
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

    fn yield_changes(&mut self, mut yielding: Yielding, records: Vec<Record>, context: &mut Context) -> Result<()> {
        yielding.coalescer.changes.reserve(records.len());
        for record in records.into_iter().filter(|record| !yielding.under_ddl.contains(&record.table)) {
            let Some(table) = context.live.views_of(record.table).next().map(|view| &view.schema.name) else {
                continue;
            };
            let (scn, added) = (record.scn, yielding.coalescer.add(record, context.live, context.reader));
            match added.map_err(|error| error.within(format!("the change at SCN {scn}"))) {
                Ok(()) => {}
                Err(error) if error.class() == Class::Transient => return Err(error.within(table)),
                Err(error) => self.ready.push_back(Ok(Event::Doubt(Doubt::of(table, error.message())))),
            }
            if !self.ready.is_empty() {
                break;
            }
        }
        if !yielding.transaction.has_records() {
            yielding.coalescer.finish();
        }
        self.ready.push_front(Ok(Event::Changes(std::mem::take(&mut yielding.coalescer.changes))));
        self.yielding = Some(yielding);
        Ok(())
    }

    /// Returns the schema changes that can be published, and yields one doubt for the tables of all other effects.
    fn schema_changes(
        &mut self,
        effects: Vec<DdlEffect>,
        commit_scn: Option<LogPosition>,
        context: &mut Context,
    ) -> Result<Vec<SchemaChange>> {
        let Context { tables, reader, live, .. } = context;
        // A table that will be reloaded from a later catalog is not harmed by earlier DDL.
        let is_superseded = |name: &TableName| {
            let known = tables.find(name).zip(commit_scn);
            known.is_some_and(|(table, scn)| scn.0 <= table.known_from_scn && live.views_of(table.id).next().is_none())
        };
        let (mut changes, mut doubt) = (Vec::new(), None);
        let mut add_doubt = |table: TableName, cause: String| {
            if !is_superseded(&table) {
                doubt.get_or_insert(Doubt::of(&table, cause)).tables.insert(table);
            }
        };
        for effect in effects {
            match effect {
                DdlEffect::Created(id, layout) => changes.push(SchemaChange::Created(id, layout.schema())),
                DdlEffect::Altered(id, layout) => changes.push(SchemaChange::Altered(id, layout.schema())),
                DdlEffect::DefaultFilled(id, cells) => changes.push(SchemaChange::DefaultFilled(id, cells)),
                DdlEffect::Truncated(id) => changes.push(SchemaChange::Truncated(id)),
                DdlEffect::Dropped(id) => changes.push(SchemaChange::Dropped(id)),
                DdlEffect::Doubted { table, cause } => add_doubt(table, cause),
                DdlEffect::MayBeEmptied { table, statement } => {
                    if !had_row(reader.session().map(|(session, _)| session), &table, commit_scn.unwrap_or_default())? {
                        add_doubt(table, format!("{statement} may have removed its rows"));
                    }
                }
            }
        }
        self.ready.extend(doubt.map(|doubt| Ok(Event::Doubt(doubt))));
        Ok(changes)
    }
}

/// Whether a table is known to have had a row at an SCN. The redo of TRUNCATE CLUSTER and the like does not name the
/// emptied tables, and a row proves that this table was not among them.
pub(crate) fn had_row(session: Option<&mut dyn Session>, table: &TableName, scn: LogPosition) -> Result<bool> {
    let query = format!("SELECT 1 FROM {} AS OF SCN :1 WHERE ROWNUM = 1", table.quoted());
    match session.map(|session| session.rows(&query, &[scn.into()])) {
        Some(Err(error)) if error.class() == Class::Transient => Err(error),
        found => Ok(found.is_some_and(|rows| rows.is_ok_and(|rows| !rows.is_empty()))),
    }
}
