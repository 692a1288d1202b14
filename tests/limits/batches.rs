//! What apply finds in its inbox.

use redoferry_common::codec::{self, frame};
use redoferry_common::*;
use redoferry_common::{LogPosition, TableId};

use super::capped::{POLICY, await_refusal, capped_pair, varints};
use crate::support::{APPLY, Pair};

const PLAIN: u64 = 3;
const COMPRESSED: u64 = 5;

fn offer(on_error: &str, payload: Vec<u8>) -> Pair {
    let mut pair = capped_pair("");
    pair.ship.write("policies/p.toml", &format!("on_error = '{on_error}'\n{POLICY}"));
    let batch = Batch::from_payload(StreamPosition { identity: 1, run: 0, entry: 0 }, 1, payload).unwrap();
    let stream = StreamName { origin: "hq".into(), policy: "p".into() };
    pair.ship.inbox().store(&stream, &[batch], u64::MAX).unwrap();
    pair.ship.start(APPLY);
    pair
}

#[track_caller]
fn assert_held(on_error: &str, payload: Vec<u8>, cause: &str) {
    await_refusal(&mut offer(on_error, payload).ship, cause);
}

fn payload(entries: u64, changes: u64, section: u64, body: &[u8]) -> Vec<u8> {
    frame::encode(1, &[(1, &varints(&[entries, 0, changes, 2])), (section, body)])
}

/// 16 GiB of zeros in half a megabyte, as RFC 8878 has it.
fn zstd_bomb(stated_bytes: Option<u64>) -> Vec<u8> {
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, if stated_bytes.is_some() { 0xc0 } else { 0 }, 0x38];
    frame.extend(stated_bytes.into_iter().flat_map(u64::to_le_bytes));
    [frame, [2, 0, 0x10, 0].repeat((1 << 17) - 1), vec![3, 0, 0x10, 0]].concat()
}

#[test]
fn a_body_is_not_unpacked_past_the_limit_whatever_size_it_states() {
    for stated_bytes in [Some(16 << 30), Some(1 << 20), None] {
        assert_held("hold", payload(1, 0, COMPRESSED, &zstd_bomb(stated_bytes)), "damaged batch");
    }
}

#[test]
fn a_few_bytes_cannot_claim_gigabytes_of_entries_changes_or_nulls() {
    const ALL_ZERO: [u64; 2] = [4, 0];
    let inserts = |count: u64, columns: usize| {
        let headers = [0, 2 * count, 0, 0, 0, 0, 0];
        let layouts = [vec![1, 0, 0, 0, columns as u64], vec![1; columns]].concat();
        payload(1, count, PLAIN, &varints(&[&headers[..], &layouts, &ALL_ZERO, &vec![0; columns]].concat()))
    };
    assert_eq!(codec::decode(&inserts(2, 3)).unwrap()[0].changes()[1].set.len(), 3);
    // Transport doesn't even store this one.
    assert!(codec::summarise(&payload(60_000_000, 0, PLAIN, &varints(&ALL_ZERO.repeat(7)))).is_err());
    for payload in [inserts(60_000_000, 1), inserts(500_000, 4096)] {
        assert_held("hold", payload, "it would be too large when decoded");
    }
}

#[test]
fn a_note_cannot_unpack_to_gigabytes() {
    // `ControlEvent::DefaultFilled` for table 1, with 16 million NULLs.
    let note = [&[1, 1][..], &packing::pack(&(16_u64 << 20)), &vec![0; 32 << 20]].concat();
    let body = [varints(&[6, 0, note.len() as u64]), note, vec![0]].concat();
    assert_held("hold", payload(1, 0, PLAIN, &body), "it would be too large when decoded");
}

/// Each update finds no row, and doesn't tell the whole of one.
fn missed_updates(transactions: impl Iterator<Item = Vec<i64>>) -> Vec<u8> {
    let column = |(name, id): (&str, u16)| Column {
        id,
        name: name.into(),
        column_type: ColumnType::parse("NUMBER"),
        nullable: true,
    };
    let columns = ["ID", "A", "B"].into_iter().zip(0..).map(column).collect();
    let schema = ControlEvent::Schema {
        table: TableId(1),
        schema: TableSchema { name: TableName::new("APP", "T"), columns, key: vec![0] },
    };
    let cell = |column, number| vec![Cell::new(column, Value::integer(number))];
    let update = |id| Change { table: TableId(1), op: Op::Update, key: cell(0, id), set: cell(1, 7) };
    let transaction = |ids: Vec<i64>| {
        let (commit, changes) =
            (Commit { position: LogPosition(9), ..Commit::default() }, ids.into_iter().map(update).collect());
        Entry::Transaction(Transaction { commit, continues: false, changes, doubts: Vec::new() })
    };
    codec::encode(&Vec::from_iter([schema.into()].into_iter().chain(transactions.map(transaction)))).unwrap()
}

#[test]
fn only_so_many_missing_rows_are_asked_for() {
    let payload = missed_updates([(0..=10_000).collect()].into_iter());
    offer("overwrite", payload).ship.await_status(1, &["in doubt: the target lacks more than 10000 of its rows"]);
}

#[test]
fn only_so_many_transactions_are_parked() {
    assert_held("park", missed_updates((0..=10_000).map(|_| vec![1])), "limited to 10000 transactions");
}
