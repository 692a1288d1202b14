//! Generators of values and entries for property tests.

use proptest::array::uniform;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::*;

/// Every run tries the same cases, so a failure needs no file to reproduce it.
pub(crate) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn of_type(kind: DataType) -> BoxedStrategy<Value> {
    let integer =
        prop_oneof![any::<i64>(), -5..5_i64, (0..1000_i64).prop_map(|it| it * 100), Just(i64::MIN), Just(i64::MAX)];
    let timestamp = (-4712..9999_i64, 1..=12_i64, 0..1000_u32)
        .prop_map(|(year, month, micros)| Timestamp::new([year, month, 2, 3, 4, 5], micros * 1000).unwrap());
    match kind {
        DataType::Number => prop_oneof![
            3 => (integer, select(&[0, 0, 2, 6, 30][..])).prop_map(|(digits, scale)| Value::scaled(digits, scale)),
            1 => (any::<i128>(), -9..9).prop_map(move |(digits, power)| Value::parse(kind, &format!("{digits}e{power}")).unwrap()),
        ]
        .boxed(),
        DataType::BinaryDouble => any::<f64>().prop_map(Value::float).boxed(),
        DataType::Raw => vec(any::<u8>(), 0..5).prop_map(|bytes| Value::Bytes(bytes.into())).boxed(),
        DataType::Timestamp => timestamp.prop_map(Value::Timestamp).boxed(),
        DataType::TimestampZoned => {
            (timestamp, -720..840_i64).prop_map(|(at, minutes)| Value::Zoned(Zoned::at_offset(at, minutes).into())).boxed()
        }
        DataType::YearToMonth => (-99..99_i64).prop_map(Value::Months).boxed(),
        DataType::DayToSecond => integer.prop_map(|it| Value::Span { seconds: it % (86_400 * 1_000_000_000), nanos: 0 }).boxed(),
        _ => (0..3_usize).prop_map(|times| Value::text("补给 o'clock".repeat(times))).boxed(),
    }
}

/// Picks a data type, and draws from what `build` makes of that type's values.
fn for_any_type<S: Strategy + 'static>(build: impl Fn(DataType, BoxedStrategy<Value>) -> S) -> BoxedStrategy<S::Value> {
    use DataType::*;
    let kinds =
        [Number, Number, Number, BinaryDouble, Varchar, Raw, Timestamp, TimestampZoned, YearToMonth, DayToSecond];
    prop::strategy::Union::new(kinds.map(|kind| build(kind, of_type(kind)))).boxed()
}

fn or_null(value: BoxedStrategy<Value>) -> BoxedStrategy<Value> {
    prop_oneof![1 => Just(Value::Null), 10 => value].boxed()
}

pub(crate) fn typed_value() -> BoxedStrategy<(DataType, Value)> {
    for_any_type(|kind, value| (Just(kind), value))
}

pub(crate) fn values_of_one_column<const N: usize>() -> BoxedStrategy<[Value; N]> {
    for_any_type(|_, value| uniform(or_null(value)))
}

fn value() -> BoxedStrategy<Value> {
    or_null(for_any_type(|_, value| value))
}

pub(crate) fn transaction(changes: Vec<Change>) -> Entry {
    Entry::Transaction(Transaction { commit: Commit::default(), continues: false, changes, doubts: Vec::new() })
}

pub(crate) fn cells(values: impl IntoIterator<Item = Value>) -> Vec<Cell> {
    values.into_iter().zip(0..).map(|(value, column)| Cell::new(column, value)).collect()
}

pub(crate) fn insert(table: TableId, values: impl IntoIterator<Item = Value>) -> Change {
    Change { table, op: Op::Insert, key: Vec::new(), set: cells(values) }
}

fn entry() -> impl Strategy<Value = Entry> {
    let erase = any::<u64>().prop_map(|offset| Op::LobErase { offset, length: 7 });
    let op = prop_oneof![4 => select(&[Op::Insert, Op::Update, Op::Update, Op::Delete][..]), 1 => erase];
    let set = vec((0..3_u16, value()).prop_map(|(column, value)| Cell::new(column, value)), 0..4);
    let change = (0..2_u32, op, 0..4_i64, set).prop_map(|(table, op, id, set)| Change {
        table: TableId(table),
        op,
        key: cells([Value::integer(id)]),
        set,
    });
    let commit =
        (0..3_u16, any::<(u16, u32, u64, i64)>()).prop_map(|(segment, (slot, sequence, position, ticks))| Commit {
            xid: Xid { segment, slot, sequence },
            position: LogPosition(position),
            time: Timestamp { ticks, nanos: 0 },
        });
    (0..8, commit, any::<bool>(), vec(change, 0..6), value()).prop_map(|(kind, commit, continues, changes, after)| {
        let (purpose, range) = (ChunkPurpose::Load { id: 1 }, KeyRange::new(Some(Key(vec![after])), None));
        let (table, as_of) = (TableId(1), commit.position);
        match kind {
            7 => ControlEvent::RolledBack(commit).into(),
            6 => Entry::Chunk(Chunk { table, purpose, as_of, range, audience: None, continues, changes }.into()),
            _ => {
                let doubt =
                    crate::TableDoubt {
                        tables: vec![table, TableId(70_000)], cause: "é".to_owned(), stops: continues
                    };
                Entry::Transaction(Transaction {
                    commit,
                    continues,
                    changes,
                    doubts: vec![doubt; (kind as usize).saturating_sub(3)],
                })
            }
        }
    })
}

/// Transactions that repeat one value across tables and sides, with a few exceptions, at times of one precision.
fn related_entries() -> impl Strategy<Value = Vec<Entry>> {
    let shared = prop_oneof![19 => any::<i64>().prop_map(Value::integer), 1 => value()];
    let exceptions = vec(prop::option::weighted(0.025, value()), 4);
    let each = (shared, exceptions, -9_300_000_000..9_300_000_000_i64, 0..1_000_000_000_u32);
    (0..=9_u32, vec(each, 12)).prop_map(|(digits, all)| {
        let entry = |(shared, exceptions, ticks, nanos): (Value, Vec<Option<Value>>, i64, u32)| {
            let at = Value::Timestamp(Timestamp { ticks, nanos: nanos - nanos % 10_u32.pow(digits) });
            let change = |(table, exception): (u32, Option<Value>)| {
                let repeated = exception.unwrap_or(shared.clone());
                let inserted = insert(TableId(table), [repeated.clone(), at.clone()]);
                if table % 2 == 0 { inserted } else { Change { op: Op::Update, key: cells([repeated]), ..inserted } }
            };
            transaction((0..).zip(exceptions).map(change).collect())
        };
        all.into_iter().map(entry).collect()
    })
}

pub(crate) fn entries() -> impl Strategy<Value = Vec<Entry>> {
    prop_oneof![1 => vec(entry(), 1), 1 => related_entries(), 2 => vec(entry(), 1..60)]
}
