"""Built-in functions. Each takes the session first, and gives NULL for any NULL argument."""

from __future__ import annotations

import hashlib
import inspect
import math
import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from decimal import ROUND_DOWN
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

from oralab.data import calendar, convert, masks, types
from oralab.data.convert import to_number, to_raw, to_text
from oralab.data.stored import stored_bytes
from oralab.data.types import DATE, NUMBER, RAW, TEXT, TIMESTAMP, TIMESTAMP_TZ, DataType
from oralab.data.values import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    DaySecond,
    Lob,
    Moment,
    MomentKind,
    Nls,
    Value,
    Values,
    YearMonth,
)
from oralab.engine import containers
from oralab.engine.scope import Evaluate
from oralab.errors import OraError, unmodelled
from oralab.redo.sql_redo import unistr_escape

if TYPE_CHECKING:
    from oralab.engine.session import Session

Typing = Callable[[list[DataType]], DataType]
SQL_TEXT_BYTES = 4000
SQL_RAW_BYTES = 2000
ENCODINGS = {"AL32UTF8": "utf-8", "AL16UTF16": "utf-16-be"}
INTERVAL_UNITS = {"DAY": DAY, "HOUR": HOUR, "MINUTE": MINUTE, "SECOND": SECOND}


class Function(NamedTuple):
    run: Callable[..., Value]
    type: Typing
    arity: range

    def bind(self, session: Session, parts: list[Evaluate]) -> Evaluate:
        run = self.run

        def evaluate(row: Values) -> Value:
            args = []
            for part in parts:
                if (arg := part(row)) is None:
                    return None
                args.append(arg)
            result = run(session, *args)
            return None if isinstance(result, (str, bytes)) and not result else result

        return evaluate


FUNCTIONS: dict[str, Function] = {}


def find(name: str, argument_count: int) -> Function:
    if name not in FUNCTIONS:
        raise OraError(904, f'"{name}": invalid identifier, or a function the lab does not model')
    if argument_count not in FUNCTIONS[name].arity:
        raise OraError(909, f"invalid number of arguments to {name}")
    return FUNCTIONS[name]


def _define(names: str, result: DataType | Typing, run: Callable[..., Value]) -> None:
    parameters = list(inspect.signature(run).parameters.values())[1:]
    required = sum(
        each.default is each.empty and each.kind != each.VAR_POSITIONAL for each in parameters
    )
    is_variadic = any(each.kind == each.VAR_POSITIONAL for each in parameters)
    arity = range(required, 256 if is_variadic else len(parameters) + 1)
    for name in names.split(", "):
        FUNCTIONS[name] = Function(run, result if callable(result) else lambda _: result, arity)


def _like_first(args: list[DataType]) -> DataType:
    return types.widened(args[0])


def _text_like_first(args: list[DataType]) -> DataType:
    return types.NATIONAL if args[0].is_national else TEXT


def _with_parameters(nls: Nls, parameters: str) -> Nls:
    match = re.search(r"NLS_NUMERIC_CHARACTERS\s*=\s*['\"]?([^'\" ]{2})", parameters, re.IGNORECASE)
    return replace(nls, numeric_characters=match[1]) if match else nls


def _to_char(session: Session, value: Value, mask: str = "", parameters: str = "") -> str:
    nls = _with_parameters(session.nls, parameters) if parameters else session.nls
    if not mask or isinstance(value, (YearMonth, DaySecond)):
        return to_text(value, nls)
    if isinstance(value, Moment):
        return masks.format_moment(value, mask, nls)
    if mask.upper() in ("TM", "TM9", "TME"):
        if isinstance(value, float):
            return to_text(value, nls)
        text = convert.number_text(to_number(value, nls), 0 if mask.upper() == "TME" else 64)
        return text.replace(".", nls.numeric_characters[0])
    if match := re.fullmatch(r"FM(0*)([09]*|X*)", mask.upper()):
        whole = int(convert.round_to(to_number(value, nls), 0))
        return format(whole, "X" if "X" in match[2] else "d").zfill(
            len(mask) - 2 if match[1] else 0
        )
    raise unmodelled(f"the number format {mask}")


def _to_moment(
    kind: MomentKind, session: Session, value: Value, mask: str = "", _parameters: str = ""
) -> Moment:
    nls = session.nls
    return masks.parse_moment(to_text(value, nls), mask or masks.default_mask(kind, nls), kind, nls)


def _unistr(session: Session, value: Value) -> str:
    def unescape(match: re.Match[str]) -> str:
        if not match[1]:
            raise OraError(
                30186, "'\\' must be followed by four hexdecimal characters or another '\\'"
            )
        return "\\" if match[1] == "\\" else chr(int(match[1], 16))

    units = re.sub(r"\\(\\|[0-9a-fA-F]{4})?", unescape, to_text(value, session.nls))
    return units.encode("utf-16-be", "surrogatepass").decode("utf-16-be", "replace")


def _substr(session: Session, value: Value, start: Value, length: Value = None) -> str | Lob:
    if isinstance(value, Lob) and int(start) > 0:
        amount = value.length if length is None else max(int(length), 0)
        return Lob(True).write(0, value.read(int(start) - 1, amount))
    text, first = to_text(value, session.nls), int(start)
    first = max(first - 1, 0) if first >= 0 else len(text) + first
    if first < 0:
        return ""
    return text[first:] if length is None else text[first : first + max(int(length), 0)]


def _pad(on_left: bool, session: Session, value: Value, length: Value, filler: str = " ") -> str:
    width = max(int(length), 0)
    text = to_text(value, session.nls)[:width]
    padding = (filler * width)[: width - len(text)]
    return padding + text if on_left else text + padding


def _length(session: Session, value: Value) -> int:
    return value.length if isinstance(value, Lob) else len(to_text(value, session.nls))


def _mod(session: Session, dividend: Value, divisor: Value) -> Value:
    a, b = to_number(dividend, session.nls), to_number(divisor, session.nls)
    return convert.normal(convert.EXACT.remainder(a, b)) if b else a


def _trunc(session: Session, value: Value, places: Value = 0) -> Value:
    if isinstance(value, Moment):
        if places:
            raise unmodelled("TRUNC of a date to a unit")
        return Moment(calendar.wall_clock(value, session.nls.time_zone) // DAY * DAY, "DATE")
    return convert.normal(convert.round_to(to_number(value, session.nls), int(places), ROUND_DOWN))


def _as_lob(value: Value) -> Lob:
    return value if isinstance(value, Lob) else Lob.of(value)


def _lob_substr(session: Session, value: Value, amount: Value = 32767, offset: Value = 1) -> Value:
    lob = _as_lob(value)
    if int(amount) < 1 or int(offset) < 1:
        return None
    piece = lob.decode(lob.read(int(offset) - 1, int(amount)))
    size = len(convert.encode_text(piece) if isinstance(piece, str) else piece)
    if not session.in_plsql and size > (SQL_TEXT_BYTES if lob.is_text else SQL_RAW_BYTES):
        raise OraError(6502, "PL/SQL: numeric or value error: buffer too small")
    return piece


def _utc(session: Session, value: Value) -> int:
    return convert.to_moment(value, "TIMESTAMP_TZ", session.nls).nanos


def _sys_context(session: Session, namespace: str, name: str) -> str:
    database = session.database.name
    known = {
        "CON_ID": str(containers.current(session)),
        "SESSION_USER": session.username,
        "CURRENT_USER": session.username,
        "CURRENT_SCHEMA": session.schema,
        "SID": str(session.sid),
        **dict.fromkeys(("CON_NAME", "DB_NAME", "DB_UNIQUE_NAME", "SERVICE_NAME"), database),
    }
    if namespace.upper() != "USERENV" or name.upper() not in known:
        raise unmodelled(f"the context {namespace}.{name}")
    return known[name.upper()]


def _string_to_raw(session: Session, value: Value, character_set: str = "AL32UTF8") -> bytes:
    if character_set.upper() not in ENCODINGS:
        raise unmodelled(f"the character set {character_set}")
    return to_text(value, session.nls).encode(ENCODINGS[character_set.upper()], "surrogateescape")


def _hash(_: Session, value: Value, method: str = "SHA1") -> bytes:
    return hashlib.new(method.lower(), stored_bytes(value, TEXT)).digest()


def _sum(values: list[Value]) -> Value:
    if isinstance(values[0], float):
        return sum(values)
    return convert.normal(reduce(convert.EXACT.add, values))


AGGREGATES: dict[str, Callable[[list[Value]], Value]] = {
    "COUNT": len,
    "MIN": partial(min, key=convert.sort_key),
    "MAX": partial(max, key=convert.sort_key),
    "SUM": _sum,
    "AVG": lambda values: convert.normal(convert.EXACT.divide(_sum(values), len(values))),
}

_define("TO_CHAR", TEXT, _to_char)
_define("TO_NCHAR", types.NATIONAL, _to_char)
_define("TO_NUMBER", NUMBER, lambda s, value: to_number(value, s.nls))
_define("TO_BINARY_DOUBLE", types.DOUBLE, lambda s, value: convert.to_double(value, s.nls))
_define("TO_BINARY_FLOAT", types.SINGLE, lambda s, value: convert.to_single(value, s.nls))
_define("TO_DATE", DATE, partial(_to_moment, "DATE"))
_define("TO_TIMESTAMP", TIMESTAMP, partial(_to_moment, "TIMESTAMP"))
_define("TO_TIMESTAMP_TZ", TIMESTAMP_TZ, partial(_to_moment, "TIMESTAMP_TZ"))
_define("TO_YMINTERVAL", types.YEAR_MONTH, lambda _, value: convert.to_year_month(value))
_define("TO_DSINTERVAL", types.DAY_SECOND, lambda _, value: convert.to_day_second(value))
_define(
    "NUMTODSINTERVAL",
    types.DAY_SECOND,
    lambda s, count, unit: DaySecond(round(to_number(count, s.nls) * INTERVAL_UNITS[unit.upper()])),
)
_define(
    "NUMTOYMINTERVAL",
    types.YEAR_MONTH,
    lambda s, n, unit: YearMonth(
        round(to_number(n, s.nls) * (12 if unit.upper() == "YEAR" else 1))
    ),
)
_define("TO_CLOB", types.CLOB, lambda s, value: types.fit(value, types.CLOB, s.nls, ""))
_define("TO_NCLOB", DataType("NCLOB"), lambda s, value: types.fit(value, types.CLOB, s.nls, ""))
_define("TO_BLOB", types.BLOB, lambda s, value: types.fit(value, types.BLOB, s.nls, ""))
_define("EMPTY_CLOB", types.CLOB, lambda _: Lob(True))
_define("EMPTY_BLOB", types.BLOB, lambda _: Lob(False))
_define("HEXTORAW", RAW, lambda _, value: to_raw(value))
_define("DUMP", TEXT, lambda _, value, _base: stored_bytes(value, types.type_of(value)).hex(","))
_define("RAWTOHEX", TEXT, lambda _, value: stored_bytes(value, TEXT).hex().upper())
_define("UTL_RAW.CAST_TO_RAW", RAW, lambda s, value: convert.encode_text(to_text(value, s.nls)))
_define("UTL_RAW.CAST_TO_VARCHAR2", TEXT, lambda _, v: to_raw(v).decode("utf-8", "surrogateescape"))
_define("UTL_I18N.STRING_TO_RAW", RAW, _string_to_raw)
_define("UTL_RAW.LENGTH", NUMBER, lambda _, value: len(to_raw(value)))
_define("UTL_RAW.COPIES", RAW, lambda _, value, count: to_raw(value) * int(count))
_define("ROWIDTOCHAR", TEXT, lambda _, value: value)
_define("CHARTOROWID", types.ROWID, lambda _, value: value)
_define("UNISTR", types.NATIONAL, _unistr)
_define("ASCIISTR", TEXT, lambda s, value: unistr_escape(to_text(value, s.nls)))
_define(
    "CHR", TEXT, lambda _, code: int(code).to_bytes((int(code).bit_length() + 7) // 8 or 1).decode()
)
_define("UPPER", _text_like_first, lambda s, value: to_text(value, s.nls).upper())
_define("LOWER", _text_like_first, lambda s, value: to_text(value, s.nls).lower())
_define("TRIM", _text_like_first, lambda s, value: to_text(value, s.nls).strip(" "))
_define("LTRIM", _text_like_first, lambda s, value, of=" ": to_text(value, s.nls).lstrip(of))
_define("RTRIM", _text_like_first, lambda s, value, of=" ": to_text(value, s.nls).rstrip(of))
_define("REPLACE", _text_like_first, lambda s, v, old, new="": to_text(v, s.nls).replace(old, new))
_define(
    "SUBSTR",
    lambda args: args[0] if args[0].kind in types.LOB_KINDS else _text_like_first(args),
    _substr,
)
_define("LPAD", _text_like_first, partial(_pad, True))
_define("RPAD", _text_like_first, partial(_pad, False))
_define("INSTR", NUMBER, lambda s, value, part: to_text(value, s.nls).find(part) + 1)
_define("LENGTH", NUMBER, _length)
_define("LENGTH2", NUMBER, lambda s, value: Lob.of(to_text(value, s.nls)).length)
_define("LENGTHB", NUMBER, lambda s, value: len(convert.encode_text(to_text(value, s.nls))))
_define("STANDARD_HASH", RAW, _hash)
_define("SYS_GUID", RAW, lambda _: uuid.uuid4().bytes)
_define("MOD", NUMBER, _mod)
_define("ABS", NUMBER, lambda s, value: convert.normal(convert.EXACT.abs(to_number(value, s.nls))))
_define("FLOOR", NUMBER, lambda s, value: math.floor(to_number(value, s.nls)))
_define("CEIL", NUMBER, lambda s, value: math.ceil(to_number(value, s.nls)))
_define("POWER", NUMBER, lambda _, base, power: convert.normal(convert.EXACT.power(base, power)))
_define("BITAND", NUMBER, lambda _, a, b: int(a) & int(b))
_define("ROUND", NUMBER, lambda _, v, places=0: convert.normal(convert.round_to(v, int(places))))
_define("TRUNC", lambda args: DATE if args[0].kind[:4] in ("DATE", "TIME") else NUMBER, _trunc)
_define("GREATEST", _like_first, lambda _, *values: max(values, key=convert.sort_key))
_define("LEAST", _like_first, lambda _, *values: min(values, key=convert.sort_key))
_define("DBMS_LOB.GETLENGTH", NUMBER, lambda _, value: _as_lob(value).length)
_define(
    "DBMS_LOB.SUBSTR", lambda args: RAW if args[0].kind in ("BLOB", "RAW") else TEXT, _lob_substr
)
_define("DBMS_LOB.COMPARE", NUMBER, lambda _, a, b: int(_as_lob(a) != _as_lob(b)))
_define("SYSDATE", DATE, lambda _: calendar.now())
_define("SYSTIMESTAMP", TIMESTAMP_TZ, lambda _: calendar.now("TIMESTAMP_TZ"))
_define(
    "CURRENT_TIMESTAMP",
    TIMESTAMP_TZ,
    lambda s: replace(calendar.now("TIMESTAMP_TZ"), zone=s.nls.time_zone),
)
_define(
    "LOCALTIMESTAMP",
    TIMESTAMP,
    lambda s: calendar.as_kind(calendar.now("TIMESTAMP_LTZ"), "TIMESTAMP", s.nls.time_zone),
)
_define("SYS_EXTRACT_UTC", TIMESTAMP, lambda s, value: Moment(_utc(s, value), "TIMESTAMP"))
_define(
    "AT TIME ZONE",
    TIMESTAMP_TZ,
    lambda s, value, zone: Moment(_utc(s, value), "TIMESTAMP_TZ", calendar.parse_zone(zone)),
)
_define(
    "FROM_TZ",
    TIMESTAMP_TZ,
    lambda _, value, zone: calendar.as_kind(value, "TIMESTAMP_TZ", calendar.parse_zone(zone)),
)
_define("DBTIMEZONE", TEXT, lambda _: "+00:00")
_define("USER", TEXT, lambda s: s.username)
_define("SYS_CONTEXT", TEXT, _sys_context)
_define(
    "TIMESTAMP_TO_SCN",
    NUMBER,
    lambda s, value: s.database.scn_at(convert.to_moment(value, "TIMESTAMP", s.nls).nanos),
)
_define(
    "SCN_TO_TIMESTAMP",
    TIMESTAMP,
    lambda s, scn: replace(s.database.time_at(to_number(scn, s.nls)), kind="TIMESTAMP"),
)
_define("DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER", NUMBER, lambda s: s.database.tick())
