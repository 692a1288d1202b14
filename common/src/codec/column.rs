//! A column of values: first the class of each value, then the values of each class in the form that suits them.

use foldhash::{HashMap, HashMapExt};

use super::back_reference::{self, Lane};
use super::bytes::{Reader, Writer, damaged};
use super::integers;
use crate::{Result, Timestamp, Value, packing};

const NULL: i64 = 0;
const NUMBER: i64 = 1;
const TIMESTAMP: i64 = 2;
const TEXT: i64 = 3;
const BYTES: i64 = 4;
const FLOAT: i64 = 5;
/// Rare types, and values too large for their column's scale. Each is packed on its own.
const OTHER: i64 = 6;
/// In a column's first byte, in place of the one class that all its values have.
const MIXED: i64 = 7;
/// The first byte holds the class in this many bits, and the scale above them.
const CLASS_BITS: u8 = 3;
/// The first byte of a back-reference to the lane just before. Higher bytes reach further back.
const REFERENCE_FIRST: u8 = 128;
const _: () = assert!(REFERENCE_FIRST as usize + back_reference::DISTANCE_MAX == 256);

/// A wider scale would push everyday numbers out of 64 bits for the sake of a few.
const SCALE_MAX: u8 = 12;
const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The digits that a value needs after the point. For a timestamp these are 0, 3, 6 or 9 digits of a second.
fn scale_of(value: &Value) -> u8 {
    match value {
        Value::Number { scale, .. } => *scale,
        Value::Timestamp(Timestamp { nanos: 0, .. }) => 0,
        Value::Timestamp(Timestamp { nanos, .. }) if nanos % 1_000_000 == 0 => 3,
        Value::Timestamp(Timestamp { nanos, .. }) if nanos % 1000 == 0 => 6,
        Value::Timestamp(_) => 9,
        _ => 0,
    }
}

fn nanos_per_unit(scale: u8) -> i64 {
    10_i64.pow(9_u8.saturating_sub(scale).into())
}

/// The value as one integer at the column's scale, if it can be.
fn classify(value: &Value, column_scale: u8) -> (i64, Option<i64>) {
    let (class, integer) = match value {
        Value::Null => return (NULL, None),
        Value::Text(_) => return (TEXT, None),
        Value::Bytes(_) => return (BYTES, None),
        Value::Number { digits, scale } => {
            let factor = column_scale.checked_sub(*scale).and_then(|shift| 10_i64.checked_pow(shift.into()));
            (NUMBER, factor.and_then(|factor| digits.checked_mul(factor)))
        }
        Value::Timestamp(timestamp) => {
            let whole = timestamp.ticks.checked_mul(NANOS_PER_SECOND);
            let nanos = whole.and_then(|whole| whole.checked_add(timestamp.nanos.into()));
            (TIMESTAMP, nanos.map(|nanos| nanos / nanos_per_unit(column_scale)))
        }
        Value::Float(bits) => (FLOAT, Some(*bits as i64)),
        _ => (OTHER, None),
    };
    (if integer.is_some() { class } else { OTHER }, integer)
}

/// For each value of `class`, the previous one of that class in the same row. `rows` is empty for inserts and keys.
fn same_row(classes: &[i64], class: i64, rows: &[u32]) -> Vec<Option<u32>> {
    let mut last = HashMap::with_capacity(rows.len());
    let of_class = classes.iter().zip(rows).filter(|(found, _)| **found == class);
    of_class.zip(0..).map(|((_, row), index)| last.insert(*row, index)).collect()
}

pub(super) fn encode_reference(out: &mut Writer, distance: usize) {
    out.byte(REFERENCE_FIRST + (distance - 1) as u8);
}

pub(super) fn encode(out: &mut Writer, values: &[&Value], rows: &[u32]) {
    let scale = values.iter().map(|value| scale_of(value)).filter(|scale| *scale <= SCALE_MAX).max().unwrap_or(0);
    let (classes, as_integers): (Vec<_>, Vec<_>) = values.iter().map(|value| classify(value, scale)).unzip();
    let shared_class = classes.first().copied().filter(|first| classes.iter().all(|class| class == first));
    out.byte(scale << CLASS_BITS | shared_class.unwrap_or(MIXED) as u8);
    if shared_class.is_none() {
        integers::encode(out, &classes, &[]);
    }
    for class in (NUMBER..=OTHER).filter(|class| classes.contains(class)) {
        let members = || (0..values.len()).filter(|index| classes[*index] == class);
        match class {
            TEXT | BYTES => {
                let contents = || members().filter_map(|index| values[index].content());
                integers::encode(out, &contents().map(|content| content.len() as i64).collect::<Vec<_>>(), &[]);
                contents().for_each(|content| out.raw(content));
            }
            OTHER => members().for_each(|index| out.sized(&packing::pack(values[index]))),
            _ => {
                let numbers: Vec<_> = members().filter_map(|index| as_integers[index]).collect();
                integers::encode(out, &numbers, &same_row(&classes, class, rows));
            }
        }
        out.end_block();
    }
}

pub(super) fn decode(input: &mut Reader, count: usize, rows: &[u32]) -> Result<Lane> {
    let first = input.byte()?;
    if let Some(further) = first.checked_sub(REFERENCE_FIRST) {
        return Ok(Lane::BackReference { distance: usize::from(further) + 1 });
    }
    let (scale, class) = (first >> CLASS_BITS, i64::from(first % (1 << CLASS_BITS)));
    let classes = if class == MIXED { integers::decode(input, count, &[])? } else { vec![class; count] };
    if classes.iter().any(|class| !(NULL..=OTHER).contains(class)) {
        return Err(damaged("unknown class of value"));
    }
    let unit_nanos = nanos_per_unit(scale);
    let per_second = NANOS_PER_SECOND / unit_nanos;
    let mut values = vec![Value::Null; count];
    for class in (NUMBER..=OTHER).filter(|class| classes.contains(class)) {
        let member_count = classes.iter().filter(|found| **found == class).count();
        let members = values.iter_mut().zip(&classes).filter(|(_, found)| **found == class).map(|(value, _)| value);
        if class == OTHER {
            for value in members {
                *value = packing::unpack(input.sized()?)?;
            }
            continue;
        }
        let same_row = if matches!(class, TEXT | BYTES) { Vec::new() } else { same_row(&classes, class, rows) };
        for (value, number) in members.zip(integers::decode(input, member_count, &same_row)?) {
            *value = match class {
                NUMBER => Value::scaled(number, scale),
                TIMESTAMP => Value::Timestamp(Timestamp {
                    ticks: number.div_euclid(per_second),
                    nanos: (number.rem_euclid(per_second) * unit_nanos) as u32,
                }),
                FLOAT => Value::Float(number as u64),
                BYTES => Value::Bytes(input.raw(number as usize)?.into()),
                _ => Value::text(str::from_utf8(input.raw(number as usize)?).map_err(|_| damaged("invalid text"))?),
            };
        }
    }
    Ok(Lane::Values(values.into_iter()))
}
