"""DBMS_REDEFINITION: fills an interim table from the original, and swaps their names.

The rows that go into the interim table are in the redo, under its object id. The swap is not.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oralab.data.values import Value, Values
from oralab.engine.dml import Target
from oralab.engine.packages import _procedure
from oralab.engine.scope import Context
from oralab.engine.storage import Table
from oralab.errors import OraError
from oralab.sql.tree import Name

if TYPE_CHECKING:
    from oralab.engine.session import Session

USE_PRIMARY_KEY = 1


@dataclass
class Redefinition:
    original: Table
    interim: Table
    # A select list over the original, whose labels are the interim table's columns.
    mapping: str
    # For each row as it was last read, with its ROWID first, the ROWID of its copy.
    copies: dict[Values, str] = field(default_factory=dict)

    def synchronize(self, session: Session) -> None:
        session.commit()
        query = f"SELECT ROWID, {self.mapping} FROM {self.original.label}"
        fields, rows, _ = session.execute(query)
        columns = [self.interim.column(each.name) for each in fields[1:]]
        target, wanted = Target(self.interim, Context(session)), set(rows)
        stale = [self.interim.rows[copy] for row, copy in self.copies.items() if row not in wanted]
        fresh = [row for row in rows if row not in self.copies]

        def copy() -> list[Values]:
            target.delete(stale)
            return target.insert(columns, [row[1:] for row in fresh])

        made = session.atomically(copy)
        session.commit()
        self.copies = {row: copy for row, copy in self.copies.items() if row in wanted}
        self.copies.update({row: new[0] for row, new in zip(fresh, made, strict=True)})


def _name(owner: str, table: str) -> Name:
    parts = [each.strip('"') if each.startswith('"') else each.upper() for each in (owner, table)]
    return Name(parts[0], parts[1])


def _under_way(session: Session, uname: str, orig_table: str, int_table: str) -> Redefinition:
    original, interim = (session.table(_name(uname, name)) for name in (orig_table, int_table))
    found = session.database.redefinitions.get(original)
    if found is None or found.interim is not interim:
        raise OraError(42009, "error occurred while synchronizing the redefinition")
    return found


@_procedure("DBMS_REDEFINITION.CAN_REDEF_TABLE")
def _can(session: Session, uname: str, tname: str, options_flag: Value = USE_PRIMARY_KEY) -> None:
    table = session.table(_name(uname, tname))
    if options_flag == USE_PRIMARY_KEY and not table.primary_key:
        raise OraError(12089, f"cannot online redefine table {table.label} with no primary key")
    if table in session.database.redefinitions:
        raise OraError(23539, f"table {table.label} currently being redefined")


@_procedure("DBMS_REDEFINITION.START_REDEF_TABLE")
def _start(
    session: Session,
    uname: str,
    orig_table: str,
    int_table: str,
    col_mapping: str | None = None,
    options_flag: Value = USE_PRIMARY_KEY,
) -> None:
    _can(session, uname, orig_table, options_flag)
    original, interim = (session.table(_name(uname, name)) for name in (orig_table, int_table))
    names = [column.name for column in original.columns if not column.virtual]
    if not col_mapping and set(names) - {column.name for column in interim.columns}:
        raise OraError(42016, "shape of interim table does not match specified column mapping")
    mapping = col_mapping or ", ".join(f'"{name}"' for name in names)
    redefinition = Redefinition(original, interim, mapping)
    redefinition.synchronize(session)
    session.database.redefinitions[original] = redefinition


@_procedure("DBMS_REDEFINITION.SYNC_INTERIM_TABLE")
def _sync(session: Session, uname: str, orig_table: str, int_table: str) -> None:
    _under_way(session, uname, orig_table, int_table).synchronize(session)


@_procedure("DBMS_REDEFINITION.ABORT_REDEF_TABLE")
def _abort(session: Session, uname: str, orig_table: str, int_table: str) -> None:
    session.database.redefinitions.pop(session.table(_name(uname, orig_table)), None)


@_procedure("DBMS_REDEFINITION.FINISH_REDEF_TABLE")
def _finish(session: Session, uname: str, orig_table: str, int_table: str) -> None:
    """Unlike Oracle's, this also works without a start, and takes the interim table as it is."""
    database = session.database
    session.commit()
    original, interim = (
        session.exclusive(_name(uname, name), waits=True) for name in (orig_table, int_table)
    )
    if original in database.redefinitions:
        _sync(session, uname, orig_table, int_table)
        del database.redefinitions[original]
    original.name, interim.name = interim.name, original.name
    database.tables.update({(table.owner, table.name): table for table in (original, interim)})
    database.ddl_count += 1
    original.defined_scn = interim.defined_scn = database.tick()
