//! An export as a source of redo: `tables.json`, and files of `V$LOGMNR_CONTENTS` rows.

mod client_text;
mod files;
mod folder;
pub(crate) mod format;
mod listing;
mod order;
mod reader;
mod spool;
mod summary;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use redoferry_capture::source::Store;
use redoferry_common::codec::BATCH_WEIGHT_USUAL;
use redoferry_common::config::{Config, TableRule};
use redoferry_common::{Error, LogPosition, Result, TableName, Xid};
use serde::{Deserialize, Serialize};

use crate::journal::Intake;
use crate::reader::{Reach, RedoReader};
use crate::row::{Joiner, code};
use crate::tables::{Effect, Encodings, Table};
use files::{Files, Next};
use format::ExportRow;
pub use format::{read_facts, read_tables};
use listing::{Fate, Listing, PassedOver};
use order::Order;
use spool::End;
pub(crate) use summary::Tally;
pub use summary::{ExportCommit, ExportSummary};

const POSITION_STATE: &str = "export position";
/// So that a pass makes one full batch, not one and a sliver.
const PASS_WEIGHT: usize = BATCH_WEIGHT_USUAL * 9 / 10;
/// Bounds a pass through rows that no policy wants.
const PASS_ROWS_MAX: usize = 200_000;
/// The way forward when rows that were sent are wrong, or others should have gone before them.
const ANEW_FIX: &str = "start again with a corrected export, as docs/guides/exports.md#starting-again shows";
const START_FIX: &str = "export again with every START, COMMIT and ROLLBACK row, which have no SEG_OWNER, and from an \
                         SCN before the transaction began; docs/guides/exports.md has the query";

/// The tables that an export describes.
pub fn export_tables(folder: &Path) -> Result<Vec<TableName>> {
    Ok(format::read_tables(folder)?.into_iter().map(|table| table.layout.name).collect())
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// The current file, the rows read from it, and below, the SCN of its first. Version 1 saved no more of the files.
    file: String,
    rows: u64,
    scn: u64,
    file_scn: u64,
    passed_over: PassedOver,
}

/// Where a pass that is read again must end.
#[derive(Clone, Copy)]
struct Limit {
    rows: usize,
    is_current: bool,
}

#[derive(Default)]
struct Pass {
    reach: Reach,
    rows: usize,
    /// The count of rows at the last place where the pass could have ended, and at the last such end of a file.
    whole_rows: usize,
    rows_of_whole_files: usize,
    /// Transactions that have changes and no START. The pass goes on until they roll back, and saves nothing of them,
    /// so that the file can still be replaced.
    unstarted: HashMap<(u32, Xid), String>,
}

pub(crate) struct ExportSource {
    folder: PathBuf,
    end: End,
    listing: Listing,
    files: Files,
    order: Order,
    limit: Option<Limit>,
    tally: Option<Rc<RefCell<Tally>>>,
}

impl ExportSource {
    /// Opens an export to which more may be written.
    pub(crate) fn growing(folder: &Path) -> Result<Self> {
        Self::open(folder, End::Growing)
    }

    /// Opens an export that is complete, and keeps the tally up to date while it is read.
    pub(crate) fn complete(folder: &Path, tally: Rc<RefCell<Tally>>) -> Result<Self> {
        Ok(Self { tally: Some(tally), ..Self::open(folder, End::Final)? })
    }

    fn open(folder: &Path, end: End) -> Result<Self> {
        let (listing, files) = (Listing::read(folder)?, Files::new(folder, end));
        Ok(Self { folder: folder.to_owned(), end, listing, files, order: Order::default(), limit: None, tally: None })
    }

    fn read_rows(&mut self, pass: &mut Pass, intake: &mut Intake, below_scn: u64, limit: Option<Limit>) -> Result<()> {
        loop {
            let is_whole = !intake.joiner.is_midway() && pass.unstarted.is_empty();
            if is_whole {
                pass.whole_rows = pass.rows;
                if let Some(limit) = limit.filter(|limit| pass.rows >= limit.rows) {
                    pass.reach.progress.is_current = limit.is_current;
                    return Ok(());
                }
                if intake.seen.weight > PASS_WEIGHT || pass.rows > PASS_ROWS_MAX {
                    return Ok(());
                }
            }
            let mut next = Next::Row;
            if !self.files.peek_in_file()? {
                pass.rows_of_whole_files = pass.whole_rows;
                next = self.files.peek_in_next_file()?;
            }
            if next == Next::Nothing {
                pass.reach.progress.is_current = true;
                return Ok(());
            }
            if !self.take(next, pass, intake, below_scn).map_err(|error| error.within(self.files.place()))? {
                return Ok(());
            }
            self.files.consume();
            pass.rows += 1;
        }
    }

    /// Takes in the row that was found, unless it must wait for the next pass.
    fn take(&mut self, next: Next, pass: &mut Pass, intake: &mut Intake, below_scn: u64) -> Result<bool> {
        let parsed = ExportRow::parse(self.files.row())?;
        let row = parsed.as_redo()?;
        if row.scn >= below_scn {
            return Ok(false);
        }
        let digest = order::digest_of(&row);
        if next == Next::FirstRow {
            self.order.check_first_row(&row, digest)?;
        }
        let mut table = intake.tables.of_row(&row);
        if table.is_none() && row.is_change() {
            match self.listing.decide(&row, intake.tables, self.end)? {
                Fate::PassedOver => self.tally.iter().for_each(|it| it.borrow_mut().summary.note_unlisted(&row)),
                Fate::Irrelevant => {}
                Fate::Taken => table = intake.tables.of_row(&row),
                Fate::AwaitsTable(effect) => {
                    pass.reach.effects.push(effect);
                    return Ok(false);
                }
            }
        } else if table.is_none() && row.code == code::DDL {
            self.listing.check_spelling(&row)?;
        }
        if table.is_some() && row.is_change() {
            self.order.check_container(&row)?;
        }
        self.order.admit(&row, digest)?;
        if let Some(tally) = &self.tally {
            tally.borrow_mut().summary.note(&row, digest, table.map(|id| intake.tables.get(id)));
        }

        let (id @ (container, xid), operation) = ((row.container, row.xid), row.code);
        let was_known = operation == code::START || intake.journal.knows(container, xid);
        match operation {
            // An empty commit of no thread has no START.
            code::COMMIT if !was_known && parsed.has_no_thread() => return Ok(true),
            code::COMMIT if pass.unstarted.contains_key(&id) => return Err(no_start(xid)),
            _ => {}
        }
        let ddl_count = intake.seen.tables_with_ddl.len();
        intake.take(row)?;
        if !was_known && intake.journal.knows(container, xid) {
            pass.unstarted.insert(id, self.files.place());
        } else if operation == code::ROLLBACK && !pass.unstarted.is_empty() {
            let is_in_slot =
                |(other, it): &(u32, Xid)| (*other, it.segment, it.slot) == (container, xid.segment, xid.slot);
            pass.unstarted.retain(|id, _| !is_in_slot(id));
        }
        if intake.seen.tables_with_ddl.len() > ddl_count {
            self.listing.check_renames(intake.tables)?;
        }
        Ok(true)
    }

    /// Checks that the pass ends where nothing is amiss.
    fn check_end(&self, pass: &Pass, intake: &Intake) -> Result<()> {
        if let Some(((_, xid), place)) = pass.unstarted.iter().min_by_key(|(_, place)| (place.len(), *place)) {
            return Err(no_start(*xid).within(place));
        }
        if !pass.reach.progress.is_current {
            return Ok(());
        }
        if intake.joiner.is_midway() && self.files.is_abandoned() {
            return Err(Joiner::broken_off().within(self.files.place()));
        }
        // Version 1 saved such transactions.
        match intake.journal.held().find(|it| it.start_scn.is_none() && it.has_records()) {
            Some(it) => Err(Error::failed(no_start(it.xid).message()).fix(ANEW_FIX)),
            None => Ok(()),
        }
    }
}

fn no_start(xid: Xid) -> Error {
    Error::failed(format!("transaction {xid} has changes, but its START was never read")).fix(START_FIX)
}

impl RedoReader for ExportSource {
    fn encodings(&self) -> Encodings {
        self.listing.facts.encodings.clone()
    }

    fn restore(&mut self, store: &Store) -> Result<bool> {
        let saved: Option<Position> = store.state(POSITION_STATE)?;
        let has_position = saved.is_some();
        let Position { file, rows, scn, file_scn, passed_over } = saved.unwrap_or_default();
        self.listing.restore(passed_over);
        self.files.restore(store)?;
        let order = Order::load(store)?;
        if order.is_none() && rows > 0 {
            self.files.begin_behind(&file, file_scn, rows)?;
        }
        self.order = order.unwrap_or_else(|| Order::behind(scn));
        Ok(has_position)
    }

    fn find_tables(&mut self, rule: &TableRule, _: &Config) -> Result<Vec<Table>> {
        self.listing.refresh(&self.folder)?;
        let found: Vec<_> =
            self.listing.tables.iter().filter(|table| rule.pattern.matches(&table.layout.name)).cloned().collect();
        if found.is_empty() && !rule.pattern.is_wildcard() {
            let message = format!("{} has no table {}", self.folder.join("tables.json").display(), rule.pattern);
            return Err(Error::usage(message)
                .within(&rule.place)
                .fix("correct the name; it folds to upper case unless quoted"));
        }
        Ok(found)
    }

    fn read_pass(&mut self, intake: &mut Intake, below_scn: u64) -> Result<Option<Reach>> {
        let (mut pass, limit) = (Pass::default(), self.limit.take());
        self.files.survey()?;
        let read = self.read_rows(&mut pass, intake, below_scn, limit).and_then(|()| self.check_end(&pass, intake));
        self.limit = match read {
            // The files before the faulty one are good, and shouldn't wait for it.
            Err(_) if self.end == End::Growing && limit.is_none() && pass.rows_of_whole_files > 0 => {
                Some(Limit { rows: pass.rows_of_whole_files, is_current: false })
            }
            Err(error) => return Err(error),
            Ok(()) if intake.joiner.is_midway() => {
                Some(Limit { rows: pass.whole_rows, is_current: pass.reach.progress.is_current })
            }
            Ok(()) => None,
        };
        if self.limit.is_some() {
            return Ok(None);
        }
        self.files.note_place();
        if let Some(tally) = &self.tally {
            tally.borrow_mut().bytes = self.files.progress();
        }
        let has_moved = self.files.has_unsaved() || pass.reach.effects.iter().any(Effect::changes_layout);
        (pass.reach.progress.through, pass.reach.progress.has_moved) = (LogPosition(self.order.scn()), has_moved);
        Ok(Some(pass.reach))
    }

    fn save(&self, store: &mut Store) {
        let (file, file_scn, rows) = self.files.current().unwrap_or_default();
        let passed_over = self.listing.passed_over.clone();
        store.save(
            POSITION_STATE,
            &Position { file: file.to_owned(), rows, scn: self.order.scn(), file_scn, passed_over },
        );
        self.files.save(store);
        self.order.save(store);
    }

    fn adoptable(&self) -> Option<Vec<TableName>> {
        Some(self.listing.tables.iter().map(|table| table.layout.name.clone()).collect())
    }
}
