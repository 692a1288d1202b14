//! Collects changes with the same statement text into arrays, each of which takes one round trip.
//!
//! A change joins the earliest array of its statement that comes no sooner than its row's last change, nor than the
//! changes that a foreign key ties it to. Any other dependence between rows can only end in an error, after which the
//! caller replays in order.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use redoferry_apply::target::Table;
use redoferry_common::{Change, Class, Error, Op, Result, TableName};

use super::constraints::Constraints;
use crate::values::Sql;
use crate::{Bind, Session};

const WEIGHT_MAX: usize = 16 << 20;
const ROWS_AT_ONCE: usize = 5000;

/// The last arrays that hold a table's inserts, and its other changes.
#[derive(Clone, Copy, Default)]
struct LastArrays {
    inserts: usize,
    others: usize,
}

#[derive(Default)]
pub(super) struct ArrayDml {
    arrays: Vec<(String, Vec<Vec<Bind>>)>,
    /// Indexes into `arrays`, rising.
    by_statement: HashMap<String, Vec<usize>>,
    /// By a hash of the row's name. A collision only keeps an order that is not needed.
    by_row: HashMap<u64, usize>,
    by_table: HashMap<TableName, LastArrays>,
    weight: usize,
}

/// Whether the catalog proves that the change touches one row at most, and nothing else.
pub(super) fn is_safe(constraints: &Constraints, op: Op) -> bool {
    !constraints.has_triggers
        && match op {
            Op::Insert => true,
            Op::Delete => {
                constraints.has_unique_key && constraints.cascades.is_empty() && !constraints.is_cascaded_into
            }
            _ => constraints.has_unique_key,
        }
}

impl ArrayDml {
    pub(super) fn is_full(&self) -> bool {
        self.weight >= WEIGHT_MAX
    }

    pub(super) fn add(&mut self, table: &Table, constraints: &Constraints, change: &Change, Sql { text, binds }: Sql) {
        let last_arrays = |name| self.by_table.get(name).copied().unwrap_or_default();
        let related = match change.op {
            Op::Delete => constraints.children.iter().map(|child| last_arrays(child).others).max(),
            _ => constraints.parents.iter().map(|parent| last_arrays(parent).inserts).max(),
        };
        let row =
            self.by_row.entry(FixedState::default().hash_one((&table.target, table.key_before(change)))).or_default();
        let earliest = related.unwrap_or(0).max(*row);
        let alike = self.by_statement.get(&text).map_or(&[][..], Vec::as_slice);
        *row = alike.get(alike.partition_point(|index| *index < earliest)).copied().unwrap_or(self.arrays.len());
        if *row == self.arrays.len() {
            self.by_statement.entry(text.clone()).or_default().push(*row);
            self.arrays.push((text, Vec::new()));
        }
        self.arrays[*row].1.push(binds);
        let last_arrays = self.by_table.entry(table.target.clone()).or_default();
        let last = if change.op == Op::Insert { &mut last_arrays.inserts } else { &mut last_arrays.others };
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
                    Ok(_) => return Err(Error::failed("one of the changes in an array found no row")),
                    // The kind is dropped, or apply would take it for the answer to whichever call led here.
                    Err(error) if error.class() == Class::Failed => return Err(Error::failed(error.message())),
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }
}
