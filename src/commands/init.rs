//! `redoferry init`: adds what a node folder lacks, and never changes a file that is there.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use redoferry_common::config::{self, Config, MACHINE_FILE, NODES_FILE};
use redoferry_common::{Context, Error, Result, printable};
use redoferry_transport::{generate_key, next_key_file, public_key};

use crate::process::say;
use crate::wording::toml_string;

const MACHINE_EXAMPLE: &str = include_str!("../../policies/redoferry.toml.example");
const POLICY_EXAMPLE: &str = include_str!("../../policies/logistics.toml");
/// The name in the examples.
const DEFAULT_NAME: &str = "hq";

const NODES_HEADING: &str = "\
# The sites. Add each peer's block, as `redoferry init` printed it there. This file holds no secret.
# Of two nodes that share a route, at least one needs `address = \"host:7840\"` (UDP) for the other to connect to.
";

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The node's name [default: hq]
    name: Option<String>,
    /// The UDP address where peers can connect to this node; without one, the node only makes outgoing connections
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
    /// Make a new key for this node, and print the steps to change over to it
    #[arg(long, conflicts_with_all = ["name", "address"])]
    new_key: bool,
}

pub(crate) fn run(folder: &Path, options: &Options) -> Result<()> {
    if options.new_key {
        return new_key(folder);
    }
    let block =
        if folder.join(MACHINE_FILE).exists() { existing_node(folder, options)? } else { new_node(folder, options)? };
    // Only the block goes to standard output, so that it can be appended to a peer's file.
    note(&format!("Add this block to policies/{NODES_FILE} at each peer, and add their blocks here:"));
    say(format!("\n{block}"))?;
    note("Then name the database in redoferry.toml, and write a policy in policies/.");
    note("`redoferry check` finds what is still missing, and `redoferry run` starts the node.");
    Ok(())
}

fn new_node(folder: &Path, options: &Options) -> Result<String> {
    let (name, address) = (options.name.as_deref().unwrap_or(DEFAULT_NAME), options.address.as_deref());
    // These are checked first, so that a bad one leaves no file behind.
    config::own_name(name)?;
    address.map(config::address).transpose()?;

    let policies = folder.join("policies");
    fs::create_dir_all(&policies).context(|| format!("cannot create {}", policies.display())).map_err(unwritable)?;
    let block = node_block(name, address, &key(&folder.join("node.key"))?);
    let had_nodes_file = policies.join(NODES_FILE).exists();
    create(&policies.join(NODES_FILE), &format!("{NODES_HEADING}\n{block}"))?;
    if had_nodes_file {
        note("That file must list this node too: add the block below to it.");
    }
    create(&policies.join("logistics.toml.example"), POLICY_EXAMPLE)?;
    // This file comes last, because it marks the folder as complete.
    create(&folder.join(MACHINE_FILE), &machine_text(name))?;
    Ok(block)
}

/// Prints the block again, after making a key if that is lost.
fn existing_node(folder: &Path, options: &Options) -> Result<String> {
    let config = Config::load(folder)?;
    let address = config.node_named(&config.node).and_then(|node| node.address.as_deref());
    let is_other_name = options.name.as_ref().is_some_and(|name| name.trim().to_lowercase() != config.node);
    if is_other_name || options.address.as_ref().is_some_and(|given| Some(given.trim()) != address) {
        let message = format!("{} already holds the node \"{}\", and is left as it is", folder.display(), config.node);
        return Err(Error::usage(message).fix("name another folder with --dir, or edit this node's files"));
    }
    note(&format!("kept {}", folder.join(MACHINE_FILE).display()));
    let key = key(&config.key_file)?;
    if config.node_named(&config.node).is_some_and(|node| !node.keys.contains(&key)) {
        note(&format!("This node's own {NODES_FILE} doesn't list that key: put it there too."));
    }
    Ok(node_block(&config.node, address, &key))
}

fn new_key(folder: &Path) -> Result<()> {
    let config = Config::load(folder)?;
    let (file, next_file) = (&config.key_file, next_key_file(&config.key_file));
    let (old, new) = (public_key(file)?, key(&next_file)?);
    note(&format!("1. Give {} both keys in policies/{NODES_FILE}, here and at each peer:", config.node));
    say(format!("keys = [\"{old}\", \"{new}\"]"))?;
    note("2. Once every peer has that, remove the first key here, and then at the peers.");
    note(&format!("3. Move {} over {}. Nothing needs a restart.", next_file.display(), file.display()));
    Ok(())
}

fn key(path: &Path) -> Result<String> {
    let (key, outcome) = if path.exists() { (public_key(path)?, "kept") } else { (generate_key(path)?, "created") };
    note(&format!("{outcome} {} (private: it stays on this machine)", path.display()));
    Ok(key)
}

fn machine_text(name: &str) -> String {
    MACHINE_EXAMPLE.replacen(&format!("node = \"{DEFAULT_NAME}\""), &format!("node = {}", toml_string(name)), 1)
}

fn node_block(name: &str, address: Option<&str>, key: &str) -> String {
    let address = address.map(|address| format!("address = {}\n", toml_string(address))).unwrap_or_default();
    format!("[[node]]\nname = {}\n{address}keys = [\"{key}\"]\n", toml_string(name))
}

/// Writes a new file, and keeps a file that is already there.
fn create(path: &Path, text: &str) -> Result<()> {
    let outcome = match File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => "kept",
        written => {
            written.map(|()| "created").context(|| format!("cannot write {}", path.display())).map_err(unwritable)?
        }
    };
    note(&format!("{outcome} {}", path.display()));
    Ok(())
}

fn unwritable(error: Error) -> Error {
    error.fix("check the folder's permissions and free space")
}

fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", printable(line));
}
