//! Releasing the transactions that have ended, behind the checks that show missed or late redo.

use redoferry_common::{Error, LogPosition, Result};
use redoferry_queue::Severity;

use super::trespass::APPLIED_HERE_STATE;
use super::{Engine, Progress, State};
use crate::journal::{Ending, OpenTransaction};
use crate::source::Reach;

impl Engine {
    pub(super) fn release(&mut self, state: &mut State, reach: Reach) -> Result<()> {
        state.journal.check_slots(reach.horizon_scn.0, &mut self.store)?;
        while let Some((mut transaction, ending)) = state.journal.take_ended(reach.horizon_scn.0) {
            self.stopped_at_scn = Some(ending.commit.position);
            if transaction.is_applied() && !std::mem::replace(&mut state.does_apply_write_here, true) {
                self.store.pass.save(APPLIED_HERE_STATE, &true);
            }
            if self.is_due(&transaction, ending, &mut state.progress)? {
                let released = state.streams.release(
                    &mut transaction,
                    ending,
                    &state.tables,
                    self.source.session(),
                    &mut self.store,
                );
                released.map_err(|error| {
                    error.within(format!("transaction {} at SCN {}", transaction.xid, ending.commit.position))
                })?;
            }
            transaction.discard_records(&mut self.store);
        }
        self.stopped_at_scn = None;
        state.streams.apply(reach.effects, None, &state.tables, &mut self.store)?;
        state.progress.scn = state.progress.scn.max(reach.horizon_scn);
        Ok(())
    }

    /// Whether a transaction is to be released. These checks don't rely on the position, so they catch its faults.
    fn is_due(&self, transaction: &OpenTransaction, ending: Ending, progress: &mut Progress) -> Result<bool> {
        let (beginning, scn, xid) = (self.source.beginning(), ending.commit.position, transaction.xid);
        let has_work = transaction.has_records() || !transaction.effects.is_empty();
        if scn <= beginning.skip_through_scn && beginning.skip_through_scn > LogPosition::ZERO {
            return Ok(false);
        }
        if ending.is_rolled_back {
            return Ok(true);
        }
        if transaction.start_scn.is_none() {
            let error = Error::failed(format!(
                "transaction {xid} commits at SCN {scn}, but its START was never read, so its changes may be incomplete"
            ));
            if scn > beginning.partial_through_scn && (has_work || !self.config.capture.allow_missing_start) {
                let for_rowless =
                    "if this database leaves out STARTs, set `allow_missing_start` under [capture]; otherwise ";
                return Err(error.fix(format!("{}{}", if has_work { "" } else { for_rowless }, crate::RESTART_FIX)));
            }
            if has_work || scn > beginning.partial_through_scn {
                self.show("missing START", Severity::Warning, Some(&error.fix("run `redoferry verify --repair`")))?;
            }
            return Ok(false);
        }
        if has_work
            && scn < progress.released_scn
            && self.source.needs_strict_order()
            && self.config.capture.accept_late_commit != Some(scn.0)
        {
            return Err(Error::failed(format!(
                "transaction {xid} commits at SCN {scn}, below SCN {} which is already released: a redo thread was late",
                progress.released_scn
            ))
            .fix(format!(
                "nothing is lost; set `accept_late_commit = {scn}` under [capture] and restart to send it out of order, \
                 and `strict_commit_order = true` to rule this out"
            )));
        }
        progress.released_scn = progress.released_scn.max(if has_work { scn } else { LogPosition::ZERO });
        Ok(true)
    }
}
