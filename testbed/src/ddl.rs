//! The tables that DDL makes, changes and drops, and how LogMiner shows their rows.
//!
//! Each has a key `ID`, a CLOB `C1`, and the columns `C2` and up that were added. A row has its text in one column,
//! whose digit the text begins with, and NULL in the others. So a value in the wrong column shows.

use fastrand::Rng;

use crate::redo::{Committed, Database, Redo, code};
use crate::rows::{FIXED_TABLES, RowChange, TABLES};

const FIRST_OBJECT_ID: u64 = 1000;
const COLUMNS_MAX: usize = 9;
/// The CLOB is stored out of line, and is written in pieces of this many characters.
const LOB_PIECE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Heap,
    /// Its rows bear the id of a partition, which the DDL doesn't show.
    Partitioned,
    /// Its rows bear the id of its top index.
    IndexOrganized,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ddl {
    Create(Storage),
    Drop,
    Truncate,
    AddColumn,
    /// Of the last column.
    RenameColumn,
    /// Later rows go to the new partition.
    AddPartition,
    /// To this place in [`TABLES`].
    Rename(usize),
}

pub struct Object {
    /// Its name's place in [`TABLES`].
    pub table: usize,
    /// Its own first. New rows bear the last.
    pub ids: Vec<u64>,
    pub storage: Storage,
    /// After `ID`.
    pub columns: Vec<String>,
    /// The online catalog can name the columns of this version alone.
    pub(crate) version: u32,
    pub(crate) is_dropped: bool,
    /// No flashback query reaches back to this.
    pub(crate) changed_scn: u64,
    /// The thread of its last DDL, while that is not on disk.
    pub(crate) unwritten_on: Option<usize>,
}

impl Object {
    /// The records of one statement. The last has the real ROWID.
    pub(crate) fn redo(&self, change: &RowChange) -> Vec<Redo> {
        let (by_name, as_stored) = (self.statements(change, false), self.statements(change, true));
        let record = |((code, sql), (_, stored_sql))| {
            let (object_id, rowid) = (self.ids[self.ids.len() - 1], "A".repeat(18));
            Redo { code, sql, stored: Some((self.version, stored_sql)), object_id, rowid, ..Redo::default() }
        };
        let mut records: Vec<_> = by_name.into_iter().zip(as_stored).map(record).collect();
        records.last_mut().unwrap().rowid = change.rowid_text();
        records
    }

    fn statements(&self, change: &RowChange, as_stored: bool) -> Vec<(u16, String)> {
        let name = |place: usize| match place {
            _ if as_stored => format!("\"COL {}\"", place + 1),
            0 => "ID".to_owned(),
            _ => self.columns[place - 1].clone(),
        };
        let literal = |text: &str, stored: Vec<u8>| match as_stored {
            true => format!("HEXTORAW('{}')", stored.iter().map(|byte| format!("{byte:02x}")).collect::<String>()),
            false => format!("'{text}'"),
        };
        let (id, _) = change.after.as_ref().or(change.before.as_ref()).unwrap();
        let (table, id) = (TABLES[self.table], literal(&id.to_string(), stored_number(*id as u8)));
        let finding = format!("where {} = {id}", name(0));
        let Some((_, text)) = &change.after else {
            return vec![(code::DELETE, format!("delete from {table} {finding}"))];
        };
        let filled = usize::from(text.as_bytes()[0] - b'0');
        let value = |place| match place {
            _ if place != filled => "NULL".to_owned(),
            1 => "EMPTY_CLOB()".to_owned(),
            _ => literal(text, text.as_bytes().to_vec()),
        };
        let list = |item: &dyn Fn(usize) -> String| Vec::from_iter((1..=self.columns.len()).map(item)).join(", ");
        let mut statements = vec![match change.before {
            Some(_) => {
                let set = list(&|place| format!("{} = {}", name(place), value(place)));
                (code::UPDATE, format!("update {table} set {set} {finding}"))
            }
            None => {
                let (names, values) = (list(&name), list(&value));
                (code::INSERT, format!("insert into {table}({}, {names}) values ({id}, {values})", name(0)))
            }
        }];
        let clob = |text: &str| literal(text, text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        let characters: Vec<_> = text.chars().collect();
        if filled == 1 {
            let select = format!("select {} into loc_c from {table} {finding} for update;", name(1));
            statements.push((code::LOB_LOCATOR, format!("DECLARE loc_c CLOB; BEGIN {select}")));
            for (piece, offset) in characters.chunks(LOB_PIECE).zip((1..).step_by(LOB_PIECE)) {
                let (amount, piece) = (piece.len(), clob(&String::from_iter(piece)));
                let write = format!("buf_c := {piece}; dbms_lob.write(loc_c, {amount}, {offset}, buf_c);");
                statements.push((code::LOB_WRITE, write));
            }
            statements.push((code::INTERNAL, String::new()));
        }
        statements
    }
}

/// Oracle's base-100 form.
fn stored_number(number: u8) -> Vec<u8> {
    match (number / 100, number % 100) {
        (0, 0) => vec![0x80],
        (0, low) => vec![0xc1, low + 1],
        (high, 0) => vec![0xc2, high + 1],
        (high, low) => vec![0xc2, high + 1, low + 1],
    }
}

impl Database {
    /// The table that has this name now.
    pub fn object(&self, table: usize) -> Option<&Object> {
        self.objects.iter().find(|object| object.table == table && !object.is_dropped)
    }

    /// Picks a statement that can run now, and the table that it is about.
    pub fn some_ddl(&mut self) -> (usize, Ddl) {
        let mut rng = Rng::with_seed(self.rng.u64(..));
        let [table, other] = [(); 2].map(|()| rng.usize(FIXED_TABLES..TABLES.len()));
        let Some(object) = self.object(table) else {
            return (table, Ddl::Create(if rng.u8(..6) == 0 { Storage::Partitioned } else { Storage::Heap }));
        };
        let ddl = match rng.u8(..8) {
            // Nothing tells which rows a dropped table's partitions had.
            0..3 if object.storage == Storage::Heap => Ddl::Drop,
            0..2 if object.storage == Storage::Partitioned => Ddl::AddPartition,
            3 | 4 if object.columns.len() < COLUMNS_MAX => Ddl::AddColumn,
            5 if object.columns[object.columns.len() - 1].len() < 10 => Ddl::RenameColumn,
            6 if self.object(other).is_none() => Ddl::Rename(other),
            _ => Ddl::Truncate,
        };
        (table, ddl)
    }

    /// Commits DDL at a new SCN, which what follows may share. Its redo stays in the buffer for now.
    pub fn run_ddl(&mut self, thread: usize, table: usize, ddl: Ddl) {
        self.end_transactions_on(table);
        let new_id = self.objects.iter().flat_map(|object| &object.ids).max().map_or(FIRST_OBJECT_ID, |id| id + 1);
        if let Ddl::Create(storage) = ddl {
            let ids = Vec::from_iter(new_id..=new_id + u64::from(storage != Storage::Heap));
            let (columns, (version, is_dropped, changed_scn, unwritten_on)) = (vec!["C1".to_owned()], <_>::default());
            self.objects.push(Object { table, ids, storage, columns, version, is_dropped, changed_scn, unwritten_on });
        }
        self.scn += 1;
        let object = self.objects.iter_mut().find(|object| object.table == table && !object.is_dropped).unwrap();
        (object.changed_scn, object.unwritten_on) = (self.scn, Some(thread));
        let (sql, own_id) = (object.follow(ddl, new_id), object.ids[0]);
        let changes = match ddl {
            Ddl::Drop | Ddl::Truncate => self.rows.move_all(table, None),
            Ddl::Rename(to) => self.rows.move_all(table, Some(to)),
            _ => Vec::new(),
        };
        let xid = self.buffer_ddl(thread, own_id, sql);
        self.history.push(Committed { scn: self.scn, xid, changes, ddl: Some((table, ddl)) });
    }
}

impl Object {
    /// Changes the definition, and returns the statement.
    fn follow(&mut self, ddl: Ddl, new_id: u64) -> String {
        let name = format!("app.{}", TABLES[self.table].to_lowercase());
        self.version += u32::from(matches!(ddl, Ddl::AddColumn | Ddl::RenameColumn | Ddl::Rename(_)));
        match ddl {
            Ddl::Create(storage) => {
                let clause = match storage {
                    Storage::Heap => "",
                    Storage::Partitioned => " partition by hash (id) partitions 1",
                    Storage::IndexOrganized => " organization index",
                };
                format!("create table {name} (id number primary key, c1 clob){clause}")
            }
            Ddl::Drop => {
                self.is_dropped = true;
                format!("drop table {name} purge")
            }
            Ddl::Truncate => format!("truncate table {name}"),
            Ddl::AddColumn => {
                self.columns.push(format!("C{}", self.columns.len() + 1));
                format!("alter table {name} add c{} varchar2(4000)", self.columns.len())
            }
            Ddl::RenameColumn => {
                let column = self.columns.last_mut().unwrap();
                let old = std::mem::replace(column, format!("{column}R"));
                format!("alter table {name} rename column {old} to {column}")
            }
            Ddl::AddPartition => {
                self.ids.push(new_id);
                format!("alter table {name} add partition")
            }
            Ddl::Rename(to) => {
                self.table = to;
                format!("alter table {name} rename to {}", TABLES[to])
            }
        }
    }
}
