//! A query for whole values of a table's columns. Each driver has its own way to fetch those exactly.

use redoferry_common::{Column, DataType};

use crate::values::{self, Sql};

pub struct Select {
    pub(crate) columns: Vec<Column>,
    /// The table and the SCN, from which a row can be read again by its ROWID.
    source: Sql,
    /// The FROM clause, to which the caller adds the later clauses.
    pub clauses: Sql,
    /// Lets Oracle stop after this many rows. More rows may still come.
    pub rows_wanted: Option<u64>,
}

impl Select {
    /// `table` is the quoted name.
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a Column>, table: &str, as_of_scn: Option<u64>) -> Self {
        let mut source = Sql::new(format!("FROM {table}"));
        if let Some(scn) = as_of_scn {
            source.push(" AS OF SCN ").bind(scn);
        }
        Self { columns: columns.into_iter().cloned().collect(), clauses: source.clone(), source, rows_wanted: None }
    }

    /// One expression for each column.
    pub(crate) fn plain_list(&self) -> Vec<String> {
        self.columns.iter().map(values::selected).collect()
    }

    pub(crate) fn sql(&self, list: &[String]) -> Sql {
        let Sql { text: clauses, binds } = self.clauses.clone();
        // A LONG can't be selected through an inline view.
        let has_long =
            self.columns.iter().any(|column| matches!(column.column_type.kind, DataType::Long | DataType::LongRaw));
        let Some(rows) = self.rows_wanted.filter(|_| !has_long) else {
            return Sql { text: format!("SELECT {} {clauses}", list.join(", ")), binds };
        };
        let aliased: Vec<_> = list.iter().zip(1..).map(|(it, number)| format!("{it} AS \"#{number}\"")).collect();
        let text = format!("SELECT * FROM (SELECT {} {clauses}) WHERE ROWNUM <= ", aliased.join(", "));
        let mut sql = Sql { text, binds };
        sql.bind(rows);
        sql
    }

    /// The FROM and WHERE clauses that read one result row again, by its ROWID.
    pub(crate) fn of_row(&self, rowid: &str) -> Sql {
        let mut sql = self.source.clone();
        sql.push(" WHERE ROWID = ").bind(rowid);
        sql
    }
}
