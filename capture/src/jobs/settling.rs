//! Telling destinations when a loaded or repaired table is whole.
//!
//! A flashback query can see a commit whose redo is not yet on disk. Until that commit is in the stream, the last
//! chunks show it and the earlier ones don't.

use std::time::Duration;

use redoferry_common::{Instant, Note, Result};
use serde::{Deserialize, Serialize};

use super::Jobs;
use crate::release::Writer;
use crate::store::Store;

/// Oracle writes its redo buffer at least this often.
const REDO_DELAY_MAX: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub(super) struct Unsettled {
    scn: u64,
    #[serde(skip, default = "Instant::now")]
    since: Instant,
}

impl Unsettled {
    /// For a repair, or the last chunk of a load, that has just been read as of this SCN.
    pub(super) fn new(scn: u64) -> Self {
        Self { scn, since: Instant::now() }
    }
}

impl Jobs {
    pub(crate) fn is_unsettled(&self) -> bool {
        self.unsettled.is_some()
    }

    /// To follow a pass that read all the redo there was when it `began`, and released it up to `horizon_scn`.
    pub(crate) fn settle(
        &mut self,
        began: Instant,
        horizon_scn: u64,
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        let settled = self.unsettled.take_if(|it| it.since + REDO_DELAY_MAX <= began && it.scn <= horizon_scn);
        self.is_changed |= settled.is_some();
        settled.map_or(Ok(()), |Unsettled { scn, .. }| writer.add(Note::Heartbeat { scn }.into(), store))
    }
}
