//! Capture from end to end: exports and a model of Oracle's redo in, the outbox's entries out.

mod catalog;
mod cost;
mod ddl;
mod exact;
mod export_files;
mod exports;
mod histories;
mod jobs;
mod live;
mod lobs;
mod migration;
mod node;
mod replica;
mod rig;
mod savepoints;
mod tables;

pub(crate) use node::Scripted;
use node::{Node, TABLE_T, assert_fails, committed};
