//! How SQLite holds a decimal: as an INTEGER, as the REAL whose shortest form it is, or else as text.
//!
//! No two decimals get forms that SQLite takes for equal, and INTEGERs and REALs sort as their decimals do.

use redoferry_common::{DataType, Value};

/// A decimal of up to 15 digits is always the shortest form of its nearest REAL.
pub(crate) const REAL_DIGITS_MAX: u32 = 15;
/// The powers of ten that a REAL holds exactly.
const POWERS_OF_TEN: [f64; 23] = [
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20,
    1e21, 1e22,
];

pub(crate) fn is_decimal(kind: DataType) -> bool {
    matches!(kind, DataType::Number | DataType::DecimalFloat)
}

/// The REAL that stands for this value, or `None` if it is no decimal or is held as an INTEGER or as text.
pub(crate) fn as_real(value: &Value) -> Option<f64> {
    match value {
        Value::Number { scale: 0, .. } => None,
        // The usual case. Both operands are exact, so the quotient is the nearest REAL.
        Value::Number { digits, scale }
            if digits.unsigned_abs() < 10_u64.pow(REAL_DIGITS_MAX) && usize::from(*scale) < POWERS_OF_TEN.len() =>
        {
            Some(*digits as f64 / POWERS_OF_TEN[usize::from(*scale)])
        }
        Value::Number { .. } | Value::WideNumber(_) => {
            value.to_string().parse().ok().filter(|real| from_real(*real).as_ref() == Some(value))
        }
        _ => None,
    }
}

/// The decimal that a REAL stands for.
///
/// A REAL that equals an INTEGER is that integer, as it is to SQLite. So -9223372036854776000 stays text: it is the
/// shortest form of -2^63, and would be the same key as -9223372036854775808.
pub(crate) fn from_real(real: f64) -> Option<Value> {
    if real.fract() == 0.0 && (i64::MIN as f64..-(i64::MIN as f64)).contains(&real) {
        return Some(Value::integer(real as i64));
    }
    // Of two forms that are equally short and near, this takes the even one, as Python and JavaScript do.
    Value::parse(DataType::Number, zmij::Buffer::new().format(real))
}

/// The decimal that is written exactly so.
pub(crate) fn from_text(text: &str) -> Option<Value> {
    Value::parse(DataType::Number, text).filter(|number| number.to_string() == text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn real_of(text: &str) -> Option<f64> {
        as_real(&Value::parse(DataType::Number, text).unwrap())
    }

    #[test]
    fn a_decimal_is_a_real_only_if_it_is_that_reals_shortest_form() {
        for text in ["0.1", "-9.5", "0.30000000000000004", "1e-130", "1e125", "9223372036854776000", "1e19"] {
            assert_eq!(real_of(text), text.parse().ok(), "{text}");
        }
        for text in ["5", "0.10000000000000001", "9223372036854775808", "-9223372036854776000", "9007199254740992.5"] {
            assert_eq!(real_of(text), None, "{text}");
        }
        // 2^50 + 0.25 lies half-way between these two.
        assert_eq!(["1125899906842624.2", "1125899906842624.3"].map(|text| real_of(text).is_some()), [true, false]);
    }

    #[test]
    fn every_real_reads_back_as_its_decimal() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let limit = 10_i64.pow(random.u32(1..=18));
            let number = Value::scaled(random.i64(-limit..limit), random.u8(1..30));
            match as_real(&number) {
                Some(real) => assert_eq!(from_real(real), Some(number)),
                None => assert!(limit > 10_i64.pow(REAL_DIGITS_MAX) || !number.to_string().contains('.'), "{number}"),
            }
        }
    }
}
