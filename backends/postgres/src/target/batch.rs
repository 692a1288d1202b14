//! The fast path: changes wait here, each row's are folded into one, and a few statements apply them all.
//!
//! They run in an order that usually suits the constraints. If it doesn't, apply replays the changes one by one.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use redoferry_apply::target::Table;
use redoferry_capture::source::overlay;
use redoferry_common::{Cell, Change, Class, Error, Key, Op, Result, TableId, Value};

use super::dml::{self, listed};
use super::layout::Layout;
use crate::session::Session;

const WEIGHT_MAX: usize = 8 << 20;

/// All that the batch does to one row.
struct Row {
    op: Op,
    key: Key,
    set: Vec<Cell>,
}

struct TableBatch {
    id: TableId,
    layout: Rc<Layout>,
    rows: Vec<Row>,
    places: HashMap<Key, usize>,
    /// How many of the rows are in `places`. A run of inserts, as in a load, is never looked up.
    indexed: usize,
}

#[derive(Default)]
pub(super) struct Batch {
    tables: Vec<TableBatch>,
    weight: usize,
}

/// Whether the change has an effect on no other row, and finds its own by a unique key.
pub(super) fn can_wait(layout: &Layout, change: &Change) -> bool {
    let has_key =
        !layout.key.is_empty() && layout.has_unique_key && change.key.iter().all(|cell| !cell.value.is_null());
    let may_cascade = layout.cascades() || change.op == Op::Delete && layout.loses_rows_by_cascade();
    layout.found.role.triggers.is_empty()
        && (change.op == Op::Insert || has_key && !may_cascade && !layout.needs_reinsert(change))
}

impl Batch {
    pub(super) fn add(
        &mut self,
        session: &mut Session,
        layout: &Rc<Layout>,
        table: &Table,
        change: &Change,
    ) -> Result<()> {
        change.set.iter().try_for_each(|cell| table.index_of(cell.column).and(layout.written(cell)).map(drop))?;
        if self.weight >= WEIGHT_MAX {
            self.flush(session)?;
        }
        if !self.try_add(layout, table, change) {
            self.flush(session)?;
            self.try_add(layout, table, change);
        }
        Ok(())
    }

    /// Returns false if the row's earlier change must be applied first.
    fn try_add(&mut self, layout: &Rc<Layout>, table: &Table, change: &Change) -> bool {
        let place = self.tables.iter().position(|it| it.id == table.id).unwrap_or_else(|| {
            let (rows, places, indexed) = Default::default();
            self.tables.push(TableBatch { id: table.id, layout: layout.clone(), rows, places, indexed });
            self.tables.len() - 1
        });
        let (batch, key) = (&mut self.tables[place], table.key_before(change));
        if change.op != Op::Insert {
            let unindexed = batch.rows.iter().zip(0..).skip(batch.indexed);
            batch.places.extend(unindexed.map(|(row, place)| (row.key.clone(), place)));
            batch.indexed = batch.rows.len();
        }
        match (batch.places.get(&key).map(|place| &mut batch.rows[*place]), change.op) {
            (None, op) => batch.rows.push(Row { op, key, set: change.set.clone() }),
            (Some(row), Op::Update) if row.op != Op::Delete => {
                overlay(&mut row.set, &change.set);
                self.weight += change.set.iter().map(|cell| cell.value.heap_bytes()).sum::<usize>();
                return true;
            }
            (Some(row), Op::Delete) if row.op == Op::Update => (row.op, row.set) = (Op::Delete, Vec::new()),
            _ => return false,
        }
        self.weight += change.weight();
        true
    }

    /// No error of this is about data, because it doesn't tell which change is at fault.
    pub(super) fn flush(&mut self, session: &mut Session) -> Result<()> {
        let mut tables = std::mem::take(self).tables;
        tables.sort_by_key(|table| table.layout.found.role.depth);
        // Rows that nothing refers to go first, which frees their unique values.
        let (unreferenced, parents): (Vec<_>, Vec<_>) =
            tables.iter().partition(|it| it.layout.found.role.children.is_empty());
        let mut apply = || {
            unreferenced.iter().try_for_each(|table| table.delete(session))?;
            tables.iter().try_for_each(|table| table.insert(session))?;
            tables.iter().try_for_each(|table| table.update(session))?;
            parents.iter().rev().try_for_each(|table| table.delete(session))
        };
        apply().map_err(|error| if error.class() == Class::Transient { error } else { Error::failed(error.message()) })
    }
}

impl TableBatch {
    fn with(&self, op: Op) -> impl Iterator<Item = &Row> + Clone {
        self.rows.iter().filter(move |row| row.op == op)
    }

    fn insert(&self, session: &mut Session) -> Result<()> {
        let (layout, mut lines, mut text) = (&self.layout, String::new(), String::new());
        for row in self.with(Op::Insert) {
            for column in layout.stored() {
                match Cell::find(&row.set, column.id) {
                    None | Some(Value::Null) => lines.push_str("\\N"),
                    Some(value) => {
                        text.clear();
                        column.write(&mut text, value)?;
                        push_escaped(&mut lines, &text);
                    }
                }
                lines.push('\t');
            }
            lines.pop();
            lines.push('\n');
        }
        if lines.is_empty() {
            return Ok(());
        }
        dml::try_values(session, layout, self.with(Op::Insert).map(|row| &row.set[..]))?;
        let (name, columns) = (layout.found.sql_name(), listed(layout.stored().map(|column| &column.name)));
        check_count(session.copy(&format!("COPY {name} ({columns}) FROM STDIN"), lines)?, self.with(Op::Insert).count())
    }

    fn update(&self, session: &mut Session) -> Result<()> {
        let mut by_columns = BTreeMap::<Vec<u16>, Vec<&Row>>::new();
        for row in self.with(Op::Update) {
            let mut ids = Vec::from_iter(self.layout.stored().map(|column| column.id));
            ids.retain(|id| !self.layout.key.contains(id) && Cell::find(&row.set, *id).is_some());
            by_columns.entry(ids).or_default().push(row);
        }
        dml::try_values(session, &self.layout, self.with(Op::Update).map(|row| &row.set[..]))?;
        by_columns.into_iter().try_for_each(|(ids, rows)| self.run_on_rows(session, Op::Update, &ids, rows))
    }

    fn delete(&self, session: &mut Session) -> Result<()> {
        self.run_on_rows(session, Op::Delete, &[], self.with(Op::Delete).collect())
    }

    /// Joins the table to arrays of the rows' keys, and of their values for the columns `set`.
    fn run_on_rows(&self, session: &mut Session, op: Op, set: &[u16], mut rows: Vec<&Row>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        // In key order, the server meets each page once.
        rows.sort_unstable_by(|left, right| left.key.cmp(&right.key));
        let (layout, mut arrays, mut terms) = (&self.layout, Vec::new(), Vec::new());
        for (place, id) in layout.key.iter().chain(set).enumerate() {
            let column = layout.columns.get(*id)?;
            let values = rows.iter().filter_map(|row| row.key.0.get(place).or(Cell::find(&row.set, *id)));
            arrays.push(dml::array(column, values)?);
            terms.push(format!("{} = redoferry_{place}::{}", column.name, column.at_server.bare_type_name));
        }
        let names = listed((0..arrays.len()).map(|place| format!("redoferry_{place}")));
        let given = format!("unnest({}) AS redoferry_given ({names})", arrays.join(", "));
        let (table, (key, assignments)) = (layout.found.own_rows(), terms.split_at(layout.key.len()));
        let condition = format!("{} AND {}", key.join(" AND "), layout.is_owned);
        let statement = match op {
            Op::Delete => format!("DELETE FROM {table} USING {given} WHERE {condition}"),
            _ if set.is_empty() => format!("SELECT FROM {table}, {given} WHERE {condition}"),
            _ => format!("UPDATE {table} SET {} FROM {given} WHERE {condition}", assignments.join(", ")),
        };
        check_count(session.run(&statement)?, rows.len())
    }
}

fn check_count(found: u64, expected: usize) -> Result<()> {
    if found == expected as u64 {
        Ok(())
    } else {
        Err(Error::failed(format!("{found} rows were changed, not {expected}")))
    }
}

/// Adds a value to a line of COPY's text format.
fn push_escaped(line: &mut String, text: &str) {
    if !text.bytes().any(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        return line.push_str(text);
    }
    line.push_str(&text.replace('\\', "\\\\").replace('\t', "\\t").replace('\n', "\\n").replace('\r', "\\r"));
}
