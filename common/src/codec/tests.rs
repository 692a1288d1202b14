//! Batches come back unchanged and stay small, and damaged or forged ones are refused.

use proptest::prelude::*;
use proptest::sample::Index;

use super::*;
use crate::strategies::{self, cells, insert, transaction};
use crate::*;

proptest! {
    #![proptest_config(strategies::cases(400))]

    #[test]
    fn any_entries_come_back_unchanged(entries in strategies::entries()) {
        prop_assert_eq!(decode(&encode(&entries).unwrap()).unwrap(), entries);
    }

    #[test]
    fn damage_is_noticed_and_under_a_good_checksum_still_matches_the_summary(
        entries in strategies::entries(),
        damages: [(Index, u8); 5],
    ) {
        let payload = encode(&entries).unwrap();
        let (summary, intact) = (summarise(&payload).unwrap(), body::encode(&entries).into_bytes());
        for (at, byte) in damages {
            let mut flipped = payload.clone();
            *at.get_mut(&mut flipped) ^= 1_u8 << (byte % 8);
            prop_assert!(decode(&flipped).is_err() && decode(&payload[..at.index(payload.len())]).is_err());

            let mut body = intact.clone();
            *at.get_mut(&mut body) = byte;
            if let Ok(decoded) = body::decode(&body, summary) {
                let changes = decoded.iter().flat_map(Entry::changes).count();
                prop_assert_eq!((decoded.len() as u64, changes as u64), (summary.entries, summary.changes));
            }
        }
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
        let parents = (0..1000).map(|number| RowHasher::of([&Value::integer(number)]) as i64);
        payload_bytes(parents.flat_map(|id| (0..=count).map(move |table| insert(TableId(table), [Value::integer(id)]))))
    };
    assert!(with_children(3) < with_children(0) + 100, "{} and {}", with_children(3), with_children(0));
}

#[test]
fn a_repeat_comes_back_from_within_a_back_references_reach_and_from_beyond() {
    let at_distance = |distance: usize| {
        let between = (1..distance).map(|number| Value::integer(number as i64));
        let row = [Value::integer(i64::MAX)].into_iter().chain(between).chain([Value::integer(i64::MAX)]);
        let entries = [transaction(vec![insert(TableId(0), row)])];
        assert_eq!(decode(&encode(&entries).unwrap()).unwrap(), entries);
        body::encode(&entries).bytes().len()
    };
    assert!(at_distance(back_reference::DISTANCE_MAX + 1) > at_distance(back_reference::DISTANCE_MAX) + 10);
}

#[test]
fn a_back_reference_to_text_or_to_no_column_is_refused() {
    let entries = [transaction(vec![insert(TableId(0), [Value::text("long"), Value::Null])])];
    let summary = summarise(&encode(&entries).unwrap()).unwrap();
    for (last_lane, cause) in [(128, "a back-reference to no value"), (129, "a back-reference to no column")] {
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
        let in_event = ControlEvent::DefaultFilled { table: TableId(0), set: cells([value.clone()]) }.into();
        for entry in [transaction(vec![insert(TableId(0), [value])]), in_event] {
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
    // Control events have a lower limit, because each of their bytes could unpack to a whole value.
    let event = ControlEvent::DefaultFilled { table: TableId(0), set: cells(bytes(17)) };
    assert!(refusal(event.into()).contains("too large"));
}
