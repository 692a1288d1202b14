//! Which entries go into the next bundle, and what gives way when they don't fit.

use redoferry_common::{Error, Result};
use redoferry_queue::Severity;

use super::{Visit, Writer};
use crate::bundle::{Content, Exchange, Outgoing, Span, Troubles, gaps};
use crate::folder::ledger::{Ledger, Written};

/// What goes into one bundle.
#[derive(Default)]
pub(super) struct Cargo {
    pub(super) spans: Vec<(i64, Span)>,
    /// The stream and first entry of what didn't fit, and its bytes.
    pub(super) left: Option<(i64, u64, u64)>,
    pub(super) has_more: bool,
}

impl Writer {
    pub(super) fn unwritten(&mut self, exchange: &Exchange, outgoing: &Outgoing, ledger: &Ledger) -> Vec<Span> {
        let Outgoing { stream, delivery, .. } = outgoing;
        if std::mem::replace(&mut self.is_divided, exchange.has_link_for_loads()) != self.is_divided {
            self.passed_over.clear();
        }
        let is_blocked = delivery.receipt_version().is_some() && delivery.obstacle(stream).is_some();
        if outgoing.is_paused || delivery.is_detached() || is_blocked {
            return Vec::new();
        }
        let passed_over = self.passed_over.entry(stream.id).or_default();
        passed_over.retain(|span| span.1 > delivery.receipt.stored.entry);
        let others = ledger.spans_of(stream.id).chain(passed_over.iter().copied());
        gaps((stream.purged + 1, stream.head.entry), &delivery.receipt, others)
    }

    pub(super) fn pass_over(&mut self, stream: i64, span: Span) {
        let spans = self.passed_over.entry(stream).or_default();
        match spans.last_mut() {
            _ if span.0 > span.1 => {}
            Some(last) if last.1 + 1 == span.0 => last.1 = span.1,
            _ => spans.push(span),
        }
    }

    /// Adds batches of at most `room` bytes to the offers, which are in the order of `outgoing`.
    pub(super) fn load(
        &mut self,
        exchange: &Exchange,
        outgoing: &[Outgoing],
        ledger: &mut Ledger,
        content: &mut Content,
        mut room: u64,
    ) -> Result<Cargo> {
        let (mut cargo, mut budget) = (Cargo::default(), self.bundle_bytes_max.min(room));
        for (outgoing, offer) in outgoing.iter().zip(&mut content.offers) {
            let id = outgoing.stream.id;
            let requested = ledger.requested.iter().find(|(stream, _)| *stream == id).map(|(_, span)| *span);
            for span in requested.map_or_else(|| self.unwritten(exchange, outgoing, ledger), |span| vec![span]) {
                let haul = exchange.haul(&outgoing.stream, span, budget as usize, self.is_for_loads)?;
                let bytes = haul.bytes as u64;
                if bytes > if cargo.spans.is_empty() { room } else { budget } {
                    cargo.left.get_or_insert((id, span.0, bytes));
                    // What fits no bundle must not keep the other streams out.
                    if cargo.spans.is_empty() {
                        break;
                    }
                    cargo.has_more = true;
                    return Ok(cargo);
                }
                (room, budget) = (room.saturating_sub(bytes), budget.saturating_sub(bytes));
                let mut next = span.0;
                for batch in haul.batches {
                    self.pass_over(id, (next, batch.after.entry));
                    let own = (batch.after.entry + 1, batch.end().entry);
                    match cargo.spans.last_mut() {
                        Some((stream, last)) if *stream == id && last.1 + 1 == own.0 => last.1 = own.1,
                        _ => cargo.spans.push((id, own)),
                    }
                    next = own.1 + 1;
                    offer.batches.push(batch.into());
                }
                self.pass_over(id, (next, haul.through));
                if requested.is_some() {
                    ledger.requested =
                        Vec::from_iter((haul.through < span.1).then_some((id, (haul.through + 1, span.1))));
                }
                cargo.has_more |= requested.is_some();
                if haul.through < span.1 {
                    cargo.has_more = true;
                    return Ok(cargo);
                }
            }
        }
        Ok(cargo)
    }
}

pub(super) fn full(peer: &str) -> (Severity, Error) {
    let error = Error::transient("it is filled to its `capacity`, and more entries wait");
    (Severity::Warning, error.fix(format!("take the disk to {peer} and back, or mount another")))
}

/// Gives up a bundle that the peer can't apply before it has the entry that didn't fit. Says whether there was one.
pub(super) fn make_room(
    visit: &Visit,
    ledger: &mut Ledger,
    (stream, entry, _): (i64, u64, u64),
    needed: u64,
    capacity: u64,
    troubles: &mut Troubles,
) -> Result<bool> {
    if needed > capacity {
        let error = Error::failed(format!("entry {entry} needs {needed} bytes, which is more than its `capacity`"));
        troubles.insert("full".to_owned(), (Severity::Error, error.fix("raise `capacity` in nodes.toml")));
        return Ok(false);
    }
    let is_later = |written: &Written| {
        ledger.requested.is_empty()
            && visit.shelf.holds(ledger, written.serial)
            && written.spans.iter().all(|(id, span)| *id == stream && span.0 > entry)
    };
    let Some(later) = ledger.written.iter().rposition(is_later) else {
        troubles.insert("full".to_owned(), full(&visit.exchange.peer));
        return Ok(false);
    };
    ledger.written.remove(later);
    ledger.save(visit.exchange).map(|()| true)
}
