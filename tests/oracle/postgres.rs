//! From the lab to a real PostgreSQL, and back.

use redoferry::ORACLE_TYPES;

use crate::rig::*;
use crate::support::postgres::Server;
use crate::support::*;

/// These become text, which keeps each value and can't come back as its type.
const ONE_WAY: [&str; 3] = ["TIMESTAMP(9)", "TIMESTAMP(3) WITH TIME ZONE", "INTERVAL DAY(9) TO SECOND(9)"];
/// PostgreSQL's months end at about 178 million years.
const TOO_LARGE: &str = "TO_YMINTERVAL('999999999-11')";
const MORE_TYPES: [[&str; 4]; 3] = [
    ["NUMBER(9)", "999999999", "", "-1"],
    ["TIMESTAMP(6)", "TO_TIMESTAMP('1582-10-04 23:59:59.000001')", "", "NULL"],
    [
        "INTERVAL DAY(9) TO SECOND(6)",
        "TO_DSINTERVAL('-0 00:00:00.000001')",
        "",
        "TO_DSINTERVAL('999999999 23:59:59.999999')",
    ],
];

#[test]
#[ignore = "needs the lab and PostgreSQL"]
fn lab_every_type_goes_to_postgres_and_back() {
    let types = Vec::from_iter((10..).zip(ORACLE_TYPES.iter().chain(&MORE_TYPES)));
    let list = |item: &dyn Fn(i32, &[&str; 4]) -> String| {
        Vec::from_iter(types.iter().map(|(at, it)| item(*at, it))).join(", ")
    };
    let table = format!("T (ID NUMBER(9) PRIMARY KEY, {})", list(&|at, it| format!("C{at} {}", it[0])));
    let one_way =
        Vec::from_iter(types.iter().filter(|(_, it)| ONE_WAY.contains(&it[0])).map(|(at, _)| format!("C{at}")));
    let mut rig = Rig::new(&[&table], "create_tables = true\n[[table]]\nname = '#.T'");
    let insert = |id, value: usize| {
        format!("INSERT INTO #.T VALUES ({id}, {})", list(&|_, it| it[value].replace(TOO_LARGE, "NULL")))
    };
    rig.source.commit(&[&insert(1, 1), &insert(2, 3)]);

    // Ship's target is PostgreSQL. A second origin captures from there, for the lab's other database.
    let server = Server::start("fsync = off");
    let in_postgres = format!("[database]\n{}", server.cluster.settings("ferry"));
    let mut back = Pair::new(&in_postgres, &crate::database::section(crate::database::TARGET));
    rig.ship.set_machine(&in_postgres);
    server.prepare_for(&rig.ship);
    rig.start();
    rig.wait();
    let route = "[[route]]\nfrom = 'hq'\nto = 'ship'";
    back.set_policy(&format!(
        "name = 'back'\ncycle = '100ms'\n[[table]]\nname = '{}.T'\nexclude_columns = {one_way:?}\n{route}",
        rig.schema
    ));
    server.prepare_for(&back.hq);
    back.start();
    back.hq.await_capture_position();
    back.hq.run(&["wait"]).succeeds();

    rig.source.commit(&[&insert(3, 1), &insert(4, 3)]);
    rig.wait();
    rig.hq.run(&["verify"]).says(&["4 rows compared, no differences"]);
    back.hq.run(&["wait"]).succeeds();
    back.hq.run(&["verify"]).says(&["4 rows compared, no differences"]);
    for column in &one_way {
        [&mut rig.source, &mut rig.target]
            .into_iter()
            .for_each(|it| _ = it.run(&format!("ALTER TABLE #.T DROP COLUMN {column}")));
    }
    assert_eq!(rig.target.content("T"), rig.source.content("T"));
}
