//! Cuts a bundle into messages that a server accepts, and joins them again.

use redoferry_common::codec::frame;
use redoferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::bundle::seal::BUNDLE_BYTES_MAX;

const FRAGMENT_BYTES_MAX: usize = 128 << 10;
const FRAGMENT_BYTES_MIN: usize = 2048;
/// An upper bound on the framing around a fragment.
const OVERHEAD_BYTES: usize = 64;

#[derive(Serialize, Deserialize)]
struct Fragment {
    bundle: u64,
    offset: u64,
    is_last: bool,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

pub(super) fn split(bundle: &[u8], id: u64, max_payload: usize) -> Result<impl Iterator<Item = Vec<u8>>> {
    let size = max_payload.saturating_sub(OVERHEAD_BYTES).min(FRAGMENT_BYTES_MAX);
    if size < FRAGMENT_BYTES_MIN {
        return Err(Error::failed(format!("the server takes only {max_payload} bytes in a message"))
            .fix("raise its `max_payload` to 4 KB or more"));
    }
    Ok(bundle.chunks(size).enumerate().map(move |(index, bytes)| {
        let (offset, is_last) = ((index * size) as u64, (index + 1) * size >= bundle.len());
        frame::encode_record(&Fragment { bundle: id, offset, is_last, bytes: bytes.to_vec() })
    }))
}

/// Joins fragments. It holds at most one bundle, because a subject has one sender, whose fragments arrive in order.
#[derive(Default)]
pub(super) struct Reassembler {
    id: u64,
    bytes: Vec<u8>,
}

pub(super) struct Reassembled {
    /// Whether this fragment starts a bundle, so that any earlier fragments will never be completed.
    pub(super) is_fresh_start: bool,
    pub(super) bundle: Option<Vec<u8>>,
}

impl Reassembler {
    /// Adds a fragment. An error drops the unfinished bundle.
    pub(super) fn add(&mut self, message: &[u8]) -> Result<Reassembled> {
        let mut bytes = std::mem::take(&mut self.bytes);
        let fragment: Fragment = frame::decode_record(message)?;
        if fragment.offset == 0 {
            (self.id, bytes) = (fragment.bundle, Vec::new());
        }
        if (fragment.bundle, fragment.offset) != (self.id, bytes.len() as u64) {
            return Err(Error::failed("a fragment of it is missing"));
        }
        if bytes.len() + fragment.bytes.len() > BUNDLE_BYTES_MAX
            || !fragment.is_last && fragment.bytes.len() < FRAGMENT_BYTES_MIN
        {
            return Err(Error::failed("it is too large, or its fragments are too small"));
        }
        bytes.extend(fragment.bytes);
        self.bytes = bytes;
        Ok(Reassembled {
            is_fresh_start: fragment.offset == 0,
            bundle: fragment.is_last.then(|| std::mem::take(&mut self.bytes)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use redoferry_common::ErrorKind;

    #[test]
    fn pieces_fit_the_server_and_join_after_an_unfinished_bundle() {
        for length in [1, 4031, 4032, 4033, 8064, 50_000] {
            let (bundle, mut reassembler): (Vec<_>, _) =
                ((0..length).map(|it| it as u8).collect(), Reassembler::default());
            reassembler.add(&split(&[0; 9000], 1, 4096).unwrap().next().unwrap()).unwrap();
            let fragments: Vec<_> = split(&bundle, u64::MAX, 4096).unwrap().collect();
            assert!(fragments.iter().all(|fragment| fragment.len() <= 4096));
            let joined: Vec<_> =
                fragments.iter().filter_map(|fragment| reassembler.add(fragment).unwrap().bundle).collect();
            assert_eq!(joined, [bundle]);
        }
    }

    #[test]
    fn a_piece_of_version_1_is_read_and_a_newer_one_refused() {
        let add = |version| Reassembler::default().add(&frame::encode(version, &[(1, b"\x07\x00\x01\x02hi")]));
        assert_eq!(add(1).unwrap().bundle.unwrap(), b"hi");
        assert!(add(2).is_err_and(|error| error.kind() == ErrorKind::NewerFormat));
    }

    #[test]
    fn gaps_noise_and_endless_bundles_are_refused() {
        let mut reassembler = Reassembler::default();
        assert!(reassembler.add(b"noise").is_err());
        assert!(reassembler.add(&split(&[0; 9000], 1, 4096).unwrap().nth(1).unwrap()).is_err());
        let tiny = Fragment { bundle: 1, offset: 0, is_last: false, bytes: vec![0] };
        assert!(reassembler.add(&frame::encode_record(&tiny)).is_err());
        let mut full = Reassembler { id: 1, bytes: vec![0; BUNDLE_BYTES_MAX] };
        let one_too_many = Fragment { offset: BUNDLE_BYTES_MAX as u64, is_last: true, ..tiny };
        assert!(full.add(&frame::encode_record(&one_too_many)).is_err());
    }
}
