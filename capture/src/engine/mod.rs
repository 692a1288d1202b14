//! One pass after another: read, release, save.

mod asked;
mod commits;
mod duties;
mod progress;
mod trespass;

use std::collections::BTreeMap;
use std::sync::Arc;

use redoferry_common::config::{Config, InitialSync};
use redoferry_common::{Class, Error, Instant, LogPosition, Result, TableName, unix_seconds};
use redoferry_queue::{Outbox, PassCommit, Role, Severity};
use serde::{Deserialize, Serialize};

use crate::feedback::{self, Feedback};
use crate::journal::{Intake, Journal};
use crate::release::{Captured, Streams};
use crate::source::{Reach, RedoSource};
use crate::store::Store;
use crate::tables::{CharacterSet, Table, Tables, rule_in, rules_for};
pub(crate) use duties::Setbacks;
use progress::{OLDEST_OPEN_MAX, PROGRESS_STATE};
pub use progress::{Progress, progress};

const STOP_STATE: &str = "stop";
const SCANNED_STATE: &str = "scanned";

/// The error that ended the last pass, unless it was one that passes by itself.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stop {
    message: String,
    fix: String,
}

/// All that a discarded pass throws away and reads again from the outbox.
struct State {
    tables: Tables,
    journal: Journal,
    streams: Streams,
    progress: Progress,
    /// Capture and apply may have two databases with tables of the same names. Redo shows when it is one.
    does_apply_write_here: bool,
}

pub(crate) struct Engine {
    source: Box<dyn RedoSource>,
    store: Store,
    config: Arc<Config>,
    run: u64,
    /// `None` after an error, which may have left it half changed.
    state: Option<State>,
    /// The commit at which the last pass stopped.
    stopped_at_scn: Option<LogPosition>,
    stop: Option<Stop>,
    /// By request: the SCN that each waits for, once a pass has begun after it.
    marks: BTreeMap<u64, Option<LogPosition>>,
    pub setbacks: Setbacks,
    character_set: Option<String>,
    feedback: Feedback,
    pub captured: Captured,
}

impl Engine {
    pub(crate) fn new(source: Box<dyn RedoSource>, outbox: Outbox, config: Arc<Config>, run: u64) -> Result<Self> {
        let mut engine = Self {
            source,
            config: config.clone(),
            run,
            state: None,
            stopped_at_scn: None,
            stop: outbox.state(STOP_STATE)?.flatten(),
            store: Store::new(outbox),
            marks: BTreeMap::new(),
            setbacks: BTreeMap::new(),
            character_set: None,
            feedback: Feedback::default(),
            captured: Captured::default(),
        };
        engine.adopt(config)?;
        Ok(engine)
    }

    pub(crate) fn outbox(&self) -> &Outbox {
        &self.store.outbox
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    fn load(&mut self, config: &Arc<Config>) -> Result<(State, bool)> {
        self.store.discard()?;
        let has_position = self.source.restore(&self.store.outbox)?;
        let tables = Tables::load(&self.store.outbox, config.clone(), self.source.encodings())?;
        let state = State {
            journal: Journal::load(&self.store)?,
            streams: Streams::load(&self.store.outbox, config.clone(), &tables, self.run)?,
            tables,
            progress: progress(&self.store.outbox)?.unwrap_or_default(),
            does_apply_write_here: self.store.outbox.state(trespass::APPLIED_HERE_STATE)?.unwrap_or(false),
        };
        Ok((state, has_position))
    }

    fn take_state(&mut self) -> Result<State> {
        match self.state.take() {
            Some(state) => Ok(state),
            None => Ok(self.load(&self.config.clone())?.0),
        }
    }

    pub(crate) fn write_feedback(&mut self) -> Result<()> {
        self.source.session().map_or(Ok(()), |session| self.feedback.update(&self.config, &self.store.outbox, session))
    }

    /// Puts a configuration in force. If it is refused, nothing has changed.
    pub(crate) fn adopt(&mut self, config: Arc<Config>) -> Result<()> {
        feedback::check_uncaptured(&config)?;
        if let Some(policy) = config
            .captured_policies()
            .find(|it| it.initial_sync == InitialSync::Always && self.source.session().is_none())
        {
            let refusal = asked::no_tables("`initial_sync`").within(format!("policy {}", policy.name));
            return Err(refusal.fix("take `initial_sync` out of the policy"));
        }
        self.state = None;
        let (mut state, has_position) = self.load(&config)?;
        if !has_position {
            self.source.begin(&config)?;
            state.progress.scn = self.source.beginning().skip_through_scn;
        }
        state.tables.retire_uncaptured();
        self.take_in_new_rules(&mut state.tables, &config, !has_position)?;
        state.streams.reconcile(
            &state.tables,
            state.journal.newest_serial(),
            has_position,
            self.source.session(),
            &mut self.store,
        )?;
        self.save(state)?;
        self.config = config;
        Ok(())
    }

    /// Looks in the catalog only for rules that it hasn't seen. Tables that appear later come in through their DDL,
    /// at the right place in redo.
    fn take_in_new_rules(&mut self, tables: &mut Tables, config: &Config, is_first: bool) -> Result<()> {
        let scanned: Vec<String> = self.store.outbox.state(SCANNED_STATE)?.unwrap_or_default();
        let mut in_force = Vec::new();
        for rule in config.captured_policies().flat_map(|policy| &policy.tables) {
            let terms =
                format!("{} {:?} {:?} {}", rule.pattern.name.quoted(), rule.key, rule.rows, rule.operations.update);
            if !scanned.contains(&terms) {
                for mut table in self.source.find_tables(rule, config)? {
                    let TableName { owner, name } = &table.layout.name;
                    let own_id = table.object_ids.first().and_then(|id| tables.with_object_id(*id));
                    if tables.named(owner, name).or(own_id).is_none()
                        && rules_for(config, &table.layout.name).next().is_some()
                    {
                        table.is_backdated &= is_first;
                        tables.register(table);
                    }
                }
            }
            in_force.push(terms);
        }
        self.store.pass.save(SCANNED_STATE, &in_force);
        Ok(())
    }

    /// Reads, releases and saves one pass, and says whether capture is now up to date.
    pub(crate) fn pass(&mut self) -> Result<bool> {
        let outcome = self.pass_below(LogPosition::MAX);
        if let (Err(_), Some(scn)) = (&outcome, self.stopped_at_scn.take()) {
            // What committed before the stop is good, and shouldn't wait for it.
            if let Err(error) = self.pass_below(scn) {
                tracing::debug!("nothing could be released before the stop: {error}");
            }
        }
        let noted = self.note_stop(outcome.as_ref().err());
        outcome.and_then(|is_current| noted.map(|()| is_current))
    }

    /// It is saved, so that a reload that is asked for across a restart still knows what it must get past.
    fn note_stop(&mut self, error: Option<&Error>) -> Result<()> {
        let stop = match error {
            Some(error) if error.class() == Class::Transient => return Ok(()),
            Some(error) => Some(Stop {
                message: error.message().to_owned(),
                fix: error.next_step().unwrap_or_default().to_owned(),
            }),
            None => None,
        };
        if stop != self.stop {
            let mut pass = PassCommit::default();
            pass.save(STOP_STATE, &stop);
            self.outbox().commit_pass(&pass)?;
            self.stop = stop;
        }
        Ok(())
    }

    fn pass_below(&mut self, below_scn: LogPosition) -> Result<bool> {
        loop {
            let mut state = self.take_state()?;
            let (began, began_at) = (Instant::now(), unix_seconds());
            let Some(mut reach) = self.read(&mut state, below_scn)? else { continue };
            let is_current = reach.is_current;
            // An export has no SCN of the moment, so its end has to do.
            let target = reach.current_scn.or(is_current.then_some(LogPosition::ZERO));
            self.marks.values_mut().for_each(|mark| *mark = mark.or(target));
            state.progress.note_pass(
                &reach,
                reach.has_moved && state.journal.has_ended_above(reach.horizon_scn.0),
                began_at,
            );
            let has_news = self.look_for_strays(&mut state)?;
            if !reach.has_moved {
                self.show_life(&mut state.progress, began_at)?;
                let scn = state.progress.scn;
                match has_news {
                    true => self.save(state)?,
                    false => self.state = Some(state),
                }
                return self.answer_marks(scn).map(|()| is_current);
            }
            self.show("redo", Severity::Warning, reach.warning.as_ref())?;
            self.show("tables", Severity::Error, reach.fault.as_ref())?;
            let (horizon_scn, has_fault) = (reach.horizon_scn, reach.fault.is_some());
            let newcomers = std::mem::take(&mut reach.newcomers);
            self.release(&mut state, reach)?;
            self.take_in_newcomers(&mut state, newcomers)?;
            if is_current {
                state.streams.settle_loads(began, horizon_scn, &mut self.store)?;
            }
            let scn = state.progress.scn;
            self.save(state)?;
            // No mark is reached while a table is left out, so `redoferry wait` doesn't pass.
            return if has_fault { Ok(is_current) } else { self.answer_marks(scn).map(|()| is_current) };
        }
    }

    /// Tables that no DDL brought in, as when a grant shows them, come in like one that is added to a policy.
    fn take_in_newcomers(&mut self, state: &mut State, newcomers: Vec<Table>) -> Result<()> {
        if newcomers.is_empty() {
            return Ok(());
        }
        for table in newcomers {
            let name = &table.layout.name;
            if self
                .config
                .captured_policies()
                .any(|it| it.initial_sync == InitialSync::Never && rule_in(it, name).is_some())
            {
                return Err(crate::doubt(name, "its changes were not captured until now, and `initial_sync` is false"));
            }
            state.tables.register(table);
        }
        let newest = state.journal.newest_serial();
        state.streams.reconcile(&state.tables, newest, true, self.source.session(), &mut self.store)
    }

    /// Tells an idle capture from one that hangs.
    fn show_life(&self, progress: &mut Progress, now: i64) -> Result<()> {
        if now.abs_diff(progress.saved_at_unix_seconds) < Progress::IDLE_SAVE_SECONDS {
            return Ok(());
        }
        progress.saved_at_unix_seconds = now;
        let mut pass = PassCommit::default();
        pass.save(PROGRESS_STATE, progress);
        self.outbox().commit_pass(&pass)
    }

    fn read(&mut self, state: &mut State, below_scn: LogPosition) -> Result<Option<Reach>> {
        self.source.refresh(&mut state.tables)?;
        let (adoptable, start_scn) = (self.source.adoptable(), self.source.beginning().skip_through_scn);
        // Only the catalog brings in a table from before the start, since a DROP from then reaches no stream.
        let may_adopt =
            |name: &TableName, scn| adoptable.as_ref().map_or(scn > start_scn.0, |names| names.contains(name));
        let mut intake = Intake {
            journal: &mut state.journal,
            tables: &mut state.tables,
            store: &mut self.store,
            may_adopt: &may_adopt,
            sorts_commits: adoptable.is_none(),
            text_encoding: CharacterSet::utf8(),
            joiner: Default::default(),
            seen: Default::default(),
        };
        self.source.read_pass(&mut intake, below_scn)
    }

    /// Shows trouble in `redoferry status`, or takes it back.
    fn show(&self, subject: &str, severity: Severity, trouble: Option<&Error>) -> Result<()> {
        let Some(trouble) = trouble else { return self.outbox().clear(Role::Capture, subject).map(drop) };
        if self.outbox().raise(Role::Capture, subject, severity, trouble)?.is_changed() {
            tracing::warn!("{trouble}");
        }
        Ok(())
    }

    fn save(&mut self, mut state: State) -> Result<()> {
        state.streams.admit_waiting(
            state.progress.scn.max(self.source.beginning().skip_through_scn),
            &state.journal,
            &state.tables,
            self.source.session(),
            &mut self.store,
        )?;
        let captured = state.streams.save(&mut self.store)?;
        state.journal.save(&mut self.store)?;
        state.tables.save(&mut self.store.pass);
        self.source.save(&mut self.store.pass);
        state.progress.open_transactions = state.journal.len() as u64;
        state.progress.needed_logs = self.source.needed_logs();
        state.progress.note_save(state.journal.oldest_open(OLDEST_OPEN_MAX), unix_seconds());
        self.store.pass.save(PROGRESS_STATE, &state.progress);
        self.report_trespasses(&mut state)?;
        self.store.commit()?;
        self.show("policy", Severity::Warning, state.streams.warning().as_ref())?;
        self.captured.transactions += captured.transactions;
        self.captured.changes += captured.changes;
        self.state = Some(state);
        Ok(())
    }
}
