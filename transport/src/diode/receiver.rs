//! The receiving end: stores what arrives, and works out what didn't. It has no way to send.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Error, Receipt, Result, StreamName, route_command};
use redoferry_queue::Severity;

use super::Terms;
use super::packet::{Assembler, Received, refusal};
use crate::bundle::{Exchange, Span, Stamp, Troubles, gaps};

const SILENT_AFTER_HEARTBEATS: u32 = 6;
/// By then the carousel has had three tries.
const LACK_IS_ERROR_AFTER: Duration = Duration::from_secs(300);
const MISHAP_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Keeps a flood of bad packets from becoming a flood of writes and log lines.
const MISHAP_REPLACED_AFTER: Duration = Duration::from_secs(10);
const SPANS_NAMED_MAX: usize = 32;

pub(super) struct Receiver {
    terms: Terms,
    assembler: Assembler,
    /// The highest stamp of each of the sender's runs. Only the sender can add to them.
    newest: BTreeMap<u64, Stamp>,
    heard_at: Duration,
    streams: BTreeMap<StreamName, Heard>,
    mishaps: BTreeMap<&'static str, (Duration, Error)>,
}

#[derive(Default)]
struct Heard {
    head: u64,
    purged: u64,
    /// The first entry that is lacking, and since when.
    lacking: Option<(u64, Duration)>,
}

impl Receiver {
    pub(super) fn new(terms: Terms, now: Duration) -> Self {
        let (assembler, streams, mishaps) = Default::default();
        Self { terms, assembler, newest: BTreeMap::new(), heard_at: now, streams, mishaps }
    }

    pub(super) fn receive(&mut self, exchange: &Exchange, packet: &[u8], now: Duration) -> Result<()> {
        let opened = match self.assembler.receive(packet) {
            Received::Part => return Ok(()),
            Received::Bundle(bundle) => exchange.unseal(&bundle),
            Received::Invalid => {
                self.note("packet", refusal(packet), now);
                return Ok(());
            }
        };
        let mut content = match opened {
            Ok(content) => content,
            Err(error) => {
                self.note("bundle", error.within("rejected a bundle").fix("check what else sends to this port"), now);
                return Ok(());
            }
        };
        let mut taken = exchange.take(&mut content)?;
        if let Some(refusal) = taken.refusals.pop() {
            self.note("stream", refusal.within("rejected part of a bundle"), now);
        }
        if !taken.without_room.is_empty() {
            let error = Error::failed("dropped entries that the inbox had no room for");
            self.note("inbox", error.fix("get apply going, or raise `inbox_limit`; the origin repeats them"), now);
        }
        if self.newest.entry(content.stamp.author).or_default().advance_to(content.stamp) {
            self.heard_at = now;
            for offer in content.offers {
                let heard = self.streams.entry(offer.name).or_default();
                (heard.head, heard.purged) = (offer.head, offer.purged);
            }
        }
        Ok(())
    }

    fn note(&mut self, subject: &'static str, error: Error, now: Duration) {
        if self.mishaps.get(subject).is_none_or(|(at, _)| now >= *at + MISHAP_REPLACED_AFTER) {
            self.mishaps.insert(subject, (now, error));
        }
    }

    pub(super) fn troubles(&mut self, exchange: &Exchange, now: Duration) -> Result<Troubles> {
        let (mut troubles, peer) = (Troubles::new(), &exchange.peer);
        self.mishaps.retain(|_, (at, _)| now < *at + MISHAP_SHOWN_FOR);
        // Anybody can cause these, so they must not make the node unhealthy. Silence and lack do.
        troubles.extend(
            self.mishaps.iter().map(|(subject, (_, it))| (subject.to_string(), (Severity::Warning, it.clone()))),
        );
        let patience = self.terms.heartbeat_every() * SILENT_AFTER_HEARTBEATS;
        if now > self.heard_at + patience {
            let error = Error::transient(format!("silence: no heartbeat has come for over {} s", patience.as_secs()));
            let error = error.fix(format!("check the line, and that transport runs at {peer}"));
            troubles.insert("silence".to_owned(), (Severity::Error, error));
        }
        let takes = exchange.setup.plan_for(peer).takes;
        self.streams.retain(|name, _| takes.contains(name));
        for (name, heard) in &mut self.streams {
            let receipt = exchange.inbox.receipt(name)?;
            let lacking = gaps((1, heard.head), &receipt, []);
            let since = |first| heard.lacking.filter(|known| known.0 == first).unwrap_or((first, now));
            heard.lacking = lacking.first().map(|span| since(span.0));
            let Some((first, since)) = heard.lacking else { continue };
            let is_gone = first <= heard.purged;
            let is_error = is_gone || now >= since + LACK_IS_ERROR_AFTER && !exchange.has_link_for_loads();
            let error = lack(name, &exchange.setup.config.node, &lacking, is_gone);
            troubles.insert(name.to_string(), (if is_error { Severity::Error } else { Severity::Warning }, error));
        }
        Ok(troubles)
    }
}

fn lack(name: &StreamName, node: &str, lacking: &[Span], is_gone: bool) -> Error {
    // Beyond the spans that a receipt lists, gaps would be guesses.
    const { assert!(SPANS_NAMED_MAX < Receipt::SPANS_BEYOND_MAX) };
    let text = |(first, last): &Span| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let spans = lacking.iter().take(SPANS_NAMED_MAX).map(text).collect::<Vec<_>>().join(" ");
    let more = if lacking.len() > SPANS_NAMED_MAX { " and later ones" } else { "" };
    let [reload, resend] = ["reload", "resend"].map(|action| route_command(action, &name.policy, node));
    let origin = &name.origin;
    Error::failed(format!("{name} lacks entries {spans}{more}")).fix(match is_gone {
        true => format!("{origin} no longer has them all, so run `{reload}` there"),
        false => format!("wait for them to be repeated, or run `{resend} {spans}` at {origin}"),
    })
}
