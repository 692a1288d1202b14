//! What kind of database this is, and whether its redo is fit to be mined.

use redoferry_common::config::CaptureSettings;
use redoferry_common::{Error, Result};
use redoferry_oracle::catalog::{Logging, container_id};
use redoferry_oracle::{Row, Session, Version};

use super::lapse::Lapse;
use super::position::Incarnation;
use crate::tables::{CharacterSet, Encodings};

/// How LogMiner is to be told which redo to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mining {
    /// We add the logs. The number is the container whose rows we want, when mining from a CDB's root.
    Files(Option<u32>),
    /// Inside a pluggable database Oracle finds the logs itself.
    Pluggable,
}

pub(super) struct Site {
    pub version: Version,
    pub mining: Mining,
    /// The tables' container, if it is a pluggable database.
    pub pdb: Option<u32>,
    pub encodings: Encodings,
    pub archives_logs: bool,
    pub logs_minimally: bool,
    pub logs_all_columns: bool,
    pub logs_primary_keys: bool,
    pub forces_logging: bool,
}

impl Site {
    /// `tables` is the session inside the tables' container, if that is another one.
    pub(super) fn read(
        mining: &mut dyn Session,
        tables: Option<&mut dyn Session>,
        settings: &CaptureSettings,
    ) -> Result<Self> {
        let site = Self::survey(mining, tables)?;
        site.unfitness(settings).into_iter().next().map_or(Ok(site), Err)
    }

    /// Every reason why this database can't be mined, but for its [`Self::lapses`].
    pub(super) fn unfitness(&self, settings: &CaptureSettings) -> Vec<Error> {
        let unarchived = (!self.archives_logs && !settings.allow_noarchivelog).then(|| {
            Error::usage("the database is in NOARCHIVELOG mode, so a short pause in capture would lose redo")
                .fix("put it in ARCHIVELOG mode, or accept that with `allow_noarchivelog = true` under [capture]")
        });
        let too_old = (self.mining == Mining::Pluggable && !self.version.can_mine_inside_pdb()).then(unminable_pdb);
        [unarchived, too_old].into_iter().flatten().collect()
    }

    pub(super) fn lapses(&self) -> impl Iterator<Item = Lapse> {
        let settings = [(self.logs_minimally, Lapse::SupplementalLogging), (self.forces_logging, Lapse::ForceLogging)];
        settings.into_iter().filter(|(is_on, _)| !is_on).map(|(_, lapse)| lapse)
    }

    /// Reads the logging again, since a DBA can change it at any time. Returns the incarnation and the current SCN.
    pub(super) fn refresh(&mut self, mining: &mut dyn Session) -> Result<(Incarnation, u64)> {
        let database = database_row(mining)?;
        [self.logs_minimally, self.logs_primary_keys, self.logs_all_columns, self.forces_logging] = flags(&database);
        Ok((Incarnation { dbid: database.number(5)?, resetlogs_scn: database.number(6)? }, database.number(7)?))
    }

    pub(super) fn logging(&self) -> Logging {
        Logging { all_columns: self.logs_all_columns, primary_key: self.logs_primary_keys }
    }

    /// Like [`Self::read`], but takes the database as it is.
    pub(super) fn survey(mining: &mut dyn Session, tables: Option<&mut dyn Session>) -> Result<Self> {
        let version = mining.version();
        let database = database_row(mining)?;
        let [logs_minimally, logs_primary_keys, logs_all_columns, forces_logging] = flags(&database);
        let own_container = container_id(mining)?;
        let tables: &mut dyn Session = match tables {
            Some(tables) => tables,
            None => mining,
        };
        let mining = match own_container {
            0 => Mining::Files(None),
            1 => Mining::Files(Some(container_id(tables)?)),
            // LogMiner would show this container's redo, and none of the tables'.
            own if container_id(tables)? != own => {
                return Err(Error::usage("`connect` leads to one pluggable database, and `container` names another")
                    .fix("connect to CDB$ROOT, or to the tables' own pluggable database with no `container`"));
            }
            _ => Mining::Pluggable,
        };
        let query = "SELECT (SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = 'NLS_CHARACTERSET'), \
                     (SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = 'NLS_NCHAR_CHARACTERSET'), DBTIMEZONE FROM DUAL";
        let names = tables.one_row(query, &[])?;
        CharacterSet(names.text(0).to_owned()).check_readable()?;
        Ok(Self {
            version,
            mining,
            pdb: match mining {
                Mining::Files(container) => container.filter(|id| *id > 1),
                Mining::Pluggable => Some(own_container),
            },
            encodings: Encodings {
                character_set: CharacterSet(names.text(0).to_owned()),
                national_character_set: CharacterSet(names.text(1).to_owned()),
                time_zone: names.text(2).to_owned(),
            },
            archives_logs: matches!(database.text(0), "ARCHIVELOG" | "MANUAL"),
            logs_minimally,
            logs_primary_keys,
            logs_all_columns,
            forces_logging,
        })
    }
}

fn database_row(mining: &mut dyn Session) -> Result<Row> {
    let query = "SELECT LOG_MODE, SUPPLEMENTAL_LOG_DATA_MIN, SUPPLEMENTAL_LOG_DATA_PK, SUPPLEMENTAL_LOG_DATA_ALL, \
                 FORCE_LOGGING, DBID, RESETLOGS_CHANGE#, CURRENT_SCN FROM V$DATABASE";
    mining.one_row(query, &[]).map_err(|error| explain_grants(error, mining.version()))
}

/// The two STANDBY NOLOGGING modes send a load to the standbys, and still keep it out of redo.
fn flags(database: &Row) -> [bool; 4] {
    [database.text(1) != "NO", database.text(2) == "YES", database.text(3) == "YES", database.text(4) == "YES"]
}

pub fn unminable_pdb() -> Error {
    Error::usage("before 19.10 a pluggable database can only be mined from the root")
        .fix("connect to CDB$ROOT as a common user, and name the pluggable database in `container`")
}

/// To a user without the grant, a view or package simply doesn't exist.
pub(super) fn explain_grants(error: Error, version: Version) -> Error {
    match error.ora() {
        Some(code @ (942 | 1031 | 6550)) => {
            Error::usage(format!("this user may not mine redo: {}", error.message())).with_ora(code).fix(format!(
                "GRANT {} to it, and the rest that `redoferry check --sql` prints",
                version.mining_privilege()
            ))
        }
        _ => error,
    }
}
