//! What an operator may ask of capture through the outbox, and what capture leaves there in return.

use redoferry_common::{LogPosition, Result, TableId, TableSchema};
use redoferry_queue::{Outbox, PassCommit};
use serde::{Deserialize, Serialize};

/// Answers to older requests are forgotten.
const ANSWERS_MAX: u64 = 256;

/// Left for capture with [`Outbox::add_request`].
///
/// `tables` are the texts of table patterns. With no `policy`, `tables` or `to`, all of them are meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Reload {
        policy: Option<String>,
        tables: Vec<String>,
        to: Option<String>,
        /// Gives up capture's place in the redo, and reloads every stream.
        from_now: bool,
        /// `user@node`, for the sync log of a destination that is reset.
        given_by: String,
    },
    Verify {
        policy: Option<String>,
        tables: Vec<String>,
        to: Option<String>,
        repair: bool,
    },
    /// Answered once everything that committed before it is in the outbox.
    Mark,
    /// With no `to`, only the destinations that are in trouble are meant.
    Mend {
        policy: Option<String>,
        to: Option<String>,
        /// Gives up capture's place in the redo, and mends every destination.
        from_now: bool,
        given_by: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Refused {
        message: String,
        fix: String,
    },
    Accepted {
        notes: Vec<String>,
    },
    Marked {
        scn: LogPosition,
        /// Each policy, with its newest entry.
        heads: Vec<(String, u64)>,
    },
}

/// A load that isn't all in the outbox yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadProgress {
    /// The one destination that is loaded, or `None` for all.
    pub audience: Option<String>,
    pub tables_done: u64,
    pub tables_total: u64,
    pub current_table: String,
    /// It begins once the transactions that were open when its tables came in have ended.
    pub is_waiting: bool,
    pub rows_sent: u64,
    pub rows_estimated: u64,
    pub started_at_unix_seconds: i64,
    pub seconds_left: Option<u64>,
}

/// What must happen before a destination can have all of its first rows, or those of a load.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsynced {
    /// The one destination that this is about, or `None` for all.
    pub(crate) audience: Option<String>,
    /// How many tables wait to be found empty and loaded, or to be compared.
    pub tables: u64,
    /// It must have applied this entry, the newest of a probe or a load.
    pub through_entry: u64,
    /// It says for itself which tables differ, and that is newer than any verification. Format version 1 doesn't.
    pub reports_drifts: bool,
}

impl Unsynced {
    pub fn of(all: &[Self], destination: &str) -> Self {
        let own = || all.iter().filter(|it| it.audience.as_ref().is_none_or(|only| only == destination));
        let through_entry = own().map(|it| it.through_entry).max().unwrap_or(0);
        let (tables, reports_drifts) = (own().map(|it| it.tables).sum(), own().any(|it| it.reports_drifts));
        Self { audience: Some(destination.to_owned()), tables, through_entry, reports_drifts }
    }
}

/// To be read through [`Unsynced::of`].
pub fn unsynced(outbox: &Outbox, policy: &str) -> Result<Vec<Unsynced>> {
    outbox.state(&unsynced_state(policy)).map(Option::unwrap_or_default)
}

pub(crate) fn unsynced_state(policy: &str) -> String {
    format!("unsynced/{policy}")
}

/// One destination's comparison with the source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    pub request: u64,
    pub destination: String,
    pub repair: bool,
    /// Also once it is cancelled.
    pub is_finished: bool,
    /// A load or a newer verification took its place.
    pub was_cancelled: bool,
    /// The route is one-way, so only the destination learns the outcome.
    pub is_unanswered: bool,
    pub rows_compared: u64,
    pub rows_estimated: u64,
    pub differing_count: u64,
    /// The first [`Self::LISTED_MAX`].
    pub differing: Vec<Difference>,
    pub unrepaired_count: u64,
    /// Each table with the reason.
    pub not_compared: Vec<(String, String)>,
    pub finished_at_unix_seconds: Option<i64>,
}

impl Verification {
    pub const LISTED_MAX: usize = 100;
}

/// A key range in which a destination's rows were not the source's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub table: String,
    pub range: String,
    pub source_rows: u64,
    pub is_repaired: bool,
}

/// One destination's way back to equal tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mending {
    pub request: u64,
    pub destination: String,
    pub stage: MendStage,
    /// The comparisons that have come to their end.
    pub rounds: u64,
    pub repaired_count: u64,
    /// Each table with the reason, until it is loaded.
    pub not_compared: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MendStage {
    #[default]
    UnderWay,
    Done,
    /// The last round that is allowed still found differences. The destination stays tolerant.
    GivenUp,
}

/// The newest of each destination. One that a reload or a detachment cut short is not listed.
pub fn mendings(outbox: &Outbox, policy: &str) -> Result<Vec<Mending>> {
    outbox.state(&mendings_state(policy)).map(Option::unwrap_or_default)
}

pub(crate) fn mendings_state(policy: &str) -> String {
    format!("mendings/{policy}")
}

fn answer_state(request: u64) -> String {
    format!("answer/{request}")
}

pub(crate) fn loads_state(policy: &str) -> String {
    format!("loads/{policy}")
}

pub(crate) fn verifications_state(policy: &str) -> String {
    format!("verifications/{policy}")
}

/// Removes a request and leaves its answer, in one commit.
pub(crate) fn reply(pass: &mut PassCommit, request: u64, answer: &Answer) {
    pass.taken_requests.push(request);
    pass.save(answer_state(request), answer);
    if let Some(old) = request.checked_sub(ANSWERS_MAX) {
        pass.forget(answer_state(old));
    }
}

/// `None` until capture has dealt with the request.
pub fn answer(outbox: &Outbox, request: u64) -> Result<Option<Answer>> {
    outbox.state(&answer_state(request))
}

/// Empty once every load of the policy is in the outbox.
pub fn loads(outbox: &Outbox, policy: &str) -> Result<Vec<LoadProgress>> {
    outbox.state(&loads_state(policy)).map(Option::unwrap_or_default)
}

/// The newest of each destination.
pub fn verifications(outbox: &Outbox, policy: &str) -> Result<Vec<Verification>> {
    outbox.state(&verifications_state(policy)).map(Option::unwrap_or_default)
}

/// The schema that each of the policy's tables last had in its stream.
pub fn schemas(outbox: &Outbox, policy: &str) -> Result<Vec<(TableId, TableSchema)>> {
    outbox.states(&schemas_prefix(policy))
}

pub(crate) fn schemas_prefix(policy: &str) -> String {
    format!("shape/{policy}/")
}
