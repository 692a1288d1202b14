//! Reads an export to its end, for `redoferry replay`.

use std::cell::RefCell;
use std::rc::Rc;

use redoferry_capture::Engine;
use redoferry_common::config::{Database, LiveConfig};
use redoferry_common::{Error, Result, Shutdown, random_id};
use redoferry_queue::Outbox;

use crate::export::{ExportProgress, ExportReader, ExportSummary};
use crate::source::LogMinerSource;

/// Reads the configured export to its end. `progress` receives the bytes read so far, and the total.
pub fn capture_export(
    config: &LiveConfig,
    shutdown: &Shutdown,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<ExportSummary> {
    let config = config.current();
    let Some(Database::Export(folder)) = &config.capture.database else {
        return Err(Error::usage("capture has no export to read").fix("give `export` under [database]"));
    };
    let report = Rc::new(RefCell::new(ExportProgress::default()));
    let source = LogMinerSource::new(ExportReader::complete(folder, report.clone())?, &config);
    let mut engine = Engine::new(Box::new(source), Outbox::open(&config.state_folder)?, config.clone(), random_id()?)?;
    loop {
        let is_finished = engine.pass()?;
        let (read_bytes, total_bytes) = report.borrow().bytes;
        progress(read_bytes, total_bytes);
        if is_finished {
            let mut summary = report.take().summary;
            (summary.transactions, summary.changes) = (engine.captured.transactions, engine.captured.changes);
            return Ok(summary);
        }
        if shutdown.is_requested() {
            return Err(Error::failed("stopped before the end of the export").fix("run it again"));
        }
    }
}
