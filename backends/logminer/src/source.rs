//! A reader of redo rows, the journal and the table history, put together as a [`Source`].

use std::path::Path;
use std::sync::Arc;

use redoferry_capture::source::{
    Catalog, Event, FeedbackRow, Holdings, JoinPoint, LiveTables, ReadProgress, RereadTable, SnapshotReader, Source,
    SourceTable, Store,
};
use redoferry_common::config::{Config, OracleLogin, Start, TableRule};
use redoferry_common::{Error, LogPosition, Result, TableId, TableName};
use redoferry_oracle::{FlashbackReader, Session};

use crate::delivery::Delivery;
use crate::export::ExportSource;
use crate::journal::{Intake, Journal};
use crate::live::Miner;
use crate::reader::RedoReader;
use crate::tables::{CharacterSet, Tables};

pub struct RedoSource {
    reader: Box<dyn RedoReader>,
    tables: Tables,
    journal: Journal,
    delivery: Delivery,
    /// Whether a position was saved before. Only tables that are there at the first start can have redo from before it.
    is_under_way: bool,
}

impl RedoSource {
    pub fn connect(login: &OracleLogin, config: &Arc<Config>) -> Result<Self> {
        Ok(Self::new(Miner::connect(login, &config.capture)?, config))
    }

    /// Mines through sessions of the caller's own. `in_container` sees the tables, if mining is from a CDB's root.
    pub fn with_sessions(
        connect: impl Fn() -> Result<Box<dyn Session>> + 'static,
        in_container: Option<Box<dyn Session>>,
        config: &Arc<Config>,
    ) -> Result<Self> {
        Ok(Self::new(Miner::new(Box::new(connect), in_container, &config.capture)?, config))
    }

    /// Reads an export to which more may be written.
    pub fn export(folder: &Path, config: &Arc<Config>) -> Result<Self> {
        Ok(Self::new(ExportSource::growing(folder)?, config))
    }

    pub(crate) fn new(reader: impl RedoReader + 'static, config: &Arc<Config>) -> Self {
        let (tables, (journal, delivery)) = (Tables::new(config.clone(), reader.encodings()), Default::default());
        Self { reader: Box::new(reader), tables, journal, delivery, is_under_way: false }
    }
}

impl Source for RedoSource {
    fn restore(&mut self, config: &Arc<Config>, store: &Store) -> Result<bool> {
        self.is_under_way = self.reader.restore(store)?;
        self.tables = Tables::new(config.clone(), self.reader.encodings());
        self.tables.load(store)?;
        (self.journal, self.delivery) = (Journal::load(store)?, Delivery::load(store)?);
        Ok(self.is_under_way)
    }

    fn start(&mut self, config: &Config, store: &mut Store) -> Result<LogPosition> {
        self.reader.begin(config.capture.start)?;
        self.journal.clear(store);
        self.delivery = Delivery::default();
        Ok(self.reader.beginning().skip_through_scn)
    }

    fn read(&mut self, below: LogPosition, store: &mut Store) -> Result<Option<ReadProgress>> {
        self.reader.refresh(&mut self.tables)?;
        let (adoptable, start_scn) = (self.reader.adoptable(), self.reader.beginning().skip_through_scn);
        // Only the catalog brings in a table from before the start, since a DROP from then reaches no stream.
        let may_adopt =
            |name: &TableName, scn| adoptable.as_ref().map_or(scn > start_scn.0, |names| names.contains(name));
        let mut intake = Intake {
            journal: &mut self.journal,
            tables: &mut self.tables,
            store,
            may_adopt: &may_adopt,
            sorts_commits: adoptable.is_none(),
            text_encoding: CharacterSet::utf8(),
            joiner: Default::default(),
            seen: Default::default(),
        };
        let Some(mut reach) = self.reader.read_pass(&mut intake, below.0)? else { return Ok(None) };
        let mut progress = std::mem::take(&mut reach.progress);
        if progress.has_moved {
            progress.holds_commits = self.journal.has_ended_above(progress.through.0);
            self.journal.check_slots(progress.through.0, store)?;
            self.delivery.begin(progress.through, reach);
        }
        Ok(Some(progress))
    }

    fn next_event(&mut self, live: &LiveTables, store: &mut Store) -> Result<Option<Event>> {
        self.delivery.next_event(&mut self.journal, &mut self.tables, &mut *self.reader, live, store)
    }

    fn save(&mut self, store: &mut Store) -> Result<()> {
        self.is_under_way = true;
        self.tables.save(store);
        self.reader.save(store);
        self.delivery.save(store);
        self.journal.save(store)
    }

    fn holdings(&self) -> Holdings {
        Holdings {
            open_transactions: self.journal.len() as u64,
            oldest_open: self.journal.oldest_open(Holdings::OLDEST_MAX),
            needed_logs: self.reader.needed_logs(),
        }
    }

    fn transactions_met(&self) -> u64 {
        self.journal.newest_serial()
    }

    fn holds_transaction_from(&self, JoinPoint { position, transactions_met }: JoinPoint) -> bool {
        self.journal.held().any(|it| it.serial <= transactions_met || it.start_scn.is_some_and(|scn| scn <= position.0))
    }

    fn can_read_tables(&self) -> bool {
        self.reader.has_session()
    }

    fn snapshot(&mut self, scn: LogPosition) -> Result<Box<dyn SnapshotReader + '_>> {
        let (session, character_set) = self.reader.session().ok_or_else(|| Error::failed("an export has no tables"))?;
        Ok(Box::new(FlashbackReader { session, character_set, scn }))
    }

    fn write_feedback(&mut self, table: &TableName, rows: &[FeedbackRow]) -> Result<()> {
        self.reader.session().map_or(Ok(()), |(session, _)| redoferry_oracle::write_feedback(session, table, rows))
    }
}

impl Catalog for RedoSource {
    fn follow_policies(&mut self, new_rules: &[&TableRule]) -> Result<()> {
        self.tables.retire_uncaptured();
        for rule in new_rules {
            for mut table in self.reader.find_tables(rule, self.tables.config())? {
                let name = &table.layout.name;
                let known = self.tables.named(&name.owner, &name.name).or(self.tables.with_same_object(&table));
                if known.is_none() && self.tables.is_wanted(name) {
                    table.is_backdated &= !self.is_under_way;
                    self.tables.register(table);
                }
            }
        }
        Ok(())
    }

    fn reread(&mut self, rules: &[&TableRule], is_selected: &dyn Fn(&TableName) -> bool) -> Result<Vec<RereadTable>> {
        let (mut config, mut found) = (self.tables.config().clone(), Vec::new());
        config.capture.start = Start::Now;
        for rule in rules {
            found.extend(self.reader.find_tables(rule, &config)?.into_iter().filter(|it| is_selected(&it.layout.name)));
        }
        // A table that has been renamed since is known under its old name, by its object id.
        let former_ids = Vec::from_iter(found.iter().map(|table| self.tables.with_same_object(table)));
        let named = self.tables.captured().filter(|table| is_selected(&table.layout.name)).map(|table| table.id);
        for id in Vec::from_iter(former_ids.iter().flatten().copied().chain(named)) {
            self.tables.retire(id);
        }
        let register = |(table, former_id)| {
            let id = self.tables.register(table);
            RereadTable { table: self.tables.get(id).described(), former_id }
        };
        Ok(found.into_iter().zip(former_ids).map(register).collect())
    }

    fn tables(&self) -> Vec<SourceTable> {
        self.tables.captured().map(|table| table.described()).collect()
    }

    fn is_dropped(&self, table: TableId) -> bool {
        self.tables.get(table).is_dropped
    }

    fn former_column_names(&self, table: TableId) -> &[(u16, String)] {
        self.tables.former_names(table)
    }

    fn recheck(&mut self) {
        self.reader.recheck();
    }
}
