//! Typed column values, exact to the last digit, and their text forms.

mod data_type;
mod interval;
mod number;
mod timestamp;

use std::borrow::Cow;
use std::fmt::{self, Display};

use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use data_type::DataType;
pub use timestamp::{Timestamp, Zoned};

const NANOS_PER_SECOND: u32 = 1_000_000_000;

/// Every [plain](Self::plain) value has one representation, so `==` and hashing mean "the same value".
///
/// An empty `Text` or `Bytes` is an empty LOB, which is not NULL. A column that redo did not mention has no value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub enum Value {
    Null,
    /// `digits` × 10^-`scale`, with no trailing zero behind the point.
    Number {
        digits: i64,
        scale: u8,
    },
    /// A number whose digits overflow `Number`, in plain decimal.
    WideNumber(Box<str>),
    /// The bits of a BINARY_DOUBLE, or of a widened BINARY_FLOAT.
    Float(u64),
    Text(CompactString),
    Bytes(#[serde(with = "serde_bytes")] Box<[u8]>),
    /// DATE or TIMESTAMP; in UTC for WITH LOCAL TIME ZONE.
    Timestamp(Timestamp),
    Zoned(Box<Zoned>),
    Months(i64),
    /// INTERVAL DAY TO SECOND. Both parts have the same sign.
    Span {
        seconds: i64,
        nanos: i32,
    },
    /// A number with what PostgreSQL keeps and Oracle does not: zeros at the end of a decimal, or the sign of `-0`.
    Spelled(Box<str>),
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, out)
    }
}

/// Refuses an invalid value from a link or a file, because comparing, encoding and binding all rely on valid ones.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let value = Self::deserialize(input)?;
        if value.is_valid() { Ok(value) } else { Err(de::Error::custom("a value is malformed or out of range")) }
    }
}

impl Value {
    pub fn text(text: impl Into<CompactString>) -> Self {
        Self::Text(text.into())
    }

    pub fn integer(digits: i64) -> Self {
        Self::Number { digits, scale: 0 }
    }

    /// `digits` × 10^-`scale`.
    pub fn scaled(mut digits: i64, mut scale: u8) -> Self {
        while scale > 0 && digits % 10 == 0 {
            digits /= 10;
            scale -= 1;
        }
        Self::Number { digits, scale }
    }

    /// Oracle keeps one NaN and no negative zero, and so do we.
    pub fn float(number: f64) -> Self {
        Self::Float(if number.is_nan() { f64::NAN } else { number + 0.0 }.to_bits())
    }

    /// Reads the text that Oracle gives for a column of this kind under our pinned NLS settings, or our own
    /// [`Display`] form. Binary kinds are in hex.
    pub fn parse(kind: DataType, text: &str) -> Option<Self> {
        match kind {
            DataType::Number | DataType::DecimalFloat => number::parse(text),
            DataType::BinaryFloat => {
                number::float_text(text).parse::<f32>().ok().map(|number| Self::float(number.into()))
            }
            DataType::BinaryDouble => number::float_text(text).parse().ok().map(Self::float),
            DataType::Date | DataType::Timestamp => Timestamp::parse(text).map(Self::Timestamp),
            DataType::TimestampLocal => {
                Timestamp::parse(text).or_else(|| Zoned::parse(text)?.in_utc()).map(Self::Timestamp)
            }
            DataType::TimestampZoned => Zoned::parse(text).map(|zoned| Self::Zoned(Box::new(zoned))),
            DataType::YearToMonth => interval::parse_months(text),
            DataType::DayToSecond => interval::parse_span(text),
            _ if kind.is_binary() => hex::decode(text).ok().map(|bytes| Self::Bytes(bytes.into())),
            _ => kind.is_text().then(|| Self::text(text)),
        }
    }

    /// The value without its spelling. Keys, filters and digests go by this, so that they mean the same everywhere.
    pub fn plain(&self) -> Cow<'_, Self> {
        match self {
            Self::Spelled(text) => number::unspelled(text).map_or(Cow::Borrowed(self), Cow::Owned),
            _ => Cow::Borrowed(self),
        }
    }

    /// `None` if the plain value loses nothing of this text.
    pub fn spelled(text: &str) -> Option<Self> {
        number::unspelled(text).map(|_| Self::Spelled(text.into()))
    }

    /// Whether the value's parts are in range, and the value is in its one representation.
    pub fn is_valid(&self) -> bool {
        match self {
            Self::Null | Self::Float(_) | Self::Text(_) | Self::Bytes(_) => true,
            Self::Number { digits, scale } => *scale == 0 || digits % 10 != 0,
            Self::WideNumber(text) => number::parse(text).as_ref() == Some(self),
            Self::Spelled(text) => number::unspelled(text).is_some(),
            Self::Timestamp(timestamp) => timestamp.nanos < NANOS_PER_SECOND,
            Self::Zoned(zoned) => {
                zoned.local.nanos < NANOS_PER_SECOND && Zoned::in_zone(zoned.local, &zoned.zone).as_ref() == Some(zoned)
            }
            Self::Months(months) => months.unsigned_abs() / 12 < interval::LEADING_LIMIT.into(),
            Self::Span { seconds, nanos } => {
                seconds.unsigned_abs() / 86_400 < interval::LEADING_LIMIT.into()
                    && nanos.unsigned_abs() < NANOS_PER_SECOND
                    && seconds.signum() * i64::from(nanos.signum()) >= 0
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The content of a text or binary value.
    pub fn content(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text.as_bytes()),
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The length that LOB offsets count in: code points of text, or bytes.
    pub fn lob_length(&self) -> u64 {
        match self {
            Self::Text(text) => text.chars().count() as u64,
            other => other.content().map_or(0, <[u8]>::len) as u64,
        }
    }

    /// Adds text to text, or bytes to bytes. Returns false and changes nothing for any other pair.
    pub fn append(&mut self, more: &Self) -> bool {
        match (self, more) {
            (Self::Text(text), Self::Text(more)) => text.push_str(more),
            (Self::Bytes(bytes), Self::Bytes(more)) => {
                let mut joined = std::mem::take(bytes).into_vec();
                joined.reserve_exact(more.len());
                joined.extend_from_slice(more);
                *bytes = joined.into();
            }
            _ => return false,
        }
        true
    }

    /// Bytes held outside the value itself, for keeping batches within their limits.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::WideNumber(text) | Self::Spelled(text) => text.len(),
            Self::Zoned(zoned) => size_of::<Zoned>() + zoned.zone.len(),
            other => other.content().map_or(0, <[u8]>::len),
        }
    }
}

/// Plain decimal, ISO 8601, upper-case hex: the forms that a SQLite target keeps.
impl Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => out.write_str("NULL"),
            Self::Number { digits, scale } => number::write(out, *digits, *scale),
            Self::WideNumber(text) | Self::Spelled(text) => out.write_str(text),
            Self::Float(bits) => write!(out, "{:?}", f64::from_bits(*bits)),
            Self::Text(text) => out.write_str(text),
            Self::Bytes(bytes) => out.write_str(&hex::encode_upper(bytes)),
            Self::Timestamp(timestamp) => timestamp.fmt(out),
            Self::Zoned(zoned) => zoned.fmt(out),
            Self::Months(months) => interval::write_months(out, *months),
            Self::Span { seconds, nanos } => interval::write_span(out, *seconds, *nanos),
        }
    }
}

/// One column's value in a row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    /// A [`crate::Column::id`].
    pub column: u16,
    pub value: Value,
}

impl Cell {
    pub fn new(column: u16, value: Value) -> Self {
        Self { column, value }
    }

    pub fn find(cells: &[Self], column: u16) -> Option<&Value> {
        let at_own_index = cells.get(usize::from(column)).filter(|cell| cell.column == column);
        at_own_index.or_else(|| cells.iter().find(|cell| cell.column == column)).map(|cell| &cell.value)
    }

    /// Roughly the memory that these cells take.
    pub fn weight(cells: &[Self]) -> usize {
        cells.iter().map(|cell| size_of::<Self>() + cell.value.heap_bytes()).sum()
    }
}

/// Reads up to nine digits behind a decimal point as nanoseconds.
fn parse_nanos(digits: &str) -> Option<u32> {
    let missing = 9_u32.checked_sub(digits.len().try_into().ok()?)?;
    let given = digits.bytes().try_fold(0, |sum, digit| Some(sum * 10 + char::from(digit).to_digit(10)?))?;
    Some(given * 10_u32.pow(missing))
}

fn write_nanos(out: &mut fmt::Formatter<'_>, mut nanos: u32) -> fmt::Result {
    if nanos == 0 {
        return Ok(());
    }
    let mut width = 9;
    while nanos.is_multiple_of(10) {
        nanos /= 10;
        width -= 1;
    }
    write!(out, ".{nanos:0width$}")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::strategies;

    proptest! {
        #![proptest_config(strategies::cases(2000))]

        #[test]
        fn every_value_is_valid_and_reads_back_from_its_text((kind, value) in strategies::typed_value()) {
            prop_assert!(value.is_valid());
            prop_assert_eq!(Value::parse(kind, &value.to_string()), Some(value));
        }
    }

    #[test]
    fn oracle_text_gives_the_canonical_form_which_reads_back_the_same() {
        let wide = "12345678901234567890123456789012345678";
        for (kind, given, canonical) in [
            (DataType::Number, "-.50", "-0.5"),
            (DataType::Number, "+4", "4"),
            (DataType::Number, "-0.0", "0"),
            (DataType::Number, "1.5E+10", "15000000000"),
            (DataType::Number, "1E-30", "0.000000000000000000000000000001"),
            (DataType::Number, "1e25", "10000000000000000000000000"),
            (DataType::Number, "-9223372036854775808", "-9223372036854775808"),
            (DataType::Number, "9223372036854775808", "9223372036854775808"),
            (DataType::Number, wide, wide),
            (DataType::Number, "-.0123456789012345678901230", "-0.012345678901234567890123"),
            (DataType::BinaryFloat, "2.5E+000F", "2.5"),
            (DataType::BinaryFloat, "Nan", "NaN"),
            (DataType::BinaryDouble, "-Inf", "-inf"),
            (DataType::Date, " 1500-02-29 23:59:59", "1500-02-29T23:59:59"),
            (DataType::Date, "-4712-01-01 00:00:00", "-4712-01-01T00:00:00"),
            (DataType::Timestamp, "2020-02-01 00:00:00.", "2020-02-01T00:00:00"),
            (DataType::Timestamp, "2020-02-01 01:02:03.000000010", "2020-02-01T01:02:03.00000001"),
            (DataType::TimestampLocal, "2021-01-01 00:30:00 +01:00", "2020-12-31T23:30:00"),
            (DataType::TimestampZoned, "2026-03-29 01:30:00.500 -5:30 ", "2026-03-29T01:30:00.5-05:30"),
            (
                DataType::TimestampZoned,
                "2026-10-25 02:30:00 Europe/Paris CEST",
                "2026-10-25T02:30:00[EUROPE/PARIS CEST]",
            ),
            (DataType::YearToMonth, "+0012-03", "P12Y3M"),
            (DataType::YearToMonth, "-00-06", "-P0Y6M"),
            (DataType::DayToSecond, "+00005 04:03:02.123456", "P5DT4H3M2.123456S"),
            (DataType::DayToSecond, "-00 00:00:00.5", "-P0DT0H0M0.5S"),
            (DataType::Raw, "deadbeef", "DEADBEEF"),
        ] {
            let value = Value::parse(kind, given).unwrap_or_else(|| panic!("{given}"));
            assert_eq!(value.to_string(), canonical);
            assert_eq!(Value::parse(kind, canonical), Some(value));
        }
    }

    #[test]
    fn only_zeros_behind_a_point_and_the_sign_of_zero_are_spelled() {
        let plain = |text| Value::spelled(text).map(|value| value.plain().into_owned());
        assert_eq!(plain("-1.50"), Some(Value::scaled(-15, 1)));
        assert_eq!(plain("10.00"), Some(Value::integer(10)));
        assert_eq!(plain("-0"), Some(Value::float(0.0)));
        ["10", "1.5", "1.0e10", " 1.0", "NaN", "1.0'0"]
            .into_iter()
            .for_each(|text| assert_eq!(plain(text), None, "{text}"));
    }

    #[test]
    fn text_that_would_need_a_guess_is_refused() {
        for (kind, text) in [
            (DataType::Number, ""),
            (DataType::Number, "."),
            (DataType::Number, "1,5"),
            (DataType::Number, "1E999999999"),
            (DataType::Date, "23-01-01"),
            (DataType::Date, "24-09-10 12:53:38"),
            (DataType::Date, "2023-02-29 00:00:00"),
            (DataType::Date, "2023-02-01 24:00:00"),
            (DataType::Timestamp, "2020-02-01 00:00:00 +01:00"),
            (DataType::Timestamp, "2020-02-01 00:00:00.1234567891"),
            (DataType::TimestampZoned, "2020-02-01 00:00:00"),
            (DataType::TimestampZoned, "2020-02-01 03:00:00 PM"),
            (DataType::YearToMonth, "+1-12"),
            (DataType::DayToSecond, "+99999999999999999 00:00:00"),
            (DataType::Raw, "abc"),
        ] {
            assert_eq!(Value::parse(kind, text), None, "{text}");
        }
    }
}
