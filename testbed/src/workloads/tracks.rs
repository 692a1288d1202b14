//! Position reports of 500 ships and aircraft, one in each transaction, with a text message now and then.

use std::path::Path;

use redoferry_sim::{date_text, text_row};

use super::workload::Edit::{Add, Set};
use super::workload::Workload;

const TABLES: [&str; 2] = [
    "TRACK (ID NUMBER(10) KEY, NAME VARCHAR2(16), LATITUDE NUMBER(9,6), LONGITUDE NUMBER(9,6), METRES NUMBER(5), \
     KNOTS NUMBER(4,1), COURSE NUMBER(4,1), SEEN TIMESTAMP(6))",
    "MESSAGE (ID NUMBER(10) KEY, SENDER VARCHAR2(16), URGENCY NUMBER(1), SENT TIMESTAMP(6), BODY VARCHAR2(400))",
];
const TRACKS: u64 = 500;
const REPORT_GAP_MILLIS: f64 = 20.0;
const WORDS: &str = "pilot aboard anchor berth tide swell fog ice engine fault crew cargo tug buoy channel wind gale \
                     easing port starboard expect noon midnight master's 浓雾 靠港 standing by until further notice";

/// Writes the exports `load` and `run` into the folder.
pub fn tracks(folder: &Path, transactions: usize) -> Workload {
    Workload::write(folder, &TABLES.map(str::to_owned), transactions, REPORT_GAP_MILLIS, report)
}

fn report(it: &mut Workload) {
    let (key, now) = ([it.rng.u64(1..=TRACKS)], date_text(it.source.unix_millis));
    let is_aircraft = key[0] % 3 == 0;
    it.assume("TRACK", &key, |it| {
        let [latitude, longitude] = [58e6, 4e6].map(|least| (least + f64::from(it.rng.u32(..8_000_000))) / 1e6);
        let (metres, knots) = if is_aircraft { (it.rng.u32(2000..11_000), 200..480) } else { (0, 8..35) };
        let (name, knots, course) = (it.random_text(6..=10), it.rng.u32(knots), it.rng.u32(..360));
        text_row(&[&name, &latitude, &longitude, &metres, &knots, &course, &now])
    });
    if it.rng.u8(..50) == 0 {
        let (words, urgency) = (Vec::from_iter(WORDS.split(' ')), it.rng.u8(1..=4));
        let body = Vec::from_iter((0..it.rng.u8(5..=20)).map(|_| words[it.rng.usize(..words.len())])).join(" ");
        let sender = it.text("TRACK", &key, "NAME");
        return it.insert("MESSAGE", &[it.source.totals.commits], &[&sender, &urgency, &now, &body]);
    }
    let [knots, course] = ["KNOTS", "COURSE"].map(|column| it.number("TRACK", &key, column));
    let [earlier, later] =
        [&it.text("TRACK", &key, "SEEN"), &now].map(|time| format!("{time}Z").parse::<jiff::Timestamp>());
    // A knot is a sixtieth of a degree in an hour. At these latitudes a degree of longitude is half as long.
    let degrees = knots / 60.0 * later.unwrap().duration_since(earlier.unwrap()).as_secs_f64() / 3600.0;
    let (east, north) = course.to_radians().sin_cos();
    // Sensors add noise, which is whole and roughly normal with this deviation.
    let mut noise = |deviation: f64| ((it.rng.f64() + it.rng.f64() + it.rng.f64() - 1.5) * 2.0 * deviation).round();
    let edits = [
        ("LATITUDE", Add(degrees * north + noise(20.0) / 1e6)),
        ("LONGITUDE", Add(2.0 * degrees * east + noise(40.0) / 1e6)),
        ("METRES", Add(if is_aircraft { noise(15.0) } else { 0.0 })),
        ("KNOTS", Add((noise(5.0) / 10.0).max(-knots))),
        ("COURSE", Add((course + noise(20.0) / 10.0).rem_euclid(360.0) - course)),
        ("SEEN", Set(now)),
    ];
    it.update("TRACK", &key, &edits);
}
