//! XML documents and 32K strings, which are gathered whole.

use redoferry_common::{Cell, Result, Value};

use super::{Context, HELD_BYTES_MAX, Target};
use crate::journal::{Action, Link, OpenTransaction};
use crate::sql::{Literal, Parsed, lob};
use crate::tables::bytes_of;
use redoferry_capture::source::Store;

impl OpenTransaction {
    pub(in crate::journal) fn add_xml_piece(
        &mut self,
        row: Context,
        text: &str,
        store: &mut Store,
    ) -> Result<Parsed<()>> {
        let Some(target) = self.lobs.target.clone().filter(|target| target.table == row.table) else {
            return Ok(Err("a piece of XML came without the start of its document".to_owned()));
        };
        match lob::parse_xml_piece(text) {
            Ok(Literal::Null) => self.add_to_document(row, target, Some(Vec::new()), store)?,
            Ok(Literal::Text(text)) => self.add_to_document(row, target, Some(text.as_bytes().to_vec()), store)?,
            Ok(Literal::Hex(text)) => self.add_to_document(row, target, bytes_of(&text), store)?,
            Ok(_) => self.add_to_document(row, target, None, store)?,
            Err(cause) => return Ok(Err(cause)),
        }
        Ok(Ok(()))
    }

    pub(in crate::journal) fn add_string_piece(
        &mut self,
        row: Context,
        text: &str,
        store: &mut Store,
    ) -> Result<Parsed<()>> {
        let Some(piece) = lob::parse_string_piece(text) else { return self.add_lob_calls(row, text, store) };
        let Some(target) = self.lobs.target.clone().filter(|target| target.table == row.table) else {
            return Ok(Err("a piece of a 32K string came without its statement".to_owned()));
        };
        let is_binary = target.column.and_then(|id| row.decoder.kind_of(id)).is_some_and(|it| it.kind.is_binary());
        let bytes = match piece {
            Literal::Text(text) if !is_binary => Some(text.as_bytes().to_vec()),
            Literal::Hex(text) if is_binary => bytes_of(&text),
            _ => None,
        };
        self.add_to_document(row, target, bytes, store).map(Ok)
    }

    /// `None` stands for a piece that couldn't be read.
    pub(super) fn add_to_document(
        &mut self,
        row: Context,
        target: Target,
        piece: Option<Vec<u8>>,
        store: &mut Store,
    ) -> Result<()> {
        let Some((column, kind)) = target.column.and_then(|id| Some((id, row.decoder.kind_of(id)?.kind))) else {
            return Ok(());
        };
        let (statement, link) = self.link_call(row, &target.before, column, &Action::Document { kind });
        statement.has_document = true;
        let (op, rowid) = (statement.op, statement.rowid);
        let value = piece.map_or(Value::Null, |bytes| Value::Bytes(bytes.into()));
        if link != Link::Continues {
            let (action, cell) = (Action::Document { kind }, Cell::new(column, value));
            self.needs_rowids |= target.before.len() < row.decoder.compared.len();
            self.push(Context { rowid, ..row }.call_record(op, link, action, target.before, cell));
            return Ok(());
        }
        if !row.decoder.carries(column) {
            return Ok(());
        }
        if self.top.is_empty() {
            self.recall(store)?;
        }
        let document = self.top.iter_mut().rev().find(|record| record.action == Action::Document { kind });
        if let Some(held) = document.and_then(|record| record.set.first_mut()) {
            if held.value.heap_bytes() > HELD_BYTES_MAX || !held.value.append(&value) {
                held.value = Value::Null;
            }
            self.top_bytes += value.heap_bytes();
        }
        Ok(())
    }
}
