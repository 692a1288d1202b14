//! The fuzz target for batches. An input's first byte says how the rest becomes a payload.

use redoferry_common::codec::bytes::{Reader, Writer};
use redoferry_common::codec::{
    AUDIENCE_SECTION, BATCH_WEIGHT_MAX, PLAIN_BODY_SECTION, SECTIONS, SUMMARY_SECTION, VERSION, ZSTD_BODY_SECTION,
    encode, frame,
};
use redoferry_common::{
    Batch, Cell, Change, Chunk, ChunkPurpose, Column, ColumnType, Commit, ControlEvent, DataType, DigestRun, Digests,
    Entry, Key, KeyRange, LogPosition, Op, Result, StreamPosition, TableDoubt, TableId, TableName, TableSchema,
    Transaction, Value, Xid,
};

use crate::bytes::fix_checksum;

const RAW: u8 = 0;
const CHECKSUMMED: u8 = 1;
/// These two are a sized summary, a sized audience behind a mark if there is one, and a plain body.
const PLAIN: u8 = 2;
const COMPRESSED: u8 = 3;

/// A few bytes can be a million entries, and coding those over and over would leave no time for anything else.
const CHECKED_WEIGHT_MAX: usize = 128 << 10;
const AFTER: StreamPosition = StreamPosition { identity: 7, run: 1, entry: 40 };

pub fn batch(input: &[u8]) -> bool {
    let Some((mode, rest)) = input.split_first() else { return false };
    let Ok(batch) = payload(mode % 4, rest).and_then(|it| Batch::from_payload(AFTER, 2, it)) else { return false };
    let Ok(entries) = batch.decode() else { return false };
    let weight = entries.iter().map(Entry::weight).sum();
    assert!(weight <= BATCH_WEIGHT_MAX);
    if weight <= CHECKED_WEIGHT_MAX {
        check(batch, &entries, weight);
    }
    true
}

fn payload(mode: u8, rest: &[u8]) -> Result<Vec<u8>> {
    if let RAW | CHECKSUMMED = mode {
        let mut payload = rest.to_vec();
        if mode == CHECKSUMMED {
            fix_checksum(&mut payload);
        }
        return Ok(payload);
    }
    let mut input = Reader::new(rest);
    let mut sections = vec![(SUMMARY_SECTION, input.sized()?)];
    sections.extend(input.sized()?.get(1..).map(|audience| (AUDIENCE_SECTION, audience)));
    let body: Vec<_> = std::iter::from_fn(|| input.byte().ok()).collect();
    let compressed = (mode == COMPRESSED).then(|| zstd::bulk::compress(&body, 1).unwrap());
    sections.push(compressed.as_deref().map_or((PLAIN_BODY_SECTION, &body), |body| (ZSTD_BODY_SECTION, body)));
    Ok(frame::encode(VERSION, &sections))
}

fn check(batch: Batch, entries: &[Entry], weight: usize) {
    let again = Batch::encode(AFTER, 2, entries).unwrap();
    assert_eq!(again.decode().unwrap(), entries);

    let pieces = again.cut(weight / 2).unwrap();
    assert_eq!(pieces.iter().flat_map(|piece| piece.decode().unwrap()).collect::<Vec<_>>(), entries);
    assert_eq!(Batch::merge(&pieces).unwrap(), again);

    let for_ship = batch.only_for("ship").unwrap().decode().unwrap();
    assert_eq!(for_ship.len(), entries.len());
    let placeholder = Entry::from(ControlEvent::Heartbeat { through: LogPosition::ZERO });
    for (sent, entry) in for_ship.iter().zip(entries) {
        let is_own = entry.audience().is_none_or(|only| only == "ship");
        assert_eq!(sent, if is_own { entry } else { &placeholder });
    }

    let cells = entries.iter().flat_map(Entry::changes).flat_map(|change| change.key.iter().chain(&change.set));
    let keys: Vec<_> = cells.take(64).map(|cell| Key(vec![cell.value.clone()])).collect();
    for (left, right) in keys.iter().zip(keys.iter().skip(1)) {
        assert_eq!(left.cmp(right).is_eq(), left == right);
        let _ = left.0[0].to_string();
    }
}

pub fn batch_seeds() -> Vec<(&'static str, Vec<u8>)> {
    let whole = |mode: u8, entries: &[Entry]| [vec![mode], encode(entries).unwrap()].concat();
    let in_parts = |mode, entries: &[Entry]| {
        let (payload, mut out) = (encode(entries).unwrap(), Writer::default());
        let [summary, audience, plain, compressed, ..] = frame::decode(&payload, VERSION, SECTIONS).unwrap();
        out.byte(mode);
        out.sized(summary.unwrap());
        out.sized(&audience.map_or(Vec::new(), |name| [&[1], name].concat()));
        out.raw(&plain.map_or_else(|| zstd::decode_all(compressed.unwrap()).unwrap(), <[u8]>::to_vec));
        out.into_bytes()
    };
    let transactions: Vec<_> = (0..4).map(transaction).collect();
    vec![
        ("raw", whole(RAW, &[ControlEvent::Heartbeat { through: LogPosition(9) }.into()])),
        ("zstd", whole(CHECKSUMMED, &transactions)),
        ("doubt", whole(CHECKSUMMED, &[doubted()])),
        ("transactions", in_parts(PLAIN, &transactions)),
        ("one-value", in_parts(PLAIN, &[with_changes(0, vec![change(Op::Insert, 1, values(0).split_off(9))])])),
        ("notes", in_parts(PLAIN, &notes())),
        ("load", in_parts(COMPRESSED, &[load()])),
    ]
}

fn doubted() -> Entry {
    let doubts =
        vec![TableDoubt { tables: vec![TableId(1)], cause: "a partition was dropped".to_owned(), stops: false }];
    Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes: Vec::new(), doubts })
}

fn values(row: i64) -> Vec<Value> {
    let texts = [
        (DataType::Timestamp, "2026-03-29 01:30:00.25"),
        (DataType::TimestampZoned, "2026-03-29 01:30:00 +05:30"),
        (DataType::YearToMonth, "+1-2"),
        (DataType::DayToSecond, "-1 02:03:04.5"),
        (DataType::Raw, "00ff"),
        (DataType::Number, "1e25"),
    ];
    let mixed = if row % 2 == 0 { Value::Null } else { Value::text("é") };
    let plain = [Value::integer(row), Value::scaled(row * 12_500, 3), Value::float(0.5), mixed];
    plain.into_iter().chain(texts.map(|(kind, text)| Value::parse(kind, text).unwrap())).collect()
}

fn change(op: Op, id: i64, values: Vec<Value>) -> Change {
    let key = Vec::from_iter((op != Op::Insert).then(|| Cell::new(0, Value::integer(id))));
    let set = (0..).zip(values).map(|(column, value)| Cell::new(column, value)).collect();
    Change { table: TableId(1), op, key, set }
}

fn with_changes(number: i64, changes: Vec<Change>) -> Entry {
    let xid = Xid { segment: number as u16 % 2, slot: 3, sequence: 900 + number as u32 };
    let commit = Commit { xid, position: LogPosition(1000 + 7 * number as u64), ..Commit::default() };
    Entry::Transaction(Transaction { commit, continues: number == 3, changes, doubts: Vec::new() })
}

fn transaction(number: i64) -> Entry {
    let ops =
        [Op::Delete, Op::LobWrite { offset: 5 }, Op::LobTrim { length: 2 }, Op::LobErase { offset: 1, length: 2 }];
    let counter = vec![Value::integer(number % 2 * 1_000_000 + number)];
    let changes = [(Op::Insert, values(number)), (Op::Update, counter), (ops[number as usize], Vec::new())];
    with_changes(number, changes.map(|(op, values)| change(op, number % 2, values)).into())
}

fn range() -> KeyRange {
    KeyRange::new(Some(Key(vec![Value::integer(1)])), Some(Key(vec![Value::text("z")])))
}

fn load() -> Entry {
    let (purpose, changes) = (ChunkPurpose::Load { id: 1 }, vec![change(Op::Insert, 0, values(1))]);
    let (table, as_of, audience) = (TableId(1), LogPosition(5), Some("other".to_owned()));
    Entry::Chunk(Box::new(Chunk { table, purpose, as_of, range: range(), audience, continues: false, changes }))
}

fn notes() -> Vec<Entry> {
    let column = Column { id: 0, name: "ID".into(), column_type: ColumnType::parse("NUMBER(9,2)"), nullable: false };
    let schema = TableSchema { name: TableName::new("A", "T"), columns: vec![column], key: vec![0] };
    let runs = vec![DigestRun { range: range(), splits: Vec::new(), parts: vec![Default::default()] }];
    let notes = [
        ControlEvent::LoadBegins { id: 1, tables: vec![(TableId(1), schema)], audience: Some("ship".into()) },
        ControlEvent::DefaultFilled { table: TableId(1), set: vec![Cell::new(1, Value::integer(5))] },
        ControlEvent::Digests(Digests { table: TableId(1), audience: "other".into(), answered_through: 3, runs }),
        ControlEvent::RolledBack(Commit::default()),
    ];
    notes.map(Entry::from).into()
}
