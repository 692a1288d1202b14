-- The tables that both queues have in format version 1.

-- `after` is the entry before the first of the batch. `whole` is the last entry that ends a transaction, if any does.
CREATE TABLE batches (
    stream INTEGER NOT NULL, after INTEGER NOT NULL, last INTEGER NOT NULL, whole INTEGER,
    identity INTEGER NOT NULL, after_run INTEGER NOT NULL, run INTEGER NOT NULL, checksum INTEGER NOT NULL,
    changes INTEGER NOT NULL, bytes INTEGER NOT NULL, stored_at INTEGER NOT NULL, payload BLOB NOT NULL);
CREATE UNIQUE INDEX batches_by_entry ON batches (stream, last);

-- The alerts that `redoferry status` shows.
CREATE TABLE conditions (
    role TEXT NOT NULL, subject TEXT NOT NULL, is_error INTEGER NOT NULL, message TEXT NOT NULL, fix TEXT,
    since INTEGER NOT NULL, PRIMARY KEY (role, subject));

-- The progress of each stream. In the inbox, `destination` is empty.
CREATE TABLE paces (
    stream INTEGER NOT NULL, destination TEXT NOT NULL, content BLOB NOT NULL, PRIMARY KEY (stream, destination));

CREATE TABLE pauses (
    origin TEXT NOT NULL, policy TEXT NOT NULL, destination TEXT NOT NULL, given_by TEXT NOT NULL,
    since INTEGER NOT NULL, PRIMARY KEY (origin, policy, destination));
