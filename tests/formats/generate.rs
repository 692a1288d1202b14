//! Writes `tests/fixtures/v1/generated` with today's programs. Its README says when that may be done.

use std::fs;
use std::io::{Read, Write};
use std::net::UdpSocket;
use std::ops::RangeInclusive;
use std::time::Duration;

use redoferry_capture::{Request, capture_export, loads, verifications};
use redoferry_common::codec::{self, envelope};
use redoferry_common::config::LiveConfig;
use redoferry_common::{Instruction, Shutdown};
use redoferry_queue::Partial;
use redoferry_testbed::Shared;
use rusqlite::types::ValueRef;

use crate::fixture::*;
use crate::peer::dial;
use crate::samples;
use crate::support::*;

fn save(name: &str, bytes: impl AsRef<[u8]>) {
    fs::File::create_new(fixture("generated").join(name)).unwrap().write_all(bytes.as_ref()).unwrap();
}

/// Most of a small queue is empty pages.
fn save_files(sites: &Sites, scene: &str, names: &[&str]) {
    for name in names {
        let is_busy = |row: &rusqlite::Row| row.get::<_, bool>(0);
        assert!(!sites.edit(name).query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], is_busy).unwrap());
        save(&format!("{scene}-{name}.db.gz"), gzip("-9nc", &sites.file(name)));
    }
}

#[test]
#[ignore = "writes the fixtures"]
fn generate() {
    fs::create_dir(fixture("generated")).expect("fixtures are never overwritten; see tests/fixtures/v1/README.md");
    let root = tempfile::tempdir().unwrap();
    for node in ["hq", "ship"].map(|name| Node::init(root.path(), name, false, "")) {
        save(&format!("{}.TEST-ONLY.key", node.name), fs::read(node.path("node.key")).unwrap());
        save(&format!("{}.toml", node.name), &node.block);
    }
    samples::batches().iter().for_each(|(name, entries)| save(name, codec::encode(entries).unwrap()));
    save("messages.record", envelope::seal_record(&samples::messages()));
    pending();
    loading();
    mending();
    relaying();
    bundles();
    packets();
    sessions();
}

fn pending() {
    let mut sites = Sites::new("");
    let rivals = "CREATE TABLE \"APP.STOCK\" (ID PRIMARY KEY, NAME, NOTE, PRICE, SEEN);
                  INSERT INTO \"APP.STOCK\" (ID, NAME) VALUES (3, 'local'), (4, 'local'), (5, 'local')";
    sites.edit("target").execute_batch(rivals).unwrap();
    sites.export(1..=1);
    [TRANSPORT, APPLY].into_iter().for_each(|program| sites.ship.start(program));
    [TRANSPORT, CAPTURE].into_iter().for_each(|program| sites.hq.start(program));
    sites.await_delivery(|_, delivery| delivery.receipt.report.parked_count == 4);

    sites.ship.stop(APPLY);
    sites.export(2..=2);
    sites.await_delivery(|_, delivery| delivery.receipt.stored.entry > delivery.applied());
    [&mut sites.hq, &mut sites.ship].into_iter().for_each(|node| node.stop(TRANSPORT));
    sites.export(3..=3);
    sites.await_delivery(|stream, delivery| stream.head.entry > delivery.receipt.stored.entry);
    sites.hq.stop(CAPTURE);

    sites.edit("target").execute_batch("DELETE FROM \"APP.STOCK\" WHERE ID = 3").unwrap();
    for (node, id) in [(&sites.ship, 4), (&sites.hq, 5)] {
        let query = format!("SELECT FIRST_ENTRY FROM REDOFERRY_LOG WHERE EVENT = 'PARKED' AND ROW_KEY = 'ID = {id}'");
        node.run(&["errors", "skip", &sites.ship.sqlite_rows(&query).unwrap()[0]]).says(&["is kept until"]);
    }
    sites.ship.run(&["pause"]).succeeds();
    sites.outbox().add_request(&Request::Mark).unwrap();
    save_files(&sites, "pending", &["outbox", "inbox", "target"]);
    let tables = ["REDOFERRY_CHECKPOINT", "REDOFERRY_RECORDS", "REDOFERRY_LOG", "APP.STOCK"];
    save("pending-oracle.sql", tables.map(|table| oracle_inserts(&sites, table)).concat());
}

/// Both kinds of target keep the same columns and the same sealed records.
fn oracle_inserts(sites: &Sites, table: &str) -> String {
    let target = sites.edit("target");
    let mut query = target.prepare(&format!("SELECT * FROM \"{table}\"")).unwrap();
    let names: Vec<_> = query.column_names().map(String::from).collect();
    let literal = |name: &str, value: ValueRef| match value {
        ValueRef::Null => "NULL".to_owned(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Blob(bytes) => {
            format!("HEXTORAW('{}')", String::from_iter(bytes.iter().map(|it| format!("{it:02X}"))))
        }
        _ if name.ends_with("_AT") || name == "SEEN" => {
            format!("TIMESTAMP '{}'", value.as_str().unwrap().replace('T', " "))
        }
        _ => format!("'{}'", value.as_str().unwrap().replace('\'', "''")),
    };
    let insert = |row: &rusqlite::Row| {
        let values: Vec<_> = names.iter().map(|name| literal(name, row.get_ref_unwrap(name.as_str()))).collect();
        let table = table.trim_start_matches("APP.");
        Ok(format!("INSERT INTO #.{table} ({}) VALUES ({});\n", names.join(", "), values.join(", ")))
    };
    query.query_map([], insert).unwrap().map(Result::unwrap).collect()
}

/// With no receipt, capture sends two bursts and waits.
fn loading() {
    let mut sites = Sites::loading();
    let (outbox, source) = (sites.outbox(), sites.capture_from_model());
    await_that("a burst is read", || loads(&outbox, "load").unwrap().iter().any(|load| load.rows_sent > 0));
    outbox.add_request(&Request::Verify { policy: None, tables: Vec::new(), to: None, repair: false }).unwrap();
    await_that("the verification is taken on", || !verifications(&outbox, "load").unwrap().is_empty());
    deliver_and_save(&mut sites, &source, "loading");
}

/// The mend takes over from the load, and so has most rows to repair.
fn mending() {
    let mut sites = Sites::loading();
    sites.restore("loading");
    let (outbox, source) = (sites.outbox(), sites.capture_from_model());
    let mend = Request::Mend { policy: None, to: Some("ship".into()), from_now: false, given_by: "dba@hq".into() };
    let request = outbox.add_request(&mend).unwrap();
    sites.ship.start(OPERATOR);
    sites.hq.start(TRANSPORT);
    await_that("a round begins", || verifications(&outbox, "load").unwrap().iter().any(|it| it.request == request));
    sites.ship.stop(OPERATOR);
    sites.hq.stop(TRANSPORT);
    deliver_and_save(&mut sites, &source, "mending");
}

fn deliver_and_save(sites: &mut Sites, source: &Shared, scene: &str) {
    // Capture hangs at its next call for good.
    std::mem::forget(source.server());
    sites.ship.start(OPERATOR);
    sites.hq.start(TRANSPORT);
    sites.await_delivery(|stream, delivery| delivery.applied() == stream.head.entry);
    sites.ship.stop(OPERATOR);
    sites.hq.stop(TRANSPORT);
    save_files(sites, scene, &["outbox", "inbox", "target"]);
}

fn capture_files(sites: &Sites, files: RangeInclusive<u8>) {
    sites.export(files);
    capture_export(&LiveConfig::load(&sites.hq.path("")).unwrap(), &Shutdown::default(), &mut |_, _| {}).unwrap();
}

/// The ship has applied the first file, and was cut off half-way through the batch behind it.
fn relaying() {
    let mut sites = Sites::new("");
    let mut port = sites.add_relay();
    capture_files(&sites, 1..=1);
    [&mut port, &mut sites.ship].into_iter().for_each(|node| node.start(OPERATOR));
    sites.hq.start(TRANSPORT);
    sites.await_delivery(|stream, delivery| delivery.applied() == stream.head.entry);
    sites.ship.stop(OPERATOR);
    capture_files(&sites, 2..=4);
    sites.await_delivery(|stream, delivery| delivery.receipt.stored == stream.head);
    port.stop(OPERATOR);
    sites.hq.stop(TRANSPORT);

    let after = sites.inbox().receipt(&stream()).unwrap().stored;
    let (last, mut bytes) = sites.relayed_after(after.entry);
    bytes.truncate(bytes.len() / 2);
    sites.inbox().keep_partial(&stream(), &Partial { after, last, bytes }, 0).unwrap();
    save_files(&sites, "relaying", &["outbox", "relay", "inbox", "target"]);
}

/// Leaves the outbox that the other links send from: the whole export and an order, with no receipt.
fn bundles() {
    let mut sites = Sites::new(FOLDER);
    capture_files(&sites, 1..=4);
    let outbox = sites.outbox();
    outbox.add_order(&outbox.streams().unwrap()[0], "ship", Instruction::Retry, "dba@hq").unwrap();
    let disk = sites.root.path().join("disk");
    for (node, name) in [(&mut sites.hq, "hq-to-ship"), (&mut sites.ship, "ship-to-hq")] {
        let is_own = |file: &String| file.starts_with(name) && file.ends_with(".bundle");
        let files = || disk.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        node.start(TRANSPORT);
        await_that("a bundle is written", || files().any(|file| is_own(&file)));
        node.stop(TRANSPORT);
        save(&format!("{name}.bundle"), fs::read(disk.join(files().filter(is_own).max().unwrap())).unwrap());
    }
    save_files(&sites, "sending", &["outbox"]);
}

fn sending(link_keys: &str) -> Sites {
    let mut sites = Sites::new(link_keys);
    sites.restore_file("sending", "outbox");
    sites.hq.start(TRANSPORT);
    sites
}

fn packets() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let sites = sending(&format!("kind = 'diode'\nrate = '1 Mbit/s'\nloss = '40%'\naddress = '{address}'"));
    let (outbox, mut buffer, mut packets) = (sites.outbox(), [0; 1500], Vec::new());
    sites.await_delivery(|stream, _| outbox.dispatch(stream.id, "ship").unwrap().sent == stream.head.entry);
    socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    while let Ok(length) = socket.recv(&mut buffer) {
        packets.extend((length as u16).to_be_bytes().iter().chain(&buffer[..length]));
    }
    save("hq-to-ship.packets", packets);
}

/// Stands between the two with both keys until `is_done`, and returns what hq said and what ship said.
fn overhear(sites: &mut Sites, mut is_done: impl FnMut(&mut Sites, &[Vec<u8>; 2]) -> bool) -> [Vec<u8>; 2] {
    let (mut ends, mut said) = ([dial(&sites.ship, &sites.hq), dial(&sites.hq, &sites.ship)], [vec![], vec![]]);
    await_that("the session has done its work", || {
        for (from, said) in said.iter_mut().enumerate() {
            let known = said.len();
            ends[from].read_to_end(said).expect_err("the session has ended");
            ends[1 - from].write_all(&said[known..]).unwrap();
        }
        is_done(sites, &said)
    });
    said
}

/// Ship is recorded in a second session, where its receipts don't depend on how the batches were cut.
fn sessions() {
    let mut sites = sending(TCP);
    sites.ship.start(TRANSPORT);
    let outbox = sites.outbox();
    let stream = outbox.streams().unwrap().remove(0);
    let delivery = || outbox.delivery(stream.id, "ship").unwrap();
    let [from_hq, _] = overhear(&mut sites, |_, _| delivery().receipt.stored == stream.head);
    save("hq-to-ship.session", from_hq);

    const GREETING_BYTES_MAX: usize = 30;
    let mut is_applying = false;
    let [_, from_ship] = overhear(&mut sites, |sites, [_, from_ship]| {
        if from_ship.len() > GREETING_BYTES_MAX && !std::mem::replace(&mut is_applying, true) {
            sites.ship.start(APPLY);
        }
        delivery().applied() == stream.head.entry
    });
    save("ship-to-hq.session", from_ship);
}
