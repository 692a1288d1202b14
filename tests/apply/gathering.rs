//! Array DML gives what one change at a time gives, in far fewer round trips.

use fastrand::Rng;
use redoferry_common::{Change, Entry, Op, TableId};

use crate::chunks::Source;
use crate::node::*;
use crate::site::*;

fn round_trips(site: &mut Site) -> u64 {
    site.texts("SELECT TO_CHAR(VALUE) FROM V$SYSSTAT WHERE NAME = 'SQL*Net roundtrips to/from client'")[0]
        .parse()
        .unwrap()
}

/// Children follow parents that come and go, and pass a few unique labels around.
fn family_history(random: &mut Rng) -> Vec<Entry> {
    let (mut parents, mut children) = ([false; 6], [None::<(usize, usize)>; 8]);
    let step = |scn| {
        let (parent, id, label) = (random.usize(..6), random.usize(..8), random.usize(..12));
        let is_free = children.iter().flatten().all(|(_, taken)| *taken != label);
        let values = [number(0, id as i64), number(1, parent as i64), number(2, label as i64)];
        let made = match (random.u8(..4), children[id]) {
            _ if !std::mem::replace(&mut parents[parent], true) => insert(parent as i64, "p"),
            (0, _) if children.iter().flatten().all(|(own, _)| *own != parent) => {
                parents[parent] = false;
                delete(parent as i64)
            }
            (1, Some(_)) => {
                children[id] = None;
                Change { table: TableId(2), ..delete(id as i64) }
            }
            (_, known) if is_free => {
                children[id] = Some((parent, label));
                let made =
                    known.map_or(change(Op::Insert, &[], &values), |_| change(Op::Update, &values[..1], &values[1..]));
                Change { table: TableId(2), ..made }
            }
            _ => update(parent as i64, &format!("p{scn}")),
        };
        transaction(scn, [made])
    };
    (1..=120).map(step).collect()
}

/// A trigger that does nothing is enough to make apply strict.
fn rows_after(entries: &[Entry], is_strict: bool, has_labels: bool) -> (Vec<String>, u64) {
    let mut site = Site::under("allow_triggers = true");
    site.execute("CREATE TABLE # (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20), BORN NUMBER(9))");
    let unique = if has_labels { "UNIQUE" } else { "" };
    site.execute(&format!(
        "CREATE TABLE #_C (ID NUMBER(9) PRIMARY KEY, PARENT NUMBER(9) REFERENCES #, LABEL NUMBER {unique})"
    ));
    for table in ["#", "#_C"].iter().filter(|_| is_strict) {
        site.execute(&format!("CREATE TRIGGER {table}_G BEFORE INSERT ON {table} FOR EACH ROW BEGIN NULL; END;"));
    }
    let child = schema(2, "APP.C", &["ID NUMBER(9)", "PARENT NUMBER(9)", "LABEL NUMBER"], &[0]);
    site.node.apply(&[schema(1, "APP.T", &Source::COLUMNS, &[0]), child]);
    let before = round_trips(&mut site);
    site.node.apply(entries);
    let trips = round_trips(&mut site) - before;
    let parents = site.texts("SELECT ID || ' ' || NAME || ' ' || BORN FROM # ORDER BY ID");
    ([parents, site.texts("SELECT ID || ' ' || PARENT || ' ' || LABEL FROM #_C ORDER BY ID")].concat(), trips)
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn gathered_and_strict_apply_end_in_the_same_rows() {
    for seed in 0..8 {
        let (entries, has_labels) = (family_history(&mut Rng::with_seed(seed)), seed % 2 == 0);
        let [(gathered, few), (strict, many)] =
            [false, true].map(|is_strict| rows_after(&entries, is_strict, has_labels));
        assert_eq!(gathered, strict, "seed {seed}");
        assert!(has_labels || few < many, "seed {seed}: {few} round trips against {many}");

        let mut source = Source::new(seed);
        let entries: Vec<_> = (0..40).map(|_| source.commit(false)).collect();
        assert_eq!(rows_after(&entries, false, false).0, source.lines(), "seed {seed}");
    }
}
