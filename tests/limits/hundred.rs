//! One origin and many destinations, each a process.

use std::fs;

use crate::support::example::example_folder;
use crate::support::*;

const ORIGIN_MIB_MAX: f64 = 256.0;
const APPLYING_AT_ONCE: usize = 10;
const ROW_BYTES: usize = 2000;
/// One batch, of which a copy for each of 99 destinations would pass the limit.
const USUAL_MEGABYTES: usize = 3;

/// Writes random bytes, which can't be compressed, and returns each row's in hex.
fn write_export(hq: &Node, rows: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut row = || String::from_iter((0..ROW_BYTES / 16).map(|_| format!("{:032X}", random.u128(..))));
    let values = Vec::from_iter((0..rows).map(|_| row()));
    let inserts = values.iter().enumerate().map(|(id, hex)| redoferry_sim::text_row(&[&id, hex]));
    export::write_stock(&hq.path("redo"), "ID NUMBER(10) PRIMARY KEY, DATA RAW(2000)", inserts);
    values
}

fn serve(destinations: usize, megabytes: usize) {
    let root = tempfile::tempdir().unwrap();
    // With no grace, only the dead destination keeps the entries in the outbox.
    let mut hq = Node::init(root.path(), "hq", true, &[FROM_EXPORT, NO_GRACE].concat());
    let ship = |number| Node::init(root.path(), &format!("ship-{number}"), false, TO_SQLITE);
    let mut ships = Vec::from_iter((0..destinations).map(ship));
    ships.iter_mut().for_each(|ship| ship.block += "type = 'ship'\n");
    let all = Vec::from_iter(ships.iter().chain([&hq]));
    ships.iter().for_each(|ship| introduce(&[&hq, ship]));
    hq.write("policies/nodes.toml", &String::from_iter(all.iter().map(|node| node.block.as_str())));
    let policy = fs::read_to_string(example_folder("fan-out").join("stock.toml")).unwrap();
    all.iter().for_each(|node| node.write("policies/stock.toml", &policy));
    let expected = write_export(&hq, megabytes * 1_000_000 / ROW_BYTES);

    // They call before there is anything to send, so that all are served at the same time.
    fs::rename(hq.path("redo/0001.jsonl"), hq.path("withheld")).unwrap();
    hq.write("redo/0000.jsonl", "");
    hq.start(OPERATOR);
    let (dead, living) = ships.split_first_mut().unwrap();
    living.iter_mut().for_each(|ship| ship.start(TRANSPORT));
    living.iter().for_each(|ship| ship.await_log(&["connected to hq"]));
    fs::rename(hq.path("withheld"), hq.path("redo/0001.jsonl")).unwrap();

    // Apply runs at a few at a time, since a hundred idle ones would take a small machine's cores from the origin.
    for few in living.chunks_mut(APPLYING_AT_ONCE) {
        few.iter_mut().for_each(|ship| ship.start(APPLY));
        for ship in few {
            ship.await_rows("SELECT count(*) FROM \"APP.STOCK\"", &[&expected.len().to_string()]);
            ship.kill(APPLY);
        }
    }
    living.iter_mut().for_each(|ship| ship.kill(TRANSPORT));
    let origin = hq.process_id(OPERATOR);
    let (peak_mib, seconds) = (memory_mib(origin, "VmHWM:").unwrap(), processor_seconds(origin));
    let outbox_bytes = hq.outbox().used_bytes().unwrap() as f64;
    println!(
        "{destinations} destinations, {megabytes} MB: origin {peak_mib:.0} MiB at peak, {seconds:.1} s of CPU, outbox {:.1} MB",
        outbox_bytes / 1e6
    );
    for ship in &*living {
        assert!(ship.sqlite_rows("SELECT hex(DATA) FROM \"APP.STOCK\" ORDER BY ID + 0").unwrap() == expected);
    }
    hq.await_status(1, &[&format!("cannot reach {}:", dead.name)]);
    let copies = outbox_bytes / (megabytes as f64 * 1e6);
    assert!((1.0..1.5).contains(&copies), "the outbox holds {copies} copies");
    assert!(peak_mib < ORIGIN_MIB_MAX);
}

#[test]
#[ignore = "starts a hundred processes, and needs the machine to itself"]
fn one_origin_serves_all_but_a_dead_destination_from_one_copy_in_bounded_memory() {
    let megabytes = std::env::var("REDOFERRY_TEST_MEGABYTES").map_or(USUAL_MEGABYTES, |it| it.parse().unwrap());
    serve(10, megabytes);
    serve(100, megabytes);
}
