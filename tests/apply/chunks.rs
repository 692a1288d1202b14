//! Loads, repairs and digests among concurrent changes.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use redoferry_common::{
    Cell, Change, Chunk, ChunkPurpose, ControlEvent, DataType, DigestRun, Digests, Entry, Key, KeyRange, LogPosition,
    Op, RowHasher, RowsDigest, TableId, Value,
};

use crate::node::*;

fn key(id: i64) -> Key {
    Key(vec![Value::integer(id)])
}

pub(crate) fn begin_load(id: u64) -> Entry {
    load_of(id, stock())
}

pub(crate) fn load_of(id: u64, schema: Entry) -> Entry {
    let Entry::ControlEvent(note) = schema else { panic!("no shape") };
    let ControlEvent::Schema { table, schema } = *note else { panic!("no shape") };
    ControlEvent::LoadBegins { id, tables: vec![(table, schema)], audience: None }.into()
}

pub(crate) fn rows_of(
    purpose: ChunkPurpose,
    scn: u64,
    (after, through): (Option<i64>, Option<i64>),
    rows: impl IntoIterator<Item = Change>,
) -> Entry {
    let (range, changes) = (KeyRange::new(after.map(key), through.map(key)), Vec::from_iter(rows));
    Entry::Chunk(Box::new(Chunk {
        table: TableId(1),
        purpose,
        as_of: LogPosition(scn),
        range,
        audience: None,
        continues: false,
        changes,
    }))
}

/// A table `ID, NAME, BORN` that is written while it is loaded, and the stream that capture makes of that.
pub(crate) struct Source {
    pub rows: BTreeMap<i64, (String, i64)>,
    random: Rng,
    scn: u64,
}

impl Source {
    pub(crate) const COLUMNS: [&str; 3] = ["ID NUMBER(9)", "NAME VARCHAR2(20)", "BORN NUMBER(9)"];

    pub(crate) fn new(seed: u64) -> Self {
        Self { rows: BTreeMap::new(), random: Rng::with_seed(seed), scn: 1 }
    }

    fn whole(&self, id: i64) -> Vec<Cell> {
        vec![number(0, id), text(1, &self.rows[&id].0), number(2, self.rows[&id].1)]
    }

    fn image(&self, purpose: ChunkPurpose, (after, through): (Option<i64>, Option<i64>)) -> Entry {
        let ids = self.rows.keys().filter(|id| Some(**id) > after && through.is_none_or(|last| **id <= last));
        rows_of(purpose, self.scn, (after, through), ids.map(|id| change(Op::Insert, &[], &self.whole(*id))))
    }

    /// A few statements. While a table is partly loaded, each row that moved follows whole.
    pub(crate) fn commit(&mut self, is_loading: bool) -> Entry {
        let (mut changes, mut have_moved) = (Vec::new(), BTreeSet::new());
        self.scn += 1;
        for _ in 0..self.random.u8(1..5) {
            let (id, name) = (self.random.i64(0..40), format!("n{}", self.random.u16(..)));
            match (self.random.u8(..5), self.rows.contains_key(&id)) {
                (0, _) => self.move_rows(id, &mut changes, &mut have_moved),
                (_, false) => {
                    self.rows.insert(id, (name, self.scn as i64));
                    changes.push(change(Op::Insert, &[], &self.whole(id)));
                }
                (1, true) => {
                    self.rows.remove(&id);
                    changes.extend(have_moved.remove(&id).then(|| touch(id)).into_iter().chain([delete(id)]));
                }
                (_, true) => {
                    changes.push(update(id, &name));
                    self.rows.entry(id).and_modify(|row| row.0 = name);
                }
            }
        }
        let resent = have_moved.iter().filter(|_| is_loading);
        changes.extend(resent.map(|id| change(Op::Update, &[number(0, *id)], &self.whole(*id))));
        transaction(self.scn, changes)
    }

    /// `set id = id + n` or `set id = n - id` over some rows, in any order, if the keys end up unique.
    fn move_rows(&mut self, first: i64, changes: &mut Vec<Change>, have_moved: &mut BTreeSet<i64>) {
        let (last, step, mirrors) = (first + self.random.i64(0..12), self.random.i64(-3..4), self.random.bool());
        let ids = self.rows.range(first..=last).map(|(id, _)| *id);
        let mut moves: Vec<_> = ids.map(|id| (id, if mirrors { first + last - id } else { id + step })).collect();
        moves.retain(|(id, to)| id != to);
        if moves.iter().any(|(_, to)| self.rows.contains_key(to) && moves.iter().all(|(id, _)| id != to)) {
            return;
        }
        self.random.shuffle(&mut moves);
        for (place, (id, to)) in moves.iter().enumerate() {
            let is_newest_there = have_moved.remove(id) && moves[..place].iter().all(|(_, earlier)| earlier != id);
            changes.extend(is_newest_there.then(|| touch(*id)).into_iter().chain([moved(*id, *to)]));
        }
        let arrivals: Vec<_> = moves.iter().map(|(id, to)| (*to, self.rows.remove(id).unwrap())).collect();
        have_moved.extend(arrivals.iter().map(|(to, _)| *to));
        self.rows.extend(arrivals);
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.rows.iter().map(|(id, (name, born))| format!("{id} {name} {born}")).collect()
    }
}

#[test]
fn a_load_among_changes_and_straggling_commits_ends_equal() {
    let mut node = Node::start(EVERY_TABLE);
    for seed in 0..300 {
        let (mut source, mut random) = (Source::new(seed), Rng::with_seed(!seed));
        (0..20).for_each(|_| drop(source.commit(false)));
        let mut entries = vec![load_of(seed, schema(1, "APP.T", &Source::COLUMNS, &[0]))];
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
        let found = node.rows(r#"SELECT * FROM "APP.T" ORDER BY ID"#);
        assert_eq!(Vec::from_iter(found.iter().map(|row| row.replace('\'', ""))), source.lines(), "seed {seed}");
    }
}

#[test]
fn chunks_for_another_node_or_an_older_load_are_passed_over() {
    let mut node = Node::start(EVERY_TABLE);
    let load = |id, row| rows_of(ChunkPurpose::Load { id }, 5, (None, None), [insert(row, "a")]);
    let Entry::Chunk(mut foreign) = load(2, 8) else { panic!("no chunk") };
    foreign.audience = Some("hq".to_owned());
    node.apply(&[begin_load(1), begin_load(2), load(1, 7), Entry::Chunk(foreign)]);
    assert_eq!(node.settle().loading, 1);
    node.apply(&[load(2, 9)]);
    assert_eq!(node.rows(r#"SELECT ID FROM "APP.STOCK""#), ["9"]);
}

#[test]
fn a_cancelled_load_is_no_longer_awaited() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[begin_load(1), ControlEvent::LoadCancelled { table: TableId(1) }.into()]);
    assert_eq!(node.settle().loading, 0);
}

#[test]
fn a_table_that_has_left_the_origin_no_longer_differs() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), ControlEvent::Digests(Digests::gap(TableId(1), "ship")).into()]);
    assert_eq!(node.settle().drifts().count(), 1);
    node.apply(&[ControlEvent::LoadCancelled { table: TableId(1) }.into()]);
    assert_eq!(node.settle().drifts().count(), 0);
}

#[test]
fn a_load_that_was_given_up_holds_only_a_destination_that_awaits_it() {
    let given_up = |newest_id| ControlEvent::LoadAborted { newest_id, tables: vec![TableId(1)], audience: None }.into();
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[begin_load(1), begin_load(2), given_up(1)]);
    let failure = node.refuse(&[given_up(2)]);
    assert!(failure.message.contains("given up") && failure.fix.contains("redoferry mend --policy"), "{failure}");
}

#[test]
fn a_repaired_table_is_whole_only_once_the_stream_has_reached_what_the_repair_shows() {
    let mut node = Node::start(EVERY_TABLE);
    let repair = rows_of(ChunkPurpose::Repair, 5, (None, Some(5)), [insert(1, "a")]);
    node.apply(&[stock(), repair, ControlEvent::Heartbeat { through: LogPosition(4) }.into()]);
    assert_eq!(node.settle().loading, 1);
    node.apply(&[ControlEvent::Heartbeat { through: LogPosition(5) }.into()]);
    assert_eq!(node.settle().loading, 0);
}

#[test]
fn a_repair_that_fails_is_logged_and_holds_nothing() {
    let mut node = Node::start(EVERY_TABLE);
    node.apply(&[stock(), transaction(1, [insert(1, "a"), insert(2, "b"), insert(3, "c"), insert(9, "z")])]);
    node.execute(r#"CREATE UNIQUE INDEX NAMES ON "APP.STOCK" (NAME)"#);
    let repair = |rows: [Change; 2]| rows_of(ChunkPurpose::Repair, 5, (Some(1), Some(5)), rows);
    node.apply(&[repair([insert(2, "z"), insert(4, "d")]), repair([insert(2, "c"), insert(4, "b")])]);
    assert_eq!(node.rows(r#"SELECT * FROM "APP.STOCK" ORDER BY ID"#), ["1 'a'", "2 'c'", "4 'b'", "9 'z'"]);
    assert_eq!(node.rows("SELECT EVENT FROM REDOFERRY_LOG WHERE TABLE_NAME NOT NULL"), ["'FAILED'", "'REPAIRED'"]);
}

/// SQLite sorts these in another order than ours.
#[test]
fn digests_find_the_one_part_that_differs_whatever_the_keys_type() {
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
        let mut node = Node::start(EVERY_TABLE);
        let rows = rising.map(|text| [number(0, 7), Cell::new(1, Value::parse(kind, text).unwrap()), number(2, 0)]);
        let table = schema(1, "APP.T", &["SITE NUMBER", &format!("K {declared}"), "V NUMBER"], &[0, 1]);
        node.apply(&[table, transaction(1, rows.iter().map(|row| change(Op::Insert, &[], row)))]);
        let bound = |at: usize| rows.get(at).filter(|_| at < 5).map(|row| Key::of(&[0, 1], row));
        let run = |at: usize| {
            let mut part = RowsDigest::default();
            part.add_row(RowHasher::of(rows[at].iter().map(|cell| &cell.value)));
            DigestRun {
                range: KeyRange::new(bound(at.wrapping_sub(1)), bound(at)),
                splits: Vec::new(),
                parts: vec![part],
            }
        };
        let digests = Digests {
            table: TableId(1),
            audience: "ship".to_owned(),
            answered_through: 0,
            runs: (0..6).map(run).collect(),
        };
        node.apply(&[ControlEvent::Digests(digests.clone()).into()]);
        assert_eq!(node.settle().findings, [], "{declared}");
        node.apply(&[
            transaction(2, [change(Op::Update, &rows[4][..2], &[number(2, 1)])]),
            ControlEvent::Digests(digests).into(),
        ]);
        node.restart();
        assert_eq!(node.settle().findings[0].differing, [4], "{declared}");
    }
}
