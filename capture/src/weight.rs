//! How much memory a change, and a part of a transaction or chunk, may take.

use redoferry_common::codec::{BATCH_WEIGHT_MAX, BATCH_WEIGHT_USUAL};
use redoferry_common::{Change, Error, Result};

/// A larger transaction or chunk travels in parts, so that neither end holds it whole.
pub(crate) const PART_WEIGHT: usize = 512 << 10;
const CHANGE_WEIGHT_MAX: usize = BATCH_WEIGHT_MAX - BATCH_WEIGHT_USUAL - 2 * PART_WEIGHT;

/// Returns the change's weight, or refuses a change that no batch could hold.
pub(crate) fn check_weight(change: &Change) -> Result<usize> {
    let weight = change.weight();
    if weight > CHANGE_WEIGHT_MAX {
        let limit = CHANGE_WEIGHT_MAX >> 20;
        let message = format!("a row of {weight} bytes, without its LOBs, is past the limit of {limit} MiB");
        return Err(Error::failed(message).fix("leave its largest columns out with `exclude_columns`"));
    }
    Ok(weight)
}
