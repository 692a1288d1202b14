//! What is peculiar to Oracle. `lab/test` runs these.

mod array_dml;
mod constraints;
mod helpers;
mod tables;
