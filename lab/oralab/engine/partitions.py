"""A table's partitions, and the one in which a row belongs."""

import zlib
from dataclasses import dataclass, field

from oralab.data import convert
from oralab.data.stored import stored_bytes
from oralab.data.values import Value, Values
from oralab.engine.catalog import Column

# MAXVALUE of a range, and DEFAULT of a list.
OPEN_END = (2,)


def rank(value: Value) -> Values:
    """The form in which bounds are compared. NULL is above every value, and below MAXVALUE."""
    return (1,) if value is None else (0, convert.sort_key(value))


@dataclass(eq=False)
class Partition:
    name: str
    object_id: int
    data_object_id: int
    # The ranks of a range's upper bound, or of a list's members.
    bound: Values = ()
    bound_text: str | None = None
    dropped: bool = False


@dataclass(eq=False)
class Partitioning:
    # RANGE, LIST or HASH.
    method: str
    columns: list[Column]
    partitions: list[Partition] = field(default_factory=list)

    def home_of(self, values: Values) -> Partition | None:
        if self.method == "HASH":
            return self._hashed(values)
        key = tuple([rank(values[column.slot]) for column in self.columns])
        for each in self.partitions:
            if self.method == "RANGE":
                if key < each.bound:
                    return each
            elif key[0] in each.bound or OPEN_END in each.bound:
                return each
        return None

    def _hashed(self, values: Values) -> Partition:
        """Hashes linearly, so that a new partition takes rows from only one other."""
        digest, count = 0, len(self.partitions)
        for column in self.columns:
            if (value := values[column.slot]) is not None:
                digest = zlib.crc32(stored_bytes(value, column.type), digest)
        buckets = 1 << (count - 1).bit_length()
        place = digest % buckets
        return self.partitions[place if place < count else place - buckets // 2]
