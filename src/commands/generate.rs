//! `redoferry generate`: shell completions and man pages, from the same definitions as `--help`.

use std::path::PathBuf;

use clap::Command;
use clap_complete::Shell;
use redoferry_common::{Context, Result, printable};

use crate::process::say;

#[derive(clap::Subcommand)]
pub(crate) enum Output {
    /// Print the script that completes `redoferry` in a shell
    Completions {
        /// The shell that will read it
        shell: Shell,
    },
    /// Write a man page for each program and command
    Man {
        /// Where to put them; created if missing
        folder: PathBuf,
    },
}

pub(crate) fn run(product: Output, programs: [Command; 4]) -> Result<()> {
    match product {
        Output::Completions { shell } => {
            // The generator panics if it can't write, as into a closed pipe.
            let ([mut operator, ..], mut script) = (programs, Vec::new());
            clap_complete::generate(shell, &mut operator, "redoferry", &mut script);
            say(String::from_utf8_lossy(&script).trim_end())
        }
        Output::Man { folder } => {
            std::fs::create_dir_all(&folder)
                .and_then(|()| programs.into_iter().try_for_each(|program| clap_mangen::generate_to(program, &folder)))
                .context(|| format!("cannot write in {}", folder.display()))
                .map_err(|error| error.fix("name a folder that this user may write to"))?;
            say(format!("Wrote the man pages to {}.", printable(&folder.to_string_lossy())))
        }
    }
}
