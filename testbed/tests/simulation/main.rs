//! Whole topologies on the production code, under faults that one seed decides. `docs/internals/testing.md` has the
//! method.
//!
//! `REDOFERRY_SEEDS=0..10000` picks the seeds, and `REDOFERRY_TRACE=1` prints what befalls them.

mod checker;
mod courier;
mod events;
mod fate;
mod lines;
mod process;
mod switchboard;
mod topology;
mod tracer;
mod world;

use std::ops::Range;
use std::sync::Mutex;

use fate::{Planted, Tally};
use world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn run(seed: u64, planted: Option<Planted>) -> Result<Tally, String> {
    let run = std::thread::Builder::new().name(format!("seed {seed}")).spawn(move || World::new(seed, planted).run());
    run.unwrap().join().unwrap_or_else(|_| Err("a panic".to_owned()))
}

fn chosen_seeds() -> Range<u64> {
    let chosen = std::env::var("REDOFERRY_SEEDS").unwrap_or("0..200".to_owned());
    let number = |text: &str| text.parse().expect("REDOFERRY_SEEDS is a number, or a range such as 0..1000");
    chosen
        .split_once("..")
        .map_or_else(|| number(&chosen)..number(&chosen) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn every_target_stays_a_prefix_of_its_source_and_ends_equal_to_it() {
    let (seeds, outcome) = (Mutex::new(chosen_seeds()), Mutex::new((Tally::default(), Vec::new())));
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    match (run(seed, None), &mut *outcome.lock().unwrap()) {
                        (Ok(tally), (sum, _)) => {
                            tally.into_iter().for_each(|(what, n)| *sum.entry(what).or_default() += n)
                        }
                        (Err(fault), (_, failed)) => {
                            println!("seed {seed}: {fault}");
                            failed.push(seed);
                        }
                    }
                }
            });
        }
    });
    let (sum, failed) = outcome.into_inner().unwrap();
    println!("{sum:#?}");
    assert!(failed.is_empty(), "run one again with REDOFERRY_SEEDS=N REDOFERRY_TRACE=1: {failed:?}");
}

#[test]
fn a_seed_repeats_itself() {
    (0..3).for_each(|seed| assert_eq!(run(seed, None), run(seed, None)));
}

fn assert_caught(planted: Planted) {
    let is_caught =
        |seed| run(seed, Some(planted)).is_err_and(|fault| fault.contains(" at ") && !fault.contains("panic"));
    assert!((0..20).any(|seed| is_caught(seed) && run(seed, None).is_ok()), "{planted:?} went unnoticed");
}

#[test]
fn a_checkpoint_outside_the_target_transaction_is_caught() {
    assert_caught(Planted::CheckpointApart);
}

#[test]
fn purging_what_is_only_sent_is_caught() {
    assert_caught(Planted::PurgeOnSending);
}

#[test]
fn mining_without_the_late_redo_clause_is_caught() {
    assert_caught(Planted::NoLateRedoClause);
}
