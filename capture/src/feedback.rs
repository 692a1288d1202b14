//! The feedback table: each destination's progress and failure, where the source's own applications can see them.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Class, ColumnType, Error, Instant, Result, TableName, Value};
use redoferry_oracle::values::Sql;
use redoferry_oracle::{Bind, Session};
use redoferry_queue::{Delivery, OutStream, Outbox, Role, Severity};

use crate::tables::rules_for;

const SUBJECT: &str = "feedback table";
const WRITE_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// Fits 4000 bytes in any character set.
const TEXT_CHARACTERS_MAX: usize = 1000;

/// The first two are the key.
const COLUMNS: [(&str, &str); 12] = [
    ("POLICY_NAME", "VARCHAR2(128)"),
    ("DESTINATION", "VARCHAR2(128)"),
    ("APPLIED_ENTRY", "NUMBER"),
    ("APPLIED_SCN", "NUMBER"),
    ("HEARD_AT", "DATE"),
    ("PARKED_COUNT", "NUMBER"),
    ("FAILED_ENTRY", "NUMBER"),
    ("FAILED_SCN", "NUMBER"),
    ("FAILED_TABLE", "VARCHAR2(4000)"),
    ("FAILED_KEY", "VARCHAR2(4000)"),
    ("ORA_CODE", "NUMBER"),
    ("MESSAGE", "VARCHAR2(4000)"),
];

type Line = [Option<String>; COLUMNS.len()];

/// Each write would be captured, confirmed, and so cause the next.
pub(crate) fn check_uncaptured(config: &Config) -> Result<()> {
    let Some(table) = &config.capture.feedback_table else { return Ok(()) };
    let Some(rule) = rules_for(config, table).next() else { return Ok(()) };
    Err(Error::usage(format!("this rule would capture the feedback table {table}"))
        .within(&rule.place)
        .fix(format!("set `feedback_table` to \"{}.REDOFERRY_FEEDBACK\", which no wildcard takes in", table.owner)))
}

#[derive(Default)]
pub(crate) struct Feedback {
    /// By policy and destination.
    written: BTreeMap<(String, String), Line>,
    next_write: Option<Instant>,
}

impl Feedback {
    /// Writes the rows that have changed. Trouble with the table is only a warning.
    pub(crate) fn update(&mut self, config: &Config, outbox: &Outbox, session: &mut dyn Session) -> Result<()> {
        let Some(table) = &config.capture.feedback_table else { return Ok(()) };
        if self.next_write.is_some_and(|at| Instant::now() < at) {
            return Ok(());
        }
        let mut changed = BTreeMap::new();
        for route in config.routes_out() {
            let Some(stream) = outbox.stream(&route.stream.policy)? else { continue };
            let line = line(&stream, &outbox.delivery(stream.id, &route.to)?);
            let key = (stream.policy, route.to.clone());
            changed.extend((self.written.get(&key) != Some(&line)).then_some((key, line)));
        }
        if changed.is_empty() {
            return Ok(());
        }
        let written = match write(session, table, &changed) {
            Err(error) if error.ora() == Some(942) => {
                create(session, table).and_then(|()| write(session, table, &changed))
            }
            written => written,
        };
        self.next_write = Some(Instant::now() + if written.is_ok() { WRITE_PAUSE } else { RETRY_PAUSE });
        let Err(error) = written else {
            self.written.extend(changed);
            return outbox.clear(Role::Capture, SUBJECT).map(drop);
        };
        if let Err(error) = session.rollback() {
            tracing::debug!("cannot roll back the write to {table}: {error}");
        }
        let fix = match error.ora() {
            Some(54) => "end the transaction that has locked its rows",
            _ if error.class() == Class::Transient => error.next_step().unwrap_or("it is tried again by itself"),
            _ => {
                "let this user create it, or create it as in docs/reference/control-tables.md and grant SELECT, \
                 INSERT and DELETE"
            }
        };
        let warning = Error::failed(format!("cannot write the feedback table {table}: {}", error.message())).fix(fix);
        if outbox.raise(Role::Capture, SUBJECT, Severity::Warning, &warning)?.is_changed() {
            tracing::warn!("{warning}");
        }
        Ok(())
    }
}

fn line(stream: &OutStream, delivery: &Delivery) -> Line {
    let report = &delivery.receipt.report;
    let failure = report.failure.as_ref().or(report.parked.first());
    let heard_at = delivery.heard_at_unix_seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    let obstacle = delivery.obstacle(stream).map(|obstacle| obstacle.message().to_owned());
    let cut = |text: &String| text.chars().take(TEXT_CHARACTERS_MAX).collect();
    [
        Some(stream.policy.clone()),
        Some(delivery.destination.clone()),
        Some(delivery.applied().to_string()),
        Some(report.applied_through.to_string()),
        heard_at.map(|at| at.strftime("%Y-%m-%d %H:%M:%S").to_string()),
        Some(report.parked_count.to_string()),
        failure.filter(|it| it.entry > 0).map(|it| it.entry.to_string()),
        failure.and_then(|it| it.commit).map(|commit| commit.position.to_string()),
        failure.and_then(|it| it.table.as_ref()).map(cut),
        failure.and_then(|it| it.key.as_ref()).map(cut),
        failure.and_then(|it| it.ora).map(|code| code.to_string()),
        obstacle.as_ref().or(failure.map(|it| &it.message)).map(cut),
    ]
}

fn create(session: &mut dyn Session, table: &TableName) -> Result<()> {
    let columns = COLUMNS.map(|(name, column_type)| format!("{name} {column_type}")).join(", ");
    session.execute(
        &format!("CREATE TABLE {} ({columns}, PRIMARY KEY (POLICY_NAME, DESTINATION))", table.quoted()),
        &[],
    )?;
    Ok(())
}

fn write(session: &mut dyn Session, table: &TableName, lines: &BTreeMap<(String, String), Line>) -> Result<()> {
    let (table, names) = (table.quoted(), COLUMNS.map(|(name, _)| name).join(", "));
    for ((policy, destination), line) in lines {
        let key: [Bind; 2] = [policy.as_str().into(), destination.as_str().into()];
        let row = format!("{table} WHERE POLICY_NAME = :1 AND DESTINATION = :2");
        // Waiting for somebody's lock would halt capture.
        session.rows(&format!("SELECT 1 FROM {row} FOR UPDATE NOWAIT"), &key)?;
        session.execute(&format!("DELETE FROM {row}"), &key)?;
        let mut insert = Sql::new(format!("INSERT INTO {table} ({names}) VALUES ("));
        for (index, ((_, column_type), text)) in COLUMNS.iter().zip(line).enumerate() {
            let value = text.as_deref().map_or(Value::Null, Value::text);
            insert.push(if index == 0 { "" } else { ", " }).value(ColumnType::parse(column_type), &value);
        }
        insert.push(")");
        session.execute(&insert.text, &insert.binds)?;
    }
    session.commit()
}
