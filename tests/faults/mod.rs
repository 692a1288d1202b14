//! Once, whole and in order, or a loud stop: real processes under faults, from an export to a SQLite target.

mod damage;
mod disks;
mod processes;
