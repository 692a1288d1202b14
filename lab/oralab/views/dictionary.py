"""The ALL_ views. Each has the owner first, which is what its USER_ form leaves out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING

from oralab.data.types import TEXT_KINDS
from oralab.engine import containers, privileges
from oralab.engine.catalog import Column, Constraint
from oralab.engine.storage import Table
from oralab.views.view import Rows, view, yes_no

if TYPE_CHECKING:
    from oralab.engine.session import Session

COLUMN_FACTS = """OWNER TABLE_NAME COLUMN_NAME DATA_TYPE DATA_TYPE_OWNER DATA_LENGTH:n
    DATA_PRECISION:n DATA_SCALE:n CHAR_LENGTH:n CHAR_USED NULLABLE DATA_DEFAULT DEFAULT_ON_NULL
    IDENTITY_COLUMN COLUMN_ID:n"""
CONSTRAINT_FACTS = """OWNER CONSTRAINT_NAME CONSTRAINT_TYPE TABLE_NAME SEARCH_CONDITION_VC R_OWNER
    R_CONSTRAINT_NAME DELETE_RULE STATUS DEFERRABLE DEFERRED VALIDATED INDEX_OWNER INDEX_NAME"""
TRIGGER_FACTS = "OWNER TRIGGER_NAME TRIGGER_TYPE TRIGGERING_EVENT TABLE_OWNER TABLE_NAME STATUS"
LOG_GROUP_TYPES = {
    "ALL": "ALL COLUMN LOGGING",
    "PRIMARY KEY": "PRIMARY KEY LOGGING",
    "UNIQUE": "UNIQUE KEY LOGGING",
    "FOREIGN KEY": "FOREIGN KEY LOGGING",
    "USER": "USER LOG GROUP",
}


def _tables(session: Session) -> list[Table]:
    if containers.current(session) == containers.ROOT:
        return []
    tables = session.database.tables.values()
    return [table for table in tables if session.sees_all or privileges.sees(session, table)]


def _enabled(truth: bool) -> str:
    return "ENABLED" if truth else "DISABLED"


@view("ALL_USERS", "USERNAME ORACLE_MAINTAINED")
def _users(session: Session) -> Rows:
    return [(name, "N") for name in session.database.users]


@view("DBA_USERS", "USERNAME DEFAULT_TABLESPACE ACCOUNT_STATUS")
def _accounts(session: Session) -> Rows:
    return [(name, "USERS", account.status) for name, account in session.database.users.items()]


@view("USER_USERS", "USERNAME EXPIRY_DATE:d")
def _own_account(session: Session) -> Rows:
    return [(session.username, session.database.users[session.username].expires)]


@view("DBA_SUPPLEMENTAL_LOGGING", "MINIMAL PRIMARY_KEY ALL_COLUMN")
def _logging_of_container(_: Session) -> Rows:
    """The lab has supplemental logging only for the whole database."""
    return [("NO", "NO", "NO")]


@view("USER$", "NAME LCOUNT:n")
def _failed_logins(session: Session) -> Rows:
    return [(name, account.failed_logins) for name, account in session.database.users.items()]


@view("SESSION_PRIVS", "PRIVILEGE")
def _session_privileges(session: Session) -> Rows:
    return [(each,) for each in privileges.SYSTEM if privileges.has(session, each)]


@view("USER_TS_QUOTAS", "TABLESPACE_NAME MAX_BYTES:n")
def _quotas(session: Session) -> Rows:
    return [("USERS", -1)] if privileges.has(session, "QUOTA", "USERS") else []


@view(
    "ALL_TABLES",
    """OWNER TABLE_NAME IOT_TYPE IOT_NAME TEMPORARY NESTED SECONDARY DROPPED PARTITIONED STATUS
    NUM_ROWS:n ROW_MOVEMENT EXTERNAL""",
)
def _all_tables(session: Session) -> Rows:
    for table in _tables(session):
        kind = "IOT" if table.index_organized else None
        yield (
            *(table.owner, table.name, kind, None, "N", "NO", "N", "NO"),
            # No statistics are ever gathered.
            *(yes_no(table.partitioning), "VALID", None),
            *(_enabled(table.row_movement), yes_no(table.external)),
        )


@view("ALL_EXTERNAL_TABLES", "OWNER TABLE_NAME")
def _external_tables(session: Session) -> Rows:
    return [(table.owner, table.name) for table in _tables(session) if table.external]


@view("ALL_PART_TABLES", "OWNER TABLE_NAME PARTITIONING_TYPE PARTITION_COUNT:n")
def _partitioned_tables(session: Session) -> Rows:
    for table in _tables(session):
        if scheme := table.partitioning:
            yield (table.owner, table.name, scheme.method, len(scheme.partitions))


@view("ALL_TAB_PARTITIONS", "TABLE_OWNER TABLE_NAME PARTITION_NAME HIGH_VALUE PARTITION_POSITION:n")
def _partitions(session: Session) -> Rows:
    for table in _tables(session):
        for place, each in enumerate(table.partitioning.partitions if table.partitioning else []):
            yield (table.owner, table.name, each.name, each.bound_text, place + 1)


@view(
    "ALL_OBJECTS",
    """OWNER OBJECT_NAME SUBOBJECT_NAME OBJECT_ID:n DATA_OBJECT_ID:n OBJECT_TYPE LAST_DDL_TIME:d
    STATUS TEMPORARY""",
)
def _objects(session: Session) -> Rows:
    for table in _tables(session):
        has_segment = not (table.partitioning or table.external)
        ids = (table.object_id, table.data_object_id if has_segment else None)
        state = (table.last_ddl_time, "VALID", "N")
        yield (table.owner, table.name, None, *ids, "TABLE", *state)
        for each in table.partitioning.partitions if table.partitioning else []:
            ids = (each.object_id, each.data_object_id)
            yield (table.owner, table.name, each.name, *ids, "TABLE PARTITION", *state)
        # As on 11.2, ALL_OBJECTS shows an index to its owner alone.
        sees_index = session.sees_all or table.owner == session.username
        if table.top_index_id and sees_index and (key := table.primary_key):
            yield (table.owner, key.name, None, *[table.top_index_id] * 2, "INDEX", *state)


@view(
    "ALL_TAB_COLS",
    f"""{COLUMN_FACTS} SEGMENT_COLUMN_ID:n INTERNAL_COLUMN_ID:n HIDDEN_COLUMN VIRTUAL_COLUMN
    USER_GENERATED DEFAULT_LENGTH:n COLLATION""",
)
def _tab_cols(session: Session) -> Rows:
    for table in _tables(session):
        visible, stored = count(1), count(1)
        for column in table.columns:
            of = column.type
            is_text = of.kind in TEXT_KINDS
            yield (
                *(table.owner, table.name, column.name, of.name, None, of.size_bytes),
                *(of.precision, of.scale, of.length if is_text else 0),
                ("C" if of.in_characters else "B") if is_text else None,
                "Y" if table.is_nullable(column) else "N",
                *(column.default_text, yes_no(column.default_on_null), yes_no(column.identity)),
                None if column.invisible else next(visible),
                None if column.virtual else next(stored),
                *(column.slot, yes_no(column.invisible), yes_no(column.virtual), "YES"),
                len(column.default_text) if column.default_text else None,
                (of.collation or "USING_NLS_COMP") if is_text else None,
            )


@view("ALL_TAB_COLUMNS", COLUMN_FACTS)
def _tab_columns(session: Session) -> Rows:
    return [row[: len(COLUMN_FACTS.split())] for row in _tab_cols(session)]


@view("ALL_TAB_IDENTITY_COLS", "OWNER TABLE_NAME COLUMN_NAME GENERATION_TYPE")
def _identity_columns(session: Session) -> Rows:
    for table in _tables(session):
        yield from (
            (table.owner, table.name, c.name, c.identity) for c in table.columns if c.identity
        )


def _listed_constraints(table: Table) -> Iterator[Constraint]:
    yield from (each for each in table.constraints if not each.index_only)
    for column in table.columns:
        if name := table.not_null_name(column):
            text, holds = f'"{column.name}" IS NOT NULL', not column.nullable
            yield Constraint(
                name, "C", [column], condition_text=text, enabled=holds, validated=holds
            )


@view("ALL_CONSTRAINTS", CONSTRAINT_FACTS)
def _constraints(session: Session) -> Rows:
    for table in _tables(session):
        for each in _listed_constraints(table):
            yield (
                *(table.owner, each.name, each.kind, table.name, each.condition_text),
                *(each.parent and each.parent.owner, each.parent_key and each.parent_key.name),
                *(each.delete_rule, _enabled(each.enabled)),
                "DEFERRABLE" if each.deferrable else "NOT DEFERRABLE",
                "DEFERRED" if each.initially_deferred else "IMMEDIATE",
                "VALIDATED" if each.validated else "NOT VALIDATED",
                *((table.owner, each.name) if each.kind in "PU" and each.enabled else (None, None)),
            )


def _members(table: Table, name: str, columns: list[Column]) -> Rows:
    return [(table.owner, name, table.name, c.name, place) for place, c in enumerate(columns, 1)]


@view("ALL_CONS_COLUMNS", "OWNER CONSTRAINT_NAME TABLE_NAME COLUMN_NAME POSITION:n")
def _constraint_columns(session: Session) -> Rows:
    for table in _tables(session):
        for each in _listed_constraints(table):
            for row in _members(table, each.name, each.columns):
                yield (*row[:-1], None) if each.kind == "C" else row


@view("ALL_INDEXES", "OWNER INDEX_NAME INDEX_TYPE TABLE_OWNER TABLE_NAME UNIQUENESS STATUS")
def _indexes(session: Session) -> Rows:
    for table in _tables(session):
        key = table.primary_key
        for index in table.indexes:
            uniqueness = "UNIQUE" if index.unique else "NONUNIQUE"
            is_top = table.index_organized and key and key.name == index.name
            kind = "IOT - TOP" if is_top else "NORMAL"
            status = "N/A" if index.local else "VALID" if index.usable else "UNUSABLE"
            yield (table.owner, index.name, kind, table.owner, table.name, uniqueness, status)


@view(
    "ALL_IND_COLUMNS",
    "INDEX_OWNER INDEX_NAME TABLE_NAME COLUMN_NAME COLUMN_POSITION:n TABLE_OWNER DESCEND",
)
def _index_columns(session: Session) -> Rows:
    for table in _tables(session):
        for index in table.indexes:
            yield from (
                (*row, table.owner, "ASC") for row in _members(table, index.name, index.columns)
            )


@view("ALL_TAB_PRIVS", "GRANTEE TABLE_SCHEMA TABLE_NAME PRIVILEGE")
def _table_privileges(session: Session) -> Rows:
    for table in _tables(session):
        for privilege in privileges.granted_on(session, table):
            yield (session.username, table.owner, table.name, privilege)


@view("ALL_POLICIES", "OBJECT_OWNER OBJECT_NAME POLICY_NAME SEL ENABLE")
def _policies(_: Session) -> Rows:
    """The lab has no Virtual Private Database."""
    return []


@view("ALL_TRIGGERS", TRIGGER_FACTS)
def _visible_triggers(session: Session) -> Rows:
    if containers.current(session) == containers.ROOT:
        return []
    tables = session.database.tables.values()
    return _triggers(table for table in tables if privileges.sees_triggers(session, table))


@view("DBA_TRIGGERS", TRIGGER_FACTS)
def _every_trigger(session: Session) -> Rows:
    return _triggers(session.database.tables.values())


def _triggers(tables: Iterable[Table]) -> Rows:
    for table in tables:
        for each in table.triggers:
            when = (f"{each.timing} EACH ROW", " OR ".join(each.events))
            yield (table.owner, each.name, *when, table.owner, table.name, _enabled(each.enabled))


@view("ALL_LOG_GROUPS", "OWNER LOG_GROUP_NAME TABLE_NAME LOG_GROUP_TYPE ALWAYS")
def _log_groups(session: Session) -> Rows:
    for table in _tables(session):
        for group in table.log_groups:
            always = "ALWAYS" if group.always else "CONDITIONAL"
            yield (table.owner, group.name, table.name, LOG_GROUP_TYPES[group.kind], always)


@view("ALL_LOG_GROUP_COLUMNS", "OWNER LOG_GROUP_NAME TABLE_NAME COLUMN_NAME POSITION:n")
def _log_group_columns(session: Session) -> Rows:
    for table in _tables(session):
        for group in table.log_groups:
            yield from _members(table, group.name, group.columns)
