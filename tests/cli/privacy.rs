//! Who can read the rows that a node keeps on disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// An export of one row, whose value is random so that no compression hides it.
fn export_secret(folder: &Path) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let secret = Vec::from_iter(std::iter::repeat_with(|| random.u8(..)).take(2000));
    let hex = String::from_iter(secret.iter().map(|byte| format!("{byte:02X}")));
    export::write_stock(folder, "SECRET RAW(2000)", [vec![Some(hex)]]);
    secret
}

fn files_holding(secret: &[u8], node: &Node) -> Vec<String> {
    let files = node.path("state").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let holds = |bytes: Vec<u8>| bytes.windows(32).any(|window| window == &secret[1000..1032]);
    files.filter(|file| fs::read(file).is_ok_and(holds)).map(|file| file.display().to_string()).collect()
}

#[test]
fn a_new_target_is_its_owners_alone_and_one_that_was_made_beforehand_keeps_its_mode() {
    let folder = tempfile::tempdir().unwrap();
    export_secret(&folder.path().join("redo"));
    std::os::unix::fs::symlink("elsewhere.db", folder.path().join("link.db")).unwrap();
    for (name, first, expected) in [
        ("new.db", ":", 0o600),
        ("link.db", ":", 0o600),
        ("file:odd.db", ":", 0o600),
        ("own.db", "touch own.db", 0o666),
    ] {
        let script = format!("umask 0 && {first} && exec \"$0\" replay redo --into {name}");
        Ran::of(Command::new("sh").current_dir(folder.path()).args(["-c", &script, OPERATOR])).succeeds();
        let target = folder.path().join(name);
        assert_eq!(mode(&target), expected, "{name}");
        assert_eq!(sqlite_rows(&target, "SELECT count(*) FROM \"APP.STOCK\"").unwrap(), ["1"]);
    }
}

#[test]
fn running_nodes_keep_their_files_private_and_no_delivered_value_in_their_queues() {
    let Pair { hq, ship, .. } = &mut Pair::new(&[FROM_EXPORT, NO_GRACE].concat(), TO_SQLITE);
    for node in [&*hq, ship] {
        fs::create_dir(node.path("state")).unwrap();
        fs::set_permissions(node.path("state"), Permissions::from_mode(0o755)).unwrap();
    }
    let secret = export_secret(&hq.path("redo"));
    [CAPTURE, TRANSPORT].into_iter().for_each(|program| hq.start(program));
    ship.start(TRANSPORT);
    for node in [&*hq, ship] {
        eventually(|| files_holding(&secret, node).pop().ok_or(format!("nothing is queued at {}", node.name)));
    }

    ship.start(APPLY);
    for node in [&*hq, ship] {
        eventually(|| files_holding(&secret, node).pop().map_or(Ok(()), Err));
        assert_eq!(mode(&node.path("state")), 0o700);
    }
    assert_eq!(ship.sqlite_rows("SELECT length(SECRET) FROM \"APP.STOCK\"").unwrap(), ["2000"]);
    for file in [hq.path("state/outbox.db"), ship.path("state/inbox.db"), ship.path("replica.db")] {
        let modes = ["db", "db-wal", "db-shm"].map(|extension| mode(&file.with_extension(extension)));
        assert_eq!(modes, [0o600; 3], "{}", file.display());
    }

    // As after a restore by `cp -r`, when the folder holds every file that the roles make.
    hq.stop(TRANSPORT);
    fs::set_permissions(hq.path("state"), Permissions::from_mode(0o755)).unwrap();
    hq.start(TRANSPORT);
    await_value(0o750, || Ok(mode(&hq.path("state"))));
}
