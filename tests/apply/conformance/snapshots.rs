//! Loads, repairs and digests among concurrent changes.

use fastrand::Rng;
use redoferry_common::{DataType, Digests, Key};

use crate::rig::*;

fn a_load_among_changes_and_straggling_commits_ends_equal<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    for seed in 0..D::LOAD_SEEDS {
        let (mut source, mut random) = (Source::new(seed), Rng::with_seed(!seed));
        (0..20).for_each(|_| drop(source.commit(false)));
        let mut entries = vec![load_of(seed, table_t(&Source::COLUMNS, &[0]))];
        let mut after = None;
        loop {
            entries.extend((0..random.u8(..4)).map(|_| source.commit(true)));
            let through = Some(after.unwrap_or(0) + random.i64(1..9)).filter(|last| *last < 40);
            // The chunk shows these, and yet they reach the stream after it.
            let stragglers: Vec<_> = (0..random.u8(..2)).map(|_| source.commit(through.is_some())).collect();
            entries.push(source.image(ChunkPurpose::Load { id: seed }, (after, through)));
            entries.extend(stragglers);
            after = through;
            if after.is_none() {
                break;
            }
        }
        entries.extend((0..5).map(|_| source.commit(false)));
        node.send(&entries);
        let mut report = node.wait_until(|report| report.failure.is_some() || report.applied == node.end());
        assert_eq!((report.failure, report.loading), (None, 1), "seed {seed}: a late commit may still follow");
        node.apply(&[ControlEvent::Heartbeat { through: LogPosition(source.scn) }.into()]);
        assert_eq!(node.settle().loading, 0, "seed {seed}");
        for (_, Key(key)) in std::mem::take(&mut report.wanted) {
            let id = key[0].to_string().parse().unwrap();
            node.apply(&[source.image(ChunkPurpose::Repair, (Some(id - 1), Some(id)))]);
        }
        let found = node.rows("SELECT * FROM APP.T ORDER BY ID");
        assert_eq!(found, source.lines(), "seed {seed}");
    }
}

fn chunks_for_another_node_or_an_older_load_are_passed_over<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    let load = |id, row| rows_of(ChunkPurpose::Load { id }, 5, (None, None), [insert(row, "a")]);
    let Entry::Chunk(mut foreign) = load(2, 8) else { panic!("no chunk") };
    foreign.audience = Some("hq".to_owned());
    node.apply(&[begin_load(1), begin_load(2), load(1, 7), Entry::Chunk(foreign)]);
    assert_eq!(node.settle().loading, 1);
    node.apply(&[load(2, 9)]);
    assert_eq!(node.rows("SELECT ID FROM APP.STOCK"), ["9"]);
}

fn a_cancelled_load_is_no_longer_awaited<D: Database>() {
    let node = Node::<D>::after(&[begin_load(1), ControlEvent::LoadCancelled { table: TableId(1) }.into()]);
    assert_eq!(node.settle().loading, 0);
}

fn a_table_that_has_left_the_origin_no_longer_differs<D: Database>() {
    let mut node = Node::<D>::after(&[stock(), ControlEvent::Digests(Digests::gap(TableId(1), "ship")).into()]);
    assert_eq!(node.settle().drifts().count(), 1);
    node.apply(&[ControlEvent::LoadCancelled { table: TableId(1) }.into()]);
    assert_eq!(node.settle().drifts().count(), 0);
}

fn a_load_that_was_given_up_is_a_doubt_only_at_a_destination_that_awaits_it<D: Database>() {
    let given_up = |newest_id| ControlEvent::LoadAborted { newest_id, tables: vec![TableId(1)], audience: None }.into();
    let mut node = Node::<D>::after(&[begin_load(1), begin_load(2), given_up(1)]);
    assert_eq!(node.doubted(), []);
    node.apply(&[given_up(2)]);
    assert_eq!((node.doubted(), node.settle().loading), (vec![TableId(1)], 0));
}

fn a_repaired_table_is_whole_only_once_the_stream_has_reached_what_the_repair_shows<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    let repair = rows_of(ChunkPurpose::Repair, 5, (None, Some(5)), [insert(1, "a")]);
    node.apply(&[stock(), repair, ControlEvent::Heartbeat { through: LogPosition(4) }.into()]);
    assert_eq!(node.settle().loading, 1);
    node.apply(&[ControlEvent::Heartbeat { through: LogPosition(5) }.into()]);
    assert_eq!(node.settle().loading, 0);
}

fn a_repair_that_fails_is_logged_and_holds_nothing<D: Database>() {
    let mut node =
        Node::<D>::after(&[stock(), transaction(1, [insert(1, "a"), insert(2, "b"), insert(3, "c"), insert(9, "z")])]);
    node.execute("CREATE UNIQUE INDEX APP.NAMES ON APP.STOCK (NAME)");
    let repair = |rows: [Change; 2]| rows_of(ChunkPurpose::Repair, 5, (Some(1), Some(5)), rows);
    node.apply(&[repair([insert(2, "z"), insert(4, "d")]), repair([insert(2, "c"), insert(4, "b")])]);
    assert_eq!(node.rows("SELECT * FROM APP.STOCK ORDER BY ID"), ["1 a", "2 c", "4 b", "9 z"]);
    let found = node.rows("SELECT EVENT FROM REDOFERRY_LOG WHERE TABLE_NAME IS NOT NULL ORDER BY FIRST_ENTRY, EVENT");
    assert_eq!(found, ["FAILED", "REPAIRED", "REPAIRED"]);
    assert_eq!(node.doubted(), [TableId(1)]);
}

fn a_row_that_may_be_wrong_stays_in_doubt_when_it_moves_into_a_proved_range<D: Database>() {
    let mut node = Node::<D>::after(&[stock(), transaction(1, [insert(1, "a"), insert(2, "stale")])]);
    let row = |id, name| vec![number(0, id), text(1, name)];
    node.apply(&[ControlEvent::RedoLost.into(), digests_of(&[row(1, "a"), row(2, "b")], &[0])]);
    assert_eq!(node.differing_parts(), [1]);
    // This proves only the range that had differed, which the row has left.
    let Entry::ControlEvent(mut proof) = digests_of(&[row(1, "a")], &[0]) else { panic!("no event") };
    let ControlEvent::Digests(Digests { runs, .. }) = &mut *proof else { panic!("no digests") };
    let range = redoferry_common::KeyRange::new(Some(redoferry_common::Key(vec![Value::integer(1)])), None);
    *runs = vec![redoferry_common::DigestRun { range, splits: Vec::new(), parts: vec![Default::default()] }];
    node.apply(&[transaction(2, [moved(2, 0)]), Entry::ControlEvent(proof)]);
    assert_eq!((node.differing_parts(), node.doubted()), (vec![], vec![TableId(1)]));
}

fn rows_that_differed_before_a_doubt_are_replaced_only_after_a_comparison<D: Database>() {
    let mut node = Node::<D>::after(&[stock(), transaction(1, [insert(1, "the site's")])]);
    let digests = || digests_of(&[vec![number(0, 1), text(1, "a")]], &[0]);
    let repair = || rows_of(ChunkPurpose::Repair, 5, (None, None), [insert(1, "a")]);
    node.apply(&[digests(), digests(), ControlEvent::RedoLost.into(), repair()]);
    assert_eq!(node.rows("SELECT NAME FROM APP.STOCK"), ["the site's"]);
    node.apply(&[digests(), repair()]);
    assert_eq!(node.rows("SELECT NAME FROM APP.STOCK"), ["a"]);
}

/// A database may sort these in another order than ours.
fn digests_find_the_one_part_that_differs_whatever_the_keys_type<D: Database>() {
    for (declared, kind, rising) in [
        ("NUMBER", DataType::Number, ["-1e30", "-2", "-0.5", "3", "3.5", "10"]),
        (
            "DATE",
            DataType::Date,
            [
                "-2000-01-01T00:00:00",
                "-0001-01-01T00:00:00",
                "0001-01-01T00:00:00",
                "1999-01-01T00:00:00",
                "2000-01-01T00:00:00",
                "2000-01-01T00:00:01",
            ],
        ),
        ("VARCHAR2(9)", DataType::Varchar, ["1", "10", "9", "A", "a", "船"]),
    ] {
        let mut node = Node::<D>::start(EVERY_TABLE);
        let rows = rising.map(|text| vec![number(0, 7), Cell::new(1, Value::parse(kind, text).unwrap()), number(2, 0)]);
        let table = table_t(&["SITE NUMBER", &format!("K {declared}"), "V NUMBER"], &[0, 1]);
        node.apply(&[table, transaction(1, inserts(&rows))]);
        node.apply(&[digests_of(&rows, &[0, 1])]);
        assert_eq!(node.differing_parts(), [0; 0], "{declared}");
        node.apply(&[transaction(2, [change(Op::Update, &rows[4][..2], &[number(2, 1)])]), digests_of(&rows, &[0, 1])]);
        node.restart();
        assert_eq!(node.differing_parts(), [4], "{declared}");
    }
}

fn a_load_after_a_missed_drop_and_rename_takes_over_the_table_of_that_name<D: Database>() {
    let mut node = Node::<D>::start(EVERY_TABLE);
    let named = |id, name| schema(id, name, &PLAIN, &[0]);
    node.apply(&[stock(), named(2, "APP.GOODS"), transaction(1, [insert(1, "a")])]);
    node.execute("INSERT INTO APP.GOODS VALUES (7, 'was dropped')");
    let rows = rows_of(ChunkPurpose::Load { id: 4 }, 5, (None, None), [insert(2, "b")]);
    node.apply(&[load_of(4, named(1, "APP.GOODS")), rows]);
    assert_eq!(node.rows("SELECT * FROM APP.GOODS"), ["2 b"]);
    assert_eq!(node.rows("SELECT * FROM APP.STOCK"), ["1 a"]);
}

fn truncate_and_drop_take_only_the_rows_that_the_stream_owns<D: Database>() {
    let mut node = Node::<D>::start(&format!("ddl = 'apply'\n{EVERY_TABLE}\nrows = {{ NAME = ['a', 'b'] }}"));
    let table = table_t(&["ID NUMBER", "NAME CHAR(2)"], &[0]);
    node.apply(&[table, transaction(1, [insert(1, "a "), insert(2, "b ")])]);
    node.execute("INSERT INTO APP.T VALUES (3, 'c ')");
    node.apply(&[chunk(ChunkPurpose::Truncate), transaction(60, [insert(1, "b ")])]);
    assert_eq!(node.rows("SELECT * FROM APP.T ORDER BY 1"), ["1 b ", "3 c "]);
    node.apply(&[ControlEvent::TableDropped { table: TableId(1) }.into()]);
    assert_eq!(node.rows("SELECT * FROM APP.T ORDER BY 1"), ["3 c "]);
}

on_every_target!(
    a_row_that_may_be_wrong_stays_in_doubt_when_it_moves_into_a_proved_range,
    rows_that_differed_before_a_doubt_are_replaced_only_after_a_comparison,
    a_load_among_changes_and_straggling_commits_ends_equal,
    chunks_for_another_node_or_an_older_load_are_passed_over,
    a_cancelled_load_is_no_longer_awaited,
    a_table_that_has_left_the_origin_no_longer_differs,
    a_load_that_was_given_up_is_a_doubt_only_at_a_destination_that_awaits_it,
    a_repaired_table_is_whole_only_once_the_stream_has_reached_what_the_repair_shows,
    a_repair_that_fails_is_logged_and_holds_nothing,
    digests_find_the_one_part_that_differs_whatever_the_keys_type,
    a_load_after_a_missed_drop_and_rename_takes_over_the_table_of_that_name,
    truncate_and_drop_take_only_the_rows_that_the_stream_owns,
);
