//! A node of the first release beside one of this. `tests/releases/run` builds the first and runs these tests.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::workload::Workload;
use crate::support::*;

const NEW: Launcher = DIRECTLY;
const OLD: Launcher = |program| {
    let folder = std::env::var_os("REDOFERRY_OLD_PROGRAMS").expect("run this through tests/releases/run");
    Command::new(PathBuf::from(folder).join(Path::new(program).file_name().unwrap()))
};

/// Calls `test` with a started pair on each kind of link, and then compares the rows and awaits the acknowledgements.
fn over_quic_and_a_folder(launchers: [Launcher; 2], test: impl Fn(&mut Node, &mut Node, &Workload)) {
    for link_keys in [|_: &Path| String::new(), folder_at] {
        let mut pair = Pair::with_workload_launched_by(launchers);
        pair.link(&link_keys(pair.root.path()));
        pair.start();
        let Pair { hq, ship, source, .. } = &mut pair;
        source.add_large_transactions();
        source.write(100);
        source.during(|| {
            source.await_flow();
            test(hq, ship, source);
        });
        let figures = source.assert_all_arrives();
        // The origin learns what was applied only from the destination's acknowledgements.
        let acknowledged = hq.run(&["wait"]).succeeds();
        assert!(acknowledged.contains("hq/p to ship: applied through SCN"), "{acknowledged}");
        pair.await_healthy("healthy");
        println!("{figures}; {acknowledged}");
    }
}

/// Replaces the node's programs while rows flow and a transaction is open, and leaves its files.
fn upgrade(node: &mut Node, source: &Workload) {
    source.leave_open();
    node.kill(OPERATOR);
    node.launcher = NEW;
    node.start(OPERATOR);
    source.await_flow();
}

#[test]
#[ignore = "needs the programs of the first release"]
fn an_old_origin_serves_a_new_destination() {
    over_quic_and_a_folder([OLD, NEW], |_, _, source| source.await_flow());
}

#[test]
#[ignore = "needs the programs of the first release"]
fn a_new_origin_serves_an_old_destination() {
    over_quic_and_a_folder([NEW, OLD], |_, _, source| source.await_flow());
}

#[test]
#[ignore = "needs the programs of the first release"]
fn the_origin_is_upgraded_in_mid_stream_and_then_the_destination() {
    over_quic_and_a_folder([OLD, OLD], |hq, ship, source| [hq, ship].into_iter().for_each(|it| upgrade(it, source)));
}

#[test]
#[ignore = "needs the programs of the first release"]
fn the_destination_is_upgraded_in_mid_stream_and_then_the_origin() {
    over_quic_and_a_folder([OLD, OLD], |hq, ship, source| [ship, hq].into_iter().for_each(|it| upgrade(it, source)));
}
