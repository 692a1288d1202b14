//! Writes the feedback table at a source.

use redoferry_capture::source::{FEEDBACK_COLUMNS, FeedbackRow};
use redoferry_common::{Class, ColumnType, Result, TableName, Value};

use crate::row::Bind;
use crate::session::Session;
use crate::values::Sql;

/// Replaces these rows in one commit, and creates the table first if it is missing.
pub fn write_feedback(session: &mut dyn Session, table: &TableName, rows: &[FeedbackRow]) -> Result<()> {
    let written = match replace(session, table, rows) {
        Err(error) if error.ora() == Some(942) => {
            session.execute(&create_feedback_table(table), &[]).and_then(|_| replace(session, table, rows))
        }
        written => written,
    };
    let Err(error) = written else { return Ok(()) };
    if let Err(error) = session.rollback() {
        tracing::debug!("cannot roll back the write to {table}: {error}");
    }
    Err(match error.ora() {
        Some(54) => error.replace_fix("end the transaction that has locked its rows"),
        _ if error.class() == Class::Transient => error,
        _ => {
            error.replace_fix("run the script from `redoferry check --sql`, which creates it and grants what is needed")
        }
    })
}

pub fn create_feedback_table(table: &TableName) -> String {
    let columns = FEEDBACK_COLUMNS.map(|(name, column_type)| format!("{name} {column_type}")).join(", ");
    format!("CREATE TABLE {} ({columns}, PRIMARY KEY (POLICY_NAME, DESTINATION))", table.quoted())
}

fn replace(session: &mut dyn Session, table: &TableName, rows: &[FeedbackRow]) -> Result<()> {
    let (table, names) = (table.quoted(), FEEDBACK_COLUMNS.map(|(name, _)| name).join(", "));
    for row in rows {
        let key = [&row[0], &row[1]].map(|text| Bind::Text(text.clone()));
        let old = format!("{table} WHERE POLICY_NAME = :1 AND DESTINATION = :2");
        // NOWAIT keeps another session's lock from halting capture.
        session.rows(&format!("SELECT 1 FROM {old} FOR UPDATE NOWAIT"), &key)?;
        session.execute(&format!("DELETE FROM {old}"), &key)?;
        let mut insert = Sql::new(format!("INSERT INTO {table} ({names}) VALUES ("));
        for (index, ((_, column_type), text)) in FEEDBACK_COLUMNS.iter().zip(row).enumerate() {
            let value = text.as_deref().map_or(Value::Null, Value::text);
            insert.push(if index == 0 { "" } else { ", " }).value(ColumnType::parse(column_type), &value);
        }
        insert.push(")");
        session.execute(&insert.text, &insert.binds)?;
    }
    session.commit()
}
