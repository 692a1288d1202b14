//! PostgreSQL 14 and later, as a source and as a target. `docs/internals/postgres.md` explains the design.

mod catalog;
mod cluster;
mod column;
mod conditions;
mod errors;
mod login;
mod names;
mod requirement;
mod session;
mod socket;
pub mod source;
pub mod target;
mod types;
mod values;
mod wire;

pub use cluster::Cluster;
pub use login::connect;
pub use names::sql_name;
pub use requirement::Requirement;
pub use session::Session;
