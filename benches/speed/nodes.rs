//! Two running nodes: how soon a commit arrives, and what they cost while idle.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use redoferry_sim::{Export, Source, text_row};

use crate::replay::memory_mib;
use crate::support::{Node, eventually, introduce};
use crate::{Target, report, scaled};

const COUNT: &str = "SELECT count(*) FROM \"APP.T0\"";
const IDLE_TIME: Duration = Duration::from_secs(20);

/// hq reads the export in its folder `redo`, and ship applies it to its `replica.db`.
pub(crate) fn pair(folder: &Path, terms: &str) -> (Node, Node) {
    let origin = "[database]\nexport = 'redo'\n[capture]\nstart = 'earliest'\n[queue]\ngrace = '0s'";
    let hq = Node::init(folder, "hq", false, origin);
    let ship = Node::init(folder, "ship", true, "[database]\nsqlite = 'replica.db'");
    introduce(&[&hq, &ship]);
    let policy = format!("name = 'p'\n{terms}\n[[table]]\nname = 'APP.*'\n[[route]]\nfrom = 'hq'\nto = 'ship'");
    [&hq, &ship].into_iter().for_each(|node| node.write("policies/p.toml", &policy));
    (hq, ship)
}

fn running_pair(folder: &Path, program: &'static str, terms: &str) -> (Node, Node, Source, Export) {
    let ((mut hq, mut ship), source) = (pair(folder, terms), Source::new(&["T0 (ID NUMBER(10) KEY)"]));
    let export = Export::create(&hq.path("redo"), &source).unwrap();
    [&mut ship, &mut hq].into_iter().for_each(|node| node.start(program));
    eventually(|| ship.sqlite_rows(COUNT));
    (hq, ship, source, export)
}

pub(crate) fn latency(folder: &Path, program: &'static str) {
    let (_hq, ship, mut source, export) = running_pair(folder, program, "mode = 'sync'\ncycle = '100ms'");
    let target = rusqlite::Connection::open(ship.path("replica.db")).unwrap();
    let (mut random, count) = (fastrand::Rng::with_seed(1), scaled(300));
    let mut samples = Vec::from_iter((0..count as u32).map(|id| {
        // A commit comes at any point of the cycle, and now and then after a pause.
        sleep(Duration::from_millis(random.u64(..100) + if id.is_multiple_of(20) { 1000 } else { 0 }));
        let mut transaction = source.begin();
        source.put(&mut transaction, (0, id.into()), Some(text_row(&[&id])));
        source.commit(transaction);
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

pub(crate) fn idle(folder: &Path, program: &'static str) {
    let (hq, ship, ..) = running_pair(folder, program, "");
    sleep(Duration::from_secs(3));
    let ids = [("origin", hq.process_id(program)), ("destination", ship.process_id(program))];
    let nodes = ids.map(|(name, id)| (name, id, processor_seconds(id)));
    sleep(IDLE_TIME);
    for (name, id, before) in nodes {
        let share = (processor_seconds(id) - before) / IDLE_TIME.as_secs_f64() * 100.0;
        let memory = memory_mib(id, "VmRSS:").unwrap();
        report(&format!("Idle {name}, share of a core"), "", "", share, "%", Target::AtMost(1.0));
        report(&format!("Idle {name}, memory"), "", "", memory, " MiB", Target::AtMost(40.0));
    }
}

fn processor_seconds(process_id: u32) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = fs::read_to_string(format!("/proc/{process_id}/stat")).unwrap();
    let user_and_system = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
    user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_A_SECOND
}
