"""A root with pluggable databases. The tables are in the first; the second only writes redo."""

from __future__ import annotations

from typing import TYPE_CHECKING

from oralab.errors import OraError

if TYPE_CHECKING:
    from oralab.engine.session import Session

ROOT, PDB, OTHER_PDB = 1, 3, 4
IDS = {"CDB$ROOT": ROOT, "PDB1": PDB}


def is_common(user: str) -> bool:
    return user.startswith("C##")


def current(session: Session) -> int:
    """Common users log in to the root, and the others to the pluggable database."""
    if not session.database.is_cdb:
        return 0
    return session.entered_container or (ROOT if is_common(session.username) else PDB)


def grantee(session: Session, user: str) -> str:
    """The name under which a grant is kept that holds only in this container."""
    return f"{user}@{current(session)}" if is_common(user) else user


def shows_pdb_rows(session: Session) -> bool:
    """Whether the V$ views show the pluggable database's rows."""
    database, user = session.database, session.username
    return current(session) != ROOT or user in database.administrators | database.container_data


def refuse_in_pdb(session: Session) -> None:
    if current(session) == PDB:
        raise OraError(65040, "operation not allowed from within a pluggable database")
