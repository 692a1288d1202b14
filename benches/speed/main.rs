//! Each of Redoferry's speed targets beside its baseline from the same run. `docs/internals/performance.md` has the
//! method.
//!
//! Arguments pick parts by name.

mod bytes;
mod chart;
mod drain;
mod export;
mod nodes;
mod orders;
mod scale;
#[path = "../../tests/support/mod.rs"]
mod support;
mod workload;

use std::path::Path;

/// The product's own, for the baselines too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A figure, and the least or most that it may be.
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

fn report(measure: &str, ours: &str, baseline: &str, figure: f64, unit: &str, target: Target) {
    let (is_met, bound) = match target {
        Target::AtLeast(least) => (figure >= least, format!("at least {least}")),
        Target::AtMost(most) => (figure <= most, format!("at most {most}")),
    };
    println!(
        "| {measure} | {ours} | {baseline} | {figure:.2}{unit} | {bound}{unit} | {} |",
        if is_met { "met" } else { "MISSED" }
    );
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

type Part = (&'static str, fn(&Path));

fn main() {
    let parts: [Part; 6] = [
        ("orders", orders::run),
        ("bytes", bytes::run),
        ("latency", nodes::latency),
        ("scale", scale::run),
        ("drain", drain::run),
        ("idle", nodes::idle),
    ];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    println!("| Measure | Redoferry | Baseline | Figure | Target | |\n|---|---|---|---|---|---|");
    for (_, run) in parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        run(tempfile::tempdir().unwrap().path());
    }
}
