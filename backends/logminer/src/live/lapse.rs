//! Noticing that the database has stopped logging all that capture needs, even for a moment.
//!
//! What went unlogged meanwhile is in no redo, so switching the logging on again doesn't end the stop. Only a new
//! beginning does.

use redoferry_capture::source::Store;
use redoferry_capture::source::{log_lost, restart_fix};
use redoferry_common::{Error, Result};
use redoferry_oracle::Session;
use serde::{Deserialize, Serialize};

use super::{Miner, dictionary};
use crate::reader::Beginning;
use crate::row::RedoRow;

pub(super) const LAPSE_STATE: &str = "logging lapse";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Lapse {
    ForceLogging,
    SupplementalLogging,
}

impl Lapse {
    /// For a database that has the setting off before capture begins.
    pub(super) fn refusal(self) -> Error {
        match self {
            Self::ForceLogging => {
                Error::usage("the database doesn't force logging, so a NOLOGGING load would pass redo by, unseen")
            }
            Self::SupplementalLogging => {
                Error::usage("the database has no supplemental logging, so LogMiner can't show its changes")
            }
        }
        .fix(format!("run {}; in a CDB, in the root", self.statement()))
    }

    fn statement(self) -> &'static str {
        match self {
            Self::ForceLogging => "ALTER DATABASE FORCE LOGGING",
            Self::SupplementalLogging => "ALTER DATABASE ADD SUPPLEMENTAL LOG DATA",
        }
    }

    fn stop(self) -> Error {
        let setting = match self {
            Self::ForceLogging => "force logging",
            Self::SupplementalLogging => "supplemental logging",
        };
        log_lost(format!("{setting} was switched off at the source, so redo may lack changes")).fix(format!(
            "run {} unless it is on again; then {}",
            self.statement(),
            restart_fix("")
        ))
    }
}

impl Miner {
    /// A lapse is saved at once, since the pass that finds it is not.
    pub(super) fn check_logging(&mut self, store: &Store) -> Result<()> {
        if let Some(lapse) = self.site.lapses().next().filter(|_| self.lapse.is_none()) {
            store.save_at_once(LAPSE_STATE, &Some(lapse))?;
            self.lapse = Some(lapse);
        }
        self.lapse.map_or(Ok(()), |lapse| Err(lapse.stop()))
    }
}

/// Capture answers for the logging from here on.
fn began_at_scn(beginning: Beginning) -> u64 {
    beginning.skip_through_scn.max(beginning.partial_through_scn).0
}

/// Finds a lapse that was over before capture looked, by the DDL that began it.
pub(super) fn check_ddl(row: &RedoRow, beginning: Beginning) -> Result<()> {
    let text = String::from_utf8_lossy(&row.sql[..row.sql.len().min(200)]).to_ascii_uppercase();
    let words: Vec<_> = text.split([' ', '\t', '\r', '\n', ';', '\0']).filter(|word| !word.is_empty()).collect();
    match words[..] {
        _ if row.scn <= began_at_scn(beginning) => Ok(()),
        ["ALTER", "DATABASE", .., "NO", "FORCE", "LOGGING"] => Err(Lapse::ForceLogging.stop()),
        ["ALTER", "DATABASE", .., "DROP", "SUPPLEMENTAL", "LOG", "DATA"] => Err(Lapse::SupplementalLogging.stop()),
        _ => Ok(()),
    }
}

/// Finds such a lapse by its harm: each datafile remembers its last change that wrote no redo.
pub(super) fn check_datafiles(session: &mut dyn Session, beginning: Beginning) -> Result<()> {
    let query = "SELECT MAX(UNRECOVERABLE_CHANGE#) FROM V$DATAFILE";
    let newest = dictionary::granted(session, |session| session.one_row(query, &[]))?.optional::<u64>(0);
    match newest.filter(|scn| *scn > began_at_scn(beginning)) {
        Some(scn) => Err(Lapse::ForceLogging.stop().within(format!("a NOLOGGING operation at SCN {scn}"))),
        None => Ok(()),
    }
}
