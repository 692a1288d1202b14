//! One stream's thread: connects, applies what is ready, reports, and tries again.

use std::sync::Arc;
use std::time::Duration;

use redoferry_common::{
    ApplyReport, Backoff, Class, Failure, Instant, Instruction, Order, Result, Shutdown, StreamName, printable,
};
use redoferry_queue::Inbox;

use crate::books::Books;
use crate::fault::failure_of;
use crate::feed::Feed;
use crate::gate::CommitGate;
use crate::group::{self, Outcome, Plan, Verdict};
use crate::options::ApplyOptions;
use crate::parking::ParkedTransaction;
use crate::target::LogLine;
use crate::target::Target;
use crate::{history, orders};

/// How soon a stream notices a new trigger or constraint at its target.
const FORGET_TABLES_EVERY: Duration = Duration::from_secs(60);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

/// What the groups that failed have taught about the next.
#[derive(Default)]
struct Lessons {
    through: Option<u64>,
    strict_through: u64,
    verdict: Option<Verdict>,
}

/// Applies one stream on the caller's thread, until a stop is requested. Fails as [`crate::run`] does.
pub fn run_stream(options: &ApplyOptions, stream: &StreamName, stop: &Shutdown) -> Result<()> {
    Worker { options, stream, stop, backoff: Backoff::up_to(options.retry_delay_max), announced: None, logged: None }
        .run()
}

struct Worker<'a> {
    options: &'a ApplyOptions,
    stream: &'a StreamName,
    stop: &'a Shutdown,
    backoff: Backoff,
    /// The last failure that was written to the process's log, and to the sync log. Retries add to neither.
    announced: Option<Failure>,
    logged: Option<Failure>,
}

impl Worker<'_> {
    fn run(mut self) -> Result<()> {
        while !self.stop.is_requested() {
            let outcome =
                Inbox::open(&self.options.config.current().state_folder).and_then(|inbox| self.connect(&inbox));
            match outcome {
                Err(error) if error.class() == Class::Usage => return Err(error),
                Err(error) => self.announce(&failure_of(&error)),
                Ok(()) => {}
            }
            self.stop.wait(self.backoff.delay());
        }
        Ok(())
    }

    /// Serves the stream for as long as one connection lasts.
    fn connect(&mut self, inbox: &Inbox) -> Result<()> {
        if self.logged.is_none() {
            self.logged = inbox.receipt(self.stream)?.report.failure;
        }
        let Self { options, stream, stop, .. } = *self;
        let outcome =
            options.connector.connect(&options.config.current(), stream, stop, &mut |target| self.serve(inbox, target));
        if let Err(error) = &outcome
            && let Err(second) = self.report(inbox, |report| report.failure = Some(failure_of(error)))
        {
            tracing::debug!("{stream}: cannot report that: {second}");
        }
        outcome
    }

    fn serve(&mut self, inbox: &Inbox, target: &mut dyn Target) -> Result<()> {
        let stream = self.stream;
        let (mut feed, mut lessons) = (Feed::new(inbox, stream), Lessons::default());
        let (mut loaded, mut pruned_at) = (None::<Books>, None::<Instant>);
        let (mut read_at, mut forgot_at) = (Instant::now(), Instant::now());
        while !self.stop.is_requested() {
            let config = self.options.config.current();
            let books = match &mut loaded {
                Some(books) if Arc::ptr_eq(&books.config, &config) => books,
                _ => {
                    // An edit took the policy away, and this thread is about to be stopped.
                    let Some(policy) = config.policy_named(&stream.policy).cloned() else { break };
                    target.clear_table_cache();
                    let books = loaded.insert(Books::load(target, config, policy)?);
                    self.report(inbox, |report| books.describe(report))?;
                    books
                }
            };
            if pruned_at.is_none_or(|at| at.elapsed() >= PRUNE_EVERY) {
                pruned_at = Some(Instant::now());
                self.prune_log(target, books)?;
            }
            if forgot_at.elapsed() >= FORGET_TABLES_EVERY {
                target.clear_table_cache();
                forgot_at = Instant::now();
            }
            if inbox.pause_of(stream, &books.config.node)?.is_some() {
                feed.forget();
                inbox.wait_for_change(&books.config, self.stop, self.options.reread_every)?;
                continue;
            }
            if !books.is_reviewed && self.options.gate.is_open() {
                history::review_filters(target, books)?;
                books.is_reviewed = true;
            }
            for (number, order) in inbox.orders(stream)? {
                self.carry_out(&order, inbox, target, books, &mut feed)?;
                self.report(inbox, |report| books.describe(report))?;
                inbox.finish_order(number)?;
                lessons = Lessons::default();
            }
            let ready = feed.refresh()?;
            if ready > books.checkpoint.position.entry {
                self.apply_group(inbox, target, books, &mut feed, &mut lessons, ready)?;
                read_at = Instant::now();
                continue;
            }
            feed.forget();
            self.report_progress(inbox, books)?;
            inbox.wait_for_change(
                &books.config,
                self.stop,
                self.options.reread_every.saturating_sub(read_at.elapsed()),
            )?;
            if read_at.elapsed() >= self.options.reread_every {
                self.reread(inbox, target, books)?;
                read_at = Instant::now();
            }
        }
        Ok(())
    }

    fn apply_group(
        &mut self,
        inbox: &Inbox,
        target: &mut dyn Target,
        books: &mut Books,
        feed: &mut Feed,
        lessons: &mut Lessons,
        ready: u64,
    ) -> Result<()> {
        let is_strict = books.checkpoint.position.entry < lessons.strict_through;
        let through =
            lessons.through.take().or(is_strict.then_some(lessons.strict_through)).unwrap_or(ready).min(ready);
        let verdict = lessons.verdict.take();
        let plan = Plan { through, is_strict, verdict: verdict.clone(), gate: self.options.gate.clone() };
        let outcome = group::apply(target, books, feed, plan, self.stop)?;
        // Even the line about a failure would be a change to the target.
        while !self.options.gate.opens_soon() {
            if self.stop.is_requested() {
                return Ok(());
            }
        }
        match outcome {
            Outcome::Committed { has_replaced_rows } => {
                if has_replaced_rows {
                    orders::retry_parked(target, books, self.stop)?;
                }
                self.report_progress(inbox, books)?;
            }
            Outcome::Unclear { through } => (lessons.strict_through, lessons.verdict) = (through, verdict),
            Outcome::Replay { through } => (lessons.through, lessons.verdict) = (Some(through), verdict),
            Outcome::Failed(failure, Some(verdict)) => {
                tracing::warn!("{}: going on without {}", self.stream, printable(&failure.to_string()));
                lessons.verdict = Some(verdict);
            }
            Outcome::Failed(mut failure, None) => {
                match target.run_pending_ddl() {
                    Ok(1..) => return Ok(()),
                    Ok(0) => {}
                    Err(error) => {
                        *failure = Failure { entry: failure.entry, table: failure.table, ..failure_of(&error) }
                    }
                }
                feed.forget();
                self.hold(inbox, target, books, &failure)?;
                self.stop.wait(self.backoff.delay());
                target.clear_table_cache();
                self.reread(inbox, target, books)?;
            }
            Outcome::Stopped => {}
        }
        Ok(())
    }

    fn carry_out(
        &mut self,
        order: &Order,
        inbox: &Inbox,
        target: &mut dyn Target,
        books: &mut Books,
        feed: &mut Feed,
    ) -> Result<()> {
        let (at, by) = (books.checkpoint.position, &order.given_by);
        let held = inbox.receipt(self.stream)?.report.failure.filter(|failure| failure.entry == at.entry + 1);
        match (&order.instruction, held) {
            (Instruction::Reset { to, is_over_fork }, _) => {
                feed.forget();
                return orders::reset(target, books, *to, *is_over_fork, by);
            }
            (Instruction::Detach, _) => return orders::detach(target, books, by),
            (Instruction::Suspect { table }, _) => return orders::suspect(target, books, table),
            _ if at.entry > 0 && order.identity != at.identity => {}
            (accept, _) if *accept == Instruction::ACCEPT => return orders::accept(target, books, by),
            (Instruction::Retry, _) => return orders::retry_parked(target, books, self.stop),
            (Instruction::Skip { entry }, _) if books.parking.all().contains_key(entry) => {
                orders::skip_parked(target, books, *entry, by)?;
                return orders::retry_parked(target, books, self.stop);
            }
            (Instruction::Skip { entry }, held) if *entry == at.entry + 1 && feed.refresh()? >= *entry => {
                let unknown = || Failure { entry: *entry, message: "it was held".to_owned(), ..Failure::default() };
                let verdict =
                    Verdict::SetAside(Box::new(ParkedTransaction::parked(held.unwrap_or_else(unknown)).skipped(by)));
                let plan =
                    Plan { through: *entry, is_strict: true, verdict: Some(verdict), gate: CommitGate::opened() };
                if let Outcome::Committed { .. } = group::apply(target, books, feed, plan, &Shutdown::default())? {
                    return self.report_progress(inbox, books);
                }
            }
            (Instruction::Skip { .. }, _) => {}
        }
        tracing::warn!("{}: an order from {} fits no held or parked transaction", self.stream, printable(by));
        Ok(())
    }

    /// A target that can't prune can still apply.
    fn prune_log(&self, target: &mut dyn Target, books: &Books) -> Result<()> {
        match target.prune_log(books.config.apply.log_retention) {
            Err(error) if error.class() == Class::Failed => {
                tracing::warn!("{}: cannot prune REDOFERRY_LOG: {error}", self.stream);
                target.rollback()
            }
            other => other,
        }
    }

    fn reread(&self, inbox: &Inbox, target: &mut dyn Target, books: &mut Books) -> Result<()> {
        if target.checkpoint()? != books.checkpoint {
            books.reload(target)?;
        }
        self.report(inbox, |report| books.describe(report))
    }

    fn report_progress(&mut self, inbox: &Inbox, books: &Books) -> Result<()> {
        if self.announced.take().is_some() {
            tracing::info!("{}: applying again", self.stream);
        }
        self.logged = None;
        self.backoff.reset();
        self.report(inbox, |report| {
            report.failure = None;
            books.describe(report);
        })
    }

    /// Makes a failure known.
    fn hold(&mut self, inbox: &Inbox, target: &mut dyn Target, books: &Books, failure: &Failure) -> Result<()> {
        self.announce(failure);
        let mut written = Ok(());
        if self.logged.as_ref() != Some(failure) {
            written = log_failure(target, books, failure);
        }
        self.report(inbox, |report| report.failure = Some(failure.clone()))?;
        let Err(error) = written else {
            self.logged = Some(failure.clone());
            return Ok(());
        };
        // Anything but `None`, which would be filled from the report as if the line had been written.
        self.logged = Some(Failure::default());
        tracing::warn!("{}: cannot write the failure to REDOFERRY_LOG: {error}", self.stream);
        target.rollback()
    }

    fn announce(&mut self, failure: &Failure) {
        if self.announced.as_ref() != Some(failure) {
            let (cause, fix) = (printable(&failure.to_string()), printable(&failure.fix));
            tracing::error!("{} is held: {cause}\n  fix: {fix}", self.stream);
            self.announced = Some(failure.clone());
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

fn log_failure(target: &mut dyn Target, books: &Books, failure: &Failure) -> Result<()> {
    target.begin(books.checkpoint.position)?;
    target.log(&[LogLine::about_failure("FAILED", failure)])?;
    target.commit(books.checkpoint)
}
