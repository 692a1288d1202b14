//! How much an undo row cancels, where redo doesn't mark the ends of statements on LOBs.
//!
//! The scalar columns that an undo restores are exactly its statement's. Its list of LOBs is only a hint, and
//! never has an XML column.

use redoferry_common::{Cell, DataType};

use super::undo::Undo;
use super::{Action, Record};

/// A statement's first row, its calls on one LOB, or its closing update.
pub(super) struct Part {
    pub records: usize,
    pub is_calls: bool,
    pub before: Vec<Cell>,
    columns: Vec<u16>,
    emptied: Vec<u16>,
    /// Only the overwriting of an existing LOB ends in a trim.
    has_trim: bool,
    has_rowid: bool,
    is_ended: bool,
}

impl Part {
    pub(super) fn of(records: &[Record]) -> Self {
        let first = &records[0];
        let is_emptied = |cell: &&Cell| cell.value.content().is_some_and(<[u8]>::is_empty) && !first.is_lob_call();
        let cells = || records.iter().flat_map(|record| &record.set);
        let mut columns: Vec<_> = cells().map(|cell| cell.column).collect();
        columns.dedup();
        Self {
            records: records.len(),
            is_calls: first.is_lob_call(),
            before: first.before.clone(),
            columns,
            emptied: cells().filter(is_emptied).map(|cell| cell.column).collect(),
            has_trim: records.iter().any(|record| matches!(record.source_action(), Action::Trim { .. })),
            has_rowid: first.rowid.is_some(),
            is_ended: records.iter().any(|record| record.action == Action::End),
        }
    }
}

pub(super) struct Verdict {
    /// How many of the first parts were a statement of their own, which stands.
    pub kept_parts: usize,
    /// Only the table can say what the LOBs now hold.
    pub is_doubtful: bool,
    pub spare_undos: usize,
}

/// Whether an undo also takes the update before the one that it has cancelled.
pub(super) enum Reach {
    Cancels,
    Unknown,
    Unlikely,
}

impl Undo<'_> {
    fn names(&self, part: &Part) -> bool {
        part.columns.iter().all(|column| self.restored.contains(column))
    }

    fn spares_a_scalar_of(&self, part: &Part) -> bool {
        !self.restored.is_empty() && part.columns.iter().any(|id| !self.is_large(*id) && !self.restored.contains(id))
    }

    fn is_xml(&self, column: u16) -> bool {
        self.decoder.kind_of(column).is_some_and(|column_type| column_type.kind == DataType::Xml)
    }

    /// Whether this would look the same if it cancelled the part as if it didn't.
    fn is_silent_on(&self, part: &Part) -> bool {
        !self.names(part) && part.columns.iter().all(|column| self.is_xml(*column))
    }

    /// For the undo of an update, and parts that were taken for one statement. Without INTERNAL rows they may be several.
    pub(super) fn judge(&self, parts: &[Part], is_in_insert: bool) -> Verdict {
        let [head, .., tail] = parts else { return Verdict { kept_parts: 0, is_doubtful: false, spare_undos: 0 } };
        let last = parts.len() - 1;
        let has_scalars = head.columns.iter().any(|id| !self.is_large(*id));
        let is_of_xml_alone = self.restored.is_empty() && self.is_silent_on(tail) && !self.knows_ends;
        // What looked like the closing update was a statement of its own.
        let is_of_tail_alone = !is_in_insert
            && !has_scalars
            && !self.knows_ends
            && !tail.is_calls
            && self.names(tail)
            && !self.names(head)
            && !self.is_silent_on(head);
        if is_in_insert || is_of_tail_alone || has_scalars && (self.spares_a_scalar_of(head) || is_of_xml_alone) {
            let is_an_overwrite = |part: &&Part| part.has_trim && self.names(part);
            let kept_parts = last - parts[1..last].iter().rev().take_while(is_an_overwrite).count();
            let nearest = &parts[kept_parts - 1];
            let may_be_cancelled =
                nearest.has_trim && !is_of_tail_alone || self.names(nearest) || self.is_silent_on(nearest);
            return Verdict { kept_parts, is_doubtful: nearest.is_calls && may_be_cancelled, spare_undos: 0 };
        }
        if has_scalars {
            return Verdict { kept_parts: 0, is_doubtful: false, spare_undos: 0 };
        }
        let mut columns = parts.iter().flat_map(|part| &part.columns);
        let is_doubtful = columns.any(|id| !self.restored.contains(id) && !self.is_xml(*id))
            || self.is_silent_on(head) && !self.knows_ends;
        Verdict { kept_parts: 0, is_doubtful, spare_undos: last }
    }

    pub(super) fn reach(&self, cancelled: &[Part], earlier: &[Part]) -> Reach {
        let (first, nearest) = (&cancelled[0], &earlier[earlier.len() - 1]);
        let agrees = |cell: &Cell| Cell::find(&first.before, cell.column).is_none_or(|own| *own == cell.value);
        if !nearest.has_rowid && !earlier[0].before.iter().all(agrees) {
            return Reach::Unlikely;
        }
        let sets = |parts: &[Part], id: &u16| parts.iter().any(|part| part.columns.contains(id));
        let mut left_over = self.restored.iter().filter(|id| !sets(cancelled, id) && sets(earlier, id));
        // A LOB that was NULL is emptied, and then written with no trim.
        let is_filled_by_us = first.is_calls
            && !first.has_rowid
            && !first.has_trim
            && earlier.len() == 1
            && first.columns.iter().all(|id| nearest.emptied.contains(id));
        // Nothing ended the earlier statement, though something would have, or it is one that an undo never names.
        let may_be_unended = !nearest.has_rowid
            && (self.knows_ends || self.is_silent_on(nearest))
            && !first.columns.iter().any(|id| nearest.columns.contains(id));
        let is_dbms_lob_call = |part: &Part| part.is_calls && part.has_rowid && !part.is_ended;
        let may_be_one_call = cancelled.len() == 1 && is_dbms_lob_call(first) && is_dbms_lob_call(nearest);
        if left_over.clone().any(|id| !self.is_large(*id)) || is_filled_by_us && !self.spares_a_scalar_of(nearest) {
            Reach::Cancels
        } else if nearest.is_calls && (may_be_one_call || left_over.next().is_some() || may_be_unended) {
            Reach::Unknown
        } else {
            Reach::Unlikely
        }
    }
}
