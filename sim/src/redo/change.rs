//! An insert, update or delete, and its SQL_REDO.

use super::record::{Record, code};

/// A table's index and a row's id. In a table without a key, only the model knows the id.
pub type Place = (usize, u64);

/// `V` holds the values of a row.
#[derive(Clone)]
pub struct Change<V> {
    pub table: usize,
    pub before: Option<(u64, V)>,
    pub after: Option<(u64, V)>,
    pub rowid: u64,
}

impl<V> Change<V> {
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.before.iter().chain(&self.after).map(|(id, _)| (self.table, *id))
    }

    pub fn rowid_text(&self) -> String {
        format!("AAASnc{:012}", self.rowid)
    }

    /// `set` and `conditions` pair column names with literals. The names and the literals are SQL text already.
    pub fn record(&self, object_id: u64, table: &str, set: &[[String; 2]], conditions: &[[String; 2]]) -> Record {
        let equals = |[name, value]: &[String; 2]| format!("{name} = {value}");
        let test = |pair: &[String; 2]| if pair[1] == "NULL" { format!("{} IS NULL", pair[0]) } else { equals(pair) };
        let conditions = Vec::from_iter(conditions.iter().map(test)).join(" and ");
        let list = |side: usize| Vec::from_iter(set.iter().map(|pair| pair[side].as_str())).join(",");
        let (code, sql) = match (&self.before, &self.after) {
            (None, _) => (code::INSERT, format!("insert into {table}({}) values ({})", list(0), list(1))),
            (_, None) => (code::DELETE, format!("delete from {table} where {conditions}")),
            _ => {
                let set = Vec::from_iter(set.iter().map(equals)).join(", ");
                (code::UPDATE, format!("update {table} set {set} where {conditions}"))
            }
        };
        Record { rowid: self.rowid_text(), ..Record::new(code, object_id, sql) }
    }
}
