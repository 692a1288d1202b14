//! Finds the foreign keys through which a load can't work while they are enabled.

use std::collections::BTreeSet;

use redoferry_common::{Error, TableName, quoted};

use super::constraints::ForeignKey;

/// A foreign key, with the table that it is declared on.
pub(super) type Link = (TableName, ForeignKey);

/// A warning for each foreign key that must be disabled during a load.
pub(super) fn obstacles(mut links: Vec<Link>) -> Vec<Error> {
    let mut warnings = Vec::new();
    // Each key that is named is taken out, so that a ring is reported once.
    while let Some((at, cause)) = links.iter().enumerate().find_map(|(at, link)| Some((at, obstacle(link, &links)?))) {
        let (child, ForeignKey { name, parent, .. }) = links.remove(at);
        let message = format!("a load can't get past the foreign key {name} from {child} to {parent}: {cause}");
        let disable = format!("ALTER TABLE {} DISABLE CONSTRAINT {}", child.quoted(), quoted(&name));
        warnings.push(Error::usage(message).fix(format!("before a load: {disable}; enable it again afterwards")));
    }
    warnings
}

fn obstacle((child, key): &Link, links: &[Link]) -> Option<&'static str> {
    if key.is_deferrable && leads_to(&key.parent, child, links, |_| true) {
        return Some("it is DEFERRABLE and leads back to its own table, so a missing parent shows only at the commit");
    }
    let is_rigid =
        !key.may_be_null && key.parent != *child && leads_to(&key.parent, child, links, |it| !it.may_be_null);
    is_rigid.then_some("it is part of a ring in which every foreign key is NOT NULL, so no row can come first")
}

/// Whether `to` is `from`, or is reached from it over the foreign keys that `is_followed` accepts.
fn leads_to(from: &TableName, to: &TableName, links: &[Link], is_followed: fn(&ForeignKey) -> bool) -> bool {
    let (mut seen, mut waiting) = (BTreeSet::from([from]), vec![from]);
    while let Some(table) = waiting.pop() {
        let parents =
            links.iter().filter(|(child, key)| child == table && is_followed(key)).map(|(_, key)| &key.parent);
        waiting.extend(parents.filter(|parent| seen.insert(parent)));
    }
    seen.contains(to)
}
