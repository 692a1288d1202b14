//! `redoferry status`: prints the report on this node, once or repeatedly.

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Context, Result};

use crate::process::{Reader, print, shutdown_on_signal};
use crate::selection::{Streams, no_such_route};
use crate::status::node::NodeFacts;
use crate::status::{evaluate, text};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Print the whole report as one line of JSON
    #[arg(long, conflicts_with_all = ["policy", "to", "from"])]
    json: bool,
    /// Report again every 2 seconds, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    streams: Streams,
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<ExitCode> {
    let shutdown = options.watch.then(shutdown_on_signal).transpose()?;
    let redraws = options.watch && !options.json && std::io::stdout().is_terminal();
    loop {
        let facts = match Config::load(folder) {
            Ok(config) => NodeFacts::read(&config)?,
            Err(error) => NodeFacts::without_config(error, folder)?,
        };
        let routes = || facts.routes.iter().map(|part| &part.route);
        if options.streams.is_narrowed() && !routes().any(|route| options.streams.admits(route)) {
            return Err(facts.config_error.clone().unwrap_or_else(|| no_such_route(routes())));
        }
        let report = evaluate::report(&facts);
        let shown = match options.json {
            true => text::plain_json(&serde_json::to_string(&report).context(|| "cannot write the report")?),
            false => text::render(&facts, &report, &options.streams),
        };
        let reader = print(format_args!("{}{shown}", if redraws { CLEAR_SCREEN } else { "" }))?;
        if shutdown.as_ref().is_none_or(|shutdown| reader == Reader::Gone || shutdown.wait(WATCH_EVERY)) {
            let code = if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE };
            return facts.config_error.map_or(Ok(code), Err);
        }
    }
}
