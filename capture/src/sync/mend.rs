//! Mending one destination: rounds of verifying and repairing, until a whole round finds nothing.

use redoferry_common::{ControlEvent, Result};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::{Mode, SnapshotSender, Verifier};
use crate::reports::{MendStage, Mending, Verification};

/// One round repairs and the next confirms. More are needed only where constraints tie repairs to one another.
const ROUNDS_MAX: u64 = 8;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Beginning,
    Comparing {
        first_entry: u64,
    },
    /// The destination must confirm the end, since only it knows what it has tolerated meanwhile.
    Ending {
        entry: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Mend {
    pub summary: Mending,
    step: Step,
}

impl Mend {
    pub(super) fn new(request: u64, to: &str) -> Self {
        Self { summary: Mending { request, destination: to.to_owned(), ..Mending::default() }, step: Step::Beginning }
    }

    /// `round` is the destination's newest verification.
    pub(super) fn is_due(&self, delivery: &Delivery, round: Option<&Verification>) -> bool {
        self.summary.stage == MendStage::UnderWay
            && match self.step {
                Step::Beginning => true,
                Step::Comparing { .. } => round.is_none_or(|round| round.is_finished),
                Step::Ending { entry } => delivery.applied() >= entry,
            }
    }

    /// Ends the mend if its last round found the tables equal, or else puts the next round in `verifier`.
    pub(super) fn advance(
        &mut self,
        delivery: &Delivery,
        verifier: &mut Option<Verifier>,
        sender: &mut SnapshotSender,
    ) -> Result<()> {
        let (to, next_entry) = (&delivery.destination, sender.writer.next_entry());
        let round = verifier.as_ref().map(|verifier| &verifier.summary).filter(|round| !round.was_cancelled);
        if let (Step::Comparing { first_entry }, Some(round)) = (self.step, round) {
            self.summary.rounds += 1;
            self.summary.repaired_count += round.differing_count - round.unrepaired_count;
            let before = std::mem::replace(&mut self.summary.not_compared, round.not_compared.clone());
            // A table may be left out by chance, so that is accepted only the second time.
            if round.differing_count == 0 && round.not_compared.iter().all(|left_out| before.contains(left_out)) {
                self.step = Step::Ending { entry: next_entry };
                return sender.write(ControlEvent::MendEnds { equal_since: first_entry, audience: to.clone() });
            }
        }
        if matches!(self.step, Step::Ending { .. }) && !delivery.receipt.report.is_mending {
            self.summary.stage = MendStage::Done;
        } else if self.summary.rounds >= ROUNDS_MAX {
            self.summary.stage = MendStage::GivenUp;
        } else {
            let schemas = sender.parents_first(&sender.views.keys().copied().collect())?;
            let tables = Vec::from_iter(schemas.into_iter().map(|(table, schema)| (table, schema.name)));
            *verifier = Some(Verifier::new(self.summary.request, to, &tables, Mode::Repair));
            self.step = Step::Comparing { first_entry: next_entry };
        }
        Ok(())
    }
}
