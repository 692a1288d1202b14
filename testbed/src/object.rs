//! The tables that DDL makes, changes and drops, and how LogMiner shows their rows.
//!
//! Each has a key `ID`, a CLOB `C1`, and the columns `C2` and up that were added. A row has its text in one column,
//! whose digit the text begins with, and NULL in the others. So a value in the wrong column shows.

use redoferry_sim::{NO_ROWID, Record, code};

use crate::tables::{RowChange, TABLES};

/// The CLOB is stored out of line, and is written in pieces of this many characters.
const LOB_PIECE: usize = 500;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Storage {
    #[default]
    Heap,
    /// Its rows bear the id of a partition, which the DDL doesn't show.
    Partitioned,
    /// Its rows bear the id of its top index.
    IndexOrganized,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ddl {
    Create(Storage),
    /// CREATE TABLE AS SELECT, whose rows write no redo.
    CreateFilled,
    Drop,
    Truncate,
    AddColumn,
    /// Renames the last column.
    RenameColumn,
    /// Later rows go to the new partition.
    AddPartition,
    /// Gives the table the name at this index in [`TABLES`].
    Rename(usize),
}

#[derive(Default)]
pub struct Object {
    /// The index of the table's name in [`TABLES`].
    pub table: usize,
    /// Object ids, with the table's own first. New rows bear the last.
    pub ids: Vec<u64>,
    pub storage: Storage,
    /// The columns after `ID`.
    pub columns: Vec<String>,
    /// The online catalog can name the columns of this version alone.
    pub(crate) version: u32,
    pub(crate) is_dropped: bool,
    /// No flashback query reaches back to this SCN.
    pub(crate) changed_scn: u64,
    /// The thread of the last DDL, while that DDL is not on disk.
    pub(crate) unwritten_on: Option<usize>,
}

/// How LogMiner shows columns and values.
#[derive(Clone, Copy)]
enum Form {
    Named,
    /// By position and as stored bytes, since the catalog has another version of the table.
    Stored,
}

impl Object {
    /// The records of one statement. Only the last has the real ROWID.
    pub(crate) fn records(&self, change: &RowChange) -> Vec<Record> {
        let both = self.records_in(Form::Named, change).into_iter().zip(self.records_in(Form::Stored, change));
        let mut records =
            Vec::from_iter(both.map(|(it, stored)| Record { stored: Some((self.version, stored.sql)), ..it }));
        records[0].rowid = NO_ROWID.to_owned();
        records.last_mut().unwrap().rowid = change.rowid_text();
        records
    }

    fn records_in(&self, form: Form, change: &RowChange) -> Vec<Record> {
        let name = |at: usize| match form {
            Form::Stored => format!("\"COL {}\"", at + 1),
            Form::Named => at.checked_sub(1).map_or("ID", |at| &self.columns[at]).to_owned(),
        };
        let literal = |text: &str, stored: Vec<u8>| match form {
            Form::Stored => format!("HEXTORAW('{}')", hex::encode(stored)),
            Form::Named => format!("'{text}'"),
        };
        let (table, object_id) = (TABLES[self.table], self.ids[self.ids.len() - 1]);
        let (id, text) = change.after.as_ref().or(change.before.as_ref()).unwrap();
        let (id, filled) = (literal(&id.to_string(), stored_number(*id as u8)), usize::from(text.as_bytes()[0] - b'0'));
        let value = |at| match at {
            0 => id.clone(),
            _ if at != filled => "NULL".to_owned(),
            1 => "EMPTY_CLOB()".to_owned(),
            _ => literal(text, text.as_bytes().to_vec()),
        };
        let row = Vec::from_iter((0..=self.columns.len()).map(|at| [name(at), value(at)]));
        let mut records = vec![change.record(object_id, table, &row[change.before.iter().len()..], &row[..1])];
        if filled == 1 && change.after.is_some() {
            let select = format!("select {} into loc_c from {table} where {} = {id} for update;", name(1), name(0));
            records.push(Record::new(code::LOB_LOCATOR, object_id, format!("DECLARE loc_c CLOB; BEGIN {select}")));
            for (piece, offset) in Vec::from_iter(text.chars()).chunks(LOB_PIECE).zip((1..).step_by(LOB_PIECE)) {
                let (amount, piece) = (piece.len(), String::from_iter(piece));
                let piece = literal(&piece, piece.encode_utf16().flat_map(u16::to_be_bytes).collect());
                let write = format!("buf_c := {piece}; dbms_lob.write(loc_c, {amount}, {offset}, buf_c);");
                records.push(Record::new(code::LOB_WRITE, object_id, write));
            }
            records.push(Record::new(code::INTERNAL, object_id, ""));
        }
        records
    }

    /// Changes the definition, and returns the statement.
    pub(crate) fn alter(&mut self, ddl: Ddl, new_id: u64) -> String {
        let name = format!("app.{}", TABLES[self.table].to_lowercase());
        self.version += u32::from(matches!(ddl, Ddl::AddColumn | Ddl::RenameColumn | Ddl::Rename(_)));
        match ddl {
            Ddl::Create(storage) => {
                self.ids.extend(new_id..=new_id + u64::from(storage != Storage::Heap));
                self.columns.push("C1".to_owned());
                let clause = match storage {
                    Storage::Heap => "",
                    Storage::Partitioned => " partition by hash (id) partitions 1",
                    Storage::IndexOrganized => " organization index",
                };
                format!("create table {name} (id number primary key, c1 clob){clause}")
            }
            Ddl::CreateFilled => {
                self.alter(Ddl::Create(Storage::Heap), new_id);
                format!("create table {name} as select * from app.other")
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

/// Oracle's base-100 form.
fn stored_number(number: u8) -> Vec<u8> {
    match (number / 100, number % 100) {
        (0, 0) => vec![0x80],
        (0, low) => vec![0xc1, low + 1],
        (high, 0) => vec![0xc2, high + 1],
        (high, low) => vec![0xc2, high + 1, low + 1],
    }
}
