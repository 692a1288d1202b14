"""Through Oracle's Python driver. Needs the servers of `lab/run`."""

import os
import signal
import subprocess
import sys
import unittest

import oracledb

LOGIN = {
    "user": os.environ["REDOFERRY_TEST_USER"],
    "password": os.environ["REDOFERRY_TEST_PASSWORD"],
    "dsn": os.environ["REDOFERRY_TEST_SOURCE"],
}
DELETE_AND_DIE = f"""
import os, oracledb
connection = oracledb.connect(**{LOGIN!r})
connection.cursor().execute("DELETE FROM cut")
os.kill(os.getpid(), 9)
"""


class Wire(unittest.TestCase):
    def test_a_wrong_password_is_refused(self):
        with self.assertRaisesRegex(oracledb.Error, "ORA-01017"):
            oracledb.connect(**LOGIN | {"password": "wrong"})

    def test_ten_wrong_passwords_in_a_row_lock_the_account(self):
        def refused(password, code):
            with self.assertRaisesRegex(oracledb.Error, code):
                oracledb.connect(**LOGIN | {"user": "guest", "password": password})

        with oracledb.connect(**LOGIN) as connection:
            run = connection.cursor().execute
            state = """SELECT lcount, account_status FROM sys.user$
                JOIN dba_users ON username = name WHERE name = 'GUEST'"""
            run("CREATE USER guest IDENTIFIED BY First_1")
            run("GRANT CREATE SESSION TO guest")
            run('ALTER USER guest IDENTIFIED BY "Second_2"')
            refused("First_1", "ORA-01017")
            self.assertEqual(run(state).fetchall(), [(1, "OPEN")])
            oracledb.connect(**LOGIN | {"user": "guest", "password": "Second_2"}).close()
            for _ in range(10):
                refused("First_1", "ORA-01017")
            refused("Second_2", "ORA-28000")
            self.assertEqual(run(state).fetchall(), [(10, "LOCKED(TIMED)")])
            run("ALTER USER guest ACCOUNT UNLOCK")
            self.assertEqual(run(state).fetchall(), [(0, "OPEN")])
            oracledb.connect(**LOGIN | {"user": "guest", "password": "Second_2"}).close()

    def test_a_rowid_column_is_fetched(self):
        with oracledb.connect(**LOGIN) as connection:
            run = connection.cursor().execute
            run("CREATE TABLE places (r ROWID)")
            run("INSERT INTO places VALUES (:1)", ["AAAK6JAAEAAACGPAAB"])
            self.assertEqual(run("SELECT r FROM places").fetchall(), [("AAAK6JAAEAAACGPAAB",)])

    def test_a_cut_commit_is_kept_and_a_killed_client_is_rolled_back(self):
        first = oracledb.connect(**LOGIN)
        cursor = first.cursor()
        cursor.execute("CREATE TABLE cut (id NUMBER PRIMARY KEY, r RAW(2000))")
        cursor.executemany("INSERT INTO cut VALUES (:1, :2)", [(i, b"r" * 999) for i in range(50)])
        cursor.execute("BEGIN LAB.DROP_CONNECTION_AT_COMMIT(1); END;")
        with self.assertRaisesRegex(oracledb.Error, "closed the connection"):
            first.commit()
        killed = subprocess.run([sys.executable, "-c", DELETE_AND_DIE], check=False)
        self.assertEqual(killed.returncode, -signal.SIGKILL)
        with oracledb.connect(**LOGIN) as last:
            rows = last.cursor().execute("SELECT r FROM cut FOR UPDATE WAIT 5").fetchall()
        self.assertEqual(rows, [(b"r" * 999,)] * 50)

    def test_a_query_with_lobs_starts_again_after_an_abandoned_or_empty_result(self):
        with oracledb.connect(**LOGIN) as connection:
            cursor = connection.cursor()
            cursor.execute(
                """CREATE TABLE notes AS
                SELECT LEVEL id, TO_CLOB(LEVEL) c FROM dual CONNECT BY LEVEL <= 500"""
            )
            query = "SELECT c FROM notes WHERE id > :1 ORDER BY id"
            firsts = [cursor.execute(query, [after]).fetchone() for after in (500, 10, 20, 500, 30)]
            found = [row and row[0].read() for row in firsts]
        self.assertEqual(found, [None, "11", "21", None, "31"])

    def test_a_clob_is_bound_and_read_through_locators(self):
        text = "é😀" * 20_000
        with oracledb.connect(**LOGIN) as connection:
            cursor = connection.cursor()
            cursor.execute("CREATE TABLE documents (c CLOB)")
            cursor.execute("INSERT INTO documents VALUES (EMPTY_CLOB())")
            cursor.execute(
                """DECLARE l CLOB; BEGIN
                    SELECT c INTO l FROM documents FOR UPDATE; DBMS_LOB.APPEND(l, :1);
                END;""",
                [connection.createlob(oracledb.DB_TYPE_CLOB, text)],
            )
            (lob,) = cursor.execute("SELECT c FROM documents").fetchone()
            self.assertEqual((lob.size(), lob.read()), (60_000, text))

    def test_an_array_of_rows_is_one_round_trip(self):
        trips = "SELECT value FROM v$sysstat WHERE name = 'SQL*Net roundtrips to/from client'"
        with oracledb.connect(**LOGIN) as connection:
            cursor = connection.cursor()
            cursor.execute("CREATE TABLE many (id NUMBER)")
            (before,) = cursor.execute(trips).fetchone()
            cursor.executemany("INSERT INTO many VALUES (:1)", [(i,) for i in range(50)])
            self.assertEqual(cursor.execute(trips).fetchone(), (before + 2,))

    def test_both_protocols_leave_out_repeated_columns_and_break_a_reply_off(self):
        query = "SELECT 'same', RPAD(TO_CHAR(LEVEL), 200, '.') FROM dual CONNECT BY LEVEL <= 90"
        for release in ("23", "19", None):
            with oracledb.connect(**LOGIN) as connection:
                connection.cursor().execute("BEGIN LAB.SPEAK_PROTOCOL(:1); END;", [release])
            with oracledb.connect(**LOGIN) as connection:
                cursor = connection.cursor()
                rows = cursor.execute(query).fetchall()
                self.assertEqual(rows, [("same", str(n).ljust(200, ".")) for n in range(1, 91)])
                cursor.execute("BEGIN LAB.FAIL_REPLY(1555, '3...'); END;")
                with self.assertRaisesRegex(oracledb.Error, "ORA-01555"):
                    cursor.execute(query).fetchall()

    def test_a_narrow_character_set_replaces_what_it_lacks(self):
        query = """SELECT :1, value FROM nls_database_parameters
                   WHERE parameter = 'NLS_CHARACTERSET'"""
        with oracledb.connect(**LOGIN) as connection:
            cursor = connection.cursor()
            for name, kept in (("WE8ISO8859P1", "é¿"), ("AL32UTF8", "é船")):
                cursor.execute("BEGIN LAB.SET_CHARACTER_SET(:1); END;", [name])
                self.assertEqual(cursor.execute(query, ["é船"]).fetchone(), (kept, name))
