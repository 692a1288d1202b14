//! Disks that fill up or turn read-only. Each is a tmpfs in a mount namespace of the test's own.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::Command;

use crate::support::workload::Workload;
use crate::support::*;

const IS_INSIDE: &str = "REDOFERRY_TEST_NAMESPACE";

/// Runs the calling test again in new user and mount namespaces, where `test` is called.
fn in_own_namespace(test: impl FnOnce()) {
    if std::env::var_os(IS_INSIDE).is_some() {
        return test();
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-root-user", "--mount"]).arg(std::env::current_exe().unwrap()).env(IS_INSIDE, "1");
    let output = unshare.args(["--ignored", "--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

struct Disk(PathBuf);

impl Disk {
    fn mount(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(&path)).succeeds();
        Self(path)
    }

    fn fill(&self) {
        let mut ballast = File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        assert_eq!(io::copy(&mut io::repeat(1), &mut ballast).unwrap_err().kind(), ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }

    /// It is refused while a file is being written.
    fn remount(&self, mode: &str) {
        eventually(|| match Ran::of(Command::new("mount").args(["-o", &format!("remount,{mode}")]).arg(&self.0)) {
            Ran { code: Some(0), .. } => Ok(()),
            refused => Err(refused.stderr),
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        drop(Command::new("umount").arg("--lazy").arg(&self.0).status());
    }
}

/// The disk is full when the node first starts, again while it works, and still when it is restarted.
fn outlasts_a_full_disk(node: fn(&Pair<Workload>) -> &Node, folder: &str, parts: &[&str]) {
    let mut pair = Pair::with_workload();
    let disk = Disk::mount(node(&pair).path(folder));
    for is_running in [false, true] {
        node(&pair).write("log", "");
        if is_running {
            pair.source.during(|| {
                pair.source.await_flow();
                disk.fill();
                node(&pair).await_log(parts);
                node(&pair).await_status(1, parts);
                disk.make_room();
                pair.source.await_flow();
                disk.fill();
                node(&pair).await_status(1, parts);
            });
            node(&pair).write("log", "");
        }
        pair.hq.end_all();
        pair.ship.end_all();
        disk.fill();
        pair.start_roles();
        pair.source.write(20);
        node(&pair).await_log(parts);
        disk.make_room();
        pair.assert_equal_and_healthy();
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_under_the_outbox_is_named_and_outlasted() {
    in_own_namespace(|| {
        outlasts_a_full_disk(|pair| &pair.hq, "state", &["outbox.db", "free some space on that disk"]);
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_under_the_inbox_is_named_and_outlasted() {
    in_own_namespace(|| {
        outlasts_a_full_disk(|pair| &pair.ship, "state", &["inbox.db", "free some space on that disk"]);
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_disk_under_the_target_is_named_and_outlasted() {
    in_own_namespace(|| {
        outlasts_a_full_disk(|pair| &pair.ship, "target", &["held", "free some disk space"]);
    });
}

#[test]
#[ignore = "needs user namespaces"]
fn a_full_or_read_only_medium_is_named_and_outlasted() {
    in_own_namespace(|| {
        let mut pair = Pair::with_workload();
        let disk = Disk::mount(pair.root.path().join("medium"));
        pair.link(&folder_at(&disk.0));
        pair.start_roles();
        let Pair { hq, source: workload, .. } = &pair;
        workload.during(|| {
            workload.await_flow();
            eventually(|| {
                // Each bundle that is read leaves room.
                disk.fill();
                let status = hq.run(&["status"]).stdout;
                (status.contains("No space left") && status.contains("take the disk to ship"))
                    .then_some(())
                    .ok_or(status)
            });
            disk.make_room();
            workload.await_flow();
            disk.remount("ro");
            hq.await_status(0, &["Read-only file system", "mount a writable disk"]);
            disk.remount("rw");
            workload.await_flow();
        });
        pair.assert_equal_and_healthy();
    });
}
