//! A seeded model of how Oracle writes redo: late, out of SCN order, on several threads, into logs that are reused.

use std::collections::BTreeMap;

use fastrand::Rng;
use redoferry_common::Xid;

use crate::ddl::{Ddl, Object};
use crate::rows::{FIXED_TABLES, OBJECT_ID, Place, RowChange, Rows};

pub(crate) mod code {
    pub(crate) const INTERNAL: u16 = 0;
    pub(crate) const INSERT: u16 = 1;
    pub(crate) const DELETE: u16 = 2;
    pub(crate) const UPDATE: u16 = 3;
    pub(crate) const DDL: u16 = 5;
    pub(crate) const START: u16 = 6;
    pub(crate) const COMMIT: u16 = 7;
    pub(crate) const LOB_LOCATOR: u16 = 9;
    pub(crate) const LOB_WRITE: u16 = 10;
    pub(crate) const ROLLBACK: u16 = 36;
}

const ONLINE_GROUPS: usize = 3;
/// Few, so that slots are reused promptly.
const SLOTS: u16 = 3;

#[derive(Clone, Default)]
pub struct Redo {
    pub scn: u64,
    /// Empty until it is in a log.
    pub address: String,
    pub container: u64,
    pub xid: Xid,
    /// Where its transaction began. Mining from later than that can't give an undo row's whole XID.
    pub start_scn: u64,
    pub code: u16,
    pub object_id: u64,
    pub rowid: String,
    pub is_undo: bool,
    pub sql: String,
    /// The version of the table, and the text that LogMiner shows once that is no longer the catalog's.
    pub stored: Option<(u32, String)>,
    /// `OPERATION`, where the code doesn't say it all.
    pub operation: &'static str,
    /// It has the address of the record before it, as in an array operation.
    pub shares_address: bool,
}

#[derive(Default)]
pub struct Log {
    pub first_scn: u64,
    pub next_scn: Option<u64>,
    pub rows: Vec<Redo>,
    pub is_purged: bool,
    /// Listed, but deleted from disk.
    pub is_lost: bool,
}

struct Open {
    xid: Xid,
    start_scn: u64,
    /// Redo that only this transaction knows of so far.
    strand: Vec<Redo>,
    /// Those that no rollback to a savepoint has cancelled.
    changes: Vec<RowChange>,
}

#[derive(Default)]
pub struct Thread {
    /// Sequence 1 first.
    pub logs: Vec<Log>,
    /// Has its SCNs, and isn't on disk yet.
    buffer: Vec<Redo>,
    open: Vec<Open>,
    pub is_closed: bool,
}

pub struct Committed {
    pub scn: u64,
    pub xid: Xid,
    pub changes: Vec<RowChange>,
    /// With the table that it is about.
    pub ddl: Option<(usize, Ddl)>,
}

pub struct Database {
    pub rng: Rng,
    pub scn: u64,
    pub threads: Vec<Thread>,
    pub history: Vec<Committed>,
    /// How many more steps the applications take.
    pub steps_left: u32,
    /// Whether a second container uses the same XIDs and object ids.
    pub has_containers: bool,
    /// Whether two threads may commit at one SCN, which leaves their order open.
    pub has_ties: bool,
    /// How many of the tables the applications use.
    pub tables: usize,
    /// Every table that DDL has made.
    pub objects: Vec<Object>,
    pub(crate) rows: Rows,
    /// The SCN and thread of each row's last commit.
    last_commits: BTreeMap<Place, (u64, usize)>,
    /// What has been read as of an SCN must stay true.
    newest_snapshot_scn: u64,
    counter: u32,
}

impl Thread {
    pub fn is_online(&self, sequence: usize) -> bool {
        sequence + ONLINE_GROUPS > self.logs.len()
    }

    /// No commit that is yet to be written lies below this.
    pub fn last_redo_scn(&self, now_scn: u64) -> u64 {
        self.buffer.iter().filter(|redo| redo.code == code::COMMIT).map(|redo| redo.scn).min().unwrap_or(now_scn)
    }

    pub fn open_start_scns(&self) -> impl Iterator<Item = u64> {
        self.open.iter().map(|open| open.start_scn).chain(self.buffer.iter().map(|redo| redo.start_scn))
    }

    fn write(&mut self) {
        let sequence = self.logs.len();
        let log = self.logs.last_mut().unwrap();
        for mut redo in self.buffer.drain(..) {
            let previous =
                log.rows.last().filter(|last| redo.shares_address && (last.xid, last.scn) == (redo.xid, redo.scn));
            if redo.address.is_empty() {
                redo.address = previous
                    .map_or(format!(" 0x{sequence:06x}.{:08x}.0010 ", log.rows.len() + 1), |last| last.address.clone());
            }
            log.rows.push(redo);
        }
    }
}

impl Database {
    pub fn new(seed: u64, threads: usize) -> Self {
        let thread = |_| Thread { logs: vec![Log { first_scn: 100, ..Log::default() }], ..Thread::default() };
        let threads = (0..threads).map(thread).collect();
        Self {
            rng: Rng::with_seed(seed),
            scn: 110,
            threads,
            history: Vec::new(),
            steps_left: 0,
            has_containers: false,
            has_ties: true,
            tables: 2,
            objects: Vec::new(),
            rows: Rows::default(),
            last_commits: BTreeMap::new(),
            newest_snapshot_scn: 0,
            counter: 0,
        }
    }

    /// What happens between any two calls of capture.
    pub fn let_time_pass(&mut self) {
        // Oracle refuses a flashback query for some seconds after DDL, which is long enough for that to be written.
        for object in &mut self.objects {
            object.unwritten_on.take_if(|thread| self.threads[*thread].buffer.iter().all(|it| it.code != code::DDL));
            object.changed_scn = object.unwritten_on.map_or(object.changed_scn, |_| self.scn);
        }
        for _ in 0..self.rng.u32(..4).min(self.steps_left) {
            self.steps_left -= 1;
            // Most records share their SCN with others.
            self.scn += u64::from(self.rng.u8(..3) == 0);
            let thread = self.rng.usize(..self.threads.len());
            let open = self.threads[thread].open.len();
            match (self.rng.u8(..20), self.rng.choice(0..open)) {
                (0, _) => self.switch(thread),
                (1..=3, _) => self.threads[thread].write(),
                (4..=6, _) | (_, None) if open < SLOTS.into() => self.begin(thread),
                (7..=9, Some(index)) => {
                    let commits = self.rng.u8(..4) > 0;
                    self.end(thread, index, commits);
                }
                (10, Some(index)) => self.undo(thread, index),
                (11, Some(index)) => self.flush_strand(thread, index),
                (_, index) => self.change(thread, index.unwrap_or(0)),
            }
        }
    }

    /// Ends every transaction and writes everything.
    pub fn settle(&mut self) {
        self.steps_left = 0;
        for thread in 0..self.threads.len() {
            while !self.threads[thread].open.is_empty() {
                self.end(thread, 0, true);
            }
            self.threads[thread].write();
        }
        self.scn += 2;
    }

    /// What Oracle does every three seconds at the latest.
    pub fn write_buffers(&mut self) {
        self.threads.iter_mut().for_each(Thread::write);
    }

    pub fn switch(&mut self, thread: usize) {
        (0..self.threads[thread].open.len()).for_each(|index| self.flush_strand(thread, index));
        self.threads[thread].write();
        self.scn += 1;
        self.threads[thread].logs.last_mut().unwrap().next_scn = Some(self.scn);
        self.threads[thread].logs.push(Log { first_scn: self.scn, ..Log::default() });
    }

    fn flush_strand(&mut self, thread: usize, index: usize) {
        let Thread { open, buffer, .. } = &mut self.threads[thread];
        buffer.append(&mut open[index].strand);
    }

    fn add(&mut self, thread: usize, index: usize, redo: Redo) {
        let open = &mut self.threads[thread].open[index];
        let redo = Redo { scn: self.scn, xid: open.xid, start_scn: open.start_scn, container: 3, ..redo };
        open.strand.push(redo.clone());
        if self.has_containers && redo.code != code::COMMIT {
            open.strand.push(Redo { container: 4, shares_address: false, ..redo });
        }
    }

    fn begin(&mut self, thread: usize) {
        self.counter += 1;
        let open = &mut self.threads[thread].open;
        let slot = (0..SLOTS).find(|slot| open.iter().all(|other| other.xid.slot != *slot)).unwrap();
        let xid = Xid { segment: thread as u16 + 1, slot, sequence: self.counter };
        open.push(Open { xid, start_scn: self.scn, strand: Vec::new(), changes: Vec::new() });
        let index = open.len() - 1;
        self.add(thread, index, Redo { code: code::START, ..Redo::default() });
    }

    /// One large transaction, if the first thread has a free slot.
    pub fn commit_many(&mut self, statements: usize) {
        let index = self.threads[0].open.len();
        if index < SLOTS.into() {
            self.begin(0);
            (0..statements).for_each(|_| self.change(0, index));
            self.end(0, index, true);
        }
    }

    /// One transaction with a statement on each of these tables, if the thread has a free slot.
    pub fn commit_on(&mut self, thread: usize, tables: &[usize]) {
        let index = self.threads[thread].open.len();
        if index < SLOTS.into() {
            self.begin(thread);
            tables.iter().for_each(|table| self.change_table(thread, index, *table));
            self.end(thread, index, true);
        }
    }

    fn change(&mut self, thread: usize, index: usize) {
        let table = if self.rng.bool() { 0 } else { self.rng.usize(..self.tables) };
        self.change_table(thread, index, table);
    }

    fn redo_of(&self, change: &RowChange) -> Vec<Redo> {
        self.object(change.table).map(|object| object.redo(change)).unwrap_or_else(|| {
            let ((code, sql), object_id) = (change.redo(), OBJECT_ID + change.table as u64);
            vec![Redo { code, sql, object_id, rowid: change.rowid_text(), ..Redo::default() }]
        })
    }

    fn change_table(&mut self, thread: usize, index: usize, table: usize) {
        let (columns, ddl_thread) = self.object(table).map(|it| (it.columns.len(), it.unwritten_on)).unzip();
        if table >= FIXED_TABLES && columns.is_none() {
            return;
        }
        // Another instance learns of DDL only once that is on disk.
        ddl_thread.flatten().filter(|other| *other != thread).into_iter().for_each(|it| self.threads[it].write());
        let mut shares_address = false;
        // The rows of an array operation are written together.
        for _ in 0..self.rng.u8(1..3) {
            let xid = self.threads[thread].open[index].xid;
            let Some(change) = self.rows.change(table, columns, xid, &mut self.rng) else { return };
            for (scn, last_thread) in change.places().filter_map(|place| self.last_commits.get(&place).copied()) {
                self.scn = self.scn.max(scn + 1);
                // A block moves to another instance only once its redo is on disk.
                if last_thread != thread {
                    self.threads[last_thread].write();
                }
            }
            self.redo_of(&change).into_iter().for_each(|redo| self.add(thread, index, Redo { shares_address, ..redo }));
            self.threads[thread].open[index].changes.push(change);
            shares_address = true;
        }
    }

    /// Rolls back to a savepoint.
    fn undo(&mut self, thread: usize, index: usize) {
        let changes = &mut self.threads[thread].open[index].changes;
        for undo in changes.split_off(self.rng.usize(..=changes.len())).into_iter().rev().map(RowChange::reversed) {
            self.rows.apply(&undo);
            let (first, rowid) = (self.redo_of(&undo).swap_remove(0), undo.rowid_text());
            self.add(thread, index, Redo { is_undo: true, sql: String::new(), stored: None, rowid, ..first });
        }
    }

    fn end(&mut self, thread: usize, index: usize, commits: bool) {
        let segment = self.threads[thread].open[index].xid.segment;
        let rival = self.history.last().filter(|last| !self.has_ties && last.xid.segment != segment);
        self.scn = self.scn.max(self.newest_snapshot_scn.max(rival.map_or(0, |last| last.scn)) + 1);
        let address = if !commits && self.rng.bool() { " 0x000000.00000000.0000 ".to_owned() } else { String::new() };
        let code = if commits { code::COMMIT } else { code::ROLLBACK };
        self.add(thread, index, Redo { code, address, ..Redo::default() });
        self.flush_strand(thread, index);
        let Open { xid, changes, .. } = self.threads[thread].open.remove(index);
        self.rows.unlock(xid);
        if commits {
            self.last_commits.extend(changes.iter().flat_map(RowChange::places).map(|it| (it, (self.scn, thread))));
            self.history.push(Committed { scn: self.scn, xid, changes, ddl: None });
        } else {
            changes.into_iter().rev().for_each(|change| self.rows.apply(&change.reversed()));
        }
    }

    /// DDL waits for the table's locks, and for all that came before it to be on disk.
    pub(crate) fn end_transactions_on(&mut self, table: usize) {
        for thread in 0..self.threads.len() {
            while let Some(index) =
                self.threads[thread].open.iter().position(|it| self.rows.is_locked_by(table, it.xid))
            {
                self.end(thread, index, true);
            }
        }
        self.write_buffers();
    }

    pub(crate) fn buffer_ddl(&mut self, thread: usize, object_id: u64, sql: String) -> Xid {
        self.counter += 1;
        let xid = Xid { segment: thread as u16 + 1, slot: SLOTS, sequence: self.counter };
        let blank = Redo { scn: self.scn, start_scn: self.scn, xid, container: 3, ..Redo::default() };
        let statement = Redo { code: code::DDL, object_id, sql, ..blank.clone() };
        let [start, commit] = [code::START, code::COMMIT].map(|code| Redo { code, ..blank.clone() });
        self.threads[thread].buffer.extend([start, statement, commit]);
        xid
    }

    /// A flashback query sees every commit up to its SCN, also one whose redo is not yet written.
    pub(crate) fn rows_as_of(&mut self, table: usize, scn: u64) -> BTreeMap<u64, &String> {
        self.newest_snapshot_scn = self.newest_snapshot_scn.max(scn);
        let changes = self.history.iter().take_while(|it| it.scn <= scn).flat_map(|it| &it.changes);
        let mut rows = BTreeMap::new();
        for RowChange { before, after, .. } in changes.filter(|change| change.table == table) {
            before.iter().for_each(|(id, _)| _ = rows.remove(id));
            rows.extend(after.iter().map(|(id, text)| (*id, text)));
        }
        rows
    }

    /// Writes records of one transaction straight to the log, each at a new SCN: code, object id and text.
    pub fn script(&mut self, thread: usize, records: &[(u16, u64, &str)]) {
        for (code, object_id, sql) in records {
            self.scn += 1;
            self.counter += u32::from(*code == code::START);
            let xid = Xid { segment: thread as u16 + 1, slot: SLOTS, sequence: self.counter };
            let redo = Redo {
                scn: self.scn,
                xid,
                code: *code,
                object_id: *object_id,
                sql: sql.to_string(),
                container: 3,
                ..Redo::default()
            };
            self.threads[thread].buffer.push(Redo { rowid: "AAASncAAMAAAACDAAA".to_owned(), ..redo });
        }
        self.threads[thread].write();
        self.scn += 1;
    }
}
