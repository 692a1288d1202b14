"""Values as Oracle stores them: what the wire carries and what redo without a dictionary shows."""

import struct
from decimal import Decimal

from seerdb.common._tzregions import TZ_REGIONS
from seerdb.common.types import string_to_rowid

from oralab.data import calendar, convert
from oralab.data.types import DataType
from oralab.data.values import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    DaySecond,
    Lob,
    Moment,
    Number,
    Single,
    Value,
    YearMonth,
)
from oralab.errors import unmodelled

REGION_IDS = {name: number for number, name in TZ_REGIONS.items()}


def stored_bytes(value: Value, of: DataType) -> bytes:
    match value:
        case str() if of.kind == "ROWID":
            return _rowid(value)
        case str():
            return value.encode("utf-16-be") if of.is_national else convert.encode_text(value)
        case int() | Decimal():
            return _number(value)
        case bytes():
            return value
        case Moment():
            return _moment(value)
        case float():
            packed = struct.pack(">f" if isinstance(value, Single) else ">d", value)
            if packed[0] & 0x80:
                return bytes(byte ^ 0xFF for byte in packed)
            return bytes([packed[0] | 0x80]) + packed[1:]
        case YearMonth():
            years, months = _signed_parts(value.months, (12, 1))
            return struct.pack(">IB", years + 2**31, months + 60)
        case DaySecond():
            days, *clock, nanos = _signed_parts(value.nanos, (DAY, HOUR, MINUTE, SECOND, 1))
            return struct.pack(">I3BI", days + 2**31, *(each + 60 for each in clock), nanos + 2**31)
        case Lob():
            return b"".join(value.pages)
    raise convert.inconsistent(of.name, value)


def _rowid(text: str) -> bytes:
    """Ten bytes: the segment, then the file and the block in one word, then the row."""
    segment, file, block, row = string_to_rowid(text)
    return struct.pack(">IIH", segment % 2**32, (file << 22 | block) % 2**32, row % 2**16)


def _signed_parts(total: int, units: tuple[int, ...]) -> list[int]:
    parts, rest = [], abs(total)
    for unit in units:
        part, rest = divmod(rest, unit)
        parts.append(-part if total < 0 else part)
    return parts


def _number(number: Number) -> bytes:
    if not number:
        return b"\x80"
    if isinstance(number, int):
        whole, exponent = abs(number), -1
    else:
        shift = 19 - number.adjusted() // 2
        whole, exponent = abs(int(number.scaleb(2 * shift, convert.EXACT))), -1 - shift
    digits: list[int] = []
    while whole:
        whole, digit = divmod(whole, 100)
        exponent += 1
        if digit or digits:
            digits.append(digit)
    digits.reverse()
    if number > 0:
        return bytes([193 + exponent, *[digit + 1 for digit in digits]])
    return bytes([62 - exponent, *[101 - digit for digit in digits], 102])[:21]


def _moment(moment: Moment) -> bytes:
    civil = calendar.to_civil(moment.nanos)
    century, year = _signed_parts(civil.year, (100, 1))
    clock = (civil.hour + 1, civil.minute + 1, civil.second + 1)
    date = bytes([century + 100, year + 100, civil.month, civil.day, *clock])
    if moment.kind != "TIMESTAMP_TZ":
        return date + civil.nano.to_bytes(4) if civil.nano else date
    if not calendar.is_region(moment.zone):
        hours, minutes = _signed_parts(calendar.zone_at(moment.zone, 0)[0], (HOUR, MINUTE))
        return date + civil.nano.to_bytes(4) + bytes([hours + 20, minutes + 60])
    if moment.zone not in REGION_IDS:
        raise unmodelled(f"the id of region {moment.zone}")
    return date + civil.nano.to_bytes(4) + (0x8000 | REGION_IDS[moment.zone] << 2).to_bytes(2)
