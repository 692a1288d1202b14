//! The model of Oracle's redo: rows under locks, the transactions that change them, and what LogMiner shows of that.

mod answer;
mod change;
mod demo;
mod export;
mod record;
mod rows;
mod source;
mod table;

pub use answer::{CommittedTable, Comparison};
pub use change::{Change, Place};
pub use demo::SimulatedSource;
pub use export::Export;
pub use record::{NO_ROWID, Record, code};
pub use rows::{Rows, Transaction};
pub use source::{Source, Totals};
pub use table::{Table, TextRow, date_text, text_row};
