//! What capture and this node's apply tell each other about tables that several nodes write.

use redoferry_common::{Instruction, Order, Result, StreamName};
use redoferry_queue::Inbox;

use super::{Engine, State};

pub(super) const APPLIED_HERE_STATE: &str = "applied here";

impl Engine {
    pub(super) fn look_for_strays(&mut self, state: &mut State) -> Result<bool> {
        if !state.does_apply_write_here {
            return Ok(false);
        }
        // Apply reports a damaged inbox, and capture must not lose redo over it.
        let removals = self.removals().inspect_err(|error| tracing::debug!("cannot read the inbox: {error}"));
        state.streams.look_for_strays(&removals.unwrap_or_default(), &mut self.store)
    }

    fn removals(&self) -> Result<Vec<(StreamName, u16)>> {
        let (inbox, mut removals) = (Inbox::open(&self.config.state_folder)?, Vec::new());
        for (_, stream) in inbox.streams()? {
            removals.extend(inbox.receipt(&stream)?.report.removals().map(|count| (stream, count)));
        }
        Ok(removals)
    }

    /// Tells apply that an application has changed rows which another node owns.
    ///
    /// Comes before the pass's commit, since an order that is given twice does no harm.
    pub(super) fn report_trespasses(&self, state: &mut State) -> Result<()> {
        let trespasses = state.streams.take_trespasses();
        if trespasses.is_empty() || !state.does_apply_write_here {
            return Ok(());
        }
        let inbox = Inbox::open(&self.config.state_folder)?;
        for (stream, table) in trespasses {
            let order = Order {
                id: 0,
                identity: 0,
                instruction: Instruction::Suspect { table },
                given_by: "capture".to_owned(),
            };
            if inbox.orders(&stream)?.iter().all(|(_, waiting)| *waiting != order) {
                inbox.add_local_order(&stream, &order)?;
            }
        }
        Ok(())
    }
}
