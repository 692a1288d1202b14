"""The definitions of columns, constraints, indexes and triggers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oralab.data.types import DataType
from oralab.sql.tree import Block, Expr

if TYPE_CHECKING:
    from oralab.engine.storage import Table


@dataclass(eq=False)
class Column:
    name: str
    type: DataType
    # Place in a row's values. Place 0 holds the ROWID.
    slot: int = 0
    nullable: bool = True
    not_null_name: str | None = None
    not_null_disabled: bool = False
    invisible: bool = False
    default: Expr | None = None
    default_text: str | None = None
    default_on_null: bool = False
    # The value of a virtual column is its `default`.
    virtual: bool = False
    identity: str | None = None
    next_identity: int = 1
    identity_step: int = 1


@dataclass(eq=False)
class Constraint:
    name: str
    # The dictionary's letter: P, U, R or C.
    kind: str
    columns: list[Column]
    parent: Table | None = None
    parent_key: Constraint | None = None
    delete_rule: str | None = None
    condition: Expr | None = None
    condition_text: str | None = None
    enabled: bool = True
    validated: bool = True
    deferrable: bool = False
    initially_deferred: bool = False
    # A unique index is enforced like a key, but the dictionary lists no constraint for it.
    index_only: bool = False

    @property
    def slots(self) -> tuple[int, ...]:
        return tuple(column.slot for column in self.columns)


@dataclass(eq=False)
class Index:
    name: str
    columns: list[Column]
    unique: bool
    # Maintenance of partitions leaves any other index unusable, unless told to update it.
    local: bool = False
    usable: bool = True


@dataclass(eq=False)
class LogGroup:
    name: str
    # ALL, PRIMARY KEY, UNIQUE, FOREIGN KEY or USER.
    kind: str
    always: bool
    columns: list[Column] = field(default_factory=list)


@dataclass(eq=False)
class Trigger:
    name: str
    timing: str
    events: list[str]
    when: Expr | None
    body: Block
    enabled: bool = True
