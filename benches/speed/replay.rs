//! Running `redoferry replay`, and checking what it leaves.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use redoferry_testbed::Workload;

use crate::support::memory_mib;

#[derive(Clone, Copy)]
pub(crate) struct Replayed {
    pub changes: f64,
    pub link_bytes: f64,
    /// From the start of the process to its end.
    pub seconds: f64,
    pub peak_mib: f64,
}

pub(crate) fn replay(program: &str, export: &Path, into: &Path) -> Replayed {
    let (mut command, started, mut peak_mib) = (Command::new(program), Instant::now(), 0.0);
    let mut child =
        command.arg("replay").arg(export).arg("--into").arg(into).arg("--json").stdout(Stdio::piped()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        peak_mib = memory_mib(child.id(), "VmHWM:").unwrap_or(peak_mib);
        std::thread::sleep(Duration::from_millis(10));
    }
    let seconds = started.elapsed().as_secs_f64();
    let said: serde_json::Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let [changes, link_bytes] = ["changes", "link_bytes"].map(|field| said[field].as_f64().unwrap());
    Replayed { changes, link_bytes, seconds, peak_mib }
}

pub(crate) fn assert_exact(workload: &Workload, target: &Path) {
    let target = rusqlite::Connection::open(target).unwrap();
    for table in workload.source.committed_tables() {
        assert_eq!(table.compare(&target).unwrap().differing, 0, "{}", table.name);
    }
}
