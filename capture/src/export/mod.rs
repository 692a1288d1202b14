//! An export as a source of redo: `tables.json`, and `*.jsonl` files of `V$LOGMNR_CONTENTS` rows.

pub(crate) mod format;
mod lines;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::config::{Config, TableRule};
use redoferry_common::{Error, Result, TableName};
use redoferry_oracle::Session;
use redoferry_queue::{Outbox, PassCommit};
use serde::{Deserialize, Serialize};

use crate::journal::Intake;
use crate::row::{Joiner, RedoRow, code};
use crate::source::{Beginning, Reach, RedoSource};
use crate::tables::{Encodings, Table, Tables};
use format::{ExportRow, SourceFacts};
use lines::{Lines, Place};

const POSITION_STATE: &str = "export position";
/// So that a pass makes one full batch, not one and a sliver.
const PASS_WEIGHT: usize = BATCH_WEIGHT_USUAL * 9 / 10;
/// Bounds a pass through rows that no policy wants.
const PASS_ROWS_MAX: usize = 200_000;
/// Their names are saved with each pass.
const PASSED_OVER_MAX: usize = 100_000;
/// Oracle's 128 bytes, turned into UTF-8.
const NAME_BYTES_MAX: usize = 3 * 128;

/// The tables that an export describes.
pub fn export_tables(folder: &Path) -> Result<Vec<TableName>> {
    Ok(format::read_tables(folder)?.into_iter().map(|table| table.layout.name).collect())
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    place: Place,
    scn: u64,
    /// The SCN of the current file's first row.
    file_scn: u64,
    /// Owners and names that had changes, and were not ours at the time.
    passed_over: BTreeMap<String, BTreeSet<String>>,
}

pub(crate) struct ExportSource {
    folder: PathBuf,
    /// Whether more may be written to it.
    is_growing: bool,
    tables: Vec<Table>,
    facts: SourceFacts,
    position: Position,
    passed_over_count: usize,
    /// `None` whenever it may have read past the position.
    lines: Option<Lines>,
    read_bytes: Rc<Cell<u64>>,
}

impl ExportSource {
    pub(crate) fn open(folder: &Path, is_growing: bool) -> Result<Self> {
        let (tables, facts) = (format::read_tables(folder)?, format::read_facts(folder)?);
        let (position, passed_over_count, lines, read_bytes) = Default::default();
        Ok(Self {
            folder: folder.to_owned(),
            is_growing,
            tables,
            facts,
            position,
            passed_over_count,
            lines,
            read_bytes,
        })
    }

    pub(crate) fn read_bytes(&self) -> Rc<Cell<u64>> {
        self.read_bytes.clone()
    }

    pub(crate) fn total_bytes(&self) -> Result<u64> {
        let sizes =
            lines::file_names(&self.folder)?.into_iter().filter_map(|name| self.folder.join(name).metadata().ok());
        Ok(sizes.map(|file| file.len()).sum())
    }

    /// Notes a change that no table of ours takes, and fails if it might be one of theirs all the same.
    fn check_is_foreign(&mut self, row: &RedoRow) -> Result<()> {
        let (owner, table) = (row.owner, row.table);
        if owner.is_empty() || table.is_empty() || table.starts_with("OBJ# ") {
            return self.check_unnamed(row);
        }
        let mut listed = self.tables.iter().map(|table| &table.layout.name);
        if self.position.passed_over.get(owner).is_some_and(|names| names.contains(table))
            || listed.clone().any(|it| it.owner == owner && it.name == table)
        {
            return Ok(());
        }
        if let Some(name) = listed.find(|it| it.owner.to_uppercase() == owner && it.name.to_uppercase() == table) {
            return Err(Error::failed(format!("this row is of {owner}.{table}, and tables.json lists {name}"))
                .fix("spell the name there as the catalog does; if they are two tables, list both"));
        }
        if self.passed_over_count >= PASSED_OVER_MAX || owner.len().max(table.len()) > NAME_BYTES_MAX {
            let limit = format!("{PASSED_OVER_MAX} tables, with names of up to {NAME_BYTES_MAX} bytes");
            return Err(Error::failed(format!("what tables.json doesn't list is limited to {limit}"))
                .fix("leave the rows of other tables out of the export, as `redoferry-capture record` does"));
        }
        self.passed_over_count += 1;
        self.position.passed_over.entry(owner.to_owned()).or_default().insert(table.to_owned());
        Ok(())
    }

    /// The online catalog shows old redo under today's name.
    fn check_renames(&self, tables: &Tables) -> Result<()> {
        let passed_over = &self.position.passed_over;
        let was_passed_over =
            |it: &&TableName| passed_over.get(&it.owner).is_some_and(|names| names.contains(&it.name));
        match tables.captured().map(|table| &table.layout.name).find(was_passed_over) {
            Some(name) => Err(Error::failed(format!("a table is renamed to {name}, and earlier rows bear that name"))
                .fix("give the table its `object_ids` in tables.json, as `redoferry-capture record` does")),
            None => Ok(()),
        }
    }

    fn check_file_order(&mut self, first_scn: u64) -> Result<()> {
        if first_scn < std::mem::replace(&mut self.position.file_scn, first_scn) {
            return Err(Error::failed(format!("this file begins at SCN {first_scn}, before the one that it follows"))
                .fix("files are read in name order, where 10 comes before 9: pad their numbers with zeros"));
        }
        Ok(())
    }

    fn take(&mut self, parsed: &ExportRow, row: RedoRow, is_first_of_file: bool, intake: &mut Intake) -> Result<()> {
        if is_first_of_file {
            self.check_file_order(row.scn)?;
        }
        if row.is_change() && intake.tables.of_row(&row).is_none() {
            self.check_is_foreign(&row)?;
        }
        // An empty commit of no thread has no START.
        if row.code == code::COMMIT && parsed.has_no_thread() && !intake.journal.knows(row.container, row.xid) {
            return Ok(());
        }
        let ddl_count = intake.seen.tables_with_ddl.len();
        intake.take(row)?;
        if intake.seen.tables_with_ddl.len() > ddl_count { self.check_renames(intake.tables) } else { Ok(()) }
    }

    /// Without object ids, a row that LogMiner couldn't name may belong to any of the tables.
    fn check_unnamed(&self, row: &RedoRow) -> Result<()> {
        let is_temporary = row.sql.starts_with(b"/* No SQL_REDO for temporary");
        if is_temporary || row.object_id != 0 && self.tables.iter().all(|table| !table.object_ids.is_empty()) {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the change at SCN {} names no table: SEG_OWNER or TABLE_NAME is missing or unknown",
            row.scn
        ))
        .fix("mine with DICT_FROM_ONLINE_CATALOG and keep both columns, or use `redoferry-capture record`"))
    }
}

impl RedoSource for ExportSource {
    fn encodings(&self) -> Encodings {
        self.facts.encodings.clone()
    }

    fn restore(&mut self, outbox: &Outbox) -> Result<bool> {
        let saved: Option<Position> = outbox.state(POSITION_STATE)?;
        if saved.is_none() && crate::progress(outbox)?.is_some() {
            return Err(crate::live::other_source("an export"));
        }
        self.position = saved.clone().unwrap_or_default();
        self.passed_over_count = self.position.passed_over.values().map(BTreeSet::len).sum();
        self.lines.take_if(|lines| *lines.place() != self.position.place);
        Ok(saved.is_some())
    }

    fn begin(&mut self, _: &Config) -> Result<()> {
        Ok(())
    }

    fn beginning(&self) -> Beginning {
        Beginning::default()
    }

    fn find_tables(&mut self, rule: &TableRule, _: &Config) -> Result<Vec<Table>> {
        let mut found: Vec<_> =
            self.tables.iter().filter(|table| rule.pattern.matches(&table.layout.name)).cloned().collect();
        if found.is_empty() && !rule.pattern.is_wildcard() {
            let message = format!("{} has no table {}", self.folder.join("tables.json").display(), rule.pattern);
            return Err(Error::usage(message)
                .within(&rule.place)
                .fix("correct the name; it folds to upper case unless quoted"));
        }
        for table in &mut found {
            (table.known_from_scn, table.is_backdated) = (self.facts.tables_as_of_scn, self.facts.tables_as_of_scn > 0);
        }
        Ok(found)
    }

    fn read_pass(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>> {
        let mut lines = match self.lines.take() {
            Some(lines) => lines,
            None => Lines::open(&self.folder, &self.position.place, self.is_growing, self.read_bytes.clone())?,
        };
        let (mut reach, mut line) = (Reach::default(), Vec::new());
        for count in 0.. {
            if !intake.joiner.is_midway() && (intake.seen.weight > PASS_WEIGHT || count > PASS_ROWS_MAX) {
                break;
            }
            if !lines.next(&mut line)? {
                reach.is_current = true;
                break;
            }
            let parsed = ExportRow::parse(&line).map_err(|error| error.within(lines.describe()))?;
            let row = parsed.as_redo().map_err(|error| error.within(lines.describe()))?;
            if row.scn >= below_scn {
                break;
            }
            let scn = row.scn;
            self.take(&parsed, row, lines.place().is_first_of_file(), intake)
                .map_err(|error| error.within(lines.describe()))?;
            if !intake.joiner.is_midway() {
                self.position.place.clone_from(lines.place());
                (self.position.scn, reach.has_moved) = (self.position.scn.max(scn), true);
            }
        }
        if intake.joiner.is_midway() && !self.is_growing && reach.is_current {
            return Err(Joiner::broken_off().within(lines.describe()));
        }
        self.lines = Some(lines).filter(|lines| *lines.place() == self.position.place);
        reach.horizon_scn = self.position.scn;
        Ok(Some(reach))
    }

    fn save(&self, pass: &mut PassCommit) {
        pass.save(POSITION_STATE, &self.position);
    }

    fn session(&mut self) -> Option<&mut dyn Session> {
        None
    }

    fn needs_strict_order(&self) -> bool {
        false
    }

    fn adoptable(&self) -> Option<Vec<TableName>> {
        Some(self.tables.iter().map(|table| table.layout.name.clone()).collect())
    }
}
