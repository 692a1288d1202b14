//! The compact binary encoding of wire types, with fields in order and without names. Only this module uses bincode.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::de::read::{Reader, SliceReader};
use bincode::de::{BorrowDecode, Decoder, DecoderImpl};
use bincode::serde::BorrowCompat;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

/// Keeps a corrupt length field from exhausting memory.
const PACKED_BYTES_MAX: usize = 256 << 20;

const FORMAT: Configuration<LittleEndian, Varint, Limit<PACKED_BYTES_MAX>> = bincode::config::standard().with_limit();

pub fn pack<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, FORMAT).expect("our own types have known lengths, and memory takes any write")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let task = || "damaged record";
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), FORMAT, ());
    // Bincode allocates a string before it reads the string's bytes, so a short record gets a lower limit.
    let unneeded = PACKED_BYTES_MAX.saturating_sub((bytes.len() + 1).saturating_mul(size_of::<u128>()));
    decoder.claim_bytes_read(unneeded).context(task)?;
    let BorrowCompat(value) = BorrowCompat::borrow_decode(&mut decoder).context(task)?;
    if decoder.reader().peek_read(1).is_some() {
        return Err(Error::failed("damaged record: it has extra bytes at its end"));
    }
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_stay_the_same_whatever_library_writes_them() {
        let value = (300_u64, -2_i64, "é".to_owned(), Some(true), vec![1_u16, 2]);
        let bytes = [251, 44, 1, 3, 2, 0xc3, 0xa9, 1, 1, 2, 1, 2];
        assert_eq!(pack(&value), bytes);
        assert_eq!(unpack::<(u64, i64, String, Option<bool>, Vec<u16>)>(&bytes).unwrap(), value);
    }

    #[test]
    fn a_huge_length_is_refused() {
        assert!(unpack::<String>(&[253, 255, 255, 255, 255, 255, 0, 0, 0]).is_err());
    }

    #[test]
    fn a_length_far_beyond_the_record_is_refused_before_memory_is_taken_for_it() {
        assert!(unpack::<String>(&pack(&(200_u64 << 20))).unwrap_err().message().contains("LimitExceeded"));
        assert_eq!(unpack::<Vec<u64>>(&pack(&vec![0_u64; 1000])).unwrap(), [0; 1000]);
    }
}
