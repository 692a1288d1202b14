//! Who can read the rows that a node keeps on disk.
