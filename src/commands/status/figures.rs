//! From the survey to the report: states, lags and forecasts.

use std::collections::BTreeMap;

use redoferry_capture::{LoadProgress, MendStage, Progress};
use redoferry_queue::Role;

use super::report::{self, Direction, Report, Severity, State};
use super::survey::{LASTING_SECONDS, Leg, Survey};
use super::{problems, stalls};
use crate::roles::ROLES;
use crate::wording::failure_as_error;

const VERSION: u32 = 1;
const LONG_OPEN_SECONDS: u64 = 60;

pub(super) fn report(survey: &Survey) -> Report {
    let role = |role: Role| report::Role {
        name: role.to_string(),
        needed: survey.needed_roles.contains(&role),
        running: survey.running_roles.contains(&role),
    };
    let peers = survey.neighbours.iter().map(|it| report::Peer {
        name: it.name.clone(),
        links: it.link_kinds.iter().map(ToString::to_string).collect(),
        up: survey.is_up(&it.name),
    });
    let mut report = Report {
        version: VERSION,
        node: survey.node.clone(),
        time_unix_seconds: survey.now_unix_seconds,
        roles: ROLES.map(role).into(),
        capture: survey.capture.as_ref().map(|progress| capture(survey, progress)),
        queues: queues(survey),
        streams: survey.legs.iter().map(|leg| stream(survey, leg)).collect(),
        peers: peers.collect(),
        ..Report::default()
    };
    report.problems = problems::find(survey, &report);
    report.healthy = report.problems.iter().all(|problem| problem.severity != Severity::Error);
    report
}

fn capture(survey: &Survey, progress: &Progress) -> report::Capture {
    let open = (progress.oldest_open.iter())
        .map(|(xid, at)| report::OpenTransaction { xid: xid.to_string(), age_seconds: survey.seconds_since(*at) });
    let logs = progress.needed_logs.iter().map(|&(thread, sequence)| report::NeededLog { thread, sequence });
    report::Capture {
        scn: progress.scn.0,
        lag_seconds: stalls::capture_lag_seconds(survey),
        oldest_logs_needed: logs.collect(),
        open_transactions: progress.open_transactions,
        long_open_transactions: open.filter(|it| it.age_seconds >= LONG_OPEN_SECONDS).collect(),
    }
}

fn queues(survey: &Survey) -> Vec<report::Queue> {
    let Some(limits) = &survey.limits else { return Vec::new() };
    let queue = |name: &str, is_outbox: bool, used_bytes: u64, limit_bytes: u64, spare_bytes: u64| {
        let legs: Vec<_> = survey.legs.iter().filter(|leg| (leg.direction == Direction::Out) == is_outbox).collect();
        // The outbox holds a stream once, for as long as its slowest destination needs it.
        let mut growths = BTreeMap::<_, f64>::new();
        for leg in legs.iter().filter(|leg| waited_seconds(survey, leg) >= LASTING_SECONDS) {
            let growth = growths.entry((&leg.route.stream, (!is_outbox).then_some(&leg.route.to))).or_default();
            *growth = growth.max(-shrinkage(survey, leg));
        }
        let room = limit_bytes.saturating_sub(used_bytes.saturating_sub(spare_bytes));
        let seconds_until_full = seconds_for(room, growths.values().sum());
        (!legs.is_empty()).then(|| report::Queue { name: name.to_owned(), used_bytes, limit_bytes, seconds_until_full })
    };
    let outbox = queue("outbox", true, survey.outbox_bytes, limits.outbox_limit_bytes, survey.outbox_spare_bytes);
    outbox.into_iter().chain(queue("inbox", false, survey.inbox_bytes, limits.inbox_limit_bytes, 0)).collect()
}

fn waited_seconds(survey: &Survey, leg: &Leg) -> u64 {
    leg.backlog.oldest_unix_seconds.map_or(0, |oldest| survey.seconds_since(oldest))
}

/// In bytes a second. Negative while the backlog grows.
fn shrinkage(survey: &Survey, leg: &Leg) -> f64 {
    let is_stopped = leg.pause.is_some() || leg.receipt.report.failure.is_some();
    let outflow = if is_stopped { 0.0 } else { leg.pace.bytes_per_second(survey.now_unix_seconds) };
    outflow - leg.inflow_bytes_per_second
}

fn seconds_for(bytes: u64, bytes_per_second: f64) -> Option<u64> {
    (bytes_per_second > 0.0).then(|| (bytes as f64 / bytes_per_second).ceil() as u64)
}

fn stream(survey: &Survey, leg: &Leg) -> report::Stream {
    let (Leg { route, receipt, backlog, .. }, word) = (leg, &leg.receipt.report);
    let (is_origin, state) = (leg.direction == Direction::Out, state(survey, leg));
    let known = |number| (!leg.is_blind()).then_some(number);
    // An idle session writes nothing down, but is in contact all the same.
    let is_in_session = (route.via.is_empty() || leg.direction == Direction::Through)
        && survey.is_up(leg.peer(&survey.node)) == Some(true);
    let contact = leg.heard_at_unix_seconds.map(|at| if is_in_session { 0 } else { survey.seconds_since(at) });
    let capture_lag = if is_origin && leg.is_enabled { stalls::capture_lag_seconds(survey) } else { 0 };
    let last_error = word.failure.as_ref().or(word.parked.first()).map(|failure| {
        let error = failure_as_error(failure);
        let (message, fix) = (error.message().to_owned(), error.next_step().unwrap_or_default().to_owned());
        report::Failure { ora_code: failure.ora, table: failure.table.clone(), message, fix }
    });
    report::Stream {
        origin: route.stream.origin.clone(),
        policy: route.stream.policy.clone(),
        destination: route.to.clone(),
        via: route.via.clone(),
        direction: leg.direction,
        state,
        paused: leg.pause.clone().map(|it| report::Pause { by: it.by, since_unix_seconds: it.since_unix_seconds }),
        captured_entry: is_origin.then_some(leg.captured),
        sent_entry: leg.sent.or(leg.is_blind().then_some(0)),
        stored_entry: known(receipt.stored.entry),
        applied_entry: known(word.applied.entry),
        applied_scn: known(word.applied_through.0),
        lag_seconds: waited_seconds(survey, leg).max(capture_lag),
        backlog_changes: backlog.changes,
        backlog_bytes: backlog.bytes,
        seconds_to_drain: match backlog.bytes {
            0 => Some(0),
            bytes => seconds_for(bytes, shrinkage(survey, leg)).filter(|_| state != State::Stalled),
        },
        seconds_since_contact: contact,
        parked_transactions: word.parked_count,
        last_error,
        incomplete_tables: word.loading,
        loads: leg.loads.iter().map(load).collect(),
    }
}

fn load(progress: &LoadProgress) -> report::Load {
    let LoadProgress { tables_done, tables_total, rows_sent, rows_estimated, seconds_left, .. } = *progress;
    let table = progress.current_table.clone();
    report::Load { table, tables_done, tables_total, rows_sent, rows_estimated, seconds_left }
}

fn state(survey: &Survey, leg: &Leg) -> State {
    let word = &leg.receipt.report;
    let is_mending = word.is_mending || leg.mending.as_ref().is_some_and(|it| it.stage != MendStage::Done);
    [
        (leg.is_detached, State::Detached),
        (leg.pause.is_some(), State::Paused),
        (leg.obstacle.is_some(), State::Blocked),
        (word.failure.is_some(), State::Held),
        (is_stalled(survey, leg), State::Stalled),
        (is_mending, State::Mending),
        (word.parked_count > 0, State::Parked),
        (!leg.differences().is_empty(), State::Differs),
        (leg.is_incomplete(), State::Loading),
        (!leg.is_enabled, State::Disabled),
        (leg.backlog.oldest_unix_seconds.is_some(), State::Flowing),
    ]
    .into_iter()
    .find_map(|(holds, state)| holds.then_some(state))
    .unwrap_or(State::Current)
}

fn is_stalled(survey: &Survey, leg: &Leg) -> bool {
    let has_role_stopped = match leg.direction {
        Direction::Out if leg.is_enabled => {
            survey.is_missing(Role::Capture)
                || stalls::has_capture_stopped(survey)
                || stalls::of_capture(survey).is_some()
        }
        Direction::In => survey.is_missing(Role::Apply),
        Direction::Out | Direction::Through => false,
    };
    has_role_stopped
        || survey.is_missing(Role::Transport)
        || survey.is_up(leg.peer(&survey.node)) == Some(false)
        || stalls::of_stream(survey, leg).is_some_and(|(severity, _)| severity == Severity::Error)
}
