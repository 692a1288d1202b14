//! The programs with little memory and processor time, and a node to run them in.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use crate::support::*;

/// Enough for a limit's worth, in a buffer that grows by doubling while the allocator keeps the earlier ones.
pub(crate) const USUAL_MIB: u32 = 512;
const PROCESSOR_SECONDS: u32 = 30;
pub(crate) const POLICY: &str = "name = 'p'\n[[table]]\nname = 'APP.T'\n[[route]]\nfrom = 'hq'\nto = 'ship'\n";

/// Past either cap the program dies of a signal. `-d` counts writable memory, and not reserved addresses as `-v` does.
pub(crate) fn capped(program: &str, mib: u32) -> Command {
    let script = format!("ulimit -c 0 && ulimit -d {} && ulimit -t {PROCESSOR_SECONDS} && exec \"$@\"", mib << 10);
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh", program]);
    command
}

/// Lengthens a file to 16 GiB, with a hole that takes no disk.
pub(crate) fn inflate(path: &Path) {
    File::options().create(true).append(true).open(path).unwrap().set_len(16 << 30).unwrap();
}

pub(crate) fn varints(numbers: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut number in numbers.iter().copied() {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }
    bytes
}

/// Only ship ever runs, under the usual caps. The test speaks for hq.
pub(crate) fn capped_pair(link_keys: &str) -> Pair {
    let mut pair = Pair::listening(TO_SQLITE, TO_SQLITE);
    pair.link(link_keys);
    pair.set_policy(POLICY);
    pair.ship.launcher = |program| capped(program, USUAL_MIB);
    pair
}

/// Succeeds if the node has logged this cause with a next step. Its program must not have ended.
pub(crate) fn refusal(node: &mut Node, cause: &str) -> Result<(), String> {
    let log = node.log();
    node.assert_none_has_ended();
    let next_line = log.split_once(cause).and_then(|(_, rest)| rest.lines().nth(1));
    if next_line.is_some_and(|line| line.starts_with("  fix: ")) { Ok(()) } else { Err(format!("no {cause:?}")) }
}

#[track_caller]
pub(crate) fn await_refusal(node: &mut Node, cause: &str) {
    eventually(|| refusal(node, cause));
}
