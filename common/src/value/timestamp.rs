//! Dates and times as Oracle holds them: Julian before October 1582, and back to 4712 BC.

use std::fmt::{self, Display};

use compact_str::{CompactString, format_compact};
use serde::{Deserialize, Serialize};

use super::{NANOS_PER_SECOND, parse_nanos, write_nanos};

const DAY: i64 = 86_400;
const MONTH: i64 = 31 * DAY;
const YEAR: i64 = 12 * MONTH;
/// Counting from here keeps today's nanoseconds within 64 bits.
const FIRST_YEAR: i64 = 2000;

/// A date and time with no zone.
///
/// `ticks` counts seconds as if every month had 31 days. That keeps order and small differences, and needs no
/// calendar to agree with Oracle's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp {
    pub ticks: i64,
    pub nanos: u32,
}

impl Timestamp {
    /// From year, month, day, hour, minute and second. A negative year is BC.
    pub fn new([year, month, day, hour, minute, second]: [i64; 6], nanos: u32) -> Option<Self> {
        let valid = (-9999..=9999).contains(&year)
            && (1..=12).contains(&month)
            && (1..=days_in(year, month)).contains(&day)
            && (0..24).contains(&hour)
            && (0..60).contains(&minute)
            && (0..60).contains(&second)
            && nanos < NANOS_PER_SECOND;
        valid.then(|| {
            let date = (year - FIRST_YEAR) * YEAR + (month - 1) * MONTH + (day - 1) * DAY;
            Self { ticks: date + hour * 3600 + minute * 60 + second, nanos }
        })
    }

    /// Year, month, day, hour, minute and second.
    pub fn fields(self) -> [i64; 6] {
        let rest = self.ticks.rem_euclid(YEAR);
        let year = self.ticks.div_euclid(YEAR) + FIRST_YEAR;
        [year, rest / MONTH + 1, rest % MONTH / DAY + 1, rest % DAY / 3600, rest % 3600 / 60, rest % 60]
    }

    /// Reads `[-]YYYY-MM-DD HH:MI:SS[.fraction]`, with a blank or `T` in the middle.
    pub fn parse(text: &str) -> Option<Self> {
        let (timestamp, rest) = Self::parse_start(text)?;
        rest.trim_ascii().is_empty().then_some(timestamp)
    }

    fn parse_start(text: &str) -> Option<(Self, &str)> {
        let text = text.trim_ascii_start();
        let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let (fixed, rest) = text.split_at_checked(19)?;
        let fixed = fixed.as_bytes();
        if [fixed[4], fixed[7], fixed[13], fixed[16]] != *b"--::" || !matches!(fixed[10], b' ' | b'T') {
            return None;
        }
        let field = |from: usize, to: usize| {
            fixed[from..to]
                .iter()
                .try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0')))
        };
        let (fraction, rest) = match rest.strip_prefix('.') {
            Some(rest) => rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count()),
            None => ("", rest),
        };
        let fields = [sign * field(0, 4)?, field(5, 7)?, field(8, 10)?, field(11, 13)?, field(14, 16)?, field(17, 19)?];
        Some((Self::new(fields, parse_nanos(fraction)?)?, rest))
    }

    /// Moves the clock by less than a day, as a change of zone does.
    pub fn shifted(self, minutes: i64) -> Option<Self> {
        let [mut year, mut month, mut day, hour, minute, second] = self.fields();
        let clock = hour * 60 + minute + minutes;
        day += clock.div_euclid(1440);
        if day < 1 {
            (year, month) = if month == 1 { (if year == 1 { -1 } else { year - 1 }, 12) } else { (year, month - 1) };
            day = days_in(year, month);
        } else if day > days_in(year, month) {
            (year, month) = if month == 12 { (if year == -1 { 1 } else { year + 1 }, 1) } else { (year, month + 1) };
            day = 1;
        } else if (year, month) == (1582, 10) && (5..15).contains(&day) {
            // The ten days that the Gregorian reform left out.
            day = if minutes > 0 { 15 } else { 4 };
        }
        let clock = clock.rem_euclid(1440);
        Self::new([year, month, day, clock / 60, clock % 60, second], self.nanos)
    }
}

fn days_in(year: i64, month: i64) -> i64 {
    let leap = match year {
        // Oracle counts BC years without a year zero, yet takes 4712 BC for a leap year: admit both readings.
        ..0 => year % 4 == 0 || (year + 1) % 4 == 0,
        0..=1582 => year % 4 == 0,
        _ => year % 4 == 0 && (year % 100 != 0 || year % 400 == 0),
    };
    match month {
        2 => 28 + i64::from(leap),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

impl Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [year, month, day, hour, minute, second] = self.fields();
        let sign = if year < 0 { "-" } else { "" };
        write!(out, "{sign}{:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}", year.abs())?;
        write_nanos(out, self.nanos)
    }
}

/// A TIMESTAMP WITH TIME ZONE: the local time, and its zone as it was given.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Zoned {
    pub local: Timestamp,
    /// `+05:30`, or a region in upper case with the abbreviation that settles a repeated hour: `EUROPE/PARIS CEST`.
    pub zone: CompactString,
}

impl Zoned {
    pub fn at_offset(local: Timestamp, minutes: i64) -> Self {
        let sign = if minutes < 0 { '-' } else { '+' };
        Self { local, zone: format_compact!("{sign}{:02}:{:02}", minutes.abs() / 60, minutes.abs() % 60) }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (local, zone) = Timestamp::parse_start(text)?;
        Self::in_zone(local, zone.trim_matches([' ', '[', ']']))
    }

    pub(super) fn in_zone(local: Timestamp, zone: &str) -> Option<Self> {
        if let Some(minutes) = offset_minutes(zone) {
            return Some(Self::at_offset(local, minutes));
        }
        let is_region = zone.starts_with(|first: char| first.is_ascii_alphabetic())
            && zone.len() <= 64
            && !["AM", "PM"].iter().any(|half| zone.split(' ').any(|word| word.eq_ignore_ascii_case(half)))
            && zone.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_+- ".contains(&byte));
        is_region.then(|| Self { local, zone: zone.to_ascii_uppercase().into() })
    }

    pub(crate) fn offset_minutes(&self) -> Option<i64> {
        offset_minutes(&self.zone)
    }

    /// `None` for a region, whose rules only the database knows.
    pub(super) fn in_utc(&self) -> Option<Timestamp> {
        let is_utc = matches!(self.zone.split(' ').next(), Some("UTC" | "GMT"));
        self.local.shifted(-self.offset_minutes().or(is_utc.then_some(0))?)
    }
}

fn offset_minutes(zone: &str) -> Option<i64> {
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_once(':')?;
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok()?);
    (hours < 24 && minutes < 60).then(|| sign * (i64::from(hours) * 60 + i64::from(minutes)))
}

impl Display for Zoned {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset_minutes() {
            Some(_) => write!(out, "{}{}", self.local, self.zone),
            None => write!(out, "{}[{}]", self.local, self.zone),
        }
    }
}
