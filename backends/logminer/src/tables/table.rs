//! One captured table, as it is saved.

use redoferry_capture::source::SourceTable;
use redoferry_common::{LogPosition, TableId};
use serde::{Deserialize, Serialize};

use super::layout::Layout;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub id: TableId,
    /// The layout as of the last redo row read.
    pub layout: Layout,
    /// The previous layout, which holds below this SCN. On RAC, another thread's older rows are read after the DDL.
    pub(super) earlier: Option<(u64, Layout)>,
    /// The SCN at which the layout was read from the catalog. The layout includes all DDL up to this SCN.
    pub known_from_scn: u64,
    /// Capture starts below `known_from_scn`, so the stored columns of older rows may differ from the layout.
    pub is_backdated: bool,
    /// The `DATA_OBJ#` values, the table's own first. Former ids are kept, because old redo still uses them.
    pub object_ids: Vec<u64>,
    /// DDL changed the layout, and the catalog has not confirmed the result yet.
    pub needs_check: bool,
    /// The table was dropped at the source, or removed from every policy.
    pub is_dropped: bool,
}

impl Table {
    pub(crate) fn new(layout: Layout, object_ids: Vec<u64>, known_from_scn: u64) -> Self {
        let (earlier, is_backdated, needs_check, is_dropped) = (None, false, false, false);
        Self { id: TableId(0), layout, earlier, known_from_scn, is_backdated, object_ids, needs_check, is_dropped }
    }

    pub(crate) fn to_source_table(&self) -> SourceTable {
        SourceTable { id: self.id, schema: self.layout.schema(), known_from: LogPosition(self.known_from_scn) }
    }
}
