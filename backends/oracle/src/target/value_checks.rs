//! Refuses the values that Oracle would silently alter: round, replace with a default, or turn into `?`.

use foldhash::HashSet;
use redoferry_common::{Column, ColumnType, DataType, Error, ErrorKind, Result, Value};

use crate::{Session, catalog};

/// Keeps one bind within 4000 bytes.
const CHARACTERS_AT_ONCE: usize = 500;
const NULL_REFUSED: u32 = 1400;

pub(super) fn is_unicode(character_set: &str) -> bool {
    matches!(character_set, "AL32UTF8" | "UTF8")
}

/// Refuses characters that the target's character set lacks.
pub(super) struct CharsetCheck {
    pub character_set: String,
    known: HashSet<char>,
}

impl CharsetCheck {
    pub(super) fn read(session: &mut dyn Session) -> Result<Self> {
        Ok(Self { character_set: catalog::character_set(session)?, known: HashSet::default() })
    }

    /// Sends each new character there and back once.
    pub(super) fn check(&mut self, session: &mut dyn Session, column: &Column, value: &Value) -> Result<()> {
        let Value::Text(text) = value else { return Ok(()) };
        if is_unicode(&self.character_set) || column.column_type.kind.is_national() {
            return Ok(());
        }
        let new: HashSet<_> = text.chars().filter(|it| !it.is_ascii() && !self.known.contains(it)).collect();
        let mut new = Vec::from_iter(new);
        new.sort_unstable();
        for asked in new.chunks(CHARACTERS_AT_ONCE) {
            let answer = session.one_row("SELECT :1 FROM DUAL", &[String::from_iter(asked).as_str().into()])?;
            let mut answered = answer.text(0).chars();
            if let Some(lost) = asked.iter().find(|sent| answered.next() != Some(**sent)) {
                let (name, code, set) = (&column.name, u32::from(*lost), &self.character_set);
                return Err(Error::failed(format!(
                    "{name} holds {lost} (U+{code:04X}), which the target's {set} lacks"
                ))
                .fix("make the column an NVARCHAR2 or NCLOB at the target; the stream goes on by itself"));
            }
            self.known.extend(asked);
        }
        Ok(())
    }
}

/// Oracle refuses a value that is too large for its column, but silently rounds one with too many decimals.
pub(super) fn check_rounding(column: &Column, at_source: ColumnType, value: &Value) -> Result<()> {
    let column_type = column.column_type;
    // Only PostgreSQL has these: an empty value that is not NULL, and a NaN or infinity as a number or a time.
    let is_foreign = match value {
        Value::Text(_) if !column_type.kind.is_text() => true,
        _ if column_type.kind.is_large() => false,
        _ if at_source.is_filled_later() => false,
        // All of its text is sized in characters.
        _ => value.content().is_some_and(<[u8]>::is_empty) && (at_source.in_characters || at_source.kind.is_binary()),
    };
    if is_foreign {
        return Err(Error::new(ErrorKind::BadValue, format!("a {column_type} can't hold {} = '{value}'", column.name))
            .fix("change the value at the source; for empty values, make the column a CLOB or BLOB at the target"));
    }
    let keeps = |nanos: u32, digits: u32| nanos.is_multiple_of(10_u32.pow(9_u32.saturating_sub(digits)));
    let fits = match (value, column_type.kind) {
        (Value::Number { .. } | Value::WideNumber(_), DataType::Number) => {
            column_type.scale.is_none_or(|scale| decimal_places(value) <= i64::from(scale))
        }
        // A FLOAT is declared in bits and kept in decimal digits.
        (Value::Number { .. } | Value::WideNumber(_), DataType::DecimalFloat) if column_type != at_source => {
            significant_digits(value) <= (u64::from(column_type.size.unwrap_or(126)) * 30_103).div_ceil(100_000)
        }
        (Value::Float(bits), DataType::BinaryFloat) => Value::float((f64::from_bits(*bits) as f32).into()) == *value,
        (Value::Timestamp(moment), DataType::Date) => moment.nanos == 0,
        (Value::Timestamp(moment), _) => keeps(moment.nanos, column_type.size.unwrap_or(6)),
        (Value::Zoned(zoned), _) => keeps(zoned.local.nanos, column_type.size.unwrap_or(6)),
        (Value::Span { nanos, .. }, _) => keeps(nanos.unsigned_abs(), column_type.scale.unwrap_or(6).unsigned_abs()),
        _ => true,
    };
    if fits {
        return Ok(());
    }
    Err(Error::failed(format!("{} is a {column_type} at the target, which would round {value}", column.name))
        .fix("give the column the type that it has at the source; the stream goes on by itself"))
}

/// Negative for a whole number that ends in zeros, as a NUMBER's scale is.
fn decimal_places(number: &Value) -> i64 {
    let text = number.to_string();
    match text.split_once('.') {
        Some((_, fraction)) => fraction.len() as i64,
        None if text == "0" => i64::MIN,
        None => text.trim_end_matches('0').len() as i64 - text.len() as i64,
    }
}

fn significant_digits(number: &Value) -> u64 {
    number.to_string().replace(['-', '.'], "").trim_matches('0').len() as u64
}

pub(super) fn null_replaced(column: &Column) -> Error {
    Error::failed(format!("{} is DEFAULT ON NULL at the target, which would replace the source's NULL", column.name))
        .with_ora(NULL_REFUSED)
        .with_kind(ErrorKind::BadValue)
        .fix("let the column be NULL at the target, with no default on NULL; the stream goes on by itself")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_value_is_refused_unless_it_is_a_lob_that_oracle_fills_later() {
        let column = Column { id: 0, name: "C".into(), column_type: ColumnType::parse("RAW(8)"), nullable: true };
        let (blob, empty) = (ColumnType::parse("BLOB"), DataType::Blob.empty_value());
        assert!(check_rounding(&column, blob, &empty).is_ok());
        assert!(check_rounding(&column, ColumnType { in_characters: true, ..blob }, &empty).is_err());
        assert!(check_rounding(&column, column.column_type, &empty).is_err());
    }
}
