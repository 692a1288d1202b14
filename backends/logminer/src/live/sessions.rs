//! The database sessions of live capture: one that mines, and one inside the tables' container if that differs.

use redoferry_common::Result;
use redoferry_common::config::{CaptureSettings, OracleLogin};
use redoferry_oracle::Session;

use super::database::{DatabaseInfo, read_incarnation};
use super::logminer::LogMiner;
use super::logs::Logs;
use crate::tables::Table;

pub(crate) type Connect = Box<dyn Fn() -> Result<Box<dyn Session>>>;

pub(crate) struct Sessions {
    connect: Connect,
    pub(super) logminer: LogMiner,
    /// The session inside the tables' container, when mining from a CDB's root.
    in_container: Option<Box<dyn Session>>,
    pub(super) database: DatabaseInfo,
}

impl Sessions {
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
        let tables = in_container.as_mut().map(|it| it.as_mut() as &mut dyn Session);
        let database = DatabaseInfo::read(session.as_mut(), tables)?;
        database.problems(settings).into_iter().try_for_each(Err)?;
        if !database.archives_logs {
            tracing::warn!("the database is in NOARCHIVELOG mode: redo that is overwritten before it is read is lost");
        }
        Ok(Self { connect, logminer: LogMiner::new(session), in_container, database })
    }

    /// Sets `known_from_scn` on tables that were just read from the catalog.
    pub(super) fn set_known_from(&mut self, tables: &mut [Table]) -> Result<()> {
        let (_, scn) = read_incarnation(self.logminer.session.as_mut())?;
        for table in tables {
            // DDL may have committed between reading the catalog and reading the SCN, so the layout is checked again.
            (table.known_from_scn, table.needs_check) = (scn, true);
        }
        Ok(())
    }

    /// The session that sees the tables, and the facts about their database.
    pub(super) fn tables(&mut self) -> (&mut dyn Session, &DatabaseInfo) {
        (self.in_container.as_mut().unwrap_or(&mut self.logminer.session).as_mut(), &self.database)
    }

    pub(super) fn reconnect(&mut self) -> Result<()> {
        self.logminer = LogMiner::new((self.connect)()?);
        Ok(())
    }

    /// Whether every online log that LogMiner has added is still there, and so was not overwritten during the fetch.
    pub(super) fn are_logs_intact(&mut self) -> Result<bool> {
        if self.logminer.online_logs().next().is_none() {
            return Ok(true);
        }
        let now = Logs::online(self.logminer.session.as_mut())?;
        Ok(self.logminer.online_logs().all(|(thread, sequence)| now.get(thread, sequence).is_some()))
    }
}
