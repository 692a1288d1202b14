//! The tables that `tables.json` lists, and what becomes of a change that no captured table takes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use foldhash::HashMap;
use redoferry_common::{Error, Result, TableName};

use super::folder::Stamp;
use super::format::{self, SourceFacts, TABLES_FILE};
use super::spool::End;
use crate::row::RedoRow;
use crate::tables::{Effect, Table, Tables};

/// Their names are saved with each pass.
const PASSED_OVER_MAX: usize = 100_000;
/// Oracle's 128 bytes, turned into UTF-8.
const NAME_BYTES_MAX: usize = 3 * 128;

/// Owners and names that had changes, and were not ours at the time.
pub(super) type PassedOver = BTreeMap<String, BTreeSet<String>>;

pub(super) enum Fate {
    PassedOver,
    /// It holds no data of any table, or is of a table that no policy names.
    Irrelevant,
    /// A table takes it after all.
    Taken,
    /// Its table has just been listed. The row must wait until this effect has reached the streams.
    AwaitsTable(Effect),
}

pub(super) struct Listing {
    pub tables: Vec<Table>,
    pub facts: SourceFacts,
    by_name: HashMap<TableName, usize>,
    by_folded_name: HashMap<TableName, usize>,
    pub passed_over: PassedOver,
    passed_over_count: usize,
    stamp: Option<Stamp>,
}

fn folded(owner: &str, name: &str) -> TableName {
    let fold = |name: &str| name.trim().trim_matches('"').to_uppercase();
    TableName::new(fold(owner), fold(name))
}

fn stamp_of(folder: &Path) -> Option<Stamp> {
    folder.join(TABLES_FILE).metadata().ok().map(|file| Stamp::of(&file))
}

impl Listing {
    pub(super) fn read(folder: &Path) -> Result<Self> {
        let stamp = stamp_of(folder);
        let (mut tables, facts) = (format::read_tables(folder)?, format::read_facts(folder)?);
        for table in &mut tables {
            (table.known_from_scn, table.is_backdated) = (facts.tables_as_of_scn, facts.tables_as_of_scn > 0);
        }
        let names = || tables.iter().map(|table| &table.layout.name);
        let by_name = names().cloned().zip(0..).collect();
        let by_folded_name = names().map(|it| folded(&it.owner, &it.name)).zip(0..).collect();
        Ok(Self { tables, facts, by_name, by_folded_name, passed_over: PassedOver::new(), passed_over_count: 0, stamp })
    }

    /// Reads `tables.json` again if it has changed.
    pub(super) fn refresh(&mut self, folder: &Path) -> Result<()> {
        if stamp_of(folder) != self.stamp {
            let passed_over = std::mem::replace(self, Self::read(folder)?).passed_over;
            self.restore(passed_over);
        }
        Ok(())
    }

    pub(super) fn restore(&mut self, passed_over: PassedOver) {
        self.passed_over_count = passed_over.values().map(BTreeSet::len).sum();
        self.passed_over = passed_over;
    }

    /// Decides on a change that no captured table takes. Fails if it may be of one all the same.
    pub(super) fn decide(&mut self, row: &RedoRow, tables: &mut Tables, end: End) -> Result<Fate> {
        if row.sql.starts_with(b"/* No SQL_REDO for temporary") {
            return Ok(Fate::Irrelevant);
        }
        if row.owner.is_empty() || row.table.is_empty() || row.table.starts_with("OBJ# ") {
            return self.check_unnamed(row).map(|()| Fate::Irrelevant);
        }
        if end == End::Final && self.was_passed_over(row.owner, row.table) {
            return Ok(Fate::PassedOver);
        }
        let name = TableName::new(row.owner, row.table);
        let listed = self.by_name.get(&name).map(|index| &self.tables[*index]);
        if let Some(id) = tables.named(row.owner, row.table) {
            if listed.is_none_or(|it| !it.object_ids.is_empty() && !it.object_ids.contains(&row.object_id)) {
                return Err(Error::failed(format!("this row of {name} has the unknown DATA_OBJ# {}", row.object_id))
                    .fix("if that is a partition of the table, add it to `object_ids` in tables.json; if it is another table, take its rows out"));
            }
            tables.edit(id, |table| table.object_ids.push(row.object_id));
            return Ok(Fate::Taken);
        }
        match (listed, tables.is_wanted(&name)) {
            (Some(_), false) => Ok(Fate::Irrelevant),
            (Some(table), true) if end == End::Growing && !tables.has_had(&name) => {
                self.passed_over.get_mut(row.owner).map(|names| names.remove(row.table));
                let id = tables.register(table.clone());
                Ok(Fate::AwaitsTable(Effect::Created(id, tables.get(id).layout.clone())))
            }
            (Some(_), true) => {
                Err(Error::failed(format!("this row is of {name}, which was dropped or renamed before"))
                    .fix("export again with every DDL row, so that its CREATE TABLE is among them"))
            }
            (None, is_wanted) => {
                self.check_spelling(row)?;
                if is_wanted && end == End::Growing && !row.table.starts_with("SYS_IOT_OVER_") {
                    return Err(Error::failed(format!("a policy names {name}, and tables.json doesn't list it"))
                        .fix("add it to tables.json, or name the tables one by one in the policy"));
                }
                self.pass_over(row).map(|()| Fate::PassedOver)
            }
        }
    }

    /// Fails if the row's table is listed in another letter case only.
    pub(super) fn check_spelling(&self, row: &RedoRow) -> Result<()> {
        let name = TableName::new(row.owner, row.table);
        match self.by_folded_name.get(&folded(row.owner, row.table)).filter(|_| !self.by_name.contains_key(&name)) {
            Some(index) => {
                let listed = &self.tables[*index].layout.name;
                Err(Error::failed(format!("this row is of {name}, and tables.json lists {listed}"))
                    .fix("spell the name in both as the catalog does; if they are two tables, list both"))
            }
            None => Ok(()),
        }
    }

    fn was_passed_over(&self, owner: &str, name: &str) -> bool {
        self.passed_over.get(owner).is_some_and(|names| names.contains(name))
    }

    fn pass_over(&mut self, RedoRow { owner, table, .. }: &RedoRow) -> Result<()> {
        if self.was_passed_over(owner, table) {
            return Ok(());
        }
        if self.passed_over_count >= PASSED_OVER_MAX || owner.len().max(table.len()) > NAME_BYTES_MAX {
            let limit = format!("{PASSED_OVER_MAX} tables, with names of up to {NAME_BYTES_MAX} bytes");
            return Err(Error::failed(format!("what tables.json doesn't list is limited to {limit}"))
                .fix("leave the rows of other tables out of the export, as `redoferry-capture record` does"));
        }
        self.passed_over_count += 1;
        self.passed_over.entry((*owner).to_owned()).or_default().insert((*table).to_owned());
        Ok(())
    }

    /// The online catalog shows old redo under today's name.
    pub(super) fn check_renames(&self, tables: &Tables) -> Result<()> {
        match tables.captured().map(|table| &table.layout.name).find(|it| self.was_passed_over(&it.owner, &it.name)) {
            Some(name) => Err(Error::failed(format!("a table is renamed to {name}, and earlier rows bear that name"))
                .fix("give the table its `object_ids` in tables.json, as `redoferry-capture record` does")),
            None => Ok(()),
        }
    }

    /// Without object ids, a row that LogMiner couldn't name may belong to any of the tables.
    fn check_unnamed(&self, row: &RedoRow) -> Result<()> {
        if row.object_id != 0 && self.tables.iter().all(|table| !table.object_ids.is_empty()) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the change at SCN {} names no table: SEG_OWNER or TABLE_NAME is missing or unknown",
            row.scn
        ))
        .fix("mine with DICT_FROM_ONLINE_CATALOG and keep both columns, or use `redoferry-capture record`"))
    }
}
