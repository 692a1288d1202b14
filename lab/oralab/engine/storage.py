"""Rows with every committed version kept, which is what flashback queries read."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from oralab.data import calendar
from oralab.data.types import BASE64
from oralab.data.values import Moment, Values
from oralab.engine.catalog import Column, Constraint, Index, LogGroup, Trigger
from oralab.engine.partitions import Partition, Partitioning
from oralab.errors import OraError

if TYPE_CHECKING:
    from oralab.engine.transaction import Transaction

ROWS_PER_BLOCK = 64


def _base64(number: int, width: int) -> str:
    return "".join([BASE64[number >> shift & 63] for shift in range(6 * width - 6, -1, -6)])


class Row:
    """`drafts` are the versions made by `owner`, who holds the lock. None stands for no row."""

    __slots__ = ("committed", "drafts", "history", "owner", "partition", "rowid")

    def __init__(self, rowid: str, partition: Partition | None) -> None:
        self.rowid = rowid
        self.partition = partition
        self.committed: Values | None = None
        self.history: list[tuple[int, Values | None]] = []
        self.owner: Transaction | None = None
        self.drafts: list[Values | None] = []

    @property
    def pending(self) -> Values | None:
        return self.drafts[-1] if self.drafts else self.committed

    def seen_by(self, transaction: Transaction) -> Values | None:
        return self.pending if self.owner is transaction else self.committed

    def as_of(self, scn: int) -> Values | None:
        for commit_scn, values in reversed(self.history):
            if commit_scn <= scn:
                return values
        return None


class Lookup:
    """Every row that ever had a key, so a reader must check the version that it sees."""

    def __init__(self, slots: tuple[int, ...]) -> None:
        self.slots = slots
        self.rows: dict[Values, dict[Row, None]] = {}
        self._sorted: list[Values] = []
        self._sorted_count = 0

    def add(self, row: Row, values: Values) -> None:
        self.rows.setdefault(tuple([values[slot] for slot in self.slots]), {})[row] = None

    def sorted_keys(self) -> list[Values]:
        """Leaves out the keys that hold a NULL."""
        if self._sorted_count != len(self.rows):
            added = islice(reversed(self.rows), len(self.rows) - self._sorted_count)
            self._sorted = sorted(self._sorted + [key for key in added if None not in key])
            self._sorted_count = len(self.rows)
        return self._sorted


@dataclass(eq=False)
class Table:
    owner: str
    name: str
    object_id: int
    data_object_id: int
    columns: list[Column] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    # Foreign keys that point here, with the tables that hold them.
    children: list[tuple[Table, Constraint]] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    log_groups: list[LogGroup] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    # An index-organized table's redo is under the object id of its key's index.
    top_index_id: int | None = None
    # A partitioned table's redo is under the object ids of its partitions.
    partitioning: Partitioning | None = None
    row_movement: bool = False
    external: bool = False
    dropped: bool = False
    version: int = 1
    # Flashback queries cannot look behind this.
    defined_scn: int = 0
    flashbacks_to_fail: int = 0
    last_ddl_time: Moment = field(default_factory=calendar.now)
    rows: dict[str, Row] = field(default_factory=dict)
    rows_made: int = 0
    _lookups: dict[tuple[int, ...], Lookup] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return f'"{self.owner}"."{self.name}"'

    @property
    def index_organized(self) -> bool:
        return self.top_index_id is not None

    @property
    def redo_object_id(self) -> int:
        return self.top_index_id or self.object_id

    @property
    def primary_key(self) -> Constraint | None:
        return next((each for each in self.constraints if each.kind == "P"), None)

    def column(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise OraError(904, f'"{name}": invalid identifier')

    def is_nullable(self, column: Column) -> bool:
        key = self.primary_key
        return column.nullable and not (key and key.enabled and column in key.columns)

    def not_null_name(self, column: Column) -> str | None:
        """The name of the column's NOT NULL constraint, if it has one."""
        if column.nullable and not column.not_null_disabled:
            return None
        return column.not_null_name or f"SYS_C{self.object_id}{column.slot:03d}"

    def referrers(self, key: Constraint) -> list[tuple[Table, Constraint]]:
        return [(child, link) for child, link in self.children if link.parent_key is key]

    def refuse_if_external(self) -> None:
        if self.external:
            raise OraError(30657, "operation not supported on external organized table")

    def partition_for(self, values: Values) -> Partition | None:
        if self.partitioning is None:
            return None
        if partition := self.partitioning.home_of(values):
            return partition
        raise OraError(14400, "inserted partition key does not map to any partition")

    def new_row(self, partition: Partition | None) -> Row:
        block, place = divmod(self.rows_made, ROWS_PER_BLOCK)
        segment = _base64((partition or self).data_object_id, 6)
        row = Row(f"{segment}AAE{_base64(128 + block, 6)}AA{BASE64[place]}", partition)
        self.rows[row.rowid] = row
        self.rows_made += 1
        return row

    def take_rows(self, partition: Partition | None) -> list[Row]:
        """Removes and returns a segment's rows. The caller must `rebuild` afterwards."""
        taken = [row for row in self.rows.values() if row.partition is partition]
        for row in taken:
            del self.rows[row.rowid]
        return taken

    def note(self, row: Row, values: Values) -> None:
        for lookup in self._lookups.values():
            lookup.add(row, values)

    def lookup(self, slots: tuple[int, ...]) -> Lookup:
        """Built at first use, whatever indexes were declared."""
        if slots not in self._lookups:
            lookup = self._lookups[slots] = Lookup(slots)
            for row in self.rows.values():
                for values in (*[version for _, version in row.history], *row.drafts):
                    if values:
                        lookup.add(row, values)
        return self._lookups[slots]

    def current(self) -> list[Values]:
        return [row.committed for row in self.rows.values() if row.committed]

    def rebuild(self, contents: list[Values], scn: int) -> None:
        """Replaces all rows after a change of structure, forgetting their past."""
        for row in self.rows.values():
            row.committed, row.history = None, []
        for values in contents:
            row = self.rows[values[0]]
            row.committed, row.history = values, [(scn, values)]
        self._lookups.clear()
        self.defined_scn = scn
