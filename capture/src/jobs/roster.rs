//! Keeping a stream's jobs in step with its destinations, as those come and go.

use super::load::Load;
use super::{Jobs, Receipts};

impl Jobs {
    /// Notes the destinations that are new to a running stream, and ends the jobs of those that have left it.
    pub(crate) fn follow_routes(&mut self, destinations: &[String], can_load: bool) {
        let known = self.routed.replace(destinations.to_vec());
        for name in destinations.iter().filter(|name| known.as_ref().is_some_and(|known| !known.contains(name))) {
            self.given_up.note_newcomer(name);
            self.joining.extend(can_load.then(|| name.clone()));
        }
        let has_lost_route = |load: &&Load| load.audience.as_ref().is_some_and(|name| !destinations.contains(name));
        self.loads.iter().filter(has_lost_route).for_each(|load| self.given_up.add(load, |_| true));
        self.keep_destinations(&|name| destinations.iter().any(|it| it == name));
    }

    pub(crate) fn has_newcomers(&self) -> bool {
        !self.joining.is_empty()
    }

    pub(crate) fn take_newcomers(&mut self) -> Vec<String> {
        self.is_changed = true;
        std::mem::take(&mut self.joining).into_iter().collect()
    }

    /// For a destination that jumps to a load of everything.
    pub(crate) fn forget_recovery_of(&mut self, destination: &str) {
        self.mends.remove(destination);
        self.joining.remove(destination);
        self.given_up.missed_entries.remove(destination);
        self.is_changed = true;
    }

    pub(super) fn serves_a_detached_destination(&self, receipts: &Receipts) -> bool {
        receipts.deliveries.iter().filter(|it| it.is_detached()).map(|it| &it.destination).any(|name| {
            self.mends.contains_key(name)
                || self.loads.iter().any(|load| load.audience.as_ref() == Some(name))
                || self.verifiers.get(name).is_some_and(|verifier| !verifier.summary().is_finished)
        })
    }

    pub(crate) fn keep_destinations(&mut self, is_kept: &dyn Fn(&str) -> bool) {
        self.loads.retain(|load| load.audience.as_deref().is_none_or(is_kept));
        self.first_sync.keep_destinations(is_kept);
        self.served.retain(|name, _| is_kept(name));
        self.mends.retain(|name, _| is_kept(name));
        self.joining.retain(|name| is_kept(name));
        self.verifiers.iter_mut().filter(|(name, _)| !is_kept(name)).for_each(|(_, verifier)| verifier.cancel());
        self.is_changed = true;
    }
}
