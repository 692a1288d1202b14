"""Adjustments to the pinned release of seerdb's Mirror."""

from contextlib import suppress
from functools import partial
from typing import Any, cast

from seerdb.common import tns, tns_consts
from seerdb.common.crypto import VFR_12C_SHA2
from seerdb.common.exceptions import Truncated
from seerdb.server import auth, session
from seerdb.server.framing import PacketStream

from oralab.wire import cursors, rows
from oralab.wire.controls import CONTROLS
from oralab.wire.logins import Lockout

DATA_HEADER_BYTES = 10
NEXT_PACKET_SECONDS = 0.05
CHUNKED, NULL = 254, 255
TEXT_TYPES = (tns_consts.TNS_TYPE_VARCHAR, tns_consts.TNS_TYPE_CHAR, tns_consts.TNS_TYPE_LONG)
RAW_TYPES = (tns_consts.TNS_TYPE_RAW, tns_consts.TNS_TYPE_LONGRAW)
PLAIN_TYPES = (*TEXT_TYPES, *RAW_TYPES, tns_consts.TNS_TYPE_NUMBER)

_read_any_bind_rows = tns._read_bind_rows


def adjust(lockout: Lockout) -> None:
    vars(session)["lockout"] = lockout
    # Current drivers know only the 12c password verifier, and the Mirror would offer the 11g one.
    vars(session)["make_challenge"] = partial(auth.make_challenge, verifier_type=VFR_12C_SHA2)
    # The challenge names its verifier by this constant, whichever was used.
    vars(tns)["VFR_11G_SHA1"] = VFR_12C_SHA2
    vars(tns)["_read_bind_rows"] = _read_bind_rows
    # This serves only object binds, and copies every LOB ever fetched on each execute.
    vars(session)["_attach_object_bind_lobs"] = lambda *_: None
    vars(tns)["encode_rows"] = rows.encode_rows
    cursors.adjust()


class ClobText(str):
    """The Mirror reports a CLOB's size with `len`, and drivers expect UTF-16 units."""

    def __len__(self) -> int:
        return len(self.encode("utf-16-be", "surrogatepass")) // 2

    def encode(self, encoding: str = "utf-8", errors: str = "strict") -> bytes:
        """A piece of a LOB may begin or end with half of a surrogate pair."""
        return super().encode(encoding, "surrogatepass")


class WholeMessages(PacketStream):
    """Gathers a long request first, which the Mirror would parse again for every packet.

    It also announces an error with a break and a reset, as Oracle does.
    """

    next_reply_is_error = False
    reply_sdu: int | None = None
    sdu: int

    def read_packet(self, *, within: float | None = None) -> tuple[int, bytes] | None:
        packet = super().read_packet(within=within)
        full = self.sdu - DATA_HEADER_BYTES
        if packet is None or packet[0] != tns_consts.TNS_DATA or len(packet[1]) != full:
            return packet
        parts = [packet[1]]
        self.settimeout(NEXT_PACKET_SECONDS)
        # Nothing marks the last packet, and it may happen to be full.
        with suppress(TimeoutError):
            while len(parts[-1]) == full:
                following = super().read_packet()
                parts.append(following[1] if following else b"")
        self.settimeout(None)
        return tns_consts.TNS_DATA, b"".join(parts)

    def _write_data(self, body: bytes) -> None:
        if (failure := CONTROLS.failure) and failure.content in body:
            CONTROLS.failure, self.next_reply_is_error = None, True
            full = self.sdu - DATA_HEADER_BYTES
            for end in range(full, len(body), full):
                self._sock.sendall(tns.encode_data_packet(body[end - full : end], 0, self.large))
            body = tns.encode_error(failure.code, f"ORA-{failure.code:05}: on request of the test")
            body += bytes([tns_consts.TTI_END_OF_RESPONSE] if self.end_of_response else [])
        if self.next_reply_is_error:
            self.next_reply_is_error = False
            for marker in (tns_consts.TNS_MARKER_TYPE_BREAK, tns_consts.TNS_MARKER_TYPE_RESET):
                self.write_packet(tns_consts.TNS_MARKER, bytes([1, 0, marker]))
            session._await_reset_marker(self)
        # The Mirror slices off one packet at a time, which a view makes free.
        agreed, self.sdu = self.sdu, self.reply_sdu or self.sdu
        super()._write_data(cast(bytes, memoryview(body)))
        self.sdu = agreed


def _read_bind_rows(
    data: bytes, types: list[Any], capacities: list[int], order: list[int]
) -> tuple[list[Any], bytes]:
    """Takes linear time where the Mirror's own copies the rest of the request for each value."""
    if any(capacities) or any(each[0] not in PLAIN_TYPES for each in types):
        return _read_any_bind_rows(data, types, capacities, order)
    bind_rows, at = [], 0
    while at < len(data) and data[at] == tns_consts.TTI_RXD:
        row: list[object] = [None] * len(types)
        at += 1
        for place in order:
            raw, at = _read_value(data, at)
            wire_type, form = types[place][:2]
            if raw and wire_type in TEXT_TYPES and form != 2:
                row[place] = raw.decode("utf-8", "replace")
            elif raw:
                is_raw = wire_type in RAW_TYPES
                row[place] = raw if is_raw else tns._decode_bind_value(wire_type, form, raw)
        bind_rows.append(row)
    return bind_rows, data[at:]


def _take(data: bytes, at: int, size: int) -> tuple[bytes, int]:
    if at + size > len(data):
        raise Truncated("a bind value is cut short")
    return data[at : at + size], at + size


def _read_value(data: bytes, at: int) -> tuple[bytes, int]:
    if at < len(data) and data[at] < CHUNKED and (end := at + 1 + data[at]) <= len(data):
        return data[at + 1 : end], end
    (size,), at = _take(data, at, 1)
    if size != CHUNKED:
        return _take(data, at, 0 if size == NULL else size)
    chunks: list[bytes] = []
    while True:
        (width,), at = _take(data, at, 1)
        length, at = _take(data, at, width)
        chunk, at = _take(data, at, int.from_bytes(length))
        if not chunk:
            return b"".join(chunks), at
        chunks.append(chunk)
