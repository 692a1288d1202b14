//! What the tests of this suite share.

pub(super) use crate::support::postgres::*;
pub(super) use crate::support::*;

pub(super) const PLAIN: &str =
    "CREATE TABLE t (id integer PRIMARY KEY, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b')";

/// The servers write no WAL by themselves, so nothing can rely on that.
pub(super) fn prepared(tables: &str, policy: &str) -> Servers {
    let servers = Servers::new("fsync = off\nautovacuum = off\ncheckpoint_timeout = 1d", policy);
    servers.source.run(tables);
    servers
}

/// The tables are loaded.
pub(super) fn running(tables: &str, policy: &str) -> Servers {
    let mut servers = prepared(tables, policy);
    servers.start();
    servers.wait();
    servers
}
