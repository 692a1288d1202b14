"""Plans queries as chains of iterators. Joins are nested loops, in the order written."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain, count, groupby, islice, takewhile
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from oralab.data import convert, types
from oralab.data.values import Value, Values
from oralab.engine import privileges
from oralab.engine.access import TableScan, conjuncts, table_fields
from oralab.engine.expressions import collated, compile_expr
from oralab.engine.scope import Evaluate, Field, Scope
from oralab.engine.storage import Table
from oralab.errors import OraError, unmodelled
from oralab.sql.tree import Expr, Item, Name, Ordering, Query, Select, Source
from oralab.views import find_view

Rows: TypeAlias = Callable[[], Iterable[Values]]


class Relation(NamedTuple):
    fields: list[Field]
    rows: Rows


def plan(query: Query, outer: Scope) -> Relation:
    outer.named.update(query.named)
    if query.combined:
        relation = _combine(query, outer)
    else:
        relation = _SelectPlan(query.first, query, outer).relation()
    if not (query.offset or query.limit):
        return relation
    offset, limit = (e and compile_expr(e, outer).evaluate for e in (query.offset, query.limit))

    def window() -> Iterable[Values]:
        start = int(offset(())) if offset else 0
        return islice(relation.rows(), start, start + int(limit(())) if limit else None)

    return Relation(relation.fields, window)


def _combine(query: Query, outer: Scope) -> Relation:
    first = _SelectPlan(query.first, None, outer).relation()
    others = [(word, _SelectPlan(each, None, outer).relation()) for word, each in query.combined]
    if any(len(other.fields) != len(first.fields) for _, other in others):
        raise OraError(1789, "query block has incorrect number of result columns")
    places = [_output_place(each.expr, first.fields) for each in query.order_by]
    if None in places:
        raise OraError(1785, "ORDER BY item must be the number of a SELECT-list expression")

    def rows() -> Iterable[Values]:
        result = list(first.rows())
        for word, other in others:
            if word.startswith("UNION"):
                result += other.rows()
            else:
                members = set(other.rows())
                result = [row for row in result if (row in members) == (word == "INTERSECT")]
            if word != "UNION ALL":
                result = list(dict.fromkeys(result))
        return _sorted(result, query.order_by, [place or 0 for place in places])

    return Relation(first.fields, rows)


def _output_place(expr: Expr, fields: list[Field]) -> int | None:
    if expr.kind == "literal" and expr.detail and isinstance(expr.detail[0], int):
        return int(expr.detail[0]) - 1
    names = [(field.name,) for field in fields]
    return names.index(expr.detail) if expr.kind == "name" and expr.detail in names else None


def _sorted(rows: list[Values], order: list[Ordering], places: Iterable[int]) -> list[Values]:
    for ordering, place in reversed(list(zip(order, places, strict=True))):
        nulls = [row for row in rows if row[place] is None]
        rows = [row for row in rows if row[place] is not None]
        rows.sort(key=lambda row: convert.sort_key(row[place]), reverse=ordering.descending)
        rows = nulls + rows if ordering.nulls_first else rows + nulls
    return rows


def _passing(rows: Iterable[Values], tests: list[Evaluate]) -> Iterable[Values]:
    for test in tests:
        rows = filter(test, rows)
    return rows


class RowNumbers:
    """The terms of a WHERE that read ROWNUM, which counts only the rows that pass."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self.tests: list[Evaluate] = []
        self._limits: list[Evaluate] = []

    def add(self, term: Expr, test: Evaluate) -> None:
        is_limit = term.kind in ("<", "<=", "=") and term.args[0].kind == "ROWNUM"
        is_limit = is_limit and compile_expr(term.args[1], self._scope).constant
        (self._limits if is_limit else self.tests).append(test)

    def apply(self, rows: Iterable[Values]) -> Iterator[Values]:
        scope = self._scope
        scope.rownum = 1
        for row in rows:
            if self._limits and not all(limit(row) for limit in self._limits):
                return
            if not self.tests or all(test(row) for test in self.tests):
                yield row
                scope.rownum += 1


class _Join(NamedTuple):
    rows: Rows
    # The number of fields in a row once this source is joined.
    width: int
    outer_on: Evaluate | None
    tests: list[Evaluate]


class _SelectPlan:
    def __init__(self, select: Select, query: Query | None, outer: Scope) -> None:
        self.select, self.query, self.outer = select, query, outer
        self.scope = Scope(outer.context, outer)
        self.table: Table | None = None
        self.scan: TableScan | None = None
        self.joins: list[_Join] = []
        self.numbers = RowNumbers(self.scope)
        opened = [self._open(source) for source in select.sources]
        if select.connect_by:
            opened = [(self._levels(select.connect_by), len(self.scope.fields))]
        terms = conjuncts(select.where)
        for source, (rows, width) in zip(select.sources, opened, strict=True):
            on = self._compile(source.on) if source.on and source.is_outer else None
            terms += [] if source.is_outer else conjuncts(source.on)
            self.joins.append(_Join(rows, width, on, []))
        for term in terms:
            self._place(term)

    def _compile(self, expr: Expr) -> Evaluate:
        return compile_expr(expr, self.scope).evaluate

    def _open(self, source: Source) -> tuple[Rows, int]:
        scope, session, origin = self.scope, self.scope.context.session, source.origin
        outer = self.outer
        if isinstance(origin, Name) and not origin.owner and origin.name in scope.named:
            outer = Scope(scope.context, outer)
            origin = outer.named.pop(origin.name)
        if isinstance(origin, Query):
            fields, rows = plan(origin, outer)
        elif view := find_view(origin, session):
            fields, rows = view.fields, lambda: view.rows(session)
            if not view.streams:
                rows = cache(lambda: list(view.rows(session)))
        else:
            table = privileges.demand_on(session, "SELECT", session.table(origin))
            if source.as_of:
                privileges.demand_on(session, "FLASHBACK", table)
            return self._open_table(table, source), len(scope.fields)
        scope.fields += [field._replace(alias=source.alias) for field in fields]
        return rows, len(scope.fields)

    def _open_table(self, table: Table, source: Source) -> Rows:
        is_only = len(self.select.sources) == 1
        self.scope.fields += table_fields(table, source.alias)
        self.table = table if is_only else None
        scan = self.scan = TableScan(table, self.select.where if is_only else None, self.scope)
        as_of = source.as_of and compile_expr(source.as_of, self.outer).evaluate
        return lambda: scan.rows(as_of(()) if as_of else None)

    def _levels(self, condition: Expr) -> Rows:
        if [field.name for field in self.scope.fields] != ["DUMMY"]:
            raise unmodelled("CONNECT BY on anything but DUAL")
        self.scope.fields.append(Field("", "LEVEL", types.NUMBER, True))
        test = self._compile(condition)

        def rows() -> Iterator[Values]:
            for level in count(1):
                if level > 1 and not test(("X", level)):
                    return
                yield ("X", level)

        return rows

    def _place(self, term: Expr) -> None:
        """Tests a term as soon as the fields that it reads are joined."""
        reads = len(self.scope.reads)
        test = self._compile(term)
        last = max(self.scope.reads[reads:], default=0)
        join = next((join for join in self.joins if last < join.width), None)
        if join:
            join.tests.append(test)
        else:
            self.numbers.add(term, test)

    def _joined(self) -> Iterable[Values]:
        rows = _passing(self.joins[0].rows(), self.joins[0].tests)
        for join in self.joins[1:]:
            rows = _passing(_extend(rows, join), join.tests)
        rows = self.numbers.apply(rows)
        return self._locked(rows, self.query) if self.query and self.query.for_update else rows

    def _locked(self, rows: Iterable[Values], query: Query) -> Iterator[Values]:
        if self.table is None:
            raise unmodelled("FOR UPDATE of a join or a view")
        transaction = self.scope.context.session.transaction
        for row in rows:
            transaction.lock(self.table, self.table.rows[row[0]], query.wait_seconds)
            yield row

    def _items(self) -> Iterator[tuple[Item, Evaluate, types.DataType]]:
        for item in self.select.items:
            if item.expr.kind != "star":
                yield item, *compile_expr(item.expr, self.scope)[:2]
                continue
            for place, field in enumerate(self.scope.fields):
                if not field.hidden and item.expr.detail in (None, field.alias):
                    self.scope.reads.append(place)
                    yield Item(item.expr, field.name), itemgetter(place), field.type

    def _is_nullable(self, item: Item) -> bool:
        if not (self.table and self.query) or item.expr.kind not in ("name", "star"):
            return True
        place = self.scope.find(item.expr.detail if item.expr.kind == "name" else (item.label,))
        return place is None or self.scope.fields[place].nullable

    def _scan_in_order(self, order: list[Ordering], items: list[Item]) -> int:
        """Counts the orderings that the scan sees to, so that a read of a key range stops early."""

        def is_column_ascending(ordering: Ordering) -> bool:
            expr = ordering.expr
            shadows = [item for item in items if (item.label,) == expr.detail]
            is_column = all(item.expr.kind == "star" or item.expr == expr for item in shadows)
            return is_column and not ordering.descending

        exprs = [each.expr for each in takewhile(is_column_ascending, order)]
        return self.scan.order_by(exprs) if self.table and self.scan else 0

    def relation(self) -> Relation:
        scope, select = self.scope, self.select
        reads = len(scope.reads)
        keys = [self._compile(key) for key in select.group_by]
        grouped = set(scope.reads[reads:])
        aggregates = scope.aggregates = []
        items = list(self._items())
        fields = [Field("", it.label, of, nullable=self._is_nullable(it)) for it, _, of in items]
        outputs = [evaluate for _, evaluate, _ in items]
        having = [self._compile(term) for term in conjuncts(select.having)]
        order = self.query.order_by if self.query else []
        sort_by = []
        for ordering in order:
            place = _output_place(ordering.expr, fields)
            key = compile_expr(ordering.expr, scope)[:2] if place is None else items[place][1:]
            sort_by.append(collated(*key))
        if (keys or aggregates) and set(scope.reads[reads:]) - grouped:
            raise OraError(979 if keys else 937, "not a GROUP BY expression")
        # Unless it shows ROWNUM, a row is worked out after the sort, and only if it is fetched.
        is_early = select.distinct or len(scope.fields) in scope.reads[reads:]

        def project(row: Values) -> Values:
            return tuple([output(row) for output in outputs])

        def sort(found: Iterable[Values]) -> Iterable[Values]:
            keyed = [
                (project(row) if is_early else row, *[key(row) for key in sort_by]) for row in found
            ]
            ordered = map(itemgetter(0), _sorted(keyed, order, range(1, len(order) + 1)))
            return ordered if is_early else map(project, ordered)

        presorted = 0 if keys or aggregates else self._scan_in_order(order, [i[0] for i in items])

        def rows() -> Iterable[Values]:
            found = self._joined()
            if keys or aggregates:
                found = _passing(_groups(found, keys, aggregates, len(scope.fields)), having)
            if presorted == len(order):
                found = map(project, found)
            elif presorted and not is_early:
                found = chain.from_iterable(sort(run) for _, run in groupby(found, sort_by[0]))
            else:
                found = sort(found)
            return dict.fromkeys(found) if select.distinct else found

        return Relation(fields, rows)


def _extend(rows: Iterable[Values], join: _Join) -> Iterator[Values]:
    others = list(join.rows())
    for row in rows:
        joined = [row + other for other in others]
        if join.outer_on:
            nulls = (None,) * (join.width - len(row))
            joined = list(filter(join.outer_on, joined)) or [row + nulls]
        yield from joined


def _groups(
    rows: Iterable[Values],
    keys: list[Evaluate],
    aggregates: list[Callable[[list[Values]], Value]],
    width: int,
) -> Iterator[Values]:
    groups: dict[Values, list[Values]] = {} if keys else {(): []}
    for row in rows:
        groups.setdefault(tuple([key(row) for key in keys]), []).append(row)
    for members in groups.values():
        sample = members[0] if members else (None,) * width
        yield (*sample, *[aggregate(members) for aggregate in aggregates])
