//! LOB writes that come before their row.

use redoferry_common::{Cell, DataType, TableId, Value};
use serde::{Deserialize, Serialize};

use super::{Context, HELD_BYTES_MAX};
use crate::journal::OpenTransaction;
use crate::sql::Literal;
use crate::sql::lob::Call;
use crate::tables::Decoded;

/// A BasicFile's writes, which come before their row and with no locator.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Early {
    pub table: TableId,
    /// NULL if they had gaps.
    value: Value,
    written: u64,
    trimmed_to: Option<u64>,
}

impl OpenTransaction {
    pub(super) fn attach_early_writes(&mut self, row: Context, new: &mut Decoded) {
        let Some(early) = self.lobs.early.take_if(|early| early.table == row.table) else { return };
        let value =
            if early.trimmed_to.is_none_or(|length| length == early.written) { early.value } else { Value::Null };
        let lob_count = row.decoder.carried().filter(|column| column.column_type.kind.is_lob()).count();
        let is_empty_like = |cell: &&mut Cell| {
            cell.value.content().is_some_and(<[u8]>::is_empty)
                && std::mem::discriminant(&cell.value) == std::mem::discriminant(&value)
        };
        match &mut new.cells.iter_mut().filter(is_empty_like).collect::<Vec<_>>()[..] {
            [only] if row.decoder.carries_every_lob() => only.value = value,
            _ if lob_count == 0 => {}
            _ => new
                .missing
                .extend(row.decoder.carried().filter(|it| it.column_type.kind.is_lob()).map(|column| column.id)),
        }
    }

    pub(super) fn add_early_write(&mut self, row: Context, call: Call) {
        let blank = Early { table: row.table, value: Value::Null, written: 0, trimmed_to: None };
        let (amount, offset, data) = match (call, &mut self.lobs.early) {
            (Call::Write { amount, offset, data }, _) => (amount, offset, data),
            // A trim to nothing, or to the final length, may lead the writes.
            (Call::Trim { length: 0 }, None) => return,
            (Call::Trim { length }, early) => return early.get_or_insert(blank).trimmed_to = Some(length),
            (Call::Erase { .. }, early) => return *early = Some(Early { written: u64::MAX >> 1, ..blank }),
        };
        let has_text_lob =
            row.decoder.carried().any(|it| matches!(it.column_type.kind, DataType::Clob | DataType::NClob));
        let has_blob = row.decoder.carried().any(|it| it.column_type.kind == DataType::Blob);
        let kind = if matches!(data, Literal::Hex(_)) && (has_blob || !has_text_lob) {
            DataType::Blob
        } else {
            DataType::Clob
        };
        let Early { table, value, written, .. } = self.lobs.early.get_or_insert(blank);
        if *written == 0 && offset == 1 {
            *value = kind.empty_value();
        }
        let piece = row.decoder.lob_data(kind, data, amount);
        let piece =
            piece.filter(|_| *table == row.table && offset == *written + 1 && value.heap_bytes() < HELD_BYTES_MAX);
        match piece {
            Some(piece) if value.append(&piece) => *written += piece.lob_length(),
            _ => *value = Value::Null,
        }
    }
}
