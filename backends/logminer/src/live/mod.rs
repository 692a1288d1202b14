//! Live LogMiner as a source of redo. `docs/internals/logminer.md` gives the rule that a pass follows, and why.

mod check;
mod cycle;
mod dictionary;
mod fetch;
mod lapse;
mod logminer;
mod logs;
mod position;
mod record;
mod site;
mod survey;
#[cfg(test)]
mod tests;
mod window;

use redoferry_capture::source::Store;
use redoferry_common::Result;
use redoferry_common::config::{CaptureSettings, Config, OracleLogin, Start, TableRule};
use redoferry_oracle::Session;

pub use check::{MINING_VIEWS, SourceCheck, check_source};
pub use dictionary::{CATALOG_VIEWS, PDB_VIEW, logging_level};
pub use record::record;
pub use site::unminable_pdb;

use crate::journal::Intake;
use crate::reader::{Beginning, Reach, RedoReader};
use crate::tables::{Encodings, Table, Tables};
use lapse::{LAPSE_STATE, Lapse};
use logminer::LogMiner;
pub(crate) use position::Position;
use site::Site;

const POSITION_STATE: &str = "redo position";

pub(crate) type Connect = Box<dyn Fn() -> Result<Box<dyn Session>>>;

pub(crate) struct Miner {
    connect: Connect,
    logminer: LogMiner,
    /// The session inside the tables' container, when mining is from the root.
    in_container: Option<Box<dyn Session>>,
    site: Site,
    settings: CaptureSettings,
    position: Position,
    lessons: cycle::Lessons,
    /// Whether the last pass reached the current SCN.
    was_current: bool,
    watch: survey::Watch,
    /// The logging that was found switched off since capture began.
    lapse: Option<Lapse>,
}

impl Miner {
    pub(crate) fn connect(login: &OracleLogin, settings: &CaptureSettings) -> Result<Self> {
        let in_container = login.container.as_ref().map(|_| redoferry_oracle::connect_to_tables(login)).transpose()?;
        let login = login.clone();
        Self::new(Box::new(move || redoferry_oracle::connect(&login)), in_container, settings)
    }

    pub(crate) fn new(
        connect: Connect,
        mut in_container: Option<Box<dyn Session>>,
        settings: &CaptureSettings,
    ) -> Result<Self> {
        let mut session = connect()?;
        let site =
            Site::read(session.as_mut(), in_container.as_mut().map(|it| it.as_mut() as &mut dyn Session), settings)?;
        if !site.archives_logs {
            tracing::warn!("the database is in NOARCHIVELOG mode: redo that is overwritten before it is read is lost");
        }
        let (position, lessons, was_current, watch, lapse) = Default::default();
        Ok(Self {
            connect,
            logminer: LogMiner::new(session),
            in_container,
            site,
            settings: settings.clone(),
            position,
            lessons,
            was_current,
            watch,
            lapse,
        })
    }

    /// Gives tables that were just read from the catalog the SCN of that.
    fn date(&mut self, tables: &mut [Table]) -> Result<()> {
        let (_, scn) = position::incarnation(self.logminer.session.as_mut())?;
        for table in tables {
            // DDL may have slipped in between the catalog and the SCN.
            (table.known_from_scn, table.needs_check) = (scn, true);
        }
        self.watch.make_due();
        Ok(())
    }

    /// The session that sees the tables, and the facts about their database.
    fn tables_session(&mut self) -> (&mut dyn Session, &Site) {
        (self.in_container.as_mut().unwrap_or(&mut self.logminer.session).as_mut(), &self.site)
    }
}

impl RedoReader for Miner {
    fn encodings(&self) -> Encodings {
        self.site.encodings.clone()
    }

    fn restore(&mut self, store: &Store) -> Result<bool> {
        let saved: Option<Position> = store.state(POSITION_STATE)?;
        (self.lapse, self.lessons.has_fresh_ids) = (store.state(LAPSE_STATE)?.flatten(), false);
        self.watch.make_due();
        Ok(saved.map(|saved| self.position = saved).is_some())
    }

    fn begin(&mut self, start: Start) -> Result<()> {
        self.site.refresh(self.logminer.session.as_mut())?;
        self.site.lapses().map(Lapse::refusal).try_for_each(Err)?;
        self.position = Position::first(self.logminer.session.as_mut(), &self.site, start)?;
        (self.lessons, self.was_current, self.watch, self.lapse) = Default::default();
        Ok(())
    }

    fn beginning(&self) -> Beginning {
        self.position.beginning
    }

    fn find_tables(&mut self, rule: &TableRule, config: &Config) -> Result<Vec<Table>> {
        let (session, site) = self.tables_session();
        let mut tables = dictionary::find_tables(session, site, rule, config)?;
        self.date(&mut tables)?;
        tables.iter_mut().for_each(|table| table.is_backdated = config.capture.start != Start::Now);
        Ok(tables)
    }

    fn refresh(&mut self, tables: &mut Tables) -> Result<()> {
        if !self.lessons.has_fresh_ids {
            let session = self.in_container.as_mut().unwrap_or(&mut self.logminer.session).as_mut();
            dictionary::refresh_object_ids(session, tables, &mut self.lessons.foreknown.created)?;
            self.lessons.has_fresh_ids = true;
        }
        Ok(())
    }

    fn recheck(&mut self) {
        self.watch.make_due();
    }

    fn read_pass(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>> {
        self.cycle(intake, below_scn)
    }

    fn save(&self, store: &mut Store) {
        store.save(POSITION_STATE, &self.position);
        store.save(LAPSE_STATE, &self.lapse);
    }

    fn needed_logs(&self) -> Vec<(u32, u64)> {
        self.position.threads.iter().map(|(thread, position)| (*thread, position.sequence)).collect()
    }

    fn has_session(&self) -> bool {
        true
    }

    fn session(&mut self) -> Option<(&mut dyn Session, &str)> {
        let (session, site) = self.tables_session();
        Some((session, &site.encodings.character_set.0))
    }

    /// On one thread, write-ahead logging puts a transaction before any that depends on it.
    fn needs_strict_order(&self) -> bool {
        self.position.threads.len() > 1
    }
}
