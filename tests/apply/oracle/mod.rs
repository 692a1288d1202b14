//! What is peculiar to Oracle. `lab/test` runs these.

mod array_dml;
mod constraints;
mod ddl;
mod helpers;
mod tables;
