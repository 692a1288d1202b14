//! The entry points of Redoferry's four programs. This is not a library for other crates.

#[doc(hidden)]
pub mod backends;
mod cli;
mod commands;
mod origin;
mod pair;
mod process;
mod queues;
mod roles;
mod selection;
mod status;
mod web;
mod wording;

use std::process::ExitCode;

use redoferry_queue::Role;

/// Rows are made and dropped by the million, often on different threads.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[doc(hidden)]
pub fn operator_main() -> ExitCode {
    process::run(cli::operator)
}

#[doc(hidden)]
pub fn capture_main() -> ExitCode {
    process::run(cli::capture)
}

#[doc(hidden)]
pub fn transport_main() -> ExitCode {
    process::run(|| cli::one_role(Role::Transport))
}

#[doc(hidden)]
pub fn apply_main() -> ExitCode {
    process::run(|| cli::one_role(Role::Apply))
}
