//! Ten times the transactions, tables or open transactions must not cost more for each change.

use std::collections::VecDeque;
use std::path::Path;

use redoferry_sim::{Export, Source};

use crate::replay::{Replayed, replay};
use crate::{Target, report, scaled};

/// Each transaction inserts three rows: two at its start, and one at its end.
fn write(folder: &Path, [transactions, tables, open]: [usize; 3]) {
    let definitions = (0..tables).map(|number| format!("T{number} (ID NUMBER(10) KEY, NAME VARCHAR2(40))"));
    let (mut source, mut random) = (Source::new(&Vec::from_iter(definitions)), fastrand::Rng::with_seed(1));
    let (export, mut begun, transactions) =
        (Export::create(folder, &source).unwrap(), VecDeque::new(), scaled(transactions));
    let mut insert = |source: &mut Source, transaction: &mut _| {
        let row = redoferry_sim::text_row(&[&source.scn, &format!("item {}", source.scn % 997)]);
        source.put(transaction, (random.usize(..tables), source.scn), Some(row));
    };
    for step in 0..transactions + open {
        if let Some(mut oldest) = begun.pop_front_if(|_| step >= open) {
            insert(&mut source, &mut oldest);
            source.commit(oldest);
        }
        if step < transactions {
            let newest = begun.push_back_mut(source.begin());
            (0..2).for_each(|_| insert(&mut source, newest));
        }
        export.append(&mut source).unwrap();
    }
}

/// The quickest of three for each export. The two take turns, since a shared machine's speed drifts within a minute.
fn measure(program: &str, exports: [&Path; 2]) -> [Replayed; 2] {
    let once = |export| replay(program, export, &tempfile::tempdir().unwrap().path().join("target.db"));
    let rounds = [(); 3].map(|()| exports.map(once));
    [0, 1].map(|side| rounds.iter().map(|round| round[side]).min_by(|a, b| a.seconds.total_cmp(&b.seconds)).unwrap())
}

pub(crate) fn run(folder: &Path, program: &str) {
    let cost = |it: &Replayed| it.seconds * 1e6 / it.changes;
    let describe = |it: &Replayed| format!("{:.2} µs a change, {:.0} MiB", cost(it), it.peak_mib);
    let [usual_export, larger_export] = ["usual", "larger"].map(|name| folder.join(name));
    write(&usual_export, [100_000, 100, 1000]);
    for (name, size) in [
        ("1,000,000 transactions, against 100,000", [1_000_000, 100, 1000]),
        ("1,000 tables, against 100", [100_000, 1000, 1000]),
        ("10,000 open transactions, against 1,000", [100_000, 100, 10_000]),
    ] {
        write(&larger_export, size);
        let [usual, larger] = measure(program, [&usual_export, &larger_export]);
        report(name, &describe(&larger), &describe(&usual), cost(&larger) / cost(&usual), "×", Target::AtMost(1.3));
    }
}
