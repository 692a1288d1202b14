//! The `folder` link: bundles as files, on a disk that may be absent, full, read-only or pulled at any moment.

mod ledger;
mod medium;
mod reader;
mod shelf;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;
use std::time::Duration;

use redoferry_common::{Result, unix_seconds};

use crate::Traffic;
use crate::bundle::{Carrier, Exchange, Troubles};
pub(crate) use ledger::Ledger;
use medium::{Listed, Medium};
use reader::Reader;
pub(crate) use shelf::Shelf;
pub(crate) use writer::{Visit, Writer};

const LOOK_EVERY: Duration = Duration::from_millis(250);

pub(crate) struct Terms {
    pub(crate) path: PathBuf,
    pub(crate) capacity_bytes: Option<u64>,
    pub(crate) resend_after: Duration,
    pub(crate) is_for_loads: bool,
}

pub(crate) struct Folder {
    medium: Medium,
    ledger: Ledger,
    reader: Reader,
    writer: Writer,
}

impl Folder {
    pub(crate) fn open(terms: Terms, exchange: &Exchange, traffic: Traffic) -> Result<Self> {
        Ok(Self {
            ledger: Ledger::load(exchange, terms.path.as_path())?,
            medium: Medium::new(terms.path.clone(), traffic),
            reader: Reader::default(),
            writer: Writer::new(terms.capacity_bytes, terms.resend_after, terms.is_for_loads),
        })
    }

    /// Says whether there is more to do at once. `now` is in Unix seconds.
    fn work(&mut self, exchange: &Exchange, now: i64, troubles: &mut Troubles) -> Result<bool> {
        let Self { medium, ledger, reader, writer } = self;
        let Some(files) = medium.list()? else {
            reader.forget_files();
            return writer.await_medium(exchange, ledger, troubles).map(|()| false);
        };
        let shelf = &Listed { medium, files: &files };
        // An answer says that whatever it doesn't confirm is lost, so everything is read before anything is written.
        if let Some(file) = reader.next_due(exchange, &files, now)? {
            if let Some((content, taken)) = reader.read(exchange, medium, file, now)? {
                ledger.note_arrival(exchange, &content, shelf)?;
                writer.note_arrival(&taken);
            }
            return Ok(!reader.is_undecided());
        }
        writer.write(&Visit { exchange, shelf, oldest_waiting: reader.oldest_waiting(), now }, ledger, troubles)
    }
}

impl Carrier for Folder {
    fn turn(&mut self, exchange: &Exchange, troubles: &mut Troubles) -> Result<Duration> {
        let now = unix_seconds();
        let has_more = self.work(exchange, now, troubles);
        self.reader.report(now, troubles);
        Ok(if has_more? { Duration::ZERO } else { LOOK_EVERY })
    }
}
