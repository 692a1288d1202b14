"""Changes to the definition of one table. Each one checks first and changes last."""

from dataclasses import replace

from oralab.data import types
from oralab.data.values import Values
from oralab.engine import integrity
from oralab.engine.catalog import Column, Constraint, Index, LogGroup
from oralab.engine.dml import Target
from oralab.engine.expressions import compile_expr
from oralab.engine.scope import Context
from oralab.engine.storage import Table
from oralab.errors import OraError, unmodelled
from oralab.sql.definitions import (
    ColumnDefinition,
    ConstraintDefinition,
    Element,
    LogGroupDefinition,
)


class Structure:
    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.context = table, context
        self.database = context.session.database

    def new_version(self, contents: list[Values] | None = None) -> None:
        """From here on, the online catalog cannot describe the table's earlier redo."""
        table = self.table
        table.version += 1
        for slot, column in enumerate(table.columns, 1):
            column.slot = slot
        table.rebuild(table.current() if contents is None else contents, self.database.tick())

    def add(self, elements: list[Element]) -> None:
        columns = [each for each in elements if isinstance(each, ColumnDefinition)]
        constraints = [each for column in columns for each in column.constraints]
        constraints += [each for each in elements if isinstance(each, ConstraintDefinition)]
        if columns:
            self._add_columns(columns)
        # A foreign key may refer to a key that is declared after it.
        for constraint in sorted(constraints, key=lambda each: each.kind == "R"):
            self.add_constraint(constraint)
        for element in elements:
            if isinstance(element, LogGroupDefinition):
                self._add_log_groups(element)

    def _add_columns(self, definitions: list[ColumnDefinition]) -> None:
        columns = list(self.table.columns)
        for definition in definitions:
            if any(column.name == definition.name for column in columns):
                raise OraError(1430, "column being added already exists in table")
            if definition.type is None and not definition.virtual:
                raise OraError(2263, "need to specify the datatype for this column")
            column = Column(definition.name, definition.type or types.UNKNOWN, len(columns) + 1)
            _apply(definition, column)
            columns.append(column)
        draft = replace(self.table, columns=columns)
        added = columns[len(self.table.columns) :]
        for column in added:
            if column.default and column.type is types.UNKNOWN:
                scope = integrity.row_scope(self.context, draft)
                column.type = types.widened(compile_expr(column.default, scope).type)
        target, contents = Target(draft, self.context), self.table.current()
        for column in added:
            default = target.default(column)
            contents = [(*values, target.fit(column, default(values))) for values in contents]
            if not column.nullable and any(values[-1] is None for values in contents):
                raise OraError(1758, "table must be empty to add mandatory (NOT NULL) column")
        self.table.columns = columns
        self.new_version(contents)

    def modify(self, definition: ColumnDefinition) -> None:
        column, contents = self.table.column(definition.name), self.table.current()
        slot, to = column.slot, definition.type or column.type
        held = [values[slot] for values in contents]
        if to != column.type and self._partitions_by(column):
            message = "data type or length of a table partitioning column may not be changed"
            raise OraError(14060, message)
        if definition.nullable and column.nullable:
            raise OraError(1451, "column to be modified to NULL cannot be modified to NULL")
        if definition.nullable is False and not column.nullable:
            raise OraError(1442, "column to be modified to NOT NULL is already NOT NULL")
        if definition.nullable is False and None in held:
            raise OraError(2296, "cannot enable - null values found")
        if held.count(None) < len(held) and to != column.type:
            _check_retyping(column.type, to)
            try:
                held = [types.fit(value, to, self.context.session.nls, "") for value in held]
            except OraError as error:
                message = "cannot decrease column length because some value is too big"
                raise OraError(1441, message) from error
        _apply(definition, column)
        pairs = zip(contents, held, strict=True)
        self.new_version([(*values[:slot], value, *values[slot + 1 :]) for values, value in pairs])
        for constraint in definition.constraints:
            self.add_constraint(constraint)

    def _partitions_by(self, column: Column) -> bool:
        return bool(self.table.partitioning and column in self.table.partitioning.columns)

    def drop_column(self, name: str) -> None:
        table = self.table
        column = table.column(name)
        constraints = [each for each in table.constraints if column in each.columns]
        if self._partitions_by(column):
            raise OraError(12984, "cannot drop partitioning column")
        if len(table.columns) == 1:
            raise OraError(12983, "cannot drop all columns in a table")
        if any(link.parent_key in constraints for _, link in table.children):
            raise OraError(12992, "cannot drop parent key column")
        if any(len(each.columns) > 1 and not each.index_only for each in constraints):
            raise OraError(12991, "column is referenced in a multi-column constraint")
        for constraint in constraints:
            self.drop_constraint(constraint)
        table.indexes = [index for index in table.indexes if column not in index.columns]
        table.log_groups = [group for group in table.log_groups if column not in group.columns]
        table.columns.remove(column)
        slot = column.slot
        self.new_version([values[:slot] + values[slot + 1 :] for values in table.current()])

    def rename_column(self, old: str, new: str) -> None:
        if any(column.name == new for column in self.table.columns):
            raise OraError(957, "duplicate column name")
        self.table.column(old).name = new
        self.new_version()

    def _new_name(self) -> str:
        return f"SYS_C{self.database.new_id():07d}"

    def add_constraint(self, definition: ConstraintDefinition, *, index_only: bool = False) -> None:
        table, states = self.table, definition.states
        table.refuse_if_external()
        constraint = Constraint(
            definition.name or self._new_name(),
            definition.kind,
            [table.column(name) for name in definition.columns],
            delete_rule=definition.delete_rule,
            enabled="DISABLE" not in states,
            validated=not states & {"DISABLE", "NOVALIDATE"},
            deferrable=bool(states & {"DEFERRABLE", "INITIALLY DEFERRED"}),
            initially_deferred="INITIALLY DEFERRED" in states,
            index_only=index_only,
        )
        neighbours = (each for each in self.database.tables.values() if each.owner == table.owner)
        taken = (c for each in (table, *neighbours) for c in each.constraints if not c.index_only)
        if any(other.name == constraint.name for other in taken):
            raise OraError(2264, "name already used by an existing constraint")
        if constraint.kind == "P" and table.primary_key:
            raise OraError(2260, "table can have only one primary key")
        for of in (column.type for column in constraint.columns if constraint.kind in "PU"):
            if of.kind == "TIMESTAMP_TZ" and not index_only:
                message = "column of datatype TIME/TIMESTAMP WITH TIME ZONE cannot be unique"
                raise OraError(2329, f"{message} or a primary key")
            if of.collation:
                raise unmodelled("a key on a column with a collation")
        if definition.condition:
            constraint.condition, constraint.condition_text = definition.condition
            scope = integrity.row_scope(self.context, table)
            compile_expr(constraint.condition, scope)
            constraint.columns = [column for column in table.columns if column.slot in scope.reads]
        self._link(constraint, definition)
        if constraint.validated:
            integrity.validate(self.context, table, constraint)
        table.constraints.append(constraint)
        if constraint.parent:
            constraint.parent.children.append((table, constraint))
        elif constraint.enabled:
            self._index(constraint, local="LOCAL" in states)

    def _index(self, key: Constraint, *, local: bool = False) -> None:
        """Gives a key its index. One that was kept under the key's name is taken back."""
        table = self.table
        table.constraints = [c for c in table.constraints if c is key or c.name != key.name]
        if key.kind in "PU" and all(index.name != key.name for index in table.indexes):
            table.indexes.append(Index(key.name, key.columns, not key.deferrable, local))

    def _link(self, constraint: Constraint, definition: ConstraintDefinition) -> None:
        if definition.parent is None:
            return
        owner = definition.parent.owner or self.table.owner
        is_self = (owner, definition.parent.name) == (self.table.owner, self.table.name)
        name = definition.parent._replace(owner=owner)
        parent = constraint.parent = self.table if is_self else self.context.session.table(name)
        wanted = [parent.column(each) for each in definition.parent_columns]
        for key in parent.constraints:
            is_match = set(key.columns) == set(wanted) if wanted else key.kind == "P"
            if is_match and key.kind in "PU" and len(key.columns) == len(constraint.columns):
                pairs = dict(zip(wanted or key.columns, constraint.columns, strict=True))
                constraint.parent_key = key
                constraint.columns = [pairs[column] for column in key.columns]
                return
        raise OraError(2270, "no matching unique or primary key for this column-list")

    def drop_constraint(self, constraint: Constraint, *, keeps_index: bool = False) -> None:
        table = self.table
        if table.referrers(constraint):
            raise OraError(2273, "this unique/primary key is referenced by some foreign keys")
        table.constraints.remove(constraint)
        self.release_index(constraint, keeps_index=keeps_index)
        if constraint.parent:
            constraint.parent.children.remove((table, constraint))

    def release_index(self, key: Constraint, *, keeps_index: bool) -> None:
        """Drops the index of a key that no longer holds. A unique one that is kept still acts."""
        table = self.table
        for index in [each for each in table.indexes if each.name == key.name]:
            if not keeps_index:
                table.indexes.remove(index)
            elif index.unique:
                table.constraints.append(Constraint(key.name, "U", key.columns, index_only=True))

    def enable(self, constraint: Constraint, *, validated: bool) -> None:
        if constraint.parent_key and not constraint.parent_key.enabled:
            raise OraError(2270, "no matching unique or primary key for this column-list")
        if validated:
            integrity.validate(self.context, self.table, constraint)
        constraint.enabled, constraint.validated = True, validated
        self._index(constraint)

    def _add_log_groups(self, definition: LogGroupDefinition) -> None:
        self.table.refuse_if_external()
        columns = [self.table.column(name) for name in definition.columns]
        for level in definition.levels:
            if level != "USER" and any(group.kind == level for group in self.table.log_groups):
                raise OraError(32588, f"supplemental logging attribute {level.lower()} exists")
            always = definition.always or level in ("ALL", "PRIMARY KEY")
            name = definition.name or self._new_name()
            self.table.log_groups.append(LogGroup(name, level, always, columns))

    def drop_log_group(self, name_or_level: str) -> None:
        kept = [
            each for each in self.table.log_groups if name_or_level not in (each.name, each.kind)
        ]
        if len(kept) == len(self.table.log_groups):
            raise OraError(32587, "Cannot drop nonexistent supplemental logging")
        self.table.log_groups = kept


def _apply(definition: ColumnDefinition, column: Column) -> None:
    column.type = definition.type or column.type
    column.virtual |= definition.virtual
    if definition.default:
        column.default, column.default_text = definition.default
    if definition.identity:
        column.identity = definition.identity
        column.next_identity = definition.identity_start
        column.identity_step = definition.identity_step
    if definition.default or definition.identity:
        column.default_on_null = definition.default_on_null
    if definition.identity or definition.default_on_null:
        column.nullable = False
    elif definition.nullable is not None:
        column.nullable, column.not_null_name = definition.nullable, definition.not_null_name
    if definition.invisible is not None:
        column.invisible = definition.invisible


def _check_retyping(old: types.DataType, new: types.DataType) -> None:
    if types.widened(old).kind != types.widened(new).kind:
        raise OraError(1439, "column to be modified must be empty to change datatype")
    if old.kind == "NUMBER" and new.scale is not None:
        whole_digits = (new.precision or 38) - new.scale
        if (
            old.scale is None
            or new.scale < old.scale
            or whole_digits < (old.precision or 38) - old.scale
        ):
            raise OraError(
                1440, "column to be modified must be empty to decrease precision or scale"
            )
