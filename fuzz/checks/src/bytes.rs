//! Helpers for building inputs.

/// Sets a frame's last four bytes to the checksum of the others, so that a mutated frame gets past its first check.
pub(crate) fn fix_checksum(framed: &mut [u8]) {
    if let Some((content, checksum)) = framed.split_last_chunk_mut() {
        *checksum = crc32fast::hash(content).to_le_bytes();
    }
}

/// Returns bytes that do not compress. They are the same every time, because the seed files depend on them.
pub(crate) fn noise(bytes: usize) -> Vec<u8> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), next).take(bytes).map(|state| (state >> 56) as u8).collect()
}
