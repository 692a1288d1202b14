//! From a transaction's records to changes: each with its row's identity, and each statement's LOB rows merged.

use foldhash::HashMap;
use memchr::memmem;
use redoferry_common::LOB_PIECE_BYTES;
use redoferry_common::{Cell, DataType, Error, LogPosition, Op, Result, TableId, Value};
use redoferry_oracle::Session;

use super::reselect;
use super::view::View;
use crate::journal::{Action, Link, Record};
use crate::row::RowId;
use crate::sql::RowOp;

#[derive(Clone)]
pub(super) enum StepKind {
    Change(Op),
    Reselect { columns: Vec<u16>, is_required: bool },
}

/// A change before any policy has been applied to it.
#[derive(Clone)]
pub(super) struct Step {
    pub table: TableId,
    pub rowid: Option<RowId>,
    /// The pieces of an inserted LOB count as part of the insert.
    pub statement_op: RowOp,
    pub kind: StepKind,
    pub before: Vec<Cell>,
    pub set: Vec<Cell>,
}

pub(super) fn overlaid(before: &[Cell], set: &[Cell]) -> Vec<Cell> {
    let mut cells = before.to_vec();
    set.iter().cloned().for_each(|cell| put(&mut cells, cell));
    cells
}

fn put(cells: &mut Vec<Cell>, cell: Cell) {
    match cells.iter_mut().find(|known| known.column == cell.column) {
        Some(known) => *known = cell,
        None => cells.push(cell),
    }
}

pub(super) struct Folder {
    /// The newest step, to which the statement's next rows may add.
    held: Option<Step>,
    /// The row as the statement left it, once that was needed.
    identity: Option<Vec<Cell>>,
    /// The lengths of the LOBs whose whole value the statement has given.
    lengths: Vec<(u16, u64)>,
    /// Each row changed so far. Kept only for the rare transaction with a WHERE that lacks its key.
    by_rowid: Option<HashMap<(TableId, RowId), Vec<Cell>>>,
    whole_runs: foldhash::HashSet<u32>,
}

impl Folder {
    pub(super) fn new(needs_rowids: bool, whole_runs: Vec<u32>) -> Self {
        let by_rowid = needs_rowids.then(HashMap::default);
        Self { held: None, identity: None, lengths: Vec::new(), by_rowid, whole_runs: whole_runs.into_iter().collect() }
    }

    pub(super) fn finish(&mut self, out: &mut Vec<Step>) {
        out.extend(self.held.take());
    }

    pub(super) fn add<'a>(
        &mut self,
        mut record: Record,
        views: impl Iterator<Item = &'a View> + Clone,
        session: Option<&mut dyn Session>,
        out: &mut Vec<Step>,
    ) -> Result<()> {
        if let Action::Unreadable { cause } = record.action {
            return Err(Error::failed(cause));
        }
        if matches!(record.action, Action::Uncarried(_) | Action::End) {
            if record.link == Link::StartsStatement {
                self.finish(out);
            }
            return Ok(());
        }
        let compared = || views.clone().flat_map(|view| &view.compared);
        let identity = |before: &[Cell], set: &[Cell]| {
            let value = |id: u16| Cell::find(set, id).or(Cell::find(before, id)).cloned().unwrap_or(Value::Null);
            compared().map(|id| Cell::new(*id, value(*id))).collect::<Vec<_>>()
        };
        match (record.link, &self.held) {
            (Link::StartsPart | Link::Continues, Some(head)) => {
                if self.identity.is_none() {
                    self.identity = Some(identity(&head.before, &head.set));
                    self.lengths = known_lengths(head);
                }
                record.before = self.identity.clone().unwrap_or_default();
            }
            _ => {
                self.finish(out);
                self.identity = None;
                self.lengths.clear();
                let lacks_key = |before: &[Cell]| compared().any(|id| Cell::find(before, *id).is_none());
                if record.action != Action::Row(RowOp::Insert) && lacks_key(&record.before) {
                    record.before = overlaid(&self.identify(&record, views.clone(), session)?, &record.before);
                }
                if let (Some(by_rowid), Some(rowid)) = (&mut self.by_rowid, record.rowid) {
                    by_rowid.insert((record.table, rowid), identity(&record.before, &record.set));
                }
            }
        }
        self.merge(record, out);
        Ok(())
    }

    /// Finds the row of a change whose WHERE doesn't: from earlier in the transaction, or else from the table.
    fn identify<'a>(
        &self,
        record: &Record,
        views: impl Iterator<Item = &'a View>,
        session: Option<&mut dyn Session>,
    ) -> Result<Vec<Cell>> {
        let known = record.rowid.and_then(|rowid| self.by_rowid.as_ref()?.get(&(record.table, rowid)));
        match (known, record.rowid, session) {
            (Some(cells), ..) => Ok(cells.clone()),
            (None, Some(rowid), Some(session)) => reselect::identify(session, views, rowid, LogPosition(record.scn)),
            _ => Err(Error::failed(
                "its redo doesn't say which row it changed, because the key's old values were not logged",
            )),
        }
    }

    fn merge(&mut self, record: Record, out: &mut Vec<Step>) {
        let Record { table, rowid, statement_op, action, before, mut set, .. } = record;
        let statement_op = statement_op.unwrap_or(RowOp::Update);
        let column = set.first().map_or(0, |cell| cell.column);
        let known_length = self.lengths.iter().find(|(id, _)| *id == column).map(|(_, length)| *length);
        // LogMiner is known to leave the quotes of a 32K string as they are. Should a release double them, the table
        // has the right value.
        let may_be_escaped = matches!(action, Action::Document { kind: DataType::Varchar | DataType::NVarchar })
            && set
                .first()
                .and_then(|cell| cell.value.content())
                .is_some_and(|text| memmem::find(text, b"''").is_some());
        let kind = match action {
            Action::Row(RowOp::Insert) => StepKind::Change(Op::Insert),
            Action::Row(RowOp::Delete) => StepKind::Change(Op::Delete),
            Action::Row(RowOp::Update) => StepKind::Change(Op::Update),
            Action::Write { offset: 0, run, .. } if self.whole_runs.contains(&run) => StepKind::Change(Op::Update),
            Action::Write { offset, .. } if known_length == Some(offset) => StepKind::Change(Op::LobAppend),
            Action::Write { offset, .. } => StepKind::Change(Op::LobWrite { offset }),
            Action::Trim { length } if known_length == Some(length) => return,
            Action::Trim { length } => StepKind::Change(Op::LobTrim { length }),
            Action::Erase { offset, length } => StepKind::Change(Op::LobErase { offset, length }),
            Action::Document { kind } => match set.first().and_then(|cell| document(kind, cell.value.content()?)) {
                Some(value) => {
                    set = vec![Cell::new(column, value)];
                    StepKind::Change(Op::Update)
                }
                None => StepKind::Reselect { columns: vec![column], is_required: true },
            },
            Action::Reselect { columns, is_required } => StepKind::Reselect { columns, is_required },
            Action::Unreadable { .. } | Action::Uncarried(_) | Action::End => return,
        };
        let step = Step { table, rowid, statement_op, kind, before, set };
        if self.identity.is_some() {
            self.lengths.retain(|(id, _)| step.set.iter().all(|cell| cell.column != *id));
            self.lengths.extend(match step.kind {
                StepKind::Change(Op::LobAppend) => {
                    vec![(column, known_length.unwrap_or(0) + step.set[0].value.lob_length())]
                }
                _ => known_lengths(&step),
            });
        }
        let kind = StepKind::Reselect { columns: vec![column], is_required: false };
        let check = may_be_escaped.then(|| Step { kind, before: step.before.clone(), set: Vec::new(), ..step });
        if !self.held.as_mut().is_some_and(|held| absorb(held, &step)) {
            out.extend(self.held.replace(step));
        }
        out.extend(check.and_then(|check| self.held.replace(check)));
    }
}

/// `None` if the bytes are not the document's text, as with binary XML.
fn document(kind: DataType, content: &[u8]) -> Option<Value> {
    match content {
        [] => Some(Value::Null),
        _ if kind.is_binary() => Some(Value::Bytes(content.into())),
        _ if kind == DataType::Xml && !content.trim_ascii_start().starts_with(b"<") => None,
        _ => str::from_utf8(content).ok().map(Value::text),
    }
}

fn known_lengths(step: &Step) -> Vec<(u16, u64)> {
    let gives_whole_values = matches!(step.kind, StepKind::Change(Op::Insert | Op::Update));
    let contents = step.set.iter().filter(|cell| gives_whole_values && cell.value.content().is_some());
    contents.map(|cell| (cell.column, cell.value.lob_length())).collect()
}

/// Merges a statement's next step into the one before, while that stays small.
fn absorb(held: &mut Step, step: &Step) -> bool {
    let is_row = matches!(held.kind, StepKind::Change(Op::Insert | Op::Update));
    if Cell::weight(&held.set) >= LOB_PIECE_BYTES {
        return false;
    }
    match step.kind {
        StepKind::Change(Op::Update) if is_row => {
            step.set.iter().cloned().for_each(|cell| put(&mut held.set, cell));
            true
        }
        StepKind::Change(Op::LobAppend) if is_row || matches!(held.kind, StepKind::Change(Op::LobAppend)) => {
            let own = held.set.iter_mut().find(|cell| cell.column == step.set[0].column);
            own.is_some_and(|cell| cell.value.append(&step.set[0].value))
        }
        _ => false,
    }
}
