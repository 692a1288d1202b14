//! Apply from the outside: entries go into a real inbox, and rows and reports come out.

mod chunks;
mod ddl;
mod failures;
mod gathering;
mod limits;
mod migration;
mod node;
mod numbers;
mod on_error;
mod oracle;
mod order;
mod site;
mod traps;
mod values;
