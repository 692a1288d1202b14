//! `redoferry reload`: asks capture to send tables again.

use std::path::Path;

use redoferry_capture::{Answer, Request};
use redoferry_common::Result;
use redoferry_common::config::Config;
use redoferry_queue::Role;

use crate::origin::{ANSWER_TIMEOUT, Origin};
use crate::process::{say, say_lines};
use crate::queues::poll;
use crate::selection::{Selection, operator_name, table_pattern};

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Only this table, named as at the source; may be repeated, and may hold a wildcard
    #[arg(long = "table", value_name = "OWNER.TABLE", value_parser = table_pattern)]
    tables: Vec<String>,
    /// Skip the redo that capture has not read, start at the current SCN, and load every table of every policy
    #[arg(long, conflicts_with_all = ["policy", "to", "tables"])]
    from_now: bool,
}

pub(crate) fn run(folder: &Path, Options { selection, tables, from_now }: Options) -> Result<()> {
    let config = Config::load(folder)?;
    selection.captured_routes(&config)?;
    let origin = Origin::open(&config)?;
    let Selection { policy, to } = selection;
    let reload = Request::Reload { policy, tables, to, from_now, given_by: operator_name(&config) };
    let request = origin.outbox.add_request(&reload)?;
    if !origin.is_running(Role::Capture) {
        return say("Capture is not running. The request is kept, and the load begins once it runs.");
    }
    let Some(Answer::Accepted { notes }) = poll(Some(ANSWER_TIMEOUT), || origin.answer(request))? else {
        say("Capture has not answered yet. The request is kept; `redoferry status` shows when the load begins.")?;
        return origin.role_problem(Role::Capture)?.map_or(Ok(()), Err);
    };
    say_lines(notes)?;
    say(
        "The tables are loaded again while changes continue. Until the load ends, the tables are incomplete at the destination.",
    )?;
    say("`redoferry wait` shows the progress, and returns when it is done.")
}
