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

#[derive(Clone)]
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
    pub(super) fn record(&self, change: &Change<TextRow>) -> Record {
        self.record_where(change, self.changed_columns(change, &change.before, self.key_length))
    }

    /// An undo finds its row by ROWID alone.
    pub(super) fn undo_record(&self, undo: &Change<TextRow>) -> Record {
        let conditions = vec![["ROWID".to_owned(), format!("'{}'", undo.rowid_text())]];
        Record { is_undo: true, ..self.record_where(undo, conditions) }
    }

    fn record_where(&self, change: &Change<TextRow>, conditions: Vec<[String; 2]>) -> Record {
        let (name, set) = (format!("\"{OWNER}\".\"{}\"", self.name), self.changed_columns(change, &change.after, 0));
        change.record(change.table as u64 + 1, &name, &set, &conditions)
    }

    /// The names and literals in `row` of the first `leading` columns, and of every column that the change touches.
    fn changed_columns(
        &self,
        change: &Change<TextRow>,
        row: &Option<(u64, TextRow)>,
        leading: usize,
    ) -> Vec<[String; 2]> {
        let [old, new] = [&change.before, &change.after].map(|row| move |at: usize| row.as_ref().map(|it| &it.1[at]));
        let values = row.iter().flat_map(|(_, values)| values).zip(&self.columns).enumerate();
        let shown = values.filter(|(at, _)| *at < leading || old(*at) != new(*at));
        shown.map(|(_, (value, [name, kind]))| [format!("\"{name}\""), literal(kind, value.as_deref())]).collect()
    }
}

fn literal(oracle_type: &str, value: Option<&str>) -> String {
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
