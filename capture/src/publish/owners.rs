//! The other nodes that own rows of a table which a stream carries.

use redoferry_common::config::{Config, Route, TableRule};
use redoferry_common::{Cell, Error, RowFilter, StreamName, admits};

use crate::source::TableView;

/// A stream that writes rows of the table at this node.
pub(super) struct Inbound {
    pub stream: StreamName,
    pub filter: RowFilter,
    /// Its origin and its destinations, which all learn of a handover from it.
    pub nodes: Vec<String>,
    place: String,
}

#[derive(Default)]
pub(super) struct Owners {
    /// The filters under which this stream's destinations own rows of the table.
    heirs: Vec<RowFilter>,
    pub inbound: Vec<Inbound>,
}

impl Owners {
    pub(super) fn of(config: &Config, policy: &str, destinations: &[String], view: &TableView) -> Self {
        let name = &view.schema.name;
        let Some(rule) = config.policy_named(policy).and_then(|policy| policy.capturing_rule(name)) else {
            return Self::default();
        };
        let target = rule.target_of(name);
        let shares = destinations.iter().flat_map(|to| config.owned_parts_of(to, &target));
        let heirs = shares.filter_map(|share| share.row_filter(&view.schema).ok()).collect();
        let inbound = |(route, rule): (&Route, &TableRule)| {
            let routes = config.routes.iter().filter(|other| other.stream == route.stream);
            Some(Inbound {
                stream: route.stream.clone(),
                filter: rule.row_filter(&view.schema).ok()?,
                nodes: routes.map(|it| it.to.clone()).chain([route.stream.origin.clone()]).collect(),
                place: rule.place.clone(),
            })
        };
        Self { heirs, inbound: config.writers_of(&config.node, name).filter_map(inbound).collect() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.heirs.is_empty() && self.inbound.is_empty()
    }

    /// Whether a destination would own this row.
    pub(super) fn has_heir(&self, row: &[Cell]) -> bool {
        self.heirs.iter().any(|filter| admits(filter, row))
    }

    pub(super) fn owner_of(&self, row: &[Cell]) -> Option<&Inbound> {
        self.inbound.iter().find(|inbound| admits(&inbound.filter, row))
    }

    /// Refuses a row that apply wrote, if the view would send it back to where it came from.
    pub(super) fn check_echo(&self, view: &TableView, row: &[Cell], destinations: &[String]) -> Result<(), Error> {
        let is_rival = |it: &&Inbound| view.filter.is_empty() || view.admits(row) && admits(&it.filter, row);
        let mut rivals = self.inbound.iter().filter(is_rival);
        let Some(Inbound { stream, place, .. }) = rivals.find(|it| destinations.contains(&it.stream.origin)) else {
            return Ok(());
        };
        Err(Error::failed(format!(
            "{stream} writes rows of {} that this node would send back to {}, and each row must have one owner",
            view.schema.name, stream.origin
        ))
        .fix(format!(
            "give the [[table]] at {place} and this node's own `rows` filters that list different values of one column"
        )))
    }
}
