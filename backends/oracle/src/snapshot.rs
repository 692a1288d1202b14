//! Reads a source's tables by flashback query, which shows them exactly as of an SCN.

use redoferry_capture::source::{
    Flow, LobPieces, Parent, RangeScan, SecondSession, SnapshotReader, SnapshotRow, TableView,
};
use redoferry_common::config::OracleLogin;
use redoferry_common::{Cell, Column, Error, Key, KeyRange, LogPosition, Result, TableName, Value, quoted};

use crate::catalog;
use crate::row::{Field, Row};
use crate::scan::Scan;
use crate::select::Select;
use crate::session::Session;
use crate::values::{self, Sql};

pub struct FlashbackReader<'a> {
    pub session: &'a mut dyn Session,
    /// The database's character set, which decides how text keys are put in order.
    pub character_set: &'a str,
    pub scn: LogPosition,
    /// How to open a second session, if that can be done.
    pub login: Option<&'a OracleLogin>,
}

impl<'a> FlashbackReader<'a> {
    fn query<'s>(&self, &RangeScan { view, range, rows_max }: &RangeScan<'s>) -> Scan<'s>
    where
        'a: 's,
    {
        let (schema, character_set, as_of_scn) = (&view.schema, self.character_set, Some(self.scn.0));
        Scan { table: &schema.name, schema, character_set, as_of_scn, range, filter: &view.filter, rows_max }
    }

    fn push_filter(&self, view: &TableView, sql: &mut Sql) {
        self.query(&RangeScan { view, range: &KeyRange::default(), rows_max: None }).push_condition(sql);
    }
}

fn read_row<'a>(columns: impl IntoIterator<Item = &'a Column>, row: Row) -> Result<SnapshotRow> {
    let (mut cells, mut lob_rests) = (Vec::with_capacity(row.0.len()), Vec::new());
    for (column, field) in columns.into_iter().zip(row.0) {
        let kind = column.column_type.kind;
        let value = match field {
            Field::Lob(lob) if kind.is_lob() => {
                let mut pieces = values::LobPieces::new(kind, lob);
                let first = pieces.next_piece()?;
                let rest = std::iter::from_fn(move || pieces.next_piece().transpose());
                lob_rests.extend(first.is_some().then(|| (column.id, Box::new(rest) as LobPieces)));
                first.unwrap_or(kind.empty_value())
            }
            field => values::read(column, field)?,
        };
        cells.push(Cell::new(column.id, value));
    }
    Ok(SnapshotRow { cells, lob_rests })
}

fn explain(error: Error) -> Error {
    match error.ora() {
        Some(1466) => error.fix("it was created or altered a moment ago; it is tried again by itself"),
        Some(1555 | 8181) => error.fix("it is tried again by itself; if that fails too, raise UNDO_RETENTION"),
        _ => error.fix("it is tried again by itself; check that this user has SELECT and FLASHBACK on the table"),
    }
}

impl SnapshotReader for FlashbackReader<'_> {
    fn position(&self) -> LogPosition {
        self.scn
    }

    fn scan(&mut self, scan: &RangeScan, each: &mut dyn FnMut(SnapshotRow) -> Result<Flow>) -> Result<()> {
        self.query(scan).run(self.session, &mut |row| each(read_row(&scan.view.schema.columns, row)?)).map_err(explain)
    }

    fn hash_rows(&mut self, scan: &RangeScan, each: &mut dyn FnMut(Key, u64) -> Result<Flow>) -> Result<()> {
        self.query(scan).hash_rows(self.session, each).map_err(explain)
    }

    fn find_rows(
        &mut self,
        view: &TableView,
        columns: &[&Column],
        values: &[Cell],
        each: &mut dyn FnMut(SnapshotRow) -> Result<()>,
    ) -> Result<()> {
        let mut select = Select::new(columns.iter().copied(), &view.schema.name.quoted(), Some(self.scn.0));
        select.clauses.push(" WHERE ").matching(&view.schema, values)?;
        self.session.select(&select, &mut |row| each(read_row(columns.iter().copied(), row)?).map(|()| Flow::Continue))
    }

    fn has_rows(&mut self, view: &TableView) -> Result<bool> {
        let mut sql = Sql::new(format!("SELECT 1 FROM {} AS OF SCN ", view.schema.name.quoted()));
        self.push_filter(view, sql.bind(self.scn).push(" WHERE ROWNUM = 1 AND "));
        Ok(!self.session.rows(&sql.text, &sql.binds)?.is_empty())
    }

    fn has_more_rows_than(&mut self, view: &TableView, count: u64) -> Result<bool> {
        let mut sql = Sql::new(format!("SELECT COUNT(*) FROM {} WHERE ROWNUM <= ", view.schema.name.quoted()));
        self.push_filter(view, sql.push(&format!("{} AND ", count + 1)));
        Ok(self.session.one_row(&sql.text, &sql.binds).and_then(|row| row.number::<u64>(0)).map_err(explain)? > count)
    }

    fn second_session(&mut self) -> Option<SecondSession> {
        let (login, character_set, scn) = (self.login?.clone(), self.character_set.to_owned(), self.scn);
        Some(Box::new(move |work| {
            let session = &mut *crate::connect_to_tables(&login)?;
            work(&mut FlashbackReader { session, character_set: &character_set, scn, login: None });
            Ok(())
        }))
    }

    fn estimate_rows(&mut self, view: &TableView) -> Result<u64> {
        let name = &view.schema.name;
        if view.filter.is_empty() {
            let query = "SELECT NUM_ROWS FROM ALL_TABLES WHERE OWNER = :1 AND TABLE_NAME = :2";
            let found = self.session.rows(query, &[name.owner.as_str().into(), name.name.as_str().into()])?;
            if let Some(rows) = found.first().and_then(|row| row.optional(0)).filter(|rows| *rows > 0) {
                return Ok(rows);
            }
        }
        let mut sql = Sql::new(format!("SELECT COUNT(*) FROM {} WHERE ", name.quoted()));
        self.push_filter(view, &mut sql);
        let count = self.session.one_row(&sql.text, &sql.binds).and_then(|row| row.number(0));
        count.map_err(|error| error.within(format!("cannot count the rows of {name}")))
    }

    fn parents(&mut self, table: &TableName) -> Result<Vec<Parent>> {
        catalog::parents(self.session, table)
    }

    fn spellings(&mut self, table: &TableName, column: &Column, upper_case: &[String]) -> Result<Vec<Value>> {
        let (name, mut select) = (quoted(&column.name), Select::new([column], &table.quoted(), None));
        select.clauses.push(&format!(" WHERE UPPER({name}) IN ("));
        for (index, text) in upper_case.iter().enumerate() {
            let separator = if index == 0 { "" } else { ", " };
            select.clauses.push(separator).padded_value(column.column_type, &Value::text(text));
        }
        select.clauses.push(&format!(") GROUP BY {name}"));
        let mut found = Vec::new();
        self.session.select(&select, &mut |row| {
            found.extend(read_row([column], row)?.cells.into_iter().map(|cell| cell.value));
            Ok(Flow::Continue)
        })?;
        Ok(found)
    }
}
