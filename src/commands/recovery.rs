//! `redoferry reload` and `mend`, which ask capture to send tables again, or to repair only what differs.

use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use redoferry_capture::{Answer, MendStage, Mending, Request};
use redoferry_common::config::{Config, Route};
use redoferry_common::{Error, Result};
use redoferry_queue::Role;

use crate::origin::{ANSWER_TIMEOUT, Origin, left_unmended, mending_of, unfinished_mend};
use crate::process::{say, say_lines};
use crate::queues::poll;
use crate::selection::{Selection, label, operator_name, table_pattern};
use crate::wording::count;

#[derive(clap::Args)]
pub(crate) struct Reload {
    #[command(flatten)]
    selection: Selection,
    /// Only this table, named as at the source; may be repeated, and may hold a wildcard
    #[arg(long = "table", value_name = "OWNER.TABLE", value_parser = table_pattern)]
    tables: Vec<String>,
    /// Skip the redo that capture has not read, start at the current SCN, and load every table of every policy
    #[arg(long, conflicts_with_all = ["policy", "to", "tables"])]
    from_now: bool,
}

pub(crate) fn reload(folder: &Path, Reload { selection, tables, from_now }: Reload) -> Result<()> {
    let config = Config::load(folder)?;
    selection.captured_routes(&config)?;
    let origin = Origin::open(&config)?;
    let Selection { policy, to } = selection;
    let reload = Request::Reload { policy, tables, to, from_now, given_by: operator_name(&config) };
    let request = origin.outbox.add_request(&reload)?;
    if !origin.is_running(Role::Capture) {
        return say("Capture is not running. The request is kept, and the load begins once it runs.");
    }
    let Some(Answer::Accepted { notes }) = poll(Some(ANSWER_TIMEOUT), || origin.answer(request))? else {
        say("Capture has not answered yet. The request is kept; `redoferry status` shows when the load begins.")?;
        return origin.role_problem(Role::Capture)?.map_or(Ok(()), Err);
    };
    say_lines(notes)?;
    say("The tables are loaded again while changes continue. \
         The destination keeps its rows until the new ones replace them.")?;
    say("`redoferry wait` shows the progress, and returns when it is done.")
}

#[derive(clap::Args)]
pub(crate) struct Mend {
    #[command(flatten)]
    selection: Selection,
    /// Skip the redo that capture has not read, start at the current SCN, and mend every destination of every policy
    #[arg(long, conflicts_with_all = ["policy", "to"])]
    from_now: bool,
}

pub(crate) fn mend(folder: &Path, Mend { selection, from_now }: Mend) -> Result<ExitCode> {
    let config = Config::load(folder)?;
    let routes = selection.captured_routes(&config)?;
    let mut origin = Origin::open(&config)?;
    let Selection { policy, to } = selection;
    let (is_for_all, has_one_way_route) = (from_now || to.is_some(), routes.iter().any(|it| config.is_one_way(it)));
    let request =
        origin.outbox.add_request(&Request::Mend { policy, to, from_now, given_by: operator_name(&config) })?;
    origin.await_acceptance(request, None, |origin| !origin.is_running(Role::Capture))?;
    let mut mended = Vec::new();
    for route in routes {
        mended.extend(mending_of(&origin.outbox, route)?.filter(|it| it.request >= request).map(|_| route));
    }
    if mended.is_empty() && is_for_all && has_one_way_route {
        return say("`redoferry status` at the destination shows when its tables are loaded.")
            .map(|()| ExitCode::SUCCESS);
    }
    if mended.is_empty() {
        let nothing = "No destination is known to be forked, too far behind, detached or held.";
        return say(format!("{nothing} Name one with --to to mend it anyway.")).map(|()| ExitCode::SUCCESS);
    }
    say_lines(mended.iter().map(|route| format!("{}: mending", label(route))))?;
    say("The mend continues if you interrupt this command. `redoferry status` shows its progress.")?;
    let mut code = ExitCode::SUCCESS;
    for route in mended {
        for error in conclude(route, follow(&mut origin, route)?)? {
            say(format!("error: {}", error.within(label(route))))?;
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Waits for the mend to end. Returns `None` if the mend was cancelled.
fn follow(origin: &mut Origin, route: &Route) -> Result<Option<Mending>> {
    let started = Instant::now();
    let ended = poll(None, || {
        let mending = mending_of(&origin.outbox, route)?;
        if mending.as_ref().is_none_or(|it| it.stage != MendStage::UnderWay) {
            return Ok(Some(mending));
        }
        // For a moment, the alert for the problem that this request solves is still raised.
        if started.elapsed() >= ANSWER_TIMEOUT {
            origin.warn_once(origin.role_problem(Role::Capture)?.or(origin.route_problem(route)?));
        }
        Ok(None)
    });
    ended.map(Option::flatten)
}

/// Prints the result, and returns the problems that are left.
fn conclude(route: &Route, mending: Option<Mending>) -> Result<Vec<Error>> {
    let Some(mending) = mending else {
        let error = Error::failed("the mend was cancelled by a reload, a detach or an edit of the route");
        return Ok(vec![error.fix("`redoferry status` shows where the destination stands")]);
    };
    if let Some(error) = unfinished_mend(route, &mending) {
        return Ok(vec![error]);
    }
    let (ranges, rounds) = (count(mending.repaired_count, "range"), count(mending.rounds, "round"));
    say_lines([format!("{}: mended; {ranges} repaired in {rounds}", label(route))])?;
    Ok(left_unmended(route, &mending))
}
