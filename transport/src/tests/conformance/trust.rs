//! Changing keys, and keeping each node to what is its own.

use std::fs;

use redoferry_common::{Chunk, ChunkPurpose, ControlEvent, Entry, Instruction, Order};

use super::pair::{Kind, Pair};
use crate::tests::entries::{changes, commit, load_chunk, stock, stream_name};
use crate::tests::site::{Site, wait_until};
use crate::{generate_key, next_key_file};

/// Edits the site's `nodes.toml`, and returns once that is in force.
///
/// A bad key listed with the edit shows as an alert, which is the sign.
fn edit_keys(site: &Site, old: &str, new: &str) {
    let path = site.path("policies/nodes.toml");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old));
    let (rest, sign) = (text.split("# sign").next().unwrap(), format!("sign-{}", fastrand::u64(..)));
    fs::write(path, format!("{}# sign\n[[node]]\nname = '{sign}'\nkeys = ['bad']\n", rest.replace(old, new))).unwrap();
    site.wait_for_alert(&sign);
}

/// Gives an entry time to arrive, if it could. Edits measure that time, because they slow down with the machine.
fn let_entries_arrive(site: &Site) {
    (0..4).for_each(|_| edit_keys(site, "[[link]]", "[[link]]"));
}

pub(crate) fn both_ends_change_their_keys_while_entries_flow(kind: Kind) {
    let pair = Pair::started(kind);
    let sites = [&pair.hq, &pair.ship];
    let passes = || pair.await_arrival(&pair.hq.capture("stock", 1, 10));
    passes();
    for (site, peer) in [(&pair.hq, &pair.ship), (&pair.ship, &pair.hq)] {
        let (file, old) = (site.path("node.key"), format!("\"{}\"", site.key));
        let new = format!("\"{}\"", generate_key(&next_key_file(&file)).unwrap());
        let both = format!("{old}, {new}");
        for (at, from, to) in [(site, &old, &both), (peer, &old, &both), (site, &both, &new), (peer, &both, &new)] {
            edit_keys(at, from, to);
            passes();
        }
        fs::rename(next_key_file(&file), file).unwrap();
    }
    for site in sites {
        let alerts = site.outbox.alerts().unwrap();
        assert!(!alerts.iter().any(|it| it.message.contains("not listed")), "{alerts:?}");
    }
}

pub(crate) fn a_revoked_origin_is_refused_without_a_restart(kind: Kind) {
    let pair = Pair::started(kind);
    let before = pair.hq.capture("stock", 1, 10);
    pair.await_arrival(&before);
    // Another key stays listed, so that the ship still answers and can be seen to refuse.
    edit_keys(&pair.ship, &pair.hq.key, &Site::new("hq").key);
    pair.ship.wait_for_alert("not listed");
    let after = pair.hq.capture("stock", 1, 10);
    pair.hq.outbox.add_order(&after, "ship", Instruction::Retry, "thief").unwrap();
    let_entries_arrive(&pair.ship);
    let receipt = pair.ship.inbox.receipt(&stock()).unwrap();
    assert_eq!((receipt.stored, receipt.last_order), (before.head, 0));
}

pub(crate) fn a_revoked_destination_can_read_nothing_more(kind: Kind) {
    let pair = Pair::started(kind);
    let before = pair.hq.capture("stock", 1, 10);
    pair.await_arrival(&before);
    edit_keys(&pair.hq, &format!("\"{}\"", pair.ship.key), "");
    pair.hq.capture("stock", 1, 10);
    pair.ship.apply();
    let_entries_arrive(&pair.hq);
    pair.hq.wait_for_alert("no key of");
    assert_eq!(pair.ship.inbox.receipt(&stock()).unwrap().stored, before.head);
    assert_eq!(pair.hq.heard(&before).report.applied.entry, 0);
}

pub(crate) fn rows_for_another_destination_are_not_sent(kind: Kind) {
    let pair = Pair::started(kind);
    let chunk = |audience: &str, continues| {
        let rows = load_chunk(changes(1, if audience == "ship" { 10 } else { 500_000 }));
        let audience = Some(audience.into());
        Entry::Chunk(Box::new(Chunk { purpose: ChunkPurpose::Repair, audience, continues, ..rows }))
    };
    let beat = |scn| Entry::from(ControlEvent::Heartbeat { through: redoferry_common::LogPosition(scn) });
    commit(&pair.hq.outbox, "stock", 3, |first| match first {
        1 => vec![chunk("ship", false)],
        2 => vec![chunk("boat", true), chunk("boat", true)],
        _ => vec![chunk("boat", false), beat(9), chunk("ship", false)],
    });

    wait_until(|| pair.ship.inbox.ready_through(&stock()).unwrap() == 6);
    let entry = |number: u64| {
        let batch = pair.ship.inbox.batch_holding(&stock(), number).unwrap().unwrap();
        batch.decode().unwrap().swap_remove((number - batch.after.entry - 1) as usize)
    };
    let expected = [chunk("ship", false), beat(0), beat(0), beat(0), beat(9), chunk("ship", false)];
    assert!((1..=6).map(entry).eq(expected));
}

/// Each of the two claims, in its own policies alone, to relay a stream that the other routes directly.
pub(crate) fn a_node_that_poses_as_a_relay_can_neither_send_nor_read(kind: Kind) {
    let mut pair = Pair::new(kind);
    for (site, to_ship, from_hq) in [(&pair.hq, "via = 'hq'", ""), (&pair.ship, "", "via = 'ship'")] {
        let nodes = fs::read_to_string(site.path("policies/nodes.toml")).unwrap();
        fs::write(site.path("policies/nodes.toml"), nodes + "[[node]]\nname = 'base'\n").unwrap();
        site.write_policy("pay", "base", &["ship"], to_ship);
        site.write_policy("secret", "hq", &["base"], from_hq);
    }
    let secret = pair.hq.capture("secret", 1, 10);
    let (forged, batch) =
        (stream_name("base", "pay>ship"), pair.hq.outbox.batch_holding(secret.id, 1).unwrap().unwrap());
    let order = Order { id: 1, identity: secret.head.identity, instruction: Instruction::Retry, given_by: "x".into() };
    pair.hq.inbox.store(&forged, &[batch], u64::MAX).unwrap();
    pair.hq.inbox.store_relayed_order(&forged, &order).unwrap();

    pair.start();
    pair.await_arrival(&pair.hq.capture("stock", 1, 10));
    pair.ship.wait_for_alert("no route for base/pay");
    pair.hq.wait_for_alert("no route for hq/secret>base");
    for name in [stream_name("base", "pay"), forged, stream_name("hq", "secret"), stream_name("hq", "secret>base")] {
        let receipt = pair.ship.inbox.receipt(&name).unwrap();
        assert_eq!((receipt.stored.entry, receipt.last_order), (0, 0), "{name}");
    }
    assert_eq!(pair.hq.outbox.delivery(secret.id, "base").unwrap().heard_at_unix_seconds, None);
}
