//! `redoferry pause` and `resume`: hold sending at an origin and applying at a destination. Capture goes on.

use std::path::Path;

use redoferry_common::config::{Config, Route};
use redoferry_common::{Error, Result, shell_word};
use redoferry_queue::QueueFile;

use crate::process::say_lines;
use crate::queues::{existing_inbox, existing_outbox};
use crate::selection::{Streams, label, no_such_route, operator_name};

pub(crate) fn pause(folder: &Path, streams: &Streams) -> Result<()> {
    let config = Config::load(folder)?;
    let by = operator_name(&config);
    for_each_chosen(&config, streams, |queue, route| {
        let is_new = queue.pause(&route.stream, &route.to, &by)?.is_changed();
        let state = if is_new { "paused" } else { "already paused" };
        Ok(format!("{state} until `{}`", resume_command(route, &config.node)))
    })
}

pub(crate) fn resume(folder: &Path, streams: &Streams) -> Result<()> {
    for_each_chosen(&Config::load(folder)?, streams, |queue, route| {
        Ok(if queue.resume(&route.stream, &route.to)?.is_changed() { "resumed" } else { "not paused" }.to_owned())
    })
}

/// The command that ends this route's pause at `node`.
pub(crate) fn resume_command(Route { stream, to, .. }: &Route, node: &str) -> String {
    let (flag, other_end) = if stream.origin == node { ("to", to) } else { ("from", &stream.origin) };
    format!("redoferry resume --policy {} --{flag} {}", shell_word(&stream.policy), shell_word(other_end))
}

fn for_each_chosen(
    config: &Config,
    streams: &Streams,
    change: impl Fn(&QueueFile, &Route) -> Result<String>,
) -> Result<()> {
    let own_routes = || config.routes_out().chain(config.routes_in());
    let chosen: Vec<_> = own_routes().filter(|route| streams.admits(route)).collect();
    if chosen.is_empty() && config.routes_through().any(|route| streams.admits(route)) {
        return Err(Error::usage("this node only relays that").fix("give the command at its origin or its destination"));
    }
    if chosen.is_empty() {
        return Err(no_such_route(own_routes()));
    }
    let (Some(outbox), Some(inbox)) = (existing_outbox(config)?, existing_inbox(config)?) else {
        return Err(Error::failed(format!("there are no queues in {} yet", config.state_folder.display()))
            .fix("start `redoferry run`, and then give this command again"));
    };
    for route in chosen {
        let (queue, work) = if route.to == config.node { (&*inbox, "applying") } else { (&*outbox, "sending") };
        say_lines([format!("{}: {work} is {}", label(route), change(queue, route)?)])?;
    }
    Ok(())
}
