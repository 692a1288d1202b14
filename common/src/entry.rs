//! The entries of a stream.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Key, KeyRange, LogPosition, RowsDigest, TableId, TableSchema, Timestamp, Value};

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
        let at_home = cells.get(usize::from(column)).filter(|cell| cell.column == column);
        at_home.or_else(|| cells.iter().find(|cell| cell.column == column)).map(|cell| &cell.value)
    }

    /// Roughly the memory that these cells take.
    pub fn weight(cells: &[Self]) -> usize {
        cells.iter().map(|cell| size_of::<Self>() + cell.value.heap_bytes()).sum()
    }
}

/// The size of the pieces in which a large LOB is read and sent.
pub const LOB_PIECE_BYTES: usize = 256 << 10;

/// LOB offsets start at 0. Offsets and lengths count code points in text, and bytes in a BLOB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    Insert,
    Update,
    Delete,
    /// Adds the value of the one cell to the end of that LOB. This is how a large LOB streams.
    LobAppend,
    /// Writes the value of the one cell over part of that LOB.
    LobWrite {
        offset: u64,
    },
    LobTrim {
        length: u64,
    },
    LobErase {
        offset: u64,
        length: u64,
    },
}

impl Op {
    pub fn is_lob_patch(self) -> bool {
        !matches!(self, Self::Insert | Self::Update | Self::Delete)
    }
}

/// One change to one row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub table: TableId,
    pub op: Op,
    /// The row's [`TableSchema::identifying_columns`] before the change. Empty for an insert.
    pub key: Vec<Cell>,
    /// The new values. Empty for a delete, and for a *touch*: the update that comes before a row moves or is deleted
    /// if it was the last to move onto its key in this transaction. Two rows may share a key for a moment, and
    /// without a touch the one that had it first is meant.
    ///
    /// An update that takes its row out of the stream's filter is a *handover* to another node, and gives every column
    /// that can be compared.
    pub set: Vec<Cell>,
}

impl Change {
    /// Whether this update gives its row another key.
    pub fn moves_row(&self, schema: &TableSchema) -> bool {
        let is_changed =
            |id: &u16| Cell::find(&self.set, *id).is_some_and(|new| Cell::find(&self.key, *id) != Some(new));
        self.op == Op::Update && schema.key.iter().any(is_changed)
    }

    /// Roughly the memory that this change takes. Batch limits are stated in it.
    pub fn weight(&self) -> usize {
        size_of::<Self>() + Cell::weight(&self.key) + Cell::weight(&self.set)
    }
}

/// A transaction id of 64 bits, in the three parts that Oracle shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Xid {
    pub segment: u16,
    pub slot: u16,
    pub sequence: u32,
}

impl Display for Xid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.segment, self.slot, self.sequence)
    }
}

/// How a source transaction ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub xid: Xid,
    pub position: LogPosition,
    /// By the source's own clock, in whole seconds. For people, never for ordering.
    pub time: Timestamp,
}

/// A source transaction, or one part of a large one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub commit: Commit,
    /// Whether the next entry is a further part.
    pub continues: bool,
    pub changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChunkPurpose {
    /// Fills a range that the [`ControlEvent::LoadBegins`] of this id emptied, and moves the table's load frontier to its end.
    Load { id: u64 },
    /// Replaces a range that was found to differ.
    Repair,
    /// Empties the table.
    Truncate,
}

impl ChunkPurpose {
    /// The id of the load that fills a table which a probe found empty. A table with rows passes its chunks over.
    pub const FIRST_LOAD: u64 = 0;
}

/// The rows of a key range as they stood at `as_of`, or one part of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chunk {
    pub table: TableId,
    pub purpose: ChunkPurpose,
    pub as_of: LogPosition,
    /// Of this part alone: the next begins where it ends. Everything, unless the schema [`TableSchema::is_ranged`].
    pub range: KeyRange,
    /// The one destination that needs it, or `None` for all.
    pub audience: Option<String>,
    pub continues: bool,
    /// Inserts, and the appends that complete their large LOBs. The batch codec stores them by column.
    #[serde(skip)]
    pub changes: Vec<Change>,
}

/// What some of a table holds at this point of the stream, for one destination to compare.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digests {
    pub table: TableId,
    pub audience: String,
    /// The origin has read the findings of entries up to here, so receipts can leave them out.
    pub answered_through: u64,
    pub runs: Vec<DigestRun>,
}

impl Digests {
    /// In all runs together. It bounds a finding, and so a receipt.
    pub const PARTS_MAX: usize = 256;

    /// Says that the stream lacks changes to the table. It is a digest that no table can match.
    pub fn gap(table: TableId, audience: &str) -> Self {
        let mut parts = vec![RowsDigest::default()];
        parts[0].count = u64::MAX;
        let runs = vec![DigestRun { range: KeyRange::default(), splits: Vec::new(), parts }];
        Self { table, audience: audience.to_owned(), answered_through: 0, runs }
    }

    pub fn is_gap(&self) -> bool {
        self.runs.iter().flat_map(|run| &run.parts).any(|part| part.count == u64::MAX)
    }
}

/// A key range, cut into parts that one scan reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DigestRun {
    pub range: KeyRange,
    /// The last key of each part but the last, rising.
    pub splits: Vec<Key>,
    /// One more than there are splits.
    pub parts: Vec<RowsDigest>,
}

impl DigestRun {
    pub fn part_holding(&self, key: &Key) -> usize {
        self.splits.partition_point(|split| split < key)
    }

    pub fn range_of(&self, part: usize) -> KeyRange {
        let after = part.checked_sub(1).and_then(|before| self.splits.get(before)).or(self.range.after.as_ref());
        KeyRange::new(after.cloned(), self.splits.get(part).or(self.range.through.as_ref()).cloned())
    }
}

/// An entry that carries no rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ControlEvent {
    /// From here on the table has this schema. A second schema for one table is DDL.
    Schema {
        table: TableId,
        schema: TableSchema,
    },
    /// Every row gets these values, as when a column is added with a default.
    DefaultFilled {
        table: TableId,
        set: Vec<Cell>,
    },
    /// The table was dropped at the source.
    TableDropped {
        table: TableId,
    },
    /// These tables' owned rows are cleared, and changes beyond each one's load frontier are skipped until it is
    /// loaded. It takes the place of any earlier load of theirs.
    LoadBegins {
        id: u64,
        /// Parents first. With their schemas, which a destination that was reset may lack.
        tables: Vec<(TableId, TableSchema)>,
        audience: Option<String>,
    },
    Digests(Digests),
    /// Changes before this are missing from the stream. Only a reset takes a destination past it.
    RedoLost,
    RolledBack(Commit),
    /// Everything that committed up to this position is in earlier entries. That completes the chunks read up to it.
    Heartbeat {
        through: LogPosition,
    },
    /// The destination has jumped here and keeps its rows, which may differ. It tolerates that until the mend ends.
    MendBegins {
        tables: Vec<(TableId, TableSchema)>,
        audience: String,
    },
    /// The digests from entry `equal_since` on all matched. That ends the mend, unless something was tolerated since.
    MendEnds {
        equal_since: u64,
        audience: String,
    },
    /// The table has left the policy, so no repair will come, nor the rest of its load.
    LoadCancelled {
        table: TableId,
    },
    /// No destination with a route needed the rest of these tables' loads, up to the one of this id. Should another
    /// still await one, only a reset takes it further.
    LoadAborted {
        newest_id: u64,
        tables: Vec<TableId>,
        audience: Option<String>,
    },
}

impl ControlEvent {
    /// Asks whether the table is empty. If it is, it waits for [`ChunkPurpose::FIRST_LOAD`], or for any other load.
    ///
    /// It is a default for no column, or to one destination digests of nothing. Format version 1 passes over both.
    pub fn probe(table: TableId, audience: Option<&str>) -> Self {
        match audience.map(str::to_owned) {
            Some(audience) => Self::Digests(Digests { table, audience, answered_through: 0, runs: Vec::new() }),
            None => Self::DefaultFilled { table, set: Vec::new() },
        }
    }

    /// The table that this asks about, if it is a probe.
    pub fn probed_table(&self) -> Option<TableId> {
        match self {
            Self::Digests(digests) if digests.runs.is_empty() => Some(digests.table),
            Self::DefaultFilled { table, set } if set.is_empty() => Some(*table),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Transaction(Transaction),
    Chunk(Box<Chunk>),
    ControlEvent(Box<ControlEvent>),
}

impl Entry {
    pub fn changes(&self) -> &[Change] {
        match self {
            Self::Transaction(transaction) => &transaction.changes,
            Self::Chunk(chunk) => &chunk.changes,
            Self::ControlEvent(_) => &[],
        }
    }

    /// The one destination that this entry is for, unless it is for all.
    pub fn audience(&self) -> Option<&str> {
        match self {
            Self::Transaction(_) => None,
            Self::Chunk(chunk) => chunk.audience.as_deref(),
            Self::ControlEvent(note) => match &**note {
                ControlEvent::LoadBegins { audience, .. } | ControlEvent::LoadAborted { audience, .. } => {
                    audience.as_deref()
                }
                ControlEvent::Digests(digests) => Some(&digests.audience),
                ControlEvent::MendBegins { audience, .. } | ControlEvent::MendEnds { audience, .. } => Some(audience),
                _ => None,
            },
        }
    }

    /// Whether this entry must be applied together with the next.
    pub fn continues(&self) -> bool {
        match self {
            Self::Transaction(transaction) => transaction.continues,
            Self::Chunk(chunk) => chunk.continues,
            Self::ControlEvent(_) => false,
        }
    }

    pub fn weight(&self) -> usize {
        let header = match self {
            Self::Transaction(_) => 0,
            Self::Chunk(chunk) => crate::packing::pack(chunk).len(),
            Self::ControlEvent(note) => crate::packing::pack(note).len(),
        };
        size_of::<Self>() + header + self.changes().iter().map(Change::weight).sum::<usize>()
    }
}

impl From<ControlEvent> for Entry {
    fn from(note: ControlEvent) -> Self {
        Self::ControlEvent(Box::new(note))
    }
}
