//! A bundle that the inbox had no room for, and when it is worth another try.

use redoferry_common::{Result, StreamName, StreamPosition};

use super::Exchange;

/// All that decides what the inbox admits.
///
/// The rest of a receipt has no place here: reading an old bundle again can change that, and so call for itself.
pub(crate) struct Room {
    bytes: u64,
    streams: Vec<Reach>,
}

#[derive(PartialEq)]
struct Reach {
    name: StreamName,
    stored: StreamPosition,
    applied: StreamPosition,
}

impl Room {
    pub(crate) fn measure(exchange: &Exchange) -> Result<Self> {
        let bytes = exchange.setup.config.queue.inbox_limit_bytes.saturating_sub(exchange.inbox.used_bytes()?);
        let reach = |name| {
            let receipt = exchange.inbox.receipt(&name)?;
            Ok(Reach { name, stored: receipt.stored, applied: receipt.report.applied })
        };
        let streams = exchange.setup.plan_for(&exchange.peer).takes.into_iter().map(reach).collect::<Result<_>>()?;
        Ok(Self { bytes, streams })
    }
}

pub(crate) struct Leftover {
    pub(crate) serial: u64,
    pub(crate) bytes: u64,
    /// See [`super::Taken::without_room`].
    pub(crate) afters: Vec<(StreamName, u64)>,
    /// From before the try, so that no progress of apply can slip in between.
    pub(crate) tried_with: Room,
}

impl Leftover {
    /// A full inbox still admits what apply is waiting for.
    pub(crate) fn is_due(&self, room: &Room) -> bool {
        let is_next_in_line = |(name, after): &(StreamName, u64)| {
            room.streams.iter().any(|stream| stream.name == *name && *after <= stream.stored.entry)
        };
        self.bytes <= room.bytes || self.tried_with.streams != room.streams && self.afters.iter().any(is_next_in_line)
    }
}
