"""Reads a table: narrows the rows to look at by the WHERE, which is still applied to each."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, takewhile
from operator import methodcaller

from oralab.data import convert, types
from oralab.data.values import Moment, Value, Values
from oralab.engine import key_ranges
from oralab.engine.expressions import compile_expr
from oralab.engine.scope import Compiled, Field, Scope
from oralab.engine.storage import Row, Table
from oralab.errors import OraError
from oralab.sql.tree import Expr

UNKEYED_LOOKUP_COLUMNS = 2


def table_fields(table: Table, alias: str) -> list[Field]:
    fields = [
        Field(alias, each.name, each.type, each.invisible, each.nullable) for each in table.columns
    ]
    return [Field(alias, "ROWID", types.ROWID, True), *fields]


def conjuncts(where: Expr | None) -> list[Expr]:
    if where is None:
        return []
    if where.kind == "AND":
        return [part for arg in where.args for part in conjuncts(arg)]
    return [where]


class TableScan:
    """For the first table in `scope`, whose fields are at the places of the table's slots."""

    def __init__(self, table: Table, where: Expr | None, scope: Scope) -> None:
        self._table, self._scope = table, scope
        self._equal: dict[int, Compiled] = {}
        for term in conjuncts(where):
            if term.kind == "=" and (probe := self._probe(term)):
                self._equal[probe[0]] = probe[1]
        keys = [key.slots for key in table.constraints if key.kind in "PU"]
        covered = [slots for slots in ((0,), *keys) if self._equal.keys() >= set(slots)]
        self._slots = covered[0] if covered else tuple(self._equal)[:UNKEYED_LOOKUP_COLUMNS]
        self._range_slots = self._sortable(keys[0]) if keys and not self._slots else ()
        self._boxes = key_ranges.boxes(where, self._limit) if where and self._range_slots else [[]]
        self._is_ordered = False

    def _sortable(self, key: tuple[int, ...]) -> tuple[int, ...]:
        """The key's first column, and those after it until one that can't be read in order."""
        return (key[0], *takewhile(self._has_order, key[1:]))

    def _has_order(self, slot: int) -> bool:
        column = self._table.columns[slot - 1]
        return not (column.type.kind.startswith("BINARY_") or self._table.is_nullable(column))

    def order_by(self, exprs: list[Expr]) -> int:
        """Asks for the rows in ascending order, and says by how many of `exprs` they will be."""
        count = 0
        for expr, slot in zip(exprs, self._range_slots, strict=False):
            is_next = expr.kind == "name" and self._scope.find(expr.detail) == slot
            if not (is_next and self._has_order(slot)):
                break
            count += 1
        self._is_ordered = count > 0
        return count

    def _probe(self, comparison: Expr) -> tuple[int, Compiled] | None:
        """Recognises a column on the left and, on the right, a value that needs no row."""
        left, right = comparison.args
        slot = self._scope.find(left.detail) if left.kind == "name" else None
        if slot is None or slot > len(self._table.columns):
            return None
        reads = len(self._scope.reads)
        value = compile_expr(right, self._scope)
        of = self._scope.fields[slot].type
        is_exact = of.is_scalar and not (of.kind.startswith("BINARY_") or of.collation)
        if (
            len(self._scope.reads) > reads
            or not is_exact
            or (of.is_padded and value.type.is_padded)
        ):
            return None
        return slot, value

    def _key(self, slot: int, probe: Compiled) -> Value:
        """The probe as the column holds it, or None if the comparison would convert the column."""
        value, kind = probe.evaluate(()), self._scope.fields[slot].type.kind
        if value is None or isinstance(value, float):
            return None
        if kind in ("NUMBER", "FLOAT"):
            return convert.to_number(value, self._scope.context.session.nls)
        if isinstance(value, Moment):
            return value if value.kind == kind else None
        if isinstance(value, str):
            return value if kind in types.TEXT_KINDS or kind == "ROWID" else None
        return value if types.type_of(value).kind == kind else None

    def _limit(self, comparison: Expr) -> key_ranges.Limit | None:
        probe = self._probe(comparison)
        if not probe or probe[0] not in self._range_slots:
            return None
        place = self._range_slots.index(probe[0])
        return key_ranges.Limit(place, comparison.kind, partial(self._key, *probe))

    def _candidates(self) -> Iterable[Row]:
        table = self._table
        key = tuple([self._key(slot, self._equal[slot]) for slot in self._slots])
        if self._slots == (0,):
            return [table.rows[key[0]]] if key[0] in table.rows else []
        if key and None not in key:
            return table.lookup(self._slots).rows.get(key, ())
        return table.rows.values()

    def _version(self, as_of: Value) -> Callable[[Row], Values | None]:
        session = self._scope.context.session
        if as_of is None:
            return methodcaller("seen_by", session.transaction)
        scn = int(convert.to_number(as_of, session.nls))
        if not session.database.resetlogs_scn <= scn <= session.database.scn:
            raise OraError(8181, "specified number is not a valid system change number")
        if scn < self._table.defined_scn:
            raise OraError(1466, "unable to read data - table definition has changed")
        if self._table.flashbacks_to_fail > 0:
            self._table.flashbacks_to_fail -= 1
            segment = 'rollback segment number 1 with name "_SYSSMU1$"'
            raise OraError(1555, f"snapshot too old: {segment} too small")
        return methodcaller("as_of", scn)

    def rows(self, as_of: Value = None) -> Iterator[Values]:
        if self._table.external:
            raise OraError(29913, "error in executing ODCIEXTTABLEOPEN callout")
        version = self._version(as_of)
        is_bounded = all(
            any(limit.place == 0 and limit.value() is not None for limit in box)
            for box in self._boxes
        )
        if self._is_ordered or is_bounded:
            return self._in_key_order(version)
        return filter(None, map(version, self._candidates()))

    def _in_key_order(self, version: Callable[[Row], Values | None]) -> Iterator[Values]:
        slots = self._range_slots
        lookup = self._table.lookup(slots)
        keys = lookup.sorted_keys()
        for place in chain.from_iterable(key_ranges.stretches(keys, self._boxes)):
            for row in lookup.rows[keys[place]]:
                if (found := version(row)) and tuple([found[s] for s in slots]) == keys[place]:
                    yield found
