//! Holds the open and ended transactions, finds the transaction of a row, and saves the buffer.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use redoferry_capture::source::{Doubt, Store, log_lost, restart_fix};
use redoferry_common::{Commit, Result, Xid};

use super::transaction::{Gap, OpenTransaction, Serial, TransactionEnd, UndoSlot};

/// Above this much memory, the records of every transaction are spilled to disk.
const MEMORY_BYTES_MAX: usize = 24 << 20;
/// The most open transactions. Each takes about 1 KB of memory, and an Oracle instance can have about 70,000.
const OPEN_MAX: usize = 300_000;
const STATE_PREFIX: &str = "transaction/";
const COUNTER_STATE: &str = "transactions";

#[derive(Default)]
pub(crate) struct TransactionBuffer {
    transactions: HashMap<Serial, OpenTransaction>,
    /// The open transactions of each slot, oldest first. A second transaction in a slot means that an end was missed.
    by_slot: HashMap<UndoSlot, Vec<Serial>>,
    /// The ended transactions, ordered by the SCN of the end and then by arrival.
    ended: BTreeMap<(u64, u64), Serial>,
    /// Open transactions whose slot was reused, each with the SCN of the reuse.
    displaced: Vec<(Serial, u64)>,
    changed: HashSet<Serial>,
    saved: HashSet<Serial>,
    /// Counts both starts and ends, to give serials and the order of arrival.
    counter: u64,
    memory_bytes: usize,
}

impl TransactionBuffer {
    pub(crate) fn load(store: &Store) -> Result<Self> {
        let mut buffer = Self { counter: store.state(COUNTER_STATE)?.unwrap_or(0), ..Self::default() };
        for transaction in store.states::<OpenTransaction>(STATE_PREFIX)? {
            let serial = transaction.serial;
            match transaction.ending {
                Some(ending) => drop(buffer.ended.insert(ending.order, serial)),
                None => buffer.by_slot.entry(transaction.slot).or_default().push(serial),
            }
            buffer.displaced.extend(transaction.displaced_at_scn.map(|scn| (serial, scn)));
            buffer.saved.insert(serial);
            buffer.transactions.insert(serial, transaction);
        }
        Ok(buffer)
    }

    pub(crate) fn save(&mut self, store: &mut Store) -> Result<()> {
        // SQLite writes rows much faster in the order of their names.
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

    /// Discards every transaction.
    pub(crate) fn clear(&mut self, store: &mut Store) {
        for (serial, mut transaction) in self.transactions.drain() {
            transaction.discard_records(store);
            self.changed.insert(serial);
        }
        (self.by_slot, self.ended, self.displaced) = Default::default();
    }

    /// The transaction that a row belongs to. An undo row's XID may lack its sequence number.
    pub(super) fn find(&self, container: u32, xid: Xid) -> Option<Serial> {
        let holders = self.by_slot.get(&UndoSlot::of(container, xid))?;
        holders.iter().rev().copied().find(|serial| xid.sequence == u32::MAX || self.transactions[serial].xid == xid)
    }

    pub(super) fn get(&self, serial: Serial) -> &OpenTransaction {
        &self.transactions[&serial]
    }

    pub(crate) fn knows(&self, container: u32, xid: Xid) -> bool {
        self.find(container, xid).is_some()
    }

    pub(super) fn open(&mut self, container: u32, xid: Xid, start_scn: Option<u64>) -> Serial {
        self.counter += 1;
        let (serial, slot) = (self.counter, UndoSlot::of(container, xid));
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

    pub(super) fn check_open_count(&self) -> Result<()> {
        if self.transactions.len().saturating_sub(self.ended.len()) <= OPEN_MAX {
            return Ok(());
        }
        Err(log_lost(format!("more than {OPEN_MAX} transactions are open, so their ends must be missing"))
            .fix(restart_fix("record an export with its COMMIT and ROLLBACK rows; otherwise ")))
    }

    pub(super) fn edit(&mut self, serial: Serial) -> &mut OpenTransaction {
        self.changed.insert(serial);
        self.transactions.get_mut(&serial).expect("a serial is listed only while its transaction is held")
    }

    fn leave_slot(&mut self, serial: Serial) {
        let slot = self.edit(serial).slot;
        self.by_slot.entry(slot).or_default().retain(|holder| *holder != serial);
    }

    /// Marks a transaction as ended. `order_scn` decides its place among the ended transactions.
    pub(super) fn end(&mut self, serial: Serial, commit: Commit, is_rolled_back: bool, order_scn: u64) {
        self.leave_slot(serial);
        self.counter += 1;
        let order = (order_scn, self.counter);
        self.ended.insert(order, serial);
        self.edit(serial).ending = Some(TransactionEnd { commit, is_rolled_back, order });
    }

    pub(super) fn forget(&mut self, serial: Serial, store: &mut Store) {
        self.leave_slot(serial);
        self.edit(serial).discard_records(store);
        self.transactions.remove(&serial);
    }

    pub(super) fn add_memory(&mut self, added_bytes: usize, store: &mut Store) -> Result<()> {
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

    /// Removes the next transaction that ended at or below `safe_scn`.
    pub(crate) fn take_ended(&mut self, safe_scn: u64) -> Option<(OpenTransaction, TransactionEnd)> {
        let serial = self.ended.first_entry().filter(|first| first.key().0 <= safe_scn)?.remove();
        self.changed.insert(serial);
        let transaction = self.transactions.remove(&serial)?;
        transaction.ending.map(|ending| (transaction, ending))
    }

    /// Gives up the transactions that are still open after their undo slot was reused, because their end was missed.
    /// Returns a doubt for each that had changes.
    pub(crate) fn give_up_displaced(&mut self, safe_scn: u64, store: &mut Store) -> Vec<Doubt> {
        let mut doubts = Vec::new();
        for (serial, scn) in self.displaced.extract_if(.., |(_, scn)| *scn <= safe_scn).collect::<Vec<_>>() {
            let Some(transaction) = self.transactions.get(&serial).filter(|it| it.ending.is_none()) else { continue };
            let cause = format!(
                "transaction {} changed captured tables, and its undo slot was reused at SCN {scn} with no COMMIT or \
                 ROLLBACK read: redo was missed",
                transaction.xid
            );
            let ids = transaction.tables.iter().copied().collect();
            doubts.extend(transaction.has_records().then(|| Doubt { ids, cause, ..Doubt::default() }));
            self.forget(serial, store);
        }
        doubts
    }

    pub(super) fn note_gap_in_all(&mut self, gap: &Gap) {
        self.transactions.values_mut().for_each(|transaction| transaction.note_gap(gap.clone()));
        self.changed.extend(self.transactions.keys());
    }

    /// Every later transaction gets a higher serial than this.
    pub(crate) fn newest_serial(&self) -> Serial {
        self.counter
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &OpenTransaction> {
        self.transactions.values()
    }

    /// The SCN of the oldest LOB statement that may have further rows.
    pub(crate) fn unfinished_statement_scn(&self) -> Option<u64> {
        self.iter().filter_map(OpenTransaction::unfinished_statement_scn).min()
    }

    /// Up to `most` open transactions, oldest first.
    pub(crate) fn oldest_open(&self, most: usize) -> Vec<Xid> {
        let mut open: Vec<_> = self.iter().filter(|it| it.ending.is_none()).map(|it| (it.serial, it.xid)).collect();
        open.sort_unstable();
        open.into_iter().take(most).map(|(_, xid)| xid).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.transactions.len()
    }
}
