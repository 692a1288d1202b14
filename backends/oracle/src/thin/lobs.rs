//! Fetches LOBs and national text exactly through the thin driver.
//!
//! The driver panics when a column of locators repeats the previous row, and takes all national text for UTF-16. So a
//! query selects each such value's length, and the value itself only if it is short. A long value is read through a
//! locator that is fetched for that row alone.

use std::io::{ErrorKind, Read};
use std::sync::Arc;

use oracledb::{Cursor, ToDbValue};
use redoferry_common::{Column, DataType, Error, LOB_PIECE_BYTES, Result};

use super::driver::{Driver, to_driver};
use crate::codes::{invalid_text, ora_error_in};
use crate::lob::{Lob, LobPieces, units, wrong_length};
use crate::values::{self, Sql};
use crate::{Bind, Field, Flow, Row, Select};

/// The longest value that is fetched without a locator, in bytes or UTF-16 units.
const INLINE_LENGTH_MAX: u64 = 16 << 10;
/// The longest text that is converted to RAW. A RAW in SQL holds 2000 bytes, and a UTF-16 unit takes up to three.
const CONVERTED_LENGTH_MAX: u64 = 666;
/// Keeps a reply below 2 MB.
const INLINE_VALUES_PER_FETCH: usize = 40;
const READ_ATTEMPTS_MAX: usize = 12;
/// "Offset or offset+amount does not land on character boundary".
const ORA_HALF_CHARACTER: u32 = 22831;

/// The expressions for a column that can't be fetched as it is.
pub(super) struct LobExpressions {
    length: String,
    /// The value, or NULL if it is longer than `short_length_max`.
    short: String,
    short_length_max: u64,
    lob: String,
}

impl LobExpressions {
    pub(super) fn of(column: &Column, is_national_utf16: bool) -> Option<Self> {
        let (kind, value) = (column.column_type.kind, values::selected(column));
        let converted = |text: &str| format!("UTL_I18N.STRING_TO_RAW({text}, 'AL32UTF8')");
        let (measure, short, short_length_max, lob) = match kind {
            DataType::NChar | DataType::NVarchar if !is_national_utf16 => {
                ("LENGTH2", converted(&value), CONVERTED_LENGTH_MAX, format!("TO_NCLOB({value})"))
            }
            DataType::NClob if !is_national_utf16 => {
                ("LENGTH", converted(&format!("TO_NCHAR({value})")), CONVERTED_LENGTH_MAX, value.clone())
            }
            DataType::Clob | DataType::NClob | DataType::Blob | DataType::Xml => {
                ("LENGTH", value.clone(), INLINE_LENGTH_MAX, value.clone())
            }
            _ => return None,
        };
        let length = format!("{measure}({value})");
        let short = format!("CASE WHEN {length} <= {short_length_max} THEN {short} END");
        Some(Self { length, short, short_length_max, lob })
    }
}

pub(super) fn select(
    driver: &Arc<Driver>,
    select: &Select,
    expressions: &[Option<LobExpressions>],
    binds: &[&dyn ToDbValue],
    each: &mut dyn FnMut(Row) -> Result<Flow>,
) -> Result<()> {
    let mut list = select.plain_list();
    // The lengths and the ROWID follow the columns.
    for (index, expressions) in expressions.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?))) {
        list[index].clone_from(&expressions.short);
        list.push(expressions.length.clone());
    }
    let fetch_rows = INLINE_VALUES_PER_FETCH.div_ceil(list.len() - expressions.len()) as u32;
    list.push("ROWID".to_owned());
    let sql = select.sql(&list);
    // Only one row is prefetched, because the driver misreads repeated columns in prefetched rows.
    let mut cursor = driver.open(&sql.text, binds, |it| it.prefetch_rows(1).fetch_array_size(fetch_rows))?;
    driver.each_row(&mut cursor, &mut |mut row| {
        let extras = Row(row.0.split_off(expressions.len()));
        let rowid = extras.text(extras.0.len() - 1);
        let fields = row.0.iter_mut().zip(&select.columns).zip(expressions);
        for (index, ((field, column), expressions)) in
            fields.filter_map(|(it, of)| Some((it, of.as_ref()?))).enumerate()
        {
            let (kind, short) = (column.column_type.kind, std::mem::replace(field, Field::Null));
            if extras.text(index).is_empty() {
                continue;
            }
            let length = extras.number(index)?;
            let lob = if length <= expressions.short_length_max {
                inline(length, short)
            } else {
                let (driver, lob, row) = (driver.clone(), expressions.lob.clone(), select.of_row(rowid));
                let mut reader = LobReader { driver, kind, lob, row, length, units_read: 0, locator: None };
                Lob::new(length, move || reader.read())
            };
            *field = match kind {
                DataType::NChar | DataType::NVarchar => Field::Text(LobPieces::new(kind, lob).whole()?.to_string()),
                _ => Field::Lob(lob),
            };
        }
        each(row)
    })
}

fn inline(length: u64, field: Field) -> Lob {
    let mut content = match field {
        Field::Text(text) => text.into_bytes(),
        Field::Bytes(bytes) => bytes,
        Field::Null | Field::Lob(_) => Vec::new(),
    };
    Lob::new(length, move || Ok(std::mem::take(&mut content)))
}

/// Reads one long value.
///
/// Before release 23, the driver gives what it read twice if the reply's last packet holds none of the content. Such a
/// read is dropped, and asked for again in another size.
struct LobReader {
    driver: Arc<Driver>,
    kind: DataType,
    lob: String,
    row: Sql,
    length: u64,
    units_read: u64,
    locator: Option<Locator>,
}

struct Locator {
    lob: oracledb::Lob,
    /// The locator covers only a copy of the next piece.
    is_piece: bool,
    /// The cursor is kept open, because a temporary LOB may end with its query.
    _cursor: Cursor,
}

impl LobReader {
    fn read(&mut self) -> Result<Vec<u8>> {
        // The driver asks for a unit of text for every three bytes of the buffer.
        let unit_bytes = if self.kind.is_binary() { 1 } else { 3 };
        let mut amount = (self.length - self.units_read).min(LOB_PIECE_BYTES as u64 / unit_bytes);
        let mut failure = invalid_text();
        for _ in 0..READ_ATTEMPTS_MAX {
            let mut locator = self.locator.take().map_or_else(|| self.locate(amount), Ok)?;
            let mut content = vec![0; (amount * unit_bytes) as usize];
            self.driver.check_usable()?;
            let outcome = locator.lob.read(&mut content).map(|bytes| content.truncate(bytes));
            let units = units(self.kind, &content);
            // A read that fails leaves the locator where it was.
            let is_in_place = outcome.is_err() || units <= amount && !locator.is_piece;
            self.locator = is_in_place.then_some(locator);
            let is_doubled = match outcome {
                Ok(()) if units <= amount => {
                    self.units_read += units;
                    return Ok(content);
                }
                Ok(()) => true,
                Err(cause) if cause.kind() == ErrorKind::InvalidInput => true,
                Err(cause) if cause.kind() == ErrorKind::InvalidData => false,
                // The driver gives only the text of an error here.
                Err(cause) => match ora_error_in(&cause.to_string()) {
                    Some(error) if error.ora() == Some(ORA_HALF_CHARACTER) => false,
                    Some(error) => return Err(error),
                    None => return Err(self.driver.give_up(Error::transient(format!("cannot read a LOB: {cause}")))),
                },
            };
            // Text that isn't valid may just end in half of a surrogate pair.
            (failure, amount) = match is_doubled {
                true => (wrong_length(amount, 2 * amount), amount.div_ceil(2)),
                false => (invalid_text(), (amount - 1).max(1)),
            };
        }
        Err(failure)
    }

    /// Fetches a locator. A locator cannot seek back, so after a doubled read the server cuts out each further piece.
    fn locate(&self, amount: u64) -> Result<Locator> {
        let is_piece = self.units_read > 0;
        let (lob, mut binds, length) = match is_piece {
            true => {
                let place = vec![Bind::Integer(self.units_read + 1), Bind::Integer(amount)];
                (format!("SUBSTR({}, :piece_start, :piece_length)", self.lob), place, amount)
            }
            false => (self.lob.clone(), Vec::new(), self.length),
        };
        binds.extend_from_slice(&self.row.binds);
        let (sql, binds): (_, Vec<_>) =
            (format!("SELECT {lob} {}", self.row.text), binds.iter().map(to_driver).collect());
        let mut cursor = self.driver.open(&sql, &binds, |it| it.fetch_lobs().prefetch_rows(1).fetch_array_size(1))?;
        let found = self.driver.call(|_| {
            let lob = cursor.next().map(|row| row?.take::<Option<oracledb::Lob>>(0)).transpose()?.flatten();
            lob.map(|mut lob| Ok((lob.get_size()? as u64, lob))).transpose()
        })?;
        match found {
            Some((size, lob)) if size == length => Ok(Locator { lob, is_piece, _cursor: cursor }),
            other => Err(wrong_length(length, other.map_or(0, |(size, _)| size))),
        }
    }
}
