"""What the names and placeholders in an expression stand for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from oralab.data.types import DataType
from oralab.data.values import Lob, Value, Values
from oralab.engine.catalog import Column
from oralab.engine.storage import Row, Table
from oralab.errors import OraError
from oralab.sql.tree import Query

if TYPE_CHECKING:
    from oralab.engine.session import Session

Evaluate: TypeAlias = Callable[[Values], Value]


class Compiled(NamedTuple):
    evaluate: Evaluate
    type: DataType
    # The same for every row of one execution.
    constant: bool = False


class Field(NamedTuple):
    alias: str
    name: str
    type: DataType
    hidden: bool = False
    # False for a column that is declared NOT NULL and is selected as it is.
    nullable: bool = True


class Locator(NamedTuple):
    table: Table
    row: Row
    column: Column


@dataclass
class Cell:
    """A PL/SQL variable. One that holds a LOB column follows that row through its locator."""

    type: DataType
    value: Value = None
    locator: Locator | None = None

    def get(self, session: Session) -> Value:
        if self.locator is None:
            return self.value
        values = self.locator.row.seen_by(session.transaction)
        lob: Lob | None = values[self.locator.column.slot] if values else None
        return lob


@dataclass
class Context:
    """One execution. Array DML keeps its compiled statement and replaces `binds`."""

    session: Session
    binds: Sequence[Value] = ()
    variables: dict[str, Cell] = field(default_factory=dict)


class Scope:
    def __init__(self, context: Context, outer: Scope | None = None) -> None:
        self.context = context
        self.outer = outer
        self.fields: list[Field] = []
        self.named: dict[str, Query] = dict(outer.named) if outer else {}
        # The row that a correlated subquery is being run for.
        self.current: Values = ()
        self.rownum = 0
        # The place of each field that compiled code reads, in the order compiled.
        self.reads: list[int] = []
        self.aggregates: list[Callable[[list[Values]], Value]] | None = None

    def find(self, path: tuple[str, ...]) -> int | None:
        found = [
            place
            for place, each in enumerate(self.fields)
            if each.name == path[-1] and (len(path) == 1 or each.alias == path[-2])
        ]
        if len(found) > 1:
            raise OraError(918, "column ambiguously defined")
        return found[0] if found else None

    def read_count(self) -> int:
        return len(self.reads) + (self.outer.read_count() if self.outer else 0)

    def once(self, evaluate: Evaluate) -> Evaluate:
        """Evaluates once for each set of binds."""
        context = self.context
        binds: object = None
        value = None

        def cached(row: Values) -> Value:
            nonlocal binds, value
            if binds is not context.binds:
                value, binds = evaluate(row), context.binds
            return value

        return cached
