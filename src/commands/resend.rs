//! `redoferry resend`: sends entries again over a folder or a diode.

use std::path::Path;

use redoferry_common::config::{Config, Policy};
use redoferry_common::{Error, Result, route_command};
use redoferry_queue::Role;

use crate::origin::Origin;
use crate::process::say;
use crate::selection::{label, lower_case, no_such_route};
use crate::wording::count;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The policy whose entries these are
    #[arg(long, value_name = "NAME", value_parser = lower_case)]
    policy: String,
    /// The destination that lacks them
    #[arg(long, value_name = "NODE", value_parser = lower_case)]
    to: String,
    /// The entries, as `redoferry status` names them at the destination
    #[arg(required = true, num_args = 1..=256, value_name = "FIRST[-LAST]", value_parser = span)]
    entries: Vec<(u64, u64)>,
}

fn span(text: &str) -> Result<(u64, u64)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let span = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| 0 < *first && first <= last);
    span.ok_or_else(|| {
        Error::usage("this is not a range of entries").fix("write it like 17 or 17-40; entries count from 1")
    })
}

pub(crate) fn run(folder: &Path, Options { policy, to, entries }: &Options) -> Result<()> {
    let config = Config::load(folder)?;
    let route = config.routes_out().find(|route| Policy::matches_name(&route.stream.policy, policy) && route.to == *to);
    let route = route.ok_or_else(|| no_such_route(config.routes_out()))?;
    if !route.via.is_empty() {
        return Err(Error::usage(format!(
            "the route to {to} is relayed, and each hop sends what is missing by itself"
        ))
        .fix("for a lost disk, send another, or lower `resend_after` of that link"));
    }
    if !config.links_to(to).any(|link| !link.is_session() && link.leads_to(to)) {
        return Err(Error::usage(format!("no folder or diode leads to {to}"))
            .fix("other links send what is missing by themselves; see `redoferry status`"));
    }
    let origin = Origin::open(&config)?;
    let stream = origin
        .outbox
        .stream(&route.stream.policy)?
        .ok_or_else(|| Error::failed(format!("capture has not begun {}", route.stream)).fix("start `redoferry run`"))?;
    if let Some((_, last)) = entries.iter().find(|(_, last)| *last > stream.head.entry) {
        return Err(Error::usage(format!("there is no entry {last}: {} ends at {}", route.stream, stream.head.entry))
            .fix(format!("copy the numbers from `redoferry status` at {to}")));
    }
    if let Some((first, _)) = entries.iter().find(|(first, _)| *first <= stream.purged) {
        return Err(Error::failed(format!(
            "entry {first} is already cleaned up: the outbox has only the entries after {}",
            stream.purged
        ))
        .fix(format!("if {to} lacks it, run `{}`", route_command("reload", policy, to))));
    }
    origin.outbox.add_resends(stream.id, to, entries)?;
    let when = if origin.is_running(Role::Transport) { "" } else { " once transport runs" };
    say(format!("{}: {} of entries will be sent again{when}.", label(route), count(entries.len() as u64, "range")))
}

#[cfg(test)]
mod tests {
    use super::span;

    #[test]
    fn a_range_is_one_entry_or_two_in_order() {
        assert_eq!([span("7").unwrap(), span("7-9").unwrap()], [(7, 7), (7, 9)]);
        assert!(["0", "9-7", "7-", "-7", "1-2-3", "x", ""].iter().all(|text| span(text).is_err()));
    }
}
