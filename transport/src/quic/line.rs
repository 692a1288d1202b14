//! What `nodes.toml` says of the line that QUIC takes to a peer.

use std::time::Duration;

use redoferry_common::config::LinkKind;

use crate::setup::Setup;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Line {
    pub(super) bits_per_second: Option<u64>,
    pub(super) round_trip: Duration,
}

impl Line {
    /// `None` if the pair has links, and `quic` is not among them.
    pub(super) fn to(setup: &Setup, peer: &str) -> Option<Self> {
        let mut links = setup.config.links_to(peer).peekable();
        let bits_per_second = match links.peek() {
            Some(_) => links.find(|link| link.kind == LinkKind::Quic)?.rate_bits_per_second,
            None => None,
        };
        Some(Self { bits_per_second, round_trip: setup.round_trip_to(peer) })
    }

    /// Who calls is known only after the handshake, so until then a caller is taken to be on the worst of the lines.
    pub(super) fn worst(setup: &Setup) -> Self {
        let lines: Vec<_> = setup.config.peers().into_iter().filter_map(|peer| Self::to(setup, peer)).collect();
        Self {
            bits_per_second: lines.iter().filter_map(|line| line.bits_per_second).min(),
            round_trip: lines.iter().map(|line| line.round_trip).max().unwrap_or(Duration::from_secs(1)),
        }
    }
}
