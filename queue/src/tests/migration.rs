//! What the migration does beside older roles, commands and damage. `tests/formats` opens real files of version 1.

use redoferry_common::codec::frame;
use rusqlite::{Connection, OpenFlags};
use tempfile::TempDir;

use crate::migration::{Queue, preview, rewrite, version};
use crate::{Outbox, PassCommit, Role, RoleLock, progress};

/// An outbox of version 1, and the connection of an older role that still runs on it.
pub(super) fn version_1() -> (TempDir, Connection) {
    let folder = tempfile::tempdir().unwrap();
    let old = Connection::open(folder.path().join("outbox.db")).unwrap();
    let tables = Queue::Outbox.version_1_tables();
    old.execute_batch(&format!(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; {tables} PRAGMA user_version = 1"
    ))
    .unwrap();
    write_progress(&old, 1).unwrap();
    (folder, old)
}

fn write_progress(old: &Connection, stored_at: i64) -> rusqlite::Result<usize> {
    let progress = (Some(stored_at), None::<i64>, None::<i64>, 4_u64, 2_u64, 9_u64, [(5_i64, 6_u64); 2]);
    old.execute("INSERT OR REPLACE INTO paces VALUES (1, 'ship', ?)", [frame::encode_record(&progress)])
}

fn stored_at(outbox: &Outbox) -> Option<i64> {
    outbox.progress(1, "ship").unwrap().stored_at_unix_seconds
}

#[test]
fn a_command_follows_an_older_role_until_three_roles_migrate_at_once_and_shut_it_out() {
    let (folder, old) = version_1();
    let command = Outbox::open_unconverted(folder.path()).unwrap();
    assert_eq!(stored_at(&command), Some(1));
    write_progress(&old, 2).unwrap();
    assert_eq!((stored_at(&command), version(&old).unwrap()), (Some(2), 1));

    let role = || assert_eq!(stored_at(&Outbox::open(folder.path()).unwrap()), Some(2));
    std::thread::scope(|threads| (0..3).for_each(|_| drop(threads.spawn(role))));
    assert!(write_progress(&old, 3).is_err());
    assert_eq!((stored_at(&command), version(&old).unwrap()), (Some(2), 2));
}

#[test]
fn a_preview_needs_no_right_to_write() {
    let (folder, _old) = version_1();
    let reader =
        Connection::open_with_flags(folder.path().join("outbox.db"), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let progress = preview(&reader, Queue::Outbox, |sql| progress::read(sql, 1, "ship"));
    assert_eq!(progress.unwrap().stored_at_unix_seconds, Some(1));
}

#[test]
fn a_request_is_refused_beside_an_older_role_and_migrates_the_file_of_a_stopped_node() {
    let (folder, old) = version_1();
    let command = Outbox::open_unconverted(folder.path()).unwrap();
    let lock = RoleLock::take(folder.path(), Role::Capture).unwrap();
    assert!(command.add_request(&1).unwrap_err().message().contains("still running"));
    drop(lock);
    assert_eq!((command.add_request(&1).unwrap(), version(&old).unwrap()), (1, 2));
}

#[test]
fn a_migration_that_fails_halfway_leaves_version_1_whole() {
    let (folder, old) = version_1();
    old.execute("INSERT INTO paces VALUES (2, 'ship', x'0100')", []).unwrap();
    assert!(Outbox::open(folder.path()).err().unwrap().to_string().contains("A damaged queue"));
    old.execute("DELETE FROM paces WHERE stream = 2", []).unwrap();
    assert_eq!((version(&old).unwrap(), stored_at(&Outbox::open(folder.path()).unwrap())), (1, Some(1)));
}

#[test]
fn rewriting_state_keeps_the_tally_right_and_hides_no_lost_row() {
    for (damage, is_whole) in [("", true), ("DELETE FROM state WHERE name = 'b'", false)] {
        let folder = tempfile::tempdir().unwrap();
        let (outbox, mut pass) = (Outbox::open(folder.path()).unwrap(), PassCommit::default());
        ["a", "b"].iter().for_each(|name| pass.save(*name, name));
        outbox.commit_pass(&pass).unwrap();
        outbox.write(|sql| Ok(sql.execute_batch(damage)?)).unwrap();
        outbox.write(|sql| rewrite::state(sql, |_| Ok(vec![("c".into(), frame::encode_tagged(&7))]))).unwrap();
        assert_eq!(outbox.discard_staged().is_ok(), is_whole);
    }
}

#[test]
fn an_older_capture_cannot_commit_a_pass_to_a_converted_outbox() {
    let (folder, old) = version_1();
    Outbox::open(folder.path()).unwrap();
    old.execute_batch("BEGIN").unwrap();
    old.execute("INSERT OR REPLACE INTO state VALUES ('progress', ?)", [frame::encode_record(&7)]).unwrap();
    let refusal = old.execute("UPDATE journal_head SET tally = 1", []).unwrap_err();
    assert!(refusal.to_string().contains("restart this role"), "{refusal}");
}
