//! `"{node}"` filters: each site's slice of a policy is a policy, and so a stream, of its own.

use super::{Config, Policy};
use crate::{Error, Result};

const NAME: &str = "{node}";
const ID: &str = "{node_id}";

/// Adds the policy with its placeholders filled in for `site`, unless it is there already. Returns that policy's name.
pub(super) fn add(policy: &Policy, site: &str, config: &mut Config) -> Result<String> {
    let has_placeholder = |value: &String| [NAME, ID].iter().any(|it| value.to_lowercase().contains(it));
    let is_sliced =
        policy.tables.iter().flat_map(|rule| &rule.rows).any(|(_, values)| values.iter().any(has_placeholder));
    let name = if is_sliced { format!("{}@{site}", policy.name) } else { policy.name.clone() };
    let (None, Some(node)) = (config.policy_named(&name), config.node_named(site)) else { return Ok(name) };
    let mut slice = Policy { name: name.clone(), ..policy.clone() };
    for rule in &mut slice.tables {
        for value in rule.rows.iter_mut().flat_map(|(_, values)| values) {
            *value = value.replace(NAME, &node.written_name);
            *value = node.id.map_or(value.clone(), |id| value.replace(ID, &id.to_string()));
            if has_placeholder(value) {
                return Err(Error::usage(format!("{}: \"{value}\" can't be filled in for {site}", rule.place)).fix(
                    format!("write {NAME} or {ID} in lower case, and for {ID} give the node an `id` in nodes.toml"),
                ));
            }
        }
    }
    config.policies.push(slice);
    Ok(name)
}
