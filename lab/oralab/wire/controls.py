"""How this process's database behaves on the wire. The procedures in LAB change it."""

import os
from dataclasses import dataclass, field
from typing import NamedTuple

from seerdb.common import tns_consts as tns


class Protocol(NamedTuple):
    tns_version: int
    field_version: int


# By release. Only from 23 on is the last packet of a reply marked.
PROTOCOLS = {
    "19": Protocol(317, tns.FIELD_VERSION_19_1_EXT_1),
    "23": Protocol(tns.TNS_VERSION_23_1, tns.FIELD_VERSION_23_4),
}


class Failure(NamedTuple):
    """The next reply that holds `content` ends in this error, after its last full packet."""

    code: int
    content: bytes


@dataclass
class Controls:
    release: str = os.environ.get("REDOFERRY_LAB_PROTOCOL") or "19"
    national_character_set: str = "AL16UTF16"
    failure: Failure | None = None
    # The size of the packets of replies, by SID.
    packet_bytes: dict[int, int] = field(default_factory=dict)


CONTROLS = Controls()
