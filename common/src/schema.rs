//! What a table looks like: its name, columns, types and key.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::{Cell, DataType, Value};

/// Identifies a table within one origin's streams, through renames and changes of schema.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TableId(pub u32);

impl Display for TableId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// `rows` as typed values: a row passes if each of these columns holds one of its values.
pub type RowFilter = Vec<(u16, Vec<Value>)>;

pub fn admits(filter: &RowFilter, row: &[Cell]) -> bool {
    filter.iter().all(|(id, allowed)| Cell::find(row, *id).is_some_and(|value| allowed.contains(&value.plain())))
}

/// Whether `wide` admits every row that `narrow` does. Filters may be as a policy writes them, or typed.
pub fn is_within<C: PartialEq, V: PartialEq>(narrow: &[(C, Vec<V>)], wide: &[(C, Vec<V>)]) -> bool {
    wide.iter().all(|(column, allowed)| {
        narrow.iter().any(|(own, values)| own == column && values.iter().all(|value| allowed.contains(value)))
    })
}

/// Owner and name exactly as the catalog spells them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub owner: String,
    pub name: String,
}

impl TableName {
    pub fn new(owner: impl Into<String>, name: impl Into<String>) -> Self {
        Self { owner: owner.into(), name: name.into() }
    }

    /// The name as it is written in SQL.
    pub fn quoted(&self) -> String {
        format!("{}.{}", quoted(&self.owner), quoted(&self.name))
    }
}

impl Display for TableName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}", self.owner, self.name)
    }
}

/// Quotes an identifier, so that SQL reads it as a name whatever characters it holds.
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Each type's name as Oracle prints it, then its synonyms.
const TYPE_NAMES: [(DataType, &[&str]); 21] = [
    (DataType::Number, &["NUMBER", "INTEGER", "INT", "SMALLINT", "DECIMAL", "DEC", "NUMERIC"]),
    (DataType::DecimalFloat, &["FLOAT", "REAL", "DOUBLE PRECISION"]),
    (DataType::BinaryFloat, &["BINARY_FLOAT"]),
    (DataType::BinaryDouble, &["BINARY_DOUBLE"]),
    (DataType::Char, &["CHAR", "CHARACTER"]),
    (DataType::Varchar, &["VARCHAR2", "VARCHAR", "CHARACTER VARYING", "CHAR VARYING"]),
    (DataType::NChar, &["NCHAR"]),
    (DataType::NVarchar, &["NVARCHAR2", "NCHAR VARYING"]),
    (DataType::Raw, &["RAW"]),
    (DataType::Date, &["DATE"]),
    (DataType::Timestamp, &["TIMESTAMP"]),
    (DataType::TimestampZoned, &["TIMESTAMP WITH TIME ZONE"]),
    (DataType::TimestampLocal, &["TIMESTAMP WITH LOCAL TIME ZONE"]),
    (DataType::YearToMonth, &["INTERVAL YEAR TO MONTH"]),
    (DataType::DayToSecond, &["INTERVAL DAY TO SECOND"]),
    (DataType::Long, &["LONG"]),
    (DataType::LongRaw, &["LONG RAW"]),
    (DataType::Clob, &["CLOB"]),
    (DataType::NClob, &["NCLOB"]),
    (DataType::Blob, &["BLOB"]),
    (DataType::Xml, &["XMLTYPE", "SYS.XMLTYPE"]),
];

/// A column's declared type. It is held in parts, so that no text from a peer ever becomes DDL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnType {
    pub kind: DataType,
    /// Length or precision.
    pub size: Option<u32>,
    /// Digits behind the point: of a NUMBER, or of the seconds of an INTERVAL DAY TO SECOND. On text it marks a rowid.
    pub scale: Option<i32>,
    /// Whether `size` counts characters, not bytes. On a type that is not text it marks one of PostgreSQL's.
    pub in_characters: bool,
}

impl ColumnType {
    /// Rowids travel as text. Only the scale marks them, so a release that doesn't know them sees a VARCHAR2.
    pub const ROWID: Self = Self { kind: DataType::Varchar, size: Some(18), scale: Some(0), in_characters: false };
    pub const UROWID: Self = Self { size: Some(4000), ..Self::ROWID };

    /// Reads a declaration such as `NUMBER(10,2)`. A type that we don't know is `DataType::Unsupported`.
    pub fn parse(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let mut words = Vec::new();
        let mut parsed = Self { kind: DataType::Unsupported, size: None, scale: None, in_characters: false };
        for (index, piece) in declared.split(['(', ')']).enumerate() {
            if index % 2 == 0 {
                words.extend(piece.split_whitespace());
            } else if words.last() == Some(&"SECOND") {
                parsed.scale = piece.trim().parse().ok();
            } else {
                let (size, scale) = piece.split_once(',').unwrap_or((piece, ""));
                parsed.size = size.split_whitespace().next().and_then(|size| size.parse().ok());
                parsed.scale = scale.trim().parse().ok();
                parsed.in_characters = size.trim_end().ends_with("CHAR");
            }
        }
        let name = words.join(" ");
        match name.as_str() {
            "ROWID" => return Self::ROWID,
            "UROWID" => return Self::UROWID,
            _ => {}
        }
        if let Some((kind, _)) = TYPE_NAMES.iter().find(|(_, names)| names.contains(&name.as_str())) {
            parsed.kind = *kind;
        }
        if parsed.kind == DataType::Number && (name != "NUMBER" || parsed.size.is_some()) {
            parsed.scale.get_or_insert(0);
        }
        parsed
    }

    pub fn is_rowid(&self) -> bool {
        matches!(*self, Self::ROWID | Self::UROWID)
    }

    /// Whether an empty value may stand for one that follows, as Oracle logs a LOB empty before it is filled.
    pub fn is_filled_later(&self) -> bool {
        self.kind.is_large() && !self.in_characters
    }

    /// Whether values are filled with blanks to the column's size.
    pub fn is_padded(&self) -> bool {
        matches!(self.kind, DataType::Char | DataType::NChar)
    }

    /// Whether this is a 32K string or RAW, which Oracle stores and logs like a LOB.
    pub fn is_extended(&self) -> bool {
        match self.kind {
            DataType::Varchar => self.size > Some(4000),
            DataType::NVarchar | DataType::Raw => self.size > Some(2000),
            _ => false,
        }
    }

    /// Whether redo shows this column's old values and SQL can compare them.
    pub fn is_comparable(&self) -> bool {
        !self.kind.is_large() && !self.is_extended() && self.kind != DataType::Unsupported
    }
}

impl Display for ColumnType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = TYPE_NAMES.iter().find(|(kind, _)| *kind == self.kind).map_or("unsupported", |(_, names)| names[0]);
        let size = self.size.map(|size| format!("({size})")).unwrap_or_default();
        match (self.kind, self.size, self.scale) {
            _ if *self == Self::ROWID => out.write_str("ROWID"),
            _ if *self == Self::UROWID => out.write_str("UROWID"),
            (DataType::Number, None, Some(scale)) => write!(out, "NUMBER(*,{scale})"),
            (DataType::Number, Some(size), Some(scale)) if scale != 0 => write!(out, "NUMBER({size},{scale})"),
            (DataType::Char | DataType::Varchar, Some(size), _) if self.in_characters => {
                write!(out, "{name}({size} CHAR)")
            }
            (DataType::TimestampZoned, ..) => write!(out, "TIMESTAMP{size} WITH TIME ZONE"),
            (DataType::TimestampLocal, ..) => write!(out, "TIMESTAMP{size} WITH LOCAL TIME ZONE"),
            (DataType::YearToMonth, ..) => write!(out, "INTERVAL YEAR{size} TO MONTH"),
            (DataType::DayToSecond, _, scale) => write!(out, "INTERVAL DAY{size} TO SECOND({})", scale.unwrap_or(6)),
            _ => write!(out, "{name}{size}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// The id stays the same when the column is renamed, and is never used again after the column is dropped.
    pub id: u16,
    pub name: String,
    /// The files that `check --describe` writes call this field `of_type`.
    #[serde(rename = "of_type")]
    pub column_type: ColumnType,
    pub nullable: bool,
}

/// A table as one stream carries it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    /// The name at the source. A destination's own policy maps that name to a target table.
    pub name: TableName,
    /// The columns, in rising order of id.
    pub columns: Vec<Column>,
    /// Ids of the columns that find a row. Empty for a keyless table.
    pub key: Vec<u16>,
}

impl TableSchema {
    /// Oracle 23ai's own limit.
    pub const COLUMNS_MAX: usize = 4096;

    pub fn column(&self, id: u16) -> Option<&Column> {
        let at_own_index = self.columns.get(usize::from(id)).filter(|column| column.id == id);
        at_own_index
            .or_else(|| self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|at| &self.columns[at]))
    }

    pub fn column_named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns that tell rows apart: the key, or else all that can be compared.
    pub fn identifying_columns(&self) -> Vec<u16> {
        if !self.key.is_empty() {
            return self.key.clone();
        }
        self.columns.iter().filter(|column| column.column_type.is_comparable()).map(|column| column.id).collect()
    }

    /// Whether the table can be cut into key ranges. Oracle orders zoned times by UTC, which needs its zone rules.
    pub fn is_ranged(&self) -> bool {
        let is_ordered =
            |id: &u16| self.column(*id).is_some_and(|column| column.column_type.kind != DataType::TimestampZoned);
        !self.key.is_empty() && self.key.iter().all(is_ordered)
    }

    /// `ID = 7, SITE = north`, cut short, for messages.
    pub fn describe(&self, cells: &[Cell]) -> String {
        let describe = |cell: &Cell| {
            let name = self.column(cell.column).map_or("?", |column| &column.name);
            format!("{name} = {:.60}", cell.value.to_string())
        };
        cells.iter().take(8).map(describe).collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_read_and_written_as_oracle_does() {
        for (declared, written) in [
            ("number", "NUMBER"),
            ("NUMBER(9,0)", "NUMBER(9)"),
            ("NUMBER (5, -2)", "NUMBER(5,-2)"),
            ("INTEGER", "NUMBER(*,0)"),
            ("varchar(50 char)", "VARCHAR2(50 CHAR)"),
            ("VARCHAR2(50 BYTE)", "VARCHAR2(50)"),
            ("TIMESTAMP(9) WITH LOCAL TIME ZONE", "TIMESTAMP(9) WITH LOCAL TIME ZONE"),
            ("INTERVAL DAY TO SECOND(3)", "INTERVAL DAY TO SECOND(3)"),
            ("INTERVAL YEAR(4) TO MONTH", "INTERVAL YEAR(4) TO MONTH"),
            ("NUMBER); DROP TABLE T; --", "NUMBER"),
            ("rowid", "ROWID"),
            ("UROWID(100)", "UROWID"),
            ("BOOLEAN", "unsupported"),
        ] {
            assert_eq!(ColumnType::parse(declared).to_string(), written);
        }
    }
}
