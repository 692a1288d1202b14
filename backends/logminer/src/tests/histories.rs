//! Live capture against random histories: what comes out must be exactly what committed.

use std::ops::Range;

use redoferry_common::{Class, Entry, LogPosition, Op, Xid, environment};
use redoferry_oracle::Version;
use redoferry_testbed::{RowChange, Shared};

use super::rig::Sleepless;
use super::{Node, TABLE_T};

type Transactions = Vec<(u64, Xid, Vec<String>)>;

fn captured(node: &Node) -> Transactions {
    let transaction = |entry: Entry| {
        let Entry::Transaction(transaction) = entry else { return None };
        let describe = |change: &redoferry_common::Change| {
            let values = change.key.iter().chain(&change.set).map(|cell| format!(" {}", cell.value));
            format!("{:?}{}", change.op, values.collect::<String>())
        };
        // An update of nothing only says which of two rows with one key is meant next.
        let changes = transaction.changes.iter().filter(|change| change.op != Op::Update || !change.set.is_empty());
        Some((transaction.commit.position.0, transaction.commit.xid, changes.map(describe).collect()))
    };
    node.entries().into_iter().filter_map(transaction).collect()
}

fn as_captured(change: &RowChange) -> Option<String> {
    match (&change.before, &change.after) {
        _ if change.table > 0 => None,
        (Some((old, _)), Some((id, _))) if old != id => Some(format!("Update {old} {id}")),
        (Some(_), Some((id, text))) => Some(format!("Update {id} {text}")),
        (None, Some((id, text))) => Some(format!("Insert {id} {text}")),
        (before, None) => before.as_ref().map(|(id, _)| format!("Delete {id}")),
    }
}

fn server_for(seed: u64) -> Shared {
    let shared = Shared::new(seed, 1 + seed as usize % 2);
    let mut server = shared.server();
    server.returns_scn_order = server.database.rng.bool();
    server.character_set = if seed.is_multiple_of(7) { "ZHS16GBK" } else { "AL32UTF8" };
    (server.version, server.container) = match seed % 5 {
        0 => (Version { major: 10, minor: 2 }, 0),
        1 => (Version { major: 12, minor: 2 }, 1),
        2 => (Version { major: 23, minor: 26 }, 3),
        3 => (Version { major: 11, minor: 2 }, 0),
        _ => (Version { major: 19, minor: 3 }, 0),
    };
    server.database.has_containers = server.container > 0;
    (server.database.steps_left, server.breaks_one_in) = (200, 60);
    // Transactions are open already when capture starts.
    (0..10).for_each(|_| server.database.let_time_pass());
    drop(server);
    shared
}

fn run_history(seed: u64, ignores_marks: bool) -> Result<(), String> {
    let (node, shared) = (Node::new("", TABLE_T), server_for(seed));
    environment::install(Sleepless(shared.clone()));
    shared.server().ignores_marks = ignores_marks;
    let (mut engine, mut began_at_scn, mut passes_after_the_end) = (None, None, 0);
    while passes_after_the_end < 2 {
        let is_over = shared.server().database.steps_left == 0;
        if is_over {
            let mut server = shared.server();
            server.database.settle();
            server.breaks_one_in = u32::MAX;
            // 10.2 can't tell how far a thread has written, so it waits for a switch.
            (0..server.database.threads.len()).for_each(|thread| server.database.switch(thread));
        }
        let outcome = engine.take().map_or_else(|| node.engine(&shared), Ok).and_then(|mut running| {
            began_at_scn = began_at_scn.or(redoferry_capture::progress(running.outbox())?.map(|progress| progress.scn));
            let is_current = running.pass()?;
            let crashes = shared.server().database.rng.u8(..8) == 0;
            engine = Some(running).filter(|_| !crashes);
            Ok(is_current)
        });
        match outcome {
            Ok(is_current) => passes_after_the_end += u8::from(is_over && is_current),
            Err(error) if error.class() == Class::Transient => {}
            Err(error) => return Err(format!("stopped: {error}")),
        }
    }
    let server = shared.server();
    let due = server.database.history.iter().filter(|it| Some(LogPosition(it.scn)) > began_at_scn);
    let due = due.map(|it| (it.scn, it.xid, Vec::from_iter(it.changes.iter().filter_map(as_captured))));
    let (mut expected, mut found): (Transactions, _) = (due.filter(|it| !it.2.is_empty()).collect(), captured(&node));
    if !found.is_sorted_by_key(|(scn, ..)| *scn) {
        return Err("out of commit order".to_owned());
    }
    // Two threads' commits at one SCN have no order. Within a thread the sort keeps it.
    [&mut expected, &mut found].into_iter().for_each(|list| list.sort_by_key(|(scn, xid, _)| (*scn, xid.segment)));
    match found.iter().zip(&expected).find(|(own, due)| own != due) {
        Some((own, due)) => Err(format!("{own:?} was captured in place of {due:?}").replace("补给", "")),
        None if found.len() != expected.len() => Err(format!("{} captured of {}", found.len(), expected.len())),
        None => Ok(()),
    }
}

fn assert_histories(seeds: Range<u64>) {
    seeds.for_each(|seed| assert_eq!(run_history(seed, false), Ok(()), "seed {seed}"));
}

/// These seeds give every combination of thread count, release and character set.
#[test]
fn the_output_equals_the_committed_history() {
    assert_histories(0..70);
}

#[test]
#[ignore = "takes a minute; .ci/run runs it"]
fn the_output_equals_a_thousand_histories() {
    assert_histories(70..1000);
}

#[test]
fn without_the_late_redo_clause_the_same_check_fails() {
    let failures = (0..40).filter(|seed| run_history(*seed, true).is_err()).count();
    assert!(failures > 30, "only {failures} of 40 histories noticed");
}
