//! Which routes a command is about, and which user runs it.

use std::process::Command;

use redoferry_common::config::{Config, Policy, Route, TablePattern};
use redoferry_common::{Error, Result, shell_word};

#[derive(Default, clap::Args)]
pub(crate) struct Selection {
    /// Only this policy
    #[arg(long, global = true, value_name = "NAME", value_parser = lower_case)]
    pub(crate) policy: Option<String>,
    /// Only this destination
    #[arg(long, global = true, value_name = "NODE", value_parser = lower_case)]
    pub(crate) to: Option<String>,
}

/// Chooses among the streams of a node, whichever way they run.
#[derive(Default, clap::Args)]
pub(crate) struct Streams {
    #[command(flatten)]
    selection: Selection,
    /// Only streams from this origin
    #[arg(long, global = true, value_name = "NODE", value_parser = lower_case)]
    from: Option<String>,
}

/// Letter case never matters in the name of a node or policy.
pub(crate) fn lower_case(text: &str) -> Result<String> {
    Ok(text.trim().to_lowercase())
}

/// Checks the form of a `--table`. Only capture knows which tables there are.
pub(crate) fn table_pattern(text: &str) -> Result<String> {
    TablePattern::parse(text).map(|_| text.to_owned())
}

impl Selection {
    pub(crate) fn admits(&self, route: &Route) -> bool {
        self.policy.as_ref().is_none_or(|policy| Policy::matches_name(&route.stream.policy, policy))
            && self.to.as_ref().is_none_or(|to| *to == route.to)
    }

    /// The chosen routes that start at this node. There is at least one.
    pub(crate) fn routes_out<'a>(&self, config: &'a Config) -> Result<Vec<&'a Route>> {
        let routes: Vec<_> = config.routes_out().filter(|route| self.admits(route)).collect();
        if routes.is_empty() { Err(no_such_route(config.routes_out())) } else { Ok(routes) }
    }

    /// The chosen routes that start at this node and are captured. There is at least one.
    pub(crate) fn captured_routes<'a>(&self, config: &'a Config) -> Result<Vec<&'a Route>> {
        if config.routes_out().next().is_none() {
            return Err(Error::usage(format!("no route starts at {}", config.node))
                .fix("run this command at the stream's origin"));
        }
        let mut routes = self.routes_out(config)?;
        routes.retain(|route| config.captured_policies().any(|policy| policy.name == route.stream.policy));
        if routes.is_empty() {
            return Err(Error::usage("the chosen policies are disabled, so nothing is captured for them")
                .fix("set `enabled = true` in the policy's file"));
        }
        Ok(routes)
    }
}

impl Streams {
    pub(crate) fn admits(&self, route: &Route) -> bool {
        self.selection.admits(route) && self.from.as_ref().is_none_or(|from| *from == route.stream.origin)
    }

    /// The chosen routes that start or end at this node. There is at least one.
    pub(crate) fn own_routes<'a>(&self, config: &'a Config) -> Result<Vec<&'a Route>> {
        let all = || config.routes_out().chain(config.routes_in());
        let chosen: Vec<_> = all().filter(|route| self.admits(route)).collect();
        if !chosen.is_empty() {
            return Ok(chosen);
        }
        if config.routes_through().any(|route| self.admits(route)) {
            return Err(Error::usage("this node only relays that stream")
                .fix("run this command at its origin or its destination"));
        }
        Err(no_such_route(all()))
    }

    pub(crate) fn is_narrowed(&self) -> bool {
        self.selection.policy.is_some() || self.selection.to.is_some() || self.from.is_some()
    }
}

pub(crate) fn no_such_route<'a>(known: impl Iterator<Item = &'a Route>) -> Error {
    let known: Vec<_> = known.map(label).collect();
    let fix = match known.is_empty() {
        true => "add a policy file whose [[route]] names this node".to_owned(),
        false => format!("choose among: {}", known.join(", ")),
    };
    Error::usage("no route of this node matches").fix(fix)
}

/// `hq/logistics to ship-7`.
pub(crate) fn label(route: &Route) -> String {
    format!("{} to {}", route.stream, route.to)
}

/// The command that ends this route's pause at `node`.
pub(crate) fn resume_command(Route { stream, to, .. }: &Route, node: &str) -> String {
    let (flag, other_end) = if stream.origin == node { ("to", to) } else { ("from", &stream.origin) };
    format!("redoferry resume --policy {} --{flag} {}", shell_word(&stream.policy), shell_word(other_end))
}

/// `user@node`, for the sync log. The name comes from the environment, so it proves nothing.
pub(crate) fn operator_name(config: &Config) -> String {
    let named = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
    let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(named).or_else(account_name);
    format!("{:.64}@{}", user.as_deref().unwrap_or("unknown"), config.node)
}

/// Asks the system for the user's name, because containers and services often set no variable for it.
fn account_name() -> Option<String> {
    let output = Command::new("id").arg("-un").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|name| !name.is_empty())
}
