from tests.support import Client, LabTest

REDEFINE = "BEGIN DBMS_REDEFINITION.{}_REDEF_TABLE('APP', 'T', 'U'); END;"


class Definitions(LabTest):
    def setUp(self):
        super().setUp()
        self.one.run(
            """CREATE TABLE t (id NUMBER CONSTRAINT pk PRIMARY KEY,
            c CHAR(2) CONSTRAINT nn NOT NULL)""",
            "INSERT INTO t VALUES (1, 'a')",
            "COMMIT",
        )

    def test_redefinition_swaps_in_the_interim_table_with_no_ddl_row(self):
        object_id = "SELECT object_id FROM all_objects WHERE object_name = :1"
        self.one.run("CREATE TABLE u (x INT DEFAULT 7, c CHAR(3), id NUMBER PRIMARY KEY)")
        interim, start = self.one.column(object_id, "U"), self.one.scn()
        self.one.run(REDEFINE.format("START"))
        self.two.run("UPDATE t SET c = 'b'", "INSERT INTO t VALUES (2, 'c')", "COMMIT")
        self.one.run(REDEFINE.format("FINISH"))
        self.assertEqual(self.one.rows("SELECT * FROM t"), [(7, "b  ", 1), (7, "c  ", 2)])
        self.assertEqual(self.one.column(object_id, "T"), interim)
        self.assertEqual(self.one.mine(where="operation = 'DDL'", start=start), [])

    def test_ddl_fills_and_pads_rows_without_row_redo(self):
        start = self.one.scn()
        self.one.run(
            "ALTER TABLE t ADD (d DATE DEFAULT SYSDATE NOT NULL)",
            "ALTER TABLE t MODIFY (c CHAR(4))",
            "RENAME t TO u",
        )
        self.assertEqual(self.one.column("SELECT c FROM u WHERE d <= SYSDATE"), ["a   "])
        self.assertEqual(self.one.mine(start=start), [])

    def test_constant_defaults_keep_their_spelling(self):
        for of, default, text in (
            ("DATE", "TO_DATE('02.01.2020','DD.MM.YYYY')", " 2020-01-02 00:00:00"),
            ("TIMESTAMP", "TIMESTAMP '2020-01-02 03:04:05'", " 2020-01-02 03:04:05.000000000"),
            ("NVARCHAR2(9)", "N'é'", "é"),
            ("RAW(2)", "HEXTORAW('0aff')", "0AFF"),
            ("VARCHAR2(9)", "q'[it's]'", "it's"),
            ("VARCHAR2(9)", "nq'!a''b!'", "a''b"),
            ("ROWID", "'AAAK6JAAEAAACGPAAB'", "AAAK6JAAEAAACGPAAB"),
        ):
            self.one.run(f"ALTER TABLE t ADD (x {of} DEFAULT {default})")
            query = "SELECT TO_CHAR(x), data_default FROM t, all_tab_cols WHERE column_name = 'X'"
            self.assertEqual(self.one.rows(query), [(text, default)])
            self.one.run("ALTER TABLE t DROP COLUMN x")

    def test_a_copy_keeps_not_null_and_no_key(self):
        self.one.run("CREATE TABLE u (x, y) AS SELECT * FROM t")
        query = "SELECT column_name, nullable FROM all_tab_cols WHERE table_name = 'U'"
        self.assertEqual(self.one.rows(query), [("X", "Y"), ("Y", "N")])
        self.assertEqual(len(self.one.mine(where="operation = 'INSERT' AND table_name = 'U'")), 1)

    def test_a_primary_key_is_disabled_enabled_and_dropped(self):
        self.one.run("CREATE TABLE child (id NUMBER REFERENCES t)")
        with self.fails_with(2297):
            self.one.run("ALTER TABLE t DISABLE PRIMARY KEY")
        self.one.run("ALTER TABLE t DISABLE PRIMARY KEY CASCADE", "INSERT INTO t VALUES (1, 'b')")
        self.assertEqual(self.one.rows("SELECT * FROM all_indexes"), [])
        with self.fails_with(2437):
            self.one.run("ALTER TABLE t ENABLE PRIMARY KEY")
        self.one.run("DELETE FROM t WHERE c = 'b'", "ALTER TABLE t MODIFY CONSTRAINT pk ENABLE")
        self.one.run("ALTER TABLE t DROP PRIMARY KEY CASCADE KEEP INDEX")
        with self.fails_with(1, "(APP.PK)"):
            self.one.run("INSERT INTO t VALUES (1, 'b')")
        self.one.run("DROP INDEX pk", "INSERT INTO t VALUES (1, 'b')")

    def test_not_null_is_lifted_by_name_or_by_modify(self):
        with self.fails_with(1400, '("APP"."T"."C")'):
            self.one.run("INSERT INTO t VALUES (2, NULL)")
        self.one.run("ALTER TABLE t DISABLE CONSTRAINT nn", "INSERT INTO t VALUES (2, NULL)")
        self.one.run("ROLLBACK", "ALTER TABLE t ENABLE CONSTRAINT nn")
        self.one.run("ALTER TABLE t MODIFY (c NULL)", "INSERT INTO t VALUES (2, NULL)")
        with self.fails_with(1451):
            self.one.run("ALTER TABLE t MODIFY (c NULL)")

    def test_a_deferred_key_is_checked_at_commit(self):
        self.one.run("ALTER TABLE t ADD CONSTRAINT uc UNIQUE (c) DEFERRABLE INITIALLY DEFERRED")
        self.one.run("INSERT INTO t VALUES (2, 'a')")
        with self.fails_with(2091, "(APP.UC)"):
            self.one.run("COMMIT")

    def test_foreign_keys_form_rings(self):
        self.one.run(
            "CREATE TABLE dept (id INT PRIMARY KEY, boss INT CONSTRAINT ck CHECK (boss > 0))",
            "CREATE TABLE emp (id INT PRIMARY KEY, boss INT, dept INT NOT NULL)",
            """ALTER TABLE emp ADD (CONSTRAINT e_e FOREIGN KEY (boss) REFERENCES emp,
            CONSTRAINT e_d FOREIGN KEY (dept) REFERENCES dept (id))""",
            "ALTER TABLE dept ADD CONSTRAINT d_e FOREIGN KEY (boss) REFERENCES emp (id)",
            "INSERT INTO dept VALUES (1, NULL)",
            "INSERT INTO emp SELECT LEVEL, 3 - LEVEL, 1 FROM dual CONNECT BY LEVEL <= 2",
            "UPDATE dept SET boss = 1",
        )
        for code, name, sql in (
            (2291, "E_E", "INSERT INTO emp VALUES (3, 9, 1)"),
            (2292, "E_E", "DELETE FROM emp WHERE id = 2"),
            (2292, "D_E", "DELETE FROM emp"),
            (2290, "CK", "UPDATE dept SET boss = 0"),
        ):
            with self.fails_with(code, f"(APP.{name})"):
                self.one.run(sql)
        query = """SELECT c.constraint_name, p.table_name, t.nullable, c.delete_rule, c.deferred
            FROM all_constraints c JOIN all_constraints p
            ON p.owner = c.r_owner AND p.constraint_name = c.r_constraint_name
            JOIN all_cons_columns k ON k.constraint_name = c.constraint_name
            JOIN all_tab_cols t ON t.table_name = k.table_name AND t.column_name = k.column_name
            WHERE c.status = 'ENABLED' AND c.deferrable = 'NOT DEFERRABLE' ORDER BY 1"""
        links = [("D_E", "EMP", "Y"), ("E_D", "DEPT", "N"), ("E_E", "EMP", "Y")]
        self.assertEqual(self.one.rows(query), [(*it, "NO ACTION", "IMMEDIATE") for it in links])

    def test_a_table_is_hidden_until_it_is_granted(self):
        self.one.run("CREATE USER reader IDENTIFIED BY x", "GRANT CREATE SESSION TO reader")
        reader = Client(self.database, "READER")
        for view in ("all_tables", "all_objects", "all_tab_cols", "all_constraints"):
            self.assertEqual(reader.rows(f"SELECT * FROM {view}"), [])
        with self.fails_with(942):
            reader.rows("SELECT id FROM app.t")
        self.one.run("GRANT SELECT ON t TO reader")
        self.assertEqual(reader.rows("SELECT id, table_name FROM app.t, all_tables"), [(1, "T")])

    def test_an_external_table_refuses_flashback_and_logging(self):
        self.one.run(
            """CREATE TABLE e (id NUMBER) ORGANIZATION EXTERNAL (TYPE ORACLE_LOADER
            DEFAULT DIRECTORY d ACCESS PARAMETERS (FIELDS TERMINATED BY ',') LOCATION ('e.csv'))
            REJECT LIMIT UNLIMITED""",
            "GRANT SELECT ON e TO app",
        )
        self.assertEqual(self.one.column("SELECT table_name FROM dba_external_tables"), ["E"])
        for sql in (
            "GRANT SELECT, FLASHBACK ON e TO app",
            "ALTER TABLE e ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS",
            "INSERT INTO e VALUES (1)",
        ):
            with self.fails_with(30657):
                self.one.run(sql)
