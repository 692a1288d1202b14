//! Compares the captured tables with the catalog. That reveals what redo does not show: a redefined table, a table that
//! the login cannot see, or a table that appeared without DDL.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redoferry_capture::source::{log_lost, restart_fix, rules_for};
use redoferry_common::config::Config;
use redoferry_common::{Class, Error, Instant, Result, Shutdown, TableId, TableName};
use redoferry_oracle::catalog;

use super::{Dictionary, LogMiner, PassOutcome, dictionary, disabled_logging};
use crate::buffer::Assembler;
use crate::reader::{PassResult, StartBounds};
use crate::tables::{Layout, Table, TableRegistry, confirm_layout};

const COMPARISON_INTERVAL: Duration = Duration::from_secs(5);
/// How long DDL that the catalog shows may take to reach the log. Oracle writes its redo buffer at least this often.
const REDO_DELAY_MAX: Duration = Duration::from_secs(3);
/// The most problems in one line of `status`.
const PROBLEMS_SHOWN_MAX: usize = 8;

/// Schedules the comparisons, and keeps the last findings. Nothing is saved, because a restart finds it all again.
#[derive(Default)]
pub(super) struct CatalogMonitor {
    /// Whether the last pass reached the current SCN.
    pub was_current: bool,
    /// When the next comparison is due. `None` if it is due now.
    next_at: Option<Instant>,
    /// When the tables were last listed. While capture is behind, they are listed now and then, but not compared.
    listed_at: Option<Instant>,
    /// Tables that differ from the catalog, and whose DDL has had time to reach the log.
    still_differing: BTreeSet<TableName>,
    hidden: Vec<Error>,
    faults: Vec<Error>,
    warnings: Vec<Error>,
}

impl CatalogMonitor {
    pub(super) fn make_due(&mut self) {
        (self.next_at, self.listed_at) = (None, None);
    }

    pub(super) fn is_due(&self) -> bool {
        self.next_at.is_none()
    }

    /// Reads the catalog if a comparison is due. Only a pass that has caught up with the redo can be compared.
    pub(super) fn snapshot(
        &mut self,
        dictionary: Dictionary,
        tables: &TableRegistry,
        start_bounds: StartBounds,
    ) -> Result<Option<CatalogSnapshot>> {
        self.next_at.take_if(|at| *at <= Instant::now());
        let is_listed = self.listed_at.is_some_and(|at| at.elapsed() < COMPARISON_INTERVAL);
        if !self.is_due() || is_listed && !self.was_current {
            return Ok(None);
        }
        disabled_logging::check_datafiles(dictionary.session, start_bounds)?;
        let (visible, hidden) = dictionary::named_tables(dictionary.session, tables.config())?;
        let snapshot = self.was_current.then(|| CatalogSnapshot::read(dictionary, tables, visible)).transpose()?;
        (self.hidden, self.listed_at) = (hidden, Some(Instant::now()));
        Ok(snapshot)
    }

    /// Compares a pass with the snapshot, and adds the findings to the pass's `result`.
    pub(super) fn compare(
        &mut self,
        logminer: &mut LogMiner,
        snapshot: Option<CatalogSnapshot>,
        assembler: &mut Assembler,
        result: &mut PassResult,
    ) -> Result<PassOutcome> {
        let (with_ddl, has_layout_change) =
            (&assembler.stats.tables_with_ddl, assembler.stats.first_layout_change_scn.is_some());
        self.still_differing.retain(|name| !has_layout_change && !with_ddl.contains(name));
        let is_settled =
            result.progress.is_current && !has_layout_change && assembler.buffer.iter().all(|it| it.effects.is_empty());
        if let Some(snapshot) = snapshot.filter(|_| is_settled) {
            let mut differing = snapshot.differing(assembler.tables);
            differing.retain(|name| !with_ddl.contains(name));
            let has_waited = differing.is_subset(&self.still_differing);
            self.still_differing = differing;
            if !has_waited {
                Shutdown::default().wait(REDO_DELAY_MAX);
                return Ok(PassOutcome::Discard);
            }
            self.accept_snapshot(logminer, snapshot, with_ddl, assembler.tables, result)?;
            self.next_at = Some(Instant::now() + COMPARISON_INTERVAL);
        }
        if with_ddl.iter().any(|name| assembler.tables.is_wanted(name)) {
            self.make_due();
        }
        result.progress.fault = combined(self.hidden.iter().chain(&self.faults));
        result.progress.warning = combined(result.progress.warning.iter().chain(&self.warnings));
        Ok(PassOutcome::Keep)
    }

    /// Accepts the catalog's view, now that no unread DDL can explain a difference.
    fn accept_snapshot(
        &mut self,
        logminer: &mut LogMiner,
        mut snapshot: CatalogSnapshot,
        with_ddl: &[TableName],
        tables: &mut TableRegistry,
        result: &mut PassResult,
    ) -> Result<()> {
        let replaced = tables.captured().filter(|table| snapshot.has_other_id(table));
        let mut faults = Vec::new();
        for name in replaced.map(|table| &table.layout.name).filter(|name| !with_ddl.contains(name)) {
            match snapshot.own_ids.get(name) {
                Some(id) => return Err(dictionary::other_object(name, *id)),
                None => faults.push(vanished(name)),
            }
        }
        for name in snapshot.uncaptured(tables).filter(|name| !with_ddl.contains(name)) {
            match self.read_new_table(logminer, name, tables.config()) {
                Ok(table) if table.object_ids.iter().all(|id| tables.with_object_id(*id).is_none()) => {
                    result.new_tables.push(table)
                }
                // This is a captured table under a new name. The old name is reported as vanished.
                Ok(_) => {}
                Err(problem) if problem.class() == Class::Usage => faults.push(problem),
                Err(error) => return Err(error),
            }
        }
        for (id, layout) in snapshot.layouts.into_iter().filter(|(_, layout)| !with_ddl.contains(&layout.name)) {
            result.effects.extend(confirm_layout(tables, id, layout));
            if snapshot.with_problems.contains(&id) {
                tables.edit(id, |table| table.needs_check = true);
            }
        }
        snapshot.faults.extend(faults);
        (self.faults, self.warnings) = (snapshot.faults, snapshot.warnings);
        Ok(())
    }

    fn read_new_table(&mut self, logminer: &mut LogMiner, name: &TableName, config: &Config) -> Result<Table> {
        let mut table = logminer.dictionary().find_table(name, config)?;
        logminer.set_known_from(std::slice::from_mut(&mut table))?;
        self.make_due();
        Ok(table)
    }
}

/// The catalog as read before a pass's end was chosen, so that any DDL that the snapshot shows lies within the pass.
#[derive(Default)]
pub(super) struct CatalogSnapshot {
    own_ids: BTreeMap<TableName, u64>,
    visible: Vec<TableName>,
    /// The layouts of the tables that need a check. A missing table is left out, because more DDL is coming for it.
    layouts: Vec<(TableId, Layout)>,
    with_problems: BTreeSet<TableId>,
    faults: Vec<Error>,
    warnings: Vec<Error>,
}

impl CatalogSnapshot {
    fn read(dictionary: Dictionary, tables: &TableRegistry, visible: Vec<TableName>) -> Result<Self> {
        let Dictionary { session, database } = dictionary;
        let mut snapshot = Self { visible, ..Self::default() };
        for owner in dictionary::owners(tables.config()) {
            snapshot.own_ids.extend(dictionary::query_granted(session, |session| catalog::table_ids(session, owner))?);
        }
        for table in tables.captured().filter(|table| table.needs_check) {
            let Some(found) = catalog::table(session, &table.layout.name)? else { continue };
            let problems_before = snapshot.faults.len() + snapshot.warnings.len();
            for rule in rules_for(tables.config(), &found.name) {
                snapshot.faults.extend(dictionary::unminable(database, rule, &found));
                // This is only a warning, because an update without its key is looked up, or stops capture.
                let level = dictionary::missing_logging(session, &database.logging, rule, &found)?;
                let warning = level.map(|level| dictionary::missing_logging_warning(rule, &found.name, level));
                snapshot.warnings.extend(warning);
            }
            let has_problems = snapshot.faults.len() + snapshot.warnings.len() > problems_before;
            snapshot.with_problems.extend(has_problems.then_some(table.id));
            snapshot.layouts.push((table.id, Layout::from_catalog(found)));
        }
        Ok(snapshot)
    }

    fn has_other_id(&self, table: &Table) -> bool {
        self.own_ids.get(&table.layout.name).is_none_or(|id| table.object_ids.first() != Some(id))
    }

    fn uncaptured<'a>(&'a self, tables: &'a TableRegistry) -> impl Iterator<Item = &'a TableName> {
        self.visible.iter().filter(|name| tables.find(name).is_none())
    }

    /// The tables on which the catalog and the redo disagree.
    fn differing(&self, tables: &TableRegistry) -> BTreeSet<TableName> {
        let replaced = tables.captured().filter(|table| self.has_other_id(table)).map(|table| &table.layout.name);
        let reshaped = self.layouts.iter().filter(|(id, layout)| !layout.agrees_with(&tables.get(*id).layout));
        replaced.chain(reshaped.map(|(_, layout)| &layout.name)).chain(self.uncaptured(tables)).cloned().collect()
    }
}

fn vanished(table: &TableName) -> Error {
    log_lost(format!("{table} is gone from the source, and redo showed no DROP or RENAME of it"))
        .fix(restart_fix("take it out of the policy, or "))
}

/// Combines several problems into one error.
fn combined<'a>(problems: impl Iterator<Item = &'a Error>) -> Option<Error> {
    let (mut messages, mut fixes, mut omitted) = (Vec::new(), Vec::new(), 0);
    for problem in problems {
        if messages.len() == PROBLEMS_SHOWN_MAX {
            omitted += 1;
        } else {
            messages.push(problem.message().to_owned());
            fixes.extend(problem.next_step().filter(|fix| !fixes.contains(fix)));
        }
    }
    messages.extend((omitted > 0).then(|| format!("and {omitted} more, which `redoferry check` lists")));
    (!messages.is_empty()).then(|| Error::failed(messages.join("; ")).fix(fixes.join(" ")))
}
