//! A large outbox must drain as fast as a small one, and give its disk space back.

use std::time::{Duration, Instant};

use redoferry_common::{
    Batch, Cell, Change, Column, ColumnType, Commit, ControlEvent, Entry, Op, TableId, TableName, TableSchema,
    Transaction, Value,
};
use redoferry_queue::{Outbox, PassCommit};

use crate::support::*;
use crate::{Target, median, report, scaled};

/// A batch of a megabyte rewrites each of these rows, so the target stays small.
const ROWS: i64 = 500;
const ROW_BYTES: usize = 2000;

fn fill(outbox: &Outbox, megabytes: usize) -> u64 {
    let (mut stream, mut random) = (outbox.open_stream("p").unwrap(), fastrand::Rng::with_seed(1));
    let column = |id, name: &str, declared| Column {
        id,
        name: name.to_owned(),
        column_type: ColumnType::parse(declared),
        nullable: id > 0,
    };
    let columns = vec![column(0, "ID", "NUMBER"), column(1, "DATA", "RAW(2000)")];
    let schema = TableSchema { name: TableName::new("APP", "STOCK"), columns, key: vec![0] };
    for number in 0..megabytes {
        let change = |id| {
            let mut noise = vec![0; ROW_BYTES];
            random.fill(&mut noise);
            let (key, data) = (Cell::new(0, Value::integer(id)), Cell::new(1, Value::Bytes(noise.into())));
            match number {
                0 => Change { table: TableId(0), op: Op::Insert, key: Vec::new(), set: vec![key, data] },
                _ => Change { table: TableId(0), op: Op::Update, key: vec![key], set: vec![data] },
            }
        };
        let rows = Transaction {
            commit: Commit::default(),
            continues: false,
            changes: (0..ROWS).map(change).collect(),
            doubts: Default::default(),
        };
        let entries =
            [ControlEvent::Schema { table: TableId(0), schema: schema.clone() }.into(), Entry::Transaction(rows)];
        let (batch, mut pass) =
            (Batch::encode(stream.head, 1, &entries[number.min(1)..]).unwrap(), PassCommit::default());
        stream.head = batch.end();
        pass.batches.push((stream.id, batch));
        pass.heads.push((stream.id, stream.head));
        outbox.commit_pass(&pass).unwrap();
    }
    stream.head.entry
}

/// Returns megabytes a second, and the megabytes that the outbox's files take afterwards.
fn drain(megabytes: usize) -> (f64, f64) {
    let Pair { hq, ship, .. } = &mut Pair::new(&[FROM_EXPORT, NO_GRACE].concat(), TO_SQLITE);
    let outbox = hq.outbox();
    let (last, stream) = (fill(&outbox, megabytes), outbox.streams().unwrap()[0].id);
    ship.start(OPERATOR);
    eventually(|| ship.sqlite_rows("SELECT 1 FROM REDOFERRY_LOG"));
    hq.start(TRANSPORT);
    let started = Instant::now();
    while outbox.delivery(stream, "ship").unwrap().applied() < last {
        std::thread::sleep(Duration::from_millis(5));
    }
    let rate = megabytes as f64 / started.elapsed().as_secs_f64();
    eventually(|| (outbox.streams().unwrap()[0].purged == last).then_some(()).ok_or("not cleaned up".to_owned()));
    std::thread::sleep(Duration::from_secs(2));
    let bytes: u64 = hq.path("state").read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
    (rate, bytes as f64 / 1e6)
}

pub(crate) fn run() {
    let (small, (large, left)) = (median((0..3).map(|_| drain(scaled(50)).0).collect()), drain(scaled(2000)));
    let [ours, baseline] = [large, small].map(|rate| format!("{rate:.0} MB/s"));
    report("Draining 2 GB, against 50 MB", &ours, &baseline, large / small * 100.0, "%", Target::AtLeast(80.0));
    let size = format!("{left:.0} MB");
    report("The origin's state folder afterwards", &size, "2000 MB", left / 20.0, "%", Target::AtMost(5.0));
}
