//! Changing keys, and keeping each node to what is its own.

use std::fs;

use redoferry_common::{
    Batch, Cell, Change, Chunk, ChunkPurpose, ControlEvent, Entry, Instruction, Op, Order, StreamName, Value,
};
use redoferry_queue::PassCommit;
use redoferry_transport::{generate_key, next_key_file};

use crate::site::{Site, stock, wait_until};
use crate::two::{Kind, Two};

/// Edits the site's `nodes.toml`, and returns once that is in force.
///
/// A bad key listed with the edit shows as a condition, which is the sign.
fn edit_keys(site: &Site, old: &str, new: &str) {
    let path = site.path("policies/nodes.toml");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains(old));
    let (rest, sign) = (text.split("# sign").next().unwrap(), format!("sign-{}", fastrand::u64(..)));
    fs::write(path, format!("{}# sign\n[[node]]\nname = '{sign}'\nkeys = ['bad']\n", rest.replace(old, new))).unwrap();
    site.wait_for_condition(&sign);
}

pub(crate) fn both_ends_change_their_keys_while_entries_flow(kind: Kind) {
    let two = Two::started(kind);
    let sites = [&two.hq, &two.ship];
    let passes = || two.await_arrival(&two.hq.capture("stock", 1, 10));
    passes();
    for (site, peer) in [(&two.hq, &two.ship), (&two.ship, &two.hq)] {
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
        let conditions = site.outbox.alerts().unwrap();
        assert!(!conditions.iter().any(|it| it.message.contains("not listed")), "{conditions:?}");
    }
}

pub(crate) fn a_revoked_origin_is_refused_without_a_restart(kind: Kind) {
    let two = Two::started(kind);
    let before = two.hq.capture("stock", 1, 10);
    two.await_arrival(&before);
    // Another key stays listed, so that the ship still answers and can be seen to refuse.
    edit_keys(&two.ship, &two.hq.key, &Site::new("hq").key);
    two.ship.wait_for_condition("not listed");
    let after = two.hq.capture("stock", 1, 10);
    two.hq.outbox.add_order(&after, "ship", Instruction::Retry, "thief").unwrap();
    // Gives the entry time to arrive, if it could.
    edit_keys(&two.ship, "[[link]]", "[[link]]");
    let receipt = two.ship.inbox.receipt(&stock()).unwrap();
    assert_eq!((receipt.stored, receipt.last_order), (before.head, 0));
}

pub(crate) fn a_revoked_destination_can_read_nothing_more(kind: Kind) {
    let two = Two::started(kind);
    let before = two.hq.capture("stock", 1, 10);
    two.await_arrival(&before);
    edit_keys(&two.hq, &format!("\"{}\"", two.ship.key), "");
    two.hq.capture("stock", 1, 10);
    two.ship.apply();
    edit_keys(&two.hq, "[[link]]", "[[link]]");
    two.hq.wait_for_condition("no key of");
    assert_eq!(two.ship.inbox.receipt(&stock()).unwrap().stored, before.head);
    assert_eq!(two.hq.heard(&before).report.applied.entry, 0);
}

pub(crate) fn rows_for_another_destination_are_not_sent(kind: Kind) {
    let two = Two::started(kind);
    let chunk = |audience: &str, continues| {
        let mut noise = vec![0; 500_000];
        fastrand::Rng::with_seed(1).fill(&mut noise[..if audience == "ship" { 10 } else { 500_000 }]);
        let set = vec![Cell::new(0, Value::Bytes(noise.into()))];
        let changes = vec![Change { table: redoferry_common::TableId(1), op: Op::Insert, key: vec![], set }];
        let (purpose, range, audience) = (ChunkPurpose::Repair, Default::default(), Some(audience.to_owned()));
        Entry::Chunk(Box::new(Chunk {
            table: redoferry_common::TableId(1),
            purpose,
            as_of: redoferry_common::LogPosition(5),
            range,
            audience,
            continues,
            changes,
        }))
    };
    let beat = |scn| Entry::from(ControlEvent::Heartbeat { through: redoferry_common::LogPosition(scn) });
    let (mut stream, mut pass) = (two.hq.outbox.open_stream("stock").unwrap(), PassCommit::default());
    for entries in [
        vec![chunk("ship", false)],
        vec![chunk("boat", true), chunk("boat", true)],
        vec![chunk("boat", false), beat(9), chunk("ship", false)],
    ] {
        let batch = Batch::encode(stream.head, 7, &entries).unwrap();
        stream.head = batch.end();
        pass.batches.push((stream.id, batch));
    }
    pass.heads.push((stream.id, stream.head));
    two.hq.outbox.commit_pass(&pass).unwrap();

    wait_until(|| two.ship.inbox.ready_through(&stock()).unwrap() == 6);
    let entry = |number: u64| {
        let batch = two.ship.inbox.batch_holding(&stock(), number).unwrap().unwrap();
        batch.decode().unwrap().swap_remove((number - batch.after.entry - 1) as usize)
    };
    let expected = [chunk("ship", false), beat(0), beat(0), beat(0), beat(9), chunk("ship", false)];
    assert!((1..=6).map(entry).eq(expected));
}

/// Each of the two claims, in its own policies alone, to relay a stream that the other routes directly.
pub(crate) fn a_node_that_poses_as_a_relay_can_neither_send_nor_read(kind: Kind) {
    let mut two = Two::new(kind);
    let policy = |name: &str, from: &str, to: &str, via: &str| {
        format!("name = '{name}'\n[[table]]\nname = 'APP.{name}'\n[[route]]\nfrom = '{from}'\nto = '{to}'\n{via}")
    };
    for (site, to_ship, from_hq) in [(&two.hq, "via = 'hq'", ""), (&two.ship, "", "via = 'ship'")] {
        let nodes = fs::read_to_string(site.path("policies/nodes.toml")).unwrap();
        fs::write(site.path("policies/nodes.toml"), nodes + "[[node]]\nname = 'base'\n").unwrap();
        fs::write(site.path("policies/pay.toml"), policy("pay", "base", "ship", to_ship)).unwrap();
        fs::write(site.path("policies/secret.toml"), policy("secret", "hq", "base", from_hq)).unwrap();
    }
    let name = |origin: &str, policy: &str| StreamName { origin: origin.into(), policy: policy.into() };
    let secret = two.hq.capture("secret", 1, 10);
    let (forged, batch) = (name("base", "pay>ship"), two.hq.outbox.batch_holding(secret.id, 1).unwrap().unwrap());
    let order = Order { id: 1, identity: secret.head.identity, instruction: Instruction::Retry, given_by: "x".into() };
    two.hq.inbox.store(&forged, &[batch], u64::MAX).unwrap();
    two.hq.inbox.store_relayed_order(&forged, &order).unwrap();

    two.start();
    two.await_arrival(&two.hq.capture("stock", 1, 10));
    two.ship.wait_for_condition("no route for base/pay");
    two.hq.wait_for_condition("no route for hq/secret>base");
    for name in [name("base", "pay"), forged, name("hq", "secret"), name("hq", "secret>base")] {
        let receipt = two.ship.inbox.receipt(&name).unwrap();
        assert_eq!((receipt.stored.entry, receipt.last_order), (0, 0), "{name}");
    }
    assert_eq!(two.hq.outbox.delivery(secret.id, "base").unwrap().heard_at_unix_seconds, None);
}
