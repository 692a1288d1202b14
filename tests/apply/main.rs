//! Apply from the outside: entries go into a real inbox, and rows and reports come out.
//!
//! Every target must pass `conformance`. The other modules hold what is peculiar to one database.

#[macro_use]
mod rig;

mod conformance;
mod oracle;
mod sqlite;
