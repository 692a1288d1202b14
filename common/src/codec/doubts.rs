//! The doubts of a batch's transactions. They have a section of their own, which release 0.1.0 can pass over.

use super::bytes::damaged;
use super::{DOUBTS_SECTION, HEADER_BYTES_MAX, STOPPING_DOUBTS_SECTION};
use crate::{Entry, Result, TableDoubt, packing};

/// The section's tag and content, if any entry has a doubt.
pub(super) fn encode(entries: &[Entry]) -> Option<(u64, Vec<u8>)> {
    let numbered = (0_u64..).zip(entries).flat_map(|(index, entry)| entry.doubts().iter().map(move |it| (index, it)));
    let doubts = Vec::from_iter(numbered);
    // A node that can't read doubts must not go on where the policy says to stop.
    let tag = if doubts.iter().any(|(_, doubt)| doubt.stops) { STOPPING_DOUBTS_SECTION } else { DOUBTS_SECTION };
    (!doubts.is_empty()).then(|| (tag, packing::pack(&doubts)))
}

/// Gives each doubt of the section to its transaction.
pub(super) fn decode(section: &[u8], entries: &mut [Entry]) -> Result<()> {
    if section.len() > HEADER_BYTES_MAX {
        return Err(damaged("its doubts are too large"));
    }
    for (index, doubt) in packing::unpack::<Vec<(usize, TableDoubt)>>(section)? {
        match entries.get_mut(index) {
            Some(Entry::Transaction(transaction)) => transaction.doubts.push(doubt),
            _ => return Err(damaged("a doubt belongs to no transaction")),
        }
    }
    Ok(())
}
