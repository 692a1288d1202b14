//! The three control tables. Their schema is `redoferry`, except in a self-test.

use std::time::Duration;

use redoferry_apply::target::{
    Checkpoint, FORMAT_VERSION, LOG_COLUMNS, LogField, LogLine, RecordKind, check_format_version,
};
use redoferry_common::{DataType, LogPosition, Result, RowHasher, StreamName, StreamPosition, Value};

use super::dml::listed;
use crate::errors::malformed;
use crate::session::{Session, literal};

fn definitions(schema: &str) -> String {
    format!(
        "
    CREATE TABLE IF NOT EXISTS {schema}.redoferry_records (
        origin text, policy text, kind text, id numeric(20), content bytea NOT NULL,
        PRIMARY KEY (origin, policy, kind, id));
    CREATE TABLE IF NOT EXISTS {schema}.redoferry_log (
        logged_at timestamptz NOT NULL DEFAULT clock_timestamp(), origin text NOT NULL, policy text NOT NULL,
        event text NOT NULL, first_entry numeric(20), last_entry numeric(20), transactions numeric(20),
        changes numeric(20), xid text, scn numeric(20), table_name text, row_key text, ora_code integer, message text,
        sqlstate text GENERATED ALWAYS AS (substring(message FROM 'SQLSTATE ([0-9A-Z]{{5}})')) STORED);
    CREATE INDEX IF NOT EXISTS redoferry_log_age ON {schema}.redoferry_log (origin, policy, logged_at);
    -- A publication of all tables would refuse to prune a table that has no key.
    ALTER TABLE {schema}.redoferry_log REPLICA IDENTITY FULL;
    CREATE TABLE IF NOT EXISTS {schema}.redoferry_checkpoint (
        origin text, policy text, stream_id numeric(20) NOT NULL, run_id numeric(20) NOT NULL,
        entry numeric(20) NOT NULL, scn numeric(20) NOT NULL, applied_at timestamptz NOT NULL,
        format_version integer NOT NULL, PRIMARY KEY (origin, policy))"
    )
}

/// Creates the tables if they are missing, and refuses those of a newer release.
pub(super) fn prepare(session: &mut Session, schema: &str) -> Result<()> {
    let checkpoint = format!("{schema}.redoferry_checkpoint");
    if !session.is_true(&format!("SELECT to_regclass({}) IS NOT NULL", literal(&checkpoint)))? {
        // Several streams may connect at once. The test of the schema spares a privilege that is not needed otherwise.
        let lacks_schema = session.is_true(&format!(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtext('redoferry'));
             SELECT NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = (parse_ident({}))[1]::name)",
            literal(schema)
        ))?;
        let first = if lacks_schema { format!("CREATE SCHEMA {schema};") } else { String::new() };
        session.run(&format!("{first} {}; COMMIT", definitions(schema)))?;
    }
    check_format_version(session.value(&format!("SELECT max(format_version) FROM {checkpoint}"))?.parse().ok())
}

/// One stream's rows of the control tables.
pub(super) struct StreamRows {
    /// Its origin and policy, as SQL.
    names: String,
    lock: i64,
    /// As SQL.
    schema: String,
}

impl StreamRows {
    pub(super) fn of(StreamName { origin, policy }: &StreamName, schema: String) -> Self {
        let lock = RowHasher::of(&[Value::text(origin), Value::text(policy)]).cast_signed();
        Self { names: format!("{}, {}", literal(origin), literal(policy)), lock, schema }
    }

    /// Locks the checkpoint until the transaction ends, and reads it. An advisory lock needs no row and no write.
    pub(super) fn checkpoint(&self, session: &mut Session, first: &str) -> Result<Checkpoint> {
        let Self { names, lock, schema } = self;
        let mut rows = session.rows(&format!(
            "{first}; DO $$ BEGIN PERFORM pg_advisory_xact_lock({lock}); END $$;
             SELECT stream_id, run_id, entry, scn, format_version FROM {schema}.redoferry_checkpoint
             WHERE (origin, policy) = ({names})"
        ))?;
        let Some(row) = rows.pop() else { return Ok(Checkpoint::default()) };
        let numbers = Vec::from_iter(row.iter().flatten().filter_map(|number| number.parse().ok()));
        let [identity, run, entry, scn, version] = numbers[..] else { return Err(malformed()) };
        check_format_version(Some(version))?;
        Ok(Checkpoint { position: StreamPosition { identity, run, entry }, log_position: LogPosition(scn) })
    }

    pub(super) fn saving(&self, Checkpoint { position, log_position }: Checkpoint) -> String {
        let schema = &self.schema;
        let StreamPosition { identity, run, entry } = position;
        let values = format!("{identity}, {run}, {entry}, {}, clock_timestamp(), {FORMAT_VERSION}", log_position.0);
        format!(
            "INSERT INTO {schema}.redoferry_checkpoint VALUES ({}, {values}) ON CONFLICT (origin, policy)
             DO UPDATE SET (stream_id, run_id, entry, scn, applied_at, format_version) = ({values})",
            self.names
        )
    }

    pub(super) fn records(
        &self,
        session: &mut Session,
        kind: RecordKind,
        id: Option<u64>,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let schema = &self.schema;
        let (names, kind, only) = (&self.names, kind.name(), id.map(|id| format!("AND id = {id}")).unwrap_or_default());
        let query = format!(
            "SELECT id, encode(content, 'hex') FROM {schema}.redoferry_records
             WHERE (origin, policy, kind) = ({names}, '{kind}') {only} ORDER BY id"
        );
        let mut records = Vec::new();
        session.each_row(&query, &mut |row| {
            let [Some(id), Some(content)] = row else { return Err(malformed()) };
            let (Ok(id), Some(Value::Bytes(content))) = (id.parse(), Value::parse(DataType::Raw, content)) else {
                return Err(malformed());
            };
            records.push((id, content.into()));
            Ok(())
        })?;
        Ok(records)
    }

    pub(super) fn saving_record(&self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> String {
        let schema = &self.schema;
        let key = format!("{}, '{}', {id}", self.names, kind.name());
        match record.map(|content| Value::Bytes(content.into())) {
            Some(content) => format!(
                "INSERT INTO {schema}.redoferry_records VALUES ({key}, '\\x{content}')
                 ON CONFLICT (origin, policy, kind, id) DO UPDATE SET content = excluded.content"
            ),
            None => format!("DELETE FROM {schema}.redoferry_records WHERE (origin, policy, kind, id) = ({key})"),
        }
    }

    pub(super) fn logging(&self, lines: &[LogLine]) -> String {
        let schema = &self.schema;
        let field = |field| match field {
            LogField::Number(Some(number)) => number.to_string(),
            LogField::Text(Some(text)) => literal(&text),
            LogField::Number(None) | LogField::Text(None) => "NULL".to_owned(),
        };
        let rows = listed(lines.iter().map(|line| format!("({}, {})", self.names, listed(line.fields().map(field)))));
        format!("INSERT INTO {schema}.redoferry_log (origin, policy, {}) VALUES {rows}", listed(LOG_COLUMNS))
    }

    pub(super) fn pruning(&self, older_than: Duration) -> String {
        let schema = &self.schema;
        // The server's times end 4713 BC.
        let (names, seconds) = (&self.names, older_than.as_secs().min(1 << 36));
        format!(
            "DELETE FROM {schema}.redoferry_log
             WHERE (origin, policy) = ({names}) AND logged_at < now() - make_interval(secs => {seconds})"
        )
    }
}
