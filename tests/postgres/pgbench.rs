//! Crashes under `pgbench`, and one very large transaction.

use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::rig::*;

const TABLES: [&str; 4] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history"];
const SUMS_DIFFER: &str =
    "SELECT (SELECT sum(bbalance) FROM pgbench_branches) - (SELECT sum(tbalance) FROM pgbench_tellers)";

fn size(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_load_and_a_hundred_kills_under_pgbench_end_equal_and_every_look_adds_up() {
    let mut servers = Servers::new("", EVERY_TABLE);
    servers.source.pgbench(&["--initialize", "--quiet"]);
    let (is_over, mut random) = (AtomicBool::new(false), fastrand::Rng::with_seed(kills::seed()));
    let (mut clients, login) = (servers.source.cluster.client("pgbench"), servers.target.cluster.login().unwrap());
    clients.args(["--client=4", "--rate=300", "--time=2", "--no-vacuum"]).stdout(Stdio::null()).stderr(Stdio::null());
    let is_going = || !is_over.load(Relaxed);
    std::thread::scope(|scope| {
        // It ends when the server is stopped, and is run again.
        scope.spawn(|| {
            while is_going() {
                clients.status().unwrap();
                std::thread::sleep(Duration::from_millis(50));
            }
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            servers.start();
            servers.wait();
            let watcher = scope.spawn(|| {
                let look = |_| {
                    redoferry_postgres::connect(&login)
                        .and_then(|mut it| (0..20).map(|_| it.value(SUMS_DIFFER)).collect())
                };
                let pause = |_: &_| std::thread::sleep(Duration::from_millis(100));
                Vec::from_iter(
                    (0..)
                        .take_while(|_| is_going())
                        .map(look)
                        .inspect(pause)
                        .flat_map(Result::<Vec<_>, _>::unwrap_or_default),
                )
            });
            let (count, mut moves, mut applied) = (size("REDOFERRY_KILLS", 100), 0, String::new());
            for kill in 0..count {
                std::thread::sleep(Duration::from_millis(random.u64(100..700)));
                let before = std::mem::replace(
                    &mut applied,
                    servers.target.value("SELECT entry FROM redoferry.redoferry_checkpoint"),
                );
                moves += u64::from(before != applied);
                let node = if random.bool() { &mut servers.pair.hq } else { &mut servers.pair.ship };
                node.kill(OPERATOR);
                if kill % 10 == 5 {
                    let cluster = if kill % 20 == 5 { &servers.source.cluster } else { &servers.target.cluster };
                    cluster.stop_at_once().and_then(|()| cluster.restart()).unwrap();
                }
                node.start(OPERATOR);
                // Every other kill strikes while the last is still being recovered from.
                if kill % 2 == 1 {
                    await_that("changes flow", || {
                        servers.target.value("SELECT entry FROM redoferry.redoferry_checkpoint") != applied
                    });
                }
            }
            is_over.store(true, Relaxed);
            let looks = watcher.join().unwrap();
            println!("{count} kills, with progress before {moves}; {} looks", looks.len());
            assert!(looks.len() as u64 > count && looks.iter().all(|difference| difference == "0"));
        }));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
    servers.assert_equal_after_wait(&TABLES);
    assert_eq!(servers.sync_log("DOUBTED") + &servers.sync_log("FAILED"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_large_transaction_passes_in_flat_memory() {
    let (servers, rows) = (running(PLAIN, EVERY_TABLE), size("REDOFERRY_ROWS", 2_000_000));
    servers.source.run(&format!("INSERT INTO t SELECT i, 'row ' || i FROM generate_series(3, {rows} + 2) i"));
    // On a busy machine, a debug build takes longer than one command may.
    assert!((0..15).any(|_| servers.pair.hq.run(&["wait", "--timeout", "1m"]).code == Some(0)));
    servers.assert_equal_after_wait(&["t"]);
    for node in [&servers.pair.hq, &servers.pair.ship] {
        let peak = memory_mib(node.process_id(OPERATOR), "VmHWM:").unwrap();
        println!("{rows} rows: {} took {peak:.0} MiB", node.name);
        assert!(peak < 128.0);
    }
}
