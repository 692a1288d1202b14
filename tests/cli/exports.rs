//! Exports as a DBA makes and delivers them.
