//! Array DML gives what one change at a time gives, in far fewer round trips.

use fastrand::Rng;

use super::helpers::*;
use crate::rig::*;

fn round_trips(node: &Node<Oracle>) -> u64 {
    let query = "SELECT TO_CHAR(VALUE) FROM V$SYSSTAT WHERE NAME = 'SQL*Net roundtrips to/from client'";
    node.rows(query)[0].parse().unwrap()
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

/// A trigger that does nothing is enough to turn array DML off.
fn rows_after(entries: &[Entry], has_triggers: bool, has_labels: bool) -> (Vec<String>, u64) {
    let mut node = under("allow_triggers = true");
    node.execute("CREATE TABLE APP.T (ID NUMBER(9) PRIMARY KEY, NAME VARCHAR2(20), BORN NUMBER(9))");
    let unique = if has_labels { "UNIQUE" } else { "" };
    node.execute(&format!(
        "CREATE TABLE APP.C (ID NUMBER(9) PRIMARY KEY, PARENT NUMBER(9) REFERENCES APP.T, LABEL NUMBER {unique})"
    ));
    for table in ["APP.T", "APP.C"].iter().filter(|_| has_triggers) {
        node.execute(&format!("CREATE TRIGGER {table}_G BEFORE INSERT ON {table} FOR EACH ROW BEGIN NULL; END;"));
    }
    let child = schema(2, "APP.C", &["ID NUMBER(9)", "PARENT NUMBER(9)", "LABEL NUMBER"], &[0]);
    node.apply(&[table_t(&Source::COLUMNS, &[0]), child]);
    let before = round_trips(&node);
    node.apply(entries);
    let trips = round_trips(&node) - before;
    let parents = node.rows("SELECT ID || ' ' || NAME || ' ' || BORN FROM APP.T ORDER BY ID");
    ([parents, node.rows("SELECT ID || ' ' || PARENT || ' ' || LABEL FROM APP.C ORDER BY ID")].concat(), trips)
}

#[test]
#[ignore = "needs Oracle or the lab"]
fn array_dml_and_row_by_row_apply_end_in_the_same_rows() {
    for seed in 0..8 {
        let (entries, has_labels) = (family_history(&mut Rng::with_seed(seed)), seed % 2 == 0);
        let [(arrays, few), (row_by_row, many)] =
            [false, true].map(|has_triggers| rows_after(&entries, has_triggers, has_labels));
        assert_eq!(arrays, row_by_row, "seed {seed}");
        assert!(has_labels || few < many, "seed {seed}: {few} round trips against {many}");

        let mut source = Source::new(seed);
        let entries: Vec<_> = (0..40).map(|_| source.commit(false)).collect();
        assert_eq!(rows_after(&entries, false, false).0, source.lines(), "seed {seed}");
    }
}
