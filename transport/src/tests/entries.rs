//! Entries for tests, and a stand-in for capture that commits them.

use redoferry_common::{
    Batch, Cell, Change, Chunk, ChunkPurpose, Commit, Entry, LogPosition, Op, StreamName, TableId, Transaction, Value,
};
use redoferry_queue::{OutStream, Outbox, PassCommit};

pub(crate) fn stream_name(origin: &str, policy: &str) -> StreamName {
    StreamName { origin: origin.into(), policy: policy.into() }
}

pub(crate) fn stock() -> StreamName {
    stream_name("hq", "stock")
}

/// Returns bytes that do not compress.
pub(crate) fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut noise);
    noise
}

/// Inserts one row, whose only value is [`noise`].
pub(crate) fn changes(seed: u64, bytes: usize) -> Vec<Change> {
    let set = vec![Cell::new(0, Value::Bytes(noise(seed, bytes).into()))];
    vec![Change { table: TableId(1), op: Op::Insert, key: vec![], set }]
}

pub(crate) fn transaction(seed: u64, bytes: usize, continues: bool) -> Entry {
    Entry::Transaction(Transaction {
        commit: Commit::default(),
        continues,
        changes: changes(seed, bytes),
        doubts: Vec::new(),
    })
}

pub(crate) fn load_chunk(changes: Vec<Change>) -> Chunk {
    let (purpose, range) = (ChunkPurpose::Load { id: 1 }, Default::default());
    Chunk { table: TableId(1), purpose, as_of: LogPosition(1), range, audience: None, continues: false, changes }
}

/// Commits `batches` in one pass. `entries` makes each batch, and is given the number of its first entry.
pub(crate) fn commit(outbox: &Outbox, policy: &str, batches: usize, entries: impl Fn(u64) -> Vec<Entry>) -> OutStream {
    let (mut stream, mut pass) = (outbox.open_stream(policy).unwrap(), PassCommit::default());
    for _ in 0..batches {
        let batch = Batch::encode(stream.head, 7, &entries(stream.head.entry + 1)).unwrap();
        stream.head = batch.end();
        pass.batches.push((stream.id, batch));
    }
    pass.heads.push((stream.id, stream.head));
    outbox.commit_pass(&pass).unwrap();
    stream
}
