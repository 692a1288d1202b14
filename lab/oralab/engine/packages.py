"""Procedures: DBMS_LOGMNR, DBMS_LOB, and the lab's own controls in LAB.

A parameter annotated `Cell` is IN OUT; any other is given the argument's value.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

from oralab.data import convert, types
from oralab.data.values import Lob, Value
from oralab.engine import containers
from oralab.engine.scope import Cell
from oralab.errors import OraError
from oralab.redo.logminer import CONSTANTS
from oralab.redo.records import Code
from oralab.redo.writer import RowWriter
from oralab.wire.controls import CONTROLS, PROTOCOLS, Controls, Failure

if TYPE_CHECKING:
    from oralab.engine.session import Session

PROCEDURES: dict[str, tuple[Callable[..., None], inspect.Signature]] = {}


def call(session: Session, name: str, positional: list[Cell], named: dict[str, Cell]) -> None:
    if name == "EXECUTE IMMEDIATE":
        sql, *binds = (cell.get(session) for cell in positional)
        session.execute(sql, [binds])
        return
    if name not in PROCEDURES:
        raise OraError(6550, f"PLS-00201: identifier '{name}' must be declared")
    procedure, signature = PROCEDURES[name]
    try:
        bound = signature.bind(session, *positional, **{k.lower(): v for k, v in named.items()})
    except TypeError as error:
        message = f"PLS-00306: wrong number or types of arguments in call to '{name}'"
        raise OraError(6550, message) from error
    for parameter, cell in bound.arguments.items():
        if cell is not session and signature.parameters[parameter].annotation != "Cell":
            bound.arguments[parameter] = cell.get(session)
    procedure(**bound.arguments)


def _procedure(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    def register(procedure: Callable[..., None]) -> Callable[..., None]:
        PROCEDURES[name] = (procedure, inspect.signature(procedure))
        return procedure

    return register


def _whole(session: Session, value: Value) -> int:
    return int(convert.to_number(value or 0, session.nls))


@_procedure("RAISE_APPLICATION_ERROR")
def _raise_application_error(session: Session, num: Value, msg: str) -> None:
    raise OraError(-_whole(session, num), msg)


@_procedure("DBMS_OUTPUT.PUT_LINE")
def _put_line(_: Session, item: Value) -> None:
    """No client of the lab reads the lines."""


@_procedure("DBMS_LOGMNR.ADD_LOGFILE")
def _add_logfile(session: Session, logfilename: str, options: Value = CONSTANTS["ADDFILE"]) -> None:
    containers.refuse_in_pdb(session)
    session.miner.add(logfilename, _whole(session, options))


@_procedure("DBMS_LOGMNR.REMOVE_LOGFILE")
def _remove_logfile(session: Session, logfilename: str) -> None:
    session.miner.remove(logfilename)


@_procedure("DBMS_LOGMNR.START_LOGMNR")
def _start_logmnr(
    session: Session, startscn: Value = 0, endscn: Value = 0, *, options: Value = 0
) -> None:
    session.miner.start(*(_whole(session, each) for each in (startscn, endscn, options)))


@_procedure("DBMS_LOGMNR.END_LOGMNR")
def _end_logmnr(session: Session) -> None:
    session.miner.end()


def _lob(session: Session, cell: Cell) -> Lob:
    lob = cell.get(session)
    if not isinstance(lob, Lob):
        raise OraError(22275, "invalid LOB locator specified")
    return lob


def _patch(session: Session, cell: Cell, lob: Lob, code: Code, start: int, amount: int) -> None:
    if cell.locator is None:
        cell.value = lob
        return
    table, row, column = cell.locator
    if row.owner is not session.transaction:
        raise OraError(22920, "row containing the LOB value is not locked")
    session.database.tick()
    writer = RowWriter(table, row.partition, session.database.supplemental)
    writer.patch_lob(session.transaction, row, column.slot, lob, code, start, amount)


def _write_at(
    session: Session, cell: Cell, offset: int, source: Lob, start: int, amount: int
) -> None:
    if amount < 1 or offset < 1 or start < 0:
        raise OraError(21560, "argument is null, invalid, or out of range")
    data = source.read(start, amount)
    lob = _lob(session, cell).write(offset - 1, data)
    _patch(session, cell, lob, Code.LOB_WRITE, offset - 1, len(data) // lob.unit)


def _source(session: Session, value: Value, cell: Cell) -> Lob:
    of = types.CLOB if _lob(session, cell).is_text else types.BLOB
    return _lob(session, Cell(of, types.fit(value, of, session.nls, "")))


@_procedure("DBMS_LOB.WRITE")
def _write(session: Session, lob_loc: Cell, amount: Value, offset: Value, buffer: Value) -> None:
    source, count = _source(session, buffer, lob_loc), _whole(session, amount)
    if count > source.length:
        raise OraError(21560, "argument 2 is null, invalid, or out of range")
    _write_at(session, lob_loc, _whole(session, offset), source, 0, count)


@_procedure("DBMS_LOB.WRITEAPPEND")
def _write_append(session: Session, lob_loc: Cell, amount: Value, buffer: Value) -> None:
    _write(session, lob_loc, amount, _lob(session, lob_loc).length + 1, buffer)


@_procedure("DBMS_LOB.APPEND")
def _append(session: Session, dest_lob: Cell, src_lob: Value) -> None:
    source = _source(session, src_lob, dest_lob)
    if source.length:
        _write_at(session, dest_lob, _lob(session, dest_lob).length + 1, source, 0, source.length)


@_procedure("DBMS_LOB.COPY")
def _copy(
    session: Session,
    dest_lob: Cell,
    src_lob: Value,
    amount: Value,
    dest_offset: Value = 1,
    src_offset: Value = 1,
) -> None:
    source, start = _source(session, src_lob, dest_lob), _whole(session, src_offset) - 1
    _write_at(
        session, dest_lob, _whole(session, dest_offset), source, start, _whole(session, amount)
    )


@_procedure("DBMS_LOB.TRIM")
def _trim(session: Session, lob_loc: Cell, newlen: Value) -> None:
    lob, length = _lob(session, lob_loc), _whole(session, newlen)
    if not 0 <= length <= lob.length:
        raise OraError(22926, "specified trim length is greater than current LOB value's length")
    _patch(session, lob_loc, lob.trim(length), Code.LOB_TRIM, 0, length)


@_procedure("DBMS_LOB.ERASE")
def _erase(session: Session, lob_loc: Cell, amount: Cell, offset: Value = 1) -> None:
    lob, start = _lob(session, lob_loc), _whole(session, offset) - 1
    count = amount.value = max(min(_whole(session, amount.value), lob.length - start), 0)
    if count:
        _patch(session, lob_loc, lob.write(start, lob.filler(count)), Code.LOB_ERASE, start, count)


@_procedure("DBMS_LOB.CREATETEMPORARY")
def _create_temporary(session: Session, lob_loc: Cell, cache: Value) -> None:
    lob_loc.value, lob_loc.locator = Lob(lob_loc.type.kind != "BLOB"), None


@_procedure("DBMS_LOB.FREETEMPORARY")
def _free_temporary(session: Session, lob_loc: Cell) -> None:
    lob_loc.value = None


@_procedure("LAB.PURGE_ARCHIVES")
def _purge_archives(session: Session) -> None:
    for log in session.database.logs.archived:
        log.archive_listed = log.archive_on_disk = False


@_procedure("LAB.RESTORE_ARCHIVES")
def _restore_archives(session: Session) -> None:
    for log in session.database.logs.archived:
        if not log.archive_on_disk:
            log.archive_listed, log.archive_on_disk, log.destination = True, True, 0


@_procedure("LAB.RESETLOGS")
def _resetlogs(session: Session) -> None:
    database = session.database
    database.logs.switch()
    database.resetlogs_scn = database.logs.current.first_scn


@_procedure("LAB.LOSE_ARCHIVE_FILES")
def _lose_archive_files(session: Session) -> None:
    for log in session.database.logs.archived:
        log.archive_on_disk = False


@_procedure("LAB.DROP_CONNECTION_AT_COMMIT")
def _drop_connection_at_commit(session: Session, n: Value) -> None:
    session.database.commits_until_drop = _whole(session, n)


@_procedure("LAB.LOB_ROWS_AS_BLOCKS")
def _lob_rows_as_blocks(session: Session, enabled: Value) -> None:
    session.database.lob_rows_are_blocks = bool(enabled)


@_procedure("LAB.KEEP_CHARACTERS_WHOLE")
def _keep_characters_whole(session: Session, enabled: Value) -> None:
    session.database.csf_keeps_characters = bool(enabled)


@_procedure("LAB.SET_CHARACTER_SET")
def _set_character_set(session: Session, name: str) -> None:
    if name not in convert.CHARACTER_SETS:
        raise OraError(12709, "error while loading create database character set")
    session.database.character_set = name


@_procedure("LAB.SET_NATIONAL_CHARACTER_SET")
def _set_national_character_set(session: Session, name: str) -> None:
    if name not in ("AL16UTF16", "UTF8"):
        raise OraError(12714, "invalid national character set specified")
    CONTROLS.national_character_set = name


@_procedure("LAB.SPEAK_PROTOCOL")
def _speak_protocol(session: Session, release: Value = None) -> None:
    name = str(release or Controls.release)
    if name not in PROTOCOLS:
        raise OraError(20000, f"the lab speaks the protocols of {' and '.join(PROTOCOLS)}")
    CONTROLS.release = name


@_procedure("LAB.SET_PACKET_BYTES")
def _set_packet_bytes(session: Session, size: Value) -> None:
    CONTROLS.packet_bytes[session.sid] = _whole(session, size)


@_procedure("LAB.FAIL_REPLY")
def _fail_reply(session: Session, code: Value, content: str) -> None:
    CONTROLS.failure = Failure(_whole(session, code), content.encode())


@_procedure("LAB.REPORT_NOARCHIVELOG")
def _report_noarchivelog(session: Session, enabled: Value) -> None:
    session.database.log_mode = "NOARCHIVELOG" if enabled else "ARCHIVELOG"
