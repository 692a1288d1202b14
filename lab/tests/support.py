"""Sessions on a database in this process."""

import unittest
from contextlib import contextmanager

from oralab.engine.database import Database
from oralab.engine.session import Session
from oralab.errors import OraError

SETTINGS = (
    "NLS_DATE_FORMAT='SYYYY-MM-DD HH24:MI:SS'",
    "NLS_TIMESTAMP_FORMAT='SYYYY-MM-DD HH24:MI:SS.FF9'",
    "NLS_TIMESTAMP_TZ_FORMAT='SYYYY-MM-DD HH24:MI:SS.FF9 TZR TZD'",
)
LOGS = """
    SELECT name FROM v$archived_log WHERE status = 'A'
    UNION ALL
    SELECT MIN(f.member) FROM v$log l JOIN v$logfile f ON f.group# = l.group#
    WHERE l.status = 'CURRENT' GROUP BY l.group#"""
START = """BEGIN DBMS_LOGMNR.START_LOGMNR(STARTSCN => :1, OPTIONS =>
    DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.NO_SQL_DELIMITER
    + DBMS_LOGMNR.NO_ROWID_IN_STMT); END;"""


class Client:
    def __init__(self, database, user="APP"):
        self.session = Session(database, user)
        self.run(*(f"ALTER SESSION SET {setting}" for setting in SETTINGS))

    def execute(self, sql, *binds):
        with self.session.database.latch:
            return self.session.execute(sql, [binds])

    def run(self, *statements):
        for sql in statements:
            self.execute(sql)

    def rows(self, sql, *binds):
        return list(self.execute(sql, *binds).rows)

    def column(self, sql, *binds):
        return [row[0] for row in self.rows(sql, *binds)]

    def scn(self):
        return self.column("SELECT current_scn FROM v$database")[0]

    def mine(self, columns="sql_redo", where="operation_code IN (1, 2, 3)", start=0):
        for place, name in enumerate(self.column(LOGS)):
            option = "ADDFILE" if place else "NEW"
            self.execute(f"BEGIN DBMS_LOGMNR.ADD_LOGFILE(:1, DBMS_LOGMNR.{option}); END;", name)
        self.execute(START, start)
        rows = self.rows(f"SELECT {columns} FROM v$logmnr_contents WHERE {where}")
        return [row[0] if len(row) == 1 else row for row in rows]


class LabTest(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.database = Database("TEST", {"APP": "app"})
        self.one, self.two = Client(self.database), Client(self.database)

    @contextmanager
    def fails_with(self, code, naming=""):
        with self.assertRaises(OraError) as caught:
            yield
        self.assertEqual(caught.exception.code, code, caught.exception)
        self.assertIn(naming, caught.exception.message)
