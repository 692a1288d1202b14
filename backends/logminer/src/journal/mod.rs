//! Open transactions: redo rows go in as they are read, and whole committed transactions come out.
//!
//! A transaction's newest records are in memory and the rest on disk, so its size and age cost no memory and pin no
//! logs.

mod ddl;
mod intake;
mod lobs;
mod marks;
mod parts;
mod record;
mod transaction;
mod undo;

use redoferry_capture::source::{log_lost, restart_fix};
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use redoferry_common::{Commit, Result, Xid};
use serde::{Deserialize, Serialize};

pub(crate) use intake::Intake;
pub(crate) use record::{Action, Link, Record};
pub(crate) use transaction::{Ending, OpenTransaction};

use redoferry_capture::source::Store;

/// Past this, every transaction's records go to disk.
const MEMORY_BYTES_MAX: usize = 24 << 20;
/// Each takes about 1 KB of memory. An Oracle instance can have some 70,000.
const OPEN_MAX: usize = 300_000;
const STATE_PREFIX: &str = "transaction/";
const COUNTER_STATE: &str = "transactions";

/// Numbers transactions in the order that capture met them.
pub(crate) type Serial = u64;

/// An undo slot holds one transaction at a time. XIDs repeat across containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Slot {
    container: u32,
    segment: u16,
    slot: u16,
}

impl Slot {
    fn of(container: u32, xid: Xid) -> Self {
        Self { container, segment: xid.segment, slot: xid.slot }
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    transactions: HashMap<Serial, OpenTransaction>,
    /// The transactions that haven't ended, oldest first. More than one in a slot means that an end is missing.
    by_slot: HashMap<Slot, Vec<Serial>>,
    /// By the SCN of the end, then in order of arrival.
    ended: BTreeMap<(u64, u64), Serial>,
    /// Transactions whose slot another has taken, with the SCN of that.
    displaced: Vec<(Serial, u64)>,
    changed: HashSet<Serial>,
    saved: HashSet<Serial>,
    /// Counts both the transactions and their ends.
    counter: u64,
    memory_bytes: usize,
}

impl Journal {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let mut journal = Self { counter: store.state(COUNTER_STATE)?.unwrap_or(0), ..Self::default() };
        for transaction in store.states::<OpenTransaction>(STATE_PREFIX)? {
            let serial = transaction.serial;
            match transaction.ending {
                Some(ending) => drop(journal.ended.insert(ending.order, serial)),
                None => journal.by_slot.entry(transaction.slot).or_default().push(serial),
            }
            journal.displaced.extend(transaction.displaced_at_scn.map(|scn| (serial, scn)));
            journal.saved.insert(serial);
            journal.transactions.insert(serial, transaction);
        }
        Ok(journal)
    }

    pub(crate) fn save(&mut self, store: &mut Store) -> Result<()> {
        // In the order of their names, which SQLite writes much faster.
        let mut changed = Vec::from_iter(self.changed.drain());
        changed.sort_unstable();
        for serial in changed {
            let name = format!("{STATE_PREFIX}{serial:020}");
            match self.transactions.get_mut(&serial) {
                Some(transaction) => {
                    transaction.shrink_for_saving(store)?;
                    store.save(&name, transaction);
                    self.saved.insert(serial);
                }
                None if self.saved.remove(&serial) => store.forget(&name),
                None => {}
            }
        }
        store.save(COUNTER_STATE, &self.counter);
        self.memory_bytes = 0;
        Ok(())
    }

    /// Gives up every transaction.
    pub(crate) fn clear(&mut self, store: &mut Store) {
        for (serial, mut transaction) in self.transactions.drain() {
            transaction.discard_records(store);
            self.changed.insert(serial);
        }
        (self.by_slot, self.ended, self.displaced) = Default::default();
    }

    /// The transaction that a row belongs to. An undo row's XID may lack its sequence number.
    fn find(&self, container: u32, xid: Xid) -> Option<Serial> {
        let holders = self.by_slot.get(&Slot::of(container, xid))?;
        holders.iter().rev().copied().find(|serial| xid.sequence == u32::MAX || self.transactions[serial].xid == xid)
    }

    pub(crate) fn knows(&self, container: u32, xid: Xid) -> bool {
        self.find(container, xid).is_some()
    }

    fn open(&mut self, container: u32, xid: Xid, start_scn: Option<u64>) -> Serial {
        self.counter += 1;
        let (serial, slot) = (self.counter, Slot::of(container, xid));
        let holders = self.by_slot.entry(slot).or_default();
        if let (Some(scn), Some(holder)) = (start_scn, holders.last().and_then(|it| self.transactions.get_mut(it))) {
            holder.displaced_at_scn = Some(scn);
            self.displaced.push((holder.serial, scn));
            self.changed.insert(holder.serial);
        }
        holders.push(serial);
        self.transactions.insert(serial, OpenTransaction::new(serial, slot, xid, start_scn));
        self.changed.insert(serial);
        serial
    }

    fn check_open_count(&self) -> Result<()> {
        if self.transactions.len().saturating_sub(self.ended.len()) <= OPEN_MAX {
            return Ok(());
        }
        Err(log_lost(format!("more than {OPEN_MAX} transactions are open, so their ends must be missing"))
            .fix(restart_fix("record an export with its COMMIT and ROLLBACK rows; otherwise ")))
    }

    fn edit(&mut self, serial: Serial) -> &mut OpenTransaction {
        self.changed.insert(serial);
        self.transactions.get_mut(&serial).expect("a serial is listed only while its transaction is held")
    }

    fn leave_slot(&mut self, serial: Serial) {
        let slot = self.edit(serial).slot;
        self.by_slot.entry(slot).or_default().retain(|holder| *holder != serial);
    }

    /// `order_scn` decides its place among those that wait for release.
    fn end(&mut self, serial: Serial, commit: Commit, is_rolled_back: bool, order_scn: u64) {
        self.leave_slot(serial);
        self.counter += 1;
        let order = (order_scn, self.counter);
        self.ended.insert(order, serial);
        self.edit(serial).ending = Some(Ending { commit, is_rolled_back, order });
    }

    fn forget(&mut self, serial: Serial, store: &mut Store) {
        self.leave_slot(serial);
        self.edit(serial).discard_records(store);
        self.transactions.remove(&serial);
    }

    fn account(&mut self, added_bytes: usize, store: &mut Store) -> Result<()> {
        self.memory_bytes += added_bytes;
        if self.memory_bytes > MEMORY_BYTES_MAX {
            for serial in &self.changed {
                self.transactions.get_mut(serial).map_or(Ok(()), |transaction| transaction.shrink_for_saving(store))?;
            }
            self.memory_bytes = 0;
        }
        Ok(())
    }

    pub(crate) fn has_ended_above(&self, scn: u64) -> bool {
        self.ended.range((scn.saturating_add(1), 0)..).any(|(_, serial)| self.transactions[serial].has_records())
    }

    /// The next transaction that ended at or below `horizon_scn`.
    pub(crate) fn take_ended(&mut self, horizon_scn: u64) -> Option<(OpenTransaction, Ending)> {
        let serial = self.ended.first_entry().filter(|first| first.key().0 <= horizon_scn)?.remove();
        self.changed.insert(serial);
        let transaction = self.transactions.remove(&serial)?;
        transaction.ending.map(|ending| (transaction, ending))
    }

    /// A safety net: a transaction can't still be open once its undo slot has gone to another.
    pub(crate) fn check_slots(&mut self, horizon_scn: u64, store: &mut Store) -> Result<()> {
        for (serial, scn) in self.displaced.extract_if(.., |(_, scn)| *scn <= horizon_scn).collect::<Vec<_>>() {
            match self.transactions.get(&serial).filter(|transaction| transaction.ending.is_none()) {
                Some(transaction) if transaction.has_records() => {
                    return Err(log_lost(format!(
                        "transaction {} changed captured tables, and its undo slot was reused at SCN {scn} with no \
                         COMMIT or ROLLBACK read: redo was missed",
                        transaction.xid
                    ))
                    .fix(restart_fix("")));
                }
                Some(_) => self.forget(serial, store),
                None => {}
            }
        }
        Ok(())
    }

    /// The number that the next transaction will exceed.
    pub(crate) fn newest_serial(&self) -> Serial {
        self.counter
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = &OpenTransaction> {
        self.transactions.values()
    }

    /// Up to `most` transactions that haven't ended, the oldest first.
    pub(crate) fn oldest_open(&self, most: usize) -> Vec<Xid> {
        let mut open: Vec<_> = self.held().filter(|it| it.ending.is_none()).map(|it| (it.serial, it.xid)).collect();
        open.sort_unstable();
        open.into_iter().take(most).map(|(_, xid)| xid).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.transactions.len()
    }
}
