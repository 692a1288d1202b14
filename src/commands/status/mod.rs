//! `redoferry status`: reads the queues and the locks, and needs neither a running role nor a database.

mod figures;
mod layout;
mod problems;
pub(crate) mod report;
mod stalls;
mod survey;
#[cfg(test)]
mod tests;
mod text;

use std::fmt::Arguments;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Context, Result};

use crate::process::shutdown_on_signal;
use crate::selection::{Streams, no_such_route};
use survey::Survey;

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
        let survey = match Config::load(folder) {
            Ok(config) => Survey::take(&config)?,
            Err(error) => Survey::despite(error, folder)?,
        };
        let routes = || survey.legs.iter().map(|leg| &leg.route);
        if options.streams.is_narrowed() && !routes().any(|route| options.streams.admits(route)) {
            return Err(survey.broken_files.clone().unwrap_or_else(|| no_such_route(routes())));
        }
        let report = figures::report(&survey);
        let shown = match options.json {
            true => plain_json(&serde_json::to_string(&report).context(|| "cannot write the report")?),
            false => text::render(&survey, &report, &options.streams),
        };
        let is_read = print(format_args!("{}{shown}", if redraws { CLEAR_SCREEN } else { "" }))?;
        if shutdown.as_ref().is_none_or(|shutdown| !is_read || shutdown.wait(WATCH_EVERY)) {
            let code = if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE };
            return survey.broken_files.map_or(Ok(code), Err);
        }
    }
}

/// Says whether anybody still reads, so that `--watch | head` ends.
fn print(text: Arguments) -> Result<bool> {
    match writeln!(std::io::stdout().lock(), "{text}") {
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context(|| "cannot write the output"),
    }
}

/// JSON allows DEL and the C1 controls as they are, and some terminals obey those.
fn plain_json(json: &str) -> String {
    let spelled = |it: char| if it.is_control() { format!("\\u{:04x}", u32::from(it)) } else { it.to_string() };
    json.chars().map(spelled).collect()
}
