-- Writes LogMiner rows as an export for Redoferry. Fill in the owner, the SCNs and the logs; exports.md explains the rest.
-- For release 18 or later. This script follows Oracle's manuals, and has not been run on Oracle.

DEFINE owner = APP
DEFINE first_scn = 5200000
DEFINE last_scn = 5299999

WHENEVER SQLERROR EXIT FAILURE
SET PAGESIZE 0 LINESIZE 32767 LONG 1000000 LONGCHUNKSIZE 32767
SET TRIMSPOOL ON TAB OFF VERIFY OFF FEEDBACK ON

ALTER SESSION SET NLS_CALENDAR = 'GREGORIAN';
ALTER SESSION SET NLS_DATE_FORMAT = 'SYYYY-MM-DD HH24:MI:SS';
ALTER SESSION SET NLS_TIMESTAMP_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9';
ALTER SESSION SET NLS_TIMESTAMP_TZ_FORMAT = 'SYYYY-MM-DD HH24:MI:SS.FF9 TZR TZD';
ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,';
ALTER SESSION SET TIME_ZONE = '+00:00';

-- One line for each archived log of the range, of every thread. Inside a PDB, leave these out.
EXECUTE DBMS_LOGMNR.ADD_LOGFILE('/archive/1_41_1100000000.arc')
EXECUTE DBMS_LOGMNR.ADD_LOGFILE('/archive/1_42_1100000000.arc')

BEGIN
  DBMS_LOGMNR.START_LOGMNR(STARTSCN => &first_scn, ENDSCN => &last_scn,
    OPTIONS => DBMS_LOGMNR.DICT_FROM_ONLINE_CATALOG + DBMS_LOGMNR.NO_SQL_DELIMITER + DBMS_LOGMNR.NO_ROWID_IN_STMT);
END;
/

SPOOL &first_scn..jsonl
SELECT JSON_OBJECT(
         'SCN' VALUE scn, 'TIMESTAMP' VALUE TO_CHAR(timestamp, 'YYYY-MM-DD HH24:MI:SS'),
         'THREAD#' VALUE thread#, 'XID' VALUE RAWTOHEX(xid),
         'OPERATION' VALUE operation, 'OPERATION_CODE' VALUE operation_code,
         'SEG_OWNER' VALUE seg_owner, 'TABLE_NAME' VALUE table_name, 'DATA_OBJ#' VALUE data_obj#,
         'ROW_ID' VALUE row_id, 'ROLLBACK' VALUE rollback, 'CSF' VALUE csf, 'STATUS' VALUE status,
         'INFO' VALUE info, 'SRC_CON_ID' VALUE src_con_id, 'SQL_REDO' VALUE sql_redo
         RETURNING CLOB)
  FROM v$logmnr_contents
 WHERE (seg_owner = '&owner' OR operation_code IN (5, 6, 7, 27, 34, 36) OR operation LIKE 'DPI%' OR status = 1343);

SPOOL tables.json
SELECT REPLACE(JSON_OBJECT(
         'owner' VALUE t.owner, 'name' VALUE t.table_name,
         'index_organized' VALUE NVL2(t.iot_type, 'true', 'false') FORMAT JSON,
         'key' VALUE (
           SELECT JSON_ARRAYAGG(k.column_name ORDER BY k.position)
             FROM all_constraints p
             JOIN all_cons_columns k ON k.owner = p.owner AND k.constraint_name = p.constraint_name
            WHERE p.owner = t.owner AND p.table_name = t.table_name
              AND p.constraint_type = 'P' AND p.status = 'ENABLED' AND p.validated = 'VALIDATED') FORMAT JSON,
         'columns' VALUE (
           SELECT JSON_ARRAYAGG(JSON_OBJECT(
                    'name' VALUE c.column_name,
                    'type' VALUE c.data_type || CASE
                      WHEN c.char_length > 0
                        THEN '(' || c.char_length || DECODE(c.char_used, 'C', ' CHAR') || ')'
                      WHEN c.data_type = 'RAW' THEN '(' || c.data_length || ')'
                      WHEN c.data_type = 'NUMBER' AND c.data_scale IS NOT NULL
                        THEN '(' || NVL(c.data_precision, 38) || ',' || c.data_scale || ')' END,
                    'stored_at' VALUE CASE WHEN c.data_type_owner IS NULL THEN NVL(c.segment_column_id, 0) END,
                    'system' VALUE DECODE(c.user_generated, 'NO', 'true', 'false') FORMAT JSON)
                    ORDER BY c.internal_column_id RETURNING CLOB)
             FROM all_tab_cols c
            WHERE c.owner = t.owner AND c.table_name = t.table_name) FORMAT JSON
         RETURNING CLOB), '},{', '},' || CHR(10) || '{')
  FROM all_tables t
 WHERE t.owner = '&owner' AND t.temporary = 'N' AND t.nested = 'NO' AND t.secondary = 'N' AND t.dropped = 'NO'
   AND (t.iot_type IS NULL OR t.iot_type = 'IOT');

SPOOL source.json
SELECT JSON_OBJECT(
         'character_set' VALUE (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'),
         'national_character_set' VALUE
           (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_NCHAR_CHARACTERSET'),
         'time_zone' VALUE DBTIMEZONE, 'tables_as_of_scn' VALUE current_scn)
  FROM v$database;
SPOOL OFF
EXIT
