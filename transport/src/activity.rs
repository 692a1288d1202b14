//! What a step of work tells the loop that drives it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The step found work, so the next step should follow at once.
    Busy,
    Idle,
}

impl Activity {
    pub(crate) fn busy_if(has_work: bool) -> Self {
        if has_work { Self::Busy } else { Self::Idle }
    }
}
