"""Makes, drops, empties and exchanges partitions. The rows that this moves leave no redo."""

from dataclasses import replace

from oralab.data import types
from oralab.engine.expressions import compile_expr
from oralab.engine.partitions import OPEN_END, Partition, Partitioning, rank
from oralab.engine.scope import Context, Scope
from oralab.engine.storage import Table
from oralab.errors import OraError, unmodelled
from oralab.sql.partitions import PartitionDefinition, PartitioningDefinition, StorageParser

VERBS = ("ADD PARTITION", "DROP PARTITION", "TRUNCATE PARTITION", "EXCHANGE PARTITION")


def create(table: Table, definition: PartitioningDefinition, context: Context) -> None:
    if table.index_organized or table.external:
        raise unmodelled("partitions of index-organized and external tables")
    columns = [table.column(name) for name in definition.columns]
    table.partitioning = Partitioning(definition.method, columns)
    maintenance = Maintenance(table, context)
    for partition in definition.partitions:
        maintenance.append(partition)


class Maintenance:
    def __init__(self, table: Table, context: Context) -> None:
        if table.partitioning is None:
            raise OraError(14501, "object is not partitioned")
        self.table, self.scheme, self.context = table, table.partitioning, context
        self.database = context.session.database

    def run(self, tokens: StorageParser) -> None:
        """Runs the clause of an ALTER TABLE that starts with one of `VERBS`."""
        verb = tokens.next().text
        if verb == "ADD":
            definition = tokens.partition()
            keeps_indexes = _updates_indexes(tokens)
            moved_rows = self._add(definition)
        else:
            tokens.expect("PARTITION")
            partition = self._named(tokens)
            if verb == "EXCHANGE":
                tokens.expect("WITH TABLE")
                other = self.context.session.exclusive(tokens.qualified_name())
                tokens.take("INCLUDING INDEXES", "EXCLUDING INDEXES")
                checking = tokens.take("WITH VALIDATION", "WITHOUT VALIDATION")
                keeps_indexes, moved_rows = _updates_indexes(tokens), True
                self._exchange(partition, other, validates=checking != "WITHOUT VALIDATION")
            else:
                tokens.take("DROP STORAGE", "REUSE STORAGE")
                keeps_indexes = _updates_indexes(tokens)
                moved_rows = self._drop(partition) if verb == "DROP" else self._empty(partition)
        if moved_rows and not keeps_indexes:
            for index in self.table.indexes:
                index.usable = index.usable and index.local
        self.table.rebuild(self.table.current(), self.database.tick())

    def _named(self, tokens: StorageParser) -> Partition:
        if tokens.sees("FOR"):
            raise unmodelled("PARTITION FOR")
        name = tokens.name()
        for partition in self.scheme.partitions:
            if partition.name == name:
                return partition
        raise OraError(2149, "Specified partition does not exist")

    def append(self, definition: PartitionDefinition) -> None:
        scheme, object_id = self.scheme, self.database.new_id()
        name = definition.name or f"SYS_P{object_id}"
        if any(each.name == name for each in scheme.partitions):
            raise OraError(14013, "duplicate partition name")
        if definition.method != scheme.method:
            raise OraError(14020, "this physical attribute may not be specified for a partition")
        is_range = scheme.method == "RANGE"
        columns = scheme.columns if is_range else scheme.columns * len(definition.values)
        if len(columns) != len(definition.values):
            raise OraError(14036, "partition bound does not match the partitioning columns")
        bound = []
        for column, expr in zip(columns, definition.values, strict=True):
            value = expr and compile_expr(expr, Scope(self.context)).evaluate(())
            fitted = types.fit(value, column.type, self.context.session.nls, column.name)
            bound.append(rank(fitted) if expr else OPEN_END)
        for earlier in scheme.partitions:
            if is_range and tuple(bound) <= earlier.bound:
                message = "partition bound must collate higher than that of the last partition"
                raise OraError(14074, message)
            if not is_range and OPEN_END in earlier.bound:
                raise OraError(14323, "cannot add partition when DEFAULT partition exists")
            if not is_range and set(bound) & set(earlier.bound):
                raise OraError(14312, f"Value already exists in partition {earlier.name}")
        partition = Partition(name, object_id, object_id, tuple(bound), definition.values_text)
        scheme.partitions.append(partition)

    def _add(self, definition: PartitionDefinition) -> bool:
        """Says whether rows moved, as some do into a new hash partition."""
        self.append(definition)
        table, added, moved_rows = self.table, self.scheme.partitions[-1], False
        for values in table.current() if self.scheme.method == "HASH" else []:
            if self.scheme.home_of(values) is added:
                del table.rows[values[0]]
                row, moved_rows = table.new_row(added), True
                row.committed = (row.rowid, *values[1:])
        return moved_rows

    def _drop(self, partition: Partition) -> bool:
        if self.scheme.method == "HASH":
            message = "table is not partitioned by range, list, composite range, or composite list"
            raise OraError(14255, f"{message} method")
        if len(self.scheme.partitions) == 1:
            raise OraError(14083, "cannot drop the only partition of a partitioned table")
        had_rows = self._empty(partition)
        self.scheme.partitions.remove(partition)
        partition.dropped = True
        return had_rows

    def _empty(self, partition: Partition) -> bool:
        """Says whether the partition had rows."""
        had_rows = any(
            row.committed and row.partition is partition for row in self.table.rows.values()
        )
        if had_rows:
            _refuse_parent(self.table)
        self.table.take_rows(partition)
        partition.data_object_id = self.database.new_id()
        return had_rows

    def _exchange(self, partition: Partition, other: Table, *, validates: bool) -> None:
        """The two swap segments, so their rows keep their ROWIDs."""
        table, scheme = self.table, self.scheme
        if other.partitioning or other.index_organized or other.external:
            message = "ALTER TABLE EXCHANGE requires a non-partitioned, non-clustered table"
            raise OraError(14095, message)
        if len(other.columns) != len(table.columns):
            message = "tables in ALTER TABLE EXCHANGE PARTITION must have the same number"
            raise OraError(14096, f"{message} of columns")
        if _layout(other) != _layout(table):
            raise OraError(14097, "column type or size mismatch in ALTER TABLE EXCHANGE PARTITION")
        if validates and any(scheme.home_of(row) is not partition for row in other.current()):
            raise OraError(14099, "all rows in table do not qualify for specified partition")
        _refuse_parent(table)
        _refuse_parent(other)
        # Published LogMiner output shows a new object id after an exchange.
        ids = (self.database.new_id(), other.data_object_id)
        successor = replace(partition, object_id=ids[0], data_object_id=ids[1])
        scheme.partitions[scheme.partitions.index(partition)] = successor
        other.data_object_id, partition.dropped = partition.data_object_id, True
        leaving, arriving = table.take_rows(partition), other.take_rows(None)
        for receiver, home, rows in ((table, successor, arriving), (other, None, leaving)):
            for row in rows:
                row.partition, receiver.rows[row.rowid] = home, row
        table.rows_made = other.rows_made = max(table.rows_made, other.rows_made)
        other.rebuild(other.current(), self.database.tick())


def _updates_indexes(tokens: StorageParser) -> bool:
    """Reads the end of the statement, so that a mistake there changes nothing."""
    updates = tokens.take("UPDATE GLOBAL INDEXES", "UPDATE INDEXES")
    tokens.expect_end()
    return bool(updates)


def _layout(table: Table) -> list[tuple[types.DataType, bool]]:
    return [(column.type, table.is_nullable(column)) for column in table.columns]


def _refuse_parent(table: Table) -> None:
    if any(link.enabled for _, link in table.children):
        raise OraError(2266, "unique/primary keys in table referenced by enabled foreign keys")
