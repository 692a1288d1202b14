"""Column types, and what storing a value in one does to it."""

import math
from dataclasses import dataclass
from decimal import Decimal

from oralab.data import convert
from oralab.data.values import DAY, DaySecond, Lob, Moment, Nls, Single, Value, YearMonth
from oralab.errors import OraError

TEXT_KINDS = ("VARCHAR2", "CHAR", "NVARCHAR2", "NCHAR")
LOB_KINDS = ("CLOB", "NCLOB", "BLOB")
LONG_KINDS = ("LONG", "LONG RAW")
# The digits of a ROWID.
BASE64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
FIXED_BYTES = {
    "NUMBER": 22,
    "FLOAT": 22,
    "BINARY_FLOAT": 4,
    "BINARY_DOUBLE": 8,
    "DATE": 7,
    "TIMESTAMP_TZ": 13,
    "INTERVAL_YM": 5,
    "INTERVAL_DS": 11,
    "ROWID": 10,
    **dict.fromkeys(LOB_KINDS, 4000),
    **dict.fromkeys(LONG_KINDS, 0),
}


@dataclass(frozen=True, slots=True)
class DataType:
    kind: str
    length: int = 0
    precision: int | None = None
    scale: int | None = None
    in_characters: bool = False
    # BINARY or BINARY_CI, where one was named.
    collation: str = ""

    @property
    def is_lob(self) -> bool:
        return self.kind in LOB_KINDS

    @property
    def is_scalar(self) -> bool:
        return self.kind not in LOB_KINDS and self.kind not in LONG_KINDS

    @property
    def is_national(self) -> bool:
        return self.kind in ("NVARCHAR2", "NCHAR", "NCLOB")

    @property
    def is_padded(self) -> bool:
        return self.kind in ("CHAR", "NCHAR")

    @property
    def name(self) -> str:
        """The dictionary's spelling."""
        return {
            "TIMESTAMP": f"TIMESTAMP({self.scale})",
            "TIMESTAMP_TZ": f"TIMESTAMP({self.scale}) WITH TIME ZONE",
            "TIMESTAMP_LTZ": f"TIMESTAMP({self.scale}) WITH LOCAL TIME ZONE",
            "INTERVAL_YM": f"INTERVAL YEAR({self.precision}) TO MONTH",
            "INTERVAL_DS": f"INTERVAL DAY({self.precision}) TO SECOND({self.scale})",
        }.get(self.kind, self.kind)

    @property
    def size_bytes(self) -> int:
        if self.kind in ("TIMESTAMP", "TIMESTAMP_LTZ"):
            return 11 if self.scale else 7
        if self.kind in FIXED_BYTES:
            return FIXED_BYTES[self.kind]
        if self.is_national:
            return 2 * self.length
        if self.in_characters:
            return min(4 * self.length, 2000 if self.is_padded else 4000)
        return self.length


NUMBER = DataType("NUMBER")
SINGLE = DataType("BINARY_FLOAT")
DOUBLE = DataType("BINARY_DOUBLE")
TEXT = DataType("VARCHAR2", 4000)
NATIONAL = DataType("NVARCHAR2", 2000, in_characters=True)
RAW = DataType("RAW", 4000)
ROWID = DataType("ROWID")
DATE = DataType("DATE")
TIMESTAMP = DataType("TIMESTAMP", scale=9)
TIMESTAMP_TZ = DataType("TIMESTAMP_TZ", scale=9)
YEAR_MONTH = DataType("INTERVAL_YM", precision=9, scale=0)
DAY_SECOND = DataType("INTERVAL_DS", precision=9, scale=9)
CLOB = DataType("CLOB")
BLOB = DataType("BLOB")
# The type of a bare NULL, which gives way to any other.
UNKNOWN = DataType("VARCHAR2", 1)

BY_CLASS = {
    int: NUMBER,
    Decimal: NUMBER,
    float: DOUBLE,
    Single: SINGLE,
    str: TEXT,
    bytes: RAW,
    YearMonth: YEAR_MONTH,
    DaySecond: DAY_SECOND,
}


def type_of(value: Value) -> DataType:
    if isinstance(value, Moment):
        return DATE if value.kind == "DATE" else DataType(value.kind, scale=9)
    if isinstance(value, Lob):
        return CLOB if value.is_text else BLOB
    return BY_CLASS.get(type(value), UNKNOWN)


def fit(value: Value, to: DataType, nls: Nls, label: str) -> Value:
    """Converts, rounds and pads `value` for a column, or raises what Oracle would."""
    if value is None:
        return None
    match to.kind:
        case "NUMBER" | "FLOAT":
            return _fit_number(value, to, nls)
        case "VARCHAR2" | "CHAR" | "NVARCHAR2" | "NCHAR":
            return _fit_text(convert.to_text(value, nls), to, label)
        case "DATE":
            return convert.to_moment(value, "DATE", nls)
        case "TIMESTAMP" | "TIMESTAMP_TZ" | "TIMESTAMP_LTZ" as kind:
            moment = convert.to_moment(value, kind, nls)
            return Moment(_round_nanos(moment.nanos, to), kind, moment.zone)
        case "BINARY_FLOAT":
            return convert.to_single(value, nls)
        case "BINARY_DOUBLE":
            return convert.to_double(value, nls)
        case "INTERVAL_YM" | "INTERVAL_DS":
            return _fit_interval(value, to)
        case "RAW":
            raw = convert.to_raw(value)
            _check_length(len(raw), to.length, label)
            return raw or None
        case "ROWID":
            if not isinstance(value, str) or len(value) != 18 or value.strip(BASE64):
                raise OraError(1410, "invalid ROWID")
            return value
        case "LONG RAW":
            return convert.to_raw(value) or None
        case "CLOB" | "NCLOB":
            is_ready = isinstance(value, Lob) and value.is_text
            return value if is_ready else Lob.of(convert.to_text(value, nls))
        case "BLOB":
            is_ready = isinstance(value, Lob) and not value.is_text
            return value if is_ready else Lob.of(convert.to_raw(value))
    return convert.to_text(value, nls) or None


def _fit_number(value: Value, to: DataType, nls: Nls) -> Value:
    number = convert.to_number(value, nls)
    if to.kind == "FLOAT":
        digits = math.ceil((to.precision or 126) * math.log10(2))
        return convert.normal(convert.round_to(number, digits - 1 - Decimal(number).adjusted()))
    if to.scale is None:
        return number
    if to.scale < 0 or not isinstance(number, int):
        number = convert.normal(convert.round_to(number, to.scale))
    if number and Decimal(number).adjusted() >= (to.precision or 38) - to.scale:
        raise OraError(1438, "value larger than specified precision allowed for this column")
    return number


def _fit_text(text: str, to: DataType, label: str) -> str | None:
    if to.is_national:
        size = len(text.encode("utf-16-be", "surrogatepass")) // 2
    else:
        size = len(convert.encode_text(text))
        if to.in_characters and size <= to.size_bytes:
            size = len(text)
    _check_length(size, to.length, label)
    return (text + " " * (to.length - size) if to.is_padded else text) or None


def _check_length(size: int, limit: int, label: str) -> None:
    if size > limit:
        raise OraError(
            12899, f"value too large for column {label} (actual: {size}, maximum: {limit})"
        )


def _round_nanos(nanos: int, to: DataType) -> int:
    step: int = 10 ** (9 - (to.scale or 0))
    return (abs(nanos) + step // 2) // step * step * (-1 if nanos < 0 else 1)


def _fit_interval(value: Value, to: DataType) -> YearMonth | DaySecond:
    precision = to.precision or 0
    fitted: YearMonth | DaySecond
    if to.kind == "INTERVAL_YM":
        fitted = YearMonth(convert.to_year_month(value).months, precision)
        leading = abs(fitted.months) // 12
    else:
        nanos = _round_nanos(convert.to_day_second(value).nanos, to)
        fitted, leading = DaySecond(nanos, precision, to.scale or 0), abs(nanos) // DAY
    if leading >= 10**precision:
        raise OraError(1873, "the leading precision of the interval is too small")
    return fitted


def widened(of: DataType) -> DataType:
    """The type of an expression over a column, which the column's limits do not bind."""
    if of.kind in TEXT_KINDS:
        return NATIONAL if of.is_national else TEXT
    return {"NUMBER": NUMBER, "FLOAT": NUMBER, "RAW": RAW}.get(of.kind, of)
