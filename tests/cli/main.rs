//! The programs from the outside, with exports for a source and SQLite for a target.

mod bundles;
mod check;
mod commands;
mod edits;
mod exports;
mod fleet;
mod manual;
mod nodes;
mod privacy;
mod replay;
mod status;
#[path = "../support/mod.rs"]
mod support;
mod two;
mod variants;
mod web;
