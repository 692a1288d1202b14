"""Corrections to how the pinned Mirror keeps cursors."""

import threading
from typing import Any

from seerdb.common import tns, tns_consts
from seerdb.server import session
from seerdb.server.framing import PacketStream

_answer_any_query = session._answer_query
_this_session = threading.local()


def adjust() -> None:
    vars(session).update(
        _Cursors=Cursors,
        _answer_query=_answer_query,
        encode_query_response=_encode_query_response,
        skip_close_cursors_piggyback=_close_cursors,
    )


class Cursors(session._Cursors):
    """Reuses the ids of closed cursors. The Mirror's only rise, and drivers hold 16 bits."""

    def __init__(self) -> None:
        self._free: list[int] = []
        self._highest = -1
        super().__init__()
        _this_session.cursors = self

    @property
    def _next(self) -> int:
        return self._free[-1] if self._free else self._highest + 1

    @_next.setter
    def _next(self, _: int) -> None:
        if self._free:
            self._free.pop()
        else:
            self._highest += 1

    def close(self, cursor: int) -> None:
        tables = [each for each in vars(self).values() if isinstance(each, dict) and cursor in each]
        for table in tables:
            del table[cursor]
        if tables:
            self._free.append(cursor)


def _close_cursors(body: bytes) -> bytes:
    # After the header come a token (from release 23 on), a pointer, a count and the ids.
    has_token = tns._DECODE_FIELD_VERSION.get() >= tns_consts.FIELD_VERSION_23_1_EXT_1
    rest = tns.decode_ub4(body[3:])[1] if has_token else body[3:]
    count, rest = tns.decode_ub4(rest[1:])
    for _ in range(count):
        cursor, rest = tns.decode_ub4(rest)
        _this_session.cursors.close(cursor)
    return rest


def _encode_query_response(
    columns: list[tns.ColumnMeta], rows: list[Any], *, cursor_id: int = 0, more: bool = False
) -> bytes:
    # Oracle fetches nothing before LOBs are defined, so it can't yet say that there are no rows.
    more = more or session._defers_inline_rows(columns)
    return tns.encode_query_response(columns, rows, cursor_id=cursor_id, more=more)


def _answer_query(
    stream: PacketStream, backend: Any, request: tns.ExecRequest, cursors: Cursors, *rest: Any
) -> list[tuple[bytes, bool]]:
    """A define continues a query with LOBs, and an execute starts it again.

    The Mirror goes by whether rows are left, which is wrong for an empty or abandoned result.
    """
    cursor = request.cursor
    if not request.sql and cursors.query_sql(cursor):
        if request.define_types:
            cursors._open.setdefault(cursor, (cursors.describe_columns(cursor), []))
        else:
            cursors._open.pop(cursor, None)
    return _answer_any_query(stream, backend, request, cursors, *rest)
