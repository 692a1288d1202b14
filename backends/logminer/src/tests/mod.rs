//! Capture from end to end: exports and a model of Oracle's redo in, the outbox's entries out.

mod catalog;
mod ddl;
mod export_files;
mod exports;
mod feedback;
mod histories;
mod jobs;
mod live;
mod lobs;
mod migration;
mod node;
mod replica;
mod rig;
mod savepoints;
mod scripted;
mod tables;

use node::{Node, TABLE_T, committed};
pub(crate) use scripted::Scripted;
