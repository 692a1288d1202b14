"""DDL statements. Each commits what came before, and is logged in a transaction of its own."""

from collections.abc import Callable

from oralab.data import calendar, types
from oralab.engine import privileges
from oralab.engine.catalog import Index, Trigger
from oralab.engine.dml import Target
from oralab.engine.scope import Context, Scope
from oralab.engine.storage import Table
from oralab.engine.structure import Structure
from oralab.engine.transaction import Blocked
from oralab.errors import OraError, unmodelled
from oralab.redo.records import Change, Code
from oralab.redo.writer import shape_of
from oralab.sql.definitions import ColumnDefinition, ConstraintDefinition, DefinitionParser
from oralab.sql.tree import Name


def run(sql: str, context: Context) -> None:
    session = context.session
    statement = _Ddl(sql, context)
    actions: dict[str, Callable[[], Table | None]] = {
        "CREATE TABLE": statement.create_table,
        "ALTER TABLE": statement.alter_table,
        "DROP TABLE": statement.drop_table,
        "TRUNCATE TABLE": statement.truncate_table,
        "RENAME": statement.rename,
        "CREATE INDEX": statement.create_index,
        "CREATE UNIQUE INDEX": lambda: statement.create_index(unique=True),
        "DROP INDEX": statement.drop_index,
        "CREATE TRIGGER": statement.create_trigger,
        "CREATE OR REPLACE TRIGGER": lambda: statement.create_trigger(replace=True),
        "ALTER TRIGGER": statement.alter_trigger,
        "DROP TRIGGER": statement.drop_trigger,
        "CREATE USER": statement.create_user,
        "DROP USER": statement.drop_user,
        "GRANT": statement.grant,
        "REVOKE": lambda: statement.grant(revokes=True),
        "ALTER USER": statement.alter_user,
    }
    action = actions[statement.expect(*actions)]
    session.commit()
    table = action()
    statement.expect_end()
    database, transaction = session.database, session.transaction
    database.ddl_count += 1
    database.tick()
    if table:
        table.last_ddl_time = calendar.now()
    # The dictionary's own changes surround the statement.
    transaction.log(Change(Code.INTERNAL))
    transaction.log(Change(Code.DDL, shape_of(table) if table else None, ddl=sql))
    transaction.log(Change(Code.INTERNAL))
    if table and statement.initial_rows:
        Target(table, context).insert(table.columns, statement.initial_rows)
    session.commit()


class _Ddl(DefinitionParser):
    """Each action returns the table that it was about."""

    def __init__(self, sql: str, context: Context) -> None:
        super().__init__(sql)
        self.context, self.session = context, context.session
        self.database = context.session.database
        self.initial_rows: list[tuple[object, ...]] = []

    def skip_rest(self) -> Table | None:
        while self.peek().kind != "end":
            self.next()
        return None

    def _exclusive(self, name: Name, *, waits: bool = False) -> Table:
        """The table, once no transaction has rows of it locked."""
        session = self.session

        def acquire() -> Table:
            table = session.table(name)
            for other in self.database.open.values():
                if any(undo.table is table for undo in other.undo):
                    raise Blocked(other, None if waits else session.ddl_wait_seconds)
            return table

        return session.atomically(acquire)

    def _unused(self, name: Name) -> tuple[str, str]:
        key = (name.owner or self.session.schema, name.name)
        if key[0] not in self.database.users:
            raise OraError(1918, f"user '{key[0]}' does not exist")
        if key in self.database.tables:
            raise OraError(955, "name is already used by an existing object")
        return key

    def create_table(self) -> Table:
        key = self._unused(self.qualified_name())
        if key[0] != self.session.username or not privileges.has(self.session, "CREATE TABLE"):
            privileges.demand(self.session, "CREATE ANY TABLE")
        object_id = self.database.new_id()
        table = Table(*key, object_id, object_id)
        elements = self.elements() if self.sees("(") else []
        table.top_index_id = self.database.new_id() if self.skip_storage() else None
        if self.take("AS"):
            if elements:
                raise unmodelled("CREATE TABLE AS SELECT with a column list")
            fields, rows = self.session.plan(self.query(), Scope(self.context))
            self.initial_rows = list(rows())
            for field in fields:
                is_literal = field.type == types.DataType("CHAR", 2000)
                elements.append(
                    ColumnDefinition(field.name, types.TEXT if is_literal else field.type)
                )
        try:
            Structure(table, self.context).add(elements)
            if table.index_organized and not table.primary_key:
                raise OraError(25175, "no PRIMARY KEY constraint found")
        except OraError:
            self._unlink(table)
            raise
        table.version = 1
        self.database.tables[key] = table
        return table

    def _unlink(self, table: Table) -> None:
        for constraint in list(table.constraints):
            if constraint.parent:
                Structure(table, self.context).drop_constraint(constraint)

    def _drop(self, table: Table) -> None:
        for child, link in list(table.children):
            Structure(child, self.context).drop_constraint(link)
        self._unlink(table)
        del self.database.tables[table.owner, table.name]
        table.dropped = True
        table.rows.clear()
        table.rebuild([], self.database.scn)

    def drop_table(self) -> Table:
        table = self._exclusive(self.qualified_name())
        cascades = self.take("CASCADE CONSTRAINTS")
        self.take("PURGE")
        self.expect_end()
        if not cascades and any(child is not table for child, _ in table.children):
            raise OraError(2449, "unique/primary keys in table referenced by foreign keys")
        self._drop(table)
        return table

    def truncate_table(self) -> Table:
        table = self._exclusive(self.qualified_name())
        self.take("DROP STORAGE", "REUSE STORAGE")
        # Accepted only where it has nothing to empty: a child with rows is refused below.
        self.take("CASCADE")
        self.expect_end()
        if any(
            child is not table and link.enabled and child.current()
            for child, link in table.children
        ):
            raise OraError(2266, "unique/primary keys in table referenced by enabled foreign keys")
        table.data_object_id = self.database.new_id()
        table.rows.clear()
        table.rebuild([], self.database.tick())
        return table

    def rename(self) -> Table:
        table = self._exclusive(Name(None, self.name()))
        self.expect("TO")
        self._rename(table)
        return table

    def _rename(self, table: Table) -> None:
        key = self._unused(Name(table.owner, self.name()))
        self.database.tables[key] = self.database.tables.pop((table.owner, table.name))
        table.name = key[1]
        Structure(table, self.context).new_version()

    def alter_table(self) -> Table:
        name = self.qualified_name()
        if "PARTITION" in (self.peek(1).text, self.peek(1).text.removeprefix("SUB")):
            raise unmodelled("partition maintenance")
        table = self._exclusive(name, waits=self.sees("ADD"))
        structure = Structure(table, self.context)
        if self.take("ADD"):
            structure.add(self.elements())
            if self.sees("LOB ("):
                self.skip_rest()
        elif self.take("MODIFY"):
            for column in self.bracketed(self.column) if self.sees("(") else [self.column()]:
                structure.modify(column)
        elif self.take("DROP"):
            self._alter_drop(structure)
        elif self.take("RENAME TO"):
            self._rename(table)
        elif self.take("RENAME COLUMN"):
            old = self.name()
            self.expect("TO")
            structure.rename_column(old, self.name())
        elif state := self.take("ENABLE ALL TRIGGERS", "DISABLE ALL TRIGGERS"):
            for trigger in table.triggers:
                trigger.enabled = state.startswith("ENABLE")
        elif not self.take("ENABLE ROW MOVEMENT", "LOGGING", "NOLOGGING"):
            enabled = self.expect("ENABLE", "DISABLE") == "ENABLE"
            validated = self.take("VALIDATE", "NOVALIDATE") != "NOVALIDATE" and enabled
            self.expect("CONSTRAINT")
            structure.enforce(
                structure.constraint(self.name()), enabled=enabled, validated=validated
            )
        return table

    def _alter_drop(self, structure: Structure) -> None:
        if self.take("SUPPLEMENTAL LOG DATA"):
            for level in self.log_levels():
                structure.drop_log_group(level)
        elif self.take("SUPPLEMENTAL LOG GROUP"):
            structure.drop_log_group(self.name())
        elif self.take("CONSTRAINT"):
            structure.drop_constraint(structure.constraint(self.name()))
        elif self.take("PRIMARY KEY"):
            key = structure.table.primary_key
            structure.drop_constraint(structure.constraint(key.name if key else ""))
        else:
            for name in [self.name()] if self.take("COLUMN") else self.bracketed(self.name):
                structure.drop_column(name)

    def _neighbours(self, name: Name) -> list[Table]:
        owner = name.owner or self.session.schema
        return [table for table in self.database.tables.values() if table.owner == owner]

    def create_index(self, *, unique: bool = False) -> Table:
        name = self.qualified_name()
        self.expect("ON")
        table = self._exclusive(self.qualified_name())
        columns = self.bracketed(self.name)
        self.skip_rest()
        if any(
            each.name == name.name for other in self._neighbours(name) for each in other.indexes
        ):
            raise OraError(955, "name is already used by an existing object")
        if unique:
            definition = ConstraintDefinition(name.name, "U", columns)
            Structure(table, self.context).add_constraint(definition, index_only=True)
        else:
            table.indexes.append(Index(name.name, [table.column(each) for each in columns], False))
        return table

    def drop_index(self) -> Table:
        name = self.qualified_name()
        for table in self._neighbours(name):
            for index in table.indexes:
                if index.name == name.name:
                    keys = [key for key in table.constraints if key.name == index.name]
                    if keys and not keys[0].index_only:
                        raise OraError(2429, "cannot drop index used for enforcement of a key")
                    table.indexes.remove(index)
                    table.constraints = [key for key in table.constraints if key not in keys]
                    return table
        raise OraError(1418, "specified index does not exist")

    def create_trigger(self, *, replace: bool = False) -> None:
        name, timing = self.qualified_name().name, self.expect("BEFORE", "AFTER")
        events = [self.expect("INSERT", "UPDATE", "DELETE")]
        while self.take("OR"):
            events.append(self.expect("INSERT", "UPDATE", "DELETE"))
        self.expect("ON")
        table = self.session.table(self.qualified_name())
        if not self.take("FOR EACH ROW"):
            raise unmodelled("statement triggers")
        trigger = Trigger(name, timing, events, self.clause("WHEN"), self.block())
        self.expect(";")
        others = [each for each in table.triggers if each.name != name]
        if len(others) < len(table.triggers) and not replace:
            raise OraError(4081, f"trigger '{name}' already exists")
        table.triggers = [*others, trigger]

    def _trigger(self) -> tuple[Table, Trigger]:
        name = self.qualified_name()
        for table in self._neighbours(name):
            for trigger in table.triggers:
                if trigger.name == name.name:
                    return table, trigger
        raise OraError(4080, f"trigger '{name.name}' does not exist")

    def alter_trigger(self) -> None:
        _, trigger = self._trigger()
        trigger.enabled = self.expect("ENABLE", "DISABLE") == "ENABLE"

    def drop_trigger(self) -> None:
        table, trigger = self._trigger()
        table.triggers.remove(trigger)

    def create_user(self) -> None:
        name = self.name()
        self.expect("IDENTIFIED BY")
        if name in self.database.users:
            raise OraError(1920, f"user name '{name}' conflicts with another user or role name")
        start = self.next().start
        self.database.users[name] = self.text_since(start).strip('"')
        self.skip_rest()

    def _grantee(self) -> str:
        privileges.demand(self.session, "GRANT ANY PRIVILEGE")
        if (name := self.name()) not in self.database.users:
            raise OraError(1917, f"user or role '{name}' does not exist")
        return name

    def grant(self, *, revokes: bool = False) -> None:
        known = (*privileges.SYSTEM, *privileges.ROLES, *privileges.ON_TABLES, "EXECUTE")
        granted = self.commas(lambda: self.expect(*known))
        on: object = None
        if self.take("ON"):
            name = self.qualified_name()
            is_of_sys = name.owner == "SYS"
            on = name.name.replace("V_$", "V$") if is_of_sys else self.session.table(name).object_id
        self.expect("FROM" if revokes else "TO")
        user = self._grantee()
        named = {(user, privilege, on) for privilege in granted}
        grants = self.database.grants
        self.database.grants = grants - named if revokes else grants | named

    def alter_user(self) -> None:
        user = self._grantee()
        if self.take("QUOTA UNLIMITED ON"):
            self.database.grants.add((user, "QUOTA", self.name()))
        self.skip_rest()

    def drop_user(self) -> None:
        name = self.name()
        tables = self._neighbours(Name(name, ""))
        if name not in self.database.users:
            raise OraError(1918, f"user '{name}' does not exist")
        if not self.take("CASCADE") and tables:
            raise OraError(1922, f"CASCADE must be specified to drop '{name}'")
        for table in tables:
            self._drop(self._exclusive(Name(name, table.name)))
        del self.database.users[name]
        self.database.grants = {each for each in self.database.grants if each[0] != name}
