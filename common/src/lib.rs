//! What every role shares: values, entries, the batch codec, key order and configuration.
//!
//! Nothing here touches a database or a socket.

mod advice;
pub mod codec;
pub mod config;
mod entry;
mod error;
#[cfg(feature = "harness")]
pub mod fuzzing;
mod key;
mod message;
mod notice;
pub mod packing;
mod process;
mod shape;
mod stream;
pub mod surroundings;
mod value;

pub use advice::{route_command, shell_word, table_flag};
pub use entry::{Cell, Change, Chunk, ChunkPurpose, Commit, DigestRun, Digests, Entry, Note, Op, Transaction, Xid};
pub use error::{Class, Context, Error, Result, printable};
pub use key::{Key, KeyRange, RowHasher, RowsDigest};
pub use message::{Edition, Failure, Finding, Instruction, Order, Receipt, Report};
pub use notice::{Cure, Drift};
pub use process::{Backoff, Shutdown};
pub use shape::{Column, ColumnType, Kind, RowFilter, Shape, TableId, TableName, admits, is_within, quoted};
pub use stream::{Batch, Position, StreamName};
pub use surroundings::{Instant, random_id, unix_millis, unix_seconds};
pub use value::{Moment, Value, Zoned};
