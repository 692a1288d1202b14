//! Entries taken apart into columns, and put together again.
//!
//! A *layout* is a table, an operation and the columns that a change names. A *lane* holds one column's values for
//! one table and operation, on the key side or the set side. The codec needs no table schemas, so that a batch can be
//! cut or merged anywhere along its way.

use foldhash::{HashMap, HashMapExt};

use super::back_reference::{LaneCollector, LaneReader};
use super::bytes::{Reader, Writer, damaged};
use super::{BATCH_WEIGHT_MAX, HEADER_BYTES_MAX, Summary, column, integers};
use crate::{
    Cell, Change, Chunk, Commit, Entry, LogPosition, Op, Result, TableId, Timestamp, Transaction, Xid, packing,
};

const TRANSACTION: i64 = 0;
const TRANSACTION_PART: i64 = 1;
const CHUNK: i64 = 2;
const CONTROL_EVENT: i64 = 3;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Layout {
    table: TableId,
    op: u8,
    key: Vec<u16>,
    set: Vec<u16>,
}

/// Numbers the lanes in the order that the layouts first use them.
#[derive(Default)]
struct Lanes {
    by_name: HashMap<(TableId, u8, bool, u16), usize>,
    is_key: Vec<bool>,
    /// For each layout, the lanes of its key cells and of its set cells.
    of_layout: Vec<[Vec<usize>; 2]>,
}

impl Lanes {
    fn add(&mut self, layout: &Layout) {
        let sides = [(true, &layout.key), (false, &layout.set)].map(|(is_key, columns)| {
            let lane = |column: &u16| {
                *self.by_name.entry((layout.table, layout.op, is_key, *column)).or_insert_with(|| {
                    self.is_key.push(is_key);
                    self.is_key.len() - 1
                })
            };
            columns.iter().map(lane).collect()
        });
        self.of_layout.push(sides);
    }

    fn on_side(&self, is_key: bool) -> impl Iterator<Item = usize> {
        (0..self.is_key.len()).filter(move |lane| self.is_key[*lane] == is_key)
    }

    /// For each set lane, which row each of its values belongs to, so that an update can be stored as a difference.
    fn rows<'a>(&self, changes: impl Iterator<Item = &'a Change>, layout_ids: &[i64]) -> Vec<Vec<u32>> {
        let mut row_numbers = HashMap::new();
        let mut rows = vec![Vec::new(); self.is_key.len()];
        for (change, layout) in changes.zip(layout_ids).filter(|(change, _)| change.op == Op::Update) {
            let next = row_numbers.len() as u32;
            let row = *row_numbers.entry((change.table, &change.key)).or_insert(next);
            self.of_layout[*layout as usize][1].iter().for_each(|lane| rows[*lane].push(row));
        }
        rows
    }
}

fn split_op(op: Op) -> (u8, [Option<u64>; 2]) {
    match op {
        Op::Insert => (0, [None, None]),
        Op::Update => (1, [None, None]),
        Op::Delete => (2, [None, None]),
        Op::LobAppend => (3, [None, None]),
        Op::LobWrite { offset } => (4, [Some(offset), None]),
        Op::LobTrim { length } => (5, [Some(length), None]),
        Op::LobErase { offset, length } => (6, [Some(offset), Some(length)]),
    }
}

fn read_op(code: u8, input: &mut Reader) -> Result<Op> {
    Ok(match code {
        0 => Op::Insert,
        1 => Op::Update,
        2 => Op::Delete,
        3 => Op::LobAppend,
        4 => Op::LobWrite { offset: input.varint()? },
        5 => Op::LobTrim { length: input.varint()? },
        6 => Op::LobErase { offset: input.varint()?, length: input.varint()? },
        _ => return Err(damaged("unknown operation")),
    })
}

/// An XID's sequence number creeps up within its undo segment, so the segment is treated as the row.
fn same_segment(segments: &[i64]) -> Vec<Option<u32>> {
    let mut last = HashMap::new();
    segments.iter().zip(0..).map(|(segment, index)| last.insert(*segment, index)).collect()
}

pub(super) fn encode(entries: &[Entry]) -> Writer {
    let mut out = Writer::default();
    encode_headers(&mut out, entries);
    encode_changes(&mut out, || entries.iter().flat_map(Entry::changes));
    out
}

fn encode_headers(out: &mut Writer, entries: &[Entry]) {
    let kind = |entry: &Entry| match entry {
        Entry::Transaction(transaction) if transaction.continues => TRANSACTION_PART,
        Entry::Transaction(_) => TRANSACTION,
        Entry::Chunk(_) => CHUNK,
        Entry::ControlEvent(_) => CONTROL_EVENT,
    };
    integers::encode(out, &entries.iter().map(kind).collect::<Vec<_>>(), &[]);
    integers::encode(out, &entries.iter().map(|entry| entry.changes().len() as i64).collect::<Vec<_>>(), &[]);

    let commits =
        || entries.iter().filter_map(|entry| if let Entry::Transaction(it) = entry { Some(&it.commit) } else { None });
    let field = |pick: fn(&Commit) -> i64| commits().map(pick).collect::<Vec<_>>();
    let segments = field(|commit| commit.xid.segment.into());
    let same_segment = same_segment(&segments);
    integers::encode(out, &field(|commit| commit.position.0 as i64), &[]);
    integers::encode(out, &field(|commit| commit.time.ticks), &[]);
    integers::encode(out, &segments, &[]);
    integers::encode(out, &field(|commit| commit.xid.slot.into()), &same_segment);
    integers::encode(out, &field(|commit| commit.xid.sequence.into()), &same_segment);

    entries.iter().filter(|it| !matches!(it, Entry::Transaction(_))).for_each(|entry| out.sized(&entry.header()));
    out.end_block();
}

fn encode_changes<'a, I: Iterator<Item = &'a Change>>(out: &mut Writer, changes: impl Fn() -> I) {
    let (mut known, mut layouts, mut lanes) = (HashMap::new(), Writer::default(), Lanes::default());
    let (mut layout_ids, mut collected) = (Vec::new(), LaneCollector::default());
    let mut layout = Layout::default();
    for change in changes() {
        (layout.table, layout.op) = (change.table, split_op(change.op).0);
        for (columns, cells) in [(&mut layout.key, &change.key), (&mut layout.set, &change.set)] {
            columns.clear();
            columns.extend(cells.iter().map(|cell| cell.column));
        }
        let id = known.get(&layout).copied().unwrap_or_else(|| {
            write_layout(&mut layouts, &layout);
            lanes.add(&layout);
            known.insert(layout.clone(), known.len());
            known.len() - 1
        });
        layout_ids.push(id as i64);
        for (lane, cell) in lanes.of_layout[id].iter().flatten().zip(change.key.iter().chain(&change.set)) {
            collected.push(*lane, &cell.value, &lanes.is_key);
        }
    }
    out.count(known.len());
    out.raw(layouts.bytes());
    integers::encode(out, &layout_ids, &[]);
    let write_lane = |out: &mut Writer, lane: usize, rows: &[u32]| match collected.reference_distance(lane) {
        Some(distance) => column::encode_reference(out, distance),
        None => column::encode(out, collected.values(lane), rows),
    };
    lanes.on_side(true).for_each(|lane| write_lane(out, lane, &[]));
    changes().flat_map(|change| split_op(change.op).1).flatten().for_each(|argument| out.varint(argument));
    let rows = lanes.rows(changes(), &layout_ids);
    lanes.on_side(false).for_each(|lane| write_lane(out, lane, &rows[lane]));
}

fn write_layout(out: &mut Writer, layout: &Layout) {
    out.varint(layout.table.0.into());
    out.byte(layout.op);
    for columns in [&layout.key, &layout.set] {
        out.count(columns.len());
        // Differences are stored, so that a run of neighbouring columns compresses well.
        let previous = [0].into_iter().chain(columns.iter().copied());
        columns.iter().zip(previous).for_each(|(column, previous)| out.varint(column.wrapping_sub(previous).into()));
    }
}

fn read_layout(input: &mut Reader, budget: &mut Budget) -> Result<Layout> {
    let mut layout = Layout { table: TableId(input.small()?), op: input.byte()?, ..Layout::default() };
    for columns in [&mut layout.key, &mut layout.set] {
        for _ in 0..budget.spend::<Cell>(input.varint()?)? {
            columns.push(columns.last().unwrap_or(&0).wrapping_add(input.small()?));
        }
    }
    Ok(layout)
}

/// The memory that decoding may still take. It is charged in advance, because a few bytes can claim millions of NULLs.
struct Budget(u64);

impl Budget {
    fn whole() -> Self {
        Self(BATCH_WEIGHT_MAX as u64)
    }

    fn spend<T>(&mut self, count: u64) -> Result<usize> {
        let left = count.checked_mul(size_of::<T>() as u64).and_then(|bytes| self.0.checked_sub(bytes));
        self.0 = left.ok_or_else(|| damaged("it would be too large when decoded"))?;
        Ok(count as usize)
    }
}

pub(super) fn decode(body: &[u8], summary: Summary) -> Result<Vec<Entry>> {
    let (input, budget) = (&mut Reader::new(body), &mut Budget::whole());
    let (mut entries, change_counts) = decode_headers(input, budget.spend::<Entry>(summary.entries)?)?;
    if change_counts.iter().try_fold(0_u64, |sum, count| sum.checked_add(*count as u64)) != Some(summary.changes) {
        return Err(damaged("its summary doesn't match its changes"));
    }
    let mut changes = decode_changes(input, budget.spend::<Change>(summary.changes)?, budget)?.into_iter();
    for (entry, count) in entries.iter_mut().zip(change_counts) {
        let own = changes.by_ref().take(count as usize).collect();
        match entry {
            Entry::Transaction(transaction) => transaction.changes = own,
            Entry::Chunk(chunk) => chunk.changes = own,
            Entry::ControlEvent(_) if count == 0 => {}
            Entry::ControlEvent(_) => return Err(damaged("a control event has changes")),
        }
    }
    if !input.is_empty() {
        return Err(damaged("it goes on past its last column"));
    }
    Ok(entries)
}

fn decode_headers(input: &mut Reader, count: usize) -> Result<(Vec<Entry>, Vec<i64>)> {
    let kinds = integers::decode(input, count, &[])?;
    let change_counts = integers::decode(input, count, &[])?;
    let commit_count = kinds.iter().filter(|kind| matches!(**kind, TRANSACTION | TRANSACTION_PART)).count();
    let mut field = |same_row: &[Option<u32>]| integers::decode(input, commit_count, same_row);
    let (scns, times, segments) = (field(&[])?, field(&[])?, field(&[])?);
    let same_segment = same_segment(&segments);
    let (slots, sequences) = (field(&same_segment)?, field(&same_segment)?);
    let mut commits = (0..commit_count).map(|at| Commit {
        xid: Xid { segment: segments[at] as u16, slot: slots[at] as u16, sequence: sequences[at] as u32 },
        position: LogPosition(scns[at] as u64),
        time: Timestamp { ticks: times[at], nanos: 0 },
    });
    let mut budget = Budget(HEADER_BYTES_MAX as u64);
    let mut header = || input.sized().and_then(|bytes| budget.spend::<u8>(bytes.len() as u64).map(|_| bytes));
    let entry = |kind: &i64| match *kind {
        TRANSACTION | TRANSACTION_PART => Ok(Entry::Transaction(Transaction {
            commit: commits.next().unwrap_or_default(),
            continues: *kind == TRANSACTION_PART,
            changes: Vec::new(),
            doubts: Vec::new(),
        })),
        CHUNK => packing::unpack::<Box<Chunk>>(header()?).map(Entry::Chunk),
        CONTROL_EVENT => packing::unpack(header()?).map(Entry::ControlEvent),
        _ => Err(damaged("unknown kind of entry")),
    };
    Ok((kinds.iter().map(entry).collect::<Result<_>>()?, change_counts))
}

fn decode_changes(input: &mut Reader, count: usize, budget: &mut Budget) -> Result<Vec<Change>> {
    let layout_count: usize = input.small()?;
    if layout_count > count {
        return Err(damaged("more layouts than changes"));
    }
    let layout_budget = &mut Budget::whole();
    let layouts = (0..layout_count).map(|_| read_layout(input, layout_budget)).collect::<Result<Vec<_>>>()?;
    let mut lanes = Lanes::default();
    layouts.iter().for_each(|layout| lanes.add(layout));

    let layout_ids = integers::decode(input, count, &[])?;
    let mut lengths = vec![0; lanes.is_key.len()];
    for id in &layout_ids {
        let [key, set] = lanes.of_layout.get(*id as usize).ok_or_else(|| damaged("unknown layout"))?;
        budget.spend::<Cell>((key.len() + set.len()) as u64)?;
        key.iter().chain(set).for_each(|lane| lengths[*lane] += 1);
    }

    let mut reader = LaneReader::new(lengths.len());
    for lane in lanes.on_side(true) {
        reader.fill(lane, column::decode(input, lengths[lane], &[])?)?;
    }
    let mut changes = Vec::with_capacity(count);
    for id in layout_ids.iter().map(|id| *id as usize) {
        let layout = &layouts[id];
        let key = read_cells(&mut reader, &layout.key, &lanes.of_layout[id][0])?;
        changes.push(Change { table: layout.table, op: read_op(layout.op, input)?, key, set: Vec::new() });
    }
    let rows = lanes.rows(changes.iter(), &layout_ids);
    for lane in lanes.on_side(false) {
        reader.fill(lane, column::decode(input, lengths[lane], &rows[lane])?)?;
    }
    for (change, id) in changes.iter_mut().zip(layout_ids.iter().map(|id| *id as usize)) {
        let [key_lanes, set_lanes] = &lanes.of_layout[id];
        key_lanes.iter().zip(&change.key).for_each(|(lane, cell)| reader.remember(*lane, &cell.value));
        change.set = read_cells(&mut reader, &layouts[id].set, set_lanes)?;
    }
    Ok(changes)
}

fn read_cells(reader: &mut LaneReader, columns: &[u16], lanes: &[usize]) -> Result<Vec<Cell>> {
    let mut cells = Vec::with_capacity(columns.len());
    for (column, lane) in columns.iter().zip(lanes) {
        cells.push(Cell::new(*column, reader.next(*lane)?));
    }
    Ok(cells)
}
