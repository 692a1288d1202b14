//! What a node should be doing: by its files or, while those are broken, by what its queues hold.

use std::path::Path;

use redoferry_common::config::{Config, LinkKind, MACHINE_FILE, Route, read_text};
use redoferry_common::{Error, Result, StreamName};
use redoferry_queue::{Inbox, Outbox};

use super::report::Direction;
use super::survey::{Leg, Neighbour, Survey};
use crate::queues::{existing_inbox, existing_outbox};
use crate::roles::{ROLES, is_needed};

impl Survey {
    pub(super) fn take(config: &Config) -> Result<Self> {
        let routes = (config.routes_out().map(|route| (route, Direction::Out)))
            .chain(config.routes_in().map(|route| (route, Direction::In)))
            .chain(config.routes_through().map(|route| (route, Direction::Through)));
        let leg = |(route, direction): (&Route, _)| Leg {
            is_enabled: config.policy_named(&route.stream.policy).is_some_and(|policy| policy.enabled),
            is_one_way: config.is_one_way(route),
            uses_bundles: config.uses_bundles(route),
            bits_per_second: (config.links.iter())
                .filter(|link| link.between.iter().all(|end| route.path().any(|node| node == end)))
                .filter_map(|link| link.rate_bits_per_second)
                .min(),
            ..Leg::unstarted(route.clone(), direction)
        };
        let survey = Self {
            node: config.node.clone(),
            needed_roles: ROLES.into_iter().filter(|role| is_needed(*role, config)).collect(),
            cycle_seconds: config.captured_policies().map(|policy| policy.cycle.as_secs()).min().unwrap_or(0),
            legs: routes.map(leg).collect(),
            neighbours: neighbours(config),
            limits: Some(config.queue.clone()),
            ..Self::default()
        };
        survey.filled(&config.state_folder, existing_outbox(config)?.as_ref(), existing_inbox(config)?.as_ref())
    }

    /// Fails with `error` itself if the node has never run.
    pub(super) fn despite(error: Error, folder: &Path) -> Result<Self> {
        // Line by line, since the file as a whole may not parse.
        let machine = read_text(&folder.join(MACHINE_FILE)).map_err(|_| error.clone())?;
        let setting = |key| {
            let mut lines = machine.lines().filter_map(|line| line.parse::<toml::Table>().ok());
            lines.find_map(|line| Some(line.get(key)?.as_str()?.to_owned()))
        };
        let state = folder.join(setting("state").as_deref().unwrap_or("state"));
        let Some(node) = setting("node").filter(|_| state.join("outbox.db").exists()) else { return Err(error) };
        let node = node.trim().to_lowercase();
        let outbox = Outbox::open_unconverted(&state)?;
        let inbox = state.join("inbox.db").exists().then(|| Inbox::open_unconverted(&state)).transpose()?;

        let mut legs = Vec::new();
        let mut add = |stream, to, direction| {
            let route = Route { stream, to, rank: 1, via: Vec::new(), backlog_limit_bytes: None };
            legs.push(Leg::unstarted(route, direction));
        };
        for stream in outbox.streams()? {
            for to in outbox.destinations(stream.id)? {
                add(StreamName { origin: node.clone(), policy: stream.policy.clone() }, to, Direction::Out);
            }
        }
        for (_, name) in inbox.as_ref().map(Inbox::streams).transpose()?.unwrap_or_default() {
            match name.policy.split_once('>') {
                Some((policy, to)) => {
                    let stream = StreamName { origin: name.origin.clone(), policy: policy.to_owned() };
                    add(stream, to.to_owned(), Direction::Through);
                }
                None => add(name, node.clone(), Direction::In),
            }
        }
        Self { node, legs, broken_files: Some(error), ..Self::default() }.filled(&state, Some(&outbox), inbox.as_ref())
    }
}

fn neighbours(config: &Config) -> Vec<Neighbour> {
    let neighbour = |name: &str| {
        let links: Vec<_> = config.links_to(name).collect();
        let kinds = if links.is_empty() { vec![&LinkKind::Quic] } else { links.iter().map(|it| &it.kind).collect() };
        Neighbour {
            name: name.to_owned(),
            link_kinds: kinds.into_iter().map(kind_name).collect(),
            has_session: links.is_empty() || links.iter().any(|link| link.is_session()),
        }
    };
    config.peers().into_iter().map(neighbour).collect()
}

fn kind_name(kind: &LinkKind) -> &'static str {
    match kind {
        LinkKind::Quic => "quic",
        LinkKind::Tcp => "tcp",
        LinkKind::Command { .. } => "command",
        LinkKind::Folder { .. } => "folder",
        LinkKind::Diode { .. } => "diode",
        LinkKind::Nats { .. } => "nats",
    }
}
