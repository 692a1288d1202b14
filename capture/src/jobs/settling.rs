//! Telling destinations when a loaded or repaired table is whole.
//!
//! A flashback query can see a commit whose redo is not yet on disk. Until that commit is in the stream, the last
//! chunks show it and the earlier ones don't.

use std::time::Duration;

use redoferry_common::{ControlEvent, Instant, LogPosition, Result};
use serde::{Deserialize, Serialize};

use super::Jobs;
use crate::release::Writer;
use crate::store::Store;

/// Oracle writes its redo buffer at least this often.
const REDO_DELAY_MAX: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) struct Unsettled {
    scn: LogPosition,
    #[serde(skip, default = "Instant::now")]
    since: Instant,
}

impl Jobs {
    /// For a repair, or the last chunk of a load, that has just been read as of this SCN.
    pub(super) fn unsettle(&mut self, scn: LogPosition) {
        // A recovered source has gone back, and may take long to reach a higher SCN again.
        self.unsettled.retain(|it| it.scn <= scn);
        // The oldest stays, or a long repair of one destination would keep another's load from ending.
        self.unsettled.truncate(1);
        self.unsettled.push(Unsettled { scn, since: Instant::now() });
    }

    pub(crate) fn is_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// To follow a pass that read all the redo there was when it `began`, and released it up to `horizon_scn`.
    pub(crate) fn settle(
        &mut self,
        began: Instant,
        horizon_scn: LogPosition,
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        let is_settled = |it: &mut Unsettled| it.since + REDO_DELAY_MAX <= began && it.scn <= horizon_scn;
        let settled = self.unsettled.extract_if(.., is_settled).map(|it| it.scn).max();
        self.is_changed |= settled.is_some();
        settled.map_or(Ok(()), |scn| writer.add(ControlEvent::Heartbeat { through: scn }.into(), store))
    }
}
