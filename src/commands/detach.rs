//! `redoferry detach`: stops sending to a destination, and keeping entries for it.

use std::path::Path;

use redoferry_common::config::Config;
use redoferry_common::{Result, route_command};

use crate::origin::Origin;
use crate::process::say_lines;
use crate::selection::{Selection, label, lower_case, no_such_route, operator_name};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The destination
    #[arg(value_name = "NODE", value_parser = lower_case)]
    node: String,
    /// Only from this policy
    #[arg(long, value_name = "NAME", value_parser = lower_case)]
    policy: Option<String>,
}

pub(crate) fn run(folder: &Path, Options { node, policy }: Options) -> Result<()> {
    let config = Config::load(folder)?;
    let selection = Selection { policy, to: Some(node) };
    let routes: Vec<_> = config.routes_out().filter(|route| selection.admits(route)).collect();
    if routes.is_empty() {
        return Err(no_such_route(config.routes_out()));
    }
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
