from tests.support import LabTest


class Faults(LabTest):
    def setUp(self):
        super().setUp()
        self.one.run("CREATE TABLE t (id NUMBER PRIMARY KEY)", "INSERT INTO t VALUES (1)", "COMMIT")
        self.start = self.one.scn()

    def test_only_the_next_dml_of_the_session_is_unsupported(self):
        self.one.run("BEGIN LAB.NEXT_DML_UNSUPPORTED; END;")
        self.two.run("INSERT INTO t VALUES (2)", "COMMIT")
        self.one.run("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3)", "COMMIT")
        found = self.one.mine("operation_code, sql_redo", "table_name = 'T'", self.start)
        self.assertEqual(([code for code, _ in found], found[1][1]), ([1, 255, 1], "Unsupported"))
        self.assertEqual(self.one.column("SELECT id FROM t"), [2, 3])

    def test_a_number_of_flashback_queries_fail(self):
        self.one.run("BEGIN LAB.FAIL_FLASHBACK('APP', 'T', 2); END;", "SELECT id FROM t")
        query = f"SELECT id FROM t AS OF SCN {self.start}"
        for _ in range(2):
            with self.fails_with(1555):
                self.two.run(query)
        self.assertEqual(self.two.column(query), [1])

    def test_a_ddl_row_holds_any_text(self):
        self.one.run(
            "BEGIN LAB.WRITE_DDL('APP', 'FOLD'); LAB.WRITE_DDL('APP', 'FOLD t', 'T'); END;"
        )
        found = self.one.mine("seg_owner, table_name, sql_redo", "operation = 'DDL'", self.start)
        self.assertEqual(found, [("APP", None, "FOLD"), ("APP", "T", "FOLD t")])

    def test_a_change_leaves_no_redo(self):
        self.one.run("BEGIN LAB.CHANGE_WITHOUT_REDO('UPDATE t SET id = 2'); END;")
        self.assertEqual(self.two.column("SELECT id FROM t"), [2])
        self.assertEqual(self.two.mine(where="1 = 1", start=self.start), [])
