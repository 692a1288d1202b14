//! Writing and checked reading of bytes and varints.

use crate::{Error, Result};

/// Below this, a zstd block's own tables cost more than they save.
const BLOCK_BYTES_MIN: usize = 256;

pub(super) fn damaged(what: &str) -> Error {
    Error::failed(format!("damaged batch: {what}"))
}

#[derive(Default)]
pub struct Writer {
    bytes: Vec<u8>,
    block_ends: Vec<usize>,
}

impl Writer {
    pub fn byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    pub(super) fn varint(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.byte(number as u8 | 0x80);
            number >>= 7;
        }
        self.byte(number as u8);
    }

    pub(super) fn count(&mut self, count: usize) {
        self.varint(count as u64);
    }

    pub fn sized(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.raw(bytes);
    }

    /// Marks a place where the kind of data changes, so that compression may start a new block there.
    pub(super) fn end_block(&mut self) {
        if self.bytes.len() - self.block_ends.last().unwrap_or(&0) >= BLOCK_BYTES_MIN {
            self.block_ends.push(self.bytes.len());
        }
    }

    pub(super) fn blocks(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.block_ends.iter().copied());
        let ends = self.block_ends.iter().copied().chain([self.bytes.len()]);
        starts.zip(ends).map(|(start, end)| &self.bytes[start..end])
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.bytes
    }
}

pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn raw(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| damaged("it ends too early"))
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.raw(1)?[0])
    }

    pub(super) fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(damaged("a number is too long"))
    }

    /// A varint that must fit a smaller type.
    pub(super) fn small<T: TryFrom<u64>>(&mut self) -> Result<T> {
        self.varint()?.try_into().map_err(|_| damaged("a number is out of range"))
    }

    pub fn sized(&mut self) -> Result<&'a [u8]> {
        let length = self.small()?;
        self.raw(length)
    }
}
