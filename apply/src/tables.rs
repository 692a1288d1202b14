//! A stream's tables: the schemas that the target keeps for it, seen through this node's own policy.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use redoferry_common::config::{Config, Policy};
use redoferry_common::{Error, Result, TableId, TableName, TableSchema};
use serde::{Deserialize, Serialize};

use crate::coverage::Coverage;
use crate::drift::SuspectRanges;
use crate::history::History;
use crate::mend::Mend;
use crate::records::{self, TableRecords};
use crate::target::{PreviousTable, Table, malformed};
use crate::target::{RecordKind, Target};

/// What the target records of each table of a stream.
#[derive(Serialize, Deserialize)]
pub struct TableRecord {
    /// As the origin sends it.
    pub schema: TableSchema,
    /// Where its rows went. It is kept because by the time of a rename, the policy may no longer know the old name.
    pub target: TableName,
}

impl TableRecord {
    /// Decodes a record of the kind [`RecordKind::Table`], of any version.
    pub fn decode(id: u64, record: &[u8]) -> Result<Self> {
        records::decode(RecordKind::Table, id, record)
    }
}

fn key_names(schema: &TableSchema) -> Vec<&str> {
    schema.key.iter().filter_map(|id| Some(schema.column(*id)?.name.as_str())).collect()
}

pub(crate) struct Tables {
    config: Arc<Config>,
    policy: Policy,
    records: HashMap<TableId, TableRecord>,
    has_changed_records: bool,
    /// Resolved at first use, so that a table which the policy no longer names holds only its own changes.
    resolved: HashMap<TableId, Rc<Table>>,
    coverages: TableRecords<Coverage>,
    pub drifts: TableRecords<SuspectRanges>,
    pub histories: TableRecords<History>,
    pub mend: Mend,
}

impl Tables {
    pub(crate) fn load(target: &mut dyn Target, config: Arc<Config>, policy: Policy) -> Result<Self> {
        Ok(Self {
            config,
            policy,
            records: records::load(target, RecordKind::Table)?
                .into_iter()
                .map(|(id, it)| (TableId(id as u32), it))
                .collect(),
            has_changed_records: false,
            resolved: HashMap::default(),
            coverages: TableRecords::load(RecordKind::Watermarks, target)?,
            drifts: TableRecords::load(RecordKind::Drift, target)?,
            histories: TableRecords::load(RecordKind::History, target)?,
            mend: Mend::load(target)?,
        })
    }

    pub(crate) fn has_changed(&self) -> bool {
        self.has_changed_records
            || self.mend.has_changed
            || self.coverages.has_changed()
            || self.drifts.has_changed()
            || self.histories.has_changed()
    }

    pub(crate) fn save(&self, target: &mut dyn Target) -> Result<()> {
        self.mend.save(target)?;
        self.coverages.save(target)?;
        self.drifts.save(target)?;
        self.histories.save(target)
    }

    pub(crate) fn committed(&mut self) {
        (self.has_changed_records, self.mend.has_changed) = (false, false);
        self.coverages.committed();
        self.drifts.committed();
        self.histories.committed();
    }

    pub(crate) fn coverage(&self, id: TableId) -> Option<&Coverage> {
        self.coverages.get(id)
    }

    pub(crate) fn coverages(&self) -> &BTreeMap<TableId, Coverage> {
        self.coverages.all()
    }

    pub(crate) fn edit_coverage(&mut self, id: TableId) -> &mut Coverage {
        self.coverages.edit(id)
    }

    /// Rising.
    pub(crate) fn ids(&self) -> Vec<TableId> {
        let mut ids = Vec::from_iter(self.records.keys().copied());
        ids.sort_unstable();
        ids
    }

    /// As the origin sends it.
    pub(crate) fn schema_of(&self, id: TableId) -> Option<&TableSchema> {
        self.records.get(&id).map(|record| &record.schema)
    }

    pub(crate) fn with_target(&self, target: &TableName) -> Option<TableId> {
        self.records.iter().find(|(_, record)| record.target == *target).map(|(id, _)| *id)
    }

    pub(crate) fn schemas(&self) -> Vec<(TableId, TableSchema)> {
        self.records.iter().map(|(id, record)| (*id, record.schema.clone())).collect()
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    /// The table's name at the source, for messages.
    pub(crate) fn name_of(&self, id: TableId) -> Option<&TableName> {
        self.schema_of(id).map(|schema| &schema.name)
    }

    pub(crate) fn get(&mut self, id: TableId) -> Result<Rc<Table>> {
        if let Some(table) = self.resolved.get(&id) {
            return Ok(table.clone());
        }
        let record = self.records.get(&id).ok_or_else(|| {
            Error::failed(format!("REDOFERRY_RECORDS has no shape for the stream's table {id}"))
                .fix("restore it together with the checkpoint and the data, or run `redoferry reload` at the origin")
        })?;
        let table = Rc::new(self.resolve(id, &record.schema)?);
        self.resolved.insert(id, table.clone());
        Ok(table)
    }

    fn previous_names(&self, id: TableId) -> &[(u16, String)] {
        self.histories.get(id).map_or(&[], |history| &history.previous_names)
    }

    fn resolve(&self, id: TableId, schema: &TableSchema) -> Result<Table> {
        let mut table = Table::new(id, schema, &self.policy, self.previous_names(id))?;
        if !table.owned_rows.is_empty() {
            let (config, node) = (&self.config, &self.config.node);
            let written = config.writers_of(node, &table.target).map(|(_, rule)| rule);
            let rules = written.chain(config.owned_parts_of(node, &table.target));
            // A term on a column that this stream lacks can't be judged, and then any row may be that owner's.
            table.owners = rules.map(|rule| rule.row_filter(&table.schema).unwrap_or_default()).collect();
            table.is_shared = config.owned_parts_of(node, &table.target).next().is_some();
        }
        Ok(table)
    }

    /// Refuses a table whose `target` was edited while the rows so far lie in the old one.
    pub(crate) fn get_for_writing(&mut self, target: &mut dyn Target, id: TableId) -> Result<Rc<Table>> {
        let table = self.get(id)?;
        if let Some(record) = self.records.get_mut(&id).filter(|record| record.target != table.target) {
            if target.has_table(&record.target)? {
                let cause = format!("its `target` is now {}, but its rows went to {}", table.target, record.target);
                return Err(Error::failed(cause)
                    .fix("run `redoferry reload` at the origin, or rename the old table to the new"));
            }
            record.target = table.target.clone();
            records::save(target, RecordKind::Table, id.0.into(), Some(record))?;
            self.has_changed_records = true;
        }
        Ok(table)
    }

    /// Before a load, a table that the target has lost may be made anew.
    pub(crate) fn reshape(
        &mut self,
        target: &mut dyn Target,
        id: TableId,
        schema: &TableSchema,
        is_loaded_next: bool,
    ) -> Result<()> {
        let is_valid = (1..=TableSchema::COLUMNS_MAX).contains(&schema.columns.len())
            && schema.columns.is_sorted_by(|left, right| left.id < right.id)
            && schema.key.iter().all(|id| schema.column(*id).is_some());
        if !is_valid {
            return Err(malformed("the table's shape has no columns, or names them wrongly"));
        }
        self.note_renames(id, schema);
        let table = self.resolve(id, schema)?;
        let known = match self.records.get(&id) {
            Some(record) if is_loaded_next && !target.has_table(&table.target)? => {
                Some(record).filter(|_| record.schema.name != schema.name)
            }
            known => known,
        };
        let rule_for =
            |old: &TableSchema| table.rule.following_renames(self.previous_names(id), |id| Some(&old.column(id)?.name));
        let previous = known.map(|record| PreviousTable {
            schema: Table::included_columns(&record.schema, &rule_for(&record.schema)),
            renamed_from: (record.schema.name != schema.name && record.target != table.target)
                .then(|| record.target.clone()),
        });
        target.ensure_table(previous.as_ref(), &table)?;
        let record = TableRecord { schema: schema.clone(), target: table.target.clone() };
        records::save(target, RecordKind::Table, id.0.into(), Some(&record))?;
        self.has_changed_records = true;
        if previous.is_some_and(|previous| previous.schema.key != schema.key) {
            self.coverages.edit(id).forget_keys();
            if let Some(cause) = self.drifts.get(id).map(|drift| drift.cause) {
                self.drifts.suspect(id, cause);
            }
        }
        self.note_filter(&table);
        self.records.insert(id, record);
        self.resolved.insert(id, Rc::new(table));
        Ok(())
    }

    /// Gives a table the target of the one that had its name before a jump, which passed over a DROP or a RENAME.
    ///
    /// No table is dropped or renamed for that, since the load or mend of the `listed` tables puts the rows right.
    pub(crate) fn take_over_namesake(
        &mut self,
        target: &mut dyn Target,
        id: TableId,
        schema: &TableSchema,
        listed: &[(TableId, TableSchema)],
    ) -> Result<()> {
        let Some(rule) = self.policy.rule_for(&schema.name).filter(|rule| rule.operations.mirrors()) else {
            return Ok(());
        };
        let taken = rule.target_of(&schema.name);
        let is_namesake = |record: &TableRecord| {
            record.schema.name == schema.name
                && record.target == taken
                && key_names(&record.schema) == key_names(schema)
        };
        let namesakes = self.records.iter().filter(|(other, record)| **other != id && is_namesake(record));
        let mut displaced = Vec::from_iter(namesakes.map(|(other, _)| *other));
        if displaced.is_empty() || !target.has_table(&taken)? {
            return Ok(());
        }
        if let Some(own) = self.records.get(&id).filter(|own| own.schema.name != schema.name && own.target != taken)
            && target.has_table(&own.target)?
        {
            displaced.push(id);
        }
        displaced.sort_unstable();
        for id in displaced {
            // An exclusion must follow a renamed column, and only the record has the old name.
            if let Some((_, schema)) = listed.iter().find(|(listed, _)| *listed == id) {
                self.note_renames(id, schema);
            }
            self.forget(target, id)?;
        }
        Ok(())
    }

    fn note_renames(&mut self, id: TableId, schema: &TableSchema) {
        for old in self.records.get(&id).iter().flat_map(|record| &record.schema.columns) {
            if schema.column(old.id).is_some_and(|new| new.name != old.name) {
                self.histories.edit(id).previous_names.push((old.id, old.name.clone()));
            }
        }
    }

    pub(crate) fn remove(&mut self, target: &mut dyn Target, id: TableId) -> Result<()> {
        if self.records.contains_key(&id) {
            target.drop_table(&*self.get(id)?)?;
            self.forget(target, id)?;
            self.histories.remove(id);
        }
        Ok(())
    }

    /// Removes a table's records, except its history. The target keeps the table.
    fn forget(&mut self, target: &mut dyn Target, id: TableId) -> Result<()> {
        target.save_record(RecordKind::Table, id.0.into(), None)?;
        self.has_changed_records = true;
        self.coverages.remove(id);
        self.drifts.remove(id);
        self.records.remove(&id);
        self.resolved.remove(&id);
        Ok(())
    }
}
