//! The receiving end: stores what arrives, and works out what didn't. It has no way to send.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::{Error, Receipt, Result, StreamName, route_command};
use redoferry_queue::Severity;

use super::DiodeSettings;
use super::packet::{Reassembler, Received, refusal};
use crate::Alerts;
use crate::bundle::{BundleId, Content, Endpoint, Span, gaps};

const SILENT_AFTER_HEARTBEATS: u32 = 6;
/// By this time the carousel has repeated an entry three times.
const MISSING_IS_ERROR_AFTER: Duration = Duration::from_secs(300);
const WARNING_SHOWN_FOR: Duration = Duration::from_secs(600);
/// Keeps a flood of bad packets from becoming a flood of writes and log lines.
const WARNING_REPLACED_AFTER: Duration = Duration::from_secs(10);
const SPANS_NAMED_MAX: usize = 32;
const CHECK_SENDERS: &str = "check what else sends to this port";

#[derive(Default)]
pub(super) struct Receiver {
    settings: DiodeSettings,
    reassembler: Reassembler,
    /// The newest bundle id from each run of the sender. Only the authenticated sender can add to this map.
    newest: BTreeMap<u64, BundleId>,
    heard_at: Duration,
    streams: BTreeMap<StreamName, Announced>,
    warnings: BTreeMap<&'static str, (Duration, Error)>,
}

#[derive(Default)]
struct Announced {
    head: u64,
    purged: u64,
    /// The first missing entry, and the time since when it is missing.
    missing: Option<(u64, Duration)>,
}

impl Receiver {
    pub(super) fn new(settings: DiodeSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// Takes one packet. `now` counts from the start of this receiver.
    pub(super) fn receive(&mut self, endpoint: &Endpoint, packet: &[u8], now: Duration) -> Result<()> {
        match self.reassembler.receive(packet) {
            Received::Incomplete => {}
            Received::Invalid => self.warn("packet", refusal(packet), now),
            Received::Bundle(bundle) => match endpoint.unseal(&bundle) {
                Ok(content) => self.store(endpoint, content, now)?,
                Err(error) => self.warn("bundle", error.within("rejected a bundle").fix(CHECK_SENDERS), now),
            },
        }
        Ok(())
    }

    fn store(&mut self, endpoint: &Endpoint, mut content: Content, now: Duration) -> Result<()> {
        let mut ingested = endpoint.ingest(&mut content)?;
        if let Some(refusal) = ingested.refusals.pop() {
            self.warn("stream", refusal.within("rejected part of a bundle"), now);
        }
        if !ingested.without_room.is_empty() {
            let error = Error::failed("dropped entries that the inbox had no room for");
            let fix = "make sure that apply runs, or raise `inbox_limit`; the origin sends the entries again";
            self.warn("inbox", error.fix(fix), now);
        }
        let newest = self.newest.entry(content.id.author).or_default();
        if newest.is_superseded_by(content.id) {
            (*newest, self.heard_at) = (content.id, now);
            for offer in content.offers {
                let heard = self.streams.entry(offer.name).or_default();
                (heard.head, heard.purged) = (offer.head, offer.purged);
            }
        }
        Ok(())
    }

    fn warn(&mut self, subject: &'static str, error: Error, now: Duration) {
        if self.warnings.get(subject).is_none_or(|(at, _)| now >= *at + WARNING_REPLACED_AFTER) {
            self.warnings.insert(subject, (now, error));
        }
    }

    pub(super) fn alerts(&mut self, endpoint: &Endpoint, now: Duration) -> Result<Alerts> {
        let (mut alerts, peer) = (Alerts::new(), &endpoint.peer);
        self.warnings.retain(|_, (at, _)| now < *at + WARNING_SHOWN_FOR);
        // Anybody can cause these, so they are only warnings. Silence and missing entries are errors.
        for (subject, (_, error)) in &self.warnings {
            alerts.insert(subject.to_string(), (Severity::Warning, error.clone()));
        }
        let timeout = self.settings.heartbeat_every() * SILENT_AFTER_HEARTBEATS;
        if now > self.heard_at + timeout {
            let error = Error::transient(format!("silence: no heartbeat has arrived for over {} s", timeout.as_secs()));
            let error = error.fix(format!("check the link, and that transport runs at {peer}"));
            alerts.insert("silence".to_owned(), (Severity::Error, error));
        }
        let receives = endpoint.setup.plan_for(peer).receives;
        self.streams.retain(|name, _| receives.contains(name));
        for (name, heard) in &mut self.streams {
            let receipt = endpoint.inbox.receipt(name)?;
            let missing = gaps((1, heard.head), &receipt, []);
            let since = |first| heard.missing.filter(|known| known.0 == first).unwrap_or((first, now));
            heard.missing = missing.first().map(|span| since(span.0));
            let Some((first, since)) = heard.missing else { continue };
            let is_gone = first <= heard.purged;
            let is_error = is_gone || now >= since + MISSING_IS_ERROR_AFTER && !endpoint.has_link_for_loads();
            let error = missing_entries(name, &endpoint.setup.config.node, &missing, is_gone);
            alerts.insert(name.to_string(), (if is_error { Severity::Error } else { Severity::Warning }, error));
        }
        Ok(alerts)
    }
}

fn missing_entries(name: &StreamName, node: &str, missing: &[Span], is_gone: bool) -> Error {
    // Beyond the spans that a receipt lists, gaps would be guesses.
    const { assert!(SPANS_NAMED_MAX < Receipt::SPANS_BEYOND_MAX) };
    let text = |(first, last): &Span| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let spans = missing.iter().take(SPANS_NAMED_MAX).map(text).collect::<Vec<_>>().join(" ");
    let more = if missing.len() > SPANS_NAMED_MAX { " and later ones" } else { "" };
    let [reload, resend] = ["reload", "resend"].map(|action| route_command(action, &name.policy, node));
    let origin = &name.origin;
    Error::failed(format!("{name} lacks entries {spans}{more}")).fix(match is_gone {
        true => format!("{origin} no longer has them all, so run `{reload}` there"),
        false => format!("wait for them to be repeated, or run `{resend} {spans}` at {origin}"),
    })
}
