use fastrand::Rng;

use super::*;
use crate::*;

fn any_value(rng: &mut Rng) -> Value {
    let integer = [rng.i64(..), rng.i64(-5..5), rng.i64(0..1000) * 100, i64::MIN, i64::MAX][rng.usize(..5)];
    match rng.u8(..11) {
        0 => Value::Null,
        1..=3 => Value::scaled(integer, [0, 0, 2, 6, 30][rng.usize(..5)]),
        4 => Value::parse(DataType::Number, "-1234567890123456789012345.678").unwrap(),
        5 => Value::float(rng.f64()),
        6 => Value::text("补给 o'clock".repeat(rng.usize(..3))),
        7 => Value::Bytes((0..rng.usize(..5)).map(|_| rng.u8(..)).collect()),
        8 => Value::Timestamp(Timestamp::new([rng.i64(-4712..9999), 1, 2, 3, 4, 5], rng.u32(..1000) * 1000).unwrap()),
        9 => Value::parse(DataType::TimestampZoned, "2026-03-29 01:30:00.5 +05:30").unwrap(),
        _ => Value::Span { seconds: integer % (86_400 * 1_000_000_000), nanos: 0 },
    }
}

fn any_entry(rng: &mut Rng) -> Entry {
    let change = |rng: &mut Rng| {
        let ops = [Op::Insert, Op::Update, Op::Update, Op::Delete, Op::LobErase { offset: rng.u64(..), length: 7 }];
        let key = vec![Cell::new(0, Value::integer(rng.i64(..4).rem_euclid(4)))];
        let set = (0..rng.u8(..4)).map(|_| Cell::new(rng.u16(..3), any_value(rng))).collect();
        Change { table: TableId(rng.u32(..2)), op: ops[rng.usize(..5)], key, set }
    };
    let changes = (0..rng.u8(..6)).map(|_| change(rng)).collect();
    let xid = Xid { segment: rng.u16(..3), slot: rng.u16(..), sequence: rng.u32(..) };
    let commit = Commit { xid, position: LogPosition(rng.u64(..)), time: Timestamp { ticks: rng.i64(..), nanos: 0 } };
    let (continues, range) = (rng.bool(), KeyRange::new(Some(Key(vec![any_value(rng)])), None));
    match rng.u8(..8) {
        0 => ControlEvent::RolledBack(commit).into(),
        1 => {
            let purpose = ChunkPurpose::Load { id: 1 };
            Entry::Chunk(Box::new(Chunk {
                table: TableId(1),
                purpose,
                as_of: LogPosition(5),
                range,
                audience: None,
                continues,
                changes,
            }))
        }
        _ => Entry::Transaction(Transaction { commit, continues, changes }),
    }
}

fn transaction(changes: Vec<Change>) -> Entry {
    Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes })
}

fn cells(values: impl IntoIterator<Item = Value>) -> Vec<Cell> {
    values.into_iter().zip(0..).map(|(value, column)| Cell::new(column, value)).collect()
}

fn insert(table: TableId, values: impl IntoIterator<Item = Value>) -> Change {
    Change { table, op: Op::Insert, key: Vec::new(), set: cells(values) }
}

/// Changes that repeat one value across tables and sides, with the odd exception, at moments of one precision.
fn related_entries(rng: &mut Rng) -> Vec<Entry> {
    let unit_nanos = 10_u32.pow(rng.u32(..=9));
    let entry = |_| {
        let shared = if rng.u8(..20) == 0 { any_value(rng) } else { Value::integer(rng.i64(..)) };
        let nanos = rng.u32(..1_000_000_000) / unit_nanos * unit_nanos;
        let timestamp = Value::Timestamp(Timestamp { ticks: rng.i64(-9_300_000_000..9_300_000_000), nanos });
        let change = |table: TableId| {
            let repeated = if rng.u8(..40) == 0 { any_value(rng) } else { shared.clone() };
            let values = [repeated.clone(), timestamp.clone()];
            if table.0 % 2 == 0 {
                return insert(table, values);
            }
            Change { table, op: Op::Update, key: cells([repeated]), set: cells(values) }
        };
        transaction((0..4).map(TableId).map(change).collect())
    };
    (0..12).map(entry).collect()
}

fn any_entries(rng: &mut Rng) -> Vec<Entry> {
    match rng.u8(..4) {
        0 => vec![any_entry(rng)],
        1 => related_entries(rng),
        _ => (0..rng.usize(1..60)).map(|_| any_entry(rng)).collect(),
    }
}

fn payload_bytes(changes: impl IntoIterator<Item = Change>) -> usize {
    let entries = [transaction(changes.into_iter().collect())];
    let payload = encode(&entries).unwrap();
    assert_eq!(decode(&payload).unwrap(), entries);
    payload.len()
}

#[test]
fn a_column_that_repeats_another_costs_next_to_nothing() {
    let with_children = |count| {
        let rng = &mut Rng::with_seed(1);
        let parents = (0..1000).map(|_| rng.i64(..));
        payload_bytes(parents.flat_map(|id| (0..=count).map(move |table| insert(TableId(table), [Value::integer(id)]))))
    };
    assert!(with_children(3) < with_children(0) + 100, "{} and {}", with_children(3), with_children(0));
}

#[test]
fn a_repeat_comes_back_from_within_an_echos_reach_and_from_beyond() {
    let at_distance = |distance: usize| {
        let between = (1..distance).map(|number| Value::integer(number as i64));
        let row = [Value::integer(i64::MAX)].into_iter().chain(between).chain([Value::integer(i64::MAX)]);
        let entries = [transaction(vec![insert(TableId(0), row)])];
        assert_eq!(decode(&encode(&entries).unwrap()).unwrap(), entries);
        body::encode(&entries).bytes().len()
    };
    assert!(at_distance(echo::DISTANCE_MAX + 1) > at_distance(echo::DISTANCE_MAX) + 10);
}

#[test]
fn an_echo_of_text_or_of_no_column_is_refused() {
    let entries = [transaction(vec![insert(TableId(0), [Value::text("long"), Value::Null])])];
    let summary = summarise(&encode(&entries).unwrap()).unwrap();
    for (last_lane, cause) in [(128, "an echo of no value"), (129, "an echo of no column")] {
        let mut body = body::encode(&entries).into_bytes();
        *body.last_mut().unwrap() = last_lane;
        assert!(body::decode(&body, summary).unwrap_err().message().contains(cause));
    }
}

#[test]
fn a_lone_small_change_stays_small() {
    let timestamp = Value::Timestamp(Timestamp::new([2026, 1, 2, 3, 4, 5], 0).unwrap());
    let bytes =
        payload_bytes([insert(TableId(0), [Value::integer(7), Value::scaled(1999, 2), timestamp, Value::Null])]);
    assert!(bytes <= 42, "{bytes}");
}

#[test]
fn any_entries_come_back_unchanged() {
    for seed in 0..600 {
        let entries = any_entries(&mut Rng::with_seed(seed));
        assert_eq!(decode(&encode(&entries).unwrap()).unwrap(), entries, "seed {seed}");
    }
}

#[test]
fn every_flipped_bit_and_every_cut_is_noticed() {
    let payload = encode(&any_entries(&mut Rng::with_seed(1))[..1]).unwrap();
    for at in 0..payload.len() {
        let mut altered = payload.clone();
        altered[at] ^= 1 << (at % 8);
        assert!(decode(&altered).is_err() && decode(&payload[..at]).is_err(), "byte {at}");
    }
}

#[test]
fn a_damaged_body_under_a_good_checksum_never_panics() {
    let mut refused = 0;
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let entries = any_entries(rng);
        let summary = summarise(&encode(&entries).unwrap()).unwrap();
        let mut body = body::encode(&entries).into_bytes();
        let at = rng.usize(..body.len());
        body[at] = rng.u8(..);
        refused += usize::from(body::decode(&body, summary).is_err());
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn a_newer_format_is_refused_unless_its_additions_are_optional() {
    let grown = |tag| frame::encode(1, &[(1, b"known"), (tag, b"new")]);
    assert_eq!(frame::decode(&grown(8), 1, [1]).unwrap(), [Some(&b"known"[..])]);
    assert!(frame::decode(&grown(9), 1, [1]).unwrap_err().message().contains("section 9 is from a newer"));
    assert!(decode(&frame::encode(2, &[])).unwrap_err().message().contains("format version 2"));
}

/// What `encode` would write if it checked nothing, under a summary of our choosing.
fn forged(summary: [usize; 4], audience: Option<&str>, entries: &[Entry]) -> Vec<u8> {
    let (mut numbers, body) = (Writer::default(), body::encode(entries));
    summary.into_iter().for_each(|number| numbers.count(number));
    let mut sections = vec![(SUMMARY_SECTION, numbers.bytes()), (PLAIN_BODY_SECTION, body.bytes())];
    sections.extend(audience.map(|name| (AUDIENCE_SECTION, name.as_bytes())));
    frame::encode(VERSION, &sections)
}

#[test]
fn a_value_that_no_source_could_give_is_refused() {
    let late = Timestamp { ticks: i64::MAX, nanos: 1_000_000_000 };
    for value in [
        Value::Number { digits: 10, scale: 30 },
        Value::WideNumber("7".into()),
        // Comparing two of these would overflow the stack.
        Value::WideNumber("-".repeat(100_000).into()),
        Value::Timestamp(late),
        Value::Zoned(Box::new(Zoned::at_offset(late, 0))),
        Value::Zoned(Box::new(Zoned { local: Timestamp::default(), zone: "'; --".into() })),
        Value::Months(i64::MIN),
        Value::Span { seconds: i64::MIN, nanos: 0 },
        Value::Span { seconds: 1, nanos: -1 },
        Value::Span { seconds: 0, nanos: i32::MIN },
    ] {
        let in_note = ControlEvent::DefaultFilled { table: TableId(0), set: cells([value.clone()]) }.into();
        for entry in [transaction(vec![insert(TableId(0), [value])]), in_note] {
            assert!(decode(&encode(&[entry]).unwrap()).unwrap_err().message().contains("out of range"));
        }
    }
}

#[test]
fn a_summary_must_be_true_of_its_entries() {
    let for_ship = [ControlEvent::MendEnds { equal_since: 1, audience: "ship".into() }.into()];
    assert!(decode(&forged([1, 0, 0, 2], Some("ship"), &for_ship)).is_ok());
    for (weight, audience) in [(2, None), (2, Some("other")), (3, Some("ship"))] {
        assert!(decode(&forged([1, 0, 0, weight], audience, &for_ship)).unwrap_err().message().contains("summary"));
    }
    // Each entry of a batch for another destination becomes a placeholder, with no decoding.
    assert!(summarise(&forged([60_000_000, 0, 0, 2], Some("ship"), &for_ship)).is_err());
}

#[test]
fn a_batch_cannot_grow_past_its_limits_when_decoded() {
    let refusal = |entry: Entry| {
        let payload = forged([1, 0, entry.changes().len(), 2], None, std::slice::from_ref(&entry));
        assert!(encode(&[entry]).is_err());
        decode(&payload).err().unwrap().message().to_owned()
    };
    let bytes = |mib: usize| [Value::Bytes(vec![0; mib << 20].into())];
    assert!(refusal(transaction(vec![insert(TableId(0), bytes(64))])).contains("too large"));
    // Each of its bytes could as well be a whole value.
    assert!(
        refusal(ControlEvent::DefaultFilled { table: TableId(0), set: cells(bytes(17)) }.into()).contains("too large")
    );
}
