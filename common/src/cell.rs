//! One column's value in a row.

use serde::{Deserialize, Serialize};

use crate::Value;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    /// A [`crate::Column::id`].
    pub column: u16,
    pub value: Value,
}

impl Cell {
    pub fn new(column: u16, value: Value) -> Self {
        Self { column, value }
    }

    pub fn find(cells: &[Self], column: u16) -> Option<&Value> {
        let at_own_index = cells.get(usize::from(column)).filter(|cell| cell.column == column);
        at_own_index.or_else(|| cells.iter().find(|cell| cell.column == column)).map(|cell| &cell.value)
    }

    /// Roughly the memory that these cells take.
    pub fn weight(cells: &[Self]) -> usize {
        cells.iter().map(|cell| size_of::<Self>() + cell.value.heap_bytes()).sum()
    }
}
