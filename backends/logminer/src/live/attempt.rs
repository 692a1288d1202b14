//! One attempt at a pass: decides which mined rows are new, and moves the position over them.

use std::collections::{BTreeMap, BTreeSet};

use redoferry_common::{Error, Result, TableName};
use redoferry_oracle::values::Sql;

use super::{
    AddresslessKey, CreatedTable, DdlBoundary, Filter, Log, Lookahead, MinedRow, PassPlan, RedoPosition, ZERO_ADDRESS,
    dictionary, disabled_logging, push_object_ids,
};
use crate::buffer::{Assembler, Gap};
use crate::row::{RedoRow, code};

pub(super) struct PassAttempt<'a, 'i> {
    pub assembler: &'a mut Assembler<'i>,
    pub filter: &'a Filter,
    pub previous: &'a RedoPosition,
    pub next: RedoPosition,
    pub end_scn: u64,
    pub rows: usize,
    addressless: BTreeMap<AddresslessKey, u32>,
    pub lookahead: Lookahead,
    /// This attempt added to `lookahead`, so its filter or its end was wrong and the pass must be read again.
    pub is_outdated: bool,
    /// The indexes into `lookahead.created` of the tables whose DDL this attempt has not read yet.
    uncreated: BTreeSet<usize>,
    /// The captured tables whose rows came under each other's name.
    misnamed: BTreeSet<TableName>,
}

impl<'a, 'i> PassAttempt<'a, 'i> {
    pub(super) fn begin(
        assembler: &'a mut Assembler<'i>,
        filter: &'a Filter,
        previous: &'a RedoPosition,
        plan: &PassPlan,
        lookahead: Lookahead,
    ) -> Self {
        let mut next = previous.clone();
        // Partly read logs are not audited if the object ids have changed, because their counts mix two filters.
        if next.counted_ids != filter.object_ids {
            next.counted_ids.clone_from(&filter.object_ids);
            for log in plan.logs.iter().flatten().filter(|log| log.first_scn <= previous.end_scn) {
                next.threads.entry(log.thread).and_modify(|own| own.uncounted_through = log.sequence);
            }
        }
        Self {
            assembler,
            filter,
            previous,
            next,
            end_scn: plan.end_scn,
            rows: 0,
            addressless: BTreeMap::new(),
            uncreated: (0..lookahead.created.len()).collect(),
            lookahead,
            is_outdated: false,
            misnamed: BTreeSet::new(),
        }
    }

    /// The condition for the unread rows of these threads, up to `end_scn`.
    ///
    /// A LOB's locator row has its statement's address, so it can appear below the mark. The locators of unfinished
    /// statements are therefore fetched again. So is every row of a created table, which no earlier pass asked for.
    pub(super) fn unread_condition(&self, threads: &[Vec<&Log>]) -> Sql {
        let mut sql = Sql::default();
        sql.push("SCN <= ").bind(self.end_scn).push(" AND (SCN > ").bind(self.previous.end_scn);
        for thread in threads.iter().map(|logs| logs[0].thread) {
            sql.push(&format!(" OR (THREAD# = {thread}"));
            if let Some(mark) = self.previous.threads.get(&thread).and_then(|own| own.mark.as_deref()) {
                sql.push(" AND RS_ID > ").bind(mark);
            }
            sql.push(")");
        }
        sql.push(&format!(" OR RS_ID LIKE '%{ZERO_ADDRESS}%' OR THREAD# = 0"));
        if let Some(scn) = self.assembler.buffer.iter().filter_map(|it| it.unfinished_statement_scn()).min() {
            let [lob, xml, string] = code::LOCATORS;
            sql.push(&format!(" OR (OPERATION_CODE IN ({lob}, {xml}, {string}) AND SCN >= ")).bind(scn).push(")");
        }
        let new_objects = self.lookahead.created.iter().flat_map(|table| &table.object_ids).copied();
        push_object_ids(&mut sql, &Vec::from_iter(new_objects));
        sql.push(")");
        sql
    }

    pub(super) fn take(&mut self, mut mined: MinedRow, session_key: u32) -> Result<()> {
        self.rows += 1;
        let row = &mined.row;
        let is_change = row.op().is_some();
        let is_filtered_id = self.filter.object_ids.binary_search(&row.object_id).is_ok();
        if !mined.has_address() {
            return self.take_addressless(mined, session_key);
        }
        let own = self.previous.threads.get(&mined.thread);
        // A log from before the start has no mark, and is mined only to help LogMiner read the next.
        let was_read = own.is_some_and(|own| match own.mark.as_deref() {
            Some(mark) => row.scn <= self.previous.end_scn && mined.address <= mark,
            None => mined.log_sequence().is_some_and(|sequence| sequence < own.sequence),
        });
        self.check_follows_creation(row, was_read);
        if was_read {
            mined.row.may_be_repeated = true;
            return if code::LOCATORS.contains(&mined.row.code) { self.assembler.take(mined.row) } else { Ok(()) };
        }
        let Some(own) = self.next.threads.get_mut(&mined.thread) else {
            return Err(Error::transient(format!("redo thread {} started while capture was reading", mined.thread))
                .fix("it is tried again by itself"));
        };
        if own.mark.as_deref().is_none_or(|mark| mined.address > mark) {
            mined.address.clone_into(own.mark.get_or_insert_default());
        }
        if !row.continues && (row.code == code::COMMIT || is_change && is_filtered_id) {
            *own.counts.entry(mined.log_sequence().unwrap_or(0)).or_default() += 1;
        }
        if is_change && !is_filtered_id && !row.is_checkpoint() && self.assembler.tables.of_row(row).is_none() {
            self.note_unknown_object(row);
        } else if is_change && is_filtered_id {
            self.check_name(row);
        }
        if row.code == code::DDL {
            disabled_logging::check_ddl(row, self.previous.start_bounds)?;
        }
        let (scn, statements_before) = (row.scn, self.assembler.stats.tables_with_ddl.len());
        self.assembler.take(mined.row)?;
        if self.assembler.stats.tables_with_ddl.len() > statements_before {
            self.note_boundary(mined.thread, scn);
            for place in statements_before..self.assembler.stats.tables_with_ddl.len() {
                self.note_creation(self.assembler.stats.tables_with_ddl[place].clone(), scn);
            }
        }
        Ok(())
    }

    /// Moves the end of the pass to a DDL commit. On RAC, any DDL below a layout change that was already read came out
    /// of order, so the pass must end there too.
    fn note_boundary(&mut self, thread: u32, commit_scn: u64) {
        // Late DDL can lie below the position, but a pass cannot end below the position.
        let scn =
            self.assembler.stats.first_layout_change_scn.map(|scn| scn.min(commit_scn).max(self.previous.end_scn));
        if let Some(scn) = scn.filter(|scn| self.lookahead.boundary.is_none_or(|boundary| *scn < boundary.scn)) {
            (self.lookahead.boundary, self.is_outdated) = (Some(DdlBoundary { scn, thread }), true);
        }
    }

    /// Gives a table that the last commit created all of its object ids, or makes the next attempt fetch them.
    fn note_creation(&mut self, name: TableName, scn: u64) {
        let tables = &mut *self.assembler.tables;
        let Some(table) = tables.find(&name) else { return };
        let (id, own_id, is_index_organized) =
            (table.id, table.object_ids.first().copied(), table.layout.is_index_organized);
        let created = &mut self.lookahead.created;
        match created.iter().position(|it| (it.scn, &it.name, it.own_id) == (scn, &name, own_id)) {
            Some(place) => {
                self.uncreated.remove(&place);
                tables.edit(id, |table| table.object_ids.clone_from(&created[place].object_ids));
            }
            None if own_id.is_none_or(|own| self.filter.object_ids.binary_search(&own).is_err()) => {
                let object_ids = Vec::from_iter(own_id);
                created.push(CreatedTable { name, own_id, object_ids, is_index_organized, scn });
                self.is_outdated = true;
            }
            None => {}
        }
    }

    /// Doubts a new table whose row was read before its DDL. On RAC, the two can be on different threads.
    fn check_follows_creation(&mut self, row: &RedoRow, was_read: bool) {
        let mut created = self.lookahead.created.iter().enumerate().filter(|_| row.is_change());
        let is_early = |place| was_read || self.uncreated.contains(&place);
        if let Some((_, table)) = created
            .rfind(|(_, it)| it.scn <= row.scn && it.object_ids.contains(&row.object_id))
            .filter(|(place, _)| is_early(*place))
        {
            let cause = format!("a change at SCN {} was read before the DDL that made the table", row.scn);
            self.assembler.doubt_row(row, table.name.clone(), cause);
        }
    }

    fn check_name(&mut self, row: &RedoRow) {
        let tables = &self.assembler.tables;
        let Some(own) = tables.with_object_id(row.object_id).map(|id| &tables.get(id).layout.name) else { return };
        if own.name != row.table && tables.named(row.owner, row.table).is_some() {
            self.misnamed.extend([own.clone(), TableName::new(row.owner, row.table)]);
        }
    }

    fn note_unknown_object(&mut self, row: &RedoRow) {
        let (name, tables) = (TableName::new(row.owner, row.table), &self.assembler.tables);
        if !self.filter.by_name.contains(&name) {
            self.next.skipped_dropped_segment = true;
        } else if self.lookahead.looked_up_ids.insert(row.object_id) {
            // The next attempt reads the object ids again, and so finds this id if it belongs to a new partition.
            self.is_outdated = true;
        } else if tables.find(&name).is_none_or(|table| table.known_from_scn < row.scn) {
            self.assembler.doubt_row(row, name, dictionary::other_object(row.object_id));
        }
    }

    /// Takes a row without an address once. Such rows return in every pass, and a repeated ROLLBACK would end the
    /// slot's next transaction.
    fn take_addressless(&mut self, mined: MinedRow, session_key: u32) -> Result<()> {
        let row = mined.row;
        let key = (session_key, row.scn, row.xid.segment, row.xid.slot, row.code);
        let met = self.addressless.entry(key).or_default();
        *met += 1;
        if *met <= self.previous.addressless.get(&key).copied().unwrap_or(0) {
            return Ok(());
        }
        self.next.addressless.insert(key, *met);
        let table = self.assembler.tables.of_row(&row).filter(|_| row.code != code::INTERNAL);
        if table.is_some() || row.code == code::DDL {
            let RedoRow { owner, table: name, scn, .. } = row;
            let cause = format!("a change to {owner}.{name} at SCN {scn} has no log address (RS_ID)");
            match table.filter(|_| row.code != code::DDL) {
                Some(id) => self.assembler.doubt_row(&row, self.assembler.tables.get(id).layout.name.clone(), cause),
                None => {
                    let captured = Vec::from_iter(self.assembler.tables.captured().map(|table| table.id));
                    captured.into_iter().for_each(|id| self.assembler.tables.question_layout(id));
                    self.assembler.doubt_pass(Gap { table: None, cause });
                }
            }
            return Ok(());
        }
        // An empty commit on thread 0 has no START, and is skipped.
        if mined.thread == 0 && row.code == code::COMMIT && !self.assembler.buffer.knows(row.container, row.xid) {
            return Ok(());
        }
        self.assembler.take(row)
    }

    /// Doubts what only the whole pass can show. `is_current` says that the pass has read all the redo there is.
    pub(super) fn review(&mut self, is_current: bool) {
        let mut gaps = Vec::new();
        // Rows of a dropped segment were skipped, and it may have been a partition of a table that was repartitioned.
        for (name, scn) in self.assembler.stats.repartitioned.iter().filter(|_| self.next.skipped_dropped_segment) {
            if self.assembler.tables.find(name).is_some_and(|table| table.known_from_scn < *scn) {
                let cause = format!(
                    "it was repartitioned at SCN {scn}, and earlier changes may have been to a partition that is gone"
                );
                gaps.push(Gap { table: Some(name.clone()), cause });
            }
        }
        // LogMiner shows today's names, so older redo is rightly misnamed if a rename is still to be read.
        if is_current && self.assembler.stats.first_layout_change_scn.is_none() {
            let cause = "it has swapped names with another table, as in DBMS_REDEFINITION";
            gaps.extend(self.misnamed.iter().map(|name| Gap { table: Some(name.clone()), cause: cause.to_owned() }));
        }
        gaps.into_iter().for_each(|gap| self.assembler.doubt_pass(gap));
    }
}
