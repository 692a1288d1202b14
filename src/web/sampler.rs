//! Takes the node's report, seldom enough that neither idling nor a flood of requests costs much.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redoferry_common::Result;
use redoferry_common::config::LiveConfig;

use super::history::{History, Point};
use crate::status::evaluate;
use crate::status::node::NodeFacts;
use crate::status::report::Report;

/// The pause after a sample is this many times what it took, within the two bounds.
const PAUSE_PER_COST: u32 = 300;
const PAUSE_MIN: Duration = Duration::from_secs(2);
const PAUSE_MAX: Duration = Duration::from_secs(30);
const REUSE_FOR: Duration = Duration::from_secs(1);

pub(super) struct Sampler {
    pub(super) history: History,
    config: LiveConfig,
    started: Instant,
    latest: Option<(Instant, Result<Arc<Report>>)>,
}

impl Sampler {
    pub(super) fn new(config: LiveConfig) -> Self {
        Self { history: History::default(), config, started: Instant::now(), latest: None }
    }

    /// Adds a point to the history even if nobody asks for the page. Returns how long to pause before the next one.
    pub(super) fn sample(&mut self) -> Duration {
        let began = Instant::now();
        // A failure is kept, and shown to the next visitor.
        let _ = self.take();
        (began.elapsed() * PAUSE_PER_COST).clamp(PAUSE_MIN, PAUSE_MAX)
    }

    pub(super) fn recent(&mut self) -> Result<Arc<Report>> {
        match &self.latest {
            Some((at, report)) if at.elapsed() < REUSE_FOR => report.clone(),
            _ => self.take(),
        }
    }

    fn take(&mut self) -> Result<Arc<Report>> {
        let report = NodeFacts::read(&self.config.current()).map(|facts| Arc::new(evaluate::report(&facts)));
        if let Ok(report) = &report {
            self.history.add(Point::of(report, self.started.elapsed().as_secs()));
        }
        self.latest = Some((Instant::now(), report.clone()));
        report
    }
}
