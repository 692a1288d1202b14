from unittest.mock import patch

from oralab.engine.storage import Row
from tests.support import LabTest

COLUMNS = "(id NUMBER PRIMARY KEY, a VARCHAR2(9))"


class Partitions(LabTest):
    def setUp(self):
        super().setUp()
        self.one.run(
            f"""CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id)
            (PARTITION p1 VALUES LESS THAN (10), PARTITION p2 VALUES LESS THAN (20))""",
            "INSERT INTO t VALUES (1, 'a')",
            "INSERT INTO t VALUES (10, 'b')",
            "COMMIT",
        )

    def ids(self):
        query = """SELECT subobject_name, object_id FROM dba_objects
            WHERE object_name = 'T' AND object_type = 'TABLE PARTITION'"""
        return dict(self.one.rows(query))

    def test_redo_bears_the_id_of_the_partition(self):
        with self.fails_with(14400):
            self.one.run("INSERT INTO t VALUES (20, 'c')")
        self.one.run("ALTER TABLE t ADD PARTITION p3 VALUES LESS THAN (MAXVALUE)")
        self.one.run("INSERT INTO t VALUES (20, 'c')", "COMMIT")
        expected = [(f"T,{name}", number) for name, number in self.ids().items()]
        self.assertEqual(self.one.mine("seg_name, data_obj#"), expected)

    def test_a_dropped_partition_is_unknown_and_ends_flashback(self):
        before, gone = self.one.scn(), self.ids()["P1"]
        self.one.run("ALTER TABLE t DROP PARTITION p1 UPDATE GLOBAL INDEXES")
        self.assertEqual(self.one.column("SELECT id FROM t"), [10])
        found = self.one.mine("seg_owner, table_name, status")
        self.assertEqual(found, [("UNKNOWN", f"OBJ# {gone}", 2), ("APP", "T", 0)])
        with self.fails_with(1466):
            self.one.rows("SELECT id FROM t AS OF SCN :1", before)

    def test_a_global_index_is_unusable_unless_it_is_updated(self):
        self.one.run("ALTER TABLE t TRUNCATE PARTITION p2")
        with self.fails_with(1502):
            self.one.run("INSERT INTO t VALUES (11, 'c')")
        (name,) = self.one.column("SELECT index_name FROM all_indexes WHERE status = 'UNUSABLE'")
        self.one.run(f"ALTER INDEX {name} REBUILD", "INSERT INTO t VALUES (11, 'c')")
        self.assertEqual(self.one.column("SELECT id FROM t"), [1, 11])

    def test_an_exchange_swaps_rows_with_only_a_ddl_row(self):
        self.one.run(f"CREATE TABLE u {COLUMNS}", "INSERT INTO u VALUES (2, 'u')", "COMMIT")
        with self.fails_with(14099):
            self.one.run("ALTER TABLE t EXCHANGE PARTITION p2 WITH TABLE u")
        start = self.one.scn()
        self.one.run("ALTER TABLE t EXCHANGE PARTITION p1 WITH TABLE u UPDATE INDEXES")
        self.assertEqual(self.one.mine("operation", "table_name IS NOT NULL", start), ["DDL"])
        self.one.run("INSERT INTO t VALUES (3, 't')", "INSERT INTO u VALUES (4, 'u')")
        self.assertEqual(self.one.column("SELECT id FROM t ORDER BY id"), [2, 3, 10])
        self.assertEqual(self.one.column("SELECT id FROM u ORDER BY id"), [1, 4])

    def test_a_row_changes_partition_only_with_row_movement(self):
        with self.fails_with(14402):
            self.one.run("UPDATE t SET id = 11 WHERE id = 1")
        self.one.run("ALTER TABLE t ENABLE ROW MOVEMENT", "UPDATE t SET id = 11 WHERE id = 1")
        self.one.run("COMMIT")
        found = self.one.mine("operation, seg_name")[2:]
        self.assertEqual(found, [("DELETE", "T,P1"), ("INSERT", "T,P2")])

    def test_lists_and_hashes_place_rows(self):
        self.one.run(
            """CREATE TABLE l PARTITION BY LIST (a)
            (PARTITION x VALUES ('b', NULL), PARTITION y VALUES (DEFAULT)) AS SELECT * FROM t""",
            f"CREATE TABLE h {COLUMNS} PARTITION BY HASH (id) PARTITIONS 3",
            "INSERT INTO h SELECT LEVEL, 'h' FROM dual CONNECT BY LEVEL <= 99",
            "ALTER TABLE h ADD PARTITION extra UPDATE INDEXES",
            "DELETE FROM h",
            "COMMIT",
        )
        self.assertEqual(self.one.mine("seg_name")[2:4], ["L,Y", "L,X"])
        deleted = self.one.mine("data_obj#", "operation = 'DELETE'")
        self.assertEqual((len(deleted), len(set(deleted))), (99, 4))
        with self.fails_with(14255):
            self.one.run("ALTER TABLE h DROP PARTITION extra")

    def test_a_page_of_a_key_range_reads_only_its_rows(self):
        self.one.run(
            "CREATE TABLE k (a INT, b INT, PRIMARY KEY (a, b)) PARTITION BY HASH (a) PARTITIONS 2",
            "INSERT INTO k SELECT MOD(LEVEL, 2), LEVEL FROM dual CONNECT BY LEVEL <= 1000",
        )
        for after in ("a > 0 OR (a = 0 AND b > 996)", "a >= 0 AND (a > 0 OR b > 996)"):
            page = f"SELECT * FROM (SELECT b FROM k WHERE {after} ORDER BY a, b) WHERE ROWNUM <= 4"
            with patch.object(Row, "seen_by", autospec=True, side_effect=Row.seen_by) as reads:
                self.assertEqual(self.one.column(page), [998, 1000, 1, 3])
            self.assertLess(reads.call_count, 9)
