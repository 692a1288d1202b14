//! What counts as unhealthy, and the next step for each case.

use redoferry_common::{Error, route_command};

use super::report::{Direction, Problem, Queue, Report, Severity};
use super::stalls;
use super::survey::{Leg, Survey};
use crate::commands::pause::resume_command;
use crate::origin::{left_unmended, unfinished_mend};
use crate::selection::label;
use crate::wording::{count, failure_as_error, lasted, not_running, size};

/// Above the 90% at which the outbox gives up what it only keeps in reserve.
const NEARLY_FULL_PERCENT: u64 = 95;
const SOON_FULL_SECONDS: u64 = 6 * 3600;
const OPEN_SECONDS_MAX: u64 = 3600;
const UNDRAINED_SECONDS_MAX: u64 = 900;

#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn add(&mut self, severity: Severity, errors: impl IntoIterator<Item = Error>) {
        self.0.extend(errors.into_iter().map(|error| Problem {
            severity,
            message: error.message().to_owned(),
            fix: error.next_step().map(str::to_owned),
        }));
    }
}

/// `figures` is the report so far.
pub(super) fn find(survey: &Survey, figures: &Report) -> Vec<Problem> {
    let mut found = Problems::default();
    found.add(Severity::Error, survey.broken_files.clone().map(|error| error.within("the files can't be used")));
    if survey.legs.is_empty() && survey.broken_files.is_none() {
        let error = Error::failed("no route starts or ends at this node, so it replicates nothing")
            .fix("add a policy file whose [[route]] names this node; docs/reference/configuration.md has an example");
        found.add(Severity::Error, [error]);
    }
    let missing = survey.needed_roles.iter().filter(|role| survey.is_missing(**role));
    found.add(Severity::Error, missing.map(|role| not_running(*role)).chain(stalls::of_capture(survey)));
    figures.queues.iter().filter_map(fullness).for_each(|(severity, error)| found.add(severity, [error]));

    for (index, condition) in survey.conditions.iter().enumerate() {
        // Each role notices a broken edit for itself.
        let is_told = survey.conditions[..index].iter().any(|it| it.message == condition.message)
            || survey.broken_files.as_ref().is_some_and(|error| condition.message.ends_with(error.message()));
        let place = format!("{}, for {}", condition.role, lasted(survey.seconds_since(condition.since_unix_seconds)));
        let error = condition.to_error().within(place);
        let is_error = condition.severity == redoferry_queue::Severity::Error;
        found.add(if is_error { Severity::Error } else { Severity::Warning }, (!is_told).then_some(error));
    }
    for (leg, stream) in survey.legs.iter().zip(&figures.streams) {
        let place = if leg.direction == Direction::In { leg.route.stream.to_string() } else { label(&leg.route) };
        let placed = |error: Error| error.within(&place);
        found.add(Severity::Error, errors_of(survey, leg).into_iter().map(placed));
        found.add(Severity::Warning, leg.mending.iter().flat_map(|it| left_unmended(&leg.route, it)).map(placed));
        let is_undrained = stream.lag_seconds > UNDRAINED_SECONDS_MAX && stream.seconds_to_drain.is_none();
        if let Some((severity, error)) = stalls::of_stream(survey, leg) {
            found.add(severity, [placed(error)]);
        } else if is_undrained && stream.state.is_well() && !leg.uses_bundles {
            let error = Error::failed(format!("it is {} behind, and not catching up", lasted(stream.lag_seconds)))
                .fix("changes come faster than the link or the target takes them; check the link's `rate`, and the target's load");
            found.add(Severity::Warning, [placed(error)]);
        }
    }
    let oldest = figures.capture.as_ref().and_then(|capture| capture.long_open_transactions.first());
    let oldest = oldest.filter(|it| it.age_seconds > OPEN_SECONDS_MAX).map(|it| {
        Error::failed(format!("transaction {} has been open at the source for {}", it.xid, lasted(it.age_seconds)))
            .fix("its changes leave once it commits, and new tables wait for it; V$TRANSACTION leads to its session")
    });
    found.add(Severity::Warning, oldest);
    found.0.sort_by_key(|problem| problem.severity);
    found.0
}

fn fullness(Queue { name, used_bytes, limit_bytes, seconds_until_full }: &Queue) -> Option<(Severity, Error)> {
    let fix = format!("get the streams with a backlog going, or raise `{name}_limit` under [queue] and restart");
    if *used_bytes >= limit_bytes / 100 * NEARLY_FULL_PERCENT {
        let message = format!("the {name} is nearly full: {} of {}", size(*used_bytes), size(*limit_bytes));
        return Some((Severity::Error, Error::failed(message).fix(fix)));
    }
    let seconds = seconds_until_full.filter(|seconds| *seconds <= SOON_FULL_SECONDS)?;
    Some((Severity::Warning, Error::failed(format!("the {name} will be full in about {}", lasted(seconds))).fix(fix)))
}

fn errors_of(survey: &Survey, leg: &Leg) -> Vec<Error> {
    let (route, report) = (&leg.route, &leg.receipt.report);
    if leg.direction == Direction::Through {
        return Vec::new();
    }
    let paused = leg.pause.as_ref().map(|pause| {
        let since = lasted(survey.seconds_since(pause.since_unix_seconds));
        Error::failed(format!("PAUSED by {}, {since} ago", pause.by))
            .fix(format!("run `{}`", resume_command(route, &survey.node)))
    });
    let held = report.failure.as_ref().map(|failure| failure_as_error(failure).within("held"));
    let parked = report.parked.first().map(|oldest| {
        Error::failed(failure_as_error(oldest).message())
            .within(format!("{} parked, the oldest", count(report.parked_count, "transaction")))
            .fix("`redoferry errors` lists what is parked with each next step, and can retry or skip it")
    });
    let wanted = (report.wanted_count > 0).then(|| {
        Error::failed(format!("the target lacks {}, and has asked the origin", count(report.wanted_count, "row")))
            .fix("capture sends what is asked for; if this lasts, run `redoferry verify --repair` at the origin")
    });
    let errors = [paused, leg.obstacle.clone(), held, parked, out_of_step(leg), wanted].into_iter().flatten();
    errors.chain(leg.differences()).chain(incomplete(leg)).collect()
}

fn incomplete(leg: &Leg) -> Option<Error> {
    let route = &leg.route;
    let is_load = leg.receipt.report.loading > 0 || !leg.loads.is_empty();
    let (message, command) = match is_load {
        true => ("the target lacks rows until its load is complete", "reload"),
        false => ("the target is not known to have all rows until it is loaded or compared", "verify"),
    };
    let command = route_command(command, &route.stream.policy, &route.to);
    let fix = match leg.uses_bundles && !leg.is_one_way {
        true => "this ends by itself once the bundles have gone there and back".to_owned(),
        false => format!(
            "this ends by itself; if it stands still and no other cause is shown, run `{command}` at the origin"
        ),
    };
    (leg.is_incomplete() && !leg.is_detached).then(|| Error::failed(message).fix(fix))
}

fn out_of_step(leg: &Leg) -> Option<Error> {
    let (route, report) = (&leg.route, &leg.receipt.report);
    let mend = route_command("mend", &route.stream.policy, &route.to);
    if leg.direction == Direction::Out {
        let unconfirmed = report.is_mending.then(|| {
            Error::failed("it has not confirmed the end of a mend, and passes over changes that fail")
                .fix(format!("if this lasts, run `{mend}`"))
        });
        return leg.mending.as_ref().and_then(|it| unfinished_mend(route, it)).or(unconfirmed);
    }
    if report.is_detached {
        return Some(
            Error::failed("this node is detached, and gets nothing").fix(format!("run `{mend}` at the origin")),
        );
    }
    report.is_mending.then(|| {
        Error::failed("the target is being mended, and its rows may differ from the source's")
            .fix("`redoferry status` at the origin shows how far that is")
    })
}
