//! One stream's thread: connects, applies what is ready, reports, and tries again.

use std::sync::Arc;
use std::time::Duration;

use redoferry_common::{
    ApplyReport, Backoff, Class, Failure, Instant, Instruction, Order, Result, Shutdown, StreamName, printable,
};
use redoferry_queue::Inbox;

use crate::apply_error::failure_of;
use crate::gate::CommitGate;
use crate::group::{self, Disposition, GroupPlan, Outcome};
use crate::inbox_reader::InboxReader;
use crate::options::ApplyOptions;
use crate::orders;
use crate::rows::WriteMode;
use crate::state::{ApplyState, ParkedTransaction};
use crate::target::{LogLine, Target};

/// How soon a stream notices a new trigger or constraint at its target.
const CLEAR_TABLE_CACHE_EVERY: Duration = Duration::from_secs(60);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// How the next group is to be applied, after groups that failed.
#[derive(Default)]
struct NextGroup {
    through: Option<u64>,
    row_by_row_through: u64,
    disposition: Option<Disposition>,
}

/// Applies one stream on the caller's thread, until a stop is requested. Fails as [`crate::run`] does.
pub fn run_stream(options: &ApplyOptions, stream: &StreamName, stop: &Shutdown) -> Result<()> {
    Worker {
        options,
        stream,
        stop,
        backoff: Backoff::up_to(options.retry_delay_max),
        last_in_process_log: None,
        last_in_sync_log: None,
    }
    .run()
}

struct Worker<'a> {
    options: &'a ApplyOptions,
    stream: &'a StreamName,
    stop: &'a Shutdown,
    backoff: Backoff,
    /// The last failure that was written to the process's log, and to the sync log. Retries add to neither.
    last_in_process_log: Option<Failure>,
    last_in_sync_log: Option<Failure>,
}

impl Worker<'_> {
    fn run(mut self) -> Result<()> {
        while !self.stop.is_requested() {
            let outcome =
                Inbox::open(&self.options.config.current().state_folder).and_then(|inbox| self.connect(&inbox));
            match outcome {
                Err(error) if error.class() == Class::Usage => return Err(error),
                Err(error) => self.log_to_process(&failure_of(&error)),
                Ok(()) => {}
            }
            self.stop.wait(self.backoff.delay());
        }
        Ok(())
    }

    /// Serves the stream for as long as one connection lasts.
    fn connect(&mut self, inbox: &Inbox) -> Result<()> {
        if self.last_in_sync_log.is_none() {
            self.last_in_sync_log = inbox.receipt(self.stream)?.report.failure;
        }
        let Self { options, stream, stop, .. } = *self;
        let outcome =
            options.connector.connect(&options.config.current(), stream, stop, &mut |target| self.serve(inbox, target));
        if let Err(error) = &outcome
            && let Err(second) = self.report(inbox, |report| report.failure = Some(failure_of(error)))
        {
            tracing::debug!("{stream}: cannot write the failure to the inbox: {second}");
        }
        outcome
    }

    fn serve(&mut self, inbox: &Inbox, target: &mut dyn Target) -> Result<()> {
        let stream = self.stream;
        let (mut reader, mut next) = (InboxReader::new(inbox, stream), NextGroup::default());
        let (mut loaded, mut pruned_at) = (None::<ApplyState>, None::<Instant>);
        let (mut read_at, mut cleared_at) = (Instant::now(), Instant::now());
        while !self.stop.is_requested() {
            let config = self.options.config.current();
            let state = match &mut loaded {
                Some(state) if Arc::ptr_eq(&state.config, &config) => state,
                _ => {
                    // An edit took the policy away, and this thread is about to be stopped.
                    let Some(policy) = config.policy_named(&stream.policy).cloned() else { break };
                    let state = loaded.insert(ApplyState::load(target, config, policy)?);
                    self.report(inbox, |report| state.describe(report))?;
                    state
                }
            };
            if pruned_at.is_none_or(|at| at.elapsed() >= PRUNE_EVERY) {
                pruned_at = Some(Instant::now());
                self.prune_log(target, state)?;
            }
            if cleared_at.elapsed() >= CLEAR_TABLE_CACHE_EVERY {
                target.clear_table_cache();
                cleared_at = Instant::now();
            }
            if inbox.pause_of(stream, &state.config.node)?.is_some() {
                reader.release_memory();
                inbox.wait_for_change(&state.config, self.stop, self.options.reread_every)?;
                continue;
            }
            if self.options.gate.is_open() {
                state.review_filters(target)?;
            }
            for (number, order) in inbox.orders(stream)? {
                self.execute_order(&order, inbox, target, state, &mut reader)?;
                self.report(inbox, |report| state.describe(report))?;
                inbox.finish_order(number)?;
                next = NextGroup::default();
            }
            let ready = reader.refresh()?;
            if ready > state.checkpoint.position.entry {
                self.apply_group(inbox, target, state, &mut reader, &mut next, ready)?;
                read_at = Instant::now();
                continue;
            }
            reader.release_memory();
            self.report_progress(inbox, state)?;
            inbox.wait_for_change(
                &state.config,
                self.stop,
                self.options.reread_every.saturating_sub(read_at.elapsed()),
            )?;
            if read_at.elapsed() >= self.options.reread_every {
                self.reread(inbox, target, state)?;
                read_at = Instant::now();
            }
        }
        Ok(())
    }

    fn apply_group(
        &mut self,
        inbox: &Inbox,
        target: &mut dyn Target,
        state: &mut ApplyState,
        reader: &mut InboxReader,
        next: &mut NextGroup,
        ready: u64,
    ) -> Result<()> {
        let (mode, end) = match state.checkpoint.position.entry < next.row_by_row_through {
            true => (WriteMode::RowByRow, next.row_by_row_through),
            false => (WriteMode::Batched, ready),
        };
        let through = next.through.take().unwrap_or(end).min(ready);
        let disposition = next.disposition.take();
        let plan = GroupPlan { through, mode, disposition: disposition.clone(), gate: self.options.gate.clone() };
        let outcome = group::apply(target, state, reader, plan, self.stop)?;
        // Even the line about a failure would be a change to the target.
        while !self.options.gate.opens_soon() {
            if self.stop.is_requested() {
                return Ok(());
            }
        }
        match outcome {
            Outcome::Committed { may_unblock_parked } => {
                if may_unblock_parked {
                    orders::retry_parked(target, state, self.stop)?;
                }
                self.report_progress(inbox, state)?;
            }
            Outcome::ReplayRowByRow { through } => (next.row_by_row_through, next.disposition) = (through, disposition),
            Outcome::ReplayShorter { through } => (next.through, next.disposition) = (Some(through), disposition),
            Outcome::Failed(failure, Some(disposition)) => {
                tracing::warn!("{}: going on without {}", self.stream, printable(&failure.to_string()));
                next.disposition = Some(disposition);
            }
            Outcome::Failed(mut failure, None) => {
                match target.run_pending_ddl() {
                    Ok(1..) => return Ok(()),
                    Ok(0) => {}
                    Err(error) => {
                        *failure = Failure { entry: failure.entry, table: failure.table, ..failure_of(&error) }
                    }
                }
                reader.release_memory();
                self.hold(inbox, target, state, &failure)?;
                self.stop.wait(self.backoff.delay());
                target.clear_table_cache();
                self.reread(inbox, target, state)?;
            }
            Outcome::Stopped => {}
        }
        Ok(())
    }

    fn execute_order(
        &mut self,
        order: &Order,
        inbox: &Inbox,
        target: &mut dyn Target,
        state: &mut ApplyState,
        reader: &mut InboxReader,
    ) -> Result<()> {
        let (at, by) = (state.checkpoint.position, &order.given_by);
        let held = inbox.receipt(self.stream)?.report.failure.filter(|failure| failure.entry == at.entry + 1);
        match (&order.instruction, held) {
            (Instruction::Reset { to, is_over_fork }, _) => {
                reader.release_memory();
                return orders::reset(target, state, *to, *is_over_fork, by);
            }
            (Instruction::Detach, _) => return orders::detach(target, state, by),
            (Instruction::Suspect { table }, _) => return orders::suspect(target, state, table),
            _ if at.entry > 0 && order.identity != at.identity => {}
            (accept, _) if *accept == Instruction::ACCEPT => return orders::accept(target, state, by),
            (Instruction::Retry, _) => return orders::retry_parked(target, state, self.stop),
            (Instruction::Skip { entry }, _) if state.error_queue.all().contains_key(entry) => {
                state.transact(target, |state, target| orders::skip_parked(target, state, *entry, by))?;
                return orders::retry_parked(target, state, self.stop);
            }
            (Instruction::Skip { entry }, held) if *entry == at.entry + 1 && reader.refresh()? >= *entry => {
                let unknown = || Failure { entry: *entry, message: "it was held".to_owned(), ..Failure::default() };
                let disposition =
                    Disposition::Park(Box::new(ParkedTransaction::new(held.unwrap_or_else(unknown)).skipped(by)));
                let plan = GroupPlan {
                    through: *entry,
                    mode: WriteMode::RowByRow,
                    disposition: Some(disposition),
                    gate: CommitGate::opened(),
                };
                if let Outcome::Committed { .. } = group::apply(target, state, reader, plan, &Shutdown::default())? {
                    return self.report_progress(inbox, state);
                }
            }
            (Instruction::Skip { .. }, _) => {}
        }
        tracing::warn!("{}: an order from {} matches no held or parked transaction", self.stream, printable(by));
        Ok(())
    }

    /// A target that can't prune can still apply.
    fn prune_log(&self, target: &mut dyn Target, state: &ApplyState) -> Result<()> {
        match target.prune_log(state.config.apply.log_retention) {
            Err(error) if error.class() == Class::Failed => {
                tracing::warn!("{}: cannot prune REDOFERRY_LOG: {error}", self.stream);
                target.rollback()
            }
            other => other,
        }
    }

    fn reread(&self, inbox: &Inbox, target: &mut dyn Target, state: &mut ApplyState) -> Result<()> {
        if target.checkpoint()? != state.checkpoint {
            state.reload(target)?;
        }
        self.report(inbox, |report| state.describe(report))
    }

    fn report_progress(&mut self, inbox: &Inbox, state: &ApplyState) -> Result<()> {
        if self.last_in_process_log.take().is_some() {
            tracing::info!("{}: applying again", self.stream);
        }
        self.last_in_sync_log = None;
        self.backoff.reset();
        self.report(inbox, |report| {
            report.failure = None;
            state.describe(report);
        })
    }

    /// Writes a failure to the process's log, the sync log and the report.
    fn hold(&mut self, inbox: &Inbox, target: &mut dyn Target, state: &ApplyState, failure: &Failure) -> Result<()> {
        self.log_to_process(failure);
        let mut written = Ok(());
        if self.last_in_sync_log.as_ref() != Some(failure) {
            written = log_failure(target, state, failure);
        }
        self.report(inbox, |report| report.failure = Some(failure.clone()))?;
        let Err(error) = written else {
            self.last_in_sync_log = Some(failure.clone());
            return Ok(());
        };
        // `None` would be filled from the report at the next connection, as if the line had been written.
        self.last_in_sync_log = Some(Failure::default());
        tracing::warn!("{}: cannot write the failure to REDOFERRY_LOG: {error}", self.stream);
        target.rollback()
    }

    fn log_to_process(&mut self, failure: &Failure) {
        if self.last_in_process_log.as_ref() != Some(failure) {
            let (cause, fix) = (printable(&failure.to_string()), printable(&failure.fix));
            tracing::error!("{} is held: {cause}\n  fix: {fix}", self.stream);
            self.last_in_process_log = Some(failure.clone());
        }
    }

    /// Costs no write if the inbox already says the same.
    fn report(&self, inbox: &Inbox, edit: impl FnOnce(&mut ApplyReport)) -> Result<()> {
        let known = inbox.receipt(self.stream)?.report;
        let mut report = known.clone();
        edit(&mut report);
        if report == known { Ok(()) } else { inbox.report(self.stream, &report) }
    }
}

fn log_failure(target: &mut dyn Target, state: &ApplyState, failure: &Failure) -> Result<()> {
    target.begin(state.checkpoint.position)?;
    target.log(&[LogLine::about_failure("FAILED", failure)])?;
    target.commit(state.checkpoint)
}
