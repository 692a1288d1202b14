//! The captured tables: the layout of each, how DDL changes it, and how its redo is decoded.

mod charset;
mod ddl_effects;
mod decode;
mod former_names;
mod keys;
mod layout;
mod registry;
mod stored;
mod unlogged;

pub use charset::{CharacterSet, Encodings};
pub(crate) use ddl_effects::{DdlEffect, DdlRow, confirm_layout, follow_ddl};
pub use decode::{Decoded, Decoder, bytes_of};
pub use layout::{Layout, Table};
pub(crate) use registry::TableRegistry;
