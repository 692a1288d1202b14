//! Publishing: from a source's events to the entries of each policy's stream.

mod admission;
mod changes;
mod handover;
mod key_updates;
mod letter_case;
mod lost_handovers;
mod owners;
mod publisher;
mod reload;
pub(crate) mod requests;
mod reselect;
mod reset;
mod schema_changes;
mod stream;
mod table;
#[cfg(test)]
mod tests;

pub(crate) use admission::Occasion;
pub(crate) use publisher::Publisher;
pub(crate) use stream::Context;
#[cfg(test)]
pub(crate) use table::PublishedTable;
