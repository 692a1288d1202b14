//! Sealed bundles, for links that hold no session. `docs/internals/bundles.md` is the manual.
//!
//! `seal` is the format and `exchange` packs and unpacks it against the queues. A kind of link only decides when a
//! bundle leaves and with which entries, on a thread that `threads` gives it.

mod exchange;
mod haul;
mod leftover;
pub mod seal;
#[cfg(test)]
pub(crate) mod tests;
mod threads;

use std::time::Duration;

use redoferry_common::{Batch, Order, Receipt, ReceiptVersion, Result, StreamName, StreamPosition};
use serde::{Deserialize, Serialize};

pub use exchange::{Exchange, Outgoing, Taken};
pub use haul::{Span, gaps};
pub(crate) use leftover::{Leftover, Room};
pub use threads::{Board, Worker};
pub(crate) use threads::{StopOnDrop, Troubles, run};

/// One end of one link.
pub(crate) trait Carrier {
    /// Does a short piece of work, adds what is wrong to `troubles`, and says how long to rest.
    fn turn(&mut self, exchange: &Exchange, troubles: &mut Troubles) -> Result<Duration>;
}

/// What a bundle says.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Content {
    pub stamp: Stamp,
    /// Whether the recipient is to answer with its receipts, even if they are as before.
    pub wants_answer: bool,
    /// The newest bundle that wanted an answer and has been read.
    pub seen: Stamp,
    /// The serial of the oldest bundle that was left in its place until the inbox has room.
    pub oldest_waiting: Option<u64>,
    pub offers: Vec<Offer>,
    pub answers: Vec<Answer>,
}

/// Orders the bundles that one end of one link has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Drawn at random whenever the count starts anew.
    pub author: u64,
    pub serial: u64,
}

impl Stamp {
    /// Moves on to `other`, unless that is known to be no newer, and says whether it did.
    pub fn advance_to(&mut self, other: Self) -> bool {
        let is_news = other.author != self.author || other.serial > self.serial;
        if is_news {
            *self = other;
        }
        is_news
    }
}

/// The sender's word on a stream that goes to the recipient.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offer {
    pub name: StreamName,
    /// The last entry that there is to have.
    pub head: u64,
    /// Entries up to here can't be sent again.
    pub purged: u64,
    /// The receipt that the sender holds.
    pub heard: Option<ReceiptVersion>,
    /// The oldest unconfirmed ones, so that none can be passed over when a bundle is lost.
    pub orders: Vec<Order>,
    pub batches: Vec<Parcel>,
}

/// The sender's word on a stream that comes from the recipient.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub name: StreamName,
    pub receipt: Receipt,
    /// Repeats the last [`Offer::heard`], to prove that this receipt is the later one.
    pub follows: Option<ReceiptVersion>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Parcel {
    after: StreamPosition,
    run: u64,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

impl From<Batch> for Parcel {
    fn from(batch: Batch) -> Self {
        Self { after: batch.after, run: batch.run, payload: batch.payload().to_vec() }
    }
}
