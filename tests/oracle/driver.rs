//! What the thin driver makes of awkward replies.

use std::env;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use redoferry_common::config::OracleLogin;
use redoferry_common::{Class, Column, ColumnType, ErrorKind, Value};
use redoferry_oracle::{Bind, Flow, Row, Select, values};

use crate::database::{Database, SOURCE};
use crate::lobs::Protocol;
use crate::rig::{EVERY_TABLE, PLAIN, Rig};

#[derive(Default)]
struct Meter {
    reply_bytes: AtomicUsize,
    longest_reply_bytes: AtomicUsize,
}

impl Meter {
    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream, carries_replies: bool) {
        let mut buffer = [0; 8192];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let reply_bytes = if carries_replies { self.reply_bytes.load(SeqCst) + length } else { 0 };
            self.reply_bytes.store(reply_bytes, SeqCst);
            self.longest_reply_bytes.fetch_max(reply_bytes, SeqCst);
            if to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_replies_whose_end_is_not_marked_stay_short() {
    let (source, user) = (env::var(SOURCE).unwrap(), env::var("REDOFERRY_TEST_USER").unwrap());
    let (address, service) = source.split_once('/').unwrap();
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpStream::connect(address).unwrap());
    let connect = format!("{}/{service}", listener.local_addr().unwrap());
    let meter = Arc::new(Meter::default());
    let shared = meter.clone();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| shared.carry(&server, &client, true));
            shared.carry(&client, &server, false);
        });
    });
    let login = OracleLogin::with_password_env(&connect, &user, "REDOFERRY_TEST_PASSWORD");
    let query = "SELECT RPAD(TO_CHAR(LEVEL), 200, '.') FROM DUAL CONNECT BY LEVEL <= 2500";
    assert_eq!(redoferry_oracle::connect(&login).unwrap().rows(query, &[]).unwrap().len(), 2500);
    assert!(meter.longest_reply_bytes.load(SeqCst) < 64 << 10, "{:?}", meter.longest_reply_bytes);
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_session_is_given_up_once_a_reply_is_left_half_read() {
    let mut session = Database::connect(SOURCE, "").session;
    assert_eq!(session.rows("SELECT NOTHING FROM DUAL", &[]).err().unwrap().ora(), Some(904));
    let invalid = "SELECT UTL_RAW.CAST_TO_VARCHAR2(HEXTORAW('FF')), RPAD('.', 4000) FROM DUAL CONNECT BY LEVEL <= 9";
    assert_eq!(session.rows(invalid, &[]).err().unwrap().class(), Class::Failed);
    let next = session.rows("SELECT 1 FROM DUAL", &[]).err().unwrap();
    assert!(next.kind() == ErrorKind::Unavailable && next.message().contains("character set"), "{next}");
}

const MARKED_ROWS: &str = "SELECT RPAD(TO_CHAR(LEVEL), 300, 'é'), LEVEL FROM DUAL CONNECT BY LEVEL <= 90 UNION ALL \
                           SELECT 'mark', 0 FROM DUAL";

#[test]
#[ignore = "needs the lab"]
fn lab_an_error_in_the_middle_of_a_reply_keeps_its_code() {
    for release in [19, 23] {
        let _protocol = Protocol::of_release(release);
        let mut source = Database::connect(SOURCE, "");
        source.run("BEGIN LAB.FAIL_REPLY(1555, 'mark'); END;");
        let error = source.session.rows(MARKED_ROWS, &[]).err().unwrap();
        assert_eq!((error.ora(), error.message()), (Some(1555), "ORA-01555: on request of the test"));
        assert_eq!(source.session.rollback().unwrap_err().kind(), ErrorKind::Unavailable);
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_capture_goes_on_after_an_error_in_the_middle_of_the_mined_rows() {
    let mut rig = Rig::new(&[PLAIN], EVERY_TABLE);
    rig.start();
    rig.wait();
    rig.source.run("BEGIN LAB.FAIL_REPLY(310, 'name 90'); END;");
    rig.source
        .commit(&["INSERT INTO #.T SELECT LEVEL, RPAD('name ' || LEVEL, 40, '.') FROM DUAL CONNECT BY LEVEL <= 90"]);
    rig.await_at_target("SELECT TO_CHAR(COUNT(*)) FROM #.T", &["90"]);
    assert!(rig.hq.log().contains("ORA-00310"), "{}", rig.hq.log());
}

#[test]
#[ignore = "needs the lab"]
fn lab_a_query_or_read_of_lobs_that_failed_keeps_its_code_and_works_the_next_time() {
    for length in [10, 20_000] {
        let mut rig = Rig::new(&["T (B BLOB)"], EVERY_TABLE);
        let content = b"mark".repeat(length);
        rig.source
            .session
            .execute(&format!("INSERT INTO {}.T VALUES (:1)", rig.schema), &[Bind::Blob(content.clone())])
            .unwrap();
        rig.source.commit(&["BEGIN LAB.FAIL_REPLY(1555, 'mark'); END;"]);
        let column = Column { id: 0, name: "B".to_owned(), column_type: ColumnType::parse("BLOB"), nullable: true };
        let select = Select::new([&column], &format!("{}.T", rig.schema), None);
        let read = |source: &mut Database| {
            source.session.select(&select, &mut |mut row| {
                assert_eq!(values::read(&column, row.0.remove(0))?.content(), Some(&content[..]));
                Ok(Flow::Continue)
            })
        };
        assert_eq!(read(&mut rig.source).unwrap_err().ora(), Some(1555));
        // The long one was broken off in the middle, which costs the session.
        let mut source = if length == 10 { rig.source } else { rig.another_writer() };
        read(&mut source).unwrap();
    }
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn repeated_columns_are_read_rightly_when_a_query_runs_again() {
    let mut source = Database::connect(SOURCE, "");
    let query = format!("SELECT {} TO_CHAR(LEVEL) FROM DUAL CONNECT BY LEVEL <= 150", "'same', ".repeat(20));
    for _ in 0..2 {
        let mut found = Vec::new();
        let mut keep = |row: Row| {
            found.push(format!("{} {}", row.text(19), row.text(20)));
            Ok(if found.len() < 3 { Flow::Continue } else { Flow::Stop })
        };
        source.session.query(&query, &[], &mut keep).unwrap();
        assert_eq!(found, ["same 1", "same 2", "same 3"]);
    }
}

#[test]
#[ignore = "needs the lab"]
fn lab_national_text_is_read_exact_under_the_national_set_utf8() {
    let mut rig = Rig::new(&["T (A NVARCHAR2(2000), B NCHAR(4), C NCLOB)"], EVERY_TABLE);
    let texts = ["ab".to_owned(), "船".repeat(666), "船😀".repeat(223), "😀é".repeat(600)];
    for text in &texts {
        let statement = format!("INSERT INTO {}.T VALUES (:1, 'é', :2)", rig.schema);
        rig.source.session.execute(&statement, &[text.as_str().into(), text.as_str().into()]).unwrap();
    }
    rig.source.commit(&["INSERT INTO #.T VALUES (NULL, NULL, EMPTY_CLOB())"]);
    rig.source.run("BEGIN LAB.SET_NATIONAL_CHARACTER_SET('UTF8'); END;");
    let found = catch_unwind(AssertUnwindSafe(|| rig.another_writer().content("T")));
    rig.source.run("BEGIN LAB.SET_NATIONAL_CHARACTER_SET('AL16UTF16'); END;");
    let mut expected = Vec::from(texts.map(|text| vec![Value::text(&text), Value::text("é   "), Value::text(&text)]));
    expected.push(vec![Value::Null, Value::Null, Value::text("")]);
    assert_eq!(found.unwrap(), Some(expected));
}

/// As the listener of a cluster does.
#[test]
#[ignore = "needs the lab"]
fn lab_a_login_passes_over_a_dead_address_and_follows_a_redirect() {
    let (source, user) = (env::var(SOURCE).unwrap(), env::var("REDOFERRY_TEST_USER").unwrap());
    let (server, service) = source.split_once('/').unwrap();
    let address = |at: &str| format!("(ADDRESS=(PROTOCOL=TCP)(HOST={}))", at.replace(':', ")(PORT="));
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = listeners.each_ref().map(|it| address(&it.local_addr().unwrap().to_string())).concat();
    let data = format!("(CONNECT_DATA=(SERVICE_NAME={service}))");
    let text = format!("{}\0(DESCRIPTION={data})", address(server));
    thread::spawn(move || {
        let [dead, redirecting] = listeners;
        drop(dead.accept());
        let (mut client, _) = redirecting.accept().unwrap();
        let length = text.len() as u8;
        let packets =
            [&[0, 10, 0, 0, 5, 2, 0, 0, 0, length], &[0, length + 10, 0, 0, 6, 0, 0, 0, 0, 64], text.as_bytes()];
        client.write_all(&packets.concat()).and_then(|()| std::io::copy(&mut client, &mut std::io::sink()))
    });
    let connect = format!("(DESCRIPTION=(ADDRESS_LIST={addresses}){data})");
    let login = OracleLogin::with_password_env(&connect, &user, "REDOFERRY_TEST_PASSWORD");
    let mut session = redoferry_oracle::connect(&login).unwrap();
    session.execute("BEGIN LAB.FAIL_REPLY(1555, 'mark'); END;", &[]).unwrap();
    assert_eq!(session.rows(MARKED_ROWS, &[]).err().unwrap().ora(), Some(1555));
}
