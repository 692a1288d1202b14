//! A seeded model of an Oracle source, for tests: applications that change rows, the redo that they leave, and a
//! session that answers capture's queries from both. It knows what really committed.

mod catalog;
mod condition;
mod ddl;
mod mining;
mod redo;
mod rows;
mod server;

pub use ddl::{Ddl, Object, Storage};
pub use redo::{Committed, Database};
pub use rows::{FIXED_TABLES, OBJECT_ID, RowChange, TABLES};
pub use server::{Server, Shared};
