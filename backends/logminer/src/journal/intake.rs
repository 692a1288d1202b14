//! Taking one redo row into the journal.

use redoferry_capture::source::{log_lost, restart_fix};
use redoferry_common::{Commit, LogPosition, Result, TableId, TableName, Xid};

use super::lobs::Context;
use super::undo::Undo;
use super::{Action, Journal, Link, OpenTransaction, Record, Serial};
use crate::row::{Joiner, RedoRow, RowId, STATUS_CORRUPT, code, operation};
use crate::sql::ddl::Ddl;
use crate::sql::{self, Parsed, RowOp, Statement};
use crate::tables::{CharacterSet, Decoder, Effect, Tables};
use redoferry_capture::source::Store;

/// One pass's way into the journal.
pub(crate) struct Intake<'a> {
    pub journal: &'a mut Journal,
    pub tables: &'a mut Tables,
    pub store: &'a mut Store,
    /// Whether a table that DDL creates under this name, at this SCN, is within the source's reach.
    pub may_adopt: &'a dyn Fn(&TableName, u64) -> bool,
    /// Whether transactions are released by commit SCN, or else as they come.
    pub sorts_commits: bool,
    pub text_encoding: CharacterSet,
    pub joiner: Joiner,
    pub seen: Seen,
}

/// What a pass has met, which may be a reason to cut it short or to read it again.
#[derive(Default)]
pub(crate) struct Seen {
    /// Roughly the memory of what was taken in.
    pub weight: usize,
    /// The lowest commit of DDL that changed a table's layout or its object ids.
    pub first_reshape_scn: Option<u64>,
    pub tables_with_ddl: Vec<TableName>,
    /// Tables whose rows moved to other partitions, with the SCN of that.
    pub repartitioned: Vec<(TableName, u64)>,
    /// A row that mining from an earlier point might make readable.
    pub has_unsupported: bool,
}

impl Intake<'_> {
    pub(crate) fn take(&mut self, row: RedoRow) -> Result<()> {
        let Some(row) = self.joiner.join(row)? else { return Ok(()) };
        if row.code == code::MISSING_SCN || row.status == STATUS_CORRUPT {
            let message = format!("the redo has a hole at SCN {}: {}", row.scn, row.info);
            return Err(log_lost(message).fix(restart_fix("restore and catalogue the missing log, or ")));
        }
        let known = self.journal.find(row.container, row.xid);
        match row.code {
            _ if row.operation == operation::DIRECT_SAVEPOINT => {
                known.into_iter().for_each(|serial| self.note_direct_savepoint(serial));
            }
            _ if row.operation == operation::DIRECT_ROLLBACK => {
                known.into_iter().for_each(|serial| self.doubt_direct_inserts(&row, serial));
            }
            code::START => match known {
                Some(serial) => drop(self.journal.edit(serial).start_scn.get_or_insert(row.scn)),
                None => drop(self.journal.open(row.container, row.xid, Some(row.scn))),
            },
            code::COMMIT if row.xid == Xid::default() && known.is_none() => {}
            code::COMMIT => self.commit(&row, known),
            code::ROLLBACK => known.into_iter().for_each(|serial| self.roll_back(&row, serial)),
            // GoldenGate's marker opens a transaction that never ends.
            code::REPLICATION_MARKER => {
                if let Some(serial) = known.filter(|serial| !self.journal.transactions[serial].has_records()) {
                    self.journal.forget(serial, self.store);
                }
            }
            code::DDL => self.note_ddl(&row, known),
            code::SELECT_FOR_UPDATE | code::PREPARE => {}
            _ if row.may_be_repeated && known.is_none() => {}
            _ => {
                if let Some(serial) = known.filter(|_| row.is_checkpoint()) {
                    self.journal.edit(serial).mark_as_applied();
                }
                if let Some(table) = self.tables.of_row(&row) {
                    self.change(&row, table, known)?;
                } else if let Some(serial) = known {
                    self.doubt_changes(&row, serial);
                }
            }
        }
        self.journal.check_open_count()
    }

    pub(super) fn serial_for(&mut self, row: &RedoRow, known: Option<Serial>) -> Serial {
        known.unwrap_or_else(|| self.journal.open(row.container, row.xid, None))
    }

    fn end(&mut self, row: &RedoRow, serial: Serial, is_rolled_back: bool) {
        let commit = Commit { xid: self.journal.edit(serial).xid, position: LogPosition(row.scn), time: row.time };
        self.journal.end(serial, commit, is_rolled_back, if self.sorts_commits { row.scn } else { 0 });
    }

    fn roll_back(&mut self, row: &RedoRow, serial: Serial) {
        self.journal.edit(serial).discard_records(self.store);
        self.end(row, serial, true);
    }

    fn commit(&mut self, row: &RedoRow, known: Option<Serial>) {
        let serial = self.serial_for(row, known);
        let transaction = self.journal.edit(serial);
        if let Some(table) = transaction.lobs.take_early_table() {
            transaction.push(unreadable(
                table,
                row.scn,
                None,
                None,
                "LOB data came with no row that it belongs to".to_owned(),
            ));
        }
        for statement in std::mem::take(&mut transaction.ddl) {
            let moves_rows = statement.ddl == Ddl::Repartition;
            self.seen.tables_with_ddl.push(statement.table.clone());
            self.seen.repartitioned.extend(moves_rows.then(|| (statement.table.clone(), row.scn)));
            let effects = self.tables.follow(statement, row.scn, &|name| (self.may_adopt)(name, row.scn));
            if moves_rows || effects.iter().any(Effect::changes_layout) {
                self.seen.first_reshape_scn = self.seen.first_reshape_scn.into_iter().chain([row.scn]).min();
            }
            transaction.effects.extend(effects);
        }
        self.end(row, serial, false);
    }

    fn change(&mut self, row: &RedoRow, table: TableId, known: Option<Serial>) -> Result<()> {
        // An undo row with a partial XID and no open transaction is from before capture began. If that transaction
        // commits, its missing START stops capture, or under `allow_missing_start` warns.
        if known.is_none() && (row.code == code::INTERNAL || row.xid.sequence == u32::MAX) {
            return Ok(());
        }
        // Older rows of a table that has just come in can surface after their ROLLBACK, if that had no address. Should
        // such a transaction commit instead, its missing START has the same effect.
        let since = self.tables.get(table);
        if known.is_none() && !since.is_backdated && row.scn < since.known_from_scn {
            return Ok(());
        }
        let serial = self.serial_for(row, known);
        let decoder = self.tables.decoder(table, row.scn);
        let context = Context {
            table,
            scn: row.scn,
            rowid: crate::row::real_rowid(row.rowid).filter(|_| decoder.has_rowids),
            decoder: &decoder,
        };
        let transaction = self.journal.edit(serial);
        let bytes_before = transaction.top_bytes;
        let op = match row.code {
            code::INSERT => Some(RowOp::Insert),
            code::UPDATE => Some(RowOp::Update),
            code::DELETE => Some(RowOp::Delete),
            _ => None,
        };
        let text = self.text_encoding.decode(&row.sql);
        if row.is_undo {
            return undo(transaction, context, row.code, op, text.as_deref().unwrap_or_default(), self.store);
        }
        if op == Some(RowOp::Insert) {
            transaction.marks.note_insert(row, table);
        }
        let outcome = match text {
            Some(text) => read(transaction, context, row, op, &text, self.store)?,
            None => Err(format!("its redo is not valid {} text", self.text_encoding.0)),
        };
        if let Err(cause) = outcome {
            self.seen.has_unsupported |= op.is_none();
            transaction.lobs.end_statement();
            // What a row of an unknown kind did, no undo row is known to take back.
            let undone_as = op.or(code::KNOWN.contains(&row.code).then_some(RowOp::Update));
            transaction.push(unreadable(table, row.scn, context.rowid, undone_as, cause));
        }
        let added_bytes = transaction.top_bytes.saturating_sub(bytes_before);
        transaction.spill_if_full(self.store)?;
        self.seen.weight += added_bytes;
        self.journal.account(added_bytes, self.store)
    }
}

pub(super) fn unreadable(
    table: TableId,
    scn: u64,
    rowid: Option<RowId>,
    statement_op: Option<RowOp>,
    cause: String,
) -> Record {
    let (link, action) = (Link::StartsStatement, Action::Unreadable { cause });
    Record { table, scn, rowid, statement_op, link, action, before: Vec::new(), set: Vec::new() }
}

/// The outer result is trouble with the outbox, and the inner one with the row.
fn read(
    transaction: &mut OpenTransaction,
    context: Context,
    row: &RedoRow,
    op: Option<RowOp>,
    text: &str,
    store: &mut Store,
) -> Result<Parsed<()>> {
    let is_bare_closing = op == Some(RowOp::Update) && text.is_empty() && transaction.awaits_bare_closing(context);
    Ok(match (row.code, op) {
        _ if row.code == code::INTERNAL || is_bare_closing => {
            if transaction.top.is_empty() && transaction.is_in_statement_on(context.table) {
                transaction.recall(store)?;
            }
            transaction.close_without_values(context, row.code == code::INTERNAL);
            Ok(())
        }
        (_, Some(op)) => read_row(transaction, context, op, text),
        (code::LOB_LOCATOR | code::XML_BEGIN | code::STRING_BEGIN, _) => {
            let is_stale =
                row.may_be_repeated && transaction.unfinished_statement_scn().is_none_or(|scn| row.scn < scn);
            if is_stale { Ok(()) } else { transaction.locate(context, row.code, text, row.may_be_repeated) }
        }
        (code::LOB_WRITE | code::LOB_TRIM | code::LOB_ERASE | code::LOB_ERASE_DOCUMENTED, _) => {
            transaction.add_lob_calls(context, text, store)?
        }
        (code::STRING_WRITE, _) => transaction.add_string_piece(context, text, store)?,
        (code::XML_WRITE, _) => transaction.add_xml_piece(context, text, store)?,
        (code::XML_END | code::STRING_END, _) => Ok(()),
        (code::UNSUPPORTED, _) => Err(format!(
            "LogMiner marks a change UNSUPPORTED ({}), as it does for BOOLEAN, JSON, VECTOR, BFILE and some identity \
             columns, and for names over 30 bytes",
            if row.info.is_empty() { "no reason given" } else { row.info }
        )),
        (other, _) => Err(format!("its redo has the unknown operation code {other}")),
    })
}

fn parse_row<'a>(text: &'a str, decoder: &Decoder) -> Parsed<Statement<'a>> {
    sql::parse(text)
        .or_else(|cause| sql::parse_with_bare_quotes(text, &|name| decoder.is_extended_text(name)).or(Err(cause)))
}

fn read_row(transaction: &mut OpenTransaction, mut context: Context, op: RowOp, text: &str) -> Parsed<()> {
    let decoder = context.decoder;
    let statement = parse_row(text, decoder)?;
    if statement.op != op {
        return Err(format!("its SQL_REDO is no {op:?}, as its operation code says"));
    }
    context.rowid = context
        .rowid
        .or(statement.rowid.and_then(|rowid| crate::row::real_rowid(&rowid)).filter(|_| decoder.has_rowids));
    let before = decoder.old_values(statement.conditions, context.scn)?;
    transaction.needs_rowids |= op != RowOp::Insert && before.len() < decoder.compared.len();
    transaction.add_row(context, op, before, decoder.new_values(statement.set, context.scn)?);
    Ok(())
}

fn undo(
    transaction: &mut OpenTransaction,
    context: Context,
    operation: u16,
    op: Option<RowOp>,
    text: &str,
    store: &mut Store,
) -> Result<()> {
    let Context { table, scn, rowid, decoder } = context;
    let cancels = match op {
        Some(RowOp::Insert) => RowOp::Delete,
        Some(RowOp::Delete) => RowOp::Insert,
        Some(RowOp::Update) => RowOp::Update,
        None if operation == code::INTERNAL => return Ok(()),
        None => {
            transaction.push(unreadable(
                table,
                scn,
                rowid,
                None,
                format!("an undo row has the operation code {operation}"),
            ));
            return Ok(());
        }
    };
    let statement = parse_row(text, decoder).ok();
    let in_text =
        statement.as_ref().and_then(|it| crate::row::real_rowid(it.rowid.as_deref()?)).filter(|_| decoder.has_rowids);
    let names = statement.iter().flat_map(|statement| &statement.set).filter(|_| cancels == RowOp::Update);
    let restored = names.filter_map(|(name, _)| Some(decoder.column(name, scn).ok()??.0.id)).collect();
    let (rowid, knows_ends) = (rowid.or(in_text), transaction.marks.shows_statement_ends);
    transaction.undo(&Undo { table, scn, rowid, cancels, restored, knows_ends, decoder }, store)
}
