//! What mining costs the source, and how long capture rests to keep that within `mining_share`.

use std::time::Duration;

use redoferry_capture::source::ReadCost;

/// Fetching a row is work that no rest would save. This is about the most that LogMiner takes for one.
const TIME_PER_ROW: Duration = Duration::from_micros(100);
/// A quicker pass needs no rest. A `cycle` that is shorter still is the user's own choice.
const QUICK: Duration = Duration::from_millis(250);
/// Loads read the tables as of the last pass, and Oracle keeps undo for 15 minutes by default.
const REST_MAX: Duration = Duration::from_secs(300);

pub(super) fn of_fetch(time: Duration, rows: usize, share_percent: u8) -> ReadCost {
    let scanning = time.saturating_sub(TIME_PER_ROW.saturating_mul(rows.try_into().unwrap_or(u32::MAX)));
    let rest = scanning * u32::from(100 - share_percent) / share_percent.into();
    ReadCost { time, rest: if scanning < QUICK { Duration::ZERO } else { rest.min(REST_MAX) } }
}
