-- The inbox's own tables in format version 1.

-- `stored` ends the unbroken run of entries from the checkpoint on. `whole` ends the last complete transaction in that run.
CREATE TABLE streams (
    id INTEGER PRIMARY KEY, origin TEXT NOT NULL, policy TEXT NOT NULL,
    identity INTEGER NOT NULL DEFAULT 0, stored_run INTEGER NOT NULL DEFAULT 0, stored INTEGER NOT NULL DEFAULT 0,
    whole INTEGER NOT NULL DEFAULT 0, last_order INTEGER NOT NULL DEFAULT 0, report BLOB NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0, checksum INTEGER NOT NULL, UNIQUE (origin, policy));
CREATE TABLE own (identity INTEGER NOT NULL);
INSERT INTO own VALUES (random());
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, stream INTEGER NOT NULL, checksum INTEGER NOT NULL, content BLOB NOT NULL);

-- A stream has the pieces of at most one batch. `start` is where a piece lies in the payload.
CREATE TABLE partials (
    stream INTEGER NOT NULL, start INTEGER NOT NULL, identity INTEGER NOT NULL, after_run INTEGER NOT NULL,
    after INTEGER NOT NULL, last INTEGER NOT NULL, piece BLOB NOT NULL, UNIQUE (stream, start));

-- At a relay, the last receipt from the next hop of each lane.
CREATE TABLE onward (
    stream INTEGER PRIMARY KEY, receipt BLOB NOT NULL, heard_at INTEGER NOT NULL, is_carried INTEGER NOT NULL,
    inbox INTEGER NOT NULL);
