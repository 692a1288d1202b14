//! The results of the newest digests, kept until the origin has read them.

use redoferry_common::{ApplyReport, DigestResult};
use serde::{Deserialize, Serialize};

use super::records::{ONLY, RecordMap};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct FindingsRecord {
    newest: Vec<DigestResult>,
}

pub(crate) struct Findings(pub(super) RecordMap<u64, FindingsRecord>);

impl Findings {
    pub(super) fn newest(&self) -> &[DigestResult] {
        self.0.get(ONLY).map_or(&[], |record| &record.newest)
    }

    pub(crate) fn update(&mut self, answered_through: u64, new: DigestResult) {
        let newest = &mut self.0.edit(ONLY).newest;
        newest.retain(|finding| finding.entry > answered_through);
        newest.push(new);
        newest.drain(..newest.len().saturating_sub(ApplyReport::FINDINGS_MAX));
    }
}
