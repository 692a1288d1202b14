//! `redoferry demo`: simulated redo, two real nodes, a link that gets cut, and a comparison of both sides.

mod compare;
mod screen;

use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant};

use redoferry_common::{Error, Result, Shutdown};
use redoferry_sim::{Line, SimulatedSource};

use crate::pair::{Pair, Standing, temporary_folder};
use crate::process::{say, shutdown_on_signal};
use crate::web::Web;
use crate::wording::{count, size};
use screen::{Counts, Screen};

const TICK: Duration = Duration::from_millis(100);
const STEPS_PER_TICK: u32 = 200;
const TICKS_PER_SCENE: u32 = 30;
/// While the demo is kept open it writes slowly, and not for ever, since its redo stays on disk.
const OPEN_STEPS_PER_TICK: u32 = 5;
const OPEN_TICKS_MAX: u32 = 36_000;
const OPEN_TICKS_PER_SCENE: u32 = 200;
/// Only a defect makes a wait this long, and then the demo should fail and not hang.
const PATIENCE: Duration = Duration::from_secs(120);
/// Keeps every batch in the outbox, where the counts on the screen come from.
const GRACE: Duration = Duration::from_secs(3600);

const INTRODUCTION: &str = "\
Two nodes on this machine: hq captures, and ship applies to a SQLite file.
The redo is simulated, so no Oracle is needed. Capture, the queues, the encrypted QUIC link and apply are real.";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Chooses the simulated transactions
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Serve hq's status page, and keep running until Ctrl-C
    #[arg(long)]
    keep_open: bool,
}

struct Demo {
    pair: Pair,
    line: Line,
    source: SimulatedSource,
    screen: Screen,
    shutdown: Shutdown,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let shutdown = shutdown_on_signal()?;
    say(INTRODUCTION)?;
    let folder = temporary_folder()?;
    let (export, target) = (folder.path().join("redo"), folder.path().join("ship.db"));
    let source = SimulatedSource::create(&export, options.seed)?;
    let mut pair = Pair::new(&export, &target, GRACE)?;
    let line = Line::to(pair.listen()?)?;
    pair.dial(line.address())?;
    pair.start_capture()?;
    pair.start_apply()?;

    let web = options.keep_open.then(|| Web::start((Ipv4Addr::LOCALHOST, 0).into(), pair.origin())).transpose()?;
    web.iter().try_for_each(|web| say(format!("hq's status page: {}", web.url())))?;

    let mut demo = Demo { pair, line, source, screen: Screen::new(), shutdown };
    demo.play()?;
    conclude(&demo, &target, options.seed)?;
    if let Some(web) = web {
        say(format!("\nFor an hour hq goes on writing, and the link comes and goes. Watch at {}", web.url()))?;
        say("Ctrl-C ends the demo.")?;
        demo.stay_open()?;
    }
    demo.pair.finish()
}

fn conclude(Demo { source, line, .. }: &Demo, target: &Path, seed: u64) -> Result<()> {
    say("\nComparing the source's committed rows with ship's, row by row:")?;
    let tables = compare::with_target(&source.committed_tables(), target)?;
    tables.iter().try_for_each(|table| say(format!("  {table}")))?;
    let totals = source.totals();
    say(format!(
        "\n{} committed with {}; {} rolled back and never sent.",
        count(totals.commits, "transaction"),
        count(totals.changes, "change"),
        count(totals.rollbacks, "transaction"),
    ))?;
    say(format!(
        "{} crossed the link, {:.1} bytes a change, counting handshake, receipts and IP headers. As SQL: {}.",
        size(line.bytes()),
        line.bytes() as f64 / totals.changes.max(1) as f64,
        size(totals.sql_bytes),
    ))?;
    if tables.iter().any(|table| table.differing > 0) {
        return Err(Error::failed("the target differs from the source, which is a defect in Redoferry")
            .fix(format!("report it, with the seed {seed}")));
    }
    say("Source and target are identical.")
}

impl Demo {
    fn play(&mut self) -> Result<()> {
        self.screen.announce("The link is up. Four sessions write at hq, and some roll back.")?;
        self.write_for(TICKS_PER_SCENE)?;
        self.wait_until(|counts| counts.applied > 0)?;

        self.line.cut();
        self.screen.announce("The link is cut. hq goes on capturing, and its outbox keeps the changes.")?;
        self.write_for(TICKS_PER_SCENE)?;

        self.line.mend();
        self.screen.announce("The link is back. ship catches up by itself.")?;
        self.write_for(TICKS_PER_SCENE)?;
        self.source.end_open_transactions()?;
        let last_commit_scn = self.source.totals().last_commit_scn;
        self.wait_until(|counts| counts.applied_scn.0 >= last_commit_scn && counts.applied == counts.captured)?;
        self.screen.close()
    }

    fn stay_open(&mut self) -> Result<()> {
        let mut ticks = 0..OPEN_TICKS_MAX;
        while !self.shutdown.wait(TICK) {
            self.check()?;
            let tick = ticks.next();
            if tick.is_some_and(|tick| (tick / OPEN_TICKS_PER_SCENE).is_multiple_of(3)) {
                self.line.cut();
            } else {
                self.line.mend();
            }
            if tick.is_some() {
                self.source.advance(OPEN_STEPS_PER_TICK)?;
            }
        }
        Ok(())
    }

    fn write_for(&mut self, ticks: u32) -> Result<()> {
        for _ in 0..ticks {
            self.source.advance(STEPS_PER_TICK)?;
            self.tick()?;
        }
        Ok(())
    }

    fn wait_until(&mut self, is_reached: impl Fn(&Counts) -> bool) -> Result<()> {
        let started = Instant::now();
        while !is_reached(&self.tick()?) {
            if started.elapsed() > PATIENCE {
                return Err(Error::failed("the changes did not arrive")
                    .fix("check that this machine allows UDP on 127.0.0.1; RUST_LOG=info shows each node's log"));
            }
        }
        Ok(())
    }

    /// A cut that lasts is an error to the nodes, but the demo made it.
    fn check(&mut self) -> Result<()> {
        match self.pair.standing() {
            Err(error) if error.message().starts_with("transport: cannot reach") => Ok(()),
            other => other.map(drop),
        }
    }

    fn standing(&self) -> Result<Option<Standing>> {
        let (outbox, config) = (self.pair.outbox(), self.pair.origin().current());
        let Some(route) = config.routes_out().next() else { return Ok(None) };
        let Some(stream) = outbox.stream(&route.stream.policy)? else { return Ok(None) };
        Ok(Some(Standing { delivery: outbox.delivery(stream.id, &route.to)?, stream }))
    }

    fn tick(&mut self) -> Result<Counts> {
        if self.shutdown.wait(TICK) {
            return Err(Error::failed("the demo was interrupted"));
        }
        let mut counts =
            Counts { committed: self.source.totals().changes, link_bytes: self.line.bytes(), ..Counts::default() };
        self.check()?;
        if let Some(standing) = self.standing()? {
            let changes_after = |entry| self.pair.outbox().backlog(&standing.stream, entry).map(|it| it.changes);
            counts.captured = changes_after(0)?;
            counts.applied = counts.captured.saturating_sub(changes_after(standing.delivery.applied())?);
            counts.applied_scn = standing.delivery.receipt.report.applied_through;
        }
        self.screen.show(counts)?;
        Ok(counts)
    }
}
