//! The frame around every stored or sent format: a version, tagged sections, and a CRC-32.
//!
//! A reader must understand a section with an odd tag, and may pass over one with an even tag. That is how a format
//! grows between nodes that upgrade months apart and can't negotiate.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bytes::{Reader, Writer};
use crate::{Context, Error, Result, packing};

pub fn encode(version: u8, sections: &[(u64, &[u8])]) -> Vec<u8> {
    let mut out = Writer::default();
    out.byte(version);
    for (tag, content) in sections {
        out.varint(*tag);
        out.sized(content);
    }
    let checksum = crc32fast::hash(out.bytes());
    out.raw(&checksum.to_le_bytes());
    out.into_bytes()
}

/// Returns the sections with the `known` tags, in that order.
pub fn decode<const N: usize>(framed: &[u8], version: u8, known: [u64; N]) -> Result<[Option<&[u8]>; N]> {
    let intact = framed.split_last_chunk().filter(|(content, sum)| crc32fast::hash(content).to_le_bytes() == **sum);
    let (content, _) = intact.ok_or_else(|| Error::failed("damaged or cut short: its checksum doesn't match"))?;
    let mut reader = Reader::new(content);
    let found = reader.byte()?;
    if found != version {
        return Err(Error::newer(format!("format version {found}")));
    }
    let mut sections = [None; N];
    while !reader.is_empty() {
        let (tag, content) = (reader.varint()?, reader.sized()?);
        match known.iter().position(|known| *known == tag) {
            Some(index) => sections[index] = Some(content),
            None if tag % 2 == 1 => return Err(Error::newer(format!("section {tag}"))),
            None => {}
        }
    }
    Ok(sections)
}

const RECORD_VERSION: u8 = 1;
const RECORD_SECTION: u64 = 1;

/// Frames one value of a wire type, whose layout is fixed by `docs/internals/formats.md`.
pub fn encode_record<T: Serialize + ?Sized>(record: &T) -> Vec<u8> {
    encode(RECORD_VERSION, &[(RECORD_SECTION, &packing::pack(record))])
}

pub fn decode_record<T: DeserializeOwned>(framed: &[u8]) -> Result<T> {
    let [record] = decode(framed, RECORD_VERSION, [RECORD_SECTION])?;
    packing::unpack(record.unwrap_or_default())
}

const TAGGED_VERSION: u8 = 2;

/// Frames a piece of stored state as CBOR. Its fields are found by name, so a later release can add and reorder them.
pub fn encode_tagged<T: Serialize + ?Sized>(state: &T) -> Vec<u8> {
    let mut cbor = Vec::with_capacity(512);
    ciborium::into_writer(state, &mut cbor).expect("writing our own types to memory cannot fail");
    encode(TAGGED_VERSION, &[(RECORD_SECTION, &cbor)])
}

pub fn decode_tagged<T: DeserializeOwned>(framed: &[u8]) -> Result<T> {
    let [cbor] = decode(framed, TAGGED_VERSION, [RECORD_SECTION])?;
    let cbor = cbor.unwrap_or_default();
    // Some types read a text only if it fits the buffer, and the default buffer has 4 KiB.
    ciborium::de::from_reader_with_buffer(cbor, &mut vec![0; cbor.len()]).context(|| "damaged record")
}

/// For `#[serde(with)]`: stores a field of a wire type as its wire bytes. Rows are far smaller and quicker that way.
pub mod as_wire_bytes {
    use serde::de::{DeserializeOwned, Error};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::packing;

    pub fn serialize<S: Serializer>(field: &impl Serialize, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(&packing::pack(field))
    }

    pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
        packing::unpack(&serde_bytes::ByteBuf::deserialize(input)?).map_err(|error| D::Error::custom(error.message()))
    }
}
