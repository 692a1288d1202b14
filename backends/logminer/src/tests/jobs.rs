//! Loads, verifications, feedback and the other things that an operator asks for.

use std::sync::{Arc, Mutex};

use redoferry_capture::{Answer, Feedback, Request, loads};
use redoferry_common::{ControlEvent, Error, Failure, Instruction, LogPosition, StreamPosition, TableId, Value};
use redoferry_oracle::{Bind, write_feedback};
use redoferry_queue::{Attachment, Severity};
use redoferry_testbed::OBJECT_ID;

use super::replica::{Replica, key};
use super::rig::{BEGIN, COMMIT, Rig};
use super::{Node, Scripted, TABLE_T, committed};
use crate::row::code;

const UNLOADED_T: &str = "initial_sync = false\n[[table]]\nname = 'APP.T'";
const LOADED_T: &str = "initial_sync = true\n[[table]]\nname = 'APP.T'";

fn reload(to: Option<&str>, from_now: bool) -> Request {
    Request::Reload { policy: None, tables: Vec::new(), to: to.map(Into::into), from_now, given_by: "dba@a".into() }
}

fn mend_b() -> Request {
    Request::Mend { policy: None, to: Some("b".into()), from_now: false, given_by: "dba@a".into() }
}

/// The source has rows with the even ids up to twice `rows`.
fn with_rows(machine: &str, policy: &str, rows: u64) -> Rig {
    let mut rng = fastrand::Rng::with_seed(1);
    let rows = (1..=rows).map(|id| (2 * id, rng.u64(..).to_string())).collect();
    Rig::of(Node::new(machine, policy), 1, |server| server.rows = rows).unwrap()
}

fn route_to_c(rig: &mut Rig) {
    let mut config = rig.node.config();
    config.routes.iter_mut().for_each(|route| route.to = "c".into());
    rig.engine.adopt(config.into()).unwrap();
}

fn loaded(rows: u64) -> Rig {
    let mut rig = with_rows("", LOADED_T, rows);
    rig.settle();
    rig
}

#[test]
fn a_load_waits_for_receipts_and_resumes_where_it_stopped() {
    let mut rig = with_rows("", LOADED_T, 20_000);
    rig.work();
    let progress = loads(&rig.outbox, "p").unwrap().remove(0);
    assert_eq!((rig.chunks(), progress.rows_estimated, progress.current_table.as_str()), (2, 20_000, "APP.T"));
    rig.restart();
    rig.work();
    assert_eq!(rig.chunks(), 2);
    rig.settle();
    assert!(rig.is_equal() && loads(&rig.outbox, "p").unwrap().is_empty());
    assert_eq!(rig.node.entries().iter().map(|entry| entry.changes().len()).sum::<usize>(), 20_000);
}

#[test]
fn a_copy_of_a_given_scn_is_not_loaded() {
    let mut rig = with_rows("[capture]\nstart = 105", LOADED_T, 10);
    rig.settle();
    assert_eq!((rig.load_beginnings(), rig.chunks()), (0, 0));
}

#[test]
fn a_chunk_that_cannot_be_read_is_a_warning_and_changes_still_flow() {
    let mut rig = with_rows("", LOADED_T, 10);
    rig.shared.server().scan_error = Some(1555);
    rig.commit(0, code::DELETE, OBJECT_ID, "delete from T where ID = '1'");
    rig.work();
    let condition = rig.outbox.alerts().unwrap().remove(0);
    assert!(condition.severity == Severity::Warning && condition.fix.unwrap().contains("UNDO_RETENTION"));
    assert_eq!(rig.node.lines().last().unwrap(), "Delete [ID = 1]");
    rig.shared.server().scan_error = None;
    while !rig.is_equal() {
        rig.settle();
    }
    assert!(rig.outbox.alerts().unwrap().is_empty());
}

#[test]
fn a_load_waits_if_its_key_is_far_from_unique() {
    let mut rig = with_rows("", &format!("{LOADED_T}\nkey = ['V']\noperations = ['insert', 'delete']"), 0);
    rig.shared.server().rows = (1..20_000).map(|id| (id, "same".to_owned())).collect();
    rig.work();
    let condition = rig.outbox.alerts().unwrap().remove(0);
    assert!(condition.message.contains("1000 rows or more have the same key"), "{}", condition.message);
    assert!(condition.fix.unwrap().contains("unique `key`"));
    assert_eq!(rig.chunks(), 0);
}

#[test]
fn a_job_that_costs_the_session_is_put_off_like_any_other() {
    let mut rig = with_rows("", LOADED_T, 10);
    rig.shared.server().scan_error = Some(3113);
    rig.catch_up().unwrap();
    assert_eq!(rig.engine.run_jobs().unwrap_err().ora(), Some(3113));
    assert!(rig.outbox.alerts().unwrap()[0].message.starts_with("loading p"));
}

#[test]
fn a_row_that_moves_during_a_load_travels_whole() {
    let mut rig = with_rows("", LOADED_T, 2000);
    rig.work();
    rig.shared.server().table_rows = vec![vec!["1", "moved"]];
    rig.commit(0, code::UPDATE, OBJECT_ID, "update T set ID = '1' where ID = '4000'");
    rig.work();
    assert!(
        rig.node.lines().ends_with(&["Update [ID = 4000] ID = 1".into(), "Update [ID = 1] ID = 1, V = moved".into()])
    );
    rig.settle();
    rig.commit(0, code::UPDATE, OBJECT_ID, "update T set ID = '3' where ID = '1'");
    rig.work();
    assert_eq!(rig.node.lines().last().unwrap(), "Update [ID = 1] ID = 3");
}

#[test]
fn a_new_key_restarts_the_table_that_is_being_loaded() {
    let mut rig = with_rows("", LOADED_T, 2000);
    rig.work();
    rig.commit(0, code::DDL, OBJECT_ID, "alter table t add primary key (v)");
    rig.engine.pass().unwrap();
    assert_eq!((rig.load_beginnings(), loads(&rig.outbox, "p").unwrap()[0].rows_sent), (2, 0));
}

#[test]
fn a_row_that_has_moved_is_touched_before_it_moves_again_or_goes() {
    let rows = [
        "3 a update T set ID = '2' where ID = '1'",
        "3 b update T set ID = '3' where ID = '2'",
        "3 a update T set ID = '4' where ID = '2'",
        "2 b delete from T where ID = '3'",
    ];
    let expected = [
        "Update [ID = 1] ID = 2",
        "Update [ID = 2] ID = 3",
        "Update [ID = 2]",
        "Update [ID = 2] ID = 4",
        "Update [ID = 3]",
        "Delete [ID = 3]",
    ];
    assert_eq!(committed("ID NUMBER, V NUMBER", &rows).unwrap(), expected);
}

#[test]
fn three_wrong_rows_in_a_hundred_thousand_are_repaired_for_a_fiftieth_of_a_load() {
    let mut rig = loaded(100_000);
    let load_bytes = std::mem::take(&mut rig.replica.bytes_received);
    rig.replica.rows.insert(key(20), Value::text("altered"));
    rig.replica.rows.remove(&key(100_000));
    rig.replica.rows.insert(key(200_001), Value::text("extra"));
    let found = rig.verify(true);
    let mut ranges: Vec<_> = found.differing.iter().map(|it| (it.range.as_str(), it.is_repaired)).collect();
    ranges.sort_unstable();
    assert_eq!(
        ranges,
        [("ID above 18 through 20", true), ("ID above 199998", true), ("ID above 99998 through 100000", true)]
    );
    assert!(rig.is_equal() && (found.rows_compared, found.unrepaired_count) == (100_000, 0));
    assert!(rig.replica.bytes_received * 50 < load_bytes, "{} of {load_bytes}", rig.replica.bytes_received);
}

#[test]
fn any_damage_is_found_and_only_a_repair_changes_it() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let rows = [0, 1, 17, 5000][seed as usize % 4];
        let mut rig = loaded(rows);
        assert_eq!(rig.verify(false).differing_count, 0, "seed {seed}");
        let kept_one_in = rng.u32(1..4);
        rig.replica.rows.retain(|_, _| rng.u32(..kept_one_in) == 0);
        rig.replica.rows.insert(key(rng.u64(..2 * rows + 4)), Value::text("stray"));
        assert!(rig.verify(false).unrepaired_count > 0 && !rig.is_equal(), "seed {seed}");
        assert!(rig.verify(true).unrepaired_count == 0 && rig.is_equal(), "seed {seed}");
    }
}

#[test]
fn a_repair_is_tried_three_times() {
    for (failures, unrepaired) in [(2, 0), (3, 1)] {
        let mut rig = loaded(10);
        rig.replica.rows.remove(&key(4));
        rig.replica.chunks_to_fail = failures;
        assert_eq!((rig.verify(true).unrepaired_count, rig.chunks()), (unrepaired, 4));
    }
}

#[test]
fn a_table_that_is_no_mirror_is_not_compared_and_a_reload_cancels_a_verification() {
    let mut rig = with_rows("", &format!("operations = ['insert']\n{TABLE_T}"), 10);
    assert!(rig.verify(true).not_compared[0].1.contains("`operations`"));
    rig.ask(&Request::Verify { policy: None, tables: Vec::new(), to: None, repair: false });
    rig.ask(&reload(None, false));
    assert!(redoferry_capture::verifications(&rig.outbox, "p").unwrap()[0].was_cancelled);
}

#[test]
fn wanted_rows_are_sent_once() {
    let mut rig = loaded(10);
    rig.replica.rows.remove(&key(4));
    rig.replica.report.wanted = vec![(TableId(0), key(4)), (TableId(9), key(1))];
    rig.replica.confirm(&rig.outbox);
    rig.settle();
    assert!(rig.is_equal() && rig.chunks() == 2);
}

#[test]
fn a_reload_resets_only_a_destination_that_is_stuck() {
    for (is_held, is_fork) in [(false, false), (true, false), (false, true)] {
        let mut rig = loaded(10);
        let stream = rig.outbox.stream("p").unwrap().unwrap();
        rig.replica.report.failure = is_held.then(|| Failure { entry: 1, ..Failure::default() });
        if is_fork {
            rig.replica.jump_to(StreamPosition { identity: 1, run: 1, entry: 900 });
        }
        rig.replica.confirm(&rig.outbox);
        rig.ask(&reload(Some("b"), false));
        let orders: Vec<_> = rig.outbox.orders(stream.id, "b").unwrap().into_iter().map(|it| it.instruction).collect();
        let reset = Instruction::Reset { to: stream.head, is_over_fork: is_fork };
        assert_eq!(orders, Vec::from_iter((is_held || is_fork).then_some(reset)));
        rig.replica = Replica::default();
        rig.replica.jump_to(stream.head);
        rig.settle();
        assert!(rig.is_equal());
    }
}

#[test]
fn ddl_that_cannot_be_followed_is_resynced_across_a_restart_with_no_load() {
    let mut rig = loaded(10);
    rig.shared.server().rows.remove(&4);
    rig.commit(0, code::DDL, OBJECT_ID, "alter table t truncate partition a");
    rig.assert_doubts("a partition was dropped or truncated");
    rig.restart();
    rig.settle();
    assert_eq!((rig.is_equal(), rig.load_beginnings()), (true, 1));
}

#[test]
fn only_a_reload_from_now_gets_capture_past_resetlogs() {
    let mut rig = with_rows("", TABLE_T, 10);
    let unfinished = [BEGIN, (code::DELETE, OBJECT_ID, "delete from T where ID = '1'")];
    rig.shared.server().database.script(0, &unfinished);
    rig.shared.server().database.scn = 5000;
    rig.work();
    rig.shared.server().database = redoferry_testbed::Database::new(0, 1);
    rig.shared.server().resetlogs_scn = 100;
    rig.engine.pass().unwrap_err();
    assert!(rig.refusal(&reload(None, false)).contains("--from-now"));
    rig.ask(&reload(None, true));
    rig.settle();
    rig.commit(0, code::DELETE, OBJECT_ID, "delete from T where ID = '3'");
    rig.work();
    assert!(rig.is_equal() && redoferry_capture::progress(&rig.outbox).unwrap().unwrap().open_transactions == 0);
    assert_eq!(rig.node.lines().last().unwrap(), "Delete [ID = 3]");
}

#[test]
fn a_policy_that_is_enabled_again_is_resynced_once_open_transactions_have_ended() {
    let mut rig = with_rows("", TABLE_T, 10);
    rig.shared.server().database.script(0, &[BEGIN]);
    rig.work();
    for enabled in [false, true] {
        rig.node.set_policy(&format!("enabled = {enabled}\n{TABLE_T}"));
        rig.adopt();
    }
    rig.settle();
    assert_eq!((rig.chunks(), rig.table_status().state), (0, redoferry_common::TableState::Resyncing));
    rig.shared.server().database.script(0, &[COMMIT]);
    rig.settle();
    assert!(rig.is_equal());
}

#[test]
fn the_load_of_a_table_that_is_dropped_is_cancelled_without_a_restart() {
    let mut rig = with_rows("", LOADED_T, 20_000);
    rig.work();
    rig.shared
        .server()
        .database
        .script(0, &[(code::START, 0, ""), (code::DDL, OBJECT_ID, "drop table t"), (code::COMMIT, 0, "")]);
    rig.engine.pass().unwrap();
    assert_eq!(rig.node.lines().last().unwrap(), "LoadCancelled { table: TableId(0) }");
}

#[test]
fn a_policy_that_is_disabled_gives_up_its_load() {
    let mut rig = with_rows("", LOADED_T, 20_000);
    rig.work();
    assert_eq!(loads(&rig.outbox, "p").unwrap().len(), 1);
    rig.node.set_policy(&format!("enabled = false\n{LOADED_T}"));
    rig.adopt();
    assert_eq!(loads(&rig.outbox, "p").unwrap(), []);
}

#[test]
fn a_load_for_all_that_gives_way_to_the_only_destination_says_so_to_later_ones() {
    for (request, expected) in [(reload(Some("b"), false), 1), (mend_b(), 1), (reload(None, false), 0)] {
        let mut rig = with_rows("", LOADED_T, 20_000);
        rig.work();
        rig.ask(&request);
        assert_eq!(rig.loads_given_up(), expected, "{request:?}");
    }
}

#[test]
fn a_route_that_was_out_while_its_load_was_given_up_is_loaded_again() {
    let mut rig = loaded(20_000);
    rig.ask(&reload(Some("b"), false));
    route_to_c(&mut rig);
    rig.work();
    assert_eq!(rig.loads_given_up(), 1);
    rig.adopt();
    rig.work();
    let stream = rig.outbox.stream("p").unwrap().unwrap();
    assert!(matches!(rig.outbox.delivery(stream.id, "b").unwrap().attachment, Attachment::Resetting { .. }));
}

#[test]
fn a_reload_takes_a_newcomer_past_a_load_that_was_given_up_before_it_came() {
    let mut rig = with_rows("", UNLOADED_T, 20_000);
    route_to_c(&mut rig);
    for audience in [None, Some("c"), Some("c")] {
        rig.work();
        rig.ask(&reload(audience, false));
    }
    rig.adopt();
    rig.work();
    rig.ask(&reload(Some("b"), false));
    let stream = rig.outbox.stream("p").unwrap().unwrap();
    assert_eq!(["b", "c"].map(|name| rig.outbox.orders(stream.id, name).unwrap().len()), [1, 0]);
}

#[test]
fn a_load_ends_although_repairs_never_pause() {
    let mut rig = loaded(10);
    for _ in 0..600 {
        if rig.events(|event| matches!(event, ControlEvent::Heartbeat { .. })) > 0 {
            return;
        }
        rig.replica.rows.remove(&key(4));
        rig.verify(true);
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    panic!("no heartbeat came");
}

#[test]
fn a_mark_names_the_head_behind_what_committed_before_it() {
    let mut rig = with_rows("", UNLOADED_T, 0);
    rig.commit(0, code::DELETE, OBJECT_ID, "delete from T where ID = '1'");
    let id = rig.submit(&Request::Mark);
    assert_eq!(redoferry_capture::answer(&rig.outbox, id).unwrap(), None);
    rig.work();
    let marked = Answer::Marked { scn: LogPosition(rig.shared.server().database.scn), heads: vec![("p".into(), 2)] };
    assert_eq!(redoferry_capture::answer(&rig.outbox, id).unwrap(), Some(marked));
}

#[test]
fn what_cannot_be_done_is_refused_with_the_reason() {
    let mut rig = with_rows("", TABLE_T, 0);
    let unknown = Request::Verify { policy: None, tables: vec!["app.u".into()], to: None, repair: false };
    assert!(rig.refusal(&unknown).contains("no table matches APP.U in policy p"));
    assert!(rig.refusal(&reload(Some("c"), false)).contains("no policy with a route to c"));
    let refusal = |machine, policy| Node::new(machine, policy).capture("ID NUMBER", &[]).unwrap_err().to_string();
    assert!(refusal("", LOADED_T).contains("an export has none"));
    assert!(refusal("[capture]\nfeedback_table = 'APP.T'", TABLE_T).contains("APP.REDOFERRY_FEEDBACK"));
}

#[test]
fn a_new_session_takes_the_newest_configuration_unless_that_is_refused() {
    let node = Node::new("", TABLE_T);
    node.capture("ID NUMBER", &[]).unwrap();
    let older = Arc::new(node.config());
    // An export can't be loaded from.
    for (edit, is_refused) in [("cycle = '5s'", false), ("initial_sync = true", true)] {
        node.set_policy(&format!("{edit}\n{TABLE_T}"));
        let open = |config: &_| Ok(Box::new(crate::LogMinerSource::export(node.path(), config)?) as _);
        let engine = redoferry_capture::open_engine(&node.config().into(), Some(&older), &open).unwrap();
        assert_eq!(Arc::ptr_eq(engine.config(), &older), is_refused, "{edit}");
    }
}

#[test]
fn a_table_passes_through_the_states_of_the_diagram() {
    use redoferry_common::TableState::*;
    let states_after = |rig: &mut Rig, request: Option<Request>| {
        request.inspect(|request| drop(rig.ask(request)));
        let mut states = Vec::new();
        for _ in 0..20 {
            states.push(rig.table_status().state);
            rig.engine.pass().unwrap();
            states.push(rig.table_status().state);
            rig.engine.run_jobs().unwrap();
            rig.replica.catch_up(&rig.outbox);
        }
        states.dedup();
        states
    };
    assert_eq!(states_after(&mut with_rows("", TABLE_T, 10), None), [Comparing, Live]);

    let mut rig = with_rows("", LOADED_T, 10);
    assert_eq!(states_after(&mut rig, None), [Loading, Live]);
    rig.replica.rows.remove(&key(4));
    rig.commit(0, code::DDL, OBJECT_ID, "alter table t drop partition p1");
    assert_eq!(states_after(&mut rig, None), [Live, Resyncing, Live]);
    assert!(rig.is_equal() && rig.table_status().proved_equal_unix_seconds.is_some());
    assert_eq!(states_after(&mut rig, Some(mend_b())), [Mending, Live]);
    assert_eq!(states_after(&mut rig, Some(reload(None, false))), [Loading, Live]);
}

#[test]
fn the_feedback_table_is_a_warning_until_it_can_be_created_and_then_shows_the_failure() {
    let node = Node::new("[capture]\nfeedback_table = 'APP.REDOFERRY_FEEDBACK'", TABLE_T);
    let (config, outbox, mut replica) = (node.config(), node.outbox(), Replica::default());
    outbox.open_stream("p").unwrap();
    replica.report.failure =
        Some(Failure { entry: 7, ora: Some(2291), message: "no parent".into(), ..Failure::default() });
    replica.confirm(&outbox);
    let inserted = Mutex::new(Vec::new());
    let update = |may_create: bool| {
        let mut has_table = false;
        let mut source = Scripted(|sql: &str, binds: &[Bind]| {
            has_table |= may_create && sql.starts_with("CREATE TABLE");
            inserted.lock().unwrap().extend((has_table && sql.starts_with("INSERT")).then(|| binds.to_vec()));
            if has_table { Ok(Vec::new()) } else { Err(Error::failed("ORA-00942").with_ora(942)) }
        });
        Feedback::default().update(&config, &outbox, |table, rows| write_feedback(&mut source, table, rows)).unwrap();
    };
    update(false);
    assert_eq!(outbox.alerts().unwrap()[0].severity, Severity::Warning);

    update(true);
    let [row] = &inserted.lock().unwrap()[..] else { panic!("not one row was inserted") };
    assert_eq!([0, 1, 6, 10, 11].map(|at| row[at].clone()), ["p", "b", "7", "2291", "no parent"].map(Bind::from));
    assert_eq!(outbox.alerts().unwrap(), []);
}
