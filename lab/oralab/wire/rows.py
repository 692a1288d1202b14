"""Rows as Oracle sends them: a column that repeats the row before is left out."""

from typing import Any

from seerdb.common import tns, tns_consts

BIT_VECTOR = 0x15

_encode_whole_rows = tns.encode_rows


def encode_rows(rows: list[tuple[Any, ...]], columns: list[tns.ColumnMeta]) -> bytes:
    """Before each row but the first come the count of the columns sent, and a bit for each."""
    body = bytearray(_encode_whole_rows([], columns))
    before: list[bytes] = []
    for row in rows:
        cells = [tns._thin_column_value(*each) for each in zip(row, columns, strict=True)]
        sent = [at for at, cell in enumerate(cells) if not before or cell != before[at]]
        if before:
            bits = sum(1 << at for at in sent).to_bytes((len(cells) + 7) // 8, "little")
            body += bytes([BIT_VECTOR]) + tns.encode_sb4(len(sent)) + bits
        body += bytes([tns_consts.TTI_RXD]) + b"".join(cells[at] for at in sent)
        before = cells
    return bytes(body)
