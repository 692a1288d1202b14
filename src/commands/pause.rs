//! `redoferry pause` and `resume`: hold sending at an origin and applying at a destination. Capture goes on.

use std::path::Path;

use redoferry_common::config::{Config, Route};
use redoferry_common::{Error, Result};
use redoferry_queue::QueueFile;

use crate::process::say_lines;
use crate::queues::{existing_inbox, existing_outbox};
use crate::selection::{Streams, label, operator_name, resume_command};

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

fn for_each_chosen(
    config: &Config,
    streams: &Streams,
    change: impl Fn(&QueueFile, &Route) -> Result<String>,
) -> Result<()> {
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
