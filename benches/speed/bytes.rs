//! What a change costs on the link, against its SQL text in one gzip file.

use std::fs;
use std::path::Path;
use std::process::Command;

use redoferry_testbed::{orders, tracks};

use crate::replay::{assert_exact, replay};
use crate::support::Ran;
use crate::{Target, chart, report, scaled};

pub(crate) fn run(root: &Path, program: &str) {
    let mut bars = Vec::new();
    for (name, most) in [("orders", 10.5), ("tracks", 13.0)] {
        let folder = root.join(name);
        let workload =
            if name == "orders" { orders(&folder, scaled(20_000)) } else { tracks(&folder, scaled(100_000)) };
        let [target, text] = ["target.db", "text.sql"].map(|file| folder.join(file));
        let [_, replayed] = ["load", "run"].map(|export| replay(program, &folder.join(export), &target));
        assert_exact(&workload, &target);

        let statements = workload.committed.concat();
        fs::write(&text, String::from_iter(statements.iter().map(|(_, sql)| format!("{sql}\n")))).unwrap();
        Ran::of(Command::new("gzip").arg(&text)).succeeds();
        let zipped = text.with_extension("sql.gz").metadata().unwrap().len() as f64 / statements.len() as f64;

        let ours = replayed.link_bytes / replayed.changes;
        let baseline = format!("{zipped:.1} as SQL text with gzip");
        report(&format!("Link bytes for each change, {name}"), "", &baseline, ours, "", Target::AtMost(most));
        bars.extend([(format!("Redoferry, {name}"), ours), (format!("SQL with gzip, {name}"), zipped)]);
    }
    chart::draw("bytes.svg", "Bytes for each change; fewer is better", 1, &bars);
}
