//! Logins, `check`, the slot, and the demo.

use std::process::Command;

use super::rig::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn check_names_what_is_missing_and_its_script_makes_it() {
    let servers = prepared(&format!("{PLAIN}; ALTER TABLE t ENABLE ROW LEVEL SECURITY"), EVERY_TABLE);
    let (hq, ship) = (&servers.pair.hq, &servers.pair.ship);
    hq.run(&["check"]).fails(1, &["may not read the log", "no publication", "row security", "may not read it"]);
    // Before release 15, everybody may.
    servers.target.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
    ship.run(&["check"]).fails(1, &["its control tables", "may not create tables"]);
    servers.source.prepare_for(hq);
    servers.target.prepare_for(ship);
    assert!(!hq.run(&["check"]).stdout.contains("cannot capture"));
    ship.write("source.json", &hq.run(&["check", "--describe"]).succeeds());
    let against = ["check", "--against", ship.path("source.json").to_str().unwrap()].map(String::from);
    assert!(ship.run(&against.each_ref().map(String::as_str)).stdout.contains("target: ok"));
    servers.target.run("CREATE TABLE t (id date)");
    ship.run(&against.each_ref().map(String::as_str))
        .fails(1, &["\"id\" is a date", "lacks \"name\"", "may not write"]);
}

#[test]
#[ignore = "needs PostgreSQL, and openssl"]
fn tls_checks_the_server_against_a_private_ca() {
    let mut servers = prepared(PLAIN, EVERY_TABLE);
    let (hq, cluster) = (&servers.pair.hq, &servers.source.cluster);
    make_certificates(hq);
    let trust = |file: &str| {
        let settings = cluster.settings("ferry").replacen("/postgres'", &format!("/postgres?sslrootcert={file}'"), 1);
        hq.set_machine(&format!("[database]\n{settings}"));
    };
    trust("ca.pem");
    hq.run(&["check"]).fails(1, &["does not offer TLS"]);

    cluster.write_private("data/server.crt", &hq.read("server.pem")).unwrap();
    cluster.write_private("data/server.key", &hq.read("server.key")).unwrap();
    cluster
        .write_private("data/pg_hba.conf", "host all postgres all scram-sha-256\nhostssl all ferry all scram-sha-256")
        .unwrap();
    servers.source.run("ALTER SYSTEM SET ssl = on");
    cluster.stop_at_once().and_then(|()| cluster.restart()).unwrap();
    trust("other.pem");
    hq.run(&["check"]).fails(1, &["TLS failed", "sslrootcert"]);
    trust("ca.pem");
    servers.start();
    servers.source.run("INSERT INTO t VALUES (3, 'c')");
    servers.assert_equal_after_wait(&["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_password_is_shown_and_never_logged() {
    let mut servers = running(PLAIN, EVERY_TABLE);
    servers.pair.hq.stop(OPERATOR);
    servers.source.run("ALTER USER ferry PASSWORD 'another'; INSERT INTO t VALUES (3, 'c')");
    servers.pair.hq.start(OPERATOR);
    let status = servers.pair.hq.await_status(1, &["SQLSTATE 28P01"]);
    assert!(!(status + &servers.pair.hq.log()).contains(&servers.source.cluster.password));
    servers.source.run(&format!("ALTER USER ferry PASSWORD '{}'", servers.source.cluster.password));
    servers.assert_equal_after_wait(&["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_moves_while_other_tables_are_busy_and_its_loss_is_mended() {
    let mut servers = running(PLAIN, EVERY_TABLE);
    servers.source.run("CREATE SCHEMA other; CREATE TABLE other.t AS SELECT generate_series(1, 100000)");
    let end = servers.source.value("SELECT pg_current_wal_lsn()");
    await_value("t", || {
        Ok(servers.source.value(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots")))
    });
    servers.pair.hq.await_status(0, &["slot        redoferry_hq_", "of WAL"]);

    servers.pair.hq.stop(OPERATOR);
    await_value("f", || Ok(servers.source.value("SELECT active FROM pg_replication_slots")));
    servers
        .source
        .run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots; DELETE FROM t WHERE id = 1");
    servers.pair.hq.start(OPERATOR);
    let hq = &servers.pair.hq;
    hq.type_fix(&hq.await_status(1, &["the replication slot redoferry_hq_", "is gone"]), "mend");
    servers.assert_equal_after_wait(&["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_commit_that_is_logged_and_not_yet_visible_waits_while_later_ones_go_across_a_restart() {
    let mut servers = running(PLAIN, EVERY_TABLE);
    // A commit that waits for a standby stays in that state.
    servers.source.run("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    await_value("absent", || Ok(servers.source.value("SELECT pg_reload_conf(); SHOW synchronous_standby_names")));
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let mut session = servers.source.session();
    let stuck = std::thread::spawn(move || {
        // The setting takes hold a moment after it shows.
        (100..).find(|id| {
            session.run(&format!("INSERT INTO t VALUES ({id}, 'stuck')")).unwrap();
            session.value("SELECT count(*) FROM t WHERE name = 'later'").unwrap() != "0"
        })
    });
    await_value("1", || Ok(servers.source.value(&format!("SELECT count(*) {waiting}"))));
    for id in [3, 4] {
        servers.source.run(&format!("SET synchronous_commit = local; INSERT INTO t VALUES ({id}, 'later')"));
        servers.pair.hq.run(&["verify"]).says(&["no differences"]);
        servers.assert_equal_after_wait(&["t"]);
        servers.pair.hq.kill(OPERATOR);
        servers.pair.hq.start(OPERATOR);
    }
    servers.source.run(&format!("SELECT pg_cancel_backend(pid) {waiting}"));
    stuck.join().unwrap();
    servers.assert_equal_after_wait(&["t"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_demo_ends_with_equal_tables() {
    Ran::of(Command::new(OPERATOR).args(["demo", "--postgres"]))
        .says(&["pgbench_accounts", "Source and target are identical."]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn selftest_passes_between_two_servers_and_leaves_nothing_behind() {
    let servers = running(PLAIN, EVERY_TABLE);
    let (hq, both) = (&servers.pair.hq, [("capture", &servers.source), ("apply", &servers.target)]);
    hq.set_machine(&both.map(|(role, it)| format!("[{role}.database]\n{}\n", it.cluster.settings("ferry"))).concat());
    let selftest = || hq.run(&["selftest", "--schema", "scratch", "--out", hq.path("out").to_str().unwrap()]);
    selftest().fails(2, &["cannot make a table in \"scratch\"", "CREATE SCHEMA"]);
    both.iter().for_each(|(_, server)| server.run("CREATE SCHEMA scratch AUTHORIZATION ferry"));
    selftest().fails(1, &["GRANT CREATE ON DATABASE"]);
    servers.source.run("GRANT CREATE ON DATABASE postgres TO ferry");

    servers.target.run("CREATE PUBLICATION every FOR ALL TABLES");
    selftest().fails(2, &["the publication every"]);
    servers.target.run("DROP PUBLICATION every");
    let mut other_test = servers.source.session();
    other_test.run("SELECT pg_advisory_lock(hashtext('selftest-origin'))").unwrap();
    selftest().fails(1, &["another selftest"]);
    other_test.run("SELECT pg_advisory_unlock_all()").unwrap();

    let everything = "SELECT concat((SELECT count(*) FROM pg_class), ' ', (SELECT string_agg(pubname, ' ') FROM pg_publication), ' ',
                                    (SELECT string_agg(slot_name, ' ') FROM pg_replication_slots))";
    let before = both.map(|(_, server)| server.value(everything));
    selftest().says(&["source: PostgreSQL", "0 failed, 0 not tried"]);
    assert_eq!(both.map(|(_, server)| server.value(everything)), before);
    assert_eq!(servers.target.value("SELECT string_agg(origin, ' ') FROM redoferry.redoferry_checkpoint"), "hq");
    servers.source.run("UPDATE t SET name = 'still replicated'");
    servers.assert_equal_after_wait(&["t"]);
}
