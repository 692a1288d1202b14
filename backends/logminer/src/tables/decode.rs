//! From the literals of a statement to typed cells.

use std::borrow::Cow;

use foldhash::HashMap;
use redoferry_common::config::TableRule;
use redoferry_common::{Cell, ColumnType, DataType, Value};

use super::{CharacterSet, Encodings, Layout, stored};
use crate::sql::{Literal, Parsed, Terms};

/// LogMiner may show a LONG above this length in part only.
const WHOLE_LONG_BYTES_MAX: usize = 1000;

pub struct DecodedColumn {
    pub id: u16,
    pub name: String,
    pub column_type: ColumnType,
    /// Whether some stream carries it. Other columns' values are dropped here, before anything is stored.
    pub is_carried: bool,
    /// Whether it is stored, and not one of Oracle's own.
    pub is_users: bool,
    /// Whether some stream needs its old value.
    is_compared: bool,
}

/// Knows which of a table's values the policies need, and what type each has.
pub struct Decoder {
    columns: Vec<DecodedColumn>,
    /// Index into `columns`, and whether the name is of the `COL n` form that comes with stored bytes.
    by_name: HashMap<String, (usize, bool)>,
    encodings: Encodings,
    trusted_from_scn: u64,
    /// The columns whose old values every update and delete must give.
    pub compared: Vec<u16>,
    pub has_rowids: bool,
    pub has_large_columns: bool,
}

#[derive(Default)]
pub struct Decoded {
    pub cells: Vec<Cell>,
    /// Columns that changed to a value that the text doesn't give.
    pub missing: Vec<u16>,
    /// Columns whose value is probably right, and worth reading again where that is possible.
    pub doubtful: Vec<u16>,
    /// Columns that no stream carries, in a table with large ones. Of a value only this is kept: whether it is empty.
    pub uncarried: Vec<Cell>,
}

impl Decoder {
    pub fn new<'a>(
        layout: &Layout,
        rules: impl Iterator<Item = &'a TableRule>,
        encodings: Encodings,
        trusted_from_scn: u64,
    ) -> Self {
        let (mut carried, mut compared) = (Vec::new(), Vec::new());
        // A rule that doesn't fit the table stops its stream when the schema is announced.
        for view in rules.filter_map(|rule| layout.view(rule).ok()) {
            carried.extend(view.schema.columns.iter().map(|column| column.id));
            compared.extend(view.compared);
        }
        carried.sort_unstable();
        compared.sort_unstable();
        compared.dedup();
        let mut by_name = HashMap::default();
        for (index, (_, column)) in layout.columns.iter().enumerate() {
            let place = column.stored_at.filter(|place| layout.unsure_from_place.is_none_or(|unsure| *place < unsure));
            if let Some(place) = place {
                by_name.entry(format!("COL {place}")).or_insert((index, true));
            }
            by_name.insert(column.name.clone(), (index, false));
        }
        let columns = layout.columns.iter().map(|(id, column)| DecodedColumn {
            id: *id,
            name: column.name.clone(),
            column_type: column.column_type,
            is_carried: carried.binary_search(id).is_ok(),
            is_users: !column.is_system && column.stored_at.is_some(),
            is_compared: compared.binary_search(id).is_ok(),
        });
        let columns: Vec<_> = columns.collect();
        let has_large_columns = columns.iter().any(|column| !column.column_type.is_comparable());
        let has_rowids = !layout.is_index_organized;
        Self { columns, by_name, encodings, trusted_from_scn, compared, has_rowids, has_large_columns }
    }

    /// The column, and whether its values come as stored bytes. `None` for one of Oracle's own.
    pub fn column(&self, name: &str, scn: u64) -> Parsed<Option<(&DecodedColumn, bool)>> {
        match self.by_name.get(name) {
            Some((_, true)) if scn <= self.trusted_from_scn => {
                Err("its redo is older than a DDL that came before capture first saw the table".to_owned())
            }
            Some((index, is_stored)) => Ok(Some((&self.columns[*index], *is_stored))),
            None if name == "ORA_ARCHIVE_STATE" || name.starts_with("SYS_") && name.ends_with('$') => Ok(None),
            None => Err(format!("its redo names a column \"{name:.40}\" that the table's history doesn't have")),
        }
    }

    pub fn kind_of(&self, id: u16) -> Option<ColumnType> {
        self.columns.iter().find(|column| column.id == id).map(|column| column.column_type)
    }

    pub fn carried(&self) -> impl Iterator<Item = &DecodedColumn> {
        self.columns.iter().filter(|column| column.is_carried)
    }

    pub fn carries_every_lob(&self) -> bool {
        self.columns.iter().all(|column| column.is_carried || !column.column_type.kind.is_lob())
    }

    pub fn carries(&self, id: u16) -> bool {
        self.carried().any(|column| column.id == id)
    }

    /// The user's LOBs, XML documents and 32K strings, carried or not.
    pub fn large_columns(&self) -> impl Iterator<Item = &DecodedColumn> {
        self.columns.iter().filter(|column| column.is_users && !column.column_type.is_comparable())
    }

    pub fn is_extended_text(&self, name: &str) -> bool {
        self.by_name.get(name).is_some_and(|(index, _)| self.columns[*index].column_type.is_extended())
    }

    /// The values of a SET list or an insert.
    pub fn new_values(&self, terms: Terms, scn: u64) -> Parsed<Decoded> {
        let mut decoded = Decoded { cells: Vec::with_capacity(terms.len()), ..Decoded::default() };
        for (name, literal) in terms {
            let Some((column, is_stored)) = self.column(&name, scn)? else { continue };
            if !column.is_carried {
                if column.is_users && self.has_large_columns {
                    let blank = if literal == Literal::EmptyLob { Value::text("") } else { Value::Null };
                    decoded.uncarried.push(Cell::new(column.id, blank));
                }
                continue;
            }
            let (id, column_type) = (column.id, column.column_type);
            let Some(value) = self.value(column, literal, is_stored)? else {
                decoded.missing.push(id);
                continue;
            };
            let is_doubtful = match (column_type.kind, value.content()) {
                (DataType::Long | DataType::LongRaw, Some(content)) => content.len() > WHOLE_LONG_BYTES_MAX,
                (_, Some(content)) => column_type.is_extended() && content.contains(&b'\''),
                _ => false,
            };
            decoded.doubtful.extend(is_doubtful.then_some(id));
            decoded.cells.push(Cell::new(id, value));
        }
        Ok(decoded)
    }

    /// The values of a WHERE clause that some stream needs.
    pub fn old_values(&self, terms: Terms, scn: u64) -> Parsed<Vec<Cell>> {
        let mut cells = Vec::with_capacity(self.compared.len().min(terms.len()));
        for (name, literal) in terms {
            if let Some((column, is_stored)) = self.column(&name, scn)?.filter(|(column, _)| column.is_compared) {
                cells.extend(self.value(column, literal, is_stored)?.map(|value| Cell::new(column.id, value)));
            }
        }
        Ok(cells)
    }

    /// `None` if the value is a proper one that the text doesn't give.
    fn value(&self, column: &DecodedColumn, literal: Literal, is_stored: bool) -> Parsed<Option<Value>> {
        let kind = column.column_type.kind;
        let is_time =
            matches!(kind, DataType::Date | DataType::Timestamp | DataType::TimestampLocal | DataType::TimestampZoned);
        let value = match literal {
            Literal::Null => Some(Value::Null),
            _ if kind == DataType::Unsupported => {
                return Err(format!("column {} has a type that can't be replicated", column.name));
            }
            Literal::Unsupported => return Ok(None),
            Literal::EmptyLob if kind.is_lob() => Some(kind.empty_value()),
            Literal::EmptyLob => (!column.column_type.is_comparable()).then_some(Value::Null),
            Literal::Text(text) if text.is_empty() => Some(Value::Null),
            Literal::Text(text) | Literal::Xml(text) if kind.is_text() => Some(Value::text(text)),
            Literal::Text(text) => Value::parse(kind, &text),
            Literal::Number(text) if !kind.is_text() && !kind.is_binary() => Value::parse(kind, text),
            Literal::Hex(text) => match bytes_of(&text) {
                Some(bytes) if kind == DataType::Blob && !is_stored => Some(Value::Bytes(bytes.into())),
                Some(_) if kind.is_lob() || kind == DataType::Xml => return Ok(None),
                Some(bytes) if bytes.is_empty() => Some(Value::Null),
                Some(bytes) if kind == DataType::TimestampZoned => {
                    return Ok(stored::decode(kind, &bytes, &self.encodings));
                }
                bytes => bytes.and_then(|bytes| stored::decode(kind, &bytes, &self.encodings)),
            },
            Literal::Date(text, mask) | Literal::Timestamp(text, mask) | Literal::Zoned(text, mask) if is_time => {
                in_our_order(text, mask.as_deref()).and_then(|text| Value::parse(kind, &text))
            }
            Literal::YearToMonth(text) if kind == DataType::YearToMonth => Value::parse(kind, &text),
            Literal::DayToSecond(text) if kind == DataType::DayToSecond => Value::parse(kind, &text),
            _ => None,
        };
        let hint = if is_time { "; times must be mined with a four-digit year, as YYYY-MM-DD HH24:MI:SS" } else { "" };
        value
            .map(Some)
            .ok_or_else(|| format!("the value of column {} is no exact {}{hint}", column.name, column.column_type))
    }

    /// The data of a LOB write, which must be `amount` characters or bytes long.
    pub fn lob_data(&self, kind: DataType, data: Literal, amount: u64) -> Option<Value> {
        match data {
            Literal::Hex(text) if kind.is_binary() => {
                bytes_of(&text).filter(|bytes| bytes.len() as u64 == amount).map(|bytes| Value::Bytes(bytes.into()))
            }
            Literal::Hex(text) => self.lob_text(kind, &bytes_of(&text)?, amount).map(Value::text),
            Literal::Text(text) if kind.is_text() && has_length(&text, amount) => Some(Value::text(text)),
            _ => None,
        }
    }

    /// Text that came as bytes. A CLOB is stored in UTF-16 unless the database's characters are of one byte, but
    /// LogMiner may have converted it. `None` unless exactly one reading is possible.
    fn lob_text<'a>(&self, kind: DataType, bytes: &'a [u8], amount: u64) -> Option<Cow<'a, str>> {
        let own =
            if kind.is_national() { &self.encodings.national_character_set } else { &self.encodings.character_set };
        let read = |set: &CharacterSet| set.decode(bytes).filter(|text| has_length(text, amount));
        let utf16 = Encodings::default().national_character_set;
        if !own.is_multibyte() || *own == utf16 {
            return read(own);
        }
        match (read(own), read(&utf16)) {
            (Some(text), None) => Some(text),
            // Only UTF-8 is known so well that bytes which we can't read in it are surely no text.
            (None, Some(text)) if own.is_utf8() || bytes.contains(&0) => Some(text),
            _ => None,
        }
    }
}

/// LogMiner counts code points, and the drivers count UTF-16 units.
fn has_length(text: &str, amount: u64) -> bool {
    text.chars().count() as u64 == amount || text.encode_utf16().count() as u64 == amount
}

/// Like HEXTORAW, which reads an odd digit as the low half of the first byte.
pub fn bytes_of(text: &str) -> Option<Vec<u8>> {
    if text.len() % 2 == 1 { hex::decode(format!("0{text}")) } else { hex::decode(text) }.ok()
}

/// Rewrites a time whose mask puts the day or the month first. A mask that loses the century gives `None`.
fn in_our_order<'a>(text: Cow<'a, str>, mask: Option<&str>) -> Option<Cow<'a, str>> {
    let Some(mask) = mask.filter(|mask| !mask.trim_start_matches('S').starts_with("YYYY-MM-DD HH24:MI:SS")) else {
        return Some(text);
    };
    let mask = mask.to_ascii_uppercase();
    let ((date_mask, time_mask), (date, time)) = (mask.split_once(' ')?, text.trim_start().split_once(' ')?);
    let separators = ['-', '/', '.'];
    let field = |name| {
        date_mask.split(separators).zip(date.split(separators)).find(|(it, _)| *it == name).map(|(_, digits)| digits)
    };
    time_mask
        .starts_with("HH24:MI:SS")
        .then_some(format!("{}-{}-{} {time}", field("YYYY")?, field("MM")?, field("DD")?).into())
}
