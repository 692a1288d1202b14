//! The marks by which `redoferry wait` learns that everything which committed before it is in the outbox.

use std::collections::BTreeMap;

use redoferry_common::{LogPosition, Result};
use redoferry_queue::{Outbox, PassCommit};

use crate::requests::{Answer, reply};
use crate::source::ReadProgress;

/// By request, the position that each mark waits for. That is known once a read has begun after the request.
#[derive(Default)]
pub(super) struct Marks(pub BTreeMap<u64, Option<LogPosition>>);

impl Marks {
    pub(super) fn note_read(&mut self, read: &ReadProgress) {
        // An export doesn't know where its log ends, so reading all that it has must do.
        let target = read.log_end.or(read.is_current.then_some(LogPosition::ZERO));
        self.0.values_mut().for_each(|mark| *mark = mark.or(target));
    }

    pub(super) fn answer_reached(&mut self, published: LogPosition, outbox: &Outbox) -> Result<()> {
        let is_reached = |target: &Option<LogPosition>| target.is_some_and(|target| target <= published);
        if !self.0.values().any(is_reached) {
            return Ok(());
        }
        let heads = outbox.streams()?.into_iter().map(|stream| (stream.policy, stream.head.entry)).collect();
        let (answer, mut pass) = (Answer::Marked { scn: published, heads }, PassCommit::default());
        self.0.iter().filter(|(_, target)| is_reached(target)).for_each(|(id, _)| reply(&mut pass, *id, &answer));
        outbox.commit_pass(&pass)?;
        self.0.retain(|_, target| !is_reached(target));
        Ok(())
    }
}
