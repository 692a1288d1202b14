"""The last step of online redefinition. The caller fills the interim table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oralab.engine.packages import _procedure
from oralab.sql.tree import Name

if TYPE_CHECKING:
    from oralab.engine.session import Session


@_procedure("DBMS_REDEFINITION.FINISH_REDEF_TABLE")
def finish(session: Session, uname: str, orig_table: str, int_table: str) -> None:
    """The tables swap names, so the original's gets another object id. LogMiner shows no DDL."""
    database = session.database
    original, interim = (session.table(Name(uname, name)) for name in (orig_table, int_table))
    session.commit()
    original.name, interim.name = interim.name, original.name
    database.tables.update({(table.owner, table.name): table for table in (original, interim)})
    database.ddl_count += 1
    database.tick()
