//! One instance's redo on its way to disk: from a transaction's private strand, through the log buffer, into a log.

use redoferry_sim::{Record, Transaction, code};

const ONLINE_GROUPS: usize = 3;

#[derive(Default)]
pub struct Log {
    pub first_scn: u64,
    pub next_scn: Option<u64>,
    pub rows: Vec<Record>,
    pub is_purged: bool,
    /// Whether the log is listed, but deleted from disk.
    pub is_lost: bool,
}

#[derive(Default)]
pub struct Thread {
    /// Sequence 1 first.
    pub logs: Vec<Log>,
    pub is_closed: bool,
    /// Records that have their SCNs, and are not on disk yet.
    pub buffer: Vec<Record>,
    /// Each open transaction with its strand, which holds the records that are not in the buffer yet.
    pub(crate) open: Vec<(Transaction<String>, Vec<Record>)>,
}

impl Thread {
    pub(crate) fn is_online(&self, sequence: usize) -> bool {
        sequence + ONLINE_GROUPS > self.logs.len()
    }

    pub(crate) fn oldest_unwritten_commit(&self) -> Option<u64> {
        self.buffer.iter().filter(|record| record.code == code::COMMIT).map(|record| record.scn).min()
    }

    pub(crate) fn oldest_open_start(&self) -> Option<u64> {
        self.open.iter().map(|(open, _)| open.start_scn).chain(self.buffer.iter().map(|it| it.start_scn)).min()
    }

    pub(crate) fn flush_strand(&mut self, index: usize) {
        self.buffer.append(&mut self.open[index].1);
    }

    pub(crate) fn write_buffer(&mut self) {
        let (sequence, rows) = (self.logs.len(), &mut self.logs.last_mut().unwrap().rows);
        for mut record in self.buffer.drain(..) {
            let shared = rows.last().filter(|it| record.shares_address && (it.xid, it.scn) == (record.xid, record.scn));
            if record.address.is_empty() {
                let own = format!(" 0x{sequence:06x}.{:08x}.0010 ", rows.len() + 1);
                record.address = shared.map_or(own, |last| last.address.clone());
            }
            rows.push(record);
        }
    }
}
