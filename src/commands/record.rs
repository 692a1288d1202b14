//! `redoferry-capture record`: a range of redo as an export.

use std::path::{Path, PathBuf};

use redoferry_common::config::Config;
use redoferry_common::{Result, printable};

use crate::process::say;
use crate::wording::count;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The new folder for the export. It will hold row values, including those of excluded columns
    folder: PathBuf,
    /// Take the transactions that begin at this SCN or later
    #[arg(long, value_name = "SCN")]
    from: u64,
    /// Stop at this SCN [default: the current one]
    #[arg(long, value_name = "SCN")]
    to: Option<u64>,
}

pub(crate) fn run(node_folder: &Path, Options { folder, from, to }: &Options) -> Result<()> {
    let rows = redoferry_logminer::record(&Config::load(node_folder)?, *from..=to.unwrap_or(u64::MAX), folder, None)?;
    say(format!("Wrote {} to {}.", count(rows, "redo row"), printable(&folder.to_string_lossy())))
}
