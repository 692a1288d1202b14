//! The commands that steer delivery on a route: `pause`, `resume`, `detach` and `resend`. Capture goes on meanwhile.

use std::path::Path;

use redoferry_common::config::{Config, Policy, Route};
use redoferry_common::{Error, Result, route_command};
use redoferry_queue::{QueueFile, Role};

use crate::origin::Origin;
use crate::process::{say, say_lines};
use crate::queues::{existing_inbox, existing_outbox};
use crate::selection::{Selection, Streams, label, lower_case, no_such_route, operator_name, resume_command};
use crate::wording::count;

/// Holds sending at an origin, and applying at a destination.
pub(crate) fn pause(folder: &Path, streams: &Streams) -> Result<()> {
    let config = Config::load(folder)?;
    let by = operator_name(&config);
    for_each(&config, streams, |queue, route| {
        let is_new = queue.pause(&route.stream, &route.to, &by)?.is_changed();
        let state = if is_new { "paused" } else { "already paused" };
        Ok(format!("{state} until `{}`", resume_command(route, &config.node)))
    })
}

pub(crate) fn resume(folder: &Path, streams: &Streams) -> Result<()> {
    for_each(&Config::load(folder)?, streams, |queue, route| {
        Ok(if queue.resume(&route.stream, &route.to)?.is_changed() { "resumed" } else { "not paused" }.to_owned())
    })
}

fn for_each(config: &Config, streams: &Streams, change: impl Fn(&QueueFile, &Route) -> Result<String>) -> Result<()> {
    let chosen = streams.own_routes(config)?;
    let (Some(outbox), Some(inbox)) = (existing_outbox(config)?, existing_inbox(config)?) else {
        return Err(Error::failed(format!("there are no queues in {} yet", config.state_folder.display()))
            .fix("start `redoferry run`, then run this command again"));
    };
    for route in chosen {
        let (queue, work) = if route.to == config.node { (&*inbox, "applying") } else { (&*outbox, "sending") };
        say_lines([format!("{}: {work} is {}", label(route), change(queue, route)?)])?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Detach {
    /// The destination
    #[arg(value_name = "NODE", value_parser = lower_case)]
    node: String,
    /// Only from this policy
    #[arg(long, value_name = "NAME", value_parser = lower_case)]
    policy: Option<String>,
}

pub(crate) fn detach(folder: &Path, Detach { node, policy }: Detach) -> Result<()> {
    let config = Config::load(folder)?;
    let routes = Selection { policy, to: Some(node) }.routes_out(&config)?;
    let (outbox, by) = (Origin::open(&config)?.outbox, operator_name(&config));
    for route in routes {
        let policy = &route.stream.policy;
        let outcome = match outbox.stream(policy)? {
            None => "not detached, since capture has not begun this stream".to_owned(),
            Some(stream) => {
                let state =
                    if outbox.detach(&stream, &route.to, &by)?.is_changed() { "detached" } else { "already detached" };
                format!("{state}; `{}` brings it back", route_command("mend", policy, &route.to))
            }
        };
        say_lines([format!("{}: {outcome}", label(route))])?;
    }
    Ok(())
}

#[derive(clap::Args)]
pub(crate) struct Resend {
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

pub(crate) fn resend(folder: &Path, Resend { policy, to, entries }: &Resend) -> Result<()> {
    let config = Config::load(folder)?;
    let route = config.routes_out().find(|route| Policy::matches_name(&route.stream.policy, policy) && route.to == *to);
    let route = route.ok_or_else(|| no_such_route(config.routes_out()))?;
    if !route.via.is_empty() {
        let message = format!("the route to {to} is relayed, and each hop sends what is missing by itself");
        return Err(Error::usage(message).fix("for a lost disk, send another, or lower `resend_after` of that link"));
    }
    if !config.links_to(to).any(|link| !link.is_session() && link.leads_to(to)) {
        return Err(Error::usage(format!("no folder or diode leads to {to}"))
            .fix("other links send what is missing by themselves; see `redoferry status`"));
    }
    let origin = Origin::open(&config)?;
    let Some(stream) = origin.outbox.stream(&route.stream.policy)? else {
        return Err(Error::failed(format!("capture has not begun {}", route.stream)).fix("start `redoferry run`"));
    };
    if let Some((_, last)) = entries.iter().find(|(_, last)| *last > stream.head.entry) {
        return Err(Error::usage(format!("there is no entry {last}: {} ends at {}", route.stream, stream.head.entry))
            .fix(format!("copy the numbers from `redoferry status` at {to}")));
    }
    if let Some((first, _)) = entries.iter().find(|(first, _)| *first <= stream.purged) {
        let (purged, reload) = (stream.purged, route_command("reload", policy, to));
        let message = format!("entry {first} is already cleaned up: the outbox has only the entries after {purged}");
        return Err(Error::failed(message).fix(format!("if {to} lacks it, run `{reload}`")));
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
