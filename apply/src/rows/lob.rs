//! Applies patches to a row's LOB, with the effect that they had at the source.
//!
//! The LOB stays in memory while patches to it keep coming, so that it is written once.

use std::ops::Range;
use std::rc::Rc;

use redoferry_common::{Cell, Change, Error, Op, Result, Value};

use crate::apply_error::{ApplyError, ApplyResult};
use crate::target::{RowError, Support, Table, Target, lob_is_null, lob_type_mismatch, malformed};

/// Keeps a damaged offset from exhausting memory.
const LOB_BYTES_MAX: usize = i32::MAX as usize;

struct OpenLob {
    table: Rc<Table>,
    key: Vec<Cell>,
    column: u16,
    lob: Lob,
}

#[derive(Default)]
pub(super) struct LobPatcher {
    open: Option<OpenLob>,
}

impl LobPatcher {
    pub(super) fn is_continued_by(&self, change: &Change) -> bool {
        self.open.as_ref().is_some_and(|open| {
            let column = change.set.first().filter(|_| change.op.is_lob_patch()).map(|cell| cell.column);
            (open.table.id, Some(open.column), &open.key) == (change.table, column, &change.key)
        })
    }

    pub(super) fn patch(&mut self, target: &mut dyn Target, table: &Rc<Table>, patch: &Change) -> Result<(), RowError> {
        let [piece] = &patch.set[..] else { return Err(malformed("a LOB patch doesn't name one column").into()) };
        let open = match &mut self.open {
            Some(open) => open,
            None if patch.op == Op::LobAppend && target.append_lob(table, &patch.key, piece)? == Support::Taken => {
                return Ok(());
            }
            None => {
                let lob = Lob::new(target.read_lob(table, &patch.key, piece.column)?)?;
                self.open.insert(OpenLob { table: table.clone(), key: patch.key.clone(), column: piece.column, lob })
            }
        };
        Ok(open.lob.patch(patch.op, &piece.value)?)
    }

    pub(super) fn flush(&mut self, target: &mut dyn Target) -> ApplyResult {
        let Some(OpenLob { table, key, column, lob }) = self.open.take() else { return Ok(()) };
        let update = Change { table: table.id, op: Op::Update, key, set: vec![Cell::new(column, lob.into_value()?)] };
        target.apply(&table, &update).map_err(|error| ApplyError::in_row(&table, &update, error))
    }
}

struct Lob {
    /// UTF-8, if it is text.
    content: Vec<u8>,
    is_text: bool,
    /// In the units of offsets: code points, or bytes.
    length: usize,
}

impl Lob {
    fn new(value: Value) -> Result<Self> {
        match value {
            Value::Text(text) => {
                Ok(Self { length: text.chars().count(), content: text.into_string().into_bytes(), is_text: true })
            }
            Value::Bytes(bytes) => Ok(Self { length: bytes.len(), content: bytes.into_vec(), is_text: false }),
            Value::Null => Err(lob_is_null()),
            _ => Err(lob_type_mismatch()),
        }
    }

    fn into_value(self) -> Result<Value> {
        match self.is_text {
            true => String::from_utf8(self.content).map(Value::text).map_err(|_| lob_type_mismatch()),
            false => Ok(Value::Bytes(self.content.into())),
        }
    }

    fn patch(&mut self, op: Op, piece: &Value) -> Result<()> {
        let units = |count: u64| usize::try_from(count).unwrap_or(usize::MAX);
        match op {
            Op::LobAppend => self.write(self.length, piece),
            Op::LobWrite { offset } => self.write(units(offset), piece),
            Op::LobTrim { length } => {
                let length = units(length).min(self.length);
                self.content.truncate(self.byte_at(length));
                self.length = length;
                Ok(())
            }
            Op::LobErase { offset, length } => {
                let [start, end] = [offset, offset.saturating_add(length)].map(|at| units(at).min(self.length));
                self.content.splice(self.bytes_of(start..end), std::iter::repeat_n(self.filler(), end - start));
                Ok(())
            }
            Op::Insert | Op::Update | Op::Delete => Err(malformed("a row change was taken for a LOB patch")),
        }
    }

    fn write(&mut self, offset: usize, piece: &Value) -> Result<()> {
        let (bytes, length) = match piece {
            Value::Text(text) if self.is_text => (text.as_bytes(), text.chars().count()),
            Value::Bytes(bytes) if !self.is_text => (&bytes[..], bytes.len()),
            _ => return Err(lob_type_mismatch()),
        };
        let gap = offset.saturating_sub(self.length);
        let growth = gap.saturating_add(bytes.len());
        if self.content.len().saturating_add(growth) > LOB_BYTES_MAX || self.content.try_reserve(growth).is_err() {
            return Err(Error::failed("this LOB has to be put together in memory, and is too large for that")
                .fix("add its column to `exclude_columns` in this node's policy, and copy it by other means"));
        }
        self.content.resize(self.content.len() + gap, self.filler());
        self.length += gap;
        let replaced = self.bytes_of(offset..self.length.min(offset + length));
        self.content.splice(replaced, bytes.iter().copied());
        self.length = self.length.max(offset + length);
        Ok(())
    }

    fn filler(&self) -> u8 {
        if self.is_text { b' ' } else { 0 }
    }

    fn bytes_of(&self, units: Range<usize>) -> Range<usize> {
        self.byte_at(units.start)..self.byte_at(units.end)
    }

    fn byte_at(&self, unit: usize) -> usize {
        if unit == self.length {
            return self.content.len();
        }
        if self.length == self.content.len() {
            return unit;
        }
        let mut starts = self.content.iter().enumerate().filter(|(_, byte)| **byte & 0xC0 != 0x80);
        starts.nth(unit).map_or(self.content.len(), |(at, _)| at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patches_agree_with_a_plain_list_of_characters() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut lob, mut model) = (Lob::new(Value::text("")).unwrap(), Vec::new());
            for _ in 0..20 {
                let (offset, length) = (random.usize(..12), random.usize(1..6));
                let piece: Vec<_> = (0..length).map(|_| ['a', 'é', '船', '😀'][random.usize(..4)]).collect();
                let op = match random.u8(..4) {
                    0 => {
                        model.extend(&piece);
                        Op::LobAppend
                    }
                    1 => {
                        model.resize(model.len().max(offset + length), ' ');
                        model[offset..offset + length].copy_from_slice(&piece);
                        Op::LobWrite { offset: offset as u64 }
                    }
                    2 => {
                        model.truncate(offset);
                        Op::LobTrim { length: offset as u64 }
                    }
                    _ => {
                        model.iter_mut().skip(offset).take(length).for_each(|character| *character = ' ');
                        Op::LobErase { offset: offset as u64, length: length as u64 }
                    }
                };
                lob.patch(op, &Value::text(String::from_iter(piece))).unwrap();
            }
            assert_eq!(lob.into_value().unwrap(), Value::text(String::from_iter(model)), "seed {seed}");
        }
    }

    #[test]
    fn wild_offsets_are_refused_or_harmless() {
        let mut lob = Lob::new(Value::text("é")).unwrap();
        assert!(lob.patch(Op::LobWrite { offset: u64::MAX }, &Value::text("a")).is_err());
        lob.patch(Op::LobErase { offset: u64::MAX, length: u64::MAX }, &Value::Null).unwrap();
        assert_eq!(lob.into_value().unwrap(), Value::text("é"));
    }
}
