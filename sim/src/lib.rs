//! Simulated redo and links, for the demo and tests.

mod line;
mod redo;

pub use line::Line;
pub use redo::*;
