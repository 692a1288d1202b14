//! What all four programs share: logs, progress bars, signals, standard output and exit codes.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{LazyLock, OnceLock};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use redoferry_common::{Class, Context, Error, Result, Shutdown, printable};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::Level;
use tracing_subscriber::EnvFilter;

static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Plain,
    Json,
}

/// Logs go to standard error. `RUST_LOG` overrides `level`.
pub(crate) fn start_logging(format: LogFormat, level: Level) {
    let chosen = std::env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(chosen.unwrap_or_else(|| format!("error,redoferry={level}"))))
        .with_writer(|| AboveBars)
        .with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
        .with_target(false)
        // Complaining about a closed stderr on that same stderr would panic.
        .log_internal_errors(false);
    match LOG_FORMAT.get_or_init(|| format) {
        LogFormat::Plain => logs.init(),
        LogFormat::Json => {
            BARS.set_draw_target(ProgressDrawTarget::hidden());
            logs.with_ansi(false).json().flatten_event(true).init();
        }
    }
}

/// Standard error, with any progress bar moved out of the way.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        BARS.suspend(|| std::io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// The bar is drawn only when standard error is a terminal, and is cleared when it is dropped.
pub(crate) fn progress_bar(task: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix:9} {bar:24} {percent:>3}% {wide_msg}");
    BARS.add(ProgressBar::no_length())
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_prefix(task)
        .with_finish(ProgressFinish::AndClear)
}

/// `estimate` comes from the database's statistics, so the rows done may exceed it.
pub(crate) fn show_rows(bar: &ProgressBar, done: u64, estimate: u64, detail: &str) {
    bar.update(|state| {
        state.set_len(estimate.max(done.saturating_add(1)));
        state.set_pos(done);
    });
    bar.set_message(printable(detail));
}

/// The first SIGTERM or SIGINT asks for a clean stop. A second ends the process at once, which the queues survive.
pub(crate) fn shutdown_on_signal() -> Result<Shutdown> {
    shutdown_on(&[SIGTERM, SIGINT])
}

pub(crate) fn shutdown_on(signals: &[i32]) -> Result<Shutdown> {
    let mut signals = Signals::new(signals).context(|| "cannot listen for signals")?;
    let shutdown = Shutdown::default();
    let requester = shutdown.clone();
    std::thread::spawn(move || {
        for _ in signals.forever() {
            if requester.is_requested() {
                std::process::exit(1);
            }
            requester.request();
            tracing::info!("stopping; a second signal stops at once");
        }
    });
    Ok(shutdown)
}

/// Whether anything still reads standard output. `head`, for example, stops reading.
#[derive(PartialEq)]
pub(crate) enum Reader {
    Present,
    Gone,
}

pub(crate) fn print(line: impl Display) -> Result<Reader> {
    match writeln!(std::io::stdout().lock(), "{line}") {
        Ok(()) => Ok(Reader::Present),
        Err(cause) if cause.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(cause) => {
            Err(Error::failed(format!("cannot write the output: {cause}")).fix("check where it is redirected to"))
        }
    }
}

/// Prints a line. A reader that has gone away changes neither the work nor the exit code.
pub(crate) fn say(line: impl Display) -> Result<()> {
    print(line).map(drop)
}

/// Prints lines that may hold a database's or a peer's text.
pub(crate) fn say_lines(lines: impl IntoIterator<Item = String>) -> Result<()> {
    lines.into_iter().try_for_each(|line| say(printable(&line)))
}

/// Runs a program. A panic in any thread ends the process, because its other threads would go on looking healthy.
pub fn run(program: impl FnOnce() -> Result<ExitCode>) -> ExitCode {
    std::panic::set_hook(Box::new(|panic| {
        if redoferry_oracle::expects_panic() {
            return;
        }
        let thread = std::thread::current();
        let cause = format!("thread {} {panic}", thread.name().unwrap_or("without a name")).replace('\n', " ");
        let error = defect(cause);
        // The thread may hold the logger's locks, so this goes straight to standard error.
        let _ = match LOG_FORMAT.get() {
            Some(LogFormat::Json) => {
                writeln!(std::io::stderr(), "{}", serde_json::json!({ "level": "ERROR", "message": error.to_string() }))
            }
            _ => writeln!(std::io::stderr(), "error: {error}"),
        };
        std::process::exit(1);
    }));
    exit_code(program())
}

pub(crate) fn defect(what: impl Display) -> Error {
    Error::failed(format!("{what}, which is a defect in Redoferry"))
        .fix("start Redoferry again; no data is lost. Please report this, and include the log")
}

fn exit_code(outcome: Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        // With logs turned off by `RUST_LOG`, the reason for a failure must still be told.
        if LOG_FORMAT.get() == Some(&LogFormat::Json) && tracing::enabled!(Level::ERROR) {
            tracing::error!("{error}");
        } else {
            let _ = writeln!(std::io::stderr(), "error: {error}");
        }
        match error.class() {
            Class::Usage => ExitCode::from(2),
            Class::Failed | Class::Transient => ExitCode::FAILURE,
        }
    })
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    const IS_CHILD: &str = "REDOFERRY_TEST_PANICS";

    #[test]
    fn a_panic_in_any_thread_ends_the_process() {
        if std::env::var_os(IS_CHILD).is_some() {
            run(|| {
                drop(std::thread::spawn(|| panic!("on purpose")).join());
                Ok(ExitCode::SUCCESS)
            });
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let ended = child.arg("a_panic_in_any_thread_ends_the_process").env(IS_CHILD, "1").output().unwrap();
        assert_eq!(ended.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&ended.stderr).contains("on purpose, which is a defect"), "{ended:?}");
    }
}
