//! What a discarded attempt at a pass tells the next attempt.

use std::collections::BTreeSet;

use redoferry_common::TableName;

/// A pass that fetches more rows is discarded, and tried again over half the SCNs.
pub(super) const PASS_ROWS_MAX: usize = 250_000;
/// A pass over this few SCNs has no row limit, because many rows can share one SCN.
pub(super) const SPAN_MIN: u64 = 4;
pub(super) const SPAN_MAX: u64 = 1 << 40;

#[derive(PartialEq)]
pub(super) enum PassOutcome {
    Keep,
    /// The pass must be read again.
    Discard,
}

/// Settings for the next attempt at a pass. They are not saved, because a restart finds them again.
pub(super) struct MiningHints {
    /// The most SCNs in a pass.
    pub span: u64,
    pub lookahead: Lookahead,
    /// The next attempt mines from one log earlier, where LogMiner may find the start of a statement.
    pub starts_one_log_earlier: bool,
    /// LogMiner cut a character, so the text is fetched as bytes.
    pub cuts_characters: bool,
    /// The object ids were read from the catalog after the last restore.
    pub has_fresh_ids: bool,
}

impl Default for MiningHints {
    fn default() -> Self {
        let (lookahead, starts_one_log_earlier, cuts_characters, has_fresh_ids) = Default::default();
        Self { span: SPAN_MAX, lookahead, starts_one_log_earlier, cuts_characters, has_fresh_ids }
    }
}

/// What the discarded attempts at one pass have found in its redo.
#[derive(Clone, Default)]
pub(super) struct Lookahead {
    pub boundary: Option<DdlBoundary>,
    pub created: Vec<CreatedTable>,
    /// Unknown objects with a captured table's name, for which the catalog was read again.
    pub looked_up_ids: BTreeSet<u64>,
}

/// The SCN at which a pass must end, because DDL there changes a layout or an object id.
#[derive(Clone, Copy)]
pub(super) struct DdlBoundary {
    pub scn: u64,
    /// The DDL's thread. It is mined first, because another thread's rows may follow the DDL at the same SCN.
    pub thread: u32,
}

/// A table that DDL creates within a pass. Its first rows can share the DDL's SCN, and so lie in the same pass.
#[derive(Clone)]
pub(super) struct CreatedTable {
    pub name: TableName,
    /// The object id in the DDL's row, if any.
    pub own_id: Option<u64>,
    pub object_ids: Vec<u64>,
    pub is_index_organized: bool,
    pub scn: u64,
}
