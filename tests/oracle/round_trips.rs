//! What capture costs the source and apply the target, by count.

use crate::rig::{EVERY_TABLE, Rig};
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn lab_orders_take_a_round_trip_for_fifty_changes_at_most() {
    let mut rig = Rig::new(&[], "");
    redoferry_testbed::orders(&rig.hq.path("orders"), 2000);
    rig.set_policy("create_tables = true\n[[table]]\nname = 'APP.*'\ntarget = '#.*'");
    let policy = std::fs::read_to_string(rig.hq.path("policies/p.toml")).unwrap();

    // Each export is a stream of its own.
    let [_, (changes, trips)] = ["load", "run"].map(|export| {
        let name = format!("{}-{export}", rig.schema.to_lowercase());
        [&rig.hq, &rig.ship]
            .into_iter()
            .for_each(|node| node.write("policies/p.toml", &policy.replacen(&rig.schema, &name, 1)));
        rig.hq.set_machine(&format!(
            "state = '{export}'\n[database]\nexport = 'orders/{export}'\n[capture]\nstart = 'earliest'"
        ));
        let before = round_trips(&mut rig);
        [&mut rig.hq, &mut rig.ship].into_iter().for_each(|node| node.start(OPERATOR));
        rig.hq.await_status(0, &["at SCN"]);
        rig.hq.run(&["wait", "--timeout", "5m"]).succeeds();
        [&mut rig.hq, &mut rig.ship].into_iter().for_each(|node| node.stop(OPERATOR));
        let trips = round_trips(&mut rig) - before;
        let changes =
            rig.target.texts(&format!("SELECT TO_CHAR(SUM(CHANGES)) FROM REDOFERRY_LOG WHERE POLICY = '{name}'"));
        (changes[0].parse::<u64>().unwrap(), trips)
    });
    println!("{changes} changes in {trips} round trips");
    assert!(changes > 20_000 && trips * 50 <= changes, "{changes} changes in {trips} round trips");
}

fn round_trips(rig: &mut Rig) -> u64 {
    let query = "SELECT TO_CHAR(VALUE) FROM V$SYSSTAT WHERE NAME = 'SQL*Net roundtrips to/from client'";
    rig.target.texts(query)[0].parse().unwrap()
}

/// The source's round trips, mining queries and mined rows while `work` is done.
fn cost_at_source(rig: &mut Rig, work: impl FnOnce(&mut Rig)) -> [f64; 3] {
    let counts =
        |rig: &mut Rig| rig.source.texts("SELECT TO_CHAR(VALUE) FROM V$SYSSTAT WHERE NAME <> 'lab decoded records'");
    let before = counts(rig);
    work(rig);
    let after = counts(rig);
    [0, 1, 2].map(|at| after[at].parse::<f64>().unwrap() - before[at].parse::<f64>().unwrap())
}

#[test]
#[ignore = "needs the lab"]
fn lab_capture_fetches_each_row_once_and_asks_little_while_idle() {
    let mut rig = Rig::new(&["T (ID NUMBER(9) PRIMARY KEY)"], EVERY_TABLE);
    rig.start();
    rig.hq.run(&["wait"]).succeeds();
    let [statements, cycles, rows] =
        cost_at_source(&mut rig, |rig| (0..20).for_each(|_| drop(rig.hq.run(&["wait"]).succeeds())));
    println!("idle: {:.1} statements a cycle", statements / cycles);
    // A cycle that answers `wait` also looks at the catalog, with five statements.
    assert!(statements / cycles < 13.0 && rows == 0.0, "{statements} statements and {rows} rows in {cycles} cycles");

    // Each transaction's START and COMMIT are fetched too.
    let mut ids = 0..;
    for (size, most) in [(10, 1.3), (1, 3.1)] {
        let [_, _, rows] = cost_at_source(&mut rig, |rig| {
            for _ in 0..200 / size {
                ids.by_ref()
                    .take(size)
                    .for_each(|id| assert_eq!(rig.source.run(&format!("INSERT INTO #.T VALUES ({id})")), 1));
                rig.source.commit(&[]);
            }
            rig.hq.run(&["wait"]).succeeds();
        });
        println!("transactions of {size}: {:.2} rows fetched for each written", rows / 200.0);
        assert!((1.0..=most).contains(&(rows / 200.0)), "{rows} rows fetched");
    }
}
