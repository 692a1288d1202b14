//! Making the target's tables follow the source's.

use redoferry_common::{Result, TableName, TableSchema};

use super::table::Table;

/// A database whose DDL is transactional runs it at once. Any other fails the call, and keeps the DDL pending.
///
/// Several streams may feed one table, so a step that is already done is no error.
pub trait SchemaChanges {
    fn has_table(&mut self, name: &TableName) -> Result<bool>;

    /// Succeeds only if the target's table can hold every row of `table` exactly afterwards.
    ///
    /// With no `previous` table, the stream has no rows here yet: the table may be created, and may only be added to.
    /// With one, a missing table is an error, because its rows would not be sent again.
    fn ensure_table(&mut self, previous: Option<&PreviousTable>, table: &Table) -> Result<()>;

    /// Follows a DROP TABLE, unless `ddl` says to keep the table. Under a `rows` filter, other streams' rows must stay.
    fn drop_table(&mut self, table: &Table) -> Result<()>;

    /// Runs the DDL that the last failure waits for, if the policy allows it, and returns the number of statements.
    ///
    /// Apply calls this between transactions. If any statement ran, it tries the failed entry again at once.
    fn run_pending_ddl(&mut self) -> Result<usize> {
        Ok(0)
    }

    /// Whether the database refuses, at each statement, a second row with the same key. If not, apply looks first.
    fn enforces_key(&mut self, table: &Table) -> Result<bool>;

    /// The foreign keys of the table that the database enforces.
    fn references(&mut self, _table: &Table) -> Result<Vec<Reference>> {
        Ok(Vec::new())
    }

    /// Forgets what was read from the catalog or prepared by table id, since a table or the policy may have changed.
    fn clear_table_cache(&mut self);
}

/// A foreign key at the target.
pub struct Reference {
    pub parent: TableName,
    /// Those of its columns that may be NULL, and are not in the stream's key.
    pub nullable_columns: Vec<u16>,
}

/// A table as it was before DDL. Columns keep their ids when they are renamed.
pub struct PreviousTable {
    pub schema: TableSchema,
    /// Its name at the target until now, if the DDL changes that name.
    pub renamed_from: Option<TableName>,
}
