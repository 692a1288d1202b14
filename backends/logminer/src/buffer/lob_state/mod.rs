//! What a transaction remembers between the redo rows of one statement on LOBs, XML or 32K strings.

mod early_writes;
mod state;
mod statement;

pub(super) use early_writes::{VALUE_BYTES_MAX, add_early_write, attach_early_writes};
pub(super) use state::{LobState, LobTarget, NewLocator};
pub(super) use statement::LobStatement;
