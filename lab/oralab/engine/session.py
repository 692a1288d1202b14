"""A client's session: runs each statement all or nothing, waiting for locks as Oracle does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from oralab.data.values import Nls, Value, Values
from oralab.engine import commands, integrity, plsql, privileges, query
from oralab.engine.catalog import Trigger
from oralab.engine.database import Database
from oralab.engine.dml import compile_dml
from oralab.engine.scope import Context, Field, Scope
from oralab.engine.storage import Table
from oralab.engine.transaction import Blocked, Transaction
from oralab.errors import OraError
from oralab.redo.logminer import LogMiner
from oralab.sql import tree
from oralab.sql.statements import parse

T = TypeVar("T")

PLSQL_BIND_BYTES_MAX = 32767


class Outcome(NamedTuple):
    fields: Sequence[Field] = ()
    rows: Sequence[Values] = ()
    row_count: int = 0


class Session:
    """Callers hold the database's latch."""

    def __init__(self, database: Database, username: str) -> None:
        self.database = database
        self.username = self.schema = username
        self.sid = database.new_id() % 60_000
        self.nls = Nls()
        self.ddl_wait_seconds = 0
        self.transaction = Transaction(database, username)
        self.miner = LogMiner(database)
        self.entered_container = 0
        self.in_plsql = False
        # Set while a DBA_ view is read.
        self.sees_all = False
        self.must_drop_connection = False
        self.next_dml_is_unsupported = False
        self._in_statement = False

    def table(self, name: tree.Name) -> Table:
        table = self.database.tables.get((name.owner or self.schema, name.name))
        if table and privileges.sees(self, table):
            return table
        raise OraError(942, f"table or view does not exist: {name.name}")

    def exclusive(self, name: tree.Name, *, waits: bool = False) -> Table:
        """The table, once no transaction has rows of it locked."""

        def acquire() -> Table:
            table = self.table(name)
            for other in self.database.open.values():
                if any(undo.table is table for undo in other.undo):
                    raise Blocked(other, None if waits else self.ddl_wait_seconds)
            return table

        return self.atomically(acquire)

    def plan(self, subquery: tree.Query, outer: Scope) -> query.Relation:
        return query.plan(subquery, outer)

    def execute(self, sql: str, bind_rows: Sequence[Sequence[Value]] = ((),)) -> Outcome:
        """Runs once for each row of binds. An error keeps the rows before it, and counts them."""
        if not privileges.has(self, "CREATE SESSION"):
            raise OraError(1045, f"user {self.username} lacks CREATE SESSION privilege")
        statement, names = parse(sql)
        context, outcome, count = Context(self), Outcome(), 0
        compiled: dict[int, Callable[[], int]] = {}

        def run_dml(dml: tree.Insert | tree.Update | tree.Delete) -> int:
            # DDL can come between two rows, while one waits for a lock.
            if self.database.ddl_count not in compiled:
                compiled[self.database.ddl_count] = compile_dml(dml, context)
            return compiled[self.database.ddl_count]()

        try:
            for binds in bind_rows:
                context.binds = _by_placeholder(names, binds)
                if isinstance(statement, tree.Insert | tree.Update | tree.Delete):
                    count += self.atomically(lambda: run_dml(statement))
                else:
                    outcome = self.run(statement, context)
                    count += outcome.row_count
        except OraError as error:
            error.rows_done = count
            raise
        return outcome._replace(row_count=count)

    def run(self, statement: tree.Statement, context: Context) -> Outcome:
        match statement:
            case tree.Query():
                return self.atomically(lambda: self._fetch(statement, context))
            case tree.Insert() | tree.Update() | tree.Delete():
                return Outcome(row_count=self.atomically(lambda: compile_dml(statement, context)()))
            case tree.Block():
                self._run_block(statement, context)
                return Outcome(row_count=1)
        assert isinstance(statement, tree.Command)
        commands.run(statement.sql, context)
        return Outcome()

    def _fetch(self, statement: tree.Query, context: Context) -> Outcome:
        relation = query.plan(statement, Scope(context))
        return Outcome(relation.fields, list(relation.rows()))

    def _run_block(self, block: tree.Block, context: Context) -> None:
        if self.username not in self.database.administrators:
            privileges.compile_block(self, block.body)
        for bind in context.binds:
            data = bind.encode() if isinstance(bind, str) else bind
            if isinstance(data, bytes) and len(data) > PLSQL_BIND_BYTES_MAX:
                raise OraError(1460, "unimplemented or unreasonable conversion requested")
        transaction, mark = self.transaction, len(self.transaction.undo)
        was_in_plsql, self.in_plsql = self.in_plsql, True
        try:
            plsql.run_block(block, context)
        except Exception:
            self.transaction.undo_to(mark if self.transaction is transaction else 0)
            raise
        finally:
            self.in_plsql = was_in_plsql

    def run_trigger(self, trigger: Trigger, context: Context) -> None:
        if trigger.when is None or plsql.evaluate(trigger.when, context):
            plsql.run_block(trigger.body, context)

    def atomically(self, action: Callable[[], T]) -> T:
        """Only the outermost statement waits, and it then starts again from nothing."""
        is_nested = self._in_statement
        while True:
            transaction, mark = self.transaction, len(self.transaction.undo)
            self._in_statement = True
            try:
                # A transaction's first few changes share an SCN with whatever came before.
                if mark % 4 == 3:
                    self.database.tick()
                return action()
            except Blocked as blocked:
                transaction.undo_to(mark)
                if is_nested:
                    raise
                self.database.wait(transaction, blocked)
            except Exception:
                transaction.undo_to(mark)
                raise
            finally:
                self._in_statement = is_nested

    def check_deferred(self) -> None:
        def check() -> None:
            for table, constraint, key in self.transaction.deferred:
                integrity.verify(Context(self), table, constraint, key)

        self.atomically(check)
        self.transaction.deferred.clear()

    def commit(self) -> None:
        try:
            self.check_deferred()
        except OraError as error:
            self.rollback()
            raise OraError(2091, f"transaction rolled back\n{error}") from error
        if self.database.commits_until_drop and self.transaction.has_changes():
            self.database.commits_until_drop -= 1
            self.must_drop_connection = not self.database.commits_until_drop
        self.transaction.commit()
        self.transaction = Transaction(self.database, self.username)

    def rollback(self) -> None:
        self.transaction.rollback()
        self.transaction = Transaction(self.database, self.username)


def _by_placeholder(names: list[str], binds: Sequence[Value]) -> list[Value]:
    """SQL takes a value for each placeholder, and PL/SQL one for each distinct name."""
    if len(binds) == len(names):
        return list(binds)
    distinct = list(dict.fromkeys(names))
    if len(binds) != len(distinct):
        raise OraError(1008, "not all variables bound")
    return [binds[distinct.index(name)] for name in names]
