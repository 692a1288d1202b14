//! The feedback table: each destination's progress and failure, where the source's own applications can see them.

use std::collections::BTreeMap;
use std::time::Duration;

use redoferry_common::config::Config;
use redoferry_common::{Error, Instant, Result, TableName};
use redoferry_queue::{Delivery, OutStream, Outbox, Role, Severity};

use crate::reports::show;
use crate::source::{FeedbackRow, rules_for};

const SUBJECT: &str = "feedback table";
const WRITE_PAUSE: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// Fits 4000 bytes in any character set.
const TEXT_CHARACTERS_MAX: usize = 1000;

/// Refuses a policy that captures the feedback table, since each write would be confirmed and so cause the next.
pub fn check_feedback_table(config: &Config) -> Result<()> {
    let Some(table) = &config.capture.feedback_table else { return Ok(()) };
    let Some(rule) = rules_for(config, table).next() else { return Ok(()) };
    Err(Error::usage(format!("this rule would capture the feedback table {table}"))
        .within(&rule.place)
        .fix(format!("set `feedback_table` to \"{}.REDOFERRY_FEEDBACK\", which no wildcard takes in", table.owner)))
}

#[derive(Default)]
pub struct Feedback {
    /// By policy and destination.
    written: BTreeMap<(String, String), FeedbackRow>,
    next_write: Option<Instant>,
}

impl Feedback {
    /// Writes the rows that have changed. Trouble with the table is only a warning.
    pub fn update(
        &mut self,
        config: &Config,
        outbox: &Outbox,
        write: impl FnOnce(&TableName, &[FeedbackRow]) -> Result<()>,
    ) -> Result<()> {
        let Some(table) = &config.capture.feedback_table else { return Ok(()) };
        if self.next_write.is_some_and(|at| Instant::now() < at) {
            return Ok(());
        }
        let mut changed = BTreeMap::new();
        for route in config.routes_out() {
            let Some(stream) = outbox.stream(&route.stream.policy)? else { continue };
            let row = row(&stream, &outbox.delivery(stream.id, &route.to)?);
            let key = (stream.policy, route.to.clone());
            changed.extend((self.written.get(&key) != Some(&row)).then_some((key, row)));
        }
        if changed.is_empty() {
            return Ok(());
        }
        let written = write(table, &Vec::from_iter(changed.values().cloned()));
        self.next_write = Some(Instant::now() + if written.is_ok() { WRITE_PAUSE } else { RETRY_PAUSE });
        let Err(error) = written else {
            self.written.extend(changed);
            return outbox.clear(Role::Capture, SUBJECT).map(drop);
        };
        let fix = error.next_step().unwrap_or("it is tried again by itself");
        let warning = Error::failed(format!("cannot write the feedback table {table}: {}", error.message())).fix(fix);
        show(outbox, SUBJECT, Severity::Warning, Some(&warning))
    }
}

fn row(stream: &OutStream, delivery: &Delivery) -> FeedbackRow {
    let report = &delivery.receipt.report;
    let failure = report.failure.as_ref().or(report.parked.first());
    let heard_at = delivery.heard_at_unix_seconds.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    let obstacle = delivery.obstacle(stream).map(|obstacle| obstacle.message().to_owned());
    let cut = |text: &String| text.chars().take(TEXT_CHARACTERS_MAX).collect();
    [
        Some(stream.policy.clone()),
        Some(delivery.destination.clone()),
        Some(delivery.applied().to_string()),
        Some(report.applied_through.to_string()),
        heard_at.map(|at| at.strftime("%Y-%m-%d %H:%M:%S").to_string()),
        Some(report.parked_count.to_string()),
        failure.filter(|it| it.entry > 0).map(|it| it.entry.to_string()),
        failure.and_then(|it| it.commit).map(|commit| commit.position.to_string()),
        failure.and_then(|it| it.table.as_ref()).map(cut),
        failure.and_then(|it| it.key.as_ref()).map(cut),
        failure.and_then(|it| it.ora).map(|code| code.to_string()),
        obstacle.as_ref().or(failure.map(|it| &it.message)).map(cut),
    ]
}
