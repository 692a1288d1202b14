//! A fetched LOB, whose content is checked against the length that the server gave.

use redoferry_common::{DataType, Error, LOB_PIECE_BYTES, Result, Value};

use crate::codes::invalid_text;

pub struct Lob {
    /// The length in bytes, or for text in UTF-16 units.
    length: u64,
    /// Returns more content, or nothing at the end. Text is UTF-8, and ends at a whole character.
    read: Box<dyn FnMut() -> Result<Vec<u8>>>,
}

impl Lob {
    pub(crate) fn new(length: u64, read: impl FnMut() -> Result<Vec<u8>> + 'static) -> Self {
        Self { length, read: Box::new(read) }
    }
}

/// The length of some content in the units that Oracle counts a LOB of this kind in.
pub(crate) fn units(kind: DataType, content: &[u8]) -> u64 {
    let of_utf8_byte = |byte: &u8| match byte {
        0x80..0xC0 => 0,
        0xF0.. => 2,
        _ => 1,
    };
    if kind.is_binary() { content.len() as u64 } else { content.iter().map(of_utf8_byte).sum() }
}

pub(crate) fn wrong_length(expected: u64, found: u64) -> Error {
    Error::transient(format!("a LOB of length {expected} was read with length {found}"))
        .fix("it is tried again by itself, since it may have changed meanwhile; if this lasts, try the other `driver`")
}

/// Reads a LOB in pieces that end at whole characters.
pub struct LobPieces {
    kind: DataType,
    lob: Lob,
    units_read: u64,
}

impl LobPieces {
    pub fn new(kind: DataType, lob: Lob) -> Self {
        Self { kind, lob, units_read: 0 }
    }

    /// About [`LOB_PIECE_BYTES`] more, or `None` at the end.
    pub fn next_piece(&mut self) -> Result<Option<Value>> {
        self.take(LOB_PIECE_BYTES)
    }

    pub(crate) fn whole(mut self) -> Result<Value> {
        Ok(self.take(usize::MAX)?.unwrap_or(self.kind.empty_value()))
    }

    fn take(&mut self, at_least_bytes: usize) -> Result<Option<Value>> {
        let mut content = Vec::new();
        while content.len() < at_least_bytes && self.units_read < self.lob.length {
            let more = (self.lob.read)()?;
            self.units_read += units(self.kind, &more);
            if more.is_empty() || self.units_read > self.lob.length {
                return Err(wrong_length(self.lob.length, self.units_read));
            }
            content.extend_from_slice(&more);
        }
        match (content.is_empty(), self.kind.is_binary()) {
            (true, _) => Ok(None),
            (false, true) => Ok(Some(Value::Bytes(content.into()))),
            (false, false) => {
                String::from_utf8(content).map(|text| Some(Value::text(text))).map_err(|_| invalid_text())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(kind: DataType, length: u64, pieces: &'static [&'static str]) -> Result<Value, String> {
        let mut pieces = pieces.iter();
        let lob = Lob::new(length, move || Ok(pieces.next().map_or(Vec::new(), |piece| piece.as_bytes().to_vec())));
        LobPieces::new(kind, lob).whole().map_err(|error| error.message().to_owned())
    }

    #[test]
    fn content_must_have_the_length_that_the_server_gave() {
        assert_eq!(read(DataType::Clob, 5, &["a😀", "é船"]), Ok(Value::text("a😀é船")));
        assert_eq!(read(DataType::Clob, 0, &[]), Ok(Value::text("")));
        assert_eq!(read(DataType::Blob, 2, &["abab"]).unwrap_err(), "a LOB of length 2 was read with length 4");
        assert_eq!(read(DataType::NClob, 3, &["😀"]).unwrap_err(), "a LOB of length 3 was read with length 2");
    }
}
