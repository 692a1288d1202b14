//! `redoferry wait`: returns once what is committed at the source has been applied.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::ProgressBar;
use redoferry_capture::{Answer, Request, Unsynced};
use redoferry_common::config::{Config, Database, Route, duration};
use redoferry_common::{ApplyReport, Error, LogPosition, Result, TableList};
use redoferry_queue::Role;

use crate::origin::{Origin, verification_of};
use crate::process::{progress_bar, say, say_lines, show_rows};
use crate::queues::poll;
use crate::selection::{Selection, label};
use crate::wording::{count, load_progress};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Give up after this long, like 30s or 2h [default: keep waiting, also while the link is down]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

struct Waiting<'a> {
    origin: Origin<'a>,
    request: u64,
    marked_scn: Option<LogPosition>,
    goals: Vec<Goal>,
}

#[derive(Default)]
struct Goal {
    route: Route,
    /// An export has no tables to resync from.
    can_resync: bool,
    /// The stream's head, once the mark and every load are in it.
    entry: Option<u64>,
    /// The destination's report, once it has come that far.
    reached: Option<ApplyReport>,
    waiting_for: String,
    load_bar: Option<ProgressBar>,
    /// Why the destination will never come that far.
    lasting_problem: Option<Error>,
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<ExitCode> {
    let config = Config::load(folder)?;
    let routes = options.selection.captured_routes(&config)?;
    if let Some(route) = routes.iter().find(|route| config.is_one_way(route)) {
        return Err(Error::usage(format!("cannot wait for {}: no receipt comes back over a diode", label(route)))
            .fix(format!("run `redoferry status` at {}, or choose other routes with --policy and --to", route.to)));
    }
    let mut waiting = Waiting::begin(&config, routes)?;
    poll(options.timeout, || waiting.advance().map(|()| waiting.is_over().then_some(())))?;
    waiting.goals.iter_mut().for_each(|goal| goal.load_bar = None);
    waiting.conclude()
}

/// Waits for an origin's only route, and returns the destination's report. `check` may end the wait with an error.
pub(crate) fn until_applied(config: &Config, mut check: impl FnMut() -> Result<()>) -> Result<ApplyReport> {
    let mut waiting = Waiting::begin(config, config.routes_out())?;
    waiting.origin.is_quiet = true;
    poll(None, || check().and_then(|()| waiting.advance()).map(|()| waiting.is_over().then_some(())))?;
    let goal = waiting.goals.pop().unwrap_or_default();
    goal.lasting_problem.map_or(Ok(goal.reached.unwrap_or_default()), Err)
}

impl<'a> Waiting<'a> {
    fn begin(config: &'a Config, routes: impl IntoIterator<Item = &'a Route>) -> Result<Self> {
        let origin = Origin::open(config)?;
        let can_resync = !matches!(config.capture.database, Some(Database::Export(_)));
        let goals = routes.into_iter().map(|route| Goal { route: route.clone(), can_resync, ..Goal::default() });
        let request = origin.outbox.add_request(&Request::Mark)?;
        Ok(Self { origin, request, marked_scn: None, goals: goals.collect() })
    }

    fn advance(&mut self) -> Result<()> {
        if self.marked_scn.is_none() {
            let Some(Answer::Marked { scn, .. }) = self.origin.answer(self.request)? else {
                self.origin.warn_once(self.origin.role_problem(Role::Capture)?);
                return Ok(());
            };
            self.marked_scn = Some(scn);
        }
        for goal in self.goals.iter_mut().filter(|goal| goal.reached.is_none()) {
            goal.lasting_problem = self.origin.lasting_problem(&goal.route)?;
            if goal.lasting_problem.is_none() {
                goal.advance(&self.origin)?;
                self.origin.warn_once(goal.problem(&self.origin)?);
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.goals.iter().all(|goal| goal.reached.is_some() || goal.lasting_problem.is_some())
    }

    fn conclude(&self) -> Result<ExitCode> {
        let Some(scn) = self.marked_scn else {
            let behind = Error::failed("capture has not yet read the redo up to the time of this command")
                .fix("allow more time; `redoferry status` shows capture's SCN");
            return Err(self.origin.role_problem(Role::Capture)?.unwrap_or(behind).within("timed out"));
        };
        let mut code = ExitCode::SUCCESS;
        for goal in &self.goals {
            let route = label(&goal.route);
            let error = match &goal.reached {
                Some(report) if report.parked_count == 0 => match self.origin.difference(&goal.route, report)? {
                    Some(error) => error.within(format!("{route}: applied, but not equal")),
                    None => {
                        say_lines([format!("{route}: applied through SCN {scn}")])?;
                        continue;
                    }
                },
                Some(report) => {
                    let parked = count(report.parked_count, "parked transaction");
                    let first = report.parked.first().map(|first| format!("; the oldest is {first}"));
                    Error::failed(format!("{route}: applied, except for {parked}{}", first.unwrap_or_default()))
                        .fix("`redoferry errors` lists what is parked, and can retry or skip it")
                }
                None => {
                    let slow = Error::failed(format!("{route}: {}", goal.waiting_for))
                        .fix(format!("allow more time, or check `redoferry status` here and at {}", goal.route.to));
                    let timed_out = goal.problem(&self.origin)?.unwrap_or(slow).within("timed out");
                    goal.lasting_problem.clone().unwrap_or(timed_out)
                }
            };
            say(format!("error: {error}"))?;
            code = ExitCode::FAILURE;
        }
        Ok(code)
    }
}

impl Goal {
    fn advance(&mut self, Origin { outbox, .. }: &Origin) -> Result<()> {
        let Route { stream, to, .. } = &self.route;
        // This is read before the loads, so that a table which moves from its probe to its load is seen in one of the two.
        let unsynced = Unsynced::of(&redoferry_capture::unsynced(outbox, &stream.policy)?, to);
        if self.entry.is_none() || unsynced.tables > 0 || Some(unsynced.through_entry) > self.entry {
            self.entry = None;
            let loads = redoferry_capture::loads(outbox, &stream.policy)?;
            if let Some(load) = loads.iter().find(|load| load.audience.as_ref().is_none_or(|only| only == to)) {
                self.waiting_for = format!("loading: {}", load_progress(load));
                let bar = self.load_bar.get_or_insert_with(|| progress_bar("loading"));
                show_rows(bar, load.rows_sent, load.rows_estimated, &format!("{to}: {}", load_progress(load)));
                return Ok(());
            }
            self.load_bar = None;
        }
        let Some(stream) = outbox.stream(&stream.policy)? else {
            self.waiting_for = "capture has not begun this stream".to_owned();
            return Ok(());
        };
        let entry = *self.entry.get_or_insert(stream.head.entry);
        let delivery = outbox.delivery(stream.id, to)?;
        let applied = delivery.applied();
        let report = delivery.receipt.report;
        self.waiting_for = if applied < entry || delivery.is_fork {
            format!("applied up to entry {applied} of {entry}")
        } else if report.is_mending {
            "it is being mended".to_owned()
        } else if report.loading > 0 {
            format!("the load of {} is not complete", count(report.loading, "table"))
        } else if unsynced.tables > 0 {
            format!("the first load, comparison or resync of {} is not complete", count(unsynced.tables, "table"))
        } else if report.tables(TableList::Doubted).any(|table| !unsynced.failing.contains(&table)) && self.can_resync {
            "it is being resynced".to_owned()
        } else if report.drifts().next().is_some()
            && verification_of(outbox, &self.route)?.is_some_and(|it| !it.is_finished)
        {
            "it is being compared".to_owned()
        } else if report.wanted_count > 0 {
            format!("the target still lacks {}", count(report.wanted_count, "row"))
        } else {
            self.reached = Some(report);
            String::new()
        };
        Ok(())
    }

    fn problem(&self, origin: &Origin) -> Result<Option<Error>> {
        if self.reached.is_some() {
            return Ok(None);
        }
        match origin.route_problem(&self.route)? {
            None if self.entry.is_none() => origin.role_problem(Role::Capture),
            problem => Ok(problem),
        }
    }
}
