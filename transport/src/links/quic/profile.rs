//! The rate and round trip that `nodes.toml` gives for the QUIC link to a peer.

use std::time::Duration;

use redoferry_common::config::LinkKind;

use crate::Setup;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LinkProfile {
    pub(super) bits_per_second: Option<u64>,
    pub(super) round_trip: Duration,
}

impl LinkProfile {
    /// `None` if the pair has links, and `quic` is not among them.
    pub(super) fn to(setup: &Setup, peer: &str) -> Option<Self> {
        let mut links = setup.config.links_to(peer).peekable();
        let bits_per_second = match links.peek() {
            Some(_) => links.find(|link| link.kind == LinkKind::Quic)?.rate_bits_per_second,
            None => None,
        };
        Some(Self { bits_per_second, round_trip: setup.round_trip_to(peer) })
    }

    /// Returns the slowest profile of all peers. It applies to an incoming handshake, whose peer is not yet known.
    pub(super) fn worst(setup: &Setup) -> Self {
        let profiles: Vec<_> = setup.config.peers().into_iter().filter_map(|peer| Self::to(setup, peer)).collect();
        Self {
            bits_per_second: profiles.iter().filter_map(|profile| profile.bits_per_second).min(),
            round_trip: profiles.iter().map(|profile| profile.round_trip).max().unwrap_or(Duration::from_secs(1)),
        }
    }
}
