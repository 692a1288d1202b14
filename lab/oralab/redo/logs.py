"""One redo thread: online groups that are reused, and the archives made from them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from oralab.data import calendar
from oralab.data.values import Moment
from oralab.redo.records import Record

GROUPS = 3
# Small, so that tests cross many switches and a poll rescans little.
LOG_BYTES = 1 << 20
BLOCK_BYTES = 512
FIRST_ADDRESS = 2 * BLOCK_BYTES + 16
# NEXT_CHANGE# of the current log, which does not fit a signed 64-bit integer.
OPEN_END = 2**64 - 1


@dataclass(eq=False)
class Log:
    sequence: int
    first_scn: int
    first_time: Moment = field(default_factory=calendar.now)
    next_scn: int = OPEN_END
    next_time: Moment | None = None
    records: list[Record] = field(default_factory=list)
    size_bytes: int = FIRST_ADDRESS
    archive_listed: bool = False
    archive_on_disk: bool = False
    # DEST_ID of the archive, which is 0 where it is not known.
    destination: int = 1

    @property
    def group(self) -> int:
        return (self.sequence - 1) % GROUPS + 1

    def rs_id(self, address: int) -> str:
        block, offset = divmod(address, BLOCK_BYTES)
        return f" 0x{self.sequence:06x}.{block:08x}.{offset:04x} "


class Logs:
    def __init__(
        self,
        database_name: str,
        first_scn: int,
        tick: Callable[[], int],
        open_strands: Callable[[], list[list[Record]]],
    ) -> None:
        self._folder = f"/opt/oracle/oradata/{database_name}"
        self._tick = tick
        self._open_strands = open_strands
        self.log_bytes = LOG_BYTES
        self.all = [Log(1, first_scn)]

    @property
    def current(self) -> Log:
        return self.all[-1]

    @property
    def online(self) -> list[Log]:
        return self.all[-GROUPS:]

    @property
    def archived(self) -> list[Log]:
        return self.all[:-1]

    def member_name(self, group: int) -> str:
        return f"{self._folder}/redo{group:02d}.log"

    def archive_name(self, log: Log) -> str:
        return f"{self._folder}/archive/1_{log.sequence}.arc"

    def land(self, strand: list[Record]) -> None:
        """Moves a strand into the log. Its records keep the SCNs that they were made with."""
        self._append(strand)
        if self.current.size_bytes >= self.log_bytes:
            self.switch()

    def _append(self, strand: list[Record]) -> None:
        log, address = self.current, 0
        for record in strand:
            if not (record.shares_address and address):
                address = log.size_bytes
            record.address = address
            log.size_bytes += record.change.size_bytes() // 4 * 4
        log.records += strand
        strand.clear()

    def switch(self) -> None:
        for strand in self._open_strands():
            self._append(strand)
        closed = self.current
        closed.next_scn, closed.next_time = self._tick(), calendar.now()
        closed.archive_listed = closed.archive_on_disk = True
        self.all.append(Log(closed.sequence + 1, closed.next_scn))
