//! What the journal keeps of one redo row.

use redoferry_common::codec::frame;
use redoferry_common::{Cell, DataType, TableId};
use serde::{Deserialize, Serialize};

use crate::row::RowId;
use crate::sql::RowOp;

/// One statement on one row can be many redo rows, and one undo row cancels them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Link {
    StartsStatement,
    /// Starts the statement's next LOB, or is its closing update.
    StartsPart,
    Continues,
}

/// Offsets start at 0. Each action on a LOB has that column as the one cell of `set`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Action {
    Row(RowOp),
    /// `run` names a series of writes from offset 0, in case a trim proves it to be the whole new value.
    Write {
        offset: u64,
        length: u64,
        run: u32,
    },
    Trim {
        length: u64,
    },
    Erase {
        offset: u64,
        length: u64,
    },
    /// The whole value of an XML or 32K column, as bytes.
    Document {
        kind: DataType,
    },
    /// These columns must, or if possible should, be read from the table.
    Reselect {
        columns: Vec<u16>,
        is_required: bool,
    },
    /// Stops capture, unless it is undone or its transaction rolls back.
    Unreadable {
        cause: String,
    },
    /// The same on columns that no stream carries, without their values. It is kept for the undo row that may come.
    Uncarried(Box<Action>),
    /// The INTERNAL row that gave a statement its ROWID, behind its last LOB.
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub table: TableId,
    pub scn: u64,
    pub rowid: Option<RowId>,
    /// What its statement did to the row. `None` if nothing can undo it.
    pub statement_op: Option<RowOp>,
    pub link: Link,
    pub action: Action,
    #[serde(with = "frame::as_wire_bytes")]
    pub before: Vec<Cell>,
    #[serde(with = "frame::as_wire_bytes")]
    pub set: Vec<Cell>,
}

impl Record {
    pub(crate) fn weight(&self) -> usize {
        size_of::<Self>() + Cell::weight(&self.before) + Cell::weight(&self.set)
    }

    /// What it did at the source, whether or not that travels.
    pub(super) fn source_action(&self) -> &Action {
        match &self.action {
            Action::Uncarried(action) => action,
            action => action,
        }
    }

    pub(super) fn is_lob_call(&self) -> bool {
        matches!(
            self.source_action(),
            Action::Write { .. } | Action::Trim { .. } | Action::Erase { .. } | Action::Document { .. }
        )
    }
}
