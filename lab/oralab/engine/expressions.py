"""Compiles expressions to closures. A condition gives True, False or None for unknown."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from oralab.data import convert, types
from oralab.data.types import DataType
from oralab.data.values import Nls, Value, Values
from oralab.engine import arithmetic, functions
from oralab.engine.scope import Compiled, Evaluate, Scope
from oralab.errors import OraError
from oralab.redo import logminer
from oralab.sql.queries import NULL
from oralab.sql.tree import Expr

COMPARISONS: dict[str, Callable[[Value, Value], bool]] = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
NATIVELY_ORDERED = (int, str, bytes)
NUMERIC_KINDS = ("NUMBER", "FLOAT", "BINARY_FLOAT", "BINARY_DOUBLE")
# Marks a CASE that stands for a function, which converts its results where CASE would not.
CONVERTS = "converts"
# Written without brackets.
NILADIC = ("SYSDATE", "SYSTIMESTAMP", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "DBTIMEZONE", "USER")
CONSTANTS: dict[tuple[str, ...], int] = {
    **{("DBMS_LOGMNR", name): value for name, value in logminer.CONSTANTS.items()},
    ("DBMS_REDEFINITION", "CONS_USE_PK"): 1,
    ("DBMS_REDEFINITION", "CONS_USE_ROWID"): 2,
    ("TRUE",): True,
    ("FALSE",): False,
}


def compile_expr(expr: Expr, scope: Scope) -> Compiled:
    match expr.kind:
        case "literal":
            return _constant(expr.detail[0] if expr.detail else None)
        case "bind":
            return _bind(expr.detail, scope)
        case "name":
            return _name(expr.detail, scope)
        case "ROWNUM":
            scope.reads.append(len(scope.fields))
            return Compiled(lambda _: scope.rownum, types.NUMBER)
        case "query" | "EXISTS" | "IN QUERY":
            return _subquery(expr, scope)
        case "call" | "distinct call" if expr.detail in functions.AGGREGATES:
            return _aggregate(expr, scope)
        case "call" if expr.detail in ("NVL", "COALESCE", "NVL2", "NULLIF", "DECODE"):
            return compile_expr(replace(_as_case(expr.detail, expr.args), detail=CONVERTS), scope)
    args = [compile_expr(arg, scope) for arg in expr.args]
    evaluate, of = _apply(expr, args, scope)
    if args and all(arg.constant for arg in args):
        return Compiled(scope.once(evaluate), of, True)
    return Compiled(evaluate, of)


def compile_stored(expr: Expr, of: DataType, scope: Scope) -> Evaluate:
    """For a value that goes straight into a column, the only place for a long bind."""
    if expr.kind == "bind" and not of.is_scalar:
        return lambda _: scope.context.binds[expr.detail]
    return compile_expr(expr, scope).evaluate


def _bind(place: int, scope: Scope) -> Compiled:
    context = scope.context

    def evaluate(_: Values) -> Value:
        value = context.binds[place]
        data = convert.encode_text(value) if isinstance(value, str) else value
        is_long = isinstance(data, bytes) and len(data) > functions.SQL_TEXT_BYTES
        if is_long and not context.session.in_plsql:
            raise OraError(1461, "can bind a LONG value only for insert into a LONG column")
        return value

    return Compiled(evaluate, types.type_of(context.binds[place]), True)


def collated(evaluate: Evaluate, *sides: DataType) -> Evaluate:
    """Gives text in the form in which values of these types are compared and sorted."""
    if {each.collation for each in sides} - {""} != {"BINARY_CI"}:
        return evaluate
    return lambda row: text.lower() if isinstance(text := evaluate(row), str) else text


def _constant(value: Value) -> Compiled:
    # A text literal is a CHAR, so it compares with one regardless of padding.
    of = DataType("CHAR", 2000) if isinstance(value, str) else types.type_of(value)
    return Compiled(lambda _: value, of, True)


def _name(path: tuple[str, ...], scope: Scope) -> Compiled:
    holder: Scope | None = scope
    while holder:
        if (place := holder.find(path)) is not None:
            return _field(holder, place, is_outer=holder is not scope)
        holder = holder.outer
    session = scope.context.session
    if cell := scope.context.variables.get(".".join(path)):
        return Compiled(lambda _: cell.get(session), cell.type)
    if path[-2:] in CONSTANTS:
        return _constant(CONSTANTS[path[-2:]])
    if path[0] in NILADIC:
        function = functions.find(path[0], 0)
        return Compiled(scope.once(lambda _: function.run(session)), function.type([]), True)
    raise OraError(904, ".".join(f'"{part}"' for part in path) + ": invalid identifier")


def _field(holder: Scope, place: int, *, is_outer: bool) -> Compiled:
    holder.reads.append(place)
    evaluate: Evaluate = operator.itemgetter(place)
    if is_outer:
        return Compiled(lambda _: holder.current[place], holder.fields[place].type)
    return Compiled(evaluate, holder.fields[place].type)


def _apply(expr: Expr, args: list[Compiled], scope: Scope) -> tuple[Evaluate, DataType]:
    session = scope.context.session
    nls = session.nls
    parts = [arg.evaluate for arg in args]
    match expr.kind:
        case "call":
            function = functions.find(expr.detail, len(args))
            return function.bind(session, parts), function.type([arg.type for arg in args])
        case "+" | "-" | "*" | "/" | "||":
            return arithmetic.compile_operator(expr.kind, args[0], args[1], nls)
        case "CASE":
            return _case(args, nls, converts=expr.detail == CONVERTS)
        case "COLLATE":
            return parts[0], replace(args[0].type, collation=expr.detail)
        case "CAST":
            return lambda row: _cast(parts[0](row), expr.detail, nls), expr.detail
    return _condition(expr.kind, args, scope), types.NUMBER


def _condition(kind: str, args: list[Compiled], scope: Scope) -> Evaluate:
    nls = scope.context.session.nls
    parts = [arg.evaluate for arg in args]
    match kind:
        case "AND" | "OR":
            return _junction(parts, decisive=kind == "OR")
        case "NOT":
            return lambda row: None if (truth := parts[0](row)) is None else not truth
        case "IS NULL":
            return lambda row: parts[0](row) is None
        case "IS NOT NULL":
            return lambda row: parts[0](row) is not None
        case "IN":
            return _in_list(args[0], args[1:], scope)
        case "LIKE":
            return lambda row: _like(parts[0](row), parts[1](row), parts[2](row), nls)
    if kind in COMPARISONS:
        return _comparison(kind, args[0], args[1], nls)
    raise OraError(936, "missing expression")


def _junction(parts: list[Evaluate], *, decisive: bool) -> Evaluate:
    def evaluate(row: Values) -> bool | None:
        outcome: bool | None = not decisive
        for part in parts:
            truth: bool | None = part(row)
            if truth is decisive:
                return decisive
            if truth is None:
                outcome = None
        return outcome

    return evaluate


def _comparison(kind: str, left: Compiled, right: Compiled, nls: Nls) -> Evaluate:
    if left.type.kind in types.LONG_KINDS:
        raise OraError(997, "illegal use of LONG datatype")
    if left.type.is_lob or right.type.is_lob:
        raise OraError(932, "inconsistent datatypes: expected - got LOB")
    test = COMPARISONS[kind]
    first, second = (collated(each.evaluate, left.type, right.type) for each in (left, right))
    is_padded = left.type.is_padded and right.type.is_padded

    def evaluate(row: Values) -> Value:
        a, b = first(row), second(row)
        if a is None or b is None:
            return None
        if is_padded:
            a, b = a.ljust(len(b)), b.ljust(len(a))
        elif type(a) is not type(b) or type(a) not in NATIVELY_ORDERED:
            a, b = convert.comparable(a, b, nls)
        return test(a, b)

    return evaluate


def _in_list(left: Compiled, choices: list[Compiled], scope: Scope) -> Evaluate:
    if left.type.kind == "NUMBER" and all(c.constant and c.type == types.NUMBER for c in choices):
        members = scope.once(lambda row: {choice.evaluate(row) for choice in choices})
        return lambda row: _is_member(left.evaluate(row), members(row))
    nls = scope.context.session.nls
    return _junction([_comparison("=", left, choice, nls) for choice in choices], decisive=True)


def _is_member(value: Value, members: set[Value]) -> bool | None:
    if value is None:
        return None if members else False
    return value in members or (None if None in members else False)


@lru_cache(maxsize=256)
def _like_pattern(pattern: str, escape: str | None) -> re.Pattern[str]:
    pieces = re.findall(f"{re.escape(escape)}.|." if escape else ".", pattern, re.DOTALL)
    wild = {"%": ".*", "_": "."}
    return re.compile("".join(wild.get(each) or re.escape(each[-1]) for each in pieces), re.DOTALL)


def _like(text: Value, pattern: Value, escape: Value, nls: Nls) -> bool | None:
    if text is None or pattern is None:
        return None
    return bool(_like_pattern(pattern, escape).fullmatch(convert.to_text(text, nls)))


def _cast(value: Value, to: DataType, nls: Nls) -> Value:
    if value is not None and to.kind in types.TEXT_KINDS:
        value = convert.to_text(value, nls)[: to.length]
    return types.fit(value, to, nls, "CAST")


def _as_case(name: str, args: tuple[Expr, ...]) -> Expr:
    first = args[0]
    if name == "NULLIF":
        return Expr("CASE", (Expr("=", args), NULL, first))
    if name == "NVL2":
        return Expr("CASE", (Expr("IS NOT NULL", (first,)), *args[1:]))
    parts: list[Expr] = []
    if name == "DECODE":
        for search, result in zip(args[1::2], args[2::2], strict=False):
            both_null = Expr("AND", (Expr("IS NULL", (first,)), Expr("IS NULL", (search,))))
            parts += [Expr("OR", (Expr("=", (first, search)), both_null)), result]
        return Expr("CASE", (*parts, NULL if len(args) % 2 else args[-1]))
    for arg in args[:-1]:
        parts += [Expr("IS NOT NULL", (arg,)), arg]
    return Expr("CASE", (*parts, args[-1]))


def _family(of: DataType) -> str:
    if of.kind in types.TEXT_KINDS:
        return "CHAR"
    return "NUMBER" if of.kind in NUMERIC_KINDS else of.kind


def _case(args: list[Compiled], nls: Nls, *, converts: bool) -> tuple[Evaluate, DataType]:
    branches = list(zip(args[:-1:2], args[1::2], strict=True))
    results = [each.type for each in (*args[1::2], args[-1]) if each.type is not types.UNKNOWN]
    of = types.widened(results[0]) if results else types.UNKNOWN
    for other in results:
        if not converts and _family(other) != _family(of):
            raise OraError(932, f"inconsistent datatypes: expected {_family(of)} got {other.kind}")

    def evaluate(row: Values) -> Value:
        chosen = next((result for test, result in branches if test.evaluate(row)), args[-1])
        value = chosen.evaluate(row)
        return value if chosen.type.kind == of.kind else types.fit(value, of, nls, "CASE")

    return evaluate, of


def _aggregate(expr: Expr, scope: Scope) -> Compiled:
    if scope.aggregates is None:
        raise OraError(934, "group function is not allowed here")
    reads = len(scope.reads)
    arg, reduce = compile_expr(expr.args[0], scope), functions.AGGREGATES[expr.detail]
    del scope.reads[reads:]

    def over(rows: list[Values]) -> Value:
        values = [value for row in rows if (value := arg.evaluate(row)) is not None]
        if expr.kind == "distinct call":
            values = list(dict.fromkeys(values))
        return reduce(values) if values or expr.detail == "COUNT" else None

    # A group's row is one of its members followed by the aggregates.
    evaluate: Evaluate = operator.itemgetter(len(scope.fields) + len(scope.aggregates))
    scope.aggregates.append(over)
    return Compiled(evaluate, types.NUMBER if expr.detail == "COUNT" else types.widened(arg.type))


def _subquery(expr: Expr, scope: Scope) -> Compiled:
    reads = scope.read_count()
    relation = scope.context.session.plan(expr.detail, scope)

    def run(row: Values) -> Value:
        scope.current = row
        if expr.kind == "EXISTS":
            return any(True for _ in relation.rows())
        values = [each[0] for each in relation.rows()]
        if expr.kind == "IN QUERY":
            return set(values)
        if len(values) > 1:
            raise OraError(1427, "single-row subquery returns more than one row")
        return values[0] if values else None

    evaluate = run if scope.read_count() > reads else scope.once(run)
    if expr.kind != "IN QUERY":
        return Compiled(evaluate, relation.fields[0].type)
    left = compile_expr(expr.args[0], scope).evaluate
    return Compiled(lambda row: _is_member(left(row), evaluate(row)), types.NUMBER)
