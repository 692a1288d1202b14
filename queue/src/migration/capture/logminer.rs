//! What version 1 stored about its only kind of source: the position in redo, the tables, and the open transactions.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::codec::frame;
use redoferry_common::{Cell, Column, ColumnType, Commit, DataType, TableName, TableSchema, Value, Xid};
use serde::{Deserialize, Serialize, Serializer};

frozen! {
    struct RedoPosition { incarnation: Incarnation, start_bounds: StartBounds, end_scn: u64, threads: BTreeMap<u32, ThreadPosition>,
        addressless: BTreeMap<(u32, u64, u16, u16, u16), u32>, counted_ids: Vec<u64>, skipped_dropped_segment: bool,
        cuts_characters: bool }
    struct Incarnation { dbid: u64, resetlogs_scn: u64 }
    struct StartBounds { skip_through_scn: u64, partial_through_scn: u64 }
    struct ThreadPosition { sequence: u64, first_scn: u64, mark: Option<String>,
        #[serde(skip_serializing)] _counts: BTreeMap<u64, u64>, #[serde(skip_serializing)] _uncounted_through: u64 }
    struct ExportPosition { file: String, rows: u64, scn: u64, file_scn: u64,
        skipped_tables: BTreeMap<String, BTreeSet<String>> }

    struct Table { id: u32, layout: Layout, earlier: Option<(u64, Layout)>, known_from_scn: u64, is_backdated: bool,
        object_ids: Vec<u64>, needs_check: bool, is_dropped: bool }
    struct Layout { name: TableName, columns: Vec<(u16, CatalogColumn)>, key: Vec<u16>, is_index_organized: bool,
        uncertain_from_place: Option<u16>, next_id: u16 }
    struct CatalogColumn { name: String, column_type: ColumnType, type_name: String, nullable: bool,
        stored_at: Option<u16>, is_system: bool, is_identity: bool }

    struct OpenTransaction { serial: u64, xid: Xid, slot: UndoSlot, start_scn: Option<u64>, ending: Option<TransactionEnd>,
        displaced_at_scn: Option<u64>, segments: Vec<i64>, top: Vec<Record>, top_bytes: u64, tables: Vec<u32>,
        unmatched_tables: Vec<u32>, needs_rowids: bool, whole_runs: Vec<u32>, lobs: LobState, ddl: Vec<DdlRow>,
        effects: Vec<DdlEffect> }
    struct UndoSlot { container: u32, segment: u16, slot: u16 }
    struct TransactionEnd { commit: Commit, is_rolled_back: bool, order: (u64, u64) }
    struct Record { table: u32, scn: u64, rowid: Option<RowId>, statement_op: Option<RowOp>, link: Linkage, action: Action,
        #[serde(serialize_with = "frame::as_wire_bytes::serialize")] before: Vec<Cell>,
        #[serde(serialize_with = "frame::as_wire_bytes::serialize")] set: Vec<Cell> }
    enum RowOp { Insert, Update, Delete }
    enum Linkage { StartsStatement, StartsPart, Continues }
    enum Action { Row(RowOp), Write { offset: u64, length: u64, run: u32 }, Trim { length: u64 },
        Erase { offset: u64, length: u64 }, Document { kind: DataType }, Reselect { columns: Vec<u16>, is_required: bool },
        Unreadable { cause: String } }

    struct LobState { statement: Option<LobStatement>, target: Option<LobTarget>, new_locator: Option<NewLocator>,
        early_writes: Option<EarlyWrites>, runs: u32, spare_undos: u64 }
    struct LobStatement { table: u32, scn: u64, op: RowOp, rowid: Option<RowId>, values: Vec<Cell>, unfilled: Vec<u16>,
        announced: Vec<u16>, is_call: bool, has_document: bool, current: Option<u16>, run: Option<(u64, u32)>,
        last_write: Option<(u64, u64)> }
    struct LobTarget { table: u32, column: Option<u16>, is_hidden: bool, before: Vec<Cell> }
    struct NewLocator { rowid: Option<RowId> }
    struct EarlyWrites { table: u32, value: Value, written: u64, trimmed_to: Option<u64> }

    struct DdlRow { table: TableName, object_id: u64, ddl: Ddl }
    enum Ddl { Create { parts: Vec<Alteration>, is_index_organized: bool }, Drop, Truncate { cascades: bool },
        Rename { to: String }, Alter(Vec<Alteration>), Repartition, Opaque { what: String } }
    enum Alteration { Add(ColumnDefinition), Modify(ColumnDefinition), Drop { column: String },
        SetUnused { column: String }, DropUnused, Rename { column: String, to: String }, PrimaryKey(Vec<String>) }
    struct ColumnDefinition { name: String, column_type: Option<ColumnType>, nullable: Option<bool>, is_virtual: bool,
        default: ColumnDefault }
    enum ColumnDefault { Null, Number(String), Text(String), Computed }
    enum DdlEffect { Created(u32, Layout), Altered(u32, Layout), DefaultFilled(u32, Vec<Cell>), Truncated(u32), Dropped(u32),
        Doubted { table: TableName, cause: String } }
}

#[derive(Deserialize)]
pub struct RowId([u8; 18]);

impl Serialize for RowId {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(&self.0)
    }
}

impl Layout {
    /// The stored columns that are the user's.
    pub(super) fn schema(self) -> TableSchema {
        let own = self.columns.into_iter().filter(|(_, column)| !column.is_system && column.stored_at.is_some());
        let column =
            |(id, CatalogColumn { name, column_type, nullable, .. })| Column { id, name, column_type, nullable };
        let mut columns = Vec::from_iter(own.map(column));
        columns.sort_by_key(|column| column.id);
        TableSchema { name: self.name, columns, key: self.key }
    }
}
