//! The orders workload: the whole pipeline and the parser, each against other ways to do the same.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;

use crate::redo_parser::RedoParser;
use redoferry_sim::Table;
use redoferry_testbed::Workload;
use rusqlite::Connection;
use sqlparser::dialect::OracleDialect;

use crate::replay::{assert_exact, replay};
use crate::support::{OPERATOR, Ran};
use crate::{Target, chart, median, report, scaled};

const RUNS: usize = 3;
const DURABLE: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;";

/// Each change is its table's index and its SQL_REDO.
type Transactions = [Vec<(usize, String)>];

pub(crate) fn run(folder: &Path, other_build: Option<&str>) {
    let workload = redoferry_testbed::orders(folder, scaled(20_000));
    let (changes, text) = (workload.source.totals.changes as f64, script(&workload.committed));
    let [plain, other, own, target] = ["plain.db", "other.db", "own.db", "target.db"].map(|name| folder.join(name));
    shell(&plain, &(String::from_iter(workload.source.tables.iter().map(definition)) + &script(&workload.loaded)));
    let time_replay = |program: &str, loaded: &Path| {
        if !loaded.exists() {
            replay(program, &folder.join("load"), loaded);
        }
        let seconds = replay(program, &folder.join("run"), copy(loaded, &target)).seconds;
        assert_exact(&workload, &target);
        seconds
    };
    // The contenders take turns, since a shared machine's speed drifts.
    let rounds = [(); RUNS].map(|()| {
        let (shell_seconds, changed) = shell(copy(&plain, &target), &text);
        assert_eq!(changed, changes, "the baseline must do the same work");
        let paper_seconds = as_in_the_paper(&workload.committed, copy(&plain, &target));
        let other_seconds = other_build.map_or(f64::NAN, |program| time_replay(program, &other));
        [shell_seconds, paper_seconds, other_seconds, time_replay(OPERATOR, &own)]
    });
    let [shell, paper, other, ours] = [0, 1, 2, 3].map(|at| changes / median(rounds.map(|round| round[at]).into()));
    let baselines = [("the sqlite3 shell", shell, 2.0), ("the paper's design", paper, 5.0)];
    for (name, theirs, least) in baselines.into_iter().chain(other_build.map(|program| (program, other, 1.0))) {
        let [own, baseline] = [ours, theirs].map(|rate| format!("{rate:.0} changes/s"));
        let measure = format!("Replay of {changes} changes, against {name}");
        report(&measure, &own, &baseline, ours / theirs, "×", Target::AtLeast(least));
    }
    let bars =
        [("Redoferry, whole pipeline", ours), ("sqlite3 shell, target only", shell), ("The paper's design", paper)];
    chart::draw("replay.svg", "Changes a second; more is better", 0, &bars.map(|(name, rate)| (name.to_owned(), rate)));
    parsers(&folder.join("run"), &workload);
}

fn parsers(export: &Path, Workload { source, committed, .. }: &Workload) {
    let rate = |parse: &dyn Fn(&str, &str)| {
        let once = |_| {
            let started = Instant::now();
            committed.iter().flatten().for_each(|(table, sql)| parse(&source.tables[*table].name, sql));
            source.totals.changes as f64 / started.elapsed().as_secs_f64()
        };
        median((0..RUNS).map(once).collect())
    };
    let parser = RedoParser::of_export(export).unwrap();
    let ours = rate(&|table, sql| drop(black_box(parser.parse(table, sql).unwrap())));
    let theirs = rate(&|_, sql| drop(black_box(sqlparser::parser::Parser::parse_sql(&OracleDialect {}, sql).unwrap())));
    let [own, other] = [ours, theirs].map(|rate| format!("{rate:.0} statements/s"));
    report("SQL_REDO to typed values, against sqlparser", &own, &other, ours / theirs, "×", Target::AtLeast(10.0));
}

fn definition(Table { name, columns, key_length }: &Table) -> String {
    let affinity = |kind: &str| if kind.starts_with("NUMBER") { "NUMERIC" } else { "TEXT" };
    let mut parts = Vec::from_iter(columns.iter().map(|[name, kind]| format!("{name} {}", affinity(kind))));
    let key = Vec::from_iter(columns[..*key_length].iter().map(|[name, _]| name.as_str()));
    parts.extend((*key_length > 0).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
    format!("CREATE TABLE {name} ({});\n", parts.join(", "))
}

/// SQLite has no owners, and keeps a date as its text.
fn in_sqlite(sql: &str) -> String {
    sql.replace("\"APP\".", "").replace("TO_DATE(", "").replace(", 'YYYY-MM-DD HH24:MI:SS')", "")
}

fn script(transactions: &Transactions) -> String {
    let group = |group: &Transactions| {
        format!("BEGIN;\n{}COMMIT;\n", String::from_iter(group.iter().flatten().map(|(_, sql)| in_sqlite(sql) + ";\n")))
    };
    transactions.chunks(1000).map(group).collect()
}

/// Returns the seconds that it took, and the rows that it changed.
fn shell(database: &Path, script: &str) -> (f64, f64) {
    let path = database.with_extension("sql");
    fs::write(&path, format!("{DURABLE}\n{script}SELECT total_changes();")).unwrap();
    let (input, started) = (format!(".read '{}'", path.display()), Instant::now());
    let said = Ran::of(Command::new("sqlite3").arg("-bail").arg(database).arg(input)).succeeds();
    (started.elapsed().as_secs_f64(), said.lines().last().unwrap().parse().unwrap())
}

/// One thread queues each statement's text and another executes it, both with a commit for each transaction. It is
/// spared the reading of redo and the link.
fn as_in_the_paper(transactions: &Transactions, target: &Path) -> f64 {
    let texts = Vec::from_iter(transactions.iter().map(|it| Vec::from_iter(it.iter().map(|(_, sql)| in_sqlite(sql)))));
    let folder = tempfile::tempdir().unwrap();
    let open = |path: &Path| Connection::open(path).and_then(|it| it.execute_batch(DURABLE).map(|()| it)).unwrap();
    let [mut writer, reader, mut target] =
        [&folder.path().join("queue.db"), &folder.path().join("queue.db"), target].map(open);
    writer.execute_batch("CREATE TABLE queue (id INTEGER PRIMARY KEY, sql TEXT)").unwrap();
    let ((queued, ends), started) = (mpsc::channel(), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for statements in texts {
                let queue = writer.transaction().unwrap();
                for sql in statements {
                    queue.prepare_cached("INSERT INTO queue (sql) VALUES (?)").unwrap().execute([sql]).unwrap();
                }
                queue.commit().unwrap();
                queued.send(writer.last_insert_rowid()).unwrap();
            }
        });
        let mut query = reader.prepare("SELECT sql FROM queue WHERE id > ? AND id <= ?").unwrap();
        ends.into_iter().fold(0, |after, end| {
            let applying = target.transaction().unwrap();
            for sql in query.query_map([after, end], |row| row.get::<_, String>(0)).unwrap() {
                assert_eq!(applying.execute(&sql.unwrap(), []).unwrap(), 1);
            }
            applying.commit().unwrap();
            end
        });
    });
    started.elapsed().as_secs_f64()
}

/// The copy is on disk before anything is timed.
fn copy<'a>(from: &Path, to: &'a Path) -> &'a Path {
    fs::copy(from, to).unwrap();
    fs::File::open(to).unwrap().sync_all().unwrap();
    to
}
