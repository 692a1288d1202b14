//! A table with typed columns, and the literals in which LogMiner shows its values.

use super::change::Change;
use super::record::Record;

pub(super) const OWNER: &str = "APP";

/// A row's values in the text forms that a SQLite target keeps.
pub type TextRow = Vec<Option<String>>;

/// An empty text is NULL, as in Oracle.
pub fn text_row(values: &[&dyn ToString]) -> TextRow {
    values.iter().map(|value| Some(value.to_string()).filter(|text| !text.is_empty())).collect()
}

/// The text form of a DATE, or of a TIMESTAMP if there is a fraction of a second.
pub fn date_text(unix_millis: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_millis).unwrap_or_default().to_string().replace('Z', "")
}

#[derive(PartialEq)]
pub(super) enum Purpose {
    Change,
    /// An undo finds its row by ROWID alone.
    Undo,
}

pub struct Table {
    pub name: String,
    /// Each column's name and Oracle type.
    pub columns: Vec<[String; 2]>,
    /// How many of the first columns make up the key.
    pub key_length: usize,
}

impl Table {
    /// Reads a definition such as `STOCK (ID NUMBER(10) KEY, PRICE NUMBER(10,2))`.
    pub(super) fn parse(definition: &str) -> Self {
        let (name, list) = definition.split_once(" (").unwrap_or_default();
        let columns = list.strip_suffix(')').unwrap_or(list).split(", ");
        let key_length = columns.clone().filter(|column| column.ends_with(" KEY")).count();
        let columns = columns.map(|column| [0, 1].map(|word| column.split(' ').nth(word).unwrap_or("").to_owned()));
        Self { name: name.to_owned(), columns: columns.collect(), key_length }
    }

    /// The change as under primary-key supplemental logging. A table's object id is its index plus one.
    pub(super) fn record(&self, change: &Change<TextRow>, purpose: Purpose) -> Record {
        let [old, new] = [&change.before, &change.after].map(|row| row.as_ref().map_or(&[][..], |(_, values)| values));
        // The first `leading` columns of the row, and every column that the change touches.
        let pairs = |row: &[Option<String>], leading: usize| {
            let shown = row
                .iter()
                .zip(&self.columns)
                .enumerate()
                .filter(|(at, _)| *at < leading || old.get(*at) != new.get(*at));
            Vec::from_iter(shown.map(|(_, (value, [name, kind]))| [format!("\"{name}\""), literal(kind, value)]))
        };
        let (name, is_undo) = (format!("\"{OWNER}\".\"{}\"", self.name), purpose == Purpose::Undo);
        let by_rowid = || vec![["ROWID".to_owned(), format!("'{}'", change.rowid_text())]];
        let conditions = if is_undo { by_rowid() } else { pairs(old, self.key_length) };
        Record { is_undo, ..change.record(change.table as u64 + 1, &name, &pairs(new, 0), &conditions) }
    }
}

fn literal(oracle_type: &str, value: &Option<String>) -> String {
    let Some(text) = value else { return "NULL".to_owned() };
    match oracle_type.split('(').next() {
        Some("DATE") => format!("TO_DATE('{}', 'YYYY-MM-DD HH24:MI:SS')", text.replace('T', " ")),
        Some("TIMESTAMP") => {
            let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
            format!("TO_TIMESTAMP('{}.{fraction:0<9}')", seconds.replace('T', " "))
        }
        Some("RAW") => format!("HEXTORAW('{text}')"),
        // Oracle writes a half as .5
        Some("NUMBER") => format!("'{text}'").replace("'0.", "'.").replace("'-0.", "'-."),
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}
