//! The state machine of one table at one destination. `docs/internals/table-sync.md` has its diagram.

use serde::{Deserialize, Serialize};

/// Where one table stands at one destination, as the origin sees it.
///
/// A state that ends in `Due` waits for a job. While a job works on the table, the job's own place in the table is the
/// record of that, and `TableSync::state` gives the job's state. The state that is due then follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableState {
    /// The table waits for the transactions that were open when it came into the policy.
    Waiting,
    /// Changes flow, and nothing else is due.
    #[default]
    Live,
    /// The destination is to be asked whether its table is empty.
    ProbeDue,
    /// The same, for a table that probably is a copy already, so that no rows are sent unasked.
    CopyProbeDue,
    /// The table is to be emptied and loaded, or it was emptied and no load has begun yet.
    LoadDue,
    Loading,
    /// The table is to be compared without anybody having asked.
    CompareDue,
    /// Digests are on their way, or their answers are.
    Comparing,
    /// The ranges that differ are being sent again.
    Repairing,
    /// The destination has jumped ahead, and tolerates missing rows until a whole comparison finds no difference.
    Mending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableEvent {
    /// The table came in with rows that no load is to send, and `initial_sync` is unset.
    JoinedUnloaded,
    /// The same, where the destination is said to begin with a copy.
    JoinedCopied,
    /// `initial_sync` has become true, and no load has sent the table yet.
    LoadWanted,
    /// The table needs no load, but the destination may have rows of its own in it.
    JoinedWhole,
    /// The probe was sent, or would be of no use.
    Probed,
    /// The table may differ now, even if a comparison is under way.
    Suspected,
    ComparisonBegan,
    ComparisonEnded,
    /// An operator's verification takes the place of the comparison.
    VerificationBegan,
    /// A load or a mend takes over, or the table or the destination leaves the stream.
    Superseded,
}

impl TableState {
    pub(crate) fn after(self, event: TableEvent) -> Self {
        use TableEvent::*;
        use TableState::*;
        match (self, event) {
            (_, JoinedUnloaded) => ProbeDue,
            (_, JoinedCopied) => CopyProbeDue,
            (_, LoadWanted) => LoadDue,
            (_, JoinedWhole) | (ProbeDue | CopyProbeDue, Probed) | (Live | Comparing, Suspected) => CompareDue,
            (ProbeDue | CopyProbeDue | LoadDue | CompareDue, ComparisonBegan) => Comparing,
            (Comparing, ComparisonEnded) | (CompareDue | Comparing, VerificationBegan) | (_, Superseded) => Live,
            _ => self,
        }
    }

    pub(crate) fn is_probe_due(self) -> bool {
        matches!(self, Self::ProbeDue | Self::CopyProbeDue)
    }
}
