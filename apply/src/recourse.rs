//! What the origin can do for this destination, and so which commands a failure may advise.

use redoferry_common::config::Config;
use redoferry_common::{ErrorKind, Failure, StreamName, route_command};

use crate::apply_error::ApplyError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Recourse {
    /// The origin reads receipts, so it can be asked for a resync.
    TwoWay,
    OneWay,
    /// `redoferry replay` has no origin to give a command to.
    Replay,
}

impl Recourse {
    pub(crate) fn of_route(config: &Config, stream: &StreamName) -> Self {
        let is_one_way = config.route(stream, &config.node).is_some_and(|route| config.is_one_way(route));
        if is_one_way { Self::OneWay } else { Self::TwoWay }
    }

    /// Adds the least drastic command that gets the stream past a failure which holds it.
    pub(crate) fn advise(self, failure: &mut Failure, error: &ApplyError, policy: &str, node: &str) {
        let [skip, mend] =
            [&format!("errors skip {}", failure.entry), "mend"].map(|it| route_command(it, policy, node));
        let may_skip = failure.commit.is_some() && (error.is_data_error || error.cause.kind() == ErrorKind::Doubted);
        let command = match self {
            Self::TwoWay if may_skip => format!("run `{skip}`, which goes on without it and resyncs its tables"),
            Self::OneWay if may_skip => format!("run `{skip}` here, which goes on without it"),
            _ if error.cause.kind() != ErrorKind::NeedsResync => return,
            Self::Replay => "replay into a new file".to_owned(),
            Self::TwoWay | Self::OneWay => format!("run `{mend}` at the origin"),
        };
        failure.fix = error.cause.next_step().map_or(command.clone(), |first| format!("{first}; or {command}"));
    }
}
