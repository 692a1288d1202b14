//! Mending one destination: rounds of verifying and repairing, until a whole round finds nothing.

use redoferry_common::{ControlEvent, Result, TableId, TableSchema};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use super::verify::Verifier;
use super::{Jobs, Relations, Snapshot};
use crate::release::Writer;
use crate::requests::{MendStage, Mending, Verification};
use crate::store::Store;

/// One round repairs and the next confirms. More are needed only where constraints tie repairs to one another.
const ROUNDS_MAX: u64 = 8;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Beginning,
    Comparing {
        first_entry: u64,
    },
    /// The destination has the last word, since only it knows what it has tolerated meanwhile.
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
    pub(super) fn is_due(&self, delivery: &Delivery, verifier: Option<&Verifier>) -> bool {
        self.summary.stage == MendStage::UnderWay
            && match self.step {
                Step::Beginning => true,
                Step::Comparing { .. } => verifier.is_none_or(|verifier| verifier.summary().is_finished),
                Step::Ending { entry } => delivery.applied() >= entry,
            }
    }

    /// Says whether the round found nothing. A table may be left out by chance, so that counts only the second time.
    fn take_round(&mut self, round: &Verification) -> bool {
        self.summary.rounds += 1;
        self.summary.repaired_count += round.differing_count - round.unrepaired_count;
        let before = std::mem::replace(&mut self.summary.not_compared, round.not_compared.clone());
        round.differing_count == 0 && round.not_compared.iter().all(|left_out| before.contains(left_out))
    }
}

impl Jobs {
    /// The destination is to jump to the entry that this writes.
    pub(crate) fn begin_mend(
        &mut self,
        request: u64,
        to: &str,
        tables: Vec<(TableId, TableSchema)>,
        destinations: &[String],
        writer: &mut Writer,
        store: &mut Store,
    ) -> Result<()> {
        for load in self.loads.extract_if(.., |load| !load.goes_on_without(to, destinations)) {
            self.given_up.add_if_shared(&load, |_| true);
        }
        self.verifiers.get_mut(to).into_iter().for_each(Verifier::cancel);
        self.served.remove(to);
        self.joining.remove(to);
        self.first_sync.forget(Some(to), |_| true);
        let summary = Mending { request, destination: to.to_owned(), ..Mending::default() };
        self.mends.insert(to.to_owned(), Mend { summary, step: Step::Beginning });
        self.is_changed = true;
        writer.add(ControlEvent::MendBegins { tables, audience: to.to_owned() }.into(), store)
    }

    pub(crate) fn is_mending(&self, destination: &str) -> bool {
        self.mends.get(destination).is_some_and(|mend| mend.summary.stage != MendStage::Done)
    }

    pub(super) fn advance_mend(&mut self, delivery: &Delivery, snapshot: &mut Snapshot) -> Result<()> {
        let to = &delivery.destination;
        let Some(mend) = self.mends.get_mut(to) else { return Ok(()) };
        let next_entry = snapshot.writer.newest_entry() + 1;
        let round = self.verifiers.get(to).map(Verifier::summary).filter(|round| !round.was_cancelled);
        let is_equal = matches!(mend.step, Step::Comparing { .. }) && round.is_some_and(|round| mend.take_round(round));
        match mend.step {
            Step::Comparing { first_entry } if is_equal => {
                mend.step = Step::Ending { entry: next_entry };
                let end = ControlEvent::MendEnds { equal_since: first_entry, audience: to.clone() };
                return snapshot.writer.add(end.into(), snapshot.store);
            }
            Step::Ending { .. } if !delivery.receipt.report.is_mending => mend.summary.stage = MendStage::Done,
            _ if mend.summary.rounds >= ROUNDS_MAX => mend.summary.stage = MendStage::GivenUp,
            _ => {
                let all = snapshot.views.keys().copied().collect();
                let schemas = Relations::schemas_in_order(snapshot.session, snapshot.views, &all)?;
                let tables = Vec::from_iter(schemas.into_iter().map(|(table, schema)| (table, schema.name)));
                self.verifiers.insert(to.clone(), Verifier::new(mend.summary.request, to, &tables, true));
                mend.step = Step::Comparing { first_entry: next_entry };
            }
        }
        Ok(())
    }
}
