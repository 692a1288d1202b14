"""The procedures in LAB that make the database more like one in production."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from oralab.data import calendar
from oralab.data.values import SECOND, Value
from oralab.engine.accounts import Account
from oralab.engine.packages import _procedure, _whole
from oralab.wire import tls

if TYPE_CHECKING:
    from oralab.engine.session import Session


@_procedure("LAB.BECOME_CDB")
def _become_cdb(session: Session) -> None:
    """The caller gets a common twin, C##name, with its password and privileges."""
    database, twin = session.database, f"C##{session.username}"
    database.is_cdb = True
    database.users.setdefault(twin, Account(database.users[session.username].password))
    database.administrators.add(twin)


@_procedure("LAB.SET_LOG_BYTES")
def _set_log_bytes(session: Session, size: Value) -> None:
    session.database.logs.log_bytes = _whole(session, size)


@_procedure("LAB.CHARGE_MINING")
def _charge_mining(session: Session, query_millis: Value, record_micros: Value) -> None:
    seconds = (_whole(session, query_millis) / 1e3, _whole(session, record_micros) / 1e6)
    session.database.mining_seconds = seconds


@_procedure("LAB.EXPIRE_PASSWORD_IN")
def _expire_password_in(session: Session, days: Value) -> None:
    now = calendar.now()
    expires = replace(now, nanos=now.nanos + _whole(session, days) * 86_400 * SECOND)
    session.database.users[session.username].expires = expires


@_procedure("LAB.LISTEN_TLS")
def _listen_tls(session: Session, port: Value, plain_port: Value, pem_file: str) -> None:
    tls.listen(_whole(session, port), _whole(session, plain_port), pem_file)
