//! What only the `nats` kind must do.

use super::pair::{Kind, Pair};
use crate::tests::entries::stock;
use crate::tests::site::wait_until;

#[test]
#[cfg(not(feature = "nats"))]
fn a_build_without_the_feature_says_how_to_get_it() {
    let mut pair = Pair::new(Kind::Folder);
    pair.link = "kind = 'nats'\nurl = 'nats://127.0.0.1:1'".to_owned();
    pair.introduce(None);
    pair.hq.start();
    pair.hq.wait_for_alert("built without the `nats` feature");
}

#[test]
fn a_url_is_required_and_a_secret_in_it_is_refused_without_being_shown() {
    let mut pair = Pair::new(Kind::Folder);
    for (line, words) in [
        ("", "lacks `url`"),
        ("url = 'nats://hq:hunter2@127.0.0.1:1'", "holds a user, password or token"),
        ("url = { hq = 'nats://127.0.0.1:1', ship = 'tls://hunter2@127.0.0.1' }", "holds a user, password or token"),
        ("url = 'nats://127.0.0.1:1?token=hunter2'", "not that of a NATS server"),
        ("url = 'nats://hq:hunter2'", "not that of a NATS server"),
    ] {
        pair.link = format!("kind = 'nats'\n{line}");
        pair.introduce(None);
        let Err(error) = pair.hq.config() else { panic!("{line}") };
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(words) && !shown.contains("hunter2"), "{shown}");
    }
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn an_entry_far_over_max_payload_arrives_and_leaves_the_server() {
    let mut pair = Pair::new(Kind::Nats);
    pair.server().restart_with("max_payload: 16KB");
    pair.start();
    pair.await_arrival(&pair.hq.capture("stock", 1, 5_000_000));
    wait_until(|| pair.server().fragments_for_ship() == 0);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_server_that_is_down_or_restarts_is_reported_and_outlived() {
    let mut pair = Pair::new(Kind::Nats);
    pair.server().kill();
    pair.start();
    for _ in 0..2 {
        let stream = pair.hq.capture("stock", 3, 1000);
        [&pair.hq, &pair.ship].iter().for_each(|site| site.wait_for_alert("cannot connect"));
        pair.server().start();
        pair.await_arrival(&stream);
        [&pair.hq, &pair.ship].iter().for_each(|site| site.wait_for_health());
        pair.server().kill();
    }
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn what_a_server_loses_is_sent_again_without_waiting_for_resend_after() {
    let mut pair = Pair::new(Kind::Nats);
    let stream = pair.hq.capture("stock", 3, 100_000);
    pair.hq.start();
    wait_until(|| pair.server().fragments_for_ship() >= 3);
    pair.server().kill();
    pair.server().lose_data();
    pair.server().start();
    pair.hq.wait_for_alert("lost its stream");
    pair.ship.start();
    pair.await_arrival(&stream);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn what_a_full_inbox_cannot_store_stays_at_the_server_and_orders_pass_it() {
    let mut pair = Pair::new(Kind::Nats);
    pair.ship.queue_settings = "inbox_limit = '1 MiB'";
    let stream = pair.hq.capture("stock", 10, 300_000);
    pair.start();
    pair.ship.wait_for_alert("until the inbox has room");
    pair.hq.outbox.add_order(&stream, "ship", redoferry_common::Instruction::Retry, "dba@hq").unwrap();
    wait_until(|| !pair.ship.inbox.orders(&stock()).unwrap().is_empty());
    assert!(pair.server().fragments_for_ship() >= 20);

    pair.hq.stop();
    pair.ship.stop();
    pair.ship.start();
    pair.ship.wait_for_alert("until the inbox has room");
    wait_until(|| pair.ship.traffic.received_bytes() > 3_000_000);
    wait_until(|| {
        pair.ship.apply();
        pair.ship.inbox.receipt(&stock()).unwrap().stored == stream.head
    });
    wait_until(|| pair.server().fragments_for_ship() == 0);
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_message_that_is_no_bundle_is_reported_and_passed_over() {
    let mut pair = Pair::started(Kind::Nats);
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
    pair.server().request("redoferry.v1.ship.hq", "noise");
    pair.ship.wait_for_alert("rejected a bundle");
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn credentials_come_from_a_file_that_can_be_mended_without_a_restart() {
    let mut pair = Pair::new(Kind::Nats);
    pair.server().restart_with("authorization { user: ferry, password: hunter2 }");
    pair.link += "\ncredentials_file = 'nats.creds'";
    pair.introduce(None);
    pair.ship.write("nats.creds", "ferry:hunter2\n");
    pair.start();
    pair.hq.wait_for_alert("cannot use");
    for (text, words) in [("hunter2", "holds no credentials"), ("ferry:hunter22", "authorization violation")] {
        pair.hq.write("nats.creds", text);
        pair.hq.wait_for_alert(words);
        assert!(pair.hq.outbox.alerts().unwrap().iter().all(|it| !it.message.contains("hunter2")));
    }
    pair.hq.write("nats.creds", "\u{feff}\r\nferry:hunter2\r\n\r\n");
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
}

#[test]
#[ignore = "needs nats-server and the nats feature"]
fn a_peer_that_is_away_does_not_fill_the_server() {
    let mut pair = Pair::new(Kind::Nats);
    pair.server().restart_with("max_payload: 4KB");
    pair.hq.capture("stock", 1, 4_500_000);
    pair.hq.start();
    wait_until(|| pair.server().fragments_for_ship() > 1100);
    let stream = pair.hq.capture("stock", 1, 1_000_000);
    pair.hq.outbox.add_order(&stream, "ship", redoferry_common::Instruction::Retry, "dba@hq").unwrap();
    // The entry takes 1,117 fragments, and the order one.
    wait_until(|| pair.server().fragments_for_ship() > 1117);
    pair.hq.stop();
    assert!(pair.server().fragments_for_ship() < 1130);
    pair.start();
    pair.await_arrival(&stream);
}
