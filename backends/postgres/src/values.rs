//! Times and intervals in PostgreSQL's text forms, under the settings of `login.rs`.

use std::fmt::Write;

use redoferry_common::{DataType, Timestamp, Value};

/// Reads `2026-03-29`, or `2026-03-29 01:30:00.5+00 BC`. `None` for infinity, and for a year past 9999.
pub(crate) fn read_timestamp(text: &str) -> Option<Timestamp> {
    let (text, sign) = text.strip_suffix(" BC").map_or((text, ""), |text| (text, "-"));
    match text.strip_suffix("+00").unwrap_or(text) {
        text if sign.is_empty() && text.contains(' ') => Timestamp::parse(text),
        text => Timestamp::parse(&format!("{sign}{text}{}", if text.contains(' ') { "" } else { " 00:00:00" })),
    }
}

/// The session is in UTC, so this also serves for a `timestamptz`.
pub(crate) fn write_timestamp(out: &mut String, timestamp: Timestamp) {
    let start = out.len();
    let _infallible = write!(out, "{timestamp}");
    if out[start..].starts_with('-') {
        out.remove(start);
        out.push_str(" BC");
    }
}

/// Writes an interval as the server does: no field that is zero, and a sign on each of the others.
pub(crate) fn write_interval(value: &Value) -> String {
    let own = value.to_string();
    let (sign, fields) = own.strip_prefix('-').map_or(("", own.as_str()), |rest| ("-", rest));
    let field = |field: &str| match field {
        "P" | "T" => field.to_owned(),
        _ if field.len() == 2 && field.starts_with('0') => String::new(),
        _ => format!("{sign}{field}"),
    };
    match String::from_iter(fields.split_inclusive(char::is_alphabetic).map(field)).trim_end_matches('T') {
        "P" => "PT0S".to_owned(),
        text => text.to_owned(),
    }
}

/// `None` unless Oracle's type has the same value, which it hasn't for 25 hours, or for a month and a day.
pub(crate) fn read_interval(kind: DataType, text: &str) -> Option<Value> {
    let (date, time) = text.strip_prefix('P').map(|rest| rest.split_once('T').unwrap_or((rest, "")))?;
    let field = |part: &'_ str, unit| {
        let found = part.split_inclusive(char::is_alphabetic).find_map(|field| field.strip_suffix(unit));
        found.unwrap_or("0").trim_start_matches('-').to_owned()
    };
    let sign = if text.contains('-') { "-" } else { "" };
    let own = match kind {
        DataType::YearToMonth => format!("{sign}P{}Y{}M", field(date, 'Y'), field(date, 'M')),
        _ => format!("{sign}P{}DT{}H{}M{}S", field(date, 'D'), field(time, 'H'), field(time, 'M'), field(time, 'S')),
    };
    Value::parse(kind, &own).filter(|value| write_interval(value) == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_read_only_if_it_is_written_back_the_same() {
        for (kind, text, own) in [
            (DataType::YearToMonth, "P12Y3M", Some("P12Y3M")),
            (DataType::YearToMonth, "P-1M", Some("-P0Y1M")),
            (DataType::YearToMonth, "PT0S", Some("P0Y0M")),
            (DataType::DayToSecond, "P-5DT-4H-0.5S", Some("-P5DT4H0M0.5S")),
            (DataType::DayToSecond, "P10D", Some("P10DT0H0M0S")),
            (DataType::DayToSecond, "PT25H", None),
            (DataType::DayToSecond, "P1DT-1H", None),
            (DataType::DayToSecond, "P1M1D", None),
        ] {
            assert_eq!(read_interval(kind, text).map(|value| value.to_string()).as_deref(), own, "{text}");
        }
    }
}
