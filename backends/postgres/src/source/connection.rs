//! The source as capture sees it: its sessions, its position, and one pass after another.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redoferry_capture::source::{
    Catalog, Event, Holdings, LiveTables, ReadProgress, RereadTable, SnapshotReader, Source, SourceTable, Store,
    rules_for,
};
use redoferry_common::config::{Config, PostgresLogin, TableRule};
use redoferry_common::{Class, Error, LogPosition, Result, TableId, TableName};

use super::events::Events;
use super::pass::{Log, Position};
use super::registry::Registry;
use super::requirements;
use super::slot::{self, LogStream, lsn_text};
use super::snapshot::{Snapshot, TableReader};
use super::table::{self, Table};
use crate::login::connect;
use crate::session::Session;

const POSITION_STATE: &str = "postgres position";
const COMPARISON_INTERVAL: Duration = Duration::from_secs(5);
/// The pause after a reading of the catalog is at least this many times as long as the reading.
const PAUSE_PER_COMPARISON: u32 = 50;
/// A server can't shut down while a client of its log doesn't answer, so a longer rest ends the connection.
const CONNECTED_REST_MAX: Duration = Duration::from_secs(10);
/// How many messages of a large transaction are read at a time.
const MESSAGES_PER_STEP: usize = 1000;
const STEP_WEIGHT_MAX: usize = 1 << 20;
const FAULTS_SHOWN_MAX: usize = 8;

/// The session that reads the tables, and what is known of the snapshot that it has open.
struct Reading {
    session: Session,
    /// The position that the snapshot is true at, and whether it is exactly so. `None` if none is open.
    open_at: Option<(LogPosition, bool)>,
    catalog: Option<Rc<[Table]>>,
}

impl Reading {
    fn close(&mut self) -> Result<()> {
        self.catalog = None;
        self.open_at.take().map_or(Ok(()), |_| self.session.run("ROLLBACK").map(drop))
    }

    fn open(&mut self, slot: &str) -> Result<Snapshot> {
        self.close()?;
        self.open_at = Some((LogPosition::MAX, false));
        let snapshot = Snapshot::take(&mut self.session, slot)?;
        self.open_at = Some((LogPosition(snapshot.log_end - 1), false));
        Ok(snapshot)
    }

    fn catalog(&mut self, config: &Config, known: &[u32]) -> Result<Rc<[Table]>> {
        if let Some(catalog) = &self.catalog {
            return Ok(catalog.clone());
        }
        let tables = self.session.undone(|session| table::read_all(session, config, known))?;
        Ok(self.catalog.insert(tables.into()).clone())
    }
}

pub struct PostgresSource {
    login: PostgresLogin,
    config: Arc<Config>,
    slot: String,
    reading: Reading,
    /// Outside any snapshot, so that it can commit.
    writing: Session,
    log: Option<Log>,
    position: Position,
    /// Whether a read has failed halfway.
    is_torn: bool,
    registry: Registry,
    events: Events,
    is_catalog_due: bool,
    next_comparison: Instant,
    fault: Option<Error>,
    retained_bytes: Option<u64>,
}

impl PostgresSource {
    pub fn connect(login: &PostgresLogin, config: &Arc<Config>) -> Result<Self> {
        let mut writing = connect(login)?;
        if let Some(unmet) = requirements::of_server(&mut writing, config, login)?.first() {
            return Err(unmet.to_error());
        }
        writing.run("SET synchronous_commit = local")?;
        Ok(Self {
            login: login.clone(),
            config: config.clone(),
            slot: slot::slot_name(&mut writing, &config.node)?,
            reading: Reading { session: connect(login)?, open_at: None, catalog: None },
            writing,
            log: None,
            position: Position::default(),
            is_torn: false,
            registry: Registry::default(),
            events: Events::default(),
            is_catalog_due: true,
            next_comparison: Instant::now(),
            fault: None,
            retained_bytes: None,
        })
    }

    fn known_ids(&self) -> Vec<u32> {
        self.registry.captured().map(|known| known.table.id).collect()
    }

    /// The catalog as it is now, and a position by which the log has all that led to it.
    fn read_present_catalog(&mut self) -> Result<(Vec<Table>, LogPosition)> {
        let known = self.known_ids();
        let tables = table::read_all(&mut self.writing, &self.config, &known)?;
        self.is_catalog_due = true;
        Ok((tables, LogPosition(self.writing.number("SELECT pg_current_wal_insert_lsn() - '0/0'")? - 1)))
    }

    /// Compares the captured tables with the catalog, now that the stream has just what the snapshot shows.
    fn follow_catalog(&mut self) -> Result<()> {
        let (started, known) = (Instant::now(), self.known_ids());
        let (catalog, config) = (self.reading.catalog(&self.config, &known)?, &self.config);
        let (mut fit, mut faults) = (Vec::new(), Vec::new());
        for table in catalog.iter().filter(|table| is_wanted(config, &table.stream_name())) {
            match requirements::of_table(table, config, &self.login) {
                Some(unmet) => faults.push(unmet.to_error()),
                None => fit.push(table),
            }
        }
        let events =
            self.registry.follow(&catalog, fit.into_iter(), |name| is_wanted(config, name), self.position.through);
        self.events.add_between_transactions(events);
        let shown = &faults[..faults.len().min(FAULTS_SHOWN_MAX)];
        self.fault = (!shown.is_empty()).then(|| {
            let steps = Vec::from_iter(shown.iter().filter_map(Error::next_step)).join(" ");
            Error::failed(Vec::from_iter(shown.iter().map(Error::message)).join("; ")).fix(steps)
        });
        self.is_catalog_due = false;
        self.next_comparison = Instant::now() + COMPARISON_INTERVAL.max(started.elapsed() * PAUSE_PER_COMPARISON);
        Ok(())
    }
}

fn is_wanted(config: &Config, name: &TableName) -> bool {
    rules_for(config, name).next().is_some()
}

impl Source for PostgresSource {
    fn restore(&mut self, config: &Arc<Config>, store: &Store) -> Result<bool> {
        let saved = store.state::<Position>(POSITION_STATE)?;
        // After a job that has failed, the log and the snapshot are still where the last commit left them.
        if std::mem::take(&mut self.is_torn) || saved.as_ref() != Some(&self.position) || !self.events.is_empty() {
            (self.log, self.events) = (None, Events::default());
            self.reading.close()?;
        }
        (self.config, self.registry, self.is_catalog_due) = (config.clone(), Registry::load(store)?, true);
        self.reading.catalog = None;
        Ok(saved.map(|saved| self.position = saved).is_some())
    }

    fn start(&mut self, _: &Config, _: &mut Store) -> Result<LogPosition> {
        (self.log, self.events) = (None, Events::default());
        self.reading.close()?;
        let (history, lsn) = slot::create(&self.login, &self.slot)?;
        self.position = Position::new(history, lsn);
        Ok(self.position.through)
    }

    fn read(&mut self, below: LogPosition, _: &mut Store) -> Result<Option<ReadProgress>> {
        self.is_torn = true;
        let (before, known, fault_before) =
            (self.position.clone(), self.known_ids(), self.fault.as_ref().map(Error::to_string));
        let mut log = match self.log.take() {
            Some(log) => log,
            None => Log::new(LogStream::open(
                &self.login,
                &self.slot,
                &self.config.node,
                &before.history,
                before.resume_at,
            )?),
        };
        let snapshot = self.reading.open(&self.slot)?;
        let write_out = format!(
            "SELECT pg_logical_emit_message(true, 'redoferry', 'flush') WHERE pg_current_wal_flush_lsn() < '{}'",
            lsn_text(snapshot.log_end)
        );
        let pass = log.read(&mut self.position, &snapshot, below, &mut || self.writing.run(&write_out).map(drop))?;
        let through = self.position.through;
        (self.log, self.retained_bytes) = (Some(log), snapshot.retained_bytes);
        self.reading.open_at = Some((through.max(LogPosition(snapshot.log_end - 1)), pass.is_current));
        for transaction in pass.transactions {
            self.events
                .add_transaction(transaction, &mut self.registry, &mut || self.reading.catalog(&self.config, &known))?;
        }
        // A relation that the server describes anew may have had DDL.
        self.is_catalog_due |= self.reading.catalog.is_some() || Instant::now() >= self.next_comparison;
        if pass.is_current && self.is_catalog_due {
            self.follow_catalog()?;
        }
        self.is_torn = false;
        let has_news = !self.events.is_empty() || self.registry.has_unsaved();
        Ok(Some(ReadProgress {
            through,
            log_end: Some(LogPosition(snapshot.log_end - 1)),
            is_current: pass.is_current,
            has_moved: has_news || self.position != before || self.fault.as_ref().map(Error::to_string) != fault_before,
            may_lack_tables: self.is_catalog_due,
            fault: self.fault.clone(),
            ..ReadProgress::default()
        }))
    }

    fn next_event(&mut self, live: &LiveTables, _: &mut Store) -> Result<Option<Event>> {
        loop {
            let event = self.events.next(live)?;
            if event.is_some() || !self.events.needs_more {
                return Ok(event);
            }
            let (known, mut weight) = (self.known_ids(), 0);
            let Some(log) = &mut self.log else { return Ok(None) };
            for _ in 0..MESSAGES_PER_STEP {
                let message = log.next_in_transaction()?;
                weight += message.weight();
                self.events
                    .add(message, None, &mut self.registry, &mut || self.reading.catalog(&self.config, &known))?;
                if !self.events.needs_more || weight > STEP_WEIGHT_MAX {
                    break;
                }
            }
        }
    }

    fn save(&mut self, store: &mut Store) -> Result<()> {
        self.registry.save(store);
        store.save(POSITION_STATE, &self.position);
        Ok(())
    }

    fn acknowledge(&mut self) -> Result<()> {
        self.log.as_mut().map_or(Ok(()), |log| log.stream.confirm(self.position.resume_at))
    }

    fn rest(&mut self, cycle: Duration) -> Result<()> {
        self.log.take_if(|_| cycle > CONNECTED_REST_MAX);
        self.reading.close()
    }

    fn holdings(&self) -> Holdings {
        let slot = self.retained_bytes.map(|bytes| (self.slot.clone(), bytes));
        Holdings { slot, ..Holdings::default() }
    }

    fn can_read_tables(&self) -> bool {
        true
    }

    fn snapshot(&mut self, at_least: LogPosition) -> Result<Box<dyn SnapshotReader + '_>> {
        if self.reading.open_at.is_none() {
            self.reading.open(&self.slot).map_err(|error| error.with_class(Class::Transient))?;
        }
        let (position, is_exact) = self.reading.open_at.unwrap_or_default();
        Ok(Box::new(TableReader {
            session: &mut self.reading.session,
            login: &self.login,
            tables: self.registry.captured().map(|known| (known.id, &known.table)).collect(),
            position: position.max(at_least),
            is_exact,
            is_catalog_due: &mut self.is_catalog_due,
        }))
    }
}

impl Catalog for PostgresSource {
    fn follow_policies(&mut self, new_rules: &[&TableRule]) -> Result<()> {
        let unwanted = self.registry.captured().filter(|known| !is_wanted(&self.config, &known.table.stream_name()));
        for id in Vec::from_iter(unwanted.map(|known| known.id)) {
            self.registry.edit(id, |known| known.is_captured = false);
        }
        if new_rules.is_empty() {
            return Ok(());
        }
        let (tables, position) = self.read_present_catalog()?;
        if let Some(unmet) = new_rules.iter().find_map(|rule| requirements::of_rule(rule, &tables)) {
            return Err(unmet.to_error());
        }
        let is_new = |table: &&Table| {
            let name = table.stream_name();
            new_rules.iter().any(|rule| rule.pattern.matches(&name))
                && is_wanted(&self.config, &name)
                && requirements::of_table(table, &self.config, &self.login).is_none()
        };
        self.registry.register(tables.iter().filter(is_new), position);
        Ok(())
    }

    fn reread(&mut self) -> Result<Vec<RereadTable>> {
        let (tables, position) = self.read_present_catalog()?;
        let before = Vec::from_iter(self.registry.captured().map(|known| known.id));
        before.iter().for_each(|id| self.registry.edit(*id, |known| known.is_captured = false));
        let is_fit = |table: &&Table| {
            is_wanted(&self.config, &table.stream_name())
                && requirements::of_table(table, &self.config, &self.login).is_none()
        };
        self.registry.register(tables.iter().filter(is_fit), position);
        let reread = self.registry.captured().map(|known| RereadTable {
            table: known.to_source_table(),
            former_id: before.contains(&known.id).then_some(known.id),
        });
        Ok(reread.collect())
    }

    fn tables(&self) -> Vec<SourceTable> {
        self.registry.captured().map(|known| known.to_source_table()).collect()
    }

    fn is_dropped(&self, table: TableId) -> bool {
        self.registry.known.get(&table).is_none_or(|known| !known.is_captured)
    }

    fn former_column_names(&self, table: TableId) -> &[(u16, String)] {
        self.registry.known.get(&table).map_or(&[], |known| &known.former_names)
    }

    fn recheck(&mut self) {
        self.is_catalog_due = true;
    }
}
