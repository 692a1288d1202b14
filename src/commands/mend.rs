//! `redoferry mend`: asks capture to bring destinations back by repairing what differs, and waits for the result.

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
use crate::selection::{Selection, label, operator_name};
use crate::wording::count;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Skip the redo that capture has not read, start at the current SCN, and mend every destination of every policy
    #[arg(long, conflicts_with_all = ["policy", "to"])]
    from_now: bool,
}

pub(crate) fn run(folder: &Path, Options { selection, from_now }: Options) -> Result<ExitCode> {
    let config = Config::load(folder)?;
    let routes = selection.captured_routes(&config)?;
    let mut origin = Origin::open(&config)?;
    let Selection { policy, to } = selection;
    let request =
        origin.outbox.add_request(&Request::Mend { policy, to, from_now, given_by: operator_name(&config) })?;
    let answer = poll(None, || {
        let answer = origin.answer(request)?;
        if answer.is_none() && !origin.is_running(Role::Capture) {
            origin.warn_once(origin.role_problem(Role::Capture)?);
        }
        Ok(answer)
    })?;
    if let Some(Answer::Accepted { notes }) = answer {
        say_lines(notes)?;
    }
    let mut mended = Vec::new();
    for route in routes {
        mended.extend(mending_of(&origin.outbox, route)?.filter(|it| it.request >= request).map(|_| route));
    }
    if mended.is_empty() {
        say(
            "No destination is known to be forked, too far behind, detached or held. Name one with --to to mend it anyway.",
        )?;
        return Ok(ExitCode::SUCCESS);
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
