//! The `command` kind of link: each end runs a program, and what goes into one comes out of the other.

use std::process::Stdio;
use std::time::Duration;

use redoferry_common::{Class, Error, Result, printable, random_id};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{ChildStderr, Command};
use tokio::time::timeout;

use super::meter::Metered;
use super::{Line, hail, secured};
use crate::tls::Gate;

const LINE_BYTES_MAX: u64 = 500;
/// For the program to pass on its last bytes once its input has ended.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// Runs the program for one session. No shell sees its arguments.
pub(super) async fn run(line: &Line<'_>, program: &[String]) -> Result<()> {
    let Some((name, arguments)) = program.split_first() else { return Ok(()) };
    let setup = line.hub.current_setup();
    let mut command = Command::new(name);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().map_err(|cause| {
        Error::failed(format!("cannot run {name}: {cause}"))
            .fix(format!("install it, or correct `command` at {}", line.link.place))
    })?;
    let (Some(input), Some(output), Some(errors)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Ok(());
    };
    let last_words = tokio::spawn(pass_on(name.clone(), errors));
    let advice = format!("check {name}, and its other end at {}", line.peer);
    let mut stream =
        BufReader::new(Metered::new(tokio::io::join(output, input), line.traffic, 0, line.link.rate_bits_per_second));
    // The two programs are alike, so the names decide who speaks first.
    let (calls, first_number) = (setup.config.node.as_str() < line.peer, random_id()? % 1_000_000);
    let hailing = async {
        match calls {
            true => hail::call(&mut stream, first_number, setup.round_trip_to(line.peer)).await,
            false => hail::answer(&mut stream).await,
        }
    };
    let Some(hailed) = line.unless_connected(hailing).await else { return Ok(()) };
    // The keys may have been edited while the other end was away.
    let gate = Gate::new(line.hub.current_setup(), Some(line.peer));
    let handshake = async {
        match hailed {
            Ok(()) if calls => secured::connect(&gate, line, stream).await,
            Ok(()) => secured::accept(&gate, stream, secured::patience(line)).await,
            Err(cause) => Ok(Err(cause)),
        }
    };
    let Some(handshake) = line.unless_connected(handshake).await else { return Ok(()) };
    let outcome = match handshake? {
        Ok(secured) => secured::serve(line, &gate, secured, &advice).await,
        Err(cause) => Err(secured::explain(line, &gate, &cause, &advice)),
    };
    let Ok(Ok(status)) = timeout(EXIT_PATIENCE, child.wait()).await else { return outcome };
    match outcome {
        Err(error) if !status.success() && error.class() == Class::Transient => {
            let said = timeout(EXIT_PATIENCE, last_words).await.ok().and_then(Result::ok).unwrap_or_default();
            Err(Error::transient(format!("{name} ended with {status}: {said}")).fix(advice))
        }
        other => other,
    }
}

/// Logs what the program says, and returns its last line.
async fn pass_on(name: String, errors: ChildStderr) -> String {
    let (mut errors, mut line, mut last) = (BufReader::new(errors), Vec::new(), String::new());
    while let Ok(1..) = (&mut errors).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await {
        last = printable(String::from_utf8_lossy(&std::mem::take(&mut line)).trim());
        tracing::info!("{}: {last}", printable(&name));
    }
    last
}
