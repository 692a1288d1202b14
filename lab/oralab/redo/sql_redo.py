"""The SQL_REDO, STATUS and INFO of a change."""

from typing import NamedTuple

from oralab.data import convert, masks
from oralab.data.stored import stored_bytes
from oralab.data.types import LONG_KINDS
from oralab.data.values import DaySecond, Lob, Moment, Nls, Value, YearMonth
from oralab.redo.records import DUMMY_ROWID, Change, Code, LobPiece, LoggedColumn, Shape

NAME_BYTES_MAX = 30
CONTROL = {
    Code.START: "set transaction read write",
    Code.COMMIT: "commit",
    Code.ROLLBACK: "rollback",
}
DECLARE = (
    "DECLARE \n loc_c CLOB; \n buf_c VARCHAR2(6156); \n loc_b BLOB; \n buf_b RAW(6156); \n"
    " loc_nc NCLOB; \n buf_nc NVARCHAR2(6156); \n"
)
LOB_SUFFIX = {"CLOB": "c", "NCLOB": "nc", "BLOB": "b"}


class Style(NamedTuple):
    nls: Nls
    delimiter: str
    with_rowid: bool
    # The layout of 23ai, where each LOB row is a whole block.
    lob_blocks: bool


class Shown(NamedTuple):
    code: Code
    sql: str | None
    owner: str | None = None
    table: str | None = None
    status: int = 0
    info: str | None = None


def show(change: Change, is_undo: bool, style: Style) -> Shown:
    code, shape = change.code, change.shape
    if code in CONTROL:
        return Shown(code, CONTROL[code] + style.delimiter)
    if code == Code.DDL:
        sql = change.ddl + style.delimiter
        owner, name = (shape.table.owner, shape.name) if shape else (change.ddl_owner, None)
        return Shown(code, sql, owner, name, info="USER DDL (PlSql=0 RecDep=0)")
    if shape is None:
        return Shown(code, None)
    return _Statement(change, shape, is_undo, style).shown()


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def unistr_escape(text: str) -> str:
    units = text.encode("utf-16-be", "surrogatepass")
    codes = (int.from_bytes(units[at : at + 2]) for at in range(0, len(units), 2))
    return "".join(chr(code) if code < 128 and code != 92 else f"\\{code:04X}" for code in codes)


def literal(value: Value, column: LoggedColumn, nls: Nls) -> str:
    match value:
        case str() if column.type.kind in ("NCHAR", "NVARCHAR2"):
            escaped = "\\\\".join(map(unistr_escape, value.split("\\")))
            return f"UNISTR({quote(escaped)})"
        case str():
            return quote(value)
        case bytes():
            return f"HEXTORAW('{value.hex()}')"
        case Lob():
            return literal(value.content(), column, nls)
        case Moment(kind="DATE"):
            return f"TO_DATE({quote(convert.to_text(value, nls))}, {quote(nls.date_format)})"
        case Moment():
            function = "TO_TIMESTAMP" if value.kind == "TIMESTAMP" else "TO_TIMESTAMP_TZ"
            return f"{function}({quote(convert.to_text(value, nls))})"
        case YearMonth():
            return f"TO_YMINTERVAL('{masks.format_year_month(value)}')"
        case DaySecond():
            return f"TO_DSINTERVAL('{masks.format_day_second(value)}')"
    return f"'{convert.to_text(value, nls)}'"


class _Statement:
    def __init__(self, change: Change, shape: Shape, is_undo: bool, style: Style) -> None:
        self.change, self.is_undo, self.style = change, is_undo, style
        table = self.table = shape.table
        # The online catalog knows only the newest version of a table.
        self.is_known = not shape.is_dropped and table.version == shape.version
        self.owner = "UNKNOWN" if shape.is_dropped else table.owner
        self.name = f"OBJ# {shape.redo_object_id}" if shape.is_dropped else table.name
        self.label = f'"{self.owner}"."{self.name}"'

    def shown(self) -> Shown:
        change = self.change
        row = Shown(change.code, None, self.owner, self.name)
        if change.code == Code.INTERNAL:
            return row
        if change.code == Code.UNSUPPORTED or (self.is_known and self._has_long_name()):
            info = "Object or Data type Unsupported"
            return Shown(Code.UNSUPPORTED, "Unsupported", self.owner, self.name, 2, info)
        if change.lob:
            sql = self._lob(change.lob)
            if sql is None:
                return row
            return row._replace(sql=sql, status=2, info="LOB sql_redo not re-executable")
        sql = self._dml() + self.style.delimiter
        if not self.is_known:
            return row._replace(sql=sql, status=2, info="Dictionary Mismatch")
        on_long_table = change.code == Code.UPDATE and any(
            column.type.kind in LONG_KINDS for column in self.table.columns
        )
        return Shown(change.code, sql, self.owner, self.name, 2 if on_long_table else 0)

    def _has_long_name(self) -> bool:
        names = [self.name, *[column.name for column in self.table.columns]]
        return max(map(len, map(str.encode, names))) > NAME_BYTES_MAX

    def _column(self, column: LoggedColumn) -> str:
        return f'"{column.name}"' if self.is_known else f'"COL {column.segment_id}"'

    def _value(self, column: LoggedColumn, value: Value) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, Lob) and not value.pages:
            return "EMPTY_CLOB()" if value.is_text else "EMPTY_BLOB()"
        if self.is_known:
            return literal(value, column, self.style.nls)
        return f"HEXTORAW('{stored_bytes(value, column.type).hex()}')"

    def _where(self) -> str:
        change = self.change
        terms = [
            self._column(column) + (" IS NULL" if old is None else f" = {self._value(column, old)}")
            for column, old in change.old
        ]
        undoes_insert = self.is_undo and change.code == Code.DELETE
        if (self.style.with_rowid or undoes_insert) and change.rowid != DUMMY_ROWID:
            terms.append(f"ROWID = '{change.rowid}'")
        return " where " + " and ".join(terms) if terms else ""

    def _dml(self) -> str:
        names = [self._column(column) for column, _ in self.change.new]
        values = [self._value(column, value) for column, value in self.change.new]
        if self.change.code == Code.INSERT:
            return f"insert into {self.label}({','.join(names)}) values ({','.join(values)})"
        if self.change.code == Code.DELETE:
            return f"delete from {self.label}{self._where()}"
        pairs = ", ".join(f"{name} = {value}" for name, value in zip(names, values, strict=True))
        return f"update {self.label} set {pairs}{self._where()}"

    def _lob(self, piece: LobPiece) -> str | None:
        suffix = LOB_SUFFIX[piece.column.type.kind]
        locator, buffer = f"loc_{suffix}", f"buf_{suffix}"
        match self.change.code:
            case Code.LOB_WRITE:
                call = (
                    f"\n {buffer} := {literal(piece.data, piece.column, self.style.nls)}; \n"
                    f"  dbms_lob.write({locator}, {piece.amount}, {piece.offset}, {buffer});\n"
                )
            case Code.LOB_TRIM:
                call = f"\n  dbms_lob.trim({locator}, {piece.amount});\n"
            case Code.LOB_ERASE:
                call = (
                    f"\n  e_len :=  {piece.amount};\n"
                    f"  dbms_lob.erase({locator}, e_len, {piece.offset});\n"
                )
            case _:
                call = ""
        if call and not self.style.lob_blocks:
            return call
        select = (
            f"BEGIN\n select {self._column(piece.column)} into {locator}"
            f" from {self.label}{self._where()} for update;\n"
        )
        if not self.style.lob_blocks:
            return DECLARE + select
        return f"{DECLARE} e_len NUMBER; \n{select}{call}END;\n\n" if call else None
