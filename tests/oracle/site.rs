//! What a database in production has and a demo lacks: slow mining, large logs, TLS, and passwords that expire.

use crate::database::{SOURCE, section, setting};
use crate::rig::*;
use crate::support::*;

#[test]
#[ignore = "needs the lab"]
fn lab_a_backlog_of_large_logs_is_decoded_about_once() {
    let mut rig = Rig::new(&[PLAIN], &format!("cycle = '1h'\ninitial_sync = false\n{EVERY_TABLE}"));
    rig.start();
    rig.wait();
    rig.hq.stop(CAPTURE);
    rig.source.run("BEGIN LAB.SET_LOG_BYTES(1000000000); END;");
    for log in 0..10 {
        rig.source
            .commit(&[&format!("INSERT INTO #.T SELECT LEVEL + {log}000, 'a' FROM DUAL CONNECT BY LEVEL <= 1000")]);
        rig.source.switch_log();
    }
    let decoded = |rig: &mut Rig| {
        rig.source.texts("SELECT VALUE FROM V$SYSSTAT WHERE NAME = 'lab decoded records'")[0].parse::<u32>()
    };
    let before = decoded(&mut rig).unwrap();
    rig.hq.start(CAPTURE);
    rig.assert_equal_after_wait(&["T"]);
    let records = decoded(&mut rig).unwrap() - before;
    assert!((10_000..13_000).contains(&records), "{records}");
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_fetch_whose_interrupt_goes_unanswered_counts_as_a_timeout() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.hq.set_machine(&(section(SOURCE) + "call_timeout = '3s'"));
    rig.start();
    rig.source.commit(&["BEGIN LAB.CHARGE_MINING(8000, 0); END;", "INSERT INTO #.T VALUES (1, 'a')"]);
    rig.hq.await_log(&["took too long, so fewer are tried"]);
    rig.source.run("BEGIN LAB.CHARGE_MINING(0, 0); END;");
    rig.assert_equal_after_wait(&["T"]);
}

#[test]
#[ignore = "needs the lab"]
fn lab_status_shows_slow_mining_and_a_password_that_expires() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.source.run("BEGIN LAB.CHARGE_MINING(500, 0); END;");
    [&mut rig.source, &mut rig.target].into_iter().for_each(|it| _ = it.run("BEGIN LAB.EXPIRE_PASSWORD_IN(9); END;"));
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.assert_equal_after_wait(&["T"]);
    rig.hq.await_status(0, &["s a pass", "% of the time; it rests"]);
    for node in [&rig.hq, &rig.ship] {
        node.await_status(0, &["password of FERRY expires on"]);
        node.run(&["check"]).says(&["warning: the database password of FERRY expires on"]);
    }
}

#[test]
#[ignore = "needs the lab, and openssl"]
fn lab_tcps_trusts_the_wallets_private_ca_and_finds_an_alias_there() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    make_certificates(&rig.hq);
    rig.hq.write("both.pem", &(rig.hq.read("server.key") + &rig.hq.read("server.pem")));
    let (plain, port) =
        (setting(SOURCE), std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    let (plain_port, both) = (plain.split([':', '/']).nth(1).unwrap(), rig.hq.path("both.pem"));
    rig.source.run(&format!("BEGIN LAB.LISTEN_TLS({port}, {plain_port}, '{}'); END;", both.display()));
    let connect = |hq: &Node, to: &str| hq.set_machine(&(section(SOURCE).replace(&plain, to) + "wallet = 'wallet'"));

    connect(&rig.hq, &plain);
    rig.hq.run(&["check"]).fails(1, &["an address without TLS"]);
    connect(&rig.hq, &format!("tcps://127.0.0.1:{port}/SOURCE"));
    rig.hq.run(&["check"]).fails(1, &["a folder with ewallet.pem"]);
    std::fs::create_dir(rig.hq.path("wallet")).unwrap();
    rig.hq.write("wallet/ewallet.pem", &rig.hq.read("other.pem"));
    rig.hq.run(&["check"]).fails(1, &["TLS failed", "the server's CA"]);

    rig.hq.write("wallet/ewallet.pem", &rig.hq.read("ca.pem"));
    let address = format!("(ADDRESS=(PROTOCOL=tcps)(HOST=127.0.0.1)(PORT={port}))");
    rig.hq
        .write("wallet/tnsnames.ora", &format!("shop = (DESCRIPTION={address}(CONNECT_DATA=(SERVICE_NAME=SOURCE)))\n"));
    connect(&rig.hq, "shop");
    rig.start();
    rig.source.commit(&["INSERT INTO #.T VALUES (1, 'a')"]);
    rig.assert_equal_after_wait(&["T"]);
}
