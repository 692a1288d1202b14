//! The names that columns had before, so that an exclusion follows its column through a rename.

use redoferry_common::TableId;
use redoferry_common::config::TableRule;

use super::{Layout, Tables, rules_for};

pub(super) const STATE: &str = "former names";

impl Tables {
    pub(crate) fn former_names(&self, id: TableId) -> &[(u16, String)] {
        self.former_names.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The rule with its excluded columns under the names that they have in this layout.
    pub(crate) fn rule_as_of(&self, id: TableId, layout: &Layout, rule: &TableRule) -> TableRule {
        rule.following_renames(self.former_names(id), |column| {
            layout.column(column).filter(|it| !it.is_system).map(|it| &it.name)
        })
    }

    pub(super) fn note_renames(&mut self, id: TableId, before: &Layout) {
        let now = &self.all[&id].layout;
        let renamed =
            before.replicated().filter(|(column, old)| now.column(*column).is_some_and(|it| it.name != old.name));
        let renamed: Vec<_> = renamed.map(|(column, old)| (*column, old.name.clone())).collect();
        self.add_former_names(id, renamed);
    }

    /// A table that is read from the catalog afresh has had DDL that nobody saw. If an excluded column is no longer
    /// where it was, any new column may be it.
    pub(super) fn note_unseen_renames(&mut self, id: TableId, before: &Layout) {
        let now = &self.all[&id].layout;
        let mut names = Vec::new();
        for rule in rules_for(&self.config, &now.name) {
            for name in &rule.exclude_columns {
                let mut alone = rule.clone();
                alone.exclude_columns = vec![name.clone()];
                let excluded = self.rule_as_of(id, before, &alone).exclude_columns;
                let mut columns = before.replicated().filter(|(_, old)| excluded.contains(&old.name));
                if columns.any(|(column, old)| now.column(*column).is_none_or(|new| new.stored_at > old.stored_at)) {
                    let new = now.replicated().filter(|(column, _)| before.column(*column).is_none());
                    names.extend(new.map(|(column, _)| (*column, name.clone())));
                }
            }
        }
        self.add_former_names(id, names);
    }

    fn add_former_names(&mut self, id: TableId, names: Vec<(u16, String)>) {
        for name in names {
            let known = self.former_names.entry(id).or_default();
            if !known.contains(&name) {
                known.push(name);
                self.has_new_former_names = true;
            }
        }
    }
}
