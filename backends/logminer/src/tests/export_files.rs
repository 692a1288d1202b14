//! The files of a growing export, as they come, change and go.

use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;

use redoferry_capture::Engine;
use redoferry_common::{Error, Result};
use redoferry_queue::PassCommit;
use serde_json::{Value, json};

use super::Node;
use crate::source::LogMinerSource;

/// A node that reads its export as it grows. APP.T has no key, so a row that comes twice is sent twice.
struct Growing {
    node: Node,
    engine: Option<Engine>,
    /// Whether capture starts afresh for each read.
    restarts: bool,
}

fn table(name: &str) -> Value {
    json!({"owner": "APP", "name": name, "columns": [{"name": "ID", "type": "NUMBER"}]})
}

/// The START, insert and COMMIT of transaction `id`, at SCNs from ten times that.
fn rows_of(id: u32) -> [Value; 3] {
    let xid = format!("0100{:02X}00{:08X}", id % 7, id.swap_bytes());
    let mut rows =
        [(0, 6), (1, 1), (2, 7)].map(|(at, code)| json!({"SCN": id * 10 + at, "XID": xid, "OPERATION_CODE": code}));
    (rows[1]["SEG_OWNER"], rows[1]["TABLE_NAME"]) = (json!("APP"), json!("T"));
    rows[1]["SQL_REDO"] = json!(format!("insert into T(ID) values ('{id}')"));
    rows
}

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn redo(ids: RangeInclusive<u32>) -> String {
    ids.map(|id| lines(&rows_of(id))).collect()
}

/// Runs a test on a capture that keeps running, and on one that restarts.
fn both_ways(test: impl Fn(&mut Growing)) {
    for restarts in [false, true] {
        let mut growing = Growing { node: Node::new("", "[[table]]\nname = 'APP.*'"), engine: None, restarts };
        growing.write("tables.json", json!([table("T")]).to_string());
        test(&mut growing);
    }
}

impl Growing {
    fn write(&mut self, name: &str, text: impl AsRef<[u8]>) -> &mut Self {
        self.node.write(name, text);
        self
    }

    fn append(&mut self, name: &str, text: impl AsRef<[u8]>) -> &mut Self {
        let file = fs::File::options().create(true).append(true).open(self.node.path().join(name));
        file.unwrap().write_all(text.as_ref()).unwrap();
        self
    }

    fn rename(&mut self, from: &str, to: &str) -> &mut Self {
        let [from, to] = [from, to].map(|name| self.node.path().join(name));
        fs::create_dir_all(to.parent().unwrap()).and_then(|()| fs::rename(from, to)).unwrap();
        self
    }

    fn remove(&mut self, name: &str) -> &mut Self {
        fs::remove_file(self.node.path().join(name)).unwrap();
        self
    }

    fn read(&mut self) -> Result<()> {
        let mut engine = match self.engine.take().filter(|_| !self.restarts) {
            Some(engine) => engine,
            None => {
                let config = self.node.config().into();
                let source = Box::new(LogMinerSource::export(self.node.path(), &config)?);
                Engine::new(source, self.node.outbox(), config, redoferry_common::random_id()?)?
            }
        };
        while !engine.pass()? {}
        self.engine = Some(engine);
        Ok(())
    }

    #[track_caller]
    fn has_sent(&mut self, ids: impl IntoIterator<Item = u32>) -> &mut Self {
        assert_eq!(self.node.lines(), Vec::from_iter(ids.into_iter().map(|id| format!("Insert [] ID = {id}"))));
        self
    }

    #[track_caller]
    fn sends(&mut self, ids: impl IntoIterator<Item = u32>) -> &mut Self {
        self.read().unwrap();
        self.has_sent(ids)
    }

    /// Asserts that capture stops for this cause, and stays stopped.
    #[track_caller]
    fn stops(&mut self, cause: &str) -> &mut Self {
        for error in [self.read(), self.read()].map(Result::<(), Error>::unwrap_err) {
            assert!(error.message().contains(cause) && error.next_step().is_some(), "{error}");
        }
        self
    }

    /// Leaves only what version 1 saved of the position.
    fn forget_all_but_the_last_file(&mut self) -> &mut Self {
        let mut pass = PassCommit::default();
        pass.forget("source/export order");
        (0..9).for_each(|number| pass.forget(format!("source/export file/{number:020}")));
        self.engine = None;
        self.node.outbox().commit_pass(&pass).unwrap();
        self
    }
}

#[test]
fn files_are_read_in_the_order_of_their_scns_whatever_their_names() {
    both_ways(|export| {
        export.write("9.jsonl", redo(1..=1)).sends([1]).write("10.jsonl", redo(2..=2)).sends(1..=2);
        export.write("31-dec.JSON", redo(3..=3)).write("01-jan.ndjson", redo(4..=4)).write("empty.jsonl", "\r\n");
        export.sends(1..=4);
    });
}

#[test]
fn a_file_that_was_read_may_be_renamed_copied_moved_or_removed() {
    both_ways(|export| {
        export.write("1.jsonl", redo(1..=2)).write("2.jsonl", redo(3..=3)).write("2 (copy).jsonl", redo(3..=3));
        export.sends(1..=3).write("z.jsonl", redo(1..=2).replace('\n', "\r\n")).sends(1..=3).remove("2 (copy).jsonl");
        export.rename("2.jsonl", "0.jsonl").append("0.jsonl", redo(4..=4)).sends(1..=4);
        export.rename("1.jsonl", "done/1.jsonl").remove("0.jsonl").sends(1..=4);
        export.write("0.jsonl", redo(5..=5)).sends(1..=5).write("0.jsonl", redo(6..=6)).sends(1..=6);
        export.write(".new", redo(6..=7)).sends(1..=6).rename(".new", "0.jsonl").sends(1..=7);
    });
}

#[test]
fn a_file_that_comes_late_or_overlaps_stops_capture_until_it_is_gone() {
    both_ways(|export| {
        export.write("1.jsonl", redo(1..=1)).write("3.jsonl", redo(3..=4)).sends([1, 3, 4]);
        for rows in [redo(2..=2), redo(4..=5), lines(&rows_of(4)[2..])] {
            export.write("2.jsonl", rows).stops("come twice, or late").remove("2.jsonl").sends([1, 3, 4]);
        }
        export.write("5.jsonl", lines(&rows_of(5)[..2])).write("6.jsonl", lines(&rows_of(5)[1..]));
        export.stops("6.jsonl:1: this file begins at SCN 51");
        export.write("6.jsonl", lines(&rows_of(5)[2..])).sends([1, 3, 4, 5]);
        export.append("6.jsonl", redo(5..=5)).stops("6.jsonl:2: transaction").has_sent([1, 3, 4, 5]);
    });
}

#[test]
fn a_file_that_was_read_and_has_changed_stops_capture_until_it_is_put_back() {
    both_ways(|export| {
        export.write("1.jsonl", redo(1..=2)).write("2.jsonl", redo(3..=4)).sends(1..=4);
        for (name, ids) in [("1.jsonl", 1..=2), ("2.jsonl", 3..=4)] {
            let (first, last) = (*ids.start(), *ids.end());
            let other = redo(ids.clone()).replace(&format!("'{last}'"), "'9'");
            export.write(name, &other).stops("differs from the 6 rows");
            export.write(name, redo(ids.clone())).sends(1..=4);
            export.write(name, other + &redo(5..=5)).stops("differs from the 6 rows");
            export.write(name, redo(first..=first)).stops("is shorter than the 6 rows");
            export.write(name, redo(ids)).sends(1..=4);
        }
        export.append("1.jsonl", redo(5..=5)).stops("has gained rows");
    });
}

#[test]
fn a_file_that_goes_before_it_is_read_to_its_end_is_missed() {
    both_ways(|export| {
        let text = redo(1..=2);
        export.write("1.jsonl", &text[..text.len() - 9]).sends([1]).remove("1.jsonl").write("2.jsonl", redo(3..=3));
        export.stops("with only 5 rows read").write("a.jsonl", text).sends(1..=3);
    });
}

#[test]
fn a_file_may_be_written_a_few_bytes_at_a_time_in_any_form() {
    let mut rows: Vec<_> = (1..=2).flat_map(rows_of).collect();
    let mut rest = rows[4].clone();
    (rows[4]["SQL_REDO"], rows[4]["CSF"], rest["SQL_REDO"]) =
        (json!("insert into T(ID) "), json!(1), json!("values ('2')"));
    rows.insert(5, rest);
    let spool = format!(
        "SQL> @export\n\nJSON\n----\n{}\nJSON\n----\n{}\n7 rows selected.\n",
        lines(&rows[..2]),
        lines(&rows[2..])
    );
    let document = format!("{:#}", json!({"results": [{"columns": [{"name": "SCN"}], "items": rows}]}));
    let utf16 = format!("\u{feff}{}", lines(&rows).trim_end()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [spool.into_bytes(), document.into_bytes(), utf16] {
        both_ways(|export| {
            for piece in bytes.chunks(if export.restarts { 97 } else { 13 }) {
                export.append("1.jsonl", piece).read().unwrap();
            }
            export.has_sent(1..=2).write("2.jsonl", redo(3..=3)).sends(1..=3);
        });
    }
}

#[test]
fn a_later_file_waits_for_one_that_is_half_written() {
    both_ways(|export| {
        let text = redo(1..=2);
        export.write("2.jsonl", redo(3..=3)).write("1.jsonl", &text[..9]).stops("in the middle").has_sent([]);
        export.append("1.jsonl", &text[9..text.len() - 9]).stops("in the middle").has_sent([1]);
        export.append("1.jsonl", &text[text.len() - 9..]).sends(1..=3);
    });
}

#[test]
fn no_file_that_may_hold_redo_is_skipped() {
    both_ways(|export| {
        export.write("README.txt", "SCN 1 to 9").write("facts.json", "{\"SCN\": 9}").write("2.jsonl.part", redo(2..=2));
        export.write("1.jsonl", redo(1..=1)).sends([1]);
        for name in ["2.csv", "2.jsonl.GZ", "2.lst", "2", "more/2.jsonl", "more/deeper/2.json"] {
            export.write(name, redo(2..=2)).stops("would be skipped").remove(name);
        }
        export.rename("2.jsonl.part", "2.jsonl").sends(1..=2);
    });
}

#[test]
fn changes_without_a_start_stop_capture_until_the_file_is_corrected_or_they_roll_back() {
    both_ways(|export| {
        let [_, insert, mut end] = rows_of(3);
        export.write("1.jsonl", redo(1..=1)).write("2.jsonl", lines(&rows_of(2)[1..2]));
        export.stops("2.jsonl:1: transaction").has_sent([1]).write("2.jsonl", redo(2..=2)).sends(1..=2);
        end["OPERATION_CODE"] = json!(36);
        export.append("2.jsonl", lines(&[insert])).stops("START was never read").append("2.jsonl", lines(&[end]));
        export.sends(1..=2);
    });
}

#[test]
fn a_table_that_tables_json_lacks_or_misspells_stops_capture_until_it_is_listed() {
    both_ways(|export| {
        export.write("1.jsonl", redo(1..=1).replace("\"APP\"", "\"app\"")).stops("this row is of app.T");
        export.write("1.jsonl", redo(1..=1) + &redo(2..=2).replace("\"APP\"", "\"OTHER\"")).sends([1]);
        export.append("1.jsonl", redo(3..=3).replace("\"T\"", "\"U\"")).stops("a policy names APP.U");
        export.write("tables.json", json!([table("T"), table("u")]).to_string()).stops("tables.json lists APP.");
        export.write("tables.json", json!([table("T"), table("U")]).to_string()).sends([1, 3]);
    });
}

#[test]
fn rows_of_another_object_or_container_under_a_captured_name_stop_capture() {
    let with = |id: u32, fields: &str| redo(id..=id).replace("{", &format!("{{{fields},"));
    let listing = |ids: &[u64]| {
        let mut table = table("V");
        table["object_ids"] = json!(ids);
        json!([table]).to_string()
    };
    both_ways(|export| {
        export.write("tables.json", listing(&[5]));
        export.write("1.jsonl", with(1, "\"DATA_OBJ#\":6,\"SRC_CON_ID\":3").replace("\"T\"", "\"V\""));
        export.stops("unknown DATA_OBJ# 6").write("tables.json", listing(&[5, 6])).sends([1]);
        export.append("1.jsonl", with(2, "\"DATA_OBJ#\":5,\"SRC_CON_ID\":4")).stops("container 4");
    });
}

#[test]
fn a_position_in_name_order_goes_on_with_the_files_that_it_skipped() {
    both_ways(|export| {
        export.write("8.jsonl", redo(1..=1)).write("9.jsonl", redo(2..=2)).sends(1..=2).forget_all_but_the_last_file();
        export.append("9.jsonl", redo(3..=3)).write("10.jsonl", redo(4..=4)).sends(1..=4);
        export.forget_all_but_the_last_file().remove("10.jsonl").remove("8.jsonl").remove("9.jsonl");
        export.write("11.jsonl", redo(5..=5)).stops("no longer has the 3 rows").write("10.jsonl", "").sends(1..=5);
    });
    both_ways(|export| {
        export.write("9.jsonl", redo(1..=1)).write("90.jsonl", redo(3..=3)).sends([1, 3]);
        export.forget_all_but_the_last_file();
        export.write("10.jsonl", redo(2..=2)).stops("10.jsonl:1: this file begins at SCN 20");
    });
}
