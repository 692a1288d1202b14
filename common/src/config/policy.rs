//! A policy file: tables, operations, and how to treat them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::file::{SourceFile, Text, check_count, choice};
use super::routes::{self, RouteBlock};
use super::{Config, TablePattern, identifier, names, units};
use crate::{Column, DataType, Error, Result, RowFilter, TableName, TableSchema, Value};

const TABLES_MAX: usize = 20_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations {
    pub insert: bool,
    pub update: bool,
    pub delete: bool,
    /// Whether each committed source transaction gets a line in the destination's sync log.
    pub commit: bool,
    pub rollback: bool,
}

impl Operations {
    const ROW_CHANGES: Self = Self { insert: true, update: true, delete: true, commit: false, rollback: false };

    /// Whether the target is meant to equal the source.
    pub fn mirrors(self) -> bool {
        self.insert && self.update && self.delete
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// A cycle's transactions leave at once, and the next wait until those are confirmed applied.
    Sync,
    #[default]
    Async,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnError {
    Hold,
    Park,
    Overwrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DdlMode {
    Hold,
    Apply,
    Ignore,
}

/// What becomes of the rows that a table has when it comes into a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InitialSync {
    /// An empty or missing target table is loaded, and any other is compared.
    IfEmpty,
    /// The target table is cleared and loaded.
    Always,
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// A site's slice of a policy with `"{node}"` filters is a policy of its own, named `policy@site`.
    pub name: String,
    pub id: Option<u32>,
    pub enabled: bool,
    pub operations: Operations,
    pub mode: Mode,
    pub initial_sync: InitialSync,
    pub create_tables: bool,
    /// Whether the target's tables may have enabled triggers.
    pub allow_triggers: bool,
    pub cycle: Duration,
    pub on_error: OnError,
    pub ddl: DdlMode,
    pub tables: Vec<TableRule>,
}

impl Policy {
    /// Whether an operator who writes `name` means the policy, or slice, that is called `own`.
    pub fn matches_name(own: &str, name: &str) -> bool {
        own == name || own.split_once('@').is_some_and(|(whole, _)| whole == name)
    }

    /// A table's own rule wins over a wildcard, and an earlier wildcard over a later one.
    pub fn rule_for(&self, table: &TableName) -> Option<&TableRule> {
        self.tables.iter().filter(|rule| rule.pattern.matches(table)).min_by_key(|rule| rule.pattern.is_wildcard())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableRule {
    pub pattern: TablePattern,
    target: Option<TablePattern>,
    /// Columns that find a row, in place of the table's own key.
    pub key: Option<Vec<String>>,
    pub exclude_columns: Vec<String>,
    pub operations: Operations,
    /// A row travels if each of these columns holds one of its values.
    pub rows: Vec<(String, Vec<String>)>,
    /// `file:line` of the block, for messages.
    pub place: String,
}

impl TableRule {
    /// Every change to every row and column.
    pub fn whole(pattern: TablePattern) -> Self {
        let (target, key, exclude_columns, rows, place) = Default::default();
        Self { pattern, target, key, exclude_columns, operations: Operations::ROW_CHANGES, rows, place }
    }

    /// The table that `source` becomes at a destination.
    pub fn target_of(&self, source: &TableName) -> TableName {
        match &self.target {
            Some(target) if target.is_wildcard() => TableName::new(&target.name.owner, &source.name),
            Some(target) => target.name.clone(),
            None => source.clone(),
        }
    }

    /// The tables that this rule's become at a destination.
    pub(super) fn target_pattern(&self) -> TablePattern {
        match &self.target {
            Some(target) if target.is_wildcard() => self.pattern.under(&target.name.owner),
            target => target.as_ref().unwrap_or(&self.pattern).clone(),
        }
    }

    /// The rule with each excluded column under the name that it has now, as well as under the one that is written.
    pub fn following_renames<'a>(
        &self,
        former_names: &[(u16, String)],
        name_of: impl Fn(u16) -> Option<&'a String>,
    ) -> Self {
        let mut rule = self.clone();
        for (id, _) in former_names.iter().filter(|(_, former)| self.exclude_columns.contains(former)) {
            rule.exclude_columns.extend(name_of(*id).filter(|name| !rule.exclude_columns.contains(name)).cloned());
        }
        rule
    }

    /// `rows` as typed values, by column id.
    pub fn row_filter(&self, schema: &TableSchema) -> Result<RowFilter> {
        let refusal = |what: String| Error::usage(format!("{}: `rows` {what}", self.place)).fix("correct the filter");
        let term = |(name, texts): &(String, Vec<String>)| {
            let column = schema.column_named(name);
            let column = column.ok_or_else(|| refusal(format!("names {name}, which {} lacks", schema.name)))?;
            let value = |text: &String| {
                Value::parse(column.column_type.kind, &padded(column, text))
                    .ok_or_else(|| refusal(format!("gives \"{text}\" for {name}, which is a {}", column.column_type)))
            };
            Ok((column.id, texts.iter().map(value).collect::<Result<_>>()?))
        };
        self.rows.iter().map(term).collect()
    }
}

/// A CHAR is stored with its padding, which nobody writes in a policy.
fn padded(column: &Column, text: &str) -> String {
    let length = match column.column_type.kind {
        DataType::Char if column.column_type.in_characters => text.chars().count(),
        DataType::Char => text.len(),
        DataType::NChar => text.encode_utf16().count(),
        _ => return text.to_owned(),
    };
    let size = column.column_type.size.unwrap_or(1).min(2000) as usize;
    text.to_owned() + &" ".repeat(size.saturating_sub(length))
}

type OperationList = Option<Spanned<Vec<toml::Value>>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PolicyFile {
    name: Spanned<String>,
    id: Option<u32>,
    node_type: Text,
    enabled: Option<bool>,
    operations: OperationList,
    mode: Text,
    initial_sync: Option<bool>,
    #[serde(default)]
    create_tables: bool,
    #[serde(default)]
    allow_triggers: bool,
    cycle: Text,
    on_error: Text,
    ddl: Text,
    #[serde(default)]
    table: Vec<TableBlock>,
    #[serde(default)]
    route: Vec<Spanned<RouteBlock>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TableBlock {
    name: Spanned<String>,
    target: Text,
    key: Option<Spanned<Vec<String>>>,
    exclude_columns: Option<Spanned<Vec<String>>>,
    operations: OperationList,
    rows: Option<Spanned<BTreeMap<String, Vec<toml::Value>>>>,
}

/// Returns the policy's name.
pub(super) fn parse_into(file: &SourceFile, config: &mut Config) -> Result<String> {
    let raw: PolicyFile = file.parse()?;
    let refuse = |message: &str, fix: &str| Err(file.error(raw.name.span(), message).fix(fix));
    let operations = operations_or(file, &raw.operations, Operations::ROW_CHANGES)?;
    let modes = [("async", Mode::Async), ("sync", Mode::Sync)];
    let on_errors = [("hold", OnError::Hold), ("park", OnError::Park), ("overwrite", OnError::Overwrite)];
    let ddl_modes = [("hold", DdlMode::Hold), ("apply", DdlMode::Apply), ("ignore", DdlMode::Ignore)];
    let mut policy = Policy {
        name: file.check(&raw.name, |name| names::own_name(name))?,
        id: raw.id,
        enabled: raw.enabled.unwrap_or(true),
        operations,
        mode: file.optional(&raw.mode, |word| choice(word, &modes))?.unwrap_or(Mode::Async),
        initial_sync: match raw.initial_sync {
            None => InitialSync::IfEmpty,
            Some(true) => InitialSync::Always,
            Some(false) => InitialSync::Never,
        },
        create_tables: raw.create_tables,
        allow_triggers: raw.allow_triggers,
        cycle: file.optional(&raw.cycle, cycle)?.unwrap_or(Duration::from_secs(1)),
        on_error: file.optional(&raw.on_error, |word| choice(word, &on_errors))?.unwrap_or(OnError::Hold),
        ddl: file.optional(&raw.ddl, |word| choice(word, &ddl_modes))?.unwrap_or(DdlMode::Hold),
        tables: Vec::new(),
    };
    if config
        .policies
        .iter()
        .any(|other| Policy::matches_name(&other.name, &policy.name) || other.id.is_some() && other.id == policy.id)
    {
        return refuse("another policy file has the same name or id", "give each policy its own, or remove the copy");
    }
    if raw.table.is_empty() || raw.route.is_empty() {
        return refuse("this policy lacks a table or a route", "add at least one [[table]] and one [[route]]");
    }
    file.check(&raw.name, |_| check_count(raw.table.len(), TABLES_MAX, "tables", "use a wildcard, like \"APP.*\""))?;
    for block in &raw.table {
        let rule = parse_table(file, block, operations)?;
        if let Some(twin) = policy.tables.iter().find(|other| other.pattern.name == rule.pattern.name) {
            let message = format!("{} is already named at {}", rule.pattern, twin.place);
            return Err(file.error(block.name.span(), message).fix("merge the two blocks"));
        }
        policy.tables.push(rule);
    }
    let node_type = file.optional(&raw.node_type, names::own_name)?;
    for block in &raw.route {
        routes::add(file, block, &policy, node_type.as_deref(), config)?;
    }
    Ok(policy.name)
}

fn cycle(text: &str) -> Result<Duration> {
    let cycle = units::duration(text)?;
    if !(Duration::from_millis(10)..=Duration::from_secs(86_400)).contains(&cycle) {
        return Err(Error::usage(format!("a cycle of \"{text}\" is out of range")).fix("use \"10ms\" to \"1d\""));
    }
    Ok(cycle)
}

fn parse_table(file: &SourceFile, block: &TableBlock, inherited: Operations) -> Result<TableRule> {
    let refuse = |message: &str, fix: &str| Err(file.error(block.name.span(), message).fix(fix));
    let columns = |list: &Option<Spanned<Vec<String>>>| {
        let fold = |names: &Vec<String>| names.iter().map(|name| identifier(name)).collect::<Result<Vec<_>>>();
        list.as_ref().map(|list| file.check(list, fold)).transpose()
    };
    let rule = TableRule {
        pattern: file.check(&block.name, |name| TablePattern::parse(name))?,
        target: file.optional(&block.target, TablePattern::parse)?,
        key: columns(&block.key)?,
        exclude_columns: columns(&block.exclude_columns)?.unwrap_or_default(),
        operations: operations_or(file, &block.operations, inherited)?,
        rows: block.rows.as_ref().map_or(Ok(Vec::new()), |rows| file.check(rows, row_filter))?,
        place: file.place(block.name.span()),
    };
    if let Some(target) = &rule.target {
        if target.is_wildcard() && target.name.name != "*" {
            return refuse(
                "a `target` can't rename by pattern",
                "use a table's name, or \"OWNER.*\" to keep the names",
            );
        }
        if rule.pattern.is_wildcard() && !target.is_wildcard() {
            return refuse("a wildcard would send many tables to one `target`", "use \"OWNER.*\" as the target");
        }
    }
    let needed = rule.key.iter().flatten().chain(rule.rows.iter().map(|(column, _)| column));
    if let Some(column) = needed.into_iter().find(|column| rule.exclude_columns.contains(column)) {
        return refuse(&format!("{column} is excluded, but `key` or `rows` needs it"), "take it out of one of them");
    }
    Ok(rule)
}

fn operations_or(file: &SourceFile, list: &OperationList, usual: Operations) -> Result<Operations> {
    list.as_ref().map_or(Ok(usual), |list| file.check(list, |list| operations(list)))
}

/// Takes names and the paper's codes.
fn operations(list: &[toml::Value]) -> Result<Operations> {
    let mut chosen = Operations::default();
    for item in list {
        match item.as_str().map_or_else(|| item.to_string(), |text| text.trim().to_lowercase()).as_str() {
            "0" | "all" => chosen = Operations { commit: true, rollback: true, ..Operations::ROW_CHANGES },
            "1" | "insert" => chosen.insert = true,
            "2" | "delete" => chosen.delete = true,
            "3" | "update" => chosen.update = true,
            "4" | "commit" => chosen.commit = true,
            "5" | "rollback" => chosen.rollback = true,
            other => {
                return Err(Error::usage(format!("unknown operation `{other}`"))
                    .fix("use all (0), insert (1), delete (2), update (3), commit (4) or rollback (5)"));
            }
        }
    }
    if chosen == Operations::default() {
        return Err(Error::usage("`operations` is empty").fix("name at least one, or set `enabled = false`"));
    }
    Ok(chosen)
}

fn row_filter(raw: &BTreeMap<String, Vec<toml::Value>>) -> Result<Vec<(String, Vec<String>)>> {
    let value = |item: &toml::Value| match item {
        toml::Value::String(text) => Ok(text.clone()),
        toml::Value::Integer(number) => Ok(number.to_string()),
        // A TOML float has already lost digits.
        other => Err(Error::usage(format!("`rows` can't take {other} as it stands")).fix("put the value in quotes")),
    };
    let term = |(column, values): (&String, &Vec<toml::Value>)| {
        if values.is_empty() || values.len() > 1000 {
            return Err(
                Error::usage(format!("`rows` lists {} values for {column}", values.len())).fix("list 1 to 1000")
            );
        }
        Ok((identifier(column)?, values.iter().map(value).collect::<Result<_>>()?))
    };
    raw.iter().map(term).collect()
}
