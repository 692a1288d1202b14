//! One column of a stream, joined to the server's column that has its values.

use std::fmt::Write;

use redoferry_common::{Column, ColumnType, DataType, Error, Result, Value, Zoned, quoted};

use crate::catalog::CatalogColumn;
use crate::session::literal;
use crate::types::{self, Form};
use crate::values;

#[derive(Clone)]
pub(crate) struct JoinedColumn {
    pub id: u16,
    pub stream_type: ColumnType,
    /// As it is written in SQL.
    pub name: String,
    pub form: Form,
    pub at_server: CatalogColumn,
}

impl JoinedColumn {
    pub(crate) fn new(column: &Column, at_server: &CatalogColumn) -> Self {
        let (name, form) = (quoted(&at_server.name), Form::of(at_server));
        Self { id: column.id, stream_type: column.column_type, name, form, at_server: at_server.clone() }
    }

    /// A value that Oracle's type doesn't have, such as NaN or infinity, stays text.
    pub(crate) fn read(&self, text: Option<&str>) -> Value {
        let (Some(text), kind) = (text, self.stream_type.kind) else { return Value::Null };
        let value = match self.form {
            Form::Padded { length: Some(_) } if self.stream_type.is_padded() => Some(self.repadded(text)),
            _ if kind.is_text() => None,
            Form::Boolean => Some(Value::integer((text == "t").into())),
            Form::Numeric { scale: None } if let Some(spelled) = Value::spelled(text) => Some(spelled),
            Form::Real | Form::Double if text == "-0" && self.form.is_native_for(kind) => Value::spelled(text),
            Form::Real if kind == DataType::BinaryDouble => Value::parse(DataType::BinaryFloat, text),
            Form::Bytes => text.strip_prefix("\\x").and_then(|hex| Value::parse(kind, hex)),
            Form::Date | Form::Timestamp { .. } => values::read_timestamp(text).map(|time| match kind {
                DataType::TimestampZoned => Value::Zoned(Box::new(Zoned::at_offset(time, 0))),
                _ => Value::Timestamp(time),
            }),
            Form::Interval => values::read_interval(kind, text),
            _ => Value::parse(kind, text),
        };
        value.unwrap_or_else(|| Value::text(text))
    }

    /// Gives the text the blanks that it has at the source.
    fn repadded(&self, text: &str) -> Value {
        let ColumnType { kind, size: Some(size), in_characters, .. } = self.stream_type else {
            return Value::text(text);
        };
        if in_characters && self.form == (Form::Padded { length: Some(size) }) {
            return Value::text(text);
        }
        let content = text.trim_end_matches(' ');
        let length = match kind {
            DataType::NChar => content.encode_utf16().count(),
            _ if in_characters => content.chars().count(),
            _ => content.len(),
        };
        Value::text(format!("{content}{}", " ".repeat((size.min(2000) as usize).saturating_sub(length))))
    }

    /// Adds the server's text for a value that is not NULL. Refuses a value that the column would alter.
    pub(crate) fn write(&self, out: &mut String, value: &Value) -> Result<()> {
        let (given, value) = (value, &*value.plain());
        if !self.keeps(value) {
            let (name, type_name) = (&self.name, &self.at_server.type_name);
            return Err(match value {
                Value::Text(text) if text.contains('\0') => {
                    Error::failed(format!("{name} has the character U+0000, which no text in PostgreSQL can hold"))
                        .fix("list the column in `exclude_columns` on this node; the stream goes on by itself")
                }
                _ => altered(name, type_name, &value.to_string()),
            });
        }
        match (value, self.form) {
            (_, Form::Numeric { .. } | Form::Real | Form::Double) if let Value::Spelled(text) = given => {
                out.push_str(text)
            }
            (Value::Text(text), _) => out.push_str(text),
            (Value::Timestamp(time), Form::Date | Form::Timestamp { .. }) => values::write_timestamp(out, *time),
            (Value::Zoned(zoned), Form::Timestamp { .. }) => values::write_timestamp(out, zoned.local),
            (Value::Months(_) | Value::Span { .. }, Form::Interval) => out.push_str(&values::write_interval(value)),
            (Value::Float(bits), Form::Real) => _ = write!(out, "{:?}", f64::from_bits(*bits) as f32),
            (_, Form::Bytes) => _ = write!(out, "\\x{value}"),
            _ => _ = write!(out, "{value}"),
        }
        Ok(())
    }

    /// The server refuses a value that is too large, but silently rounds, pads, and cuts off blanks.
    fn keeps(&self, value: &Value) -> bool {
        let has_digits = |nanos: u32, digits: u32| nanos.is_multiple_of(10_u32.pow(9_u32.saturating_sub(digits)));
        match (value, self.form) {
            (Value::Text(text), _) if text.contains('\0') => false,
            (Value::Text(text), Form::Text { length_max: Some(most) }) => {
                let most = most as usize;
                text.len() <= most || text.chars().count() <= most || text.chars().skip(most).any(|it| it != ' ')
            }
            (Value::Text(text), Form::Padded { length: Some(length) }) => {
                self.stream_type.is_padded() || text.chars().count() == length as usize
            }
            (Value::Number { .. } | Value::WideNumber(_), Form::Integer) => has_scale(value, 0),
            (Value::Number { .. } | Value::WideNumber(_), Form::Numeric { scale: Some(scale) }) => {
                has_scale(value, scale)
            }
            (_, Form::Boolean) => matches!(value, Value::Number { digits: 0 | 1, scale: 0 }),
            (Value::Float(bits), Form::Real) => Value::float((f64::from_bits(*bits) as f32).into()) == *value,
            (Value::Timestamp(time), Form::Date) => time.nanos == 0 && time.fields()[3..] == [0; 3],
            (Value::Timestamp(time), Form::Timestamp { digits, .. }) => has_digits(time.nanos, digits),
            (Value::Zoned(zoned), Form::Timestamp { digits, .. }) => {
                zoned.zone == "+00:00" && has_digits(zoned.local.nanos, digits)
            }
            _ => true,
        }
    }

    /// Whether only the server can tell if it alters a value, as it does with the blanks in a `jsonb`.
    pub(crate) fn needs_trial(&self) -> bool {
        let is_same_type = types::own_type_id(self.stream_type) == Some(self.at_server.type_id);
        match self.form {
            Form::Other | Form::Interval => !is_same_type || self.at_server.modifier >= 0,
            Form::Real | Form::Double => !self.form.is_native_for(self.stream_type.kind),
            _ => false,
        }
    }

    /// The value as SQL, of the column's type. The cast has no length, because a cast would cut the value to that.
    pub(crate) fn literal(&self, value: &Value) -> Result<String> {
        let mut text = String::new();
        let text =
            if value.is_null() { "NULL".to_owned() } else { self.write(&mut text, value).map(|()| literal(&text))? };
        Ok(format!("{text}::{}", self.at_server.bare_type_name))
    }
}

pub(crate) fn altered(column: &str, type_name: &str, value: &str) -> Error {
    Error::failed(format!("the target's type {type_name} would alter {column} = {value:.60}"))
        .fix("give the column a type that holds the source's values; the stream goes on by itself")
}

/// Whether the number needs no more digits behind the point. A negative scale asks for zeros in front of it.
fn has_scale(number: &Value, scale: i32) -> bool {
    match number {
        Value::Number { scale: own, .. } if scale >= 0 => i32::from(*own) <= scale,
        _ => {
            let text = number.to_string();
            let zeros = text.len() - text.trim_end_matches('0').len();
            let places = text.split_once('.').map_or(-(zeros as i64), |(_, fraction)| fraction.len() as i64);
            text == "0" || places <= scale.into()
        }
    }
}
