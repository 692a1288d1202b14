//! A destination node on any target, and short ways to write what an origin would send it.

mod entries;
mod node;
mod oracle;
mod postgres;
mod samples;
mod source;
mod sqlite;

pub(crate) use entries::*;
pub(crate) use node::{Database, EVERY_TABLE, Node};
pub(crate) use oracle::Oracle;
pub(crate) use postgres::Postgres;
pub(crate) use redoferry_common::{Cell, Change, ChunkPurpose, ControlEvent, Entry, LogPosition, Op, TableId, Value};
pub(crate) use samples::*;
pub(crate) use source::Source;
pub(crate) use sqlite::Sqlite;

/// Makes a test of each case for each target. A case that is not listed is reported as dead code.
macro_rules! on_every_target {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn sqlite() {
                super::$case::<crate::rig::Sqlite>();
            }

            #[test]
            #[ignore = "needs Oracle or the lab"]
            fn oracle() {
                super::$case::<crate::rig::Oracle>();
            }

            #[test]
            #[ignore = "needs PostgreSQL"]
            fn postgres() {
                super::$case::<crate::rig::Postgres>();
            }
        }
    )*};
}
