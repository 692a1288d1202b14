//! Trouble that a role reports for `redoferry status` to show.

use redoferry_common::{Error, Result, unix_seconds};
use rusqlite::params;

use crate::file::{FULL_DISK_FIX, all, one, run};
use crate::{QueueFile, Role, unwritable};

pub(crate) const SCHEMA: &str = "
    CREATE TABLE conditions (
        role TEXT NOT NULL, subject TEXT NOT NULL, is_error INTEGER NOT NULL, message TEXT NOT NULL, fix TEXT,
        since INTEGER NOT NULL, PRIMARY KEY (role, subject));";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// Worth knowing, while data still flows.
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub role: String,
    /// What it is about, such as a peer or a table. A role has one condition for each subject.
    pub subject: String,
    pub severity: Severity,
    pub message: String,
    pub fix: Option<String>,
    pub since_unix_seconds: i64,
}

impl Condition {
    pub fn to_error(&self) -> Error {
        self.fix.iter().fold(Error::failed(&self.message), Error::fix)
    }
}

impl QueueFile {
    /// Records trouble, and says whether it is news, so that the caller logs it once.
    pub fn raise(&self, role: Role, subject: &str, severity: Severity, error: &Error) -> Result<bool> {
        if self.condition_message(role, subject)?.as_deref() == Some(error.message()) {
            return Ok(false);
        }
        let is_error = severity == Severity::Error;
        self.write(|sql| {
            run(
                sql,
                "INSERT INTO conditions VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
                 SET is_error = excluded.is_error, message = excluded.message, fix = excluded.fix",
                params![role.to_string(), subject, is_error, error.message(), error.next_step(), unix_seconds()],
            )
        })?;
        Ok(true)
    }

    /// Says whether there was anything to clear. Costs no write if there wasn't.
    pub fn clear(&self, role: Role, subject: &str) -> Result<bool> {
        if self.condition_message(role, subject)?.is_none() {
            return Ok(false);
        }
        let params = params![role.to_string(), subject];
        self.write(|sql| run(sql, "DELETE FROM conditions WHERE role = ? AND subject = ?", params))?;
        Ok(true)
    }

    pub fn clear_all(&self, role: Role) -> Result<()> {
        self.write(|sql| run(sql, "DELETE FROM conditions WHERE role = ?", [role.to_string()]).map(drop))
    }

    fn condition_message(&self, role: Role, subject: &str) -> Result<Option<String>> {
        let query = "SELECT message FROM conditions WHERE role = ? AND subject = ?";
        self.read(|sql| one(sql, query, params![role.to_string(), subject], |row| Ok(row.get(0)?)))
    }

    /// What the roles have raised, and a disk that keeps them from raising anything.
    pub fn conditions(&self) -> Result<Vec<Condition>> {
        let unwritable = unwritable::since(&self.path).map(|since| Condition {
            role: "disk".to_owned(),
            subject: "unwritable".to_owned(),
            severity: Severity::Error,
            message: format!("{} can't be written: its disk is full or faulty", self.path.display()),
            fix: Some(FULL_DISK_FIX.to_owned()),
            since_unix_seconds: unix_seconds() - since.elapsed().unwrap_or_default().as_secs() as i64,
        });
        Ok(unwritable.into_iter().chain(self.raised_conditions()?).collect())
    }

    fn raised_conditions(&self) -> Result<Vec<Condition>> {
        self.read(|sql| {
            all(sql, "SELECT role, subject, is_error, message, fix, since FROM conditions ORDER BY 1, 2", [], |row| {
                Ok(Condition {
                    role: row.get(0)?,
                    subject: row.get(1)?,
                    severity: if row.get(2)? { Severity::Error } else { Severity::Warning },
                    message: row.get(3)?,
                    fix: row.get(4)?,
                    since_unix_seconds: row.get(5)?,
                })
            })
        })
    }
}
