//! Backlog and lag over time, in a bounded amount of memory, and their charts.

use std::collections::VecDeque;

use crate::status::report::Report;

const POINTS_MAX: usize = 360;
const SPAN_SECONDS_MAX: u64 = 86_400;
/// Keeps the first few samples from being stretched over a whole chart.
const SPAN_SECONDS_MIN: u64 = 30;
/// The `viewBox` of a chart in page.html.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Point {
    /// Seconds since sampling began, by the monotonic clock.
    pub(super) at: u64,
    pub(super) backlog: u64,
    pub(super) lag_seconds: u64,
}

impl Point {
    pub(super) fn of(report: &Report, at: u64) -> Self {
        let streams = report.streams.iter();
        let backlog = streams.clone().map(|stream| stream.backlog_changes).fold(0, u64::saturating_add);
        Self { at, backlog, lag_seconds: streams.map(|stream| stream.lag_seconds).max().unwrap_or(0) }
    }
}

/// The history grows coarser as it grows longer. Each point keeps the highest values of its period, so no peak is lost.
#[derive(Default)]
pub(super) struct History {
    points: VecDeque<Point>,
    /// A point stands for `2^coarseness` seconds.
    coarseness: u32,
}

pub(super) struct Curve {
    pub(super) peak: u64,
    pub(super) span_seconds: u64,
    /// SVG points, from the left to the right.
    pub(super) line: String,
    pub(super) area: String,
}

impl History {
    pub(super) fn add(&mut self, point: Point) {
        self.points.retain(|old| old.at + SPAN_SECONDS_MAX >= point.at);
        self.merge(point);
        while self.points.len() > POINTS_MAX {
            self.coarseness += 1;
            std::mem::take(&mut self.points).into_iter().for_each(|point| self.merge(point));
        }
    }

    fn merge(&mut self, point: Point) {
        match self.points.back_mut().filter(|last| last.at >> self.coarseness == point.at >> self.coarseness) {
            Some(last) => {
                last.at = point.at;
                last.backlog = last.backlog.max(point.backlog);
                last.lag_seconds = last.lag_seconds.max(point.lag_seconds);
            }
            None => self.points.push_back(point),
        }
    }

    pub(super) fn curve(&self, value: fn(&Point) -> u64) -> Curve {
        let [first, last] = [self.points.front(), self.points.back()].map(|end| end.map_or(0, |point| point.at));
        let span_seconds = (last - first).max(SPAN_SECONDS_MIN);
        let peak = self.points.iter().map(value).max().unwrap_or(0);
        let x = |at: u64| WIDTH * (1.0 - (last - at) as f64 / span_seconds as f64);
        let y = |point| HEIGHT * (1.0 - value(point) as f64 / peak.max(1) as f64);
        let line: String = self.points.iter().map(|point| format!("{:.0},{:.1} ", x(point.at), y(point))).collect();
        Curve { peak, span_seconds, area: format!("{line}{WIDTH},{HEIGHT} {:.0},{HEIGHT}", x(first)), line }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_is_bounded_and_keeps_a_peak_for_a_day() {
        let mut history = History::default();
        for at in (0..2 * SPAN_SECONDS_MAX).step_by(10) {
            history.add(Point { at, backlog: if at == 100 { 7 } else { 1 }, lag_seconds: 0 });
            assert!(history.points.len() <= POINTS_MAX);
            if at == SPAN_SECONDS_MAX {
                assert_eq!(history.curve(|point| point.backlog).peak, 7);
            }
        }
        let curve = history.curve(|point| point.backlog);
        assert!(curve.peak == 1 && (SPAN_SECONDS_MAX - 600..=SPAN_SECONDS_MAX).contains(&curve.span_seconds));
    }
}
