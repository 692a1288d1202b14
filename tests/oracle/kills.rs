//! Processes that are killed, or run twice, while the source is written and the target watched.

use redoferry_sim::{Source, code};

use crate::database::{Database, TARGET, section};
use crate::rig::{EVERY_TABLE, Rig};
use crate::support::workload::{Outlet, TABLES, Workload};
use crate::support::{kills, twin};

impl Outlet for [Database; 2] {
    fn write(&mut self, session: usize, source: &mut Source) {
        for record in source.redo.drain(..).filter(|record| record.code != code::START && !record.is_undo) {
            match record.code {
                code::COMMIT => self[session].session.commit().unwrap(),
                code::ROLLBACK => self[session].session.rollback().unwrap(),
                _ => assert_eq!(self[session].run(&record.sql.replace("\"APP\"", "#")), 1),
            }
        }
    }

    fn scn(&mut self, _: &Source) -> u64 {
        self[0].scn().parse().unwrap()
    }
}

/// Nothing is started yet.
pub(crate) fn rig_with_workload() -> (Rig, Workload) {
    let rig = Rig::new(&TABLES, EVERY_TABLE);
    let (source, mut target) = ([rig.another_writer(), rig.another_writer()], Database::connect(TARGET, &rig.schema));
    (rig, Workload::new(kills::seed(), source, move |query| Ok(target.texts(query))))
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn random_kills_lose_double_and_reorder_nothing() {
    let (mut rig, workload) = rig_with_workload();
    rig.start();
    kills::kill_at_random(&mut rig.hq, &mut rig.ship, &workload, 12);
    assert_eq!(rig.sync_log("FAILED", "MESSAGE"), [""; 0]);
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn two_copies_of_apply_apply_each_transaction_once() {
    let (mut rig, workload) = rig_with_workload();
    rig.start();
    let policy = rig.policy();
    twin::race_two_applies(&rig.hq, &mut rig.ship, &section(TARGET), &policy, &workload);
}
