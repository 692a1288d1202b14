-- The outbox's own tables in format version 1.

-- Batches beyond `head` are staged: capture has written them, but has not yet committed their pass.
CREATE TABLE streams (
    id INTEGER PRIMARY KEY, policy TEXT NOT NULL UNIQUE, identity INTEGER NOT NULL,
    head_run INTEGER NOT NULL, head INTEGER NOT NULL, purged INTEGER NOT NULL, checksum INTEGER NOT NULL);
CREATE TABLE runs (stream INTEGER NOT NULL, first INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (stream, first));
CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, request BLOB NOT NULL);

-- `tally` is the XOR of `last_id` and the checksums of all stream heads and state rows. The tally shows a row that is
-- lost or out of date, which no checksum within a row can.
CREATE TABLE journal (id INTEGER PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE journal_head (last_id INTEGER NOT NULL, tally INTEGER NOT NULL);
INSERT INTO journal_head VALUES (0, 0);
CREATE TABLE state (name TEXT PRIMARY KEY, content BLOB NOT NULL);

-- `confirmations` notes when every destination had applied up to an entry, which starts the grace period of that entry.
CREATE TABLE deliveries (
    stream INTEGER NOT NULL, destination TEXT NOT NULL, receipt BLOB NOT NULL, is_fork INTEGER NOT NULL,
    heard_at INTEGER NOT NULL, is_carried INTEGER NOT NULL, PRIMARY KEY (stream, destination));
CREATE TABLE confirmations (stream INTEGER NOT NULL, entry INTEGER NOT NULL, at INTEGER NOT NULL, PRIMARY KEY (stream, entry));
CREATE TABLE orders (
    id INTEGER PRIMARY KEY AUTOINCREMENT, stream INTEGER NOT NULL, destination TEXT NOT NULL,
    checksum INTEGER NOT NULL, content BLOB NOT NULL);

-- A destination that is detached has `detached_by`. One that is ordered to jump ahead has `reset_to`.
CREATE TABLE standings (
    stream INTEGER NOT NULL, destination TEXT NOT NULL, detached_by TEXT, reset_to INTEGER NOT NULL,
    since INTEGER NOT NULL, PRIMARY KEY (stream, destination));

-- For links that hold no session: their saved state, requests to send again, and how far a one-way route has sent.
CREATE TABLE link_states (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE resends (
    id INTEGER PRIMARY KEY AUTOINCREMENT, stream INTEGER NOT NULL, destination TEXT NOT NULL,
    first INTEGER NOT NULL, last INTEGER NOT NULL);
CREATE TABLE dispatches (
    stream INTEGER NOT NULL, destination TEXT NOT NULL, sent INTEGER NOT NULL, released INTEGER NOT NULL,
    PRIMARY KEY (stream, destination));
