//! Loads and verifying where no receipt ever comes back.

use crate::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs Oracle or the lab"]
fn a_load_crosses_a_diode_and_the_destination_logs_what_differs() {
    let mut rig = Rig::new(&[PLAIN], &format!("initial_sync = true\n{EVERY_TABLE}"));
    link(&rig.hq, &rig.ship, &diode());
    rig.ship.set_machine(TO_SQLITE);
    rig.source.commit(&["INSERT INTO #.T SELECT LEVEL, RPAD('old', 40) FROM DUAL CONNECT BY LEVEL <= 3000"]);
    rig.start();
    let table = format!("\"{}.T\"", rig.schema);
    let await_count = |rows: &str, count| rig.ship.await_rows(&format!("SELECT count(*) FROM {rows}"), &[count]);
    await_count(&table, "3000");
    await_that("the load is proved", || rig.ship.run(&["status"]).stdout.contains("live, proved equal"));

    let replica = rusqlite::Connection::open(rig.ship.path("replica.db")).unwrap();
    replica.execute(&format!("DELETE FROM {table} WHERE ID = 7"), []).unwrap();
    rig.hq.run(&["verify"]).says(&["digests of 3,000 rows are on their way"]);
    await_count("REDOFERRY_LOG WHERE EVENT = 'DIFFERS'", "1");
}
