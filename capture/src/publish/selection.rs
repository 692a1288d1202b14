//! The streams, tables and destinations that a request names.

use redoferry_common::config::{Config, Policy, TablePattern};
use redoferry_common::{Error, Result, TableName};

pub(crate) struct Selection {
    policies: Vec<String>,
    patterns: Vec<TablePattern>,
    pub to: Option<String>,
}

impl Selection {
    pub(crate) fn new(config: &Config, policy: Option<&str>, tables: &[String], to: Option<&str>) -> Result<Self> {
        let (policy, to) = (policy.map(str::to_lowercase), to.map(str::to_lowercase));
        let is_addressed = |name: &String| {
            let mut routes = config.routes_out().filter(|route| route.stream.policy == *name);
            policy.as_ref().is_none_or(|only| Policy::matches_name(name, only))
                && to.as_ref().is_none_or(|to| routes.any(|it| it.to == *to))
        };
        let policies: Vec<_> = config.captured_policies().map(|it| it.name.clone()).filter(is_addressed).collect();
        if policies.is_empty() {
            let name = policy.map(|name| format!(" named {name}")).unwrap_or_default();
            let route = to.map(|to| format!(" with a route to {to}")).unwrap_or_default();
            return Err(Error::usage(format!("this node captures no policy{name}{route}"))
                .fix("check the names, and that the policy is enabled; `redoferry status` lists the streams"));
        }
        let patterns = tables.iter().map(|text| TablePattern::parse(text)).collect::<Result<_>>()?;
        Ok(Self { policies, patterns, to })
    }

    pub(crate) fn takes(&self, table: &TableName) -> bool {
        self.patterns.is_empty() || self.patterns.iter().any(|pattern| pattern.matches(table))
    }

    pub(crate) fn takes_policy(&self, policy: &Policy) -> bool {
        self.policies.contains(&policy.name)
    }

    pub(crate) fn takes_destination(&self, destination: &str) -> bool {
        self.to.as_ref().is_none_or(|only| only == destination)
    }

    /// Refuses a request that names a table which is not among `found`.
    pub(crate) fn check_found(&self, found: &[TableName]) -> Result<()> {
        let unmatched = self.patterns.iter().find(|pattern| !found.iter().any(|name| pattern.matches(name)));
        let what = match unmatched {
            Some(pattern) => format!("no table matches {pattern}"),
            None if found.is_empty() => "there is no table".to_owned(),
            None => return Ok(()),
        };
        Err(Error::usage(format!("{what} in policy {}", self.policies.join(" or ")))
            .fix("name a table of the source that the policy has; names fold to upper case unless quoted"))
    }
}
