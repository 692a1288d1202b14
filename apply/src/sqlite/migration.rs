//! Converts a target of format version 1, which held as text every decimal that was no INTEGER.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use redoferry_common::codec::frame;
use redoferry_common::config::Config;
use redoferry_common::environment::durable_write;
use redoferry_common::{Result, StreamName, TableId, TableName, TableSchema, Value, quoted};
use rusqlite::config::DbConfig;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::Value as Stored;
use rusqlite::{Connection, Row, Transaction, TransactionBehavior};

use super::file::{File, OWNER_ONLY, explain};
use super::number;
use super::schema::{self, all, sql_name};
use super::statements::{bind, owned_rows, owned_values};
use crate::table::Table;
use crate::target::FORMAT_VERSION;

/// What version 1 gave a new file under the usual umask.
const FORMER_MODE: u32 = 0o644;

/// What the streams that feed a table say of one of its columns.
#[derive(Default)]
struct Claims {
    is_decimal: bool,
    /// Streams for which it is of another type. Their rows stay as they are.
    others: Vec<Owner>,
}

/// A stream's share of a table.
#[derive(Clone)]
struct Owner {
    condition: String,
    values: Vec<Value>,
    is_routed: bool,
}

pub(super) fn is_due(sql: &Connection) -> Result<bool> {
    let query = sql.prepare_cached("SELECT 1 FROM REDOFERRY_CHECKPOINT WHERE FORMAT_VERSION < ?");
    query.and_then(|mut query| query.exists([FORMAT_VERSION])).map_err(explain)
}

/// Converts the tables of every stream, routed or not, and raises the version in the same commit.
pub(super) fn run(file: &File, config: &Config) -> Result<()> {
    let (sql, path) = (&file.connection, file.path.display());
    tracing::info!("converting {path} to format version {FORMAT_VERSION}, which rewrites its rows with decimals");
    make_private(&file.path);
    // No value changes, so users' triggers have nothing to react to, and their checks nothing to refuse.
    let set_users_rules = |are_on: bool| {
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, are_on)?;
        sql.pragma_update(None, "ignore_check_constraints", !are_on)
    };
    let outcome = set_users_rules(false).map_err(explain).and_then(|()| convert(file, config));
    let restored = set_users_rules(true).map_err(explain);
    outcome.and(restored).map_err(|error| error.within(format!("cannot convert {path}")))
}

fn convert(file: &File, config: &Config) -> Result<()> {
    let sql = &file.connection;
    let real_of = |call: &mut Context| {
        let text = call.get_raw(0).as_str().ok();
        Ok(Stored::from(text.and_then(number::from_text).as_ref().and_then(number::as_real)))
    };
    sql.create_scalar_function("redoferry_real", 1, FunctionFlags::SQLITE_UTF8, real_of).map_err(explain)?;
    let transaction = Transaction::new_unchecked(sql, TransactionBehavior::Immediate).map_err(explain)?;
    for (table, columns) in claims(sql, config)? {
        convert_table(sql, &table, &columns).map_err(|error| error.within(&table))?;
    }
    sql.execute("UPDATE REDOFERRY_CHECKPOINT SET FORMAT_VERSION = ?", [FORMAT_VERSION]).map_err(explain)?;
    durable_write(&file.path, || transaction.commit().map_err(explain))
}

/// By table and column, from the schemas that the target keeps for each stream.
fn claims(sql: &Connection, config: &Config) -> Result<BTreeMap<TableName, BTreeMap<String, Claims>>> {
    let query = "SELECT ORIGIN, POLICY, CONTENT FROM REDOFERRY_RECORDS JOIN REDOFERRY_CHECKPOINT USING (ORIGIN, POLICY)
                 WHERE KIND = 'TABLE' ORDER BY APPLIED_AT";
    let read = |row: &Row| Ok((StreamName { origin: row.get(0)?, policy: row.get(1)? }, row.get::<_, Vec<u8>>(2)?));
    let mut tables = BTreeMap::<TableName, BTreeMap<String, Claims>>::new();
    for (stream, sealed) in all(sql, query, [], read)? {
        let (schema, recorded): (TableSchema, TableName) = frame::decode_record(&sealed).map_err(|error| {
            error.within(format!("REDOFERRY_RECORDS, a TABLE of {stream}")).fix("restore the target from a backup")
        })?;
        let policy = config.route(&stream, &config.node).and(config.policy_named(&stream.policy));
        let table = policy.and_then(|policy| Table::new(TableId(0), &schema, policy, &[]).ok());
        let owner = Owner {
            condition: table.as_ref().map_or(Ok("1".to_owned()), owned_rows)?,
            values: table.iter().flat_map(owned_values).map(former_form).collect(),
            is_routed: table.is_some(),
        };
        let (target, schema) = match table {
            // A table that was renamed to follow its `target` is recorded anew only at its next change.
            Some(table) if schema::columns(sql, &recorded)?.is_empty() => (table.target, table.schema),
            Some(table) => (recorded, table.schema),
            None => (recorded, schema),
        };
        let columns = tables.entry(target).or_default();
        for column in schema.columns {
            let claims = columns.entry(column.name).or_default();
            if number::is_decimal(column.column_type.kind) {
                // A stream that has ended, such as an earlier replay, knows the column only as it once was.
                claims.others.retain(|other| other.is_routed);
                claims.is_decimal = true;
            } else {
                claims.others.push(owner.clone());
            }
        }
    }
    Ok(tables)
}

fn former_form(value: &Value) -> Value {
    number::as_real(value).map_or_else(|| value.clone(), |_| Value::text(value.to_string()))
}

/// One pass, which writes only the rows that change. A table or column that is gone has nothing to convert.
fn convert_table(sql: &Connection, table: &TableName, claims: &BTreeMap<String, Claims>) -> Result<()> {
    let (mut assignments, mut reals, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for column in schema::columns(sql, table)?.iter().filter(|column| column.keeps_any_value()) {
        let Some(Claims { is_decimal: true, others }) = claims.get(&column.name) else { continue };
        let name = quoted(&column.name);
        let spared: String = others.iter().map(|other| format!(" WHEN {} THEN NULL", other.condition)).collect();
        let real = format!("CASE WHEN typeof({name}) <> 'text' THEN NULL{spared} ELSE redoferry_real({name}) END");
        assignments.push(format!("{name} = coalesce({real}, {name})"));
        reals.push(format!(" WHEN {real} NOT NULL THEN 1"));
        values.extend(others.iter().flat_map(|other| &other.values));
    }
    if assignments.is_empty() {
        return Ok(());
    }
    let (name, assignments, reals) = (sql_name(table), assignments.join(", "), reals.concat());
    let mut update =
        sql.prepare(&format!("UPDATE OR ABORT {name} SET {assignments} WHERE CASE{reals} END")).map_err(explain)?;
    for (place, value) in values.iter().chain(&values).enumerate() {
        bind(&mut update, place, value, &mut String::new())?;
    }
    update.raw_execute().map(drop).map_err(explain)
}

/// Takes back the access that version 1 gave to every local user. Any other mode is somebody's choice.
fn make_private(path: &Path) {
    let Ok(path) = path.canonicalize() else { return };
    if !path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o777 == FORMER_MODE) {
        return;
    }
    // The file itself comes last, so that a crash in between leaves this to be done again.
    let restrict = |suffix: &str| {
        let mut name = path.clone().into_os_string();
        name.push(suffix);
        fs::set_permissions(name, Permissions::from_mode(OWNER_ONLY))
    };
    let shown = path.display();
    match ["-wal", "-shm", ""].into_iter().try_for_each(restrict) {
        Ok(()) => {
            tracing::warn!(
                "only its owner can read {shown} from now on; docs/guides/sqlite-target.md says how to let a group in"
            )
        }
        Err(cause) => tracing::warn!("every local user can read {shown}: {cause}; as its owner, run `chmod 600` on it"),
    }
}
