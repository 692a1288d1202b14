//! Each row of a target has one owner: which streams own the rows of a table, and the check that none overlap.

use std::collections::{BTreeMap, BTreeSet};

use super::{Config, Database, Policy, Route, TablePattern, TableRule};
use crate::{DataType, Error, Result, StreamName, TableName, Value};

/// A stream's hold on some rows of the tables that a pattern matches at one node.
struct Claim<'a> {
    stream: &'a StreamName,
    policy: &'a Policy,
    rule: &'a TableRule,
    tables: TablePattern,
}

impl Config {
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
                rule.target_of(&source) == *table && policy.rule_for(&source) == Some(rule)
            };
            Some((route, policy.tables.iter().find(leads_here)?))
        })
    }

    /// The rules by which `node` owns some of this table's rows, and sends them to others.
    pub fn owned_parts_of<'a>(&'a self, node: &'a str, table: &'a TableName) -> impl Iterator<Item = &'a TableRule> {
        let own = self.routes.iter().filter(move |route| route.stream.origin == node);
        let policies = BTreeSet::from_iter(own.map(|route| route.stream.policy.as_str()));
        let rules = policies.into_iter().filter_map(move |name| self.policy_named(name)?.rule_for(table));
        rules.filter(|rule| !rule.rows.is_empty())
    }
}

pub(super) fn check(config: &Config) -> Result<()> {
    let claims = |stream, tables: fn(&TableRule) -> TablePattern| {
        let policy = config.policies.iter().filter(move |policy| policy.enabled && is_of(stream, policy));
        policy.flat_map(move |policy| {
            policy.tables.iter().map(move |rule| Claim { stream, policy, rule, tables: tables(rule) })
        })
    };
    let mut written = BTreeMap::<&str, Vec<Claim>>::new();
    for route in &config.routes {
        written.entry(&route.to).or_default().extend(claims(&route.stream, TableRule::target_pattern));
    }
    for (node, claims) in &written {
        for (place, claim) in claims.iter().enumerate() {
            if let Some(rival) =
                claims[..place].iter().find(|rival| rival.stream != claim.stream && rival.overlaps(claim))
            {
                let cause = format!(
                    "{} and {} would both write rows of {} at {node}",
                    rival.stream, claim.stream, claim.tables
                );
                return Err(refusal(cause, claim, rival, "give one another `target`"));
            }
        }
    }
    // This is only the early warning. Two names can lead to one database, which capture finds out from its redo.
    let is_one_database = match (&config.capture.database, &config.apply.database) {
        (Some(Database::Oracle(read)), Some(Database::Oracle(write))) => {
            // Mining from the root, capture has another `connect` for the same tables.
            read.connect.eq_ignore_ascii_case(&write.connect) && read.container == write.container
                || read.container.as_ref().is_some_and(|it| write.connect.to_uppercase().contains(it.as_str()))
        }
        _ => false,
    };
    let applied = written.get(config.node.as_str()).filter(|_| is_one_database).map_or(&[][..], Vec::as_slice);
    for captured in config.routes_out().flat_map(|route| claims(&route.stream, |rule| rule.pattern.clone())) {
        if let Some(rival) = applied.iter().find(|rival| rival.overlaps(&captured)) {
            let cause = format!(
                "{} would capture rows of {} that {} writes here",
                captured.stream, captured.tables, rival.stream
            );
            return Err(refusal(cause, &captured, rival, "to pass a stream on, use `via` on its route"));
        }
    }
    Ok(())
}

fn is_of(stream: &StreamName, policy: &Policy) -> bool {
    policy.name == stream.policy
}

fn refusal(cause: String, claim: &Claim, rival: &Claim, otherwise: &str) -> Error {
    Error::usage(format!("{}: {cause}, and each row must have one owner", claim.rule.place)).fix(format!(
        "give this [[table]] and the one at {} `rows` filters that list different values of one column, such as \
         \"{{node}}\"; or {otherwise}",
        rival.rule.place
    ))
}

impl Claim<'_> {
    fn overlaps(&self, other: &Self) -> bool {
        let is_apart = |(column, values): &(String, Vec<String>)| {
            let mut theirs = other.rule.rows.iter().filter(|(name, _)| name == column);
            theirs.any(|(_, others)| values.iter().all(|value| others.iter().all(|other| differ(value, other))))
        };
        self.tables.may_meet(&other.tables)
            && !self.yields(&other.tables)
            && !other.yields(&self.tables)
            && !self.rule.rows.iter().any(is_apart)
    }

    /// Whether this is a wildcard, and its policy gives the one table that is meant a rule of its own.
    fn yields(&self, meant: &TablePattern) -> bool {
        let at_source = TableName::new(&self.rule.pattern.name.owner, &meant.name.name);
        self.tables.is_wildcard() && !meant.is_wildcard() && self.policy.rule_for(&at_source) != Some(self.rule)
    }
}

/// The column's type isn't known here, so they must differ as padded text, as numbers and as times.
fn differ(one: &str, other: &str) -> bool {
    let are_alike = |kind| Value::parse(kind, one).is_some_and(|value| Some(value) == Value::parse(kind, other));
    one.trim_end() != other.trim_end()
        && ![DataType::Number, DataType::Timestamp, DataType::Raw].into_iter().any(are_alike)
}
