//! Whole topologies on the production code, under faults that one seed decides. See `docs/internals/testing.md`.
//!
//! `REDOFERRY_SEEDS=0..10000` picks the seeds, and `REDOFERRY_TRACE=1` prints every event.

mod checker;
mod cluster;
mod courier;
mod environment;
mod events;
mod network;
mod operator;
mod process;
mod scenario;
mod simulator;
mod switchboard;
mod topology;
mod tracer;

use std::sync::Mutex;

use simulator::{Counters, PlantedBug};

/// How many rounds the nodes have to become equal, once the faults have ended.
const RECOVERY_ROUNDS: usize = 1000;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The inner error is a checker's finding. The outer one is a panic, or a process that ended by itself.
fn run(seed: u64, bug: Option<PlantedBug>, rounds: usize) -> Result<Result<Counters, String>, &'static str> {
    let thread = std::thread::Builder::new().name(format!("seed {seed}"));
    thread.spawn(move || scenario::run(seed, bug, rounds)).unwrap().join().map_err(|_| "a panic")
}

#[test]
fn every_target_stays_a_prefix_of_its_source_and_ends_equal_to_it() {
    let chosen = std::env::var("REDOFERRY_SEEDS").unwrap_or("0..5".to_owned());
    let number = |text: &str| text.parse().expect("REDOFERRY_SEEDS is a number, or a range such as 0..1000");
    let seeds =
        chosen.split_once("..").map_or_else(|| number(&chosen)..number(&chosen) + 1, |(a, b)| number(a)..number(b));
    let (seeds, sum, failed) = (Mutex::new(seeds), Mutex::new(Counters::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let outcome = run(seed, None, RECOVERY_ROUNDS).unwrap_or_else(|it| Err(it.into()));
            let counters = outcome.inspect_err(|fault| println!("seed {seed}: {fault}"));
            failed.lock().unwrap().extend(counters.is_err().then_some(seed));
            counters.into_iter().flatten().for_each(|(event, n)| *sum.lock().unwrap().entry(event).or_default() += n);
        }
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| (0..cores).for_each(|_| drop(scope.spawn(work))));
    println!("{:#?}", sum.into_inner().unwrap());
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "run one again with REDOFERRY_SEEDS=N REDOFERRY_TRACE=1");
}

#[test]
fn a_seed_repeats_itself() {
    assert_eq!(run(0, None, RECOVERY_ROUNDS), run(0, None, RECOVERY_ROUNDS));
}

#[test]
fn the_checker_catches_every_planted_bug() {
    for bug in [
        PlantedBug::SeparateCheckpoint,
        PlantedBug::PurgeOnSending,
        PlantedBug::NoLateRedoClause,
        PlantedBug::MissedDoubt,
    ] {
        // Fewer rounds keep a run short that never recovers. Without the bug, the seed must pass in as few.
        let is_caught =
            |seed| matches!(run(seed, Some(bug), 60), Ok(Err(_))) && matches!(run(seed, None, 60), Ok(Ok(_)));
        assert!((0..20).any(is_caught), "{bug:?} went unnoticed");
    }
}
