//! Sealed bundles, for links that hold no session. `docs/bundles.md` is the manual.
//!
//! `seal` is the format and `exchange` packs and unpacks it against the queues. A kind of link only decides when a
//! bundle leaves and with which entries, on a thread that `threads` gives it.

mod exchange;
#[cfg(feature = "harness")]
pub(crate) mod fuzzing;
mod haul;
mod leftover;
pub(crate) mod seal;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod threads;

use std::time::Duration;

use redoferry_common::{Batch, Order, Receipt, ReceiptVersion, Result, StreamName, StreamPosition};
use serde::{Deserialize, Serialize};

pub(crate) use exchange::{Exchange, Outgoing, Taken};
pub(crate) use haul::{Span, gaps};
pub(crate) use leftover::{Leftover, Room};
pub(crate) use threads::{Board, StopOnDrop, Troubles, run};

/// One end of one link.
pub(crate) trait Carrier {
    /// Does a short piece of work, adds what is wrong to `troubles`, and says how long to rest.
    fn turn(&mut self, exchange: &Exchange, troubles: &mut Troubles) -> Result<Duration>;
}

/// What a bundle says.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Content {
    pub(crate) stamp: Stamp,
    /// Whether the recipient is to answer with its receipts, even if they are as before.
    pub(crate) wants_answer: bool,
    /// The newest bundle that wanted an answer and has been read.
    pub(crate) seen: Stamp,
    /// The serial of the oldest bundle that was left in its place until the inbox has room.
    pub(crate) oldest_waiting: Option<u64>,
    pub(crate) offers: Vec<Offer>,
    pub(crate) answers: Vec<Answer>,
}

/// Orders the bundles that one end of one link has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    /// Drawn at random whenever the count starts anew.
    pub(crate) author: u64,
    pub(crate) serial: u64,
}

impl Stamp {
    /// Moves on to `other`, unless that is known to be no newer, and says whether it did.
    pub(crate) fn advance_to(&mut self, other: Self) -> bool {
        let is_news = other.author != self.author || other.serial > self.serial;
        if is_news {
            *self = other;
        }
        is_news
    }
}

/// The sender's word on a stream that goes to the recipient.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Offer {
    pub(crate) name: StreamName,
    /// The last entry that there is to have.
    pub(crate) head: u64,
    /// Entries up to here can't be sent again.
    pub(crate) purged: u64,
    /// The receipt that the sender holds.
    pub(crate) heard: Option<ReceiptVersion>,
    /// The oldest unconfirmed ones, so that none can be passed over when a bundle is lost.
    pub(crate) orders: Vec<Order>,
    pub(crate) batches: Vec<Parcel>,
}

/// The sender's word on a stream that comes from the recipient.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub(crate) name: StreamName,
    pub(crate) receipt: Receipt,
    /// Repeats the last [`Offer::heard`], to prove that this receipt is the later one.
    pub(crate) follows: Option<ReceiptVersion>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Parcel {
    after: StreamPosition,
    run: u64,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
}

impl From<Batch> for Parcel {
    fn from(batch: Batch) -> Self {
        Self { after: batch.after, run: batch.run, payload: batch.payload().to_vec() }
    }
}
