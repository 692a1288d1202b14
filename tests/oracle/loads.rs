//! Loads, verification and repair, while the source is being written.

use fastrand::Rng;
use redoferry_common::{Batch, ControlEvent, Entry, LogPosition};

use crate::database::{Database, TARGET};
use crate::rig::{EVERY_TABLE, Rig};
use crate::support::*;

const PARENTS: u64 = 12_000;

/// Inserts, deletes and key updates all over the tables, so that they fall on both sides of each load frontier.
fn churn(writer: &mut Database, random: &mut Rng, step: u64) {
    let (id, free) = (random.u64(1..=PARENTS) * 1000, random.u64(..PARENTS) * 1000 + step % 999 + 1);
    let statements = match step % 4 {
        0 => [
            format!("INSERT INTO #.PARENT VALUES ({free}, 'new')"),
            format!("INSERT INTO #.CHILD VALUES ({free}, {free})"),
            format!("INSERT INTO #.KEYLESS VALUES ({})", step % 50),
        ],
        1 => [
            format!("DELETE FROM #.CHILD WHERE PARENT_ID = {id}"),
            format!("DELETE FROM #.PARENT WHERE ID = {id}"),
            format!("DELETE FROM #.KEYLESS WHERE N = {} AND ROWNUM = 1", step % 50),
        ],
        2 => [
            format!("DELETE FROM #.CHILD WHERE PARENT_ID = {id}"),
            format!("UPDATE #.PARENT SET ID = {free} WHERE ID = {id}"),
            format!("UPDATE #.KEYLESS SET N = N + 1 WHERE N = {} AND ROWNUM = 1", step % 50),
        ],
        _ => [
            format!("UPDATE #.CHILD SET ID = {free} WHERE ID = {id}"),
            format!("UPDATE #.PARENT SET NAME = 'changed' WHERE ID = {id}"),
            format!("UPDATE #.CHILD SET PARENT_ID = NULL WHERE ID = {free}"),
        ],
    };
    writer.commit(&statements.each_ref().map(String::as_str));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_load_under_writers_that_is_killed_twice_ends_equal() {
    let tables = [
        "PARENT (ID NUMBER PRIMARY KEY, NAME VARCHAR2(200))",
        "CHILD (ID NUMBER PRIMARY KEY, PARENT_ID NUMBER REFERENCES #.PARENT (ID))",
        "KEYLESS (N NUMBER)",
    ];
    let mut rig = Rig::new(&tables, &format!("initial_sync = true\n{EVERY_TABLE}"));
    rig.source.commit(&[
        &format!("INSERT INTO #.PARENT SELECT LEVEL * 1000, RPAD('old', 200) FROM DUAL CONNECT BY LEVEL <= {PARENTS}"),
        "INSERT INTO #.CHILD SELECT ID, ID FROM #.PARENT",
        "INSERT INTO #.KEYLESS SELECT MOD(LEVEL, 50) FROM DUAL CONNECT BY LEVEL <= 500",
    ]);
    // An uncommitted twin at the target stalls the load at that row, so each kill is sure to fall in the middle.
    let [mut early_gate, mut late_gate] = [("PARENT", PARENTS * 100), ("CHILD", PARENTS * 1000)].map(|(table, id)| {
        let insert = format!("INSERT INTO #.{table} (ID) VALUES ({id}.5)");
        rig.source.commit(&[&insert]);
        let mut gate = Database::connect(TARGET, &rig.schema);
        gate.run(&insert);
        gate
    });
    let await_parent_above = |rig: &mut Rig, id: u64| {
        rig.await_at_target(&format!("SELECT 'there' FROM #.PARENT WHERE ID > {id} AND ROWNUM = 1"), &["there"]);
    };
    rig.while_writing(churn, |rig| {
        rig.start();
        await_parent_above(rig, 0);
        rig.hq.kill(CAPTURE);
        rig.hq.await_status(1, &["loading       table", " of about "]);
        early_gate.session.rollback().unwrap();
        rig.hq.start(CAPTURE);

        await_parent_above(rig, PARENTS * 300);
        rig.ship.kill(APPLY);
        rig.ship.await_status(1, &["incomplete"]);
        late_gate.session.rollback().unwrap();
        rig.ship.start(APPLY);
        rig.wait();
    });
    rig.assert_equal_after_wait(&["PARENT", "CHILD", "KEYLESS"]);
    assert_eq!(rig.sync_log("FAILED", "MESSAGE"), [""; 0]);
    let entries: Vec<_> = rig.batches().iter().flat_map(|batch| batch.decode().unwrap()).collect();
    let begins = |entry: &&Entry| matches!(entry, Entry::ControlEvent(note) if matches!(**note, ControlEvent::LoadBegins { .. }));
    assert_eq!(entries.iter().filter(begins).count(), 1, "the load was started over, not resumed");
}

/// The payload of the batches that hold chunks or digests. Live changes that share such a batch count too.
fn bytes_of_chunks_and_digests(rig: &Rig) -> usize {
    let counts = |entry: &Entry| match entry {
        Entry::Chunk(_) => true,
        Entry::ControlEvent(note) => matches!(**note, ControlEvent::Digests(_)),
        Entry::Transaction(_) => false,
    };
    let bytes = |batch: &Batch| if batch.decode().unwrap().iter().any(counts) { batch.payload().len() } else { 0 };
    rig.batches().iter().map(bytes).sum()
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn three_rows_altered_among_100_000_are_repaired_for_a_fiftieth_of_a_reload() {
    let table = "T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(40), PRICE NUMBER(9,2))";
    let mut rig = Rig::new(&[table], EVERY_TABLE);
    rig.source.commit(&["INSERT INTO #.T SELECT LEVEL * 2, 'part ' || MOD(LEVEL * LEVEL * 7919, 1000003), \
                         MOD(LEVEL * LEVEL * LEVEL, 99991) / 100 FROM DUAL CONNECT BY LEVEL <= 100000"]);
    rig.start();
    rig.hq.run(&["reload"]).succeeds();
    rig.wait();
    let reload_bytes = bytes_of_chunks_and_digests(&rig);

    // Every row that it writes has an ID ending in 0 or 1, and none of the three does.
    let write = |writer: &mut Database, random: &mut Rng, _| {
        let id = random.u32(1..20_000) * 10;
        writer.run(&format!("UPDATE #.T SET PRICE = PRICE + 1 WHERE ID = {id}"));
        if writer.run(&format!("DELETE FROM #.T WHERE ID = {id} + 1")) == 0 {
            writer.run(&format!("INSERT INTO #.T VALUES ({id} + 1, 'new', 1)"));
        }
    };
    let (verify_bytes, repair_bytes) = rig.while_writing(write, |rig| {
        rig.hq.run(&["verify"]).says(&["rows compared, no differences"]);
        let before = bytes_of_chunks_and_digests(rig);
        rig.target.commit(&[
            "UPDATE #.T SET PRICE = PRICE + 0.01 WHERE ID = 1234",
            "DELETE FROM #.T WHERE ID = 98764",
            "INSERT INTO #.T VALUES (177777, 'stray', 1)",
        ]);
        rig.hq.run(&["verify", "--repair"]).says(&["differences in 3 ranges, 3 repaired"]);
        (before - reload_bytes, bytes_of_chunks_and_digests(rig) - before)
    });
    rig.assert_equal_after_wait(&["T"]);
    println!("reload: {reload_bytes} bytes; verify: {verify_bytes}; verify and repair: {repair_bytes}");
    assert!(repair_bytes * 50 < reload_bytes);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_large_table_without_a_key_is_read_beside_capture_and_takes_in_the_changes_meanwhile() {
    let mut rig = Rig::new(&["KEYLESS (N NUMBER, NAME VARCHAR2(40))"], EVERY_TABLE);
    rig.source.commit(&["INSERT INTO #.KEYLESS SELECT MOD(LEVEL, 6000), NULL FROM DUAL CONNECT BY LEVEL <= 12000"]);
    let write = |writer: &mut Database, random: &mut Rng, step| {
        let n = random.u32(..6000);
        writer.run(&match step % 3 {
            0 => format!("INSERT INTO #.KEYLESS (N) VALUES ({n})"),
            1 => format!("UPDATE #.KEYLESS SET NAME = 's{step}' WHERE N = {n} AND ROWNUM = 1"),
            _ => format!("DELETE FROM #.KEYLESS WHERE N = {n} AND ROWNUM = 1"),
        });
    };
    rig.while_writing(write, |rig| {
        rig.start();
        rig.wait();
        rig.hq.run(&["verify"]).says(&["no differences"]);
        rig.target.commit(&["INSERT INTO #.KEYLESS VALUES (-1, 'stray')"]);
        rig.hq.run(&["verify", "--repair"]).says(&["1 repaired"]);
    });
    rig.assert_equal_after_wait(&["KEYLESS"]);

    // Commits that are newer than a chunk came before it in the stream.
    let (mut newest_commit, mut overtaken_chunks) = (LogPosition::default(), 0);
    for entry in rig.batches().iter().flat_map(|batch| batch.decode().unwrap()) {
        match entry {
            Entry::Transaction(transaction) => newest_commit = transaction.commit.position,
            Entry::Chunk(chunk) => overtaken_chunks += u32::from(chunk.as_of < newest_commit),
            Entry::ControlEvent(_) => {}
        }
    }
    assert!(overtaken_chunks > 0);
}
