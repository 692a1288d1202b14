//! Tables that DDL brings in: none of their rows may be missed, however the DDL falls between passes and threads.

use std::collections::BTreeMap;

use redoferry_common::{Class, ControlEvent, Entry, Error, Op, Value, environment};
use redoferry_oracle::Version;
use redoferry_testbed::{Database, Ddl, FIXED_TABLES, Shared, Storage, TABLES};

use super::Node;
use super::rig::{Rig, Sleepless};

const DA: usize = FIXED_TABLES;
const DB: usize = DA + 1;
const CREATE: Ddl = Ddl::Create(Storage::Heap);
const POLICY: &str = "[[table]]\nname = 'APP.T'\n[[table]]\nname = 'APP.D*'";

/// Each change with the SCN of its commit, its table, its row's id, and the text that it leaves.
type Changes = Vec<(u64, String, String, String)>;

fn captured(node: &Node) -> Changes {
    let (mut names, mut standing, mut changes) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for entry in node.entries() {
        match entry {
            Entry::ControlEvent(note) => {
                if let ControlEvent::Schema { table, schema } = *note {
                    names.insert(table, schema);
                }
            }
            Entry::Transaction(transaction) => {
                for change in transaction.changes.iter().filter(|change| names[&change.table].name.name != "T") {
                    let (schema, mut cells) = (&names[&change.table], change.key.iter().chain(&change.set));
                    let id = cells.next().unwrap().value.to_string();
                    let values = cells.map(|cell| &cell.value).filter(|value| **value != Value::Null);
                    let text: String = values.map(|it| String::from_utf8_lossy(it.content().unwrap())).collect();
                    assert_eq!(text.is_empty(), change.op == Op::Delete);
                    // A rollback to a savepoint has the LOB read from the table, as an earlier commit left it.
                    let scn = transaction.commit.position.0;
                    let earlier = standing.insert((change.table, id.clone()), (scn, text.clone()));
                    if change.op != Op::Update || earlier.is_none_or(|(at, known)| at == scn || known != text) {
                        changes.push((scn, schema.name.name.clone(), id, text.replace("补给", "+")));
                    }
                }
            }
            Entry::Chunk(_) => {}
        }
    }
    changes
}

fn committed(database: &Database, after_scn: u64) -> Changes {
    let mut changes = Vec::new();
    for commit in database.history.iter().filter(|it| it.scn > after_scn && it.ddl.is_none()) {
        for change in commit.changes.iter().filter(|change| change.table >= FIXED_TABLES) {
            let (id, _) = change.before.as_ref().or(change.after.as_ref()).unwrap();
            let text = change.after.as_ref().map(|(_, text)| text.replace("补给", "+")).unwrap_or_default();
            changes.push((commit.scn, TABLES[change.table].to_owned(), id.to_string(), text));
        }
    }
    changes
}

/// Runs each statement on the last thread. A transaction on the first follows at the same SCN, and changes `T` too.
fn run(database: &mut Database, statements: &[(usize, Ddl)]) {
    for (table, ddl) in statements {
        database.run_ddl(database.threads.len() - 1, *table, *ddl);
        database.commit_on(0, &[if let Ddl::Rename(to) = ddl { *to } else { *table }, 0]);
    }
}

#[track_caller]
fn assert_whole(rig: &mut Rig, after_scn: u64) {
    rig.shared.server().database.settle();
    rig.catch_up().unwrap();
    let expected = committed(&rig.shared.server().database, after_scn);
    assert!(!expected.is_empty());
    assert_eq!(captured(&rig.node), expected);
}

#[test]
fn rows_that_share_the_scn_of_their_tables_ddl_arrive() {
    let [partitioned, index_organized] = [Storage::Partitioned, Storage::IndexOrganized].map(Ddl::Create);
    let histories: [&[(usize, Ddl)]; 8] = [
        &[(DA, CREATE)],
        &[(DA, CREATE), (DB, CREATE), (DA, Ddl::AddColumn)],
        &[(DA, CREATE), (DA, Ddl::Drop)],
        &[(DA, CREATE), (DA, Ddl::Drop), (DA, CREATE)],
        &[(DA, CREATE), (DA, Ddl::Rename(DB)), (DA, CREATE)],
        &[(DA, index_organized)],
        &[(DA, partitioned), (DA, Ddl::AddPartition)],
        &[(DA, partitioned), (DA, Ddl::AddPartition), (DA, Ddl::Rename(DB))],
    ];
    for (history, threads) in histories.into_iter().flat_map(|history| [(history, 1), (history, 2)]) {
        println!("{history:?} on {threads} threads");
        let mut rig = Rig::running(threads, POLICY, |_| {});
        run(&mut rig.shared.server().database, history);
        // As when capture was down meanwhile.
        rig.restart();
        assert_whole(&mut rig, 0);
    }
}

#[test]
fn ddl_may_lie_at_the_very_end_of_a_pass_or_reach_the_log_after_it() {
    for is_late in [false, true] {
        let mut rig = Rig::running(1, POLICY, |_| {});
        run(&mut rig.shared.server().database, &[(DA, CREATE)]);
        if !is_late {
            rig.shared.server().database.write_buffers();
        }
        rig.catch_up().unwrap();
        assert_whole(&mut rig, 0);
    }
}

#[test]
fn ddl_at_the_first_scn_of_a_log_is_read() {
    let mut rig = Rig::running(1, POLICY, |_| {});
    {
        let database = &mut rig.shared.server().database;
        database.switch(0);
        database.scn -= 1;
        run(database, &[(DA, CREATE)]);
    }
    assert_whole(&mut rig, 0);
}

#[test]
fn a_table_that_was_made_and_renamed_just_before_the_start_keeps_its_rows() {
    let mut rig = Rig::running(1, POLICY, |server| {
        run(&mut server.database, &[(DA, CREATE), (DA, Ddl::Rename(DB))]);
        server.database.settle();
    });
    let began_at_scn = rig.shared.server().database.scn;
    rig.shared.server().database.scn += 1;
    rig.shared.server().database.commit_on(0, &[DB]);
    assert_whole(&mut rig, began_at_scn);
}

#[test]
fn a_row_that_was_passed_before_another_threads_ddl_showed_is_a_doubt() {
    let mut rig = Rig::running(2, POLICY, |_| {});
    let (late, objects) = {
        let database = &mut rig.shared.server().database;
        run(database, &[(DA, CREATE)]);
        database.settle();
        (std::mem::take(&mut database.threads[1].logs[0].rows), std::mem::take(&mut database.objects))
    };
    rig.catch_up().unwrap();
    rig.shared.server().database.threads[1].logs[0].rows = late;
    rig.shared.server().database.objects = objects;
    rig.assert_doubts("a change at SCN 111 was read before the DDL");
}

/// Whether a LOB could not be read from its table, because a flashback query cannot go back past the table's DDL.
fn is_unreadable_after_ddl(error: &Error) -> bool {
    ["exactly: cannot read row", "ORA-01466"].iter().all(|part| error.message().contains(part))
}

/// Whether capture reaches the end of a random history. It may stop only for an unreadable LOB, with no wrong row before.
fn reaches_the_end(seed: u64) -> bool {
    let (node, shared) = (Node::new("", POLICY), Shared::new(seed, 1 + seed as usize % 2));
    environment::install(Sleepless(shared.clone()));
    let (mut engine, mut rng) = (node.engine(&shared).ok(), fastrand::Rng::with_seed(seed));
    {
        let mut server = shared.server();
        (server.returns_scn_order, server.breaks_one_in) = (rng.bool(), 200);
        server.version = if seed.is_multiple_of(5) { Version { major: 10, minor: 2 } } else { server.version };
        (server.database.tables, server.database.has_ties) = (TABLES.len(), false);
    }
    for _ in 0..12 {
        for _ in 0..rng.u8(..4) {
            let database = &mut shared.server().database;
            let ((table, ddl), threads) = (database.some_ddl(), database.threads.len());
            database.run_ddl(rng.usize(..threads), table, ddl);
            database.commit_on(rng.usize(..threads), &[table, 0][rng.usize(..2)..]);
            database.steps_left = 12;
            (0..rng.u8(..4)).for_each(|_| database.let_time_pass());
        }
        let passed = engine.take().map_or_else(|| node.engine(&shared), Ok).and_then(|mut it| it.pass().map(|_| it));
        match passed {
            Ok(running) => engine = Some(running).filter(|_| rng.u8(..8) > 0),
            Err(error) => {
                assert!(error.class() == Class::Transient || is_unreadable_after_ddl(&error), "seed {seed}: {error}")
            }
        }
    }
    {
        let mut server = shared.server();
        server.breaks_one_in = u32::MAX;
        server.database.settle();
        (0..server.database.threads.len()).for_each(|thread| server.database.switch(thread));
    }
    drop(engine);
    let mut engine = node.engine(&shared).unwrap();
    let stop = std::iter::repeat_with(|| engine.pass()).find(|pass| !matches!(pass, Ok(false))).unwrap().err();
    let (captured, mut expected) = (captured(&node), committed(&shared.server().database, 0));
    if let Some(error) = &stop {
        assert!(is_unreadable_after_ddl(error), "seed {seed}: {error}");
        expected.truncate(captured.len());
    }
    assert_eq!(captured, expected, "seed {seed}");
    stop.is_none()
}

#[test]
fn random_histories_with_ddl_and_lobs_arrive_whole() {
    let stopped = Vec::from_iter((0..80).filter(|seed| !reaches_the_end(*seed)));
    assert!(stopped.len() <= 4, "{stopped:?}");
}
