//! Today's types read every field of an upgraded record. An optional field under another name would be lost unseen.

use redoferry_common::codec::frame;
use redoferry_common::{DigestResult, Failure, Key, KeyRange, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::findings::FindingsRecord;
use super::watermarks::LoadInto;
use super::{Detached, ParkedTransaction, SnapshotWatermarks, records};
use crate::target::RecordKind;

/// `fields` are in version 1's order, and today's type must still have that order.
fn check<T: Serialize + DeserializeOwned>(kind: RecordKind, fields: impl Serialize) {
    check_upgraded::<T>(kind, &fields, &fields);
}

/// `upgraded` has the default of each field that was added.
fn check_upgraded<T: Serialize + DeserializeOwned>(kind: RecordKind, fields: impl Serialize, upgraded: impl Serialize) {
    let record = records::decode::<T>(kind, 0, &frame::encode_record(&fields)).unwrap();
    assert_eq!(frame::encode_record(&record), frame::encode_record(&upgraded), "{kind:?}");
}

#[test]
fn no_field_of_version_1_is_lost() {
    let key = Key(vec![Value::text("k")]);
    let (load, chunks) = ((1_u64, Some(&key)), vec![(KeyRange::default(), 3_u64)]);
    let rest = (Some(2_u64), chunks, [4_u64, 5, 6], vec![(&key, 7_u32)]);
    let upgraded = (Some((load, LoadInto::Empty)), &rest);
    check_upgraded::<SnapshotWatermarks>(RecordKind::Watermarks, (Some(load), &rest), upgraded);
    let skip = Some(("dba@ship", 2_i64));
    check::<ParkedTransaction>(RecordKind::Skipped, (Failure::default(), 1_u64, skip, vec![3_u64], vec![4_u32]));
    check::<FindingsRecord>(RecordKind::Findings, vec![DigestResult { entry: 1, differing: vec![2], obstacle: None }]);
    check::<Detached>(RecordKind::Detached, "dba@hq");
}
