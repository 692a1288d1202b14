//! Checks that each row of a target has one owner, so that no two streams write the same row.

use std::collections::BTreeMap;

use super::{Config, Database, Policy, TablePattern, TableRule};
use crate::{DataType, Error, Result, StreamName, TableName, Value};

/// A stream's claim to some rows of the tables that a pattern matches at one node.
struct Claim<'a> {
    stream: &'a StreamName,
    policy: &'a Policy,
    rule: &'a TableRule,
    tables: TablePattern,
}

pub(super) fn check(config: &Config) -> Result<()> {
    let mut written = BTreeMap::<&str, Vec<Claim>>::new();
    for route in &config.routes {
        written.entry(&route.to).or_default().extend(claims(config, &route.stream, TableRule::target_pattern));
    }
    for (node, claims) in &written {
        for (place, claim) in claims.iter().enumerate() {
            let Claim { stream, tables, .. } = claim;
            if let Some(rival) = claims[..place].iter().find(|it| it.stream != *stream && it.overlaps(claim)) {
                let cause = format!("{} and {stream} would both write rows of {tables} at {node}", rival.stream);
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
        (Some(Database::Postgres(read)), Some(Database::Postgres(write))) => {
            (&read.host, read.port, &read.database) == (&write.host, write.port, &write.database)
        }
        _ => false,
    };
    let applied = written.get(config.node.as_str()).filter(|_| is_one_database).map_or(&[][..], Vec::as_slice);
    for captured in config.routes_out().flat_map(|route| claims(config, &route.stream, |rule| rule.pattern.clone())) {
        if let Some(rival) = applied.iter().find(|rival| rival.overlaps(&captured)) {
            let Claim { stream, tables, .. } = &captured;
            let cause = format!("{stream} would capture rows of {tables} that {} writes here", rival.stream);
            return Err(refusal(cause, &captured, rival, "to pass a stream on, use `via` on its route"));
        }
    }
    Ok(())
}

/// The claims of a stream. `tables` says whether a rule's tables are named as at the source or as at the target.
fn claims<'a>(config: &'a Config, stream: &'a StreamName, tables: fn(&TableRule) -> TablePattern) -> Vec<Claim<'a>> {
    let Some(policy) = config.policy_named(&stream.policy).filter(|policy| policy.enabled) else { return Vec::new() };
    policy.tables.iter().map(|rule| Claim { stream, policy, rule, tables: tables(rule) }).collect()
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
        let is_disjoint = |(column, values): &(String, Vec<String>)| {
            let mut theirs = other.rule.rows.iter().filter(|(name, _)| name == column);
            theirs.any(|(_, others)| values.iter().all(|value| others.iter().all(|other| differ(value, other))))
        };
        self.tables.may_overlap(&other.tables)
            && !self.is_overridden_for(&other.tables)
            && !other.is_overridden_for(&self.tables)
            && !self.rule.rows.iter().any(is_disjoint)
    }

    /// Whether this is a wildcard, and its policy excludes the one table that is meant or gives it a rule of its own.
    fn is_overridden_for(&self, meant: &TablePattern) -> bool {
        let at_source = TableName::new(&self.rule.pattern.name.owner, &meant.name.name);
        self.tables.is_wildcard() && !meant.is_wildcard() && self.policy.capturing_rule(&at_source) != Some(self.rule)
    }
}

/// Whether two filter values surely differ. The column's type is unknown here, so they must differ
/// as padded text, as numbers and as times.
fn differ(one: &str, other: &str) -> bool {
    let are_alike = |kind| Value::parse(kind, one).is_some_and(|value| Some(value) == Value::parse(kind, other));
    one.trim_end() != other.trim_end()
        && ![DataType::Number, DataType::Timestamp, DataType::Raw].into_iter().any(are_alike)
}
