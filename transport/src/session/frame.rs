//! The frames of a session: a tag, a length and a body. `docs/internals/link-protocols.md` has the layout.
//!
//! A reader must understand a frame with an odd tag, and passes over one with an even tag that it doesn't know.

use redoferry_common::packing::{pack, unpack};
use redoferry_common::{Error, Order, Receipt, Result, StreamName, StreamPosition, printable};
use serde::{Deserialize, Serialize};

use super::resume::Held;

const VERSION: u8 = 1;
/// Keeps a corrupt length field from exhausting memory.
pub const BODY_BYTES_MAX: usize = 1 << 20;
const COMPLAINT_CHARACTERS_MAX: usize = 600;

const HELLO: u64 = 1;
const OBSTACLE: u64 = 2;
const PLACE: u64 = 3;
const HELD: u64 = 4;
const SLICE: u64 = 5;
const LAST_SLICE: u64 = 7;
const RECEIPT: u64 = 9;
const PROGRESS: u64 = 11;
const ORDER: u64 = 13;
const REFUSAL: u64 = 15;
const ANNOUNCEMENT: u64 = 17;

/// Stands for a stream in one direction of one session: its index in the receiver's [`Hello::takes`].
pub type Handle = u64;

#[derive(Debug, PartialEq)]
pub enum Frame<'a> {
    Hello(Hello),
    FromSender(Handle, FromSender<'a>),
    FromReceiver(Handle, FromReceiver),
    /// An optional frame of a newer version.
    Unknown,
}

/// The streams that the writer's own routes pass between the two nodes.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Hello {
    pub sends: Vec<StreamName>,
    pub takes: Vec<StreamName>,
}

#[derive(Debug, PartialEq)]
pub enum FromSender<'a> {
    /// Where the next batch belongs, when it doesn't simply follow the last one in the same run.
    Place {
        after: StreamPosition,
        run: u64,
    },
    /// Precedes a batch that is worth resuming. Its slices leave out the payload's first `skipped_bytes`.
    Announcement {
        entries: u64,
        skipped_bytes: u64,
    },
    Slice {
        bytes: &'a [u8],
        is_last: bool,
    },
    Order(Order),
    /// Why nothing can be sent, or that it can again.
    Obstacle(Option<Complaint>),
}

/// `settled` counts the batches that the receiver has let go of since its last such frame, stored or not.
#[derive(Debug, PartialEq)]
pub enum FromReceiver {
    Receipt {
        settled: u64,
        receipt: Box<Receipt>,
    },
    Progress {
        settled: u64,
        progress: Progress,
    },
    /// Why batches are not wanted, or that they are again.
    Refusal(Option<Complaint>),
    Held(Held),
}

/// The usual receipt: the last one with three numbers gone up.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    stored: u64,
    applied: u64,
    applied_scn: u64,
}

impl Progress {
    pub fn between(old: &Receipt, new: &Receipt) -> Option<Self> {
        let progress = Self {
            stored: new.stored.entry.checked_sub(old.stored.entry)?,
            applied: new.report.applied.entry.checked_sub(old.report.applied.entry)?,
            applied_scn: new.report.applied_through.0.checked_sub(old.report.applied_through.0)?,
        };
        (progress.added_to(old)? == *new).then_some(progress)
    }

    pub fn added_to(self, old: &Receipt) -> Option<Receipt> {
        let mut new = old.clone();
        new.stored.entry = old.stored.entry.checked_add(self.stored)?;
        new.report.applied.entry = old.report.applied.entry.checked_add(self.applied)?;
        new.report.applied_through.0 = old.report.applied_through.0.checked_add(self.applied_scn)?;
        Some(new)
    }
}

/// An error on its way to the other end, so that both show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Complaint {
    message: String,
    fix: String,
}

impl Complaint {
    pub fn of(error: &Error) -> Self {
        Self { message: shortened(error.message()), fix: shortened(error.next_step().unwrap_or("see its log")) }
    }

    pub fn to_error(&self, node: &str) -> Error {
        Error::failed(shortened(&self.message)).fix(format!("at {node}: {}", shortened(&self.fix)))
    }
}

/// Makes text from another node fit to store and show.
pub fn shortened(text: &str) -> String {
    printable(&text.chars().take(COMPLAINT_CHARACTERS_MAX).collect::<String>())
}

pub fn violation(what: &str) -> Error {
    Error::failed(format!("the link protocol was broken: {what}"))
        .fix("run the same version of Redoferry at both ends; if they already do, report this as a bug")
}

fn from_the_future(what: String) -> Error {
    Error::failed(format!("{what} of the link protocol is unknown")).fix("upgrade the older Redoferry of the two")
}

impl<'a> Frame<'a> {
    pub fn write(&self, out: &mut Vec<u8>) {
        let mut put = |tag, head: &[u8], rest: &[u8]| {
            write_varint(out, tag);
            write_varint(out, (head.len() + rest.len()) as u64);
            out.extend_from_slice(head);
            out.extend_from_slice(rest);
        };
        let varint = |number: &u64| {
            let mut bytes = Vec::new();
            write_varint(&mut bytes, *number);
            bytes
        };
        match self {
            Self::Hello(hello) => put(HELLO, &[VERSION], &pack(hello)),
            Self::FromSender(handle, frame) => match frame {
                FromSender::Place { after, run } => put(PLACE, &varint(handle), &pack(&(after, run))),
                FromSender::Slice { bytes, is_last: false } => put(SLICE, &varint(handle), bytes),
                FromSender::Slice { bytes, is_last: true } => put(LAST_SLICE, &varint(handle), bytes),
                FromSender::Announcement { entries, skipped_bytes } => {
                    put(ANNOUNCEMENT, &varint(handle), &pack(&(entries, skipped_bytes)));
                }
                FromSender::Order(order) => put(ORDER, &varint(handle), &pack(order)),
                FromSender::Obstacle(complaint) => put(OBSTACLE, &varint(handle), &pack(complaint)),
            },
            Self::FromReceiver(handle, frame) => match frame {
                FromReceiver::Receipt { settled, receipt } => put(RECEIPT, &varint(handle), &pack(&(settled, receipt))),
                FromReceiver::Progress { settled, progress } => {
                    put(PROGRESS, &varint(handle), &pack(&(settled, progress)));
                }
                FromReceiver::Held(held) => put(HELD, &varint(handle), &pack(held)),
                FromReceiver::Refusal(complaint) => put(REFUSAL, &varint(handle), &pack(complaint)),
            },
            Self::Unknown => {}
        }
    }

    /// Takes one frame off the front of `input`, or leaves `input` alone if the frame is not all there yet.
    pub fn read(input: &mut &'a [u8]) -> Result<Option<Self>> {
        let mut rest = *input;
        let Some(tag) = read_varint(&mut rest)? else { return Ok(None) };
        let Some(length) = read_varint(&mut rest)? else { return Ok(None) };
        if length > BODY_BYTES_MAX as u64 {
            return Err(violation("a frame is too long"));
        }
        let Some(body) = rest.split_off(..length as usize) else { return Ok(None) };
        *input = rest;
        Self::parse(tag, body).map(Some)
    }

    fn parse(tag: u64, mut body: &'a [u8]) -> Result<Self> {
        let mut handle = || read_varint(&mut body)?.ok_or_else(|| violation("a frame names no stream"));
        Ok(match tag {
            HELLO => match body {
                [VERSION, hello @ ..] => Self::Hello(fields(hello)?),
                _ => return Err(from_the_future(format!("version {}", body.first().unwrap_or(&0)))),
            },
            PLACE => Self::FromSender(handle()?, fields(body).map(|(after, run)| FromSender::Place { after, run })?),
            SLICE | LAST_SLICE => {
                Self::FromSender(handle()?, FromSender::Slice { bytes: body, is_last: tag == LAST_SLICE })
            }
            ANNOUNCEMENT => Self::FromSender(
                handle()?,
                fields(body).map(|(entries, skipped_bytes)| FromSender::Announcement { entries, skipped_bytes })?,
            ),
            HELD => Self::FromReceiver(handle()?, FromReceiver::Held(fields(body)?)),
            ORDER => Self::FromSender(handle()?, FromSender::Order(fields(body)?)),
            OBSTACLE => Self::FromSender(handle()?, FromSender::Obstacle(fields(body)?)),
            RECEIPT => Self::FromReceiver(
                handle()?,
                fields(body).map(|(settled, receipt)| FromReceiver::Receipt { settled, receipt })?,
            ),
            PROGRESS => Self::FromReceiver(
                handle()?,
                fields(body).map(|(settled, progress)| FromReceiver::Progress { settled, progress })?,
            ),
            REFUSAL => Self::FromReceiver(handle()?, FromReceiver::Refusal(fields(body)?)),
            _ if tag.is_multiple_of(2) => Self::Unknown,
            _ => return Err(from_the_future(format!("frame {tag}"))),
        })
    }
}

/// The length of the frame at the front of `bytes` if all of it is there, and its handle if a sender wrote it.
///
/// Bytes that are no frame count as one, so that a session gets to refuse them.
pub fn first_frame(bytes: &[u8]) -> Option<(usize, Option<Handle>)> {
    let mut rest = bytes;
    let handle = match Frame::read(&mut rest) {
        Ok(None) => return None,
        Ok(Some(Frame::FromSender(handle, _))) => Some(handle),
        Ok(Some(_)) => None,
        Err(_) => return Some((bytes.len(), None)),
    };
    Some((bytes.len() - rest.len(), handle))
}

fn fields<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    unpack(body).map_err(|error| violation(error.message()))
}

fn write_varint(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

fn read_varint(input: &mut &[u8]) -> Result<Option<u64>> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let Some(byte) = input.split_off_first() else { return Ok(None) };
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Ok(Some(number));
        }
    }
    Err(violation("a number is too long"))
}
