//! Taking on operators' requests.

use std::collections::BTreeSet;

use redoferry_common::config::{Config, Start};
use redoferry_common::{Class, Error, LogPosition, Result, TableId};
use redoferry_queue::PassCommit;

use super::{Engine, Progress, State};
use crate::release::Selection;
use crate::requests::{Answer, Request, reply};
use crate::tables::rule_in;

pub(super) fn no_tables(what: &str) -> Error {
    Error::usage(format!("{what} reads the source's tables, and an export has none"))
}

fn hole_everywhere() -> Error {
    Error::usage("starting afresh leaves a hole in every stream of this node")
        .fix("give --from-now without --policy, --table and --to")
}

impl Engine {
    /// Each request is removed in the commit that takes it on. A mark stays until it is reached.
    pub(crate) fn take_requests(&mut self) -> Result<()> {
        for request in self.outbox().requests::<Request>()? {
            if request.content == Request::Mark {
                self.marks.entry(request.id).or_insert_with(|| {
                    self.source.recheck();
                    None
                });
                continue;
            }
            let mut state = self.take_state()?;
            let taken = self.take_on(request.id, request.content, &mut state).and_then(|notes| {
                reply(&mut self.store.pass, request.id, &Answer::Accepted { notes });
                self.save(state)
            });
            match taken {
                Err(error) if error.class() != Class::Transient => {
                    let fix = error.next_step().unwrap_or("remove the cause, and ask again").to_owned();
                    let mut pass = PassCommit::default();
                    reply(&mut pass, request.id, &Answer::Refused { message: error.message().to_owned(), fix });
                    self.outbox().commit_pass(&pass)?;
                }
                taken => taken?,
            }
        }
        Ok(())
    }

    pub(super) fn has_new_request(&self) -> Result<bool> {
        Ok(self.outbox().requests::<Request>()?.iter().any(|request| !self.marks.contains_key(&request.id)))
    }

    pub(super) fn answer_marks(&mut self, scn: LogPosition) -> Result<()> {
        let is_reached = |target: &Option<LogPosition>| target.is_some_and(|target| target <= scn);
        if !self.marks.values().any(is_reached) {
            return Ok(());
        }
        let streams = self.outbox().streams()?.into_iter();
        let answer = Answer::Marked { scn, heads: streams.map(|stream| (stream.policy, stream.head.entry)).collect() };
        let mut pass = PassCommit::default();
        self.marks.iter().filter(|(_, target)| is_reached(target)).for_each(|(id, _)| reply(&mut pass, *id, &answer));
        self.outbox().commit_pass(&pass)?;
        self.marks.retain(|_, target| !is_reached(target));
        Ok(())
    }

    fn take_on(&mut self, id: u64, request: Request, state: &mut State) -> Result<Vec<String>> {
        let refusal = |what| no_tables(what).fix("run it on a node whose source is a database");
        self.look_for_strays(state)?;
        match request {
            Request::Mark => Ok(Vec::new()),
            Request::Verify { policy, tables, to, repair } => {
                let selection = Selection::new(&self.config, policy.as_deref(), &tables, to.as_deref())?;
                let repair = repair && !state.streams.spare_strays(&selection, &self.store.outbox)?;
                let session = self.source.session().ok_or_else(|| refusal("verifying"))?;
                state.streams.verify(id, &selection, repair, session, &self.store.outbox).map(|()| Vec::new())
            }
            Request::Mend { policy, to, from_now, given_by } => {
                self.source.session().ok_or_else(|| refusal("mending"))?;
                let selection = Selection::new(&self.config, policy.as_deref(), &[], to.as_deref())?;
                if from_now && (policy.is_some() || to.is_some()) {
                    return Err(hole_everywhere());
                }
                state.streams.spare_strays(&selection, &self.store.outbox)?;
                if from_now {
                    self.begin_again(&selection, state)?;
                } else if let Some(stop) = &self.stop {
                    let message = format!("nothing can be mended while capture is stopped: {}", stop.message);
                    return Err(Error::failed(message).fix(&stop.fix));
                }
                state.streams.mend(id, &selection, from_now || to.is_some(), &given_by, &mut self.store)
            }
            Request::Reload { policy, tables, to, from_now, given_by } => {
                self.source.session().ok_or_else(|| refusal("a reload"))?;
                if from_now && (policy.is_some() || !tables.is_empty() || to.is_some()) {
                    return Err(hole_everywhere());
                }
                let selection = Selection::new(&self.config, policy.as_deref(), &tables, to.as_deref())?;
                state.streams.spare_strays(&selection, &self.store.outbox)?;
                let reread =
                    if from_now { self.begin_again(&selection, state)? } else { self.pass_stop(&selection, state)? };
                let session = self.source.session().ok_or_else(|| refusal("a reload"))?;
                state.streams.reload(&selection, &reread, &given_by, session, &mut self.store)
            }
        }
    }

    /// Gives up the position and every open transaction.
    fn begin_again(&mut self, selection: &Selection, state: &mut State) -> Result<BTreeSet<TableId>> {
        self.source.begin(&self.config_from_now())?;
        state.journal.clear(&mut self.store);
        state.progress = Progress { scn: self.source.beginning().skip_through_scn, ..Progress::default() };
        self.marks.values_mut().for_each(|target| *target = None);
        let reread = self.reread(selection, state)?;
        state.streams.take_in_again(&reread, &state.tables, None);
        Ok(reread)
    }

    /// If capture is stopped, has it pass over the selected tables' redo up to now.
    fn pass_stop(&mut self, selection: &Selection, state: &mut State) -> Result<BTreeSet<TableId>> {
        let Some(stop) = &self.stop else { return Ok(BTreeSet::new()) };
        // The tables would be emptied, and stay so.
        if stop.fix.contains("--from-now") {
            let message = format!("capture is stopped, and reloading tables won't get it going: {}", stop.message);
            return Err(Error::failed(message).fix(&stop.fix));
        }
        if selection.to.is_some() {
            return Err(Error::failed(
                "capture is stopped, so a reload passes over changes that every destination lacks",
            )
            .fix("leave out --to, or get capture going first"));
        }
        let reread = self.reread(selection, state)?;
        state.streams.take_in_again(&reread, &state.tables, Some(state.journal.newest_serial()));
        Ok(reread)
    }

    fn config_from_now(&self) -> Config {
        let mut config = Config::clone(&self.config);
        config.capture.start = Start::Now;
        config
    }

    /// Forgets what redo has said of the selected tables, and takes the catalog's word.
    fn reread(&mut self, selection: &Selection, state: &mut State) -> Result<BTreeSet<TableId>> {
        let config = &self.config_from_now();
        let policies = || config.captured_policies().filter(|policy| selection.policies.contains(&policy.name));
        let is_meant = |name: &_| selection.takes(name) && policies().any(|it| rule_in(it, name).is_some());
        let mut found = Vec::new();
        for rule in policies().flat_map(|policy| &policy.tables).filter(|rule| selection.may_meet(&rule.pattern)) {
            found.extend(self.source.find_tables(rule, config)?.into_iter().filter(|it| is_meant(&it.layout.name)));
        }
        // One that has been renamed since is known under its old name, by its object id.
        let mut renamed = Vec::new();
        for table in &found {
            if let Some(id) = table.object_ids.first().and_then(|object| state.tables.with_object_id(*object)) {
                state.streams.refuse_revealing_rename(id, &table.layout, &state.tables)?;
                renamed.push(id);
            }
        }
        let named = state.tables.captured().filter(|table| is_meant(&table.layout.name)).map(|table| table.id);
        for id in renamed.into_iter().chain(named).collect::<Vec<_>>() {
            state.tables.retire(id);
        }
        Ok(found.into_iter().map(|table| state.tables.register(table)).collect())
    }
}
