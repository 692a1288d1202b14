//! The example layouts under `policies/`.

use redoferry_common::config::Config;

use crate::support::example::{example_folder, use_example};
use crate::support::*;

#[test]
fn every_example_layout_loads_at_each_of_its_nodes() {
    let layouts: [(_, &[_]); 4] = [
        ("fan-out", &["hq/orders@ship-7 ship-7", "hq/orders@ship-8 ship-8", "hq/stock ship-7", "hq/stock ship-8"]),
        ("fan-in", &["ship-7/reports@ship-7 hq", "ship-8/reports@ship-8 hq"]),
        ("two-way", &["hq/from-hq ship-7", "ship-7/from-ship hq"]),
        ("relay", &["hq/stock port ship-7"]),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (layout, expected) in layouts {
        let load_at = |node: &str| {
            let (policies, login) = (example_folder(layout), "connect = 'db/x'\nuser = 'u'\npassword_env = 'P'");
            let machine = format!("node = '{node}'\npolicies = '{}'\n[database]\n{login}", policies.display());
            std::fs::write(folder.path().join("redoferry.toml"), machine).unwrap();
            Config::load(folder.path()).unwrap()
        };
        for node in load_at("hq").nodes {
            let routes = load_at(&node.name).routes;
            let ways = routes.iter().map(|it| format!("{} {}", it.stream, Vec::from_iter(it.path().skip(1)).join(" ")));
            assert_eq!(Vec::from_iter(ways), expected);
        }
    }
}

#[test]
fn the_relay_example_carries_rows_to_the_ship_and_receipts_back() {
    let root = tempfile::tempdir().unwrap();
    let mut hq = Node::init(root.path(), "hq", true, FROM_EXPORT);
    let mut port = Node::init(root.path(), "port", false, "");
    let mut ship = Node::init(root.path(), "ship-7", false, TO_SQLITE);
    let disk = tempfile::tempdir().unwrap();
    use_example("relay", &[&hq, &port, &ship], &[("/media/courier", disk.path().to_str().unwrap())]);
    let source = export::simulate(&hq.path("redo"));
    [&mut hq, &mut port, &mut ship].into_iter().for_each(|node| node.start(OPERATOR));
    export::await_stock(&source, &ship);
    hq.await_status(0, &["backlog       none"]);
}
