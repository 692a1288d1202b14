//! Seeded values of any stored type, for checking that the migration writes what today's types read.

use ciborium::Value;
use redoferry_common::codec::frame;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Fails unless `New` reads all kinds of values of `Old`, once they are converted, and writes back all that it read.
///
/// Zero bytes are a value of any such type. Changing one byte at a time, while that stays so, reaches the variants.
pub fn check_migrated<Old: DeserializeOwned, Converted: Serialize, New: DeserializeOwned + Serialize>(
    convert: fn(Old) -> Converted,
) {
    let (mut rng, config) = (fastrand::Rng::with_seed(1), bincode::config::standard().with_limit::<1_000_000>());
    for _ in 0..30 {
        let (mut bytes, mut length) = (vec![0; 1000], 1);
        for _ in 0..150 {
            let at = rng.usize(..length);
            let before = std::mem::replace(&mut bytes[at], if rng.bool() { 1 } else { rng.u8(..8) });
            let Ok((old, read)) = bincode::serde::decode_from_slice::<Old, _>(&bytes, config) else {
                bytes[at] = before;
                continue;
            };
            length = read;
            let stored = frame::encode_tagged(&convert(old));
            let new: New = frame::decode_tagged(&stored).unwrap_or_else(|error| panic!("{error}"));
            let [before, after] =
                [stored, frame::encode_tagged(&new)].map(|it| content(&frame::decode_tagged(&it).unwrap()));
            assert!(after >= before, "a field was passed over");
        }
    }
}

/// Counts the values that are not empty, since a type may leave the others out.
fn content(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(content).sum(),
        Value::Map(fields) => fields.iter().map(|(_, field)| content(field)).sum(),
        Value::Null | Value::Bool(false) => 0,
        Value::Integer(number) => usize::from(*number != 0.into()),
        Value::Bytes(bytes) => usize::from(bytes.iter().any(|byte| *byte != 0)),
        _ => 1,
    }
}
