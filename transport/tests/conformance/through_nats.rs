//! What only the `nats` kind must do.

use crate::site::{stock, wait_until};
use crate::two::{Kind, Two};

#[test]
#[cfg(not(feature = "nats"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    let mut two = Two::new(Kind::Folder);
    two.link = "kind = 'nats'\nurl = 'nats://127.0.0.1:1'".to_owned();
    two.introduce(None);
    two.hq.start();
    two.hq.wait_for_condition("built without the `nats` feature");
}

#[test]
fn a_url_is_required_and_a_secret_in_it_is_refused_without_being_shown() {
    let mut two = Two::new(Kind::Folder);
    for (line, words) in [
        ("", "lacks `url`"),
        ("url = 'nats://hq:hunter2@127.0.0.1:1'", "holds a user, password or token"),
        ("url = { hq = 'nats://127.0.0.1:1', ship = 'tls://hunter2@127.0.0.1' }", "holds a user, password or token"),
        ("url = 'nats://127.0.0.1:1?token=hunter2'", "not that of a NATS server"),
        ("url = 'nats://hq:hunter2'", "not that of a NATS server"),
    ] {
        two.link = format!("kind = 'nats'\n{line}");
        two.introduce(None);
        std::fs::write(two.hq.path("redoferry.toml"), "node = 'hq'").unwrap();
        let Err(error) = redoferry_common::config::LiveConfig::load(&two.hq.path("")) else { panic!("{line}") };
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(words) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn an_entry_far_over_max_payload_arrives_and_leaves_the_server() {
    let mut two = Two::new(Kind::Nats);
    two.server().kill();
    two.server().settings = "max_payload: 16KB";
    two.server().start();
    two.start();
    two.await_arrival(&two.hq.capture("stock", 1, 5_000_000));
    wait_until(|| two.server().pieces_for_ship() == 0);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_server_that_is_down_or_restarts_is_reported_and_outlived() {
    let mut two = Two::new(Kind::Nats);
    two.server().kill();
    two.start();
    for _ in 0..2 {
        let stream = two.hq.capture("stock", 3, 1000);
        [&two.hq, &two.ship].iter().for_each(|site| site.wait_for_condition("cannot connect"));
        two.server().start();
        two.await_arrival(&stream);
        [&two.hq, &two.ship].iter().for_each(|site| site.wait_for_health());
        two.server().kill();
    }
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn what_a_server_loses_is_sent_again_without_waiting_for_resend_after() {
    let mut two = Two::new(Kind::Nats);
    let stream = two.hq.capture("stock", 3, 100_000);
    two.hq.start();
    wait_until(|| two.server().pieces_for_ship() >= 3);
    two.server().kill();
    two.server().lose_data();
    two.server().start();
    two.hq.wait_for_condition("lost its stream");
    two.ship.start();
    two.await_arrival(&stream);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn what_a_full_inbox_cannot_store_stays_at_the_server_and_orders_pass_it() {
    let mut two = Two::new(Kind::Nats);
    two.ship.queue_settings = "inbox_limit = '1 MiB'";
    let stream = two.hq.capture("stock", 10, 300_000);
    two.start();
    two.ship.wait_for_condition("until the inbox has room");
    two.hq.outbox.add_order(&stream, "ship", redoferry_common::Instruction::Retry, "dba@hq").unwrap();
    wait_until(|| !two.ship.inbox.orders(&stock()).unwrap().is_empty());
    assert!(two.server().pieces_for_ship() >= 20);

    two.hq.stop();
    two.ship.stop();
    two.ship.start();
    two.ship.wait_for_condition("until the inbox has room");
    wait_until(|| two.ship.traffic.received_bytes() > 3_000_000);
    wait_until(|| {
        two.ship.apply();
        two.ship.inbox.receipt(&stock()).unwrap().stored == stream.head
    });
    wait_until(|| two.server().pieces_for_ship() == 0);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_message_that_is_no_bundle_is_reported_and_passed_over() {
    let mut two = Two::started(Kind::Nats);
    two.await_arrival(&two.hq.capture("stock", 1, 10));
    two.server().request("redoferry.v1.ship.hq", "noise");
    two.ship.wait_for_condition("rejected a bundle");
    two.await_arrival(&two.hq.capture("stock", 1, 10));
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn credentials_come_from_a_file_that_can_be_mended_without_a_restart() {
    let mut two = Two::new(Kind::Nats);
    two.server().kill();
    two.server().settings = "authorization { user: ferry, password: hunter2 }";
    two.server().start();
    two.link += "\ncredentials_file = 'nats.creds'";
    two.introduce(None);
    std::fs::write(two.ship.path("nats.creds"), "ferry:hunter2\n").unwrap();
    two.start();
    two.hq.wait_for_condition("cannot use");
    for (text, words) in [("hunter2", "holds no credentials"), ("ferry:hunter22", "authorization violation")] {
        std::fs::write(two.hq.path("nats.creds"), text).unwrap();
        two.hq.wait_for_condition(words);
        assert!(two.hq.outbox.alerts().unwrap().iter().all(|it| !it.message.contains("hunter2")));
    }
    std::fs::write(two.hq.path("nats.creds"), "\u{feff}\r\nferry:hunter2\r\n\r\n").unwrap();
    two.await_arrival(&two.hq.capture("stock", 1, 10));
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_peer_that_is_away_does_not_fill_the_server() {
    let mut two = Two::new(Kind::Nats);
    two.server().kill();
    two.server().settings = "max_payload: 4KB";
    two.server().start();
    two.hq.capture("stock", 1, 4_500_000);
    two.hq.start();
    wait_until(|| two.server().pieces_for_ship() > 1100);
    let stream = two.hq.capture("stock", 1, 1_000_000);
    two.hq.outbox.add_order(&stream, "ship", redoferry_common::Instruction::Retry, "dba@hq").unwrap();
    // The entry takes 1,117 pieces, and the order one.
    wait_until(|| two.server().pieces_for_ship() > 1117);
    two.hq.stop();
    assert!(two.server().pieces_for_ship() < 1130);
    two.start();
    two.await_arrival(&stream);
}
