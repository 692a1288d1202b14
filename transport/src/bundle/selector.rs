//! Chooses the entries for the next bundle.

use std::collections::BTreeMap;

use redoferry_common::{Result, StreamName};

use super::sent_log::StreamSpan;
use super::{Content, Endpoint, Outgoing, SentLog, Span, gaps};
use crate::session::SessionStore;

/// What goes into one bundle.
#[derive(Default)]
pub(super) struct Selection {
    pub(super) spans: Vec<StreamSpan>,
    pub(super) overflow: Option<Overflow>,
    pub(super) has_more: bool,
}

/// The first entry that did not fit, and the bytes that it needs.
#[derive(Clone, Copy)]
pub(super) struct Overflow {
    pub(super) stream: i64,
    pub(super) entry: u64,
    pub(super) bytes: u64,
}

#[derive(Default)]
pub(crate) struct Selector {
    /// For each stream, the entries that belong on the pair's other links.
    skipped: BTreeMap<i64, Vec<Span>>,
    is_divided: bool,
}

impl Selector {
    /// Returns a stream that has entries for this link, if there is one.
    pub(crate) fn waiting_stream(&mut self, endpoint: &Endpoint, log: &SentLog) -> Result<Option<StreamName>> {
        for outgoing in endpoint.outgoing()? {
            while let Some(span) = self.unwritten(endpoint, &outgoing, log).first().copied() {
                let Some(batch) = endpoint.queues().batch_holding(&outgoing.stream, span.0)? else { break };
                if endpoint.filter()(&batch) {
                    return Ok(Some(outgoing.name));
                }
                self.skip(outgoing.stream.id, (span.0, batch.end().entry));
            }
        }
        Ok(None)
    }

    pub(super) fn unwritten(&mut self, endpoint: &Endpoint, outgoing: &Outgoing, log: &SentLog) -> Vec<Span> {
        let Outgoing { stream, delivery, .. } = outgoing;
        if std::mem::replace(&mut self.is_divided, endpoint.has_link_for_loads()) != self.is_divided {
            self.skipped.clear();
        }
        let is_blocked = delivery.receipt_version().is_some() && delivery.obstacle(stream).is_some();
        if outgoing.is_paused || delivery.is_detached() || is_blocked {
            return Vec::new();
        }
        let skipped = self.skipped.entry(stream.id).or_default();
        skipped.retain(|span| span.1 > delivery.receipt.stored.entry);
        let others = log.spans_of(stream.id).chain(skipped.iter().copied());
        gaps((stream.purged + 1, stream.head.entry), &delivery.receipt, others)
    }

    fn skip(&mut self, stream: i64, span: Span) {
        let spans = self.skipped.entry(stream).or_default();
        match spans.last_mut() {
            _ if span.0 > span.1 => {}
            Some(last) if last.1 + 1 == span.0 => last.1 = span.1,
            _ => spans.push(span),
        }
    }

    /// Adds batches of at most `room` bytes to the offers, which are in the order of `outgoing`.
    pub(super) fn select(
        &mut self,
        endpoint: &Endpoint,
        outgoing: &[Outgoing],
        log: &mut SentLog,
        content: &mut Content,
        mut room: u64,
        bundle_bytes_max: u64,
    ) -> Result<Selection> {
        let (mut selection, mut budget) = (Selection::default(), bundle_bytes_max.min(room));
        for (outgoing, offer) in outgoing.iter().zip(&mut content.offers) {
            let id = outgoing.stream.id;
            let requested = log.requested.filter(|it| it.stream == id).map(|it| it.span());
            for span in requested.map_or_else(|| self.unwritten(endpoint, outgoing, log), |span| vec![span]) {
                let read = endpoint.read_batches(&outgoing.stream, span, budget as usize)?;
                let bytes = read.bytes as u64;
                if bytes > if selection.spans.is_empty() { room } else { budget } {
                    selection.overflow.get_or_insert(Overflow { stream: id, entry: span.0, bytes });
                    // An entry that fits no bundle must not block the other streams.
                    if selection.spans.is_empty() {
                        break;
                    }
                    selection.has_more = true;
                    return Ok(selection);
                }
                (room, budget) = (room.saturating_sub(bytes), budget.saturating_sub(bytes));
                let mut next = span.0;
                for batch in read.batches {
                    self.skip(id, (next, batch.after.entry));
                    let own = StreamSpan { stream: id, first: batch.after.entry + 1, last: batch.end().entry };
                    match selection.spans.last_mut() {
                        Some(before) if before.stream == id && before.last + 1 == own.first => before.last = own.last,
                        _ => selection.spans.push(own),
                    }
                    next = own.last + 1;
                    offer.batches.push(batch.into());
                }
                self.skip(id, (next, read.through));
                if requested.is_some() {
                    let rest = StreamSpan { stream: id, first: read.through + 1, last: span.1 };
                    log.requested = (rest.first <= rest.last).then_some(rest);
                }
                selection.has_more |= requested.is_some();
                if read.through < span.1 {
                    selection.has_more = true;
                    return Ok(selection);
                }
            }
        }
        Ok(selection)
    }
}
