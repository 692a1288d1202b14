//! A bundle that the inbox had no room for, and when it is worth another try.

use redoferry_common::{Result, StreamName, StreamPosition};

use super::{Content, Endpoint, Ingested};

/// Everything that decides which batches the inbox accepts.
///
/// The rest of the receipt is left out, because reading a deferred bundle can change it and so cause an endless loop.
pub(crate) struct InboxSpace {
    bytes: u64,
    streams: Vec<StreamState>,
}

#[derive(PartialEq)]
struct StreamState {
    name: StreamName,
    stored: StreamPosition,
    applied: StreamPosition,
}

impl InboxSpace {
    pub(crate) fn measure(endpoint: &Endpoint) -> Result<Self> {
        let bytes = endpoint.setup.config.queue.inbox_limit_bytes.saturating_sub(endpoint.inbox.used_bytes()?);
        let state = |name| {
            let receipt = endpoint.inbox.receipt(&name)?;
            Ok(StreamState { name, stored: receipt.stored, applied: receipt.report.applied })
        };
        let streams = endpoint.setup.plan_for(&endpoint.peer).receives.into_iter().map(state).collect::<Result<_>>()?;
        Ok(Self { bytes, streams })
    }
}

pub(crate) struct DeferredBundle {
    pub(crate) serial: u64,
    bytes: u64,
    /// See [`Ingested::without_room`].
    positions: Vec<(StreamName, u64)>,
    /// The space before the attempt. Measuring afterwards could miss progress that apply made in between.
    tried_with: InboxSpace,
}

impl DeferredBundle {
    /// Stores a bundle of `bytes` as [`Endpoint::ingest`] does, and defers the bundle if a batch found no room.
    pub(crate) fn ingest(endpoint: &Endpoint, content: &mut Content, bytes: u64) -> Result<(Ingested, Option<Self>)> {
        let tried_with = InboxSpace::measure(endpoint)?;
        let mut ingested = endpoint.ingest(content)?;
        let (serial, positions) = (content.id.serial, std::mem::take(&mut ingested.without_room));
        Ok((ingested, (!positions.is_empty()).then_some(Self { serial, bytes, positions, tried_with })))
    }

    /// Whether to try the bundle again. A full inbox still accepts the batch that apply is waiting for.
    pub(crate) fn is_due(&self, space: &InboxSpace) -> bool {
        let is_next_in_line = |(name, after): &(StreamName, u64)| {
            space.streams.iter().any(|stream| stream.name == *name && *after <= stream.stored.entry)
        };
        self.bytes <= space.bytes
            || self.tried_with.streams != space.streams && self.positions.iter().any(is_next_in_line)
    }
}
