//! LOBs of every size around each packet boundary, by load and by redo, under both protocols.

use redoferry_oracle::Bind;
use rusqlite::types::ValueRef;

use crate::database::{Database, is_lab};
use crate::rig::{EVERY_TABLE, Rig};
use crate::support::TO_SQLITE;

const TABLE: &str = "T (ID NUMBER(9) PRIMARY KEY, B BLOB, C CLOB, N NCLOB)";
/// The content of a LOB that fills one of the lab's packets. The driver doubles a read of up to 40 bytes less.
const PACKET_BYTES: usize = 8081;
const MARGIN_BYTES: usize = 60;
/// A longer LOB is read through a locator.
const INLINE_LENGTH_MAX: usize = 16 << 10;
const PIECE_BYTES: usize = 256 << 10;
const PIECE_UNITS: usize = PIECE_BYTES / 3;

/// The content of B, C and N, with text as UTF-8.
type Lobs = [Option<Vec<u8>>; 3];

fn bytes(length: usize) -> Option<Vec<u8>> {
    let mut content = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut content);
    Some(content)
}

/// Text of this many UTF-16 units, drawn from these characters.
fn text(units: usize, alphabet: &str) -> Option<Vec<u8>> {
    let (mut random, alphabet) = (fastrand::Rng::with_seed(units as u64), Vec::from_iter(alphabet.chars()));
    let (mut content, mut left) = (String::new(), units);
    while left > 0 {
        let next = random.choice(&alphabet).filter(|it| it.len_utf16() <= left).unwrap_or(&'.');
        content.push(*next);
        left -= next.len_utf16();
    }
    Some(content.into_bytes())
}

fn of_size(length: usize) -> Lobs {
    [bytes(length), text(length, "abcdefgh"), text(length, "aé船😀")]
}

/// With a `step` of 1, every length that ends a reply near the end of a packet, both inline and through a locator.
fn around_boundaries(step: usize) -> Vec<Lobs> {
    let near = |packets: usize| packets * PACKET_BYTES - MARGIN_BYTES..packets * PACKET_BYTES + MARGIN_BYTES;
    let blobs = [1, 2, 3].into_iter().flat_map(near).step_by(step).map(|length| [bytes(length), None, None]);
    let units = [1, 5].into_iter().flat_map(near).step_by(2 * step).map(|size_bytes| size_bytes / 2);
    let texts = units.map(|units| [None, text(units, "abcdefgh"), text(units, "abcdefghijké船😀")]);
    let mut rows: Vec<_> = blobs.chain(texts).collect();
    rows.extend([1, 2, INLINE_LENGTH_MAX, INLINE_LENGTH_MAX + 1].map(of_size));
    rows.extend([Lobs::default(), Lobs::default(), of_size(0), of_size(0), of_size(9), of_size(9), Lobs::default()]);
    // A second piece that would be doubled, and surrogate pairs across the end of each piece.
    let tail = 3 * PACKET_BYTES - 20;
    rows.push([bytes(PIECE_BYTES + tail), text(PIECE_UNITS + tail / 2, "abc"), text(PIECE_UNITS + tail / 2, "a船")]);
    rows.push([bytes(2 * PIECE_BYTES), text(3 * PIECE_UNITS, "😀"), text(2 * PIECE_UNITS + 1, "😀")]);
    rows
}

fn insert(database: &mut Database, table: &str, first_id: usize, rows: &[Lobs]) {
    for (id, [b, c, n]) in (first_id..).zip(rows) {
        let text = |content: &Vec<u8>| String::from_utf8(content.clone()).unwrap();
        let lobs =
            [b.clone().map(Bind::Blob), c.as_ref().map(text).map(Bind::Clob), n.as_ref().map(text).map(Bind::NClob)];
        let (mut values, mut binds) = (vec![id.to_string()], Vec::new());
        for (lob, name) in lobs.into_iter().zip([":b", ":c", ":n"]) {
            values.push(match lob {
                None => "NULL".to_owned(),
                Some(Bind::Blob(bytes)) if bytes.is_empty() => "EMPTY_BLOB()".to_owned(),
                Some(Bind::Clob(text) | Bind::NClob(text)) if text.is_empty() => "EMPTY_CLOB()".to_owned(),
                Some(bind) => {
                    binds.push(bind);
                    name.to_owned()
                }
            });
        }
        let statement = format!("INSERT INTO {table} VALUES ({})", values.join(", "));
        database.session.execute(&statement, &binds).unwrap();
    }
    database.commit(&[]);
}

fn insert_at_source(rig: &mut Rig, first_id: usize, rows: &[Lobs]) {
    insert(&mut rig.source, &format!("{}.T", rig.schema), first_id, rows);
}

/// Has the lab speak the protocol of a release to new sessions, until this is dropped.
pub(crate) struct Protocol([Database; 2]);

impl Protocol {
    pub(crate) fn of_release(release: u32) -> Self {
        let mut databases = [crate::database::SOURCE, crate::database::TARGET].map(|it| Database::connect(it, ""));
        databases
            .iter_mut()
            .filter(|_| is_lab())
            .for_each(|it| _ = it.run(&format!("BEGIN LAB.SPEAK_PROTOCOL({release}); END;")));
        Self(databases)
    }
}

impl Drop for Protocol {
    fn drop(&mut self) {
        self.0.iter_mut().filter(|_| is_lab()).for_each(|it| drop(it.attempt("BEGIN LAB.SPEAK_PROTOCOL; END;")));
    }
}

/// Sends the rows by load, and again under the ids that follow by redo. Then `verify` must find nothing.
fn replicate(rig: &mut Rig, rows: &[Lobs]) {
    insert_at_source(rig, 0, rows);
    rig.start();
    rig.hq.run(&["wait", "--timeout", "5m"]).succeeds();
    insert_at_source(rig, rows.len(), rows);
    rig.hq.run(&["wait", "--timeout", "5m"]).succeeds();
    rig.hq.run(&["verify"]).succeeds();
}

fn arrive_exact_in_sqlite(release: u32, rows: &[Lobs]) {
    let _protocol = Protocol::of_release(release);
    let mut rig = Rig::new(&[TABLE], &format!("initial_sync = true\n{EVERY_TABLE}"));
    rig.ship.set_machine(TO_SQLITE);
    replicate(&mut rig, rows);
    let replica = rusqlite::Connection::open(rig.ship.path("replica.db")).unwrap();
    for (id, expected) in rows.iter().chain(rows).enumerate() {
        let query = format!("SELECT B, C, N FROM \"{}.T\" WHERE ID = {id}", rig.schema);
        let content = |value: ValueRef| value.as_bytes_or_null().unwrap().map(<[u8]>::to_vec);
        let found =
            replica.query_row(&query, [], |row| Ok([0, 1, 2].map(|at| content(row.get_ref_unwrap(at))))).unwrap();
        let lengths = |lobs: &Lobs| lobs.each_ref().map(|lob| lob.as_ref().map(Vec::len));
        assert!(found == *expected, "row {id} has {:?} bytes for {:?}", lengths(&found), lengths(expected));
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn lobs_around_each_packet_boundary_arrive_exact_under_the_protocol_of_19() {
    arrive_exact_in_sqlite(19, &around_boundaries(1));
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn lobs_around_each_packet_boundary_arrive_exact_under_the_protocol_of_23() {
    arrive_exact_in_sqlite(23, &around_boundaries(1));
}

/// The target's own SQL does the comparing, so no LOB is fetched for it.
#[test]
#[ignore = "needs the lab"]
fn lab_lobs_arrive_exact_in_oracle_under_both_protocols() {
    for release in [19, 23] {
        let _protocol = Protocol::of_release(release);
        let mut rig = Rig::new(&[TABLE], &format!("initial_sync = true\n{EVERY_TABLE}"));
        let rows = around_boundaries(20);
        replicate(&mut rig, &rows);
        rig.target.run(&format!("CREATE TABLE #.EXPECTED_{TABLE}"));
        insert(&mut rig.target, &format!("{}.EXPECTED_T", rig.schema), 0, &[&rows[..], &rows].concat());
        let same = ["B", "C", "N"]
            .map(|it| format!("(DBMS_LOB.COMPARE(T.{it}, E.{it}) = 0 OR T.{it} IS NULL AND E.{it} IS NULL)"));
        let query = format!("SELECT 'Y' FROM #.T T JOIN #.EXPECTED_T E ON T.ID = E.ID WHERE {}", same.join(" AND "));
        assert_eq!(rig.target.texts(&query).len(), 2 * rows.len());
    }
}

/// In the first four of these sizes, a reply with a whole piece of text or of bytes ends in a packet with no content.
#[test]
#[ignore = "needs the lab"]
fn lab_long_lobs_are_read_exact_whatever_the_size_of_a_packet() {
    let mut rig = Rig::new(&[TABLE], EVERY_TABLE);
    let row = [bytes(2 * PIECE_BYTES + 7), text(3 * PIECE_UNITS + 7, "abc"), text(3 * PIECE_UNITS, "a😀")];
    insert_at_source(&mut rig, 0, std::slice::from_ref(&row));
    for packet_bytes in [3033, 4112, 4343, 8054, 8192] {
        rig.source.run(&format!("BEGIN LAB.SET_PACKET_BYTES({packet_bytes}); END;"));
        let found = rig.source.content("T").unwrap().remove(0);
        let [b, c, _, n] = [0, 1, 2, 3].map(|at| found[at].content().map(<[u8]>::to_vec));
        assert!([b, c, n] == row, "in packets of {packet_bytes} bytes");
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_short_lobs_cost_no_query_of_their_own() {
    let mut rig = Rig::new(&[TABLE], EVERY_TABLE);
    insert_at_source(&mut rig, 0, &vec![of_size(100); 100]);
    let query = "SELECT TO_CHAR(VALUE) FROM V$SYSSTAT WHERE NAME = 'SQL*Net roundtrips to/from client'";
    let before: u64 = rig.source.texts(query)[0].parse().unwrap();
    assert_eq!(rig.source.content("T").unwrap().len(), 100);
    assert!(rig.source.texts(query)[0].parse::<u64>().unwrap() - before < 20);
}
