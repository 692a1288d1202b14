//! The state machine of one table at one destination. `docs/internals/table-sync.md` has its diagram.

use serde::{Deserialize, Serialize};

/// Where one table stands at one destination, as the origin sees it.
///
/// A state that ends in `Due` waits for a job. While a load or a mend has the table, that job is the record of it, and
/// `TableSync::state` gives the job's state. The state that is due then follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SyncState {
    /// Changes flow, and nothing else is due.
    #[default]
    Live,
    /// The destination is to be asked whether its table is empty.
    ProbeDue,
    /// The same, for a table that probably is a copy already, so that no rows are sent unasked.
    CopyProbeDue,
    /// The table is to be loaded, and no load has begun yet.
    LoadDue,
    Loading,
    /// The table is to be compared without anybody having asked.
    CompareDue,
    /// Digests are on their way, or their answers are.
    Comparing,
    /// The table is in doubt. It is to be compared and repaired, as soon as the pause after its last resync is over.
    ResyncDue,
    Resyncing,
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
    Doubted,
    ResyncBegan,
    ResyncEnded,
    /// An operator's verification takes the place of the comparison.
    VerificationBegan,
    /// A load or a mend takes over, or the table or the destination leaves the stream.
    Superseded,
}

impl SyncState {
    pub(crate) fn after(self, event: TableEvent) -> Self {
        use SyncState::*;
        use TableEvent::*;
        match (self, event) {
            (_, JoinedUnloaded) => ProbeDue,
            (_, JoinedCopied) => CopyProbeDue,
            (_, LoadWanted) => LoadDue,
            // The destination asks for the resync itself, if a probe or a load leaves it in doubt.
            (ProbeDue | CopyProbeDue | LoadDue, Doubted) | (ResyncDue | Resyncing, JoinedWhole) => self,
            (_, Doubted) | (Resyncing, Suspected) => ResyncDue,
            (Live | CompareDue | Comparing | ResyncDue, ResyncBegan) => Resyncing,
            (Resyncing, ResyncEnded) => Live,
            (_, JoinedWhole) | (ProbeDue | CopyProbeDue, Probed) | (Live | Comparing, Suspected) => CompareDue,
            (ProbeDue | CopyProbeDue | LoadDue | CompareDue, ComparisonBegan) => Comparing,
            (Comparing, ComparisonEnded) | (CompareDue | Comparing, VerificationBegan) | (_, Superseded) => Live,
            _ => self,
        }
    }

    pub(crate) fn is_in_doubt(self) -> bool {
        matches!(self, Self::ResyncDue | Self::Resyncing)
    }

    pub(crate) fn is_probe_due(self) -> bool {
        matches!(self, Self::ProbeDue | Self::CopyProbeDue)
    }
}
