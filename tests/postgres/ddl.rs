//! DDL at a source whose log has none, and each `ddl` mode at the target.

use super::rig::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn added_and_widened_columns_need_no_resync() {
    let servers = running(
        "CREATE TABLE t (id integer PRIMARY KEY, name varchar(3) NOT NULL); INSERT INTO t VALUES (1, 'a')",
        EVERY_TABLE,
    );
    for statements in [
        "VACUUM FULL t",
        "ALTER TABLE t ADD tags text[] DEFAULT '{a,b}', ADD n integer; UPDATE t SET n = 1",
        "ALTER TABLE t ADD made timestamptz NOT NULL DEFAULT now()",
        "ALTER TABLE t ALTER name TYPE varchar(9); INSERT INTO t VALUES (2, 'longer')",
        "ALTER TABLE t ALTER name DROP NOT NULL; INSERT INTO t VALUES (3)",
        "TRUNCATE t; INSERT INTO t VALUES (4, 'after')",
    ] {
        servers.source.run(statements);
        servers.assert_equal_after_wait(&["t"]);
        assert_eq!(servers.sync_log("DOUBTED"), "", "{statements}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_changes_rows_unlogged_is_resynced_also_while_capture_is_down() {
    let tables = format!(
        "{PLAIN}; CREATE TABLE p (id integer PRIMARY KEY, name text) PARTITION BY RANGE (id);
         CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE p2 (name text, id integer NOT NULL);
         ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20); INSERT INTO p SELECT generate_series(1, 19), 'old'"
    );
    let mut servers = running(&tables, &format!("ddl = 'apply'\n{EVERY_TABLE}"));
    for (is_down, statements) in [
        (
            false,
            &["ALTER TABLE t ADD lot float8 DEFAULT random()", "UPDATE p SET id = 0, name = NULL WHERE id = 15"][..],
        ),
        (
            false,
            &[
                "ALTER TABLE p DETACH PARTITION p2; UPDATE p2 SET name = 'apart'; ALTER TABLE p ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)",
            ],
        ),
        (false, &["ALTER TABLE t ALTER id TYPE bigint USING id * 2", "TRUNCATE p1"]),
        (
            true,
            &[
                "ALTER TABLE t ADD a integer; UPDATE t SET a = id",
                "ALTER TABLE t RENAME a TO b; UPDATE t SET b = 7",
                "DROP TABLE p2",
            ],
        ),
        (
            true,
            &[
                "CREATE TABLE p3 PARTITION OF p FOR VALUES FROM (20) TO (30); INSERT INTO p VALUES (21, 'new')",
                "UPDATE p SET name = NULL",
            ],
        ),
        (
            false,
            &[
                "ALTER PUBLICATION redoferry_hq DROP TABLE t; DELETE FROM t WHERE id = 2; ALTER PUBLICATION redoferry_hq ADD TABLE t",
            ],
        ),
        (false, &["UPDATE t SET name = 'x'; ALTER TABLE t DROP name; INSERT INTO t VALUES (9)"]),
    ] {
        if is_down {
            servers.pair.hq.stop(OPERATOR);
        }
        statements.iter().for_each(|statement| servers.source.run(statement));
        if is_down {
            servers.pair.hq.start(OPERATOR);
        }
        servers.assert_equal_after_wait(&["t", "p"]);
    }
    servers.source.run("ALTER TABLE t RENAME TO u; DROP TABLE p");
    servers.assert_equal_after_wait(&["u"]);
    assert_eq!(
        servers.target.value("SELECT string_agg(tablename, ' ') FROM pg_tables WHERE schemaname = 'public'"),
        "u"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn hold_waits_for_the_statements_that_it_gives_and_ignore_goes_on() {
    let servers = running(PLAIN, &format!("ddl = 'hold'\n{EVERY_TABLE}"));
    servers.source.run("ALTER TABLE t ADD n integer DEFAULT 5; ALTER TABLE t RENAME name TO label");
    let status = servers.pair.ship.await_status(1, &["HELD"]);
    servers.target.run(status.split_once("at the target: ").unwrap().1.lines().next().unwrap());
    servers.assert_equal_after_wait(&["t"]);

    servers.set_policy(&format!("ddl = 'ignore'\n{EVERY_TABLE}"));
    servers.source.run("ALTER TABLE t ADD more integer; INSERT INTO t VALUES (3, 'c', 1, 2)");
    servers.assert_equal_after_wait(&["(SELECT id, label, n FROM t)"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_excluded_column_stays_out_when_it_trades_names_while_capture_is_down() {
    let tables =
        "CREATE TABLE t (id integer PRIMARY KEY, name text, pay text); INSERT INTO t VALUES (1, 'a', 'secret')";
    let mut servers = running(tables, &format!("ddl = 'apply'\n{EVERY_TABLE}\nexclude_columns = ['pay']"));
    servers.pair.hq.stop(OPERATOR);
    servers.source.run(
        "ALTER TABLE t RENAME name TO label; ALTER TABLE t RENAME pay TO name; INSERT INTO t VALUES (2, 'b', 'secret')",
    );
    servers.source.run("ALTER TABLE t RENAME name TO salary; INSERT INTO t VALUES (3, 'c', 'secret')");
    servers.pair.hq.start(OPERATOR);
    servers.wait();
    assert_eq!(servers.target.content("t").unwrap(), "(1,a) (2,b) (3,c)");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_new_table_waits_alone_and_the_script_breaks_no_update() {
    let servers = running(PLAIN, EVERY_TABLE);
    servers.source.run("CREATE TABLE n AS SELECT 1 AS id; UPDATE n SET id = 2; INSERT INTO t VALUES (3, 'c')");
    servers.pair.hq.await_status(1, &["cannot capture \"public\".\"n\"", "ADD TABLE"]);
    await_value("3", || Ok(servers.target.value("SELECT count(*) FROM t")));
    servers.source.prepare_for(&servers.pair.hq);
    servers.source.run("UPDATE n SET id = 3; ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET name = 'keyless'");
    servers.assert_equal_after_wait(&["n", "t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_renamed_enum_label_and_a_wider_composite_type_are_resynced() {
    let servers = running(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (a integer);
         CREATE TABLE t (id integer PRIMARY KEY, moods mood[], both_ pair); INSERT INTO t VALUES (1, '{sad}', ROW(1))",
        EVERY_TABLE,
    );
    servers.source.run("ALTER TYPE mood ADD VALUE 'glad'");
    servers.wait();
    assert_eq!(servers.sync_log("DOUBTED"), "");
    for statement in ["ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", "ALTER TYPE pair ADD ATTRIBUTE b text"] {
        servers.source.run(statement);
        servers.assert_equal_after_wait(&["t"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_is_applied_or_held_together_with_its_transaction() {
    for on_error in ["hold", "park"] {
        let tables = format!("{PLAIN}; CREATE TABLE u (id integer PRIMARY KEY)");
        let servers = running(&tables, &format!("on_error = '{on_error}'\n{EVERY_TABLE}"));
        servers.target.run("ALTER TABLE t ADD CHECK (id < 9)");
        servers
            .source
            .run("INSERT INTO u VALUES (1); INSERT INTO t VALUES (3); TRUNCATE t; INSERT INTO t VALUES (3), (9)");
        servers.pair.hq.await_status(1, &["HELD", "t_id_check"]);
        assert_eq!(["t", "u"].map(|table| servers.target.content(table).unwrap()), ["(1,a) (2,b)", ""]);
        servers.target.run("ALTER TABLE t DROP CONSTRAINT t_id_check");
        servers.assert_equal_after_wait(&["t", "u"]);

        servers.target.run("INSERT INTO u VALUES (2)");
        servers.source.run("TRUNCATE t; INSERT INTO u VALUES (2)");
        servers.pair.hq.type_fix(&servers.pair.hq.await_status(1, &["HELD"]), "errors skip");
        servers.assert_equal_after_wait(&["t", "u"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_usual_steps_of_a_migration_are_followed_with_no_person() {
    let table = "CREATE TABLE t (id integer PRIMARY KEY, x text, y text NOT NULL, n integer); INSERT INTO t VALUES (1, 'x', 'y', 1)";
    let servers = running(table, &format!("ddl = 'apply'\n{EVERY_TABLE}"));
    for statements in [
        "ALTER TABLE t ALTER y TYPE jsonb USING to_jsonb(y); ALTER TABLE t ALTER x TYPE jsonb USING to_jsonb(x)",
        "ALTER TABLE t RENAME x TO z; ALTER TABLE t RENAME y TO x; ALTER TABLE t RENAME z TO y",
        "ALTER TABLE t ADD wide bigint; UPDATE t SET wide = n * 100",
        "ALTER TABLE t DROP n; ALTER TABLE t RENAME wide TO n",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n); INSERT INTO t VALUES (1, '1', '2', 77)",
    ] {
        servers.source.run(statements);
        servers.assert_equal_after_wait(&["(SELECT id, x, y, n FROM t)"]);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_partitioned_table_that_loses_its_key_is_reported_before_a_new_partition_refuses_updates() {
    let servers = running(
        "CREATE TABLE p (id integer PRIMARY KEY, name text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)",
        EVERY_TABLE,
    );
    servers.source.run("ALTER TABLE p DROP CONSTRAINT p_pkey");
    servers.pair.hq.await_status(1, &["lost its primary key"]);
    servers.source.prepare_for(&servers.pair.hq);
    servers.source.run(
        "CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (1), (2); UPDATE p SET name = 'a'",
    );
    servers.source.prepare_for(&servers.pair.hq);
    servers.assert_equal_after_wait(&["p"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_trigger_that_is_made_at_the_target_alters_no_row() {
    let servers = running(PLAIN, EVERY_TABLE);
    servers.source.run("UPDATE t SET name = 'before'");
    servers.wait();
    servers.target.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN new.name = 'altered'; RETURN new; END $$;
         CREATE TRIGGER alters BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    servers.source.run("UPDATE t SET name = 'after'");
    servers.pair.hq.await_status(1, &["HELD", "DISABLE TRIGGER"]);
    assert_eq!(servers.target.content("t").unwrap(), "(1,before) (2,before)");
}
