//! A table's place in a stream.

use std::collections::BTreeMap;

use redoferry_common::config::{Config, TableRule};
use redoferry_common::{Error, LogPosition, Result, TableId, is_within};
use serde::{Deserialize, Serialize};

use super::View;
use crate::jobs::Jobs;
use crate::journal::{Journal, Serial};
use crate::store::Store;
use crate::tables::{Layout, Tables};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Member {
    pub policy: String,
    pub table: TableId,
    /// As of the last transaction released, which may be behind the journal.
    pub layout: Layout,
    pub phase: Phase,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    Waiting(Wait),
    Live,
    /// It was live once, and has missed changes since.
    Suspended,
}

/// Transactions that were open when a table came in lack their earlier rows of it, so it waits for those to end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Wait {
    pub scn: LogPosition,
    pub newest_serial: Serial,
    pub then_load: bool,
}

impl Wait {
    pub(super) fn is_over(&self, released_scn: LogPosition, journal: &Journal) -> bool {
        let mut held = journal.held();
        released_scn >= self.scn
            && !held.any(|it| it.serial <= self.newest_serial || it.start_scn.is_some_and(|scn| scn <= self.scn.0))
    }
}

/// The parts of a rule that decide what a destination holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Terms {
    key: Option<Vec<String>>,
    /// As the rule names them, and under any name that they were given since.
    excluded: Vec<String>,
    rows: Vec<(String, Vec<String>)>,
    mirrors: bool,
    target: String,
}

impl Terms {
    pub(super) fn of(rule: &TableRule, table: TableId, layout: &Layout, tables: &Tables) -> Self {
        Self {
            key: rule.key.clone(),
            excluded: tables.rule_as_of(table, layout, rule).exclude_columns,
            rows: rule.rows.clone(),
            mirrors: rule.operations.mirrors(),
            target: rule.target_of(&layout.name).quoted(),
        }
    }

    /// Whether a destination that was kept under `older` lacks something, or the journal does.
    pub(super) fn ask_more_than(&self, older: &Self, layout: &Layout) -> bool {
        (&self.key, &self.rows, &self.target) != (&older.key, &older.rows, &older.target)
            || self.mirrors && !older.mirrors
            || self.lift_exclusion_of(older, layout)
    }

    /// Whether they ask for no more than `older` did, but for fewer rows.
    pub(super) fn only_narrow(&self, older: &Self, layout: &Layout) -> bool {
        is_within(&self.rows, &older.rows)
            && !Self { rows: older.rows.clone(), ..self.clone() }.ask_more_than(older, layout)
    }

    /// Whether they let a row or column travel that `older` holds back.
    pub(super) fn reveal_more_than(&self, older: &Self, layout: &Layout) -> bool {
        !is_within(&self.rows, &older.rows) || self.lift_exclusion_of(older, layout)
    }

    fn lift_exclusion_of(&self, older: &Self, layout: &Layout) -> bool {
        older.excluded.iter().any(|name| !self.excluded.contains(name) && layout.id_of(name).is_some())
    }

    pub(super) fn view(&self, table: TableId, layout: &Layout, rule: &TableRule) -> Result<View> {
        let mut rule = rule.clone();
        rule.exclude_columns.clone_from(&self.excluded);
        View::new(table, layout, &rule)
    }

    /// Tells the operator of a column that is left out under a name which the rule doesn't have.
    pub(super) fn stale_exclusion(&self, layout: &Layout, rule: &TableRule) -> Option<Error> {
        let column = self.excluded.iter().find(|name| !rule.exclude_columns.contains(name))?;
        let message = format!(
            "column {column} of {} is left out, because `exclude_columns` has a former name of it",
            layout.name
        );
        let fix = "bring `exclude_columns` up to date, so that a node or a reload that starts afresh leaves it out too";
        Some(Error::usage(message).within(&rule.place).fix(fix))
    }
}

pub(super) fn state_prefix(policy: &str) -> String {
    format!("member/{policy}/")
}

impl Member {
    pub(super) fn waits_for_load(&self) -> bool {
        matches!(&self.phase, Phase::Waiting(wait) if wait.then_load)
    }

    pub(super) fn state_name(&self) -> String {
        format!("{}{}", state_prefix(&self.policy), self.table)
    }
}

/// Notes that the tables of disabled and removed policies are missing changes from here on.
pub(super) fn suspend_uncaptured(config: &Config, store: &mut Store) -> Result<()> {
    let mut suspended = BTreeMap::<_, Vec<_>>::new();
    for mut member in store.outbox.states::<Member>("member/")? {
        if member.phase != Phase::Suspended && config.captured_policies().all(|policy| policy.name != member.policy) {
            member.phase = Phase::Suspended;
            store.pass.save(member.state_name(), &member);
            suspended.entry(member.policy).or_default().push(member.table);
        }
    }
    for (policy, tables) in suspended {
        let mut jobs = Jobs::load(&store.outbox, &policy)?;
        tables.into_iter().for_each(|table| jobs.forget_table(table));
        jobs.keep_destinations(&|_| false);
        jobs.save(&policy, &[], &mut store.pass);
    }
    Ok(())
}
