//! The report in the words of the status page. The template escapes every text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use askama::Template;
use redoferry_common::{Context, Result, printable};

use super::history::{Curve, History, Point};
use super::picture::{BOX_WIDTH, Peer, Picture, Tone};
use super::visitor::Visitor;
use crate::status::report::{self, Direction, Report, Severity, State, Stream};
use crate::wording::{count, grouped, size, time_span};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROBLEMS_MAX: usize = 10;

#[derive(Template)]
#[template(path = "page.html", config = "src/web/askama.toml")]
struct Page {
    tone: Tone,
    verdict: String,
    summary: String,
    problems: Vec<Problem>,
    problems_left_out: usize,
    picture: Picture,
    charts: [Chart; 2],
    rows: Vec<Row>,
}

struct Problem {
    tone: Tone,
    ora: Option<String>,
    message: String,
    fix: Option<String>,
}

struct Chart {
    title: &'static str,
    now: String,
    peak: String,
    span: String,
    curve: Curve,
}

struct Row {
    name: String,
    tone: Tone,
    state: State,
    cells: [String; 6],
}

pub(super) fn render(report: &Report, history: &History, visitor: Visitor) -> Result<String> {
    let (tone, verdict) = match (report.healthy, report.problems.len()) {
        (false, _) => (Tone::Bad, "unhealthy".to_owned()),
        (true, 0) => (Tone::Good, "healthy".to_owned()),
        (true, warnings) => (Tone::Warning, format!("healthy, with {}", count(warnings as u64, "warning"))),
    };
    let chart = |title, value: fn(&Point) -> u64, show: fn(u64) -> String| {
        let (curve, now) = (history.curve(value), value(&Point::of(report, 0)));
        Chart { title, now: show(now), peak: show(curve.peak), span: time_span(curve.span_seconds), curve }
    };
    let mut rows: Vec<_> = report.streams.iter().map(row).collect();
    rows.sort_by_key(|row| Reverse(row.tone));
    let page = Page {
        tone,
        verdict: format!("{} is {verdict}", report.node),
        summary: summary(report),
        problems: report.problems.iter().take(PROBLEMS_MAX).map(|it| problem(it, visitor)).collect(),
        problems_left_out: report.problems.len().saturating_sub(PROBLEMS_MAX),
        picture: picture(report),
        charts: [
            chart("Backlog, all routes", |point| point.backlog, |changes| count(changes, "change")),
            chart("Lag, slowest route", |point| point.lag_seconds, time_span),
        ],
        rows,
    };
    page.render().context(|| "cannot draw the status page")
}

fn summary(report: &Report) -> String {
    let well = report.streams.iter().filter(|stream| stream.state.is_well()).count();
    let routes = format!("{well} of {} in order", count(report.streams.len() as u64, "route"));
    let capture = report.capture.iter().map(|capture| format!("capture at SCN {}", capture.scn));
    let queues = report.queues.iter().map(|queue| {
        let full = queue.seconds_until_full.map(|seconds| format!(", full in {}", time_span(seconds)));
        format!("{} {} of {}{}", queue.name, size(queue.used_bytes), size(queue.limit_bytes), full.unwrap_or_default())
    });
    Vec::from_iter([routes].into_iter().chain(capture).chain(queues)).join(" · ")
}

fn problem(problem: &report::Problem, visitor: Visitor) -> Problem {
    Problem {
        tone: if problem.severity == Severity::Error { Tone::Bad } else { Tone::Warning },
        ora: ora_code(&problem.message).map(str::to_owned),
        message: printable(&visitor.shown(&problem.message)),
        fix: problem.fix.as_deref().map(printable),
    }
}

fn ora_code(message: &str) -> Option<&str> {
    let mut candidates = message.match_indices("ORA-").filter_map(|(at, _)| message.get(at..at + "ORA-00000".len()));
    candidates.find(|code| code.bytes().skip("ORA-".len()).all(|digit| digit.is_ascii_digit()))
}

fn tone(state: State) -> Tone {
    match state {
        State::Paused => Tone::Warning,
        _ if state.is_well() => Tone::Good,
        _ => Tone::Bad,
    }
}

fn row(stream: &Stream) -> Row {
    let known = |text: Option<String>| text.unwrap_or_else(|| "–".to_owned());
    Row {
        name: format!("{}/{} → {}", stream.origin, stream.policy, stream.destination),
        tone: tone(stream.state),
        state: stream.state,
        cells: [
            known(stream.captured_entry.map(grouped)),
            known(stream.stored_entry.map(grouped)),
            known(stream.applied_entry.map(grouped)),
            count(stream.backlog_changes, "change"),
            time_span(stream.lag_seconds),
            known(stream.seconds_since_contact.map(|seconds| format!("{} ago", time_span(seconds)))),
        ],
    }
}

fn picture(report: &Report) -> Picture {
    let (mut senders, mut destinations) = (BTreeMap::new(), BTreeMap::new());
    let mut worst_last: Vec<_> = report.streams.iter().collect();
    worst_last.sort_by_key(|stream| (tone(stream.state), stream.lag_seconds));
    for stream in worst_last {
        let mut sides = stream.via.split(|relay| *relay == report.node);
        if stream.direction != Direction::Out {
            let neighbour = sides.next().and_then(<[_]>::last);
            senders.insert(&stream.origin, far_end(report, stream, &stream.origin, neighbour));
        }
        if stream.direction != Direction::In {
            let neighbour = sides.next().and_then(<[_]>::first);
            destinations.insert(&stream.destination, far_end(report, stream, &stream.destination, neighbour));
        }
    }
    let stopped = report.roles.iter().find(|role| role.needed && !role.running);
    let this_node = Peer {
        name: report.node.clone(),
        tone: if stopped.is_some() { Tone::Bad } else { Tone::Good },
        note: stopped.map_or("this node".to_owned(), |role| format!("{} is not running", role.name)),
        link: String::new(),
    };
    Picture::new(senders.into_values().collect(), this_node, destinations.into_values().collect())
}

fn far_end(report: &Report, stream: &Stream, name: &String, relay: Option<&String>) -> Peer {
    let neighbour = report.peers.iter().find(|peer| peer.name == *relay.unwrap_or(name));
    let kinds = || neighbour.map(|peer| peer.links.join(", ")).unwrap_or_default();
    let link = relay.map_or_else(kinds, |relay| format!("via {relay}"));
    let is_down = neighbour.is_some_and(|peer| peer.up == Some(false));
    Peer {
        name: name.clone(),
        tone: tone(stream.state).max(if is_down { Tone::Warning } else { Tone::Good }),
        note: match stream.lag_seconds {
            0 => stream.state.to_string(),
            seconds => format!("{}, {} behind", stream.state, time_span(seconds)),
        },
        link: if is_down { format!("{link}: down") } else { link },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ora_code_stands_out_and_escapes_stay_text() {
        let message = "APP.FLORA-表表: \u{1b}[2J ORA-00001: unique constraint".to_owned();
        let problems =
            vec![report::Problem { severity: Severity::Error, message, fix: Some("<b>".to_owned()), peer: None }];
        let page = render(&Report { problems, ..Report::default() }, &History::default(), Visitor::Trusted).unwrap();
        assert!(page.contains("<code>ORA-00001</code>") && page.contains("\\u{1b}[2J"), "{page}");
        assert!(page.contains("Fix: &#60;b&#62;"), "{page}");
    }
}
