//! What mining costs the source, by the model's count and on a simulated clock.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use redoferry_common::config::LiveConfig;
use redoferry_common::environment::{self, Environment};
use redoferry_common::{Entry, Receipt, Result, Shutdown, StreamPosition};
use redoferry_testbed::Shared;

use super::node::open_source;
use super::rig::{INSERT_1, Rig};
use super::{Node, TABLE_T};

const SLOW_PASS: Duration = Duration::from_secs(10);

/// Time passes only in sleeps, and `meanwhile` is then given the time so far.
struct Clock {
    began: Instant,
    elapsed: Rc<Cell<Duration>>,
    meanwhile: RefCell<Box<dyn FnMut(Duration)>>,
}

impl Clock {
    fn install(meanwhile: impl FnMut(Duration) + 'static) -> Rc<Cell<Duration>> {
        let elapsed = Rc::<Cell<Duration>>::default();
        environment::install(Self {
            began: Instant::now(),
            elapsed: elapsed.clone(),
            meanwhile: RefCell::new(Box::new(meanwhile)),
        });
        elapsed
    }
}

impl Environment for Clock {
    fn now(&self) -> Instant {
        self.began + self.elapsed.get()
    }

    fn unix_millis(&self) -> i64 {
        1_800_000_000_000 + self.elapsed.get().as_millis() as i64
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn sleep(&self, time: Duration) {
        self.elapsed.set(self.elapsed.get() + time);
        self.meanwhile.borrow_mut()(self.elapsed.get());
    }

    fn before_write(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn after_write(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}

/// Runs capture's own loop until `is_over`, which is given the time so far. Returns that time.
fn run_until(node: &Node, shared: &Shared, mut is_over: impl FnMut(Duration) -> bool + 'static) -> Duration {
    let (shutdown, config) = (Shutdown::default(), LiveConfig::fixed(node.config()));
    let (stop, server) = (shutdown.clone(), shared.clone());
    let elapsed = Clock::install(move |now| {
        server.server().database.scn += 1;
        if is_over(now) {
            stop.request();
        }
    });
    redoferry_capture::run(&config, &shutdown, &|config| open_source(shared, config)).unwrap();
    elapsed.get()
}

#[test]
fn catching_up_decodes_each_log_once_and_saves_within_it() {
    let mut rig = Rig::new(1);
    rig.insert(INSERT_1);
    rig.catch_up().unwrap();
    (0..10).for_each(|_| rig.shared.server().database.fill_log(240));
    rig.shared.server().decoded_records = 0;
    let passes = (1..).find(|_| rig.engine.pass().unwrap()).unwrap();
    // The first log was begun before, so it is audited.
    assert_eq!(rig.shared.server().decoded_records, 2403 + 243);
    assert!(passes > 100 && rig.node.lines().len() == 2001 && rig.doubts().is_empty(), "{passes}");
}

#[test]
fn a_fetch_that_times_out_is_made_smaller() {
    let mut rig = Rig::new(1);
    Clock::install(|_| {});
    (0..8).for_each(|_| rig.shared.server().database.fill_log(120));
    rig.shared.server().mining_time.1 = Duration::from_secs(1);
    rig.shared.server().call_timeout = Duration::from_secs(250);
    assert_eq!(rig.catch_up().unwrap().len(), 800);

    // Audits come back once fetches are quick.
    rig.shared.server().mining_time.1 = Duration::ZERO;
    rig.insert(INSERT_1);
    rig.catch_up().unwrap();
    rig.shared.server().statements.clear();
    rig.switch(1);
    rig.catch_up().unwrap();
    assert!(rig.shared.server().statements.iter().any(|sql| sql.contains("COUNT(*) FROM V$LOGMNR_CONTENTS")));

    rig.insert(INSERT_1);
    rig.shared.server().mining_time.0 = Duration::from_secs(300);
    assert!(rig.stop().contains("raise `call_timeout`"));
}

#[test]
fn an_idle_source_with_slow_passes_is_mined_for_its_share_of_the_time() {
    for (machine, expected) in [("", 15), ("[capture]\nmining_share = '50%'", 50)] {
        let (node, shared) = (Node::new(machine, TABLE_T), Shared::new(0, 1));
        shared.server().mining_time.0 = SLOW_PASS;
        let elapsed = run_until(&node, &shared, |now| now.as_secs() >= 1000);
        let queries = shared.server().statements.iter().filter(|sql| sql.contains("V$LOGMNR_CONTENTS")).count() as u32;
        let percent = (SLOW_PASS * queries * 100).as_secs() / elapsed.as_secs();
        let shown = redoferry_capture::progress(&node.outbox()).unwrap().unwrap().mining.unwrap();
        println!("mined for {percent}% of the time");
        assert!(percent.abs_diff(expected) <= 1 && shown.share_percent.abs_diff(expected) <= 1, "{percent} {shown:?}");
    }
}

/// The simulated time of a load over a link that takes this many bytes a second, and half a second for a receipt.
fn load_time(pass: Duration, bytes_per_second: f64) -> Duration {
    let (node, shared) = (Node::new("", &format!("initial_sync = true\n{TABLE_T}")), Shared::new(0, 1));
    let mut random = fastrand::Rng::with_seed(1);
    shared.server().rows = (0..12_000).map(|id| (id, (0..200).map(|_| random.alphanumeric()).collect())).collect();
    shared.server().mining_time.0 = pass;
    let (outbox, mut applied, mut is_loaded) = (node.outbox(), StreamPosition::default(), false);
    let mut free_at = Duration::ZERO;
    run_until(&node, &shared, move |now| {
        let stream = outbox.stream("p").unwrap().unwrap().id;
        loop {
            let Some(batch) = outbox.batch_holding(stream, applied.entry + 1).unwrap() else {
                free_at = free_at.max(now);
                return is_loaded;
            };
            let sent_at = free_at + Duration::from_secs_f64(batch.payload().len() as f64 / bytes_per_second);
            if sent_at + Duration::from_millis(500) > now {
                return false;
            }
            (free_at, applied) = (sent_at, batch.end());
            is_loaded |=
                batch.decode().unwrap().iter().any(|it| matches!(it, Entry::Chunk(it) if it.range.through.is_none()));
            let mut receipt = Receipt { stored: applied, ..Receipt::default() };
            receipt.report.applied = applied;
            outbox.record_receipt(stream, "b", &receipt).unwrap();
        }
    })
}

#[test]
fn slow_passes_leave_a_load_four_fifths_of_its_speed() {
    let [quick, slow] = [Duration::ZERO, SLOW_PASS].map(|pass| load_time(pass, 6000.0));
    println!("the load takes {quick:?} with instant passes, and {slow:?} with slow ones");
    assert!(quick > 20 * SLOW_PASS && quick.div_duration_f64(slow) >= 0.8, "{quick:?} {slow:?}");
}
