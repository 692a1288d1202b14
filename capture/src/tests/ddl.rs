//! DDL, from its text in redo to the entries of a stream.
