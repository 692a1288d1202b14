//! `redoferry check`: routes, peers, and the script for databases that aren't there.

use crate::support::*;

const ORACLE: &str = "[database]\nconnect = '127.0.0.1:1/none'\npassword_env = 'UNSET'\n";

#[test]
fn a_peer_is_greeted_and_no_data_moves() {
    let mut pair = Pair::simulated();
    pair.hq.start(CAPTURE);
    pair.hq.await_status(1, &["; at SCN"]);
    pair.hq.run(&["check"]).fails(1, &["cannot reach ship", "fix: check the link"]);
    pair.ship.run(&["check"]).says(&["hq did not connect during the check", "0 errors, 1 warning"]);
    assert!(!pair.ship.path("replica.db").exists());
    pair.ship.start(OPERATOR);
    pair.ship.await_status(1, &["cannot reach hq"]);
    pair.ship.run(&["check"]).fails(1, &["cannot reach hq"]);
    pair.hq.run(&["check"]).says(&["peers: ok", "0 errors, 0 warnings"]);
    assert!(pair.ship.sqlite_rows("SELECT 1 FROM \"APP.STOCK\"").is_err());
}

#[test]
fn a_peer_that_lacks_our_key_or_our_route_is_found() {
    let mut pair = Pair::simulated();
    let other = Node::init(&pair.root.path().join("other"), "hq", false, "");
    pair.ship.write("policies/nodes.toml", &format!("{}{}", other.block, pair.ship.block));
    pair.ship.start(TRANSPORT);
    pair.ship.await_status(1, &["cannot reach hq"]);
    pair.hq.run(&["check"]).fails(1, &["cannot reach ship", "to the `keys` of hq"]);
    pair.ship.stop(TRANSPORT);
    introduce(&[&pair.hq, &pair.ship]);
    pair.ship.write("policies/p.toml", &POLICY.replace("'p'", "'q'"));
    pair.ship.start(TRANSPORT);
    pair.hq.run(&["check"]).fails(1, &["ship has no route for hq/p", "the same policy file"]);
}

#[test]
fn contradictory_routes_are_an_error() {
    let pair = Pair::simulated();
    pair.hq.write("policies/q.toml", &POLICY.replace("'p'", "'q'"));
    pair.hq.run(&["check"]).fails(1, &["would both write rows of APP.STOCK", "fix: give"]);
}

#[test]
fn a_folder_is_looked_at_and_a_diode_is_said_to_be_untestable() {
    let pair = Pair::simulated();
    let disk = pair.root.path().join("disk");
    pair.link(&folder_at(&disk));
    pair.hq.run(&["check"]).says(&["for ship is absent", "can't be tested"]);
    std::fs::write(&disk, "").unwrap();
    pair.hq.run(&["check"]).fails(1, &["cannot read and write the folder"]);
    pair.link(&diode());
    pair.hq.run(&["check"]).says(&["can't be tested", "0 errors, 1 warning"]);
}

#[test]
fn the_script_follows_the_release_and_the_kind() {
    let pair = Pair::simulated();
    let script = |release, kind| pair.hq.run(&["check", "--sql", "--oracle", release, "--kind", kind]);
    pair.hq.set_machine(&format!("{ORACLE}user = 'ferry'"));
    script("11.2.0.4", "non-cdb").says(&["GRANT SELECT ANY TRANSACTION TO \"FERRY\";", "DATABASE FORCE LOGGING;"]);
    script("19c", "rds").says(&["grant_sys_object('V_$LOG', 'FERRY', 'SELECT')", "force_logging(TRUE)"]);
    script("19.10", "cdb").says(&["GRANT LOGMINING TO \"FERRY\";", "CDB$ROOT;\nALTER DATABASE ADD SUPPLEMENTAL"]);
    script("12.2", "cdb").fails(2, &["only be mined from the root"]);
    script("nine", "cdb").fails(2, &["not a release number of Oracle"]);
    pair.hq.set_machine(&format!("{ORACLE}user = 'c##ferry'\ncontainer = 'sales'"));
    script("12.2", "cdb").says(&[
        "GRANT SET CONTAINER TO \"C##FERRY\" CONTAINER = ALL;",
        "CONTAINER = \"SALES\";\nGRANT SELECT, FLASHBACK ON \"APP\".\"STOCK\" TO \"C##FERRY\";",
    ]);
    pair.ship.set_machine(&format!("{ORACLE}user = 'ferry'"));
    let target = pair.ship.run(&["check", "--sql", "--oracle", "19", "--kind", "non-cdb"]).succeeds();
    assert!(target.contains("UPDATE, DELETE, ALTER ON \"APP\".\"STOCK\""), "{target}");
    assert!(!target.contains("LOGMINING") && !target.contains("ANY"), "{target}");
}

#[test]
fn a_description_that_is_not_ours_is_refused() {
    let pair = Pair::simulated();
    let stranger = r#"{"version": 1, "origin": "x", "character_set": "", "shapes": {}}"#;
    for (text, cause) in [("{", "cannot use"), (r#"{"version": 2}"#, "version is 2"), (stranger, "has no route")] {
        pair.ship.write("hq.json", text);
        pair.ship.run(&["check", "--against", pair.ship.path("hq.json").to_str().unwrap()]).fails(2, &[cause]);
    }
}

#[test]
fn a_node_with_both_roles_goes_back_to_the_root_or_gets_two_scripts() {
    let pair = Pair::simulated();
    let back = "name = 'q'\n[[table]]\nname = 'app.log'\n[[route]]\nfrom = 'ship'\nto = 'hq'\n";
    pair.hq.write("policies/q.toml", back);
    let login = format!("{ORACLE}user = 'c##ferry'\ncontainer = 'sales'\n");
    let sql = ["check", "--sql", "--oracle", "19", "--kind", "cdb", "--role", "apply"];
    pair.hq.set_machine(&login);
    let script = pair.hq.run(&sql[..6]).succeeds();
    let (before_mining, _) = script.split_once("GRANT LOGMINING").unwrap();
    assert!(before_mining.rfind("CDB$ROOT") > before_mining.rfind("\"SALES\""), "{script}");
    pair.hq.set_machine(&(login.replace("[d", "[capture.d") + &login.replace("[d", "[apply.d").replace("none", "b")));
    pair.hq.run(&sql[..6]).fails(2, &["--role capture"]);
    assert!(!pair.hq.run(&sql).succeeds().contains("LOGMINING"));
}
