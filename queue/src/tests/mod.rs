//! The outbox and the inbox, used as the roles use them.

mod damage;
mod migration;
mod scrub;

use std::time::Duration;

use redoferry_common::*;
use tempfile::TempDir;

use crate::Arrival::{Duplicate, Fork, NoRoom, Stored};
use crate::*;

const NO_LIMIT: u64 = u64::MAX;

fn name() -> StreamName {
    StreamName { origin: "hq".into(), policy: "stock".into() }
}

fn at(identity: u64, run: u64, entry: u64) -> StreamPosition {
    StreamPosition { identity, run: if entry == 0 { 0 } else { run }, entry }
}

/// Entries `after + 1..=last`, of which the last `unfinished` go on in the next batch.
fn batch(after: StreamPosition, run: u64, last: u64, unfinished: u64) -> Batch {
    let entry = |number| {
        let commit = Commit { position: LogPosition(number), ..Commit::default() };
        Entry::Transaction(Transaction {
            commit,
            continues: number > last - unfinished,
            changes: vec![],
            doubts: Vec::new(),
        })
    };
    Batch::encode(after, run, &(after.entry + 1..=last).map(entry).collect::<Vec<_>>()).unwrap()
}

fn applied(position: StreamPosition) -> ApplyReport {
    ApplyReport { applied: position, ..ApplyReport::default() }
}

fn receipt(stored: StreamPosition, checkpoint: StreamPosition) -> Receipt {
    Receipt { stored, report: applied(checkpoint), ..Receipt::default() }
}

/// Stores a batch of the stream's usual history.
fn store(inbox: &Inbox, after: u64, last: u64, unfinished: u64) -> Arrival {
    inbox.store(&name(), &[batch(at(1, 7, after), 7, last, unfinished)], NO_LIMIT).unwrap()[0]
}

fn empty_inbox() -> (TempDir, Inbox) {
    let folder = tempfile::tempdir().unwrap();
    Inbox::open(folder.path()).map(|inbox| (folder, inbox)).unwrap()
}

fn outbox_with_two_batches() -> (TempDir, Outbox, OutStream) {
    let folder = tempfile::tempdir().unwrap();
    let outbox = Outbox::open(folder.path()).unwrap();
    let stream = outbox.open_stream("stock").unwrap();
    let first = batch(stream.head, 7, 2, 0);
    let second = batch(first.end(), 7, 4, 0);
    let mut pass = PassCommit::default();
    pass.heads.push((stream.id, second.end()));
    pass.batches = vec![(stream.id, first), (stream.id, second)];
    outbox.commit_pass(&pass).unwrap();
    let stream = outbox.stream("stock").unwrap().unwrap();
    (folder, outbox, stream)
}

#[test]
fn staged_work_is_unseen_and_gone_after_a_crash() {
    let (_folder, outbox, stream) = outbox_with_two_batches();
    let mut pass = PassCommit::default();
    pass.batches.push((stream.id, batch(stream.head, 8, 9, 0)));
    pass.segments.push((1, vec![1]));
    outbox.stage(&mut pass).unwrap();
    assert_eq!(outbox.batch_holding(stream.id, 5).unwrap(), None);

    assert_eq!(outbox.discard_staged().unwrap(), 0);
    assert!(outbox.segment(1).is_err());
    let shorter = batch(stream.head, 9, 6, 0);
    pass.heads.push((stream.id, shorter.end()));
    pass.batches.push((stream.id, shorter.clone()));
    outbox.commit_pass(&pass).unwrap();
    assert_eq!(outbox.batch_holding(stream.id, 5).unwrap(), Some(shorter));
}

#[test]
fn entries_stay_until_every_destination_has_applied_them_and_the_grace_is_over() {
    let (_folder, outbox, stream) = outbox_with_two_batches();
    let confirm = |destination, entry| {
        let receipt = receipt(stream.head, StreamPosition { entry, ..stream.head });
        assert!(!outbox.record_receipt(stream.id, destination, &receipt).unwrap().is_fork);
    };
    let purge = |grace| outbox.purge(stream.id, &["a", "b"], &[], Duration::from_secs(grace)).unwrap().is_changed();
    confirm("a", 4);
    assert!(!purge(0));
    confirm("b", 3);
    assert!(!purge(3600));
    assert!(purge(0));
    assert_eq!([2, 3].map(|entry| outbox.batch_holding(stream.id, entry).unwrap().is_some()), [false, true]);
    let newcomer = outbox.delivery(stream.id, "c").unwrap();
    assert!(newcomer.obstacle(&outbox.stream("stock").unwrap().unwrap()).unwrap().message().contains("1 to 2"));
}

#[test]
fn a_newcomer_keeps_its_entries_until_the_purge_has_had_time_to_learn_of_its_route() {
    let (_folder, outbox, stream) = outbox_with_two_batches();
    let reset = Instruction::Reset { to: StreamPosition { entry: 2, ..stream.head }, is_over_fork: false };
    outbox.add_order(&stream, "newcomer", reset, "dba").unwrap();
    outbox.detach(&stream, "a", "dba").unwrap();
    let purged = || {
        outbox.purge(stream.id, &["a"], &[], Duration::ZERO).unwrap();
        outbox.stream("stock").unwrap().unwrap().purged
    };
    assert_eq!(purged(), 2);
    outbox.execute("UPDATE standings SET since = since - 61", []).unwrap();
    assert_eq!(purged(), 4);
}

#[test]
fn a_receipt_from_another_history_is_a_fork_and_frees_nothing() {
    let (_folder, outbox, stream) = outbox_with_two_batches();
    let own = stream.head.identity;
    for foreign in [at(own + 1, 7, 4), at(own, 8, 4), at(own, 7, 5)] {
        assert!(outbox.record_receipt(stream.id, "a", &receipt(foreign, foreign)).unwrap().is_fork);
        assert!(!outbox.purge(stream.id, &["a"], &[], Duration::ZERO).unwrap().is_changed());
    }
}

#[test]
fn batches_may_arrive_doubled_reordered_and_cut_differently() {
    let (_folder, inbox) = empty_inbox();
    assert_eq!([store(&inbox, 6, 8, 1), store(&inbox, 0, 2, 0), store(&inbox, 0, 2, 0)], [Stored, Stored, Duplicate]);
    let receipt = inbox.receipt(&name()).unwrap();
    assert_eq!((receipt.stored, receipt.stored_beyond), (at(1, 7, 2), vec![(7, 8)]));
    assert_eq!(store(&inbox, 1, 7, 0), Stored);
    assert_eq!(inbox.receipt(&name()).unwrap().stored, at(1, 7, 8));
    assert_eq!(inbox.ready_through(&name()).unwrap(), 7);
    assert!((1..=8).all(|entry| inbox.batch_holding(&name(), entry).unwrap().is_some()));
}

#[test]
fn the_inbox_refuses_another_history() {
    let (_folder, inbox) = empty_inbox();
    assert_eq!(store(&inbox, 0, 4, 0), Stored);
    let batches = [batch(at(2, 7, 0), 7, 1, 0), batch(at(1, 7, 2), 8, 6, 0), batch(at(1, 8, 4), 8, 6, 0)];
    assert_eq!(inbox.store(&name(), &batches, NO_LIMIT).unwrap(), [Fork; 3]);
}

#[test]
fn a_full_inbox_still_admits_the_head_transaction() {
    let (_folder, inbox) = empty_inbox();
    let batches = [batch(at(1, 7, 0), 7, 2, 2), batch(at(1, 7, 2), 7, 4, 0), batch(at(1, 7, 4), 7, 6, 0)];
    assert_eq!(inbox.store(&name(), &batches, 0).unwrap(), [Stored, Stored, NoRoom]);
    inbox.report(&name(), &applied(at(1, 7, 4))).unwrap();
    assert_eq!(inbox.store(&name(), &batches[2..], 0).unwrap(), [Stored]);
}

#[test]
fn the_checkpoint_decides_what_is_asked_for() {
    let (_folder, inbox) = empty_inbox();
    inbox.report(&name(), &applied(at(1, 7, 4))).unwrap();
    store(&inbox, 4, 6, 0);
    assert_eq!(inbox.ready_through(&name()).unwrap(), 6);
    inbox.report(&name(), &applied(at(1, 7, 2))).unwrap();
    let receipt = inbox.receipt(&name()).unwrap();
    assert_eq!((receipt.stored, receipt.stored_beyond), (at(1, 7, 2), vec![(5, 6)]));
    assert_eq!(inbox.ready_through(&name()).unwrap(), 2);
}

#[test]
fn a_role_runs_once_for_each_folder() {
    let folder = tempfile::tempdir().unwrap();
    let lock = RoleLock::take(folder.path(), Role::Apply).unwrap();
    assert!(RoleLock::is_held(folder.path(), Role::Apply) && !RoleLock::is_held(folder.path(), Role::Capture));
    assert!(RoleLock::take(folder.path(), Role::Apply).err().unwrap().message().contains("already running"));
    drop(lock);
    assert!(RoleLock::take(folder.path(), Role::Apply).is_ok());
}

#[test]
fn apply_is_awaited_only_while_a_whole_transaction_is_stored() {
    let (_folder, inbox) = empty_inbox();
    let is_awaited =
        || inbox.progress(inbox.streams().unwrap()[0].0, "").unwrap().apply_awaited_since_unix_seconds.is_some();
    store(&inbox, 0, 2, 2);
    assert!(!is_awaited());
    store(&inbox, 2, 4, 0);
    assert!(is_awaited());
    inbox.report(&name(), &applied(at(1, 7, 4))).unwrap();
    assert!(!is_awaited());
}

#[test]
fn an_origin_knows_from_receipts_that_apply_is_awaited() {
    let (_folder, outbox, stream) = outbox_with_two_batches();
    for (through, expected) in [(0, true), (2, true), (4, false)] {
        outbox.record_receipt(stream.id, "ship", &receipt(stream.head, at(stream.head.identity, 7, through))).unwrap();
        assert_eq!(outbox.progress(stream.id, "ship").unwrap().apply_awaited_since_unix_seconds.is_some(), expected);
    }
}

#[test]
fn a_rate_leaves_out_times_of_rest_and_ends_with_the_work() {
    let mut progress = Progress::default();
    progress.drain(5, 0);
    (10_000..=10_500).for_each(|second| progress.drain(100, second));
    assert_eq!([10_500, 11_000, 9_000].map(|now| progress.bytes_per_second(now)), [100.0, 0.0, 0.0]);
}

#[test]
fn a_copy_that_has_lost_wal_mode_gets_it_back() {
    let folder = tempfile::tempdir().unwrap();
    let mode = |pragma: &str| {
        let file = rusqlite::Connection::open(folder.path().join("outbox.db")).unwrap();
        file.query_row(pragma, [], |row| row.get::<_, String>(0)).unwrap()
    };
    drop(Outbox::open(folder.path()).unwrap());
    assert_eq!(mode("PRAGMA journal_mode = DELETE"), "delete");
    drop(Outbox::open(folder.path()).unwrap());
    assert_eq!(mode("PRAGMA journal_mode"), "wal");
}

#[test]
fn the_pieces_of_a_partial_batch_add_up_until_another_batch_begins_or_theirs_is_stored() {
    let (_folder, inbox) = empty_inbox();
    let partial = |last, bytes: &[u8]| Partial { after: at(1, 7, 0), last, bytes: bytes.to_vec() };
    for (partial, start) in [(partial(1, b"ab"), 0), (partial(1, b"abcd"), 2), (partial(2, b"x"), 0)] {
        inbox.keep_partial(&name(), &partial, start).unwrap();
        assert_eq!(inbox.partial(&name()).unwrap(), Some(partial));
    }
    for (last, is_kept) in [(1, true), (2, false)] {
        store(&inbox, last - 1, last, 0);
        assert_eq!(inbox.partial(&name()).unwrap().is_some(), is_kept);
    }
}
