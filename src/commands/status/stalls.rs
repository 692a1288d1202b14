//! Work that should move and doesn't, although no role has reported an error.

use redoferry_capture::Progress;
use redoferry_common::Error;
use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_queue::Role;

use super::report::{Direction, Severity};
use super::survey::{Leg, Survey};
use crate::wording::lasted;

/// How long entries may wait for a silent destination. Outlasts a restart or a redial.
pub(super) const SILENCE_SECONDS_MAX: u64 = 300;
/// How long one step of capture or apply may take.
pub(super) const STEP_SECONDS_MAX: u64 = 120;
pub(super) const CAPTURE_LAG_SECONDS_MAX: u64 = 300;
/// A survey takes time, and clocks are nudged.
const AHEAD_SECONDS_MAX: i64 = 60;

/// The rest between two passes is no lag.
pub(super) fn capture_lag_seconds(survey: &Survey) -> u64 {
    let progress = survey.capture.as_ref().filter(|_| survey.needed_roles.contains(&Role::Capture));
    let seconds = progress.map_or(0, |progress| survey.seconds_since(progress.current_at_unix_seconds));
    let rest = survey.cycle_seconds.saturating_add(Progress::IDLE_SAVE_SECONDS + 1);
    if seconds > rest { seconds } else { 0 }
}

pub(super) fn of_capture(survey: &Survey) -> Option<Error> {
    let is_at_work = survey.needed_roles.contains(&Role::Capture) && !survey.is_missing(Role::Capture);
    if !is_at_work || has_capture_stopped(survey) {
        return None;
    }
    let saved_at = survey.capture.as_ref().map(|progress| progress.saved_at_unix_seconds);
    if let Some(error) = saved_at.and_then(|at| clock_set_back(survey, at)) {
        return Some(error.within(Role::Capture));
    }
    let quiet = survey.seconds_since(saved_at.max(survey.capture_started_at_unix_seconds)?);
    if quiet > survey.cycle_seconds.saturating_add(STEP_SECONDS_MAX) {
        return Some(
            Error::failed(format!("capture runs, but has finished no pass for {}", lasted(quiet)))
                .fix("see in V$SESSION what its session at the source waits for; restarting capture loses nothing"),
        );
    }
    let lag = capture_lag_seconds(survey);
    (lag > survey.cycle_seconds.saturating_add(CAPTURE_LAG_SECONDS_MAX)).then(|| {
        Error::failed(format!("capture is up to {} behind the source", lasted(lag)))
            .fix("keep the archived logs until it has caught up; if it doesn't, check the load on the source and this machine")
    })
}

pub(super) fn has_capture_stopped(survey: &Survey) -> bool {
    survey.conditions.iter().any(|it| it.role == Role::Capture.to_string() && it.subject == "stopped")
}

/// Nothing for a stream whose reason to stand still is known.
pub(super) fn of_stream(survey: &Survey, leg: &Leg) -> Option<(Severity, Error)> {
    if leg.pause.is_some() || leg.obstacle.is_some() || leg.receipt.report.failure.is_some() {
        return None;
    }
    match leg.direction {
        Direction::Out => unapplied(survey, leg).or_else(|| silence(survey, leg)),
        Direction::In => {
            unapplied(survey, leg).filter(|_| !survey.is_missing(Role::Apply)).or_else(|| gap(survey, leg))
        }
        Direction::Through => silence(survey, leg).filter(|_| leg.sent < Some(leg.receipt.stored.entry)),
    }
}

fn unapplied(survey: &Survey, leg: &Leg) -> Option<(Severity, Error)> {
    let since = leg.pace.apply_awaited_since_unix_seconds?;
    if let Some(error) = clock_set_back(survey, since) {
        return Some((Severity::Error, error));
    }
    let mut seconds = survey.seconds_since(since);
    if leg.direction == Direction::Out && leg.uses_bundles {
        // A disk tells only how things stood when it was written.
        seconds = seconds.saturating_sub(survey.seconds_since(leg.heard_at_unix_seconds?));
    }
    let fix = match leg.direction {
        Direction::In => {
            "see at the target what blocks apply's session, such as a lock; a very large transaction only needs time"
                .to_owned()
        }
        _ => format!(
            "run `redoferry status` at {}: its apply may be paused, stopped or waiting for a lock",
            leg.route.to
        ),
    };
    let error = Error::failed(format!("entries are stored, but none has been applied for {}", lasted(seconds)));
    (seconds > STEP_SECONDS_MAX).then(|| (Severity::Error, error.fix(fix)))
}

/// Later entries are here, and can't be applied before those that aren't.
fn gap(survey: &Survey, leg: &Leg) -> Option<(Severity, Error)> {
    let (next, _) = leg.receipt.stored_beyond.first()?;
    let seconds = survey.seconds_since(leg.backlog.oldest_unix_seconds?);
    let (first, last) = (leg.receipt.stored.entry + 1, next.saturating_sub(1));
    let error = Error::failed(format!(
        "entries {first} to {last} are missing, and later ones have waited for {}",
        lasted(seconds)
    ));
    let fix = "bring the disk that holds them; if it is lost, send one back, or run `redoferry resend` at the origin";
    (seconds > SILENCE_SECONDS_MAX).then(|| (Severity::Error, error.fix(fix)))
}

fn silence(survey: &Survey, leg: &Leg) -> Option<(Severity, Error)> {
    if leg.is_one_way && !leg.route.via.is_empty() {
        return None;
    }
    let waiting_since = leg.backlog.oldest_unix_seconds?;
    // Elsewhere word alone is no progress: a link may connect again and again, and carry nothing.
    let counts_word = leg.uses_bundles || !leg.receipt.stored_beyond.is_empty();
    let moved_at = match leg.direction {
        Direction::Out => (leg.pace.stored_at_unix_seconds.max(leg.pace.applied_at_unix_seconds))
            .max(leg.heard_at_unix_seconds.filter(|_| counts_word)),
        _ => leg.heard_at_unix_seconds,
    };
    if let Some(error) = clock_set_back(survey, moved_at.unwrap_or(waiting_since)) {
        return Some((Severity::Error, error));
    }
    let waiting_since = Some(waiting_since).filter(|at| clock_set_back(survey, *at).is_none());
    let seconds = survey.seconds_since(waiting_since.max(moved_at)?);
    // Progress shows only when a whole batch is there. A link that is down is reported by transport.
    let batch_bits = 8 * leg.backlog.bytes.min(BATCH_WEIGHT_USUAL as u64);
    if seconds <= SILENCE_SECONDS_MAX + leg.bits_per_second.map_or(0, |rate| batch_bits / rate.max(1)) {
        return None;
    }
    let error = Error::failed(format!("entries have waited for {} with no progress", lasted(seconds)));
    let fix = format!("check the link, and `redoferry status` at {}; they are kept until then", leg.peer(&survey.node));
    // A disk on its way is no fault.
    Some((if leg.uses_bundles && !leg.is_one_way { Severity::Warning } else { Severity::Error }, error.fix(fix)))
}

/// Waiting that began "in the future" would never look long.
fn clock_set_back(survey: &Survey, noted_at: i64) -> Option<Error> {
    let ahead = noted_at.saturating_sub(survey.now_unix_seconds);
    (ahead > AHEAD_SECONDS_MAX).then(|| {
        Error::failed(format!(
            "it has not moved since this machine's clock was set back by {} or more",
            lasted(ahead.unsigned_abs())
        ))
        .fix("check the clock; this ends by itself with the next progress, and no data depends on the time")
    })
}
