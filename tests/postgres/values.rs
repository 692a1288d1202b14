//! PostgreSQL's own types, large values, filters, and what a target would alter.

use redoferry::POSTGRES_TYPES;

use super::rig::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn every_type_arrives_exact_by_load_and_by_log_with_a_key_and_without() {
    let list = |item: &dyn Fn(usize, [&str; 3]) -> String| {
        Vec::from_iter((0..).zip(POSTGRES_TYPES).map(|(at, it)| item(at, it))).join(", ")
    };
    let (columns, first) = (list(&|at, it| format!("c{at} {}", it[0])), list(&|_, it| format!("'{}'", it[1])));
    let tables =
        format!("CREATE TABLE t (id integer PRIMARY KEY, {columns}); CREATE TABLE \"Keyless\" (id integer, {columns})");
    let on_both =
        |statement: &str| format!("{}; {}", statement.replace("<>", "t"), statement.replace("<>", "\"Keyless\""));
    let servers =
        running(&format!("{tables}; {}", on_both(&format!("INSERT INTO <> VALUES (1, {first})"))), EVERY_TABLE);
    for statement in [
        format!("INSERT INTO <> VALUES (2, {first}), (3, {first}); INSERT INTO <> (id) VALUES (4)"),
        format!("UPDATE <> SET {} WHERE id IN (2, 4)", list(&|at, it| format!("c{at} = '{}'", it[2]))),
        "UPDATE <> SET id = id + 10 WHERE id < 3; DELETE FROM <> WHERE id = 4".to_owned(),
    ] {
        servers.source.run(&on_both(&statement));
        servers.assert_equal_after_wait(&["t", "\"Keyless\""]);
        servers.pair.hq.run(&["verify"]).says(&["no differences"]);
    }
    let types = "SELECT string_agg(atttypid::regtype::text, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = 't'::regclass";
    assert_eq!(servers.target.value(types), servers.source.value(types));
    assert_eq!(servers.sync_log("DOUBTED"), "");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn own_types_reach_sqlite_by_the_map() {
    let mut servers = prepared(
        "CREATE TABLE t (id uuid PRIMARY KEY, ok boolean, doc jsonb, tags text[], at timestamptz, n numeric)",
        EVERY_TABLE,
    );
    servers.pair.ship.set_machine(TO_SQLITE);
    servers.source.prepare_for(&servers.pair.hq);
    servers.pair.start();
    servers.source.run("INSERT INTO t VALUES (md5('')::uuid, true, '{\"a\":1}', '{x,y}', '2026-01-01 01:00+01', 2.00)");
    let row = "d41d8cd9-8f00-b204-e980-0998ecf8427e 1 {\"a\": 1} {x,y} 2026-01-01T00:00:00 2";
    servers.pair.ship.await_rows("SELECT * FROM \"PUBLIC.T\"", &[row]);
    servers.pair.hq.run(&["verify"]).says(&["no differences"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_of_any_type_and_collation_are_cut_into_ranges_and_repaired() {
    let table = |name, key, value| {
        format!(
            "CREATE TABLE {name} (k {key} PRIMARY KEY, n integer); INSERT INTO {name} SELECT {value}, i FROM generate_series(1, 5000) i;"
        )
    };
    let tables = [
        table("words", "text COLLATE \"en-x-icu\"", "translate(md5(i::text), 'abc', 'AbÉ')"),
        table("uuids", "uuid", "md5(i::text)::uuid"),
        table("hosts", "inet", "'10.0.0.0'::inet + i"),
        table("prices", "numeric", "i * 0.50"),
        table("days", "date", "'0003-01-01'::date - i"),
    ];
    let (servers, names) = (running(&tables.concat(), EVERY_TABLE), ["words", "uuids", "hosts", "prices", "days"]);
    names.iter().for_each(|name| servers.target.run(&format!("DELETE FROM {name} WHERE n = 777")));
    servers.pair.hq.run(&["verify", "--repair"]).says(&["5 repaired"]);
    servers.assert_equal_after_wait(&names);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_value_that_an_update_leaves_alone_is_kept_and_follows_its_row_into_a_filter() {
    let large = "(SELECT string_agg(md5(i::text), '') FROM generate_series(1, 9000) i)";
    let tables = format!(
        "CREATE TABLE t (id integer PRIMARY KEY, site integer, doc text, data bytea);
                          INSERT INTO t SELECT i, i, {large}, {large}::bytea FROM generate_series(1, 2) i"
    );
    let servers = running(&tables, &format!("{EVERY_TABLE}\nrows = {{ site = [1] }}"));
    servers.source.run("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET site = 1 WHERE id = 2");
    servers.assert_equal_after_wait(&["(SELECT id, md5(doc), md5(data) FROM t)"]);
    servers.source.run("UPDATE t SET site = 5 WHERE id = 3");
    servers.wait();
    assert_eq!(servers.target.value("SELECT string_agg(id::text, ' ') FROM t"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_value_that_the_target_would_alter_holds_the_stream_until_its_type_is_changed() {
    let mut servers = prepared(
        "CREATE TABLE t (id integer PRIMARY KEY, a numeric, b timestamp, c text, d text, e text)",
        EVERY_TABLE,
    );
    servers.target.run(
        "CREATE TABLE t (id integer PRIMARY KEY, a numeric(5,1), b timestamp(0), c varchar(2), d jsonb, e char(3))",
    );
    servers.start();
    servers.wait();
    for (id, (column, value, wider)) in (1..).zip([
        ("a", "1.25", "numeric"),
        ("b", "2026-01-01 00:00:00.5", "timestamp"),
        ("c", "ab ", "text"),
        ("d", "{\"a\":1}", "text"),
        ("e", "x", "text"),
    ]) {
        servers.source.run(&format!("INSERT INTO t (id, {column}) VALUES ({id}, '{value}')"));
        servers.pair.hq.await_status(1, &["HELD", &format!("would alter \"{column}\"")]);
        servers.target.run(&format!("ALTER TABLE t ALTER {column} TYPE {wider}"));
        servers.assert_equal_after_wait(&["t"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failure_is_shown_and_logged_with_its_sqlstate() {
    let servers = running(PLAIN, EVERY_TABLE);
    servers.target.run("INSERT INTO t VALUES (3, 'in the way')");
    servers.source.run("INSERT INTO t VALUES (3, 'c')");
    let status = servers.pair.hq.await_status(1, &["SQLSTATE 23505", "row (ID = 3)"]);
    assert_eq!(servers.target.value("SELECT sqlstate FROM redoferry.redoferry_log WHERE event = 'FAILED'"), "23505");
    servers.pair.hq.type_fix(&status, "errors skip");
    servers.assert_equal_after_wait(&["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn foreign_keys_cascades_and_deferred_keys_are_followed() {
    let tables = "CREATE TABLE dept (id integer PRIMARY KEY, head integer);
        CREATE TABLE emp (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, dept integer REFERENCES dept ON DELETE CASCADE,
                          twice integer GENERATED ALWAYS AS (id * 2) STORED);
        ALTER TABLE dept ADD FOREIGN KEY (head) REFERENCES emp;
        CREATE TABLE ranks (id integer PRIMARY KEY DEFERRABLE, name text)";
    let mut servers = prepared(tables, "[[table]]\nname = 'public.*'");
    servers.target.run(tables);
    servers.source.run("INSERT INTO dept SELECT generate_series(1, 3); INSERT INTO emp (dept) SELECT i % 3 + 1 FROM generate_series(1, 9) i;
                        UPDATE dept SET head = 3 WHERE id = 1; INSERT INTO ranks VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    servers.start();
    for statements in [
        "",
        "DELETE FROM dept WHERE id = 2; INSERT INTO emp (dept) VALUES (3); UPDATE ranks SET id = 4 - id; UPDATE ranks SET id = id + 1",
        "UPDATE emp SET id = DEFAULT WHERE id = 5",
        "UPDATE dept SET head = NULL; TRUNCATE dept, emp; INSERT INTO dept VALUES (7)",
    ] {
        servers.source.run(statements);
        servers.assert_equal_after_wait(&["dept", "emp", "ranks"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_script_leaves_a_table_with_a_generated_column_writable() {
    let mut servers = prepared("CREATE TABLE t (id integer PRIMARY KEY, n integer)", EVERY_TABLE);
    let has_virtual = servers.source.value("SELECT current_setting('server_version_num')::int >= 180000") == "t";
    let kind = if has_virtual { "VIRTUAL" } else { "STORED" };
    servers.source.run(&format!("ALTER TABLE t ADD twice integer GENERATED ALWAYS AS (n * 2) {kind}"));
    servers.source.run("ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1), (2, 2)");
    servers.start();
    servers.wait();
    servers.source.run("UPDATE t SET n = 5; DELETE FROM t WHERE id = 1");
    servers.wait();
    assert_eq!(servers.target.value("SELECT string_agg(t::text, ' ') FROM t"), "(2,5)");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_way_changes_are_not_sent_back_and_a_row_can_be_handed_over() {
    let table = "CREATE TABLE t (id integer PRIMARY KEY, site text, name text)";
    let mut servers = prepared(table, "[[table]]\nname = 'public.t'\nrows = { site = ['hq'] }");
    servers.target.run(table);
    let back = "name = 'q'\ncycle = '100ms'\n[[table]]\nname = 'public.t'\nrows = { site = ['ship'] }\n[[route]]\nfrom = 'ship'\nto = 'hq'";
    [&servers.pair.hq, &servers.pair.ship].iter().for_each(|node| node.write("policies/q.toml", back));
    servers.start();
    servers.pair.ship.await_capture_position();
    for (at_hq, at_ship) in [
        ("INSERT INTO t VALUES (1, 'hq', 'a'), (2, 'hq', 'b')", "INSERT INTO t VALUES (3, 'ship', 'c')"),
        ("UPDATE t SET site = 'ship' WHERE id = 2", "UPDATE t SET name = 'd' WHERE id = 3"),
        ("", "UPDATE t SET name = 'taken' WHERE id = 2"),
    ] {
        servers.source.run(at_hq);
        servers.target.run(at_ship);
        servers.pair.ship.run(&["wait"]).succeeds();
        servers.assert_equal_after_wait(&["t"]);
    }
    assert_eq!(servers.source.content("t").unwrap(), "(1,hq,a) (2,ship,taken) (3,ship,d)");
    servers.pair.ship.await_status(0, &["healthy"]);

    // Only hq gives the ship's rows the default, and its column then refuses their NULL.
    [&servers.source, &servers.target].iter().for_each(|server| server.run("ALTER TABLE t OWNER TO ferry"));
    servers.source.run("ALTER TABLE t ADD z integer NOT NULL DEFAULT 4");
    servers.pair.ship.await_status(1, &["ship/q to hq", "two nodes write", "23502"]);
    servers.target.run("UPDATE t SET z = 4 WHERE site = 'ship'");
    servers.pair.ship.run(&["wait"]).succeeds();
    servers.assert_equal_after_wait(&["t"]);
}
