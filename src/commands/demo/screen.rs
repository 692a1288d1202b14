//! The demo's progress: one line that is redrawn on a terminal, and a plain line each second elsewhere.

use std::fmt::{self, Display};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use redoferry_common::{LogPosition, Result};

use crate::process::say;
use crate::wording::{grouped, size};

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(1);

/// How many changes have reached each stage.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) committed: u64,
    pub(super) captured: u64,
    /// As confirmed by a receipt.
    pub(super) applied: u64,
    pub(super) applied_scn: LogPosition,
    pub(super) link_bytes: u64,
}

impl Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [committed, queued, applied] = [self.committed, self.captured - self.applied, self.applied].map(grouped);
        let sent = size(self.link_bytes);
        write!(out, "  committed {committed:>6}   in the outbox {queued:>6}   applied {applied:>6}   link {sent:>8}")
    }
}

pub(super) struct Screen {
    live_line: ProgressBar,
    latest: Option<Counts>,
    printed_at: Instant,
}

impl Screen {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}").unwrap_or_else(|_| ProgressStyle::default_spinner());
        let live_line = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style);
        Self { live_line, latest: None, printed_at: Instant::now() }
    }

    pub(super) fn announce(&mut self, phase: &str) -> Result<()> {
        self.print_latest()?;
        self.live_line.suspend(|| say(format!("\n{phase}")))
    }

    pub(super) fn show(&mut self, counts: Counts) -> Result<()> {
        self.latest = Some(counts);
        self.live_line.set_message(counts.to_string());
        if self.live_line.is_hidden() && self.printed_at.elapsed() >= PLAIN_LINE_EVERY {
            self.print_latest()?;
        }
        Ok(())
    }

    pub(super) fn close(&mut self) -> Result<()> {
        self.print_latest()?;
        self.live_line.finish_and_clear();
        Ok(())
    }

    /// Prints the newest counts as a line that stays, unless they have been printed already.
    fn print_latest(&mut self) -> Result<()> {
        self.printed_at = Instant::now();
        self.latest.take().map_or(Ok(()), |counts| self.live_line.suspend(|| say(counts)))
    }
}
