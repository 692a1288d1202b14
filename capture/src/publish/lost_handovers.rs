//! Rows that were handed over to this node and never came, because a jump or a skip passed over their handover.
//!
//! Their old owner then has the only copy, under this node's name. A comparison finds it, and until somebody has looked,
//! no repair or load from here may delete it.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{DriftRemedy, Error, Result, StreamName, TableId, shell_word};
use redoferry_queue::Delivery;
use serde::{Deserialize, Serialize};

use crate::source::Views;
use crate::sync::{Subscribers, TableEvent, TableSync};

/// Limits the comparisons in a row, so that a true difference in a table with many handovers doesn't fill the link.
const RECOMPARISONS_MAX: u8 = 3;

/// What one stream knows of the streams that come here from its destinations.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct LostHandovers {
    /// By inbound stream, apply's count of removals when it was last looked at.
    removals: BTreeMap<String, u16>,
    /// The destinations that may have such rows.
    pub suspects: BTreeSet<String>,
    /// By destination, how often it was compared again because a row came, since it was last seen equal.
    recomparisons: BTreeMap<String, u8>,
    #[serde(skip)]
    pub is_changed: bool,
}

fn differs(delivery: &Delivery) -> bool {
    delivery.receipt.report.drifts().any(|drift| drift.remedy != DriftRemedy::Comparison)
}

impl LostHandovers {
    /// Fails if the destination may have such a row and differs. Otherwise returns whether it may have one.
    pub(super) fn guard(&self, policy: &str, delivery: &Delivery) -> Result<bool> {
        let (to, policy) = (&delivery.destination, shell_word(policy));
        if !self.suspects.contains(to) || !differs(delivery) {
            return Ok(self.suspects.contains(to));
        }
        Err(Error::failed(format!("{to} may have the only copy of rows that it handed over, which this would delete")).fix(format!(
            "`redoferry verify --policy {policy}` shows where: at {to}, take each such row back and hand it over again. \
             If there is none, run `redoferry errors accept --policy {policy} --to {}` first",
            shell_word(to)
        )))
    }

    /// Compares again once a row has come, because a row that is on its way here shows as a difference.
    pub(super) fn compare_again(
        &mut self,
        tables: &BTreeSet<TableId>,
        subscribers: &Subscribers,
        sync: &mut TableSync,
    ) {
        for delivery in &subscribers.deliveries {
            let to = &delivery.destination;
            let count = self.recomparisons.get(to).copied().unwrap_or(0);
            if count < RECOMPARISONS_MAX && (sync.awaits_comparison(to) || differs(delivery)) {
                sync.apply(to, TableEvent::Suspected, tables.iter().copied());
                self.recomparisons.insert(to.clone(), count + 1);
                self.is_changed = true;
            }
        }
    }

    /// Suspects each destination whose count of `removals` has moved, and clears each that was found equal.
    ///
    /// Returns whether there is anything to save.
    pub(super) fn look(
        &mut self,
        removals: &[(StreamName, u16)],
        subscribers: &Subscribers,
        views: &Views,
        sync: &mut TableSync,
    ) -> bool {
        let before = self.clone();
        for delivery in &subscribers.deliveries {
            let to = &delivery.destination;
            if !sync.awaits_comparison(to) && !differs(delivery) {
                self.suspects.remove(to);
                self.recomparisons.remove(to);
            }
            for (inbound, count) in removals.iter().filter(|(name, _)| name.origin == *to) {
                if self.removals.insert(inbound.to_string(), *count) != Some(*count) {
                    let shared = views.values().filter(|view| !view.filter.is_empty()).map(|view| view.table);
                    sync.apply(to, TableEvent::Suspected, shared);
                    self.suspects.insert(to.clone());
                }
            }
        }
        self.is_changed |= *self != before;
        self.is_changed
    }
}
