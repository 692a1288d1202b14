"""The grammar of what follows a table's columns: its organization and its partitions."""

from dataclasses import dataclass, field

from oralab.errors import unmodelled
from oralab.sql.definitions import DefinitionParser
from oralab.sql.tree import Expr


@dataclass
class PartitionDefinition:
    name: str | None = None
    # The method that the VALUES clause is for. A hash partition has no such clause.
    method: str = "HASH"
    # None stands for MAXVALUE or DEFAULT.
    values: list[Expr | None] = field(default_factory=list)
    values_text: str | None = None


@dataclass
class PartitioningDefinition:
    method: str
    columns: list[str]
    partitions: list[PartitionDefinition]


@dataclass
class Storage:
    organization: str = "HEAP"
    partitioning: PartitioningDefinition | None = None
    row_movement: bool = False


class StorageParser(DefinitionParser):
    def storage(self) -> Storage:
        """Passes over the physical clauses that change nothing in the lab."""
        storage = Storage()
        while self.peek().kind != "end" and not self.sees("AS SELECT", "AS WITH"):
            if self.sees("ON COMMIT"):
                raise unmodelled("temporary tables")
            if self.take("ORGANIZATION"):
                storage.organization = self.expect("HEAP", "INDEX", "EXTERNAL")
            elif self.take("PARTITION BY"):
                storage.partitioning = self._partitioning()
            elif self.take("ENABLE ROW MOVEMENT"):
                storage.row_movement = True
            else:
                self._skip()
        return storage

    def _skip(self) -> None:
        """Passes over one token, or over brackets and all that they hold."""
        if self.next().text == "(":
            while not self.take(")"):
                self._skip()

    def _partitioning(self) -> PartitioningDefinition:
        if not (method := self.take("RANGE", "LIST", "HASH")):
            raise unmodelled(f"partitioning by {self.peek().text}")
        columns = self.bracketed(self.name)
        if self.sees("INTERVAL", "AUTOMATIC", "SUBPARTITION"):
            raise unmodelled(f"{self.peek().text} in PARTITION BY")
        if method == "LIST" and len(columns) > 1:
            raise unmodelled("list partitions on several columns")
        if method == "HASH" and not self.sees("("):
            count = self.integer() if self.take("PARTITIONS") else 1
            partitions = [PartitionDefinition() for _ in range(count)]
        else:
            partitions = self.bracketed(self.partition)
        return PartitioningDefinition(method, columns, partitions)

    def partition(self) -> PartitionDefinition:
        self.expect("PARTITION")
        partition = PartitionDefinition()
        if self.sees_name() and not self.sees("TABLESPACE"):
            partition.name = self.name()
        if clause := self.take("VALUES LESS THAN", "VALUES"):
            partition.method = "LIST" if clause == "VALUES" else "RANGE"
            open_end = "DEFAULT" if clause == "VALUES" else "MAXVALUE"
            start = self.peek().start
            partition.values = self.bracketed(
                lambda: None if self.take(open_end) else self.operand()
            )
            partition.values_text = self.text_since(start)[1:-1].strip()
        while self.peek().text not in (",", ")", "UPDATE", ""):
            self._skip()
        return partition
