//! `redoferry verify`: asks capture to compare destinations with the source, and waits for the result.

use std::path::Path;
use std::process::ExitCode;

use redoferry_capture::{Difference, Request, Verification};
use redoferry_common::config::{Config, Route};
use redoferry_common::{Error, Result};
use redoferry_queue::Role;

use crate::origin::{ANSWER_TIMEOUT, Origin, mending_of, table_named, unfinished_mend, verification_of};
use crate::process::{progress_bar, say, say_lines, show_rows};
use crate::queues::poll;
use crate::selection::{Selection, label, table_pattern};
use crate::wording::{count, differences_left, grouped, verification_outcome};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Only this table, named as at the source; may be repeated, and may hold a wildcard
    #[arg(long = "table", value_name = "OWNER.TABLE", value_parser = table_pattern)]
    tables: Vec<String>,
    /// Replace the target's rows in each key range that differs
    #[arg(long)]
    repair: bool,
    /// Do not wait for the result; `redoferry status` shows it later
    #[arg(long)]
    no_wait: bool,
}

pub(crate) fn run(folder: &Path, Options { selection, tables, repair, no_wait }: Options) -> Result<ExitCode> {
    let config = Config::load(folder)?;
    let routes = selection.captured_routes(&config)?;
    if let Some(route) = routes.iter().find(|route| repair && config.is_one_way(route)) {
        let message = format!("cannot repair {}: the destination can't report differences over a diode", label(route));
        let fix = format!("verify without --repair, and reload the tables that {} logs as DIFFERS", route.to);
        return Err(Error::usage(message).fix(fix));
    }
    let mut origin = Origin::open(&config)?;
    let Selection { policy, to } = selection;
    let request = origin.outbox.add_request(&Request::Verify { policy, tables, to, repair })?;
    if no_wait && !origin.is_running(Role::Capture) {
        say("Capture is not running. The request is kept, and the comparison begins once it runs.")?;
        return Ok(ExitCode::SUCCESS);
    }
    origin.await_acceptance(request, no_wait.then_some(ANSWER_TIMEOUT), |_| true)?;
    if no_wait {
        say("Capture has the request. `redoferry status` shows its progress and outcome.")?;
        return Ok(ExitCode::SUCCESS);
    }

    let outcomes = follow(&mut origin, &routes, request)?;
    for (route, _) in outcomes.iter().filter(|(_, it)| it.differing_count > it.unrepaired_count) {
        await_loads_done(&origin, route)?;
    }
    let mut code = ExitCode::SUCCESS;
    for (route, verification) in &outcomes {
        say_lines(lines(route, verification))?;
        if let Some(error) = why_not_equal(&config, route, verification) {
            say(format!("error: {}", error.within(label(route))))?;
            code = ExitCode::FAILURE;
        }
    }
    for route in routes.iter().filter(|route| outcomes.iter().all(|(compared, _)| compared != *route)) {
        let mending = mending_of(&origin.outbox, route)?.and_then(|it| unfinished_mend(route, &it));
        if let Some(error) = origin.lasting_problem(route)?.or(mending.map(|error| error.within(label(route)))) {
            say(format!("error: {}", error.within("not compared")))?;
            code = ExitCode::FAILURE;
        }
    }
    if outcomes.is_empty() && code == ExitCode::SUCCESS {
        return Err(Error::failed("nothing was compared").fix("check the names given, and the policy's `operations`"));
    }
    Ok(code)
}

/// Returns the outcome for each route that the request covers. Interrupting this doesn't stop capture's work.
fn follow<'a>(origin: &mut Origin, routes: &[&'a Route], request: u64) -> Result<Vec<(&'a Route, Verification)>> {
    let bar = progress_bar("verifying");
    let outcomes = poll(None, || {
        let mut found = Vec::new();
        for &route in routes {
            let Some(mut it) = verification_of(&origin.outbox, route)?.filter(|it| it.request >= request) else {
                continue;
            };
            if (!it.is_finished || it.was_cancelled) && origin.lasting_problem(route)?.is_some() {
                continue;
            }
            if it.request > request {
                it = Verification { is_finished: true, was_cancelled: true, ..Verification::default() };
            }
            if !it.is_finished {
                origin.warn_once(origin.role_problem(Role::Capture)?.or(origin.route_problem(route)?));
            }
            found.push((route, it));
        }
        let estimate = found.iter().map(|(_, it)| it.rows_estimated.max(it.rows_compared)).sum();
        let compared = found.iter().map(|(_, it)| it.rows_compared).sum();
        show_rows(&bar, compared, estimate, &format!("{} compared", count(compared, "row")));
        Ok(found.iter().all(|(_, it)| it.is_finished).then_some(found))
    });
    outcomes.map(Option::unwrap_or_default)
}

/// A repaired table counts as incomplete for a few seconds more. After this, `redoferry status` agrees with the outcome.
fn await_loads_done(Origin { outbox, .. }: &Origin, route: &Route) -> Result<()> {
    let Some(stream) = outbox.stream(&route.stream.policy)? else { return Ok(()) };
    let is_settled = || Ok((outbox.delivery(stream.id, &route.to)?.receipt.report.loading == 0).then_some(()));
    poll(Some(ANSWER_TIMEOUT), is_settled).map(drop)
}

fn lines(route: &Route, verification: &Verification) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", label(route), verification_outcome(verification))];
    lines.extend(verification.differing.iter().map(|Difference { table, range, source_rows, is_repaired }| {
        let state = if *is_repaired { "repaired" } else { "differs" };
        format!("  {state:14}{table}, {range} ({} at the source)", count(*source_rows, "row"))
    }));
    let unlisted = verification.differing_count.saturating_sub(verification.differing.len() as u64);
    lines.extend((unlisted > 0).then(|| format!("  and {} more", grouped(unlisted))));
    lines.extend(verification.not_compared.iter().map(|(table, why)| format!("  {:14}{table}: {why}", "not compared")));
    lines
}

/// Why this outcome doesn't show the destination to be equal.
fn why_not_equal(config: &Config, route: &Route, verification: &Verification) -> Option<Error> {
    if verification.was_cancelled {
        let error = Error::failed("this comparison was cancelled by a load or by a newer comparison");
        return Some(error.fix("run `redoferry wait`, and then verify again"));
    }
    // A table whose `operations` make it differ on purpose may be left out, if some other table was compared.
    let differs_on_purpose = |table: &str| {
        let rule = config.policy_named(&route.stream.policy).and_then(|policy| policy.rule_for(&table_named(table)));
        verification.rows_compared > 0 && rule.is_some_and(|rule| !rule.operations.mirrors())
    };
    let is_incomplete = verification.not_compared.iter().any(|(table, _)| !differs_on_purpose(table));
    let incomplete =
        || Error::failed("not every table could be compared").fix("remove the causes above, and verify again");
    differences_left(route, verification).or_else(|| is_incomplete.then(incomplete))
}
