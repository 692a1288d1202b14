//! A source's table as the catalog shows it, and what the stream makes of it.

use std::collections::BTreeSet;

use redoferry_common::config::Config;
use redoferry_common::{Column, Result, TableSchema};
use serde::{Deserialize, Serialize};

use super::slot::publication_name;
use crate::catalog::{self, CatalogColumn, CatalogTable, is_in_schema, listed};
use crate::column::JoinedColumn;
use crate::conditions::Columns;
use crate::names::swap_case;
use crate::session::Session;
use crate::types::stream_type;

/// The table itself, or one of its partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    pub id: u32,
    /// As SQL.
    pub name: String,
    /// It changes when the rows are written anew, or truncated.
    pub file: u32,
    pub is_logged: bool,
    pub is_published: bool,
    /// `relreplident`: which old values the log has.
    pub identity: char,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Storage {
    pub parts: Vec<Part>,
    pub parents: Vec<u32>,
    /// These change with any DDL on a column, and whenever the table leaves or enters the publication.
    pub columns_stamp: String,
    pub publication_stamp: String,
    /// This changes whenever a partition is attached.
    pub partitions_stamp: String,
    /// Whether a later partition would join the publication by itself.
    pub publishes_new_parts: bool,
    /// For each column's number, a hash of each enum label and composite type that its text depends on.
    pub type_stamps: Vec<(u16, i64)>,
    pub is_granted: bool,
    pub has_row_security: bool,
    pub has_virtual_columns: bool,
}

const TYPE_STAMPS: &str = "
    WITH RECURSIVE used (number, id) AS (
        SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND atttypid >= 16384 UNION
        SELECT number, part FROM used JOIN pg_type t ON t.oid = id, LATERAL (
            SELECT t.typbasetype UNION ALL SELECT t.typelem UNION ALL
            SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 UNION ALL
            SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) parts (part) WHERE part >= 16384)
    SELECT ARRAY[number, hashtextextended(stamp, 0)] FROM used JOIN pg_type t ON t.oid = id, LATERAL (
        SELECT concat(e.oid, ' ', enumlabel) FROM pg_enum e WHERE enumtypid = t.oid UNION ALL
        SELECT string_agg(attnum::text, ' ' ORDER BY attnum) FROM pg_attribute
        WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0) stamps (stamp)
    ORDER BY 1";

pub(super) type Table = CatalogTable<Storage>;

/// The tables in the policies' schemas, and those with these ids wherever they are now.
pub(super) fn read_all(session: &mut Session, config: &Config, known: &[u32]) -> Result<Vec<Table>> {
    let publication = publication_name(&config.node);
    let family = "SELECT c.oid UNION SELECT relid::oid FROM pg_partition_tree(c.oid)";
    // An entry with a list of columns or a condition, which release 15 added, would hold changes back.
    let entries = format!(
        "pg_publication_rel r JOIN pg_publication u ON u.oid = prpubid AND pubname = '{publication}'
             AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL"
    );
    let parts = listed(&format!(
        "SELECT p.oid::int8 AS id, format('%I.%I', pn.nspname, p.relname) AS name, p.relfilenode::int8 AS file,
             p.relpersistence = 'p' AND p.relkind = 'r' AS is_logged, p.relreplident AS identity,
             EXISTS (SELECT FROM {entries} WHERE prrelid IN (SELECT p.oid UNION SELECT relid::oid FROM pg_partition_ancestors(p.oid)))
                 OR EXISTS (SELECT FROM pg_publication WHERE pubname = '{publication}' AND puballtables) AS is_published
         FROM pg_class p JOIN pg_namespace pn ON pn.oid = p.relnamespace
         WHERE p.oid = ANY (ARRAY({family})) AND p.relkind <> 'p' ORDER BY p.oid"
    ));
    let role = format!(
        "{parts} AS parts,
         ARRAY(SELECT DISTINCT confrelid::int8 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f') AS parents,
         (SELECT md5(coalesce(string_agg(xmin::text, ' ' ORDER BY attnum), '')) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) AS columns_stamp,
         concat((SELECT xmin FROM pg_publication WHERE pubname = '{publication}'), ' ',
                (SELECT sum(r.oid::int8) FROM {entries} WHERE prrelid = ANY (ARRAY({family})))) AS publication_stamp,
         concat((SELECT sum(xmin::text::int8) FROM pg_inherits WHERE inhrelid IN (SELECT relid::oid FROM pg_partition_tree(c.oid)))) AS partitions_stamp,
         c.relkind = 'p' AND EXISTS (SELECT FROM {entries} WHERE prrelid = c.oid) AS publishes_new_parts,
         ARRAY({TYPE_STAMPS}) AS type_stamps,
         coalesce(has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), true) AS is_granted,
         row_security_active(c.oid) AS has_row_security,
         EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v') AS has_virtual_columns"
    );
    let rules = config.captured_policies().flat_map(|policy| &policy.tables);
    let schemas = BTreeSet::from_iter(rules.map(|rule| is_in_schema(&rule.pattern.name.owner)));
    let ids = Vec::from_iter(known.iter().map(u32::to_string)).join(",");
    let wanted = Vec::from_iter(schemas.into_iter().chain([format!("c.oid = ANY ('{{{ids}}}')")])).join(" OR ");
    catalog::tables(session, &role, &format!("NOT c.relispartition AND ({wanted})"))
}

impl Table {
    /// Generated columns don't travel, because the log lacks them before release 18.
    pub(super) fn logged_columns(&self) -> impl Iterator<Item = &CatalogColumn> + Clone {
        self.columns.iter().filter(|column| !column.is_generated)
    }

    /// The numbers of the columns that find a row, and whether they are the primary key.
    pub(super) fn key(&self) -> (&[u16], bool) {
        let is_usable = |number: &u16| self.logged_columns().any(|it| it.number == *number && it.is_required);
        let found = self.unique_keys.iter().find(|key| key.columns.iter().all(is_usable));
        found.map_or((&[], false), |key| (&key.columns, key.is_primary))
    }

    pub(super) fn to_schema(&self) -> TableSchema {
        let (key, _) = self.key();
        let column = |it: &CatalogColumn| Column {
            id: it.number - 1,
            name: swap_case(&it.name),
            column_type: stream_type(it, !key.is_empty() && !key.contains(&it.number)),
            nullable: !it.is_required,
        };
        let key = key.iter().map(|number| number - 1).collect();
        TableSchema { name: self.stream_name(), columns: self.logged_columns().map(column).collect(), key }
    }

    pub(super) fn joined_columns(&self) -> Columns {
        let columns = self.to_schema().columns;
        Columns(columns.iter().zip(self.logged_columns()).map(|(column, own)| JoinedColumn::new(column, own)).collect())
    }

    /// Why the log may not have shown all that happened to the rows since the table was `older`.
    pub(super) fn doubt_since(&self, older: &Self) -> Option<&'static str> {
        let (new, old) = (&self.role, &older.role);
        let differ_in = |field: fn(&Part) -> u32| !new.parts.iter().map(field).eq(old.parts.iter().map(field));
        let is_converted = |column: &CatalogColumn| {
            let is_same = |old: &CatalogColumn| old.number == column.number || old.name == column.name;
            !column.is_generated && older.columns.iter().any(|old| old.is_generated && is_same(old))
        };
        // A partition has its own copy of a new column's value.
        let is_added = |column: &CatalogColumn| older.columns.iter().all(|old| old.number != column.number);
        let is_lost = |stamp: &(u16, i64)| {
            self.logged_columns().any(|it| it.number == stamp.0) && new.type_stamps.binary_search(stamp).is_err()
        };
        match () {
            () if differ_in(|part| part.id) || new.partitions_stamp != old.partitions_stamp => {
                Some("a partition was added, dropped, attached or detached")
            }
            () if new.publication_stamp != old.publication_stamp
                || differ_in(|it| (it.is_logged && it.is_published).into()) =>
            {
                Some("it was out of the publication, or unlogged, for a while")
            }
            () if differ_in(|part| part.file) && new.columns_stamp != old.columns_stamp => {
                Some("DDL has rewritten its rows")
            }
            () if old.type_stamps.iter().any(is_lost) => Some("an enum or composite type of its columns was altered"),
            () if self.columns.iter().any(is_converted) => Some("a generated column has become an ordinary one"),
            () if self.is_partitioned && self.logged_columns().any(is_added) => {
                Some("a column was added to its partitions")
            }
            () => None,
        }
    }
}
