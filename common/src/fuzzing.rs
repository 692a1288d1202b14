//! The fuzz target for batches, and what other crates' targets share. `fuzz/README.md` is the manual.
//!
//! A target panics if a property fails, and says whether its input was accepted.

pub use crate::codec::fuzzing::{batch, batch_seeds};
use crate::{DataType, Value, packing};

/// Makes the last four bytes the envelope's checksum of the others.
pub fn mend_checksum(sealed: &mut [u8]) {
    if let Some((content, checksum)) = sealed.split_last_chunk_mut() {
        *checksum = crc32fast::hash(content).to_le_bytes();
    }
}

/// A value must outlast the journal, and the text that a SQLite target keeps.
pub fn check_value(kind: DataType, value: &Value) {
    assert_eq!(packing::unpack::<Value>(&packing::pack(value)).unwrap(), *value);
    if !value.is_null() {
        assert_eq!(Value::parse(kind, &value.to_string()).as_ref(), Some(value), "{kind:?}");
    }
}
