"""One session's LogMiner: DBMS_LOGMNR and the rows of V$LOGMNR_CONTENTS."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from oralab.data import convert
from oralab.data.values import Nls, Values
from oralab.engine import containers
from oralab.engine.database import Database
from oralab.errors import OraError, unmodelled
from oralab.redo import sql_redo
from oralab.redo.logs import Log
from oralab.redo.records import Change, Code, Record

CONSTANTS = {
    "NEW": 1,
    "REMOVEFILE": 2,
    "ADDFILE": 3,
    "COMMITTED_DATA_ONLY": 2,
    "SKIP_CORRUPTION": 4,
    "DDL_DICT_TRACKING": 8,
    "DICT_FROM_ONLINE_CATALOG": 16,
    "DICT_FROM_REDO_LOGS": 32,
    "NO_SQL_DELIMITER": 64,
    "PRINT_PRETTY_SQL": 512,
    "CONTINUOUS_MINE": 1024,
    "NO_ROWID_IN_STMT": 2048,
    "STRING_LITERALS_IN_STMT": 4096,
}
ONLINE_CATALOG = CONSTANTS["DICT_FROM_ONLINE_CATALOG"]
NO_DELIMITER = CONSTANTS["NO_SQL_DELIMITER"]
NO_ROWID = CONSTANTS["NO_ROWID_IN_STMT"]
PIECE_BYTES = 4000
PARTIAL_SEQUENCE = 0xFFFFFFFF
COLUMNS = """SCN:n XID:r PXID:r XIDSQN:n USERNAME XIDUSN:n XIDSLT:n TIMESTAMP:d THREAD#:n RS_ID
    SSN:n RBASQN:n OPERATION OPERATION_CODE:n SEG_OWNER TABLE_NAME SEG_NAME DATA_OBJ#:n
    DATA_OBJD#:n DATA_OBJV#:n ROW_ID ROLLBACK:n STATUS:n INFO SRC_CON_ID:n SRC_CON_NAME CON_ID:n
    START_SCN:n COMMIT_SCN:n CLIENT_ID TX_NAME SQL_UNDO CSF:n SQL_REDO"""
CONTAINER_PLACE = COLUMNS.split().index("SRC_CON_ID:n")


def _without_iot_rows(record: Record, row: Values) -> Values | None:
    shape = record.change.shape
    return None if shape and shape.table.index_organized else row


def _without_fractions(_: Record, row: Values) -> Values:
    text = row[-1] and re.sub(r"(TO_TIMESTAMP\('[^.']*)\.\d+", r"\1.0", row[-1])
    return (*row[:-1], text)


# Ways in which a real LogMiner might differ from what a reader believes. Each alters or hides rows.
FAULTS: dict[str, Callable[[Record, Values], Values | None]] = {
    "NO_UNDO_ROWS": lambda record, row: None if record.undoes_scn else row,
    "NO_IOT_ROWS": _without_iot_rows,
    "NO_FRACTIONS": _without_fractions,
}


@dataclass
class _Rendering:
    """A log's rows so far, kept so that a poll renders only what is new."""

    records_done: int = 0
    rows: list[tuple[Record, Values]] = field(default_factory=list)


class LogMiner:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.files: dict[Log, str] = {}
        self._range: tuple[int, int] | None = None
        self._options = 0
        self._renderings: dict[Log, _Rendering] = {}
        self._rendered_as: object = None

    def _open(self, name: str) -> Log:
        logs = self._database.logs
        for log in logs.online:
            if logs.member_name(log.group) == name:
                return log
        for log in reversed(logs.archived):
            if log.archive_on_disk and logs.archive_name(log) == name:
                return log
        raise OraError(1284, f"file {name} cannot be opened")

    def add(self, name: str, option: int) -> None:
        if option == CONSTANTS["REMOVEFILE"]:
            self.remove(name)
            return
        if option == CONSTANTS["NEW"]:
            self.files = {}
        log = self._open(name)
        if log in self.files:
            raise OraError(1289, f"cannot add duplicate logfile {name}")
        self.files[log] = name
        self._range = None

    def remove(self, name: str) -> None:
        if name not in self.files.values():
            raise OraError(1290, f"cannot remove unlisted logfile {name}")
        self.files = {log: other for log, other in self.files.items() if other != name}
        self._range = None

    def start(self, start_scn: int, end_scn: int, options: int) -> None:
        self._range = None
        if options & CONSTANTS["CONTINUOUS_MINE"]:
            raise OraError(44609, "CONTINOUS_MINE is desupported for use with START_LOGMNR")
        if options & ~(NO_DELIMITER | NO_ROWID) != ONLINE_CATALOG:
            raise unmodelled(f"LogMiner options {options}")
        if not self.files:
            raise OraError(1292, "no log file has been specified for the current LogMiner session")
        if end_scn and end_scn < start_scn:
            raise OraError(1281, "SCN range specified is invalid")
        first = min(log.first_scn for log in self.files)
        last = max(log.next_scn for log in self.files) - 1
        if start_scn and not first <= start_scn <= last:
            raise OraError(1291, "missing log file")
        # An end past the files is lowered, and a gap between them is passed over, in silence.
        self._range = (start_scn or first, min(end_scn or last, last))
        self._options = options

    def end(self) -> None:
        if not self.files:
            raise OraError(1307, "no LogMiner session is currently active")
        self.files, self._range = {}, None

    def contents(self, nls: Nls) -> Iterator[Values]:
        if self._range is None:
            raise OraError(
                1306, "dbms_logmnr.start_logmnr() must be invoked before selecting from the view"
            )
        start, end = self._range
        database = self._database
        delimiter = "" if self._options & NO_DELIMITER else ";"
        with_rowid = not self._options & NO_ROWID
        style = sql_redo.Style(nls, delimiter, with_rowid, database.lob_rows_are_blocks)
        rendered_as = (style, database.ddl_count, database.csf_keeps_characters)
        kept = self._renderings if rendered_as == self._rendered_as else {}
        logs = [log for log in self.files if log.first_scn <= end and log.next_scn > start]
        logs.sort(key=lambda log: log.sequence)
        self._renderings = {log: kept.get(log) or _Rendering() for log in logs}
        self._rendered_as = rendered_as
        for log, rendering in self._renderings.items():
            self._check_readable(log)
            for record in log.records[rendering.records_done :]:
                rendering.rows += [(record, row) for row in self._rows(log, record, style)]
                rendering.records_done += 1
            # A log is decoded from its start, whatever the query asks for.
            database.decoded_records += sum(record.scn <= end for record in log.records)
            for record, row in rendering.rows:
                if start <= record.scn <= end:
                    is_whole = record.origin.start_scn >= start
                    yield from self._shown(
                        record, row if is_whole else _cut_off(record, row, start)
                    )

    def _shown(self, record: Record, mined: Values) -> Iterator[Values]:
        fault = FAULTS.get(self._database.planted_fault)
        if (row := fault(record, mined) if fault else mined) is None:
            return
        if not self._database.is_cdb:
            yield row
            return
        # The other container has the same XIDs and object ids.
        for container in (containers.PDB, containers.OTHER_PDB):
            yield (*row[:CONTAINER_PLACE], container, *row[CONTAINER_PLACE + 1 :])

    def _check_readable(self, log: Log) -> None:
        logs, name = self._database.logs, self.files[log]
        if name == logs.archive_name(log):
            if not log.archive_on_disk:
                raise OraError(1284, f"file {name} cannot be opened")
        elif log not in logs.online:
            held = next(other for other in logs.online if other.group == log.group).sequence
            raise OraError(
                310, f"archived log contains sequence {held}; sequence {log.sequence} required"
            )

    def _rows(self, log: Log, record: Record, style: sql_redo.Style) -> list[Values]:
        change, xid = record.change, record.origin.xid
        shown = sql_redo.show(change, bool(record.undoes_scn), style)
        is_bare_locator = shown.code == Code.SEL_LOB_LOCATOR and shown.sql is None
        raw_xid = xid.raw()
        head = (
            *(record.scn, raw_xid, raw_xid, xid.sequence, record.origin.username),
            *(xid.segment, xid.slot, self._database.time_at(record.scn)),
            *(1, log.rs_id(record.address), 0, log.sequence),
            *("INTERNAL" if is_bare_locator else shown.code.name, int(shown.code)),
            *(shown.owner, shown.table, _segment_name(change, shown.table)),
            *_object_ids(change),
            *(change.rowid, int(bool(record.undoes_scn)), shown.status, shown.info),
            *(0, None, 0, None, None, None, None, None),
        )
        *leading, last = _cut(shown.sql, self._database.csf_keeps_characters)
        return [*[(*head, 1, piece) for piece in leading], (*head, 0, last)]


def _object_ids(change: Change) -> tuple[int, int, int]:
    if change.shape is None:
        return (0, 0, 0)
    shape = change.shape
    object_id = shape.table.object_id if change.code == Code.DDL else shape.redo_object_id
    return (object_id, shape.data_object_id, shape.version)


def _segment_name(change: Change, table: str | None) -> str | None:
    shape = change.shape
    if shape and shape.partition and not shape.is_dropped:
        return f"{table},{shape.partition.name}"
    return table


def _cut_off(record: Record, row: Values, start: int) -> Values:
    """A row of a transaction that began before the mining did."""
    is_undo_of_unmined = 0 < record.undoes_scn < start
    if is_undo_of_unmined or record.change.code == Code.ROLLBACK:
        raw = record.origin.xid._replace(sequence=PARTIAL_SEQUENCE).raw()
        return (row[0], raw, raw, PARTIAL_SEQUENCE, "UNKNOWN", *row[5:])
    return (*row[:4], "UNKNOWN", *row[5:])


def _cut(sql: str | None, keep_characters: bool) -> list[str | None]:
    if sql is None or len(sql) * 4 <= PIECE_BYTES:
        return [sql]
    data, at = convert.encode_text(sql), 0
    pieces: list[str | None] = []
    while at < len(data):
        end = at + PIECE_BYTES
        while keep_characters and end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        pieces.append(data[at:end].decode("utf-8", "surrogateescape"))
        at = end
    return pieces
