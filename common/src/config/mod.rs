//! A node's configuration: `redoferry.toml` for the machine, and the `policies/` folder that nodes share.

mod file;
mod links;
mod live;
mod login;
mod machine;
mod names;
mod nodes;
mod oracle;
mod ownership;
mod policy;
mod policy_cache;
mod policy_file;
mod postgres;
mod routes;
#[cfg(test)]
mod tests;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

pub use file::{read_text, read_text_up_to};
pub use links::{Link, LinkKind, NatsServer};
pub use live::LiveConfig;
pub use login::is_loopback;
pub use machine::{ApplySettings, CaptureSettings, Database, QueueSettings, Start};
pub use names::{TablePattern, identifier, own_name, upper_case};
pub use nodes::Node;
pub use oracle::{Driver, OracleLogin};
pub use policy::{DdlMode, InitialSync, Mode, OnDoubt, OnDrift, OnError, Operations, Policy, TableRule};
pub use postgres::{PostgresLogin, Tls};
pub use routes::Route;
pub use units::{address, duration};

use crate::{Error, Result, StreamName, TableName};
use file::{SourceFile, check_count, nearest};

pub const MACHINE_FILE: &str = "redoferry.toml";
pub const NODES_FILE: &str = "nodes.toml";
const FILES_MAX: usize = 10_000;

/// Each policy's file, by the policy's name.
type PolicyFiles = BTreeMap<String, SourceFile>;

/// Everything checked and resolved. Names of nodes, node types and policies are in lower case.
#[derive(Clone, Debug)]
pub struct Config {
    /// This node's name.
    pub node: String,
    /// Where the queues and locks are kept.
    pub state_folder: PathBuf,
    pub key_file: PathBuf,
    /// The address to listen on, if not the one in `nodes.toml`.
    pub listen: Option<String>,
    /// Where the status page and the metrics are served, unless they are switched off.
    pub web_listen: Option<SocketAddr>,
    pub capture: CaptureSettings,
    pub apply: ApplySettings,
    pub queue: QueueSettings,
    pub nodes: Vec<Node>,
    pub links: Vec<Link>,
    pub policies: Vec<Policy>,
    pub routes: Vec<Route>,
}

impl Config {
    /// Reads the node folder that holds `redoferry.toml`.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::load_with(folder, &[]).map(|(config, _)| config)
    }

    /// Reads the folder as if it had the `extra` policy files too. Also gives the file of each policy.
    fn load_with(folder: &Path, extra: &[&SourceFile]) -> Result<(Self, PolicyFiles)> {
        let machine_path = folder.join(MACHINE_FILE);
        if !machine_path.exists() {
            return Err(Error::usage(format!("{} does not exist", machine_path.display()))
                .fix("name the node's folder with --dir, or create one with `redoferry init`"));
        }
        let machine = SourceFile::read(&machine_path)?;
        let (mut config, policy_folder) = machine::parse(&machine, folder)?;

        let (node_files, policy_files): (Vec<_>, Vec<_>) = toml_files(&policy_folder)?
            .into_iter()
            .partition(|path| path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(NODES_FILE)));
        for path in node_files {
            nodes::parse_into(&SourceFile::read(&path)?, folder, &mut config)?;
        }
        if config.node_named(&config.node).is_none() {
            let nodes_path = policy_folder.join(NODES_FILE);
            return Err(Error::usage(format!("{} has no node \"{}\"", nodes_path.display(), config.node))
                .fix(format!("add this node's [[node]] block there, or correct `node` in {MACHINE_FILE}")));
        }
        let mut files = policy_files.iter().map(|path| SourceFile::read(path)).collect::<Result<Vec<_>>>()?;
        files.extend(extra.iter().copied().cloned());
        files.sort_by(|left, right| left.path.cmp(&right.path));
        let by_policy = files.into_iter().map(|file| Ok((policy_file::parse_into(&file, &mut config)?, file)));
        let by_policy = by_policy.collect::<Result<_>>()?;
        ownership::check(&config)?;
        config.check_return_paths().map(|()| (config, by_policy))
    }

    fn check_return_paths(&self) -> Result<()> {
        let is_sync = |route: &&Route| self.policy_named(&route.stream.policy).is_some_and(|it| it.mode == Mode::Sync);
        let Some(Route { stream, to, .. }) = self.routes.iter().filter(is_sync).find(|it| self.is_one_way(it)) else {
            return Ok(());
        };
        Err(Error::usage(format!(
            "{stream} has mode = \"sync\", which waits for receipts, but a diode brings no receipt back from {to}"
        ))
        .fix("use mode = \"async\", or add a [[link]] that leads back"))
    }

    pub fn node_named(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// Checks that a name in a file is the name of a node, and returns it in lower case.
    fn known_node(&self, given: &str) -> Result<String> {
        let name = names::own_name(given)?;
        if self.node_named(&name).is_some() {
            return Ok(name);
        }
        let nearest = nearest(&name, self.nodes.iter().map(|node| node.name.as_str())).unwrap_or_default();
        Err(Error::usage(format!("nodes.toml has no node \"{name}\""))
            .fix(format!("add its [[node]] block there; or did you mean \"{nearest}\"?")))
    }

    pub fn policy_named(&self, name: &str) -> Option<&Policy> {
        self.policies.iter().find(|policy| policy.name == name)
    }

    /// The routes that start at this node.
    pub fn routes_out(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.stream.origin == self.node)
    }

    /// The routes that end at this node.
    pub fn routes_in(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.to == self.node)
    }

    /// The routes that this node relays.
    pub fn routes_through(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter().filter(|route| route.via.contains(&self.node))
    }

    /// The nodes next to this one on its routes.
    pub fn peers(&self) -> BTreeSet<&str> {
        let ends = self.routes.iter().flat_map(|route| [route.hop_before(&self.node), route.hop_after(&self.node)]);
        ends.flatten().collect()
    }

    pub fn route(&self, stream: &StreamName, to: &str) -> Option<&Route> {
        self.routes.iter().find(|route| route.stream == *stream && route.to == to)
    }

    /// The `[[link]]` blocks that join this node to `peer`. With none, the two use QUIC.
    pub fn links_to<'a>(&'a self, peer: &'a str) -> impl Iterator<Item = &'a Link> + Clone {
        self.links_between(&self.node, peer)
    }

    pub fn links_between<'a>(&'a self, one: &'a str, other: &'a str) -> impl Iterator<Item = &'a Link> + Clone {
        self.links.iter().filter(move |link| link.other_end(one) == Some(other))
    }

    /// Whether some hop of this route holds no session, so that a receipt may take days.
    pub fn uses_bundles(&self, route: &Route) -> bool {
        route.hops().any(|(from, to)| self.links_between(from, to).map(|link| !link.is_session()).min() == Some(true))
    }

    /// Whether nothing can come back on this route: the nodes of a hop are joined only by diodes that run its way.
    pub fn is_one_way(&self, route: &Route) -> bool {
        route.hops().any(|(from, to)| self.links_between(from, to).map(|link| !link.leads_to(from)).min() == Some(true))
    }

    /// The policies whose tables this node captures.
    pub fn captured_policies(&self) -> impl Iterator<Item = &Policy> {
        let is_routed = |policy: &Policy| self.routes_out().any(|route| route.stream.policy == policy.name);
        self.policies.iter().filter(move |policy| policy.enabled && is_routed(policy))
    }

    /// The routes that write rows of this table at `node`, each with its rule.
    pub fn writers_of<'a>(
        &'a self,
        node: &'a str,
        table: &'a TableName,
    ) -> impl Iterator<Item = (&'a Route, &'a TableRule)> {
        self.routes.iter().filter(move |route| route.to == node).filter_map(move |route| {
            let policy = self.policy_named(&route.stream.policy)?;
            let leads_here = |rule: &&TableRule| {
                let source = match rule.pattern.is_wildcard() {
                    true => TableName::new(&rule.pattern.name.owner, &table.name),
                    false => rule.pattern.name.clone(),
                };
                rule.target_of(&source) == *table && policy.capturing_rule(&source) == Some(rule)
            };
            Some((route, policy.tables.iter().find(leads_here)?))
        })
    }

    /// The rules by which `node` owns some of this table's rows, and sends them to others.
    pub fn owned_parts_of<'a>(&'a self, node: &'a str, table: &'a TableName) -> impl Iterator<Item = &'a TableRule> {
        let own = self.routes.iter().filter(move |route| route.stream.origin == node);
        let policies = BTreeSet::from_iter(own.map(|route| route.stream.policy.as_str()));
        let rules = policies.into_iter().filter_map(move |name| self.policy_named(name)?.capturing_rule(table));
        rules.filter(|rule| !rule.rows.is_empty())
    }
}

/// The folder's `.toml` files in name order, whatever the letter case of the ending.
fn toml_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let unreadable = |cause| {
        Error::usage(format!("cannot read the policy folder {}: {cause}", folder.display()))
            .fix("create it with `redoferry init`, or correct `policies` in redoferry.toml")
    };
    let mut paths = Vec::new();
    for entry in folder.read_dir().map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.ends_with(".toml.txt") {
            return Err(Error::usage(format!("{} is not read, because its name ends in .txt", path.display()))
                .fix("rename the file so that it ends in .toml"));
        }
        // Editors and macOS leave hidden companions of real files.
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(path);
        }
    }
    let counted = check_count(paths.len(), FILES_MAX, "files", "keep only the policies that mention this node");
    counted.map_err(|error| error.within(folder.display()))?;
    paths.sort();
    Ok(paths)
}
