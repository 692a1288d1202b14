//! The messages of `pgoutput`, in version 1 of its protocol, which sends each transaction whole after its commit.

use std::rc::Rc;

use bytes::Bytes;
use foldhash::HashMap;
use redoferry_capture::source::RowOp;
use redoferry_common::Result;

use crate::errors::malformed;
use crate::target::APPLY_MARK;
use crate::wire::Fields;

/// A table or partition, as it was when the changes that follow were made.
pub(super) struct Relation {
    pub id: u32,
    pub columns: Vec<RelationColumn>,
}

pub(super) struct RelationColumn {
    pub name: String,
    pub declared: (u32, i32),
    /// Whether the log has its old values.
    pub is_identity: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Begin {
    /// Where its commit record starts.
    pub lsn: u64,
    pub microseconds_since_2000: i64,
    pub xid: u32,
}

pub(super) enum Message {
    Begin(Begin),
    /// `tuples` are the old row, if the log has any of it, and the new one.
    Row {
        relation: Rc<Relation>,
        op: RowOp,
        tuples: Bytes,
    },
    Truncate(Vec<u32>),
    /// The transaction is one of apply's.
    Applied,
    Commit {
        end_lsn: u64,
    },
}

impl Message {
    pub(super) fn weight(&self) -> usize {
        size_of::<Self>() + if let Self::Row { tuples, .. } = self { tuples.len() } else { 0 }
    }
}

/// Each change is joined to its relation as it arrives, so that transactions can be put in another order.
#[derive(Default)]
pub(super) struct Parser(HashMap<u32, Rc<Relation>>);

impl Parser {
    /// `None` for a message that only serves later ones, or that is of no use.
    pub(super) fn parse(&mut self, body: Bytes) -> Result<Option<Message>> {
        let mut fields = Fields(&body);
        let op = match fields.u8()? {
            b'I' => RowOp::Insert,
            b'U' => RowOp::Update,
            b'D' => RowOp::Delete,
            tag => return self.parse_other(tag, fields),
        };
        let relation = self.0.get(&fields.u32()?).ok_or_else(malformed)?.clone();
        let tuples = body.slice(body.len() - fields.0.len()..);
        Ok(Some(Message::Row { relation, op, tuples }))
    }

    fn parse_other(&mut self, tag: u8, mut fields: Fields) -> Result<Option<Message>> {
        Ok(match tag {
            b'B' => {
                let (lsn, microseconds_since_2000) = (fields.u64()?, fields.u64()?.cast_signed());
                Some(Message::Begin(Begin { lsn, microseconds_since_2000, xid: fields.u32()? }))
            }
            b'C' => {
                let _flags_and_start = fields.bytes(9)?;
                Some(Message::Commit { end_lsn: fields.u64()? })
            }
            b'T' => {
                let (count, _options) = (fields.u32()?, fields.u8()?);
                Some(Message::Truncate((0..count).map(|_| fields.u32()).collect::<Result<_>>()?))
            }
            b'M' => {
                let (is_in_transaction, _lsn, prefix) = (fields.u8()? == 1, fields.u64()?, fields.name()?);
                let is_mark = prefix == APPLY_MARK.0 && fields.sized()? == Some(APPLY_MARK.1.as_bytes());
                (is_in_transaction && is_mark).then_some(Message::Applied)
            }
            b'R' => {
                let (id, _schema, _name, _identity) = (fields.u32()?, fields.name()?, fields.name()?, fields.u8()?);
                let columns = (0..fields.u16()?).map(|_| {
                    let (is_identity, name) = (fields.u8()? & 1 == 1, fields.name()?);
                    Ok(RelationColumn { name, declared: (fields.u32()?, fields.u32()?.cast_signed()), is_identity })
                });
                self.0.insert(id, Rc::new(Relation { id, columns: columns.collect::<Result<_>>()? }));
                None
            }
            // A type's name, and the origin of a transaction that another tool has applied.
            b'Y' | b'O' => None,
            _ => return Err(malformed()),
        })
    }
}
