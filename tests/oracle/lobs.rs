//! LOBs of every size, by load and by redo.
