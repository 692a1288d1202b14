//! Random statements on LOBs, XML and 32K strings, some of them rolled back, in the row sequences recorded on Oracle.

use std::collections::BTreeMap;

use fastrand::Rng;
use redoferry_common::Op;

use super::{Node, TABLE_T};

const COLUMNS: &str = "ID NUMBER, N VARCHAR2(9), C CLOB, D CLOB, S VARCHAR2(8000), X XMLTYPE, Y XMLTYPE";
const NAMES: [&str; 7] = ["ID", "N", "C", "D", "S", "X", "Y"];

/// The columns that have changed, by name.
type Values = BTreeMap<&'static str, String>;

fn out_of_line(column: &str, value: &str) -> Vec<String> {
    match column {
        "X" | "Y" => vec![
            format!("68 - XML DOC BEGIN: select {column} from T where ID = '1'"),
            format!("70 - XML_REDO := '{value}' amount: {}", value.len()),
            "71 -".to_owned(),
        ],
        "S" => vec![
            "91 - BEGIN Stmt := 'update T set S = :S where ID = ''1'';';".to_owned(),
            format!("92 - buf_c := '{value}'; DBMS_LOB.WriteAppend(TempLob, LENGTH(buf_c), buf_c);"),
            "93 -".to_owned(),
        ],
        _ => vec![
            format!("9 - BEGIN select {column} into loc_c from T where ID = '1' for update;"),
            format!("10 - buf_c := '{value}'; dbms_lob.write(loc_c, {}, 1, buf_c);", value.len()),
            format!("11 - dbms_lob.trim(loc_c, {});", value.len()),
        ],
    }
}

fn assignments(columns: &[&str], value: &str) -> String {
    columns.iter().map(|column| format!("{column} = {value}")).collect::<Vec<_>>().join(", ")
}

/// The rows of an update that gives these columns one value.
fn update(columns: &[&'static str], value: &str, rng: &mut Rng) -> Vec<String> {
    let row = |rowid, columns: &[&str], value: &str| {
        format!("3 {rowid} update T set {} where ID = '1'", assignments(columns, value))
    };
    let large = columns.iter().copied().filter(|column| *column != "N");
    let (inline, others): (Vec<_>, Vec<_>) = large.partition(|column| !matches!(*column, "X" | "Y") && rng.bool());
    let literal = format!("'{value}'");
    if others.is_empty() {
        return vec![row('A', columns, &literal)];
    }
    let mut rows = Vec::from_iter(columns.contains(&"N").then(|| row('-', &["N"], &literal)));
    rows.extend(others.iter().flat_map(|column| out_of_line(column, value)));
    rows.push(if inline.is_empty() { "0 A".to_owned() } else { row('A', &inline, &literal) });
    rows
}

fn undo(columns: &[&str]) -> String {
    let named: Vec<_> = columns.iter().copied().filter(|column| !matches!(*column, "X" | "Y")).collect();
    if named.is_empty() { "3 A!".to_owned() } else { format!("3 A! update T set {}", assignments(&named, "'old'")) }
}

/// One transaction's rows, and the values that it leaves.
fn history(rng: &mut Rng) -> (Vec<String>, Values) {
    let (mut rows, mut standing) = (vec!["6".to_owned()], Vec::new());
    for number in 0..rng.usize(2..6) {
        let count = rng.usize(1..4);
        let mut columns = rng.choose_multiple(NAMES[1..].iter().copied(), count);
        rng.shuffle(&mut columns);
        let value = format!("<v{number}/>");
        rows.extend(update(&columns, &value, rng));
        standing.push((columns, value));
        while rng.u8(..5) < 2
            && let Some((columns, _)) = standing.pop()
        {
            rows.push(undo(&columns));
        }
    }
    rows.push("7".to_owned());
    let cells = standing.iter().flat_map(|(columns, value)| columns.iter().map(|column| (*column, value.clone())));
    (rows, cells.collect())
}

/// Counts the histories that stop capture. None may give a wrong value.
fn stops(keeps_internal_rows: bool) -> usize {
    let stopped = (0..200).filter(|seed| {
        let rng = &mut Rng::with_seed(*seed);
        let (mut rows, mut expected) = history(rng);
        match keeps_internal_rows {
            true => drop(rows.splice(1..1, ["1 - insert into T(ID) values ('1')".to_owned(), "0 A".to_owned()])),
            false => rows.retain(|row| row != "0 A"),
        }
        let excluded = rng.choice(&NAMES[1..]).filter(|_| rng.bool());
        let exclusion = excluded.map(|name| format!("exclude_columns = ['{name}']")).unwrap_or_default();
        expected.retain(|name, _| Some(name) != excluded);
        let node = Node::new("", &format!("{TABLE_T}\n{exclusion}"));
        if let Err(error) = node.capture(COLUMNS, &Vec::from_iter(rows.iter().map(String::as_str))) {
            assert!(error.message().contains("cannot capture APP.T exactly"), "seed {seed}: {error}");
            return true;
        }
        let changes: Vec<_> = node.entries().iter().flat_map(|entry| entry.changes().to_vec()).collect();
        let cells = changes.iter().filter(|change| change.op == Op::Update).flat_map(|change| &change.set);
        let found: Values = cells.map(|cell| (NAMES[usize::from(cell.column)], cell.value.to_string())).collect();
        assert_eq!(found, expected, "seed {seed}, without {excluded:?}: {rows:#?}");
        false
    });
    stopped.count()
}

#[test]
fn with_internal_rows_an_undo_cancels_exactly_its_statement() {
    assert_eq!(stops(true), 0);
}

#[test]
fn without_internal_rows_an_undo_is_exact_or_stops_capture() {
    let count = stops(false);
    assert!(count < 110, "{count}");
}

#[test]
fn an_undo_of_another_row_is_not_taken_for_a_spare_one() {
    let lob = out_of_line("C", "gone");
    let rows = ["3 B update T set N = 'gone' where ID = '2'", "3 - update T set C = EMPTY_CLOB() where ID = '1'"];
    let rows = [&rows[..], &[&lob[0], &lob[1], "0 A", "3 A!", "3 B!"]].concat();
    let known = ["1 - insert into T(ID) values ('3')", "0 C"];
    let node = Node::new("", &format!("{TABLE_T}\nexclude_columns = ['C', 'D', 'S', 'X', 'Y']"));
    let changes = node.capture(COLUMNS, &[&["6"], &known[..], &rows, &["7"]].concat()).unwrap();
    assert!(changes.len() == 1 && changes[0].starts_with("Insert"), "{changes:?}");
}
