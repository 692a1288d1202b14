"""INSERT, UPDATE and DELETE, with defaults, row triggers and cascades."""

from collections.abc import Callable, Iterable

from oralab.data import types
from oralab.data.values import Value, Values
from oralab.engine import integrity, privileges
from oralab.engine.access import TableScan, conjuncts
from oralab.engine.catalog import Column
from oralab.engine.expressions import compile_expr, compile_stored
from oralab.engine.partitions import Partition
from oralab.engine.query import RowNumbers, plan
from oralab.engine.scope import Cell, Context, Evaluate, Scope
from oralab.engine.storage import Row, Table
from oralab.errors import OraError
from oralab.redo.writer import RowWriter
from oralab.sql import tree
from oralab.sql.tree import Expr

# An array delete is one redo record for up to this many rows.
ROWS_PER_RECORD = 255


def compile_dml(
    statement: tree.Insert | tree.Update | tree.Delete, context: Context
) -> Callable[[], int]:
    """The result runs the statement for the context's binds, and returns its row count."""
    session, run = context.session, _compile(statement, context)

    def run_as_asked() -> int:
        transaction = session.transaction
        # A trigger's statements are part of the one that fired it.
        if not session.next_dml_is_unsupported or transaction.is_unsupported:
            return run()
        transaction.is_unsupported = True
        try:
            count = run()
        finally:
            transaction.is_unsupported = False
        session.next_dml_is_unsupported = count == 0
        return count

    return run_as_asked


def _compile(
    statement: tree.Insert | tree.Update | tree.Delete, context: Context
) -> Callable[[], int]:
    if isinstance(statement, tree.Insert):
        return _compile_insert(statement, context)
    table = privileges.changed_table(context.session, statement)
    target = Target(table, context)
    scope = integrity.row_scope(context, table, statement.target.alias)
    find = _compile_search(table, statement.where, scope)
    if isinstance(statement, tree.Delete):
        return lambda: target.delete(find())
    assignments = {}
    for name, expr in statement.assignments:
        column = table.column(name)
        if column.virtual:
            raise OraError(54017, "UPDATE operation disallowed on virtual columns")
        if column.identity == "ALWAYS":
            raise OraError(32796, "cannot update a generated always identity column")
        is_default = expr.kind == "DEFAULT"
        assignments[column] = (
            target.default(column) if is_default else compile_stored(expr, column.type, scope)
        )
    return lambda: target.update(find(), assignments)


def _compile_search(table: Table, where: Expr | None, scope: Scope) -> Callable[[], list[Row]]:
    scan, numbers, tests = TableScan(table, where, scope), RowNumbers(scope), []
    for term in conjuncts(where):
        reads = len(scope.reads)
        test = compile_expr(term, scope).evaluate
        if len(scope.fields) in scope.reads[reads:]:
            numbers.add(term, test)
        else:
            tests.append(test)

    def find() -> list[Row]:
        found: Iterable[Values] = scan.rows()
        for test in tests:
            found = filter(test, found)
        return [table.rows[values[0]] for values in numbers.apply(found)]

    return find


def _compile_insert(statement: tree.Insert, context: Context) -> Callable[[], int]:
    table = privileges.changed_table(context.session, statement)
    target, scope = Target(table, context), Scope(context)
    columns = [table.column(name) for name in statement.columns]
    columns = columns or [column for column in table.columns if not column.invisible]
    if len(set(columns)) < len(columns):
        raise OraError(957, "duplicate column name")
    source = statement.source
    relation = plan(source, scope) if isinstance(source, tree.Query) else None
    exprs = source if isinstance(source, list) else []
    width = len(relation.fields if relation else exprs)
    if width != len(columns):
        raise OraError(
            *((913, "too many values") if width > len(columns) else (947, "not enough values"))
        )
    if exprs:
        columns = [c for c, expr in zip(columns, exprs, strict=True) if expr.kind != "DEFAULT"]
    if any(column.virtual for column in columns):
        raise OraError(54013, "INSERT operation disallowed on virtual columns")
    if any(column.identity == "ALWAYS" for column in columns):
        raise OraError(32795, "cannot insert into a generated always identity column")
    if relation:
        return lambda: len(target.insert(columns, list(relation.rows())))
    given = [expr for expr in exprs if expr.kind != "DEFAULT"]
    parts = [compile_stored(e, c.type, scope) for e, c in zip(given, columns, strict=True)]
    return lambda: len(target.insert(columns, [tuple([part(()) for part in parts])]))


class Target:
    """A table that is being changed."""

    def __init__(self, table: Table, context: Context) -> None:
        self.table, self.context, self.session = table, context, context.session
        self._writers: dict[Partition | None, RowWriter] = {}
        self._scope = integrity.row_scope(context, table)
        self._labels = {column: f'{table.label}."{column.name}"' for column in table.columns}
        self._required = [column for column in table.columns if not table.is_nullable(column)]
        self._virtual = [(c, self.default(c)) for c in table.columns if c.virtual]
        self._defaults = {
            c: self.default(c) for c in table.columns if (c.default or c.identity) and not c.virtual
        }

    def _writer(self, row: Row) -> RowWriter:
        if row.partition not in self._writers:
            levels = self.session.database.supplemental
            self._writers[row.partition] = RowWriter(self.table, row.partition, levels)
        return self._writers[row.partition]

    def _demand_indexes(self, changed: Iterable[Column]) -> None:
        """Oracle passes over an unusable index, unless it is unique."""
        for index in self.table.indexes:
            if index.unique and not index.usable and set(changed) & set(index.columns):
                name = f"'{self.table.owner}.{index.name}'"
                raise OraError(
                    1502, f"index {name} or partition of such index is in unusable state"
                )

    def _place(self, values: Values, assigned: frozenset[int]) -> Values:
        """Writes a new row, and returns its values with their ROWID."""
        row = self.table.new_row(self.table.partition_for(values))
        new = (row.rowid, *values[1:])
        self._writer(row).insert(self.session.transaction, row, new, assigned)
        return new

    def default(self, column: Column) -> Evaluate:
        def next_identity(_: Values) -> int:
            column.next_identity += column.identity_step
            return column.next_identity - column.identity_step

        if column.identity:
            return next_identity
        return compile_expr(column.default or Expr("literal"), self._scope).evaluate

    def fit(self, column: Column, value: Value) -> Value:
        return types.fit(value, column.type, self.session.nls, self._labels[column])

    def _finish(self, values: list[Value], *, is_update: bool) -> Values:
        for column, evaluate in self._virtual:
            values[column.slot] = self.fit(column, evaluate(tuple(values)))
        for column in self._required:
            if values[column.slot] is None:
                label = f"({self._labels[column]})"
                if is_update:
                    raise OraError(1407, f"cannot update {label} to NULL")
                raise OraError(1400, f"cannot insert NULL into {label}")
        return tuple(values)

    def _fire(
        self, timing: str, event: str, old: Values | None, new: list[Value] | None
    ) -> set[int]:
        """Runs the row triggers, and returns the slots of `new` that they changed."""
        changed: set[int] = set()
        for trigger in self.table.triggers:
            if not (trigger.enabled and trigger.timing == timing and event in trigger.events):
                continue
            cells = {
                name: Cell(types.NUMBER, name[:5] == event[:5])
                for name in ("INSERTING", "UPDATING", "DELETING")
            }
            for column in self.table.columns:
                for prefix, values in (("OLD", old), ("NEW", new)):
                    cell = Cell(column.type, values[column.slot] if values else None)
                    cells[f":{prefix}.{column.name}"] = cells[f"{prefix}.{column.name}"] = cell
            self.session.run_trigger(trigger, Context(self.session, (), cells))
            for column in self.table.columns:
                value = cells[f":NEW.{column.name}"].value
                if new and timing == "BEFORE" and value is not new[column.slot]:
                    new[column.slot] = value
                    changed.add(column.slot)
        return changed

    def insert(self, columns: list[Column], sources: list[Values]) -> list[Values]:
        """Returns the rows as they were stored."""
        table = self.table
        self._demand_indexes(table.columns)
        assigned = frozenset([column.slot for column in columns])
        changes: list[tuple[Values | None, Values | None]] = []
        for source in sources:
            values: list[Value] = [None] * (len(table.columns) + 1)
            for column, value in zip(columns, source, strict=True):
                values[column.slot] = self.fit(column, value)
            for column, default in self._defaults.items():
                is_null = column.default_on_null and values[column.slot] is None
                if is_null or column.slot not in assigned:
                    values[column.slot] = self.fit(column, default(()))
            self._fire("BEFORE", "INSERT", None, values)
            new = self._place(self._finish(values, is_update=False), assigned)
            self._fire("AFTER", "INSERT", None, values)
            changes.append((None, new))
        integrity.check_changes(self.context, table, changes)
        return [new for _, new in changes if new]

    def _lock(self, rows: list[Row]) -> list[tuple[Row, Values]]:
        """Takes every lock before the first change, so that a wait leaves no redo to undo."""
        for row in rows:
            self.session.transaction.lock(self.table, row)
        return [(row, row.pending) for row in rows if row.pending]

    def update(self, rows: list[Row], assignments: dict[Column, Evaluate]) -> int:
        self._demand_indexes(assignments)
        assigned = frozenset([column.slot for column in assignments])
        # Subqueries must see the table as it was before the statement.
        planned = []
        for row, old in self._lock(rows):
            values = list(old)
            for column, evaluate in assignments.items():
                values[column.slot] = self.fit(column, evaluate(old))
            planned.append((row, old, values))
        changes: list[tuple[Values | None, Values | None]] = []
        for row, old, values in planned:
            slots = assigned | self._fire("BEFORE", "UPDATE", old, values)
            new = self._finish(values, is_update=True)
            if self._leaves_partition(row, old, new):
                new = self._move(row, old, new)
            else:
                self._writer(row).update(self.session.transaction, row, old, new, slots)
            self._fire("AFTER", "UPDATE", old, values)
            changes.append((old, new))
        integrity.check_changes(self.context, self.table, changes)
        return len(changes)

    def _leaves_partition(self, row: Row, old: Values, new: Values) -> bool:
        scheme = self.table.partitioning
        if scheme is None or all(old[c.slot] == new[c.slot] for c in scheme.columns):
            return False
        return self.table.partition_for(new) is not row.partition

    def _move(self, row: Row, old: Values, new: Values) -> Values:
        """A row that changes partition is deleted and inserted, and so gets another ROWID."""
        if not self.table.row_movement:
            raise OraError(14402, "updating partition key column would cause a partition change")
        self._writer(row).delete(self.session.transaction, row, old, shares_address=False)
        return self._place(new, frozenset())

    def delete(self, rows: list[Row]) -> int:
        self._demand_indexes(self.table.columns)
        is_array = not (self.table.triggers or self.table.children)
        changes: list[tuple[Values | None, Values | None]] = []
        for row, old in self._lock(rows):
            if row.pending is None:
                # A cascade within the table got here first.
                continue
            self._fire("BEFORE", "DELETE", old, None)
            shares_address = is_array and len(changes) % ROWS_PER_RECORD > 0
            writer = self._writer(row)
            writer.delete(self.session.transaction, row, old, shares_address=shares_address)
            self._cascade(old)
            self._fire("AFTER", "DELETE", old, None)
            changes.append((old, None))
        integrity.check_changes(self.context, self.table, changes)
        return len(changes)

    def _cascade(self, old: Values) -> None:
        for child, link in self.table.children:
            if not (link.enabled and link.parent_key) or link.delete_rule == "NO ACTION":
                continue
            key = integrity.key_of(old, link.parent_key.slots)
            if key is None or None in key:
                continue
            rows = integrity.holders(self.session.transaction, child, link.slots, key)
            if link.delete_rule == "CASCADE":
                Target(child, self.context).delete(rows)
            else:
                Target(child, self.context).update(
                    rows, dict.fromkeys(link.columns, lambda _: None)
                )
