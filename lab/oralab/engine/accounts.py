"""A user's password, and the lock that wrong passwords put on the account."""

from dataclasses import dataclass

from oralab.data.values import Moment

# FAILED_LOGIN_ATTEMPTS of Oracle's default profile.
FAILED_LOGINS_MAX = 10


@dataclass
class Account:
    password: str
    # Counts the failures since the last login or unlocking.
    failed_logins: int = 0
    # The dictionary's ACCOUNT_STATUS.
    status: str = "OPEN"
    expires: Moment | None = None

    def note_failure(self) -> None:
        self.failed_logins += 1
        if self.failed_logins >= FAILED_LOGINS_MAX:
            self.status = "LOCKED(TIMED)"

    def unlock(self) -> None:
        self.failed_logins, self.status = 0, "OPEN"
