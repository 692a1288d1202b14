//! Comparing the captured tables with the catalog, which shows what redo doesn't: a table that was redefined, one that
//! the login can't see, one that came with no DDL.

use redoferry_capture::source::{doubt, log_lost, restart_fix};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Error, Instant, Result, Shutdown, TableId, TableName};
use redoferry_oracle::{Session, catalog};

use super::site::Site;
use super::{Miner, dictionary, lapse};
use crate::journal::Intake;
use crate::reader::Reach;
use crate::tables::{Layout, Table, Tables};
use redoferry_capture::source::rules_for;

const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
/// The catalog shows DDL before its commit is in the log. Oracle writes its redo buffer at least this often.
const REDO_DELAY_MAX: Duration = Duration::from_secs(3);
/// One line of `status` tells of this many problems.
const PROBLEMS_TOLD_MAX: usize = 8;

/// When the next survey is due, and what the last one found. All of it can be found again, so none is saved.
#[derive(Default)]
pub(super) struct Watch {
    /// `None` while a survey is due.
    next_at: Option<Instant>,
    /// While capture is behind, no survey can be concluded, and the tables are only listed now and then.
    listed_at: Option<Instant>,
    /// Tables that differ from the catalog, and whose DDL has had its time to reach the log.
    awaited: BTreeSet<TableName>,
    unseen: Vec<Error>,
    faults: Vec<Error>,
    warnings: Vec<Error>,
}

impl Watch {
    pub(super) fn make_due(&mut self) {
        (self.next_at, self.listed_at) = (None, None);
    }

    pub(super) fn is_due(&self) -> bool {
        self.next_at.is_none()
    }
}

/// The catalog as it was before a pass's end was chosen, so that any DDL that it shows lies within the pass.
#[derive(Default)]
pub(super) struct Survey {
    own_ids: BTreeMap<TableName, u64>,
    visible: Vec<TableName>,
    /// The tables that have had DDL, or a flaw. One that is gone has further DDL coming.
    layouts: Vec<(TableId, Layout)>,
    flawed: BTreeSet<TableId>,
    faults: Vec<Error>,
    warnings: Vec<Error>,
}

impl Survey {
    fn read(session: &mut dyn Session, site: &Site, tables: &Tables, visible: Vec<TableName>) -> Result<Self> {
        let mut survey = Self { visible, ..Self::default() };
        for owner in dictionary::owners(tables.config()) {
            survey.own_ids.extend(dictionary::granted(session, |session| catalog::table_ids(session, owner))?);
        }
        for table in tables.captured().filter(|table| table.needs_check) {
            let Some(found) = catalog::table(session, &table.layout.name)? else { continue };
            let problems_before = survey.faults.len() + survey.warnings.len();
            for rule in rules_for(tables.config(), &found.name) {
                survey.faults.extend(dictionary::unminable(site, rule, &found));
                // Its rows stay exact: an update that lacks its key is looked up in the table, or stops capture.
                let level = dictionary::missing_logging(session, &site.logging(), rule, &found)?;
                survey.warnings.extend(level.map(|level| dictionary::updates_looked_up(rule, &found.name, level)));
            }
            survey.flawed.extend((survey.faults.len() + survey.warnings.len() > problems_before).then_some(table.id));
            survey.layouts.push((table.id, Layout::from_catalog(found)));
        }
        Ok(survey)
    }

    fn has_other_id(&self, table: &Table) -> bool {
        self.own_ids.get(&table.layout.name).is_none_or(|id| table.object_ids.first() != Some(id))
    }

    fn uncaptured<'a>(&'a self, tables: &'a Tables) -> impl Iterator<Item = &'a TableName> {
        self.visible.iter().filter(|name| tables.named(&name.owner, &name.name).is_none())
    }

    /// The tables of which the catalog says something else than redo has.
    fn differing(&self, tables: &Tables) -> BTreeSet<TableName> {
        let replaced = tables.captured().filter(|table| self.has_other_id(table)).map(|table| &table.layout.name);
        let reshaped = self.layouts.iter().filter(|(id, layout)| !layout.agrees_with(&tables.get(*id).layout));
        replaced.chain(reshaped.map(|(_, layout)| &layout.name)).chain(self.uncaptured(tables)).cloned().collect()
    }
}

impl Miner {
    /// Looks at the catalog if that is due. Only a pass that reads all the redo can be compared with it.
    pub(super) fn survey(&mut self, tables: &Tables) -> Result<Option<Survey>> {
        self.watch.next_at.take_if(|at| *at <= Instant::now());
        let is_listed = self.watch.listed_at.is_some_and(|at| at.elapsed() < SURVEY_INTERVAL);
        if !self.watch.is_due() || is_listed && !self.was_current {
            return Ok(None);
        }
        let (beginning, was_current) = (self.position.beginning, self.was_current);
        let (session, site) = self.tables_session();
        lapse::check_datafiles(session, beginning)?;
        let (visible, unseen) = dictionary::named_tables(session, tables.config())?;
        let survey = was_current.then(|| Survey::read(session, site, tables, visible)).transpose()?;
        (self.watch.unseen, self.watch.listed_at) = (unseen, Some(Instant::now()));
        Ok(survey)
    }

    /// Adds what the catalog shows to the `reach` of a pass. Says whether the pass may be kept.
    pub(super) fn compare(&mut self, survey: Option<Survey>, intake: &mut Intake, reach: &mut Reach) -> Result<bool> {
        let (with_ddl, has_reshaped) = (&intake.seen.tables_with_ddl, intake.seen.first_reshape_scn.is_some());
        self.watch.awaited.retain(|name| !has_reshaped && !with_ddl.contains(name));
        let is_settled =
            reach.progress.is_current && !has_reshaped && intake.journal.held().all(|it| it.effects.is_empty());
        if let Some(survey) = survey.filter(|_| is_settled) {
            let mut differing = survey.differing(intake.tables);
            differing.retain(|name| !with_ddl.contains(name));
            let has_waited = differing.is_subset(&self.watch.awaited);
            self.watch.awaited = differing;
            if !has_waited {
                Shutdown::default().wait(REDO_DELAY_MAX);
                return Ok(false);
            }
            self.conclude(survey, with_ddl, intake.tables, reach)?;
            self.watch.next_at = Some(Instant::now() + SURVEY_INTERVAL);
        }
        if with_ddl.iter().any(|name| rules_for(intake.tables.config(), name).next().is_some()) {
            self.watch.make_due();
        }
        reach.progress.fault = together(self.watch.unseen.iter().chain(&self.watch.faults));
        reach.progress.warning = together(reach.progress.warning.iter().chain(&self.watch.warnings));
        Ok(true)
    }

    /// Takes the catalog's word, now that no DDL in redo is left to explain a difference.
    fn conclude(
        &mut self,
        mut survey: Survey,
        with_ddl: &[TableName],
        tables: &mut Tables,
        reach: &mut Reach,
    ) -> Result<()> {
        let replaced = tables.captured().filter(|table| survey.has_other_id(table));
        let mut faults = Vec::new();
        for name in replaced.map(|table| &table.layout.name).filter(|name| !with_ddl.contains(name)) {
            match survey.own_ids.get(name) {
                Some(id) => return Err(other_object(name, *id)),
                None => faults.push(vanished(name)),
            }
        }
        for name in survey.uncaptured(tables).filter(|name| !with_ddl.contains(name)) {
            match self.newcomer(name, tables.config()) {
                Ok(table) if table.object_ids.iter().all(|id| tables.with_object_id(*id).is_none()) => {
                    reach.newcomers.push(table)
                }
                // It is a captured table under a new name, and the old name has its fault.
                Ok(_) => {}
                Err(flaw) if flaw.class() == redoferry_common::Class::Usage => faults.push(flaw),
                Err(error) => return Err(error),
            }
        }
        for (id, layout) in survey.layouts.into_iter().filter(|(_, layout)| !with_ddl.contains(&layout.name)) {
            reach.effects.extend(tables.confirm(id, layout));
            if survey.flawed.contains(&id) {
                tables.edit(id, |table| table.needs_check = true);
            }
        }
        survey.faults.extend(faults);
        (self.watch.faults, self.watch.warnings) = (survey.faults, survey.warnings);
        Ok(())
    }

    fn newcomer(&mut self, name: &TableName, config: &Config) -> Result<Table> {
        let (session, site) = self.tables_session();
        let mut table = dictionary::find_table(session, site, name, config)?;
        self.date(std::slice::from_mut(&mut table))?;
        Ok(table)
    }
}

pub(super) fn other_object(table: &TableName, object_id: u64) -> Error {
    let cause = format!("its name now belongs to another object ({object_id}), as after DBMS_REDEFINITION or a rename");
    doubt(table, cause)
}

fn vanished(table: &TableName) -> Error {
    log_lost(format!("{table} is gone from the source, and redo showed no DROP or RENAME of it"))
        .fix(restart_fix("take it out of the policy, or "))
}

/// Several problems as one.
fn together<'a>(problems: impl Iterator<Item = &'a Error>) -> Option<Error> {
    let (mut messages, mut fixes, mut untold) = (Vec::new(), Vec::new(), 0);
    for problem in problems {
        if messages.len() == PROBLEMS_TOLD_MAX {
            untold += 1;
        } else {
            messages.push(problem.message().to_owned());
            fixes.extend(problem.next_step().filter(|fix| !fixes.contains(fix)));
        }
    }
    messages.extend((untold > 0).then(|| format!("and {untold} more, which `redoferry check` lists")));
    (!messages.is_empty()).then(|| Error::failed(messages.join("; ")).fix(fixes.join(" ")))
}
