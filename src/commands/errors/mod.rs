//! `redoferry errors`: held, parked and skipped transactions, at either end of a stream.

mod route_end;
mod transaction;

use std::path::Path;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Error, Instruction, Result, route_command};

use crate::process::{say, say_lines};
use crate::queues::poll;
use crate::selection::{Streams, label};
use crate::wording::{count, grouped};
use route_end::{FailedEntry, RouteEnd, State};

/// How long to wait for a skip. This is long enough for an order and its receipt to cross a working link.
const SKIP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    streams: Streams,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List what is held or parked, and at a destination what was skipped (the default)
    List,
    /// Show one transaction's failure and changes
    Show {
        /// Its entry number, from the list
        entry: u64,
        /// Show no more changes than this
        #[arg(long, value_name = "COUNT", default_value_t = 50)]
        limit: usize,
    },
    /// Try what is held or parked again now
    Retry,
    /// Skip one held or parked transaction, and have its tables resynced. The target keeps a copy, and logs who gave the order
    Skip {
        /// Its entry number, from the list
        entry: u64,
    },
    /// Keep the tables that are known to differ as they are, and stop reporting them. The sync log records who accepted them
    Accept,
}

pub(crate) fn run(folder: &Path, Options { streams, action }: &Options) -> Result<()> {
    let config = Config::load(folder)?;
    let ends = streams.own_routes(&config)?.into_iter().filter_map(|route| RouteEnd::open(&config, route).transpose());
    let ends = ends.collect::<Result<Vec<_>>>()?;
    match action {
        None | Some(Action::List) => list(&ends),
        Some(Action::Show { entry, limit }) => show(&ends, *entry, *limit),
        Some(Action::Retry) => retry(&ends),
        Some(Action::Skip { entry }) => skip(&config, &ends, *entry),
        Some(Action::Accept) => accept(&ends),
    }
}

fn list(ends: &[RouteEnd]) -> Result<()> {
    let (mut is_empty, mut read_error) = (true, None);
    for end in ends {
        let failed_entries = end.failed_entries()?;
        read_error = read_error.or(failed_entries.read_error);
        if failed_entries.listed.is_empty() {
            continue;
        }
        is_empty = false;
        say_lines([label(end.route)])?;
        say_lines(failed_entries.listed.iter().flat_map(FailedEntry::lines))?;
        if failed_entries.unlisted_count > 0 {
            let (count, destination) = (grouped(failed_entries.unlisted_count), &end.route.to);
            say_lines([format!("  and {count} more parked, which `redoferry errors` lists at {destination}")])?;
        }
    }
    match read_error {
        Some(error) => Err(error),
        None if is_empty => say("Nothing is held or parked."),
        None => Ok(()),
    }
}

fn show(ends: &[RouteEnd], entry: u64, limit: usize) -> Result<()> {
    let (end, failed) = find(ends, entry)?;
    say_lines([label(end.route)].into_iter().chain(failed.lines()))?;
    match failed.failure.commit {
        Some(_) => say_lines(transaction::lines(&end.transaction(entry, limit)?)),
        None => Ok(()),
    }
}

fn retry(ends: &[RouteEnd]) -> Result<()> {
    let mut is_empty = true;
    for end in ends {
        let report = end.report()?;
        let held = report.failure.is_some().then(|| "what holds the stream".to_owned());
        let parked = (report.parked_count > 0).then(|| count(report.parked_count, "parked transaction"));
        let what: Vec<_> = held.into_iter().chain(parked).collect();
        if !what.is_empty() {
            is_empty = false;
            end.order(Instruction::Retry)?;
            say_lines([format!("{}: ordered a retry of {}", label(end.route), what.join(" and "))])?;
        }
    }
    say(if is_empty { "Nothing is held or parked." } else { "`redoferry errors` shows whatever fails again." })
}

fn skip(config: &Config, ends: &[RouteEnd], entry: u64) -> Result<()> {
    let (end, failed) = find(ends, entry)?;
    let route = label(end.route);
    if matches!(failed.state, State::Skipped(_)) {
        return say_lines([format!("{route}: entry {entry} is already skipped")]);
    }
    if failed.failure.commit.is_none() {
        let mend = route_command("mend", &end.route.stream.policy, &end.route.to);
        return Err(Error::failed(format!("entry {entry} is not a source transaction, so it can't be skipped"))
            .fix(format!("remove the cause, or run `{mend}` at the origin")));
    }
    end.order(Instruction::Skip { entry })?;
    let is_gone = || Ok(end.failed_entries()?.listed.iter().all(|it| !it.is_open_at(entry)).then_some(()));
    let outcome = match end.can_deliver() && poll(Some(SKIP_TIMEOUT), is_gone)?.is_some() {
        true => format!("entry {entry} no longer waits; the target's sync log records the skip"),
        false => format!("the order to skip entry {entry} is kept until apply at {} takes it", end.route.to),
    };
    say_lines([format!("{route}: {outcome}")])?;
    match config.is_one_way(end.route) {
        true => {
            let reload = route_command("reload", &end.route.stream.policy, &end.route.to);
            say(format!("The target will lack its changes. `{reload}` at the origin makes the rows equal again."))
        }
        false => say("The origin resyncs its tables, and `redoferry wait` returns when that is done."),
    }
}

fn accept(ends: &[RouteEnd]) -> Result<()> {
    let mut is_empty = true;
    for end in ends {
        let drifts = Vec::from_iter(end.report()?.drifts());
        if !drifts.is_empty() {
            is_empty = false;
            end.order(Instruction::ACCEPT)?;
            say_lines(drifts.iter().map(|drift| format!("{}: accepted that {}", label(end.route), drift.message)))?;
        }
    }
    let accepted = "The rows stay as they are, and may differ from the source's.";
    say(if is_empty { "No destination reports a difference." } else { accepted })
}

/// The one chosen stream in which this entry failed.
fn find<'a>(ends: &'a [RouteEnd], entry: u64) -> Result<(&'a RouteEnd<'a>, FailedEntry)> {
    let (mut found, mut read_error) = (Vec::new(), None);
    for end in ends {
        let failed_entries = end.failed_entries()?;
        read_error = read_error.or(failed_entries.read_error);
        found.extend(failed_entries.listed.into_iter().find(|it| it.failure.entry == entry).map(|it| (end, it)));
    }
    if found.len() > 1 {
        let routes: Vec<_> = found.iter().map(|(end, _)| label(end.route)).collect();
        return Err(Error::usage(format!("entry {entry} failed in {}", routes.join(" and ")))
            .fix("choose one with --policy, --from or --to"));
    }
    let unknown = Error::usage(format!("no held or parked transaction is known here as entry {entry}"))
        .fix("take the number from `redoferry errors`; only the destination lists them all");
    found.pop().ok_or(read_error.unwrap_or(unknown))
}
