"""Stands in for the Mirror's count of failed logins, so that SQL can read and reset it."""

from oralab.engine.accounts import Account
from oralab.engine.database import Database


def account_name(username: str) -> str:
    return username.strip('"') if username.startswith('"') else username.upper()


class Lockout:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _account(self, username: str) -> Account:
        """An unknown name gets an account that nothing keeps, so it is never locked."""
        return self._database.users.get(account_name(username)) or Account("")

    def is_locked(self, username: str) -> bool:
        with self._database.latch:
            return self._account(username).status != "OPEN"

    def failed(self, username: str) -> float:
        """Returns the seconds by which the Mirror delays its refusal."""
        with self._database.latch:
            self._account(username).note_failure()
        return 0

    def succeeded(self, username: str) -> None:
        with self._database.latch:
            self._account(username).failed_logins = 0
