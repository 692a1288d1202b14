//! Catching up over large logs, by the model's count of what LogMiner decodes.

use std::fs;
use std::sync::Arc;

use redoferry_capture::Engine;
use redoferry_common::config::Config;
use redoferry_logminer::LogMinerSource;
use redoferry_queue::Outbox;
use redoferry_testbed::Shared;

use crate::{Target, report, scaled};

const LOGS: u64 = 10;

fn peak_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

pub(crate) fn run() {
    let (folder, shared) = (tempfile::tempdir().unwrap(), Shared::new(0, 1));
    fs::create_dir(folder.path().join("policies")).unwrap();
    for (name, text) in [
        ("redoferry.toml", "node = 'a'"),
        ("policies/nodes.toml", "[[node]]\nname = 'a'\n[[node]]\nname = 'b'"),
        ("policies/p.toml", "name = 'p'\n[[table]]\nname = 'APP.T'\n[[route]]\nfrom = 'a'\nto = 'b'"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let (config, own) = (Arc::new(Config::load(folder.path()).unwrap()), shared.clone());
    let source = LogMinerSource::with_sessions(move || Ok(own.connect(0)), None, &config).unwrap();
    let mut engine = Engine::new(Box::new(source), Outbox::open(&config.state_folder).unwrap(), config, 1).unwrap();
    // Capture stands within the first log, which is therefore audited.
    while !engine.pass().unwrap() {}
    let per_log = scaled(1_000_000) as u64 / 12 * 12;
    (0..LOGS).for_each(|_| shared.server().database.fill_log(per_log));
    let (before, mut after_two_logs) = (peak_mib(), None);
    while !engine.pass().unwrap() {
        after_two_logs = after_two_logs.or((engine.captured.transactions * 12 >= 2 * per_log).then(peak_mib));
    }
    assert_eq!(engine.captured.transactions * 12, LOGS * per_log);
    let (decoded, written) = (shared.server().decoded_records, LOGS * per_log);
    let share = decoded as f64 / written as f64;
    report("redo records decoded", &decoded.to_string(), &written.to_string(), share, "×", Target::AtMost(1.3));
    let [all, two] = [peak_mib(), after_two_logs.unwrap()].map(|peak| peak - before);
    report(
        "memory for ten logs, against two",
        &format!("{all:.0} MiB"),
        &format!("{two:.0} MiB"),
        all / two,
        "×",
        Target::AtMost(1.3),
    );
}
