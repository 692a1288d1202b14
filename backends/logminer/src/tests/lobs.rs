//! The forms in which LogMiner shows LOBs, XML and 32K strings.

use redoferry_common::Op;

use super::{Node, TABLE_T, assert_fails, committed};

const COLUMNS: &str = "ID NUMBER, C CLOB, B BLOB";
const INSERT: &str = "1 - insert into T(ID,C,B) values ('1',EMPTY_CLOB(),EMPTY_BLOB())";

fn locator(rowid: char, column: &str) -> String {
    format!("9 {rowid} DECLARE loc_c CLOB; BEGIN select {column} into loc_c from T where ID = '1' for update;")
}

fn write(offset: usize, text: &str) -> String {
    format!("10 - buf_c := '{text}'; dbms_lob.write(loc_c, {}, {offset}, buf_c);", text.chars().count())
}

const WRITE_BYTES: &str = "10 - buf_b := HEXTORAW('ff4a'); dbms_lob.write(loc_b, 2, 1, buf_b);";

#[test]
fn the_rows_of_one_insert_become_one_change() {
    let rows =
        [INSERT, &locator('-', "C"), &write(1, "😀b"), &write(3, "c"), "3 A update T set B = NULL where ID = '1'"];
    assert_eq!(committed(COLUMNS, &rows).unwrap(), ["Insert [] ID = 1, C = 😀bc, B = NULL"]);
}

#[test]
fn writes_that_cover_the_trimmed_length_replace_the_value_and_others_patch_it() {
    let overwrite = [&locator('-', "C"), &write(1, "ab"), &write(3, "c"), "11 - dbms_lob.trim(loc_c, 3);"];
    assert_eq!(committed(COLUMNS, &overwrite).unwrap(), ["Update [ID = 1] C = abc"]);
    let patches = [
        &locator('A', "C"),
        &write(1, "ab"),
        "11 - dbms_lob.trim(loc_c, 9);",
        "29 - e_len := 2; dbms_lob.erase(loc_c, e_len, 5);",
    ];
    assert_eq!(
        committed(COLUMNS, &patches).unwrap(),
        [
            "LobWrite { offset: 0 } [ID = 1] C = ab",
            "LobTrim { length: 9 } [ID = 1] C = NULL",
            "LobErase { offset: 4, length: 2 } [ID = 1] C = NULL"
        ]
    );
}

#[test]
fn a_large_lob_travels_in_pieces() {
    let piece = "é".repeat(1000);
    let writes: Vec<_> = (0..1000).map(|index| write(1 + index * 1000, &piece)).collect();
    let (node, start) = (Node::new("", TABLE_T), locator('-', "C"));
    let writes: Vec<_> = writes.iter().map(String::as_str).collect();
    node.capture(COLUMNS, &[&["6", INSERT, &start], &writes[..500]].concat()).unwrap();
    node.capture(COLUMNS, &[&writes[500..], &["7"]].concat()).unwrap();
    let changes: Vec<_> = node.entries().iter().flat_map(|entry| entry.changes().to_vec()).collect();
    assert!(changes.len() > 3);
    assert!(changes[1..].iter().all(|change| change.op == Op::LobAppend && change.weight() < 600 << 10));
    let cells = changes.iter().flat_map(|change| &change.set).filter(|cell| cell.column == 1);
    assert!(cells.map(|cell| cell.value.to_string()).collect::<String>() == piece.repeat(1000));
}

#[test]
fn a_basicfile_may_write_before_its_row() {
    let rows = [&write(1, "ab"), &write(3, "c"), "1 A insert into T(ID,C,B) values ('1',EMPTY_CLOB(),NULL)"];
    assert_eq!(committed(COLUMNS, &rows).unwrap(), ["Insert [] ID = 1, C = abc, B = NULL"]);
    assert_fails(committed(COLUMNS, &rows[..2]), "without the row that it belongs to");
}

#[test]
fn an_undo_cancels_one_statement_however_its_rows_were_grouped() {
    let (c, b) = (locator('-', "C"), locator('-', "B"));
    let undo = |set: &str| format!("3 A! update T set {set}");
    let update = "3 A update T set B = HEXTORAW('01') where ID = '1'";
    let separate_update = [INSERT, &c, &write(1, "kept"), update, &undo("B = EMPTY_BLOB()")];
    assert_eq!(committed(COLUMNS, &separate_update).unwrap(), ["Insert [] ID = 1, C = kept, B ="]);

    let both = [&c[..], &write(1, "x"), &b, WRITE_BYTES];
    let undone = |undos: &[&str]| committed(COLUMNS, &[&both, undos].concat());
    assert_eq!(undone(&[&undo("C = EMPTY_CLOB(), B = EMPTY_BLOB()")]).unwrap(), [""; 0]);
    assert_eq!(undone(&[&undo("B = EMPTY_BLOB()"), &undo("C = EMPTY_CLOB()")]).unwrap(), [""; 0]);
    assert_fails(undone(&[&undo("B = EMPTY_BLOB()")]), "can only be read from the table");
}

#[test]
fn xml_and_32k_strings_are_put_together() {
    let columns = "ID NUMBER, X XMLTYPE, S VARCHAR2(32767)";
    let rows = [
        "1 A insert into T(ID,X,S) values ('1',XMLType('<a/>'),LM_EMPTY_STRING)",
        "68 - XML DOC BEGIN: select X from T where ID = '1'",
        "70 - XML_REDO := HEXTORAW('3c623ec3:4",
        "70 - XML_REDO := HEXTORAW('a93c2f623e'):5",
        "71 -",
        "6",
        "3 B update T set S = LM_EMPTY_STRING where ID = '2'",
        "91 - DECLARE TempLob CLOB; Stmt CLOB; BEGIN Stmt := 'update T set S = :S where ID = ''2'';'; dbms_lob.createtemporary(TempLob, TRUE);",
        "92 - buf_c := 'it's'; DBMS_LOB.WriteAppend(TempLob, LENGTH(buf_c), buf_c);",
        "92 - buf_c := '!'; dbms_lob.write(TempLob, 1, 5, buf_c);",
        "93 -",
    ];
    let expected = [
        "Insert [] ID = 1, X = <a/>, S = NULL",
        "Update [ID = 1] X = <b>é</b>",
        "Update [ID = 2] S = NULL",
        "Update [ID = 2] S = it's!",
    ];
    assert_eq!(committed(columns, &rows).unwrap(), expected);
    let binary = [rows[1], "70 - XML_REDO := HEXTORAW('9f0163'):3", "71 -"];
    assert_fails(committed(columns, &binary), "column X of row (ID = 1) can only be read from the table");
}

/// Rows on `T (ID, N, C, D)` in brief: `C` is a locator, `C@` one with a ROWID, `=text` and `2=text` are writes, a number
/// is a trim, `set …` an update with a dummy ROWID, `SET …` one with a real ROWID, and `undo …` an undo row.
fn in_brief(rows: &str) -> redoferry_common::Result<String> {
    let expand = |row: &str| match (row.split_once(' '), row.split_once('=')) {
        (Some(("set", list)), _) => format!("3 - update T set {list} where ID = '1'"),
        (Some(("SET", list)), _) => format!("3 A update T set {list} where ID = '1'"),
        (Some(("undo", list)), _) => format!("3 A! update T set {list}"),
        (Some(_), _) => row.to_owned(),
        (_, Some((offset, text))) => write(offset.parse().unwrap_or(1), text),
        _ if row.parse::<u8>().is_ok() => format!("11 - dbms_lob.trim(loc_c, {row});"),
        _ => locator(if row.ends_with('@') { 'A' } else { '-' }, row.trim_end_matches('@')),
    };
    let rows: Vec<_> = rows.replace("<>", "EMPTY_CLOB()").split("; ").map(expand).collect();
    let lines = committed("ID NUMBER, N VARCHAR2(9), C CLOB, D CLOB", &Vec::from_iter(rows.iter().map(String::as_str)));
    Ok(lines?.join("; ").replace("Update [ID = 1] ", ""))
}

#[test]
fn an_undo_takes_all_of_its_statement_and_none_of_the_one_before() {
    for (rows, expected) in [
        ("C; =big; 3; SET D = 'x'; undo D = 'd'", "C = big"),
        ("C; =big; 3; SET C = 'x'; undo C = <>", "C = big"),
        ("C; =big; 3; SET D = 'x'; undo D = 'd'; undo C = 'c'", ""),
        ("C; =big; 3; C; 1; undo C = <>", "C = big"),
        ("set N = 'kept', C = <>; C; =big; SET D = 'x'; undo D = 'd'", "N = kept, C = big"),
        ("set N = 'kept', C = <>; C; =big; D; =xyz; 3; undo D = 'd'", "N = kept, C = big"),
        ("SET C = <>; C; =big; undo C = NULL", ""),
        ("SET C = <>; C; =big; 3; undo C = <>", "C ="),
        ("SET N = 'gone'; C; =big; 3; undo N = 'n', C = 'c'", ""),
        (
            "1 - insert into T(ID,C,D) values (1,<>,<>); C; =x; 1; D; =y; 1; undo C = <>, D = <>",
            "Insert [] ID = 1, C = , D =",
        ),
        ("255 A Unsupported; 2 A! delete from T", ""),
    ] {
        assert_eq!(in_brief(rows).unwrap(), expected, "{rows}");
    }
    assert_fails(in_brief("C@; =x; 2=y; undo C = <>"), "can only be read from the table");
}

#[test]
fn lob_rows_never_go_to_the_row_of_the_statement_before() {
    for (rows, expected) in [
        ("C; =big; 3; =new; 1 - insert into T(ID,C) values (3,<>)", "C = big; Insert [] ID = 3, C = new"),
        ("3; =new; 1 - insert into T(ID,C) values (3,<>)", "Insert [] ID = 3, C = new"),
        (
            "1 B insert into T(ID) values (2); 1 - insert into T(ID,C) values (1,<>); C; =big; 3 B update T set C = 'x' where",
            "Insert [] ID = 2; Insert [] ID = 1, C = big; Update [ID = 2] C = x",
        ),
    ] {
        assert_eq!(in_brief(rows).unwrap(), expected, "{rows}");
    }
    assert!(in_brief("1 A insert into T(ID) values (1); 3 B ").is_err());
    assert_fails(
        committed("ID NUMBER, X XMLTYPE", &[&locator('-', "SYS_NC00003$"), &write(1, "<b/>")]),
        "column X of row (ID = 1) can only be read from the table",
    );
}

#[test]
fn a_32k_string_comes_with_its_quotes_as_they_are() {
    let start = "91 - BEGIN DBMS_LOB.CreateTemporary(TempLob, FALSE); Stmt := 'update T set S = :S where ID = ''1'';';";
    let call = "; \n DBMS_LOB.WriteAppend(TempLob, LENGTH(buf_c), buf_c); \n";
    for (column_type, assignment, expected) in [
        ("VARCHAR2(8000)", "buf_c := 'it's; a''b := /* --'".to_owned(), Some("it's; a''b := /* --")),
        ("VARCHAR2(8000)", "buf_c := ''quoted''".to_owned(), Some("'quoted'")),
        ("NVARCHAR2(8000)", "buf_nc := '''é'''".to_owned(), Some("'é'")),
        ("RAW(8000)", "buf_b := HEXTORAW('ff4a')".to_owned(), Some("FF4A")),
        ("VARCHAR2(8000)", format!("buf_c := 'a'{call} buf_c := 'b'"), None),
    ] {
        let lines =
            committed(&format!("ID NUMBER, S {column_type}"), &[start, &format!("92 - {assignment}{call}"), "93 -"]);
        assert_eq!(lines.ok(), expected.map(|value| vec![format!("Update [ID = 1] S = {value}")]), "{assignment}");
    }
}

#[test]
fn text_in_hex_is_taken_only_if_it_has_one_reading() {
    for (character_set, column, hex, amount, expected) in [
        ("AL32UTF8", "C", "006100e9", 2, Some("aé")),
        ("AL32UTF8", "C", "61c3a9", 2, Some("aé")),
        // Two Cyrillic letters in UTF-8, or two Korean syllables in UTF-16.
        ("AL32UTF8", "C", "d0b4d0b0", 2, None),
        ("ZHS16GBK", "C", "b2b9b8f8", 2, None),
        ("WE8ISO8859P1", "C", "61e9", 2, Some("aé")),
        ("WE8ISO8859P1", "C", "61e9", 1, None),
        ("WE8ISO8859P1", "N", "61e9", 2, None),
    ] {
        let node = Node::new("", TABLE_T);
        node.write("source.json", format!(r#"{{"character_set": "{character_set}"}}"#));
        let write = format!("10 - buf_c := HEXTORAW('{hex}'); dbms_lob.write(loc_c, {amount}, 1, buf_c);");
        let lines = node.capture("ID NUMBER, C CLOB, N NCLOB", &["6", &locator('A', column), &write, "7"]);
        let expected = expected.map(|text| vec![format!("LobWrite {{ offset: 0 }} [ID = 1] {column} = {text}")]);
        assert_eq!(lines.ok(), expected, "{character_set} {hex}");
    }
}
