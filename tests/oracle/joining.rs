//! A second site, on SQLite, that joins late, is detached, or is restored from a backup.

use std::fs;
use std::path::Path;

use crate::database::{SOURCE, section};
use crate::rig::{PLAIN, Rig};
use crate::support::*;

/// Replaces a SQLite file, and those beside it, by the ones of another folder.
pub(crate) fn copy_files(from: &Path, to: &Path, name: &str) {
    fs::create_dir_all(to).unwrap();
    for name in ["", "-wal", "-shm"].map(|suffix| format!("{name}{suffix}")) {
        drop(fs::remove_file(to.join(&name)));
        if from.join(&name).exists() {
            fs::copy(from.join(&name), to.join(&name)).unwrap();
        }
    }
}

struct Fleet {
    tug: Node,
    rig: Rig,
    settings: &'static str,
}

impl Fleet {
    /// Only ship has a route so far, and has applied row 1.
    fn new(settings: &'static str, grace: &str) -> Self {
        let mut rig = Rig::new(&[PLAIN], &format!("{settings}\n[[table]]\nname = '#.T'"));
        let tug = Node::init(rig.root.path(), "tug", true, TO_SQLITE);
        introduce(&[&rig.hq, &rig.ship, &tug]);
        rig.hq.set_machine(&format!("{}[queue]\ngrace = '{grace}'", section(SOURCE)));
        rig.start();
        let mut fleet = Self { tug, rig, settings };
        fleet.insert(1..2);
        fleet.rig.wait();
        fleet
    }

    fn add_route(&self, keys: &str) {
        let settings = self.settings;
        self.rig
            .edit_policy(&format!("{settings}\n[[table]]\nname = '#.T'\n[[route]]\nfrom = 'hq'\nto = 'tug'\n{keys}"));
        fs::copy(self.rig.hq.path("policies/p.toml"), self.tug.path("policies/p.toml")).unwrap();
    }

    /// Once it has joined and is up to date.
    fn joined(grace: &str, keys: &str) -> Self {
        let mut fleet = Self::new("initial_sync = true", grace);
        fleet.add_route(keys);
        fleet.tug.start(OPERATOR);
        fleet.assert_equal();
        fleet
    }

    fn insert(&mut self, ids: std::ops::Range<u64>) {
        let row = |id| format!("INSERT INTO #.T VALUES ({id}, '{:032x}')", fastrand::Rng::with_seed(id).u128(..));
        for id in ids {
            self.rig.source.run(&row(id));
        }
        self.rig.source.commit(&[]);
    }

    /// Returns once ship has all, and the outbox has nothing left.
    #[track_caller]
    fn await_clean_up(&self) {
        self.rig.hq.run(&["wait", "--to", "ship"]).succeeds();
        eventually(|| match self.rig.hq.outbox().stream(&self.rig.policy()).unwrap().unwrap() {
            stream if stream.purged == stream.head.entry => Ok(()),
            stream => Err(format!("{stream:?} is not cleaned up")),
        });
    }

    fn rows_at_tug(&self) -> Result<String, String> {
        let query = format!("SELECT ID, NAME FROM \"{}.T\" ORDER BY ID", self.rig.schema);
        self.tug.sqlite_rows(&query).map(|rows| rows.join(", "))
    }

    #[track_caller]
    fn assert_equal(&mut self) {
        self.rig.assert_equal_after_wait(&["T"]);
        assert_eq!(self.rows_at_tug().unwrap(), self.rig.source.names("T"));
        [&self.rig.hq, &self.tug].iter().for_each(|node| drop(node.await_status(0, &["healthy"])));
    }

    /// Leaves tug running on a copy of its target that lacks rows 2 and 3.
    fn restore_target(&mut self, before: impl FnOnce(&Self)) {
        let (folder, backup) = (self.tug.path(""), self.tug.path("backup"));
        self.tug.stop(OPERATOR);
        copy_files(&folder, &backup, "replica.db");
        self.tug.start(OPERATOR);
        self.insert(2..4);
        self.assert_equal();
        before(self);
        self.tug.stop(OPERATOR);
        copy_files(&backup, &folder, "replica.db");
        assert_ne!(self.rows_at_tug().unwrap(), self.rig.source.names("T"));
        self.tug.start(OPERATOR);
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_site_that_joins_late_is_loaded_alone_and_unasked() {
    let mut fleet = Fleet::new("initial_sync = true", "0s");
    fleet.await_clean_up();
    fleet.add_route("");
    fleet.rig.hq.await_status(1, &["to tug", "has not confirmed that yet"]);
    fleet.insert(2..4);
    fleet.tug.start(OPERATOR);
    fleet.assert_equal();
    fleet.await_clean_up();
    assert_eq!(fleet.rig.sync_log("LOADED", "EVENT").len(), 1);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn without_initial_sync_a_late_site_gets_the_whole_stream_or_the_command_to_give() {
    for grace in ["1h", "0s"] {
        let mut fleet = Fleet::new("initial_sync = false", grace);
        if grace == "0s" {
            fleet.await_clean_up();
        }
        fleet.add_route("");
        fleet.tug.start(OPERATOR);
        if grace == "0s" {
            fleet.rig.hq.await_status(1, &["already cleaned up", "redoferry reload --policy"]);
            fleet.rig.hq.run(&["reload", "--to", "tug"]).succeeds();
        }
        fleet.assert_equal();
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_detached_site_gets_nothing_holds_nothing_back_and_rejoins_by_either_command() {
    let mut fleet = Fleet::joined("0s", "");
    fleet.rig.hq.run(&["detach", "nobody"]).fails(2, &["no route"]);
    for (id, command) in [(2, "mend"), (3, "reload")] {
        let rows = fleet.rows_at_tug();
        fleet.rig.hq.run(&["detach", "tug"]).says(&["detached", "redoferry mend"]);
        fleet.rig.hq.await_status(1, &["detached by tester@hq", "redoferry mend"]);
        fleet.tug.await_status(1, &["this node is detached", "redoferry mend"]);
        fleet.insert(id..id + 1);
        fleet.await_clean_up();
        fleet.rig.hq.run(&["wait"]).fails(1, &["to ship: applied through", "to tug: it was detached"]);
        fleet.rig.hq.run(&["verify"]).fails(1, &["no differences", "to tug: it was detached"]);
        fleet.rig.hq.run(&["reload"]).says(&["tug stays detached"]);
        fleet.await_clean_up();
        assert_eq!(fleet.rows_at_tug(), rows);
        fleet.rig.hq.run(&[command, "--to", "tug"]).succeeds();
        fleet.assert_equal();
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_silent_site_is_detached_at_its_backlog_limit_and_is_mended() {
    let mut fleet = Fleet::joined("0s", "backlog_limit = '4 kB'");
    fleet.tug.stop(OPERATOR);
    fleet.insert(2..400);
    fleet.rig.hq.await_status(1, &["detached by its `backlog_limit`", "redoferry mend"]);
    fleet.await_clean_up();
    fleet.tug.start(OPERATOR);
    fleet.tug.await_status(1, &["this node is detached"]);
    // Its repair is larger than the limit.
    fleet.add_route("");
    fleet.rig.hq.run(&["mend"]).says(&["to tug: mended;"]);
    fleet.assert_equal();
    assert!(fleet.rig.sync_log("RESET", "EVENT").is_empty());
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_target_restored_within_the_grace_period_is_refilled_unasked() {
    let mut fleet = Fleet::joined("1h", "");
    fleet.restore_target(|_| ());
    let expected = fleet.rig.source.names("T");
    await_value(expected, || fleet.rows_at_tug());
    fleet.assert_equal();
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_target_restored_beyond_the_grace_period_is_mended() {
    let mut fleet = Fleet::joined("0s", "");
    fleet.restore_target(Fleet::await_clean_up);
    fleet.rig.hq.await_status(1, &["already cleaned up", "redoferry mend"]);
    fleet.tug.await_status(1, &["already cleaned up", "redoferry mend"]);
    fleet.rig.hq.run(&["mend"]).says(&["to tug: mended;"]);
    fleet.assert_equal();
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_policys_name_stands_for_its_slices_in_every_command() {
    let table = "T (ID NUMBER(9), NAME VARCHAR2(40), PRIMARY KEY (ID, NAME))";
    let mut rig = Rig::new(&[table], "[[table]]\nname = '#.T'\nrows = { NAME = ['{node}'] }");
    rig.source.run("ALTER TABLE #.T ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS");
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'ship')", "INSERT INTO #.T VALUES (2, 'tug')"]);
    rig.start();
    let policy = rig.policy();
    rig.hq.run(&["detach", "ship", "--policy", &policy]).says(&["@ship to ship: detached"]);
    for command in ["mend", "verify", "reload", "wait"] {
        rig.hq.run(&[command, "--policy", &policy, "--to", "ship"]).succeeds();
    }
    assert_eq!(rig.target.names("T"), "1 ship");
}
