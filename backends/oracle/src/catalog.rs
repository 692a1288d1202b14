//! Reads what the data dictionary says about tables.

use std::collections::BTreeMap;

use redoferry_capture::source::Parent;
use redoferry_common::{ColumnType, DataType, Result, TableName};
use serde::{Deserialize, Serialize};

use crate::{Bind, Row, Session, Version};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogColumn {
    pub name: String,
    pub column_type: ColumnType,
    /// The type's name in the dictionary, for messages about an unsupported type.
    pub type_name: String,
    pub nullable: bool,
    /// The column's place among the stored columns, from 1: the `n` of `"COL n"` in redo. `None` for a virtual column.
    pub stored_at: Option<u16>,
    /// Oracle added the column, or it was set unused. An invisible column still counts as the user's.
    pub is_system: bool,
    pub is_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogTable {
    pub name: TableName,
    pub columns: Vec<CatalogColumn>,
    /// The primary key, or else the shortest unique key whose columns are all NOT NULL.
    pub key: Vec<String>,
    pub key_names: KeyNames,
    pub is_index_organized: bool,
}

/// The names under which DDL can drop a table's key. Both are `None` if the names are unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyNames {
    pub constraint: Option<String>,
    /// The owner and name of the unique index, for a key that is not the primary key.
    pub index: Option<TableName>,
}

/// Which old values the table's own supplemental log groups add to redo.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Logging {
    pub all_columns: bool,
    pub primary_key: bool,
}

fn binds(table: &TableName) -> [Bind; 2] {
    [table.owner.as_str().into(), table.name.as_str().into()]
}

/// An owner's ordinary tables, as far as this user can see them.
pub fn table_names(session: &mut dyn Session, owner: &str) -> Result<Vec<TableName>> {
    ordinary_tables(session, "ALL_TABLES", owner)
}

/// An owner's ordinary tables, also those on which this user has no grant.
pub fn every_table_name(session: &mut dyn Session, owner: &str) -> Result<Vec<TableName>> {
    ordinary_tables(session, "DBA_TABLES", owner)
}

/// The condition that the table `d` is not external. Before 12.2 only a `view` of external tables tells.
pub fn not_external(version: Version, view: &str) -> String {
    if version.marks_external_tables() {
        return "EXTERNAL = 'NO'".to_owned();
    }
    format!("NOT EXISTS (SELECT 1 FROM {view} e WHERE e.OWNER = d.OWNER AND e.TABLE_NAME = d.TABLE_NAME)")
}

fn ordinary_tables(session: &mut dyn Session, view: &str, owner: &str) -> Result<Vec<TableName>> {
    let is_internal = not_external(session.version(), "ALL_EXTERNAL_TABLES");
    let query = format!(
        "SELECT TABLE_NAME FROM {view} d WHERE OWNER = :1 AND TEMPORARY = 'N' AND NESTED = 'NO' AND SECONDARY = 'N' \
         AND DROPPED = 'NO' AND (IOT_TYPE IS NULL OR IOT_TYPE = 'IOT') AND {is_internal} ORDER BY TABLE_NAME"
    );
    Ok(session.rows(&query, &[owner.into()])?.iter().map(|row| TableName::new(owner, row.text(0))).collect())
}

/// `None` if the table doesn't exist, or this user can't see it.
pub fn table(session: &mut dyn Session, name: &TableName) -> Result<Option<CatalogTable>> {
    let query = "SELECT IOT_TYPE FROM ALL_TABLES WHERE OWNER = :1 AND TABLE_NAME = :2";
    let Some(table) = session.rows(query, &binds(name))?.pop() else { return Ok(None) };
    let newer = match session.version().has_identity_columns() {
        true => "USER_GENERATED, IDENTITY_COLUMN",
        false => "CASE WHEN HIDDEN_COLUMN = 'YES' THEN 'NO' ELSE 'YES' END, 'NO'",
    };
    let query = format!(
        "SELECT COLUMN_NAME, DATA_TYPE, DATA_LENGTH, DATA_PRECISION, DATA_SCALE, CHAR_LENGTH, CHAR_USED, NULLABLE, \
         SEGMENT_COLUMN_ID, VIRTUAL_COLUMN, {newer} FROM ALL_TAB_COLS WHERE OWNER = :1 AND TABLE_NAME = :2 \
         ORDER BY INTERNAL_COLUMN_ID"
    );
    let columns: Vec<_> = session.rows(&query, &binds(name))?.iter().map(column).collect();
    let (key, key_names) = key(session, name, &columns)?;
    let is_index_organized = table.text(0) == "IOT";
    Ok(Some(CatalogTable { name: name.clone(), columns, key, key_names, is_index_organized }))
}

fn column(row: &Row) -> CatalogColumn {
    let mut column_type = ColumnType::parse(row.text(1));
    match column_type.kind {
        _ if column_type.is_rowid() => {}
        DataType::Number => (column_type.size, column_type.scale) = (row.optional(3), row.optional(4)),
        DataType::DecimalFloat => column_type.size = row.optional(3),
        DataType::Char | DataType::Varchar if row.text(6) == "C" => {
            (column_type.size, column_type.in_characters) = (row.optional(5), true)
        }
        DataType::NChar | DataType::NVarchar => column_type.size = row.optional(5),
        DataType::Char | DataType::Varchar | DataType::Raw => column_type.size = row.optional(2),
        _ => {}
    }
    // An XMLTYPE is listed as virtual, over a hidden column that stores it.
    let is_stored = row.text(9) != "YES" || matches!(column_type.kind, DataType::Xml | DataType::Unsupported);
    CatalogColumn {
        name: row.text(0).to_owned(),
        column_type,
        type_name: row.text(1).to_owned(),
        nullable: row.text(7) != "N",
        stored_at: is_stored.then(|| row.optional(8).unwrap_or(0)),
        is_system: row.text(10) == "NO",
        is_identity: row.text(11) == "YES",
    }
}

fn key(session: &mut dyn Session, table: &TableName, columns: &[CatalogColumn]) -> Result<(Vec<String>, KeyNames)> {
    // A key that was never validated may have duplicates among its older rows.
    let constraints = "SELECT c.CONSTRAINT_NAME, k.COLUMN_NAME FROM ALL_CONSTRAINTS c \
        JOIN ALL_CONS_COLUMNS k ON k.OWNER = c.OWNER AND k.CONSTRAINT_NAME = c.CONSTRAINT_NAME \
        WHERE c.OWNER = :1 AND c.TABLE_NAME = :2 AND c.CONSTRAINT_TYPE = 'P' AND c.STATUS = 'ENABLED' \
        AND c.VALIDATED = 'VALIDATED' ORDER BY k.POSITION";
    let indexes = "SELECT i.INDEX_NAME, k.COLUMN_NAME, i.OWNER FROM ALL_INDEXES i \
        JOIN ALL_IND_COLUMNS k ON k.INDEX_OWNER = i.OWNER AND k.INDEX_NAME = i.INDEX_NAME \
        WHERE i.TABLE_OWNER = :1 AND i.TABLE_NAME = :2 AND i.UNIQUENESS = 'UNIQUE' ORDER BY i.INDEX_NAME, k.COLUMN_POSITION";
    let is_usable = |name: &str, must_be_filled: bool| {
        let column = columns.iter().find(|column| column.name == name && !(must_be_filled && column.nullable));
        column.is_some_and(|it| it.stored_at.is_some() && !it.is_system && it.column_type.is_comparable())
    };
    for (query, is_primary) in [(constraints, true), (indexes, false)] {
        let rows = session.rows(query, &binds(table))?;
        let keys = rows.chunk_by(|a, b| a.text(0) == b.text(0));
        let usable = keys.filter(|key| key.iter().all(|row| is_usable(row.text(1), !is_primary)));
        let Some(key @ [first, ..]) = usable.min_by_key(|key| key.len()) else { continue };
        let names = match is_primary {
            true => KeyNames { constraint: Some(first.text(0).to_owned()), index: None },
            false => names_of_index(session, table, TableName::new(first.text(2), first.text(0)))?,
        };
        return Ok((key.iter().map(|row| row.text(1).to_owned()).collect(), names));
    }
    Ok(Default::default())
}

/// A unique index, and the constraint that it enforces, if there is one.
fn names_of_index(session: &mut dyn Session, table: &TableName, index: TableName) -> Result<KeyNames> {
    let query = "SELECT CONSTRAINT_NAME, INDEX_NAME FROM ALL_CONSTRAINTS WHERE OWNER = :1 AND TABLE_NAME = :2";
    let rows = session.rows(query, &binds(table))?;
    let constraint = rows.iter().find(|row| row.text(1) == index.name).map(|row| row.text(0).to_owned());
    Ok(KeyNames { constraint, index: Some(index) })
}

/// Each of an owner's tables with its own object id.
pub fn table_ids(session: &mut dyn Session, owner: &str) -> Result<Vec<(TableName, u64)>> {
    let query = "SELECT OBJECT_NAME, OBJECT_ID FROM DBA_OBJECTS WHERE OWNER = :1 AND OBJECT_TYPE = 'TABLE'";
    let rows = session.rows(query, &[owner.into()])?;
    rows.iter().map(|row| Ok((TableName::new(owner, row.text(0)), row.number(1)?))).collect()
}

/// Every `DATA_OBJ#` under which an owner's tables appear in redo: the table's, its partitions', and an IOT's top
/// index's. The table's own id comes first, and outlives renames and partition changes.
///
/// `ALL_OBJECTS` is not enough: it hides tables without a grant, and on older releases also indexes and partitions.
pub fn object_ids(session: &mut dyn Session, owner: &str) -> Result<BTreeMap<TableName, Vec<u64>>> {
    let tables = "SELECT OBJECT_NAME, OBJECT_ID, OBJECT_TYPE FROM DBA_OBJECTS WHERE OWNER = :1 \
                  AND OBJECT_TYPE IN ('TABLE', 'TABLE PARTITION', 'TABLE SUBPARTITION')";
    let top_indexes = "SELECT i.TABLE_NAME, o.OBJECT_ID, o.OBJECT_TYPE FROM DBA_INDEXES i \
                       JOIN DBA_OBJECTS o ON o.OWNER = i.OWNER AND o.OBJECT_NAME = i.INDEX_NAME \
                       WHERE i.TABLE_OWNER = :1 AND i.INDEX_TYPE = 'IOT - TOP' AND o.OBJECT_TYPE LIKE 'INDEX%'";
    let mut rows = session.rows(tables, &[owner.into()])?;
    rows.extend(session.rows(top_indexes, &[owner.into()])?);
    rows.sort_by_key(|row| (row.text(2) != "TABLE", row.optional::<u64>(1)));
    let mut by_table = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        by_table.entry(TableName::new(owner, row.text(0))).or_default().push(row.number(1)?);
    }
    Ok(by_table)
}

pub fn logging(session: &mut dyn Session, table: &TableName) -> Result<Logging> {
    let groups = session
        .rows("SELECT LOG_GROUP_TYPE FROM ALL_LOG_GROUPS WHERE OWNER = :1 AND TABLE_NAME = :2", &binds(table))?;
    let has = |kind: &str| groups.iter().any(|row| row.text(0) == kind);
    Ok(Logging { all_columns: has("ALL COLUMN LOGGING"), primary_key: has("PRIMARY KEY LOGGING") })
}

/// The tables that this table's enabled foreign keys refer to.
pub fn parents(session: &mut dyn Session, table: &TableName) -> Result<Vec<Parent>> {
    let query = "SELECT p.OWNER, p.TABLE_NAME, c.CONSTRAINT_NAME, t.NULLABLE FROM ALL_CONSTRAINTS c \
            JOIN ALL_CONSTRAINTS p ON p.OWNER = c.R_OWNER AND p.CONSTRAINT_NAME = c.R_CONSTRAINT_NAME \
            JOIN ALL_CONS_COLUMNS k ON k.OWNER = c.OWNER AND k.CONSTRAINT_NAME = c.CONSTRAINT_NAME \
            JOIN ALL_TAB_COLS t ON t.OWNER = c.OWNER AND t.TABLE_NAME = c.TABLE_NAME AND t.COLUMN_NAME = k.COLUMN_NAME \
            WHERE c.OWNER = :1 AND c.TABLE_NAME = :2 AND c.CONSTRAINT_TYPE = 'R' AND c.STATUS = 'ENABLED' \
            ORDER BY c.CONSTRAINT_NAME";
    let rows = session.rows(query, &binds(table))?;
    let parent = |columns: &[Row]| Parent {
        table: TableName::new(columns[0].text(0), columns[0].text(1)),
        is_optional: columns.iter().any(|column| column.text(3) == "Y"),
    };
    Ok(rows.chunk_by(|one, other| one.text(2) == other.text(2)).map(parent).collect())
}

/// The database character set, such as `AL32UTF8`.
pub fn character_set(session: &mut dyn Session) -> Result<String> {
    let query = "SELECT VALUE FROM NLS_DATABASE_PARAMETERS WHERE PARAMETER = 'NLS_CHARACTERSET'";
    Ok(session.one_row(query, &[])?.text(0).to_owned())
}

/// 0 outside a CDB, and 1 in its root.
pub fn container_id(session: &mut dyn Session) -> Result<u32> {
    if !session.version().has_containers() {
        return Ok(0);
    }
    session.one_row("SELECT SYS_CONTEXT('USERENV', 'CON_ID') FROM DUAL", &[])?.number(0)
}
