//! Two running nodes: how soon a commit arrives, and what they cost while idle.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use redoferry_sim::{Export, Source, text_row};

use crate::support::*;
use crate::{Target, report, scaled};

const COUNT: &str = "SELECT count(*) FROM \"APP.STOCK\"";
const IDLE_TIME: Duration = Duration::from_secs(20);

/// Both nodes run `program`, and replicate one empty table.
fn running_pair(program: &'static str, terms: &str) -> (Pair, Source, Export) {
    let (mut pair, source) = (Pair::new(FROM_EXPORT, TO_SQLITE), Source::new(&["STOCK (ID NUMBER(10) KEY)"]));
    pair.set_policy(&POLICY.replace("cycle = '50ms'", terms));
    let export = Export::create(&pair.hq.path("redo"), &source).unwrap();
    [&mut pair.ship, &mut pair.hq].into_iter().for_each(|node| node.start(program));
    eventually(|| pair.ship.sqlite_rows(COUNT));
    (pair, source, export)
}

pub(crate) fn latency(_: &Path, program: &'static str) {
    let (pair, mut source, export) = running_pair(program, "mode = 'sync'\ncycle = '100ms'");
    let target = rusqlite::Connection::open(pair.ship.path("replica.db")).unwrap();
    let (mut random, count) = (fastrand::Rng::with_seed(1), scaled(300));
    let mut samples = Vec::from_iter((0..count as u32).map(|id| {
        // A commit comes at any point of the cycle, and now and then after a pause.
        sleep(Duration::from_millis(random.u64(..100) + if id.is_multiple_of(20) { 1000 } else { 0 }));
        source.commit_row((0, id.into()), text_row(&[&id]));
        export.append(&mut source).unwrap();
        let committed = Instant::now();
        while target.query_row(COUNT, [], |row| row.get::<_, u32>(0)).unwrap() <= id {
            sleep(Duration::from_micros(500));
        }
        committed.elapsed().as_secs_f64() * 1000.0
    }));
    samples.sort_by(f64::total_cmp);
    let (median, p99) = (format!("median {:.0} ms", samples[count / 2]), samples[count * 99 / 100]);
    report("Commit to applied, p99", &median, "a cycle of 100 ms", p99, " ms", Target::AtMost(150.0));
}

pub(crate) fn idle(_: &Path, program: &'static str) {
    let (pair, ..) = running_pair(program, "");
    sleep(Duration::from_secs(3));
    let ids = [("origin", pair.hq.process_id(program)), ("destination", pair.ship.process_id(program))];
    let nodes = ids.map(|(name, id)| (name, id, processor_seconds(id)));
    sleep(IDLE_TIME);
    for (name, id, before) in nodes {
        let share = (processor_seconds(id) - before) / IDLE_TIME.as_secs_f64() * 100.0;
        let memory = memory_mib(id, "VmRSS:").unwrap();
        report(&format!("Idle {name}, share of a core"), "", "", share, "%", Target::AtMost(1.0));
        report(&format!("Idle {name}, memory"), "", "", memory, " MiB", Target::AtMost(40.0));
    }
}
