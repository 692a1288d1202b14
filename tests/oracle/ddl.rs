//! DDL that may reach tables which it doesn't name.

use crate::rig::{OTHER, PLAIN, Rig};

#[test]
#[ignore = "needs Oracle or the lab"]
fn truncate_cascade_elsewhere_stops_only_a_table_that_is_empty_afterwards() {
    let mut rig = Rig::new(&[PLAIN, OTHER], "[[table]]\nname = '#.T'");
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'stays')"]);
    rig.wait();
    rig.source.commit(&["TRUNCATE TABLE #.U CASCADE", "INSERT INTO #.T VALUES (2, 'afterwards')"]);
    rig.assert_equal_after_wait(&["T"]);

    rig.source.commit(&["DELETE FROM #.T"]);
    rig.source.run("TRUNCATE TABLE #.U CASCADE");
    rig.hq.await_status(1, &["CASCADE may have removed its rows"]);
    rig.hq.run(&["reload", "--table", &format!("{}.T", rig.schema)]).succeeds();
    rig.source.commit(&["INSERT INTO #.T VALUES (3, 'reloaded')"]);
    rig.assert_equal_after_wait(&["T"]);
}
