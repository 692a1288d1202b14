//! The Oracle target.

pub(crate) mod check;
mod fit;
mod gather;
mod ledger;
mod repertoire;
mod rules;
mod schema;
mod statements;
mod together;

use std::collections::hash_map::Entry;
use std::time::Duration;

use foldhash::HashMap;
use redoferry_common::config::DdlMode;
use redoferry_common::{
    Cell, Change, Error, Key, KeyRange, Result, StreamName, StreamPosition, TableId, TableName, Value, printable,
};
use redoferry_oracle::{Bind, Session};

use crate::log::LogLine;
use crate::records::RecordKind;
use crate::table::{Former, Table};
use crate::target::{Checkpoint, Reading, Refusal, RowSet, Target};
use gather::Gathered;
use ledger::Ledger;
use repertoire::Repertoire;
use schema::{Layout, Mismatch};
use statements::Rows;

pub(crate) struct OracleTarget {
    session: Box<dyn Session>,
    ledger: Ledger,
    repertoire: Repertoire,
    layouts: HashMap<TableId, Layout>,
    gathered: Gathered,
    /// Whether the open transaction has deferred its constraints.
    is_deferred: bool,
    awaited_ddl: Vec<String>,
    /// DDL that was just run is of no use if it is awaited again.
    last_ddl: Vec<String>,
}

impl OracleTarget {
    pub(crate) fn new(mut session: Box<dyn Session>, stream: &StreamName) -> Result<Self> {
        let (ledger, repertoire) = (Ledger::open(session.as_mut(), stream)?, Repertoire::read(session.as_mut())?);
        let (layouts, gathered, is_deferred, awaited_ddl, last_ddl) = Default::default();
        Ok(Self { session, ledger, repertoire, layouts, gathered, is_deferred, awaited_ddl, last_ddl })
    }

    /// The table, with every change so far applied.
    fn rows<'a>(&'a mut self, table: &'a Table) -> Result<Rows<'a>> {
        self.gathered.flush(self.session.as_mut())?;
        self.rows_without_flush(table)
    }

    fn rows_without_flush<'a>(&'a mut self, table: &'a Table) -> Result<Rows<'a>> {
        let session = self.session.as_mut();
        let layout = match self.layouts.entry(table.id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(schema::layout(session, None, table).map_err(|it| it.error)?),
        };
        // The source's transaction may have done so, and redo doesn't say.
        if layout.rules.has_deferrable && !std::mem::replace(&mut self.is_deferred, true) {
            session.execute("SET CONSTRAINTS ALL DEFERRED", &[])?;
        }
        Ok(Rows { session, table, layout, repertoire: &mut self.repertoire })
    }

    fn await_ddl(&mut self, Mismatch { error, allowed_ddl }: Mismatch) -> Error {
        self.awaited_ddl = allowed_ddl;
        error
    }
}

impl Target for OracleTarget {
    fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.ledger.checkpoint(self.session.as_mut())
    }

    fn records(&mut self, kind: RecordKind, id: Option<u64>) -> Result<Vec<(u64, Vec<u8>)>> {
        self.ledger.records(self.session.as_mut(), kind, id)
    }

    fn begin(&mut self, from: StreamPosition) -> Result<()> {
        (self.is_deferred, self.awaited_ddl) = Default::default();
        self.ledger.claim(self.session.as_mut(), from)
    }

    fn commit(&mut self, reached: Checkpoint) -> Result<()> {
        self.gathered.flush(self.session.as_mut())?;
        self.ledger.advance(self.session.as_mut(), reached)?;
        self.last_ddl.clear();
        self.session.commit()
    }

    fn rollback(&mut self) -> Result<()> {
        self.gathered = Gathered::default();
        self.session.rollback()
    }

    fn forget_tables(&mut self) {
        self.layouts.clear();
    }

    fn save_record(&mut self, kind: RecordKind, id: u64, record: Option<&[u8]>) -> Result<()> {
        self.ledger.save_record(self.session.as_mut(), kind, id, record)
    }

    fn log(&mut self, lines: &[LogLine]) -> Result<()> {
        self.ledger.log(self.session.as_mut(), lines)
    }

    fn prune_log(&mut self, older_than: Duration) -> Result<()> {
        self.ledger.prune_log(self.session.as_mut(), older_than)
    }

    fn has_table(&mut self, name: &TableName) -> Result<bool> {
        schema::exists(self.session.as_mut(), name)
    }

    fn run_awaited_ddl(&mut self) -> Result<bool> {
        let statements = std::mem::take(&mut self.awaited_ddl);
        if statements.is_empty() || statements == std::mem::take(&mut self.last_ddl) {
            return Ok(false);
        }
        self.layouts.clear();
        for statement in &statements {
            self.session.execute(statement, &[]).map_err(|error| {
                error
                    .within(format!("cannot run {statement}"))
                    .fix("run it as a user who may; the stream goes on by itself")
            })?;
            tracing::info!("ran at the target: {}", printable(statement));
        }
        self.last_ddl = statements;
        Ok(true)
    }

    fn reach_schema(&mut self, former: Option<&Former>, table: &Table) -> Result<()> {
        self.gathered.flush(self.session.as_mut())?;
        let layout = schema::layout(self.session.as_mut(), former, table).map_err(|it| self.await_ddl(it))?;
        self.layouts.insert(table.id, layout);
        Ok(())
    }

    fn drop_table(&mut self, table: &Table) -> Result<()> {
        if table.ddl != DdlMode::Ignore && self.has_table(&table.target)? {
            // Under a `rows` filter other streams may have rows here, so it is enough that this one's are gone.
            match (table.rule.rows.is_empty(), table.ddl) {
                (false, DdlMode::Apply) => self.delete_owned_rows(table)?,
                (false, _) if !self.has_rows(table, RowSet::owned(table))? => {}
                _ => return Err(self.await_ddl(Mismatch::undropped(table))),
            }
        }
        self.layouts.remove(&table.id);
        Ok(())
    }

    fn has_rows(&mut self, table: &Table, rows: RowSet) -> Result<bool> {
        self.rows(table)?.any(rows)
    }

    fn delete_rows(&mut self, table: &Table, rows: RowSet) -> Result<()> {
        self.rows(table)?.delete(rows)
    }

    fn fill_owned_rows(&mut self, table: &Table, set: &[Cell]) -> Result<()> {
        self.rows(table)?.fill_owned(set)
    }

    fn enforces_key(&mut self, table: &Table) -> Result<bool> {
        Ok(self.rows_without_flush(table)?.layout.rules.has_unique_key)
    }

    fn apply(&mut self, table: &Table, change: &Change) -> Result<(), Refusal> {
        self.rows(table)?.apply(change)
    }

    fn gather(&mut self, table: &Table, change: &Change) -> Result<bool> {
        if self.gathered.is_full() {
            self.gathered.flush(self.session.as_mut())?;
        }
        let mut rows = self.rows_without_flush(table)?;
        if !gather::is_safe(&rows.layout.rules, change.op) {
            return Ok(false);
        }
        let is_small = |bind: &Bind| !matches!(bind, Bind::Clob(_) | Bind::NClob(_) | Bind::Blob(_));
        let Some(sql) = rows.statement(change)?.filter(|sql| sql.binds.iter().all(is_small)) else { return Ok(false) };
        self.gathered.add(table, &self.layouts[&table.id].rules, change, sql);
        Ok(true)
    }

    fn update_together(&mut self, table: &Table, updates: &[&Change]) -> Result<(), Refusal> {
        self.rows(table)?.update_together(updates)
    }

    fn scan(
        &mut self,
        table: &Table,
        range: &KeyRange,
        reading: Reading,
        each: &mut dyn FnMut(Key, u64),
    ) -> Result<()> {
        self.rows(table)?.scan(range, reading, each)
    }

    fn append_in_place(&mut self, table: &Table, key: &[Cell], piece: &Cell) -> Result<bool, Refusal> {
        self.rows(table)?.append(key, piece)
    }

    fn read_value(&mut self, table: &Table, key: &[Cell], column: u16) -> Result<Value, Refusal> {
        self.rows(table)?.read(key, column)
    }
}

impl Drop for OracleTarget {
    /// Half a group must not be left to whatever a driver does on logging off.
    fn drop(&mut self) {
        let _a_lost_session_rolls_back_too = self.session.rollback();
    }
}
