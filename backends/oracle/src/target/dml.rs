//! Row changes in Oracle, bound by the target's own column types.

use redoferry_apply::target::{RowError, RowSet, ScanMode, Support, Table, lob_is_null, lob_type_mismatch};
use redoferry_common::config::DdlMode;
use redoferry_common::{
    Cell, Change, Column, ColumnType, DataType, Error, Key, KeyRange, Op, Result, RowFilter, TableName, Value, quoted,
};

use super::constraints::OnDelete;
use super::refusals;
use super::schema::{Layout, Mismatch};
use super::value_checks::{self, CharsetCheck};
use crate::scan::Scan;
use crate::values::{self, Sql};
use crate::{Field, Flow, Row, Select, Session};

/// PL/SQL takes 32,767 bytes in a bind, and text may grow fourfold on its way.
const SLICE_BYTES_MAX: usize = 8000;
/// Enough for one piece of a LOB to be one round trip.
const SLICES_AT_ONCE: usize = 36;
/// Ends the condition of a query that must find exactly one row.
const LOCK_UP_TO_TWO: &str = " AND ROWNUM <= 2 FOR UPDATE";

pub(super) struct TableDml<'a> {
    pub session: &'a mut dyn Session,
    pub table: &'a Table,
    pub layout: &'a Layout,
    pub charset_check: &'a mut CharsetCheck,
}

impl TableDml<'_> {
    pub(super) fn apply(&mut self, change: &Change) -> Result<(), RowError> {
        let Some(sql) = self.statement(change)? else {
            // If nothing is left to write, the row has to be there all the same.
            return self.select_one("'Y'", &change.key).map(drop);
        };
        match self.execute(&sql)? {
            // Redo has the child's delete too, and the target's own cascade may have come first.
            0 if change.op == Op::Delete && self.layout.constraints.is_cascaded_into => Ok(()),
            count => RowError::unless_one_row(count),
        }
    }

    /// Runs a statement that changes rows, and returns their number.
    pub(super) fn execute(&mut self, sql: &Sql) -> Result<u64> {
        let outcome = self.session.execute(&sql.text, &sql.binds);
        outcome.map_err(|error| refusals::explain(error, [&self.layout.constraints]))
    }

    /// Refuses a change that needs a column which the target lacks, unless the policy says to do without it.
    fn check_present(&self, is_needed: impl Fn(u16) -> bool) -> Result<()> {
        match self.layout.absent.iter().find(|id| self.table.ddl != DdlMode::Ignore && is_needed(**id)) {
            Some(id) => Err(Mismatch::lost_column(self.table, self.table.column(*id)?).error),
            None => Ok(()),
        }
    }

    pub(super) fn check_values(&mut self, cells: &[Cell]) -> Result<()> {
        self.check_present(|id| Cell::find(cells, id).is_some())?;
        self.check_present_values(cells)
    }

    fn check_present_values(&mut self, cells: &[Cell]) -> Result<()> {
        for cell in cells.iter().filter(|cell| !self.layout.absent.contains(&cell.column)) {
            let place = self.table.index_of(cell.column)?;
            let column = &self.layout.schema.columns[place];
            self.check_null(column, &cell.value)?;
            value_checks::check_rounding(column, self.table.schema.columns[place].column_type, &cell.value)?;
            self.charset_check.check(self.session, column, &cell.value)?;
        }
        Ok(())
    }

    fn check_null(&self, column: &Column, value: &Value) -> Result<()> {
        let is_replaced = value.is_null() && self.layout.constraints.defaulted_on_null.contains(&column.id);
        if is_replaced { Err(value_checks::null_replaced(column)) } else { Ok(()) }
    }

    /// `None` for an update with nothing to write.
    pub(super) fn statement(&mut self, change: &Change) -> Result<Option<Sql>> {
        if change.op == Op::Insert {
            let has_value = |id| Cell::find(&change.set, id).is_some_and(|value| !value.is_null());
            self.check_present(|id| has_value(id) || self.layout.maybe_renamed.contains(&id))?;
            self.check_present_values(&change.set)?;
        } else {
            self.check_values(&change.set)?;
        }
        let name = self.table.target.quoted();
        let given = |column: &Column| Cell::find(&change.set, column.id);
        let mut sql = Sql::default();
        match change.op {
            Op::Insert => {
                let columns: Vec<_> = self.layout.written.iter().map(|column| quoted(&column.name)).collect();
                sql.push(&format!("INSERT INTO {name} ({}) VALUES (", columns.join(", ")));
                for (index, column) in self.layout.written.iter().enumerate() {
                    let value = given(column).unwrap_or(&Value::Null);
                    self.check_null(column, value)?;
                    sql.push(if index == 0 { "" } else { ", " });
                    sql.value(column.column_type, &self.layout.stored(column.id, value));
                }
                sql.push(")");
            }
            Op::Delete => self.push_condition(sql.push(&format!("DELETE FROM {name}")), &change.key)?,
            _ => {
                let Some(update) = self.update_of(&change.set) else { return Ok(None) };
                sql = update;
                self.push_condition(&mut sql, &change.key)?;
            }
        }
        Ok(Some(sql))
    }

    pub(super) fn scan(&mut self, range: &KeyRange, mode: ScanMode, each: &mut dyn FnMut(Key, u64)) -> Result<()> {
        let mut schema = mode.columns_of(&self.layout.schema);
        self.check_present(|id| schema.column(id).is_some())?;
        let Layout { absent, repadded, constraints, .. } = self.layout;
        let is_unreadable = |id: &u16| absent.contains(id) || repadded.get(id).is_some_and(|it| !it.is_reversible());
        if let Some(column) = schema.columns.iter().find(|column| is_unreadable(&column.id)) {
            return Err(Error::failed(format!("the target lacks {}, or pads it to another length", column.name))
                .fix("give the column its type at the source"));
        }
        // A scan filters only by the columns of its schema.
        let is_read = |id| schema.column(id).is_some() || self.table.owned_rows.iter().any(|(owned, _)| *owned == id);
        schema.columns = self.layout.schema.columns.iter().filter(|column| is_read(column.id)).cloned().collect();
        // Oracle would take the range's ends in the column's own order.
        let is_collated = schema.key.iter().any(|id| constraints.collated.contains(id));
        let to_target = |(value, id): (&Value, &u16)| repadded.get(id).map_or(value.clone(), |it| it.to_target(value));
        let end =
            |key: &Option<Key>| key.as_ref().map(|key| Key(key.0.iter().zip(&schema.key).map(to_target).collect()));
        let is_repadded = schema.key.iter().any(|id| repadded.contains_key(id));
        let own_range = match () {
            () if is_collated => Some(KeyRange::default()),
            () => is_repadded.then(|| KeyRange { after: end(&range.after), through: end(&range.through), ..*range }),
        };
        let scan = Scan {
            table: &self.table.target,
            schema: &schema,
            character_set: &self.charset_check.character_set,
            as_of_scn: None,
            range: own_range.as_ref().unwrap_or(range),
            filter: &self.table.owned_rows,
            rows_max: None,
        };
        let to_source = |id, value: Value| repadded.get(&id).map(|it| it.to_source(&value)).unwrap_or(value);
        scan.hash_adjusted_rows(self.session, &to_source, &mut |key, hash| {
            if own_range.is_none() || range.contains(&key) {
                each(key, hash);
            }
            Ok(Flow::Continue)
        })
    }

    /// Declines a large type that is no LOB, which has no locator to append to.
    pub(super) fn append(&mut self, key: &[Cell], piece: &Cell) -> Result<Support, RowError> {
        self.check_values(std::slice::from_ref(piece))?;
        if self.layout.absent.contains(&piece.column) {
            return Ok(Support::Taken);
        }
        let column = self.column(piece.column)?;
        let (name, column_type) = (quoted(&column.name), column.column_type);
        if !column_type.kind.is_lob() {
            return Ok(Support::Declined);
        }
        let slices = slices(column_type.kind, &piece.value)?;
        // Asked apart, because drivers may take a block's NO_DATA_FOUND for the harmless end of a fetch.
        let is_null = format!("CASE WHEN {name} IS NULL THEN 'Y' ELSE 'N' END");
        if self.select_one(&is_null, key)?.text(0) == "Y" {
            return Err(lob_is_null().into());
        }
        let table = self.table.target.quoted();
        for slices in slices.chunks(SLICES_AT_ONCE) {
            let mut block =
                Sql::new(format!("DECLARE whole {column_type}; BEGIN SELECT {name} INTO whole FROM {table}"));
            self.push_condition(&mut block, key)?;
            block.push(" FOR UPDATE; ");
            slices.iter().for_each(|slice| push_append(&mut block, column_type.kind, slice));
            block.push("END;");
            self.session.execute(&block.text, &block.binds)?;
        }
        Ok(Support::Taken)
    }

    pub(super) fn read(&mut self, key: &[Cell], column: u16) -> Result<Value, RowError> {
        self.check_present(|id| id == column)?;
        let column = self.column(column)?.clone();
        if self.layout.absent.contains(&column.id) {
            return Ok(column.column_type.kind.empty_value());
        }
        let mut select = Select::new([&column], &self.table.target.quoted(), None);
        self.push_condition(&mut select.clauses, key)?;
        select.clauses.push(LOCK_UP_TO_TWO);
        let mut found = Vec::new();
        self.session.select(&select, &mut |mut row| {
            found.push(values::read(&column, row.0.pop().unwrap_or(Field::Null))?);
            Ok(Flow::Continue)
        })?;
        RowError::unless_one_row(found.len() as u64)?;
        let (value, kind) = (found.pop().ok_or(RowError::NoRow)?, column.column_type.kind);
        // Outside a LOB, Oracle has only NULL for the empty value that pieces are added to.
        Ok(if value.is_null() && !kind.is_lob() { kind.empty_value() } else { value })
    }

    /// TRUNCATE would commit, and take other streams' rows along.
    pub(super) fn delete(&mut self, rows: RowSet) -> Result<()> {
        let delete = self.on_rows(Sql::new(format!("DELETE FROM {}", self.table.target.quoted())), rows);
        let children = self.layout.constraints.cascades.iter().filter(|(child, _)| *child != self.table.target);
        if children.clone().next().is_some() && !self.any(rows)? {
            return Ok(());
        }
        let before = children.clone().map(|(child, _)| self.count_rows(child)).collect::<Result<Vec<_>>>()?;
        if self.execute(&delete)? == 0 {
            return Ok(());
        }
        // The children that are loaded with this table are empty by now. Nothing would refill any other.
        for ((child, on_delete), before) in children.zip(before) {
            if before > 0 && (*on_delete == OnDelete::SetNull || self.count_rows(child)? < before) {
                return Err(Error::failed(format!("emptying it would cascade into {child}"))
                    .fix("disable that foreign key until the table is replaced"));
            }
        }
        Ok(())
    }

    fn count_rows(&mut self, table: &TableName) -> Result<u64> {
        let count = self.session.one_row(&format!("SELECT COUNT(*) FROM {}", table.quoted()), &[]);
        count.map_err(|error| error.within(format!("cannot tell if emptying it would cascade into {table}")))?.number(0)
    }

    pub(super) fn any(&mut self, rows: RowSet) -> Result<bool> {
        let mut query = self.on_rows(Sql::new(format!("SELECT 'Y' FROM {}", self.table.target.quoted())), rows);
        query.push(" AND ROWNUM = 1");
        Ok(!self.session.rows(&query.text, &query.binds)?.is_empty())
    }

    pub(super) fn fill_owned(&mut self, set: &[Cell]) -> Result<()> {
        self.check_values(set)?;
        let Some(update) = self.update_of(set) else { return Ok(()) };
        let update = self.on_rows(update, RowSet::owned(self.table));
        self.execute(&update).map(drop)
    }

    /// `UPDATE … SET …`, unless the target has none of these columns to write.
    fn update_of(&self, set: &[Cell]) -> Option<Sql> {
        let mut sql = Sql::new(format!("UPDATE {} SET ", self.table.target.quoted()));
        let mut separator = "";
        for column in &self.layout.written {
            if let Some(value) = Cell::find(set, column.id) {
                sql.push(separator).push(&quoted(&column.name)).push(" = ");
                sql.value(column.column_type, &self.layout.stored(column.id, value));
                separator = ", ";
            }
        }
        (!separator.is_empty()).then_some(sql)
    }

    pub(super) fn on_rows(&self, mut sql: Sql, RowSet { within, except }: RowSet) -> Sql {
        self.push_filter(sql.push(" WHERE "), within);
        for filter in except {
            // NOT would leave out a row with a NULL as well.
            self.push_filter(sql.push(" AND CASE WHEN "), filter);
            sql.push(" THEN 1 ELSE 0 END = 0");
        }
        sql
    }

    pub(super) fn push_is_owned(&self, sql: &mut Sql) {
        self.push_filter(sql, &self.table.owned_rows);
    }

    fn push_filter(&self, sql: &mut Sql, filter: &RowFilter) {
        let scan = Scan {
            table: &self.table.target,
            schema: &self.layout.schema,
            // It matters only to the ends of a range.
            character_set: "",
            as_of_scn: None,
            range: &KeyRange::default(),
            filter,
            rows_max: None,
        };
        scan.push_condition(sql);
    }

    fn column(&self, id: u16) -> Result<&Column> {
        Ok(&self.layout.schema.columns[self.table.index_of(id)?])
    }

    fn push_condition(&self, sql: &mut Sql, key: &[Cell]) -> Result<()> {
        self.push_match(sql.push(" WHERE "), key)?;
        if !self.table.owned_rows.is_empty() {
            self.push_is_owned(sql.push(" AND "));
        }
        sql.push(if self.table.any_match_will_do(key) { " AND ROWNUM = 1" } else { "" });
        Ok(())
    }

    /// Adds the condition that a row has exactly these values, where NULL equals NULL.
    pub(super) fn push_match(&self, sql: &mut Sql, key: &[Cell]) -> Result<()> {
        let Layout { absent, repadded, constraints, .. } = self.layout;
        let mut separator = "";
        for Cell { column: id, value } in key.iter().filter(|cell| !absent.contains(&cell.column)) {
            let Column { name, column_type, .. } = self.column(*id)?;
            let name = quoted(name);
            sql.push(std::mem::replace(&mut separator, " AND ")).push(&name);
            if value.is_null() {
                sql.push(" IS NULL");
                continue;
            }
            // Another character set leaves room for another number of blanks.
            let is_in_bytes = column_type.kind == DataType::Char && !column_type.in_characters;
            let may_shrink = is_in_bytes && value.content().is_some_and(|bytes| !bytes.is_ascii());
            let push_value = if may_shrink || repadded.contains_key(id) { Sql::padded_value } else { Sql::value };
            push_value(sql.push(" = "), *column_type, value);
            if constraints.collated.contains(id) {
                push_value(sql.push(&format!(" AND {name} COLLATE BINARY = ")), *column_type, value);
            }
            // One instant is equal in all zones, and only the zone may tell two keyless rows apart.
            if column_type.kind == DataType::TimestampZoned && self.table.schema.key.is_empty() {
                sql.push(&format!(" AND TO_CHAR({name}, 'TZR') = TO_CHAR("));
                sql.value(*column_type, value).push(", 'TZR')");
            }
        }
        sql.push(if separator.is_empty() { "1 = 1" } else { "" });
        Ok(())
    }

    /// Locks the one row that has this key, and reads from it.
    fn select_one(&mut self, what: &str, key: &[Cell]) -> Result<Row, RowError> {
        let mut query = Sql::new(format!("SELECT {what} FROM {}", self.table.target.quoted()));
        self.push_condition(&mut query, key)?;
        query.push(LOCK_UP_TO_TWO);
        let mut found = self.session.rows(&query.text, &query.binds)?;
        RowError::unless_one_row(found.len() as u64)?;
        found.pop().ok_or(RowError::NoRow)
    }
}

/// Cuts a piece of a LOB into values that PL/SQL can take, since the thin driver can't bind a temporary LOB.
fn slices(kind: DataType, piece: &Value) -> Result<Vec<Value>> {
    match piece {
        Value::Bytes(bytes) if kind.is_binary() => {
            Ok(bytes.chunks(SLICE_BYTES_MAX).map(|slice| Value::Bytes(slice.into())).collect())
        }
        Value::Text(text) if kind.is_text() => {
            let (mut slices, mut rest) = (Vec::new(), text.as_str());
            while !rest.is_empty() {
                let (slice, after) = rest.split_at(rest.floor_char_boundary(SLICE_BYTES_MAX));
                slices.push(Value::text(slice));
                rest = after;
            }
            Ok(slices)
        }
        _ => Err(lob_type_mismatch()),
    }
}

/// APPEND spares counting text in the units that WRITEAPPEND wants, which depend on the character set.
fn push_append(block: &mut Sql, kind: DataType, slice: &Value) {
    let (conversion, plain_type) = match kind {
        DataType::Blob => ("TO_BLOB", "RAW"),
        DataType::NClob => ("TO_NCLOB", "NVARCHAR2"),
        _ => ("TO_CLOB", "VARCHAR2"),
    };
    block.push(&format!("DBMS_LOB.APPEND(whole, {conversion}("));
    block.value(ColumnType::parse(plain_type), slice).push(")); ");
}
