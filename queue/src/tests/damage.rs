//! A changed byte gives an error, or at most takes away what a caller will miss. It never gives another value.

use std::fmt::Debug;
use std::fs;
use std::path::Path;

use redoferry_common::*;

use super::{at, batch};
use crate::*;

/// What can be read from a queue. `None` is for a row that is not found, where callers complain of that or ask anew.
type Facts = Vec<Option<String>>;

const POLICIES: [&str; 2] = ["p2", "p3"];

fn fact(value: impl Debug) -> Option<String> {
    Some(format!("{value:?}"))
}

/// Flips the lowest bit of each byte that is in use, but for most of the schema's text.
fn flip_each_byte(folder: &Path, file: &str, read: impl Fn(&Path) -> Result<Facts>) {
    const PAGE_BYTES: usize = 16384;
    let (expected, path) = (read(folder).unwrap(), folder.join(file));
    assert!(expected.iter().all(Option::is_some));
    let intact = fs::read(&path).unwrap();
    let is_used = |at: &usize| intact[at.saturating_sub(1)..=*at].iter().any(|byte| *byte != 0);
    let is_sampled = |at: &usize| !(200..PAGE_BYTES).contains(at) || at.is_multiple_of(29);
    let mut errors = 0;
    for at in (0..intact.len()).filter(is_used).filter(is_sampled) {
        let mut damaged = intact.clone();
        damaged[at] ^= 1;
        let copy = tempfile::tempdir().unwrap();
        fs::write(copy.path().join(file), damaged).unwrap();
        match read(copy.path()) {
            Ok(facts) => facts.iter().zip(&expected).for_each(|(found, expected)| {
                assert!(found.is_none() || found == expected, "byte {at}: {found:?} for {expected:?}");
            }),
            Err(error) => {
                assert!(error.message().contains(file) && error.to_string().contains("A damaged queue"), "{error}");
                errors += 1;
            }
        }
    }
    assert!(errors > 100);
}

#[test]
fn no_flipped_bit_in_an_outbox_passes_for_another_value() {
    let folder = tempfile::tempdir().unwrap();
    let (outbox, mut pass) = (Outbox::open(folder.path()).unwrap(), PassCommit::default());
    for (policy, segment) in POLICIES.into_iter().zip(2..) {
        let stream = outbox.open_stream(policy).unwrap();
        let first = batch(stream.head, 7, 3, 1);
        let second = batch(first.end(), 7, 5, 0);
        pass.heads.push((stream.id, second.end()));
        pass.batches.extend([(stream.id, first), (stream.id, second)]);
        pass.segments.push((segment, policy.into()));
        pass.last_segment = segment;
        pass.save(policy, &segment);
        POLICIES.iter().for_each(|to| pass.order(stream.id, to, Instruction::Retry, to));
    }
    outbox.commit_pass(&pass).unwrap();
    drop(outbox);
    flip_each_byte(folder.path(), "outbox.db", |folder| {
        let outbox = Outbox::open(folder)?;
        let mut facts = vec![fact(outbox.discard_staged()?), fact(outbox.states::<i64>("p")?)];
        for (policy, segment) in POLICIES.into_iter().zip(2..) {
            let stream = outbox.stream(policy)?;
            facts.extend([fact(&stream), fact(outbox.state::<i64>(policy)?), fact(outbox.segment(segment)?)]);
            let id = stream.map_or(0, |stream| stream.id);
            for entry in 1..=5 {
                facts.push(outbox.batch_holding(id, entry)?.and_then(fact));
            }
            for to in POLICIES {
                facts.push(Some(outbox.orders(id, to)?).filter(|orders| !orders.is_empty()).and_then(fact));
            }
        }
        Ok(facts)
    });
}

#[test]
fn no_flipped_bit_in_an_inbox_passes_for_another_value() {
    let folder = tempfile::tempdir().unwrap();
    let names = POLICIES.map(|policy| StreamName { origin: "hq".into(), policy: policy.into() });
    let inbox = Inbox::open(folder.path()).unwrap();
    for (name, identity) in names.iter().zip(1..) {
        let batches = [batch(at(identity, 7, 0), 7, 3, 0), batch(at(identity, 7, 3), 7, 5, 1)];
        inbox.store(name, &batches, u64::MAX).unwrap();
        let order = Order { id: 1, identity, instruction: Instruction::Retry, given_by: "me".into() };
        inbox.store_order(name, &order).unwrap();
    }
    drop(inbox);
    flip_each_byte(folder.path(), "inbox.db", |folder| {
        let (inbox, mut facts) = (Inbox::open(folder)?, Facts::new());
        for name in &names {
            let Receipt { stored, stored_beyond, last_order, report, .. } = inbox.receipt(name)?;
            let positions = (stored, stored_beyond, last_order, report, inbox.ready_through(name)?);
            facts.push(fact(positions).filter(|_| stored != StreamPosition::default()));
            for entry in 1..=5 {
                facts.push(inbox.batch_holding(name, entry)?.and_then(fact));
            }
            let orders = Vec::from_iter(inbox.orders(name)?.into_iter().map(|(_, order)| order));
            facts.push(fact(&orders).filter(|_| !orders.is_empty()));
        }
        Ok(facts)
    });
}

#[test]
fn an_emptied_file_is_damaged_and_one_whose_making_was_cut_short_is_not() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("outbox.db"), "").unwrap();
    assert!(Outbox::open(folder.path()).err().unwrap().message().contains("it is empty"));
    let mark = folder.path().join("outbox.db.new");
    fs::write(&mark, "").unwrap();
    assert!(Outbox::open(folder.path()).is_ok() && !mark.exists());
}
