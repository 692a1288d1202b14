//! Exact decimals. No number passes through a binary float.

use std::fmt::{self, Write};

use super::Value;

/// Oracle's NUMBER spans 1e-130 to 1e126 with 40 digits.
const DIGITS_MAX: i32 = 200;

pub(super) fn parse(text: &str) -> Option<Value> {
    let text = text.trim_ascii();
    let (negative, unsigned) = match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    };
    parse_short(negative, unsigned.as_bytes()).or_else(|| parse_any(negative, unsigned))
}

/// The plain value of a [`Value::Spelled`], or `None` if this is no such text.
pub(super) fn unspelled(text: &str) -> Option<Value> {
    let is_decimal = || text.bytes().all(|byte| matches!(byte, b'-' | b'.' | b'0'..=b'9'));
    match text {
        "-0" => Some(Value::float(0.0)),
        _ if text.ends_with('0') && text.contains('.') && is_decimal() => parse(text),
        _ => None,
    }
}

/// The usual case, without allocation: at most 18 characters and no exponent.
fn parse_short(negative: bool, text: &[u8]) -> Option<Value> {
    if text.len() > 18 || matches!(text, b"" | b".") {
        return None;
    }
    let (mut digits, mut point) = (0_i64, None);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(index),
            _ => return None,
        }
    }
    let scale = point.map_or(0, |point| text.len() - 1 - point);
    Some(Value::scaled(if negative { -digits } else { digits }, scale as u8))
}

fn parse_any(negative: bool, text: &str) -> Option<Value> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = [whole, fraction].concat();
    if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let exponent = i32::from(exponent.parse::<i16>().ok()?);
    let significant = all.trim_end_matches('0');
    let scale = i32::from(i16::try_from(fraction.len()).ok()?)
        - i32::from(i16::try_from(all.len() - significant.len()).ok()?)
        - exponent;
    let significant = significant.trim_start_matches('0');
    if significant.is_empty() {
        return Some(Value::integer(0));
    }
    if scale.abs() > DIGITS_MAX || significant.len() > DIGITS_MAX as usize {
        return None;
    }
    let sign = if negative { "-" } else { "" };
    let unsigned = format!("{significant}{}", "0".repeat((-scale).max(0) as usize));
    let scale = scale.max(0) as u8;
    if let Ok(digits) = format!("{sign}{unsigned}").parse() {
        return Some(Value::Number { digits, scale });
    }
    let mut plain = sign.to_owned();
    write_with_point(&mut plain, &unsigned, scale).ok()?;
    Some(Value::WideNumber(plain.into()))
}

pub(super) fn write(out: &mut impl Write, digits: i64, scale: u8) -> fmt::Result {
    if digits < 0 {
        out.write_char('-')?;
    }
    write_with_point(out, itoa::Buffer::new().format(digits.unsigned_abs()), scale)
}

fn write_with_point(out: &mut impl Write, digits: &str, scale: u8) -> fmt::Result {
    let scale = usize::from(scale);
    if scale == 0 {
        return out.write_str(digits);
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.write_str(if whole.is_empty() { "0" } else { whole })?;
    out.write_char('.')?;
    (fraction.len()..scale).try_for_each(|_| out.write_char('0'))?;
    out.write_str(fraction)
}

/// Drops the `F` or `D` that marks a binary literal, but not the one that ends `Inf`.
pub(super) fn float_text(text: &str) -> &str {
    let text = text.trim_ascii();
    let unmarked = text.strip_suffix(['f', 'F', 'd', 'D']);
    unmarked.filter(|rest| rest.ends_with(|last: char| last.is_ascii_digit() || last == '.')).unwrap_or(text)
}
