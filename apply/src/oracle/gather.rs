//! Gathering like statements into array DML.
//!
//! A change joins the earliest array of its statement that comes no sooner than its row's last change, nor than the
//! changes that a foreign key ties it to. Any other dependence between rows can only end in an error, after which the
//! caller replays in order.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use redoferry_common::{Change, Class, Error, Op, Result, TableName};
use redoferry_oracle::values::Sql;
use redoferry_oracle::{Bind, Session};

use super::rules::Rules;
use crate::table::Table;

const WEIGHT_MAX: usize = 16 << 20;
const ROWS_AT_ONCE: usize = 5000;

/// The last arrays that hold a table's inserts, and its other changes.
#[derive(Clone, Copy, Default)]
struct Reach {
    inserts: usize,
    others: usize,
}

#[derive(Default)]
pub(super) struct Gathered {
    arrays: Vec<(String, Vec<Vec<Bind>>)>,
    /// Indexes into `arrays`, rising.
    by_statement: HashMap<String, Vec<usize>>,
    /// By a hash of the row's name. Two rows that share one only keep an order that they needn't.
    by_row: HashMap<u64, usize>,
    by_table: HashMap<TableName, Reach>,
    weight: usize,
}

/// Whether the catalog proves that the change touches one row at most, and nothing else.
pub(super) fn is_safe(rules: &Rules, op: Op) -> bool {
    !rules.has_triggers
        && match op {
            Op::Insert => true,
            Op::Delete => rules.has_unique_key && rules.cascades.is_empty() && !rules.is_cascaded_into,
            _ => rules.has_unique_key,
        }
}

impl Gathered {
    pub(super) fn is_full(&self) -> bool {
        self.weight >= WEIGHT_MAX
    }

    pub(super) fn add(&mut self, table: &Table, rules: &Rules, change: &Change, Sql { text, binds }: Sql) {
        let reach = |name| self.by_table.get(name).copied().unwrap_or_default();
        let relatives = match change.op {
            Op::Delete => rules.children.iter().map(|child| reach(child).others).max(),
            _ => rules.parents.iter().map(|parent| reach(parent).inserts).max(),
        };
        let row =
            self.by_row.entry(FixedState::default().hash_one((&table.target, table.key_before(change)))).or_default();
        let earliest = relatives.unwrap_or(0).max(*row);
        let alike = self.by_statement.get(&text).map_or(&[][..], Vec::as_slice);
        *row = alike.get(alike.partition_point(|index| *index < earliest)).copied().unwrap_or(self.arrays.len());
        if *row == self.arrays.len() {
            self.by_statement.entry(text.clone()).or_default().push(*row);
            self.arrays.push((text, Vec::new()));
        }
        self.arrays[*row].1.push(binds);
        let reach = self.by_table.entry(table.target.clone()).or_default();
        let last = if change.op == Op::Insert { &mut reach.inserts } else { &mut reach.others };
        *last = (*last).max(*row);
        self.weight += change.weight();
    }

    /// No statement can change two rows, so the right total means that each changed one.
    pub(super) fn flush(&mut self, session: &mut dyn Session) -> Result<()> {
        if self.arrays.is_empty() {
            return Ok(());
        }
        for (text, rows) in std::mem::take(self).arrays {
            for rows in rows.chunks(ROWS_AT_ONCE) {
                match session.execute_many(&text, rows) {
                    Ok(count) if count == rows.len() as u64 => {}
                    Ok(_) => return Err(Error::failed("one of the gathered changes found no row")),
                    // Its code would be taken for the answer to whichever call led here.
                    Err(error) if error.class() == Class::Failed => return Err(Error::failed(error.message())),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
