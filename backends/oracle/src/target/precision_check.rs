//! Refuses the values that Oracle would silently round or replace.

use redoferry_common::{Column, ColumnType, DataType, Error, ErrorKind, Result, Value};

const NULL_REFUSED: u32 = 1400;

/// Oracle refuses a value that is too large for its column, but silently rounds one with too many decimals.
pub(super) fn check_rounding(column: &Column, at_source: ColumnType, value: &Value) -> Result<()> {
    let column_type = column.column_type;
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
