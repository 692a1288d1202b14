//! A seeded writer that knows every state its source has had, and holds the target to them.
//!
//! LEDGER has no key and only grows, so a row that is lost or doubled shows. BALANCE is overwritten all the time, so a
//! transaction that is split or out of order shows.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use redoferry_sim::{Export, Place, Source, TextRow, Transaction, text_row};

use super::eventually;

pub(crate) const TABLES: [&str; 2] =
    ["LEDGER (MARK NUMBER(12), NOTE VARCHAR2(2000))", "BALANCE (ID NUMBER(9) PRIMARY KEY, AMOUNT NUMBER(12))"];

/// One statement, so that it sees one moment.
const STATE: &str = "SELECT '0 ' || COUNT(*) || ' ' || COALESCE(SUM(MARK), 0) FROM #.LEDGER
                     UNION ALL SELECT ID || ' ' || AMOUNT FROM #.BALANCE";
/// The writer rests while the target lacks this many transactions.
const LEAD_MAX: usize = 300;
/// The two sessions. The long one's transactions stay open over many of the short one's.
const SHORT: usize = 0;
const LONG: usize = 1;
const LEDGER: usize = 0;
const BALANCE: usize = 1;

/// Where the model's work goes: into an export, or to a database that repeats it.
pub(crate) trait Outlet: Send {
    /// Takes the redo that this session has just logged.
    fn write(&mut self, session: usize, source: &mut Source);
    /// The SCN of the last commit, or a later one.
    fn scn(&mut self, source: &Source) -> u64 {
        source.scn
    }
}

impl Outlet for Export {
    fn write(&mut self, _: usize, source: &mut Source) {
        // Files are short, since a capture that starts again reads its file from the top.
        self.file_number = source.scn / 2000;
        self.append(source).unwrap();
    }
}

/// Gives the one column of a query on the target.
type Query = Box<dyn FnMut(&str) -> Result<Vec<String>, String> + Send>;

pub(crate) struct Workload {
    writer: Mutex<Writer>,
    /// Each state of the source, with the number of transactions that led to it.
    history: Mutex<HashMap<String, usize>>,
    watcher: Mutex<Watcher>,
}

struct Writer {
    source: Source,
    outlet: Box<dyn Outlet>,
    random: Rng,
    steps: u64,
    has_large_transactions: bool,
    open: [Option<Transaction<TextRow>>; 2],
    /// The MARK of each committed row of LEDGER.
    marks: Vec<u64>,
}

struct Watcher {
    query: Query,
    reached: usize,
    looks: usize,
    states_seen: usize,
}

impl Writer {
    fn put(&mut self, session: usize, place: Place, row: Option<TextRow>) {
        let transaction = self.open[session].get_or_insert_with(|| self.source.begin());
        self.source.put(transaction, place, row);
        self.outlet.write(session, &mut self.source);
    }

    fn append(&mut self, session: usize, rows: usize, length: usize) {
        for _ in 0..rows {
            let mark = self.source.scn * 10_000 + self.random.u64(..10_000);
            let note: String = (0..length).map(|_| self.random.alphanumeric()).collect();
            self.put(session, (LEDGER, mark), Some(text_row(&[&mark, &note])));
        }
    }

    fn change_a_balance(&mut self) {
        let (id, amount) = (self.random.u64(1..=20), self.random.u64(..1_000_000));
        self.put(SHORT, (BALANCE, id), (!amount.is_multiple_of(5)).then(|| text_row(&[&id, &amount])));
    }

    fn committed(&self, table: usize) -> Vec<String> {
        let line = |row: &TextRow| Vec::from_iter(row.iter().flatten().cloned()).join(" ");
        self.source.rows.committed(table).into_values().map(line).collect()
    }

    fn state(&self) -> String {
        let ledger = format!("0 {} {}", self.marks.len(), self.marks.iter().sum::<u64>());
        canonical([self.committed(BALANCE), vec![ledger]].concat())
    }
}

fn canonical(mut rows: Vec<String>) -> String {
    rows.sort();
    rows.join(", ")
}

impl Workload {
    pub(crate) fn new(
        seed: u64,
        outlet: impl Outlet + 'static,
        query: impl FnMut(&str) -> Result<Vec<String>, String> + Send + 'static,
    ) -> Self {
        let writer = Writer {
            source: Source::new(&TABLES),
            outlet: Box::new(outlet),
            random: Rng::with_seed(seed),
            steps: 0,
            has_large_transactions: false,
            open: Default::default(),
            marks: Vec::new(),
        };
        let watcher = Watcher { query: Box::new(query), reached: 0, looks: 0, states_seen: 0 };
        Self { history: Mutex::new([(writer.state(), 0)].into()), writer: writer.into(), watcher: watcher.into() }
    }

    /// From now on some transactions travel in several parts.
    pub(crate) fn add_large_transactions(&self) {
        self.writer.lock().unwrap().has_large_transactions = true;
    }

    pub(crate) fn write(&self, transactions: usize) {
        let writer = &mut *self.writer.lock().unwrap();
        for _ in 0..transactions {
            writer.steps += 1;
            writer.append(SHORT, 1, 8);
            (0..writer.random.u8(1..4)).for_each(|_| writer.change_a_balance());
            let is_large = writer.has_large_transactions && writer.steps % 500 == 50;
            writer.append(LONG, if is_large { 300 } else { 1 }, if is_large { 2000 } else { 200 });
            writer.append(SHORT, 1, 8);
            self.end_at_random(writer, SHORT, 10);
            if writer.random.u8(..60) == 0 {
                self.end_at_random(writer, LONG, 5);
            }
        }
    }

    fn end_at_random(&self, writer: &mut Writer, session: usize, rolls_back_one_in: u8) {
        let rolls_back = writer.random.u8(..rolls_back_one_in) == 0;
        writer.open[session].take_if(|_| rolls_back).into_iter().for_each(|it| writer.source.roll_back(it));
        self.commit(writer, session);
    }

    /// The new state enters the history before the target can reach it.
    fn commit(&self, writer: &mut Writer, session: usize) {
        if let Some(transaction) = writer.open[session].take() {
            writer.marks.extend(transaction.locks.iter().filter(|(table, _)| *table == LEDGER).map(|(_, mark)| mark));
            writer.source.commit(transaction);
            let state = writer.state();
            self.history.lock().unwrap().insert(state, writer.source.totals.commits as usize);
        }
        writer.outlet.write(session, &mut writer.source);
    }

    /// Leaves a transaction open that is large enough for a segment of the journal. Returns the SCN of a later commit.
    pub(crate) fn leave_open(&self) -> u64 {
        let writer = &mut *self.writer.lock().unwrap();
        // Many rows, since the newest of an open transaction may not be in the log yet.
        writer.append(LONG, 80, 200);
        writer.append(SHORT, 1, 8);
        self.commit(writer, SHORT);
        writer.outlet.scn(&writer.source)
    }

    pub(crate) fn commit_open(&self) {
        self.commit(&mut self.writer.lock().unwrap(), LONG);
    }

    fn committed(&self) -> usize {
        self.history.lock().unwrap().len() - 1
    }

    /// How many transactions the target lacked at the last look.
    pub(crate) fn lead(&self) -> usize {
        let reached = self.watcher.lock().unwrap().reached;
        self.committed() - reached
    }

    /// Fails unless the target is as the source once was, and no earlier than at the last look.
    pub(crate) fn look(&self) -> Result<usize, String> {
        let watcher = &mut *self.watcher.lock().unwrap();
        let state = canonical((watcher.query)(STATE)?);
        let found = self.history.lock().unwrap().get(&state).copied();
        let reached = found.unwrap_or_else(|| panic!("the source never was as the target is: {state}"));
        assert!(reached >= watcher.reached, "the target went back from transaction {} to {reached}", watcher.reached);
        watcher.looks += 1;
        watcher.states_seen += usize::from(reached > watcher.reached);
        watcher.reached = reached;
        Ok(reached)
    }

    /// For a target that the test has emptied.
    pub(crate) fn watch_from_the_start(&self) {
        self.watcher.lock().unwrap().reached = 0;
    }

    /// Waits until the target has all that is committed by now, and `more` transactions.
    #[track_caller]
    fn await_reached(&self, more: usize) {
        let goal = self.committed() + more;
        eventually(|| match self.look()? {
            reached if reached >= goal => Ok(()),
            reached => Err(format!("the target has {reached} transactions of {goal}")),
        });
    }

    /// Waits for a transaction that has yet to commit to come all the way.
    #[track_caller]
    pub(crate) fn await_flow(&self) {
        self.await_reached(1);
    }

    /// Keeps writing to the source and looking at the target while `work` runs.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        let stop = AtomicBool::new(false);
        let repeat = |pause_ms, step: &dyn Fn()| {
            while !stop.load(Relaxed) {
                step();
                std::thread::sleep(Duration::from_millis(pause_ms));
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| repeat(10, &|| self.write(usize::from(self.lead() < LEAD_MAX))));
            scope.spawn(|| repeat(50, &|| drop(self.look())));
            let outcome = catch_unwind(AssertUnwindSafe(work));
            stop.store(true, Relaxed);
            outcome.unwrap_or_else(|panic| resume_unwind(panic))
        })
    }

    /// Commits what is open, waits for it, and compares every row. Returns the figures of the run.
    #[track_caller]
    pub(crate) fn assert_all_arrives(&self) -> String {
        self.commit_open();
        self.await_reached(0);
        let (writer, mut watcher) = (self.writer.lock().unwrap(), self.watcher.lock().unwrap());
        let ledger = writer.committed(LEDGER);
        let (rows, expected) = (ledger.len(), canonical(ledger));
        let found = eventually(|| (watcher.query)("SELECT MARK || ' ' || NOTE FROM #.LEDGER"));
        assert!(canonical(found) == expected, "the ledger's notes differ");
        let Watcher { reached, looks, states_seen, .. } = &*watcher;
        format!("{reached} transactions, {rows} keyless rows; {looks} looks at the target saw {states_seen} states")
    }
}
