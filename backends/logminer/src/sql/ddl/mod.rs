//! What a DDL statement does to a table.
//!
//! The catalog knows only a table's newest schema. When several changes passed while capture was down, their text is
//! the only record of the schemas between.
//!
//! DDL is judged by a list of what is known. A statement that is not understood to its last token puts every table
//! that it could touch in doubt. `docs/internals/ddl.md` is the manual.

mod column;
mod default;
mod pattern;
mod phrases;
mod statement;
mod table;
#[cfg(test)]
mod tests;
mod tokens;

use std::fmt::{self, Display};

use redoferry_common::{ColumnType, TableName};
use serde::{Deserialize, Serialize};

use statement::Statement;
use tokens::Tokens;

/// The tables that a statement is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The owner is empty if neither the text nor its row gives one.
    Table(TableName),
    /// The same, unless it exists already.
    AbsentTable(TableName),
    Owner(String),
    Partitioned,
    All,
}

impl Scope {
    pub fn may_cover(&self, table: &TableName) -> bool {
        match self {
            Self::Table(own) | Self::AbsentTable(own) => {
                own.name == table.name && (own.owner.is_empty() || own.owner == table.owner)
            }
            Self::Owner(owner) => *owner == table.owner,
            Self::Partitioned | Self::All => true,
        }
    }
}

impl Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(table) | Self::AbsentTable(table) => table.fmt(out),
            Self::Owner(owner) => write!(out, "the tables of {owner}"),
            Self::Partitioned => out.write_str("partitioned tables"),
            Self::All => out.write_str("all tables"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ddl {
    /// An empty table, described as if each column and its key were added.
    Create {
        parts: Vec<Alteration>,
        is_index_organized: bool,
    },
    Drop,
    /// `cascades` is set only in stored state. Today the other tables get [`Ddl::MayEmpty`].
    Truncate {
        cascades: bool,
    },
    Rename {
        to: String,
    },
    /// May be empty: whatever it changed that matters shows in the catalog.
    Alter(Vec<Alteration>),
    /// Rows move to new partitions, under new object ids.
    Repartition,
    /// Rows change or appear with no redo for them, or we can't tell what happened.
    Opaque {
        what: String,
    },
    /// Like `Opaque`, but it can't have brought a table into being.
    Doubt {
        what: String,
    },
    /// This statement empties or drops tables that it doesn't name, and leaves the others as they are.
    MayEmpty {
        statement: String,
    },
}

impl Ddl {
    fn opaque(what: &str) -> Self {
        Self::Opaque { what: what.to_owned() }
    }

    fn unreadable(cause: &str) -> Self {
        Self::Opaque { what: format!("its DDL can't be read: {cause}") }
    }

    pub fn doubt(what: &str) -> Self {
        Self::Doubt { what: what.to_owned() }
    }

    fn may_empty(statement: &str) -> Self {
        Self::MayEmpty { statement: statement.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Alteration {
    Add(ColumnDefinition),
    Modify(ColumnDefinition),
    Drop {
        column: String,
    },
    /// Hidden from the user, but still stored.
    SetUnused {
        column: String,
    },
    DropUnused,
    Rename {
        column: String,
        to: String,
    },
    /// An empty list drops the primary key.
    PrimaryKey(Vec<String>),
    /// Oracle adds or drops stored columns of its own.
    HiddenColumns,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnDefinition {
    pub name: String,
    pub column_type: Option<ColumnType>,
    pub nullable: Option<bool>,
    pub is_virtual: bool,
    pub default: ColumnDefault,
}

/// What the rows that a table already has get in a new column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ColumnDefault {
    #[default]
    Null,
    Number(String),
    Text(String),
    Computed,
    EmptyLob,
    /// These two hold the text of the literal.
    Date(String),
    YearToMonth(String),
}

/// The tables that a statement affects, and how. `owner` stands for a schema that the text leaves out.
pub fn parse(text: &str, owner: &str) -> Vec<(Scope, Ddl)> {
    let statement = || Statement { input: Tokens::new(text), owner };
    statement().read().unwrap_or_else(|cause| {
        let ddl = Ddl::Doubt { what: format!("DDL that may touch it can't be read: {cause}") };
        statement().reach_of_unknown().into_iter().map(|scope| (scope, ddl.clone())).collect()
    })
}

/// Whether two names differ only in ways that depend on the database's character set and its rules for upper case.
pub fn are_alike(one: &str, other: &str) -> bool {
    !one.is_ascii() && tokens::narrowed(one).to_uppercase() == tokens::narrowed(other).to_uppercase()
}
