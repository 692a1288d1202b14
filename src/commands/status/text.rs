//! The report as plain text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use redoferry_capture::Verification;
use redoferry_common::printable;

use super::report::{Capture, Direction, Peer, Problem, Queue, Report, Role, State, Stream};
use super::survey::{LASTING_SECONDS, Leg, Survey};
use crate::selection::{Streams, label};
use crate::wording::{count, lasted, load_progress, share_of_rows, size, verification_outcome};

/// More streams, peers or problems than this are summed up.
const LISTED_MAX: usize = 10;

pub(super) fn render(survey: &Survey, report: &Report, choice: &Streams) -> String {
    let verdict = if report.healthy { "healthy" } else { "UNHEALTHY" };
    let mut blocks = vec![vec![format!("Node {}: {verdict}", report.node)], node_lines(survey, report)];
    let mut chosen: Vec<_> = survey.legs.iter().zip(&report.streams).collect();
    chosen.retain(|(leg, _)| choice.admits(&leg.route));
    match chosen.len() <= LISTED_MAX {
        true => blocks.extend(chosen.iter().map(|(leg, stream)| stream_lines(survey, leg, stream))),
        false => blocks.push(summary_lines(&mut chosen)),
    }
    let mut problems: Vec<_> = report.problems.iter().collect();
    if choice.is_narrowed() {
        let peers: Vec<_> = chosen.iter().map(|(leg, _)| format!(" {}:", leg.peer(&report.node))).collect();
        problems.sort_by_cached_key(|problem| !peers.iter().any(|peer| problem.message.contains(peer)));
    }
    blocks.extend(problems.iter().take(LISTED_MAX).map(|problem| problem_lines(problem)));
    if problems.len() > LISTED_MAX {
        let more = count((problems.len() - LISTED_MAX) as u64, "more problem");
        blocks.push(vec![format!("And {more}; `redoferry status --json` lists all.")]);
    }
    let join = |lines: &Vec<String>| lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n");
    blocks.iter().map(join).collect::<Vec<_>>().join("\n\n")
}

fn problem_lines(Problem { severity, message, fix }: &Problem) -> Vec<String> {
    [format!("{severity}: {message}")].into_iter().chain(fix.iter().map(|fix| format!("  fix: {fix}"))).collect()
}

fn node_lines(survey: &Survey, report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for Role { name, needed, running } in &report.roles {
        let activity = match (running, needed) {
            (true, _) => "running",
            (false, true) => "NOT RUNNING",
            (false, false) if survey.broken_files.is_some() => "not running",
            (false, false) => "not needed",
        };
        match &report.capture {
            Some(capture) if name == "capture" => lines.extend(capture_lines(activity, capture)),
            None if name == "capture" && *needed => {
                lines.push(field(name, format!("{activity}; no position saved yet")))
            }
            _ => lines.push(field(name, activity.to_owned())),
        }
    }
    lines.extend(report.queues.iter().map(|Queue { name, used_bytes, limit_bytes, seconds_until_full }| {
        let forecast = seconds_until_full.map(|seconds| format!(", full in about {}", lasted(seconds)));
        field(name, format!("{} of {}{}", size(*used_bytes), size(*limit_bytes), forecast.unwrap_or_default()))
    }));
    lines.extend((!report.peers.is_empty()).then(|| field("peers", peers(&report.peers))));
    lines
}

fn capture_lines(activity: &str, capture: &Capture) -> Vec<String> {
    let lag = if capture.lag_seconds == 0 {
        "up to date".to_owned()
    } else {
        format!("{} behind", lasted(capture.lag_seconds))
    };
    let open = count(capture.open_transactions, "open transaction");
    let logs =
        capture.oldest_logs_needed.iter().map(|it| format!("thread {} from sequence {}", it.thread, it.sequence));
    let long =
        capture.long_open_transactions.iter().take(3).map(|it| format!("{} for {}", it.xid, lasted(it.age_seconds)));
    let lists = [("  needs logs", Vec::from_iter(logs)), ("  long open", Vec::from_iter(long))];
    let lists = lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| field(name, list.join(", ")));
    [field("capture", format!("{activity}; at SCN {}, {lag}, {open}", capture.scn))].into_iter().chain(lists).collect()
}

fn peers(peers: &[Peer]) -> String {
    let word = |peer: &Peer| peer.up.map_or("by bundles", |up| if up { "up" } else { "DOWN" });
    if peers.len() > LISTED_MAX {
        return tally(peers.iter().map(|peer| word(peer).to_owned()));
    }
    Vec::from_iter(peers.iter().map(|it| format!("{} {} ({})", it.name, word(it), it.links.join(", ")))).join(", ")
}

/// `2 HELD, 98 current`.
fn tally(words: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, u64>::new();
    words.for_each(|word| *counts.entry(word).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(word, number)| format!("{number} {word}"))).join(", ")
}

fn state_word(state: State) -> String {
    if state.is_well() { state.to_string() } else { state.to_string().to_uppercase() }
}

/// The counts, and the streams that are worst off.
fn summary_lines(streams: &mut [(&Leg, &Stream)]) -> Vec<String> {
    streams.sort_by_key(|(_, stream)| (stream.state.is_well(), Reverse(stream.lag_seconds)));
    let states = tally(streams.iter().map(|(_, stream)| state_word(stream.state)));
    let mut lines = vec![format!("{}: {states}", count(streams.len() as u64, "stream"))];
    let worst = Vec::from_iter(streams.iter().filter(|(_, it)| it.state != State::Current).take(LISTED_MAX));
    let width = worst.iter().map(|(leg, _)| label(&leg.route).chars().count()).max().unwrap_or(0);
    for (leg, stream) in worst {
        let (name, state, lag) = (label(&leg.route), state_word(stream.state), lasted(stream.lag_seconds));
        lines.push(format!("  {name:width$}  {state:8}  lag {lag:8}  backlog {}", backlog(stream)));
    }
    lines.push("  `redoferry status --to NODE` or `--from NODE` shows streams in full.".to_owned());
    lines
}

fn backlog(stream: &Stream) -> String {
    let forecast = match stream.seconds_to_drain {
        _ if stream.backlog_bytes == 0 => return "none".to_owned(),
        Some(seconds) => format!(", drains in about {}", lasted(seconds)),
        None if stream.lag_seconds < LASTING_SECONDS => String::new(),
        None => ", not shrinking".to_owned(),
    };
    format!("{}, {}{forecast}", count(stream.backlog_changes, "change"), size(stream.backlog_bytes))
}

fn stream_lines(survey: &Survey, leg: &Leg, stream: &Stream) -> Vec<String> {
    let ago = |unix_seconds| lasted(survey.seconds_since(unix_seconds));
    let (captured, sent) = (("captured", stream.captured_entry), ("sent", stream.sent_entry));
    let (stored, applied) = (("stored", stream.stored_entry), ("applied", stream.applied_entry));
    let (title, positions) = match stream.direction {
        Direction::Out => (label(&leg.route), vec![captured, sent, stored, applied]),
        Direction::In => (format!("{} to this node", leg.route.stream), vec![stored, applied]),
        Direction::Through => {
            (format!("{}, through this node", label(&leg.route)), vec![stored, ("passed on", sent.1), applied])
        }
    };
    let positions = Vec::from_iter(positions.iter().filter_map(|(name, entry)| Some(format!("{name} {}", (*entry)?))));
    let pause = stream.paused.as_ref().map(|it| format!(" by {}, {} ago", it.by, ago(it.since_unix_seconds)));
    let contact = match stream.seconds_since_contact {
        _ if leg.is_blind() => format!("none on a one-way route; see `redoferry status` at {}", stream.destination),
        Some(0) => "now".to_owned(),
        Some(seconds) => format!("{} ago", lasted(seconds)),
        None => "never".to_owned(),
    };
    let mut lines = vec![
        format!("{title}: {}{}", state_word(stream.state), pause.filter(|_| !leg.is_detached).unwrap_or_default()),
        field("entries", positions.join(", ")),
    ];
    lines.extend(stream.applied_scn.filter(|scn| *scn > 0).map(|scn| field("source SCN", scn.to_string())));
    lines.push(field("lag", if stream.lag_seconds == 0 { "none".to_owned() } else { lasted(stream.lag_seconds) }));
    lines.extend([field("backlog", backlog(stream)), field("last contact", contact)]);
    lines.extend(stream.last_error.as_ref().map(|failure| field("last error", failure.message.clone())));
    lines.extend(leg.loads.iter().map(|load| field("loading", load_progress(load))));
    if stream.incomplete_tables > 0 {
        lines.push(field("incomplete", format!("{}, until loaded", count(stream.incomplete_tables, "table"))));
    }
    lines.extend(leg.verification.as_ref().map(|verification| verification_line(survey, verification)));
    lines
}

fn verification_line(survey: &Survey, verification: &Verification) -> String {
    if !verification.is_finished {
        return field("verifying", share_of_rows(verification.rows_compared, verification.rows_estimated));
    }
    let when = verification.finished_at_unix_seconds.map(|at| format!("{} ago: ", lasted(survey.seconds_since(at))));
    field("verified", when.unwrap_or_default() + &verification_outcome(verification))
}

fn field(name: &str, value: String) -> String {
    format!("  {name:14}{value}")
}
