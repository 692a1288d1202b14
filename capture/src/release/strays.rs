//! Rows that were handed over to this node and never came, because a jump or a skip passed over their handover.
//!
//! Their old owner then has the only copy, under this node's name. A comparison finds it, and until somebody has looked,
//! no repair or load from here may delete it.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{DriftRemedy, Error, Result, StreamName, TableId, shell_word};
use redoferry_queue::{Delivery, Outbox};
use serde::{Deserialize, Serialize};

use super::stream::Stream;
use super::{Selection, Streams};
use crate::store::Store;

/// In a row, so that a true difference in a table with many handovers doesn't fill the link with digests.
const SECOND_LOOKS_MAX: u8 = 3;

/// What one stream knows of the streams that come here from its destinations.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Strays {
    /// By inbound stream, apply's count of removals when it was last looked at.
    removals: BTreeMap<String, u16>,
    /// The destinations that may have such rows.
    suspects: BTreeSet<String>,
    /// By destination, how often it was compared again because a row came, since it was last seen equal.
    second_looks: BTreeMap<String, u8>,
}

fn state_name(policy: &str) -> String {
    format!("strays {policy}")
}

impl Strays {
    pub(super) fn load(outbox: &Outbox, policy: &str) -> Result<Self> {
        Ok(outbox.state(&state_name(policy))?.unwrap_or_default())
    }
}

fn differs(delivery: &Delivery) -> bool {
    delivery.receipt.report.drifts().any(|drift| drift.remedy != DriftRemedy::Comparison)
}

impl Streams {
    /// Has a destination compared whenever apply here has passed over its changes, or removed its rows.
    ///
    /// `removals` has apply's count for each inbound stream. Says whether there is anything to save.
    pub(crate) fn look_for_strays(&mut self, removals: &[(StreamName, u16)], store: &mut Store) -> Result<bool> {
        self.streams.iter_mut().try_fold(false, |any, stream| Ok(stream.look_for_strays(removals, store)? || any))
    }

    /// Refuses a repair, mend or load that might delete such a row. Says whether a comparison has yet to tell.
    pub(crate) fn spare_strays(&self, selection: &Selection, outbox: &Outbox) -> Result<bool> {
        let mut is_open = false;
        for stream in self.streams.iter().filter(|stream| selection.policies.contains(&stream.policy.name)) {
            for delivery in stream.receipts(outbox)?.deliveries {
                let to = &delivery.destination;
                if !stream.strays.suspects.contains(to) || selection.to.as_ref().is_some_and(|only| only != to) {
                    continue;
                }
                if differs(&delivery) {
                    let policy = shell_word(&stream.policy.name);
                    return Err(Error::failed(format!(
                        "{to} may have the only copy of rows that it handed over, which this would delete"
                    ))
                    .fix(format!(
                        "`redoferry verify --policy {policy}` shows where: at {to}, take each such row back and hand it \
                         over again. If there is none, run `redoferry errors accept --policy {policy} --to {}` first",
                        shell_word(to)
                    )));
                }
                is_open = true;
            }
        }
        Ok(is_open)
    }
}

impl Stream {
    /// A row that was on its way here during a comparison shows as a difference, so that is made again once it has come.
    pub(super) fn compare_after_takeover(
        &mut self,
        tables: &BTreeSet<TableId>,
        deliveries: &[Delivery],
        store: &mut Store,
    ) {
        for delivery in deliveries {
            let to = &delivery.destination;
            let looks = self.strays.second_looks.get(to).copied().unwrap_or(0);
            if looks < SECOND_LOOKS_MAX && (self.jobs.awaits_comparison(to) || differs(delivery)) {
                self.jobs.compare_again(tables.iter().copied(), to);
                self.strays.second_looks.insert(to.clone(), looks + 1);
                store.pass.save(state_name(&self.policy.name), &self.strays);
            }
        }
    }

    fn look_for_strays(&mut self, removals: &[(StreamName, u16)], store: &mut Store) -> Result<bool> {
        let known = self.strays.clone();
        for delivery in self.receipts(&store.outbox)?.deliveries {
            let to = &delivery.destination;
            if !self.jobs.awaits_comparison(to) && !differs(&delivery) {
                self.strays.suspects.remove(to);
                self.strays.second_looks.remove(to);
            }
            for (inbound, count) in removals.iter().filter(|(name, _)| name.origin == *to) {
                if self.strays.removals.insert(inbound.to_string(), *count) != Some(*count) {
                    let shared = self.views.values().filter(|view| !view.filter.is_empty()).map(|view| view.table);
                    self.jobs.compare_again(shared, to);
                    self.strays.suspects.insert(to.clone());
                }
            }
        }
        if self.strays != known {
            store.pass.save(state_name(&self.policy.name), &self.strays);
        }
        Ok(self.strays != known)
    }
}
