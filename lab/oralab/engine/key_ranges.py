"""Turns the comparisons of a WHERE into stretches of a sorted list of keys."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from oralab.data.values import Value, Values
from oralab.sql.tree import Expr

# A term that would multiply the boxes past this narrows nothing.
BOXES_MAX = 64


class Limit(NamedTuple):
    # The column's place in the key.
    place: int
    operator: str
    # Gives None if the value is of no use as a bound.
    value: Callable[[], Value]


# Limits that all hold. A row that passes the WHERE lies in at least one of its boxes.
Box: TypeAlias = list[Limit]


def boxes(expr: Expr, limit_of: Callable[[Expr], Limit | None]) -> list[Box]:
    if expr.kind == "OR":
        return [box for arg in expr.args for box in boxes(arg, limit_of)]
    if expr.kind != "AND":
        limit = limit_of(expr) if expr.kind in ("=", "<", "<=", ">", ">=") else None
        return [[limit] if limit else []]
    found: list[Box] = [[]]
    for arg in expr.args:
        more = boxes(arg, limit_of)
        if len(found) * len(more) <= max(BOXES_MAX, len(found), len(more)):
            found = [box + other for box in found for other in more]
    return found


def stretches(keys: list[Values], within: list[Box]) -> list[range]:
    """The places in `keys` that the boxes may cover, in order and each once."""
    found, done = [], 0
    for start, end in sorted((_edge(keys, box, ">"), _edge(keys, box, "<")) for box in within):
        found.append(range(max(start, done), end))
        done = max(done, end)
    return found


def _edge(keys: list[Values], box: Box, side: str) -> int:
    """Where a box starts if `side` is `>`, and where it ends if `side` is `<`."""
    is_start = side == ">"
    prefix: Values = ()
    is_after = not is_start
    while is_after != is_start:
        # Each bound is a value, and whether the edge lies after the keys that have it.
        bounds = [
            (value, (limit.operator == side) == is_start)
            for limit in box
            if limit.place == len(prefix) and limit.operator[0] in (side, "=")
            if (value := limit.value()) is not None
        ]
        if not bounds:
            break
        value, is_after = max(bounds) if is_start else min(bounds)
        prefix += (value,)
    search = bisect_right if is_after else bisect_left
    return search(keys, prefix, key=lambda key: key[: len(prefix)])
