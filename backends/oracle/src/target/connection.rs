//! Logging in to an Oracle target, and one stream's session there.

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use redoferry_apply::target::{
    Checkpoint, Connector, ControlTables, LogLine, PreviousTable, RecordKind, Reference, RowChanges, RowError, RowSet,
    RowSets, ScanMode, SchemaChanges, Support, Table, Transactions, Work,
};
use redoferry_common::config::{Config, DdlMode, OracleLogin};
use redoferry_common::{
    Cell, Change, Error, Key, KeyRange, Result, Shutdown, StreamName, StreamPosition, TableId, TableName, Value,
    printable,
};

use super::array_dml::{self, ArrayDml};
use super::control_tables::{self, OracleControlTables};
use super::dml::TableDml;
use super::schema::{self, Layout, Mismatch};
use super::value_checks::CharsetCheck;
use super::{multi_row_update, refusals, unlogged};
use crate::{Bind, Session};

pub struct OracleConnector {
    login: OracleLogin,
}

impl OracleConnector {
    pub fn new(login: OracleLogin) -> Self {
        Self { login }
    }
}

impl Connector for OracleConnector {
    fn connect(&self, _: &Config, stream: &StreamName, _: &Shutdown, work: Work) -> Result<()> {
        work(&mut OracleTarget::new(crate::connect_to_tables(&self.login)?, stream)?)
    }
}

struct OracleTarget<'s> {
    session: Box<dyn Session>,
    stream: &'s StreamName,
    charset_check: CharsetCheck,
    layouts: HashMap<TableId, Layout>,
    array_dml: ArrayDml,
    /// Whether the open transaction has deferred its constraints.
    is_deferred: bool,
    /// Oracle commits with each DDL statement, so DDL waits here until the transaction is rolled back.
    pending_ddl: Vec<String>,
    /// DDL that was just run is not run again, since it did not help.
    last_ddl: Vec<String>,
}

impl<'s> OracleTarget<'s> {
    fn new(mut session: Box<dyn Session>, stream: &'s StreamName) -> Result<Self> {
        control_tables::create(session.as_mut())?;
        let charset_check = CharsetCheck::read(session.as_mut())?;
        let (layouts, array_dml, is_deferred, pending_ddl, last_ddl) = Default::default();
        Ok(Self { session, stream, charset_check, layouts, array_dml, is_deferred, pending_ddl, last_ddl })
    }

    fn control_tables(&mut self) -> OracleControlTables<'_> {
        OracleControlTables { session: self.session.as_mut(), stream: self.stream }
    }

    /// Applies the enqueued changes first, so that the next statement sees them.
    fn dml<'a>(&'a mut self, table: &'a Table) -> Result<TableDml<'a>> {
        self.array_dml.flush(self.session.as_mut())?;
        self.dml_without_flush(table)
    }

    fn dml_without_flush<'a>(&'a mut self, table: &'a Table) -> Result<TableDml<'a>> {
        let session = self.session.as_mut();
        let layout = match self.layouts.entry(table.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(schema::known_layout(session, table)?),
        };
        // The source's transaction may have deferred its constraints, and redo doesn't say.
        if layout.constraints.has_deferrable && !std::mem::replace(&mut self.is_deferred, true) {
            session.execute("SET CONSTRAINTS ALL DEFERRED", &[])?;
        }
        Ok(TableDml { session, table, layout, charset_check: &mut self.charset_check })
    }

    fn keep_pending_ddl(&mut self, Mismatch { error, allowed_ddl }: Mismatch) -> Error {
        self.pending_ddl = allowed_ddl;
        error
    }
}

impl Transactions for OracleTarget<'_> {
    fn login_warning(&mut self) -> Result<Option<Error>> {
        crate::password_warning(self.session.as_mut())
    }

    fn begin(&mut self, from: StreamPosition) -> Result<()> {
        (self.is_deferred, self.pending_ddl) = Default::default();
        self.control_tables().lock_checkpoint(from)
    }

    fn commit(&mut self, reached: Checkpoint) -> Result<()> {
        self.array_dml.flush(self.session.as_mut())?;
        self.control_tables().write_checkpoint(reached)?;
        self.last_ddl.clear();
        self.session.commit().map_err(|error| refusals::explain(error, self.layouts.values().map(|it| &it.constraints)))
    }

    fn rollback(&mut self) -> Result<()> {
        self.array_dml = ArrayDml::default();
        self.session.rollback()
    }
}

impl ControlTables for OracleTarget<'_> {
    fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.control_tables().checkpoint()
    }

    fn records(&mut self, kind: RecordKind, id: Option<u64>) -> Result<Vec<(u64, Vec<u8>)>> {
        self.control_tables().records(kind, id)
    }

    fn save_record(&mut self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> Result<()> {
        self.control_tables().save_record(kind, id, record)
    }

    fn log(&mut self, lines: &[LogLine]) -> Result<()> {
        self.control_tables().log(lines)
    }

    fn prune_log(&mut self, older_than: Duration) -> Result<()> {
        self.control_tables().prune_log(older_than)
    }
}

impl SchemaChanges for OracleTarget<'_> {
    fn has_table(&mut self, name: &TableName) -> Result<bool> {
        schema::exists(self.session.as_mut(), name)
    }

    fn ensure_table(&mut self, previous: Option<&PreviousTable>, table: &Table) -> Result<()> {
        self.array_dml.flush(self.session.as_mut())?;
        let layout = schema::layout(self.session.as_mut(), previous, table).map_err(|it| self.keep_pending_ddl(it))?;
        self.layouts.insert(table.id, layout);
        previous.map_or(Ok(()), |previous| unlogged::follow(&mut self.dml(table)?, &previous.schema))
    }

    fn drop_table(&mut self, table: &Table) -> Result<()> {
        if matches!(table.ddl, DdlMode::Hold | DdlMode::Apply) && self.has_table(&table.target)? {
            // Under a `rows` filter other streams may have rows here, so it is enough that this one's are gone.
            match (table.rule.rows.is_empty(), table.ddl) {
                (false, DdlMode::Apply) => self.delete_rows(table, RowSet::owned(table))?,
                (false, _) if !self.has_rows(table, RowSet::owned(table))? => {}
                _ => return Err(self.keep_pending_ddl(Mismatch::not_dropped(table))),
            }
        }
        self.layouts.remove(&table.id);
        Ok(())
    }

    fn run_pending_ddl(&mut self) -> Result<usize> {
        let statements = std::mem::take(&mut self.pending_ddl);
        if statements.is_empty() || statements == std::mem::take(&mut self.last_ddl) {
            return Ok(0);
        }
        self.layouts.clear();
        for statement in &statements {
            self.session.execute(statement, &[]).map_err(|error| refusals::of_ddl(error, statement))?;
            tracing::info!("ran at the target: {}", printable(statement));
        }
        self.last_ddl = statements;
        Ok(self.last_ddl.len())
    }

    fn enforces_key(&mut self, table: &Table) -> Result<bool> {
        Ok(self.dml_without_flush(table)?.layout.constraints.has_unique_key)
    }

    fn references(&mut self, table: &Table) -> Result<Vec<Reference>> {
        let references = self.dml_without_flush(table)?.layout.constraints.references.iter().cloned();
        Ok(references.map(|(parent, nullable_columns)| Reference { parent, nullable_columns }).collect())
    }

    fn clear_table_cache(&mut self) {
        self.layouts.clear();
    }
}

impl RowChanges for OracleTarget<'_> {
    fn apply(&mut self, table: &Table, change: &Change) -> Result<(), RowError> {
        self.dml(table)?.apply(change)
    }

    fn enqueue(&mut self, table: &Table, change: &Change) -> Result<Support> {
        if self.array_dml.is_full() {
            self.array_dml.flush(self.session.as_mut())?;
        }
        let mut dml = self.dml_without_flush(table)?;
        if !array_dml::is_safe(&dml.layout.constraints, change.op) {
            return Ok(Support::Declined);
        }
        let is_small = |bind: &Bind| !matches!(bind, Bind::Clob(_) | Bind::NClob(_) | Bind::Blob(_));
        let Some(sql) = dml.statement(change)?.filter(|sql| sql.binds.iter().all(is_small)) else {
            return Ok(Support::Declined);
        };
        self.array_dml.add(table, &self.layouts[&table.id].constraints, change, sql);
        Ok(Support::Taken)
    }

    fn update_at_once(&mut self, table: &Table, updates: &[&Change]) -> Result<(), RowError> {
        multi_row_update::apply(&mut self.dml(table)?, updates)
    }

    fn append_lob(&mut self, table: &Table, key: &[Cell], piece: &Cell) -> Result<Support, RowError> {
        self.dml(table)?.append(key, piece)
    }

    fn read_lob(&mut self, table: &Table, key: &[Cell], column: u16) -> Result<Value, RowError> {
        self.dml(table)?.read(key, column)
    }
}

impl RowSets for OracleTarget<'_> {
    fn has_rows(&mut self, table: &Table, rows: RowSet) -> Result<bool> {
        self.dml(table)?.any(rows)
    }

    fn delete_rows(&mut self, table: &Table, rows: RowSet) -> Result<()> {
        self.dml(table)?.delete(rows)
    }

    fn fill_owned_rows(&mut self, table: &Table, set: &[Cell]) -> Result<()> {
        self.dml(table)?.fill_owned(set)
    }

    fn scan(&mut self, table: &Table, range: &KeyRange, mode: ScanMode, each: &mut dyn FnMut(Key, u64)) -> Result<()> {
        self.dml(table)?.scan(range, mode, each)
    }
}

impl Drop for OracleTarget<'_> {
    /// Half a group must not be left to whatever a driver does on logging off.
    fn drop(&mut self) {
        let _a_lost_session_rolls_back_too = self.session.rollback();
    }
}
