//! What every role shares: values, entries, the batch codec, key order and configuration.
//!
//! Nothing here touches a database or a socket.

mod advice;
pub mod codec;
pub mod config;
mod entry;
pub mod environment;
mod error;
mod key;
mod message;
mod notice;
pub mod packing;
mod position;
mod process;
mod schema;
mod stream;
mod value;

pub use advice::{route_command, shell_word, table_flag};
pub use entry::{
    Cell, Change, Chunk, ChunkPurpose, Commit, ControlEvent, DigestRun, Digests, Entry, LOB_PIECE_BYTES, Op,
    Transaction, Xid,
};
pub use environment::{Instant, random_id, unix_millis, unix_seconds};
pub use error::{Class, Context, DatabaseCode, Error, ErrorKind, Result, printable};
pub use key::{Key, KeyRange, RowHasher, RowsDigest};
pub use message::{ApplyReport, DigestResult, Failure, Instruction, Order, Receipt, ReceiptVersion};
pub use notice::{Drift, DriftRemedy};
pub use position::LogPosition;
pub use process::{Backoff, Shutdown};
pub use schema::{Column, ColumnType, DataType, RowFilter, TableId, TableName, TableSchema, admits, is_within, quoted};
pub use stream::{Batch, StreamName, StreamPosition};
pub use value::{Timestamp, Value, Zoned};
