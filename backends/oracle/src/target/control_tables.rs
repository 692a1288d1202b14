//! The control tables in the login's schema. Their names and types are valid on Oracle 10.2.

use std::time::Duration;

use redoferry_apply::migration;
use redoferry_apply::target::{
    Checkpoint, FORMAT_VERSION, LOG_COLUMNS, LogField, LogLine, RecordKind, check_format_version, checkpoint_moved,
};
use redoferry_common::{Column, ColumnType, Error, LogPosition, Result, StreamName, StreamPosition, Value};

use crate::values::{self, Sql};
use crate::{Bind, Field, Flow, Select, Session};

pub(super) const NO_SUCH_TABLE: u32 = 942;
const NAME_IN_USE: u32 = 955;
const LOG_ROWS_AT_ONCE: usize = 1000;
const CENTURY: Duration = Duration::from_secs(36_525 * 86_400);
const NOW: &str = "SYS_EXTRACT_UTC(SYSTIMESTAMP)";

pub(super) const TABLES: [(&str, &str); 3] = [
    (
        "REDOFERRY_CHECKPOINT",
        "STREAM_ID NUMBER(20) NOT NULL, RUN_ID NUMBER(20) NOT NULL, ENTRY NUMBER(20) NOT NULL, \
         SCN NUMBER(20) NOT NULL, APPLIED_AT TIMESTAMP, FORMAT_VERSION NUMBER(5) DEFAULT 1 NOT NULL, \
         PRIMARY KEY (ORIGIN, POLICY)",
    ),
    (
        "REDOFERRY_RECORDS",
        "KIND VARCHAR2(30) NOT NULL, ID NUMBER(20) NOT NULL, CONTENT BLOB, PRIMARY KEY (ORIGIN, POLICY, KIND, ID)",
    ),
    (
        "REDOFERRY_LOG",
        "LOGGED_AT TIMESTAMP NOT NULL, EVENT VARCHAR2(30) NOT NULL, FIRST_ENTRY NUMBER(20), LAST_ENTRY NUMBER(20), \
         TRANSACTIONS NUMBER(20), CHANGES NUMBER(20), XID VARCHAR2(30), SCN NUMBER(20), TABLE_NAME VARCHAR2(4000), \
         ROW_KEY VARCHAR2(4000), ORA_CODE NUMBER(10), MESSAGE VARCHAR2(4000)",
    ),
];

/// Creates the tables that are missing, unless the target is of a newer format.
pub(super) fn create(session: &mut dyn Session) -> Result<()> {
    match session.one_row("SELECT TO_CHAR(MAX(FORMAT_VERSION)) FROM REDOFERRY_CHECKPOINT", &[]) {
        Err(error) if error.ora() == Some(NO_SUCH_TABLE) => {}
        row => check_format_version(row.map_err(|error| error.within("REDOFERRY_CHECKPOINT"))?.optional(0))?,
    }
    TABLES.into_iter().try_for_each(|(name, columns)| create_if_missing(session, name, columns))
}

/// One stream's rows in the control tables.
pub(super) struct OracleControlTables<'a> {
    pub session: &'a mut dyn Session,
    pub stream: &'a StreamName,
}

impl OracleControlTables<'_> {
    fn push_stream_condition<'a>(&self, sql: &'a mut Sql) -> &'a mut Sql {
        sql.push(" WHERE ORIGIN = ").bind(self.stream.origin.as_str());
        sql.push(" AND POLICY = ").bind(self.stream.policy.as_str())
    }

    fn stream_binds(&self) -> [Bind; 2] {
        [self.stream.origin.as_str().into(), self.stream.policy.as_str().into()]
    }

    /// The lock waits for a session that we lost while it was committing.
    ///
    /// A stream of version 1 is migrated. Other streams keep their version until apply serves them.
    pub(super) fn checkpoint(&mut self) -> Result<Checkpoint> {
        let mut query = Sql::new(
            "SELECT TO_CHAR(STREAM_ID), TO_CHAR(RUN_ID), TO_CHAR(ENTRY), TO_CHAR(SCN), TO_CHAR(FORMAT_VERSION) \
             FROM REDOFERRY_CHECKPOINT",
        );
        self.push_stream_condition(&mut query).push(" FOR UPDATE");
        let Some(row) = self.session.rows(&query.text, &query.binds)?.pop() else {
            let insert = format!(
                "INSERT INTO REDOFERRY_CHECKPOINT (ORIGIN, POLICY, STREAM_ID, RUN_ID, ENTRY, SCN, FORMAT_VERSION) \
                 VALUES (:1, :2, 0, 0, 0, 0, {FORMAT_VERSION})"
            );
            self.session
                .execute(&insert, &self.stream_binds())
                .map_err(|error| error.within("REDOFERRY_CHECKPOINT"))?;
            return self.session.commit().map(|()| Checkpoint::default());
        };
        if row.number::<u32>(4)? < FORMAT_VERSION {
            let mut update = Sql::new(format!("UPDATE REDOFERRY_CHECKPOINT SET FORMAT_VERSION = {FORMAT_VERSION}"));
            self.push_stream_condition(&mut update);
            change_one_row(self.session, &update)?;
            for kind in migration::UPGRADED_KINDS {
                for (id, record) in self.records(kind, None)? {
                    self.save_record(kind, id, Some(&migration::upgrade_record(kind, id, &record)?))?;
                }
            }
            self.session.commit()?;
        } else {
            self.session.rollback()?;
        }
        let position = StreamPosition { identity: row.number(0)?, run: row.number(1)?, entry: row.number(2)? };
        Ok(Checkpoint { position, log_position: LogPosition(row.number(3)?) })
    }

    /// Compares and locks the row. As the first change of the transaction, this marks it in redo as apply's.
    pub(super) fn lock_checkpoint(&mut self, from: StreamPosition) -> Result<()> {
        let mut update = Sql::new(format!("UPDATE REDOFERRY_CHECKPOINT SET APPLIED_AT = {NOW}"));
        self.push_stream_condition(&mut update).push(" AND STREAM_ID = ").bind(from.identity);
        update.push(" AND RUN_ID = ").bind(from.run).push(" AND ENTRY = ").bind(from.entry);
        update.push(&format!(" AND FORMAT_VERSION = {FORMAT_VERSION}"));
        change_one_row(self.session, &update)
    }

    pub(super) fn write_checkpoint(&mut self, Checkpoint { position, log_position }: Checkpoint) -> Result<()> {
        let mut update = Sql::new("UPDATE REDOFERRY_CHECKPOINT SET STREAM_ID = ");
        update.bind(position.identity).push(", RUN_ID = ").bind(position.run);
        update.push(", ENTRY = ").bind(position.entry).push(", SCN = ").bind(log_position);
        self.push_stream_condition(&mut update);
        change_one_row(self.session, &update)
    }

    fn for_records(&self, mut sql: Sql, kind: RecordKind, id: Option<u64>) -> Sql {
        self.push_stream_condition(&mut sql).push(" AND KIND = ").bind(kind.name());
        if let Some(id) = id {
            sql.push(" AND ID = ").bind(id);
        }
        sql
    }

    pub(super) fn records(&mut self, kind: RecordKind, id: Option<u64>) -> Result<Vec<(u64, Vec<u8>)>> {
        let [number, column] = [("ID", "NUMBER"), ("CONTENT", "BLOB")].map(|(name, declared)| Column {
            id: 0,
            name: name.to_owned(),
            column_type: ColumnType::parse(declared),
            nullable: true,
        });
        let mut select = Select::new([&number, &column], "REDOFERRY_RECORDS", None);
        select.clauses = self.for_records(select.clauses, kind, id);
        select.clauses.push(" ORDER BY ID");
        let mut records = Vec::new();
        self.session.select(&select, &mut |mut row| {
            let content = values::read(&column, row.0.pop().unwrap_or(Field::Null))?;
            records.push((row.number(0)?, content.content().unwrap_or_default().to_vec()));
            Ok(Flow::Continue)
        })?;
        Ok(records)
    }

    pub(super) fn save_record(&mut self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> Result<()> {
        let delete = self.for_records(Sql::new("DELETE FROM REDOFERRY_RECORDS"), kind, Some(id));
        self.session.execute(&delete.text, &delete.binds)?;
        let Some(record) = record else { return Ok(()) };
        let mut insert = Sql::new("INSERT INTO REDOFERRY_RECORDS (ORIGIN, POLICY, KIND, ID, CONTENT) VALUES (");
        for bind in self.stream_binds().into_iter().chain([kind.name().into(), id.into()]) {
            insert.bind(bind).push(", ");
        }
        insert.value(ColumnType::parse("BLOB"), &Value::Bytes(record.into())).push(")");
        self.session.execute(&insert.text, &insert.binds).map(drop)
    }

    pub(super) fn prune_log(&mut self, older_than: Duration) -> Result<()> {
        let mut delete = Sql::new("DELETE FROM REDOFERRY_LOG");
        self.push_stream_condition(&mut delete).push(&format!(" AND LOGGED_AT < {NOW} - NUMTODSINTERVAL("));
        delete.bind(older_than.min(CENTURY).as_secs()).push(", 'SECOND')");
        self.session.execute(&delete.text, &delete.binds)?;
        self.session.commit()
    }

    pub(super) fn log(&mut self, lines: &[LogLine]) -> Result<()> {
        let marks: String = (3..).zip(LOG_COLUMNS).map(|(number, _)| format!(", :{number}")).collect();
        let columns = LOG_COLUMNS.join(", ");
        let insert =
            format!("INSERT INTO REDOFERRY_LOG (LOGGED_AT, ORIGIN, POLICY, {columns}) VALUES ({NOW}, :1, :2{marks})");
        let stream = self.stream_binds();
        let binds = |line: &LogLine| {
            // Numbers go as text too, since only that has a NULL of the same type.
            let fields = line.fields().map(|field| match field {
                LogField::Number(number) => Bind::Text(number.map(|number| number.to_string())),
                LogField::Text(text) => Bind::Text(text),
            });
            stream.iter().cloned().chain(fields).collect()
        };
        for lines in lines.chunks(LOG_ROWS_AT_ONCE) {
            let written = self.session.execute_many(&insert, &lines.iter().map(binds).collect::<Vec<_>>());
            written.map_err(|error| error.within("cannot write REDOFERRY_LOG"))?;
        }
        Ok(())
    }
}

fn change_one_row(session: &mut dyn Session, update: &Sql) -> Result<()> {
    match session.execute(&update.text, &update.binds).map_err(|error| error.within("REDOFERRY_CHECKPOINT"))? {
        1 => Ok(()),
        _ => Err(checkpoint_moved()),
    }
}

/// Looks first, so that a login for which a DBA made the tables needs no right to create any.
fn create_if_missing(session: &mut dyn Session, name: &str, columns: &str) -> Result<()> {
    match session.rows(&format!("SELECT ORIGIN FROM {name} WHERE 1 = 0"), &[]) {
        Err(error) if error.ora() == Some(NO_SUCH_TABLE) => {}
        other => return other.map(drop).map_err(|error| error.within(name)),
    }
    let create =
        format!("CREATE TABLE {name} (ORIGIN VARCHAR2(128) NOT NULL, POLICY VARCHAR2(200) NOT NULL, {columns})");
    match session.execute(&create, &[]) {
        // Another stream was quicker.
        Err(error) if error.ora() == Some(NAME_IN_USE) => Ok(()),
        Err(error) if error.ora().is_some() => {
            let explained = Error::new(error.kind(), format!("cannot create {name}: {}", error.message()));
            let fix = format!("grant this user CREATE TABLE and a quota, or run in its schema: {create};");
            Err(explained.with_ora(error.ora().unwrap_or_default()).fix(fix))
        }
        other => other.map(drop),
    }
}
