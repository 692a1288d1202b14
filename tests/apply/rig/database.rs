//! What the conformance suite needs of a target, beside apply's own connection to it.

use std::path::Path;

/// Tests write their tables as `APP.T` and the control tables by their bare names, in SQL that any database takes.
pub(crate) trait Database {
    /// How many random loads this database gets through in a few seconds.
    const LOAD_SEEDS: u64;

    /// An empty database, or an empty part of one, for the node in this folder.
    fn create(folder: &Path) -> Self;

    /// The keys under `[database]`.
    fn settings(&self) -> String;

    /// The policy, with its tables sent to where this database keeps `APP`.
    fn adapt_policy(&self, policy: &str) -> String {
        policy.to_owned()
    }

    /// Commits the statements together. All but the last end in a semicolon and a line break.
    fn execute(&self, statements: &str);

    /// Each row on one line, with a space between its values.
    fn rows(&self, query: &str) -> Vec<String>;
}
