//! Reads a key range of a table, in the key order that `redoferry_common::Key` defines.

use redoferry_common::{Cell, Column, Key, KeyRange, Result, RowHasher, TableName, TableSchema, Value, quoted};

use crate::values::{self, LobPieces, Sql};
use crate::{Field, Flow, Row, Select, Session};

/// Character sets whose binary order is the order of code points.
const ORDERED_CHARACTER_SETS: [&str; 3] = ["AL32UTF8", "US7ASCII", "WE8ISO8859P1"];

pub struct Scan<'a> {
    /// The table's name in this database. The name in `schema` is the source's.
    pub table: &'a TableName,
    pub schema: &'a TableSchema,
    pub character_set: &'a str,
    pub as_of_scn: Option<u64>,
    pub range: &'a KeyRange,
    /// Keeps only the rows in which each of these columns holds one of its values.
    pub filter: &'a [(u16, Vec<Value>)],
    /// The most rows to read, from the start of the range.
    pub rows_max: Option<u64>,
}

impl Scan<'_> {
    /// Gives each row with the schema's columns, as [`values::read`] takes them.
    pub fn run(&self, session: &mut dyn Session, each: &mut dyn FnMut(Row) -> Result<Flow>) -> Result<()> {
        let mut select = Select::new(&self.schema.columns, &self.table.quoted(), self.as_of_scn);
        self.push_condition(select.clauses.push(" WHERE "));
        let order: Vec<_> = self.key_columns().map(|column| self.ordered(column)).collect();
        if self.schema.is_ranged() {
            select.clauses.push(" ORDER BY ").push(&order.join(", "));
        }
        select.rows_wanted = self.rows_max;
        let (mut count, rows_max) = (0, self.rows_max.unwrap_or(u64::MAX));
        session.select(&select, &mut |row| {
            count += 1;
            Ok(if each(row)? == Flow::Stop || count >= rows_max { Flow::Stop } else { Flow::Continue })
        })
    }

    /// Gives each row's key, and its hash for a digest. LOBs stream through.
    pub fn hash_rows(&self, session: &mut dyn Session, each: &mut dyn FnMut(Key, u64) -> Result<Flow>) -> Result<()> {
        self.hash_adjusted_rows(session, &|_, value| value, each)
    }

    /// Like [`Self::hash_rows`], after `adjust` has replaced each value that is no LOB.
    pub(crate) fn hash_adjusted_rows(
        &self,
        session: &mut dyn Session,
        adjust: &dyn Fn(u16, Value) -> Value,
        each: &mut dyn FnMut(Key, u64) -> Result<Flow>,
    ) -> Result<()> {
        self.run(session, &mut |row| {
            let (mut hasher, mut key_cells) = (RowHasher::default(), Vec::new());
            for (column, field) in self.schema.columns.iter().zip(row.0) {
                let kind = column.column_type.kind;
                if let Field::Lob(lob) = field {
                    hasher.add(&kind.empty_value());
                    let mut pieces = LobPieces::new(kind, lob);
                    while let Some(piece) = pieces.next_piece()? {
                        hasher.extend(&piece);
                    }
                } else {
                    let value = adjust(column.id, values::read(column, field)?);
                    hasher.add(&value);
                    key_cells.extend(self.schema.key.contains(&column.id).then(|| Cell::new(column.id, value)));
                }
            }
            each(Key::of(&self.schema.key, &key_cells), hasher.finish())
        })
    }

    /// Adds the condition that a row is in the range and passes the filter.
    pub fn push_condition(&self, sql: &mut Sql) {
        sql.push("1 = 1");
        let KeyRange { after, through, is_single } = self.range;
        let (lower, from) = if *is_single { (through, ">=") } else { (after, ">") };
        for (bound, [strict, weak], last) in [(lower, [">", ">="], from), (through, ["<", "<="], "<=")] {
            if let Some(key) = bound {
                self.push_bound(sql, key, [strict, weak], last);
            }
        }
        for (column, allowed) in
            self.filter.iter().filter_map(|(id, allowed)| Some((self.schema.column(*id)?, allowed)))
        {
            sql.push(" AND ").push(&quoted(&column.name)).push(" IN (");
            for (index, value) in allowed.iter().enumerate() {
                sql.push(if index == 0 { "" } else { ", " }).padded_value(column.column_type, value);
            }
            sql.push(")");
        }
    }

    /// Adds a bound such as `a >= 1 AND (a > 1 OR b > 2)`. Each level's first term lets Oracle use the key's index.
    fn push_bound(&self, sql: &mut Sql, key: &Key, [strict, weak]: [&str; 2], last: &str) {
        let pairs: Vec<_> = self.key_columns().zip(&key.0).collect();
        sql.push(" AND ");
        for (index, (column, value)) in pairs.iter().enumerate() {
            if index + 1 == pairs.len() {
                self.push_comparison(sql, column, last, value);
            } else {
                self.push_comparison(sql, column, weak, value);
                self.push_comparison(sql.push(" AND ("), column, strict, value);
                sql.push(" OR ");
            }
        }
        sql.push(&")".repeat(pairs.len().saturating_sub(1)));
    }

    /// Adds one comparison, in which NULL sorts last. Only a policy's own `key` can hold NULL.
    fn push_comparison(&self, sql: &mut Sql, column: &Column, operator: &str, value: &Value) {
        let name = quoted(&column.name);
        match (value, operator) {
            (Value::Null, ">") => sql.push("1 = 0"),
            (Value::Null, "<=") => sql.push("1 = 1"),
            (Value::Null, ">=") => sql.push(&name).push(" IS NULL"),
            (Value::Null, _) => sql.push(&name).push(" IS NOT NULL"),
            _ => {
                // All character sets order an ASCII bound alike, so Oracle can use the index with no conversion.
                let is_plain = !column.column_type.kind.is_national() && value.content().is_some_and(<[u8]>::is_ascii);
                let converts = self.needs_conversion(column) && !is_plain;
                let compared = if converts { self.ordered(column) } else { unconverted(column) };
                sql.push("(").push(&compared).push(&format!(" {operator} "));
                match converts {
                    true => sql.bind(crate::Bind::Bytes(value.content().map(<[u8]>::to_vec))),
                    false => sql.value(column.column_type, value),
                };
                let takes_null = column.nullable && operator.starts_with('>');
                sql.push(&if takes_null { format!(" OR {name} IS NULL)") } else { ")".to_owned() })
            }
        };
    }

    fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.schema.key.iter().filter_map(|id| self.schema.column(*id))
    }

    fn needs_conversion(&self, column: &Column) -> bool {
        let kind = column.column_type.kind;
        kind.is_national() || kind.is_text() && !ORDERED_CHARACTER_SETS.contains(&self.character_set)
    }

    fn ordered(&self, column: &Column) -> String {
        let value = unconverted(column);
        if self.needs_conversion(column) { format!("UTL_I18N.STRING_TO_RAW({value}, 'AL32UTF8')") } else { value }
    }
}

/// The column as keys compare it. Oracle orders rowids by address, which is not the order of their text.
fn unconverted(column: &Column) -> String {
    if column.column_type.is_rowid() { values::selected(column) } else { quoted(&column.name) }
}
