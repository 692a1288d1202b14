//! The ways in which a table's rows change while redo doesn't say how.

use redoferry_sim::{Record, code};

/// `OPERATION_CODE` of a row that LogMiner can't read.
const UNSUPPORTED: u16 = 255;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Surprise {
    UnsupportedRow,
    EmptyRow,
    UnknownOperation,
    UnmatchedUndo,
    DirectPathRollback,
    MissingStart,
    /// DDL with this text, in which `{}` stands for the table.
    Ddl(&'static str),
    /// A count of the log's rows includes one that no fetch returns. Capture can't know before the log is closed.
    LostRow,
    /// The table gets another object id, with no DDL row. Capture can't know before it reads the catalog.
    Redefinition,
}

impl Surprise {
    pub const ALL: [Self; 14] = [
        Self::UnsupportedRow,
        Self::EmptyRow,
        Self::UnknownOperation,
        Self::UnmatchedUndo,
        Self::DirectPathRollback,
        Self::MissingStart,
        Self::Ddl("alter table {} drop partition p1"),
        Self::Ddl("alter table {} truncate partition p1"),
        Self::Ddl("alter table {} exchange partition p1 with table app.other"),
        Self::Ddl("flashback table {} to scn 1"),
        Self::Ddl("fold table {} twice"),
        Self::LostRow,
        Self::Redefinition,
        Self::Redefinition,
    ];
    /// The text of the row that [`Self::LostRow`] loses.
    pub const LOST_SQL: &str = "a row that no fetch returns";

    /// Whether the redo itself shows, at the commit, that something is missing.
    pub fn is_announced(self) -> bool {
        !matches!(self, Self::LostRow | Self::Redefinition)
    }

    /// The records of the transaction, which has changed the table of this name and object id.
    pub(crate) fn records(self, table: &str, object_id: u64) -> Vec<Record> {
        let row =
            |code, sql: &str| Record { rowid: "AAASncAAMAAAACDAAA".to_owned(), ..Record::new(code, object_id, sql) };
        let middle = match self {
            Self::UnsupportedRow => vec![row(UNSUPPORTED, "Unsupported")],
            Self::EmptyRow => vec![row(code::UPDATE, "")],
            Self::UnknownOperation => vec![row(199, "")],
            Self::UnmatchedUndo => vec![Record { is_undo: true, ..row(code::DELETE, "") }],
            Self::DirectPathRollback => {
                let insert = row(code::INSERT, &format!(r#"insert into "APP"."{table}"("ID") values ('999');"#));
                let rollback = Record { operation: "DPI ROLLBACK SAVEPOINT", ..Record::new(UNSUPPORTED, 0, "") };
                vec![Record { operation: "DIRECT INSERT", ..insert }, rollback]
            }
            Self::MissingStart => return vec![Record::new(code::COMMIT, 0, "")],
            Self::Ddl(text) => vec![Record::new(code::DDL, object_id, text.replace("{}", &format!("app.{table}")))],
            Self::LostRow => vec![row(code::UPDATE, Self::LOST_SQL)],
            Self::Redefinition => return Vec::new(),
        };
        [vec![Record::new(code::START, 0, "")], middle, vec![Record::new(code::COMMIT, 0, "")]].concat()
    }
}
