"""What redo holds. Its text is made only when it is mined, under that session's settings."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from oralab.data.types import DataType
from oralab.data.values import Lob, Moment, Value

if TYPE_CHECKING:
    from oralab.engine.partitions import Partition
    from oralab.engine.storage import Table

DUMMY_ROWID = "A" * 18


class Code(IntEnum):
    INTERNAL = 0
    INSERT = 1
    DELETE = 2
    UPDATE = 3
    DDL = 5
    START = 6
    COMMIT = 7
    SEL_LOB_LOCATOR = 9
    LOB_WRITE = 10
    LOB_TRIM = 11
    LOB_ERASE = 29
    ROLLBACK = 36
    UNSUPPORTED = 255


class Xid(NamedTuple):
    segment: int
    slot: int
    sequence: int

    def raw(self) -> bytes:
        return struct.pack("<HHI", *self)


class Origin(NamedTuple):
    xid: Xid
    start_scn: int
    start_time: Moment
    username: str


class LoggedColumn(NamedTuple):
    name: str
    type: DataType
    segment_id: int
    slot: int


class Shape(NamedTuple):
    """A table as it was when a change was made."""

    table: Table
    name: str
    version: int
    data_object_id: int
    partition: Partition | None

    @property
    def is_dropped(self) -> bool:
        return self.table.dropped or bool(self.partition and self.partition.dropped)

    @property
    def redo_object_id(self) -> int:
        return self.partition.object_id if self.partition else self.table.redo_object_id


Fields: TypeAlias = tuple[tuple[LoggedColumn, Value], ...]


class LobPiece(NamedTuple):
    column: LoggedColumn
    amount: int = 0
    offset: int = 0
    data: str | bytes = b""


class Change(NamedTuple):
    code: Code
    shape: Shape | None = None
    rowid: str = DUMMY_ROWID
    new: Fields = ()
    old: Fields = ()
    lob: LobPiece | None = None
    ddl: str = ""
    # The SEG_OWNER of DDL that is about no table.
    ddl_owner: str | None = None

    def size_bytes(self) -> int:
        """An estimate, which decides only when a log is full."""
        size = 200 + 12 * (len(self.new) + len(self.old)) + (len(self.lob.data) if self.lob else 0)
        for _, value in self.new:
            if isinstance(value, (str, bytes)):
                size += len(value)
            elif isinstance(value, Lob):
                size += value.size_bytes
        return size


@dataclass(slots=True)
class Record:
    scn: int
    origin: Origin
    change: Change
    # For an undo row, the SCN of the change that it takes back.
    undoes_scn: int
    shares_address: bool
    # Bytes into its log, known once it has landed.
    address: int = 0
