//! What one policy sees of one table: which columns, which rows, which operations.

use redoferry_common::config::{Operations, TableRule};
use redoferry_common::{Cell, DataType, Error, Result, RowFilter, TableId, TableSchema, Value, admits};

use crate::tables::Layout;

#[derive(Clone)]
pub(crate) struct View {
    pub table: TableId,
    pub schema: TableSchema,
    pub operations: Operations,
    pub filter: RowFilter,
    identifying: Vec<u16>,
    /// The columns whose old values it takes to find a row and to judge it by the filter.
    pub compared: Vec<u16>,
}

impl View {
    pub(super) fn new(table: TableId, layout: &Layout, rule: &TableRule) -> Result<Self> {
        let schema = layout.schema(rule)?;
        let filter = rule.row_filter(&schema)?;
        let identifying = schema.identifying_columns();
        let comparable =
            schema.columns.iter().filter(|column| column.column_type.is_comparable()).map(|column| column.id);
        let compared = if filter.is_empty() { identifying.clone() } else { comparable.collect() };
        Ok(Self { table, schema, operations: rule.operations, filter, identifying, compared })
    }

    /// The cells that find a row whose values are `cells`. An insert leaves out columns that are NULL.
    pub(crate) fn key_of(&self, cells: &[Cell]) -> Vec<Cell> {
        let cell = |id: &u16| Cell::new(*id, Cell::find(cells, *id).cloned().unwrap_or(Value::Null));
        self.identifying.iter().map(cell).collect()
    }

    /// Like [`Self::key_of`], and without a copy in the usual case that the cells are just the key.
    pub(super) fn key_from(&self, cells: Vec<Cell>) -> Vec<Cell> {
        if cells.iter().map(|cell| &cell.column).eq(&self.identifying) { cells } else { self.key_of(&cells) }
    }

    pub(super) fn admits(&self, cells: &[Cell]) -> bool {
        admits(&self.filter, cells)
    }

    pub(super) fn project(&self, mut cells: Vec<Cell>) -> Vec<Cell> {
        cells.retain(|cell| self.schema.column(cell.column).is_some());
        cells
    }

    /// A LOB that can't be NULL needs some value until its own is read from the table.
    pub(super) fn fill_required_lobs(&self, cells: &mut Vec<Cell>) {
        if cells.len() < self.schema.columns.len() {
            let required =
                self.schema.columns.iter().filter(|column| column.column_type.kind.is_lob() && !column.nullable);
            let absent = required.filter(|column| Cell::find(cells, column.id).is_none()).collect::<Vec<_>>();
            cells.extend(absent.into_iter().map(|column| Cell::new(column.id, column.column_type.kind.empty_value())));
        }
    }

    /// Refuses a table that a live source could never replicate.
    pub(crate) fn check_types(layout: &Layout, rule: &TableRule) -> Result<()> {
        Self::type_problems(layout, rule)?.into_iter().try_for_each(Err)
    }

    pub(crate) fn type_problems(layout: &Layout, rule: &TableRule) -> Result<Vec<Error>> {
        let (view, table) = (Self::new(TableId(0), layout, rule)?, &layout.name);
        let refusal = |message: String, fix: &str| Error::usage(message).within(&rule.place).fix(fix);
        let unknown =
            rule.exclude_columns.iter().filter(|it| !rule.pattern.is_wildcard() && layout.id_of(it).is_none());
        let unknown = unknown
            .map(|name| refusal(format!("{table} has no column {name} to exclude"), "correct `exclude_columns`"));
        let unsupported = view.schema.columns.iter().filter(|column| column.column_type.kind == DataType::Unsupported);
        let unsupported = unsupported.filter_map(|column| layout.column(column.id)).map(|column| {
            refusal(
                format!("column {} of {table} is a {}, which can't be replicated", column.name, column.type_name),
                "leave it out with `exclude_columns`; docs/reference/data-types.md lists the types",
            )
        });
        Ok(unknown.chain(unsupported).collect())
    }
}
