"""Privileges. A database's first users have all, and later ones what they are granted."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from oralab.engine import containers
from oralab.errors import OraError
from oralab.sql import tree

if TYPE_CHECKING:
    from oralab.engine.session import Session
    from oralab.engine.storage import Table

ON_TABLES = ("SELECT", "INSERT", "UPDATE", "DELETE", "FLASHBACK", "ALTER", "DROP")
SYSTEM = (
    *("CREATE SESSION", "CREATE TABLE", "CREATE ANY TABLE", "CREATE ANY INDEX"),
    *("LOGMINING", "UNLIMITED TABLESPACE", "CREATE ANY TRIGGER", "SET CONTAINER"),
    *(f"{each} ANY TABLE" for each in ON_TABLES),
)
ROLES = ("SELECT_CATALOG_ROLE", "EXECUTE_CATALOG_ROLE")


def has(session: Session, privilege: str, on: object = None) -> bool:
    """`on` is a table's object id, the name of something of SYS, or a tablespace."""
    database, user = session.database, session.username
    return user in database.administrators or _is_granted(session, privilege, on)


def _is_granted(session: Session, privilege: str, on: object) -> bool:
    names = (session.username, containers.grantee(session, session.username))
    return any((name, privilege, on) in session.database.grants for name in names)


def demand(session: Session, privilege: str) -> None:
    if not has(session, privilege):
        raise OraError(1031, "insufficient privileges")


def _has_on(session: Session, privilege: str, table: Table) -> bool:
    return (
        table.owner == session.username
        or has(session, privilege, table.object_id)
        or has(session, f"{privilege} ANY TABLE")
    )


def sees(session: Session, table: Table) -> bool:
    is_in_root = containers.current(session) == containers.ROOT
    return not is_in_root and any(_has_on(session, each, table) for each in ON_TABLES)


def granted_on(session: Session, table: Table) -> list[str]:
    """The user's grants that name this table."""
    return [each for each in ON_TABLES if _is_granted(session, each, table.object_id)]


def sees_triggers(session: Session, table: Table) -> bool:
    """The ANY TABLE privileges do not count here."""
    is_owner = table.owner == session.username
    return is_owner or bool(granted_on(session, table)) or has(session, "CREATE ANY TRIGGER")


def demand_on(session: Session, privilege: str, table: Table) -> Table:
    if not _has_on(session, privilege, table):
        raise OraError(1031, "insufficient privileges")
    return table


def demand_view(session: Session, name: str) -> None:
    is_guarded = name.startswith(("V$", "GV$", "DBA_"))
    if is_guarded and not (has(session, "SELECT", name) or has(session, "SELECT_CATALOG_ROLE")):
        raise OraError(942, f"table or view does not exist: {name}")
    if name == "USER$" and not has(session, "SELECT", name):
        raise OraError(942, f"table or view does not exist: {name}")
    if name == "V$LOGMNR_CONTENTS":
        demand(session, "LOGMINING")


def changed_table(session: Session, statement: tree.Insert | tree.Update | tree.Delete) -> Table:
    name = statement.table if isinstance(statement, tree.Insert) else statement.target.origin
    if not isinstance(name, tree.Name):
        raise OraError(903, "invalid table name")
    table = demand_on(session, type(statement).__name__.upper(), session.table(name))
    table.refuse_if_external()
    return table


def compile_block(session: Session, statements: Iterable[tree.Statement]) -> None:
    """PL/SQL is refused whole, even for a statement that would never run."""
    for statement in statements:
        match statement:
            case tree.Block() | tree.Loop() | tree.CursorLoop():
                compile_block(session, statement.body)
            case tree.If():
                compile_block(session, [each for _, body in statement.branches for each in body])
            case tree.Call() if statement.name.startswith("DBMS_LOGMNR."):
                if not (has(session, "EXECUTE", "DBMS_LOGMNR") or has(session, ROLES[1])):
                    raise OraError(6550, "PLS-00201: identifier 'DBMS_LOGMNR' must be declared")
            case tree.Call() if statement.name.startswith("DBMS_REDEFINITION."):
                if not (has(session, "EXECUTE", "DBMS_REDEFINITION") or has(session, ROLES[1])):
                    raise OraError(6550, "PLS-00201: 'DBMS_REDEFINITION' must be declared")
            case tree.Insert() | tree.Update() | tree.Delete():
                try:
                    changed_table(session, statement)
                except OraError as error:
                    raise OraError(6550, f"PL/SQL: {error}") from error
