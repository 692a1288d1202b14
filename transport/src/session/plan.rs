//! Which streams this node routes to and from one peer.

use redoferry_common::StreamName;
use redoferry_common::config::Mode;

/// The streams that this node routes to and from one peer. The plan is fixed for a whole session.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoutePlan {
    pub node: String,
    pub peer: String,
    pub sends: Vec<OutboundStream>,
    pub receives: Vec<StreamName>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutboundStream {
    pub name: StreamName,
    pub rank: u8,
    pub mode: Mode,
    /// Whether sessions leave the batches of loads to a folder link.
    pub skips_loads: bool,
}
